"""Extremes of independent sites and of exponential families."""

import numpy as np

from ...algorithms.exact import enumeration
from ...algorithms.optimization.maximization import MaximizationState, TimeBudget, create_solved_maximization
from ...algorithms.optimization.maximizers import create_flip_maximizer, create_maximizers
from ...diagnostics.lrep import (
    DrawBounds,
    bound_draw_lreps,
    concatenate_bounds,
    find_extremes,
    stack_intervals,
)
from ...diagnostics.parameter_draws import ParameterDraws
from ..distributions.exponential import ExponentialFamily
from ..distributions.independent import Independent
from ..distributions.user_function import MAX_TABULATED_OUTCOMES


@create_maximizers.register(Independent)
def _create_maximizers(family: Independent, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    terms = family.site_log_weights
    maximum, negated_minimum = (
        create_solved_maximization(signed_terms.max(axis=1).sum(), signed_terms.argmax(axis=1), "closed form")
        for signed_terms in (terms, -terms)
    )
    return maximum, negated_minimum


@create_flip_maximizer.register(Independent)
def _create_flip_maximizer(family: Independent, seconds: float) -> MaximizationState:
    terms = family.site_log_weights
    site, states = int(np.ptp(terms, axis=1).argmax()), terms.argmax(axis=1)
    flipped_state = len(terms[site]) - 1 - terms[site, ::-1].argmin()
    return create_solved_maximization(np.ptp(terms[site]), (states, site, flipped_state), "closed form")


@bound_draw_lreps.register(ExponentialFamily)
def _bound_pooled_lreps(distribution: ExponentialFamily, draws: ParameterDraws, seconds: float) -> DrawBounds:
    """Evaluate one set of outcomes under every draw: all outcomes if enumerable, else the extremes of 8 draws."""
    if is_enumerable := enumeration.is_feasible(distribution, MAX_TABULATED_OUTCOMES):
        states = enumeration.enumerate_states(distribution)
    else:
        searched_indices = np.unique(np.linspace(0, len(draws) - 1, 8).astype(int))
        extremes = [
            find_extremes(draws.create_distribution(k), TimeBudget(seconds / len(searched_indices)))
            for k in searched_indices
        ]
        if len(searched_indices) == len(draws):
            return concatenate_bounds(distribution, [stack_intervals(extremes)])
        states = np.array([extreme.witness for pair in extremes for extreme in pair])
    statistics, first_indices = np.unique(distribution.sufficient(states), axis=0, return_index=True)
    max_bounds = np.full((len(draws), 2), np.inf)
    min_bounds = np.full((len(draws), 2), -np.inf)
    argmax_indices = []
    for k in range(len(draws)):
        log_weights = statistics @ draws.create_distribution(k).eta
        max_bounds[k, : 1 + is_enumerable], min_bounds[k, 1 - is_enumerable :] = (
            log_weights.max(),
            log_weights.min(),
        )
        argmax_indices.append(first_indices[log_weights.argmax()])
    return DrawBounds(max_bounds, min_bounds, distribution.decode(states[argmax_indices]))
