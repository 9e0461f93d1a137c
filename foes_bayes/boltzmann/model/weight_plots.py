"""Plots of a layer's weights."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TICK_LABELS = 40


def plot_weights(weights: Array, columns: list[str], shape: tuple[int, int] | None, ax: Axes | None) -> Axes:
    """Draw (column, unit) weights as a matrix, or as a grid with one image of ``shape`` per unit."""
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

    if shape is not None and (len(shape) != 2 or math.prod(shape) != len(columns)):
        raise InputError(
            f"An image of shape {shape} does not have the model's {len(columns)} columns as its pixels."
        )
    ax = ax or plt.subplots(layout="constrained")[1]
    color_limit, unit_count = np.abs(weights).max() or 1.0, weights.shape[1]
    style: dict[str, Any] = {
        "cmap": plt.get_cmap("RdBu_r").with_extremes(bad="0.3"),
        "vmin": -color_limit,
        "vmax": color_limit,
    }
    if shape is None:
        image = ax.imshow(weights, aspect="auto", interpolation="nearest", **style)
        ax.set(xlabel="Hidden unit", ylabel="Column")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(columns) <= _MAX_TICK_LABELS:
            ax.set_yticks(range(len(columns)), columns, parse_math=False)
    else:
        grid_column_count = math.ceil(math.sqrt(unit_count))
        grid_row_count = math.ceil(unit_count / grid_column_count)
        tile_height = shape[0] + 1
        tile_width = shape[1] + 1
        tiles = np.full((grid_row_count * grid_column_count, tile_height, tile_width), np.nan)
        tiles[:unit_count, :-1, :-1] = weights.T.reshape(unit_count, *shape)
        grid = (
            tiles.reshape(grid_row_count, grid_column_count, tile_height, tile_width)
            .swapaxes(1, 2)
            .reshape(grid_row_count * tile_height, -1)
        )
        image = ax.imshow(grid[:-1, :-1], interpolation="nearest", **style)
        ax.set_xticks(
            tile_width * (np.arange(grid_column_count) + 0.5) - 1, [f"+{k}" for k in range(grid_column_count)]
        )
        ax.set_yticks(
            tile_height * (np.arange(grid_row_count) + 0.5) - 1,
            [str(grid_column_count * k) for k in range(grid_row_count)],
        )
        ax.set(xlabel="Place in the row", ylabel="First hidden unit of the row")
    ax.figure.colorbar(image, ax=ax, label="Posterior mean weight")
    return ax
