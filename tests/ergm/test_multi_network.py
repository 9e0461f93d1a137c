import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact.solver import enumerate_statistics
from foes_bayes.ergm.model.hierarchical_kernel import compute_log_marginal
from tests.ergm.cases import create_attributed_graph

FORMULA = "edges + triangle"
GRAPHS = {f"g{k}": nx.gnp_random_graph(5 + k % 2, 0.25 + 0.07 * k, seed=k) for k in range(6)}
SAMPLE_OPTIONS = {"random_seed": 1, "progressbar": False}


def compute_log_likelihood(graph, edges, triangle):
    design = Design(FORMULA, graph)
    rows, log_counts = enumerate_statistics(design)
    theta = np.stack(np.broadcast_arrays(edges, triangle), axis=-1)
    return theta @ design.observed_statistics - special.logsumexp(theta @ rows.T + log_counts, axis=-1)


def assert_moments(draws, grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    sd = np.sqrt((weights * (grid - mean) ** 2).sum())
    assert abs(draws.mean() - mean) < 0.15 * sd
    assert float(draws.std()) == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize(
    ("method", "max_joint_networks"), [("auto", 6), ("simulation", 6), ("simulation", 0)]
)
def test_shared_coefficients_with_size_adjustment_match_enumeration(method, max_joint_networks, monkeypatch):
    monkeypatch.setattr("foes_bayes.ergm.model.multi_network._MAX_JOINT_NETWORKS", max_joint_networks)
    model = fb.MultiERGMModel(FORMULA, GRAPHS, fb.NormalPrior(0, 3), varying=False, size_adjustment="both")
    idata = model.fit(method=method, **SAMPLE_OPTIONS)
    edges, triangle = np.meshgrid(np.linspace(-3, 3, 81), np.linspace(-4, 2, 81))
    log_density = -(edges**2 + triangle**2) / 18
    for graph in GRAPHS.values():
        log_density += compute_log_likelihood(
            graph, edges - np.log(len(graph) / 30**0.5), triangle * 12**0.5 / (len(graph) - 2)
        )
    assert_moments(idata.posterior["theta"][..., 0], edges, log_density)
    assert_moments(idata.posterior["theta"][..., 1], triangle, log_density)


@pytest.fixture(scope="module")
def partially_pooled_fit():
    model = fb.MultiERGMModel(
        FORMULA, GRAPHS, fb.NormalPrior(0, 1.5), varying=["edges"], size_adjustment="none"
    )
    return model, model.fit(method="simulation", **SAMPLE_OPTIONS)


def test_partial_pooling_matches_quadrature(partially_pooled_fit):
    network_edges, mean, triangle = np.linspace(-8, 8, 321), np.linspace(-3, 3, 41), np.linspace(-4, 2, 41)
    sigma = np.arange(0.05, 3.5, 0.1)
    population = stats.norm.pdf(network_edges, mean[:, None, None], sigma[:, None])
    tables = [
        np.exp(compute_log_likelihood(graph, network_edges[:, None], triangle)) for graph in GRAPHS.values()
    ]
    grids = np.meshgrid(mean, sigma, triangle, indexing="ij")
    log_density = (
        sum(np.log(population @ table) for table in tables)
        - (grids[0] ** 2 + grids[2] ** 2) / 4.5
        - grids[1] ** 2 / 2
    )
    posterior = partially_pooled_fit[1].posterior
    for draws, grid in zip(
        [posterior["theta"][..., 0], posterior["sigma"], posterior["theta"][..., 1]], grids, strict=True
    ):
        assert_moments(draws, grid, log_density)
    first_network_density = np.einsum(
        "mst,mso,ot->o",
        special.softmax(log_density) / (population @ tables[0]),
        population,
        tables[0],
        optimize=True,
    )
    assert_moments(
        posterior["network_theta"].sel(network="g0", term="edges"),
        network_edges,
        np.log(first_network_density),
    )


def test_loaded_fit_predicts_and_scores(partially_pooled_fit, tmp_path):
    fb.save(*partially_pooled_fit, tmp_path / "fit.nc")
    model, idata = fb.load(tmp_path / "fit.nc")
    assert repr(model) == repr(partially_pooled_fit[0])
    thetas = model.thetas(idata)[:, :, 1]
    expected = compute_log_likelihood(GRAPHS["g1"], thetas[..., 0], thetas[..., 1])
    actual = model.compute_log_likelihood(idata).log_likelihood["networks"].sel(network="g1")
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    assert model.score(idata, {"g1": GRAPHS["g1"]}).item() == pytest.approx(np.log(np.exp(expected).mean()))
    predicted = model.predict(idata, draws=30, random_seed=1)
    assert {name: len(graphs[0]) for name, graphs in predicted.items()} == {
        name: len(graph) for name, graph in GRAPHS.items()
    }
    assert np.mean([graph.size() for graph in predicted["g5"]]) > np.mean(
        [graph.size() for graph in predicted["g0"]]
    )


def test_covariates_are_joined_by_name():
    year = np.arange(12.0)
    graphs = {
        f"c{k}": create_attributed_graph(30, special.expit(-2 + 0.1 * year[k]), seed=k) for k in range(12)
    }
    table = pd.DataFrame({"year": year + 2000, "kind": list("ab" * 6)}, index=list(graphs)).iloc[::-1]
    model = fb.MultiERGMModel(
        "edges + nodematch('group')", graphs, varying=False, network_covariates=table, moderated=["edges"]
    )
    posterior = model.fit(draws=300, **SAMPLE_OPTIONS).posterior
    assert list(posterior["covariate"].values) == ["year", "kind.b"]
    effects = posterior["effects"].squeeze("moderated_term")
    assert (abs(effects.mean(("chain", "draw")) - [0.1, 0]) < 3 * effects.std(("chain", "draw"))).all()
    assert effects.std(("chain", "draw"))[0] < 0.03


def test_marginal_kernel_matches_normal_density_and_finite_differences():
    rng = np.random.default_rng(0)
    means, cholesky_factor, site_means, factors = (
        rng.normal(size=shape) for shape in [(4, 3), (3, 3), (4, 3), (4, 3, 3)]
    )
    precisions = factors @ factors.mT + np.eye(3)
    sites = (precisions @ site_means[..., None])[..., 0], precisions
    value, *gradients = compute_log_marginal(means, cholesky_factor, *sites)
    expected = sum(
        stats.multivariate_normal.logpdf(
            site_mean, mean, np.linalg.inv(precision) + cholesky_factor @ cholesky_factor.T
        )
        - stats.multivariate_normal.logpdf(site_mean, None, np.linalg.inv(precision))
        for site_mean, mean, precision in zip(site_means, means, precisions, strict=True)
    )
    assert value[0] == pytest.approx(expected)
    steps = [1e-6 * rng.normal(size=gradient.shape) for gradient in gradients]
    central_difference = (
        compute_log_marginal(means + steps[0], cholesky_factor + steps[1], *sites)[0]
        - compute_log_marginal(means - steps[0], cholesky_factor - steps[1], *sites)[0]
    )
    assert central_difference[0] / 2 == pytest.approx(
        sum((gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True)), rel=1e-6
    )


def test_attribute_level_may_be_absent_from_network():
    model = fb.MultiERGMModel(
        "edges + nodefactor('group')",
        [create_attributed_graph(9), create_attributed_graph(9).subgraph([1, 2, 4, 5])],
    )
    assert model.coords["term"] == ["edges", "nodefactor.group.b", "nodefactor.group.c"]


@pytest.mark.parametrize(
    ("formula", "graphs", "options", "message"),
    [
        ("edges", nx.path_graph(4), {}, "a list or a dict"),
        ("edges", [nx.path_graph(4), nx.path_graph(4, nx.DiGraph)], {}, "network 1.*all directed"),
        (
            "nodecov('age')",
            [create_attributed_graph(4), nx.path_graph(4)],
            {},
            "network 1.*Unknown node attribute",
        ),
        ("edges + gwesp", GRAPHS, {}, "decay of gwesp must be fixed"),
        ("edges", GRAPHS, {"varying": ["edge"]}, "Did you mean 'edges'"),
        ("edges", GRAPHS, {"network_covariates": {"x": range(6)}}, "exactly one row.*'g0'"),
        ("edges", GRAPHS, {"unobserved": [(0, 1)]}, "graph.graph"),
    ],
)
def test_invalid_input_raises_input_error(formula, graphs, options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.MultiERGMModel(formula, graphs, **options)
