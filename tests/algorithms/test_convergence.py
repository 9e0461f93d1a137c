"""R-hat and the effective sample size, against their values for known processes."""

import numpy as np
import pytest
from scipy import signal

from foes_bayes.algorithms.mcmc.convergence import compute_r_hat_and_ess


def test_ess_matches_autocorrelation_time():
    noise = np.random.default_rng(0).normal(size=(4, 10_000))
    r_hat, ess = compute_r_hat_and_ess(np.stack([noise, signal.lfilter([1], [1, -0.6], noise)]))
    assert r_hat == pytest.approx([1, 1], abs=0.002)
    assert ess == pytest.approx([40_000, 40_000 * (1 - 0.6) / (1 + 0.6)], rel=0.1)


def test_r_hat_of_indicators_matches_variance_ratio():
    indicators = np.random.default_rng(0).random((2, 20_000)) < [[0.2], [0.8]]
    between_variance = np.var([0.2, 0.2, 0.8, 0.8], ddof=1)  # of the half chains
    assert compute_r_hat_and_ess(indicators)[0] == pytest.approx(
        np.sqrt(1 + between_variance / 0.16), rel=0.02
    )


def test_r_hat_is_not_finite_for_degenerate_chains():
    assert compute_r_hat_and_ess(np.repeat([[0.0], [1.0]], 50, axis=1))[0] == np.inf
    r_hat, ess = compute_r_hat_and_ess(np.random.default_rng(0).normal(size=(1, 4000)))
    assert np.isnan(r_hat) and ess == pytest.approx(4000, rel=0.15)
