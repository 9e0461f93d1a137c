"""Estimate the prior scale of an RBM's weights by empirical Bayes, for the methods that run without PyMC."""

import math

import numpy as np

from ...bayes.results import select_evenly_spaced
from ...core.arrays import Array
from .penalty import Penalty, unpack_parameters

# Enough rows to estimate the covariance of a layer of several hundred units.
_MAX_SAMPLE_ROWS = 4096


class WeightScaleEstimator:
    """Fixed-point updates of the scale that maximises a Laplace approximation of the evidence.

    The joint mode of the weights and their scale is unsuitable: it shrinks both as soon as some weights are
    unidentified. The update divides the sum of squared weights by the effective number of weights instead. The Fisher
    information is taken as the Kronecker product of the covariances of the visible units and of the hidden means.

    References
    ----------
    MacKay (1992), "Bayesian interpolation".
    """

    def __init__(self, spins: Array) -> None:
        self.row_count = len(spins)
        self.sample_rows = spins[select_evenly_spaced(len(spins), _MAX_SAMPLE_ROWS)].astype(np.float32)
        self.visible_variances = _compute_principal_variances(self.sample_rows)

    def update_penalty(self, penalty: Penalty, theta: Array) -> Penalty:
        """Return ``penalty`` after one update of its weights' scale at ``theta``, if that scale is learned."""
        if penalty.weight_scale_range is None:
            return penalty
        _, hidden_bias, weights = unpack_parameters(theta.astype(np.float32)).values()
        hidden_variances = _compute_principal_variances(np.tanh(self.sample_rows @ weights + hidden_bias))
        information = self.row_count * np.outer(self.visible_variances, hidden_variances)
        effective_count = (information / (information + penalty.weight_scale**-2)).sum()
        scale = math.sqrt(np.square(weights).sum() / max(effective_count, 1.0))
        return penalty.replace_weight_scale(float(np.clip(scale, *penalty.weight_scale_range)))


def _compute_principal_variances(units: Array) -> Array:
    centered = units - units.mean(axis=0)
    return np.linalg.eigvalsh(centered.T @ centered / len(units)).clip(0)
