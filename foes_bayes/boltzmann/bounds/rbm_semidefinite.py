"""An upper bound on an RBM's log weight, from a parabola above each log cosh and a semidefinite relaxation."""

import numpy as np

from ...core.arrays import Array

_MAX_RANK = 24


class Majoriser:
    """Relax each spin to a unit vector, whose first coordinate stands for its mean.

    The vectors only choose the parabolas and the multipliers: `compute_upper_bound` is proved for any vectors.
    """

    def __init__(self, visible_bias: Array, hidden_bias: Array, weights: Array) -> None:
        self._visible_bias, self._hidden_bias, self._weights = visible_bias, hidden_bias, weights
        self._rank = min(_MAX_RANK, 2 + int(np.sqrt(len(visible_bias))))

    def estimate_seconds(self, step_count: int) -> float:
        """Return the nominal cost of ``step_count`` steps and one bound."""
        n, m = self._weights.shape
        min_layer_size = min(n, m)
        step_seconds = 3e-5 + self._rank * (n * m * 1e-10 + (n + m) * 5e-9)
        return (
            step_count * step_seconds
            + 2e-4
            + min_layer_size**2 * (n * 5e-11 + m * 5e-11 + min_layer_size * 2e-10 + 1e-7)
        )

    def optimize_vectors(self, vectors: Array | None, step_count: int) -> Array:
        """Maximise the relaxed log weight, which is convex, by gradient ascent with momentum."""
        if vectors is None:
            vectors = _normalize_rows(
                np.random.default_rng(0).standard_normal((len(self._visible_bias), self._rank))
            )
        extrapolated_vectors = vectors
        for step in range(step_count):
            previous_vectors = vectors
            vectors = _normalize_rows(self._compute_gradient(extrapolated_vectors)[0])
            extrapolated_vectors = _normalize_rows(
                vectors + min(0.9, step / (step + 3)) * (vectors - previous_vectors)
            )
        return vectors

    def round_vectors(self, vectors: Array) -> Array:
        """Return rows of hidden means from which to search."""
        directions = np.random.default_rng(1).standard_normal((4, self._rank))
        directions[:, 0] = np.abs(directions[:, 0])
        directions[0, 1:] = 0.0
        return np.tanh(np.sign(directions @ vectors.T) @ self._weights + self._hidden_bias)

    def compute_upper_bound(self, vectors: Array) -> float:
        """Return a proved upper bound on the log weight."""
        a, b, w = self._visible_bias, self._hidden_bias, self._weights
        gradient, tangent_points, curvature = self._compute_gradient(vectors)
        # log 2cosh z <= log 2cosh t + curvature (z^2 - t^2) / 2, for all z.
        constant = (
            np.logaddexp(tangent_points, -tangent_points) + curvature * (b**2 - tangent_points**2) / 2
        ).sum()
        multipliers = np.linalg.norm(gradient, axis=1)
        multipliers = np.maximum(multipliers, 1e-9 * multipliers.max() + 1e-150)
        # With y = x * sqrt(multipliers), every outcome lies on one sphere.
        scale = multipliers**-0.5
        linear_term, factor = (a + w @ (curvature * b)) * scale, scale[:, None] * w * np.sqrt(curvature)
        return float(constant + _bound_on_sphere(factor, linear_term, multipliers.sum()))

    def _compute_gradient(self, vectors: Array) -> tuple[Array, Array, Array]:
        fields = self._weights.T @ vectors
        fields[:, 0] += self._hidden_bias
        tangent_points = np.sqrt(np.einsum("jk,jk->j", fields, fields)) + 1e-100
        curvature = np.tanh(tangent_points) / tangent_points
        gradient = self._weights @ (fields * curvature[:, None])
        gradient[:, 0] += self._visible_bias
        return gradient, tangent_points, curvature


def _normalize_rows(vectors: Array) -> Array:
    return vectors / (np.sqrt(np.einsum("ik,ik->i", vectors, vectors)) + 1e-150)[:, None]


def _bound_on_sphere(factor: Array, linear_term: Array, radius_squared: float) -> float:
    """Bound linear.y + |factor' y|^2 / 2 on a sphere by Lagrange's dual, in the smaller of the two dimensions."""
    if factor.shape[0] <= factor.shape[1]:
        eigenvalues, basis = np.linalg.eigh(factor @ factor.T)
        squared_projections = (linear_term @ basis) ** 2 * eigenvalues
        squared_norm = linear_term @ linear_term
    else:
        eigenvalues, basis = np.linalg.eigh(factor.T @ factor)
        squared_projections, squared_norm = (linear_term @ factor @ basis) ** 2, linear_term @ linear_term
    # Any multiplier above the largest eigenvalue gives a bound. Where the relaxation is tight, 1 is best.
    min_multiplier = eigenvalues.max(initial=0.0) * (1 + 1e-12) + 1e-100
    candidate_multipliers = np.append(min_multiplier + np.geomspace(1e-9, 10, 100), max(min_multiplier, 1.0))
    resolvent = squared_norm + (squared_projections / (candidate_multipliers[:, None] - eigenvalues)).sum(
        axis=1
    )
    return float((candidate_multipliers * radius_squared + resolvent / candidate_multipliers).min() / 2)
