"""Index arithmetic for variable-length segments of one flat array."""

import numpy as np

from .arrays import Array


def compute_offsets(sizes: Array) -> Array:
    """Return the start offset of each consecutive segment, followed by the total size."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Array, sizes: Array) -> Array:
    """Concatenate ``arange(start, start + size)`` for each start and size."""
    offsets = compute_offsets(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
