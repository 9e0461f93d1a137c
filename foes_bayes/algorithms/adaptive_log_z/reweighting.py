"""log Z as a log-sum-exp over the statistics of runs at several coefficients.

The method is the multistate Bennett acceptance ratio (MBAR; Shirts and Chodera, 2008), also known as reverse
logistic regression (Geyer, 1994). Errors come from each run's influence, as in the infinitesimal jackknife
(Jaeckel, 1972), so they allow for autocorrelation within runs. The ESS is that of Kish (1965).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ..optimization.newton import Derivatives, maximize_newton

#: Weights per chunk: few enough for the CPU cache, enough to amortize NumPy's call overhead.
_CHUNK_ELEMENTS = 2**17
#: A weak prior around the trapezoid estimate of each run's log Z: it matters only where runs do not overlap.
_SHIFT_PRIOR_PRECISION = 0.01
#: Limits Newton steps, because the objective is nearly linear where runs do not overlap.
_MAX_SHIFT_STEP_NATS = 3.0
#: The last Newton step is then about 0.03 standard errors at most, so more iterations gain nothing.
_GAIN_TOLERANCE = 5e-4

#: Smaller relative singular values are rounding error from collinear statistics.
_RANK_TOLERANCE = 1e-11
#: A weight and its square then stay normal in float32, and the clipped weights are negligible.
_MIN_LOG_WEIGHT = -36
#: Keeps products of densities normal in float64 where runs do not overlap.
_MIN_LOG_DENSITY = -150
#: Bounds the cost where runs barely overlap and the steps are clipped.
_MAX_NEWTON_ITERATIONS = 60
#: Amortizes reading the sensitivity matrix, at the cost of a larger chunk.
_MIN_INFLUENCE_CHUNK_ROWS = 128
#: Avoids division by zero for a statistic that is always zero.
_MIN_SCALE = 1e-300
#: Coarse enough to absorb accumulated rounding, fine enough to separate distinct rows.
_KEY_DECIMALS = 11


class DensityOfStates:
    """A density of states: distinct rows of statistics, each with a log weight.

    ``counts`` is the number of samples equal to each row. It is None for an exact table.
    """

    def __init__(self, rows: Array, log_weights: Array, counts: Array | None, origin: Array) -> None:
        self.rows, self.counts, self.origin = rows, counts, origin
        self.centre = rows.mean(axis=0)
        # Centred and rotated, the sums lose nothing in single precision, which is twice as fast.
        left_vectors, singular_values, right_vectors = np.linalg.svd(rows - self.centre, full_matrices=False)
        is_nonzero = singular_values > _RANK_TOLERANCE * singular_values.max()
        self._rotation = right_vectors[is_nonzero].T * singular_values[is_nonzero]
        tilted_log_weights = log_weights + (rows - self.centre) @ origin
        self._max_log_weight = tilted_log_weights.max()
        dtype = np.float64 if counts is None else np.float32
        self._columns = np.ascontiguousarray(
            np.vstack([left_vectors[:, is_nonzero].T, tilted_log_weights - self._max_log_weight]), dtype
        )
        self._inverse_counts = None if counts is None else (1 / counts).astype(dtype)

    def _iterate_weights(self, eta: Array, min_chunk_rows: int = 1) -> Iterator[tuple[slice, Array, Array]]:
        """Yield slices of ``eta``, their unnormalised weights over the rows, and the log of their scale."""
        shifted_eta = np.ones((len(eta), len(self._columns)), self._columns.dtype)
        shifted_eta[:, :-1] = (eta - self.origin) @ self._rotation
        chunk_rows = max(min_chunk_rows, _CHUNK_ELEMENTS // len(self.rows))
        for start in range(0, len(eta), chunk_rows):
            parallel.check_cancelled()
            chunk = slice(start, start + chunk_rows)
            weights = shifted_eta[chunk] @ self._columns
            max_log_weights = weights.max(axis=1)
            weights -= max_log_weights[:, None]
            np.maximum(weights, _MIN_LOG_WEIGHT, out=weights)  # subnormal numbers are slow
            yield (
                chunk,
                np.exp(weights, out=weights),
                max_log_weights + (self._max_log_weight + eta[chunk] @ self.centre),
            )

    def evaluate(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return log Z and the effective sample size at each row of ``eta``."""
        log_z, ess = np.empty(len(eta)), np.full(len(eta), np.inf)
        for chunk, weights, log_scale in self._iterate_weights(eta):
            weight_sums = weights.sum(axis=1)
            log_z[chunk] = np.log(weight_sums, dtype=np.float64) + log_scale
            if self._inverse_counts is not None:
                ess[chunk] = weight_sums**2 / (np.square(weights, out=weights) @ self._inverse_counts)
        return log_z, ess

    def _compute_probabilities(self, eta: Array) -> Array:
        weights = next(self._iterate_weights(eta[None]))[1][0]
        return weights / weights.sum(dtype=np.float64)

    def compute_gradient(self, theta: Array, eta: Array, jacobian: Array) -> Array:
        """Return the gradient of log Z in the parameters."""
        return self._compute_probabilities(eta) @ self.rows @ jacobian

    def compute_moments(self, eta: Array) -> tuple[Array, Array]:
        """Return the mean and covariance of the statistics."""
        probabilities = self._compute_probabilities(eta)
        mean = probabilities @ self.rows
        return mean, (self.rows - mean).T * probabilities @ (self.rows - mean)


class MBARDensityOfStates(DensityOfStates):
    """The MBAR estimate of the density of states, up to a constant, from runs at several coefficients."""

    def __init__(self, etas: Array, samples: Sequence[Array]) -> None:
        self._sample_counts = np.array([len(sample) for sample in samples], dtype=np.float64)
        self._run_indices = np.repeat(np.arange(len(samples)), self._sample_counts.astype(int))
        rows, self._row_indices = _deduplicate_samples(np.concatenate(samples))
        counts = np.bincount(self._row_indices).astype(float)
        origin = etas.mean(axis=0)
        centre = rows.mean(axis=0)
        means = np.array([sample.mean(axis=0) for sample in samples]) - centre
        logits = (rows - centre) @ (etas - origin).T - _integrate_log_z(etas - origin, means)
        max_log_weights = logits.max(axis=1)
        densities = np.exp(np.maximum(logits - max_log_weights[:, None], _MIN_LOG_DENSITY))
        mixture_factors = self._solve_mbar(densities, counts)
        mixture_density = densities @ mixture_factors
        self._responsibilities = densities * mixture_factors / mixture_density[:, None]
        super().__init__(
            rows,
            np.log(counts / mixture_density) - max_log_weights - (rows - centre) @ origin,
            counts,
            origin,
        )

    def _compute_hessian(self, responsibilities: Array, counts: Array) -> Array:
        scaled_responsibilities = responsibilities * np.sqrt(counts)[:, None]
        return (
            np.diag(counts @ responsibilities + _SHIFT_PRIOR_PRECISION)
            - scaled_responsibilities.T @ scaled_responsibilities
        )

    def _solve_mbar(self, densities: Array, counts: Array) -> Array:
        """Minimise the convex MBAR objective by Newton's method; return each run's factor in the mixture."""

        def evaluate_objective(shift: Array) -> Derivatives:
            responsibilities = densities * (self._sample_counts * np.exp(shift))
            mixture_density = responsibilities.sum(axis=1)
            responsibilities /= mixture_density[:, None]
            return Derivatives(
                self._sample_counts @ shift
                - counts @ np.log(mixture_density)
                - _SHIFT_PRIOR_PRECISION * shift @ shift / 2,
                self._sample_counts - counts @ responsibilities - _SHIFT_PRIOR_PRECISION * shift,
                self._compute_hessian(responsibilities, counts),
            )

        def limit_step(shift: Array, step: Array, derivatives: Derivatives) -> Array:
            return step / max(1.0, np.abs(step).max() / _MAX_SHIFT_STEP_NATS)

        result = maximize_newton(
            evaluate_objective,
            np.zeros(len(self._sample_counts)),
            limit_step,
            tolerance=_GAIN_TOLERANCE,
            max_iterations=_MAX_NEWTON_ITERATIONS,
        )
        return self._sample_counts * np.exp(result.point + result.step if result.converged else result.point)

    @cached_property
    def _sensitivity(self) -> Array:
        """The derivative of each row's log weight in the weight given to each run."""
        assert self.counts is not None
        shape = self._responsibilities.shape
        counts_by_run = np.bincount(
            self._row_indices * shape[1] + self._run_indices, minlength=shape[0] * shape[1]
        ).reshape(shape)
        count_residuals = np.diag(self._sample_counts) - self._responsibilities.T @ counts_by_run
        shifts = np.linalg.solve(self._compute_hessian(self._responsibilities, self.counts), count_residuals)
        return (counts_by_run / self.counts[:, None] - self._responsibilities @ shifts).astype(np.float32)

    def compute_influence(self, theta: Array, eta: Array) -> Array:
        """Return the influence of each run (a column) on log Z at each point. Squares sum to the variance."""
        influences = np.empty((len(eta), len(self._sample_counts)))
        for chunk, weights, _ in self._iterate_weights(eta, min_chunk_rows=_MIN_INFLUENCE_CHUNK_ROWS):
            influences[chunk] = weights @ self._sensitivity / weights.sum(axis=1, keepdims=True)
        return influences


def _deduplicate_samples(samples: Array) -> tuple[Array, Array]:
    """Return the distinct rows of ``samples``, up to rounding, and each sample's index among them."""
    scale = np.maximum(np.abs(samples).max(axis=0), _MIN_SCALE)
    keys = np.round(samples @ (np.sqrt(np.arange(samples.shape[1]) + np.pi) / scale), _KEY_DECIMALS)
    _, first_indices, row_indices = np.unique(keys, return_index=True, return_inverse=True)
    return samples[first_indices], row_indices


def _integrate_log_z(etas: Array, means: Array) -> Array:
    """Estimate each run's log Z by the trapezoid rule, along the spanning tree of the closest runs."""
    products = etas @ means.T
    diagonal = np.diag(products)
    divergence = np.abs(diagonal[:, None] + diagonal - products - products.T)
    increment = (diagonal - diagonal[:, None] + products.T - products) / 2
    log_z, parent = np.zeros(len(etas)), np.zeros(len(etas), dtype=int)
    distance, is_unvisited = divergence[0].copy(), np.arange(len(etas)) > 0
    while is_unvisited.any():
        k = int(np.argmin(np.where(is_unvisited, distance, np.inf)))
        log_z[k], is_unvisited[k] = log_z[parent[k]] + increment[parent[k], k], False
        is_closer = divergence[k] < distance
        distance[is_closer], parent[is_closer] = divergence[k, is_closer], k
    return log_z
