import math

import networkx as nx
import numpy as np
import pytest
from scipy import optimize, special, stats

import foes_bayes as fb
from foes_bayes.algorithms.adaptive_log_z import phase_annealing
from foes_bayes.algorithms.adaptive_log_z.adaptive_estimator import AdaptiveLikelihoodEstimator
from foes_bayes.algorithms.adaptive_log_z.importance_sampling import (
    ImportanceSample,
    StudentTMixture,
    adapt_proposal,
    run_independence_chain,
)
from foes_bayes.algorithms.adaptive_log_z.likelihood import Likelihood, NormalParameterPrior
from foes_bayes.algorithms.adaptive_log_z.normaliser import Normaliser
from foes_bayes.algorithms.adaptive_log_z.reweighting import MBARDensityOfStates
from foes_bayes.algorithms.adaptive_log_z.simulation import UpdateBudget, estimate_autocorrelation_times
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact.solver import enumerate_statistics
from foes_bayes.ergm.likelihood.extremal_graphs import iterate_block_patterns
from foes_bayes.ergm.likelihood.normaliser import (
    build_graph_likelihood,
    estimate_ergm_log_z,
    estimate_phase_masses,
    find_ergm_phases,
)
from foes_bayes.ergm.likelihood.simulator import GraphSimulator
from tests.ergm.reference_posteriors import assert_moments_close, compute_log_z, create_small_graph


def test_mbar_estimates_poisson_log_z_with_calibrated_error():
    rng, endpoints, errors, reported_variances = np.random.default_rng(0), np.array([[0.5], [2.5]]), [], []
    for _ in range(150):
        etas = rng.uniform(0, 3, (30, 1))
        density_of_states = MBARDensityOfStates(
            etas, [rng.poisson(np.exp(eta), (40, 1)).astype(float) for eta in etas]
        )
        errors.append(
            np.diff(density_of_states.evaluate(endpoints, endpoints)[0] - np.exp(endpoints[:, 0]))[0]
        )
        reported_variances.append(
            np.square(np.diff(density_of_states.compute_influence(endpoints, endpoints), axis=0)).sum()
        )
    assert abs(np.mean(errors)) < 4 * np.std(errors) / np.sqrt(150)
    assert np.sqrt(np.mean(reported_variances)) == pytest.approx(np.std(errors), rel=0.25)
    assert density_of_states.evaluate(endpoints + 6, endpoints + 6)[1].max() < 4


def test_autocorrelation_time_is_estimated_from_short_runs_with_different_means():
    rng, series = np.random.default_rng(0), np.zeros((300, 64, 1))
    for t in range(64):
        series[:, t] = 0.5 * series[:, t - 1] + rng.normal(size=(300, 1))
    assert estimate_autocorrelation_times(list(series + 10 * rng.normal(size=(300, 1, 1))))[
        0
    ] == pytest.approx(3, rel=0.15)


def test_importance_sampling_resolves_narrow_density_at_boundary():
    def compute_log_density(points):
        return np.where(points[:, 1] < 1, 1e3 * (points[:, 1] - 1) - points[:, 0] ** 2 / 2, -np.inf), None

    rng = np.random.default_rng(0)
    _, proposal = adapt_proposal(
        compute_log_density, StudentTMixture.from_normal(np.zeros(2), np.eye(2)), 1500, rng
    )
    sample = ImportanceSample.from_proposal(compute_log_density, proposal, 20_000, rng)
    assert_moments_close(sample.points[run_independence_chain(sample, 4, rng)[0]], [0, 0.999], [1, 1e-3])
    assert_moments_close(
        sample.points[sample.resample_stratified(3000, rng)], [0, 0.999], [1, 1e-3], 0.04, 0.04
    )
    log_integral, error = sample.estimate_log_integral()
    assert abs(log_integral - np.log(np.sqrt(2 * np.pi) / 1e3)) < 4 * error


@pytest.mark.parametrize(
    ("formula", "graph_class"),
    [
        (
            "edges + kstar(2) + triangle + gwesp(0.5) + gwdsp(1) + nodematch('side') + absdiff('age')",
            nx.Graph,
        ),
        ("edges + mutual + ttriple + ctriple + gwidegree(0.5) + isolates + twopath", nx.DiGraph),
    ],
)
def test_mean_field_statistics_match_random_block_graphs(formula, graph_class):
    design, rng = Design(formula, create_small_graph(14, [(0, 1)], graph_class)), np.random.default_rng(0)
    for name, _, pattern in iterate_block_patterns(design):
        if name in ("the complete graph", "2 hubs tied to all", "3 cliques") or "hub among" in name:
            probabilities = np.array([0.1, 0.8, 0.3])[: len(pattern.dyad_counts)]
            sampled_statistics = np.array(
                [design.compute_statistics(pattern.draw_ties(probabilities, rng)) for _ in range(300)]
            )
            assert np.all(
                np.abs(sampled_statistics.mean(axis=0) - pattern.compute_expected_statistics(probabilities))
                < 4.5 * sampled_statistics.std(axis=0) / 17 + 0.02
            )


@pytest.mark.parametrize("theta", [(-1, 0.2), (-3, 1.8), (-5.5, 3.3), (3, -4)])
def test_log_z_over_phases_matches_enumeration(theta, seven_node_enumeration):
    design, table = seven_node_enumeration
    theta = np.array(theta, dtype=float)
    normaliser = estimate_phase_masses(GraphSimulator(design), theta, np.random.default_rng(1), 0.03)
    assert normaliser.evaluate(theta[None]).log_z[0] == pytest.approx(
        compute_log_z(table, theta[None])[0], abs=0.15
    )


@pytest.fixture(scope="module")
def seven_node_enumeration():
    design = Design("edges + triangle", nx.path_graph(7))
    return design, enumerate_statistics(design)


def test_transient_phase_is_merged():
    rng, simulator = np.random.default_rng(0), GraphSimulator(Design("edges + triangle", nx.cycle_graph(16)))
    normaliser = estimate_phase_masses(simulator, np.array([-3.0, 0.6]), rng, 1.0)
    dense_phase = next(phase for phase in normaliser.phases if phase.mean_statistics[0] > 100)
    for _ in range(2):
        assert dense_phase in normaliser.phases
        dense_phase.add_runs(np.tile([-3.0, 0.1], (8, 1)), 32, UpdateBudget(1e7), rng)
        normaliser.merge_transient_phase()
    assert dense_phase not in normaliser.phases
    assert sum(phase.cell.contains(np.array([120.0, 560.0])) for phase in normaliser.phases) == 1


def test_mutual_model_log_z_has_calibrated_error():
    actual = estimate_ergm_log_z(
        fb.ERGM("edges + mutual", [-2, 1.5], nx.cycle_graph(30, nx.DiGraph)), random_seed=1
    )
    assert abs(actual.value - 435 * special.logsumexp([0, -2, -2, -2.5])) < 4 * actual.standard_error < 0.3


def test_dense_phase_is_bounded_without_simulation():
    n, theta = 3000, [-6.0, 0.02]
    dominant_phase = find_ergm_phases(fb.ERGM("edges + triangle", theta, nx.cycle_graph(n)), random_seed=1)[0]
    assert not dominant_phase.simulated and dominant_phase.share == 1 and "complete" in dominant_phase.name
    assert dominant_phase.log_mass == pytest.approx(np.dot(theta, special.comb(n, [2, 3])), rel=1e-6)


def test_surrogate_matches_exact_posterior_with_rare_and_empty_categories():
    """Ties are independent, so the surrogate can be compared with the exact likelihood."""
    rng, graph = np.random.default_rng(0), nx.gnp_random_graph(40, 0.1, seed=3)
    nx.set_node_attributes(graph, {i: min(i // 3, 2) + (i > 24) for i in graph}, "group")
    nx.set_node_attributes(graph, {i: rng.normal() for i in graph}, "x")
    design = Design("edges + nodemix('group') + nodecov('x') + absdiff('x')", graph)
    parameter_count = len(design.names)
    assert parameter_count == 12 and (design.observed_statistics == 0).any()
    simulated_likelihood = Likelihood(
        design.observed_statistics, [(1, Normaliser(GraphSimulator(design)))], design.names
    )
    draws = []
    for likelihood in build_graph_likelihood(design), simulated_likelihood:
        estimator = AdaptiveLikelihoodEstimator(
            likelihood, NormalParameterPrior(np.zeros(parameter_count), np.eye(parameter_count) / 25), rng
        )
        estimator.fit_likelihood()
        draws.append(estimator.sample_posterior(1000, 4).positions.reshape(-1, parameter_count))
    assert_moments_close(draws[1], draws[0].mean(axis=0), draws[0].std(axis=0), mean_tolerance=0.15)
    theta = draws[1][0]
    for point in theta, theta + 8:
        gradient = optimize.approx_fprime(
            point, lambda x: simulated_likelihood.evaluate(x[None]).log_likelihood[0], 1e-6
        )
        np.testing.assert_allclose(
            simulated_likelihood.compute_value_and_gradient(point)[1], gradient, rtol=1e-3, atol=1e-2
        )


def test_mcmle_matches_closed_form_and_handles_boundaries():
    graph = nx.gnp_random_graph(25, 0.1, seed=1, directed=True)
    graph.add_edges_from([(j, i) for i, j in list(graph.edges)[::3]])
    edge_count, mutual_count = fb.network_statistics("edges + mutual", graph)
    null_pair_count = 300 - edge_count + mutual_count
    half_asymmetric_count = (edge_count - 2 * mutual_count) / 2
    actual = fb.mcmle("edges + mutual", graph, random_seed=1)
    expected = np.log(
        [half_asymmetric_count / null_pair_count, mutual_count * null_pair_count / half_asymmetric_count**2]
    )
    assert np.all(np.abs(actual["estimate"] - expected) < 4.5 * actual["monte_carlo_error"])
    assert actual["standard_error"].iloc[1] == pytest.approx(
        np.sqrt(1 / mutual_count + 1 / null_pair_count + 2 / half_asymmetric_count), rel=0.1
    )
    boundary_estimate = fb.mcmle(
        "edges + triangle", nx.powerlaw_cluster_graph(150, 2, 0.9, seed=1), random_seed=1
    )["estimate"]
    sparse_log_z = special.comb(150, 2) * np.logaddexp(0, boundary_estimate["edges"])
    assert boundary_estimate @ special.comb(150, [2, 3]) == pytest.approx(
        sparse_log_z, abs=200
    )  # the complete graph balances it
    with pytest.raises(fb.InputError, match="triangle is at its smallest"):
        fb.mcmle("edges + triangle", nx.cycle_graph(12))


def test_quadrature_log_z_has_calibrated_error(monkeypatch):
    monkeypatch.setattr(phase_annealing, "_MAX_MBAR_PATH_UPDATES", 0)
    family, z_scores = fb.ERGM("edges + mutual", [-3.0, 4.0], nx.empty_graph(120, nx.DiGraph)), []
    expected = 120 * 119 / 2 * np.log(1 + 2 * np.exp(-3) + np.exp(-2))
    for seed in range(6):
        actual = estimate_ergm_log_z(family, seed, accuracy=20)
        z_scores.append((actual.value - expected) / actual.standard_error)
        assert actual.standard_error < 20
    assert 0.1 < np.sqrt(np.mean(np.square(z_scores))) < 2


def test_divergent_chains_fall_back_to_complete_graph_bound():
    family = fb.ERGM("edges + triangle", [-3, 0.5], nx.watts_strogatz_graph(1300, 4, 0.5, seed=0))
    actual = fb.log_z(family, random_seed=0)
    assert actual.lower == actual.value == pytest.approx(-3 * math.comb(1300, 2) + 0.5 * math.comb(1300, 3))
    assert actual.standard_error is None


def test_mean_field_results_are_labelled_approximate():
    family = fb.ERGM("edges + kstar(2)", [1.0, 1e-4], nx.empty_graph(700))
    actual = fb.entropy(family, random_seed=0)
    assert actual.standard_error is None and "mean-field" in actual.method
    tie_probability = optimize.fixed_point(lambda p: special.expit(1 + 2e-4 * 698 * p), 0.5)
    assert actual.value == pytest.approx(
        math.comb(700, 2) * stats.bernoulli(tie_probability).entropy(), rel=0.01
    )
    with pytest.warns(fb.Notice, match="2 of 2 graphs are approximate"):
        fb.sample(family, 2, chains=1, outcomes=False, random_seed=0)


def test_tie_marginals_have_calibrated_errors():
    actual = fb.marginals(
        fb.ERGM("edges + mutual", [-2.0, 2.5], nx.empty_graph(15, nx.DiGraph)), random_seed=0
    )
    expected = (np.exp(-2) + np.exp(-1.5)) / (1 + 2 * np.exp(-2) + np.exp(-1.5))
    z_scores = (actual[:][:, 1] - expected) / actual.standard_error[:][:, 1]
    assert 0.8 < np.sqrt(np.mean(z_scores**2)) < 1.3
