"""Assemble the results of `predict`, `score` and `compute_log_likelihood`, for every family."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import xarray as xr

from ..core.arrays import Array


def compute_log_mean(log_sums: Iterable[Array], draw_count: int) -> Array:
    """Return the log of a posterior mean probability, given the log of its sum over each batch of draws."""
    return reduce(np.logaddexp, log_sums) - np.log(draw_count)


def add_groups(idata: xr.DataTree, draws: xr.Dataset | None = None, **groups: xr.Dataset) -> xr.DataTree:
    """Return a copy of ``idata`` with ``groups`` added.

    If ``draws`` is a thinned posterior, the other posterior groups are thinned to match it.
    """
    result = idata.copy()
    if draws is not None:
        for name, node in idata.children.items():
            if node.sizes.get("draw", 0) > draws.sizes["draw"] and not name.startswith(("prior", "warmup")):
                result[name] = node.to_dataset().sel(draw=draws["draw"])
    for name, group in groups.items():
        result[name] = group
    return result
