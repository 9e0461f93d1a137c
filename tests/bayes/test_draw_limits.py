"""Requests for more draws than memory holds raise LimitError before any sampling."""

import numpy as np
import pytest

import foes_bayes as fb
from tests.bayes.model_cases import MODEL_CASES, make_model, make_posterior

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")
EXCESSIVE_COUNT = 10**11


@pytest.mark.parametrize("kind", MODEL_CASES)
@pytest.mark.parametrize("argument", ["draws", "chains", "tune"])
def test_fit_rejects_excessive_counts(kind, argument):
    with pytest.raises(fb.LimitError, match=f"{argument}=100,000,000,000"):
        make_model(kind).fit(**{argument: EXCESSIVE_COUNT})


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_prior_simulation_rejects_excessive_draws(kind):
    model = make_model(kind)
    for method in model.prior_draws, getattr(model, "prior_predictive", model.prior_draws):
        with pytest.raises(fb.LimitError):
            method(EXCESSIVE_COUNT)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("ergm", "predict"),
        ("ergm", "predict_statistics"),
        ("ergm", "tie_probabilities"),
        ("multi_ergm", "predict"),
    ],
)
def test_network_prediction_rejects_excessive_draws(kind, method):
    model = make_model(kind)
    with pytest.raises(fb.LimitError, match="draws="):
        getattr(model, method)(make_posterior(model), draws=EXCESSIVE_COUNT)


def test_limit_depends_on_stored_parameter_count():
    table = np.random.default_rng(0).integers(0, 2, (10, 1000))
    with pytest.raises(fb.LimitError, match="draws=1,000 with chains=4"):
        fb.IsingModel(table).fit()
    # SGLD thins its draws to a fixed size, so an RBM with as many parameters is within the limit.
    assert fb.RBMModel(table, 500)._count_stored_values({}) == 0


def test_sample_rejects_excessive_draws():
    with pytest.raises(fb.LimitError):
        fb.sample(fb.Bernoulli(0.0, 3), EXCESSIVE_COUNT, outcomes=False)
