"""The empty dyads of a graph, grouped where their change statistics must be equal."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ...core.arrays import Array
from ..graph.sample_space import MAX_LISTED_DYADS, create_empty_ties
from .design import Design
from .statistic_ranges import MAX_GROUPED_CLASSES, iterate_weighted_dyads


def iterate_empty_dyad_groups(design: Design) -> Iterator[tuple[Array, Array]]:
    """Yield observed dyads without a tie, each with the size of its group.

    Where two nodes are far apart, a tie's effect depends only on their attributes and degrees. In a sparse graph
    that is nearly all pairs, so the work grows with the ties and not with n².
    """
    space, ties = design.space, design.network.ties
    skipped_dyads, node_types = np.concatenate([ties, space.unobserved]), design.exact_classes
    if not design.dyad_independent:
        out_degrees, in_degrees = space.compute_degrees(ties)
        node_types = np.unique(
            (node_types * space.n + out_degrees) * space.n + in_degrees, return_inverse=True
        )[1]
    if (
        node_types.max() >= MAX_GROUPED_CLASSES
        or (interacting_dyads := _list_interacting_dyads(design)) is None
    ):
        yield from ((dyads, np.ones(len(dyads))) for dyads in space.iterate_dyad_batches(skipped_dyads))
        return
    interacting_dyads = space.remove_dyads(
        interacting_dyads, np.concatenate([skipped_dyads, space.structural_zeros])
    )
    yield interacting_dyads, np.ones(len(interacting_dyads))

    ((pairs, dyad_counts),) = iterate_weighted_dyads(node_types, space)
    is_unordered = not space.directed and space.modes is None
    excluded_dyads = np.concatenate([interacting_dyads, skipped_dyads, space.structural_zeros])
    excluded_counts, structural_zero_counts = (
        np.zeros((node_types.max() + 1,) * 2, dtype=np.int64) for _ in range(2)
    )
    for counts, dyads in (excluded_counts, excluded_dyads), (structural_zero_counts, space.structural_zeros):
        np.add.at(counts, tuple((np.sort(node_types[dyads]) if is_unordered else node_types[dyads]).T), 1)
    noninteracting_counts = (
        dyad_counts - (excluded_counts - structural_zero_counts)[tuple(node_types[pairs].T)]
    )
    (tail_types, head_types) = node_types[pairs[noninteracting_counts > 0]].T
    noninteracting_counts = noninteracting_counts[noninteracting_counts > 0]

    # Among `candidate_counts` cells of a type pair's block, at least one is a non-interacting dyad.
    sorted_nodes, type_sizes = np.argsort(node_types, kind="stable"), np.bincount(node_types)
    type_offsets = np.cumsum(type_sizes) - type_sizes
    candidate_counts = np.minimum(
        2 * excluded_counts[tail_types, head_types] + 1 + (tail_types == head_types) * type_sizes[tail_types],
        type_sizes[tail_types] * type_sizes[head_types],
    )
    group_indices = np.repeat(np.arange(len(tail_types)), candidate_counts)
    rows, columns = np.divmod(
        np.arange(len(group_indices)) - (np.cumsum(candidate_counts) - candidate_counts)[group_indices],
        type_sizes[head_types[group_indices]],
    )
    dyads = sorted_nodes[
        np.column_stack(
            [
                type_offsets[tail_types[group_indices]] + rows,
                type_offsets[head_types[group_indices]] + columns,
            ]
        )
    ]
    if is_unordered:
        dyads.sort(axis=1)
    valid_indices = np.flatnonzero(
        (dyads[:, 0] != dyads[:, 1]) & ~np.isin(space.compute_keys(dyads), space.compute_keys(excluded_dyads))
    )
    yield (
        dyads[valid_indices[np.unique(group_indices[valid_indices], return_index=True)[1]]],
        noninteracting_counts,
    )


def _list_interacting_dyads(design: Design) -> Array | None:
    """List the dyads whose change statistics depend on more than degrees, or None if there are too many."""
    space, ties = design.space, design.network.ties
    if design.packed_statistics.callback_columns:
        return None
    if design.independent_mask.all():
        return create_empty_ties()
    endpoints = np.concatenate([ties, ties[:, ::-1]]).T
    adjacency = reachability = sparse.csr_array(
        (np.ones(endpoints.shape[1], dtype=bool), tuple(endpoints)), shape=(space.n, space.n)
    )
    for _ in range(
        max((kind.interaction_radius for kind in design.packed_statistics.table_slices), default=0)
    ):
        if np.diff(adjacency.indptr)[reachability.indices].sum() > min(space.n_dyads, MAX_LISTED_DYADS // 4):
            return None
        reachability = reachability @ adjacency + reachability
    return space.filter_dyads(np.column_stack(reachability.nonzero()).astype(np.int64))
