"""The sequential Monte Carlo driver: reweight, resample, mutate."""

import math
from abc import ABC, abstractmethod

import numpy as np

from ...core.arrays import Array
from ..resampling import resample_systematic


class SequentialMonteCarlo[Parameters](ABC):
    """Weighted particles that follow a sequence of distributions. A subclass stores and mutates the particles.

    Parameters
    ----------
    shape
        The shape of `weights`. Particles are indexed in its flattened order.
    log_z
        The log normalizer of the initial distribution.
    min_ess_fraction
        `move` resamples when the effective sample size per particle is below this. Infinity resamples always.
    rng
        The source of the resampling offsets.

    Attributes
    ----------
    weights
        The particles' weights, which sum to 1.
    log_z
        An estimate of the log normalizer of the current distribution.

    References
    ----------
    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers.
    """

    def __init__(
        self, shape: tuple[int, ...], log_z: float, min_ess_fraction: float, rng: np.random.Generator
    ) -> None:
        self.weights = np.full(shape, 1 / math.prod(shape))
        self.log_z, self.min_ess_fraction, self.rng = log_z, min_ess_fraction, rng

    def move(self, parameters: Parameters, reweight: bool = True) -> None:
        """Advance to the distribution at ``parameters``. With ``reweight=False``, only mutate."""
        if reweight:
            self.reweight(self.compute_log_ratios(parameters))
            if self.min_ess_fraction * self.weights.size * np.vdot(self.weights, self.weights) > 1:
                self.resample()
        self.mutate(parameters)

    def reweight(self, log_ratios: Array) -> None:
        """Multiply the weights by the importance ratios, and add the log of their weighted mean to `log_z`."""
        max_log_ratio = log_ratios.max()
        self.weights *= np.exp(log_ratios - max_log_ratio)
        weight_sum = self.weights.sum()
        self.log_z += max_log_ratio + math.log(weight_sum)
        self.weights /= weight_sum

    def resample(self) -> None:
        """Replace the weighted particles by equally weighted copies."""
        self.select_particles(
            resample_systematic(self.weights.ravel(), self.weights.size, 1 - self.rng.random())
        )
        self.weights[:] = 1 / self.weights.size

    @abstractmethod
    def compute_log_ratios(self, parameters: Parameters) -> Array:
        """Return each particle's log weight at ``parameters`` minus its current one, shaped as `weights`."""

    @abstractmethod
    def select_particles(self, indices: Array) -> None:
        """Replace the particles by those at ``indices``, in any order."""

    @abstractmethod
    def mutate(self, parameters: Parameters) -> None:
        """Make ``parameters`` current, and apply a Markov kernel that leaves their distribution invariant."""
