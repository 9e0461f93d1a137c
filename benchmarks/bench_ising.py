"""Default fits of the Ising model to real tables, with the exact and with the simulated likelihood."""

import pandas as pd

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call
from foes_bayes.bayes.convergence import compute_convergence_table


def benchmark_fit(name, model, max_seconds=None):
    idata, cpu_seconds, wall_seconds = time_call(lambda: model.fit(random_seed=1, progressbar=False))
    diagnostics = compute_convergence_table(model.posterior(idata))
    report_metric(f"{name}: CPU", cpu_seconds, "s")
    report_metric(f"{name}: wall", wall_seconds, "s", max_target=max_seconds)
    report_metric(f"{name}: max R-hat", diagnostics["r_hat"].max(), max_target=1.01)
    report_metric(f"{name}: min bulk ESS", diagnostics["ess_bulk"].min())
    return idata


def main(data_directory):
    table_directory = data_directory / "tables"
    fb.IsingModel(pd.read_csv(table_directory / "lsat7.csv")).fit(progressbar=False)  # imports and caches
    for name, label_column in (("adhd", "group"), ("wenchuan_binary", []), ("house_votes_84", "party")):
        benchmark_fit(
            name, fb.IsingModel(pd.read_csv(table_directory / f"{name}.csv").drop(columns=label_column)), 120
        )
    model = fb.IsingModel(pd.read_csv(table_directory / "nltcs/train.csv"))
    score = model.score(benchmark_fit("nltcs", model), pd.read_csv(table_directory / "nltcs/test.csv")).mean()
    report_metric("nltcs: held-out log likelihood", score, "nats/row", min_target=-6.035)
    benchmark_fit(
        "dna, 40 columns, 500 rows, simulated",
        fb.IsingModel(pd.read_csv(table_directory / "dna/train.csv").iloc[:500, :40]),
    )
