"""Systematic resampling and the SMC driver, against closed forms."""

import numpy as np
import pytest

from foes_bayes.algorithms.annealing.smc import SequentialMonteCarlo
from foes_bayes.algorithms.resampling import resample_systematic

WEIGHTS = np.array([0, 0.3, 2.2, 0, 1.1, 0.05, 0])


@pytest.mark.parametrize("sample_count", [1, 7, 100])
def test_systematic_counts_are_unbiased_roundings(sample_count):
    expected = sample_count * WEIGHTS / WEIGHTS.sum()
    counts = np.array(
        [
            np.bincount(resample_systematic(WEIGHTS, sample_count, offset), minlength=7)
            for offset in np.linspace(0, 1, 1001)
        ]
    )
    assert ((counts == np.floor(expected)) | (counts == np.ceil(expected))).all()
    assert counts.mean(axis=0) == pytest.approx(expected, abs=3e-3)


class NormalParticles(SequentialMonteCarlo):
    """Follows exp(mean * x) times the standard normal density, whose log Z is mean**2 / 2."""

    def __init__(self, min_ess_fraction, rng):
        super().__init__((20_000,), 0.0, min_ess_fraction, rng)
        self.mean, self.positions, self.resample_count = 0.0, rng.normal(size=20_000), 0

    def compute_log_ratios(self, parameters):
        return (parameters - self.mean) * self.positions

    def select_particles(self, indices):
        self.positions, self.resample_count = self.positions[indices], self.resample_count + 1

    def mutate(self, parameters):
        # The kernel mixes slowly, so unweighted particles would lag the mean.
        noise = self.rng.normal(0, np.sqrt(1 - 0.95**2), len(self.positions))
        self.mean, self.positions = parameters, parameters + 0.95 * (self.positions - parameters) + noise


@pytest.mark.parametrize(
    ("min_ess_fraction", "resample_counts"), [(0, [0]), (0.8, [2, 3, 4]), (np.inf, [10])]
)
def test_smc_estimates_normalizer_and_mean(min_ess_fraction, resample_counts):
    particles = NormalParticles(min_ess_fraction, np.random.default_rng(0))
    for mean in np.linspace(0, 1.5, 11)[1:]:
        particles.move(mean)
    assert particles.log_z == pytest.approx(1.5**2 / 2, abs=0.06)
    assert particles.weights @ particles.positions == pytest.approx(1.5, abs=0.08)
    assert particles.resample_count in resample_counts
