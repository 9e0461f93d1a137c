import tracemalloc

import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.optimization.maximization import MaximizationState, TimeBudget, run_solvers
from foes_bayes.mrf.bounds import elimination, mrf
from tests.diagnostics.extreme_assertions import (
    approx_tight,
    assert_extremes_attained,
    compute_all_log_weights,
    verify_flip_sensitivity,
    verify_lrep,
)


def create_random_factors(seed):
    rng = np.random.default_rng(seed)
    cardinalities = np.append(rng.integers(1, 4, 6), 2)
    scopes = [rng.permutation(7)[: rng.integers(1, 4)] for _ in range(9)]
    return cardinalities, [(scope, rng.normal(size=cardinalities[scope])) for scope in scopes]


@pytest.mark.parametrize("seed", range(8))
def test_random_mrf_bounds_match_enumeration(seed, monkeypatch):
    distribution = fb.MRF(*create_random_factors(seed), log=True)
    log_weights = compute_all_log_weights(distribution)
    assert (
        verify_lrep(distribution, 1.0, log_weights).exact
        and verify_flip_sensitivity(distribution, 1.0, log_weights).exact
    )
    monkeypatch.setattr(elimination, "plan_elimination", lambda *_: None)
    verify_lrep(distribution, 0.0, log_weights)
    verify_lrep(distribution, 0.2, log_weights)
    monkeypatch.setattr(mrf, "_MAX_STATE_PAIRS", 0)
    verify_flip_sensitivity(distribution, 0.0, log_weights)


@pytest.mark.parametrize("evidence", [None, {6: 1}])
def test_zero_potentials_give_infinite_lrep_and_flip_sensitivity(evidence):
    cardinalities, factors = create_random_factors(3)
    if evidence is None:
        factors.append(([6], [0.0, -np.inf]))
    distribution = fb.MRF(cardinalities, factors, log=True, evidence=evidence)
    lrep_result, flip_result = fb.lrep(distribution), fb.flip_sensitivity(distribution)
    assert lrep_result.exact and flip_result.exact and lrep_result.value == flip_result.value == np.inf
    assert distribution.log_weight(lrep_result.mode) == approx_tight(
        compute_all_log_weights(distribution).max()
    )
    assert (
        distribution.log_weight(lrep_result.anti_mode)
        == distribution.log_weight(flip_result.pair[1])
        == -np.inf
        < distribution.log_weight(flip_result.pair[0])
    )


def test_lrep_raises_if_all_weights_are_zero():
    with pytest.raises(fb.InputError, match="Every outcome has weight zero"):
        fb.lrep(fb.MRF([2], [([0], [0, 1]), ([0], [1, 0])]))


@pytest.mark.parametrize("method", [elimination._bound_by_clusters, elimination._bound_by_mini_buckets])
def test_partial_elimination_bounds_contain_maximum(method):
    rng = np.random.default_rng(0)
    distribution = fb.MRF.grid((9, 9), 2, coupling=rng.normal(size=144), fields=rng.normal(0, 0.3, (81, 2)))
    expected, maximization = fb.lrep(distribution).highest, MaximizationState()
    maximization.solvers = [
        method(
            maximization,
            distribution,
            lambda states: maximization.update_incumbent(distribution.log_weight(states), states),
            2**20,
        )
    ]
    run_solvers([maximization], TimeBudget(0.3))
    assert (
        expected.exact
        and maximization.value - 1e-9 <= expected.value <= maximization.upper + 1e-9 < 1.15 * expected.value
    )


def test_high_treewidth_potts_grid_has_tight_bounds():
    distribution = fb.MRF.grid((25, 25), 3, coupling=0.5)
    lrep_result, flip_result = fb.lrep(distribution), fb.flip_sensitivity(distribution)
    assert (
        lrep_result.lower <= 0.5 * 1200 == approx_tight(lrep_result.upper)
        and lrep_result.lower > 0.99 * lrep_result.upper
    )
    assert flip_result.exact and flip_result.value == approx_tight(2.0)
    assert_extremes_attained(distribution, lrep_result)


def test_factor_maxima_do_not_copy_shared_table():
    factors = fb.MRF.grid((20, 20), 64, coupling=0.5).factors
    elimination.compute_factor_maxima(factors)  # so that loading its kernels is not counted
    tracemalloc.start()
    factor_maxima = elimination.compute_factor_maxima(factors)
    peak_memory_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factor_maxima.tolist() == [0.0] * 400 + [0.5] * 760
    assert peak_memory_bytes < 10 * factors.tables.nbytes
