import numpy as np
import pytest
from scipy import sparse

import foes_bayes as fb
from foes_bayes.algorithms.optimization.maximization import MaximizationState, TimeBudget, run_solvers
from foes_bayes.boltzmann.bounds import deep, rbm
from foes_bayes.diagnostics.lrep import bound_lrep
from foes_bayes.mrf.bounds import ising
from tests.diagnostics.extreme_assertions import (
    approx_tight,
    assert_contains,
    assert_extremes_attained,
    compute_all_log_weights,
    compute_max_change,
    verify_flip_sensitivity,
    verify_lrep,
)

SCALES = [0.0, 1e-3, 0.3, 2.0, 300.0]


def create_random_rbm(seed, n_visible, n_hidden, scale, bias=None):
    normal, bias = np.random.default_rng(seed).normal, scale if bias is None else bias
    return fb.RBM(
        normal(0, bias, n_visible), normal(0, bias, n_hidden), normal(0, scale, (n_visible, n_hidden))
    )


def create_random_ising(seed, n_sites, mean=0.0, field=1.0):
    normal = np.random.default_rng(seed).normal
    return fb.Ising(normal(0, field, n_sites), np.triu(normal(mean, 1, (n_sites, n_sites)), 1))


def create_random_deep_machine(kind, seed, layers, scale=0.7):
    normal = np.random.default_rng(seed).normal
    biases = [normal(0, scale, size) for size in layers]
    return kind(biases[0], biases[1:], [normal(0, scale, layers[k : k + 2]) for k in range(len(layers) - 1)])


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("shape", [(1, 1), (4, 0), (9, 5), (11, 70), (17, 2)])
def test_rbm_enumeration_is_exact(shape, scale):
    distribution = create_random_rbm(0, *shape, scale)
    log_weights = compute_all_log_weights(distribution)
    assert (
        verify_lrep(distribution, 1.0, log_weights).exact
        and verify_flip_sensitivity(distribution, 1.0, log_weights).exact
    )


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("n_hidden", [0, 3, 30])
def test_rbm_bounds_converge_to_exact_value(n_hidden, scale, no_enumeration):
    distribution = create_random_rbm(1, 12, n_hidden, scale)
    log_weights = compute_all_log_weights(distribution)
    results = [verify_lrep(distribution, seconds, log_weights) for seconds in (0.0, 0.003, 1.0)]
    assert results[0].upper >= results[1].upper >= results[2].upper and results[2].exact
    verify_flip_sensitivity(distribution, 0.0, log_weights)
    assert verify_flip_sensitivity(distribution, 0.1, log_weights).lower == approx_tight(
        compute_max_change(log_weights)
    )


@pytest.mark.parametrize("seed", range(12))
def test_each_rbm_solver_bounds_extreme_in_isolation(seed, no_enumeration, monkeypatch):
    # A concurrent local search would mask excessive pruning by branch and bound.
    distribution = create_random_rbm(seed, 13, [4, 8, 25][seed % 3], [0.2, 1.0][seed % 2], bias=0.2)
    log_weights = compute_all_log_weights(distribution)
    monkeypatch.setattr(rbm.Annealer, "search", lambda *_, **__: iter(()))
    for extreme_index, expected in enumerate([log_weights.max(), -log_weights.min()]):
        for solver_index in range(3):
            maximizer = rbm.create_rbm_maximizers(rbm.RBMParameters.from_rbm(distribution), 1.0)[
                extreme_index
            ]
            maximizer.value, maximizer.solvers = -1e9, maximizer.solvers[solver_index : solver_index + 1]
            run_solvers([maximizer], TimeBudget(0.3))
            assert maximizer.value - 1e-9 <= expected <= maximizer.upper + 1e-9


@pytest.mark.parametrize("shape", [(9, 4), (3, 10)])
def test_joint_rbm_lrep_is_exact(shape):
    assert verify_lrep(create_random_rbm(2, *shape, 1.0).joint(), 1.0).exact


def test_lrep_is_exact_for_wide_rbm_with_small_hidden_layer():
    distribution = create_random_rbm(3, 64, 10, 0.3)
    result = fb.lrep(distribution)
    assert result.exact
    assert_extremes_attained(distribution, result)


def test_large_rbm_interval_is_narrow_and_reproducible():
    distribution = create_random_rbm(4, 300, 100, 0.1)
    first_result, second_result = (bound_lrep(distribution, TimeBudget(0.3)) for _ in range(2))
    assert (
        first_result == second_result and first_result.lower < first_result.upper < 1.4 * first_result.lower
    )
    assert_extremes_attained(distribution, first_result)


def test_rbm_draw_bounds_are_independent_of_core_count():
    distribution = create_random_rbm(5, 30, 6, 0.3)
    weights = np.random.default_rng(5).normal(0, 0.3, (150, 30, 6))
    with fb.workers(cores=1):
        serial_result = fb.lrep_of_draws(distribution, {"weights": weights}, 0.0)
    with fb.workers(cores=2):
        parallel_result = fb.lrep_of_draws(distribution, {"weights": weights}, 0.0)
    np.testing.assert_array_equal(serial_result.upper, parallel_result.upper)
    exact_result = fb.lrep(distribution.with_parameters(weights=weights[-1]))
    assert (
        exact_result.exact
        and serial_result.lower[-1] - 1e-9 <= exact_result.value <= serial_result.upper[-1] + 1e-9
    )


@pytest.mark.parametrize("seed", range(20))
def test_ising_equals_brute_force(seed):
    distribution = create_random_ising(seed, 1 + seed % 14, mean=seed % 3 - 1, field=seed % 4)
    if seed % 5 == 0:
        distribution = fb.Ising(distribution.fields.round(), distribution.couplings.round())
    log_weights = compute_all_log_weights(distribution)
    verify_lrep(distribution, 0.0, log_weights)
    assert (
        verify_lrep(distribution, 1.0, log_weights).exact
        and verify_flip_sensitivity(distribution, 0.0, log_weights).exact
    )


@pytest.mark.parametrize("seed", range(3))
def test_ising_semidefinite_and_nested_searches_agree(seed):
    distribution = create_random_ising(seed, 30, mean=seed - 1)
    matrix = ising.build_bordered_matrix(distribution.fields, distribution.couplings)
    maximizer = MaximizationState(-1e9)
    maximizer.solvers = [
        ising._bound_by_semidefinite_relaxation(maximizer, distribution, 1.0, lambda states: 0.0)
    ]
    run_solvers([maximizer], TimeBudget(5.0))
    assert maximizer.solved and maximizer.value == approx_tight(
        ising.NestedSearch(matrix).advance_search(5.0).value
    )


@pytest.mark.parametrize("n_sites", [40, 41])
def test_curie_weiss_lrep_equals_closed_form(n_sites):
    result = fb.lrep(fb.Ising(np.zeros(n_sites), 0.1 * (1 - np.eye(n_sites))))
    assert result.exact and result.value == approx_tight(0.1 * (n_sites**2 - n_sites % 2) / 2)


def test_eigenvalue_bound_is_tight_for_large_matrix():
    matrix = create_random_ising(0, 520).couplings
    max_eigenvalue = np.linalg.eigvalsh(matrix)[-1]
    assert max_eigenvalue <= ising._bound_max_eigenvalue(matrix) <= 1.04 * max_eigenvalue


def test_lrep_is_exact_for_long_ising_chain():
    couplings = np.random.default_rng(0).normal(size=2999)
    result = fb.lrep(fb.Ising(np.zeros(3000), sparse.diags_array(couplings, offsets=1)))
    assert result.exact and result.value == approx_tight(2 * np.abs(couplings).sum())


@pytest.mark.parametrize("kind", [fb.DBM, fb.DBN])
@pytest.mark.parametrize("layers", [(9, 3, 2), (7, 6, 2), (6, 3, 3, 2)])
def test_deep_bounds_contain_exact_values(kind, layers, no_enumeration, monkeypatch):
    distribution = create_random_deep_machine(kind, 0, layers)
    log_weights = compute_all_log_weights(distribution)
    for seconds in 0.0, 0.3:
        verify_lrep(distribution, seconds, log_weights)
    verify_flip_sensitivity(distribution, 0.01, log_weights)
    joint_log_weights = compute_all_log_weights(distribution.joint())
    verify_lrep(distribution.joint(), 0.02, joint_log_weights)
    verify_flip_sensitivity(distribution.joint(), 0.01, joint_log_weights)
    monkeypatch.setattr(deep, "_get_marginal_rule", lambda _: None)
    outer_bounds = bound_lrep(distribution, TimeBudget(0.02))
    assert_contains(outer_bounds.highest, log_weights.max())
    assert_contains(outer_bounds.lowest, log_weights.min())
    assert_contains(fb.flip_sensitivity(distribution), compute_max_change(log_weights))


@pytest.mark.parametrize("kind", [fb.DBM, fb.DBN])
def test_intractable_deep_model_has_finite_lrep_interval(kind):
    result = bound_lrep(create_random_deep_machine(kind, 1, (50, 40, 40), 0.3), TimeBudget(0.05))
    assert 0 <= result.lower < result.upper < np.inf
