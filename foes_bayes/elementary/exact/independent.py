"""Closed forms for families whose sites are independent."""

import numpy as np
from scipy import special

from ...core.arrays import Array
from ..distributions.independent import Independent


def compute_log_z(family: Independent) -> float:
    """Return the log of the sum of all weights."""
    return float(special.logsumexp(family.site_log_weights, axis=1).sum())


def compute_marginals(family: Independent) -> Array:
    """Return each site's probabilities, one row per site."""
    return special.softmax(family.site_log_weights, axis=1)


def compute_entropy(family: Independent) -> float:
    """Return the entropy in nats."""
    return float(special.entr(compute_marginals(family)).sum())


def draw_states(family: Independent, draw_count: int, rng: np.random.Generator) -> Array:
    """Return independent draws, as rows of state numbers."""
    uniform_variates = rng.random((draw_count, family.n_sites))
    states = np.zeros(uniform_variates.shape, dtype=np.int64)
    for threshold in compute_marginals(family).cumsum(axis=1).T[:-1]:
        states += uniform_variates >= threshold
    return states
