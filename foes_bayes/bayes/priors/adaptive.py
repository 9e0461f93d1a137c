"""The default prior of Boltzmann machines and Ising models, which learns the scale of their interactions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array
from .base import Prior
from .block import Block
from .densities import STANDARD_DENSITIES, SinhNormal
from .stable import StablePrior

# Stored fits name this prior by its kind alone, so a change to these constants needs a new kind.
# Heavy enough not to shrink a strong edge among many absent ones; heavier tails slow NUTS down.
_COUPLING_DENSITY = SinhNormal(tail=1.5)
# Below this root second moment, weak edges are shrunk until their intervals miss the true value.
_MIN_COUPLING_SCALE = 0.25
# The lower limit of C, as a fraction of its prior mean. A lower one makes a funnel of weakly identified layers.
_MIN_WEIGHT_FRACTION = 0.25
# Leaves an interval to learn in where the bound forces the scale below _MIN_COUPLING_SCALE.
_MAX_COUPLING_FRACTION = 0.9


@dataclass(frozen=True)
class AdaptivePrior(Prior):
    """A stable prior that learns the constant C of each block of interactions, under a proved upper bound.

    A block of m interactions has root second moment ``C * N / m``, as under `StablePrior`. Here C is a Uniform
    variable, ``<block>_c``, with mean ``c * sqrt(m / (2 ln K))`` for K outcomes, or `c` if that is larger.
    The block then adds at most ``2 c`` to the prior mean of LREP/N, or ``6 c`` in a centered model. The weights of
    a hidden layer are Normal, and the couplings between observed sites have heavy tails. All other blocks have
    ``StablePrior(c)``.

    Parameters
    ----------
    c
        The constant to which the bound on LREP/N is proportional. By default, the family's own: 2 for
        Boltzmann machines and Ising models.

    References
    ----------
    Kaplan, Nordman and Vardeman, "On the instability and degeneracy of deep learning models", Section 4.3. The
    manual's theory page proves the bound on interactions.
    """

    c: float | None = None
    scales_with_size = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "c", StablePrior(self.c).c)

    @property
    def _stable_prior(self) -> StablePrior:
        return StablePrior(self.c)

    def get_c_range(self, block: Block) -> tuple[float, float]:
        """Return the limits of the Uniform prior on an interaction block's C."""
        mean = (self.c or block.default_c) / min(_compute_union_factor(block), 1.0)
        if block.sparse:
            lower = min(_MIN_COUPLING_SCALE / float(block.unit_scale.max()), _MAX_COUPLING_FRACTION * mean)
        else:
            lower = _MIN_WEIGHT_FRACTION * mean
        return lower, 2 * mean - lower

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm

        if not block.interaction:
            return self._stable_prior.create(block)
        scale = pm.Uniform(f"{block.name}_c", *self.get_c_range(block)) * block.unit_scale.max()
        if block.sparse:
            return _COUPLING_DENSITY.create_variable(block, scale / _COUPLING_DENSITY.std)
        return pm.Normal(block.name, sigma=scale, dims=block.dims, shape=block.shape)

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        if not block.interaction:
            return self._stable_prior.draw(block, count, rng)
        scales = rng.uniform(*self.get_c_range(block), (count,) + (1,) * len(block.shape)) * block.unit_scale
        if block.sparse:
            return scales / _COUPLING_DENSITY.std * _COUPLING_DENSITY.draw(rng, (count, *block.shape))
        return scales * rng.normal(size=(count, *block.shape))

    def moments(self, block: Block) -> tuple[Array, Array]:
        """Return the mean and standard deviation of each coordinate."""
        if not block.interaction:
            return self._stable_prior.moments(block)
        lower, upper = self.get_c_range(block)
        return np.zeros(block.shape), block.unit_scale * math.sqrt((lower**2 + lower * upper + upper**2) / 3)

    def mean_magnitude(self, block: Block) -> Array:
        """Return the expected absolute value of each coordinate."""
        if not block.interaction:
            return self._stable_prior.mean_magnitude(block)
        return _get_unit_magnitude(block) * np.mean(self.get_c_range(block)) * block.unit_scale

    def bound_contribution(self, block: Block) -> float:
        """Bound the block's part of the prior mean of LREP/N by the smaller of the L1 and union bounds."""
        l1_bound = super().bound_contribution(block)
        if not block.interaction:
            return l1_bound
        return l1_bound * min(_compute_union_factor(block) / _get_unit_magnitude(block), 1.0)

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        if not block.interaction:
            return self._stable_prior.describe(block)
        limits = np.array(self.get_c_range(block))
        lower, upper = limits * block.unit_scale.max()
        return (
            f"{_COUPLING_DENSITY.label if block.sparse else 'Normal'}, mean 0, sd learned from {lower:.3g} to "
            f"{upper:.3g} (stable, C = {limits[0]:.3g} to {limits[1]:.3g})"
        )

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return {"kind": "adaptive", "c": self.c}


def _compute_union_factor(block: Block) -> float:
    """Return what replaces E|coefficient| / sd in the L1 bound, after a union bound over the outcomes."""
    return math.sqrt(2 * block.log_outcome_count / block.unit_scale.size)


def _get_unit_magnitude(block: Block) -> float:
    """Return the mean magnitude of the block's shape at standard deviation 1."""
    if block.sparse:
        return _COUPLING_DENSITY.mean_magnitude / _COUPLING_DENSITY.std
    return STANDARD_DENSITIES["normal"].mean_magnitude
