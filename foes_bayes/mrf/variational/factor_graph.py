"""The factor graph representation of a Markov random field, for message passing."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.segments import compute_offsets, concatenate_ranges
from ...families.base import Family
from ..distributions.conversions import convert_to_mrf
from ..distributions.factors import Factors, build_unary_factors
from ..distributions.mrf import MRF


class FactorGraph(NamedTuple):
    """One log table per site (`unary`), a `constant`, and factors on distinct sets of two or more sites.

    A *slot* is an index into `scopes`: one site of one factor. It has a message, at `message_starts`, from the
    factor to the site. Site i's slots are ``slots[site_starts[i]:site_starts[i + 1]]``.
    """

    state_starts: Array
    unary: Array
    constant: float
    scope_starts: Array
    scopes: Array
    table_starts: Array
    tables: Array
    site_starts: Array
    slots: Array
    owners: Array
    message_starts: Array

    @property
    def factors(self) -> Factors:
        """The factors on two or more sites."""
        cardinalities = np.diff(self.state_starts)
        return Factors(cardinalities, self.scope_starts, self.scopes, self.table_starts, self.tables)

    @property
    def is_pairwise(self) -> bool:
        """Whether every factor has two sites."""
        return len(self.scopes) == 2 * len(self.table_starts)

    @property
    def is_binary_pairwise(self) -> bool:
        """Whether every factor has two sites of two states."""
        return self.is_pairwise and int(self.message_starts[-1]) == 2 * len(self.scopes)

    def select_factors(self, factor_indices: Array) -> Factors:
        """Return the site tables, followed by the factors at ``factor_indices``."""
        factors = self.factors
        return build_unary_factors(factors.cardinalities, self.unary).concatenate_factors(
            factors.select_factors(factor_indices).copy_shared_tables()
        )


def require_mrf(distribution: Family, method_name: str) -> MRF:
    """Convert ``distribution`` to an MRF, or raise an `InputError` that names ``method_name``."""
    if (mrf := convert_to_mrf(distribution)) is None:
        hint = " Its joint() distribution is one." if hasattr(distribution, "joint") else ""
        raise InputError(f"{method_name} needs an MRF or an Ising distribution, not {distribution!r}.{hint}")
    return mrf


def build_factor_graph(factors: Factors) -> FactorGraph:
    """Accumulate the constant and unary factors, and merge factors with the same scope."""
    state_starts, arities = compute_offsets(factors.cardinalities), factors.arities
    unary_indices = np.flatnonzero(arities == 1)
    sites = factors.scopes[factors.scope_starts[unary_indices]]
    table_sizes = factors.cardinalities[sites]
    unary_entries = factors.tables[concatenate_ranges(factors.table_starts[unary_indices], table_sizes)]
    unary = np.bincount(
        concatenate_ranges(state_starts[sites], table_sizes), unary_entries, state_starts[-1]
    ).astype(np.float64)
    constant = float(factors.tables[factors.table_starts[arities == 0]].sum())
    interaction_factors = _merge_duplicate_scopes(factors.select_factors(np.flatnonzero(arities > 1)))
    message_starts = compute_offsets(factors.cardinalities[interaction_factors.scopes])
    return FactorGraph(
        state_starts,
        unary,
        constant,
        *interaction_factors[1:],
        *interaction_factors.compute_incidence(),
        interaction_factors.factor_indices,
        message_starts,
    )


def _merge_duplicate_scopes(factors: Factors) -> Factors:
    # Two factors with the same scope would form a cycle. An order-independent hash finds the candidates.
    site_hashes = np.random.default_rng(0).integers(2**63, size=factors.n_sites, dtype=np.uint64)
    scope_hashes = np.add.reduceat(site_hashes[factors.scopes], factors.scope_starts[:-1])
    sorted_hashes = np.sort(scope_hashes)
    if not len(duplicate_hashes := sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]):
        return factors
    factors, retained_mask = factors.copy_shared_tables(), np.ones(factors.n_factors, dtype=bool)
    first_index_by_scope: dict[frozenset[int], int] = {}
    for k in np.flatnonzero(np.isin(scope_hashes, duplicate_hashes)).tolist():
        scope = factors.get_scope(k).tolist()
        if (first_index := first_index_by_scope.setdefault(frozenset(scope), k)) != k:
            axes = [scope.index(site) for site in factors.get_scope(first_index)]
            factors.get_table(first_index)[...] += factors.get_table(k).transpose(axes)
            retained_mask[k] = False
    return factors.select_factors(np.flatnonzero(retained_mask)).copy_shared_tables()
