"""Independent, exact draws, by whichever method a family allows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...core.arrays import Array
from ...families.base import Family
from ...families.dispatch import hook
from . import enumeration

type DrawFunction = Callable[[int, np.random.Generator], Array]

# Indexed by at_any_cost: a second or two, or about a minute.
_OUTCOME_LIMITS = 2**24, enumeration.MAX_OUTCOMES


@hook("exact")
def get_exact_sampler(family: Family, *, at_any_cost: bool = False) -> tuple[str, DrawFunction] | None:
    """Return a method's name and its ``draw(count, rng)``, which gives state numbers, or None if too costly."""
    if replicates := family.split_replicates():
        component, copy_count = replicates
        if (component_sampler := get_exact_sampler(component, at_any_cost=at_any_cost)) is None:
            return None
        return component_sampler[0], lambda draw_count, rng: component_sampler[1](
            draw_count * copy_count, rng
        ).reshape(draw_count, -1)
    # A rule that allocates evaluates a user's function afresh for each outcome.
    if enumeration.is_feasible(family, _OUTCOME_LIMITS[at_any_cost]) and (
        at_any_cost or enumeration.is_feasible(family) or not family.site_rule().allocates
    ):
        return "enumeration", partial(enumeration.draw_states, family)
    return None
