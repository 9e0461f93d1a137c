"""Size sequences of Markov random fields, which keep their first sites."""

import numpy as np

from ...diagnostics.growth import SizeSequence, create_subset_sequence, get_size_sequence
from ..distributions.ising import Ising
from ..distributions.mrf import MRF


@get_size_sequence.register(MRF)
def _get_mrf_sequence(family: MRF) -> SizeSequence:
    return create_subset_sequence(family, _restrict_mrf)


@get_size_sequence.register(Ising)
def _get_ising_sequence(family: Ising) -> SizeSequence:
    if type(family) is not Ising:  # a subclass has structure that a subset of sites would lose
        return get_size_sequence.default(family)
    return create_subset_sequence(family, _restrict_ising)


def _restrict_mrf(family: MRF, n_sites: int) -> MRF:
    factors = family.factors
    retained_indices = np.flatnonzero(
        np.bincount(factors.factor_indices, factors.scopes >= n_sites, factors.n_factors) == 0
    )
    subset = factors.select_factors(retained_indices)._replace(cardinalities=factors.cardinalities[:n_sites])
    # The subset keeps the tables of the removed factors, whose zeros would count as hard constraints.
    return MRF.from_factors(subset.copy_shared_tables() if np.isneginf(subset.tables).any() else subset)


def _restrict_ising(family: Ising, n_sites: int) -> Ising:
    return Ising(family.fields[:n_sites], family.sparse_couplings[:n_sites, :n_sites])
