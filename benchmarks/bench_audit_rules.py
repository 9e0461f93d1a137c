"""The measurements behind the audit's thresholds: metric ranges of well-fitted and of degenerate models."""

import warnings

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM

import foes_bayes as fb

TABLE_FILES = [
    "nltcs/train.csv",
    "house_votes_84.csv",
    "adhd.csv",
    "wenchuan_binary.csv",
    "plants/train.csv.gz",
    "dna/train.csv",
]


def load_tables(data_directory):
    tables_by_name = {
        name.split("/")[0].removesuffix(".csv"): fb.read_table(data_directory / "tables" / name)
        for name in TABLE_FILES
    }
    tables_by_name = {
        name: table.drop(columns=["group", "party"], errors="ignore").dropna()
        for name, table in tables_by_name.items()
    }
    tables_by_name = {
        name: table.sample(min(len(table), 3000), random_state=0) for name, table in tables_by_name.items()
    }
    return tables_by_name | {"digits": pd.DataFrame(load_digits().data >= 8).astype(int)}


def fit_rbm_mode(table, n_hidden, prior=None):
    model = fb.RBMModel(table, n_hidden, prior or fb.StablePrior())
    return next(model.distributions(model.fit(method="map", restarts=1, random_seed=0, progressbar=False)))


def fit_nodewise_ising(table):
    """Ridge pseudolikelihood, as psychometric software fits it."""
    x = table.loc[:, table.nunique() > 1].to_numpy()
    fits = [LogisticRegression(max_iter=200).fit(np.delete(x, k, 1), x[:, k]) for k in range(x.shape[1])]
    weights = np.array([np.insert(fit.coef_[0], k, 0) for k, fit in enumerate(fits)])
    thresholds = np.array([fit.intercept_[0] for fit in fits]) + (weights - weights.T) @ x.mean(axis=0) / 2
    return fb.Ising.from_binary(thresholds, (weights + weights.T) / 2), x


def sample_figure_1_rbm(main_size, interaction_size, rng):
    main_effects, weights = rng.normal(size=14), rng.normal(size=(9, 5))
    main_effects *= 14 * main_size / np.linalg.norm(main_effects)
    return fb.RBM(
        main_effects[:9], main_effects[9:], weights * 45 * interaction_size / np.linalg.norm(weights)
    )


def scale_parameters(distribution, factor):
    return distribution.with_parameters(
        **{name: factor * values for name, values in distribution.parameters.items()}
    )


def compute_audit_metrics(distribution, data):
    model_audit = fb.audit(distribution, time_budget=0.1)
    row = {"excess": model_audit.draws["excess_upper"].item(), "without_data": model_audit.verdict}
    if (probe := model_audit._classification.concentration_by_draw[0]).entropy is not None:
        row["entropy"] = probe.entropy.value / max(probe.reference_entropy, 1e-9)
    if data is not None:
        assessment = fb.audit(model_audit.distribution, data=data, time_budget=0.1)._classification
        row |= {
            "witness": assessment.scores.advantage[0] / assessment.adapter.baseline.max_loss,
            "data": assessment.verdict,
        }
    return row


def print_metric_ranges(name, cases):
    rows = pd.DataFrame([compute_audit_metrics(*case) for case in cases])
    metric_ranges = [
        f"{column} {rows[column].min():.2f} to {rows[column].max():.2f}"
        for column in ("excess", "witness", "entropy")
        if column in rows
    ]
    verdicts = [
        f"{column}: {rows[column].value_counts().to_dict()}"
        for column in ("data", "without_data")
        if column in rows
    ]
    print(
        f"  {name} ({len(rows)})\n      {'; '.join(metric_ranges)}\n      {'; '.join(verdicts)}", flush=True
    )


def main(data_directory):
    warnings.simplefilter("ignore")
    rng, tables_by_name = np.random.default_rng(0), load_tables(data_directory)
    small_tables = [table for table in tables_by_name.values() if table.shape[1] <= 18]
    fits = [(fit_rbm_mode(table, 8), table) for table in tables_by_name.values()]
    print_metric_ranges("RBM modes under StablePrior(), 8 hidden units", fits)
    print_metric_ranges("Nodewise Ising fits", map(fit_nodewise_ising, tables_by_name.values()))
    print_metric_ranges(
        "BernoulliRBM, 16 hidden units",
        [(BernoulliRBM(16, random_state=0).fit(table), table) for table in tables_by_name.values()],
    )
    print_metric_ranges(
        "RBM modes under Normal(0, 10), 8 hidden units",
        [(fit_rbm_mode(table, 8, fb.NormalPrior(0, 10)), table) for table in small_tables],
    )
    print_metric_ranges(
        "BernoulliRBM at its defaults, 256 hidden units",
        [(BernoulliRBM(random_state=0).fit(table), table) for table in small_tables],
    )
    print_metric_ranges(
        "The default fits with every parameter times 5",
        [(scale_parameters(distribution, 5), table) for distribution, table in fits],
    )
    for magnitudes in (3, 0.001), (0.1, 0.05), (0.1, 0.5), (3, 3):
        print_metric_ranges(
            f"Figure 1 at {magnitudes}", [(sample_figure_1_rbm(*magnitudes, rng), None) for _ in range(100)]
        )
