"""Split a long compiled loop into chunks, between which progress is reported and interrupts are handled."""

import time
from collections.abc import Iterator

from .parallel import check_cancelled

_TARGET_CHUNK_SECONDS = 0.2


def iterate_chunks(iteration_count: int) -> Iterator[slice]:
    """Partition ``range(iteration_count)`` into slices that each take the caller a fraction of a second.

    The partition depends on wall-clock time, so the caller's result must not depend on it.
    """
    start, chunk_size = 0, 1
    while start < iteration_count:
        check_cancelled()
        start_time = time.perf_counter()
        yield slice(start, min(start + chunk_size, iteration_count))
        start += chunk_size
        chunk_size = max(
            1, int(chunk_size * min(16, _TARGET_CHUNK_SECONDS / (time.perf_counter() - start_time + 1e-9)))
        )
