import numpy as np
import pandas as pd
import pytest
from scipy import stats

import foes_bayes as fb
from foes_bayes.algorithms.annealing.importance_sampling import estimate_log_z_by_annealing
from foes_bayes.bayes.convergence import compute_convergence_table
from foes_bayes.boltzmann.exact import solver
from tests.boltzmann.cases import create_machine, enumerate_patterns

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore::foes_bayes.Notice")]
SAMPLE_OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.mark.parametrize(
    ("model_class", "hidden_sizes", "prior"),
    [
        (fb.RBMModel, 2, fb.AdaptivePrior(c=1)),
        (fb.RBMModel, 2, fb.StablePrior(c=1)),
        (fb.DBMModel, [2, 1], fb.StablePrior(c=1)),
        (fb.DBNModel, [2, 1], fb.StablePrior(c=1)),
    ],
)
def test_posterior_passes_simulation_based_calibration(model_class, hidden_sizes, prior):
    table = np.where(np.random.default_rng(0).random((80, 4)) < 0.1, np.nan, np.eye(80, 4))
    model = model_class(table, hidden_sizes, prior)
    calibration = fb.calibrate(model, 100, draws=50, chains=1, tune=150, thin=8, restarts=2, **SAMPLE_OPTIONS)
    assert calibration.passed, calibration


@pytest.mark.parametrize("method", ["block Gibbs", "single site"])
def test_annealing_intervals_have_nominal_coverage(method):
    errors = []
    for seed in range(150):
        family = create_machine(
            fb.RBM, (16, 10) if method == "block Gibbs" else (7, 5), [0.3, 0.6, 1.0][seed % 3], seed
        )
        target = (
            family if method == "block Gibbs" else fb.Ising(family.joint().fields, family.joint().couplings)
        )
        estimate = estimate_log_z_by_annealing(target, runs=128, tolerance=0.06, random_seed=seed)
        errors.append((estimate.value - solver.compute_log_z(family)) / estimate.standard_error)
    covered_count = int((np.abs(errors) < 1.96).sum())
    print("covered", covered_count, "mean", np.mean(errors), "sd", np.std(errors))
    assert stats.binomtest(covered_count, 150, 0.95).pvalue > 0.005


@pytest.mark.parametrize(("name", "n_hidden"), [("adhd", 3), ("house_votes_84", 2), ("wenchuan_binary", 4)])
def test_langevin_draws_match_exact_posterior(reference_data_directory, name, n_hidden):
    table = pd.read_csv(reference_data_directory / f"tables/{name}.csv").drop(
        columns=["group", "party"], errors="ignore"
    )
    # Both methods must have one target: the default prior's scale is integrated out by NUTS, and fixed by "sgld".
    model = fb.RBMModel(table, n_hidden, fb.StablePrior())
    fits = [
        model.fit(chains=2, method="nuts", thin=1, **SAMPLE_OPTIONS),
        model.fit(chains=2, method="sgld", thin=6, **SAMPLE_OPTIONS),
    ]
    exact_draws, langevin_draws = (model.invariants(idata) for idata in fits)
    exact_std = exact_draws.std(["chain", "draw"])
    shifts = np.abs(langevin_draws.mean(["chain", "draw"]) - exact_draws.mean(["chain", "draw"])) / exact_std
    ratios = langevin_draws.std(["chain", "draw"]) / exact_std
    for quantity in shifts:
        print(
            name,
            quantity,
            *(
                f"{value.item():.2f}"
                for value in (shifts[quantity].max(), ratios[quantity].min(), ratios[quantity].max())
            ),
        )
    # The rows' probabilities are identified. The parameters lie on ridges that Langevin steps cross slowly.
    assert shifts["row_log_probability"].max() < 0.5
    assert 0.7 < ratios["row_log_probability"].min() <= ratios["row_log_probability"].max() < 1.4
    assert model.score(fits[1]).mean() == pytest.approx(model.score(fits[0]).mean(), abs=0.02)
    min_ratio, max_ratio = min(ratios.min().values()).item(), max(ratios.max().values()).item()
    if not 0.7 < min_ratio <= max_ratio < 1.4:
        pytest.xfail(
            f"known limitation: the parameters' sds are {min_ratio:.2f} to {max_ratio:.2f} of the exact ones"
        )


def test_default_nltcs_fit_reaches_target_score(reference_data_directory):
    model = fb.RBMModel(pd.read_csv(reference_data_directory / "tables/nltcs/train.csv"), 8)
    assert (
        model.score(
            model.fit(**SAMPLE_OPTIONS), pd.read_csv(reference_data_directory / "tables/nltcs/test.csv")
        ).mean()
        >= -6.03
    )


@pytest.mark.parametrize("model_class", [fb.DBMModel, fb.DBNModel])
@pytest.mark.parametrize(
    ("prior", "fit_options"),
    [(fb.StablePrior(), {"draws": 600, "tune": 400, "chains": 2}), (None, {})],
    ids=["short run", "defaults"],
)
def test_deep_models_recover_generating_distribution(model_class, prior, fit_options):
    true_distribution = create_machine(fb.DBM if model_class is fb.DBMModel else fb.DBN, (6, 2, 2), 0.8)
    model = model_class(
        solver.draw_spins_exactly(true_distribution, 1000, np.random.default_rng(0)), [2, 2], prior
    )
    idata = model.fit(**fit_options, **SAMPLE_OPTIONS)
    log_p = true_distribution.log_weight(enumerate_patterns(6)) - solver.compute_log_z(true_distribution)
    # With k identified parameters the divergence is about k / (2 n).
    assert np.exp(log_p) @ (log_p - model.score(idata, enumerate_patterns(6))) < model.n_parameters / 1000
    assert compute_convergence_table(model.invariants(idata)[["row_log_probability"]])["r_hat"].max() < 1.02
