"""Full posteriors of RBMs at default settings, on the reference tables."""

import warnings

import pandas as pd

import foes_bayes as fb
from benchmarks.bench_rbm_peer import load_splits
from benchmarks.harness import report_metric, time_call
from foes_bayes.bayes.convergence import compute_convergence_table


def benchmark_fit(label, model, max_seconds=None):
    idata, cpu_seconds, wall_seconds = time_call(lambda: model.fit(cores=2, random_seed=1, progressbar=False))
    table = compute_convergence_table(model.invariants(idata))
    report_metric(f"{label}: fit by {idata.attrs['algorithm']}, compilation included", cpu_seconds, "CPU s")
    report_metric("  on 2 cores", wall_seconds, "s", max_target=max_seconds)
    report_metric("  max R-hat of the invariant quantities", table["r_hat"].max())
    report_metric("  min ESS of the invariant quantities", table["ess_bulk"].min())
    return idata


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for name in "adhd", "wenchuan_binary", "house_votes_84":
        table = pd.read_csv(data_directory / f"tables/{name}.csv").drop(
            columns=["group", "party"], errors="ignore"
        )
        benchmark_fit(f"{name}, 4 hidden", fb.RBMModel(table, 4), 120)
    train, _, test = load_splits(data_directory, "nltcs")
    model = fb.RBMModel(train, 8)
    report_metric(
        "  held-out log likelihood",
        model.score(benchmark_fit("nltcs, 8 hidden", model, 300), test).mean(),
        "per row",
        min_target=-6.03,
    )
