"""Sweeps over a graph, at a cost that grows with its ties.

A sweep has stages. Each stage lists some dyads by a rule that changing those dyads cannot affect, and
proposes to flip each, so each leaves the distribution invariant:

- *Tie/no-tie.* Every tie, and each empty dyad with a probability q that depends on its nodes' classes. Given that
  list, a tie's odds are its own divided by q. Where q is 1 this is a scan of all dyads.
- *Listed.* A fixed list: the unobserved dyads, or those that a covariate favours far above their class.
- *Triadic.* For each node, pairs of its neighbours.
- *Reciprocal.* For each node, the reverse of each incoming tie.

Under a degree cap, the `rewiring` module adds moves of several dyads at once.
"""

import math
from typing import Any, NamedTuple

from ..._backend.jit import INLINE_OPTIONS, kernel
from ..._backend.pointers import get_address, offset_pointer
from ...core.arrays import Array
from ..distributions.change_statistics import (
    TermLayout,
    compute_change_inline,
    find_key,
    get_class_pair_index,
    is_canonical_dyad,
    is_within_degree_caps,
    read_terms,
)
from ..distributions.statistic_kernels import add_statistics
from ..graph.adjacency import (
    TIE_COUNT_INDEX,
    GraphView,
    get_neighbours,
    has_neighbour,
    is_at_capacity,
    read_graph,
    toggle_tie,
)
from .random import PROPOSAL_COUNT_INDEX, SWEEP_COUNT_INDEX, draw_uniform, should_accept, shuffle_items
from .rewiring import rewire_ties


class ProposalPlan(NamedTuple):
    """The dyads that a sweep proposes.

    A row of ``blocks`` is a pair of classes, as the offset and length of each in ``sorted_nodes``.
    ``skip_scales`` holds ``-1 / log(1 - q)`` for each row, where q is its birth probability.
    ``log_birth_probabilities`` has an entry for every ordered pair of classes.
    """

    sorted_nodes: Array
    blocks: Array
    skip_scales: Array
    log_birth_probabilities: Array
    listed_dyads: Array
    pairs_per_neighbour: int
    use_reciprocal_stage: int
    use_rewiring: bool


@kernel(**INLINE_OPTIONS)
def _list_ties_and_births(
    graph: GraphView, terms: TermLayout, plan: ProposalPlan, dyads: Any, capacity: int, counters: Any
) -> int:
    dyad_count = 0
    for i in range(graph.n):
        for k in range(graph.degree[i]):
            j = get_neighbours(graph, i)[k]
            dyads[dyad_count] = i << 32 | j
            dyad_count += is_canonical_dyad(graph, terms, i, j)
    exponential_variate = -math.log(1 - draw_uniform(counters))
    for block_index in range(len(plan.skip_scales)):
        tails = offset_pointer(get_address(plan.sorted_nodes), plan.blocks[block_index, 0])
        heads = offset_pointer(get_address(plan.sorted_nodes), plan.blocks[block_index, 2])
        column_count, skip_scale = plan.blocks[block_index, 3], plan.skip_scales[block_index]
        cell_count, position = plan.blocks[block_index, 1] * column_count, exponential_variate * skip_scale
        while position < cell_count:
            cell_index = int(position)
            row = int((cell_index + 0.5) / column_count)
            i, j = tails[row], heads[cell_index - row * column_count]
            if plan.blocks[block_index, 0] != plan.blocks[block_index, 2] and not (
                graph.in_row_offset or terms.second_mode_size
            ):
                i, j = min(i, j), max(i, j)
            dyads[dyad_count] = i << 32 | j
            dyad_count += is_canonical_dyad(graph, terms, i, j) & (1 - has_neighbour(graph, i, j))
            if dyad_count == capacity:
                return -1
            position = (
                cell_index + 1.0 - (skip_scale * math.log(1 - draw_uniform(counters)) if skip_scale else 0.0)
            )
        if skip_scale:
            exponential_variate = (position - cell_count) / skip_scale
    shuffle_items(dyads, dyad_count, counters)
    return dyad_count


@kernel(**INLINE_OPTIONS)
def _list_triads(graph: GraphView, centre: int, pairs_per_neighbour: int, dyads: Any, counters: Any) -> int:
    out_degree = graph.degree[centre]
    neighbour_count = out_degree + (graph.degree[graph.in_row_offset + centre] if graph.in_row_offset else 0)
    if neighbour_count < 2:
        return 0
    dyad_count = min(
        neighbour_count * (neighbour_count - 1) >> (graph.in_row_offset == 0),
        neighbour_count * pairs_per_neighbour,
    )
    neighbours = offset_pointer(dyads, dyad_count)
    for k in range(neighbour_count):
        neighbours[k] = (
            get_neighbours(graph, centre)[k]
            if k < out_degree
            else get_neighbours(graph, graph.in_row_offset + centre)[k - out_degree]
        )
    if dyad_count > 1:
        shuffle_items(neighbours, neighbour_count, counters)
    first_index, second_index = 0, 1
    for k in range(dyad_count):
        i, j = neighbours[first_index], neighbours[second_index]
        dyads[k] = i << 32 | j if graph.in_row_offset else min(i, j) << 32 | max(i, j)
        first_index += 1
        second_index += 1 + (first_index == neighbour_count)
        first_index -= neighbour_count * (first_index >= neighbour_count)
        second_index -= neighbour_count * (second_index >= neighbour_count)
    return dyad_count


@kernel(**INLINE_OPTIONS)
def _list_reciprocal_dyads(graph: GraphView, node: int, dyads: Any, counters: Any) -> int:
    dyad_count = graph.degree[graph.in_row_offset + node]
    for k in range(dyad_count):
        dyads[k] = node << 32 | get_neighbours(graph, graph.in_row_offset + node)[k]
    shuffle_items(dyads, dyad_count, counters)
    return dyad_count


@kernel(**INLINE_OPTIONS)
def _run_sweep(
    graph: GraphView,
    terms: TermLayout,
    weights: Any,
    plan: ProposalPlan,
    workspace: Any,
    capacity: int,
    counters: Any,
) -> bool:
    """Run one sweep. Return False if the graph or the workspace is at capacity."""
    if graph.header[TIE_COUNT_INDEX] >= capacity:
        return False
    triadic_stage_count = graph.n if plan.pairs_per_neighbour else 0
    # One loop serves all stages, so that the change statistic is inlined, and compiled, only once.
    for stage in range(-2, triadic_stage_count + graph.n * plan.use_reciprocal_stage):
        dyads = workspace
        if stage >= triadic_stage_count:
            dyad_count = _list_reciprocal_dyads(graph, stage - triadic_stage_count, workspace, counters)
        elif stage >= 0:
            dyad_count = _list_triads(graph, stage, plan.pairs_per_neighbour, workspace, counters)
        elif stage == -1:
            dyads, dyad_count = get_address(plan.listed_dyads), len(plan.listed_dyads)
        else:
            dyad_count = (
                _list_ties_and_births(graph, terms, plan, workspace, capacity, counters)
                if len(plan.skip_scales)
                else 0
            )
            if dyad_count < 0:
                return False
        counters[PROPOSAL_COUNT_INDEX] += dyad_count
        for k in range(dyad_count):
            i, j = dyads[k] >> 32, dyads[k] & 0xFFFFFFFF
            is_present = has_neighbour(graph, i, j)
            if (i == j) | (not (is_present | is_within_degree_caps(graph, terms, i, j))):
                continue
            log_odds = compute_change_inline(graph, terms, weights, i, j, is_present)
            if stage == -2:
                log_odds -= get_address(plan.log_birth_probabilities)[get_class_pair_index(terms, i, j)]
            if should_accept(log_odds * (1 - 2 * is_present), draw_uniform(counters)):
                if (
                    terms.n_structural_zeros
                    and find_key(terms.structural_zeros, 0, terms.n_structural_zeros, i * graph.n + j) >= 0
                ):
                    continue
                if is_at_capacity(graph):
                    return False
                toggle_tie(graph, i, j, is_present)
    return True


@kernel(allocates=False)
def run_sweeps(
    state: Array,
    layout: Array,
    loadings: Array,
    weights: Array,
    plan: ProposalPlan,
    workspace: Array,
    features: Array,
    counters: Array,
    target_sweep_count: int,
    thin: int,
    max_ties: int,
    statistics: Array,
) -> bool:
    """Sweep until ``target_sweep_count``, and add the statistics to a row after every ``thin`` sweeps.

    Stop early past ``max_ties``. Return False if the graph needs more memory, and the call must be repeated.
    """
    graph = read_graph(get_address(state))
    terms = read_terms(get_address(layout), graph.n)
    while counters[SWEEP_COUNT_INDEX] < target_sweep_count and graph.header[TIE_COUNT_INDEX] <= max_ties:
        if not _run_sweep(
            graph,
            terms,
            get_address(weights),
            plan,
            get_address(workspace),
            len(workspace) - 1,
            get_address(counters),
        ):
            return False
        if plan.use_rewiring and not rewire_ties(graph, terms, get_address(weights), get_address(counters)):
            return False
        counters[SWEEP_COUNT_INDEX] += 1
        row = counters[SWEEP_COUNT_INDEX] // thin - 1
        if counters[SWEEP_COUNT_INDEX] % thin == 0 and row < len(statistics):
            add_statistics(
                graph,
                terms,
                loadings,
                features,
                offset_pointer(get_address(statistics), row * loadings.shape[1]),
            )
    return True
