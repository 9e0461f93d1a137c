"""The audit's figures. Each takes an `Audit` and optionally ``ax``, and returns the axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..core.arrays import Array
from ..core.errors import InputError
from ..diagnostics.growth import Growth
from ..diagnostics.table_checks import plot_check
from ..families.base import Family
from . import messages
from .result import AuditEvidence
from .stability_maps import stability_map

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DARK_GREY, BLUE, ORANGE, RED, GREY = "#1f2933", "#2f6db5", "#d9822b", "#b3261e", "#8793a0"
_MAX_TERMS, _MAX_POINTS = 14, 1000
_LITERAL_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False}


def _prepare_axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _validate_audit(audit: Any) -> AuditEvidence:
    if not isinstance(audit, AuditEvidence):
        raise InputError(f"Expected the result of fb.audit, not {type(audit).__name__}.")
    audit._require_foes()
    return audit


def _add_legend_below(ax: Axes, **options: Any) -> None:
    """Place the legend under the axis label, where it covers neither the plot nor a title."""
    from matplotlib.transforms import ScaledTranslation

    anchor_transform = ax.transAxes + ScaledTranslation(0, -30 / 72, ax.figure.dpi_scale_trans)
    layout: dict[str, Any] = {"ncols": 3, "columnspacing": 1, "handletextpad": 0.5, "fontsize": "small"}
    ax.legend(
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=anchor_transform,
        **layout,
        **options,
    )


def _truncate_label(name: Any) -> str:
    return text if len(text := str(name)) <= 32 else f"{text[:30]}…"


def _apply_log_scale(axis: Any, values: Array) -> None:
    """Use a log scale with plain labels if the values span over a factor of 12."""
    from matplotlib import ticker

    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and (range_ratio := values.max() / values.min()) > 12:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if range_ratio > 300 else (1, 2, 5)))
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: messages.format_number(value)))
        axis.set_minor_locator(ticker.NullLocator())


def plot_lrep(audit: AuditEvidence, *, ax: Axes | None = None) -> Axes:
    """Plot the distribution of LREP/N under the posterior and the prior, beside the independent model's."""
    audit, ax = _validate_audit(audit), _prepare_axes(ax)
    draws_by_label = {"Prior": (audit.prior_draws, GREY)} if audit.prior_draws is not None else {}
    draws_by_label["Posterior" if audit.draws["verdict"].size > 1 else "This model"] = audit.draws, BLUE
    series = {}
    for name, (draws, color) in draws_by_label.items():
        lower, upper = (draws[f"lrep_per_n_{bound_name}"].values.ravel() for bound_name in ("lower", "upper"))
        if np.array_equal(lower, upper):
            series[f"{name}\n(exact)"] = lower, color
        elif upper.mean() <= 1.1 * lower.mean():  # a second row would look the same
            series[f"{name}\n(lower bound)"] = lower, color
        else:
            series |= {f"{name},\nupper bound": (upper, color)} if np.isfinite(upper).all() else {}
            series[f"{name},\nlower bound"] = lower, color
    series["Its independent\npart"] = audit.draws["independent_lrep_per_n"].values.ravel(), ORANGE
    baseline_lrep = audit.independent_lrep_per_n
    _apply_log_scale(
        ax.xaxis, np.concatenate([values for values, _ in series.values()] + [[baseline_lrep or math.nan]])
    )
    for row, (values, color) in enumerate(series.values()):
        _draw_ridge(ax, -row, values, color)
    if baseline_lrep is not None:
        ax.axvline(
            baseline_lrep,
            color=DARK_GREY,
            linestyle="--",
            linewidth=1,
            label=f"Best independent model: {messages.format_number(baseline_lrep)}",
        )
        _add_legend_below(ax)
    ax.set_yticks(-np.arange(len(series)), list(series))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set(xlabel="LREP/N", ylim=(0.6 - len(series), 0.85))
    return ax


def _draw_ridge(ax: Axes, row: int, values: Array, color: str) -> None:
    """Draw a histogram of ``values`` above their 90% interval and median."""
    lower_quantile, median, upper_quantile = np.quantile(values, [0.05, 0.5, 0.95])
    if np.ptp(values) > 1e-9 * abs(median):
        create_bin_edges = np.geomspace if ax.get_xscale() == "log" else np.linspace
        counts, bin_edges = np.histogram(values, create_bin_edges(values.min(), values.max(), 25))
        ax.stairs(
            row + 0.7 * counts / counts.max(), bin_edges, baseline=row, fill=True, color=color, alpha=0.4
        )
    ax.plot([lower_quantile, upper_quantile], [row, row], color=color, linewidth=2.5)
    ax.plot(median, row, "o", color=color)
    ax.annotate(
        messages.format_number(median),
        (median, row),
        (0, -12),
        textcoords="offset points",
        ha="center",
        size="small",
    )


def plot_term_shares(audit: AuditEvidence, *, ax: Axes | None = None) -> Axes:
    """Plot each term's bound on LREP/N, with the terms whose share grows with N in red."""
    audit, ax = _validate_audit(audit), _prepare_axes(ax)
    term_shares = audit.term_shares.loc[:, np.isfinite(audit.term_shares).all()]
    term_shares = term_shares[term_shares.median().sort_values(ascending=False).index]
    if term_shares.shape[1] > _MAX_TERMS:
        remaining_terms = term_shares.iloc[:, _MAX_TERMS - 1 :]
        term_shares = term_shares.iloc[:, : _MAX_TERMS - 1].assign(
            **{f"{remaining_terms.shape[1]} others": remaining_terms.sum(axis=1)}
        )
    lower_quantile, median, upper_quantile = np.quantile(term_shares, [0.05, 0.5, 0.95], axis=0)
    growing_mask = [name in audit._classification.growing_terms for name in term_shares]
    y_positions = -np.arange(len(median))
    ax.barh(
        y_positions,
        median,
        0.6,
        color=[RED if is_growing else BLUE for is_growing in growing_mask],
        alpha=0.85,
    )
    ax.hlines(y_positions, lower_quantile, upper_quantile, color=DARK_GREY, linewidth=1)
    for y_position, value, label_position, is_growing in zip(
        y_positions, median, upper_quantile, growing_mask, strict=True
    ):
        text = messages.format_number(value) + ", grows with N" * is_growing
        ax.annotate(
            text, (label_position, y_position), (5, 0), textcoords="offset points", va="center", size="small"
        )
    ax.set_yticks(y_positions, list(map(_truncate_label, term_shares)), **_LITERAL_TEXT_OPTIONS)
    ax.tick_params(axis="y", length=0)
    padding = max(4 - len(y_positions), 0) / 2
    ax.set(
        xlabel="Most that the term can add to LREP/N", ylim=(0.4 - len(y_positions) - padding, 0.6 + padding)
    )
    ax.set_xlim(0, (1.5 if any(growing_mask) else 1.15) * upper_quantile.max(initial=0) or 1)
    return ax


def plot_growth(subject: AuditEvidence | Growth, *, ax: Axes | None = None) -> Axes:
    """Plot LREP/N against the size of the model, for an audit or for the result of `growth`."""
    growth = subject if isinstance(subject, Growth) else _validate_audit(subject).growth
    if growth is None:
        raise InputError("This family has one size only. Call fb.growth with a function of the size.")
    ax, table = _prepare_axes(ax), growth.table
    color = RED if growth.bounded is False else BLUE
    is_exact = table["lower"].equals(table["upper"])
    ax.plot(
        table.index, table["lower"], "o-", color=color, label="Exact" if is_exact else "Proved lower bound"
    )
    if not is_exact and np.isfinite(table["upper"]).all():
        ax.plot(
            table.index,
            table["upper"],
            "o--",
            color=color,
            markerfacecolor="white",
            label="Proved upper bound",
        )
        ax.fill_between(table.index, table["lower"], table["upper"], color=color, alpha=0.12, linewidth=0)
    if isinstance(subject, AuditEvidence) and len(
        model_sizes := table.index[table["n_sites"] == subject.distribution.n_sites]
    ):
        ax.axvline(model_sizes[0], color=GREY, linestyle=":", label="This model")
    _apply_log_scale(ax.xaxis, table.index.to_numpy(float))
    _apply_log_scale(ax.yaxis, table[["lower", "upper"]].to_numpy().ravel())
    if ax.get_yscale() == "linear":
        ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    ax.set(xlabel=str(table.index.name).capitalize(), ylabel="LREP/N")
    _add_legend_below(ax)
    return ax


def plot_stability_map(
    subject: AuditEvidence | Family | xr.Dataset, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Plot LREP/N over two parameters, overlaid with the draws and the unstable and degenerate regions.

    ``subject`` is the result of `stability_map`, or what that function takes, with its options.
    """
    from matplotlib import colors, patches

    grid = subject if isinstance(subject, xr.Dataset) else stability_map(subject, **options)
    ax, x, y, values = _prepare_axes(ax), grid["x"].values, grid["y"].values, grid["lrep_per_n_lower"].values
    colormap = colors.LinearSegmentedColormap.from_list("lrep", ["#f6f9fc", "#a9c8e8", "#3f7cc0"])
    contour_set = ax.contourf(x, y, values, levels=10, cmap=colormap)
    is_exact = np.array_equal(values, grid["lrep_per_n_upper"])
    ax.figure.colorbar(contour_set, ax=ax, label="LREP/N" if is_exact else "LREP/N, proved lower bound")
    handles: list[Any] = []
    if grid["outweighed"].any():
        margin = grid["witness_margin"].values
        ax.contourf(x, y, margin, [0, 2 * margin.max()], colors=[RED], alpha=0.3)
        if margin.min() < 0:
            ax.contour(x, y, margin, [0], colors=[RED], linewidths=1.2)
        label = "Proved degenerate" if math.isnan(grid.attrs["limit"]) else "Data outweighed"
        handles.append(patches.Patch(facecolor=colors.to_rgba(RED, 0.3), edgecolor=RED, label=label))
    if grid["excess_lower"].min() < grid.attrs["limit"] < grid["excess_lower"].max():
        ax.contour(x, y, grid["excess_lower"], [grid.attrs["limit"]], colors=[ORANGE], linewidths=2)
        handles += ax.plot([], [], color=ORANGE, linewidth=2, label="Limit on dependence")
    stride, has_multiple_draws = grid.sizes["sample"] // _MAX_POINTS + 1, grid.sizes["sample"] > 1
    style: dict[str, Any] = (
        {"markersize": 2, "alpha": 0.45, "rasterized": True} if has_multiple_draws else {"markersize": 8}
    )
    points = grid["x_draws"][::stride], grid["y_draws"][::stride]
    ax.plot(*points, "o", color=DARK_GREY, markeredgewidth=0, **style)
    handles += ax.plot(
        [], [], "o", color=DARK_GREY, markersize=4, label="Draws" if has_multiple_draws else "This model"
    )
    _add_legend_below(ax, handles=handles)
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    ax.set_xlabel(grid.attrs["x_label"], **_LITERAL_TEXT_OPTIONS)
    ax.set_ylabel(grid.attrs["y_label"], **_LITERAL_TEXT_OPTIONS)
    return ax


def plot_mode(audit: AuditEvidence, *, ax: Axes | None = None) -> Axes:
    """Show the likeliest outcome found beside the data: adjacency matrices, images, or a strip of sites."""
    from matplotlib import colors

    adapter = _validate_audit(audit)._adapter
    if not (images := adapter.create_images(audit.distribution, audit._classification.lrep_result)):
        raise InputError("This network is too large to draw. The audit's reasons describe its mode.")
    ax = _prepare_axes(ax)
    colormap = colors.LinearSegmentedColormap.from_list("state", ["#eef2f6", "#173f6d"])
    style: dict[str, Any] = {"cmap": colormap, "vmin": 0, "vmax": 1}
    titles, column_count = [image.title for image in images], images[0].cells.shape[1]
    if len(images[0].cells) == 1:
        for row, image in enumerate(images):
            ax.imshow(
                image.cells, extent=(-0.5, column_count - 0.5, row + 0.4, row - 0.4), aspect="auto", **style
            )
        ax.set_yticks(range(len(titles)), titles)
        ax.set_ylim(len(titles) - 0.5, -0.5)
        if column_count <= 30:
            names = getattr(adapter, "names", None)
            ax.set_xticks(
                range(column_count),
                list(map(_truncate_label, names or range(column_count))),
                rotation=90 if names else 0,
                **_LITERAL_TEXT_OPTIONS,
            )
    else:
        for column, image in enumerate(images):
            ax.imshow(
                image.cells,
                extent=(column - 0.47, column + 0.47, 0, 0.94),
                interpolation="nearest",
                **style,
            )
        ax.set_xticks(range(len(titles)), titles)
        ax.xaxis.tick_top()
        ax.set(xlim=(-0.5, len(titles) - 0.5), yticks=[])
    ax.set(xlabel=adapter.image_axis_labels[0], ylabel=adapter.image_axis_labels[1])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def plot_predictive(audit: AuditEvidence, *, ax: Axes | None = None) -> Axes:
    """Plot statistics of the data against the 95% intervals of simulated data."""
    if (check_table := _validate_audit(audit).predictive_check) is None:
        raise InputError("There is no predictive check: it needs data, and a model that can be simulated.")
    ax = _prepare_axes(ax)
    if "column" in check_table:
        plot_check(check_table.assign(statistic="both"), "both", ax)
        ax.set(xlabel="Observed column means and correlations", ylabel="Simulated")
        _add_legend_below(ax)
        return ax
    check_table = check_table.iloc[
        np.sort(
            np.argsort(-_standardize_observed(check_table).abs().to_numpy(), kind="stable")[: _MAX_TERMS + 2]
        )
    ]
    y_positions, distances = -np.arange(len(check_table)), _standardize_observed(check_table).clip(-2.5, 2.5)
    ax.hlines(y_positions, -1, 1, color=BLUE, alpha=0.3, linewidth=9, label="Simulated, 95%")
    covered_mask = check_table["observed"].between(check_table["lower"], check_table["upper"])
    for mask, color, label in (
        (covered_mask, DARK_GREY, "Observed"),
        (~covered_mask, RED, "Observed, outside"),
    ):
        if mask.any():
            ax.plot(distances[mask], y_positions[mask], "o", color=color, label=label)
    for y_position, (_, statistic_row) in zip(y_positions, check_table.iterrows(), strict=True):
        observed, lower, upper = (
            messages.format_number(statistic_row[name]) for name in ("observed", "lower", "upper")
        )
        text = f"{observed}  [{lower}, {upper}]"
        ax.annotate(text, (2.75, y_position), va="center", size="small")
    ax.set_yticks(y_positions, list(map(_truncate_label, check_table["statistic"])), **_LITERAL_TEXT_OPTIONS)
    ax.set_xticks([-1, 1], ["2.5%", "97.5%"])
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set(
        xlim=(-2.7, 6.5), ylim=(0.4 - len(y_positions), 0.6), xlabel="Place of the data among the simulations"
    )
    _add_legend_below(ax)
    return ax


def _standardize_observed(check_table: Any) -> Any:
    """Rescale each observed value so that its predictive interval is [-1, 1]."""
    midpoint, half_width = (
        (check_table["upper"] + check_table["lower"]) / 2,
        (check_table["upper"] - check_table["lower"]) / 2,
    )
    return (check_table["observed"] - midpoint) / half_width.clip(lower=1e-12)
