"""Count the distinct rows of a stream with a hash table, which is much faster than sorting."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array

# Sums that differ only by rounding mostly share all but their last bits, and so are merged.
_IGNORED_BITS = 8


class RowCounter:
    """The distinct ``rows`` seen so far, in order of first appearance, and their ``counts``."""

    def __init__(self, column_count: int) -> None:
        self._rows, self._counts, self._row_count = np.zeros((256, column_count)), np.zeros(256), 0
        self._hash_slots = np.full(512, -1)

    @property
    def rows(self) -> Array:
        """The distinct rows."""
        return self._rows[: self._row_count]

    @property
    def counts(self) -> Array:
        """The total count of each."""
        return self._counts[: self._row_count]

    def add(self, rows: Array, counts: Array) -> None:
        """Add rows, each with its own count."""
        row_bits = (np.ascontiguousarray(rows) + 0.0).view(np.int64)
        counts = np.array(counts, dtype=np.float64)
        while len(row_bits):
            inserted_count, self._row_count = _insert_rows(
                row_bits, counts, self._rows.view(np.int64), self._counts, self._hash_slots, self._row_count
            )
            row_bits, counts = row_bits[inserted_count:], counts[inserted_count:]
            if len(row_bits):
                previous_entries, capacity = (self.rows, self.counts), 4 * self._row_count
                self._rows, self._counts, self._row_count = (
                    np.zeros((capacity, rows.shape[1])),
                    np.zeros(capacity),
                    0,
                )
                self._hash_slots = np.full(2 * capacity, -1)
                self.add(*previous_entries)


@kernel(allocates=False)
def _insert_rows(
    rows: Array,
    counts: Array,
    distinct_rows: Array,
    total_counts: Array,
    hash_slots: Array,
    distinct_count: int,
) -> tuple[int, int]:
    rounding_offset = 1 << (_IGNORED_BITS - 1)
    for i in range(len(rows)):
        if distinct_count == len(distinct_rows):
            return i, distinct_count
        row_hash = 0
        for k in range(rows.shape[1]):
            row_hash = (row_hash ^ ((rows[i, k] + rounding_offset) >> _IGNORED_BITS)) * 0x2545F4914F6CDD1D
            row_hash ^= row_hash >> 32
        row_hash = (row_hash * 0x2545F4914F6CDD1D) >> 32
        while True:
            slot = row_hash & (len(hash_slots) - 1)
            if hash_slots[slot] < 0:
                hash_slots[slot] = distinct_count
                for k in range(rows.shape[1]):
                    distinct_rows[distinct_count, k] = rows[i, k]
                distinct_count += 1
            differing_bits = 0
            for k in range(rows.shape[1]):
                differing_bits |= (rows[i, k] + rounding_offset) ^ (
                    distinct_rows[hash_slots[slot], k] + rounding_offset
                )
            if differing_bits >> _IGNORED_BITS == 0:
                break
            row_hash += 1
        total_counts[hash_slots[slot]] += counts[i]
    return len(rows), distinct_count
