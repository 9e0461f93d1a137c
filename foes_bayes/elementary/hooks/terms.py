"""Terms, main effects and sign reversal of elementary families."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...diagnostics.lrep import lrep
from ...diagnostics.main_effects import get_main_effects
from ...diagnostics.sign_reversal import get_coefficient_names, is_sign_reversible
from ...diagnostics.term_shares import get_term_ranges
from ..distributions.exponential import ExponentialFamily
from ..distributions.independent import Independent


@get_main_effects.register(Independent)
def _get_main_effects(family: Independent) -> Array:
    return np.array(family.site_log_weights)


@is_sign_reversible.register(Independent)
def _is_independent_reversible(family: Independent, negated_family: Independent) -> bool:
    return True


@is_sign_reversible.register(ExponentialFamily)
def _is_exponential_reversible(family: ExponentialFamily, negated_family: ExponentialFamily) -> bool:
    return np.allclose(negated_family.eta, -family.eta, rtol=1e-12, atol=1e-14)


@get_coefficient_names.register(ExponentialFamily)
def _get_coefficient_names(family: ExponentialFamily) -> list[str]:
    return [] if family.natural else list(family.names)


@get_term_ranges.register(ExponentialFamily)
def _get_term_ranges(family: ExponentialFamily, members: Sequence[ExponentialFamily]) -> pd.DataFrame:
    statistic_ranges = np.array(
        [lrep(family.with_eta(unit_vector)).upper for unit_vector in np.eye(len(family.names))]
    )
    etas = np.abs([member.eta for member in members])
    return pd.DataFrame(etas * np.where(etas > 0, statistic_ranges, 0), columns=family.names)
