"""Exact log Z and marginals of any family, by the cheapest method that applies."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...families.base import Family
from ...families.dispatch import hook
from . import enumeration

DEFAULT_MEMORY_BYTES = 2 * 2**30
# Indexed by at_any_cost: a few seconds, or about a minute.
_OUTCOME_LIMITS = 2**24, enumeration.MAX_OUTCOMES


class ExactMethod(NamedTuple):
    """A method's name, and the calls that give log Z and the site marginals end to end."""

    name: str
    log_z: Callable[[], float]
    marginals: Callable[[], Array]


@hook("exact")
def get_exact_solver(
    family: Family,
    *,
    for_marginals: bool = False,
    at_any_cost: bool = False,
    memory: float = DEFAULT_MEMORY_BYTES,
) -> ExactMethod | None:
    """Choose an exact method without running it, or return None if all are too costly.

    The method should take seconds, or about a minute with ``at_any_cost``, which may instead raise a `LimitError`
    that names the limit. It should allocate at most ``memory`` bytes. Its marginals are used only with
    ``for_marginals``.
    """
    if replicates := family.split_replicates():
        component, copy_count = replicates
        component_solver = get_exact_solver(
            component, for_marginals=for_marginals, at_any_cost=at_any_cost, memory=memory
        )
        if component_solver is None:
            return None
        return ExactMethod(
            component_solver.name,
            lambda: copy_count * component_solver.log_z(),
            lambda: np.tile(component_solver.marginals(), copy_count),
        )
    # A rule that allocates evaluates a user's function afresh for each outcome.
    if enumeration.is_feasible(family, _OUTCOME_LIMITS[at_any_cost]) and (
        at_any_cost or enumeration.is_feasible(family) or not family.site_rule().allocates
    ):
        return create_module_solver("enumeration", enumeration, family)
    return None


def create_module_solver(name: str, module: ModuleType, family: Family) -> ExactMethod:
    """Wrap a module's ``compute_log_z`` and ``compute_marginals``, which returns padded rows."""

    def compute_flat_marginals() -> Array:
        padded_marginals = module.compute_marginals(family)
        return padded_marginals[np.arange(padded_marginals.shape[1]) < family.cardinalities[:, None]]

    return ExactMethod(name, partial(module.compute_log_z, family), compute_flat_marginals)
