"""The rate at which each graph statistic's range grows with the number of nodes."""

import numpy as np

from ..core.arrays import Array
from .distributions.design import Design
from .terms.counts import get_builtin_kinds


def compute_growth_exponents(design: Design) -> Array:
    """Return the power of the number of nodes at which each column's range, over N, grows."""
    space, exponents = design.space, []
    kinds, is_capped = get_builtin_kinds(space), min(space.max_out, space.max_in) < space.n
    for statistic in design.statistics:
        exponent = statistic.order - 2.0
        if is_capped and not statistic.has_callbacks:
            # A cap leaves O(n) ties. Stars can still grow at their uncapped end, from n times fewer centres.
            has_uncapped_stars = any(kinds[name].has_uncapped_endpoint(space) for name in statistic.tables)
            exponent = max(exponent - 1, -1.0) if has_uncapped_stars else min(exponent, 0.0)
        exponents.append(exponent)
    return np.array(exponents)
