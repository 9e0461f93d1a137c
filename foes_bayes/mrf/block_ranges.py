"""Bounds on the range of each part of a Markov random field's log weight."""

import numpy as np

from ..core.segments import compute_offsets
from ..core.segments import concatenate_ranges as runs
from ..families.base import Family
from .distributions.ising import Ising
from .distributions.mrf import MRF


def compute_block_ranges(family: Family) -> dict[str, float]:
    """Bound the range of each part of an Ising distribution's or an MRF's log weight."""
    if isinstance(family, MRF):
        return _compute_factor_ranges(family)
    assert isinstance(family, Ising)
    return {
        "fields": 2 * np.abs(family.fields).sum(),
        "couplings": np.abs(family.sparse_couplings.data).sum(),
    }


def _compute_factor_ranges(family: MRF) -> dict[str, float]:
    factors = family.factors
    if factors.n_factors == 0:
        return {"no factors": 0.0}
    entries = factors.tables[runs(factors.table_starts, factors.table_sizes)]
    starts = compute_offsets(factors.table_sizes)[:-1]
    factor_ranges = np.maximum.reduceat(entries, starts) - np.minimum.reduceat(entries, starts)
    arity_labels = {1: "site factors", 2: "pair factors"}
    return {
        arity_labels.get(arity, f"factors of {arity} sites"): factor_ranges[factors.arities == arity].sum()
        for arity in np.unique(factors.arities)
    }
