"""Run each notebook's own code, and assert what its prose claims."""

from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.validate
NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "notebooks"


def run_notebook(notebook_number):
    (path,), namespace = NOTEBOOK_DIRECTORY.glob(f"{notebook_number:02}_*.ipynb"), {}
    with plt.rc_context():
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, namespace)
                plt.close("all")
    return SimpleNamespace(**namespace)


def test_notebook_1_naive_exchange_is_biased_and_gwesp_fits():
    notebook = run_notebook(1)
    assert notebook.plain["triangle"].mean() > 0.35
    assert notebook.advantage > 300
    assert notebook.full.mean().tolist() == pytest.approx([-1.967, 0.162], abs=0.012)
    verdicts = [
        audit.verdict for audit in (notebook.usual_audit, notebook.triangle_audit, notebook.stable_audit)
    ]
    assert verdicts == ["degenerate", "unstable", "stable"]
    triangle_check, gwesp_check = (
        check.table.loc["edgewise shared partners"] for check in notebook.checks.values()
    )
    assert triangle_check["lower"][0] > triangle_check["observed"][0] == 11
    assert gwesp_check["observed"].between(gwesp_check["lower"], gwesp_check["upper"]).iloc[:6].all()


def test_notebook_2_stable_prior_is_bounded_and_predicts_better():
    notebook = run_notebook(2)
    growth = {name: values[-1] / values[0] for name, values in notebook.opinions.items()}
    assert min(growth["Normal(0, 5)"], growth["Normal(0, 1)"]) > 2.5
    assert growth["stable"] < 1.2
    vague_unique_count, stable_unique_count = (
        len(np.unique(images, axis=0)) for images in notebook.imagined.values()
    )
    assert vague_unique_count < 30 < 95 < stable_unique_count
    training_scores, held_out_scores, lrep_values = notebook.comparison.to_numpy()
    assert (
        training_scores[0] > training_scores[1]
        and held_out_scores[0] < held_out_scores[1]
        and lrep_values[0] > 2.3 * lrep_values[1]
    )
    assert {audit.verdict for audit in notebook.audits.values()} == {"stable"}
    means, correlations = (
        notebook.model.predictive_check(notebook.fit, random_seed=2).groupby("statistic").get_group(name)
        for name in ("mean", "correlation")
    )
    assert means["observed"].between(means["lower"], means["upper"]).all()
    max_correlations = correlations.nlargest(10, "observed")
    assert (max_correlations["predicted"] < max_correlations["observed"]).all()


def test_notebook_3_matches_closed_forms_and_figure_1(reference_data_directory):
    notebook = run_notebook(3)
    np.testing.assert_allclose(notebook.closed_forms["fb.lrep"], notebook.closed_forms["formula"], atol=1e-10)
    assert all((delta >= lrep - 1e-10).all() for lrep, delta in notebook.growth.values())
    assert (np.diff(notebook.depth.median()) < 0).all()
    assert notebook.delta[-1, -1].mean() > 200
    reference = pd.read_csv(reference_data_directory / "rbm_paper" / "figure1_means.csv")
    for actual, name in [(notebook.lrep_per_n, "lrep_N"), (notebook.delta, "delta")]:
        actual = actual.reshape(400, 100)
        errors = np.hypot(actual.std(axis=1, ddof=1) / 10, reference[f"se_{name}"])
        z_scores = (actual.mean(axis=1) - reference[f"mean_{name}"]) / errors
        assert abs(z_scores).max() < 4.5
        assert abs(z_scores.mean()) < 4 / 20
        assert 0.85 < z_scores.std() < 1.15


def test_notebook_4_gibbs_and_latent_samplers_mix_slowly():
    notebook = run_notebook(4)
    assert (np.diff(notebook.relaxation, axis=0) > 0).all()
    assert notebook.relaxation.iloc[-1].min() > 1e7
    assert (notebook.gibbs.mixed, notebook.gibbs.passages) == (False, 0)
    assert notebook.tempered.attrs["r_hat"] < 1.05
    assert float((notebook.ups > 20).mean()) == pytest.approx(0.5, abs=0.05)
    latent_efficiency, random_walk_efficiency, nuts_efficiency = notebook.efficiency.median()
    assert 2 * latent_efficiency < random_walk_efficiency < nuts_efficiency / 3
    means = np.array(
        [probabilities.mean(axis=(1, 2)) for probabilities in notebook.row_probabilities.values()]
    )
    assert (np.ptp(means, axis=0) < notebook.row_probabilities["NUTS"].std(axis=(1, 2))).all()


def test_notebook_5_sign_reversal_moves_mass_except_in_marginal_rbm():
    notebook = run_notebook(5)
    unstable_row, stable_row = (table.loc[7] for table in notebook.flips.values())
    assert unstable_row["mass_before"] > 0.9 and unstable_row["mass_after"] < 1e-6
    assert unstable_row["standardised_before"] > 0.95 and unstable_row["standardised_after"] < 0.1
    assert stable_row["mass_before"] < 0.01
    assert (notebook.means[60][notebook.thetas > 0.05] > 0.98).all() and (
        notebook.means[60][notebook.thetas < -0.05] < 0.06
    ).all()
    converged_by_size = {
        size: [abs(path[-1] - notebook.estimates[size]) < 0.03 for path in notebook.paths[size]]
        for size in notebook.paths
    }
    assert converged_by_size == {6: [True] * 5, 60: [False, False, True, False, False]}
    assert notebook.rbm_flips.loc["PSR holds"].tolist() == [True, False]
    joint_value, visible_value = notebook.rbm_flips.loc["standardised_after"]
    assert joint_value < 0.05 < 0.85 < visible_value


def test_notebook_6_centering_preserves_density_below_transition():
    notebook = run_notebook(6)
    assert np.ptp(notebook.lreps["centered"]) < 0.05 and notebook.lreps["uncentered"][100] > 5
    assert (
        abs(notebook.densities["centered"] - 0.2).max() < 0.03 and notebook.densities["uncentered"][45] > 0.98
    )
    drift = {eta: abs(curves - notebook.kappas).max(axis=1) for eta, curves in notebook.curves.items()}
    assert max(drift[1][1], drift[3][1]) < 0.03 < 0.4 < min(drift[3][0], drift[6][1])
    assert notebook.mixing[3.0].mixed and notebook.mixing[3.0].modes is None
    assert not notebook.mixing[5.0].mixed and notebook.mixing[5.0].modes
    assert np.corrcoef(notebook.natural)[0, 1] < -0.9 and abs(np.corrcoef(notebook.recast)[0, 1]) < 0.3
    assert [audit.verdict for audit in notebook.audits.values()] == ["unstable", "stable"]


def test_notebook_7_marginalising_missing_values_outperforms_row_deletion():
    notebook = run_notebook(7)
    error, width, worry_means = notebook.errors.to_numpy()
    assert error[0] < error[1] and width[0] < width[1]
    assert (
        worry_means[0] == pytest.approx(notebook.answers["worry"].mean(), abs=0.02)
        and worry_means[1] < worry_means[0] / 2
    )
    calibration_error = notebook.calibration["said", "mean"] - notebook.calibration["true", "mean"]
    assert (abs(calibration_error) < 3 * notebook.calibration["true", "sem"]).all()
    level_draws = notebook.pooled.posterior["level"]
    assert (
        abs(level_draws.mean(("chain", "draw")) - notebook.severity)
        < 3.5 * level_draws.std(("chain", "draw"))
    ).all()
