"""The interface of a prior."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from .block import Block


class Prior(ABC):
    """A rule that gives each block of parameters its distribution."""

    #: Whether its scales shrink with the model, so that the prior mean of LREP/N is bounded at every size.
    scales_with_size: ClassVar[bool] = False

    @abstractmethod
    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""

    @abstractmethod
    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""

    @abstractmethod
    def mean_magnitude(self, block: Block) -> Array:
        """Bound the expected absolute value of each of the block's coordinates; infinite if unknown."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""

    def moments(self, block: Block) -> tuple[Array, Array] | None:
        """Return the mean and standard deviation of each coordinate, or None if they are not known."""
        return None

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        import pymc as pm

        with pm.Model(
            coords={dim: range(n) for dim, n in zip(block.dims, block.shape, strict=True)}, model=None
        ):
            values = pm.draw(self.create(block), draws=count, random_seed=rng)
        return np.reshape(values, (count, *block.shape))

    def lrep_bound(self, blocks: Iterable[Block]) -> float:
        """Return a proved upper bound on the prior mean of LREP/N."""
        return sum(self.of(block).bound_contribution(block) for block in blocks)

    def bound_contribution(self, block: Block) -> float:
        """Bound one block's part of the prior mean of LREP/N, by the triangle inequality."""
        weights = np.broadcast_to(block.sensitivity, block.shape)
        return float(weights[weights > 0] @ self.mean_magnitude(block)[weights > 0])

    def of(self, block: Block) -> Prior:
        """Return the prior that applies to a block."""
        return self


def validate_positive(name: str, value: Any) -> float:
    """Return ``value`` as a float, or raise `InputError` unless it is positive and finite."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def format_values(values: Array) -> str:
    """Format up to 6 values as a list, and more as their range."""
    if values.size == 0 or values.min() == values.max():
        return f"{values.max(initial=-math.inf):.3g}"
    if values.size <= 6:
        return "[" + ", ".join(f"{value:.3g}" for value in values.ravel()) + "]"
    return f"{values.min():.3g} to {values.max():.3g}"
