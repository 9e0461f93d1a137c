"""Systematic resampling."""

import numpy as np

from ..core.arrays import Array


def resample_systematic(weights: Array, sample_count: int, offset: float = 0.5) -> Array:
    """Select indices at evenly spaced quantiles of the weights.

    Parameters
    ----------
    weights
        Non-negative weights with a positive sum, which need not be 1.
    sample_count
        The number of indices to select.
    offset
        The position in [0, 1] of each quantile within its stratum. A uniform draw makes the selection unbiased;
        the default gives a deterministic subsample.

    Returns
    -------
    numpy.ndarray
        Sorted indices. Each occurs ``sample_count`` times its normalized weight, rounded up or down.

    References
    ----------
    Kitagawa (1996), Monte Carlo filter and smoother for non-Gaussian nonlinear state space models.
    """
    cumulative_weights = np.cumsum(weights)
    quantiles = (np.arange(sample_count) + offset) / sample_count * cumulative_weights[-1]
    # A quantile of exactly 0 would select a leading index of weight 0.
    return np.searchsorted(cumulative_weights, np.maximum(quantiles, np.finfo(float).tiny))
