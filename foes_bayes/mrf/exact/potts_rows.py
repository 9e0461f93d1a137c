"""The log probability of rows under a Potts model, given any way of computing its normaliser.

The log weight is ``sum of unary[i, x[i]] + sum of couplings[e] * (x[i] == x[j])``, of which the Ising model is the
case of two states. Rows hold int8 states, and -1 if missing. A *structure* is a list of integer arrays packed
in one, so that it can pass through PyTensor: the graph's four, then those of the normaliser.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array
from ...core.segments import compute_offsets

ENDPOINTS, NEIGHBOUR_STARTS, NEIGHBOURS, EDGE_INDICES, NORMALISER_ARRAYS = range(5)
#: A component of missing cells is enumerated up to this many joint states; larger ones use the normaliser.
MAX_ENUMERATED_OUTCOMES = 64


def pack_structure(n_sites: int, edges: Array, normaliser_arrays: Sequence[Array] = ()) -> Array:
    """Pack the adjacency arrays of ``edges``, followed by ``normaliser_arrays``, into one int64 array."""
    endpoints = edges.ravel()
    slots = np.argsort(endpoints, kind="stable")
    arrays = [
        endpoints,
        compute_offsets(np.bincount(endpoints, minlength=n_sites)),
        endpoints[slots ^ 1],
        slots // 2,
        *normaliser_arrays,
    ]
    return np.concatenate(
        [compute_offsets(np.array([*map(len, arrays)])) + len(arrays) + 1, *arrays], dtype=np.int64
    )


@kernel(inline="always")
def get_packed_array(structure: Array, array_index: int) -> Array:
    """Return one of the packed arrays."""
    return structure[structure[array_index] : structure[array_index + 1]]


@kernel(inline="always")
def compute_row_terms(
    normaliser: Any, unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return the weighted total followed by each row's log probability, and the total's two gradients.

    ``normaliser(unary, couplings, structure)`` returns log Z and its gradients. ``counts`` may have one more
    element than there are rows: a number of further rows, whose log weights the caller adds.
    """
    # Copies give the callees one type each, however the arrays arrive, and so one compilation.
    unary_copy = unary.copy()
    couplings_copy = couplings.copy()
    structure_copy = structure.copy()
    weights = counts.copy()
    columns, values = rows.T.copy(), np.empty(len(rows) + 1)
    log_weights, site_gradient, edge_gradient, needs_normaliser = compute_observed_terms(
        unary_copy, couplings_copy, structure_copy, columns, weights, MAX_ENUMERATED_OUTCOMES
    )
    log_z = 0.0
    for row_index in range(-1, len(rows)):
        if row_index < 0 or needs_normaliser[row_index]:
            value, site_marginals, edge_marginals = normaliser(
                unary_copy if row_index < 0 else clamp_unary(unary_copy, columns, row_index),
                couplings_copy,
                structure_copy,
            )
            weight = -weights.sum() if row_index < 0 else weights[row_index]
            _add_scaled(site_gradient.ravel(), weight, site_marginals.ravel())
            _add_scaled(edge_gradient, weight, edge_marginals)
            if row_index < 0:
                log_z, values[0] = value, weight * value
            else:
                log_weights[row_index] = value
    for row_index in range(len(rows)):
        values[0] += weights[row_index] * log_weights[row_index]
        values[row_index + 1] = log_weights[row_index] - log_z
    return values, site_gradient, edge_gradient


@kernel
def clamp_unary(unary: Array, columns: Array, row_index: int) -> Array:
    """Return a copy of ``unary`` with -inf for the states that contradict the row's observed cells."""
    tables = unary.copy()
    for site in range(len(unary)):
        for state in range(unary.shape[1]):
            if columns[site, row_index] >= 0 and columns[site, row_index] != state:
                tables[site, state] = -np.inf
    return tables


@kernel(allocates=False)
def _add_scaled(total: Array, weight: float, values: Array) -> None:
    for i in range(len(total)):
        total[i] += weight * values[i]


@kernel(fastmath=VECTORIZE_FLAGS)
def compute_observed_terms(
    unary: Array, couplings: Array, structure: Array, columns: Array, counts: Array, max_outcomes: int
) -> tuple[Array, Array, Array, Array]:
    """Return the rows' log weights with missing cells marginalised, the expected statistics, and a skip mask."""
    n_sites, n_states = unary.shape
    n_rows = columns.shape[1]
    endpoints = get_packed_array(structure, ENDPOINTS)
    log_weights = np.zeros(n_rows)
    site_gradient = np.zeros((n_sites, n_states))
    edge_gradient = np.zeros(len(couplings))
    needs_normaliser = _marginalize_missing(
        unary, couplings, structure, columns, counts, max_outcomes, log_weights, site_gradient, edge_gradient
    )
    weights = np.empty(n_rows)
    for row_index in range(n_rows):
        weights[row_index] = 0.0 if needs_normaliser[row_index] else counts[row_index]
    for site in range(n_sites):
        for state in range(n_states):
            column, total, value = columns[site], 0.0, unary[site, state]
            for row_index in range(n_rows):
                state_indicator = np.float64(column[row_index] == state)
                log_weights[row_index] += value * state_indicator
                total += weights[row_index] * state_indicator
            site_gradient[site, state] += total
    for edge in range(len(couplings)):
        first_column = columns[endpoints[2 * edge]]
        second_column = columns[endpoints[2 * edge + 1]]
        total = 0.0
        value = couplings[edge]
        for row_index in range(n_rows):
            equality_indicator = np.float64(
                (first_column[row_index] == second_column[row_index]) & (first_column[row_index] >= 0)
            )
            log_weights[row_index] += value * equality_indicator
            total += weights[row_index] * equality_indicator
        edge_gradient[edge] += total
    return log_weights, site_gradient, edge_gradient, needs_normaliser


@kernel
def _marginalize_missing(
    unary: Array,
    couplings: Array,
    structure: Array,
    columns: Array,
    counts: Array,
    max_outcomes: int,
    log_weights: Array,
    site_gradient: Array,
    edge_gradient: Array,
) -> Array:
    """Marginalise each connected component of missing cells. Flag and skip rows that exceed ``max_outcomes``."""
    n_sites, n_states = unary.shape
    starts = get_packed_array(structure, NEIGHBOUR_STARTS)
    neighbours = get_packed_array(structure, NEIGHBOURS)
    max_component_size = int(np.log(max_outcomes + 0.5) / np.log(n_states))
    needs_normaliser, row_states = np.zeros(len(log_weights), np.bool_), np.empty(n_sites, np.int64)
    members, component_starts = np.empty(n_sites, np.int64), np.zeros(n_sites + 1, np.int64)
    local_tables, weights = np.empty((max_component_size + 1, n_states)), np.empty(max_outcomes)
    internal_edges = np.empty((max_component_size * max_component_size + 1, 3), np.int64)
    outcome_states = np.empty((max_component_size + 1, max_outcomes), np.int8)
    for i in range(max_component_size):
        for outcome in range(max_outcomes):
            outcome_states[i, outcome] = (
                outcome_states[i - 1, outcome // n_states] if i else outcome % n_states
            )
    for row_index in range(len(log_weights)):
        for site in range(n_sites):
            row_states[site] = columns[site, row_index]
        # A missing cell that is assigned to a component is encoded as -2 minus its index in the component.
        n_components = member_count = 0
        for site in range(n_sites):
            if row_states[site] == -1 and not needs_normaliser[row_index]:
                component_start = head = member_count
                members[member_count], row_states[site] = site, -2
                member_count += 1
                while head < member_count and member_count - component_start <= max_component_size:
                    for slot in range(starts[members[head]], starts[members[head] + 1]):
                        if row_states[neighbours[slot]] == -1:
                            members[member_count] = neighbours[slot]
                            row_states[neighbours[slot]] = -2 - (member_count - component_start)
                            member_count += 1
                    head += 1
                n_components += 1
                component_starts[n_components] = member_count
                needs_normaliser[row_index] = member_count - component_start > max_component_size
        for component_index in range(0 if needs_normaliser[row_index] else n_components):
            component = members[component_starts[component_index] : component_starts[component_index + 1]]
            log_weights[row_index] += _marginalize_component(
                unary,
                couplings,
                structure,
                row_states,
                component,
                counts[row_index],
                outcome_states,
                local_tables,
                internal_edges,
                weights,
                site_gradient,
                edge_gradient,
            )
    return needs_normaliser


@kernel(allocates=False)
def _marginalize_component(
    unary: Array,
    couplings: Array,
    structure: Array,
    row_states: Array,
    component: Array,
    row_count: float,
    outcome_states: Array,
    local_tables: Array,
    internal_edges: Array,
    weights: Array,
    site_gradient: Array,
    edge_gradient: Array,
) -> float:
    starts = get_packed_array(structure, NEIGHBOUR_STARTS)
    neighbours = get_packed_array(structure, NEIGHBOURS)
    edge_indices = get_packed_array(structure, EDGE_INDICES)
    n_states, n_internal_edges, outcome_count = unary.shape[1], 0, 1
    for i, site in enumerate(component):
        outcome_count *= n_states
        for state in range(n_states):
            local_tables[i, state] = unary[site, state]
        for slot in range(starts[site], starts[site + 1]):
            if row_states[neighbours[slot]] >= 0:
                local_tables[i, row_states[neighbours[slot]]] += couplings[edge_indices[slot]]
            elif neighbours[slot] < site:
                internal_edges[n_internal_edges, 0] = i
                internal_edges[n_internal_edges, 1] = -2 - row_states[neighbours[slot]]
                internal_edges[n_internal_edges, 2] = edge_indices[slot]
                n_internal_edges += 1
    max_log_weight, z = -np.inf, 0.0
    for outcome in range(outcome_count):
        value = 0.0
        for i in range(len(component)):
            value += local_tables[i, outcome_states[i, outcome]]
        for j in range(n_internal_edges):
            value += couplings[internal_edges[j, 2]] * (
                outcome_states[internal_edges[j, 0], outcome] == outcome_states[internal_edges[j, 1], outcome]
            )
        weights[outcome], max_log_weight = value, max(max_log_weight, value)
    for outcome in range(outcome_count):
        weights[outcome] = np.exp(weights[outcome] - max_log_weight)
        z += weights[outcome]
    for i, site in enumerate(component):
        for state in range(n_states):
            local_tables[i, state] = 0.0
        for outcome in range(outcome_count):
            local_tables[i, outcome_states[i, outcome]] += weights[outcome] * (row_count / z)
        for state in range(n_states):
            site_gradient[site, state] += local_tables[i, state]
        for slot in range(starts[site], starts[site + 1]):
            if row_states[neighbours[slot]] >= 0:
                edge_gradient[edge_indices[slot]] += local_tables[i, row_states[neighbours[slot]]]
    for j in range(n_internal_edges):
        for outcome in range(outcome_count):
            edge_gradient[internal_edges[j, 2]] += (
                weights[outcome]
                * (row_count / z)
                * (
                    outcome_states[internal_edges[j, 0], outcome]
                    == outcome_states[internal_edges[j, 1], outcome]
                )
            )
    return max_log_weight + np.log(z)
