"""Small random Markov random fields, and reference results by enumeration."""

import itertools

import numpy as np
from scipy import special

import foes_bayes as fb


def create_random_grid(seed, shape=(3, 3), max_coupling=1.0):
    rng, edges = np.random.default_rng(seed), fb.grid_edges(shape)
    fields = rng.uniform(-0.5, 0.5, np.prod(shape))
    couplings = rng.uniform(-max_coupling, max_coupling, len(edges))
    return fb.Ising.from_edges(fields, edges, couplings)


def create_random_mrf(seed, *, max_arity=3, scale=1.0, has_zeros=False, has_evidence=False):
    """Return an MRF with mixed cardinalities, unsorted and repeated scopes, a constant and a feasible outcome."""
    rng = np.random.default_rng(seed)
    cardinalities = rng.integers(1, 4, 7) + (rng.random(7) < 0.3)
    feasible_outcome, factors = rng.integers(cardinalities), []
    for scope_size in [0, 1, 1, 1, *rng.integers(2, max_arity + 1, 10)]:
        scope = rng.permutation(7)[:scope_size]
        table = np.array(rng.normal(0, scale, cardinalities[scope]))
        if has_zeros:
            table[rng.random(table.shape) < 0.15] = -np.inf
            table[tuple(feasible_outcome[scope])] = rng.normal()
        factors.append((scope, table))
    return fb.MRF(
        cardinalities, factors, log=True, evidence={2: feasible_outcome[2]} if has_evidence else None
    )


def create_random_tree(seed, n_sites=7, scale=1.0):
    rng = np.random.default_rng(seed)
    cardinalities, site_permutation = rng.integers(2, 4, n_sites), rng.permutation(n_sites)
    scopes = [[i] for i in range(n_sites)] + [
        [site_permutation[i], site_permutation[rng.integers(i)]] for i in range(1, n_sites)
    ]
    return fb.MRF(
        cardinalities, [(scope, rng.normal(0, scale, cardinalities[scope])) for scope in scopes], log=True
    )


def enumerate_outcomes(family):
    return np.array(list(itertools.product(*map(range, family.cardinalities))))


def compute_log_weights(family):
    """Return every outcome's log weight, by direct table lookup."""
    states = enumerate_outcomes(family)
    if not isinstance(family, fb.MRF):
        return family.log_weight(family.decode(states))
    log_weights = np.zeros(len(states))
    for k in range(family.n_factors):
        scope, table = family.factor(k)
        log_weights += table[tuple(states[:, list(scope)].T)]
    for site, state in family.evidence.items():
        log_weights[states[:, site] != state] = -np.inf
    return log_weights


def compute_exact_results(family):
    """Return log Z and the padded site marginals."""
    log_weights, states = compute_log_weights(family), enumerate_outcomes(family)
    probabilities = special.softmax(log_weights)
    return special.logsumexp(log_weights), np.array(
        [np.bincount(site_states, probabilities, len(family.alphabet)) for site_states in states.T]
    )


#: MRFs that cover the edge cases, by name.
EDGE_CASE_MRFS = {
    f"{name}-{seed}": create_random_mrf(seed, **options)
    for name, options in {
        "plain": {},
        "pairwise": {"max_arity": 2},
        "zeros": {"has_zeros": True},
        "observed": {"has_zeros": True, "has_evidence": True},
        "huge": {"scale": 400.0},
    }.items()
    for seed in range(3)
}
