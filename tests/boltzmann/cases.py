"""Small Boltzmann machines, and their probabilities computed from the definitions."""

import itertools

import numpy as np
from scipy.special import logsumexp

import foes_bayes as fb


def enumerate_patterns(unit_count):
    return np.array(list(itertools.product([-1, 1], repeat=unit_count)), dtype=np.int8).reshape(
        2**unit_count, unit_count
    )


def create_machine(kind, layers, scale=0.7, seed=0):
    rng = np.random.default_rng(seed)
    biases = [rng.normal(0, scale, unit_count) for unit_count in layers]
    weights = [rng.normal(0, scale, shape) for shape in itertools.pairwise(layers)]
    return fb.RBM(*biases, *weights) if kind is fb.RBM else kind(biases[0], biases[1:], weights)


def compute_joint_log_weights(family):
    """Return every pattern of all units, and its log weight."""
    is_rbm = isinstance(family, fb.RBM)
    biases = [family.visible_bias, family.hidden_bias] if is_rbm else family.biases
    weights = [family.weights] if is_rbm else family.weights
    layer_sizes = [len(bias) for bias in biases]
    unit_patterns = enumerate_patterns(sum(layer_sizes))
    layers = np.split(unit_patterns, np.cumsum(layer_sizes)[:-1], axis=1)
    log_weights = layers[-1] @ biases[-1]
    for k, matrix in enumerate(weights):
        signed_fields = layers[k] * (biases[k] + layers[k + 1] @ matrix.T)
        is_directed = isinstance(family, fb.DBN) and k < len(weights) - 1
        log_weights = log_weights + (
            -np.logaddexp(0, -2 * signed_fields) if is_directed else signed_fields
        ).sum(axis=1)
    return unit_patterns, log_weights


def compute_conditionals(family, rows):
    """Return all unit patterns, each row's log probability, and the patterns' probabilities given each row."""
    unit_patterns, log_weights = compute_joint_log_weights(family)
    is_consistent = ((rows[:, None] == unit_patterns[:, : rows.shape[1]]) | (rows[:, None] == 0)).all(axis=2)
    masked_log_weights = np.where(is_consistent, log_weights, -np.inf)
    row_weights = logsumexp(masked_log_weights, axis=1)
    return (
        unit_patterns,
        row_weights - logsumexp(log_weights),
        np.exp(masked_log_weights - row_weights[:, None]),
    )


def create_incomplete_rows(n_rows, n_columns, seed=1):
    rng = np.random.default_rng(seed)
    rows = rng.choice(np.array([-1, 1], np.int8), (n_rows, n_columns))
    rows[: n_rows // 2][rng.random((n_rows // 2, n_columns)) < 0.4] = 0
    rows[0] = 0
    return rng.permutation(rows)


MACHINE_CASES = [
    (fb.RBM, (5, 3)),
    (fb.RBM, (2, 6)),
    (fb.DBM, (4, 2, 3)),
    (fb.DBM, (3, 6, 1)),
    (fb.DBM, (3, 2, 2, 2)),
    (fb.DBN, (4, 3, 2)),
    (fb.DBN, (3, 4, 2, 2)),
]
