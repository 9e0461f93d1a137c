"""Likelihood terms and draws of a low-treewidth Potts model. See `potts_rows` for the arguments."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .bucket_passes import exponentiate_tables, run_downward_pass, run_upward_pass
from .bucket_sampling import assign_states
from .buckets import EliminationPlan
from .potts_rows import NORMALISER_ARRAYS, clamp_unary, compute_row_terms, get_packed_array


@kernel
def build_potts_tables(unary: Array, couplings: Array) -> Array:
    """Lay out a log table for each site, and then for each edge."""
    n_sites, n_states = unary.shape
    tables = np.zeros(n_sites * n_states + len(couplings) * n_states * n_states)
    for state in range(n_states):
        for site in range(n_sites):
            tables[site * n_states + state] = unary[site, state]
        for edge in range(len(couplings)):
            tables[n_sites * n_states + edge * n_states * n_states + state * (n_states + 1)] = couplings[edge]
    return tables


@kernel
def compute_equality_probabilities(marginals: Array, n_states: int) -> Array:
    """Sum the diagonal of each of consecutive square tables."""
    probabilities = np.zeros(len(marginals) // (n_states * n_states))
    for edge in range(len(probabilities)):
        for state in range(n_states):
            probabilities[edge] += marginals[edge * n_states * n_states + state * (n_states + 1)]
    return probabilities


@kernel(inline="always")
def _eliminate_sites(
    unary: Array, couplings: Array, structure: Array
) -> tuple[float, EliminationPlan, Array, Array, bool]:
    plan = EliminationPlan(
        get_packed_array(structure, NORMALISER_ARRAYS),
        get_packed_array(structure, NORMALISER_ARRAYS + 1),
        get_packed_array(structure, NORMALISER_ARRAYS + 2),
        get_packed_array(structure, NORMALISER_ARRAYS + 3),
        get_packed_array(structure, NORMALISER_ARRAYS + 4),
        get_packed_array(structure, NORMALISER_ARRAYS + 5),
        get_packed_array(structure, NORMALISER_ARRAYS + 6),
        get_packed_array(structure, NORMALISER_ARRAYS + 7),
        get_packed_array(structure, NORMALISER_ARRAYS + 8),
        get_packed_array(structure, NORMALISER_ARRAYS + 9),
    )
    tables = build_potts_tables(unary, couplings)
    values = np.empty(plan.stored_offsets[-1])
    min_log_entries = np.empty(len(plan.sizes))
    weights, begin = np.ones(len(plan.axis_starts) - 1), np.int64(0)
    log_z, is_linear = exponentiate_tables(plan, tables, values, min_log_entries), len(tables) > 0
    log_z += run_upward_pass(
        plan, plan.stored_offsets, values, min_log_entries, weights, is_linear, begin, len(weights)
    )
    if np.isnan(log_z):
        is_linear = not is_linear
        for i in range(len(tables)):
            values[i] = tables[i]
        run_upward_pass(
            plan, plan.stored_offsets, values, min_log_entries, weights, is_linear, begin, len(weights)
        )
        log_z = values[-1]
    return log_z, plan, values, weights, is_linear


@kernel
def _compute_normaliser(unary: Array, couplings: Array, structure: Array) -> tuple[float, Array, Array]:
    log_z, plan, values, weights, is_linear = _eliminate_sites(unary, couplings, structure)
    n_sites, n_states = unary.shape
    marginals = np.zeros(plan.reused_offsets[-1])
    beliefs = np.zeros(n_sites * n_states + 1)
    belief_starts = np.arange(0, n_sites * n_states + 1, n_states)
    run_downward_pass(
        plan,
        values,
        weights,
        is_linear,
        marginals,
        beliefs,
        belief_starts,
        np.empty(0),
        np.int64(0),
        len(weights),
    )
    edge_gradient = compute_equality_probabilities(
        marginals[n_sites * n_states : n_sites * n_states + len(couplings) * n_states * n_states], n_states
    )
    return log_z, beliefs[: n_sites * n_states].reshape(n_sites, n_states), edge_gradient


@kernel
def compute_elimination_terms(
    unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return `compute_row_terms`."""
    return compute_row_terms(_compute_normaliser, unary, couplings, structure, rows, counts)


@kernel
def sample_elimination_rows(
    rng: np.random.Generator, unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> Array:
    """Complete each row ``counts`` times, independently."""
    columns, states, output_row = rows.T.copy(), np.empty((counts.sum(), len(unary)), np.int64), 0
    for row_index in range(len(rows)):
        _, plan, values, _, is_linear = _eliminate_sites(
            clamp_unary(unary, columns, row_index), couplings, structure
        )
        assign_states(
            plan,
            values,
            is_linear,
            rng.random((counts[row_index], len(unary))),
            states[output_row : output_row + counts[row_index]],
        )
        output_row += counts[row_index]
    return states.astype(np.int8)
