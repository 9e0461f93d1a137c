"""Label arrays of draws, and reject results that exceed the memory limits."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import Array
from ..core.errors import LimitError

#: The largest array that a prediction or a pointwise log likelihood may fill.
MAX_RESULT_BYTES = 2**31
#: The largest size of a fit's draws, of draws from a prior, or of a list of simulated graphs.
MAX_DRAWS_BYTES = 2**33
# Sampler statistics, indices and workspace, for each draw.
_DRAW_OVERHEAD_BYTES = 512


def create_draws_dataset(
    values: Mapping[str, Array], dims: Mapping[str, Any], coords: Mapping[str, Any]
) -> xr.Dataset:
    """Build a Dataset from arrays whose first axes are chain and draw."""
    variables = {
        name: (
            ("chain", "draw", *(dims.get(name) or (f"{name}_dim_{i}" for i in range(array.ndim - 2)))),
            array,
        )
        for name, array in values.items()
    }
    dataset = xr.Dataset(variables)
    labels = {dim: coords.get(str(dim)) for dim in dataset.dims}
    return dataset.assign_coords(
        {
            dim: np.arange(dataset.sizes[dim]) if dim_labels is None else list(dim_labels)
            for dim, dim_labels in labels.items()
        }
    )


def has_labels(coordinate: xr.DataArray, labels: Iterable[Any]) -> bool:
    """Return whether a coordinate holds ``labels``, as text or as the values to which xarray converts them."""
    expected = list(labels)
    return (
        list(map(str, coordinate.values)) == list(map(str, expected))
        or list(coordinate.to_index()) == expected
    )


def get_scalar_names(variable: xr.DataArray, flat_indices: Iterable[int]) -> list[str]:
    """Return ArviZ-style names for the scalars of ``variable`` at ``flat_indices`` within a draw."""
    axis_labels = [variable[dim].values for dim in variable.dims if dim not in ("chain", "draw")]
    multi_indices = (
        zip(axis_labels, np.unravel_index(k, [*map(len, axis_labels)]), strict=True) for k in flat_indices
    )
    labels = (", ".join(str(axis[i]) for axis, i in multi_index) for multi_index in multi_indices)
    return [f"{variable.name}[{label}]" if axis_labels else str(variable.name) for label in labels]


def create_scalar_table(draws: xr.Dataset) -> pd.DataFrame:
    """Return a table with a row for each draw, and a column for each scalar."""
    flat_variables = [
        (variable, variable.values.reshape(count_draws(draws), -1)) for variable in draws.values()
    ]
    tables = [
        pd.DataFrame(rows, columns=get_scalar_names(variable, range(rows.shape[1])))
        for variable, rows in flat_variables
    ]
    return pd.concat(tables, axis=1)


def select_evenly_spaced(length: int, max_count: int) -> Array:
    """Return at most ``max_count`` evenly spaced indices from 0 to ``length - 1``."""
    return np.linspace(0, length - 1, min(length, max_count)).astype(int)


def count_draws(draws: xr.Dataset) -> int:
    """Count the draws of all chains."""
    return draws.sizes["chain"] * draws.sizes["draw"]


def check_draw_count(request: str, draw_count: int, bytes_per_draw: int) -> None:
    """Raise `LimitError` if the draws would exceed `MAX_DRAWS_BYTES`. ``request`` names the arguments."""
    if draw_count > (max_draw_count := MAX_DRAWS_BYTES // (bytes_per_draw + _DRAW_OVERHEAD_BYTES)):
        raise LimitError(
            f"{request} needs more than the limit of {MAX_DRAWS_BYTES >> 30} GB, which holds "
            f"{max_draw_count:,} draws of this model. Use fewer draws."
        )


def check_bytes(description: str, byte_count: int) -> None:
    """Raise `LimitError` if ``byte_count`` exceeds `MAX_RESULT_BYTES`."""
    if byte_count > MAX_RESULT_BYTES:
        raise LimitError(
            f"{description} would take {byte_count / 2**30:.1f} GB, "
            f"and the limit is {MAX_RESULT_BYTES / 2**30:g} GB. Use fewer draws."
        )
