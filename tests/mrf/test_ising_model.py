import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.mrf.model import langevin
from tests.mrf.cases import enumerate_outcomes

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.Notice")
TRUE_DISTRIBUTION = fb.Ising([0.4, -0.3, 0.0], [0.7, 0.0, -0.5])
SPIN_OUTCOMES = 2 * enumerate_outcomes(TRUE_DISTRIBUTION) - 1
FEATURES = np.column_stack(
    [
        SPIN_OUTCOMES,
        SPIN_OUTCOMES[:, 0] * SPIN_OUTCOMES[:, 1],
        SPIN_OUTCOMES[:, 0] * SPIN_OUTCOMES[:, 2],
        SPIN_OUTCOMES[:, 1] * SPIN_OUTCOMES[:, 2],
    ]
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cells = rng.choice(
        (SPIN_OUTCOMES + 1) / 2, 120, p=special.softmax(TRUE_DISTRIBUTION.log_weight(SPIN_OUTCOMES))
    )
    cells[rng.random(cells.shape) < 0.15] = np.nan
    cells[0] = np.nan
    return pd.DataFrame(cells, columns=["a", "$b$", "c"])


@pytest.fixture(scope="module")
def model_and_fit(table):
    model = fb.IsingModel(table)
    return model, model.fit(draws=500, chains=2, random_seed=0, progressbar=False)


def compute_row_log_probabilities(table, thetas):
    cells = 2 * table.to_numpy()[:, None] - 1
    return np.log(
        special.softmax(thetas @ FEATURES.T, axis=1) @ ((cells == SPIN_OUTCOMES) | np.isnan(cells)).all(2).T
    )


def flatten_draws(idata):
    return np.hstack([np.vstack(idata.posterior[name].values) for name in ("fields", "couplings")])


def compute_default_log_prior(thetas):
    """Return the log density under the default prior, with the couplings' C integrated out by the midpoint rule."""
    shape, scales = stats.johnsonsu(0, 1 / 1.5), 0.25 + 3.5 * (np.arange(100) + 0.5) / 100
    log_probabilities = [
        stats.johnsonsu.logpdf(thetas[:, 3:], 0, 1 / 1.5, scale=scale).sum(1)
        for scale in scales / shape.std()
    ]
    return special.logsumexp(log_probabilities, axis=0) - (thetas[:, :3] ** 2).sum(1) / 8


def assert_matches_importance_sampling(table, idata, tolerance=0.0):
    draws, noise = flatten_draws(idata), np.random.default_rng(1).normal(size=(40_000, 6))
    thetas = draws.mean(0) + 1.3 * noise @ np.linalg.cholesky(np.cov(draws.T)).T
    weights = special.softmax(
        compute_row_log_probabilities(table, thetas).sum(1)
        + compute_default_log_prior(thetas)
        + (noise**2).sum(1) / 2
    )
    mean = weights @ thetas
    sd, standard_error = np.sqrt(weights @ (thetas - mean) ** 2), 400**-0.5  # at least 400 effective draws
    assert np.abs((draws.mean(0) - mean) / sd).max() < 3.5 * standard_error + tolerance
    assert np.abs(draws.std(0) / sd - 1).max() < 3.5 * standard_error / np.sqrt(2) + tolerance


def test_exact_posterior_matches_importance_sampling(table, model_and_fit):
    assert_matches_importance_sampling(table, model_and_fit[1])
    assert list(model_and_fit[1].posterior["edge"].values) == ["a -- $b$", "a -- c", "$b$ -- c"]
    assert "exact" in model_and_fit[1].attrs["method"] and not model_and_fit[1].attrs["approximate"]


def test_simulated_posterior_is_accurate_and_independent_of_core_count(table):
    model = fb.IsingModel(table, method="simulation")
    idata = model.fit(draws=500, chains=2, random_seed=0, progressbar=False)
    assert_matches_importance_sampling(table, idata, tolerance=0.03)
    assert idata.attrs["approximate"] and idata.attrs["simulation_error"] < 0.15
    single_core_fit, two_core_fit = (
        model.fit(draws=10, chains=2, cores=cores, random_seed=1, progressbar=False) for cores in (1, 2)
    )
    np.testing.assert_array_equal(flatten_draws(single_core_fit), flatten_draws(two_core_fit))
    with pytest.raises(fb.LimitError, match="Call fit"):
        _ = model.pymc_model


def test_accuracy_check_detects_biased_chains(table, monkeypatch):
    original_copy = langevin.GradientEstimator.copy_with_rng

    def copy_with_bias(self, rng):
        copy = original_copy(self, rng)
        statistics = copy.free_chains.compute_statistics
        copy.free_chains.compute_statistics = lambda: statistics() + 0.02 * (np.arange(9) == 8)
        return copy

    monkeypatch.setattr(langevin.GradientEstimator, "copy_with_rng", copy_with_bias)
    with pytest.raises(fb.AccuracyError, match="posterior mean shift") as exception_info:
        fb.IsingModel(table, method="simulation").fit(
            draws=50, refinements=0, random_seed=0, progressbar=False
        )
    assert exception_info.value.partial.attrs["simulation_error"] > 0.1


def test_scores_and_imputations_match_enumeration(table, model_and_fit):
    model, idata = model_and_fit[0], model_and_fit[1].isel(draw=slice(15))
    log_probabilities = compute_row_log_probabilities(table, flatten_draws(idata))
    np.testing.assert_allclose(
        model.score(idata), special.logsumexp(log_probabilities, axis=0) - np.log(30), atol=1e-10
    )
    incomplete_table = pd.DataFrame([[1, np.nan, 0], [1, 1, 0]], columns=table.columns)
    expected = np.exp(np.diff(compute_row_log_probabilities(incomplete_table, flatten_draws(idata)))).mean()
    assert model.impute(idata, incomplete_table).iloc[0, 1] == pytest.approx(expected)
    assert az.loo(model.compute_log_likelihood(model_and_fit[1], draws=200)).p == pytest.approx(6, abs=2)
    assert model.predictive_check(idata, random_seed=0)["p_value"].min() > 0.05


def test_centered_graph_model_matches_pymc_density(table):
    model = fb.IsingModel(table, [("c", "$b$"), ("a", "$b$")], centered=True, prior=fb.StablePrior())
    point = {"fields": np.array([0.5, -0.8, 0.2]), "couplings": np.array([-0.4, 0.9])}
    ising = model.distribution(point)
    log_odds = ising.log_weight([1, 1, -1]) - ising.log_weight([-1, 1, -1])
    assert log_odds == pytest.approx(2 * (0.5 + 0.9 * (1 - np.tanh(-0.8))))
    expected = compute_row_log_probabilities(table, np.append(ising.fields, [0.9, 0, -0.4])[None]).sum()
    pymc_model, target = model.pymc_model, model._target
    assert pymc_model.compile_logp(pymc_model["x"], mode="FAST_COMPILE")(point) == pytest.approx(expected)
    position = np.concatenate(list(point.values()))
    value, gradient = target.nuts.density(position)
    assert value == pytest.approx(pymc_model.compile_logp(mode="FAST_COMPILE")(point))
    np.testing.assert_allclose(gradient, pymc_model.compile_dlogp(mode="FAST_COMPILE")(point))

    idata = az.from_dict({"posterior": {name: values[None, None] for name, values in point.items()}})
    stacked_parameters = model.family_parameters({name: values[None] for name, values in point.items()})
    for name, values in ising.parameters.items():
        np.testing.assert_allclose(stacked_parameters[name][0], values)
    thresholds, weights = ising.to_binary()
    binary_parameters = model.parameters(idata, "binary").squeeze()
    np.testing.assert_allclose(binary_parameters["fields"], thresholds)
    np.testing.assert_allclose(binary_parameters["couplings"], [weights[2, 1], weights[0, 1]])
    np.testing.assert_allclose(
        model.parameters(idata, "binary", centered=True)["fields"][0, 0], 2 * point["fields"]
    )


def test_ising_rows_draws_match_marginals():
    rows = pm.draw(
        fb.IsingRows.dist(TRUE_DISTRIBUTION.fields, np.array([0.7, 0, -0.5]), size=4000),
        random_seed=0,
        mode="FAST_COMPILE",
    )
    np.testing.assert_allclose(
        (rows > 0).mean(0), np.asarray(fb.marginals(TRUE_DISTRIBUTION))[:, 1], atol=4 * 0.5 / np.sqrt(4000)
    )


def test_edge_table_and_network_plot_show_nonzero_edges(model_and_fit):
    model, idata = model_and_fit
    edges = model.edge_table(idata, probability=0.89)
    assert edges["excludes_zero"].tolist() == [True, False, True]
    assert model.coupling_matrix(idata, "binary").loc["c", "$b$"] == pytest.approx(4 * edges["mean"].iloc[2])
    ax = model.plot_network(idata, probability=0.89)
    assert len(ax.collections[0].get_segments()) == 2
    assert [(text.get_text(), text.get_parse_math()) for text in ax.texts][1] == ("$b$", False)


def test_fit_round_trips_through_save_and_load(table, model_and_fit, tmp_path):
    model = fb.IsingModel(table, [(0, 1), (0, 2), (1, 2)], centered=True, prior=fb.SparsePrior(3, tail=1.5))
    fb.save(model, model_and_fit[1], tmp_path / "fit.nc")
    restored_model, idata = fb.load(tmp_path / "fit.nc")
    assert repr(restored_model) == repr(model) and json.loads(idata.attrs["problems"]) == json.loads(
        model_and_fit[1].attrs["problems"]
    )


def test_sparse_prior_bound_is_below_stable_prior_bound():
    sparse_prior, rng = fb.SparsePrior(), np.random.default_rng(0)
    for n_sites in (10, 100):
        model, stable_model = (
            fb.IsingModel(np.eye(n_sites), prior=prior) for prior in (sparse_prior, fb.StablePrior())
        )
        assert model.prior_lrep_bound < stable_model.prior_lrep_bound == pytest.approx(8 * np.sqrt(2 / np.pi))
    block = fb.IsingModel(np.eye(3)).blocks[1]
    magnitudes = np.abs(sparse_prior.draw(block, 200_000, rng)).mean(axis=1)
    assert abs(magnitudes.mean() - sparse_prior.mean_magnitude(block)[0]) < 4 * magnitudes.std() / np.sqrt(
        200_000
    )
    with pm.Model(coords={"edge": range(3)}) as pymc_model:
        variable = sparse_prior.create(block)
    logp = pymc_model.compile_logp(variable, sum=False, mode="FAST_COMPILE")
    max_scale = sparse_prior.cap(block)[0]
    values, scale = np.array([-0.3, 0.01, 4.0]), max_scale * np.sqrt(0.1)
    expected = np.diff(special.ndtr(np.arcsinh((values[:, None] + [-1e-6, 1e-6]) / scale) / 2))[:, 0] / 2e-6
    actual = logp({"couplings_log_scale_interval__": 0.0, "couplings": values})[0]
    np.testing.assert_allclose(np.exp(actual), expected, rtol=1e-5)


def test_method_selection_depends_on_graph_size():
    assert fb.IsingModel(np.eye(24)).method == "exact"
    assert fb.IsingModel(np.eye(25)).method == "simulation"
    assert fb.IsingModel(np.eye(100), fb.grid_edges((10, 10))).method == "exact"
    with pytest.raises(fb.LimitError, match="simulation"):
        fb.IsingModel(np.eye(40), method="exact")
    with pytest.raises(fb.LimitError, match="sparser graph"):
        fb.IsingModel(np.eye(150)).fit()
    with pytest.raises(fb.InputError, match="effort"):
        fb.IsingModel(np.eye(3)).fit(effort=2)
