"""Priors whose scale shrinks with the size of the model, so that LREP/N stays bounded (Section 4.3)."""

import math
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, create_unknown_name_error
from .base import Prior, format_values, validate_positive
from .block import Block
from .densities import STANDARD_DENSITIES, TRUNCATED_SD


@dataclass(frozen=True)
class StablePrior(Prior):
    """A prior under which the expected LREP/N is bounded at every size; the default of networks.

    A block of a Boltzmann machine has root second moment ``c * N / (size of the block)``. A term of an
    exponential family has ``c * N / (range of its statistic)``, capped at ``c`` over its typical change.

    Parameters
    ----------
    c
        The constant C. By default, the family's own: 2 for RBMs and 10 for graphs.
    shape
        "normal", "truncated" (Normal, cut at 3 standard deviations) or "laplace".
    learn_scale
        Multiply each block's scale by a Uniform(0, 1) variable named ``<block>_scale``, so that the data
        choose the scale and `c` is only its upper bound.
    """

    c: float | None = None
    _: KW_ONLY
    shape: str = "normal"
    learn_scale: bool = False
    scales_with_size = True

    def __post_init__(self) -> None:
        if self.c is not None:
            object.__setattr__(self, "c", validate_positive("c", self.c))
        if self.shape not in STANDARD_DENSITIES:
            raise create_unknown_name_error("prior shape", self.shape, STANDARD_DENSITIES)
        if not isinstance(self.learn_scale, bool):
            raise InputError(f"learn_scale must be true or false, not {self.learn_scale!r}.")

    def scale(self, block: Block) -> Array:
        """Return the upper bound on each coordinate's root second moment."""
        return (self.c or block.default_c) * block.unit_scale

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm
        import pytensor.tensor as pt

        scale: Any = self.scale(block)
        if scale.size and scale.min() == scale.max():
            scale = scale.max()
        if self.learn_scale:
            scale = scale * pm.Uniform(f"{block.name}_scale", 0, 1)
        name, arguments = STANDARD_DENSITIES[self.shape].distribution(scale)
        distribution = getattr(pm, name)
        if block.basis is None:
            return distribution(block.name, **arguments, dims=block.dims, shape=block.shape)
        if (
            self.shape == "truncated"
        ):  # a bounded support needs its transform, so the coordinates are the variable
            coordinates = distribution(
                f"{block.name}_centred", **arguments, dims=block.dims, shape=block.shape
            )
            return pm.Deterministic(block.name, pt.dot(block.basis, coordinates), dims=block.dims)

        basis, inverse_basis = block.basis, np.linalg.inv(block.basis)
        log_determinant = np.linalg.slogdet(basis)[1]

        def create_coordinate_distribution(scale: Any) -> Any:
            return distribution.dist(
                **STANDARD_DENSITIES[self.shape].distribution(scale)[1], shape=block.shape
            )

        return pm.CustomDist(
            block.name,
            pt.broadcast_to(scale, block.shape),
            dist=lambda scale, size: (basis * create_coordinate_distribution(scale)).sum(axis=-1),
            logp=lambda value, scale: (
                pm.logp(create_coordinate_distribution(scale), (inverse_basis * value).sum(axis=-1)).sum()
                - log_determinant
            ),
            support_point=lambda rv, size, scale: pt.zeros(block.shape),
            signature="(n)->(n)",
            dims=block.dims,
        )

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        values = self.scale(block) * STANDARD_DENSITIES[self.shape].draw(rng, (count, *block.shape))
        if self.learn_scale:
            values *= rng.random((count,) + (1,) * len(block.shape))
        return values if block.basis is None else values @ block.basis.T

    def moments(self, block: Block) -> tuple[Array, Array]:
        """Return the mean and standard deviation of each coordinate."""
        return np.zeros(block.shape), self.scale(block) / (math.sqrt(3) if self.learn_scale else 1)

    def mean_magnitude(self, block: Block) -> Array:
        """Return the expected absolute value of each coordinate."""
        return (
            STANDARD_DENSITIES[self.shape].mean_magnitude * self.scale(block) / (2 if self.learn_scale else 1)
        )

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        scale_description = (
            f"{'learned, at most ' if self.learn_scale else ''}{format_values(self.scale(block))}"
        )
        centring_suffix = "" if block.basis is None else ", with covariates centred"
        return (
            f"{STANDARD_DENSITIES[self.shape].label}, mean 0, sd {scale_description}{centring_suffix} "
            f"(stable, C = {self.c or block.default_c:g})"
        )

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return {"kind": "stable", **asdict(self)}


@dataclass(frozen=True)
class KaplanPrior(StablePrior):
    """The RBM prior of Kaplan, Nordman and Vardeman (2019).

    It is Normal, truncated at 3 standard deviations, with variance ``c / (V + H)`` for the biases and
    ``c / (V H)`` for the weights before truncation. The paper has ``c = 1``.
    """

    _: KW_ONLY
    shape: str = "truncated"
    scales_with_size = False

    def scale(self, block: Block) -> Array:
        """Return each coordinate's root second moment."""
        if block.layers is None:
            raise InputError(f"The 2019 paper's prior is defined for RBMs only, not for {block.name!r}.")
        parameter_count = math.prod(block.layers) if block.interaction else sum(block.layers)
        truncation_factor = TRUNCATED_SD if self.shape == "truncated" else 1.0
        return np.full(block.shape, truncation_factor * math.sqrt((self.c or 1.0) / parameter_count))

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        return (
            f"{STANDARD_DENSITIES[self.shape].label}, mean 0, sd {format_values(self.scale(block))} "
            "(Kaplan et al. 2019)"
        )

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return super().settings() | {"kind": "kaplan"}
