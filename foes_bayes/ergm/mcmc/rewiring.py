"""Degree-preserving moves. At a degree cap, single flips have a very low acceptance rate."""

from typing import Any

from ..._backend.jit import INLINE_OPTIONS, INNER_OPTIONS, kernel
from ..distributions.change_statistics import TermLayout, compute_change, find_key, is_canonical_dyad
from ..graph.adjacency import GraphView, get_neighbours, has_neighbour, is_at_capacity, toggle_tie
from .random import PROPOSAL_COUNT_INDEX, draw_uniform, should_accept


@kernel(**INLINE_OPTIONS)
def _orient_dyad(
    graph: GraphView, terms: TermLayout, row_offset: int, node: int, other_node: int
) -> tuple[int, int]:
    """Return the dyad that puts ``other_node`` in row ``row_offset + node``."""
    return (
        (other_node, node)
        if row_offset or not is_canonical_dyad(graph, terms, node, other_node)
        else (node, other_node)
    )


@kernel(**INLINE_OPTIONS)
def _can_add_tie(graph: GraphView, terms: TermLayout, row_offset: int, node: int, other_node: int) -> bool:
    i, j = _orient_dyad(graph, terms, row_offset, node, other_node)
    return (
        is_canonical_dyad(graph, terms, i, j)
        and not has_neighbour(graph, i, j)
        and find_key(terms.structural_zeros, 0, terms.n_structural_zeros, i * graph.n + j) < 0
    )


@kernel(**INNER_OPTIONS)
def rewire_ties(graph: GraphView, terms: TermLayout, weights: Any, counters: Any) -> bool:
    """Propose moving ties of each capped row to random nodes. Return False if the graph is at capacity.

    If the old and the new neighbour are both at their cap, one tie of the new one is moved to the old one.
    Both moves are involutions with symmetric proposal probabilities.
    """
    for row in range(graph.n + graph.in_row_offset):
        row_offset = graph.n * (row >= graph.n)
        node, opposite_row_offset = row - row_offset, graph.in_row_offset - row_offset
        degree_cap, opposite_degree_cap = (
            (terms.max_in, terms.max_out) if row_offset else (terms.max_out, terms.max_in)
        )
        for _ in range(graph.degree[row] if degree_cap < graph.n else 0):
            old_neighbour = get_neighbours(graph, row)[int(draw_uniform(counters) * graph.degree[row])]
            new_neighbour = int(draw_uniform(counters) * graph.n)
            if not _can_add_tie(graph, terms, row_offset, node, new_neighbour):
                continue
            other_node, flip_count = node, 2
            if graph.degree[opposite_row_offset + new_neighbour] == opposite_degree_cap:
                other_node = get_neighbours(graph, opposite_row_offset + new_neighbour)[
                    int(draw_uniform(counters) * opposite_degree_cap)
                ]
                flip_count = 4
                if graph.degree[
                    opposite_row_offset + old_neighbour
                ] < opposite_degree_cap or not _can_add_tie(
                    graph, terms, row_offset, other_node, old_neighbour
                ):
                    continue
            if is_at_capacity(graph):
                return False
            counters[PROPOSAL_COUNT_INDEX] += flip_count
            # The removals come first, so that no degree passes its cap. A second pass undoes a rejected move.
            node_pairs = (
                (other_node, new_neighbour),
                (node, old_neighbour),
                (node, new_neighbour),
                (other_node, old_neighbour),
            )
            log_ratio, first_pair_index = 0.0, 2 - flip_count // 2
            for step in range(2 * flip_count):
                if step == flip_count and should_accept(log_ratio, draw_uniform(counters)):
                    break
                row_node, neighbour = node_pairs[first_pair_index + min(step, 2 * flip_count - 1 - step)]
                i, j = _orient_dyad(graph, terms, row_offset, row_node, neighbour)
                is_present = has_neighbour(graph, i, j)
                if step < flip_count:
                    log_ratio += compute_change(graph, terms, weights, i, j, is_present) * (
                        1 - 2 * is_present
                    )
                toggle_tie(graph, i, j, is_present)
    return True
