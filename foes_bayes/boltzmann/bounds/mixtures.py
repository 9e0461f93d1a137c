"""Bounds on log weights of the form log sum over k of exp(offsets[k] + x @ fields[:, k])."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from ...algorithms.optimization.branch_and_bound import run_branch_and_bound
from ...algorithms.optimization.maximization import MaximizationState, SolverSteps
from ...core.arrays import Array


def maximize_mixture(
    maximizer: MaximizationState,
    fields: Array,
    component_maxima: Array,
    omitted_log_mass: float,
    propose: Callable[[Array], float],
) -> SolverSteps:
    """Maximise by branch and bound, bounding the sum of components by the sum of their ``component_maxima``.

    ``omitted_log_mass`` is the log of that sum over the components that are omitted for their low weight.
    """
    shift = component_maxima.max()
    masses, omitted_mass = np.exp(component_maxima - shift), np.exp(omitted_log_mass - shift)
    # The fraction of each component's mass that remains when a spin is fixed at -1, or at +1.
    factors = np.exp(np.minimum(0.0, np.stack([-2 * fields, 2 * fields], axis=1)))

    def relax_node(node: Array, _: None) -> tuple[float, int, None]:
        fixed_indices, free_indices = np.flatnonzero(node), np.flatnonzero(node == 0)
        states = (node > 0).astype(np.int64)
        if len(free_indices) == 0:
            propose(states)
            return -np.inf, 0, None
        remaining_masses = masses * factors[fixed_indices, states[fixed_indices]].prod(axis=0)
        child_bounds = shift + np.log(factors[free_indices] @ remaining_masses + (omitted_mass + 1e-300))
        states[free_indices] = child_bounds.argmax(axis=1)
        propose(states)
        max_child_bounds, min_child_bounds = child_bounds.max(axis=1), child_bounds.min(axis=1)
        forced_indices = free_indices[min_child_bounds <= maximizer.threshold]
        node[forced_indices] = 2 * states[forced_indices] - 1
        return (
            max_child_bounds.min(),
            free_indices[
                np.where(node[free_indices] == 0, max_child_bounds + 0.1 * min_child_bounds, np.inf).argmin()
            ],
            None,
        )

    root = (np.inf, np.zeros(len(fields), dtype=np.int8), None)
    yield from run_branch_and_bound(
        maximizer, relax_node, [root], 7e-5 + 2e-9 * fields.size + 3e-8 * len(fields)
    )


def minimize_mixture(
    maximizer: MaximizationState, offsets: Array, fields: Array, propose: Callable[[Array], float]
) -> SolverSteps:
    """Maximise the negated log weight, which lies below each of its tangent planes on the solid cube."""

    def compute_value_and_gradient(x: Array) -> tuple[float, Array]:
        log_terms = offsets + x @ fields
        component_weights = np.exp(log_terms - log_terms.max())
        return log_terms.max() + np.log(
            component_weights.sum()
        ), fields @ component_weights / component_weights.sum()

    def relax_node(node: Array, warm_start: Array) -> tuple[float, int, Array]:
        free_mask = node == 0
        if not free_mask.any():
            propose((node > 0).astype(np.int64))
            return -np.inf, 0, warm_start
        box_bounds = np.column_stack([node - free_mask, node + free_mask])
        start = np.where(free_mask, warm_start, node)
        x = minimize(
            compute_value_and_gradient,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=box_bounds,
            options={"maxfun": 40},
        ).x
        value, gradient = compute_value_and_gradient(x)
        propose((x > 0).astype(np.int64))
        bound = (np.abs(gradient) + gradient * x)[free_mask].sum() - value
        forced_mask = free_mask & (bound - 2 * np.abs(gradient) <= maximizer.threshold)
        node[forced_mask] = np.where(gradient[forced_mask] > 0, -1, 1)
        return bound, int(np.where(node == 0, np.abs(x), np.inf).argmin()), x

    node = np.zeros(len(fields), dtype=np.int8)
    bound, _, warm_start = relax_node(node, np.zeros(len(fields)))
    maximizer.update_upper_bound(max(bound, maximizer.value), "convex relaxation")
    root = (bound, node, warm_start)
    yield from run_branch_and_bound(
        maximizer, relax_node, [root], 1.5e-3 + 3e-8 * fields.size + 3e-7 * len(offsets)
    )
