"""The density of states of graph distributions, over their statistics."""

import math

import numpy as np

from ...diagnostics.concentration import get_closed_form_entropy
from ...diagnostics.density_estimation import (
    MAX_ENUMERATED_OUTCOMES,
    enumerate_density_of_states,
    estimate_density_of_states,
    is_enumerable,
)
from ...diagnostics.density_of_states import REPLICATE_COUNT, DensityEstimate, DensityOfStates
from ...families.base import Family
from ..distributions.ergm import ERGM
from ..exact.solver import MAX_AUTO_ENUMERATED_DYADS, compute_independent_tie_entropy, enumerate_statistics
from ..likelihood.normaliser import estimate_log_z_and_draw_states
from ..likelihood.predictive_draws import compute_state_statistics

_SIMULATED_GRAPH_COUNT = 512


@get_closed_form_entropy.register(ERGM)
def _get_closed_form_entropy(family: ERGM) -> float | None:
    return (
        compute_independent_tie_entropy(family.design, family.coefficients)
        if family.design.dyad_independent
        else None
    )


@is_enumerable.register(ERGM)
def _is_enumerable(family: ERGM, max_outcomes: int = MAX_ENUMERATED_OUTCOMES) -> bool:
    return family.n_sites <= min(MAX_AUTO_ENUMERATED_DYADS, math.log2(max_outcomes))


@enumerate_density_of_states.register(ERGM)
def _enumerate_density_of_states(family: ERGM, reference_family: Family | None = None) -> DensityEstimate:
    statistics, log_counts = enumerate_statistics(family.source)
    reference_log_weights = (
        statistics @ family.source.compute_natural_coefficients(reference_family.theta)
        if isinstance(reference_family, ERGM)
        else None
    )
    return DensityEstimate(
        [
            DensityOfStates(
                statistics @ family.source.compute_natural_coefficients(family.theta),
                log_counts,
                reference_log_weights,
            )
        ],
        "enumeration",
    )


@estimate_density_of_states.register(ERGM)
def _estimate_density_of_states(
    family: ERGM, reference_family: Family | None, rng: np.random.Generator
) -> DensityEstimate:
    log_z, states = estimate_log_z_and_draw_states(family, _SIMULATED_GRAPH_COUNT, rng)
    statistics = compute_state_statistics(family.design, states)
    replicate_densities = [
        DensityOfStates.from_draws(
            statistics[replicate_indices] @ family.coefficients,
            log_z.value,
            statistics[replicate_indices] @ reference_family.coefficients
            if isinstance(reference_family, ERGM)
            else None,
        )
        for replicate_indices in np.split(rng.permutation(_SIMULATED_GRAPH_COUNT), REPLICATE_COUNT)
    ]
    if log_z.standard_error is None:
        return DensityEstimate(
            replicate_densities,
            "mean-field approximation of a phase too dense to simulate",
            is_simulated=False,
        )
    return DensityEstimate(replicate_densities, "simulation over phases", log_z.standard_error)
