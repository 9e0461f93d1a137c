"""Surrogates for log Z, fitted to simulated means when there are too many parameters for MBAR.

The gradient of log Z is the mean of the statistics, so every run measures it. The regression is a quadratic
plus exponentials along the skewed directions, which is the exact form for rare counts. The runs' parameters
are drawn from the posterior, so the residual is uncorrelated with the parameters and their squares there, and
changes the posterior mean and covariance only at second order.

The quadratic is the lognormal approximation of Hummel, Hunter and Handcock (2012). The skewed directions come
from symmetric FastICA (Hyvarinen, 1999) with a skewness contrast.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from ...core import parallel
from ...core.arrays import Array
from .simulation import SimulationRun
from .simulator import ExponentialFamilySimulator

#: Two multiples that bracket each estimated rate, so that the regression can correct its error.
_RATE_MULTIPLIERS = np.array([0.7, 1.2])
#: An exponential with a lower rate is nearly collinear with the quadratic features.
_MIN_RATE = 0.3
#: Keeps long runs from dominating the pooled covariance, and bounds the cost of ICA.
_MAX_COVARIANCE_SAMPLES_PER_RUN = 48
#: Each direction that the regression may rotate adds one coefficient per parameter.
_MAX_ROTATED_DIRECTIONS = 12
#: Stabilizes the exponential features; a larger penalty would bias the fitted skewness.
_RIDGE_PENALTY = 0.05
#: Lowers the tangent planes, so that noise in a run's mean does not override a good fit.
_TANGENT_SLACK_NATS = 1.0
#: Caps the regression weight of a direction in which the statistics are nearly constant.
_MIN_VARIANCE = 0.01
#: The quadratic expansion is unreliable once a site's log odds change by more than this.
_MAX_LOG_ODDS_CHANGE = 3.0

#: Nominal ESS at the trust radius: equal to the threshold at which the assessment requests more runs.
_BOUNDARY_ESS = 10
#: Keeps the nominal ESS finite at the centre.
_MIN_RELATIVE_SQUARED_DISTANCE = 1e-3
#: Steep, so that extrapolation slightly beyond the trust radius is already rejected.
_ESS_DECAY_EXPONENT = 4
#: A posterior's squared distance averages 1 per parameter; the excess admits its tails.
_SQUARED_RADIUS_PER_PARAMETER = 2
#: Admits the relatively longer chi-squared tail in few dimensions.
_BASE_SQUARED_RADIUS = 10
#: Times sqrt(dimension), the scale of the divergence's fluctuations: retains typical runs at full weight.
_DIVERGENCE_MARGIN = 3
#: Normal mass outside the trust radius: smaller rejects fewer draws, but extrapolates further.
_TAIL_PROBABILITY = 1e-5
#: Places the outermost inlier run strictly inside the trust radius.
_SQUARED_RADIUS_MARGIN = 1.1
#: More distant runs have little weight, and must not extend the range of the exponentials.
_MAX_EXPONENTIAL_DIVERGENCE = 2
#: Interaction features are added only while this ratio holds, which limits overfitting.
_OBSERVATIONS_PER_COEFFICIENT = 5
#: Long runs have less noise but the same misfit, so their weight is capped.
_MAX_LENGTH_WEIGHT = 2
#: Bounds the memory of one block of the design matrix, and the interrupt latency.
_DESIGN_CHUNK_ELEMENTS = 2**20
#: Keeps the normal equations invertible if a feature vanishes at every run.
_DIAGONAL_JITTER = 1e-10
#: The two halves of a run are correlated, so their difference understates the noise.
_NOISE_INFLATION = 1.2
#: Avoids division by zero at the centre.
_MIN_SQUARED_RADIUS = 1e-12
#: Bounds the memory of the tangent-plane matrix while amortizing NumPy's call overhead.
_EVALUATION_CHUNK_ROWS = 512
#: Where a tangent overrides the fit: low enough to request runs, high enough to keep the density nonzero.
_TANGENT_ESS = 2.0
#: A smaller relative scale or eigenvalue is rounding error from constant or collinear statistics.
_RANK_TOLERANCE = 1e-9
#: The regression corrects the directions, so the fixed-point iteration need not converge.
_ICA_ITERATIONS = 10
#: A steeper exponential would be determined by the outermost run alone.
_MAX_RATE = 8


def _compute_nominal_ess(distance_squared: Array, radius_squared: float) -> Array:
    """Convert a distance to a nominal ESS, which is `_BOUNDARY_ESS` at the trust radius and then falls steeply."""
    return (
        _BOUNDARY_ESS
        / np.maximum(distance_squared / radius_squared, _MIN_RELATIVE_SQUARED_DISTANCE) ** _ESS_DECAY_EXPONENT
    )


class QuadraticSurrogate:
    """The second-order expansion of log Z around one run, used to choose the parameters of the first round."""

    def __init__(self, eta: Array, mean: Array, covariance: Array, change_statistics: Array) -> None:
        self.eta = eta
        self.mean = mean
        self.covariance = covariance
        self.change_statistics = change_statistics

    def evaluate(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return log Z and a nominal ESS at each row."""
        shift = eta - self.eta
        curvature = ((shift @ self.covariance) * shift).sum(axis=1)
        parameter_count = theta.shape[1]
        log_odds_change = np.abs(shift @ self.change_statistics.T).max(axis=1, initial=0)
        ess = np.minimum(
            _compute_nominal_ess(
                curvature, _SQUARED_RADIUS_PER_PARAMETER * parameter_count + _BASE_SQUARED_RADIUS
            ),
            _compute_nominal_ess(log_odds_change**2, _MAX_LOG_ODDS_CHANGE**2),
        )
        return shift @ self.mean + curvature / 2, ess

    def compute_gradient(self, theta: Array, eta: Array, jacobian: Array) -> Array:
        """Return the gradient of log Z in the parameters."""
        return (self.mean + self.covariance @ (eta - self.eta)) @ jacobian


class RegressionSurrogate:
    """The least-squares fit to the means of many runs.

    Attributes
    ----------
    misfit_variance
        The estimated variance, over the runs' parameters, of the approximation error in log Z.
    """

    def __init__(
        self, simulator: ExponentialFamilySimulator, runs: Sequence[SimulationRun], samples: Sequence[Array]
    ) -> None:
        thetas, etas = np.array([run.theta for run in runs]), np.array([run.eta for run in runs])
        run_count, parameter_count = thetas.shape
        means = np.array([sample.mean(axis=0) for sample in samples])
        # Downweight runs in the posterior's tails, which would distort the fit in its bulk. This symmetrized
        # KL divergence averages the number of parameters over a posterior.
        divergences = ((etas - np.median(etas, axis=0)) * (means - np.median(means, axis=0))).sum(axis=1)
        divergences /= max(np.median(divergences), parameter_count) + _DIVERGENCE_MARGIN * math.sqrt(
            parameter_count
        )
        is_inlier, outlier_weights = divergences < 1, 1 / np.maximum(divergences, 1) ** 2
        deviations = np.concatenate(
            [
                (samples[k] - means[k])[:_MAX_COVARIANCE_SAMPLES_PER_RUN]
                for k in range(run_count)
                if is_inlier[k]
            ]
        )
        covariance = deviations.T @ deviations / len(deviations)
        # The quadratic is in eta, so it captures the nonlinearity of a curved family.
        self._quadratic = QuadraticSurrogate(
            etas[is_inlier].mean(axis=0), means[is_inlier].mean(axis=0), covariance, etas[:0]
        )
        self._centre = thetas[is_inlier].mean(axis=0)
        cholesky_factor = np.linalg.cholesky(np.atleast_2d(np.cov(thetas[is_inlier].T)))
        self._whitening_matrix = np.linalg.inv(cholesky_factor).T
        points = (thetas - self._centre) @ self._whitening_matrix
        self._squared_trust_radius = max(
            special.chdtri(parameter_count, _TAIL_PROBABILITY),
            _SQUARED_RADIUS_MARGIN * (points[is_inlier] ** 2).sum(axis=1).max(),
        )
        self._pair_indices = np.triu_indices(parameter_count)
        self._rates, rotated_indices = _find_skewed_directions(
            deviations @ simulator.compute_jacobian(self._centre), cholesky_factor
        )
        self._offsets = (points[divergences < _MAX_EXPONENTIAL_DIVERGENCE] @ self._rates).max(axis=0)
        base_feature_count = parameter_count + len(self._pair_indices[0]) + len(self._offsets)
        self._rotated_indices = rotated_indices[
            : int(
                np.clip(
                    (run_count * parameter_count / _OBSERVATIONS_PER_COEFFICIENT - base_feature_count)
                    // parameter_count,
                    0,
                    _MAX_ROTATED_DIRECTIONS,
                )
            )
        ]

        jacobians = np.array([simulator.compute_jacobian(theta) for theta in thetas]) @ cholesky_factor
        mean_residuals = means - self._quadratic.mean - (etas - self._quadratic.eta) @ covariance
        sample_counts = np.array([len(sample) for sample in samples])
        weights = (
            np.sqrt(np.minimum(sample_counts / np.median(sample_counts), _MAX_LENGTH_WEIGHT))
            * outlier_weights
        )
        targets = np.einsum("kp,kpq->kq", mean_residuals, jacobians)
        # In directions that the prior dominates, the statistics have low variance, so their means get more
        # weight.
        variances, eigenvectors = np.linalg.eigh(
            jacobians.mean(axis=0).T @ covariance @ jacobians.mean(axis=0)
        )
        metric = eigenvectors / np.sqrt(np.maximum(variances, 0) + _MIN_VARIANCE)
        chunks = np.array_split(
            np.arange(run_count),
            1 + run_count * parameter_count * base_feature_count // _DESIGN_CHUNK_ELEMENTS,
        )

        def build_design_block(run_indices: Array) -> Array:
            parallel.check_cancelled()
            return (
                metric.T
                @ self._compute_feature_gradients(points[run_indices])
                * weights[run_indices, None, None]
            )

        normal_matrix, right_hand_side = np.zeros((2, 1, 1))
        for run_indices in chunks:
            block = build_design_block(run_indices).reshape(len(run_indices) * parameter_count, -1)
            normal_matrix = normal_matrix + block.T @ block
            right_hand_side = (
                right_hand_side + (targets[run_indices] @ metric * weights[run_indices, None]).ravel() @ block
            )
        # Low-rate exponentials are nearly collinear with the quadratic; unpenalized, they would cancel only
        # at the runs.
        ridge = (
            np.diag(normal_matrix)
            * (np.arange(len(normal_matrix)) >= parameter_count + len(self._pair_indices[0]))
            * _RIDGE_PENALTY
            / run_count
        )
        inverse_normal_matrix = np.linalg.inv(normal_matrix + np.diag(ridge + _DIAGONAL_JITTER))
        self._coefficients = inverse_normal_matrix @ right_hand_side[0]
        residuals = (
            (targets - self._evaluate_correction(points)[1])
            * weights[:, None]
            / math.sqrt(1 - len(normal_matrix) / targets.size)
        )
        self._coefficient_influences = inverse_normal_matrix @ np.hstack(
            [
                np.einsum("kqf,kq->fk", build_design_block(chunk), residuals[chunk] @ metric)
                for chunk in chunks
            ]
        )

        # log Z is convex, so it lies above every run's tangent plane, however the fit behaves between runs.
        self._run_means, inner_products = means, (etas * means).sum(axis=1)
        run_log_z = self._evaluate_regression(thetas, etas)[0]
        run_log_z[~is_inlier] = (
            etas[~is_inlier] @ means[is_inlier].T + (run_log_z - inner_products)[is_inlier]
        ).max(axis=1)
        self._intercepts = run_log_z - inner_products - _TANGENT_SLACK_NATS

        half_run_deviations = (
            np.array([sample[: len(sample) // 2].mean(axis=0) for sample in samples]) - means
        )
        noise = np.einsum("kp,kpq->kq", half_run_deviations, jacobians) * weights[:, None]
        # Adjacent halves are correlated, which hides some noise. A cubic's variance is a third of its slope's.
        self.misfit_variance = max(
            0.0, float((residuals**2).sum() - _NOISE_INFLATION * (noise**2).sum()) / (weights @ weights) / 3
        )

    @staticmethod
    def get_min_run_count(parameter_count: int) -> int:
        """Return the number of runs that overdetermines the regression."""
        return 3 * parameter_count + 24

    def _compute_exponentials(self, points: Array) -> tuple[Array, Array]:
        """Return the exponentials and their derivatives. Beyond the outermost run they are quadratic."""
        exponents = points @ self._rates - self._offsets
        clipped_exponentials, excess_exponents = np.exp(np.minimum(exponents, 0)), np.maximum(exponents, 0)
        return clipped_exponentials + excess_exponents * (
            1 + excess_exponents / 2
        ), clipped_exponentials + excess_exponents

    def _compute_features(self, points: Array) -> Array:
        (row_indices, column_indices), (exponentials, _) = (
            self._pair_indices,
            self._compute_exponentials(points),
        )
        interactions = (exponentials[:, self._rotated_indices, None] * points[:, None]).reshape(
            len(points), -1
        )
        return np.hstack(
            [points, points[:, row_indices] * points[:, column_indices], exponentials, interactions]
        )

    def _compute_feature_gradients(self, points: Array) -> Array:
        """Return the gradient of every feature at every point, as (point, parameter, feature)."""
        (row_indices, column_indices), identity = self._pair_indices, np.eye(points.shape[1])
        exponentials, exponential_derivatives = self._compute_exponentials(points)
        linear_gradients = np.broadcast_to(identity, (len(points), *identity.shape))
        exponential_gradients = exponential_derivatives[:, None] * self._rates
        quadratic_gradients = (
            identity[:, row_indices] * points[:, None, column_indices]
            + identity[:, column_indices] * points[:, None, row_indices]
        )
        interactions = exponential_gradients[:, :, self._rotated_indices, None] * points[:, None, None]
        interactions += exponentials[:, None, self._rotated_indices, None] * identity[:, None]
        return np.concatenate(
            [
                linear_gradients,
                quadratic_gradients,
                exponential_gradients,
                interactions.reshape(*points.shape, -1),
            ],
            axis=2,
        )

    def _evaluate_correction(self, points: Array) -> tuple[Array, Array]:
        """Return the correction to the base at each point, and its gradient, without forming the features."""
        parameter_count = points.shape[1]
        (exponentials, exponential_derivatives) = self._compute_exponentials(points)
        split_indices = np.cumsum([parameter_count, len(self._pair_indices[0]), len(self._offsets)])
        linear_coefficients, quadratic_coefficients, exponential_coefficients, interaction_coefficients = (
            np.split(self._coefficients, split_indices)
        )
        quadratic_matrix = np.zeros((parameter_count, parameter_count))
        interaction_coefficients = interaction_coefficients.reshape(-1, parameter_count)
        quadratic_matrix[self._pair_indices] = quadratic_coefficients
        quadratic_gradient = points @ (quadratic_matrix + quadratic_matrix.T)
        exponential_coefficients = np.tile(exponential_coefficients, (len(points), 1))
        exponential_coefficients[:, self._rotated_indices] += points @ interaction_coefficients.T
        correction = (
            points @ linear_coefficients
            + (quadratic_gradient * points).sum(axis=1) / 2
            + (exponentials * exponential_coefficients).sum(axis=1)
        )
        return correction, linear_coefficients + quadratic_gradient + (
            exponential_derivatives * exponential_coefficients
        ) @ self._rates.T + exponentials[:, self._rotated_indices] @ interaction_coefficients

    def _project_to_trust_region(self, theta: Array) -> tuple[Array, Array, Array]:
        """Return the whitened points, their squared radii, and the scales that project them into the trust region."""
        points = (theta - self._centre) @ self._whitening_matrix
        squared_radii = (points**2).sum(axis=1)
        return (
            points,
            squared_radii,
            np.sqrt(
                np.minimum(1, self._squared_trust_radius / np.maximum(squared_radii, _MIN_SQUARED_RADIUS))
            ),
        )

    def evaluate(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return log Z and a nominal ESS at each row."""
        log_z, ess = np.empty((2, len(theta)))
        for start in range(0, len(theta), _EVALUATION_CHUNK_ROWS):
            chunk = slice(start, start + _EVALUATION_CHUNK_ROWS)
            regression_log_z, squared_radii = self._evaluate_regression(theta[chunk], eta[chunk])
            tangent_log_z = (eta[chunk] @ self._run_means.T + self._intercepts).max(axis=1)
            log_z[chunk] = np.maximum(regression_log_z, tangent_log_z)
            ess[chunk] = np.minimum(
                _compute_nominal_ess(squared_radii, self._squared_trust_radius),
                np.where(tangent_log_z > regression_log_z, _TANGENT_ESS, np.inf),
            )
        parallel.check_cancelled()
        return log_z, ess

    def _evaluate_regression(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return the fit at each row, and the squared radius."""
        points, squared_radii, projection_scale = self._project_to_trust_region(theta)
        # The fit need not be convex outside the trust region, so a quadratic penalty replaces it there.
        correction = (
            self._evaluate_correction(points * projection_scale[:, None])[0]
            + squared_radii * (1 - projection_scale) ** 2
        )
        return self._quadratic.evaluate(theta, eta)[0] + correction, squared_radii

    def compute_gradient(self, theta: Array, eta: Array, jacobian: Array) -> Array:
        """Return the gradient of log Z in the parameters."""
        tangents = self._run_means @ eta + self._intercepts
        if tangents.max() > self._evaluate_regression(theta[None], eta[None])[0][0]:
            return self._run_means[tangents.argmax()] @ jacobian
        (point,), (squared_radius,), (projection_scale,) = self._project_to_trust_region(theta[None])
        gradient = self._evaluate_correction(point[None] * projection_scale)[1][0]
        if projection_scale < 1:
            gradient = (
                projection_scale * (gradient - point * (point @ gradient) / squared_radius)
                + 2 * (1 - projection_scale) * point
            )
        return self._quadratic.compute_gradient(theta, eta, jacobian) + self._whitening_matrix @ gradient

    def compute_influence(self, theta: Array, eta: Array) -> Array:
        """Return the influence of each run (a column) on log Z at each point. Squares sum to the variance."""
        points, _, projection_scale = self._project_to_trust_region(theta)
        return self._compute_features(points * projection_scale[:, None]) @ self._coefficient_influences


def _find_skewed_directions(deviations: Array, cholesky_factor: Array) -> tuple[Array, Array]:
    """Return rates ``a``, as columns in whitened coordinates, for features ``exp(a @ point)``.

    If statistics change by discrete increments, log Z contains the exponential of each increment. The typical
    increment along a direction is the third cumulant over the second, and the other statistics change by
    their regression on it. The directions are the individual statistics and the independent components of
    greatest skewness. The latter are noisy, so their column indices are also returned, most skewed first, for
    the regression to rotate them: a feature's product with each coordinate is its derivative with respect to
    its direction.
    """
    covariance = np.atleast_2d(np.cov(deviations.T))
    std = np.sqrt(np.diag(covariance))
    is_varying = std > _RANK_TOLERANCE * np.linalg.norm(np.linalg.inv(cholesky_factor), axis=0)
    if not is_varying.any():
        return np.empty((len(cholesky_factor), 0)), np.empty(0, dtype=int)
    standardized_deviations = deviations[:, is_varying] / std[is_varying]
    eigenvalues, eigenvectors = np.linalg.eigh(
        standardized_deviations.T @ standardized_deviations / len(standardized_deviations)
    )
    whitened_deviations = standardized_deviations @ (
        eigenvectors[:, eigenvalues > _RANK_TOLERANCE] / np.sqrt(eigenvalues[eigenvalues > _RANK_TOLERANCE])
    )
    rotation = np.eye(whitened_deviations.shape[1])
    for _ in range(_ICA_ITERATIONS):
        left_vectors, _, right_vectors = np.linalg.svd(
            whitened_deviations.T @ (whitened_deviations @ rotation) ** 2
        )
        rotation = left_vectors @ right_vectors
    scores = np.hstack([standardized_deviations, whitened_deviations @ rotation])
    directions = cholesky_factor.T @ (deviations.T @ scores) / len(scores)
    norms = np.linalg.norm(directions, axis=0)
    rates = (scores * scores * scores).mean(axis=0) * norms
    rotated_indices = standardized_deviations.shape[1] + np.argsort(
        -np.abs(rates[standardized_deviations.shape[1] :])
    )
    rates = np.copysign(np.clip(np.abs(rates), _MIN_RATE, _MAX_RATE), rates)
    return np.hstack([directions / norms * rates * factor for factor in _RATE_MULTIPLIERS]), rotated_indices
