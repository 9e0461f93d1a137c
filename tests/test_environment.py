"""The package works with read-only caches and with PyTensor's floatX=float32."""

import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytest

import foes_bayes as fb
from foes_bayes._backend.jit import kernel
from tests.bayes.model_cases import make_graph, make_model, make_table

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")
FIT_OPTIONS = {"draws": 20, "tune": 30, "chains": 1, "random_seed": 1, "progressbar": False}


@pytest.mark.skipif(sys.platform == "win32", reason="sets the cache directories through HOME")
def test_kernels_and_pytensor_work_without_writable_cache(tmp_path):
    # No directory can be created below a file, even by root.
    (home := tmp_path / "file").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTENSOR")} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator",
    }
    source = (
        "import foes_bayes as fb; from foes_bayes.mrf.distributions.spins import log2cosh\n"
        "model = fb.BernoulliModel([0, 1]).pymc_model\n"
        "print(round(log2cosh(0.0), 3), *model.free_RVs)"
    )
    result = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["0.693", "theta"], result.stderr


def add_one(value):
    return value + 1


def test_kernel_runs_with_unwritable_cache(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", raise_disk_full)
    assert kernel(add_one)(1) == 2


MODEL_FACTORIES = {
    "bernoulli": lambda: make_model("bernoulli"),
    "ising": lambda: make_model("ising"),
    "rbm": lambda: make_model("rbm"),
    "ergm": lambda: fb.ERGMModel("edges", make_graph(0), fb.PyMCPrior("Laplace", mu=0, b=1)),
    "multi_ergm": lambda: fb.MultiERGMModel("edges", [make_graph(seed) for seed in range(3)]),
}


@pytest.mark.parametrize("build_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_float32_setting_does_not_change_draws(build_model):
    with pytensor.config.change_flags(floatX="float32"):
        idata = build_model().fit(**FIT_OPTIONS)
        assert pytensor.config.floatX == "float32"
    assert idata.posterior.equals(build_model().fit(**FIT_OPTIONS).posterior)


def test_prior_created_in_float32_can_be_fitted():
    table = make_table(0)
    with pytensor.config.change_flags(floatX="float32"):
        model = fb.BernoulliModel(table, prior=pm.Normal.dist(3, 0.01))
        idata = model.fit(**FIT_OPTIONS | {"tune": 200})
        assert np.isfinite(model.score(idata)).all()
    assert idata.posterior["theta"].mean() == pytest.approx(3, abs=0.05)
