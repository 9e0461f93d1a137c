import networkx as nx
import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.mrf.bounds.mini_buckets import MiniBuckets
from foes_bayes.mrf.exact.elimination import Elimination
from tests.example_families import EXAMPLE_FAMILIES
from tests.mrf.cases import (
    EDGE_CASE_MRFS,
    compute_exact_results,
    compute_log_weights,
    create_random_grid,
    create_random_tree,
)

MODELS = EDGE_CASE_MRFS | {
    f"grid-{seed}": fb.MRF.from_ising(create_random_grid(seed, (3, 4), 0.5 + seed)) for seed in range(3)
}


@pytest.mark.parametrize("name", MODELS)
def test_bounds_are_valid_at_every_iteration(name):
    mrf, log_z = MODELS[name], compute_exact_results(MODELS[name])[0]
    for method, options in (
        ("trw", {"steps": 10}),
        ("trw", {"steps": 5, "iterations": 1}),
        ("hypertree", {"width": 1, "iterations": 20}),
        ("hypertree", {"width": 2, "iterations": 0}),
    ):
        result = fb.log_z(mrf, method, **options)
        assert log_z - 1e-9 <= min(result.history) == result.upper == result.value < np.inf
    for iterations in (1, None):
        assert -np.inf < fb.log_z(mrf, "mean_field", iterations=iterations).lower <= log_z + 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_mode_and_marginals_are_within_bounds(name):
    mrf = MODELS[name]
    buckets = MiniBuckets.from_factors(mrf.free_factors, 1)
    buckets.tighten_bound(10, 0.1)
    assert compute_log_weights(mrf).max() <= buckets.decode_states()[0] + 1e-9
    log_z, marginals = compute_exact_results(mrf)
    bounds = fb.marginal_bounds(mrf, log_z, trees=2)
    assert (np.asarray(bounds.lower) <= marginals + 1e-9).all()
    assert (marginals <= np.asarray(bounds.upper) + 1e-9).all()


def test_marginal_bounds_are_tight_on_small_grid_and_exact_on_tree():
    bounds = fb.marginal_bounds(create_random_grid(0))
    assert 0 < np.mean(np.subtract(bounds.upper, bounds.lower)) < 0.1
    bounds = fb.marginal_bounds(create_random_tree(0))
    np.testing.assert_allclose(bounds.lower, bounds.upper, atol=1e-9)
    with pytest.raises(fb.InputError, match="no upper bound"):
        fb.marginal_bounds(create_random_grid(0), 0.0)


def test_bounds_are_exact_on_tractable_models():
    tree, grid = create_random_tree(0), create_random_grid(0)
    for result, family in ((fb.log_z(tree, "trw"), tree), (fb.log_z(grid, "hypertree", width=3), grid)):
        assert result.exact and result.value == pytest.approx(compute_exact_results(family)[0], abs=1e-10)
    independent_ising = fb.Ising([0.3, -1.0], np.zeros((2, 2)))
    assert fb.log_z(independent_ising, "mean_field").value == pytest.approx(
        compute_exact_results(independent_ising)[0], abs=1e-10
    )


def test_mini_bucket_gradient_matches_finite_differences():
    buckets = MiniBuckets.from_factors(EDGE_CASE_MRFS["plain-0"].free_factors, 2)
    rng, tree = np.random.default_rng(0), buckets.tree
    tables, weights = rng.normal(size=len(tree.factors.tables)), rng.uniform(0.2, 1, tree.n_buckets)
    table_direction = rng.normal(size=len(tables))
    weight_direction = rng.normal(size=len(weights))
    derivatives = tree.compute_derivatives(tables, weights)
    forward_value, backward_value = (
        tree.eliminate_sites(tables + step * table_direction, weights + step * weight_direction)[0]
        for step in (1e-5, -1e-5)
    )
    assert (forward_value - backward_value) / 2e-5 == pytest.approx(
        derivatives.table_gradient @ table_direction + derivatives.weight_gradient @ weight_direction,
        abs=1e-6,
    )


def test_grid_bounds_are_as_tight_as_published_solvers():
    grid = create_random_grid(0, (10, 10), 1.0)
    log_z = fb.log_z(grid).value
    assert fb.log_z(grid, "trw").upper - log_z < 8.89 < fb.log_z(grid, "trw", steps=0).upper - log_z
    for width, max_gap in ((4, 4.60), (8, 0.72)):
        result = fb.log_z(grid, "hypertree", width=width)
        assert result.width == width and 0 < result.upper - log_z < max_gap


def test_tightening_decreases_valid_bound_on_maximum():
    mrf = fb.MRF.from_ising(create_random_grid(0, (10, 10), 1.0))
    buckets, maximum = MiniBuckets.from_factors(mrf.factors, 4), Elimination.from_mrf(mrf).find_maximum()[0]
    initial_gap = buckets.decode_states()[0] - maximum
    for temperature in (0.3, 0.1, 0.02):
        history = buckets.tighten_bound(50, temperature)
        assert (np.diff(history) <= 0).all() and history[-1] < history[0]
        assert maximum - 1e-9 <= buckets.decode_states()[0] <= history[-1] + 1e-9
    # L-BFGS is chaotic at low temperature: rounding errors move the final gap by a quarter of its size.
    assert buckets.decode_states()[0] - maximum < initial_gap / 2


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
def test_log_z_and_marginals_match_enumeration(name):
    (log_z, marginals) = compute_exact_results(EXAMPLE_FAMILIES[name])
    result = fb.log_z(EXAMPLE_FAMILIES[name])
    assert result.exact and result.value == pytest.approx(log_z, abs=1e-10)
    np.testing.assert_allclose(fb.marginals(EXAMPLE_FAMILIES[name]), marginals, atol=1e-10)


def test_rbm_bounds_use_joint_distribution():
    rbm, log_z = EXAMPLE_FAMILIES["rbm"], compute_exact_results(EXAMPLE_FAMILIES["rbm"])[0]
    assert fb.log_z(rbm, "mean_field").lower < log_z < fb.log_z(rbm, "trw").upper
    np.testing.assert_allclose(fb.marginals(rbm, "bethe"), compute_exact_results(rbm)[1], atol=0.05)


def test_high_treewidth_estimate_is_within_proved_bounds():
    # Curie-Weiss: Z is a sum over the number of positive spins.
    n_sites, positive_counts = 40, np.arange(41)
    ising = fb.Ising(np.full(n_sites, 0.1), np.full(n_sites * (n_sites - 1) // 2, 0.01))
    magnetisation = 2 * positive_counts - n_sites
    log_masses = (
        np.log(special.comb(n_sites, positive_counts))
        + 0.1 * magnetisation
        + 0.01 * (magnetisation**2 - n_sites) / 2
    )
    result, marginals = fb.log_z(ising, random_seed=0), fb.marginals(ising, random_seed=0)
    assert not result.exact and result.lower < special.logsumexp(log_masses) < result.upper < np.inf
    assert abs(result.value - special.logsumexp(log_masses)) < 4 * result.standard_error
    errors = np.asarray(marginals)[:, 1] - special.softmax(log_masses) @ positive_counts / n_sites
    assert not marginals.exact and (np.abs(errors) < 6 * np.asarray(marginals.standard_error)[:, 1]).all()


@pytest.mark.validate
def test_large_ferromagnet_estimate_matches_ordered_phase():
    # Onsager's log Z per site at a coupling of 0.6 is 1.2101; the disordered fixed point gives 1.033.
    ferromagnet = fb.Ising.from_edges(np.zeros(48 * 48), fb.grid_edges((48, 48), periodic=True), 0.6)
    result = fb.log_z(ferromagnet) / 48**2
    assert result.lower < result.value < 1.2101 < result.upper and result.value > 1.209


def test_sampled_ergm_marginals_match_exact():
    ergm = fb.ERGM("edges + triangle", [-1.0, 0.3], nx.empty_graph(5))
    sampled_marginals = fb.marginals(ergm, "sampling", draws=500, random_seed=0)
    assert (
        np.abs(np.subtract(sampled_marginals, fb.marginals(ergm)))
        < 6 * np.asarray(sampled_marginals.standard_error)
    ).all()


def test_invalid_arguments_raise_input_error():
    grid = create_random_grid(0)
    for call, message in (
        (lambda: fb.log_z(grid, "TWR"), "Did you mean 'trw'"),
        (lambda: fb.log_z(grid, "hypertree", widht=2), "Did you mean 'width'"),
        (lambda: fb.log_z(grid, "hypertree", width=0), "width"),
        (lambda: fb.log_z(EXAMPLE_FAMILIES["custom"], "bethe"), "needs an MRF"),
        (lambda: fb.marginals(np.eye(2)), "Expected a distribution"),
        (lambda: fb.belief_propagation(grid, damping=1), "damping"),
    ):
        with pytest.raises(fb.InputError, match=message):
            call()
