"""Compute convergence diagnostics, and report failures as messages."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..algorithms.mcmc.convergence import MAX_POSTERIOR_R_HAT, MIN_POSTERIOR_ESS, compute_r_hat_and_ess
from ..core.errors import warn_user
from .results import get_scalar_names

_MAX_QUANTITIES_PER_VARIABLE = 2000


def compute_convergence_table(variables: xr.Dataset) -> pd.DataFrame:
    """Return the rank-normalised R-hat and bulk ESS of each non-constant scalar.

    A variable with over 2,000 such scalars is subsampled at a constant stride.
    """
    tables = []
    for variable in variables.values():
        values = variable.transpose("chain", "draw", ...).values
        values = values.reshape(*values.shape[:2], -1)
        retained_indices = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
        retained_indices = retained_indices[:: len(retained_indices) // _MAX_QUANTITIES_PER_VARIABLE + 1]
        if len(retained_indices) == 0 or values.shape[1] < 4:
            continue
        values = np.ascontiguousarray(np.moveaxis(values[..., retained_indices], -1, 0))
        labels = get_scalar_names(variable, retained_indices)
        r_hat, ess = compute_r_hat_and_ess(values)
        tables.append(pd.DataFrame({"r_hat": r_hat, "ess_bulk": ess}, index=labels))
    return pd.concat(tables) if tables else pd.DataFrame({"r_hat": [], "ess_bulk": []})


def list_convergence_problems(variables: xr.Dataset, sample_stats: Any) -> list[str]:
    """Return a message for each failed check: R-hat, bulk ESS and divergences."""
    table, problems = compute_convergence_table(variables), []
    if (table["r_hat"] > MAX_POSTERIOR_R_HAT).any():
        problems.append(
            f"R-hat is {table['r_hat'].max():.3f} for {table['r_hat'].idxmax()}, above {MAX_POSTERIOR_R_HAT}: "
            "the chains disagree. Take more draws."
        )
    if (table["ess_bulk"] < MIN_POSTERIOR_ESS).any():
        problems.append(
            f"The effective sample size is {table['ess_bulk'].min():.0f} for {table['ess_bulk'].idxmin()}, "
            f"below {MIN_POSTERIOR_ESS}. Take more draws."
        )
    if (
        sample_stats is not None
        and "diverging" in sample_stats
        and (divergence_count := int(sample_stats["diverging"].sum()))
    ):
        problems.append(
            f"{divergence_count} transitions diverged, so part of the posterior may be missed. Raise target_accept."
        )
    return problems


def warn_problems(problems: list[str]) -> None:
    """Issue each problem as a notice."""
    for problem in problems:
        warn_user(problem)
