"""Candidate extremal graphs, stored without a value for every dyad."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..distributions.block_graphs import BlockCounts, BlockGraph
from ..distributions.design import Design
from ..graph.sample_space import SampleSpace, create_empty_ties

#: Outcomes with more sites than this are returned as a `Candidate`, and not as an array.
MAX_EXPANDED_DYADS = 5_000_000
_MAX_MEASUREMENT_OPERATIONS = 4e7
_MAX_RESTRICTED_TIES = 30_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A named graph with its statistics. ``numpy.asarray`` turns it into an outcome, one value per dyad."""

    name: str
    statistics: Array
    space: SampleSpace = field(repr=False)
    #: Its ties, its blocks, or a function that says which of some dyads are ties.
    representation: Array | BlockGraph | Callable[[Array], Array] = field(repr=False)

    def ties(self) -> Array:
        """List the ties, as pairs of node positions."""
        if isinstance(self.representation, np.ndarray):
            return self.representation
        return np.concatenate(
            [
                create_empty_ties(),
                *(dyads[self._contains_dyads(dyads)] for dyads in self.space.iterate_dyad_batches()),
            ]
        )

    def to_outcome(self) -> Any:
        """Return the outcome as an array, or the graph itself if that would be large."""
        return np.asarray(self) if self.space.n_dyads <= MAX_EXPANDED_DYADS else self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.concatenate(
            [self._contains_dyads(dyads) for dyads in self.space.iterate_dyad_batches()],
            dtype=dtype or np.int8,
        )

    def _contains_dyads(self, dyads: Array) -> Array:
        if isinstance(self.representation, BlockGraph):
            return self.representation.links[
                self.representation.labels[dyads[:, 0]], self.representation.labels[dyads[:, 1]]
            ]
        if isinstance(self.representation, np.ndarray):
            return np.isin(self.space.compute_keys(dyads), self.space.compute_keys(self.representation))
        return self.representation(dyads)


def is_measurable(space: SampleSpace, n_ties: float) -> bool:
    """Return whether listing and measuring ``n_ties`` ties is within `_MAX_MEASUREMENT_OPERATIONS`."""
    return n_ties * (20 + n_ties / space.n) <= _MAX_MEASUREMENT_OPERATIONS


def create_candidate_from_ties(design: Design, name: str, ties: Array) -> Candidate:
    """Create a candidate from ``ties``, dropping any that the sample space forbids."""
    space = design.space
    if space.modes is not None:
        ties = np.where(space.modes[ties[:, :1]] == 0, ties, ties[:, ::-1])
        ties = ties[space.modes[ties[:, 0]] < space.modes[ties[:, 1]]]
    elif not space.directed:
        ties = np.sort(ties, axis=1)
    unique_ties = np.column_stack(
        np.divmod(np.unique(space.compute_keys(ties[ties[:, 0] != ties[:, 1]])), space.n)
    )
    allowed_ties = space.restrict_ties(unique_ties)
    name += ", as far as it is allowed" if len(allowed_ties) < len(unique_ties) else ""
    return Candidate(name, design.compute_statistics(allowed_ties), space, allowed_ties)


def create_candidate_from_blocks(design: Design, name: str, graph: BlockGraph) -> Candidate | None:
    """Create a candidate from a block graph, restricted to the sample space, or return None if too costly."""
    space = design.space
    if space.has_constraints or design.packed_statistics.callback_columns:
        block_counts, n_ties = BlockCounts(graph, space), graph.count_ties(space)
        is_within_caps = (
            block_counts.out_degrees.max() <= space.max_out and block_counts.in_degrees.max() <= space.max_in
        )
        name += ", as far as it is allowed" if space.has_constraints and n_ties else ""
        if (
            is_measurable(space, n_ties)
            and (is_within_caps or n_ties <= _MAX_RESTRICTED_TIES)
            and space.n_dyads <= MAX_EXPANDED_DYADS
        ):
            allowed_ties = space.restrict_ties(graph.list_ties(space))
            return Candidate(name, design.compute_statistics(allowed_ties), space, allowed_ties)
        if not is_within_caps or (design.packed_statistics.callback_columns and n_ties):
            return None
        # Isolating one end of each structural zero leaves a block graph.
        labels = graph.labels.copy()
        endpoint_zero_counts = np.bincount(space.structural_zeros.ravel(), minlength=space.n)[
            space.structural_zeros
        ]
        labels[
            np.where(endpoint_zero_counts[:, 0] >= endpoint_zero_counts[:, 1], *space.structural_zeros.T)
        ] = len(graph.links)
        graph = BlockGraph(labels, np.pad(graph.links, (0, 1)))
    return Candidate(name, design.compute_block_statistics(graph), space, graph)


def estimate_block_seconds(design: Design) -> float:
    """Return the nominal cost of measuring one block graph."""
    space = design.space
    seconds = 2e-4 + 1e-7 * space.n + 1e-8 * design.packed_statistics.loadings.size
    for k in design.packed_statistics.untabulated_columns:
        seconds += 3e-8 * min(space.n, 2 * design.statistics[k].covariate.classes.max()) ** 2
    if space.has_constraints or design.packed_statistics.callback_columns:
        seconds += min(0.1, space.n_dyads * (1e-7 + 1e-9 * space.n))
    return seconds


def build_standard_graphs(design: Design, seconds: float) -> list[Candidate]:
    """Return parameter-independent candidates: a minimal set, and more as ``seconds`` allows."""
    max_graph_count = max(3, int(seconds / estimate_block_seconds(design)))
    candidates = [create_candidate_from_ties(design, "the empty graph", create_empty_ties())]
    candidates += [
        create_candidate_from_blocks(design, *named_graph)  # type: ignore[misc]
        for named_graph in list(_iterate_block_graphs(design))[:max_graph_count]
    ]
    if len(design.network.ties):
        candidates.append(create_candidate_from_ties(design, "the observed graph", design.network.ties))
    degree_caps = {design.space.max_out, design.space.max_in}
    for degree in sorted({1, 2, 3, 4} | degree_caps) if seconds > 0 else degree_caps:
        candidates += build_regular_graphs(design, degree)
    return [graph for graph in candidates if graph is not None]


def build_regular_graphs(design: Design, degree: int) -> list[Candidate]:
    """Return graphs in which nearly all nodes have one degree, and are tied to similar or to unlike nodes."""
    space = design.space
    candidates: list[Candidate] = []
    add_candidate = partial(_add_graph, candidates, design)
    if not 0 < degree < space.n - 1 or not is_measurable(space, space.n * degree):
        return []
    node_orders = [np.argsort(design.classes, kind="stable")]
    if design.classes.any():
        node_orders.append(node_orders[0][np.argsort(np.arange(space.n) % (space.n // 2), kind="stable")])
    tail_indices, neighbour_offsets = np.divmod(np.arange(space.n * degree), degree)
    for node_order in node_orders:
        bipartition = (
            [node_order[::2], node_order[1::2]]
            if space.modes is None
            else [node_order[space.modes[node_order] == k] for k in (0, 1)]
        )
        for tail_nodes, head_nodes in (bipartition, bipartition[::-1])[: 1 + (space.modes is not None)]:
            selected_mask = tail_indices < len(tail_nodes)
            heads = head_nodes[
                (tail_indices[selected_mask] + neighbour_offsets[selected_mask]) % len(head_nodes)
            ]
            add_candidate(
                f"a bipartite graph of degree {degree}", tail_nodes[tail_indices[selected_mask]], heads
            )
        if space.modes is None:
            clique_neighbours = (
                tail_indices
                - tail_indices % (degree + 1)
                + (tail_indices + neighbour_offsets + 1) % (degree + 1)
            )
            add_candidate(
                f"a union of cliques of {degree + 1} nodes",
                node_order[tail_indices[clique_neighbours < space.n]],
                node_order[clique_neighbours[clique_neighbours < space.n]],
            )
            # An odd degree needs one more tie, to the opposite node of the ring.
            ring_offsets = (
                neighbour_offsets + 1
                if space.directed
                else np.where(neighbour_offsets < degree // 2, neighbour_offsets + 1, space.n // 2)
            )
            selected_mask = (
                space.directed
                | (neighbour_offsets < degree // 2)
                | ((degree % 2 == 1) & (tail_indices < space.n // 2))
            )
            heads = node_order[(tail_indices + ring_offsets) % space.n]
            add_candidate(
                f"a ring of degree {degree}",
                node_order[tail_indices[selected_mask]],
                heads[selected_mask],
                is_reciprocated=False,
            )
    return candidates


def _add_graph(
    candidates: list[Candidate],
    design: Design,
    name: str,
    tails: Array,
    heads: Array,
    is_reciprocated: bool = True,
) -> None:
    ties = np.column_stack([tails, heads])
    candidates.append(
        create_candidate_from_ties(
            design, name, np.vstack([ties, ties[:, ::-1]]) if is_reciprocated else ties
        )
    )


def _iterate_block_graphs(design: Design) -> Iterator[tuple[str, BlockGraph]]:
    space, n = design.space, design.space.n
    # Rank within each class, so that every block has the same proportions of classes and modes.
    node_ranks = np.argsort(np.argsort(design.classes, kind="stable"))
    yield "the complete graph", BlockGraph.create_complete(n)
    yield "a complete bipartite graph", BlockGraph.create_multipartite(node_ranks % 2)
    for name, labels in design.partitions.items():
        if labels.max() < 200:
            yield f"a clique for each {name}", BlockGraph.create_cliques(labels)
            yield f"every tie across {name}", BlockGraph.create_multipartite(labels)
            side_by_level = np.argsort(np.argsort(np.bincount(labels))) % 2
            yield (
                f"a complete bipartite graph that divides by {name}",
                BlockGraph.create_multipartite(side_by_level[labels]),
            )
    if space.directed:
        yield (
            "every tie from one half to the other",
            BlockGraph(node_ranks % 2, np.triu(np.ones((2, 2), bool), 1)),
        )
        yield "a cycle of three blocks", BlockGraph(node_ranks % 3, np.roll(np.eye(3, dtype=bool), 1, axis=1))
        level_count = min(n, 64)
        yield (
            "a hierarchy",
            BlockGraph(node_ranks % level_count, np.triu(np.ones((level_count, level_count), bool), 1)),
        )
    for part_count in range(2, min(n, 7)):
        yield f"a union of {part_count} cliques", BlockGraph.create_cliques(node_ranks * part_count // n)
        yield (
            f"a complete {part_count + 1}-partite graph",
            BlockGraph.create_multipartite(node_ranks % (part_count + 1)),
        )
    patterns = {
        "a graph in which {} of the nodes are tied to all others": [[0, 1], [1, 1]],
        "a complete bipartite graph with {} of the nodes on one side": [[0, 1], [1, 0]],
        "a clique of {} nodes": [[0, 0], [0, 1]],
    }
    if space.directed:
        patterns["a graph in which {} of the nodes send ties to all"] = [[0, 0], [1, 1]]
        patterns["a graph in which {} of the nodes receive ties from all"] = [[0, 1], [0, 1]]
    for block_size in sorted(
        {1, 2, 3, n // 8, n // 4, n // 3, 2 * n // 3, 3 * n // 4, n - 1} & set(range(1, n))
    ):
        for selected_mask in (
            [node_ranks < block_size]
            if space.modes is None
            else [node_ranks < block_size, node_ranks >= n - block_size]
        ):
            for name, links in patterns.items():
                yield (
                    name.format(block_size),
                    BlockGraph(selected_mask.astype(np.int64), np.array(links, dtype=bool)),
                )
