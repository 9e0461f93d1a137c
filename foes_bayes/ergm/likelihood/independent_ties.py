"""Ties that are independent given their covariates: their exact log Z, and the coefficients that give a mean."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ...algorithms.optimization.newton import Derivatives, maximize_newton
from ...core import parallel
from ...core.arrays import Array

_MAX_ITERATIONS = 200
_MAX_LOG_ODDS_STEP = 2.0


def match_mean(
    compute_moments: Callable[[Array], tuple[Array, Array]],
    mean: Array,
    origin: Array,
    ridge: Array,
    rows: Array,
    tolerance: float,
) -> Array:
    """Solve for coefficients by Newton's method, until less than ``tolerance`` nats are left to gain.

    ``compute_moments`` returns the statistics' mean and covariance. A slight ``ridge`` towards ``origin``
    keeps the answer
    finite when a statistic is at its extreme. Steps are limited by the log odds of ``rows``, since a full one can
    overshoot a rare class.
    """

    def evaluate_objective(eta: Array) -> Derivatives:
        fitted_mean, covariance = compute_moments(eta)
        return Derivatives(0.0, mean - fitted_mean - ridge * (eta - origin), covariance + np.diag(ridge))

    def limit_step(eta: Array, step: Array, derivatives: Derivatives) -> Array:
        return step / max(1.0, np.abs(rows @ step).max() / _MAX_LOG_ODDS_STEP)

    return maximize_newton(
        evaluate_objective, origin, limit_step, tolerance=tolerance, max_iterations=_MAX_ITERATIONS
    ).point


class IndependentTieTable:
    """The exact log Z of independent ties, from the distinct rows of their covariates."""

    def __init__(self, rows: Array, counts: Array) -> None:
        self.rows, self.counts = rows, counts

    def evaluate(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return log Z at each row, and an infinite effective sample size."""
        log_z, chunk_rows = np.empty(len(eta)), max(1, 2**16 // max(len(self.rows), 1))
        for start in range(0, len(eta), chunk_rows):
            parallel.check_cancelled()
            log_odds = eta[start : start + chunk_rows] @ self.rows.T
            log_z[start : start + chunk_rows] = (
                np.log1p(np.exp(-np.abs(log_odds))) + np.maximum(log_odds, 0)
            ) @ self.counts
        return log_z, np.full(len(eta), np.inf)

    def compute_gradient(self, theta: Array, eta: Array, jacobian: Array) -> Array:
        """Return the gradient of log Z in the parameters."""
        return self.counts * special.expit(self.rows @ eta) @ self.rows @ jacobian

    def compute_moments(self, eta: Array) -> tuple[Array, Array]:
        """Return the mean and covariance of the statistics."""
        probabilities = special.expit(self.rows @ eta)
        return self.counts * probabilities @ self.rows, self.rows.T * (
            self.counts * probabilities * (1 - probabilities)
        ) @ self.rows
