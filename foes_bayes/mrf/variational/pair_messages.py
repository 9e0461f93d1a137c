"""Linear-domain sum-product, for pairwise models whose products cannot overflow or underflow."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array
from .factor_graph import FactorGraph

_MAX_LOG_RANGE = 120.0


@kernel(allocates=False)
def _compute_range(values: Array, start: int, size: int) -> float:
    max_value, min_value = -np.inf, np.inf
    for i in range(start, start + size):
        max_value, min_value = max(max_value, values[i]), min(min_value, values[i])
    return max_value - min_value if min_value > -np.inf else np.inf


@kernel
def is_linear_domain_safe(graph: FactorGraph, rho: Array) -> bool:
    """Return whether a pairwise model's log ranges are within `_MAX_LOG_RANGE`. False for zero potentials."""
    message_starts = graph.message_starts
    for site in range(len(graph.state_starts) - 1):
        total_range = _compute_range(
            graph.unary, graph.state_starts[site], graph.state_starts[site + 1] - graph.state_starts[site]
        )
        for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
            factor = graph.slots[incidence_index] >> 1
            table_size = (message_starts[2 * factor + 1] - message_starts[2 * factor]) * (
                message_starts[2 * factor + 2] - message_starts[2 * factor + 1]
            )
            table_range = _compute_range(graph.tables, graph.table_starts[factor], table_size)
            total_range += table_range
            if table_range > _MAX_LOG_RANGE * rho[factor]:
                return False
        if total_range > _MAX_LOG_RANGE:
            return False
    return True


@kernel(inline="always")
def _split_table(graph: FactorGraph, slot: int) -> tuple[float, float]:
    """Return a 2 x 2 table's coupling, and the log odds that it adds to the site of ``slot``."""
    table_start = graph.table_starts[slot >> 1]
    both_zero, both_one = graph.tables[table_start], graph.tables[table_start + 3]
    only_site_one = graph.tables[table_start + 2 - (slot & 1)]
    only_neighbour_one = graph.tables[table_start + 1 + (slot & 1)]
    return (both_zero + both_one - only_site_one - only_neighbour_one) / 2, (
        both_one - both_zero + only_site_one - only_neighbour_one
    ) / 2


@kernel(fastmath=VECTORIZE_FLAGS)
def run_binary_sweeps(
    graph: FactorGraph,
    rho: Array,
    site_order: Array,
    messages: Array,
    max_sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, float]:
    """Specialise `run_log_sweeps` for factors on two binary sites.

    A table is a coupling plus a bias on each site. With the biases moved to the sites, a message is one odds
    ratio and a factor one scalar, and those of one site are contiguous in memory.
    """
    n_sites, n_slots, is_weighted = len(site_order), len(graph.scopes), False
    coupling_potentials, odds, links = np.empty(n_slots), np.empty(n_slots), np.empty((n_slots, 2), np.uint32)
    unary_potentials, beliefs = np.ones(n_sites), np.ones(n_sites)
    for incidence_index in range(n_slots):
        links[graph.slots[incidence_index], 0] = incidence_index
    for incidence_index in range(n_slots):
        links[incidence_index, 1] = links[graph.slots[incidence_index] ^ 1, 0]
    for site in range(n_sites):
        if graph.site_starts[site] == graph.site_starts[site + 1]:
            continue
        field = graph.unary[graph.state_starts[site] + 1] - graph.unary[graph.state_starts[site]]
        message_sum = 0.0
        for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
            slot = graph.slots[incidence_index]
            (coupling, site_bias), weight = _split_table(graph, slot), rho[slot >> 1]
            message = messages[2 * slot + 1] - messages[2 * slot] - site_bias / weight
            coupling_potentials[incidence_index] = np.exp(coupling / weight)
            odds[incidence_index] = np.exp(message)
            links[incidence_index, 0] = graph.scopes[slot ^ 1]
            field = field + site_bias
            message_sum = message_sum + weight * message
            is_weighted = is_weighted or weight != 1
        unary_potentials[site], beliefs[site] = np.exp(field), np.exp(field + message_sum)
    sweep_count, residual = 0, np.inf
    while sweep_count < max_sweeps and residual >= tolerance:
        residual = 0.0
        for step in range(n_sites):
            i = np.uint64(site_order[np.uint64(n_sites - 1 - step if sweep_count % 2 else step)])
            belief, exponent = unary_potentials[i], 0.0
            for incidence_index in range(
                np.uint64(graph.site_starts[i]), np.uint64(graph.site_starts[i + np.uint64(1)])
            ):
                neighbour_odds = beliefs[links[incidence_index, 0]]
                reverse_odds = odds[links[incidence_index, 1]]
                old_odds = odds[incidence_index]
                new_odds = (reverse_odds + coupling_potentials[incidence_index] * neighbour_odds) / (
                    coupling_potentials[incidence_index] * reverse_odds + neighbour_odds
                )
                if abs(new_odds - old_odds) > residual * old_odds:
                    residual = abs(new_odds - old_odds) / old_odds
                if damping > 0:
                    new_weight, old_weight = (1 - damping) * (1 + old_odds), damping * (1 + new_odds)
                    new_odds = (new_weight * new_odds + old_weight * old_odds) / (new_weight + old_weight)
                odds[incidence_index] = new_odds
                if is_weighted:
                    exponent += rho[graph.slots[incidence_index] >> 1] * np.log(new_odds)
                else:
                    belief *= new_odds
            beliefs[i] = belief * np.exp(exponent) if is_weighted else belief
        sweep_count += 1
    for incidence_index in range(n_slots):
        slot = graph.slots[incidence_index]
        site_bias = _split_table(graph, slot)[1] / rho[slot >> 1]
        messages[2 * slot], messages[2 * slot + 1] = 0.0, np.log(odds[incidence_index]) + site_bias
    return sweep_count, residual


@kernel(fastmath=VECTORIZE_FLAGS)
def run_pairwise_sweeps(
    graph: FactorGraph,
    rho: Array,
    site_order: Array,
    messages: Array,
    max_sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, float]:
    """Specialise `run_log_sweeps` for factors on two sites."""
    message_starts, n_sites, is_weighted = graph.message_starts, len(site_order), False
    # Factors that share a table share its potentials, unless their weights could differ.
    for factor in range(len(rho)):
        is_weighted = is_weighted or rho[factor] != 1
    potential_starts, potential_count, max_state_count = graph.table_starts.copy(), 0, 1
    for factor in range(len(rho)):
        row_count = message_starts[2 * factor + 1] - message_starts[2 * factor]
        column_count = message_starts[2 * factor + 2] - message_starts[2 * factor + 1]
        max_state_count = max(max_state_count, row_count, column_count)
        if is_weighted:
            potential_starts[factor] = potential_count
            potential_count += row_count * column_count
    potentials = np.zeros(potential_count if is_weighted else len(graph.tables))
    for factor in range(len(rho)):
        if potentials[potential_starts[factor]] == 0:
            table = graph.tables[graph.table_starts[factor] :]
            for entry in range(
                (message_starts[2 * factor + 1] - message_starts[2 * factor])
                * (message_starts[2 * factor + 2] - message_starts[2 * factor + 1])
            ):
                potentials[potential_starts[factor] + entry] = np.exp((table[entry] - table[0]) / rho[factor])
    unary_potentials, beliefs = np.empty(len(graph.unary)), np.empty(len(graph.unary))
    for site in range(n_sites):
        for i in range(graph.state_starts[site], graph.state_starts[site + 1]):
            log_belief = graph.unary[i] - graph.unary[graph.state_starts[site]]
            unary_potentials[i] = np.exp(log_belief)
            for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
                message_start = message_starts[graph.slots[incidence_index]]
                log_belief += rho[graph.slots[incidence_index] >> 1] * (
                    messages[message_start + i - graph.state_starts[site]] - messages[message_start]
                )
            beliefs[i] = np.exp(log_belief)
    for i in range(len(messages)):
        messages[i] = np.exp(messages[i])
    sweep_count, residual = _iterate_linear_sweeps(
        graph, rho, is_weighted, site_order, potentials, potential_starts, unary_potentials, beliefs, messages,
        np.empty(max_state_count), np.empty(max_state_count), max_sweeps, tolerance, damping,
    )  # fmt: skip
    for i in range(len(messages)):
        messages[i] = np.log(messages[i])
    return sweep_count, residual


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _iterate_linear_sweeps(
    graph: FactorGraph,
    rho: Array,
    is_weighted: bool,
    site_order: Array,
    potentials: Array,
    potential_starts: Array,
    unary_potentials: Array,
    beliefs: Array,
    messages: Array,
    cavity: Array,
    new_message: Array,
    max_sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, float]:
    message_starts, n_sites, sweep_count, residual = graph.message_starts, len(site_order), 0, np.inf
    while sweep_count < max_sweeps and residual >= tolerance:
        residual = 0.0
        for step in range(n_sites):
            site = site_order[n_sites - 1 - step if sweep_count % 2 else step]
            state_start = graph.state_starts[site]
            state_count = graph.state_starts[site + 1] - graph.state_starts[site]
            belief = beliefs[state_start:]
            for state in range(state_count):
                belief[state] = unary_potentials[np.uint64(state_start + state)]
            for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
                slot = graph.slots[incidence_index]
                neighbour_belief = beliefs[graph.state_starts[graph.scopes[slot ^ 1]] :]
                reverse_message = messages[message_starts[slot ^ 1] :]
                neighbour_state_count = message_starts[(slot ^ 1) + 1] - message_starts[slot ^ 1]
                table = potentials[potential_starts[slot >> 1] :]
                site_stride, neighbour_stride = (1, state_count) if slot & 1 else (neighbour_state_count, 1)
                for neighbour_state in range(neighbour_state_count):
                    cavity[neighbour_state] = (
                        neighbour_belief[neighbour_state] / reverse_message[neighbour_state]
                    )
                normaliser = 0.0
                for state in range(state_count):
                    new_value = 0.0
                    for neighbour_state in range(neighbour_state_count):
                        new_value += (
                            table[np.uint64(state * site_stride + neighbour_state * neighbour_stride)]
                            * cavity[neighbour_state]
                        )
                    new_message[state] = new_value
                    normaliser += new_value
                message, scale = messages[message_starts[slot] :], state_count / normaliser
                for state in range(state_count):
                    new_value, old_value = new_message[state] * scale, message[state]
                    if abs(new_value - old_value) > residual * old_value:
                        residual = abs(new_value - old_value) / old_value
                    message[state] = new_value = (1 - damping) * new_value + damping * old_value
                    belief[state] *= new_value ** rho[slot >> 1] if is_weighted else new_value
        sweep_count += 1
    return sweep_count, residual
