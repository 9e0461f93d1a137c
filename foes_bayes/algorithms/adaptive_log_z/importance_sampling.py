"""Adaptive importance sampling of a low-dimensional density that is cheap in batches and may have phase boundaries.

At a phase boundary the log density falls by thousands of nats within a short step, so gradient methods fail.
Proposals that are independent of the current point lose only the points beyond the boundary.

The proposal is a t mixture adapted by EM, as in mixture population Monte Carlo (Cappe et al., 2008), with a
defensive component (Hesterberg, 1995). Resampling follows a space-filling curve (Gerber, Chopin and Whiteley,
2019), here the Z-order curve. The independence sampler is that of Tierney (1994).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...core.arrays import Array
from ..resampling import resample_systematic

#: Returns the log density at rows of points, and any details to be kept with them.
type LogDensityFunction = Callable[[Array], tuple[Array, Any]]

#: The wide component's weight: larger bounds the importance weights more tightly, but wastes more points.
_DEFENSIVE_WEIGHT = 0.08

#: Divided by sqrt(dimension): a wider component covers more tail, but wastes more points.
_DEFENSIVE_INFLATION = 4
#: Relative increase of the diagonal that keeps a nearly singular covariance positive definite.
_CHOLESKY_JITTER = 1e-13
#: Fewer give heavier tails and safer weights, but lower efficiency on a Normal target.
_BASE_DEGREES_OF_FREEDOM = 8.0
#: The efficiency lost to heavy tails grows with the dimension, which this offsets.
_DEGREES_OF_FREEDOM_PER_DIMENSION = 2
#: Polynomial tails that bound the weights, while the variance stays finite.
_DEFENSIVE_DEGREES_OF_FREEDOM = 4.0
#: Prior points beyond the dimension: enough for a full-rank covariance, few enough to add little bias.
_EXTRA_PSEUDOCOUNT = 2
#: The weights correct an imperfect proposal, so EM need not converge.
_EM_ITERATIONS = 12
#: Avoids division by zero along a degenerate axis.
_MIN_VARIANCE = 1e-300
#: Principal axes in the Z-order key: more would leave too few bits for each.
_MAX_CURVE_AXES = 20
#: Finer cells would add passes over the sample and hardly improve the stratification.
_MAX_BITS_PER_AXIS = 8
#: The Z-order key must fit in a signed 64-bit integer.
_KEY_BITS = 60
#: ESS needed to fit a covariance: more is stabler, but forces more tempering steps.
_MIN_ESS_PER_DIMENSION = 8
#: The part of that ESS that is needed in any dimension.
_BASE_MIN_ESS = 40
#: Bounds the cost on a target that the mixture cannot fit.
_MAX_ADAPTATION_STEPS = 40
#: Divides the covariance if few points are feasible: larger is faster, but can overshoot.
_BASE_SHRINKAGE = 4
#: Divided by sqrt(dimension): the same change in volume needs more shrinkage in few dimensions.
_LOW_DIMENSION_SHRINKAGE = 16
#: Keeps the required ESS attainable without flattening the weights completely.
_MAX_REQUIRED_ESS_FRACTION = 0.7
#: Backtracking factor of the weights' exponent: nearer 1 tempers less, but takes more trials.
_TEMPERING_FACTOR = 0.6
#: A smaller ratio to the best efficiency so far counts as a stall rather than progress.
_MIN_EFFICIENCY_GAIN = 1.25
#: ESS per component and dimension, beyond one per covariance entry: limits overfitting.
_COMPONENT_ESS_PER_DIMENSION = 10
#: The part of a component's ESS that is needed in any dimension.
_BASE_COMPONENT_ESS = 20
#: More components fit skewed targets better, but each adds to the cost of every density.
_MAX_COMPONENTS = 5
#: Above this, the possible gain does not repay another adaptation step.
_SUFFICIENT_EFFICIENCY = 0.4


@dataclass(frozen=True)
class StudentTMixture:
    """A mixture of multivariate t distributions, given by Cholesky factors."""

    weights: Array
    means: Array
    cholesky_factors: Array
    degrees_of_freedom: Array

    @classmethod
    def from_normal_mixture(
        cls, component_weights: Array, means: Array, covariances: Array
    ) -> StudentTMixture:
        """Approximate a mixture of Normals, with heavier tails and one wide component that bounds the weights."""
        dimension, mean = means.shape[1], component_weights @ means
        total_covariance = np.tensordot(component_weights, covariances, 1) + (
            means - mean
        ).T * component_weights @ (means - mean)
        scales = np.concatenate(
            [covariances, total_covariance[None] * (1 + _DEFENSIVE_INFLATION / math.sqrt(dimension))]
        )
        return cls(
            np.append(component_weights * (1 - _DEFENSIVE_WEIGHT), _DEFENSIVE_WEIGHT),
            np.vstack([means, mean]),
            np.linalg.cholesky(scales * (1 + _CHOLESKY_JITTER * np.eye(dimension))),
            np.append(
                np.full(
                    len(component_weights),
                    _BASE_DEGREES_OF_FREEDOM + _DEGREES_OF_FREEDOM_PER_DIMENSION * dimension,
                ),
                _DEFENSIVE_DEGREES_OF_FREEDOM,
            ),
        )

    @classmethod
    def from_normal(cls, mean: Array, covariance: Array) -> StudentTMixture:
        """Approximate one Normal distribution."""
        return cls.from_normal_mixture(np.ones(1), mean[None], covariance[None])

    @classmethod
    def from_weighted_sample(
        cls, points: Array, weights: Array, component_count: int, rng: np.random.Generator
    ) -> StudentTMixture:
        """Fit to a weighted sample by expectation-maximisation."""
        dimension, mean = points.shape[1], weights @ points
        total_covariance = (points - mean).T * weights @ (points - mean)
        if component_count == 1:
            return cls.from_normal(mean, total_covariance)
        means = points[resample_indices(weights, component_count, rng)]
        mixture = cls.from_normal_mixture(
            np.full(component_count, 1 / component_count),
            means,
            np.array([total_covariance] * component_count),
        )
        pseudocount = (dimension + _EXTRA_PSEUDOCOUNT) * (
            weights @ weights
        )  # keeps a component from collapsing on a few points
        for _ in range(_EM_ITERATIONS):
            responsibilities = (
                special.softmax(mixture._compute_component_log_densities(points)[:-1], axis=0) * weights
            )
            component_weights = responsibilities.sum(axis=1) + pseudocount
            means = (responsibilities @ points + pseudocount * mean) / component_weights[:, None]
            scatter = np.array(
                [
                    (points - component_mean).T * point_weights @ (points - component_mean)
                    for component_mean, point_weights in zip(means, responsibilities, strict=True)
                ]
            )
            covariances = (scatter + pseudocount * total_covariance) / component_weights[:, None, None]
            mixture = cls.from_normal_mixture(component_weights / component_weights.sum(), means, covariances)
        return mixture

    def draw_points(self, point_count: int, rng: np.random.Generator) -> Array:
        """Draw points."""
        component_indices = rng.choice(len(self.weights), point_count, p=self.weights)
        points = rng.standard_normal((point_count, self.means.shape[1]))
        points *= np.sqrt(
            self.degrees_of_freedom[component_indices]
            / rng.chisquare(self.degrees_of_freedom[component_indices])
        )[:, None]
        for k, (mean, cholesky_factor) in enumerate(zip(self.means, self.cholesky_factors, strict=True)):
            points[component_indices == k] = points[component_indices == k] @ cholesky_factor.T + mean
        return points

    def _compute_component_log_densities(self, points: Array) -> Array:
        dimension, log_densities = points.shape[1], []
        for weight, mean, cholesky_factor, nu in zip(
            self.weights, self.means, self.cholesky_factors, self.degrees_of_freedom, strict=True
        ):
            whitened_points = (points - mean) @ np.linalg.inv(cholesky_factor).T
            log_constant = (
                math.lgamma((nu + dimension) / 2)
                - math.lgamma(nu / 2)
                - dimension / 2 * math.log(nu * math.pi)
            )
            log_constant += math.log(weight) - np.log(np.diag(cholesky_factor)).sum()
            log_densities.append(
                log_constant
                - (nu + dimension)
                / 2
                * np.log1p(np.einsum("ij,ij->i", whitened_points, whitened_points) / nu)
            )
        return np.array(log_densities)

    def compute_log_density(self, points: Array) -> Array:
        """Return the normalised log density at each point."""
        return np.logaddexp.reduce(self._compute_component_log_densities(points), axis=0)


class ImportanceSample(NamedTuple):
    """An importance sample."""

    points: Array
    log_target: Array
    details: Any
    log_proposal: Array

    @classmethod
    def from_proposal(
        cls, target: LogDensityFunction, proposal: StudentTMixture, point_count: int, rng: np.random.Generator
    ) -> ImportanceSample:
        """Draw from the proposal and evaluate the target."""
        points = proposal.draw_points(point_count, rng)
        return cls(points, *target(points), proposal.compute_log_density(points))

    def compute_weights(self, power: float = 1.0) -> Array:
        """Return normalised weights for the target raised to a power."""
        return special.softmax(power * self.log_target - self.log_proposal)

    @property
    def efficiency(self) -> float:
        """The effective sample size per point."""
        return float(1 / np.square(self.compute_weights()).sum() / len(self.points))

    def resample_stratified(self, point_count: int, rng: np.random.Generator) -> Array:
        """Choose indices by their weights, spread evenly over the target, and return them in random order.

        Systematic resampling along a space-filling curve adds far less noise than independent choices would.
        """
        weights, dimension = self.compute_weights(), self.points.shape[1]
        centred_points = self.points - weights @ self.points
        variances, eigenvectors = np.linalg.eigh(centred_points.T * weights @ centred_points)
        whitened_points = (
            centred_points
            @ (eigenvectors / np.sqrt(np.maximum(variances, _MIN_VARIANCE)))[:, -_MAX_CURVE_AXES:]
        )
        bits_per_axis = min(_MAX_BITS_PER_AXIS, _KEY_BITS // min(dimension, _MAX_CURVE_AXES))
        keys = np.zeros(len(whitened_points), dtype=np.int64)
        cells = np.minimum(special.expit(whitened_points) * 2**bits_per_axis, 2**bits_per_axis - 1).astype(
            np.int64
        )
        for bit in reversed(range(bits_per_axis)):
            for column in cells.T:
                keys = keys << 1 | column >> bit & 1
        order = np.argsort(keys)
        return rng.permutation(order[resample_systematic(weights[order], point_count, rng.random())])

    def estimate_log_integral(self) -> tuple[float, float]:
        """Return the log of the target's integral, and its standard error."""
        point_count = len(self.points)
        log_integral = special.logsumexp(self.log_target - self.log_proposal) - math.log(point_count)
        return float(log_integral), math.sqrt(max(1 / self.efficiency - 1, 0) / point_count)


def resample_indices(weights: Array, point_count: int, rng: np.random.Generator) -> Array:
    """Draw indices by ``weights`` without replacement, and repeat them if too few have a positive weight."""
    candidate_indices = np.flatnonzero(weights > 0)
    order = np.argsort(
        np.log(rng.exponential(size=len(candidate_indices))) - np.log(weights[candidate_indices])
    )
    return np.resize(candidate_indices[order], point_count)


def adapt_proposal(
    target: LogDensityFunction, proposal: StudentTMixture, point_count: int, rng: np.random.Generator
) -> tuple[ImportanceSample, StudentTMixture]:
    """Adapt ``proposal`` to ``target``. Return the last importance sample, and the proposal fitted to it."""
    dimension = proposal.means.shape[1]
    min_ess = _MIN_ESS_PER_DIMENSION * dimension + _BASE_MIN_ESS
    max_efficiency = 0.0
    component_count = max(1, len(proposal.weights) - 1)
    for _ in range(_MAX_ADAPTATION_STEPS):
        sample = ImportanceSample.from_proposal(target, proposal, point_count, rng)
        is_feasible = np.isfinite(sample.log_target)
        if is_feasible.sum() < min_ess:  # the target's support is far narrower than the proposal
            centre = (
                sample.points[is_feasible].mean(axis=0)
                if is_feasible.any()
                else proposal.weights @ proposal.means
            )
            proposal = StudentTMixture.from_normal(
                centre,
                proposal.cholesky_factors[-1]
                @ proposal.cholesky_factors[-1].T
                / (_BASE_SHRINKAGE + _LOW_DIMENSION_SHRINKAGE / dimension**0.5),
            )
            continue
        log_weights, power = (sample.log_target - sample.log_proposal)[is_feasible], 1.0
        while 1 / np.square(weights := special.softmax(power * log_weights)).sum() < min(
            min_ess, _MAX_REQUIRED_ESS_FRACTION * is_feasible.sum()
        ):
            power *= _TEMPERING_FACTOR
        efficiency, has_converged = sample.efficiency, False
        if power == 1:
            has_stalled = efficiency < _MIN_EFFICIENCY_GAIN * max_efficiency
            max_efficiency = max(max_efficiency, efficiency)
            max_component_count = int(
                np.clip(
                    efficiency
                    * point_count
                    // (
                        dimension * dimension + _COMPONENT_ESS_PER_DIMENSION * dimension + _BASE_COMPONENT_ESS
                    ),
                    1,
                    _MAX_COMPONENTS,
                )
            )
            has_converged = efficiency > _SUFFICIENT_EFFICIENCY or (
                has_stalled and component_count >= max_component_count
            )
            component_count = min(max_component_count, _MAX_COMPONENTS if has_stalled else component_count)
        proposal = StudentTMixture.from_weighted_sample(
            sample.points[is_feasible], weights, component_count if power == 1 else 1, rng
        )
        if has_converged:
            break
    return sample, proposal


def run_independence_chain(
    sample: ImportanceSample, thinning: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Run Metropolis-Hastings through a sample of proposals.

    Returns the index of the state after every ``thinning`` of them, and the acceptance rate in each interval.
    """
    log_weights = (sample.log_target - sample.log_proposal).tolist()
    exponential_draws = rng.exponential(size=len(log_weights)).tolist()
    current_index, states = int(np.argmax(np.isfinite(sample.log_target))), []
    for index, (log_weight, exponential_draw) in enumerate(zip(log_weights, exponential_draws, strict=True)):
        if log_weight + exponential_draw > log_weights[current_index]:
            current_index = index
        states.append(current_index)
    is_accepted = np.equal(states, np.arange(len(states)))
    return np.array(states[thinning - 1 :: thinning]), is_accepted.reshape(-1, thinning).mean(axis=1)
