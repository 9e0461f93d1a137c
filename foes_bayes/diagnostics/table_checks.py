"""Predictive checks of a table's means and correlations."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def compute_moments(spins: Array) -> Array:
    """Return each column's fraction of ones, then each pair's correlation over the rows where both are observed."""
    column_count = spins.shape[1]
    products, sums, pair_counts = np.zeros((3, column_count, column_count))
    for row_subset in np.array_split(spins, spins.size // 2**22 + 1):
        x = row_subset.astype(np.float32)  # sums of this many spins are exact
        products += x.T @ x
        if row_subset.all():
            sums, pair_counts = sums + x.sum(axis=0)[:, None], pair_counts + len(x)
        else:
            sums, pair_counts = sums + x.T @ np.abs(x), pair_counts + np.abs(x).T @ np.abs(x)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled_std = np.sqrt(pair_counts**2 - sums**2)
        correlations = (pair_counts * products - sums * sums.T) / (scaled_std * scaled_std.T)
        fractions_of_ones = (1 + np.diag(sums) / np.diag(pair_counts)) / 2
    return np.concatenate(
        [fractions_of_ones, correlations[np.triu_indices(column_count, 1)]], dtype=np.float32
    )


def build_check_table(
    observed: Array, replicates: Array, columns: list[str], probability: float
) -> pd.DataFrame:
    """Compare the moments of the data with those of replicates. A constant column has no correlations."""
    names, (first_indices, second_indices) = np.array(columns, dtype=object), np.triu_indices(len(columns), 1)
    sorted_replicates, finite_counts = np.sort(replicates, axis=0), np.isfinite(replicates).sum(axis=0)
    ranks = np.outer([1 - probability, 1 + probability], (finite_counts - 1) / 2).round().astype(int)
    lower, upper = np.take_along_axis(sorted_replicates, ranks, axis=0)
    tail_counts = np.minimum((replicates <= observed).sum(axis=0), (replicates >= observed).sum(axis=0))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        predicted = np.nanmean(replicates, axis=0)
    table = {
        "statistic": np.repeat(["mean", "correlation"], [len(names), len(first_indices)]),
        "column": np.concatenate([names, names[first_indices]]),
        "other": np.concatenate([np.full(len(names), ""), names[second_indices]]),
        "observed": observed,
        "predicted": predicted,
        "lower": lower,
        "upper": upper,
        "p_value": np.where(
            np.isfinite(observed), np.minimum(2 * (tail_counts + 1) / (finite_counts + 1), 1), np.nan
        ),
    }
    return pd.DataFrame(table)


def plot_check(table: pd.DataFrame, statistic: str, ax: Axes | None) -> Axes:
    """Plot the predicted intervals of one kind of statistic against the observed values."""
    import matplotlib.pyplot as plt

    ax = ax or plt.subplots(figsize=(4.5, 4.5), layout="constrained")[1]
    rows = table[table["statistic"] == statistic].dropna()
    inside_mask = rows["observed"].between(rows["lower"], rows["upper"])
    for row_subset, color, label in (
        (rows[inside_mask], "C0", "inside"),
        (rows[~inside_mask], "C3", "outside"),
    ):
        style: dict[str, Any] = {"color": color, "rasterized": len(rows) > 2000}
        ax.vlines(
            row_subset["observed"], row_subset["lower"], row_subset["upper"], alpha=0.35, linewidth=1, **style
        )
        ax.plot(
            row_subset["observed"],
            row_subset["predicted"],
            ".",
            label=f"{len(row_subset):,} {label} their interval",
            **style,
        )
    center = rows["observed"].mean() if len(rows) else 0
    ax.axline((center, center), slope=1, color="0.5", linewidth=1)
    name = "share of ones" if statistic == "mean" else "correlation"
    ax.set(xlabel=f"Observed {name}", ylabel=f"Predicted {name}")
    ax.legend(frameon=False, loc="upper left")
    return ax
