"""Sampler statistics have PyMC's names, which ArviZ's diagnostics look for."""

from pathlib import Path

import arviz as az
import numpy as np
import pytest
import xarray as xr

import foes_bayes as fb
from foes_bayes.bayes.nuts import sample_density
from foes_bayes.bayes.results import create_draws_dataset
from tests.bayes.model_cases import make_model

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")


@pytest.mark.parametrize("kind", ["bernoulli", "ising", "rbm"])
def test_fit_uses_pymc_statistic_names(kind):
    idata = make_model(kind).fit(draws=20, tune=30, chains=2, random_seed=1, progressbar=False)
    names = set(idata["sample_stats"].data_vars)
    assert {"lp", "tree_depth", "reached_max_treedepth", "acceptance_rate", "diverging", "energy"} <= names
    assert names.isdisjoint({"logp", "depth", "maxdepth_reached", "mean_tree_accept"})


def test_diagnose_counts_transitions_at_max_tree_depth():
    positions, statistics = sample_density(
        lambda x: (-x @ x / 2, -x), [np.ones(3)] * 2, [1, 2], draws=50, tune=50, maxdepth=1
    )
    np.testing.assert_allclose(statistics["lp"], -(positions**2).sum(axis=2) / 2)
    idata = xr.DataTree.from_dict(
        {"posterior": create_draws_dataset({"x": positions}, {}, {}), "sample_stats": statistics}
    )
    _, diagnostics = az.diagnose(idata, return_diagnostics=True, show_diagnostics=False)
    assert diagnostics["treedepth"]["n_max"] == statistics["reached_max_treedepth"].sum() > 0


def test_stored_fit_preserves_sampler_statistics():
    path = Path(__file__).parents[1] / "fixtures" / "format1_rbm.nc"
    expected = xr.load_datatree(path, engine="h5netcdf")["sample_stats"].to_dataset()
    assert "depth" in expected
    xr.testing.assert_identical(fb.load(path)[1]["sample_stats"].to_dataset(), expected)
