"""The change in log weight that one tie makes, for any formula.

A formula's statistics are linear in a vector of *features*: the ties between each two classes of
nodes, the mutual pairs, the sums of the remaining covariates, custom statistics, and histograms of counts. So
the coefficients fold into one weight per feature, and no formula needs code of its own.
"""

from typing import Any, NamedTuple

from ..._backend.jit import INLINE_OPTIONS, INNER_OPTIONS, kernel
from ..._backend.pointers import as_reals, call_change_statistic, count_trailing_zeros, offset_pointer
from ..graph.adjacency import (
    GraphView,
    count_common_neighbours,
    get_neighbours,
    has_neighbour,
    set_matrix_entry,
    should_use_bitsets,
)
from ..terms.statistic import (
    AT_DISTANCE_KIND,
    CROSS_KIND,
    DENSE_KIND,
    DISTANCE_KIND,
    MATCH_KIND,
    PRODUCT_KIND,
    SUM_KIND,
)

DEGREE_CODE, TOTAL_DEGREE_CODE, TIE_PARTNER_CODE, PAIR_PARTNER_CODE = range(4)
HEADER_SIZE, COVARIATE_ENTRY_SIZE, TABLE_ENTRY_SIZE, CALLBACK_ENTRY_SIZE = 9, 3, 6, 3


class TermLayout(NamedTuple):
    """Pointers into a layout array. Lists of entries hold offsets into the layout, or into the features.

    A covariate's entry is (kind, its data, its index); a callback's is (function, values, value count); a
    table's is (kind, linear, row offset of each side, table at the tail, table at the head).
    """

    layout: Any
    n_classes: int
    n_covariates: int
    n_tables: int
    n_callbacks: int
    n_structural_zeros: int
    max_out: int
    max_in: int
    has_mutual: int
    second_mode_size: int
    classes: Any
    modes: Any
    covariates: Any
    tables: Any
    callbacks: Any
    structural_zeros: Any


@kernel(**INLINE_OPTIONS)
def read_terms(layout: Any, n: int) -> TermLayout:
    """Return pointers to the sections of the layout array at the address ``layout``."""
    header = layout
    classes = offset_pointer(header, HEADER_SIZE)
    modes = offset_pointer(header, HEADER_SIZE + n)
    covariates = offset_pointer(header, HEADER_SIZE + 2 * n)
    tables = offset_pointer(covariates, COVARIATE_ENTRY_SIZE * header[1])
    callbacks = offset_pointer(tables, TABLE_ENTRY_SIZE * header[2])
    structural_zeros = offset_pointer(callbacks, CALLBACK_ENTRY_SIZE * header[3])
    return TermLayout(
        header,
        header[0],
        header[1],
        header[2],
        header[3],
        header[4],
        header[5],
        header[6],
        header[7],
        header[8],
        classes,
        modes,
        covariates,
        tables,
        callbacks,
        structural_zeros,
    )


@kernel(**INLINE_OPTIONS)
def find_key(keys: Any, low: int, high: int, key: int) -> int:
    """Return the index of ``key`` in the sorted range ``keys[low:high]``, or -1."""
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] == key:
            return middle
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return -1


@kernel(**INLINE_OPTIONS)
def get_class_pair_index(terms: TermLayout, i: int, j: int) -> int:
    """Return the feature that counts the ties between two nodes' classes."""
    return terms.classes[i] * terms.n_classes + terms.classes[j]


@kernel(**INLINE_OPTIONS)
def evaluate_covariate(layout: Any, entry: Any, n: int, i: int, j: int) -> float:
    """Return a covariate's value on a dyad."""
    kind, data = entry[0], as_reals(offset_pointer(layout, entry[1]))
    if kind == SUM_KIND:
        return data[i] + data[n + j]
    if kind == PRODUCT_KIND:
        return data[i] * data[n + j]
    if kind == CROSS_KIND:
        return data[i] * data[n + j] + data[j] * data[n + i]
    if kind == MATCH_KIND:
        return 1.0 if data[i] == data[n + j] else 0.0
    if kind in (DISTANCE_KIND, AT_DISTANCE_KIND):
        distance, distance_parameter = abs(data[i] - data[j]), data[2 * n]
        if kind == AT_DISTANCE_KIND:
            return 1.0 if distance == distance_parameter else 0.0
        return (
            distance
            if distance_parameter == 1
            else distance * distance
            if distance_parameter == 2
            else distance**distance_parameter
        )
    if kind == DENSE_KIND:
        return data[i * n + j]
    row_starts = offset_pointer(layout, entry[2])
    position = find_key(offset_pointer(row_starts, n + 1), row_starts[i], row_starts[i + 1], j)
    return data[position] if position >= 0 else 0.0


@kernel(**INLINE_OPTIONS)
def evaluate_callback(graph: GraphView, terms: TermLayout, callback_index: int, i: int, j: int) -> float:
    """Call a custom change statistic. The adjacency matrix must not contain the tie (i, j)."""
    entry = offset_pointer(terms.callbacks, CALLBACK_ENTRY_SIZE * callback_index)
    return call_change_statistic(
        entry[0], graph.matrix, graph.n, i, j, as_reals(offset_pointer(terms.layout, entry[1])), entry[2]
    )


@kernel(**INLINE_OPTIONS)
def _get_table_increment(table: Any, count: int) -> float:
    return table[count + 1] - table[count]


@kernel(**INLINE_OPTIONS)
def _list_common_neighbours(graph: GraphView, first_row: int, second_row: int) -> int:
    """List the nodes that two rows have in common, in the second half of the scratch space, and count them."""
    common_nodes, common_count = offset_pointer(graph.scratch, graph.n), 0
    if should_use_bitsets(graph, first_row, second_row):
        for word_index in range(graph.word_count):
            common_bits = (
                graph.bitsets[first_row * graph.word_count + word_index]
                & graph.bitsets[second_row * graph.word_count + word_index]
            )
            while common_bits:
                common_nodes[common_count] = 64 * word_index + count_trailing_zeros(common_bits)
                common_count += 1
                common_bits &= common_bits - 1
        return common_count
    if graph.degree[first_row] > graph.degree[second_row]:
        first_row, second_row = second_row, first_row
    neighbours = get_neighbours(graph, first_row)
    for k in range(graph.degree[first_row]):
        common_nodes[common_count] = neighbours[k]
        common_count += has_neighbour(graph, second_row, neighbours[k])
    return common_count


@kernel(**INLINE_OPTIONS)
def _compute_partner_change(
    graph: GraphView, entry: Any, weights: Any, i: int, j: int, is_present: int
) -> float:
    """Sum the tie's change in log weight as either leg of a two-path, and from its own partners."""
    kind = entry[0]
    is_linear = entry[1]
    total_change = 0.0
    common_nodes = offset_pointer(graph.scratch, graph.n)
    if kind == TIE_PARTNER_CODE:
        table = offset_pointer(weights, entry[4])
        if not (graph.in_row_offset or is_linear):  # undirected: all three roles have the same nodes
            node_count = _list_common_neighbours(graph, i, j)
            for k in range(node_count):
                total_change += _get_table_increment(
                    table, count_common_neighbours(graph, i, common_nodes[k]) - is_present
                ) + _get_table_increment(
                    table, count_common_neighbours(graph, j, common_nodes[k]) - is_present
                )
            return total_change + table[node_count]
        node_count = count_common_neighbours(graph, entry[2] + i, entry[3] + j)
        total_change = table[node_count]
        if not graph.in_row_offset:
            return total_change + 2 * node_count * _get_table_increment(table, 0)
    for leg in range(2):
        row_offset = entry[2 + leg]
        opposite_row_offset = entry[3 - leg]
        table = offset_pointer(weights, entry[4 + leg])
        # The tie makes `partner` a shared partner of `endpoint` and each node in `partner_row`.
        endpoint, partner = (j, i) if (row_offset if graph.in_row_offset else leg) else (i, j)
        partner_row = graph.in_row_offset - opposite_row_offset + partner
        if is_linear:
            counts_ties = kind == TIE_PARTNER_CODE
            node_count = (
                count_common_neighbours(graph, partner_row, leg * graph.in_row_offset + endpoint)
                if counts_ties
                else graph.degree[partner_row] - has_neighbour(graph, partner_row, endpoint)
            )
            total_change += node_count * _get_table_increment(table, 0)
            continue
        if kind == TIE_PARTNER_CODE:
            affected_nodes = common_nodes
            node_count = _list_common_neighbours(graph, partner_row, leg * graph.in_row_offset + endpoint)
        else:
            affected_nodes, node_count = get_neighbours(graph, partner_row), graph.degree[partner_row]
        for k in range(node_count):
            if affected_nodes[k] != endpoint:
                total_change += _get_table_increment(
                    table,
                    count_common_neighbours(
                        graph, row_offset + endpoint, opposite_row_offset + affected_nodes[k]
                    )
                    - is_present,
                )
    return total_change


@kernel(**INLINE_OPTIONS)
def compute_change_inline(
    graph: GraphView, terms: TermLayout, weights: Any, i: int, j: int, is_present: int
) -> float:
    """Return the log weight with the tie (i, j) minus that without it. Degree caps are not checked."""
    total_change = weights[get_class_pair_index(terms, i, j)]
    non_class_weights = offset_pointer(weights, terms.n_classes * terms.n_classes)
    if terms.has_mutual:
        total_change += non_class_weights[0] * has_neighbour(graph, j, i)
    for k in range(terms.n_covariates):
        total_change += non_class_weights[1 + k] * evaluate_covariate(
            terms.layout, offset_pointer(terms.covariates, COVARIATE_ENTRY_SIZE * k), graph.n, i, j
        )
    if terms.n_callbacks:
        set_matrix_entry(graph, i, j, 0)
        for k in range(terms.n_callbacks):
            total_change += non_class_weights[1 + terms.n_covariates + k] * evaluate_callback(
                graph, terms, k, i, j
            )
        set_matrix_entry(graph, i, j, is_present)
    for k in range(terms.n_tables):
        entry = offset_pointer(terms.tables, TABLE_ENTRY_SIZE * k)
        if entry[0] == DEGREE_CODE:
            total_change += _get_table_increment(weights, entry[4] + graph.degree[i] - is_present)
            total_change += _get_table_increment(
                weights, entry[5] + graph.degree[graph.in_row_offset + j] - is_present
            )
        elif entry[0] == TOTAL_DEGREE_CODE:
            total_change += _get_table_increment(
                weights, entry[4] + graph.degree[i] + graph.degree[graph.in_row_offset + i] - is_present
            )
            total_change += _get_table_increment(
                weights, entry[4] + graph.degree[j] + graph.degree[graph.in_row_offset + j] - is_present
            )
        else:
            total_change += _compute_partner_change(graph, entry, weights, i, j, is_present)
    return total_change


@kernel(**INNER_OPTIONS)
def compute_change(
    graph: GraphView, terms: TermLayout, weights: Any, i: int, j: int, is_present: int
) -> float:
    """Call `compute_change_inline` without inlining, which compiles faster."""
    return compute_change_inline(graph, terms, weights, i, j, is_present)


@kernel(**INLINE_OPTIONS)
def is_within_degree_caps(graph: GraphView, terms: TermLayout, i: int, j: int) -> bool:
    """Return whether the degree caps allow adding the tie (i, j)."""
    return graph.degree[i] < terms.max_out and graph.degree[graph.in_row_offset + j] < terms.max_in


@kernel(**INLINE_OPTIONS)
def is_canonical_dyad(graph: GraphView, terms: TermLayout, i: int, j: int) -> bool:
    """Return whether (i, j) is a dyad in the canonical orientation of a ties array."""
    if terms.second_mode_size:
        return terms.modes[i] < terms.modes[j]
    return i != j if graph.in_row_offset else i < j
