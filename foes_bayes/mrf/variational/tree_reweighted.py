"""The tree-reweighted upper bound on log Z, with its weights optimised by Frank-Wolfe."""

import numpy as np

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...core.progress import track_progress
from ...core.quantity import Quantity
from ...families.marginals import Marginals
from ..distributions.mrf import MRF
from .belief_propagation import propagate_beliefs
from .factor_graph import FactorGraph, build_factor_graph
from .log_messages import compute_forest_bound
from .message_passing import MessagePasser
from .spanning_forests import find_max_weight_forest, generate_covering_forests, is_forest

_TIME_BUDGET_NS = 1e10
_SWEEPS_PER_STEP = 60
_CONVERGENCE_TOLERANCE = 1e-8


def build_uniform_forest_mixture(graph: FactorGraph, min_forest_count: int = 16) -> Array:
    """Return each slot's probability of being a parent, in a mixture of forests that covers factors evenly."""
    parent_counts, forest_count = np.zeros(len(graph.scopes)), 0
    for parent_mask in generate_covering_forests(graph, min_forest_count):
        parent_counts += parent_mask
        forest_count += 1
    return parent_counts / forest_count


def compute_appearance_probabilities(graph: FactorGraph, parent_probabilities: Array) -> Array:
    """Return rho, each factor's probability of being in a forest of the mixture."""
    return np.add.reduceat(parent_probabilities, graph.scope_starts[:-1])


def compute_reweighted_bound(mrf: MRF, steps: int | None = None, iterations: int | None = None) -> Quantity:
    """Return the minimum bound over ``steps`` weight updates followed by ``iterations`` sweeps."""
    graph = build_factor_graph(mrf.free_factors)
    if is_forest(graph):
        beliefs = propagate_beliefs(mrf)
        details = {"marginals": beliefs.marginals, "converged": True, "history": [beliefs.log_z.value]}
        return Quantity.exactly(beliefs.log_z.value, "tree-reweighted on a tree", **details)
    message_passer = MessagePasser(graph)
    sweep_budget = _TIME_BUDGET_NS / message_passer.sweep_cost_ns
    if steps is None:
        steps = int(np.clip(sweep_budget / _SWEEPS_PER_STEP, 0, 100))
    if iterations is None:
        iterations = int(np.clip(sweep_budget / 4, 60, 3000))
    steps, iterations = validate_integer("steps", steps, 0), validate_integer("iterations", iterations)

    parent_probabilities, history = build_uniform_forest_mixture(graph, 16 if sweep_budget > 500 else 4), []

    def update_bound(max_sweeps: int) -> bool:
        message_passer.rho = compute_appearance_probabilities(graph, parent_probabilities)
        converged = message_passer.run_sweeps(max_sweeps, _CONVERGENCE_TOLERANCE, 0.25)
        history.append(
            compute_forest_bound(graph, message_passer.rho, parent_probabilities, message_passer.messages)
        )
        return converged

    with track_progress("Reweighting", steps + 1) as advance:
        for step in range(steps):
            update_bound(min(iterations, _SWEEPS_PER_STEP))
            # The bound's derivative in a factor's weight is minus its mutual information.
            target_forest = find_max_weight_forest(graph, message_passer.compute_summary().mutual_information)
            parent_probabilities += (target_forest - parent_probabilities) * 2 / (step + 6)
            advance()
        converged = update_bound(iterations)
    site_marginals = mrf.with_observed_marginals(message_passer.compute_summary().site_marginals)
    method = f"tree-reweighted upper bound, {steps} Frank-Wolfe steps"
    if not np.isfinite(upper_bound := min(history)):
        raise InputError(
            "The potentials are too large for the tree-reweighted bound. Use method='hypertree'."
        )
    details = {
        "marginals": Marginals(
            site_marginals, mrf.cardinalities, "tree-reweighted pseudomarginals", converged=converged
        ),
        "converged": converged,
        "history": history,
        "weights": message_passer.rho,
    }
    return Quantity(upper_bound, upper=upper_bound, method=method, details=details)
