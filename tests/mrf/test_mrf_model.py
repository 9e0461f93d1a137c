import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special

import foes_bayes as fb

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.Notice")
GRID_SHAPE = (4, 6)


@pytest.fixture(scope="module")
def images():
    draws = fb.sample(fb.MRF.grid(GRID_SHAPE, 3, 0.6), 3, chains=1, random_seed=0).posterior["x"].values
    labels = np.array(["field", "lake", "wood"], dtype=object)[draws.reshape(3, *GRID_SHAPE)]
    labels[0, 1:3, 2:5] = None
    return labels


def compute_log_likelihoods(model, coupling):
    mrf = fb.MRF.grid(GRID_SHAPE, 3, coupling)
    row_evidence = [{i: int(state) for i, state in enumerate(row) if state >= 0} for row in model.observed]
    return np.array([fb.log_z(mrf.given(evidence)).value for evidence in row_evidence]) - fb.log_z(mrf).value


@pytest.fixture(scope="module")
def quadrature_moments(images):
    model, grid = fb.MRFModel(images, GRID_SHAPE, fields="none"), np.linspace(-0.4, 1.6, 41)
    sd = model.prior.scale(model.blocks[0])
    weights = special.softmax(
        [compute_log_likelihoods(model, coupling).sum() for coupling in grid] - grid**2 / (2 * sd**2)
    )
    return weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)


@pytest.mark.parametrize("method", ["exact", "simulation", "bethe"])
def test_coupling_posterior_matches_quadrature(images, quadrature_moments, method):
    model = fb.MRFModel(images, GRID_SHAPE, fields="none", method=method)
    idata = model.fit(draws=400, tune=100, chains=2, random_seed=0, progressbar=False)
    draws, (mean, sd) = idata.posterior["couplings"].values, quadrature_moments
    tolerance = 0.3 if method == "bethe" else 0.0
    assert abs(draws.mean() - mean) / sd < 3.5 / np.sqrt(300) + tolerance
    assert abs(draws.std() / sd - 1) < 3.5 / np.sqrt(600) + tolerance
    assert idata.attrs["approximate"] == (method != "exact")
    assert ("APPROXIMATE" in idata.attrs["method"]) == (method == "bethe")


def test_scores_predictions_and_saved_fit_match_model(images, tmp_path):
    model = fb.MRFModel(images, GRID_SHAPE, fields="none")
    idata = model.fit(draws=4, tune=20, chains=1, random_seed=0, progressbar=False)
    expected_log_likelihoods = [
        compute_log_likelihoods(model, coupling) for coupling in idata.posterior["couplings"].values.ravel()
    ]
    np.testing.assert_allclose(
        model.compute_log_likelihood(idata).log_likelihood["x"][0], expected_log_likelihoods
    )
    assert model.score(idata, images[0]) == pytest.approx(
        special.logsumexp(expected_log_likelihoods, axis=0)[0] - np.log(4)
    )
    imputed_labels = model.predict(idata, images, random_seed=0).predictions["x"].values
    labels = np.array(model.states)[np.nan_to_num(model.observed).astype(int)]
    assert ((imputed_labels == labels) | np.isnan(model.observed)).all() and np.isin(
        imputed_labels, model.states
    ).all()
    assert model.prior_predictive(5, 0).prior_predictive["x"].shape == (1, 5, 3, 24)
    fb.save(model, idata, tmp_path / "fit.nc")
    restored_model = fb.load(tmp_path / "fit.nc")[0]
    np.testing.assert_array_equal(restored_model.observed, model.observed)
    assert (restored_model.states, restored_model.shape) == (["field", "lake", "wood"], GRID_SHAPE)


@pytest.mark.parametrize(
    ("n_states", "fields", "couplings"), [(2, "site", "shared"), (2, "shared", "edge"), (3, "site", "edge")]
)
def test_pymc_density_matches_distribution(n_states, fields, couplings):
    graph, rng = nx.Graph([("u", "v"), ("v", "w"), ("w", "u"), ("w", "z")]), np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(n_states, size=(6, 4)) + 1, columns=["z", "u", "w", "v"])
    model = fb.MRFModel(table, graph, fields=fields, couplings=couplings, prior=fb.StablePrior())
    assert {frozenset(np.array(model.sites)[edge]) for edge in model.edges} == set(
        map(frozenset, graph.edges)
    )
    point = {block.name: rng.normal(size=block.shape) for block in model.blocks}
    distribution, pymc_model = model.distribution(point), model.pymc_model
    expected = (distribution.log_weight(model.observed) - fb.log_z(distribution).value).sum()
    assert pymc_model.compile_logp(pymc_model["x"], mode="FAST_COMPILE")(point) == pytest.approx(expected)
    bound = sum((block.sensitivity * np.abs(point[block.name])).sum() for block in model.blocks)
    assert fb.lrep(distribution).value / 4 <= bound + 1e-12


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((4, 6)), {}, "distinct labels"),
        (np.eye(4, 5), {}, r"shape \(4, 6\)"),
        (np.eye(4, 6), {"states": [1, 2]}, "hold 0"),
        (np.eye(4, 6), {"fields": "sites"}, "Did you mean 'site'"),
        (np.eye(4, 6), {"method": "beth"}, "Did you mean 'bethe'"),
    ],
)
def test_invalid_input_raises_input_error(data, options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.MRFModel(data, GRID_SHAPE, **options)
