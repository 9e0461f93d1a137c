"""Exact main effects of Ising distributions and Markov random fields."""

import numpy as np

from ..core.arrays import Array
from ..core.segments import concatenate_ranges
from .distributions.factors import Factors


def average_factors(factors: Factors) -> Array:
    """Average each factor's table over all but one of its sites, for each of them in turn."""
    cardinalities, max_cardinality = factors.cardinalities, factors.cardinalities.max()
    table_sizes = factors.table_sizes[factors.factor_indices]
    entries = concatenate_ranges(np.zeros_like(table_sizes), table_sizes)
    sites = np.repeat(factors.scopes, table_sizes)
    states = entries // np.repeat(factors.strides, table_sizes) % cardinalities[sites]
    values = factors.tables[np.repeat(factors.table_starts[factors.factor_indices], table_sizes) + entries]
    weights = cardinalities[sites] / np.repeat(table_sizes, table_sizes)
    table = np.bincount(
        sites * max_cardinality + states, values * weights, len(cardinalities) * max_cardinality
    ).reshape(-1, max_cardinality)
    return np.where(np.arange(max_cardinality) < cardinalities[:, None], table, -np.inf)


def build_spin_tables(fields: Array) -> Array:
    """Return the (..., 2) log tables of independent spins with the given ``fields``."""
    return fields[..., None] * np.array([-1.0, 1.0])
