"""The contract of `Model.predict` and `Model.score`, over every model class."""

import importlib
import inspect
import pkgutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import foes_bayes as fb
from tests.bayes.model_cases import MODEL_CASES, make_graph, make_model, make_posterior

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")

MODEL_CLASSES = {cls for cls, _ in MODEL_CASES.values()}
#: The return types of `predict` and `score`, as in docs/models.md.
RETURN_TYPES = dict.fromkeys(MODEL_CLASSES, (xr.DataTree, np.ndarray)) | {
    fb.ERGMModel: (list, float),
    fb.CenteredERGMModel: (list, float),
    fb.MultiERGMModel: (dict, pd.Series),
}


def list_subclasses(base):
    return [cls for child in base.__subclasses__() for cls in (child, *list_subclasses(child))]


def get_data(model):
    arguments = model.arguments()
    return next(arguments[name] for name in ("table", "data", "graphs", "graph") if name in arguments)


def predict_values(model, idata, seed):
    """Return the prediction, and its values in a form that ``==`` compares."""
    if RETURN_TYPES[type(model)][0] is xr.DataTree:
        result = model.predict(idata, random_seed=seed)
        assert result["posterior_predictive"]["x"].shape == (2, 5, *model.observed.shape)
        return result, result["posterior_predictive"]["x"].values.tolist()
    result = model.predict(idata, draws=4, random_seed=seed)
    samples = list(result.values()) if isinstance(result, dict) else [result]
    assert [len(graphs) for graphs in samples] == [4] * len(model.observed)
    assert all(isinstance(graph, nx.Graph) for graphs in samples for graph in graphs)
    return result, [sorted(graph.edges) for graphs in samples for graph in graphs]


@pytest.fixture(scope="module", params=MODEL_CASES)
def model(request):
    if request.param == "ergm":  # the shared case has an unobserved dyad, which score does not accept
        return fb.ERGMModel("edges + triangle", make_graph(0, 5))
    return make_model(request.param)


def test_cases_include_every_model_class():
    for module in pkgutil.walk_packages(fb.__path__, "foes_bayes."):
        if ".model." in module.name:
            importlib.import_module(module.name)
    classes = {
        cls
        for cls in list_subclasses(fb.Model)
        if cls.__module__.startswith("foes_bayes.") and hasattr(cls, "kind") and not inspect.isabstract(cls)
    }
    assert classes == MODEL_CLASSES


def test_predict_is_seeded_and_does_not_mutate_idata(model):
    idata = make_posterior(model)
    result, values = predict_values(model, idata, 1)
    assert type(result) is RETURN_TYPES[type(model)][0]
    assert values == predict_values(model, idata, 1)[1] != predict_values(model, idata, 2)[1]
    xr.testing.assert_identical(idata, make_posterior(model))


def test_score_equals_log_posterior_mean_likelihood(model):
    idata = make_posterior(model)
    scores = model.score(idata, get_data(model))
    assert type(scores) is RETURN_TYPES[type(model)][1]
    (pointwise_log_likelihood,) = model.compute_log_likelihood(idata)["log_likelihood"].data_vars.values()
    log_likelihoods = pointwise_log_likelihood.values.reshape(10, len(model.observed), -1).sum(axis=2)
    np.testing.assert_allclose(np.ravel(scores), np.log(np.exp(log_likelihoods).mean(axis=0)), rtol=1e-9)
    assert (np.ravel(scores) < 0).all()
    xr.testing.assert_identical(idata, make_posterior(model))


def test_predict_and_score_require_posterior_group(model):
    with pytest.raises(fb.InputError, match="posterior group"):
        model.predict(xr.DataTree())
    with pytest.raises(fb.InputError, match="posterior group"):
        model.score(xr.DataTree(), get_data(model))


class MinimalModel(fb.Model):
    """A user's model that defines only the abstract members."""

    kind = "minimal"
    title = "Two independent spins"
    observed = np.array([[1.0, -1.0], [-1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]])

    def __init__(self, prior=None):
        super().__init__(prior, [fb.Block.of_spins("fields", ("site",), (2,), 2)], {"site": [0, 1]})

    def arguments(self):
        return {}

    def distribution(self, parameters):
        return fb.Ising(parameters["fields"], np.zeros((2, 2)))

    def _add_likelihood(self, variables):
        raise NotImplementedError

    def _fit(self, settings):
        assert isinstance(settings, fb.FitSettings)
        return make_posterior(self)


def test_subclass_without_predict_and_score_fits_and_audits():
    model = MinimalModel()
    idata = model.fit(random_seed=1, progressbar=False)
    assert fb.audit(model, idata).verdict == "stable"
    for name in ("predict", "score"):
        with pytest.raises(fb.InputError, match=f"MinimalModel does not implement {name}"):
            getattr(model, name)(idata)
