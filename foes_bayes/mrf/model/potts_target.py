"""A PyMC prior joined to a pairwise likelihood, which is either computed or simulated."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..._backend.jit import kernel
from ...bayes.affine_transform import LogDensityFunction
from ...bayes.model import Model
from ...bayes.precision import use_float64
from ...bayes.preconditioning import maximize_log_density
from ...bayes.results import create_draws_dataset
from ...core.arrays import Array
from ..pairwise_protocol import PairwiseLikelihood

_COTANGENT_NAME = "_pull"


@kernel
def _compute_linear_term(eta: Array, totals: Array) -> tuple[Array, Array]:
    value = np.zeros(1)
    for k in range(len(eta)):
        value[0] += eta[k] * totals[k]
    return value, totals.copy()


class PairwiseTarget:
    """The posterior of a pairwise model, over *positions*: the prior's free variables, flat and unconstrained."""

    def __init__(
        self,
        model: Model,
        build_eta: Callable[[Mapping[str, Any]], Any],
        likelihood: PairwiseLikelihood,
        rows: Array,
        counts: Array,
        initial_position: Mapping[str, Array],
    ) -> None:
        import pymc as pm

        from ...bayes.nuts import NutsSampler

        self.likelihood, missing_counts = likelihood, (rows < 0).sum(axis=1)
        is_complete = missing_counts == 0
        is_partly_missing = (missing_counts > 0) & (missing_counts < rows.shape[1])
        self.rows = rows[is_complete | is_partly_missing]
        self.counts = counts[is_complete | is_partly_missing]
        self.incomplete_rows, self.incomplete_counts = rows[is_partly_missing], counts[is_partly_missing]
        self.complete_statistics = likelihood.compute_statistics(rows[is_complete], counts[is_complete])
        self._weights = np.append(self.incomplete_counts, counts[is_complete].sum())

        dims = {dim: model.coords[dim] for block in model.blocks for dim in block.dims}
        with use_float64(), pm.Model(coords=dims, model=None) as joint_model:
            eta = build_eta({block.name: model.prior.create(block) for block in model.blocks})
            pm.Potential("_likelihood", self._build_log_likelihood(eta))
        self.nuts = nuts = NutsSampler(joint_model)
        self.dimension = (
            nuts.slices[_COTANGENT_NAME].start if _COTANGENT_NAME in nuts.slices else nuts.dimension
        )
        self.initial_position = nuts.compute_position()[: self.dimension]
        #: The approximate prior standard deviation of each coordinate.
        self.scales = np.ones(self.dimension)
        #: Whether each coordinate is a scalar hyperparameter, such as a learned scale.
        self.is_scale = np.repeat(
            [shape == () for shape in nuts.shapes.values()],
            [math.prod(shape) for shape in nuts.shapes.values()],
        )[: self.dimension]
        for block in model.blocks:
            if (block_slice := nuts.slices.get(block.name)) is not None and joint_model.rvs_to_transforms[
                joint_model[block.name]
            ] is None:
                moments = model.prior.moments(block)
                self.scales[block_slice] = np.minimum(1.0 if moments is None else np.ravel(moments[1]), 10.0)
                self.initial_position[block_slice] = np.ravel(
                    initial_position.get(block.name, self.initial_position[block_slice])
                )

    def _build_log_likelihood(self, eta: Any) -> Any:
        from ..._backend.kernel_ops import apply_differentiable_kernel

        likelihood = self.likelihood
        data = [likelihood.structure, self.incomplete_rows, self._weights]
        return apply_differentiable_kernel(
            likelihood.terms, likelihood.split_eta(eta), data
        ) + apply_differentiable_kernel(_compute_linear_term, [eta], [self.complete_statistics])

    def find_mode(self, density: LogDensityFunction, iterations: int = 1000) -> tuple[float, Array]:
        """Maximize ``density``. Learned scales are optimised separately, since the joint mode is degenerate."""
        steps = np.minimum(self.scales, 3 / np.sqrt(self.counts.sum()))
        optimum = maximize_log_density(density, self.initial_position, steps * ~self.is_scale, iterations)
        for step_scales in [self.is_scale, steps * ~self.is_scale] * bool(self.is_scale.any()):
            optimum = maximize_log_density(density, optimum[1], 1.0 * step_scales, iterations)
        return optimum

    def build_dataset(self, positions: Array) -> xr.Dataset:
        """Label the variables at positions of shape (chain, draw, position)."""
        model, full_positions = self.nuts.model, np.zeros((*positions.shape[:2], self.nuts.dimension))
        full_positions[..., : self.dimension] = positions
        variables = {
            name: values.copy()
            for name, values in self.nuts.compute_variables(full_positions).items()
            if name != _COTANGENT_NAME
        }
        return create_draws_dataset(variables, model.named_vars_to_dims, model.coords)


class SimulatedPairwiseTarget(PairwiseTarget):
    """The posterior for a likelihood that is simulated outside PyTensor.

    The compiled density is the log prior plus ``cotangent @ eta``, where ``cotangent`` is an extra flat
    variable. Its gradient in ``cotangent`` is ``eta``, and its gradient in the position includes the
    vector-Jacobian product.
    """

    def _build_log_likelihood(self, eta: Any) -> Any:
        import pymc as pm

        self._zero_cotangent = np.zeros(len(self.complete_statistics))
        return (pm.Flat(_COTANGENT_NAME, shape=len(self.complete_statistics)) * eta).sum()

    def compute_eta(self, position: Array) -> Array:
        """Return the natural parameters."""
        return self.nuts.compute_log_density(np.concatenate([position, self._zero_cotangent]))[1][
            self.dimension :
        ]

    def compute_prior_and_vjp(self, position: Array, cotangent: Array) -> tuple[float, Array]:
        """Return the log prior plus ``cotangent @ eta``, and its gradient in the position."""
        value, gradient = self.nuts.compute_log_density(np.concatenate([position, cotangent]))
        return value, gradient[: self.dimension]

    def build_density(self, log_likelihood: Callable[[Array], tuple[float, Array]]) -> LogDensityFunction:
        """Return the log posterior and its gradient, given those of a likelihood of ``eta``."""

        def compute_log_posterior(position: Array) -> tuple[float, Array]:
            log_prior, gradient = self.nuts.compute_log_density(
                np.concatenate([position, self._zero_cotangent])
            )
            if not np.isfinite(log_prior + gradient.sum()):
                return -np.inf, np.zeros(self.dimension)
            value, cotangent = log_likelihood(gradient[self.dimension :])
            return log_prior + value, self.compute_prior_and_vjp(position, cotangent)[1]

        return compute_log_posterior
