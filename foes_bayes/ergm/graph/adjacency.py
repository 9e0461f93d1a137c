"""A mutable graph for kernels, stored in one flat integer array whose size grows with the number of ties.

Each node has a row of neighbours; a directed graph has n rows of out-neighbours, then n of in-neighbours. A row
is both a list and a bitset. Above `MAX_BITSET_BITS` nodes, bits collide, so the list confirms a set bit.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._backend.jit import INLINE_OPTIONS, kernel
from ..._backend.pointers import as_bytes, get_address, offset_pointer, popcount
from ...core.arrays import Array

MAX_BITSET_BITS = 2048
(
    _NODE_COUNT_INDEX,
    _IN_ROW_OFFSET_INDEX,
    _WORD_COUNT_INDEX,
    _MATRIX_SIZE_INDEX,
    _CAPACITY_INDEX,
    TIE_COUNT_INDEX,
    _USED_SIZE_INDEX,
    _HEADER_SIZE,
) = range(8)
_MIN_ROW_CAPACITY = 4


class GraphView(NamedTuple):
    """Pointers into a state array. ``in_row_offset`` is the first row of in-neighbours: n if directed, else 0."""

    n: int
    in_row_offset: int
    word_count: int
    header: Any
    degree: Any
    row_starts: Any
    row_capacities: Any
    scratch: Any
    bitsets: Any
    matrix: Any
    neighbour_lists: Any


def create_graph_state(
    n: int, directed: bool, ties: Array, *, include_matrix: bool, extra_tie_count: int = 0
) -> Array:
    """Create the state array of a graph, with capacity for about ``extra_tie_count`` more ties.

    ``include_matrix`` also allocates the n by n adjacency matrix.
    """
    state = create_empty_state(n, directed, len(ties) + extra_tie_count, include_matrix=include_matrix)
    add_ties(state, ties)
    return state


def create_empty_state(n: int, directed: bool, max_ties: int, *, include_matrix: bool) -> Array:
    """Create the state array of the empty graph, with capacity for ``max_ties`` ties."""
    row_count = n * (1 + directed)
    word_count = (min(n, MAX_BITSET_BITS) + 63) // 64
    matrix_size = include_matrix * (n * n + 7) // 8
    # Rows double when they grow, so with their abandoned buffers they use up to 4 times their length.
    capacity = _MIN_ROW_CAPACITY * row_count + 8 * max_ties + 4 * n + 16
    state = np.zeros(
        _HEADER_SIZE + row_count * (3 + word_count) + 2 * n + matrix_size + capacity, dtype=np.int64
    )
    state[:TIE_COUNT_INDEX] = n, n * directed, word_count, matrix_size, capacity
    return state


@kernel(**INLINE_OPTIONS)
def read_graph(header: Any) -> GraphView:
    """Return pointers to the sections of the state array at the address ``header``."""
    n = header[_NODE_COUNT_INDEX]
    in_row_offset = header[_IN_ROW_OFFSET_INDEX]
    word_count = header[_WORD_COUNT_INDEX]
    row_count = n + in_row_offset
    degree = offset_pointer(header, _HEADER_SIZE)
    bitsets = offset_pointer(degree, 3 * row_count + 2 * n)
    matrix = offset_pointer(bitsets, row_count * word_count)
    row_starts = offset_pointer(degree, row_count)
    row_capacities = offset_pointer(degree, 2 * row_count)
    scratch = offset_pointer(degree, 3 * row_count)
    neighbour_lists = offset_pointer(matrix, header[_MATRIX_SIZE_INDEX])
    return GraphView(
        n,
        in_row_offset,
        word_count,
        header,
        degree,
        row_starts,
        row_capacities,
        scratch,
        bitsets,
        as_bytes(matrix),
        neighbour_lists,
    )


@kernel(**INLINE_OPTIONS)
def get_neighbours(graph: GraphView, row: int) -> Any:
    """Return a pointer to the neighbour list of ``row``, whose length is ``graph.degree[row]``."""
    return offset_pointer(graph.neighbour_lists, graph.row_starts[row])


@kernel(**INLINE_OPTIONS)
def has_neighbour(graph: GraphView, row: int, node: int) -> int:
    """Return 1 if ``row`` contains ``node``, else 0."""
    is_present = (
        graph.bitsets[row * graph.word_count + ((node & (MAX_BITSET_BITS - 1)) >> 6)] >> (node & 63)
    ) & 1
    if graph.n > MAX_BITSET_BITS and is_present:
        # The tie is listed at both endpoints, so search the shorter list.
        row_node, mirror_row = (row, graph.in_row_offset + node) if row < graph.n else (row - graph.n, node)
        if graph.degree[mirror_row] < graph.degree[row]:
            row, node = mirror_row, row_node
        is_present, neighbours = 0, get_neighbours(graph, row)
        for k in range(graph.degree[row]):
            if neighbours[k] == node:
                return 1
    return is_present


@kernel(**INLINE_OPTIONS)
def should_use_bitsets(graph: GraphView, first_row: int, second_row: int) -> bool:
    """Return whether intersecting two rows is faster with bitsets than with lists."""
    return graph.word_count <= 4 or (
        graph.n <= MAX_BITSET_BITS
        and graph.word_count <= min(graph.degree[first_row], graph.degree[second_row])
    )


@kernel(**INLINE_OPTIONS)
def count_common_neighbours(graph: GraphView, first_row: int, second_row: int) -> int:
    """Count the nodes that two rows have in common."""
    common_count = 0
    if should_use_bitsets(graph, first_row, second_row):
        first_bitset = offset_pointer(graph.bitsets, first_row * graph.word_count)
        second_bitset = offset_pointer(graph.bitsets, second_row * graph.word_count)
        word_index = 0
        while True:
            common_count += popcount(first_bitset[word_index] & second_bitset[word_index])
            word_index += 1
            if (
                word_index == graph.word_count or word_index == MAX_BITSET_BITS
            ):  # a second exit stops LLVM vectorising so short a loop
                return common_count
    if graph.degree[first_row] > graph.degree[second_row]:
        first_row, second_row = second_row, first_row
    neighbours = get_neighbours(graph, first_row)
    for k in range(graph.degree[first_row]):
        common_count += has_neighbour(graph, second_row, neighbours[k])
    return common_count


@kernel(**INLINE_OPTIONS)
def is_at_capacity(graph: GraphView) -> bool:
    """Return whether adding one tie could exceed the capacity."""
    return graph.header[_USED_SIZE_INDEX] + 4 * graph.n + 16 > graph.header[_CAPACITY_INDEX]


@kernel(**INLINE_OPTIONS)
def _insert_neighbour(graph: GraphView, row: int, node: int) -> None:
    degree = graph.degree[row]
    if degree == graph.row_capacities[row]:
        old_list = get_neighbours(graph, row)
        new_list = offset_pointer(graph.neighbour_lists, graph.header[_USED_SIZE_INDEX])
        for k in range(degree):
            new_list[k] = old_list[k]
        graph.row_starts[row] = graph.header[_USED_SIZE_INDEX]
        graph.row_capacities[row] = max(2 * degree, _MIN_ROW_CAPACITY)
        graph.header[_USED_SIZE_INDEX] += graph.row_capacities[row]
    get_neighbours(graph, row)[degree] = node
    graph.degree[row] = degree + 1
    graph.bitsets[row * graph.word_count + ((node & (MAX_BITSET_BITS - 1)) >> 6)] |= 1 << (node & 63)


@kernel(**INLINE_OPTIONS)
def _delete_neighbour(graph: GraphView, row: int, node: int) -> None:
    neighbours, last_index = get_neighbours(graph, row), graph.degree[row] - 1
    k = 0
    while neighbours[k] != node:
        k += 1
    neighbours[k], graph.degree[row] = neighbours[last_index], last_index
    if graph.n > MAX_BITSET_BITS:
        for k in range(last_index):
            if (neighbours[k] ^ node) & (MAX_BITSET_BITS - 1) == 0:
                return
    graph.bitsets[row * graph.word_count + ((node & (MAX_BITSET_BITS - 1)) >> 6)] &= ~(1 << (node & 63))


@kernel(**INLINE_OPTIONS)
def set_matrix_entry(graph: GraphView, i: int, j: int, value: int) -> None:
    """Write a dyad to the adjacency matrix only."""
    graph.matrix[i * graph.n + j] = value
    if not graph.in_row_offset:
        graph.matrix[j * graph.n + i] = value


@kernel(**INLINE_OPTIONS)
def toggle_tie(graph: GraphView, i: int, j: int, is_present: int) -> None:
    """Remove the tie (i, j) if ``is_present``, else add it, which requires that `is_at_capacity` is false."""
    if is_present:
        _delete_neighbour(graph, i, j)
        _delete_neighbour(graph, graph.in_row_offset + j, i)
    else:
        _insert_neighbour(graph, i, j)
        _insert_neighbour(graph, graph.in_row_offset + j, i)
    graph.header[TIE_COUNT_INDEX] += 1 - 2 * is_present
    if graph.header[_MATRIX_SIZE_INDEX]:
        set_matrix_entry(graph, i, j, 1 - is_present)


@kernel
def add_ties(state: Array, ties: Array) -> None:
    """Add ties to a state."""
    graph = read_graph(get_address(state))
    for k in range(len(ties)):
        toggle_tie(graph, ties[k, 0], ties[k, 1], 0)
