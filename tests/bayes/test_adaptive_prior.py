import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from sklearn.datasets import load_digits

import foes_bayes as fb
from benchmarks.bench_ising_coverage import simulate_network

TABLE = np.random.default_rng(0).integers(2, size=(30, 12))
MODEL_FACTORIES = {
    "ising": lambda **options: fb.IsingModel(TABLE, **options),
    "centered": lambda **options: fb.IsingModel(TABLE, centered=True, **options),
    "ring": lambda **options: fb.IsingModel(TABLE, [(i, (i + 1) % 12) for i in range(12)], **options),
    "potts": lambda **options: fb.MRFModel(
        np.arange(6) % 3, list(itertools.combinations(range(6), 2)), couplings="edge", **options
    ),
    "rbm": lambda **options: fb.RBMModel(TABLE, 60, **options),
    "dbm": lambda **options: fb.DBMModel(TABLE[:, :8], [6, 3], **options),
    "dbn": lambda **options: fb.DBNModel(TABLE[:, :8], [6, 3], **options),
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_enumerated_prior_mean_lrep_is_below_bound(name):
    model = MODEL_FACTORIES[name]()
    assert model.prior == fb.AdaptivePrior()
    draws = model.prior_draws(60, random_seed=0)
    states = range(3) if name == "potts" else (-1, 1)
    outcomes = np.array(list(itertools.product(states, repeat=model.observed.shape[1])))
    lreps_per_site = [
        np.ptp(model.distribution(dict(zip(draws, values, strict=True))).log_weight(outcomes))
        / outcomes.shape[1]
        for values in zip(*draws.values(), strict=True)
    ]
    assert model.prior_lrep_bound / 8 < np.mean(lreps_per_site) < model.prior_lrep_bound


@pytest.mark.parametrize("column_count", [2, 10, 100])
@pytest.mark.parametrize("c", [0.5, 2])
def test_bound_is_at_most_four_c_at_every_size(column_count, c):
    table, prior = np.eye(column_count), fb.AdaptivePrior(c)
    models = [
        fb.IsingModel(table, prior=prior),
        *(fb.RBMModel(table, hidden_count, prior) for hidden_count in (1, 8, 500)),
    ]
    assert max(model.prior_lrep_bound for model in models) <= 4 * c


@pytest.mark.parametrize("name", ["ising", "rbm"])
def test_density_draws_and_moments_agree(name):
    model = MODEL_FACTORIES[name]()
    block, prior = model.blocks[-1], model.prior
    with pm.Model(coords=model.coords) as pymc_model:
        variable = prior.create(block)
    c, values = np.mean(prior.get_c_range(block)), prior.draw(block, 20_000, np.random.default_rng(0))
    standard_distribution = stats.johnsonsu(0, 1 / 1.5) if name == "ising" else stats.norm()
    scale = c * 12 / block.unit_scale.size / standard_distribution.std()
    point = {f"{block.name}_c_interval__": 0.0, block.name: values[0]}
    logp = pymc_model.compile_logp([variable], mode="FAST_COMPILE")(point)
    assert logp == pytest.approx((standard_distribution.logpdf(values[0] / scale) - np.log(scale)).sum())
    for statistic, expected in (
        (np.abs(values), prior.mean_magnitude(block)),
        (values**2, prior.moments(block)[1] ** 2),
    ):
        means = statistic.reshape(len(values), -1).mean(axis=1)
        assert abs(means.mean() - expected.mean()) < 4 * stats.sem(means)


def test_model_repr_shows_c_ranges_and_bound():
    # Stored fits name the prior by its kind, so these limits must never change.
    assert str(fb.IsingModel(np.eye(40))).splitlines()[1:] == [
        "  fields    ~ Normal, mean 0, sd 2 (stable, C = 2)",
        "  couplings ~ scale * sinh(Normal(0, 1.5)), mean 0, sd learned from 0.25 to 0.519 (stable, C = 4.88 to 10.1)",
        "  Prior mean of LREP/N: at most 7.19 (proved bound)",
    ]
    assert "sd learned from 0.0425 to 0.297 (stable, C = 4.25 to 29.7)" in str(fb.RBMModel(TABLE, 100))


def test_stable_prior_has_fixed_scale_and_omitted_blocks_use_default():
    assert "weights      ~ Normal, mean 0, sd 0.02 " in str(fb.RBMModel(TABLE, 100, fb.StablePrior()))
    model = fb.RBMModel(TABLE, 3, {"visible_bias": fb.NormalPrior()})
    assert model.prior.of(model.blocks[-1]) == fb.AdaptivePrior()


def test_stored_fit_preserves_prior(tmp_path):
    assert fb.load("tests/fixtures/format1_rbm.nc")[0].prior.settings()["kind"] == "stable"
    model = fb.RBMModel(TABLE, 2)
    idata = model.fit(method="map", random_seed=1, progressbar=False)
    fb.save(model, idata, tmp_path / "fit.nc")
    loaded_model, loaded_idata = fb.load(tmp_path / "fit.nc")
    assert loaded_model.prior == fb.AdaptivePrior()
    assert loaded_idata.attrs["weights_c"] == idata.attrs["weights_c"]


@pytest.mark.parametrize("true_scale", [0.25, 0.6])
def test_map_and_nuts_recover_weight_scale(true_scale):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, true_scale, (12, 4))
    rbm = fb.RBM(np.zeros(12), np.zeros(4), weights)
    outcomes = np.array(list(itertools.product([-1, 1], repeat=12)))
    probabilities = np.exp(rbm.log_weight(outcomes))
    model = fb.RBMModel(rng.choice(outcomes, 3000, p=probabilities / probabilities.sum()), 4)
    expected = 4 * np.sqrt(np.mean(weights**2))
    map_idata = model.fit(method="map", random_seed=1, progressbar=False)
    idata = model.fit(draws=150, tune=200, chains=1, restarts=4, random_seed=1, progressbar=False)
    # The posterior sd of a scale of 48 weights is a tenth of it.
    assert [map_idata.attrs["weights_c"], idata.posterior["weights_c"].mean()] == pytest.approx(
        [expected] * 2, rel=0.25
    )


def test_wide_rbm_scores_higher_than_narrow_rbm():
    train_rows, test_rows = np.split(
        np.random.default_rng(0).permutation(load_digits().data >= 8) * 1.0, [1200]
    )
    narrow_score, wide_score = (
        fb.StableRBM(hidden_count, random_state=0).fit(train_rows).score(test_rows)
        for hidden_count in (8, 100)
    )
    assert wide_score > narrow_score + 2


def test_strong_edges_of_sparse_network_are_not_shrunk():
    weights, table = simulate_network(16, seed=0)
    model = fb.IsingModel(table)
    edges = model.edge_table(
        model.fit(draws=300, chains=1, random_seed=1, progressbar=False), coding="binary"
    )
    z_scores = ((edges["mean"] - weights) / edges["sd"])[weights > 1.25]
    assert abs(z_scores.mean()) < 3 / np.sqrt(len(z_scores))


def test_blocks_omitted_on_loading_keep_the_stored_default():
    model, _ = fb.load("tests/fixtures/format1_rbm.nc", prior={"visible_bias": pm.Logistic.dist(0, 1)})
    assert model.prior.of(model.blocks[-1]) == fb.StablePrior(1.5)


@pytest.mark.parametrize(("header", "expected"), [("", fb.AdaptivePrior()), ("c = 3", fb.StablePrior(3))])
def test_blocks_omitted_from_a_prior_file_get_its_default_or_the_models(tmp_path, header, expected):
    (tmp_path / "prior.toml").write_text(f"{header}\n[blocks.fields]\nkind = 'normal'\n")
    model = fb.IsingModel(TABLE, prior=fb.read_prior(tmp_path / "prior.toml"))
    assert model.prior.of(model.blocks[-1]) == expected
