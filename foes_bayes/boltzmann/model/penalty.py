"""An RBM's prior in closed form, for the methods that run without PyMC.

They hold the parameters as one matrix: the weights, with the visible biases as a last column and the hidden biases
as a last row. The corner is unused.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...bayes.priors.adaptive import AdaptivePrior
from ...bayes.priors.base import Prior
from ...bayes.priors.block import Block
from ...bayes.priors.densities import TRUNCATED_SD, TRUNCATION_SDS
from ...bayes.priors.generic import NormalPrior
from ...bayes.priors.stable import StablePrior
from ...core.arrays import Array
from ...core.errors import InputError

_LAPLACE_SMOOTHING = 1e-3  # in standard deviations; makes the Laplace density differentiable at its mode


def pack_parameters(visible_bias: Array, hidden_bias: Array, weights: Array, *, corner: float = 0.0) -> Array:
    """Join the blocks into the one matrix."""
    matrix = np.full((len(visible_bias) + 1, len(hidden_bias) + 1), corner, weights.dtype)
    matrix[:-1, -1], matrix[-1, :-1], matrix[:-1, :-1] = visible_bias, hidden_bias, weights
    return matrix


def unpack_parameters(theta: Array) -> dict[str, Array]:
    """Return views of the blocks of one matrix, or of a stack of them."""
    return {
        "visible_bias": theta[..., :-1, -1],
        "hidden_bias": theta[..., -1, :-1],
        "weights": theta[..., :-1, :-1],
    }


class Penalty(NamedTuple):
    """Independent Normal, truncated Normal or Laplace densities. The optional fields are None if unused."""

    mean: Array
    scale: Array
    laplace_mask: Array | None
    truncation_bound: Array | None
    weight_scale_range: tuple[float, float] | None

    @classmethod
    def from_prior(cls, prior: Prior, blocks: Sequence[Block]) -> Self:
        """Read a prior on the visible biases, hidden biases and weights."""
        block_arrays, weight_scale_range = [], None
        for block in blocks:
            block_prior = prior.of(block)
            moments, shape = block_prior.moments(block), getattr(block_prior, "shape", "normal")
            if (
                not isinstance(block_prior, AdaptivePrior | StablePrior | NormalPrior)
                or getattr(block_prior, "learn_scale", False)
                or moments is None
            ):
                raise InputError(
                    "The methods 'map' and 'sgld' need an AdaptivePrior, a StablePrior with a fixed scale "
                    f"or a NormalPrior, but the prior of {block.name} is {block_prior.describe(block)}. "
                    "Change it, or fit with method='nuts'."
                )
            if isinstance(block_prior, AdaptivePrior) and block.interaction:
                lower, upper = np.multiply(block_prior.get_c_range(block), block.unit_scale.max())
                weight_scale_range = lower, upper
            scale = moments[1] / (TRUNCATED_SD if shape == "truncated" else 1)
            truncation_bound = scale * (TRUNCATION_SDS if shape == "truncated" else np.inf)
            block_arrays.append(
                (moments[0], scale, np.full(block.shape, shape == "laplace"), truncation_bound)
            )
        corners = (0, 1, False, np.inf)
        mean, scale, laplace_mask, truncation_bound = (
            pack_parameters(*arrays, corner=corner)
            for *arrays, corner in zip(*block_arrays, corners, strict=True)
        )
        return cls(
            mean,
            scale,
            laplace_mask if laplace_mask.any() else None,
            truncation_bound if np.isfinite(truncation_bound).any() else None,
            weight_scale_range,
        )

    @property
    def weight_scale(self) -> float:
        """The scale of the first weight, which a learned scale shares with all others."""
        return float(self.scale[0, 0])

    def replace_weight_scale(self, weight_scale: float) -> Self:
        """Return a copy in which every weight has this scale."""
        scale = self.scale.copy()
        unpack_parameters(scale)["weights"][:] = weight_scale
        return self._replace(scale=scale)

    def to_float32(self) -> Self:
        """Return a copy in single precision."""
        return self._replace(mean=self.mean.astype(np.float32), scale=self.scale.astype(np.float32))

    def compute_log_density(self, theta: Array) -> float:
        """Return the log density, up to a constant."""
        squares = ((theta - self.mean) / self.scale) ** 2
        if self.laplace_mask is not None:
            squares = np.where(self.laplace_mask, np.sqrt(8 * (squares + _LAPLACE_SMOOTHING**2)), squares)
        return -float(squares.sum()) / 2

    def compute_gradient(self, theta: Array) -> Array:
        """Return the gradient of the log density."""
        scaled_gradient = (self.mean - theta) / self.scale
        if self.laplace_mask is not None:
            scaled_gradient = np.where(
                self.laplace_mask,
                scaled_gradient / np.sqrt((scaled_gradient**2 + _LAPLACE_SMOOTHING**2) / 2),
                scaled_gradient,
            )
        return scaled_gradient / self.scale
