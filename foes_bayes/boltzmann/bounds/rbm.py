"""The highest and lowest log weight of an RBM's visible spins."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from ...algorithms.optimization.branch_and_bound import run_branch_and_bound
from ...algorithms.optimization.maximization import (
    MaximizationState,
    SolverSteps,
    TimeBudget,
    create_solved_maximization,
    run_solvers,
)
from ...algorithms.optimization.simulated_annealing import Annealer
from ...core.arrays import Array
from ...core.parallel import check_cancelled
from ...core.progress import track_progress
from ...families.base import SiteRule
from ..distributions.rbm import RBM
from .mixtures import maximize_mixture
from .rbm_kernels import (
    bound_min_log_weight,
    compute_log_weight,
    evaluate_spline_rule,
    maximize_alternately,
    tabulate_max_given_hidden,
)
from .rbm_search import anneal_population, minimize_with_vertex_reward
from .rbm_semidefinite import Majoriser
from .rbm_table import find_table_extremes

_MAX_TABLE_UNITS = 16
_MAX_ENUMERATED_HIDDEN_UNITS = 22
_MAX_RETAINED_HIDDEN_PATTERNS = 4096
# Past this many visible units, branching on a loose relaxation gains less than a longer search.
_MAX_BRANCHING_UNITS = 256


class RBMParameters(NamedTuple):
    """An RBM's visible biases, hidden biases and weights, with or without a leading axis of draws."""

    visible_bias: Array
    hidden_bias: Array
    weights: Array

    @classmethod
    def from_rbm(cls, rbm: RBM) -> Self:
        """Read the arrays of a distribution."""
        return cls(rbm.visible_bias, rbm.hidden_bias, rbm.weights)

    def condition_on(self, node: Array) -> tuple[RBMParameters, float]:
        """Return the RBM on the units where ``node`` is 0, and the log weight that the fixed units add."""
        free_mask = node == 0
        return RBMParameters(
            self.visible_bias[free_mask], self.hidden_bias + node @ self.weights, self.weights[free_mask]
        ), float(self.visible_bias @ node)

    def create_search_rule(self) -> SiteRule:
        """Return a fast approximation of the site rule."""
        n_hidden = len(self.hidden_bias)
        return SiteRule(
            evaluate_spline_rule,
            np.concatenate([self.visible_bias, self.hidden_bias, self.weights.ravel()]),
            np.array([n_hidden]),
            n_hidden,
        )

    def estimate_sweep_seconds(self) -> float:
        """Return the nominal cost of one pass over the visible units."""
        return len(self.visible_bias) * (len(self.hidden_bias) + 100) * 3e-10


def unpack_bits(indices: Array | int, bit_count: int) -> Array:
    """Convert table indices to ``bit_count`` state numbers each."""
    return (np.asarray(indices)[..., None] >> np.arange(bit_count)) & 1


def estimate_visible_enumeration_seconds(n_visible: int, n_hidden: int) -> float:
    """Return the nominal cost of tabulating every visible outcome."""
    return 2.0 ** min(n_visible, 99) * (n_hidden + 6) * 1.5e-10


def estimate_hidden_enumeration_seconds(n_visible: int, n_hidden: int) -> float:
    """Return the nominal cost of `tabulate_max_given_hidden`, or infinity past its limits."""
    cost_seconds = 2.0 ** min(n_hidden, 99) * (n_visible + 60) * 1.5e-10
    return cost_seconds if n_hidden <= _MAX_ENUMERATED_HIDDEN_UNITS and cost_seconds < 1 else np.inf


def enumerate_draws(draws: RBMParameters) -> tuple[Array, Array]:
    """Return the highest and lowest log weights, (draws, 2), and their state numbers, (draws, 2, visible)."""
    draw_count, n_visible = draws.visible_bias.shape
    table_unit_count = min(n_visible, _MAX_TABLE_UNITS)
    visible_bias = np.ascontiguousarray(draws.visible_bias[:, :table_unit_count])
    weights = np.ascontiguousarray(draws.weights[:, :table_unit_count])
    signs = [1, -1]
    signed_extremes = np.full((draw_count, 2), -np.inf)
    extreme_indices = np.zeros((draw_count, 2), dtype=np.int64)
    extreme_values, indices = np.empty_like(signed_extremes), np.empty_like(extreme_indices)
    with track_progress("Enumerating", 1 << (n_visible - table_unit_count)) as advance:
        for outer_pattern in range(1 << (n_visible - table_unit_count)):
            spins = 2.0 * unpack_bits(outer_pattern, n_visible - table_unit_count) - 1
            find_table_extremes(
                visible_bias,
                draws.hidden_bias + spins @ draws.weights[:, table_unit_count:],
                weights,
                extreme_values,
                indices,
            )
            signed_values = (
                extreme_values + (draws.visible_bias[:, table_unit_count:] @ spins)[:, None]
            ) * signs
            extreme_indices = np.where(
                signed_values > signed_extremes,
                indices + (outer_pattern << table_unit_count),
                extreme_indices,
            )
            signed_extremes = np.maximum(signed_extremes, signed_values)
            check_cancelled()
            advance()
    return signed_extremes * signs, unpack_bits(extreme_indices, n_visible)


def create_rbm_maximizers(rbm: RBMParameters, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the log weight and of its negative."""
    cost_seconds = estimate_visible_enumeration_seconds(*rbm.weights.shape)
    is_within_budget = cost_seconds <= max(seconds, 1e-3)
    if not is_within_budget or cost_seconds > 0.3:
        # Branching is often far quicker than a long enumeration, so it is tried first.
        rule, seconds = rbm.create_search_rule(), cost_seconds / 8 if is_within_budget else seconds
        maximizers = _create_mode_maximizer(rbm, rule, seconds), _create_anti_mode_maximizer(rbm, rule)
        if is_within_budget:
            run_solvers(list(maximizers), TimeBudget(seconds))
        if not is_within_budget or all(maximizer.solved for maximizer in maximizers):
            return maximizers
    extreme_values, states = enumerate_draws(RBMParameters(*(block[None] for block in rbm)))
    return (
        create_solved_maximization(extreme_values[0, 0], states[0, 0], "enumeration"),
        create_solved_maximization(-extreme_values[0, 1], states[0, 1], "enumeration"),
    )


def _propose_states(maximizer: MaximizationState, rbm: RBMParameters, sign: float, states: Array) -> float:
    return maximizer.update_incumbent(sign * compute_log_weight(*rbm, 2.0 * states - 1), states)


def _create_mode_maximizer(rbm: RBMParameters, rule: SiteRule, seconds: float) -> MaximizationState:
    maximizer = MaximizationState()
    propose = partial(_propose_states, maximizer, rbm, 1.0)

    def maximize_from(means: Array) -> None:
        propose((maximize_alternately(*rbm, means) > 0).astype(np.int64))

    n_visible, n_hidden = rbm.weights.shape
    maximize_from(np.zeros(n_hidden))
    max_abs_fields = np.abs(rbm.hidden_bias) + np.abs(rbm.weights).sum(axis=0)
    maximizer.update_upper_bound(
        np.abs(rbm.visible_bias).sum() + np.logaddexp(max_abs_fields, -max_abs_fields).sum(), "L1 bound"
    )
    annealer = Annealer(rule, np.full(n_visible, 2), 1.0, rbm.estimate_sweep_seconds())
    if n_visible <= _MAX_BRANCHING_UNITS:
        maximizer.solvers = [annealer.search(maximizer.witness, propose)]
    else:
        maximizer.solvers = [
            anneal_population(*rbm, lambda states: propose(annealer.optimize_locally(states)))
        ]
    if is_enumerable := estimate_hidden_enumeration_seconds(n_visible, n_hidden) <= max(seconds / 2, 5e-4):
        table = tabulate_max_given_hidden(*rbm)
        maximize_from(2.0 * unpack_bits(int(table.argmax()), n_hidden) - 1)
        max_log_weight = table.max()
        maximizer.update_upper_bound(
            max_log_weight + np.log(np.exp(table - max_log_weight).sum()), "enumeration of the hidden layer"
        )
        maximizer.solvers.append(_branch_on_hidden_table(maximizer, rbm, table, propose))
    maximizer.solvers.append(
        _run_semidefinite_bound(maximizer, rbm, maximize_from, is_required=not is_enumerable)
    )
    return maximizer


def _branch_on_hidden_table(
    maximizer: MaximizationState, rbm: RBMParameters, table: Array, propose: Callable[[Array], float]
) -> SolverSteps:
    n_visible, n_hidden = rbm.weights.shape
    max_retained_count = min(_MAX_RETAINED_HIDDEN_PATTERNS, len(table), max(16, 2**22 // n_visible))
    yield 1e-3 + 2e-8 * (len(table) + max_retained_count * n_visible)
    retained_indices = np.argpartition(table, -max_retained_count)[-max_retained_count:]
    retained_indices = retained_indices[table[retained_indices] > table.max() - 20]
    omitted_log_mass = logsumexp(np.append(np.delete(table, retained_indices), -np.inf))
    fields = rbm.visible_bias[:, None] + rbm.weights @ (2.0 * unpack_bits(retained_indices, n_hidden).T - 1)
    yield from maximize_mixture(maximizer, fields, table[retained_indices], omitted_log_mass, propose)


def _run_semidefinite_bound(
    maximizer: MaximizationState,
    rbm: RBMParameters,
    maximize_from: Callable[[Array], None],
    is_required: bool,
) -> SolverSteps:
    majoriser = Majoriser(*rbm)
    vectors, step_count, bound = None, 8, np.inf
    while step_count <= 512:
        yield 0.0 if is_required and vectors is None else majoriser.estimate_seconds(step_count)
        vectors = majoriser.optimize_vectors(vectors, step_count)
        previous_bound, bound = bound, majoriser.compute_upper_bound(vectors)
        maximizer.update_upper_bound(bound, "semidefinite bound")
        for means in majoriser.round_vectors(vectors):
            maximize_from(means)
        if (
            previous_bound - bound < 0.01 * (bound - maximizer.value)
            or majoriser.estimate_seconds(2 * step_count) > 1.5
        ):
            break
        step_count *= 4

    def relax_node(node: Array, warm_start: Array) -> tuple[float, int, Array]:
        free_indices = np.flatnonzero(node == 0)
        conditional_rbm, constant = rbm.condition_on(node)
        if len(free_indices) <= 10:
            extreme_values, states = enumerate_draws(
                RBMParameters(*(block[None] for block in conditional_rbm))
            )
            outcome = (node > 0).astype(np.int64)
            outcome[free_indices] = states[0, 0]
            maximizer.update_incumbent(constant + extreme_values[0, 0], outcome)
            return -np.inf, 0, warm_start
        majoriser, vectors = Majoriser(*conditional_rbm), warm_start.copy()
        vectors[free_indices] = majoriser.optimize_vectors(warm_start[free_indices], 20)
        branching_scores = (1.01 - np.abs(vectors[free_indices, 0])) * np.abs(conditional_rbm.weights).sum(
            axis=1
        )
        return (
            constant + majoriser.compute_upper_bound(vectors[free_indices]),
            free_indices[branching_scores.argmax()],
            vectors,
        )

    if len(rbm.visible_bias) <= _MAX_BRANCHING_UNITS:
        root = (maximizer.upper, np.zeros(len(rbm.visible_bias), dtype=np.int8), vectors)
        yield from run_branch_and_bound(maximizer, relax_node, [root], majoriser.estimate_seconds(20))


def _create_anti_mode_maximizer(rbm: RBMParameters, rule: SiteRule) -> MaximizationState:
    maximizer, n_visible = MaximizationState(), len(rbm.visible_bias)
    propose = partial(_propose_states, maximizer, rbm, -1.0)
    sweep_seconds = rbm.estimate_sweep_seconds()
    annealer = Annealer(rule, np.full(n_visible, 2), -1.0, sweep_seconds)
    root, root_point, gradient = np.zeros(n_visible, dtype=np.int8), np.zeros(n_visible), np.empty(n_visible)

    def descend_relaxation(sweep_count: int) -> None:
        maximizer.update_upper_bound(
            -bound_min_log_weight(*rbm, root, root_point, gradient, sweep_count, np.inf), "convex relaxation"
        )
        propose(annealer.optimize_locally(root_point > 0, 8))

    def relax_node(node: Array, warm_start: Array) -> tuple[float, int, Array]:
        point = warm_start.copy()
        bound = -bound_min_log_weight(*rbm, node, point, gradient, 40, -maximizer.threshold)
        if bound > maximizer.threshold:
            propose((point > 0).astype(np.int64))
        if node.all():
            return -np.inf, 0, point
        forced_mask = (node == 0) & (bound - 2 * np.abs(gradient) <= maximizer.threshold)
        node[forced_mask] = np.where(gradient[forced_mask] > 0, -1, 1)
        return (
            bound,
            int(np.where(node == 0, (1.001 - np.abs(point)) * squared_row_norms, -1.0).argmax()),
            point,
        )

    def tighten_bound() -> SolverSteps:
        for sweep_count in (40, 160, 640):
            if sweep_count * sweep_seconds < 1:
                yield sweep_count * sweep_seconds + 5e-5
                descend_relaxation(sweep_count)
        if n_visible <= _MAX_BRANCHING_UNITS or len(rbm.hidden_bias) <= 32:
            yield from run_branch_and_bound(
                maximizer, relax_node, [(maximizer.upper, root, root_point)], 2e-5 + 15 * sweep_seconds
            )

    squared_row_norms = np.square(rbm.weights).sum(axis=1)
    descend_relaxation(15)
    maximizer.solvers = [tighten_bound()]
    if n_visible <= _MAX_BRANCHING_UNITS:
        maximizer.solvers.append(annealer.search(maximizer.witness, propose, relative_temperature=0.2))
    else:
        maximizer.solvers.append(
            minimize_with_vertex_reward(*rbm, lambda states: propose(annealer.optimize_locally(states)))
        )
    return maximizer


def maximize_joint_log_weight(rbm: RBMParameters) -> MaximizationState:
    """Maximise the log weight of both layers by enumerating the smaller one."""
    is_transposed = len(rbm.visible_bias) < len(rbm.hidden_bias)
    visible_bias, hidden_bias, weights = (
        RBMParameters(rbm.hidden_bias, rbm.visible_bias, rbm.weights.T.copy()) if is_transposed else rbm
    )
    table = tabulate_max_given_hidden(visible_bias, hidden_bias, weights)
    smaller_layer_states = unpack_bits(int(table.argmax()), len(hidden_bias))
    layers = [visible_bias + weights @ (2.0 * smaller_layer_states - 1) > 0, smaller_layer_states]
    return create_solved_maximization(
        table.max(),
        np.concatenate(layers[::-1] if is_transposed else layers),
        "enumeration of the smaller layer",
    )
