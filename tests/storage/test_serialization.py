import json
from pathlib import Path

import arviz as az
import h5netcdf
import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse

import foes_bayes as fb
from foes_bayes.bayes.results import create_draws_dataset
from foes_bayes.storage.codec import decode_value, encode_value

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")

TABLE = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (30, 4)), columns=["a/b", "<i>", "é", "$x$"])
INCOMPLETE_TABLE = TABLE.mask(np.eye(30, 4, dtype=bool))
GRAPH = nx.relabel_nodes(nx.florentine_families_graph(), {"Medici": ("de", 1)})
nx.set_node_attributes(GRAPH, {node: i % 3 for i, node in enumerate(GRAPH)}, "ward")
WARD_GRAPH = nx.florentine_families_graph()
nx.set_node_attributes(WARD_GRAPH, {node: "ab"[i % 2] for i, node in enumerate(WARD_GRAPH)}, "ward")
DISTANCE_MATRIX = np.add.outer(np.arange(15), np.arange(15)) % 4

MODEL_FACTORIES = {
    "rbm": lambda: fb.RBMModel(INCOMPLETE_TABLE, 2, prior=fb.KaplanPrior()),
    "dbm": lambda: fb.DBMModel(TABLE, [2, 1], prior={"weights_1": fb.PyMCPrior("Laplace", mu=0, b=1)}),
    "dbn": lambda: fb.DBNModel(TABLE * 5, [2, 1], threshold=3),
    "ising": lambda: fb.IsingModel(INCOMPLETE_TABLE, nx.path_graph(TABLE.columns), prior=fb.SparsePrior()),
    "centered ising": lambda: fb.IsingModel(TABLE, centered=True),
    "mrf": lambda: fb.MRFModel(TABLE, nx.cycle_graph(TABLE.columns)),
    "bernoulli": lambda: fb.BernoulliModel(TABLE),
    "multinomial": lambda: fb.MultinomialModel(TABLE + TABLE.iloc[::-1].to_numpy()),
    "ergm": lambda: fb.ERGMModel(
        "edges + nodematch('ward') + edgecov('distance') + offset(triangle)",
        GRAPH,
        fb.NormalPrior(0, [1, 2, 3]),
        covariates={"distance": DISTANCE_MATRIX},
        offsets=[0.1],
        unobserved=[("Pazzi", "Ginori")],
        max_degree=7,
    ),
    "bipartite": lambda: fb.ERGMModel("edges + b1star(2)", nx.davis_southern_women_graph()),
    "centered ergm": lambda: fb.CenteredERGMModel(GRAPH),
}


def create_synthetic_posterior(model):
    rng = np.random.default_rng(0)
    values = {block.name: rng.uniform(0.1, 0.4, (2, 5, *block.shape)) for block in model.blocks}
    dims = {block.name: block.dims for block in model.blocks}
    return xr.DataTree.from_dict({"posterior": create_draws_dataset(values, dims, model.coords)})


@pytest.mark.parametrize("create_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_model_round_trips(create_model, tmp_path):
    model = create_model()
    idata = create_synthetic_posterior(model)
    fb.save(model, idata, tmp_path / "fit.nc")
    loaded_model, loaded_idata = fb.load(tmp_path / "fit.nc")
    assert (type(loaded_model), repr(loaded_model)) == (type(model), repr(model))
    xr.testing.assert_identical(loaded_idata, idata)
    np.testing.assert_array_equal(loaded_model.observed, model.observed)
    expected_distribution, actual_distribution = (
        next(model.distributions(idata)),
        next(loaded_model.distributions(loaded_idata)),
    )
    outcomes = np.nan_to_num(model.observed, nan=1)
    np.testing.assert_array_equal(
        actual_distribution.log_weight(outcomes), expected_distribution.log_weight(outcomes)
    )


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: fb.RBMModel(INCOMPLETE_TABLE, 1),
        lambda: fb.IsingModel(TABLE),
        lambda: fb.ERGMModel("edges", GRAPH),
    ],
)
def test_sampled_fit_round_trips_and_opens_in_arviz(create_model, tmp_path):
    model = create_model()
    idata = model.fit(50, chains=2, random_seed=7, progressbar=False)
    fb.save(model, idata, tmp_path / "fit.nc")
    xr.testing.assert_identical(fb.load(tmp_path / "fit.nc")[1], idata)
    arviz_idata = az.from_netcdf(tmp_path / "fit.nc")
    assert az.summary(arviz_idata).equals(az.summary(idata))
    assert arviz_idata.attrs["random_seed"] == "7"
    assert json.loads(arviz_idata["foes_bayes"].attrs["versions"])["pymc"] == pm.__version__


def test_graph_sparse_matrix_and_frame_round_trip():
    graph = nx.DiGraph([(1, "a", {"weight": 2.0})], note={3: (np.inf, None)}, odd=object())
    values = [graph, sparse.eye_array(3), pd.DataFrame({"x": [1, 2], "y": ["a", None]}, index=["p", "q"])]
    arrays = []
    text = json.dumps(encode_value(values, arrays), allow_nan=False)
    network, matrix, frame = decode_value(json.loads(text), dict(enumerate(arrays)))
    assert list(network.edges(data=True)) == [(1, "a", {"weight": 2.0})]
    assert network.graph == {"note": {3: (np.inf, None)}, "odd": None}
    np.testing.assert_array_equal(matrix.toarray(), np.eye(3))
    pd.testing.assert_frame_equal(frame, values[2])


def test_load_requires_code_arguments_by_name(tmp_path):
    def compute_sum(x):
        return np.array([x.sum()], dtype=np.float64)

    prior = pm.Logistic.dist()
    model = fb.ExponentialFamilyModel(compute_sum, TABLE, prior=prior)
    fb.save(model, create_synthetic_posterior(model), path := tmp_path / "fit.nc")
    with pytest.raises(fb.InputError, match="prior="):
        fb.load(path)
    with pytest.raises(fb.InputError, match="statistics="):
        fb.load(path, prior=prior)
    assert repr(fb.load(path, prior=prior, statistics=compute_sum)[0]) == repr(model)


def test_save_and_load_reject_invalid_input(tmp_path):
    model, path = fb.BernoulliModel(TABLE), tmp_path / "fit.nc"
    fb.save(model, idata := create_synthetic_posterior(model), path)
    with pytest.raises(fb.InputError, match="exists"):
        fb.save(model, idata, path)
    with pytest.raises(fb.InputError, match="not this model's"):
        fb.save(fb.RBMModel(TABLE, 1), idata, path, overwrite=True)
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:2000])
    with pytest.raises(fb.InputError, match="damaged"):
        fb.load(tmp_path / "cut.nc")
    with h5netcdf.File(path, "a") as file:
        file["foes_bayes"].attrs["format_version"] = 99
    with pytest.raises(fb.InputError, match="format 99"):
        fb.load(path)


def test_format_2_fixture_loads():
    model, idata = fb.load(Path(__file__).parents[1] / "fixtures/format2_ising.nc")
    assert (model.columns, model.prior) == (["sad", "tired", "tense"], fb.AdaptivePrior())
    np.testing.assert_array_equal(model.observed[:, 1], [1, -1, np.nan, -1, 1, -1])
    assert idata.posterior["couplings_c"].sum() == pytest.approx(26.114828918911407)
    assert model.score(idata).shape == (6,)


def test_format_1_fixtures_load():
    model, idata = fb.load(Path(__file__).parents[1] / "fixtures/format1_ergm.nc")
    assert (
        model.design.observed_statistics.tolist()
        == fb.network_statistics("edges + nodematch('ward') + triangle", WARD_GRAPH).tolist()
    )
    assert model.design.network.to_node_pairs(model.design.space.unobserved) == [("Pazzi", "Ginori")]
    assert model.prior.settings() == {"kind": "normal", "mu": 0, "sigma": 5}
    assert model.posterior(idata)["theta"].sum() == pytest.approx(-40.595789308277034)

    model, idata = fb.load(Path(__file__).parents[1] / "fixtures/format1_rbm.nc")
    assert (model.columns, model.n_hidden, model.prior) == (["sad", "tired", "tense"], 1, fb.StablePrior(1.5))
    np.testing.assert_array_equal(model.observed[:, 1], [1, -1, np.nan, -1, 1, -1])
    assert model.posterior(idata)["weights"].sum() == pytest.approx(54.48255104825314)
    assert (idata.attrs["random_seed"], model.score(idata).shape) == ("1", (6,))
