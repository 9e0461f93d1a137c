"""Exact solvers and samplers for small graphs and for independent dyads."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ...algorithms.exact.sampler import DrawFunction, get_exact_sampler
from ...algorithms.exact.solver import ExactMethod, get_exact_solver
from ...core.arrays import Array
from ..distributions.ergm import ERGM
from ..exact.sampler import encode_graphs, sample_independent_graphs
from ..exact.solver import compute_graph_log_z


@get_exact_solver.register(ERGM)
def _get_solver(family: ERGM, *, for_marginals: bool = False, **options: Any) -> ExactMethod | None:
    is_dyad_independent = family.design.dyad_independent
    if (is_dyad_independent or not for_marginals) and (log_z := compute_graph_log_z(family)) is not None:
        method_name = "closed form" if is_dyad_independent else "enumeration of graphs"
        return ExactMethod(method_name, lambda: log_z, partial(_compute_tie_marginals, family))
    return get_exact_solver.default(family, for_marginals=for_marginals, **options)


@get_exact_sampler.register(ERGM)
def _get_sampler(family: ERGM, *, at_any_cost: bool = False) -> tuple[str, DrawFunction] | None:
    if family.design.dyad_independent:
        return "independent dyads", lambda draw_count, rng: encode_graphs(
            family, sample_independent_graphs(family, draw_count, rng)
        )
    return get_exact_sampler.default(family, at_any_cost=at_any_cost)


def _compute_tie_marginals(distribution: ERGM) -> Array:
    design = distribution.design
    log_odds = np.concatenate(
        [
            design.compute_dyad_values(dyads) @ distribution.coefficients
            for dyads in design.space.iterate_dyad_batches()
        ]
    )
    return special.expit(np.outer(log_odds, [-1, 1])).ravel()
