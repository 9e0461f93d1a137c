"""Integrate each network's coefficients out of a Gaussian approximation of its likelihood."""

import math

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array


@kernel
def compute_log_marginal(
    means: Array, cholesky_factor: Array, slopes: Array, precisions: Array
) -> tuple[Array, Array, Array]:
    """Return the sum over networks of ``log E exp(slope @ t - t @ precision @ t / 2)``, and its gradients.

    The expectation is over ``t = mean + cholesky_factor @ u`` with standard Normal ``u``.
    """
    n_terms = means.shape[1]
    log_marginal = np.zeros(1)
    means_gradient = np.zeros(means.shape)
    cholesky_gradient = np.zeros((n_terms, n_terms))
    precision_times_factor = np.empty((n_terms, n_terms))
    inverse = np.empty((n_terms, n_terms))
    noise_gradient = np.empty(n_terms)
    noise_mean = np.empty(n_terms)
    for network in range(len(means)):
        residual = means_gradient[network]
        for i in range(n_terms):
            residual[i] = slopes[network, i]
            for j in range(n_terms):
                residual[i] -= precisions[network, i, j] * means[network, j]
                precision_times_factor[i, j] = 0.0
                for k in range(n_terms):
                    precision_times_factor[i, j] += precisions[network, i, k] * cholesky_factor[k, j]
            log_marginal[0] += (slopes[network, i] + residual[i]) * means[network, i] / 2
        for i in range(n_terms):
            noise_gradient[i] = 0.0
            for j in range(n_terms):
                noise_gradient[i] += cholesky_factor[j, i] * residual[j]
                inverse[i, j] = 1.0 if i == j else 0.0
                for k in range(n_terms):
                    inverse[i, j] += cholesky_factor[k, i] * precision_times_factor[k, j]
        log_marginal[0] -= _invert_in_place(inverse) / 2
        for i in range(n_terms):
            noise_mean[i] = 0.0
            for j in range(n_terms):
                noise_mean[i] += inverse[i, j] * noise_gradient[j]
            log_marginal[0] += noise_mean[i] * noise_gradient[i] / 2
        for i in range(n_terms):
            for j in range(n_terms):
                residual[i] -= precision_times_factor[i, j] * noise_mean[j]
            for j in range(n_terms):
                cholesky_gradient[i, j] += residual[i] * noise_mean[j]
                for k in range(n_terms):
                    cholesky_gradient[i, j] -= precision_times_factor[i, k] * inverse[k, j]
    return log_marginal, means_gradient, cholesky_gradient


@kernel
def _invert_in_place(matrix: Array) -> float:
    """Invert a positive definite matrix in place by Gauss-Jordan elimination, and return its log determinant."""
    log_determinant = 0.0
    for k in range(len(matrix)):
        pivot = matrix[k, k]
        log_determinant += math.log(pivot)
        matrix[k, k] = 1.0
        for j in range(len(matrix)):
            matrix[k, j] /= pivot
        for i in range(len(matrix)):
            if i != k:
                multiplier, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= multiplier * matrix[k, j]
    return log_determinant
