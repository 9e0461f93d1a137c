"""Maximizers of Ising distributions and Markov random fields."""

from functools import partial

import numpy as np

from ...algorithms.optimization.generic import propose_states
from ...algorithms.optimization.maximization import MaximizationState
from ...algorithms.optimization.maximizers import create_flip_maximizer, create_maximizers
from ...diagnostics.lrep import DrawBounds, bound_draw_lreps, bound_draws_separately
from ...diagnostics.parameter_draws import ParameterDraws
from ..bounds.elimination import maximize_by_elimination
from ..bounds.ising import (
    MAX_SPARSE_MEAN_DEGREE,
    NestedSearch,
    build_bordered_matrix,
    create_ising_flip_maximizer,
    create_ising_maximizer,
)
from ..bounds.mrf import create_mrf_flip_maximizer, create_mrf_maximizers
from ..distributions.ising import Ising
from ..distributions.mrf import MRF

# Elimination is faster on sparse models with more spins than branch and bound can solve.
_MIN_ELIMINATION_SPINS = 36


create_maximizers.register(MRF)(create_mrf_maximizers)
create_flip_maximizer.register(MRF)(create_mrf_flip_maximizer)


@create_maximizers.register(Ising)
def _create_maximizers(family: Ising, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    return _create_signed_maximizer(family, 1.0, seconds), _create_signed_maximizer(family, -1.0, seconds)


@create_flip_maximizer.register(Ising)
def _create_flip_maximizer(family: Ising, seconds: float) -> MaximizationState:
    return create_ising_flip_maximizer(family.fields, family.sparse_couplings)


@bound_draw_lreps.register(Ising)
def _bound_draw_lreps(family: Ising, draws: ParameterDraws, seconds: float) -> DrawBounds:
    return bound_draws_separately(draws, seconds, _solve_small_ising)


def _create_signed_maximizer(distribution: Ising, sign: float, seconds: float) -> MaximizationState:
    maximization, n = create_ising_maximizer(distribution, sign, seconds), distribution.n_sites
    if (
        not maximization.solved
        and n >= _MIN_ELIMINATION_SPINS
        and distribution.sparse_couplings.nnz <= MAX_SPARSE_MEAN_DEGREE * n
    ):
        mrf = MRF.from_ising(distribution)
        maximize_by_elimination(
            maximization,
            mrf if sign > 0 else -mrf,
            partial(propose_states, maximization, distribution, sign),
            seconds,
        )
    return maximization


def _solve_small_ising(
    draws: ParameterDraws, draw_index: int
) -> tuple[MaximizationState, MaximizationState] | None:
    """Solve a draw directly from its arrays, since building the distribution would cost more than the search."""
    if type(draws.template) is not Ising or draws.template.n_sites > 32:
        return None
    couplings = np.triu(draws.blocks["couplings"][draw_index], 1)
    matrix = build_bordered_matrix(draws.blocks["fields"][draw_index], couplings + couplings.T)
    maximum, minimum = NestedSearch(matrix).advance_search(0.01), NestedSearch(-matrix).advance_search(0.01)
    return (maximum, minimum) if maximum and minimum else None
