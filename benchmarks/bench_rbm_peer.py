"""Held-out log likelihood and CPU time of RBM fits, beside a tuned BernoulliRBM of the same size.

Both are scored exactly. The peer's learning rate, batch size and epochs are chosen on the validation rows, and
its time is that of the one chosen run, without the search.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call
from foes_bayes.boltzmann.exact import solver

DATASETS_AND_HIDDEN_COUNTS = [("nltcs", 8), ("digits", 8), ("digits", 16), ("plants", 16), ("dna", 16)]
PEER_HYPERPARAMETERS = list(itertools.product([0.1, 0.03, 0.01], [10, 64]))
PEER_SECONDS, CHECKPOINT_COUNT = 4.0, 16


def load_splits(data_directory, name):
    if name == "digits":
        return np.split(np.random.default_rng(0).permutation(load_digits().data >= 8) * 1.0, [1200, 1450])
    files = [
        next((data_directory / "tables" / name).glob(f"{split_name}.csv*"))
        for split_name in ("train", "valid", "test")
    ]
    return [pd.read_csv(file).to_numpy(float) for file in files]


def compute_mean_log_likelihoods(peer, tables):
    weights = peer.components_.T / 4
    family = fb.RBM(
        peer.intercept_visible_ / 2 + weights.sum(1), peer.intercept_hidden_ / 2 + weights.sum(0), weights
    )
    log_z = solver.compute_log_z(family)
    return [family.log_weight(2 * table - 1).mean() - log_z for table in tables]


def tune_peer(train, validation, test, n_hidden):
    """Return the validation score, test score, CPU seconds and settings of the best run."""
    train, checkpoints = np.random.default_rng(0).permutation(train), []
    for learning_rate, batch_size in PEER_HYPERPARAMETERS:
        peer = BernoulliRBM(
            n_hidden, learning_rate=learning_rate, batch_size=batch_size, n_iter=1, random_state=0
        )
        rng = np.random.RandomState(1)
        seconds = time_call(lambda peer=peer: peer.fit(train))[1]
        epochs = 1
        batches = np.array_split(train, -(-len(train) // batch_size))
        for checkpoint_seconds in np.linspace(0, PEER_SECONDS, CHECKPOINT_COUNT + 1)[1:]:
            while seconds < checkpoint_seconds:
                # The loop inside fit, so that one run serves every number of epochs.
                seconds += time_call(
                    lambda peer=peer, batches=batches, rng=rng: [peer._fit(rows, rng) for rows in batches]
                )[1]
                epochs += 1
            checkpoints.append(
                (
                    *compute_mean_log_likelihoods(peer, [validation, test]),
                    seconds,
                    f"rate {learning_rate}, batch {batch_size}, {epochs} epochs",
                )
            )
    return max(checkpoints)


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for name, n_hidden in DATASETS_AND_HIDDEN_COUNTS:
        train, validation, test = load_splits(data_directory, name)
        _, peer_score, peer_seconds, settings = tune_peer(train, validation, test, n_hidden)
        report_metric(f"{name}, {n_hidden} hidden: BernoulliRBM ({settings})", peer_score, "per row")
        report_metric("  its time", peer_seconds, "CPU s")
        fb.StableRBM(n_hidden, steps=2).fit(train)  # loads the kernels
        estimator, seconds, _ = time_call(partial(fb.StableRBM(n_hidden, random_state=0).fit, train))
        report_metric("  MAP at the default prior", estimator.score(test), "per row", min_target=peer_score)
        report_metric("  its time", seconds, "CPU s", max_target=peer_seconds / 2)
