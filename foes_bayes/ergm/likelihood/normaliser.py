"""A graph model's likelihood; and at fixed coefficients, its log Z, its phases and its graphs."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...algorithms.adaptive_log_z.adaptive_estimator import DEFAULT_BUDGET
from ...algorithms.adaptive_log_z.likelihood import Likelihood
from ...algorithms.adaptive_log_z.normaliser import Normaliser
from ...algorithms.adaptive_log_z.phase_sampling import DRAW_INTERVAL, draw_states
from ...algorithms.adaptive_log_z.reweighting import DensityOfStates
from ...algorithms.adaptive_log_z.simulation import OverBudgetError, UnresolvedError, UpdateBudget
from ...algorithms.adaptive_log_z.simulator import VariationalBound
from ...core.arrays import Array
from ...core.errors import AccuracyError, warn_user
from ...core.parallel import Seed, create_generator
from ...core.quantity import Quantity
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from ..exact.solver import (
    MAX_AUTO_ENUMERATED_DYADS,
    compute_dyad_groups,
    compute_graph_log_z,
    enumerate_statistics,
    sample_independent_ties,
)
from .independent_ties import IndependentTieTable
from .simulator import GraphSimulator

if TYPE_CHECKING:
    import pandas as pd

_MAX_TABLE_ROWS = 20_000
_LOG_Z_ACCURACY = 0.05
_LOG_Z_MAX_UPDATES = DEFAULT_BUDGET / 10


def build_graph_likelihood(design: Design, enumerate_small: bool = True) -> Likelihood:
    """Return the likelihood of the observed dyads: exact where that is cheap, and otherwise still to be estimated."""
    lower_bounds = np.full(len(design.parameter_names), -np.inf)
    lower_bounds[[curve.parameter_index + 1 for curve in design.curved_terms]] = 0
    if design.dyad_independent and (groups := compute_dyad_groups(design, "observed")) is not None:
        terms = [(1.0, Normaliser(GraphSimulator(design), IndependentTieTable(*groups)))]
        return Likelihood(design.observed_statistics, terms, design.parameter_names)

    def create_normaliser(conditional: bool) -> Normaliser:
        simulator = GraphSimulator(design, conditional)
        if enumerate_small and simulator.free_dyad_count <= (
            MAX_AUTO_ENUMERATED_DYADS if design.space.n <= 10 else 14
        ):
            rows, log_counts = enumerate_statistics(design, conditional)
            if len(rows) <= _MAX_TABLE_ROWS:
                return Normaliser(simulator, DensityOfStates(rows, log_counts, None, np.zeros(rows.shape[1])))
        return Normaliser(simulator)

    if len(design.space.unobserved) == 0:
        return Likelihood(
            design.observed_statistics,
            [(1.0, create_normaliser(False))],
            design.parameter_names,
            lower_bounds,
        )
    terms = [(1.0, create_normaliser(False)), (-1.0, create_normaliser(True))]
    return Likelihood(np.zeros(len(design.names)), terms, design.parameter_names, lower_bounds)


class PhaseMass(NamedTuple):
    """One phase of a graph model at fixed coefficients.

    If it was not ``simulated``, its mass is a proved lower bound, and has no standard error.
    """

    name: str
    share: float
    log_mass: float
    standard_error: float | None
    statistics: pd.Series
    simulated: bool


def find_ergm_phases(distribution: ERGM, random_seed: Seed = None) -> list[PhaseMass]:
    """Find the phases of a graph model and their approximate masses, largest first."""
    return _estimate_log_z(distribution, random_seed, 1.0, DEFAULT_BUDGET / 40).phases


def estimate_ergm_log_z(
    distribution: ERGM, random_seed: Seed = None, accuracy: float = _LOG_Z_ACCURACY
) -> Quantity:
    """Return log Z of a graph model: exact where possible, and otherwise summed over its phases.

    The standard error is reduced to ``accuracy``, within `_LOG_Z_MAX_UPDATES` updates.
    """
    if (exact_log_z := compute_graph_log_z(distribution)) is not None:
        return Quantity.exactly(exact_log_z, "enumeration or closed form")
    return _estimate_log_z(distribution, random_seed, accuracy, _LOG_Z_MAX_UPDATES)


def sample_graphs(
    distribution: ERGM, draw_count: int, random_seed: Seed = None, draw_interval: int = DRAW_INTERVAL
) -> list[Array]:
    """Draw ties arrays, from each phase by its mass. A smaller ``draw_interval`` makes consecutive draws correlated."""
    design, rng = distribution.design, create_generator(random_seed)
    if design.dyad_independent:
        return [sample_independent_ties(design, distribution.coefficients, rng) for _ in range(draw_count)]
    simulator, theta = GraphSimulator(design), _get_parameters(distribution)
    normaliser = estimate_phase_masses(simulator, theta, rng, 0.5 / math.sqrt(draw_count), is_relative=True)
    return draw_graphs(normaliser, np.tile(theta, (draw_count, 1)), rng, draw_interval)


def draw_graphs(
    normaliser: Normaliser, thetas: Array, rng: np.random.Generator, draw_interval: int = DRAW_INTERVAL
) -> list[Array]:
    """Draw a ties array at each row of parameters, which the normaliser must cover."""
    simulator = normaliser.simulator
    assert isinstance(simulator, GraphSimulator)
    if normaliser.table:
        return [
            sample_independent_ties(simulator.design, eta, rng)
            for eta in simulator.compute_natural_parameters(thetas)
        ]
    states = draw_states(normaliser, thetas, rng, draw_interval)
    if approximate_states := [
        state for state in states if isinstance(state, VariationalBound) and state.entropy > 1
    ]:
        warn_user(
            f"{len(approximate_states):,} of {len(states):,} graphs are approximate. They lie in "
            f"{approximate_states[0].name}, which is too dense to simulate, and were drawn with "
            "independent ties of its mean-field probabilities."
        )
    return [
        simulator.draw_state(state, rng) if isinstance(state, VariationalBound) else state for state in states
    ]


def _get_parameters(distribution: ERGM) -> Array:
    """Return the parameters of the distribution's design, in which any decay is already fixed."""
    return distribution.coefficients[distribution.design.linear_indices[1]]


def estimate_phase_masses(
    simulator: GraphSimulator,
    theta: Array,
    rng: np.random.Generator,
    accuracy: float,
    max_updates: float = DEFAULT_BUDGET / 20,
    is_relative: bool = False,
) -> Normaliser:
    """Find the phases, and anneal those that affect log Z or, with ``is_relative``, the phase probabilities."""
    normaliser = Normaliser(simulator)
    try:
        normaliser.initialize_phases(theta, UpdateBudget(DEFAULT_BUDGET), rng)
        normaliser.refine_log_masses(theta, accuracy, UpdateBudget(max_updates), rng, is_relative)
    except (UnresolvedError, OverBudgetError) as failure:
        cause = str(failure) or "the update budget was exhausted"
        term = simulator.design.parameter_names[simulator.least_stable_index]
        raise AccuracyError(
            f"The phase masses could not be estimated: {cause}. {term!r} is the least stable term.",
            normaliser,
        ) from None
    return normaliser


def estimate_log_z_and_draw_states(
    distribution: ERGM, draw_count: int, rng: np.random.Generator
) -> tuple[Quantity, list[Array | VariationalBound]]:
    """Estimate log Z, and draw from the same phases. A phase too dense to simulate yields its `VariationalBound`."""
    theta = _get_parameters(distribution)
    normaliser = estimate_phase_masses(
        GraphSimulator(distribution.design), theta, rng, _LOG_Z_ACCURACY, _LOG_Z_MAX_UPDATES
    )
    return _build_log_z_quantity(distribution, normaliser), draw_states(
        normaliser, np.tile(theta, (draw_count, 1)), rng
    )


def _estimate_log_z(distribution: ERGM, random_seed: Seed, accuracy: float, max_updates: float) -> Quantity:
    theta, rng = _get_parameters(distribution), create_generator(random_seed)
    return _build_log_z_quantity(
        distribution,
        estimate_phase_masses(GraphSimulator(distribution.design), theta, rng, accuracy, max_updates),
    )


def _build_log_z_quantity(distribution: ERGM, normaliser: Normaliser) -> Quantity:
    import pandas as pd

    theta = _get_parameters(distribution)
    evaluation, names = normaliser.evaluate(theta[None]), distribution.design.names
    log_z = float(evaluation.log_z[0])
    lower_bound = float(evaluation.lower_bound[0])
    probabilities = evaluation.phase_probabilities[:, 0]
    phases = [
        PhaseMass(
            phase.name,
            float(probability),
            float(log_mass),
            phase.log_mass_error,
            pd.Series(phase.mean_statistics, names),
            True,
        )
        for phase, probability, log_mass in zip(
            normaliser.phases, probabilities, evaluation.log_masses[:, 0], strict=True
        )
    ]
    standard_error: float | None = math.sqrt(
        sum((phase.share * (phase.standard_error or 0)) ** 2 for phase in phases)
    )
    method = "annealed simulation of each phase"
    if not probabilities.any():
        bound = normaliser.find_tightest_bound(distribution.coefficients)
        dominant_phase = max(phases, key=lambda phase: phase.log_mass, default=None)
        if (
            dominant_phase is not None
            and dominant_phase.log_mass + 3 * (dominant_phase.standard_error or 0) > lower_bound
        ):
            # The bound is one graph of a simulated phase with almost zero entropy.
            phases = [
                dominant_phase._replace(share=1.0, log_mass=lower_bound) if phase is dominant_phase else phase
                for phase in phases
            ]
            standard_error = dominant_phase.standard_error
        else:
            phases.append(
                PhaseMass(bound.name, 1.0, lower_bound, None, pd.Series(bound.statistics, names), False)
            )
            standard_error, method = None, "mean-field bound on a phase too dense to simulate"
    phases.sort(key=lambda phase: -phase.log_mass)
    return Quantity(
        log_z, lower_bound, method=method, standard_error=standard_error, details={"phases": phases}
    )
