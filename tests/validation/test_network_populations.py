import json

import arviz as az
import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import foes_bayes as fb
from benchmarks.bench_classrooms import FORMULA, MEANS, STDS, simulate_classrooms
from tests.ergm.cases import create_attributed_graph

pytestmark = pytest.mark.validate
SAMPLE_OPTIONS = {"progressbar": False}


def test_classroom_intervals_are_calibrated():
    population_ranks, network_ranks = [], []
    for seed in range(1, 6):
        graphs, thetas = simulate_classrooms(seed)
        posterior = (
            fb.MultiERGMModel(FORMULA, graphs).fit(draws=500, random_seed=seed, **SAMPLE_OPTIONS).posterior
        )
        for name, true_values, ranks in (
            ("theta", MEANS, population_ranks),
            ("sigma", STDS, population_ranks),
            ("network_theta", thetas, network_ranks),
        ):
            ranks += (posterior[name].values < true_values).mean(axis=(0, 1)).ravel().tolist()
    coverage_masks = [abs(np.array(ranks) - 0.5) < 0.45 for ranks in (population_ranks, network_ranks)]
    print("coverage of 90% intervals:", [f"{mask.sum()} of {len(mask)}" for mask in coverage_masks])
    assert stats.binomtest(coverage_masks[0].sum(), len(population_ranks), 0.9).pvalue > 0.01
    assert stats.kstest(population_ranks, "uniform").pvalue > 0.01
    assert coverage_masks[1].mean() == pytest.approx(0.9, abs=0.05)


def test_hierarchical_sampler_matches_pymc():
    rng = np.random.default_rng(0)
    graphs = [
        create_attributed_graph(12, density, seed=k) for k, density in enumerate(rng.uniform(0.1, 0.5, 6))
    ]
    model = fb.MultiERGMModel("edges + nodematch('group')", graphs, correlated=True)
    actual_idata = model.fit(random_seed=1, **SAMPLE_OPTIONS)
    with model.pymc_model:
        expected_idata = pm.sample(
            1500, chains=2, cores=1, nuts_sampler="pymc", target_accept=0.95, random_seed=1, quiet=True
        )
    assert model.refine(expected_idata)
    for name in "theta", "sigma", "network_theta", "correlation":
        actual, expected = (idata.posterior[name] for idata in (actual_idata, expected_idata))
        expected_std = expected.std(("chain", "draw")) + 1e-9
        assert (
            abs(actual.mean(("chain", "draw")) - expected.mean(("chain", "draw"))) < 0.15 * expected_std
        ).all()
        np.testing.assert_allclose(actual.std(("chain", "draw")) + 1e-9, expected_std, rtol=0.15)


def test_correlations_follow_lkj_prior():
    model = fb.MultiERGMModel("edges + kstar(2:4)", [nx.path_graph(6)] * 2, correlated=True)
    draws = model.prior_draws(5000, random_seed=1)["correlation"]
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest((draws[:, i, j] + 1) / 2, stats.beta(3, 3).cdf).pvalue > 0.002


@pytest.mark.parametrize(
    ("name", "formula"),
    [("karate", "edges+triangle"), ("faux.mesa.high", 'edges+nodematch("Grade")+gwesp(0.25,fixed=TRUE)')],
)
def test_exchange_matches_reference_posteriors(reference_data_directory, name, formula):
    network_directory = reference_data_directory / "networks"
    expected = json.loads((network_directory / "reference.json").read_text())["datasets"][name]["fits"][
        formula
    ]["posterior"]
    graph = fb.read_network(
        network_directory / name / "edges.csv", nodes=network_directory / name / "nodes.csv"
    )
    model = fb.ERGMModel(formula, graph, fb.NormalPrior(0, 10))
    with pm.Model(coords=model.coords):
        step = fb.Exchange([pm.Normal("theta", 0, 10, dims="term")], model)
        idata = pm.sample(2000, tune=200, chains=2, cores=1, step=step, random_seed=1, quiet=True)
    draws = idata.posterior["theta"]
    (mean, sd) = (np.array(list(expected[key].values())) for key in ("mean", "sd"))
    print(name, draws.mean(("chain", "draw")).values, draws.std(("chain", "draw")).values)
    assert (abs(draws.mean(("chain", "draw")) - mean) < 3 * az.mcse(idata)["theta"] + 0.05 * sd).all()
    np.testing.assert_allclose(draws.std(("chain", "draw")), sd, rtol=0.2)
