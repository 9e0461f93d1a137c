"""The affine change of coordinates that preconditions a sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array

type LogDensityFunction = Callable[[Array], Any]


class AffineTransform(NamedTuple):
    """The map ``position = offset + cholesky_factor @ u``.

    ``cholesky_factor`` is any square root of the covariance, not necessarily triangular. If it has one axis,
    it holds the diagonal.
    """

    offset: Array
    cholesky_factor: Array

    def compute_positions(self, u: Array) -> Array:
        """Map coordinates, along the last axis, to positions."""
        return self.offset + (
            u * self.cholesky_factor if self.cholesky_factor.ndim == 1 else u @ self.cholesky_factor.T
        )

    def transform_density(self, density: LogDensityFunction) -> LogDensityFunction:
        """Express a log density and its gradient in these coordinates."""
        offset, factor = self
        multiply = np.multiply if factor.ndim == 1 else np.dot

        def compute_transformed_density(u: Array) -> tuple[Any, Array]:
            log_density, gradient = density(offset + multiply(factor, u))
            return log_density, multiply(gradient, factor)

        return compute_transformed_density
