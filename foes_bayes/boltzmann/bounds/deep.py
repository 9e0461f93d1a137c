"""Extremes of deep Boltzmann machines and deep belief networks."""

from functools import partial

import numpy as np
from scipy.special import log_expit, logsumexp

from ...algorithms.optimization.generic import (
    create_candidate_states,
    create_generic_flip_maximizer,
    create_search_maximizer,
    enumerate_extremes,
    propose_states,
    should_enumerate,
)
from ...algorithms.optimization.maximization import MaximizationState, TimeBudget, run_solvers
from ...core.arrays import Array
from ...core.errors import LimitError
from ...families.base import SiteRule
from ..distributions.deep import DBM, DBN, DeepFamily, JointDBN, SpinMixture
from .mixtures import maximize_mixture, minimize_mixture
from .rbm import RBMParameters, create_rbm_maximizers


def _get_marginal_rule(distribution: DeepFamily) -> tuple[SiteRule, float] | None:
    """Return the site rule and the cost of a change, or None if the hidden layers cannot be summed out."""
    try:
        rule = distribution.site_rule()
    except LimitError:
        return None
    return rule, 5e-8 + 1e-8 * max(rule.work_size, len(rule.reals) - distribution.n_sites * rule.work_size)


def create_deep_maximizers(
    distribution: DBM | DBN, seconds: float
) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the visible log weight and of its negative."""
    rule_and_cost = _get_marginal_rule(distribution)
    if rule_and_cost is not None and should_enumerate(distribution, rule_and_cost[1], seconds):
        return enumerate_extremes(distribution)
    mixture = distribution.mixture if rule_and_cost else None
    if mixture is not None:
        starts = [(mixture.fields[:, _compute_component_maxima(mixture).argmax()] > 0).astype(np.int64)]
        starts += [1 - starts[0], (distribution.biases[0] < 0).astype(np.int64)]
    else:
        outer_bounds = (
            _bound_dbm_extremes(distribution, seconds / 2)
            if isinstance(distribution, DBM)
            else _bound_dbn_extremes(distribution, seconds / 2)
        )
        starts = [maximizer.witness for maximizer in outer_bounds]
    if rule_and_cost is None:
        return outer_bounds
    mode_maximizer, anti_mode_maximizer = (
        create_search_maximizer(distribution, *rule_and_cost, sign, starts) for sign in (1.0, -1.0)
    )
    if mixture is None:
        mode_maximizer.update_upper_bound(outer_bounds[0].upper, outer_bounds[0].bound_method)
        anti_mode_maximizer.update_upper_bound(outer_bounds[1].upper, outer_bounds[1].bound_method)
        return mode_maximizer, anti_mode_maximizer
    offsets, fields = mixture
    mode_maximizer.update_upper_bound(
        logsumexp(_compute_component_maxima(mixture)), "enumeration of hidden layers"
    )
    mode_maximizer.solvers.append(
        maximize_mixture(
            mode_maximizer,
            fields,
            _compute_component_maxima(mixture),
            -np.inf,
            partial(propose_states, mode_maximizer, distribution, 1.0),
        )
    )
    anti_mode_maximizer.solvers.append(
        minimize_mixture(
            anti_mode_maximizer,
            offsets,
            fields,
            partial(propose_states, anti_mode_maximizer, distribution, -1.0),
        )
    )
    return mode_maximizer, anti_mode_maximizer


def _compute_component_maxima(mixture: SpinMixture) -> Array:
    return mixture.offsets + np.abs(mixture.fields).sum(axis=0)


def _refine_rbm_extreme(rbm: RBMParameters, extreme_index: int, seconds: float) -> MaximizationState:
    maximizer = create_rbm_maximizers(rbm, seconds)[extreme_index]
    run_solvers([maximizer], TimeBudget(seconds))
    return maximizer


def _bound_dbm_extremes(distribution: DBM, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    """Bound each sum over the even hidden layers by its largest term, and by that times their number."""
    n_visible, bipartite_rbm = distribution.n_sites, RBMParameters.from_rbm(distribution.bipartite)
    slack = (len(bipartite_rbm.visible_bias) - n_visible) * np.log(2)
    bound_method = "bounds on the even layers as one RBM"
    mode_maximizer = _refine_rbm_extreme(bipartite_rbm, 0, seconds / 2)
    anti_mode = (distribution.biases[0] < 0).astype(np.int64)
    anti_mode_maximizer = MaximizationState()
    for _ in range(2):
        conditional_rbm, constant = bipartite_rbm.condition_on(
            np.append(2 * anti_mode - 1, np.zeros(len(bipartite_rbm.visible_bias) - n_visible))
        )
        hidden_maximizer = _refine_rbm_extreme(conditional_rbm, 0, seconds / 8)
        anti_mode_maximizer.update_incumbent(-(constant + hidden_maximizer.upper + slack), anti_mode)
        conditional_rbm, constant = bipartite_rbm.condition_on(
            np.append(np.zeros(n_visible), 2 * hidden_maximizer.witness - 1)
        )
        visible_maximizer = _refine_rbm_extreme(conditional_rbm, 1, seconds / 8)
        anti_mode_maximizer.update_upper_bound(visible_maximizer.upper - constant, bound_method)
        anti_mode = visible_maximizer.witness
    return MaximizationState(
        mode_maximizer.value, mode_maximizer.upper + slack, mode_maximizer.witness[:n_visible], bound_method
    ), anti_mode_maximizer


def _refine_top_rbm_extremes(
    distribution: DBN, seconds: float
) -> tuple[MaximizationState, MaximizationState]:
    maximizers = create_rbm_maximizers(RBMParameters.from_rbm(distribution.top), seconds)
    run_solvers(list(maximizers), TimeBudget(seconds))
    return maximizers


def _bound_conditional_log_probability(distribution: DBN, layer: int, seconds: float) -> tuple[float, float]:
    """Bound the log probability of a layer given the one above."""
    bias, weights = distribution.biases[layer], distribution.weights[layer]
    max_abs_fields = np.abs(bias) + np.abs(weights).sum(axis=1)
    # The log probability of a spin in field f is at least -2 log 2cosh f, and those sum as in an RBM.
    field_maximizer = _refine_rbm_extreme(
        RBMParameters(np.zeros(weights.shape[1]), bias, weights.T.copy()), 0, seconds
    )
    return max(log_expit(-2 * max_abs_fields).sum(), -2 * field_maximizer.upper), log_expit(
        2 * max_abs_fields
    ).sum()


def _bound_dbn_extremes(distribution: DBN, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    """Bound the normaliser by the top RBM's mode, and the visible probabilities by their conditionals."""
    top_maximizer = _refine_top_rbm_extremes(distribution, seconds / 2)[0]
    bound_method = "bounds on each layer"
    min_log_z, max_log_z = top_maximizer.value, top_maximizer.upper + distribution.layers[-2] * np.log(2)
    states, log_weight = top_maximizer.witness, top_maximizer.value
    for layer in reversed(range(len(distribution.weights) - 1)):
        fields = distribution.biases[layer] + distribution.weights[layer] @ (2 * states - 1)
        states, log_weight = (fields > 0).astype(np.int64), log_weight + log_expit(2 * np.abs(fields)).sum()
    min_log_probability, max_log_probability = _bound_conditional_log_probability(
        distribution, 0, seconds / 2
    )
    anti_mode_log_bound = log_expit(
        2 * (np.abs(distribution.weights[0]).sum(axis=1) - np.abs(distribution.biases[0]))
    ).sum()
    anti_mode_maximizer = MaximizationState(
        -(max_log_z + anti_mode_log_bound),
        -(min_log_z + min_log_probability),
        (distribution.biases[0] < 0).astype(np.int64),
        bound_method,
    )
    return MaximizationState(
        log_weight, max_log_z + max_log_probability, states, bound_method
    ), anti_mode_maximizer


def create_joint_dbn_maximizers(
    distribution: JointDBN, seconds: float
) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations for all layers of a DBN, whose log weight is a sum over layers."""
    network, change_seconds = distribution.marginal, 5e-8 + 2e-8 * max(distribution.marginal.layers)
    if should_enumerate(distribution, change_seconds, seconds):
        return enumerate_extremes(distribution)
    depth = len(network.weights) - 1
    min_log_probability, max_log_probability = np.sum(
        [_bound_conditional_log_probability(network, k, seconds / 4 / depth) for k in range(depth)], axis=0
    )
    top_maximizer = _refine_top_rbm_extremes(network, seconds / 4)[0]
    negated_maximizer = _refine_rbm_extreme(RBMParameters.from_rbm(-network.top), 0, seconds / 8)
    maximizers = []
    for sign, upper_bound, start_maximizer in (
        (1.0, top_maximizer.upper + max_log_probability, top_maximizer),
        (-1.0, negated_maximizer.upper - min_log_probability, negated_maximizer),
    ):
        # An RBM's marginal log weight is at least its best joint one, so it bounds that too.
        spins = [2 * start_maximizer.witness - 1]
        spins.append(np.where(sign * (network.biases[-1] + spins[0] @ network.weights[-1]) > 0, 1, -1))
        for layer in reversed(range(depth)):
            spins.insert(
                0, np.where(sign * (network.biases[layer] + network.weights[layer] @ spins[0]) > 0, 1, -1)
            )
        starts = [(np.concatenate(spins) > 0).astype(np.int64), *create_candidate_states(distribution)]
        maximizers.append(
            create_search_maximizer(distribution, distribution.site_rule(), change_seconds, sign, starts)
        )
        maximizers[-1].update_upper_bound(upper_bound, "bounds on each layer")
    return maximizers[0], maximizers[1]


def create_deep_flip_maximizer(distribution: DeepFamily, seconds: float) -> MaximizationState:
    """Start the maximisation over flips, each of which changes the log weight by twice a mean field."""
    bias, weight_l1_norms = distribution.biases[0], np.abs(distribution.weights[0]).sum(axis=1)
    if (rule_and_cost := _get_marginal_rule(distribution)) is not None:
        maximizer = create_generic_flip_maximizer(distribution, seconds, rule_and_cost[1])
    else:
        site, states = int((np.abs(bias) - weight_l1_norms).argmax()), (bias > 0).astype(np.int64)
        maximizer = MaximizationState(
            max(0.0, 2 * (abs(bias[site]) - weight_l1_norms[site])), witness=(states, site, 1 - states[site])
        )
    maximizer.update_upper_bound(2 * (np.abs(bias) + weight_l1_norms).max(), "L1 bound")
    return maximizer


def create_joint_dbn_flip_maximizer(distribution: JointDBN, seconds: float) -> MaximizationState:
    """Start the maximisation over flips, which move a unit's own term and those of the layer below."""
    network = distribution.marginal
    max_changes = [2 * np.abs(bias) for bias in network.biases]
    for layer, weights in enumerate(network.weights):
        max_changes[layer] += 2 * np.abs(weights).sum(axis=1)
        max_changes[layer + 1] += (2 if layer == len(network.weights) - 1 else 4) * np.abs(weights).sum(
            axis=0
        )
    maximizer = create_generic_flip_maximizer(distribution, seconds, 5e-8 + 2e-8 * max(network.layers))
    maximizer.update_upper_bound(max(layer_bounds.max() for layer_bounds in max_changes), "L1 bound")
    return maximizer
