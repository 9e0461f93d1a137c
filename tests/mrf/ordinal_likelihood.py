"""A `PairwiseLikelihood` of two items with 2 and 3 scores, whose interaction is the product of the scores."""

import itertools

import numpy as np
from scipy import special

from foes_bayes._backend.jit import kernel

STATE_COUNTS = 2, 3
OUTCOMES = np.array(list(itertools.product(*map(range, STATE_COUNTS))))


def compute_ordinal_features(rows):
    return np.column_stack([rows, rows[:, 0] * rows[:, 1]]).astype(float)


def compute_conditionals(eta, rows, site):
    slopes = eta[site] + eta[2] * rows[:, 1 - site]
    return special.softmax(np.outer(slopes, np.arange(STATE_COUNTS[site])), axis=1)


@kernel
def compute_terms(eta, outcomes, rows, weights):
    value, gradient = np.zeros(1), np.zeros(3)
    for index in range(len(rows) + 1):  # the last sum is over all outcomes, which gives log Z
        total, first_sum, second_sum, product_sum = 0.0, 0.0, 0.0, 0.0
        for k in range(len(outcomes)):
            first_score, second_score = outcomes[k, 0], outcomes[k, 1]
            if index == len(rows) or (
                rows[index, 0] in (-1, first_score) and rows[index, 1] in (-1, second_score)
            ):
                weight = np.exp(
                    eta[0] * first_score + eta[1] * second_score + eta[2] * first_score * second_score
                )
                total += weight
                first_sum += weight * first_score
                second_sum += weight * second_score
                product_sum += weight * first_score * second_score
        multiplier = weights[index] if index < len(rows) else -weights.sum()
        value[0] += multiplier * np.log(total)
        gradient[0] += multiplier * first_sum / total
        gradient[1] += multiplier * second_sum / total
        gradient[2] += multiplier * product_sum / total
    return value, gradient


class OrdinalPopulation:
    def __init__(self, chain_count, rng):
        self.eta, self.weights, self.rng = np.zeros(3), np.full(chain_count, 1 / chain_count), rng
        self.rows = rng.integers(STATE_COUNTS, size=(chain_count, 2))
        self._clamps = np.full((chain_count, 2), -1)

    def clamp_rows(self, rows):
        self._clamps = np.resize(rows, self.rows.shape)
        self.rows = np.where(self._clamps < 0, self.rows, self._clamps)

    def anneal(self, eta, steps=None, reweight=True):
        # Two sites mix in a few sweeps, so the chains need no weights.
        self.eta = eta
        for site in (0, 1) * (2 + (steps or 20)):
            cumulative = compute_conditionals(eta, self.rows, site).cumsum(axis=1)
            states = (self.rng.random((len(self.rows), 1)) > cumulative[:, :-1]).sum(axis=1)
            self.rows[:, site] = np.where(self._clamps[:, site] < 0, states, self.rows[:, site])

    def compute_statistics(self):
        return self.weights @ compute_ordinal_features(self.rows)


class OrdinalLikelihood:
    n_sites = 2
    edges = np.array([[0, 1]])
    description = "ordinal likelihood"
    cost_ns = 1e3
    structure = OUTCOMES
    terms, compute_features = staticmethod(compute_terms), staticmethod(compute_ordinal_features)
    create_population = OrdinalPopulation

    def __init__(self, method):
        self.method = method

    def split_eta(self, eta):
        return [eta]

    def compute_statistics(self, rows, counts):
        return counts @ compute_ordinal_features(rows)

    def compute_pseudolikelihood(self, eta, rows, counts):
        is_complete = (rows >= 0).all(axis=1)
        rows, counts, value, gradient = rows[is_complete], counts[is_complete], 0.0, np.zeros(3)
        for site in 0, 1:
            probabilities = compute_conditionals(eta, rows, site)
            value += counts @ np.log(probabilities[np.arange(len(rows)), rows[:, site]])
            residuals = counts * (rows[:, site] - probabilities @ np.arange(STATE_COUNTS[site]))
            gradient[[site, 2]] += residuals.sum(), residuals @ rows[:, 1 - site]
        return value, gradient
