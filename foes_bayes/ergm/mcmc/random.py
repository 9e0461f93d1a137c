"""Random numbers and acceptance for graph kernels."""

import math
from typing import Any

import numpy as np

from ..._backend.jit import INLINE_OPTIONS, kernel
from ..._backend.pointers import get_address, offset_pointer
from ...algorithms.mcmc.random_bits import SPLITMIX_INCREMENT, mix_bits
from ...core.arrays import Array

#: The entries of a chain's array of counters.
RNG_STATE_INDEX, PROPOSAL_COUNT_INDEX, SWEEP_COUNT_INDEX = range(3)
# Undamped Metropolis always flips a dyad with log odds 0, which is periodic. This flips it 8 times in 9.
_ACCEPTANCE_DAMPING = 0.125
_THRESHOLD_BIN_COUNT = 1024


def _compute_acceptance_thresholds() -> Array:
    """Return the gain in log weight that a flip needs, at evenly spaced values of its uniform variate."""
    u = np.linspace(0, 1, _THRESHOLD_BIN_COUNT + 1)
    with np.errstate(divide="ignore"):
        return np.log(u / (1 - _ACCEPTANCE_DAMPING * u)).clip(max=0) + np.log(
            _ACCEPTANCE_DAMPING * u / (1 - u)
        ).clip(0)


_ACCEPTANCE_THRESHOLDS = _compute_acceptance_thresholds()


@kernel(**INLINE_OPTIONS)
def draw_uniform(counters: Any) -> float:
    """Draw from [0, 1)."""
    counters[RNG_STATE_INDEX] = np.uint64(counters[RNG_STATE_INDEX]) + SPLITMIX_INCREMENT
    return np.int64(mix_bits(np.uint64(counters[RNG_STATE_INDEX])) >> np.uint64(11)) * 2.0**-53


@kernel(**INLINE_OPTIONS)
def should_accept(log_ratio: float, u: float) -> bool:
    """Accept with probability r / (max(1, r) + damping * min(1, r)), for the weight ratio r."""
    thresholds = offset_pointer(get_address(_ACCEPTANCE_THRESHOLDS), int(u * _THRESHOLD_BIN_COUNT))
    if (log_ratio > thresholds[0]) == (
        log_ratio > thresholds[1]
    ):  # the table usually decides without an exponential
        return log_ratio > thresholds[1]
    min_ratio = math.exp(-abs(log_ratio))
    return u * (1 + _ACCEPTANCE_DAMPING * min_ratio) < (1.0 if log_ratio > 0 else min_ratio)


@kernel(**INLINE_OPTIONS)
def shuffle_items(items: Any, item_count: int, counters: Any) -> None:
    """Shuffle ``items``. Neighbour lists are ordered by the chain's history, which a stage must not depend on."""
    for k in range(1, item_count):
        swap_index = int(draw_uniform(counters) * (k + 1))
        items[k], items[swap_index] = items[swap_index], items[k]
