"""Assertions that compare LREP and flip sensitivity with brute force."""

import numpy as np
import pytest

from foes_bayes.algorithms.optimization.maximization import TimeBudget
from foes_bayes.diagnostics.flip_sensitivity import bound_flip_sensitivity
from foes_bayes.diagnostics.lrep import bound_lrep


def compute_all_log_weights(distribution):
    """Return the log weights with one axis per site, without using the site rule."""
    cardinalities = tuple(distribution.cardinalities)
    return distribution.log_weight(
        distribution.decode(np.indices(cardinalities).reshape(len(cardinalities), -1).T)
    ).reshape(cardinalities)


def approx_tight(value):
    return pytest.approx(value, rel=1e-9, abs=1e-9)


def assert_contains(result, expected):
    assert result.lower <= expected + 1e-9 * (1 + abs(expected))
    assert result.upper >= expected - 1e-9 * (1 + abs(expected))


def assert_extremes_attained(distribution, result):
    assert distribution.log_weight(result.mode) == approx_tight(result.highest.lower)
    assert distribution.log_weight(result.anti_mode) == approx_tight(result.lowest.upper)
    assert result.value == result.lower == approx_tight(result.highest.lower - result.lowest.upper)


def assert_flip_attained(distribution, result):
    high_outcome, low_outcome = result.pair
    assert np.flatnonzero(high_outcome != low_outcome).tolist() == [result.site]
    assert distribution.log_weight(high_outcome) - distribution.log_weight(low_outcome) == approx_tight(
        result.lower
    )


def verify_lrep(distribution, seconds, log_weight_table=None):
    log_weight_table = compute_all_log_weights(distribution) if log_weight_table is None else log_weight_table
    finite_log_weights = log_weight_table[log_weight_table > -np.inf]
    result = bound_lrep(distribution, TimeBudget(seconds))
    assert_contains(result, np.ptp(finite_log_weights))
    assert_contains(result.highest, finite_log_weights.max())
    assert_contains(result.lowest, finite_log_weights.min())
    assert_extremes_attained(distribution, result)
    return result


def compute_max_change(log_weight_table):
    log_weight_table = np.where(log_weight_table > -np.inf, log_weight_table, np.nan)
    return max(np.nanmax(np.ptp(log_weight_table, axis=site)) for site in range(log_weight_table.ndim))


def verify_flip_sensitivity(distribution, seconds, log_weight_table=None):
    result = bound_flip_sensitivity(distribution, TimeBudget(seconds))
    assert_contains(
        result,
        compute_max_change(
            compute_all_log_weights(distribution) if log_weight_table is None else log_weight_table
        ),
    )
    assert_flip_attained(distribution, result)
    return result
