"""Zeros and evidence in the chains of a Markov random field."""

import numpy as np

from ...algorithms.mcmc.chain_group import relax_constraints
from ...algorithms.mcmc.sampler_selection import get_fixed_sites
from ...families.base import Family
from ..distributions.mrf import MRF

_ZERO_LOG_PENALTY = 30.0


@relax_constraints.register(MRF)
def _relax_zeros(family: MRF) -> Family:
    if (is_finite := np.isfinite(tables := family.parameters["log_tables"])).all():
        return family
    zero_log_value = tables[is_finite].min() - 4 * np.ptp(tables[is_finite]) - _ZERO_LOG_PENALTY
    return family.with_parameters(log_tables=np.where(is_finite, tables, zero_log_value))


@get_fixed_sites.register(MRF)
def _get_fixed_sites(family: MRF) -> list[int]:
    return list(family.evidence)
