"""MCMC runs at fixed parameters, with thinning adapted to the measured autocorrelation.

The autocorrelation sum is truncated at the first insignificant lag, as in the initial sequence estimators of
Geyer (1992).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from .simulator import ExponentialFamilySimulator

#: Samples per independent draw: denser samples would add reweighting cost but little information.
SAMPLES_PER_DRAW = 2
#: Burn-in, in thinning intervals: short, because chains start from a state at nearby parameters.
_BURN_IN_SAMPLES = 5
#: Above this, successive samples are nearly redundant, so the run length and thinning are doubled.
_MAX_LAG1_CORRELATION = 0.8
#: Bounds the cost of a run that does not mix; the next round adapts the thinning further.
_MAX_DOUBLINGS = 4

#: A smaller relative change is rounding in an incrementally updated statistic.
_RELATIVE_CHANGE_TOLERANCE = 1e-9
#: A statistic that changes less often is a rare count, whose autocorrelation would force useless doubling.
_MAX_SAMPLES_PER_CHANGE = 8
#: Keeps the summed lags below those that estimate the variogram's sill.
_MAX_LAG_DIVISOR = 3
#: Further lags add more noise than signal once the thinning is tuned.
_MAX_LAG = 12
#: Averaging several lags reduces the noise of the sill, at one pass over the samples each.
_SILL_LAG_COUNT = 4
#: Pooled runs contain more changes than one run, so rarer statistics can be assessed.
_MAX_POOLED_SAMPLES_PER_CHANGE = 20
#: The square of `_RELATIVE_CHANGE_TOLERANCE`, since it applies to a variance.
_RELATIVE_VARIANCE_TOLERANCE = 1e-18
#: Truncates the sum at the noise: lower reduces its bias, but increases its variance.
_MIN_CORRELATION = 0.05
#: Thinning falls slowly, because short runs underestimate the autocorrelation time.
_MIN_THINNING_RATIO = 0.5
#: Limits the cost of one overestimate of the autocorrelation time.
_MAX_THINNING_RATIO = 4


class OverBudgetError(Exception):
    """The `UpdateBudget` is exhausted."""


class UnresolvedError(Exception):
    """Estimation failed for a reason that more simulation would not remove."""


@dataclass
class UpdateBudget:
    """A limit on single-site updates. Unlike a timeout, it stops a seeded run at the same point on any machine."""

    limit: float
    update_count: float = 0.0

    @property
    def remaining(self) -> float:
        """The number of updates that remain."""
        return self.limit - self.update_count

    def raise_if_exhausted(self) -> None:
        """Raise `OverBudgetError` if no updates remain."""
        if self.remaining <= 0:
            raise OverBudgetError


class PhaseCell(NamedTuple):
    """The statistics ``s`` with ``normals @ s <= limits``. The cells of all phases form a partition."""

    normals: Array
    limits: Array

    def contains(self, samples: Array) -> Array:
        """Return a mask of the ``samples`` that lie in the cell."""
        return (samples @ self.normals.T <= self.limits).all(axis=-1)

    def intersect_half_space(self, normal: Array, limit: float) -> PhaseCell:
        """Return the intersection with the half-space ``normal @ s <= limit``."""
        return PhaseCell(np.vstack([self.normals, normal]), np.append(self.limits, limit))


@dataclass
class SimulationRun:
    """The statistics sampled at one ``eta``, every ``thinning`` sweeps, and the chain's final state."""

    eta: Array
    samples: Array
    thinning: int
    state: Any
    update_count: float
    exceeded_size_limit: bool
    theta: Any = None


def simulate_run(
    simulator: ExponentialFamilySimulator,
    eta: Array,
    state: Any,
    sample_count: int,
    thinning: int,
    rng: np.random.Generator,
    max_updates: float = 0.0,
) -> SimulationRun:
    """Burn in and sample. Double the run while its lag-1 autocorrelation is high and ``max_updates`` allows."""
    parallel.check_cancelled()
    chain, thinning = simulator.create_chain(eta, state, rng), max(thinning, simulator.min_thinning)
    chain.burn_in(_BURN_IN_SAMPLES * thinning)
    samples = chain.sample_statistics(sample_count, thinning)
    for _ in range(_MAX_DOUBLINGS):
        if (
            chain.exceeded_tie_limit
            or not _is_autocorrelated(samples)
            or 2 * simulator.get_chain_state(chain)[1] > max_updates
        ):
            break
        # Extend the run rather than restart it: discarding long excursions would bias the estimate.
        samples = np.concatenate([samples, chain.sample_statistics(sample_count, thinning)])[1::2]
        thinning *= 2
    state, update_count = simulator.get_chain_state(chain)
    return SimulationRun(eta, samples, thinning, state, update_count, chain.exceeded_tie_limit)


def _is_autocorrelated(samples: Array) -> bool:
    return bool(compute_lag1_autocorrelation(samples).max() > _MAX_LAG1_CORRELATION)


def compute_lag1_autocorrelation(samples: Array) -> Array:
    """Return the lag-1 autocorrelation of each column of ``samples``."""
    differences, variance = np.diff(samples, axis=0), samples.var(axis=0)
    # The autocorrelation of a statistic that rarely changes does not measure mixing.
    is_varying = (
        np.count_nonzero(
            np.abs(differences) > _RELATIVE_CHANGE_TOLERANCE * np.abs(samples).max(axis=0), axis=0
        )
        > len(samples) / _MAX_SAMPLES_PER_CHANGE
    )
    return np.where(is_varying, 1 - (differences**2).mean(axis=0) / np.where(is_varying, 2 * variance, 1), 0)


def estimate_autocorrelation_times(series: Sequence[Array]) -> Array:
    """Estimate each column's integrated autocorrelation time, in rows, from equally long runs.

    The variogram needs no mean, so that short runs at different parameters can be pooled without bias.
    """
    stacked_samples = np.stack(series)
    sample_count = stacked_samples.shape[1]
    max_lag = min(sample_count // _MAX_LAG_DIVISOR, _MAX_LAG)

    def compute_variogram(lag: int) -> Array:
        return ((stacked_samples[:, lag:] - stacked_samples[:, :-lag]) ** 2).mean(axis=(0, 1))

    sill = np.mean(
        [
            compute_variogram(lag)
            for lag in np.linspace(max_lag, sample_count // 2, _SILL_LAG_COUNT).astype(int)
        ],
        axis=0,
    )
    # The between-run error estimate accounts for statistics that rarely change.
    is_varying = (
        np.count_nonzero(np.diff(stacked_samples, axis=1), axis=(0, 1))
        > stacked_samples[..., 0].size / _MAX_POOLED_SAMPLES_PER_CHANGE
    )
    is_varying &= sill > _RELATIVE_VARIANCE_TOLERANCE * np.abs(stacked_samples).max(axis=(0, 1)) ** 2
    correlation = 1 - np.array([compute_variogram(lag) for lag in range(1, max_lag)]) / np.where(
        is_varying, sill, 1
    )
    is_significant = np.logical_and.accumulate(correlation > _MIN_CORRELATION, axis=0)
    return np.where(is_varying, 1 + 2 * (correlation * is_significant).sum(axis=0), 1.0)


def adapt_thinning(thinning: float, autocorrelation_time: float) -> int:
    """Return the thinning, in sweeps, that makes the autocorrelation time `SAMPLES_PER_DRAW` samples."""
    return max(
        1,
        round(
            thinning
            * float(
                np.clip(autocorrelation_time / SAMPLES_PER_DRAW, _MIN_THINNING_RATIO, _MAX_THINNING_RATIO)
            )
        ),
    )
