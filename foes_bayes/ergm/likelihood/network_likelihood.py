"""One network of a hierarchical model: its estimated likelihood, and a Gaussian site that guides importance sampling.

The site is fitted by expectation propagation (Minka, 2001).
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...algorithms.adaptive_log_z.accuracy import MIN_ESS, AccuracyAssessment
from ...algorithms.adaptive_log_z.adaptive_estimator import AdaptiveLikelihoodEstimator
from ...algorithms.adaptive_log_z.likelihood import Likelihood, NormalParameterPrior
from ...algorithms.adaptive_log_z.normaliser import Normaliser
from ...core.arrays import Array
from ...core.errors import AccuracyError

_INITIAL_TARGET_ERROR = 0.08
_MATCHING_POINT_COUNT = 1500
_MATCHING_STD = 1.2
_PROPOSAL_STD = 1.05


class GaussianSite(NamedTuple):
    """The approximation ``slope @ theta - theta @ precision @ theta / 2`` for a log likelihood."""

    slope: Array
    precision: Array

    def __call__(self, thetas: Array) -> Array:
        """Evaluate at each row."""
        return thetas @ self.slope - np.einsum("ij,ij->i", thetas @ self.precision, thetas) / 2

    def compute_conditional(self, means: Array, cholesky_factors: Array) -> tuple[Array, Array]:
        """For each draw of the population, return the conditional mean of ``u`` and a factor of its covariance.

        The network's coefficients are ``mean + cholesky_factor @ u``, where ``u`` has a standard Normal
        prior.
        """
        precisions = (
            np.eye(cholesky_factors.shape[2]) + cholesky_factors.mT @ self.precision @ cholesky_factors
        )
        covariance_factors = np.linalg.inv(np.linalg.cholesky(precisions)).mT
        gradients = cholesky_factors.mT @ (self.slope - means @ self.precision)[..., None]
        return (covariance_factors @ (covariance_factors.mT @ gradients))[..., 0], covariance_factors

    def compute_moments(self, means: Array, cholesky_factors: Array) -> tuple[Array, Array]:
        """Return the mean and covariance of the coefficients, over draws of the population."""
        conditional_means, covariance_factors = self.compute_conditional(means, cholesky_factors)
        thetas = means + (cholesky_factors @ conditional_means[..., None])[..., 0]
        conditional_factors = cholesky_factors @ covariance_factors
        return thetas.mean(axis=0), np.atleast_2d(np.cov(thetas.T)) + (
            conditional_factors @ conditional_factors.mT
        ).mean(axis=0)


class MarginalLikelihoodEstimate(NamedTuple):
    """For each draw of a population: an unbiased estimate of a network's likelihood, and its coefficients."""

    log_likelihood: Array
    thetas: Array
    ess: Array


class NetworkLikelihood:
    """A network's likelihood and its site. Methods that simulate return ``self``, so that they can run in a worker."""

    def __init__(
        self, likelihood: Likelihood, site: GaussianSite, rng: np.random.Generator, budget: float
    ) -> None:
        self.likelihood, self.site, self.rng, self.budget = likelihood, site, rng, budget
        self.has_changed = False
        self.estimator: AdaptiveLikelihoodEstimator

    def fit_likelihood(self, mean: Array, covariance: Array) -> Self:
        """Simulate around the posterior under an approximate Normal prior, and fit the site there."""
        prior = NormalParameterPrior(mean, np.linalg.inv(covariance))
        try:
            self._restart_estimator(prior)
        except AccuracyError:
            # Retry once: among many networks, a random poor phase split is likely, whereas a real failure
            # recurs.
            if self.estimator.budget.remaining <= 0:
                raise
            self._restart_estimator(prior)
        thetas = self.estimator.sample_posterior(500, 1).positions[0]
        mean, precision = thetas.mean(axis=0), np.linalg.inv(np.atleast_2d(np.cov(thetas.T)))
        self.site = GaussianSite(precision @ mean - prior.precision @ prior.mean, precision - prior.precision)
        return self.match_moments(mean, np.linalg.inv(precision))

    def match_moments(self, mean: Array, covariance: Array, damping: float = 1.0) -> Self:
        """Take a step of expectation propagation, given the coefficients' moments under the present sites."""
        cholesky_factor = np.linalg.cholesky(covariance)
        normal_draws = _MATCHING_STD * self.rng.standard_normal((_MATCHING_POINT_COUNT // 2, len(mean)))
        whitened_points = np.vstack([normal_draws, -normal_draws])
        thetas = mean + whitened_points @ cholesky_factor.T
        base_log_weights = np.square(whitened_points).sum(axis=1) * (_MATCHING_STD**-2 - 1) / 2
        site_residuals = np.maximum(self._compute_log_likelihood(thetas)[0] - self.site(thetas), -1e300)
        while (
            1 / np.square(special.softmax(base_log_weights + site_residuals)).sum() < 10 * len(mean) + 20
            and np.ptp(site_residuals) > 1
        ):
            site_residuals = np.maximum(site_residuals - site_residuals.max(), -1e3) / 2
        # The same points give the moments with and without the mismatch, so most of the noise cancels.
        site_parameters, tilted_parameters = (
            _compute_natural_parameters(whitened_points, special.softmax(weights))
            for weights in (base_log_weights, base_log_weights + site_residuals)
        )
        slope = cholesky_factor.T @ (self.site.slope - self.site.precision @ mean) + damping * (
            tilted_parameters[0] - site_parameters[0]
        )
        eigenvalues, eigenvectors = np.linalg.eigh(
            cholesky_factor.T @ self.site.precision @ cholesky_factor
            + damping * (tilted_parameters[1] - site_parameters[1])
        )
        inverse_factor = np.linalg.inv(cholesky_factor)
        precision = (
            inverse_factor.T @ (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T @ inverse_factor
        )
        self.site = GaussianSite(inverse_factor.T @ slope + precision @ mean, precision)
        return self

    def integrate_coefficients(
        self, means: Array, cholesky_factors: Array, point_count: int, seed: int
    ) -> MarginalLikelihoodEstimate:
        """Integrate with ``point_count`` antithetic points per draw, and select one point by its weight."""
        rng = np.random.default_rng(seed)
        (draw_count, parameter_count, random_effect_count) = cholesky_factors.shape
        if random_effect_count == 0:
            log_likelihood, ess = self._compute_log_likelihood(means)
            return MarginalLikelihoodEstimate(log_likelihood, means, ess)
        conditional_means, covariance_factors = self.site.compute_conditional(means, cholesky_factors)
        normal_draws = rng.standard_normal((draw_count, point_count // 2, random_effect_count))
        whitened_points = np.concatenate([normal_draws, -normal_draws], axis=1)
        u = conditional_means[:, None] + _PROPOSAL_STD * whitened_points @ covariance_factors.mT
        thetas = means[:, None] + u @ cholesky_factors.mT
        log_likelihood, ess = (
            array.reshape(draw_count, -1)
            for array in self._compute_log_likelihood(thetas.reshape(-1, parameter_count))
        )
        log_weights = log_likelihood + (np.square(whitened_points) - np.square(u)).sum(axis=2) / 2
        log_volume = np.log(_PROPOSAL_STD * covariance_factors.diagonal(axis1=1, axis2=2)).sum(
            axis=1
        ) - math.log(point_count)
        selected_indices = (
            np.arange(draw_count),
            np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1),
        )
        return MarginalLikelihoodEstimate(
            np.logaddexp.reduce(log_weights, axis=1) + log_volume,
            thetas[selected_indices],
            ess[selected_indices],
        )

    def refine_at_draws(self, thetas: Array) -> Self:
        """Search for phases at the posterior draws ``thetas``, and simulate there if they are not covered."""
        self.has_changed = not self.estimator.refine_at_draws(thetas)
        return self

    def add_coverage(self, thetas: Array) -> Self:
        """Add runs at ``thetas``, where the ESS is too low."""
        self.estimator.add_coverage(thetas)
        return self

    def assess_accuracy(self, thetas: Array) -> AccuracyAssessment:
        """Return the effect of the error in log Z on the mean of the posterior draws ``thetas``."""
        weights = np.full(len(thetas), 1 / len(thetas))
        return AccuracyAssessment.from_evaluation(
            self.likelihood, thetas, weights, self.likelihood.evaluate(thetas), self.rng
        )

    def reduce_error(self, thetas: Array, factor: float) -> Self:
        """Simulate enough to multiply the reducible error at ``thetas`` by about ``factor``."""
        assessment = self.assess_accuracy(thetas)
        if assessment.reducible_errors.max() > 0:
            assessment.reduce_error(
                factor * assessment.reducible_errors.max(),
                assessment.weights,
                self.estimator.budget,
                self.rng,
            )
        return self

    def _restart_estimator(self, prior: NormalParameterPrior) -> None:
        previous_likelihood = self.likelihood
        terms = [
            (multiplicity, Normaliser(normaliser.simulator, normaliser.table))
            for multiplicity, normaliser in previous_likelihood.terms
        ]
        self.likelihood = Likelihood(previous_likelihood.observed, terms, previous_likelihood.names)
        self.estimator = AdaptiveLikelihoodEstimator(
            self.likelihood, prior, self.rng, _INITIAL_TARGET_ERROR, self.budget
        )
        self.estimator.fit_likelihood()

    def _compute_log_likelihood(self, thetas: Array) -> tuple[Array, Array]:
        # At low ESS, log Z is underestimated, so truncate there. Draws near the truncation trigger more
        # simulation.
        evaluation = self.likelihood.evaluate(thetas)
        return np.where(
            (evaluation.ess >= MIN_ESS / 3) & ~np.isnan(evaluation.log_likelihood),
            evaluation.log_likelihood,
            -np.inf,
        ), evaluation.ess


def _compute_natural_parameters(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the slope and precision of the Normal distribution with a weighted sample's moments."""
    mean = weights @ points
    precision = np.linalg.inv((points - mean).T * weights @ (points - mean))
    return precision @ mean, precision
