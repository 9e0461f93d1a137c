"""Terms, main effects and sign reversal of Markov random fields."""

from collections.abc import Sequence

import pandas as pd

from ...core.arrays import Array
from ...diagnostics.main_effects import get_main_effects
from ...diagnostics.sign_reversal import is_sign_reversible
from ...diagnostics.term_shares import get_term_ranges
from ...families.base import Family
from ..block_ranges import compute_block_ranges
from ..distributions.ising import Ising
from ..distributions.mrf import MRF
from ..main_effects import average_factors, build_spin_tables


@get_main_effects.register(Ising)
def _get_ising_main_effects(family: Ising) -> Array:
    return build_spin_tables(family.fields)


@get_main_effects.register(MRF)
def _get_mrf_main_effects(family: MRF) -> Array:
    return average_factors(family.factors)


@is_sign_reversible.register(MRF, Ising)
def _is_sign_reversible(family: Family, negated_family: Family) -> bool:
    return True


@get_term_ranges.register(MRF, Ising)
def _get_term_ranges(family: Family, members: Sequence[Family]) -> pd.DataFrame:
    return pd.DataFrame(map(compute_block_ranges, members))
