"""A prior for networks in which most interactions are near zero and a few are strong."""

import math
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from .base import Prior, format_values, validate_positive
from .block import Block
from .densities import SinhNormal
from .stable import StablePrior

# The minimum learned scale, as a fraction of its upper bound. Data cannot resolve a narrower spike.
_MIN_SCALE_FRACTION = 0.1
_MEAN_SCALE_FRACTION = (1 - _MIN_SCALE_FRACTION) / -math.log(_MIN_SCALE_FRACTION)
_MEAN_SQUARED_SCALE_FRACTION = (1 - _MIN_SCALE_FRACTION**2) / -math.log(_MIN_SCALE_FRACTION) / 2


@dataclass(frozen=True)
class SparsePrior(Prior):
    """A spike with heavy tails for interactions, and `StablePrior` for all other blocks.

    An interaction is ``scale * sinh(tail * z)`` with z standard Normal. Like the horseshoe, its density falls as
    one over the magnitude across several decades; unlike it, every moment is finite and there is no variable per
    edge. The scale is learned, as a log-uniform fraction of an upper bound at which the mean magnitude equals
    that under
    ``StablePrior(c)``. So the same bound on LREP/N holds, and single edges can still be strong.

    Parameters
    ----------
    c
        The constant C. By default, the family's own.
    tail
        Larger values give a sharper spike and heavier tails.
    """

    c: float | None = None
    _: KW_ONLY
    tail: float = 2.0
    scales_with_size = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "c", StablePrior(self.c).c)
        object.__setattr__(self, "tail", validate_positive("tail", self.tail))
        if self.tail > 6:
            raise InputError(f"tail must be at most 6, not {self.tail:g}.")

    @property
    def _stable_prior(self) -> StablePrior:
        return StablePrior(self.c)

    @property
    def _density(self) -> SinhNormal:
        return SinhNormal(self.tail)

    def _is_sparse_block(self, block: Block) -> bool:
        return block.interaction and block.basis is None

    def cap(self, block: Block) -> Array:
        """Return the upper bound on the scale of each interaction."""
        return self._stable_prior.mean_magnitude(block) / self._density.mean_magnitude

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm
        import pytensor.tensor as pt

        if not self._is_sparse_block(block):
            return self._stable_prior.create(block)
        scale_fraction = pt.exp(pm.Uniform(f"{block.name}_log_scale", math.log(_MIN_SCALE_FRACTION), 0))
        return self._density.create_variable(block, scale_fraction * self.cap(block))

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        if not self._is_sparse_block(block):
            return self._stable_prior.draw(block, count, rng)
        scale_fractions = _MIN_SCALE_FRACTION ** rng.random((count,) + (1,) * len(block.shape))
        return scale_fractions * self.cap(block) * self._density.draw(rng, (count, *block.shape))

    def moments(self, block: Block) -> tuple[Array, Array]:
        """Return the mean and standard deviation of each coordinate."""
        if not self._is_sparse_block(block):
            return self._stable_prior.moments(block)
        return np.zeros(block.shape), self.cap(block) * math.sqrt(
            _MEAN_SQUARED_SCALE_FRACTION
        ) * self._density.std

    def mean_magnitude(self, block: Block) -> Array:
        """Return the expected absolute value of each coordinate."""
        return self._stable_prior.mean_magnitude(block) * (
            _MEAN_SCALE_FRACTION if self._is_sparse_block(block) else 1
        )

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        if not self._is_sparse_block(block):
            return self._stable_prior.describe(block)
        return (
            f"{self._density.label}, scale learned, at most {format_values(self.cap(block))} "
            f"(sparse, C = {self.c or block.default_c:g})"
        )

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return {"kind": "sparse", **asdict(self)}
