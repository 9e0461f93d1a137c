import numpy as np
import pytest
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.mrf.exact.dense_ising import compute_ising_moments, sample_ising_outcomes
from foes_bayes.mrf.exact.elimination import Elimination, plan_elimination
from tests.mrf.cases import (
    EDGE_CASE_MRFS,
    compute_exact_results,
    compute_log_weights,
    create_random_grid,
    enumerate_outcomes,
)


def assert_frequencies_match(indices, log_weights):
    expected = len(indices) * special.softmax(log_weights)
    actual = np.bincount(indices, minlength=len(log_weights))
    assert not actual[expected == 0].any()
    assert stats.poisson.sf(actual - 1, expected).min() > 1e-4 / len(log_weights)


@pytest.mark.parametrize("name", EDGE_CASE_MRFS)
def test_elimination_matches_enumeration(name):
    mrf, log_weights = EDGE_CASE_MRFS[name], compute_log_weights(EDGE_CASE_MRFS[name])
    elimination, (log_z, marginals) = Elimination.from_mrf(mrf), compute_exact_results(mrf)
    assert elimination.compute_log_z() == pytest.approx(log_z, abs=1e-10)
    np.testing.assert_allclose(fb.marginals(mrf, "exact"), marginals, atol=1e-11)
    value, states = elimination.find_maximum()
    assert value == pytest.approx(log_weights.max()) == mrf.log_weight(states)
    draws = elimination.draw_states(20_000, np.random.default_rng(0))
    assert_frequencies_match(np.ravel_multi_index(draws.T, mrf.cardinalities), log_weights)


@pytest.mark.parametrize("scale", [0.3, 60.0])
def test_cliques_larger_than_block_match_enumeration(scale):
    rng = np.random.default_rng(1)
    ising = fb.Ising(rng.normal(0, scale, 13), rng.normal(0, scale, 78))
    log_z, marginals = compute_exact_results(ising)
    actual_log_z, actual_marginals = plan_elimination(ising).compute_marginals()
    assert actual_log_z == pytest.approx(log_z, abs=1e-10)
    np.testing.assert_allclose(actual_marginals, marginals.ravel(), atol=1e-11)


def test_long_chain_log_z_matches_closed_form():
    n_sites = 20_000
    order = np.random.default_rng(0).permutation(n_sites)
    chain = fb.Ising.from_edges(np.zeros(n_sites), np.column_stack([order[:-1], order[1:]]), 0.8)
    result = fb.log_z(chain)
    assert result.exact and "tree" in result.method
    assert result.value == pytest.approx(np.log(2) + (n_sites - 1) * np.log(2 * np.cosh(0.8)), rel=1e-11)


def test_permuted_grid_is_eliminated_near_treewidth():
    edges = np.random.default_rng(0).permutation(196)[fb.grid_edges((14, 14))]
    assert plan_elimination(fb.MRF.potts(edges, 2, 1.0)).width <= 15


def test_elimination_over_limits_raises_limit_error():
    for side in (40, 150):
        with pytest.raises(fb.LimitError, match="hypertree"):
            fb.log_z(fb.MRF.grid((side, side), 2, 0.3), "exact")
    with pytest.raises(fb.LimitError, match=r"needs .* GiB"):
        fb.marginals(create_random_grid(0, (14, 14)), "exact", memory=2**20)


def test_marginals_raise_for_contradictory_evidence():
    mrf = fb.MRF([2, 2], [([0, 1], np.eye(2))], evidence={0: 0, 1: 1})
    assert fb.log_z(mrf).value == -np.inf
    for method in ("exact", "bethe"):
        with pytest.raises(fb.InputError, match="contradict"):
            fb.marginals(mrf, method)


@pytest.mark.parametrize(("n_sites", "scale"), [(3, 1.0), (8, 0.5), (10, 14.0), (7, 300.0)])
def test_dense_ising_moments_and_draws_match_enumeration(n_sites, scale):
    rng = np.random.default_rng(n_sites)
    ising = fb.Ising(rng.normal(0, scale, n_sites), rng.normal(0, scale, n_sites * (n_sites - 1) // 2))
    log_weights, spins = compute_log_weights(ising), 2.0 * enumerate_outcomes(ising) - 1
    probabilities = special.softmax(log_weights)
    log_z, moments = compute_ising_moments(ising.fields, ising.couplings)
    assert log_z == pytest.approx(special.logsumexp(log_weights), abs=1e-10)
    np.testing.assert_allclose(
        moments, (spins.T * probabilities) @ spins + np.diag(probabilities @ spins - 1), atol=1e-11
    )
    draws = sample_ising_outcomes(ising.fields, ising.couplings, rng.random((20_000, 2)))
    assert_frequencies_match(draws, log_weights.reshape((2,) * n_sites).T.ravel())
