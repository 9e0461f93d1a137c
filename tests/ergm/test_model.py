import json
import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.algorithms.adaptive_log_z.phase_search import SeparatedRuns
from foes_bayes.algorithms.adaptive_log_z.simulation import simulate_run
from foes_bayes.ergm.exact.solver import enumerate_statistics
from foes_bayes.ergm.likelihood.normaliser import build_graph_likelihood
from tests.ergm.reference_posteriors import (
    assert_moments_close,
    compute_exact_posterior,
    compute_log_z,
    create_normal_log_prior,
    create_small_graph,
)

KITE_TIES = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (3, 4)]
TWO_CLIQUE_TIES = [(0, 1), (0, 2), (1, 2), (3, 4), (3, 5), (4, 5)]
DIRECTED_TIES = [(0, 1), (1, 0), (1, 2), (0, 2), (2, 3)]


def create_karate_graph():
    graph = nx.karate_club_graph()
    for _, _, data in graph.edges(data=True):
        data.clear()
    return graph


def create_bipartite_graph():
    graph = create_small_graph(7, [(0, 3), (0, 4), (1, 4), (1, 5), (2, 4), (0, 6)])
    nx.set_node_attributes(graph, {i: int(i > 2) for i in graph}, "bipartite")
    return graph


CASES = {
    "plain": ("edges + triangle", create_small_graph(6, KITE_TIES), 3, {}),
    "degenerate": ("edges + triangle", create_small_graph(6, list(nx.complete_graph(6).edges)[1:]), 10, {}),
    "merging phases": ("edges + kstar(2) + triangle", create_small_graph(6, TWO_CLIQUE_TIES), 2, {}),
    "extreme statistic": ("edges + gwesp(0.5)", create_small_graph(6, [(0, 1), (1, 2), (2, 3), (4, 5)]), 10, {}),
    "directed": ("edges + mutual + ttriple", create_small_graph(4, DIRECTED_TIES, nx.DiGraph), 2, {}),
    "bipartite": ("edges + b1star(2) + gwb2dsp(0.5)", create_bipartite_graph(), 2, {}),
    "unobserved": ("edges + triangle", create_small_graph(6, KITE_TIES), 2,
                   {"unobserved": [(0, 3), (4, 5), (1, 4), (1, 2)]}),
    "decay": ("edges + gwesp(fixed=FALSE)", create_small_graph(6, KITE_TIES), 1.5, {}),
    "offset": ("edges + offset(nodematch('side')) + offset(kstar(2)) + triangle", create_small_graph(6, KITE_TIES), 3,
               {"offsets": [1, -0.3]}),
    "zeros": ("edges + triangle", create_small_graph(6, KITE_TIES), 3, {"structural_zeros": [(0, 3), (0, 5), (2, 5)]}),
    "maximum degree": ("edges + triangle", create_small_graph(6, KITE_TIES), 3, {"max_degree": 3}),
}  # fmt: skip


def fit_case(case, **settings):
    formula, graph, sd, options = CASES[case]
    model = fb.ERGMModel(formula, graph, fb.NormalPrior(0, sd), **options)
    idata = model.fit(random_seed=1, progressbar=False, **settings)
    return (
        model,
        idata,
        compute_exact_posterior(model.design, create_normal_log_prior(sd), idata.posterior["theta"].values),
    )


@pytest.fixture(scope="module")
def karate_triangle_fit():
    model = fb.ERGMModel("edges + triangle", create_karate_graph(), fb.NormalPrior(0, 10))
    return model, model.fit(random_seed=1, progressbar=False)


pytestmark = pytest.mark.filterwarnings("ignore:.*smallest possible value")


@pytest.mark.parametrize("case", CASES)
def test_simulated_posterior_and_evidence_match_enumeration(case):
    model, idata, expected_posterior = fit_case(case, method="simulation")
    assert "pooled simulation" in idata.attrs["method"] and 0 < idata.attrs["simulation_error"] < 0.06
    assert_moments_close(idata.posterior["theta"].values, expected_posterior.mean, expected_posterior.sd)
    evidence = model.evidence(idata, random_seed=1)
    assert abs(evidence.value - expected_posterior.log_evidence) < 4 * evidence.standard_error < 0.8


@pytest.mark.parametrize("case", ["degenerate", "unobserved", "decay"])
def test_small_graphs_use_exact_likelihood(case):
    model, idata, expected_posterior = fit_case(case)
    assert "exact" in idata.attrs["method"] and idata.attrs["simulation_error"] == 0
    assert_moments_close(idata.posterior["theta"].values, expected_posterior.mean, expected_posterior.sd)
    assert model.evidence(idata, random_seed=1).value == pytest.approx(
        expected_posterior.log_evidence, abs=0.06
    )


def test_nuts_matches_exact_posterior():
    _, idata, expected_posterior = fit_case("plain", method="simulation", sampler="nuts")
    assert "diverging" in idata.sample_stats
    assert_moments_close(
        idata.posterior["theta"].values, expected_posterior.mean, expected_posterior.sd, mean_tolerance=0.15
    )


def test_pymc_prior_matches_exact_posterior():
    model = fb.ERGMModel(
        "edges + triangle", create_small_graph(6, KITE_TIES), fb.PyMCPrior("Uniform", lower=-2, upper=1)
    )
    idata = model.fit(random_seed=1, progressbar=False, method="simulation")
    draws = idata.posterior["theta"].values
    expected_posterior = compute_exact_posterior(
        model.design, lambda x: stats.uniform.logpdf(x, -2, 3).sum(axis=1), draws
    )
    assert_moments_close(draws, expected_posterior.mean, expected_posterior.sd)
    assert model.evidence(idata, random_seed=1).value == pytest.approx(
        expected_posterior.log_evidence, abs=0.3
    )


def approximate_karate_moments():
    """The posterior's moments with no simulation: each phase's log Z is expanded around independent ties."""
    edges, triangle = np.meshgrid(np.linspace(-2.8, -1.2, 100), np.linspace(-0.3, 0.25, 2000))
    p = np.zeros_like(edges)
    for _ in range(20):
        p = special.expit(edges + 32 * triangle * p**2)
    variance = p * (1 - p)
    cumulants = (
        triangle * p**3
        + triangle**2 / 2 * (variance**3 + 3 * (variance * p) ** 2)
        + (triangle * variance * (1 - 2 * p)) ** 3 / 6
    )
    sparse_log_z = 561 * (edges * p + special.entr(p) + special.entr(1 - p)) + 5984 * cumulants
    dense_log_z = 561 * (edges + np.logaddexp(0, -np.maximum(edges + 32 * triangle, 2))) + 5984 * triangle
    log_density = (
        78 * edges + 45 * triangle - np.logaddexp(sparse_log_z, dense_log_z) - (edges**2 + triangle**2) / 200
    )
    weights, points = special.softmax(log_density.ravel()), np.column_stack([edges.ravel(), triangle.ravel()])
    return weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)


def test_karate_posterior_matches_expansion_at_phase_boundary(karate_triangle_fit):
    model, idata = karate_triangle_fit
    assert_moments_close(idata.posterior["theta"].values, *approximate_karate_moments(), 0.1, 0.05)
    phases = model.phases(idata)
    assert phases["edges"].iloc[1] > 500 and 0.001 < phases["probability"].iloc[1] < 0.02
    assert json.loads(idata.attrs["problems"]) == []


def test_slow_excursion_is_not_classified_as_separate_phase():
    """A negative gwdegree causes long excursions to nearly empty graphs, whose mass must be counted."""
    design = fb.ERGMModel("edges + gwesp(0.2) + gwdegree(0.8)", create_karate_graph()).design
    rng, normaliser = np.random.default_rng(0), build_graph_likelihood(design).terms[0][1]
    normaliser.reset_main_phase(_simulate_run_at(normaliser, [-2.2, 0.5, -0.9], 4000, rng), 0.0, 1.0)
    sparse_run = _simulate_run_at(normaliser, [-3.5, 0.5, -0.9], 48, rng)
    assert not normaliser._add_phase_if_relevant(
        normaliser.simulator.extremals[1],
        SeparatedRuns(sparse_run, normaliser.phases[0].runs[0]),
        sparse_run.eta[None],
        1e3,
        False,
        rng,
    )
    assert len(normaliser.phases) == 1


def _simulate_run_at(normaliser, theta, sample_count, rng):
    run = simulate_run(
        normaliser.simulator, np.array(theta), normaliser.simulator.initial_state, sample_count, 2, rng
    )
    run.theta = run.eta
    return run


def test_seeded_draws_are_independent_of_core_count(karate_triangle_fit):
    model, idata = karate_triangle_fit
    repeated_idata = pickle.loads(pickle.dumps(model)).fit(random_seed=1, cores=1, progressbar=False)
    np.testing.assert_array_equal(repeated_idata.posterior["theta"], idata.posterior["theta"])


def test_dyad_independent_fit_is_exact_and_scale_invariant():
    graph = create_karate_graph()
    nx.set_node_attributes(graph, {i: 2000 + 1e3 * (i % 7) for i in graph}, "year")
    nx.set_node_attributes(graph, {i: i % 7 for i in graph}, "digit")
    fits = [
        fb.ERGMModel(f"edges + nodecov('{attribute}')", graph).fit(random_seed=1)
        for attribute in ("year", "digit")
    ]
    year_draws, digit_draws = (fit.posterior["theta"].values[..., 1] for fit in fits)
    assert "exact" in fits[0].attrs["method"]
    assert_moments_close(1e3 * year_draws, [digit_draws.mean()], [digit_draws.std()])
    estimate = fb.mple("edges + nodecov('digit')", graph).iloc[1]
    assert_moments_close(digit_draws, [estimate["estimate"]], [estimate["standard_error"]])


def test_predictive_networks_match_exact_distribution():
    model, idata, expected_posterior = fit_case("merging phases")
    graphs = model.predict(idata, 500, random_seed=1)
    assert graphs[0].nodes[0]["side"] == "a"
    rows, log_counts = enumerate_statistics(model.design)
    probabilities = expected_posterior.weights @ special.softmax(
        expected_posterior.points @ rows.T + log_counts, axis=1
    )
    mean = probabilities @ rows[:, 0]
    standard_error = np.sqrt(probabilities @ (rows[:, 0] - mean) ** 2 / len(graphs))
    assert abs(np.mean([graph.number_of_edges() for graph in graphs]) - mean) < 4 * standard_error


def test_tie_probabilities_match_enumeration():
    model, idata, expected_posterior = fit_case("unobserved", method="simulation")
    design, table = model.design, model.tie_probabilities(idata, random_seed=1)
    completions = (np.arange(16)[:, None] >> np.arange(4) & 1).astype(bool)
    rows = np.array(
        [
            design.compute_statistics(np.vstack([design.network.ties, design.space.unobserved[completion]]))
            for completion in completions
        ]
    )
    expected = (
        expected_posterior.weights @ special.softmax(expected_posterior.points @ rows.T, axis=1) @ completions
    )
    assert list(zip(table["source"], table["target"], strict=True)) == [(0, 3), (1, 2), (1, 4), (4, 5)]
    assert np.all(np.abs(table["probability"] - expected) < 5 * table["standard_error"])


def test_log_likelihood_and_score_are_normalised():
    model, idata, _ = fit_case("plain", method="simulation")
    thetas = idata.posterior["theta"].values.reshape(-1, 2)
    other_graph = create_small_graph(6, TWO_CLIQUE_TIES)
    normaliser = compute_log_z(enumerate_statistics(model.design), thetas)
    actual = model.compute_log_likelihood(idata).log_likelihood["network"].values.ravel()
    assert "log_likelihood" not in idata.children
    assert np.abs(actual - (thetas @ model.design.observed_statistics - normaliser)).mean() < 0.3
    expected = special.logsumexp(thetas @ [6, 2] - normaliser) - np.log(len(thetas))
    assert model.score(idata, other_graph) == pytest.approx(expected, abs=0.35)


def test_loaded_fit_predicts_statistics(karate_triangle_fit, tmp_path):
    fb.save(*karate_triangle_fit, tmp_path / "fit.nc")
    model, idata = fb.load(tmp_path / "fit.nc")
    assert 60 < model.predict_statistics(idata, 50, random_seed=1)["edges"].median() < 95


def test_prior_predictive_includes_empty_and_complete_graphs(karate_triangle_fit):
    edges = (
        karate_triangle_fit[0]
        .prior_predictive(12, random_seed=1)
        .prior_predictive["statistics"]
        .sel(statistic="edges")
    )
    assert edges.min() == 0 and edges.max() == 561


def test_exhausted_budget_reports_term_and_partial_result(karate_triangle_fit):
    with pytest.raises(
        fb.AccuracyError, match=r"budget of 1e\+06 updates ran out.*'(edges|triangle)'"
    ) as captured:
        karate_triangle_fit[0].fit(random_seed=1, accuracy=1e-4, budget=1e6)
    assert captured.value.partial.posterior["theta"].sel(term="edges").mean() == pytest.approx(-1.97, abs=0.3)


def test_collinear_and_extreme_terms_are_reported():
    model = fb.ERGMModel("edges + meandeg + triangle", nx.cycle_graph(12))
    with pytest.warns(fb.Notice) as captured:
        model.fit(random_seed=1)
    messages = " ".join(str(warning.message) for warning in captured)
    assert "meandeg is collinear with 'edges'" in messages and "triangle is at its smallest" in messages


def test_compare_evidence_ranks_models_of_same_network(karate_triangle_fit):
    club_model = fb.ERGMModel("edges + nodematch('club')", create_karate_graph(), fb.NormalPrior(0, 10))
    table = fb.compare_evidence(
        {"triangles": karate_triangle_fit, "clubs": (club_model, club_model.fit(random_seed=1))},
        random_seed=1,
    )
    assert list(table.index) == ["clubs", "triangles"] and table["log_bayes_factor"].iloc[1] < -15
    other_model = fb.ERGMModel("edges", nx.cycle_graph(34))
    with pytest.raises(fb.InputError, match="different data"):
        fb.compare_evidence(
            {"triangles": karate_triangle_fit, "other": (other_model, other_model.fit(random_seed=1))}
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"acuracy": 1}, "Did you mean 'accuracy'"),
        ({"sampler": "nut"}, "Did you mean 'nuts'"),
        ({"budget": 0}, "positive"),
    ],
)
def test_invalid_settings_raise_input_error(karate_triangle_fit, settings, message):
    with pytest.raises(fb.InputError, match=message):
        karate_triangle_fit[0].fit(**settings)


def test_too_many_parameters_raise_limit_error():
    graph = nx.cycle_graph(70)
    nx.set_node_attributes(graph, {i: i for i in graph}, "id")
    with pytest.raises(fb.LimitError, match="60 parameters"):
        fb.ERGMModel("triangle + nodefactor('id')", graph)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_learned_scale_matches_quadrature_when_weakly_identified():
    model = fb.ERGMModel("edges", nx.empty_graph(6), fb.StablePrior(learn_scale=True))
    with pytest.warns(fb.Notice, match="smallest possible value"):
        draws = model.fit(random_seed=0, progressbar=False).posterior["theta"].values
    theta = np.linspace(-60, 5, 6500)
    # Over a uniform scale, the Normal density averages to an exponential integral.
    weights = special.exp1(theta**2 / 200) * special.expit(-theta) ** 15
    mean = np.average(theta, weights=weights)
    assert_moments_close(draws, [mean], [np.average((theta - mean) ** 2, weights=weights) ** 0.5], 0.1, 0.1)
