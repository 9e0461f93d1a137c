"""Priors that take no account of stability: a plain Normal, any PyMC distribution, and a choice per block."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError, create_unknown_name_error
from .base import Prior, format_values
from .block import Block
from .stable import StablePrior


class NormalPrior(Prior):
    """Independent Normal distributions with a scale that ignores the size of the model.

    Parameters
    ----------
    mu, sigma
        The mean and standard deviation: one number, or one per parameter.
    """

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 10.0) -> None:
        self.mu = validate_finite_array("mu", mu, (None,) * np.ndim(mu))
        self.sigma = validate_finite_array("sigma", sigma, (None,) * np.ndim(sigma))
        if (self.sigma <= 0).any():
            raise InputError(f"sigma must be positive, not {self.sigma.min():g}.")

    def _broadcast_parameters(self, block: Block) -> tuple[Array, Array]:
        try:
            return np.broadcast_to(self.mu, block.shape), np.broadcast_to(self.sigma, block.shape)
        except ValueError:
            raise InputError(
                f"{block.name} has shape {block.shape}, but the prior's mu has shape {self.mu.shape} "
                f"and its sigma {self.sigma.shape}."
            ) from None

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm

        self._broadcast_parameters(block)
        return pm.Normal(block.name, self.mu, self.sigma, dims=block.dims, shape=block.shape)

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        return rng.normal(*self._broadcast_parameters(block), (count, *block.shape))

    def moments(self, block: Block) -> tuple[Array, Array]:
        """Return the mean and standard deviation of each coordinate."""
        mu, sigma = self._broadcast_parameters(block)
        if block.basis is None:
            return mu, sigma
        inverse_basis = np.linalg.inv(block.basis)
        return inverse_basis @ mu, np.sqrt(inverse_basis**2 @ sigma**2)

    def mean_magnitude(self, block: Block) -> Array:
        """Bound the expected absolute value of each coordinate."""
        mu, sigma = self.moments(block)
        return np.abs(mu) + math.sqrt(2 / math.pi) * sigma

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        mu, sigma = self._broadcast_parameters(block)
        return f"Normal, mean {format_values(mu)}, sd {format_values(sigma)}"

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return {"kind": "normal", "mu": self.mu.tolist(), "sigma": self.sigma.tolist()}

    def __repr__(self) -> str:
        return f"NormalPrior({self.mu.tolist()}, {self.sigma.tolist()})"


class _UnboundedPrior(Prior):
    def mean_magnitude(self, block: Block) -> Array:
        return np.full(block.shape, np.inf)


class PyMCPrior(_UnboundedPrior):
    """Any PyMC distribution, by name, in a form that can be saved: ``PyMCPrior("StudentT", nu=4, sigma=1)``.

    Parameters
    ----------
    distribution
        The name of a distribution in the ``pymc`` namespace.
    **parameters
        Its parameters, as numbers or arrays.
    """

    def __init__(self, distribution: str, **parameters: ArrayLike) -> None:
        import pymc as pm

        names = [name for name, value in vars(pm).items() if isinstance(value, type(pm.Normal))]
        if distribution not in names:
            raise create_unknown_name_error("PyMC distribution", distribution, names)
        self.distribution = distribution
        self.parameters = {name: np.asarray(value).tolist() for name, value in parameters.items()}

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm

        try:
            return getattr(pm, self.distribution)(block.name, **self.parameters, dims=block.dims)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.describe(block)} cannot be the prior of {block.name}: {error}"
            ) from error

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        return (
            f"{self.distribution}({', '.join(f'{name}={value}' for name, value in self.parameters.items())})"
        )

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return {"kind": "pymc", "distribution": self.distribution, **self.parameters}


class CodePrior(_UnboundedPrior):
    """A prior that exists only as code: ``pm.X.dist(...)``, a function of (name, dims), or a factory."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        import pymc as pm
        from pymc.distributions.shape_utils import change_dist_size

        if hasattr(self.source, "create_variable"):
            return self.source.create_variable(block.name)
        if callable(self.source):
            return self.source(block.name, block.dims)
        batch_shape = block.shape[: len(block.shape) - self.source.owner.op.ndim_supp]
        variable = change_dist_size(self.source, batch_shape)
        return pm.modelcontext(None).register_rv(variable, block.name, dims=block.dims)

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        name = (
            self.source.owner.op.name
            if hasattr(self.source, "owner")
            else getattr(self.source, "__name__", None)
        )
        return f"your own ({name or self.source})"

    def settings(self) -> dict[str, Any]:
        """Mark the prior as one that must be given again on loading."""
        return {"kind": "code"}


class BlockPriors(Prior):
    """A prior for each named block, and a default for the others. Without ``default``, a model supplies its own."""

    def __init__(self, priors: Mapping[str, Prior], default: Prior | None = None) -> None:
        self.priors, self.default = dict(priors), default or StablePrior()
        self.has_default = default is not None

    def of(self, block: Block) -> Prior:
        """Return the prior that applies to a block."""
        return self.priors.get(block.name, self.default).of(block)

    def create(self, block: Block) -> Any:
        """Add the block's variable to the current PyMC model, and return it."""
        return self.of(block).create(block)

    def draw(self, block: Block, count: int, rng: np.random.Generator) -> Array:
        """Draw values of the block, with the draw as the first axis."""
        return self.of(block).draw(block, count, rng)

    def moments(self, block: Block) -> tuple[Array, Array] | None:
        """Return the mean and standard deviation of each coordinate, or None if they are not known."""
        return self.of(block).moments(block)

    def mean_magnitude(self, block: Block) -> Array:
        """Bound the expected absolute value of each coordinate; infinite if unknown."""
        return self.of(block).mean_magnitude(block)

    def describe(self, block: Block) -> str:
        """Return a one-line description of the block's distribution."""
        return self.of(block).describe(block)

    def settings(self) -> dict[str, Any]:
        """Return the plain values from which `prior_from_settings` rebuilds this prior."""
        return self.default.settings() | {
            "blocks": {name: prior.settings() for name, prior in self.priors.items()}
        }
