"""Calibration of the Ising posterior, and the simulated posterior against the exact one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import foes_bayes as fb
from foes_bayes.bayes.convergence import compute_convergence_table

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore::foes_bayes.Notice")]
LABEL_COLUMNS_BY_TABLE = {"adhd": "group", "wenchuan_binary": [], "house_votes_84": "party"}


def flatten_draws(model, idata):
    return np.hstack([np.vstack(values.values) for values in model.posterior(idata).values()])


def assert_same_posterior(exact_draws, simulated_draws):
    """Allow the stated 0.1 sd in a mean and 5% in an sd, and 4 Monte Carlo errors at 1,000 effective draws."""
    assert np.abs(
        (simulated_draws.mean(0) - exact_draws.mean(0)) / exact_draws.std(0)
    ).max() < 0.1 + 4 / np.sqrt(1000)
    assert np.abs(simulated_draws.std(0) / exact_draws.std(0) - 1).max() < 0.05 + 4 / np.sqrt(2000)


@pytest.mark.parametrize(
    "prior",
    [fb.StablePrior(0.5), fb.SparsePrior(1), fb.AdaptivePrior(1)],
    ids=["stable", "sparse", "adaptive"],
)
def test_posterior_passes_simulation_based_calibration(prior):
    model = fb.IsingModel(
        np.where(np.random.default_rng(0).random((40, 4)) < 0.1, np.nan, np.eye(40, 4)), prior=prior
    )
    calibration = fb.calibrate(model, 100, draws=100, tune=150, chains=1, random_seed=0, progressbar=False)
    assert calibration.passed and "log_likelihood" in calibration.ranks, calibration
    assert (
        stats.kstest(np.abs(2 * calibration.ranks.to_numpy()[:, :10] - 1).ravel(), "uniform").pvalue > 0.001
    )


@pytest.mark.parametrize("name", LABEL_COLUMNS_BY_TABLE)
def test_exact_fit_converges_and_matches_simulation(reference_data_directory, name):
    table = pd.read_csv(reference_data_directory / "tables" / f"{name}.csv").drop(
        columns=LABEL_COLUMNS_BY_TABLE[name]
    )
    models = [fb.IsingModel(table, method=method) for method in ("auto", "simulation")]
    fits = [model.fit(random_seed=2, progressbar=False) for model in models]
    assert compute_convergence_table(models[0].posterior(fits[0]))["r_hat"].max() <= 1.01
    assert_same_posterior(*map(flatten_draws, models, fits, strict=True))


def test_nltcs_score_matches_maximum_likelihood(reference_data_directory):
    model = fb.IsingModel(pd.read_csv(reference_data_directory / "tables/nltcs/train.csv"))
    idata = model.fit(random_seed=2, progressbar=False)
    assert (
        model.score(idata, pd.read_csv(reference_data_directory / "tables/nltcs/test.csv")).mean() >= -6.035
    )


@pytest.mark.parametrize(("state_count", "coupling"), [(2, 0.85), (3, 1.1)])
def test_simulation_matches_exact_near_phase_transition(state_count, coupling):
    shape = (6, 50) if state_count == 2 else (4, 40)
    image = (
        fb.sample(fb.MRF.grid(shape, state_count, coupling), 1, chains=1, random_seed=0)
        .posterior["x"]
        .values.reshape(shape)
    )
    models = [fb.MRFModel(image, shape, method=method) for method in ("exact", "simulation")]
    assert_same_posterior(
        *(flatten_draws(model, model.fit(random_seed=0, progressbar=False)) for model in models)
    )
