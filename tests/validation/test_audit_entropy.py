"""An entropy estimate that needs a long annealing run."""

import numpy as np
import pytest
from scipy import special

import foes_bayes as fb

pytestmark = pytest.mark.validate


def test_entropy_of_large_bimodal_rbm_matches_closed_form():
    n_visible, n_hidden, weight = 120, 40, 0.05
    spin_sums = 2 * np.arange(n_visible + 1) - n_visible
    log_counts = np.log(special.comb(n_visible, np.arange(n_visible + 1)))
    log_weights = weight * spin_sums + n_hidden * np.logaddexp(weight * spin_sums, -weight * spin_sums)
    rbm = fb.RBM(np.full(n_visible, weight), np.zeros(n_hidden), np.full((n_visible, n_hidden), weight))
    estimate = fb.entropy(rbm, random_seed=0)
    expected = (
        special.logsumexp(log_weights + log_counts) - special.softmax(log_weights + log_counts) @ log_weights
    )
    assert abs(estimate.value - expected) <= 4.5 * estimate.standard_error
    assert estimate.standard_error < 0.3
