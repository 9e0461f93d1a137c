"""Graphs, their statistics, their phases and their unobserved ties, at many values of the parameters."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.normaliser import Normaliser
from ...algorithms.adaptive_log_z.phase_sampling import draw_states
from ...algorithms.adaptive_log_z.simulator import VariationalBound
from ...core import parallel
from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from ..exact.solver import compute_independent_log_z, sample_independent_ties
from .normaliser import draw_graphs, estimate_phase_masses, sample_graphs
from .simulator import MAX_DRAWN_TIES, GraphSimulator

if TYPE_CHECKING:
    import pandas as pd


def draw_statistics(
    design: Design, normaliser: Normaliser | None, thetas: Array, rng: np.random.Generator
) -> Array:
    """Draw the columns at each row of parameters. With no normaliser, the phase masses are estimated at each.

    A phase with too many ties to simulate gives its mean, from which its graphs differ little.
    """
    if design.dyad_independent:
        return np.array(
            [
                _draw_independent_statistics(design, eta, rng)
                for eta in design.compute_natural_coefficients(thetas)
            ]
        )
    if normaliser is not None:
        return compute_state_statistics(design, draw_states(normaliser, thetas, rng))
    simulator = GraphSimulator(design)
    tasks = [
        (simulator, theta, generator) for theta, generator in zip(thetas, rng.spawn(len(thetas)), strict=True)
    ]
    return np.concatenate(parallel.run_tasks(_draw_statistics_at, tasks, "Simulating"))


def _draw_statistics_at(simulator: GraphSimulator, theta: Array, rng: np.random.Generator) -> Array:
    return compute_state_statistics(
        simulator.design,
        draw_states(estimate_phase_masses(simulator, theta, rng, 0.3, is_relative=True), theta[None], rng),
    )


def compute_state_statistics(design: Design, states: list[Array | VariationalBound]) -> Array:
    """Measure graphs. A `VariationalBound` gives its mean."""
    rows = []
    for state in states:
        parallel.check_cancelled()
        rows.append(
            state.statistics if isinstance(state, VariationalBound) else design.compute_statistics(state)
        )
    return np.array(rows)


def _draw_independent_statistics(design: Design, eta: Array, rng: np.random.Generator) -> Array:
    if (
        design.space.n_dyads > MAX_DRAWN_TIES
    ):  # a sparse graph can still be drawn; a dense one is approximated
        probabilities = special.expit(
            design.compute_dyad_values(design.space.sample_dyads(10_000, rng)) @ eta
        )
        if probabilities.mean() * design.space.n_dyads > MAX_DRAWN_TIES / 10:
            return rng.multivariate_normal(*compute_independent_log_z(design, eta)[1:], check_valid="ignore")
    return design.compute_statistics(sample_independent_ties(design, eta, rng))


def estimate_tie_probabilities(
    design: Design, normaliser: Normaliser, thetas: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each unobserved dyad's tie probability, averaged over parameters, and its standard error.

    ``normaliser`` sums over the completions of the data. Averaging each dyad's probability given the others
    has less noise than counting its ties.
    """
    space, moment_sums = design.space, np.zeros((2, len(design.space.unobserved)))
    dyads, is_independent = space.unobserved, design.dyad_independent
    dyad_values = design.compute_dyad_values(dyads)
    states = [None] * len(thetas) if is_independent else draw_graphs(normaliser, thetas, rng)
    for eta, ties in zip(design.compute_natural_coefficients(thetas), states, strict=True):
        parallel.check_cancelled()
        probabilities = special.expit(
            (dyad_values if ties is None else design.compute_changes(ties, dyads)) @ eta
        )
        if ties is not None and space.has_degree_cap:
            out_degrees, in_degrees = space.compute_degrees(ties)
            is_at_degree_cap = (out_degrees[dyads[:, 0]] == space.max_out) | (
                in_degrees[dyads[:, 1]] == space.max_in
            )
            probabilities[
                is_at_degree_cap & ~np.isin(space.compute_keys(dyads), space.compute_keys(ties))
            ] = 0
        moment_sums += probabilities, probabilities**2
    mean, mean_square = moment_sums / len(thetas)
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0) / len(thetas))


def redraw_graph(graph: Any, distribution: ERGM, rng: np.random.Generator) -> Any:
    """Return a copy of a distribution's networkx graph with new ties, none of them among its unobserved dyads."""
    design, (ties,) = distribution.design, sample_graphs(distribution, 1, rng)
    new_graph = design.network.to_graph(design.space.remove_dyads(ties, design.space.unobserved))
    new_graph.graph = dict(graph.graph)
    return new_graph


def build_phase_table(design: Design, normaliser: Normaliser, thetas: Array) -> pd.DataFrame:
    """Return each phase's probability, averaged over parameters, and its typical statistics, largest first."""
    import pandas as pd

    probabilities = normaliser.evaluate(thetas).phase_probabilities
    rows = {
        phase.name: [phase_probabilities.mean(), *phase.mean_statistics]
        for phase, phase_probabilities in zip(normaliser.phases, probabilities, strict=True)
    }
    if normaliser.table:
        rows["independent ties"] = [
            1.0,
            *normaliser.table.compute_moments(design.compute_natural_coefficients(thetas.mean(axis=0)))[0],
        ]
    for eta in (
        design.compute_natural_coefficients(thetas[~probabilities.any(axis=0)])
        if not normaliser.table
        else ()
    ):
        bound = normaliser.find_tightest_bound(eta)
        rows.setdefault(bound.name, [0.0, *bound.statistics])[0] += 1 / len(thetas)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["probability", *design.names])
    return table.rename_axis("phase").sort_values("probability", ascending=False)


class StatisticsSampler:
    """Draws statistics for PyMC, from the fitted normaliser where it covers the parameters. It is picklable."""

    def __init__(self, design: Design, likelihood: Any) -> None:
        self.design, self.likelihood = design, likelihood

    def __call__(self, theta: Array, seed: int) -> Array:
        """Draw at one value of the parameters."""
        thetas = np.maximum(theta, self.likelihood.lower_bounds)[None]
        normaliser = self.likelihood.terms[0][1]
        is_covered = normaliser.phases and normaliser.evaluate(thetas).ess[0] >= MIN_ESS
        return draw_statistics(
            self.design, normaliser if is_covered else None, thetas, np.random.default_rng(seed)
        )[0]
