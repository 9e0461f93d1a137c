"""How many true edges of simulated sparse Ising networks the default 90% intervals cover."""

import itertools
import warnings

import numpy as np
from scipy import special

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call

COLUMN_COUNTS, DATA_SET_COUNT, ROW_COUNT, MEAN_DEGREE = (10, 20, 40, 60), 5, 500, 3


def simulate_network(column_count, seed, threshold_std=0.5):
    """Return the 0/1 weights of all pairs, and a table drawn by Gibbs sampling, one chain per row."""
    rng = np.random.default_rng([column_count, seed])
    pairs = np.array(list(itertools.combinations(range(column_count), 2)))
    pair_weights = np.zeros(len(pairs))
    edge_indices = rng.choice(len(pairs), MEAN_DEGREE * column_count // 2, replace=False)
    pair_weights[edge_indices] = rng.uniform(0.5, 2, len(edge_indices))
    weights = np.zeros((column_count, column_count))
    weights[*pairs.T] = weights[*pairs.T[::-1]] = pair_weights
    thresholds = rng.normal(-weights.sum(axis=0) / 2, threshold_std)
    table = rng.integers(2, size=(ROW_COUNT, column_count)).astype(float)
    for _, column in itertools.product(range(500), range(column_count)):
        table[:, column] = rng.random(ROW_COUNT) < special.expit(thresholds[column] + table @ weights[column])
    return pair_weights, table


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for column_count in COLUMN_COUNTS:
        coverage_flags, ratios, false_positives, seconds = [], [], [], []
        for seed in range(DATA_SET_COUNT):
            weights, table = simulate_network(column_count, seed)
            model = fb.IsingModel(table)
            idata, cpu_seconds, _ = time_call(lambda: model.fit(random_seed=seed, progressbar=False))  # noqa: B023
            edges = model.edge_table(idata, probability=0.9, coding="binary")
            coverage_flags += list(((edges["lower"] < weights) & (weights < edges["upper"]))[weights > 0])
            ratios += list((edges["mean"] / weights)[weights > 1.25])
            false_positives += list(edges["excludes_zero"][weights == 0])
            seconds.append(cpu_seconds)
        report_metric(
            f"{column_count} columns: true edges covered", 100 * np.mean(coverage_flags), "%", min_target=82
        )
        report_metric("  estimate over truth, for weights above 1.25", np.mean(ratios))
        report_metric("  absent edges whose interval excludes 0", 100 * np.mean(false_positives), "%")
        report_metric("  median time of a fit", np.median(seconds), "CPU s")
