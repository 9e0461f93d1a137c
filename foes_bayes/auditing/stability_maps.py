"""LREP/N and the verdict's rules over a plane of two parameters."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..adapters.base import AuditAdapter, MapAxis
from ..adapters.draws import ParameterDraws
from ..adapters.factory import create_audit_adapter
from ..core import parallel
from ..core.arrays import Array, validate_finite_array, validate_integer
from ..core.errors import InputError, LimitError, create_unknown_name_error
from ..core.progress import enable_progress
from ..families.base import Family
from .result import AuditEvidence

MAX_PARAMETER_VALUES = 2**27
_DEFAULT_PARAMETER_VALUES = 2**21
_TIME_BUDGET_SECONDS = 0.2

type AxisLimits = tuple[float, float] | None


def compute_map(
    adapter: AuditAdapter,
    draws: ParameterDraws,
    representative: Family,
    axis_names: tuple[str | None, str | None],
    limits: tuple[AxisLimits, AxisLimits],
    resolution: int | None,
) -> xr.Dataset:
    """Vary two axes, fixing other parameters at the mean draw of a graph model, or else at ``representative``."""
    if draws.build_distribution:  # a model's own blocks, whose entries need not be the family's
        center_draw = replace(
            draws, arrays={name: values.mean(axis=0)[None] for name, values in draws.arrays.items()}
        )
        available_axes = [
            MapAxis(name, (name,), 0 if values.size == 1 else None)
            for name, values in center_draw.arrays.items()
        ]
    else:
        family = draws.get_mean_distribution() if adapter.centers_map_on_mean else representative
        center_draw = ParameterDraws(
            family, {name: values[None] for name, values in family.parameters.items()}
        )
        available_axes = adapter.get_map_axes(family)
    axes, parameter_count = (
        _select_axes(available_axes, axis_names),
        sum(values.size for values in center_draw.arrays.values()),
    )
    if resolution is None:
        resolution = max(
            math.isqrt(min(adapter.map_cell_count, _DEFAULT_PARAMETER_VALUES // parameter_count)), 4
        )
    if validate_integer("resolution", resolution, 2) ** 2 * parameter_count > MAX_PARAMETER_VALUES:
        raise LimitError(
            f"A map of {resolution} x {resolution} cells of {parameter_count:,} parameters is too large. "
            "Lower the resolution."
        )
    coordinates = [_compute_coordinates(axis, draws) for axis in axes]
    grids = [
        np.linspace(*_compute_axis_range(axis, axis_coordinates, axis_limits), resolution)
        for axis, axis_coordinates, axis_limits in zip(axes, coordinates, limits, strict=True)
    ]
    cell_draws = center_draw.select_draws(np.zeros(resolution**2, dtype=int))
    for axis, values in zip(axes, np.meshgrid(*grids), strict=True):
        _set_coordinates(axis, cell_draws.arrays, values.ravel(), _compute_coordinates(axis, center_draw)[0])
    scores, n_sites = adapter.score_draws(cell_draws, _TIME_BUDGET_SECONDS), adapter.n_sites
    cell_values = {
        "lrep_per_n_lower": scores.lower / n_sites,
        "lrep_per_n_upper": scores.upper / n_sites,
        "excess_lower": scores.compute_excess_lrep(adapter.baseline)[0] / n_sites,
        "witness_margin": scores.compute_witness_margin(adapter.baseline) / n_sites,
        "outweighed": scores.get_outweighed_mask(adapter.baseline),
    }
    labels = [axis.label + (", root mean square" if axis.entry_index is None else "") for axis in axes]
    return xr.Dataset(
        {name: (("y", "x"), values.reshape(resolution, resolution)) for name, values in cell_values.items()}
        | {"x_draws": ("sample", coordinates[0]), "y_draws": ("sample", coordinates[1])},
        {"x": grids[0], "y": grids[1]},
        {"x_label": labels[0], "y_label": labels[1], "limit": adapter.dependence_limit or math.nan},
    )


def _select_axes(axes: list[MapAxis], axis_names: tuple[str | None, str | None]) -> list[MapAxis]:
    axis_by_label = {axis.label: axis for axis in axes}
    for name in axis_names:
        if name is not None and name not in axis_by_label:
            raise create_unknown_name_error("axis", name, axis_by_label)
    unused_labels = [label for label in axis_by_label if label not in axis_names]
    if len(unused_labels) < axis_names.count(None):
        raise InputError("A stability map needs two parameters, and this family has fewer.")
    x_axis, y_axis = (axis_by_label[name or unused_labels.pop(0)] for name in axis_names)
    if (
        set(x_axis.block_names) & set(y_axis.block_names)
        and x_axis.entry_index == y_axis.entry_index
        and x_axis.mask is y_axis.mask
    ):
        raise InputError(
            f"The axes {x_axis.label!r} and {y_axis.label!r} share parameters. Choose two that do not."
        )
    return [x_axis, y_axis]


def _select_entries(axis: MapAxis, block: Array) -> Array:
    flat_block = block.reshape(len(block), -1)
    return flat_block if axis.mask is None else flat_block[:, axis.mask]


def _compute_coordinates(axis: MapAxis, draws: ParameterDraws) -> Array:
    blocks = [_select_entries(axis, draws.get_block(name)) for name in axis.block_names]
    if axis.entry_index is not None:
        return blocks[0][:, axis.entry_index]
    entry_count = sum(block.shape[1] for block in blocks)
    if axis.block_names == ("couplings",):  # the zeros of the diagonal and of absent edges are not parameters
        entry_count = np.count_nonzero(blocks[0].any(axis=0))
    return np.sqrt(sum(np.einsum("dk,dk->d", block, block) for block in blocks) / max(entry_count, 1))


def _compute_axis_range(axis: MapAxis, coordinates: Array, axis_limits: AxisLimits) -> tuple[float, float]:
    if axis_limits is not None:
        lower, upper = validate_finite_array(f"The limits of {axis.label}", axis_limits, (2,))
        if not lower < upper:
            raise InputError(f"The limits of {axis.label} must increase, not {axis_limits}.")
        return lower, upper
    if axis.entry_index is None:
        return 0.0, 3 * coordinates.max() or 1.0
    center = coordinates.mean()
    half_width = (
        max(1.2 * np.abs(coordinates - center).max(), 5 * coordinates.std(), 1.25 * abs(center)) or 1.0
    )
    return max(center - half_width, axis.bounds[0]), min(center + half_width, axis.bounds[1])


def _set_coordinates(
    axis: MapAxis, arrays: dict[str, Array], coordinates: Array, current_coordinate: float
) -> None:
    for name in axis.block_names:
        flat_block = arrays[name].reshape(len(coordinates), -1)
        entries = slice(None) if axis.mask is None else axis.mask
        if axis.entry_index is not None:
            flat_block[:, axis.entry_index] = coordinates
        elif current_coordinate > 0:
            flat_block[:, entries] *= coordinates[:, None] / current_coordinate
        elif (
            arrays[name].ndim <= 2 and axis.mask is None
        ):  # zero biases have no direction, so set them all to one value
            flat_block[:] = coordinates[:, None]
        else:
            raise InputError(f"A map cannot scale {axis.label}, which are all zero.")


def stability_map(
    subject: AuditEvidence | Family,
    x: str | None = None,
    y: str | None = None,
    *,
    xlim: AxisLimits = None,
    ylim: AxisLimits = None,
    resolution: int | None = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Compute LREP/N and the verdict's rules over a grid of two parameters.

    Parameters
    ----------
    subject
        An audit, or a distribution.
    x, y
        Coefficients such as "edges" and "triangle", or blocks such as "biases" and "weights", which are scaled as
        a whole. By default, the family's first two axes.
    xlim, ylim
        The ranges; for a block, of its root mean square. By default they surround the draws.
    resolution
        Cells along each axis. By default, as many as take about a second.
    cores, client, progressbar
        Local threads, a Dask client, and whether a long run shows its progress.

    Returns
    -------
    xarray.Dataset
        Over (y, x): ``lrep_per_n_lower``, ``lrep_per_n_upper``, ``excess_lower``, and ``outweighed``, where a
        witness proves that dependence makes the data improbable (``witness_margin`` is then positive).
        ``x_draws`` and ``y_draws`` are the draws' coordinates.
        `plot_stability_map` draws it.
    """
    with parallel.workers(cores, client), enable_progress(progressbar):
        if isinstance(subject, AuditEvidence):
            subject._require_foes()
            adapter, draws, representative = (
                subject._adapter,
                subject._classification.draws,
                subject.distribution,
            )
        elif isinstance(subject, Family):
            adapter = create_audit_adapter(subject, None, np.random.default_rng(0))
            if reason := adapter.get_non_foes_reason():
                raise InputError(reason)
            draws, representative = ParameterDraws(subject, {}), subject
        else:
            raise InputError(f"Expected an audit or a distribution, not {type(subject).__name__}.")
        return compute_map(adapter, draws, representative, (x, y), (xlim, ylim), resolution)
