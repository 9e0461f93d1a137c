"""Maximizers of Boltzmann machines."""

import numpy as np

from ...algorithms.optimization.maximization import MaximizationState
from ...algorithms.optimization.maximizers import create_flip_maximizer, create_maximizers
from ...core import parallel
from ...core.arrays import Array
from ...diagnostics.flip_sensitivity import bound_draw_flips
from ...diagnostics.lrep import DrawBounds, bound_draw_lreps, concatenate_bounds
from ...diagnostics.parameter_draws import ParameterDraws
from ...mrf.distributions.ising import Ising
from ..bounds.deep import (
    create_deep_flip_maximizer,
    create_deep_maximizers,
    create_joint_dbn_flip_maximizer,
    create_joint_dbn_maximizers,
)
from ..bounds.rbm import (
    RBMParameters,
    create_rbm_maximizers,
    enumerate_draws,
    estimate_hidden_enumeration_seconds,
    estimate_visible_enumeration_seconds,
    maximize_joint_log_weight,
)
from ..bounds.rbm_flips import create_rbm_flip_maximizer, should_tabulate_flips
from ..bounds.rbm_table import find_table_flips
from ..distributions.deep import DBM, DBN, DeepFamily, JointDBN
from ..distributions.rbm import RBM, JointRBM

create_maximizers.register(DBM, DBN)(create_deep_maximizers)
create_maximizers.register(JointDBN)(create_joint_dbn_maximizers)
create_flip_maximizer.register(DeepFamily)(create_deep_flip_maximizer)
create_flip_maximizer.register(JointDBN)(create_joint_dbn_flip_maximizer)


@create_maximizers.register(RBM)
def _create_rbm_maximizers(family: RBM, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    return create_rbm_maximizers(RBMParameters.from_rbm(family), seconds)


@create_maximizers.register(JointRBM)
def _create_joint_maximizers(family: JointRBM, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    if estimate_hidden_enumeration_seconds(*sorted(family.marginal.weights.shape, reverse=True)) > max(
        seconds / 2, 1e-3
    ):
        return create_maximizers.dispatch(Ising)(family, seconds)
    visible_bias, hidden_bias, weights = RBMParameters.from_rbm(family.marginal)
    return maximize_joint_log_weight(
        RBMParameters(visible_bias, hidden_bias, weights)
    ), maximize_joint_log_weight(RBMParameters(-visible_bias, -hidden_bias, -weights))


@create_flip_maximizer.register(RBM)
def _create_flip_maximizer(family: RBM, seconds: float) -> MaximizationState:
    return create_rbm_flip_maximizer(RBMParameters.from_rbm(family), seconds)


@bound_draw_lreps.register(RBM)
def _bound_draw_lreps(family: RBM, draws: ParameterDraws, seconds: float) -> DrawBounds:
    cost_seconds = estimate_visible_enumeration_seconds(family.n_sites, family.n_hidden)
    # A subclass may have other parameter blocks than the kernel takes.
    if type(family) is not RBM or cost_seconds > max(seconds / len(draws), 1e-3):
        return bound_draw_lreps.default(family, draws, seconds)
    return concatenate_bounds(
        family,
        parallel.run_tasks(
            _enumerate_rbms, draws.split_into_tasks(cost_seconds + 2e-6), "Bounding each draw"
        ),
    )


@bound_draw_flips.register(RBM)
def _bound_draw_flips(family: RBM, draws: ParameterDraws, seconds: float) -> Array:
    if type(family) is not RBM or not should_tabulate_flips(
        family.n_sites, family.n_hidden, seconds / len(draws)
    ):
        return bound_draw_flips.default(family, draws, seconds)
    tasks = draws.split_into_tasks(
        3 * estimate_visible_enumeration_seconds(family.n_sites, family.n_hidden) + 2e-6
    )
    return np.concatenate(parallel.run_tasks(_enumerate_flips, tasks, "Bounding each draw"))


def _enumerate_rbms(draws: ParameterDraws) -> tuple[Array, Array, Array]:
    extreme_values, states = enumerate_draws(RBMParameters(*draws.blocks.values()))
    return extreme_values[:, [0, 0]], -extreme_values[:, [1, 1]], states[:, 0]


def _enumerate_flips(draws: ParameterDraws) -> Array:
    max_changes = np.empty(len(draws))
    find_table_flips(*draws.blocks.values(), max_changes)
    return np.column_stack([max_changes, max_changes])
