"""A model owns its data, and accepts only draws that were fitted to them."""

import inspect
import json
from annotationlib import Format
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse

import foes_bayes as fb
from foes_bayes.storage.codec import encode_value
from tests.bayes.model_cases import MODEL_CASES, make_graph, make_matrix, make_model, make_posterior

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")
parametrize_kinds = pytest.mark.parametrize("kind", MODEL_CASES)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def overwrite_in_place(value):
    if isinstance(value, np.ndarray):
        value[...] = 0
    elif isinstance(value, pd.DataFrame):
        value.iloc[:, :] = 0
    elif sparse.issparse(value):
        value.data[:] = 0
    elif isinstance(value, nx.Graph):
        overwrite_in_place([value.graph, *(data for _, data in value.nodes(data=True))])
        value.clear()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            overwrite_in_place(item)
        value.clear()


def serialize_model(model):
    arrays = []
    text = json.dumps(encode_value([model.arguments(), model.coords, model.observed], arrays))
    return repr(model), text, [array.tobytes() for array in arrays], model._data_fingerprint


def get_pymc_observed_data(model):
    return pm.to_inference_data(prior={}, model=model.pymc_model)["observed_data"]


def fit_without_sampling(model, monkeypatch):
    monkeypatch.setattr(model, "_fit", lambda settings: make_posterior(model))
    monkeypatch.setattr("foes_bayes.bayes.model.list_convergence_problems", lambda *_: [])
    return model.fit(progressbar=False)


@parametrize_kinds
def test_mutating_inputs_does_not_change_model(kind):
    model_class, make_inputs = MODEL_CASES[kind]
    model = model_class(**(inputs := make_inputs(0)))
    overwrite_in_place(inputs)
    assert serialize_model(model) == serialize_model(make_model(kind))


@parametrize_kinds
def test_every_method_rejects_draws_of_other_data(kind, monkeypatch, tmp_path):
    idata, other_model = fit_without_sampling(make_model(kind), monkeypatch), make_model(kind, seed=1)
    make_model(kind).posterior(idata)
    extra_arguments = {"graph": make_graph(0), "graphs": {}, "network": "p"}
    if kind == "centered_ergm":
        extra_arguments["graph"] = make_graph(0, 5)
    calls = {
        "save": lambda: fb.save(other_model, idata, tmp_path / "fit.nc"),
        "audit": lambda: fb.audit(other_model, idata),
    }
    for name, function in inspect.getmembers(type(other_model), inspect.isfunction):
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
        if (
            "idata" in parameters
            and not name.startswith("_")
            and (kind, name) != ("centered_ergm", "tie_probabilities")
        ):
            method_arguments = {key: value for key, value in extra_arguments.items() if key in parameters}
            calls[name] = lambda function=function, method_arguments=method_arguments: function(
                other_model, idata, **method_arguments
            )
    if hasattr(other_model, "refine"):
        calls["refine"] = lambda: other_model.refine(idata)
    assert {"posterior", "predict", "score"} <= calls.keys()
    for call in calls.values():
        with pytest.raises(fb.InputError, match="fitted to other data"):
            result = call()
            list(result)  # `distributions` is a generator


@parametrize_kinds
def test_draws_remain_valid_after_loading_and_rebuilding(kind, monkeypatch, tmp_path):
    model = make_model(kind)
    fb.save(model, fit_without_sampling(model, monkeypatch), tmp_path / "fit.nc")
    function_arguments = {"statistics": model.statistics} if kind == "exponential" else {}
    loaded_model, idata = fb.load(tmp_path / "fit.nc", **function_arguments)
    xr.testing.assert_identical(loaded_model.rebuilt().posterior(idata), model.posterior(idata))
    with pytest.raises(fb.InputError, match="data_fingerprint"):
        make_model(kind, seed=1).posterior(idata)


def test_fingerprint_depends_on_formula_inputs_but_not_prior(monkeypatch):
    def build_model(graph, matrix, **options):
        return fb.ERGMModel("edgecov('x') + nodecov('age')", graph, covariates={"x": matrix}, **options)

    graph, matrix = make_graph(0), make_matrix()
    idata = fit_without_sampling(build_model(graph, matrix), monkeypatch)
    graph.nodes[0]["unused"] = 1
    build_model(graph, pd.DataFrame(matrix), prior=fb.NormalPrior(0, 1)).posterior(idata)
    non_tie, changed_matrix, changed_graph = next(nx.non_edges(graph)), matrix.copy(), graph.copy()
    changed_matrix[non_tie] = changed_matrix[non_tie[::-1]] = 9
    changed_graph.nodes[0]["age"] = 99
    for other_model in (
        build_model(graph, changed_matrix),
        build_model(changed_graph, matrix),
        build_model(graph, matrix, unobserved=[non_tie]),
    ):
        with pytest.raises(fb.InputError, match="other data"):
            other_model.posterior(idata)


@pytest.mark.parametrize("kind", ["multinomial", "exponential", "ising", "rbm"])
def test_pymc_draws_are_checked_by_observed_data(kind):
    model = make_model(kind)
    idata = make_posterior(model)
    idata["observed_data"] = get_pymc_observed_data(model)
    model.posterior(idata)
    with pytest.raises(fb.InputError, match="observed_data"):
        make_model(kind, seed=1).posterior(idata)


def test_pymc_network_draws_are_checked_by_statistics():
    model = fb.ERGMModel("edges", make_graph(0), unobserved=[(0, 1)])
    idata = make_posterior(model)
    idata["observed_data"] = get_pymc_observed_data(model)
    model.posterior(idata)
    with pytest.raises(fb.InputError, match="observed_data"):
        fb.ERGMModel("edges", nx.path_graph(3)).posterior(idata)


def test_draws_without_fingerprint_are_checked_by_text_labels():
    model, other_model = (
        fb.MRFModel(list(labels), nx.path_graph(3), states=list("cab")) for labels in ("abc", "abb")
    )
    idata = make_posterior(model)
    idata["observed_data"] = model._create_observed_data()
    model.posterior(idata)
    with pytest.raises(fb.InputError, match="observed_data"):
        other_model.posterior(idata)


def test_multi_network_draws_without_fingerprint_are_checked_by_statistics():
    model = fb.MultiERGMModel("edges", [nx.path_graph(4), nx.cycle_graph(4)], varying=False)
    idata = model.fit(20, chains=1, random_seed=1, progressbar=False)
    del idata.attrs["data_fingerprint"]
    model.posterior(idata)
    with pytest.raises(fb.InputError, match="observed_data"):
        model.rebuilt(graphs=[nx.cycle_graph(4), nx.path_graph(4)]).posterior(idata)


def test_format_1_draws_are_checked_by_observed_data():
    model, idata = fb.load(FIXTURES / "format1_rbm.nc")
    with pytest.raises(fb.InputError, match="observed_data"):
        model.rebuilt(table=1 - model.arguments()["table"]).posterior(idata)
    model, idata = fb.load(FIXTURES / "format1_ergm.nc")
    graph = model.arguments()["graph"]
    graph.remove_edge("Medici", "Salviati")
    with pytest.raises(fb.InputError, match="observed_data"):
        model.rebuilt(graph=graph).posterior(idata)


def test_fingerprints_match_stored_values():
    """A changed fingerprint would make every saved fit reject its own draws."""
    graph = nx.path_graph(3)
    models = [
        fb.load(FIXTURES / "format1_rbm.nc")[0],
        fb.load(FIXTURES / "format1_ergm.nc")[0],
        fb.MultinomialModel(["a", "b", "b"]),
        fb.MRFModel(np.array([0, 2, 1]), graph),
        fb.MultiERGMModel("edges", [graph, nx.path_graph(4)]),
    ]
    assert [model._data_fingerprint for model in models] == [
        "b06b1d8616ed1ac38681845d3cd4f0b9",
        "6c1f75daf12edd8502afa5fc70d69747",
        "a7d1f098b0dc9e7a3af61c364bfae0a1",
        "90a1f7e93bd951ea9809719b2acc9c81",
        "20cb56998d5222455f54611861d12d2a",
    ]
