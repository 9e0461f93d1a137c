"""Closed-form solvers and samplers for independent sites."""

from functools import partial
from typing import Any

from ...algorithms.exact.sampler import DrawFunction, get_exact_sampler
from ...algorithms.exact.solver import ExactMethod, create_module_solver, get_exact_solver
from ..distributions.independent import Independent
from ..exact import independent


@get_exact_solver.register(Independent)
def _get_solver(family: Independent, **_: Any) -> ExactMethod:
    return create_module_solver("closed form", independent, family)


@get_exact_sampler.register(Independent)
def _get_sampler(family: Independent, **_: Any) -> tuple[str, DrawFunction]:
    return "independent sites", partial(independent.draw_states, family)
