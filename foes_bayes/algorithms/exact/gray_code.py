"""Visit outcomes in an order that changes one site at a time."""

from typing import Any

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import CHANGE, MOVE, START

_RECOMPUTE_INTERVAL = (
    512  # steps between evaluations from scratch, which stop rounding errors from accumulating
)
_MAX_INCREMENTAL_LOG_WEIGHT = 1e6  # above this, an incremental sum loses small terms or includes -inf


@kernel
def fill_block(
    rule: Any, reals: Array, integers: Array, workspace: Array, x: Array, cardinalities: Array, out: Array
) -> None:
    """Write the log weights of ``x`` and the outcomes after it in C order. Its varying sites start at 0."""
    n_sites = len(x)
    site_directions = np.ones(n_sites, np.int64)
    outcome_index = 0
    log_weight = out[0] = rule(START, reals, integers, workspace, x, 0, 0)
    for step in range(1, len(out)):
        site, stride = n_sites - 1, 1
        while not 0 <= x[site] + site_directions[site] < cardinalities[site]:
            site_directions[site] = -site_directions[site]
            stride *= cardinalities[site]
            site -= 1
        state = x[site] + site_directions[site]
        outcome_index += stride * site_directions[site]
        if step % _RECOMPUTE_INTERVAL and abs(log_weight) < _MAX_INCREMENTAL_LOG_WEIGHT:
            log_weight += rule(CHANGE, reals, integers, workspace, x, site, state)
            rule(MOVE, reals, integers, workspace, x, site, state)
            x[site] = state
        else:
            x[site] = state
            log_weight = rule(START, reals, integers, workspace, x, 0, 0)
        out[outcome_index] = log_weight
