"""Log-domain sum-product for factors of any order, with zero potentials and a weight rho on each factor.

A site's belief is its own table plus rho times each message. With rho = 1 this is belief propagation, and with
the probabilities of appearing in a random forest it is tree-reweighted. A state whose belief is ``-inf`` is
impossible in the model itself, and stays so.
"""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .factor_graph import FactorGraph


@kernel
def _allocate_workspace(graph: FactorGraph) -> tuple[Array, Array]:
    max_table_size, max_state_count = 1, 1
    for factor in range(len(graph.table_starts)):
        table_size = 1
        for slot in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
            state_count = graph.message_starts[slot + 1] - graph.message_starts[slot]
            table_size, max_state_count = table_size * state_count, max(max_state_count, state_count)
        max_table_size = max(max_table_size, table_size)
    return np.empty(max_table_size), np.empty(max_state_count)


@kernel(allocates=False)
def _gather_belief(graph: FactorGraph, rho: Array, messages: Array, beliefs: Array, site: int) -> None:
    state_start = graph.state_starts[site]
    for state in range(graph.state_starts[site + 1] - state_start):
        log_belief = graph.unary[state_start + state]
        for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
            slot = graph.slots[incidence_index]
            log_belief += rho[graph.owners[slot]] * messages[graph.message_starts[slot] + state]
        beliefs[state_start + state] = log_belief


@kernel
def compute_site_beliefs(graph: FactorGraph, rho: Array, messages: Array) -> Array:
    """Return the unnormalised log beliefs of all sites."""
    beliefs = np.empty(len(graph.unary))
    for site in range(len(graph.state_starts) - 1):
        _gather_belief(graph, rho, messages, beliefs, site)
    return beliefs


@kernel(allocates=False)
def _compute_factor_belief(
    graph: FactorGraph,
    rho: Array,
    messages: Array,
    beliefs: Array,
    factor: int,
    excluded_slot: int,
    factor_belief: Array,
) -> tuple[int, int]:
    """Write a factor's log table plus its incoming messages, except ``excluded_slot``'s, to ``factor_belief``.

    Returns the table size and the stride of ``excluded_slot``.
    """
    table_size, stride, excluded_stride = 1, 1, 0
    for slot in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
        table_size *= graph.message_starts[slot + 1] - graph.message_starts[slot]
    for entry in range(table_size):
        factor_belief[entry] = graph.tables[graph.table_starts[factor] + entry] / rho[factor]
    for slot in range(graph.scope_starts[factor + 1] - 1, graph.scope_starts[factor] - 1, -1):
        state_count = graph.message_starts[slot + 1] - graph.message_starts[slot]
        if slot == excluded_slot:
            excluded_stride = stride
        else:
            for state in range(state_count):
                cavity = beliefs[graph.state_starts[graph.scopes[slot]] + state]
                if cavity > -np.inf:
                    cavity -= messages[graph.message_starts[slot] + state]
                start = state * stride
                while start < table_size:
                    for entry in range(start, start + stride):
                        factor_belief[entry] += cavity
                    start += stride * state_count
        stride *= state_count
    return table_size, excluded_stride


@kernel(allocates=False)
def _compute_strided_logsumexp(values: Array, start: int, end: int, run_length: int, period: int) -> float:
    """Return the logsumexp of ``run_length`` consecutive values every ``period``, from ``start`` to ``end``."""
    max_value, scaled_sum = -np.inf, 0.0
    while start < end:
        for i in range(start, start + run_length):
            if values[i] > max_value:
                max_value, scaled_sum = (
                    values[i],
                    1.0 + (scaled_sum * np.exp(max_value - values[i]) if scaled_sum > 0 else 0.0),
                )
            elif values[i] > -np.inf:
                scaled_sum += np.exp(values[i] - max_value)
        start += period
    return max_value + np.log(scaled_sum)


@kernel(allocates=False)
def _compute_message(
    graph: FactorGraph,
    rho: Array,
    messages: Array,
    beliefs: Array,
    slot: int,
    factor_belief: Array,
    new_message: Array,
) -> int:
    table_size, stride = _compute_factor_belief(
        graph, rho, messages, beliefs, graph.owners[slot], slot, factor_belief
    )
    state_count = graph.message_starts[slot + 1] - graph.message_starts[slot]
    for state in range(state_count):
        new_message[state] = _compute_strided_logsumexp(
            factor_belief, state * stride, table_size, stride, stride * state_count
        )
    return state_count


@kernel
def run_log_sweeps(
    graph: FactorGraph,
    rho: Array,
    site_order: Array,
    messages: Array,
    max_sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, float]:
    """Update every message, in alternating site order. Return the sweep count and the last residual."""
    beliefs, residual = compute_site_beliefs(graph, rho, messages), np.inf
    factor_belief, new_message = _allocate_workspace(graph)
    for sweep in range(max_sweeps):
        residual = 0.0
        for step in range(len(site_order)):
            site = site_order[len(site_order) - 1 - step if sweep % 2 else step]
            for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
                slot = graph.slots[incidence_index]
                state_count = _compute_message(
                    graph, rho, messages, beliefs, slot, factor_belief, new_message
                )
                max_value = -1e300
                for state in range(state_count):
                    if beliefs[graph.state_starts[site] + state] == -np.inf:
                        new_message[state] = -np.inf
                    max_value = max(max_value, new_message[state])
                for state in range(state_count):
                    new_value = new_message[state] - max_value
                    old_value = messages[graph.message_starts[slot] + state]
                    if new_value != old_value:
                        residual = max(residual, abs(new_value - old_value))
                        if new_value > -np.inf:
                            new_value += damping * (old_value - new_value)
                    messages[graph.message_starts[slot] + state] = new_value
            _gather_belief(graph, rho, messages, beliefs, site)
        if residual < tolerance:
            return sweep + 1, residual
    return max_sweeps, residual


@kernel
def summarise_messages(
    graph: FactorGraph, rho: Array, messages: Array, factor_marginals: Array
) -> tuple[float, float, Array, Array]:
    """Return the objective, its entropy, the site pseudomarginals, and each factor's information.

    The objective is the Bethe or reweighted log Z at a fixed point, where it is stationary in the messages.
    Unless ``factor_marginals`` is empty, it receives the factors' concatenated pseudomarginals.
    """
    beliefs, factor_belief = compute_site_beliefs(graph, rho, messages), _allocate_workspace(graph)[0]
    n_sites, n_factors = len(graph.state_starts) - 1, len(graph.table_starts)
    site_marginals = np.empty(len(beliefs))
    entropies = np.zeros(n_sites)
    mutual_information = np.zeros(n_factors)
    objective, entropy, table_offset = graph.constant, 0.0, 0
    for site in range(n_sites):
        state_start, state_end = graph.state_starts[site], graph.state_starts[site + 1]
        log_normaliser = _compute_strided_logsumexp(
            beliefs, state_start, state_end, state_end - state_start, state_end - state_start
        )
        counting_number = 1.0
        if log_normaliser == -np.inf:
            return log_normaliser, 0.0, site_marginals, mutual_information
        for i in range(state_start, state_end):
            site_marginals[i] = np.exp(beliefs[i] - log_normaliser)
            entropies[site] -= (
                site_marginals[i] * (beliefs[i] - log_normaliser) if site_marginals[i] > 0 else 0.0
            )
        for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
            counting_number -= rho[graph.owners[graph.slots[incidence_index]]]
        objective += counting_number * log_normaliser
        entropy += entropies[site]
    for factor in range(n_factors):
        for slot in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
            mutual_information[factor] += entropies[graph.scopes[slot]]
        table_size = _compute_factor_belief(graph, rho, messages, beliefs, factor, -1, factor_belief)[0]
        log_normaliser = _compute_strided_logsumexp(factor_belief, 0, table_size, table_size, table_size)
        for entry in range(table_size):
            probability = np.exp(factor_belief[entry] - log_normaliser)
            mutual_information[factor] += (
                probability * (factor_belief[entry] - log_normaliser) if probability > 0 else 0.0
            )
            if len(factor_marginals):
                factor_marginals[table_offset + entry] = probability
        table_offset += table_size
        objective += rho[factor] * log_normaliser
        entropy -= rho[factor] * mutual_information[factor]
    return objective, entropy, site_marginals, mutual_information


@kernel
def compute_forest_bound(
    graph: FactorGraph, rho: Array, parent_probabilities: Array, messages: Array
) -> float:
    """Bound log Z at any messages, given each slot's probability of being the parent in a mixture of forests.

    The messages split the model among the forests, so log Z is at most the mean of theirs. Each of those is at
    most its roots' log normalisers plus, for each factor, the maximum increase of its upward message in one update.
    """
    beliefs, bound = compute_site_beliefs(graph, rho, messages), graph.constant
    factor_belief, new_message = _allocate_workspace(graph)
    for site in range(len(graph.state_starts) - 1):
        state_start, state_end, root_probability = graph.state_starts[site], graph.state_starts[site + 1], 1.0
        for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
            slot = graph.slots[incidence_index]
            root_probability -= rho[graph.owners[slot]] - parent_probabilities[slot]
            if parent_probabilities[slot] > 0:
                max_increase = -np.inf
                for state in range(
                    _compute_message(graph, rho, messages, beliefs, slot, factor_belief, new_message)
                ):
                    if beliefs[state_start + state] > -np.inf:
                        max_increase = max(
                            max_increase, new_message[state] - messages[graph.message_starts[slot] + state]
                        )
                bound += parent_probabilities[slot] * max_increase
        log_normaliser = _compute_strided_logsumexp(
            beliefs, state_start, state_end, state_end - state_start, state_end - state_start
        )
        if log_normaliser == -np.inf:
            return log_normaliser
        bound += root_probability * log_normaliser
    return bound
