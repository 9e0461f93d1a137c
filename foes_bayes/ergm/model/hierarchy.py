"""How several networks' coefficients follow from those of their population, as PyMC variables."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError

_LKJ_SHAPE = 2.0


class Hierarchy(NamedTuple):
    """The numbers of networks and terms, the centred covariates, and the terms that are moderated or vary."""

    shape: tuple[int, int]
    covariates: Array
    moderated_indices: list[int]
    varying_indices: list[int]
    is_correlated: bool

    def build_population(self, variables: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the networks' mean coefficients, and the Cholesky factor of their covariance."""
        import pymc as pm
        import pytensor.tensor as pt

        identity, varying_count = np.eye(self.shape[1]), len(self.varying_indices)
        means = pt.broadcast_to(variables["theta"], self.shape)
        if "effects" in variables:
            means = means + _multiply_matrices(
                _multiply_matrices(self.covariates, variables["effects"]), identity[self.moderated_indices]
            )
        cholesky_factor = pt.as_tensor(identity[:, self.varying_indices])
        if varying_count:
            if not math.isinf(
                pm.logp(variables["sigma"], np.full(varying_count, -1e-9)).sum().eval(mode="FAST_COMPILE")
            ):
                raise InputError(
                    "The prior of sigma must be positive, such as PyMCPrior('HalfNormal', sigma=1)."
                )
            cholesky_factor = cholesky_factor * variables["sigma"]
        if self.is_correlated:
            # Independent partial correlations with these Beta distributions give the LKJ distribution.
            rows, columns = np.tril_indices(varying_count, -1)
            scatter_tensor = np.eye(varying_count)[:, None, rows] * np.eye(varying_count)[:, columns]
            beta_shape = _LKJ_SHAPE + (varying_count - 2 - columns) / 2
            partial_correlations = (
                scatter_tensor * (2 * pm.Beta("_partial", beta_shape, beta_shape) - 1)
            ).sum(axis=-1)
            correlation_factor = (partial_correlations + np.eye(varying_count)) * pt.exp(
                _multiply_matrices(
                    pt.log1p(-(partial_correlations**2)), np.triu(np.ones((varying_count, varying_count)), 1)
                )
                / 2
            )
            pm.Deterministic(
                "correlation",
                _multiply_matrices(correlation_factor, correlation_factor.T),
                dims=("varying_term", "other_varying_term"),
            )
            cholesky_factor = _multiply_matrices(cholesky_factor, correlation_factor)
        return means, pt.specify_shape(cholesky_factor, (len(identity), varying_count))

    def add_network_theta(self, variables: Mapping[str, Any]) -> Any:
        """Add each network's coefficients to the current model."""
        import pymc as pm

        thetas, cholesky_factor = self.build_population(variables)
        if self.varying_indices:
            thetas = thetas + _multiply_matrices(
                pm.Normal("noise", dims=("network", "varying_term")), cholesky_factor.T
            )
        return pm.Deterministic("network_theta", thetas, dims=("network", "term"))


def _multiply_matrices(left: Any, right: Any) -> Any:
    """Multiply small matrices. A graph with BLAS calls in it takes far longer to compile."""
    return (left[:, :, None] * right[None]).sum(axis=1)
