"""Approximate main effects of an RBM."""

import math

import numpy as np
from scipy import special

from ..core.arrays import Array

_SMOOTHING_VARIANCE = (
    math.pi / 2 * math.log(2) ** 2
)  # at this variance, E|z + noise| is log 2cosh z within 0.03


def approximate_rbm_fields(visible_bias: Array, hidden_bias: Array, weights: Array) -> Array:
    """Return an RBM's main effects, taking the other units' input to a hidden unit as Normal."""
    squared_weights = weights**2
    input_scale = np.sqrt(
        2 * (squared_weights.sum(axis=-2, keepdims=True) - squared_weights + _SMOOTHING_VARIANCE)
    )

    def compute_folded_normal_mean(mean: Array) -> Array:
        ratio = mean / input_scale
        return mean * special.erf(ratio) + input_scale / math.sqrt(math.pi) * np.exp(-(ratio**2))

    bias = hidden_bias[..., None, :]
    return visible_bias + 0.5 * (
        compute_folded_normal_mean(bias + weights) - compute_folded_normal_mean(bias - weights)
    ).sum(axis=-1)
