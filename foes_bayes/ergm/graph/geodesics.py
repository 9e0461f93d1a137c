"""Count pairs of nodes by the length of their shortest path."""

import numpy as np

from ..._backend.jit import kernel
from ..._backend.pointers import popcount
from ...core import parallel
from ...core.arrays import Array


def compute_geodesic_histogram(n: int, directed: bool, ties: Array) -> Array:
    """Return the number of pairs at each distance from 1 to n - 1. Entry 0 counts those with no path."""
    arcs = np.ascontiguousarray(ties if directed else np.concatenate([ties, ties[:, ::-1]]))
    histogram = np.zeros(n + 1, dtype=np.int64)
    for first_source in range(0, n, 64):
        parallel.check_cancelled()
        _search_breadth_first(arcs, first_source, np.zeros((3, n), dtype=np.int64), histogram)
    histogram[0] = n * (n - 1) - histogram.sum()
    return histogram[:n] // (1 if directed else 2)


@kernel
def _search_breadth_first(arcs: Array, first_source: int, workspace: Array, histogram: Array) -> None:
    """Search breadth first from 64 sources at once, with one bit for each."""
    visited_bits, frontier_bits, successor_bits = workspace[0], workspace[1], workspace[2]
    for source in range(first_source, min(first_source + 64, len(visited_bits))):
        visited_bits[source] = frontier_bits[source] = 1 << (source - first_source)
    for distance in range(1, len(visited_bits)):
        for k in range(len(arcs)):
            successor_bits[arcs[k, 1]] |= frontier_bits[arcs[k, 0]]
        pair_count = 0
        for node in range(len(visited_bits)):
            frontier_bits[node] = successor_bits[node] & ~visited_bits[node]
            visited_bits[node] |= frontier_bits[node]
            pair_count += popcount(frontier_bits[node])
        if pair_count == 0:
            return
        histogram[distance] += pair_count
