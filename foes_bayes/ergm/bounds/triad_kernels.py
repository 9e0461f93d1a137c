"""The dynamic programme behind exact extremes of edge, 2-star and triangle models."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array


@kernel(fastmath=True)
def find_optimal_partition(gains: Array, n: int) -> Array:
    """Split n into parts with the greatest sum of ``gains[part_size]``, and return how many parts have each size."""
    # Stored in reverse, so that the inner loop reads both arrays in one direction.
    reversed_optima = np.zeros(n + 1)
    for node_count in range(1, n + 1):
        remainder_optima = reversed_optima[n - node_count + 1 :]
        part_gains = gains[1:]
        max_gain = gains[node_count]
        for k in range(node_count):
            max_gain = max(max_gain, part_gains[k] + remainder_optima[k])
        reversed_optima[n - node_count] = max_gain
    part_counts, remaining_count = np.zeros(n + 1, dtype=np.int64), n
    while remaining_count > 0:
        part_size = remaining_count
        for candidate_size in range(1, remaining_count):
            if (
                gains[candidate_size] + reversed_optima[n - remaining_count + candidate_size]
                > gains[part_size] + reversed_optima[n - remaining_count + part_size]
            ):
                part_size = candidate_size
        part_counts[part_size] += 1
        remaining_count -= part_size
    return part_counts
