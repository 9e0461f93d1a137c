"""Network posteriors against long references, enumeration and simulation-based calibration."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact.solver import enumerate_statistics
from foes_bayes.ergm.likelihood.normaliser import sample_graphs
from tests.ergm.reference_posteriors import (
    assert_moments_close,
    compute_exact_posterior,
    create_normal_log_prior,
    create_small_graph,
)

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore::foes_bayes.Notice")]
REFERENCE_PATH = Path(__file__).parents[1] / "references" / "posteriors.json"


@pytest.fixture(scope="module")
def reference_fits(reference_data_directory):
    """Find each network and stored fit that has a given entry."""
    network_directory = reference_data_directory / "networks"
    datasets = json.loads((network_directory / "reference.json").read_text())["datasets"]

    def find_fits(entry):
        for name, dataset in datasets.items():
            for formula, fit in dataset["fits"].items():
                if entry in fit:
                    graph = fb.read_network(
                        network_directory / name / "edges.csv",
                        network_directory / name / "nodes.csv",
                        directed=dataset["directed"],
                    )
                    yield (
                        name,
                        formula,
                        graph,
                        {key: _convert_entry(value) for key, value in fit[entry].items()},
                    )

    return find_fits


def _convert_entry(entry):
    return np.array(list(entry.values())) if isinstance(entry, dict) else entry


def sample_posterior_draws(formula, graph, sd=10, seed=1, **settings):
    idata = fb.ERGMModel(formula, graph, fb.NormalPrior(0, sd)).fit(
        random_seed=seed, progressbar=False, **settings
    )
    return idata.posterior["theta"].values.reshape(-1, idata.posterior.sizes["term"])


def test_posteriors_match_precise_references(reference_fits):
    for name, formula, graph, expected in reference_fits("posterior"):
        assert_moments_close(
            sample_posterior_draws(formula, graph),
            expected["mean"],
            expected["sd"],
            0.15,
            0.15 if name == "karate" else 0.1,
        )


def test_posteriors_match_long_bergm_runs(reference_fits):
    for _, formula, graph, expected in reference_fits("bergm_long"):
        draws = sample_posterior_draws(formula, graph)
        assert np.all(np.abs(draws.mean(axis=0) - expected["mean"]) < 3 * expected["mcse_mean"]), formula
        np.testing.assert_allclose(draws.std(axis=0), expected["sd"], rtol=0.2)


@pytest.mark.parametrize("name", ["karate", "lazega"])
def test_stored_references_match_exchange_algorithm(name):
    entry = {key: np.array(value) for key, value in json.loads(REFERENCE_PATH.read_text())[name].items()}
    error = np.hypot(entry["mean_error"], entry["exchange_mean_error"])
    assert np.all(np.abs(entry["mean"] - entry["exchange_mean"]) < 3.5 * error)
    np.testing.assert_allclose(entry["sd"], entry["exchange_sd"], rtol=0.1)


def test_maximum_likelihood_estimates_match_r(reference_fits):
    for _, formula, graph, expected in reference_fits("mcmle"):
        if "coef" in expected:
            actual = fb.mcmle(formula, graph, random_seed=1)
            np.testing.assert_allclose(
                (actual["estimate"] - expected["coef"]) / expected["se"], 0, atol=0.5, err_msg=formula
            )


def test_twelve_parameter_fit_reproduces_observed_statistics(reference_fits):
    """Over the true posterior, the mean of simulated statistics is the observed value plus the log prior's gradient."""
    _, formula, graph, _ = next(
        case for case in reference_fits("mcmle") if len(case[3].get("coef", ())) == 12
    )
    model = fb.ERGMModel(formula, graph, fb.NormalPrior(0, 10))
    idata = model.fit(random_seed=1, progressbar=False)
    draws = idata.posterior["theta"].values.reshape(-1, 12)
    simulated_statistics = model.predict_statistics(idata, 2000, random_seed=1).to_numpy()
    shift = np.cov(draws.T) @ (
        model.design.observed_statistics - simulated_statistics.mean(axis=0) - draws.mean(axis=0) / 100
    )
    np.testing.assert_allclose(shift / draws.std(axis=0), 0, atol=0.15)


@pytest.mark.parametrize(
    "formula", ["edges + triangle", "edges + kstar(2) + triangle", "edges + gwesp(0.5) + nodematch('side')"]
)
def test_seven_node_posteriors_match_enumeration(formula):
    cliques = nx.disjoint_union(nx.complete_graph(3), nx.complete_graph(4))
    graphs = [nx.gnm_random_graph(7, ties, seed=ties) for ties in (2, 7, 12, 19)]
    table = enumerate_statistics(Design(formula, create_small_graph(7, [])))
    for graph, sd in zip([*graphs, cliques], (10, 3, 10, 3, 3), strict=True):
        model = fb.ERGMModel(formula, create_small_graph(7, graph.edges), fb.NormalPrior(0, sd))
        idata = model.fit(random_seed=1, progressbar=False, method="simulation")
        expected_posterior = compute_exact_posterior(
            model.design, create_normal_log_prior(sd), idata.posterior["theta"].values, table
        )
        assert_moments_close(
            idata.posterior["theta"].values, expected_posterior.mean, expected_posterior.sd, 0.15, 0.15
        )
        evidence = model.evidence(idata, random_seed=1)
        assert abs(evidence.value - expected_posterior.log_evidence) < 4 * evidence.standard_error


def assert_uniform_ranks(ranks):
    """Assert that each column of ``ranks`` is uniform, at a Bonferroni-corrected level of 1%."""
    for column in np.transpose(ranks):
        assert stats.kstest(column, "uniform").pvalue > 0.01 / len(ranks[0])


def test_six_node_posteriors_are_calibrated():
    formula, rng, ranks = "edges + kstar(2) + triangle", np.random.default_rng(1), []
    dyads = np.column_stack(np.triu_indices(6, 1))
    outcomes = (np.arange(2**15)[:, None] >> np.arange(15) & 1).astype(bool)
    design, sd = Design(formula, nx.empty_graph(6)), np.array([1.5, 0.4, 1.0])
    statistics = design.packed_statistics.measure_outcomes(outcomes.astype(np.int64))
    for seed in range(150):
        true_theta = rng.normal(0, sd)
        ties = dyads[outcomes[rng.choice(len(outcomes), p=special.softmax(statistics @ true_theta))]]
        draws = sample_posterior_draws(
            formula,
            create_small_graph(6, ties.tolist()),
            sd,
            seed,
            draws=250,
            method="simulation",
            accuracy=0.05,
        )
        ranks.append((draws < true_theta).mean(axis=0))
    assert_uniform_ranks(ranks)


def test_twenty_node_posteriors_are_calibrated_across_phase_boundary():
    formula, rng, ranks, dense_count = "edges + triangle", np.random.default_rng(1), [], 0
    prior, empty_graph = fb.NormalPrior([-1.8, 0.2], [0.4, 0.2]), nx.empty_graph(20)
    for seed in range(150):
        true_theta = rng.normal(prior.mu, prior.sigma)
        (ties,) = sample_graphs(fb.ERGM(formula, true_theta, empty_graph), 1, rng)
        model = fb.ERGMModel(formula, create_small_graph(20, ties.tolist()), prior)
        draws = model.fit(250, random_seed=seed, progressbar=False, accuracy=0.05).posterior["theta"].values
        ranks.append((draws < true_theta).mean(axis=(0, 1)))
        dense_count += len(ties) > 120
    assert 25 < dense_count < 125
    assert_uniform_ranks(ranks)
