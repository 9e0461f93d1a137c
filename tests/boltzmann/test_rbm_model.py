import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logsumexp

import foes_bayes as fb
from foes_bayes.boltzmann.exact import solver
from foes_bayes.boltzmann.model import rbm, rbm_queries
from foes_bayes.boltzmann.model.alignment import align_layers, assign_chain_modes, relabel_units
from tests.boltzmann.cases import compute_conditionals, create_incomplete_rows, create_machine

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.Notice")
TRUE_RBM = fb.RBM(
    [0.2, 0, -0.3, 0, 0.1, 0], [0.2, -0.1], [[1.1, 0], [1, 0.2], [0.9, 0], [0, 0.8], [-0.2, 0.7], [0, 0.8]]
)
FIT_OPTIONS = {"random_seed": 1, "progressbar": False}


def create_dataframe(spins):
    return pd.DataFrame(np.where(spins == 0, np.nan, spins > 0), columns=list("abcdef")[: spins.shape[1]])


def create_idata(model, families):
    draws = {
        name: np.array([[distribution.parameters[name] for distribution in families]])
        for name in families[0].parameters
    }
    idata = xr.DataTree.from_dict({"posterior": model._label_draws(draws)})
    idata.attrs = {"aligned": 1, "modes": "[0]"}
    return idata


@pytest.fixture(scope="module")
def table():
    spins = solver.draw_spins_exactly(TRUE_RBM, 1200, np.random.default_rng(0))
    spins[:40] *= create_incomplete_rows(40, 6) != 0
    return create_dataframe(spins)


@pytest.fixture(scope="module")
def model_and_fit(table):
    model = fb.RBMModel(table, 2)
    return model, model.fit(draws=300, tune=300, chains=3, restarts=6, **FIT_OPTIONS)


def test_aligned_draws_recover_true_weights(model_and_fit):
    _, idata = model_and_fit
    weights = idata.posterior["weights"]
    assert list(weights["column"].values) == list("abcdef")
    assert (
        np.abs(weights.mean(["chain", "draw"]) - TRUE_RBM.weights) < 4 * weights.std(["chain", "draw"])
    ).all()
    assert az.summary(idata)["r_hat"].astype(float).max() < 1.05
    assert (idata.attrs["algorithm"], idata.attrs["approximate"], idata.attrs["modes"]) == (
        "nuts",
        0,
        "[0, 0, 0]",
    )
    assert idata.observed_data["x"].shape == (1200, 6)


def test_draws_are_independent_of_row_order_and_core_count(model_and_fit, table):
    shuffled_model = fb.RBMModel(table.sample(frac=1, random_state=0), 2)
    repeated_fit = shuffled_model.fit(draws=300, tune=300, chains=3, restarts=6, cores=1, **FIT_OPTIONS)
    xr.testing.assert_equal(repeated_fit.posterior.to_dataset(), model_and_fit[1].posterior.to_dataset())


def test_loo_ranks_true_hidden_size_first_with_all_missing_row(model_and_fit, table):
    small_model = fb.RBMModel(table, 1)
    fits = {
        "one": (small_model, small_model.fit(method="sgld", draws=100, chains=2, thin=2, **FIT_OPTIONS)),
        "two": model_and_fit,
    }
    ranking = az.compare({name: model.compute_log_likelihood(idata) for name, (model, idata) in fits.items()})
    assert list(ranking.index) == ["two", "one"]
    assert "log_likelihood" not in model_and_fit[1]


def test_predictive_methods_return_expected_statistics_and_shapes(model_and_fit):
    model, idata = model_and_fit
    check = model.predictive_check(idata, random_seed=1).set_index(["column", "other"])
    data = model.table.to_frame().astype(float)
    assert check.loc[("a", "b"), "observed"] == pytest.approx(data["a"].corr(data["b"]), abs=1e-6)
    assert check.loc[("c", ""), "observed"] == pytest.approx(data["c"].mean(), abs=1e-6)
    assert check["p_value"].min() > 0.01
    predictions = model.predict(idata, draws=30, random_seed=1)
    assert predictions.posterior_predictive["x"].shape == (3, 10, 1200, 6)
    assert predictions.sample_stats.sizes["draw"] == 10
    assert model.prior_predictive(4, random_seed=1).prior_predictive["x"].shape == (1, 4, 1200, 6)
    assert model.plot_predictive_check(idata, "mean", draws=9).get_xlabel() == "Observed share of ones"
    assert model.plot_weights(idata, shape=(2, 3)).images[0].get_array().count() == 12


@pytest.mark.parametrize(
    ("kind", "model_class", "layers"),
    [(fb.RBM, fb.RBMModel, (4, 3)), (fb.DBM, fb.DBMModel, (4, 3, 2)), (fb.DBN, fb.DBNModel, (4, 3, 2))],
)
def test_queries_equal_brute_force(kind, model_class, layers):
    rows = create_incomplete_rows(12, 4)
    families = [create_machine(kind, layers, seed=seed) for seed in (0, 1)]
    model = model_class(create_dataframe(rows), layers[1] if kind is fb.RBM else layers[1:])
    idata = create_idata(model, families)
    expected_conditionals = [compute_conditionals(distribution, rows) for distribution in families]
    unit_patterns = expected_conditionals[0][0]
    np.testing.assert_allclose(
        model.score(idata),
        logsumexp([expected[1] for expected in expected_conditionals], axis=0, b=0.5),
        atol=1e-10,
    )
    positive_probabilities = np.mean([expected[2] for expected in expected_conditionals], axis=0) @ (
        unit_patterns > 0
    )
    np.testing.assert_allclose(model.impute(idata), positive_probabilities[:, :4], atol=1e-10)
    np.testing.assert_allclose(model.hidden_features(idata), positive_probabilities[:, 4:7], atol=1e-10)
    draws = (
        model.predict(idata, create_dataframe(np.repeat(rows, 2000, axis=0)), random_seed=1)
        .predictions["x"]
        .values
    )
    assert np.abs(
        (draws > 0).reshape(2, 12, 2000, 4).mean(axis=(0, 2)) - positive_probabilities[:, :4]
    ).max() < 4.5 * 0.5 / np.sqrt(4000)


def test_mcmc_queries_match_exact_values_above_cost_limits(monkeypatch):
    monkeypatch.setattr(rbm_queries, "MAX_EXACT_LOG_Z_NS", 0)
    monkeypatch.setattr(rbm_queries, "_MAX_EXACT_ROW_NS", 12)
    family = create_machine(fb.RBM, (6, 4), 0.4)
    rows = create_incomplete_rows(10, 6)
    rng = np.random.default_rng(0)
    unit_patterns, expected_log_probabilities, conditional_probabilities = compute_conditionals(family, rows)
    log_z = rbm_queries.compute_log_z(family, rows, rng)
    assert log_z.value == pytest.approx(solver.compute_log_z(family), abs=4 * log_z.standard_error)
    actual = rbm_queries.compute_log_probabilities(family, rows, solver.compute_log_z(family), rng)
    np.testing.assert_allclose(actual, expected_log_probabilities, atol=4 * rbm_queries.LOG_Z_TOLERANCE)
    repeated_rows = np.repeat(rows, 500, axis=0)
    for estimates in (
        rbm_queries.compute_conditional_means(family, repeated_rows, rng),
        rbm_queries.draw_missing_cells(family, repeated_rows, rows, rng),
    ):
        means = estimates.reshape(10, 500, -1).mean(axis=1)
        np.testing.assert_allclose(
            means, (conditional_probabilities @ unit_patterns)[:, : means.shape[1]], atol=4 / np.sqrt(500)
        )


def test_predict_conditions_on_named_columns(model_and_fit):
    model, idata = model_and_fit
    draws = model.predict(idata, {"a": "yes", "b": 1}, random_seed=1).predictions["x"]
    assert (draws.sel(column=["a", "b"]) == 1).all()
    assert float((draws.sel(column="c") > 0).mean()) == pytest.approx(
        model.impute(idata, {"a": 1, "b": 1})["c"][0], abs=0.06
    )
    with pytest.raises(fb.InputError, match="Unknown column 'cc'"):
        model.predict(idata, {"cc": 1})


def test_alignment_undoes_relabelling_in_every_layer():
    rng, family = np.random.default_rng(0), create_machine(fb.DBN, (6, 4, 3))
    biases, weights = (
        [np.repeat(array[None], 20, axis=0) for array in arrays]
        for arrays in (family.biases[1:], family.weights)
    )
    for draw_index in range(20):
        for k, layer_size in enumerate((4, 3)):
            relabel_units(
                [array[draw_index] for array in (biases[k], *weights[k : k + 2])],
                rng.permutation(layer_size),
                rng.choice([-1, 1], layer_size),
            )
    align_layers(biases, weights)
    assert all(np.ptp(array, axis=0).max() == 0 for array in biases + weights)
    aligned_dbn = fb.DBN(family.biases[0], [bias[0] for bias in biases], [matrix[0] for matrix in weights])
    rows = create_incomplete_rows(8, 6)
    np.testing.assert_allclose(
        compute_conditionals(aligned_dbn, rows)[1], compute_conditionals(family, rows)[1], atol=1e-12
    )


def test_alignment_is_skipped_under_asymmetric_prior(table):
    model, negated_rbm = fb.RBMModel(table, 2, {"weights": fb.NormalPrior(-1, 1)}), -TRUE_RBM
    assert (
        model.align(create_idata(model, [TRUE_RBM, negated_rbm])).posterior["weights"][0, 1]
        == negated_rbm.weights
    ).all()


def test_distinct_modes_are_reported():
    # Two independent, equally strong factors, and one hidden unit, which can take either.
    factors = np.repeat(np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (60, 1)), 3, axis=1)
    with pytest.warns(fb.Notice, match="2 different modes"):
        idata = fb.RBMModel(factors, 1).fit(draws=100, tune=150, restarts=8, **FIT_OPTIONS)
    assert set(json.loads(idata.attrs["modes"])) == {0, 1}
    assert not assign_chain_modes(np.random.default_rng(0).normal(size=(4, 100, 50))).any()


@pytest.mark.parametrize("prior", [None, fb.StablePrior(shape="laplace")])
def test_exact_and_persistent_chain_map_estimates_agree(table, prior, monkeypatch):
    model = fb.RBMModel(table, 2, prior)
    exact_fit = model.fit(method="map", **FIT_OPTIONS)
    monkeypatch.setattr("foes_bayes.boltzmann.model.persistent_chains._MAX_EXACT_GRADIENT_NS", 0)
    persistent_fit = model.fit(method="map", **FIT_OPTIONS)
    assert "exact" in exact_fit.attrs["method"] and "persistent" in persistent_fit.attrs["method"]
    np.testing.assert_allclose(persistent_fit.posterior["weights"], exact_fit.posterior["weights"], atol=0.08)


def test_truncated_prior_bounds_exact_map_and_raises_for_sgld(table):
    model = fb.RBMModel(table, 2, fb.KaplanPrior())
    assert model.fit(method="map", **FIT_OPTIONS).posterior["weights"].max() == pytest.approx(3 / np.sqrt(12))
    with pytest.raises(fb.InputError, match="shape='normal'"):
        model.fit(method="sgld", **FIT_OPTIONS)


def test_large_model_warns_of_approximation_and_limits_stored_draws(monkeypatch):
    monkeypatch.setattr(rbm, "MAX_STORED_BYTES", 4 * (40 * 30 + 70) * 2 * 5)
    model = fb.RBMModel(np.random.default_rng(0).integers(2, size=(50, 40)), 30)
    with pytest.warns(fb.Notice, match="approximate.*5 of each chain's 20"):
        idata = model.fit(draws=20, tune=5, chains=2, steps=20, thin=1, **FIT_OPTIONS)
    assert (idata.attrs["algorithm"], idata.attrs["approximate"]) == ("sgld", 1)
    assert idata.posterior["weights"].shape == (2, 5, 40, 30)
    for invalid_call in lambda: model.fit(method="nuts"), lambda: model.compute_log_likelihood(idata):
        with pytest.raises(fb.LimitError, match=r"sgld|held-out"):
            invalid_call()


def test_thresholds_and_constant_columns_round_trip_through_save(tmp_path):
    answers = pd.DataFrame(
        {"likert": [1, 4, 5, np.nan, 2], "always": [1] * 5, "vote": ["y", "n", "y", "y", "n"]}
    )
    with pytest.raises(fb.InputError, match="likert"):
        fb.RBMModel(answers, 1)
    model = fb.RBMModel(answers, 1, threshold={"likert": 3})
    idata = model.fit(method="map", **FIT_OPTIONS)
    fb.save(model, idata, tmp_path / "fit.nc")
    restored_model, restored_idata = fb.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(restored_model.table.spins, model.table.spins)
    np.testing.assert_allclose(restored_model.score(restored_idata, answers), model.score(idata))
    assert np.isfinite(model.score(idata, answers.assign(always=0))).all()


def test_invalid_settings_raise_descriptive_errors(table):
    with pytest.raises(fb.InputError, match="Did you mean 'sgld'"):
        fb.RBMModel(table, 2).fit(method="sgdl")
    with pytest.raises(fb.InputError, match="Did you mean 'restarts'"):
        fb.RBMModel(table, 2).fit(restart=3)
    with pytest.raises(fb.InputError, match="prior of weights"):
        fb.RBMModel(table, 2, {"weights": pm.StudentT.dist(nu=4)}).fit(method="map")
    with pytest.raises(fb.InputError, match="RBMModel"):
        fb.DBMModel(table, 3)
    with pytest.raises(fb.LimitError, match="fewer hidden units"):
        fb.DBNModel(table, [40, 40])
