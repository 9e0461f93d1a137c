"""Exact solvers and samplers for Boltzmann machines with one small layer."""

import numpy as np

from ...algorithms.exact.sampler import DrawFunction, get_exact_sampler
from ...algorithms.exact.solver import (
    DEFAULT_MEMORY_BYTES,
    ExactMethod,
    create_module_solver,
    get_exact_solver,
)
from ...families.base import Family
from ...mrf.distributions.ising import Ising
from ..distributions.layers import BOLTZMANN_CLASSES, Boltzmann
from ..exact import solver

# Indexed by at_any_cost.
_MAX_SOLVER_NANOSECONDS = 5e9, np.inf
_MAX_SAMPLER_NANOSECONDS = 2e9, np.inf


@get_exact_solver.register(*BOLTZMANN_CLASSES)
def _get_solver(
    family: Boltzmann,
    *,
    for_marginals: bool = False,
    at_any_cost: bool = False,
    memory: float = DEFAULT_MEMORY_BYTES,
) -> ExactMethod | None:
    if solver.estimate_log_z_ns(family) < _MAX_SOLVER_NANOSECONDS[at_any_cost] and (
        not for_marginals or solver.has_marginals(family)
    ):
        return create_module_solver("enumeration of layers", solver, family)
    fallback = get_exact_solver.dispatch(_get_fallback_class(family))
    return fallback(family, for_marginals=for_marginals, at_any_cost=at_any_cost, memory=memory)


@get_exact_sampler.register(*BOLTZMANN_CLASSES)
def _get_sampler(family: Boltzmann, *, at_any_cost: bool = False) -> tuple[str, DrawFunction] | None:
    if solver.estimate_log_z_ns(family) < _MAX_SAMPLER_NANOSECONDS[at_any_cost]:
        return "enumeration of layers", lambda draw_count, rng: (
            solver.draw_spins_exactly(family, draw_count, rng) > 0
        ).view(np.uint8)
    return get_exact_sampler.dispatch(_get_fallback_class(family))(family, at_any_cost=at_any_cost)


def _get_fallback_class(family: Boltzmann) -> type[Family]:
    return Ising if isinstance(family, Ising) else Family
