"""A model's prior as a density on rows of unconstrained positions, for samplers that work in batches."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from ...algorithms.adaptive_log_z.likelihood import NormalParameterPrior, ParameterPrior
from ...bayes.model import Model
from ...bayes.precision import use_float64
from ...bayes.priors.block import Block
from ...bayes.priors.generic import BlockPriors, NormalPrior
from ...bayes.priors.stable import StablePrior
from ...bayes.results import create_draws_dataset
from ...core.arrays import Array

#: Maps the blocks' values, with any leading axes, to the parameters of a likelihood.
type ThetaMap = Callable[[Mapping[str, Any]], Any]


class ModelParameters(ParameterPrior):
    """An unconstrained parameterisation of a model's variables."""

    to_theta: ThetaMap
    dims: Mapping[str, Any]
    coords: Mapping[str, Any]

    @abstractmethod
    def compute_variables(self, positions: Array) -> dict[str, Array]:
        """Return the variables at positions, whose last axis is the position."""

    def compute_theta(self, positions: Array) -> Array:
        """Return the parameters."""
        return self.to_theta(self.compute_variables(positions))

    def build_dataset(self, positions: Array) -> xr.Dataset:
        """Label the variables at positions of shape (chain, draw, position)."""
        return create_draws_dataset(self.compute_variables(positions), self.dims, self.coords)


class _NormalBlocks(ModelParameters, NormalParameterPrior):
    """Blocks with Normal priors, which need no compiled graph and so no PyMC."""

    def __init__(self, model: Model, to_theta: ThetaMap, moments: list[tuple[Array, Array]]) -> None:
        means, precisions = zip(*moments, strict=True)
        super().__init__(np.concatenate(means), block_diag(*precisions))
        self.to_theta, self.coords, self.blocks = to_theta, model.coords, model.blocks
        self.dims = {block.name: block.dims for block in model.blocks}

    def compute_variables(self, positions: Array) -> dict[str, Array]:
        block_positions = np.split(
            positions, np.cumsum([block.unit_scale.size for block in self.blocks])[:-1], axis=-1
        )
        return {
            block.name: block_position.reshape(*positions.shape[:-1], *block.shape)
            for block, block_position in zip(self.blocks, block_positions, strict=True)
        }


class _PyMCBlocks(ModelParameters):
    """Any prior, through the log density that PyMC compiles for it."""

    def __init__(self, model: Model, to_theta: ThetaMap) -> None:
        import pymc as pm

        from ...bayes.nuts import NutsSampler

        with use_float64(), pm.Model(coords=model.coords, model=None) as prior:
            for block in model.blocks:
                model.prior.create(block)
        self.to_theta, self.coords, self.dims = to_theta, prior.coords, prior.named_vars_to_dims
        self._nuts = NutsSampler(prior)
        self.mean = self._nuts.compute_position()
        # Along each axis, the distance at which the density has fallen as a Normal's does at one sd.
        distances, initial_log_density = (
            np.geomspace(1e-7, 1e3, 70),
            self.compute_log_prior(self.mean[None])[0],
        )
        stds = []
        for axis in np.eye(len(self.mean)):
            log_density_profiles = [
                self.compute_log_prior(self.mean + sign * np.outer(distances, axis)) for sign in (-1, 1)
            ]
            min_distance, max_distance = sorted(
                distances[np.argmax(np.append(profile[:-1] < initial_log_density - 0.5, True))]
                for profile in log_density_profiles
            )
            # Use the larger distance, unless the density is nearly flat on that side, as in the funnel of a
            # learned scale.
            stds.append(min_distance if 1e-3 < min_distance < max_distance / 50 else max_distance)
        self.precision = np.diag(np.array(stds) ** -2.0)

    def compute_log_prior(self, positions: Array) -> Array:
        log_densities = np.array(
            [self._nuts.compute_log_density(row)[0] for row in np.ascontiguousarray(positions)]
        )
        return np.where(np.isnan(log_densities), -np.inf, log_densities)

    def compute_variables(self, positions: Array) -> dict[str, Array]:
        return self._nuts.compute_variables(positions)


def create_model_parameters(model: Model, to_theta: ThetaMap) -> ModelParameters:
    """Return the unconstrained parameterisation of the prior of ``model``."""
    moments = [
        block_moments for block in model.blocks if (block_moments := _get_normal_moments(model.prior, block))
    ]
    if len(moments) == len(model.blocks):
        return _NormalBlocks(model, to_theta, moments)
    return _PyMCBlocks(model, to_theta)


def _get_normal_moments(prior: Any, block: Block) -> tuple[Array, Array] | None:
    """Return the mean and precision matrix of a block whose prior is Normal."""
    if isinstance(prior, BlockPriors):
        prior = prior.of(block)
    if isinstance(prior, NormalPrior):
        block = replace(block, basis=None)  # it applies to the parameters as they are
    elif not (isinstance(prior, StablePrior) and prior.shape == "normal" and not prior.learn_scale):
        return None
    mean, std = (np.ravel(moment) for moment in prior.moments(block))
    inverse_basis = np.eye(len(mean)) if block.basis is None else np.linalg.inv(block.basis)
    return mean, inverse_basis.T / std**2 @ inverse_basis
