"""The site rule of a Markov random field."""

import numpy as np

from ...core.arrays import Array
from ...families.base import CHANGE, MOVE, SiteRule
from .factors import Factors


def build_factor_rule(factors: Factors) -> SiteRule:
    """Return the rule, whose workspace holds each factor's current offset in the tables."""
    starts, slots = factors.compute_incidence()
    # Layout: each site's start offset, each factor's table start, then each site's (factor, stride) pairs.
    factor_strides = np.column_stack([factors.factor_indices[slots], factors.strides[slots]]).ravel()
    integers = np.concatenate(
        [2 * starts + len(starts) + factors.n_factors, factors.table_starts, factor_strides]
    )
    return SiteRule(_apply_site_rule, factors.tables, integers, factors.n_factors)


def _apply_site_rule(
    request: int, reals: Array, integers: Array, workspace: Array, x: Array, site: int, state: int
) -> float:
    total = 0.0
    if request == CHANGE:
        # Zeros are counted, not subtracted, so that a chain can leave an impossible outcome.
        zero_count_change = 0
        for pair_offset in range(integers[site], integers[site + 1], 2):
            entry = int(workspace[integers[pair_offset]])
            old_value, new_value = reals[entry], reals[entry + (state - x[site]) * integers[pair_offset + 1]]
            zero_count_change += int(new_value == -np.inf) - int(old_value == -np.inf)
            total += (new_value if new_value > -np.inf else 0.0) - (old_value if old_value > -np.inf else 0.0)
        return total if zero_count_change == 0 else -np.inf * zero_count_change
    if request == MOVE:
        for pair_offset in range(integers[site], integers[site + 1], 2):
            workspace[integers[pair_offset]] += (state - x[site]) * integers[pair_offset + 1]
        return 0.0
    n = len(x)
    n_factors = integers[0] - n - 1
    for k in range(n_factors):
        workspace[k] = integers[n + 1 + k]
    for i in range(n):
        for pair_offset in range(integers[i], integers[i + 1], 2):
            workspace[integers[pair_offset]] += x[i] * integers[pair_offset + 1]
    for k in range(n_factors):
        total += reals[int(workspace[k])]
    return total
