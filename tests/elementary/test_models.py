import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from tests.example_families import EXAMPLE_FAMILIES, count_ones_and_runs, enumerate_log_weights

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}
ROWS = enumeration.draw_states(EXAMPLE_FAMILIES["linear"], 60, np.random.default_rng(0))


def compute_natural_parameters(theta):
    return [-theta[0], np.exp(theta[0]) / 3]


def assert_matches_quadrature(draws, grid, log_posterior):
    expected_mean = np.average(grid, weights=special.softmax(log_posterior))
    expected_sd = np.average((grid - expected_mean) ** 2, weights=special.softmax(log_posterior)) ** 0.5
    assert abs(draws.mean() - expected_mean) < 4 * array_stats.mcse(draws)
    assert abs(draws.std() - expected_sd) < 4 * array_stats.mcse(draws, method="sd")


def compute_log_likelihood(family, rows):
    return family.log_weight(rows) - special.logsumexp(enumerate_log_weights(family)[1])


def test_bernoulli_posterior_matches_quadrature():
    idata = fb.BernoulliModel(["yes"] * 3 + ["no"] * 17).fit(**FIT_OPTIONS)
    grid = np.linspace(-12, 4, 2001)
    log_posterior = 3 * grid - 20 * np.logaddexp(0, grid) + stats.norm.logpdf(grid, 0, 10)
    assert_matches_quadrature(idata.posterior["theta"].values, grid, log_posterior)


def test_multinomial_contrast_matches_quadrature_and_round_trips(tmp_path):
    model = fb.MultinomialModel(list("aabbbbbbab"))
    idata = model.fit(**FIT_OPTIONS)
    theta, grid = idata.posterior["theta"], np.linspace(-6, 9, 2001)
    log_posterior = 7 * grid - 10 * np.logaddexp(0, grid) + stats.norm.logpdf(grid, 0, 10 * 2**0.5)
    assert_matches_quadrature((theta.sel(category="b") - theta.sel(category="a")).values, grid, log_posterior)
    probabilities = special.softmax(theta.values, axis=-1)
    assert model.score(idata, list("aba")) == pytest.approx(
        np.log((probabilities[..., 0] ** 2 * probabilities[..., 1]).mean())
    )
    replicates = model.predict(idata, random_seed=0).posterior_predictive["x"]
    assert float((replicates == "b").mean()) == pytest.approx(probabilities[..., 1].mean(), abs=0.01)
    fb.save(model, idata, tmp_path / "fit.nc")
    loaded_model, draws = fb.load(tmp_path / "fit.nc")
    assert loaded_model.score(draws) == model.score(idata)


def test_curved_posterior_matches_quadrature(tmp_path):
    model = fb.ExponentialFamilyModel(
        count_ones_and_runs, ROWS, prior=fb.NormalPrior(0, 1), natural=compute_natural_parameters, start=[0.1]
    )
    idata, grid = model.fit(**FIT_OPTIONS), np.linspace(-0.5, 1.5, 201)
    log_posterior = [
        compute_log_likelihood(model.distribution({"theta": [theta]}), ROWS).sum() - theta**2 / 2
        for theta in grid
    ]
    assert_matches_quadrature(idata.posterior["theta"].values[..., 0], grid, log_posterior)
    truncated_idata = idata.isel(draw=slice(3), missing_dims="ignore")
    pointwise_log_likelihoods = np.array(
        [compute_log_likelihood(family, ROWS) for family in model.distributions(truncated_idata)]
    )
    np.testing.assert_allclose(
        model.compute_log_likelihood(truncated_idata).log_likelihood["x"].values.reshape(12, -1),
        pointwise_log_likelihoods,
    )
    fb.save(model, truncated_idata, tmp_path / "fit.nc")
    loaded_model, _ = fb.load(
        tmp_path / "fit.nc", statistics=count_ones_and_runs, natural=compute_natural_parameters
    )
    np.testing.assert_allclose(
        loaded_model.score(truncated_idata, ROWS[:5]),
        np.log(np.exp(pointwise_log_likelihoods[:, :5]).mean(axis=0)),
    )


def test_pymc_variable_and_predictions_match_family():
    model, family = fb.ExponentialFamilyModel(count_ones_and_runs, ROWS), EXAMPLE_FAMILIES["linear"]
    with pm.Model():
        x = model.likelihood("x", family.theta)
    np.testing.assert_allclose(
        pm.logp(x, ROWS).eval(mode="FAST_COMPILE"), compute_log_likelihood(family, ROWS)
    )
    rng, expected = np.random.default_rng(0), 12_000 * enumeration.compute_probabilities(family)
    for samples in (
        pm.draw(x, 200, random_seed=0, mode="FAST_COMPILE"),
        [model._draw_states(family, rng) for _ in range(200)],
    ):
        counts = np.bincount(enumeration.encode_indices(family, np.array(samples)).ravel(), minlength=64)
        assert stats.chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("model", "theta"),
    [
        (fb.BernoulliModel(ROWS), 0.3),
        (fb.MultinomialModel(ROWS[:, :3] + ROWS[:, 3:]), [0.1, -0.4, 0.7]),
        (fb.ExponentialFamilyModel(count_ones_and_runs, 2 * ROWS - 1, (-1, 1)), [0.2, -0.3]),
        (fb.UniformModel(ROWS, (0, 1, 2)), None),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_pymc_model_likelihood_matches_family(model, theta):
    point = {} if theta is None else {"theta": np.array(theta)}
    actual = model.pymc_model.compile_logp(model.pymc_model.observed_RVs, mode="FAST_COMPILE")(point)
    assert actual == pytest.approx(compute_log_likelihood(model.distribution(point), model.observed).sum())
    assert model.prior_predictive(3, 0).prior_predictive["x"].shape == (1, 3, *model.observed.shape)


def test_uniform_model_scores_without_parameters():
    model = fb.UniformModel(ROWS)
    np.testing.assert_allclose(model.score(model.fit(10, **FIT_OPTIONS)), -6 * math.log(2))


def test_stable_prior_is_unit_invariant_and_bounds_lrep():
    def build_model(unit_factor):
        return fb.ExponentialFamilyModel(lambda x: [unit_factor * x.sum(), x.sum() ** 3], ROWS)

    original_scales, rescaled_scales = (
        candidate_model.prior.scale(candidate_model.blocks[0])
        for candidate_model in (build_model(1), build_model(1000))
    )
    np.testing.assert_allclose(original_scales, [10, 10 * 6 / 6**3])
    np.testing.assert_allclose(rescaled_scales, original_scales / [1000, 1])
    cubic_model = build_model(1)
    thetas = cubic_model.prior_draws(200, 0)["theta"]
    lreps = [
        np.ptp(enumeration.compute_log_weights(cubic_model.distribution({"theta": theta}))) / 6
        for theta in thetas
    ]
    assert np.mean(lreps) < cubic_model.prior_lrep_bound


def test_new_columns_are_matched_by_name():
    table = pd.DataFrame(ROWS, columns=list("abcdef"))
    model = fb.ExponentialFamilyModel(count_ones_and_runs, table)
    idata = model.prior_predictive(5, 0)
    idata["posterior"] = idata["prior"].to_dataset()
    np.testing.assert_allclose(model.score(idata, table[list("fbdcea")]), model.score(idata))


@pytest.mark.parametrize(
    ("build_model", "expected_message"),
    [
        (lambda: fb.BernoulliModel([0, 1, 2]), "2"),
        (lambda: fb.BernoulliModel([0, 1, None]), "missing"),
        (lambda: fb.MultinomialModel([]), "no cells"),
        (lambda: fb.MultinomialModel([1, "a"]), "mix numbers and labels"),
        (lambda: fb.MultinomialModel([1, 1]), "from 2"),
        (lambda: fb.ExponentialFamilyModel(np.sum, [-1, 1]), "alphabet"),
        (lambda: fb.ExponentialFamilyModel(len, ROWS), "same for every outcome"),
        (lambda: fb.ExponentialFamilyModel(np.sum, np.ones(23)), r"2\^22"),
        (
            lambda: fb.ExponentialFamilyModel(np.sum, ROWS, natural=compute_natural_parameters),
            "both natural and start",
        ),
        (lambda: fb.ExponentialFamilyModel(np.sum, ROWS, natural=np.square, start=[0]), "Start elsewhere"),
        (
            lambda: (
                fb.ExponentialFamilyModel(
                    np.sum, ROWS, natural=lambda theta: math.exp(theta[0]), start=[0]
                ).pymc_model
            ),
            "PyTensor",
        ),
    ],
)
def test_invalid_input_raises_input_error(build_model, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        build_model()
