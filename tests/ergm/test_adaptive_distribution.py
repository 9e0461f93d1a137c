"""The network likelihood inside PyMC."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest

import foes_bayes as fb
from tests.ergm.reference_posteriors import assert_moments_close

FORMULA = "edges + gwesp(0.25)"
SAMPLE_OPTIONS = {
    "draws": 700,
    "tune": 400,
    "chains": 1,
    "progressbar": False,
    "nuts_sampler": "pymc",
    "random_seed": 1,
}


def fit_posterior_moments(prior):
    draws = fb.ERGMModel(FORMULA, nx.florentine_families_graph(), prior).fit(random_seed=1).posterior["theta"]
    return draws.mean(("chain", "draw")).values, draws.std(("chain", "draw")).values


def test_pymc_sampling_prediction_and_log_likelihood_match_fit():
    model = fb.ERGMModel(FORMULA, nx.florentine_families_graph())
    with model.pymc_model:
        idata = pm.sample(**SAMPLE_OPTIONS)
        idata_subset = idata.isel(draw=slice(0, 60))
        predictive = pm.sample_posterior_predictive(
            idata_subset, random_seed=1, progressbar=False
        ).posterior_predictive
        actual = pm.compute_log_likelihood(idata_subset, progressbar=False).log_likelihood["network"]
    assert model.refine(idata) and idata.posterior["network_support"].min() > 4
    assert_moments_close(
        idata.posterior["theta"].values, *fit_posterior_moments(None), mean_tolerance=0.3, sd_tolerance=0.2
    )
    assert predictive["network"].values[..., 0].mean() == pytest.approx(20, abs=4)
    np.testing.assert_allclose(
        actual, model.compute_log_likelihood(idata_subset).log_likelihood["network"], atol=1
    )


def test_uncovered_prior_warns_and_refine_restores_coverage():
    model, prior_mean = fb.ERGMModel(FORMULA, nx.florentine_families_graph()), [3.0, -4.0]
    with pm.Model():
        model.likelihood("network", pm.Normal("theta", prior_mean, 0.1))
        step = pm.NUTS()
        with pytest.warns(fb.Notice, match="do not cover"):
            idata = pm.sample(step=step, **SAMPLE_OPTIONS)
        assert model.refine(idata).uncovered_fraction > 0.5
        for _ in range(4):
            if coverage := model.refine(idata := pm.sample(step=step, **SAMPLE_OPTIONS)):
                break
    assert coverage
    assert_moments_close(
        idata.posterior["theta"].values,
        *fit_posterior_moments(fb.NormalPrior(prior_mean, 0.1)),
        mean_tolerance=0.3,
        sd_tolerance=0.2,
    )
