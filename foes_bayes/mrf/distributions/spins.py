"""The base class and numerical helpers of spin families."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import Family

SPINS = np.array([-1, 1], dtype=np.int8)


class SpinFamily(Family):
    """A family whose sites are -1 (state 0) or +1 (state 1)."""

    @property
    def alphabet(self) -> Array:
        """The two spins."""
        return SPINS


@kernel
def log2cosh(z: Array | float) -> Array | float:
    """Return log(2 cosh z), the log weight left by summing out a spin in field z, without overflow."""
    return np.abs(z) + np.log1p(np.exp(-2.0 * np.abs(z)))


def sum_log2cosh(fields: Array) -> Array:
    """Return `log2cosh` summed over the last axis, with one logarithm for every thousand terms."""
    magnitudes = np.abs(fields)
    total, factors = magnitudes.sum(axis=-1), 1.0 + np.exp(-2.0 * np.minimum(magnitudes, 40.0))
    for start in range(0, fields.shape[-1], 1000):
        total += np.log(factors[..., start : start + 1000].prod(axis=-1))
    return total


def enumerate_spins(n: int) -> Array:
    """Return the 2^n patterns of n spins as floats, with spin j as bit j of the row number."""
    return 2.0 * (np.arange(1 << n)[:, None] >> np.arange(n) & 1) - 1.0
