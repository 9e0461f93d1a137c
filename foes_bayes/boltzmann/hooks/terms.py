"""Terms and main effects of Boltzmann machines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...diagnostics.main_effects import get_main_effects
from ...diagnostics.term_shares import get_term_ranges
from ...mrf.main_effects import build_spin_tables
from ..distributions.layers import BOLTZMANN_CLASSES, Boltzmann, get_visible_family
from ..distributions.rbm import RBM
from ..main_effects import approximate_rbm_fields


@get_main_effects.register(RBM)
def _get_main_effects(family: RBM) -> Array:
    return build_spin_tables(approximate_rbm_fields(**family.parameters))


@get_term_ranges.register(*BOLTZMANN_CLASSES)
def _get_term_ranges(family: Boltzmann, members: Sequence[Boltzmann]) -> pd.DataFrame:
    """Return twice the L1 norm of each block that touches a site."""
    is_joint = get_visible_family(family) is not family
    names = [
        name for name in family.parameters if is_joint or name in ("visible_bias", "weights", "weights_1")
    ]
    blocks = (distribution.parameters for distribution in members)
    return pd.DataFrame({name: 2 * np.abs(block[name]).sum() for name in names} for block in blocks)
