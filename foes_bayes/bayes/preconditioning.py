"""NUTS for a posterior with several optima and strong correlations, as those of latent-variable models have.

Many optimisations find the optima of non-negligible mass. Each chain starts near one, in coordinates in which
its Hessian
is the identity; a pilot run then corrects those coordinates for the shape of the posterior away from the optimum.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from ..core import parallel
from ..core.arrays import Array
from .affine_transform import AffineTransform, LogDensityFunction

#: Above this parameter count, dense preconditioning costs more than it saves.
MAX_DENSE_PARAMETERS = 2000
_MAX_REFINED_PARAMETERS = 1000
_DUPLICATE_RELATIVE_DISTANCE, _MAX_LOG_DENSITY_DEFICIT, _MIN_MASS_RATIO = 0.03, 20.0, 0.02


def maximize_log_density(
    density: LogDensityFunction,
    initial_position: Array,
    scales: Array,
    max_iterations: int = 1000,
    **options: Any,
) -> tuple[float, Array]:
    """Return the log density and position of a local maximum. Coordinates whose scale is 0 stay fixed."""

    def compute_objective(u: Array) -> tuple[float, Array]:
        parallel.check_cancelled()
        log_density, gradient = density(initial_position + scales * u)
        return -float(log_density), -scales * gradient

    solver_options = {"maxiter": max_iterations, "ftol": 1e-9}
    result = minimize(
        compute_objective,
        np.zeros(len(initial_position)),
        jac=True,
        method="L-BFGS-B",
        options=solver_options,
        **options,
    )
    return -result.fun, initial_position + scales * result.x


def create_initial_transforms(
    density: LogDensityFunction,
    optima: Sequence[tuple[float, Array]],
    scales: Array,
    chain_count: int,
    compute_signature: Callable[[Array], Array] = np.asarray,
) -> list[AffineTransform]:
    """Return a transform per chain: one at each optimum of non-negligible mass, the others at that of maximum mass.

    Optima are duplicates if ``compute_signature``, which should be invariant to the model's symmetries, is
    approximately equal at them.
    """
    distinct_optima, distinct_signatures = [], list[Array]()
    max_log_density = max(log_density for log_density, _ in optima)
    for log_density, position in sorted(optima, key=lambda optimum: -optimum[0]):
        candidate_signature = compute_signature(position)
        if log_density > max_log_density - _MAX_LOG_DENSITY_DEFICIT and all(
            np.linalg.norm(candidate_signature - other_signature)
            > _DUPLICATE_RELATIVE_DISTANCE * np.linalg.norm(candidate_signature)
            for other_signature in distinct_signatures
        ):
            distinct_optima.append((log_density, position))
            distinct_signatures.append(candidate_signature)
    tasks = [(density, *optimum, scales) for optimum in distinct_optima[:chain_count]]
    approximations = sorted(
        parallel.run_tasks(_compute_laplace_approximation, tasks, local=True),
        key=lambda approximation: -approximation[0],
    )
    transforms = [
        transform
        for log_mass, transform in approximations
        if log_mass > approximations[0][0] + np.log(_MIN_MASS_RATIO)
    ]
    return transforms[:1] * (chain_count - len(transforms)) + transforms


def _compute_laplace_approximation(
    density: LogDensityFunction, log_density: float, mode: Array, scales: Array
) -> tuple[float, AffineTransform]:
    """Return a mode's approximate log mass and its transform, whose std is at most ``scales`` in any direction."""
    if len(mode) > MAX_DENSE_PARAMETERS:
        return log_density, AffineTransform(mode, 0.1 * scales)
    hessian = np.empty((len(mode), len(mode)))
    for k, step in enumerate(np.diag(1e-3 * scales)):
        parallel.check_cancelled()
        hessian[k] = scales * (density(mode - step)[1] - density(mode + step)[1]) / 2e-3
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.T, posinf=0, neginf=0) / 2)
    stds = np.maximum(eigenvalues, 1.0) ** -0.5
    return log_density + np.log(stds).sum(), AffineTransform(
        mode, scales[:, None] * (eigenvectors * stds) @ eigenvectors.T
    )


def refine_transform(
    transform: AffineTransform, density: LogDensityFunction, u: Array
) -> tuple[AffineTransform, Array]:
    """Fit a transform to a chain's draws ``u``, and return it with the last draw's new coordinates.

    Its covariance is the geometric mean of that of the draws and the inverse of that of their gradients, which
    is exact for a Normal posterior however few the draws, as in nutpie's own adaptation.
    """
    if len(transform.offset) > _MAX_REFINED_PARAMETERS or len(u) < 50:
        return transform, u[-1]
    transformed_density, gradients = transform.transform_density(density), np.empty_like(u)
    for k, point in enumerate(u):
        parallel.check_cancelled()
        gradients[k] = transformed_density(point)[1]
    shrinkage = np.eye(u.shape[1]) * (5 + 0.1 * u.shape[1]) / len(u)
    draw_covariance, gradient_covariance = (np.cov(values.T) + shrinkage for values in (u, gradients))
    gradient_sqrt = _compute_matrix_power(gradient_covariance, 0.5)
    gradient_inverse_sqrt = _compute_matrix_power(gradient_covariance, -0.5)
    correction = _compute_matrix_power(
        gradient_inverse_sqrt
        @ _compute_matrix_power(gradient_sqrt @ draw_covariance @ gradient_sqrt, 0.5)
        @ gradient_inverse_sqrt,
        0.5,
    )
    return AffineTransform(
        transform.compute_positions(u[-1]), transform.cholesky_factor @ correction
    ), np.zeros(u.shape[1])


def _compute_matrix_power(matrix: Array, exponent: float) -> Array:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * np.maximum(eigenvalues, 1e-12) ** exponent) @ eigenvectors.T


class PreconditionedChains:
    """Resumable NUTS chains, each with its own `AffineTransform`."""

    def __init__(
        self,
        density: LogDensityFunction,
        transforms: list[AffineTransform],
        rng: np.random.Generator,
        **settings: Any,
    ) -> None:
        self.density, self.transforms, self.rng, self.settings = density, transforms, rng, settings
        self.states = [rng.normal(0, 0.3, len(transform.offset)) for transform in transforms]

    def refine_transforms(self, step_count: int) -> None:
        """Run ``step_count`` pilot steps, and fit each chain's transform to its draws."""
        draws = self._run_chains(step_count - step_count // 3, step_count // 3)[0]
        refinements = [
            refine_transform(transform, self.density, u)
            for transform, u in zip(self.transforms, draws, strict=True)
        ]
        self.transforms, self.states = map(list, zip(*refinements, strict=True))

    def sample(self, draws: int, tune: int) -> tuple[Array, xr.Dataset]:
        """Continue, and return (chain, draw, position) with the sampler's statistics."""
        coordinates, statistics = self._run_chains(draws, tune)
        return np.array(
            [
                transform.compute_positions(u)
                for transform, u in zip(self.transforms, coordinates, strict=True)
            ]
        ), statistics

    def _run_chains(self, draws: int, tune: int) -> tuple[Array, xr.Dataset]:
        from .nuts import sample_density

        seeds = self.rng.integers(2**62, size=len(self.transforms)).tolist()
        coordinates, statistics = sample_density(
            self.density, self.states, seeds, draws, tune, transforms=self.transforms, **self.settings
        )
        self.states = list(coordinates[:, -1].copy())
        return coordinates, statistics
