"""Exact solvers and samplers for Markov random fields."""

from functools import partial

import numpy as np

from ...algorithms.exact import enumeration
from ...algorithms.exact.sampler import DrawFunction, get_exact_sampler
from ...algorithms.exact.solver import DEFAULT_MEMORY_BYTES, ExactMethod, get_exact_solver
from ..distributions.conversions import convert_to_mrf
from ..distributions.ising import Ising
from ..distributions.mrf import MRF
from ..exact import dense_ising
from ..exact.elimination import MAX_ELIMINATION_ENTRIES, Elimination, plan_elimination

# The table entries of an elimination, indexed by at_any_cost: seconds of work, or about a minute.
_MAX_SOLVER_ENTRIES = 2.0**30, MAX_ELIMINATION_ENTRIES
_MAX_SAMPLER_ENTRIES = 2**28, 2**32


@get_exact_solver.register(MRF, Ising)
def _get_solver(
    family: MRF | Ising,
    *,
    for_marginals: bool = False,
    at_any_cost: bool = False,
    memory: float = DEFAULT_MEMORY_BYTES,
) -> ExactMethod | None:
    if isinstance(family, Ising) and _supports_matrix_products(family):
        compute_moments = partial(dense_ising.compute_ising_moments, family.fields, family.couplings)
        return ExactMethod(
            "enumeration by matrix products",
            lambda: compute_moments()[0],
            lambda: (1 + np.outer(compute_moments()[1].diagonal(), [-1, 1])).ravel() / 2,
        )
    max_entries = _MAX_SOLVER_ENTRIES[at_any_cost] * max(1.0, memory / DEFAULT_MEMORY_BYTES)
    if elimination := plan_elimination(family, max_entries, store_messages=for_marginals, memory=memory):
        return ExactMethod(
            elimination.method, elimination.compute_log_z, lambda: elimination.compute_marginals()[1]
        )
    solver = get_exact_solver.default(
        family, for_marginals=for_marginals, at_any_cost=at_any_cost, memory=memory
    )
    if solver is None and at_any_cost and (mrf := convert_to_mrf(family)) is not None:
        Elimination.from_mrf(mrf, memory).tree.validate_memory(
            store_messages=for_marginals
        )  # raises with the exceeded limit
    return solver


@get_exact_sampler.register(MRF, Ising)
def _get_sampler(family: MRF | Ising, *, at_any_cost: bool = False) -> tuple[str, DrawFunction] | None:
    if not enumeration.is_feasible(family, 2**12) and (
        elimination := plan_elimination(family, _MAX_SAMPLER_ENTRIES[at_any_cost])
    ):
        return "variable elimination", elimination.draw_states
    return get_exact_sampler.default(family, at_any_cost=at_any_cost)


def _supports_matrix_products(ising: Ising) -> bool:
    n, couplings = ising.n_sites, ising.sparse_couplings
    magnitude = np.abs(ising.fields).sum() + np.abs(couplings.data).sum() / 2
    return (
        20 < n <= dense_ising.MAX_SPINS
        and couplings.nnz > n * n / 3
        and magnitude < dense_ising.MAX_LINEAR_MAGNITUDE
    )
