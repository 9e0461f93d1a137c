"""A family's defaults for running and monitoring chains."""

import math
from typing import NamedTuple

from ...families.base import Family
from ...families.dispatch import hook


class ChainSettings(NamedTuple):
    """How the diagnostics run a family's chains.

    Attributes
    ----------
    default_method
        The method of `mixing` when none is given.
    monitors_sites
        Whether R-hat covers single sites besides the statistics, which requires storing every outcome.
    single_site_methods
        The methods that update one site at a time, for which `exact_mixing` applies.
    max_initial_state_sum
        The largest sum of state numbers at which a chain is started, other than at the mode or the data.
    """

    default_method: str = "gibbs"
    monitors_sites: bool = True
    single_site_methods: tuple[str, ...] = ("gibbs", "metropolis")
    max_initial_state_sum: float = math.inf


@hook("sampling")
def get_chain_settings(family: Family) -> ChainSettings:
    """Return the family's settings."""
    return ChainSettings()
