"""The symmetric densities from which stable priors are built."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...core.arrays import Array
from .block import Block

TRUNCATION_SDS = 3.0
_RETAINED_MASS = math.erf(TRUNCATION_SDS / math.sqrt(2))
_MODE_DENSITY = 1 / math.sqrt(2 * math.pi)
_BOUNDARY_DENSITY = _MODE_DENSITY * math.exp(-(TRUNCATION_SDS**2) / 2)
TRUNCATED_SD = math.sqrt(1 - 2 * TRUNCATION_SDS * _BOUNDARY_DENSITY / _RETAINED_MASS)


class StandardDensity(NamedTuple):
    """A density with mean 0 and variance 1: its name, E|x|, PyMC form at a given scale, and generator."""

    label: str
    mean_magnitude: float
    distribution: Callable[[Any], tuple[str, dict[str, Any]]]
    draw: Callable[[np.random.Generator, tuple[int, ...]], Array]


def _get_truncated_normal_arguments(scale: Any) -> tuple[str, dict[str, Any]]:
    sigma = scale / TRUNCATED_SD
    return "TruncatedNormal", {
        "mu": 0,
        "sigma": sigma,
        "lower": -TRUNCATION_SDS * sigma,
        "upper": TRUNCATION_SDS * sigma,
    }


STANDARD_DENSITIES = {
    "normal": StandardDensity(
        "Normal",
        2 * _MODE_DENSITY,
        lambda scale: ("Normal", {"sigma": scale}),
        lambda rng, size: rng.normal(size=size),
    ),
    "truncated": StandardDensity(
        "Normal truncated at 3 sd",
        2 * (_MODE_DENSITY - _BOUNDARY_DENSITY) / _RETAINED_MASS / TRUNCATED_SD,
        _get_truncated_normal_arguments,
        lambda rng, size: special.ndtri(0.5 + _RETAINED_MASS * rng.uniform(-0.5, 0.5, size)) / TRUNCATED_SD,
    ),
    "laplace": StandardDensity(
        "Laplace",
        1 / math.sqrt(2),
        lambda scale: ("Laplace", {"mu": 0, "b": scale / math.sqrt(2)}),
        lambda rng, size: rng.laplace(0, 1 / math.sqrt(2), size),
    ),
}


class SinhNormal(NamedTuple):
    """The distribution of ``sinh(tail * z)`` for standard Normal z: Johnson's S_U, with heavy tails."""

    tail: float

    @property
    def label(self) -> str:
        """Its name in a printed model."""
        return f"scale * sinh(Normal(0, {self.tail:g}))"

    @property
    def std(self) -> float:
        """The standard deviation."""
        return math.sqrt(math.expm1(2 * self.tail**2) / 2)

    @property
    def mean_magnitude(self) -> float:
        """The expected absolute value."""
        return math.exp(self.tail**2 / 2) * math.erf(self.tail / math.sqrt(2))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        """Draw an array of the given size."""
        return np.sinh(rng.normal(0, self.tail, size))

    def create_variable(self, block: Block, scale: Any) -> Any:
        """Add the block to the current PyMC model, as ``scale`` times this distribution."""
        import pymc as pm
        import pytensor.tensor as pt

        tail = self.tail

        def compute_logp(value: Any, scale: Any) -> Any:
            radius = pt.sqrt(scale**2 + value**2)
            z_score = pt.arcsinh(value / scale) / tail
            return -(z_score**2) / 2 - pt.log(radius) - math.log(tail * math.sqrt(2 * math.pi))

        return pm.CustomDist(
            block.name,
            scale,
            dist=lambda scale, size: scale * pt.sinh(pm.Normal.dist(0, tail, size=size)),
            logp=compute_logp,
            support_point=lambda rv, size, scale: pt.zeros(block.shape),
            dims=block.dims,
            shape=block.shape,
        )
