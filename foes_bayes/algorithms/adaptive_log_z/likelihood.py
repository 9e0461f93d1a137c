"""A likelihood made of normalisers, and a prior on its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from .normaliser import LogZEvaluation, Normaliser

#: In prior standard deviations: balances truncation and rounding error in a central difference.
_FINITE_DIFFERENCE_STEP = 1e-5


class LikelihoodEvaluation(NamedTuple):
    """The log likelihood at some points, its effective sample size, and each normaliser's evaluation."""

    log_likelihood: Array
    ess: Array
    terms: list[LogZEvaluation]


class Likelihood:
    """``log L = eta @ observed - sum(count * log Z)`` over pairs of a count and a normaliser.

    Independent observations of one family are one term with their number as its count. Missing data add
    a second term with the count -1, which sums over the completions, and ``observed`` is then zero.
    All terms share their parameters, whose ``names`` appear in messages and which are at least ``lower_bounds``.
    """

    def __init__(
        self,
        observed: Array,
        terms: Sequence[tuple[float, Normaliser]],
        names: Sequence[str],
        lower_bounds: Array | None = None,
    ) -> None:
        self.observed, self.terms, self.names = observed, list(terms), list(names)
        self.lower_bounds = np.full(len(names), -np.inf) if lower_bounds is None else lower_bounds
        self.simulator = self.terms[0][1].simulator

    @property
    def is_exact(self) -> bool:
        """Whether every normaliser has an exact table."""
        return all(normaliser.table for _, normaliser in self.terms)

    def evaluate(self, theta: Array) -> LikelihoodEvaluation:
        """Evaluate at each row of parameters."""
        is_feasible, theta = (theta >= self.lower_bounds).all(axis=1), np.maximum(theta, self.lower_bounds)
        terms = [normaliser.evaluate(theta) for _, normaliser in self.terms]
        log_likelihood = self.simulator.compute_natural_parameters(theta) @ self.observed
        for (multiplicity, _), log_z_evaluation in zip(self.terms, terms, strict=True):
            log_likelihood -= multiplicity * log_z_evaluation.log_z
        ess = np.min([log_z_evaluation.ess for log_z_evaluation in terms], axis=0)
        return LikelihoodEvaluation(np.where(is_feasible, log_likelihood, -np.inf), ess, terms)

    def compute_value_and_gradient(self, theta: Array) -> tuple[float, Array, float]:
        """Return the log likelihood at one point, its gradient and its effective sample size."""
        evaluation, theta = self.evaluate(theta[None]), np.maximum(theta, self.lower_bounds)
        gradient = self.observed @ self.simulator.compute_jacobian(theta)
        for (multiplicity, normaliser), log_z_evaluation in zip(self.terms, evaluation.terms, strict=True):
            gradient -= multiplicity * normaliser.compute_gradient(theta, log_z_evaluation)
        return float(evaluation.log_likelihood[0]), gradient, float(evaluation.ess[0])


class ParameterPrior(ABC):
    """A prior on unconstrained *positions*, which determine the parameters. Methods take rows of positions."""

    #: The mean and precision matrix of a Normal distribution that resembles the prior.
    mean: Array
    precision: Array

    @abstractmethod
    def compute_log_prior(self, positions: Array) -> Array:
        """Return the normalised log density."""

    def compute_theta(self, positions: Array) -> Array:
        """Return the parameters."""
        return positions

    def compute_derivatives(self, position: Array) -> tuple[Array, Array, Array]:
        """Return one position's parameters, their Jacobian, and the gradient of the log prior."""
        step_sizes, dimension = _FINITE_DIFFERENCE_STEP / np.sqrt(np.diag(self.precision)), len(position)
        positions = np.vstack([position, position + np.diag(step_sizes), position - np.diag(step_sizes)])
        thetas, log_priors = self.compute_theta(positions), self.compute_log_prior(positions)
        with np.errstate(invalid="ignore"):
            gradient = np.nan_to_num(
                (log_priors[1 : dimension + 1] - log_priors[dimension + 1 :]) / (2 * step_sizes),
                posinf=0,
                neginf=0,
            )
        return thetas[0], (thetas[1 : dimension + 1] - thetas[dimension + 1 :]).T / (2 * step_sizes), gradient


class NormalParameterPrior(ParameterPrior):
    """A multivariate Normal prior on the parameters themselves."""

    def __init__(self, mean: Array, precision: Array) -> None:
        self.mean, self.precision = mean, precision
        self._log_normalising_constant = np.linalg.slogdet(precision / (2 * np.pi))[1] / 2

    def compute_log_prior(self, positions: Array) -> Array:
        """Return the normalised log density."""
        shift = positions - self.mean
        return self._log_normalising_constant - np.einsum("ij,ij->i", shift @ self.precision, shift) / 2
