"""The maximum likelihood estimate of a graph model, by Monte Carlo (Geyer and Thompson, 1992)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.adaptive_estimator import DEFAULT_BUDGET, AdaptiveLikelihoodEstimator
from ...algorithms.adaptive_log_z.importance_sampling import adapt_proposal
from ...algorithms.adaptive_log_z.likelihood import Likelihood, NormalParameterPrior
from ...algorithms.optimization.newton import Derivatives, maximize_newton
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import AccuracyError, InputError, format_items
from ...core.parallel import Seed
from ...core.progress import enable_progress
from ..distributions.design import Design
from ..distributions.statistic_ranges import compute_prior_scales
from .identification import find_identification_problems
from .normaliser import build_graph_likelihood

if TYPE_CHECKING:
    import pandas as pd

#: A weak prior, in log odds per typical change statistic, which only keeps the simulations bounded.
_PRIOR_LOG_ODDS_STD = 20.0
_INFLUENCE_STEP = 0.02  # in conditional sds: long enough for single precision
_CURVATURE_STEP = 2e-4  # in posterior sds: short even near a phase boundary


class _PhaseBoundary(NamedTuple):
    """Where the maximum lies on a bound of log Z: a point on the simulated side, and the gradient of its weight."""

    inner_theta: Array
    weight_gradient: Array


@dataclass(frozen=True)
class _LikelihoodDerivatives(Derivatives):
    """Also holds the log likelihood, and the unregularized information along the posterior's axes."""

    log_likelihood: float
    curvature: Array


def mcmle(
    formula: str,
    graph: Any,
    *,
    accuracy: float | None = None,
    budget: float = DEFAULT_BUDGET,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Return the maximum likelihood estimates and their standard errors, by R's coefficient names.

    The likelihood is that of `ERGMModel`, summed over all phases, so a degenerate model gets its true estimate,
    which lies where two phases balance. ``accuracy`` and ``budget`` are as in its ``fit``; other options are
    those of `ERGM`.

    Returns
    -------
    pandas.DataFrame
        ``estimate``, ``standard_error`` from the Fisher information, and ``monte_carlo_error``. ``attrs`` holds
        the ``covariance``, the ``log_likelihood`` and its ``log_likelihood_error``.
    """
    import pandas as pd

    design = Design(formula, graph, **options)
    if not design.parameter_names:
        raise InputError("Every term is an offset, so there is nothing to estimate.")
    if problems := find_identification_problems(design):
        raise InputError(
            f"There is no maximum likelihood estimate. {problems[0]} ERGMModel can still be fitted."
        )
    names, (_, _, basis) = design.parameter_names, compute_prior_scales(design)
    likelihood = build_graph_likelihood(design)
    # The prior only keeps the simulations in bounds. It plays no part in the maximisation.
    abs_change_statistics = np.abs(
        likelihood.simulator.change_statistics @ design.compute_jacobian(np.full(len(names), 0.5))
    )
    prior_std = _PRIOR_LOG_ODDS_STD / np.where(
        abs_change_statistics.any(axis=0),
        abs_change_statistics.sum(axis=0) / np.maximum((abs_change_statistics > 0).sum(axis=0), 1),
        1,
    )
    prior_std[np.isfinite(likelihood.lower_bounds)] = 2.0
    inverse_basis = np.eye(len(names)) if basis is None else np.linalg.inv(basis)
    prior = NormalParameterPrior(
        np.zeros(len(names)), inverse_basis.T / prior_std**2 @ inverse_basis / (1 if basis is None else 25)
    )
    estimator = AdaptiveLikelihoodEstimator(
        likelihood, prior, parallel.create_generator(random_seed), accuracy, budget
    )
    with parallel.workers(cores, client), enable_progress(progressbar):
        estimator.fit_likelihood()
        log_likelihood_error = estimator.refine_log_z_offset(0.3)
    theta, information, log_likelihood, boundary = _maximise_likelihood(estimator)
    if (eigendecomposition := np.linalg.eigh(information * np.outer(prior_std, prior_std)))[0][0] < 1:
        flat_terms = [
            name
            for name, loading in zip(names, eigendecomposition[1][:, 0], strict=True)
            if abs(loading) > 0.2
        ]
        raise InputError(
            f"There is no maximum likelihood estimate: the likelihood is flat or keeps rising along "
            f"{format_items(flat_terms)}. ERGMModel can still be fitted."
        )
    if likelihood.evaluate(theta[None]).ess[0] < MIN_ESS:
        term = names[likelihood.simulator.least_stable_index]
        raise AccuracyError(
            f"The maximum lies outside the simulated region. {term!r} is the least stable term.", theta
        )
    covariance = np.linalg.inv(information)
    monte_carlo_error = _compute_monte_carlo_error(likelihood, theta, information, boundary)
    columns = {
        "estimate": theta,
        "standard_error": np.sqrt(np.diag(covariance)),
        "monte_carlo_error": monte_carlo_error,
    }
    table = pd.DataFrame(columns, pd.Index(names, name="term"))
    table.attrs = {
        "covariance": covariance.tolist(),
        "log_likelihood": log_likelihood,
        "log_likelihood_error": log_likelihood_error,
    }
    return table


def _compute_monte_carlo_error(
    likelihood: Likelihood, theta: Array, information: Array, boundary: _PhaseBoundary | None
) -> Array:
    """Propagate the simulation noise in the gradient of log Z to the estimate, by the delta method.

    Only ``theta`` itself matters. A phase that dominates a fraction of a standard error away, but has no weight at
    ``theta``, does not move the estimate however poorly it is known.
    """
    simulator, covariance = likelihood.simulator, np.linalg.inv(information)
    theta = theta if boundary is None else boundary.inner_theta
    steps = _INFLUENCE_STEP / np.sqrt(np.diag(information))
    points = np.vstack([theta, theta + np.diag(steps)])
    etas = simulator.compute_natural_parameters(points)
    jacobian = simulator.compute_jacobian(theta)
    variance = np.zeros(len(theta))
    for multiplicity, normaliser in likelihood.terms:
        log_z_evaluation = normaliser.evaluate(theta[None])
        gradient = normaliser.compute_gradient(theta, log_z_evaluation)
        for phase, weight in zip(normaliser.phases, log_z_evaluation.phase_probabilities[:, 0], strict=True):
            if weight < 1e-12:
                continue
            weight_gradient = weight * (phase.estimator.compute_gradient(theta, etas[0], jacobian) - gradient)
            if boundary is not None and normaliser is likelihood.terms[0][1]:
                weight_gradient = weight_gradient + weight * boundary.weight_gradient
            # Each run, and the error in the phase's log mass, changes log Z by its effect times the phase's weight.
            influences = phase.compute_influence(points, etas)
            gradient_influences = weight * (influences[1:] - influences[0]) / steps[:, None] + np.outer(
                weight_gradient, influences[0]
            )
            shifts = (
                multiplicity
                * covariance
                @ np.column_stack([gradient_influences, weight_gradient * phase.log_mass_error])
            )
            variance += np.square(shifts).sum(axis=1)
            variance += (
                (multiplicity**2 * weight * phase.misfit_variance) ** 2 / len(theta) / 4 * np.diag(covariance)
            )
    return np.sqrt(variance)


def _maximise_likelihood(
    estimator: AdaptiveLikelihoodEstimator,
) -> tuple[Array, Array, float, _PhaseBoundary | None]:
    """Maximise by Newton's method from the best of some posterior draws.

    Returns the point, the information, the value, and the phase boundary on which the point lies, if any.
    """
    likelihood, cholesky_factor = estimator.likelihood, estimator.proposal.cholesky_factors[-1]
    proposal = estimator.proposal
    # Newton's method can stall on the ridge where two phases balance, so sampling comes close first.
    for power in (5.0, 30.0):

        def compute_tempered_log_density(points: Array, power: float = power) -> tuple[Array, Any]:
            evaluation = likelihood.evaluate(points)
            log_likelihood = evaluation.log_likelihood + estimator.prior.compute_log_prior(points) / power
            return np.where(evaluation.ess >= MIN_ESS / 2, power * log_likelihood, -np.inf), evaluation

        sample, proposal = adapt_proposal(
            compute_tempered_log_density, proposal, 300 + 60 * len(cholesky_factor), estimator.rng
        )
    inverse_factor = np.linalg.inv(cholesky_factor)

    def evaluate_objective(theta: Array) -> _LikelihoodDerivatives:
        log_likelihood, gradient, curvature = _compute_derivatives(likelihood, theta, cholesky_factor)
        eigenvalues, eigenvectors = np.linalg.eigh(curvature)
        factor = inverse_factor.T @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.01))
        # limit_step compares the values, so backtracking is disabled by a constant.
        return _LikelihoodDerivatives(
            0.0, gradient @ inverse_factor, factor @ factor.T, log_likelihood, curvature
        )

    def limit_step(theta: Array, step: Array, derivatives: _LikelihoodDerivatives) -> Array:
        # The best step length ends near a phase boundary, which the first improving one would keep crossing.
        steps = np.outer(0.6 ** np.arange(40), step)
        trial_evaluation = likelihood.evaluate(np.maximum(theta + steps, likelihood.lower_bounds))
        log_likelihoods = np.where(
            trial_evaluation.ess >= MIN_ESS / 2, trial_evaluation.log_likelihood, -np.inf
        )
        return steps[log_likelihoods.argmax()] * (log_likelihoods.max() > derivatives.log_likelihood)

    initial_theta = sample.points[np.argmax(sample.log_target)]
    result = maximize_newton(
        evaluate_objective,
        initial_theta,
        limit_step,
        tolerance=5e-11,
        max_iterations=50,
        lower=likelihood.lower_bounds,
    )
    theta = result.point
    log_likelihood = result.derivatives.log_likelihood
    curvature = result.derivatives.curvature
    inward_offset = 0.1 * (estimator.proposal.means[-1] - theta)
    outer_probabilities = likelihood.terms[0][1].evaluate((theta - inward_offset)[None]).phase_probabilities
    boundary = None
    if len(outer_probabilities) and not outer_probabilities.any():
        # At a bound the gradient is discontinuous. The bound's phase adds variance at the weight that makes
        # it zero.
        _, inner_gradient, curvature = _compute_derivatives(
            likelihood, theta + inward_offset, cholesky_factor
        )
        gradient_jump = (
            inner_gradient - likelihood.compute_value_and_gradient(theta - inward_offset)[1] @ cholesky_factor
        )
        weight = np.clip(inner_gradient @ gradient_jump / (gradient_jump @ gradient_jump), 0, 0.25)
        curvature = curvature + np.outer(gradient_jump, gradient_jump) * weight
        boundary = _PhaseBoundary(theta + inward_offset, -weight * gradient_jump @ inverse_factor)
    return theta, inverse_factor.T @ curvature @ inverse_factor, log_likelihood, boundary


def _compute_derivatives(
    likelihood: Likelihood, theta: Array, cholesky_factor: Array
) -> tuple[float, Array, Array]:
    """Return the log likelihood, and its gradient and information along the posterior's own axes."""
    log_likelihood, gradient, _ = likelihood.compute_value_and_gradient(theta)
    offset_gradients = [
        [
            likelihood.compute_value_and_gradient(theta + offset * axis)[1] @ cholesky_factor
            for axis in cholesky_factor.T
        ]
        for offset in (-_CURVATURE_STEP, _CURVATURE_STEP)
    ]
    curvature = np.subtract(offset_gradients[0], offset_gradients[1]) / (2 * _CURVATURE_STEP)
    return log_likelihood, gradient @ cholesky_factor, (curvature + curvature.T) / 2
