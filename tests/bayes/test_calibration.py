import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import foes_bayes as fb

pytestmark = pytest.mark.filterwarnings("error::foes_bayes.Notice")
CALIBRATION_OPTIONS = {"random_seed": 0, "progressbar": False}
TABLE = pd.DataFrame([[1, 0, 1], [0, None, 1], [1, 1, 0], [0, 0, None]] * 3, columns=["a", "$b$", "c"])


class QuadratureModel(fb.BernoulliModel):
    """The exact posterior under Normal(0, 1), by quadrature, with its draws then scaled and shifted."""

    scale_factor, shift = 1.0, 0.0

    def _fit(self, settings):
        grid = np.linspace(-6, 6, 4001)
        probabilities = special.softmax(
            self.states.sum() * grid - self.states.size * np.logaddexp(0, grid) - grid**2 / 2
        )
        draws = settings.rng.choice(grid, (settings.chains, settings.draws), p=probabilities)
        draws = draws.mean() + self.scale_factor * (draws - draws.mean()) + self.shift * draws.std()
        return xr.DataTree.from_dict({"posterior": self._label_draws({"theta": draws})})

    def convergence_variables(self, idata):
        return xr.Dataset()


@pytest.mark.parametrize(("scale_factor", "shift"), [(1, 0), (0.6, 0), (1.7, 0), (1, 0.5)])
def test_only_exact_posterior_passes(scale_factor, shift, monkeypatch):
    monkeypatch.setattr(QuadratureModel, "scale_factor", scale_factor)
    monkeypatch.setattr(QuadratureModel, "shift", shift)
    calibration = fb.calibrate(
        QuadratureModel(np.ones(30), fb.NormalPrior(0, 1)), 150, cores=1, **CALIBRATION_OPTIONS
    )
    assert calibration.passed == ((scale_factor, shift) == (1, 0)) == ("passed" in repr(calibration))


def test_fit_that_ignores_data_fails():
    class PriorOnlyModel(QuadratureModel):
        def _fit(self, settings):
            return xr.DataTree.from_dict(
                {"posterior": self._sample_prior_group(settings.draws, settings.rng)}
            )

    calibration = fb.calibrate(
        PriorOnlyModel(np.ones(300), fb.NormalPrior(0, 1)), 30, chains=1, **CALIBRATION_OPTIONS
    )
    assert not calibration.passed and calibration.table["p_value"].idxmin() == "log_likelihood"


def test_failed_runs_are_listed_and_fail_calibration():
    class FailingModel(QuadratureModel):
        def _fit(self, settings):
            if self.states.mean() > 0.7:
                raise fb.AccuracyError("too many ones")
            return super()._fit(settings)

    calibration = fb.calibrate(FailingModel(np.ones(30), fb.NormalPrior(0, 1)), 20, **CALIBRATION_OPTIONS)
    assert set(calibration.failures.values()) == {"too many ones"} and not calibration.passed
    assert sorted([*calibration.ranks.index, *calibration.failures]) == list(range(20))
    with pytest.raises(fb.AccuracyError, match="too many ones"):
        fb.calibrate(FailingModel(np.ones(30), fb.NormalPrior(9, 0.1)), 3, **CALIBRATION_OPTIONS)


def make_graph_with_missing_dyad():
    graph = nx.path_graph(5)
    graph.graph["unobserved"] = [(0, 3)]
    return graph


MODEL_FACTORIES = {
    "rbm": lambda: fb.RBMModel(TABLE, 2),
    "dbm": lambda: fb.DBMModel(TABLE, [2, 1]),
    "ising": lambda: fb.IsingModel(TABLE * 4, threshold=2),
    "mrf": lambda: fb.MRFModel([["u", "v"], [None, "w"]], (2, 2)),
    "simulated mrf": lambda: fb.MRFModel([[0, 1], [None, 1]], (2, 2), method="simulation"),
    "multinomial": lambda: fb.MultinomialModel(list("abcabc")),
    "ergm": lambda: fb.ERGMModel("edges + triangle", make_graph_with_missing_dyad(), fb.NormalPrior(0, 1)),
    "centered": lambda: fb.CenteredERGMModel(make_graph_with_missing_dyad()),
    "several": lambda: fb.MultiERGMModel(
        "edges", [make_graph_with_missing_dyad(), nx.path_graph(4)], fb.NormalPrior(0, 1)
    ),
}


@pytest.mark.parametrize("build_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_simulated_data_preserve_missing_mask_and_prior(build_model):
    model = build_model()
    true_parameters = model.prior_draws(6, 0)
    simulated_models = [
        model.simulated({name: values[k] for name, values in true_parameters.items()}, k) for k in range(6)
    ]
    for simulated_model in simulated_models:
        np.testing.assert_array_equal(pd.isna(simulated_model.observed), pd.isna(model.observed))
        assert repr(simulated_model).split("\n")[1:] == repr(model).split("\n")[1:]
    assert len({str(simulated_model.observed) for simulated_model in simulated_models}) > 1
    quantities = model.identified(true_parameters)
    assert all(
        simulated_model.identified(true_parameters).columns.equals(quantities.columns)
        for simulated_model in simulated_models
    )
    assert quantities.columns[-1] in ("log_likelihood", "log_weight")
    assert len(quantities) == 6 and quantities.columns.is_unique and np.isfinite(quantities).all(axis=None)


def test_ranks_are_independent_of_core_count():
    serial_result, threaded_result = (
        fb.calibrate(fb.IsingModel(TABLE), 4, draws=50, tune=100, cores=core_count, **CALIBRATION_OPTIONS)
        for core_count in (1, 2)
    )
    assert serial_result.ranks.equals(threaded_result.ranks)
    assert list(serial_result.ranks)[-2:] == ["couplings[$b$ -- c]", "log_likelihood"]
    assert len(serial_result.plot("log_likelihood").lines) == 1
    assert not any(text.get_parse_math() for text in serial_result.plot().get_legend().get_texts())


def test_invalid_arguments_raise_input_error():
    with pytest.raises(fb.InputError, match="needs a model with parameters"):
        fb.calibrate(fb.Bernoulli(0.0, 3))
    with pytest.raises(fb.InputError, match="Did you mean 'target_accept'"):
        fb.calibrate(fb.BernoulliModel([0, 1]), 2, target_acept=0.9)
    with pytest.raises(fb.InputError, match="proper prior"):
        fb.calibrate(fb.BernoulliModel([0, 1], fb.PyMCPrior("Flat")))
    with pytest.raises(fb.InputError, match="random_seed must be"):
        fb.calibrate(fb.BernoulliModel([0, 1]), random_seed=-1)
