"""Kernels that measure a whole graph: its features, its ties, and the changes on many dyads."""

from typing import Any

from ..._backend.jit import INLINE_OPTIONS, INNER_OPTIONS, kernel
from ..._backend.pointers import get_address, offset_pointer
from ...core.arrays import Array
from ..graph.adjacency import (
    MAX_BITSET_BITS,
    TIE_COUNT_INDEX,
    GraphView,
    count_common_neighbours,
    get_neighbours,
    has_neighbour,
    read_graph,
    set_matrix_entry,
    toggle_tie,
)
from .change_statistics import (
    COVARIATE_ENTRY_SIZE,
    DEGREE_CODE,
    PAIR_PARTNER_CODE,
    TABLE_ENTRY_SIZE,
    TIE_PARTNER_CODE,
    TOTAL_DEGREE_CODE,
    TermLayout,
    compute_change,
    evaluate_callback,
    evaluate_covariate,
    get_class_pair_index,
    is_canonical_dyad,
    read_terms,
)


@kernel(**INLINE_OPTIONS)
def _count_pairs(graph: GraphView, terms: TermLayout, entry: Any, features: Any, node: int) -> None:
    """Add the pairs that start at a node to a histogram of shared partners."""
    histogram = offset_pointer(features, entry[4 + terms.modes[node]])
    pair_weight = 1.0 if graph.in_row_offset else 0.5
    row, two_path_nodes, two_path_node_count = entry[2] + node, offset_pointer(graph.scratch, graph.n), 0
    if (
        graph.n <= MAX_BITSET_BITS
        and graph.degree[row] * graph.header[TIE_COUNT_INDEX] > graph.n * graph.n * graph.word_count
    ):
        for other_node in range(graph.n):
            if other_node != node and terms.modes[other_node] == terms.modes[node]:
                histogram[count_common_neighbours(graph, row, entry[3] + other_node)] += pair_weight
        return
    for k in range(graph.degree[row]):
        neighbour_row = graph.in_row_offset - entry[3] + get_neighbours(graph, row)[k]
        for neighbour_index in range(graph.degree[neighbour_row]):
            other_node = get_neighbours(graph, neighbour_row)[neighbour_index]
            if other_node != node:
                two_path_nodes[two_path_node_count] = other_node
                two_path_node_count += graph.scratch[other_node] == 0
                graph.scratch[other_node] += 1
    for k in range(two_path_node_count):
        histogram[graph.scratch[two_path_nodes[k]]] += pair_weight
        graph.scratch[two_path_nodes[k]] = 0
    histogram[0] += pair_weight * (
        (terms.second_mode_size if terms.modes[node] else graph.n - terms.second_mode_size)
        - 1
        - two_path_node_count
    )


@kernel(**INNER_OPTIONS)
def add_features(graph: GraphView, terms: TermLayout, features: Any) -> None:
    """Add a graph's features to an array."""
    non_class_features = offset_pointer(features, terms.n_classes * terms.n_classes)
    if terms.n_callbacks:  # their statistics are the sum of their changes as the graph is built up again
        for k in range(graph.n * graph.n):
            graph.matrix[k] = 0
    for i in range(graph.n):
        for neighbour_index in range(graph.degree[i]):
            j = get_neighbours(graph, i)[neighbour_index]
            if not is_canonical_dyad(graph, terms, i, j):
                continue
            features[get_class_pair_index(terms, i, j)] += 1
            if terms.has_mutual:
                non_class_features[0] += 0.5 * has_neighbour(graph, j, i)
            for k in range(terms.n_covariates):
                non_class_features[1 + k] += evaluate_covariate(
                    terms.layout, offset_pointer(terms.covariates, COVARIATE_ENTRY_SIZE * k), graph.n, i, j
                )
            if terms.n_callbacks:
                for k in range(terms.n_callbacks):
                    non_class_features[1 + terms.n_covariates + k] += evaluate_callback(graph, terms, k, i, j)
                set_matrix_entry(graph, i, j, 1)
            for k in range(terms.n_tables):
                entry = offset_pointer(terms.tables, TABLE_ENTRY_SIZE * k)
                if entry[0] == TIE_PARTNER_CODE:
                    features[entry[4] + count_common_neighbours(graph, entry[2] + i, entry[3] + j)] += 1
    for k in range(terms.n_tables):
        entry = offset_pointer(terms.tables, TABLE_ENTRY_SIZE * k)
        for i in range(0 if entry[0] == TIE_PARTNER_CODE else graph.n):
            if entry[0] == DEGREE_CODE:
                features[entry[4 + terms.modes[i]] + graph.degree[i]] += 1
                if graph.in_row_offset:
                    features[entry[5] + graph.degree[graph.in_row_offset + i]] += 1
            elif entry[0] == TOTAL_DEGREE_CODE:
                features[entry[4] + graph.degree[i] + graph.degree[graph.in_row_offset + i]] += 1
            elif entry[0] == PAIR_PARTNER_CODE:
                _count_pairs(graph, terms, entry, features, i)


@kernel(**INNER_OPTIONS)
def add_statistics(
    graph: GraphView, terms: TermLayout, loadings: Array, features: Array, statistics: Any
) -> None:
    """Add a graph's statistics to ``statistics``. ``features`` is a workspace, zero on entry and exit."""
    add_features(graph, terms, get_address(features))
    for feature_index in range(len(features)):
        if features[feature_index] != 0:
            for k in range(loadings.shape[1]):
                statistics[k] += features[feature_index] * loadings[feature_index, k]
            features[feature_index] = 0


@kernel
def fill_features(state: Array, layout: Array, features: Array) -> None:
    """Call `add_features` from Python."""
    graph = read_graph(get_address(state))
    add_features(graph, read_terms(get_address(layout), graph.n), get_address(features))


@kernel
def measure_outcomes(
    empty_state: Array,
    layout: Array,
    loadings: Array,
    dyads: Array,
    outcomes: Array,
    state: Array,
    features: Array,
    statistics: Array,
) -> None:
    """Measure each row of 0/1 values, by building its graph in ``state`` from a copy of ``empty_state``."""
    graph = read_graph(get_address(state))
    terms = read_terms(get_address(layout), graph.n)
    for row in range(len(outcomes)):
        for k in range(len(empty_state)):
            state[k] = empty_state[k]
        for site in range(len(dyads)):
            if outcomes[row, site]:
                toggle_tie(graph, dyads[site, 0], dyads[site, 1], 0)
        add_statistics(
            graph, terms, loadings, features, offset_pointer(get_address(statistics), row * loadings.shape[1])
        )


@kernel
def fill_changes(state: Array, layout: Array, weights: Array, dyads: Array, changes: Array) -> None:
    """Write the change on each dyad under each row of weights."""
    graph = read_graph(get_address(state))
    terms = read_terms(get_address(layout), graph.n)
    for dyad_index in range(len(dyads)):
        i, j = dyads[dyad_index, 0], dyads[dyad_index, 1]
        is_present = has_neighbour(graph, i, j)
        for k in range(len(weights)):
            changes[dyad_index, k] = compute_change(
                graph, terms, offset_pointer(get_address(weights), k * weights.shape[1]), i, j, is_present
            )


@kernel
def fill_covariate(layout: Array, n: int, dyads: Array, values: Array) -> None:
    """Write a covariate's value on each dyad. The layout starts with the covariate's entry."""
    for dyad_index in range(len(dyads)):
        values[dyad_index] = evaluate_covariate(
            get_address(layout), get_address(layout), n, dyads[dyad_index, 0], dyads[dyad_index, 1]
        )


@kernel
def fill_ties(state: Array, layout: Array, keys: Array) -> None:
    """Write the key ``i * n + j`` of each tie to ``keys``."""
    graph = read_graph(get_address(state))
    terms, tie_count = read_terms(get_address(layout), graph.n), 0
    for i in range(graph.n):
        for neighbour_index in range(graph.degree[i]):
            if is_canonical_dyad(graph, terms, i, get_neighbours(graph, i)[neighbour_index]):
                keys[tie_count] = i * graph.n + get_neighbours(graph, i)[neighbour_index]
                tie_count += 1
