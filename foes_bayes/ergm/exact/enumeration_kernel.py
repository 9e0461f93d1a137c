"""The kernel that visits every graph."""

from ..._backend.jit import kernel
from ..._backend.pointers import count_trailing_zeros, get_address, offset_pointer
from ...core.arrays import Array
from ..distributions.change_statistics import read_terms
from ..distributions.statistic_kernels import add_statistics
from ..graph.adjacency import has_neighbour, read_graph, toggle_tie


@kernel(allocates=False)
def enumerate_graphs(
    state: Array, layout: Array, loadings: Array, dyads: Array, first_step: int, features: Array, rows: Array
) -> int:
    """Take one step of a Gray code per row, from ``first_step``. Measure and count the allowed graphs."""
    graph = read_graph(get_address(state))
    terms, graph_count = read_terms(get_address(layout), graph.n), 0
    for step in range(first_step, first_step + len(rows)):
        if step:
            i, j = dyads[count_trailing_zeros(step), 0], dyads[count_trailing_zeros(step), 1]
            toggle_tie(graph, i, j, has_neighbour(graph, i, j))
        is_allowed = True
        for node in range(graph.n):
            is_allowed &= (graph.degree[node] <= terms.max_out) & (
                graph.degree[graph.in_row_offset + node] <= terms.max_in
            )
        if is_allowed:
            add_statistics(
                graph,
                terms,
                loadings,
                features,
                offset_pointer(get_address(rows), graph_count * loadings.shape[1]),
            )
            graph_count += 1
    return graph_count
