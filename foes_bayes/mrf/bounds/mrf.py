"""Extremes of Markov random fields, and of Ising distributions on sparse graphs."""

from functools import partial

import numpy as np

from ...algorithms.optimization.generic import (
    create_generic_flip_maximizer,
    create_search_maximizer,
    propose_states,
)
from ...algorithms.optimization.maximization import (
    MaximizationState,
    SolverSteps,
    TimeBudget,
    create_solved_maximization,
    run_solvers,
)
from ...core.arrays import Array
from ...core.errors import InputError
from ..distributions.factors import Factors
from ..distributions.mrf import MRF
from ..exact.elimination import ZERO_WEIGHT_MESSAGE
from .elimination import compute_factor_maxima, maximize_by_elimination

_MAX_STATE_PAIRS = 2**25


def _create_maximizer(mrf: MRF, seconds: float) -> MaximizationState:
    factors = mrf.factors
    seconds_per_change = 3e-8 + 2e-8 * float(np.square(factors.arities).sum()) / mrf.n_sites
    maximization = create_search_maximizer(
        mrf, mrf.site_rule(), seconds_per_change, 1.0, [np.zeros(mrf.n_sites, dtype=np.int64)]
    )
    maximization.update_upper_bound(compute_factor_maxima(factors).sum(), "the best entry of each factor")
    maximize_by_elimination(maximization, mrf, partial(propose_states, maximization, mrf, 1.0), seconds)
    if maximization.upper == -np.inf:
        raise InputError(ZERO_WEIGHT_MESSAGE)
    return maximization


def _find_impossible_outcome(mrf: MRF) -> Array | None:
    factors = mrf.factors
    if not (is_zero := factors.tables == -np.inf).any():
        return None
    factor_index = int(np.where(factors.table_starts <= is_zero.argmax(), factors.table_starts, -1).argmax())
    states = np.zeros(mrf.n_sites, dtype=np.int64)
    states[factors.get_scope(factor_index)] = np.argwhere(factors.get_table(factor_index) == -np.inf)[0]
    return states


def create_mrf_maximizers(mrf: MRF, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the log weight and of its negative."""
    if (impossible_outcome := _find_impossible_outcome(mrf)) is not None:
        return _create_maximizer(mrf, seconds), create_solved_maximization(
            np.inf, impossible_outcome, "an outcome has weight zero"
        )
    return _create_maximizer(mrf, seconds), _create_maximizer(-mrf, seconds)


def create_mrf_flip_maximizer(mrf: MRF, seconds: float) -> MaximizationState:
    """Start the maximisation over changes, each of which is a small MRF on the site's neighbours."""
    if (impossible_outcome := _find_impossible_outcome(mrf)) is not None:
        return _find_flip_to_zero_weight(mrf, impossible_outcome, seconds)
    factors, max_cardinality = mrf.factors, int(mrf.cardinalities.max())
    if (
        max(mrf.n_sites * max_cardinality**2, factors.table_sizes.sum() * max_cardinality / 8)
        > _MAX_STATE_PAIRS
    ):
        maximization = create_generic_flip_maximizer(mrf, seconds)
        factor_ranges = compute_factor_maxima(factors) + compute_factor_maxima(
            factors._replace(tables=-factors.tables)
        )
        maximization.update_upper_bound(
            np.bincount(factors.scopes, factor_ranges[factors.factor_indices]).max(), "ranges of the factors"
        )
        return maximization
    bounds = _bound_state_changes(factors, max_cardinality)
    maximization, factor_indices = MaximizationState(), factors.factor_indices

    def solve_state_changes() -> SolverSteps:
        unresolved_bound = -np.inf
        for iteration, flat_index in enumerate(np.argsort(-bounds, axis=None, kind="stable")):
            site, state, new_state = map(int, np.unravel_index(flat_index, bounds.shape))
            maximization.update_upper_bound(
                max(bounds[site, state, new_state], unresolved_bound), "maximum over each site's neighbours"
            )
            if bounds[site, state, new_state] <= maximization.threshold:
                return
            incident_factors = factor_indices[factors.scopes == site]
            yield (iteration > 0) * (1e-3 + 5e-5 * len(incident_factors) + 2e-9 * len(factor_indices))
            sites, change_mrf = _build_change_mrf(factors, incident_factors, site, state, new_state)
            run_solvers(
                [local_maximization := _create_maximizer(change_mrf, seconds / 4)], TimeBudget(seconds / 8)
            )
            states = np.zeros(mrf.n_sites, dtype=np.int64)
            states[sites] = local_maximization.witness
            states[site] = state
            maximization.update_incumbent(local_maximization.value, (states, site, new_state))
            unresolved_bound = max(unresolved_bound, local_maximization.interval[1])
            if not local_maximization.solved:
                yield seconds / 8
        maximization.update_upper_bound(unresolved_bound, "maximum over each site's neighbours")

    maximization.solvers = [solve_state_changes()]
    return maximization


def _bound_state_changes(factors: Factors, max_cardinality: int) -> Array:
    """Bound the log weight decrease of each state change, maximizing each factor over its other sites separately."""
    states, cardinalities = np.arange(max_cardinality), factors.cardinalities[:, None, None]
    is_valid = (states[:, None] < cardinalities) & (states < cardinalities) & (states[:, None] != states)
    bounds = np.where(is_valid, 0.0, -np.inf)
    arities = factors.arities
    for arity in np.unique(arities[arities > 0]):
        factor_indices = np.flatnonzero(arities == arity)
        scopes = factors.scopes[factors.scope_starts[factor_indices, None] + np.arange(arity)]
        shapes, groups = np.unique(factors.cardinalities[scopes], axis=0, return_inverse=True)
        for group, shape in enumerate(shapes):
            starts = factors.table_starts[factor_indices[groups == group]]
            tables = factors.tables[starts[:, None] + np.arange(shape.prod())].reshape(-1, *shape)
            for axis, cardinality in enumerate(shape):
                rows = np.moveaxis(tables, axis + 1, 1).reshape(len(tables), cardinality, -1)
                for state in range(cardinality):
                    losses = (rows[:, state, None] - rows).max(axis=2)
                    np.add.at(bounds[:, state, :cardinality], scopes[groups == group, axis], losses)
    return bounds


def _build_change_mrf(
    factors: Factors, incident_factors: Array, site: int, state: int, new_state: int
) -> tuple[Array, MRF]:
    """Return a site with its neighbours, and the MRF on them whose log weight is the loss from a change."""
    sites = np.unique(np.concatenate([[site], *map(factors.get_scope, incident_factors)]))
    change_factors = [([0], np.zeros(factors.cardinalities[sites[0]]))]
    for factor_index in incident_factors:
        scope = factors.get_scope(factor_index)
        table = np.moveaxis(factors.get_table(factor_index), int((scope == site).argmax()), 0)
        change_factors.append(
            (np.searchsorted(sites, scope[scope != site]).tolist(), table[state] - table[new_state])
        )
    return sites, MRF(factors.cardinalities[sites], change_factors, log=True)


def _find_flip_to_zero_weight(mrf: MRF, impossible_outcome: Array, seconds: float) -> MaximizationState:
    """Bisect the path that turns the mode into an impossible outcome, site by site."""
    run_solvers([maximization := _create_maximizer(mrf, seconds)], TimeBudget(seconds))
    differing_sites = np.flatnonzero(maximization.witness != impossible_outcome)
    if len(differing_sites) == 0 or maximization.value == -np.inf:
        raise InputError(f"No outcome with positive weight was found. {mrf.why_not_foes()}")
    states = maximization.witness.copy()
    while len(differing_sites) > 1:
        (first_half, second_half), trial_states = np.array_split(differing_sites, 2), states.copy()
        trial_states[first_half] = impossible_outcome[first_half]
        states, differing_sites = (
            (states, first_half)
            if mrf._log_weights(trial_states[None])[0] == -np.inf
            else (trial_states, second_half)
        )
    site = int(differing_sites[0])
    return create_solved_maximization(
        np.inf, (states, site, impossible_outcome[site]), "an outcome has weight zero"
    )
