"""The distinct rows of a table of spins."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array


class Patterns(NamedTuple):
    """Distinct rows by decreasing count. ``inverse`` maps each original row to its distinct row."""

    rows: Array
    counts: Array
    inverse: Array


def find_patterns(spins: Array) -> Patterns:
    """Return the distinct rows of int8 ``spins`` (0 if missing), in an order independent of the input's."""
    packed_rows = np.ascontiguousarray(
        np.hstack([np.packbits(spins > 0, axis=1), np.packbits(spins == 0, axis=1)])
    )
    _, first_indices, inverse, counts = np.unique(
        packed_rows.view(f"V{packed_rows.shape[1]}").ravel(),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    # Separate similar rows: if adjacent, they serialize a kernel's updates of the same accumulators.
    sort_order = np.lexsort((np.arange(len(counts)) * 0.6180339887 % 1, -counts))
    return Patterns(
        np.ascontiguousarray(spins[first_indices[sort_order]]),
        counts[sort_order].astype(float),
        np.argsort(sort_order)[inverse],
    )
