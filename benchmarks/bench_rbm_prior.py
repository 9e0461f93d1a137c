"""Held-out log likelihood of an RBM's MAP fit under the default prior, beside the best fixed C."""

import warnings

import numpy as np

import foes_bayes as fb
from benchmarks.bench_rbm_peer import load_splits
from benchmarks.harness import report_metric

HIDDEN_UNIT_COUNTS = (8, 16, 32, 50, 100, 200)
# Prior standard deviations of a weight, which is C over the width.
WEIGHT_SCALES = (0.1, 0.2, 0.4)


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for name in "digits", "plants":
        train, *held_out = load_splits(data_directory, name)
        for n_hidden in HIDDEN_UNIT_COUNTS:
            default_score, *fixed_c_scores = (
                fb.StableRBM(n_hidden, c=c, random_state=0).fit(train).score(np.vstack(held_out))
                for c in (None, *np.multiply(WEIGHT_SCALES, n_hidden))
            )
            best_c = WEIGHT_SCALES[np.argmax(fixed_c_scores)] * n_hidden
            report_metric(f"{name}, {n_hidden} hidden: default prior", default_score, "per row")
            report_metric(
                f"  loss against the best fixed C, {best_c:g}",
                max(fixed_c_scores) - default_score,
                "nats/row",
                max_target=0.3,
            )
