"""Conversion of other families to Markov random fields, and of those to Potts models."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...families.base import Family
from .ising import Ising
from .mrf import MRF

_MAX_POTTS_STATES = 16


class PottsParameters(NamedTuple):
    """The log weight ``constant + sum of unary[i, x[i]] + sum of couplings[e] * (x[i] == x[j])`` over ``edges``."""

    unary: Array
    edges: Array
    couplings: Array
    constant: float


def convert_to_mrf(distribution: Family) -> MRF | None:
    """Return an MRF with the same sites and log weights, or None if the family has no such form."""
    if isinstance(distribution, Ising):
        return MRF.from_ising(distribution)
    return distribution if isinstance(distribution, MRF) else None


def convert_to_potts(distribution: Family) -> PottsParameters | None:
    """Return the same log weights in Potts form, which every pairwise field of two states and no zeros has."""
    if (mrf := convert_to_mrf(distribution)) is None:
        return None
    factors, n_states = mrf.factors, int(mrf.cardinalities[0])
    arities, starts = factors.arities, factors.table_starts
    has_equal_cardinalities = 2 <= n_states <= _MAX_POTTS_STATES and (mrf.cardinalities == n_states).all()
    if not has_equal_cardinalities or arities.max(initial=0) > 2 or not np.isfinite(factors.tables).all():
        return None
    unary_indices, pair_indices = (np.flatnonzero(arities == arity) for arity in (1, 2))
    edges = factors.scopes[factors.scope_starts[pair_indices, None] + np.arange(2)]
    tables = factors.tables[starts[pair_indices, None] + np.arange(n_states * n_states)].reshape(
        -1, n_states, n_states
    )
    row_means, column_means, table_means = tables.mean(axis=2), tables.mean(axis=1), tables.mean(axis=(1, 2))
    interactions = tables - row_means[:, :, None] - column_means[:, None, :] + table_means[:, None, None]
    couplings = interactions[:, 0, 0] - interactions[:, 0, 1]
    residuals = interactions - couplings[:, None, None] * (np.eye(n_states) - 1 / n_states)
    if np.abs(residuals).max(initial=0) > 1e-12 * np.abs(tables).max(initial=1):
        return None
    unary = np.zeros((mrf.n_sites, n_states))
    np.add.at(unary, edges.T, np.array([row_means, column_means]))
    np.add.at(
        unary,
        factors.scopes[factors.scope_starts[unary_indices]],
        factors.tables[starts[unary_indices, None] + np.arange(n_states)],
    )
    constant = factors.tables[starts[arities == 0]].sum() - (table_means + couplings / n_states).sum()
    return PottsParameters(unary, edges, couplings, float(constant))
