"""SplitMix64: random bits from a counter. It inlines and vectorises, which NumPy's generators cannot."""

import numpy as np

from ..._backend.jit import kernel

#: The increment of the state per random number.
SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@kernel(inline="always")
def mix_bits(state: np.uint64) -> np.uint64:
    """Return the 64 random bits of one state."""
    z = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@kernel(inline="always")
def hash_counter(key: np.uint64, counter: int) -> np.uint64:
    """Return 64 random bits for each value of a counter. Callers draw ``key`` from their generator."""
    return mix_bits(key + np.uint64(counter + 1) * SPLITMIX_INCREMENT)
