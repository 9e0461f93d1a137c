"""Best-first branch and bound over spins, whose proved bound falls with every node."""

import heapq
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...core.arrays import Array
from .maximization import MaximizationState, SolverSteps

_MAX_HEAP_BYTES = 2**28

# A relaxation takes (node, warm_start), bounds the outcomes that match `node` wherever it is not 0, and
# updates the incumbent. It may fix more spins in place, where the other value cannot exceed the witness. It
# returns the bound, the spin to branch on, and a warm start for the two children.
type Relaxation = Callable[[Array, Any], tuple[float, int, Any]]


def run_branch_and_bound(
    maximization: MaximizationState,
    solve_relaxation: Relaxation,
    roots: Iterable[tuple[float, Array, Any]],
    node_seconds: float,
) -> SolverSteps:
    """Split the open node with the highest bound, from roots given as (bound, node, warm start)."""
    insertion_counter = itertools.count()
    # A node with site -1 has only its parent's bound so far.
    heap = [
        (-upper_bound, next(insertion_counter), node, -1, warm_start)
        for upper_bound, node, warm_start in roots
    ]
    heapq.heapify(heap)
    while heap and -heap[0][0] > maximization.threshold:
        yield node_seconds
        negated_parent_bound, _, node, site, warm_start = heapq.heappop(heap)
        if site >= 0:
            sibling = node.copy()
            node[site], sibling[site] = 1, -1
            heapq.heappush(heap, (negated_parent_bound, next(insertion_counter), sibling, -1, warm_start))
        upper_bound, site, warm_start = solve_relaxation(node, warm_start)
        if upper_bound > maximization.threshold:
            # The last spins may have been fixed only just now, which leaves one outcome to evaluate.
            site = site if node[site] == 0 else -1
            heapq.heappush(
                heap,
                (max(-upper_bound, negated_parent_bound), next(insertion_counter), node, site, warm_start),
            )
        maximization.update_upper_bound(
            max(-heap[0][0], maximization.value) if heap else maximization.value, "branch and bound"
        )
        if len(heap) * (node.nbytes + np.asarray(warm_start).nbytes + 400) > _MAX_HEAP_BYTES:
            return
    maximization.update_upper_bound(maximization.value, "branch and bound")
