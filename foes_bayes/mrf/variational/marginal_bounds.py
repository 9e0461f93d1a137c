"""Proved intervals for the marginals of a model with cycles."""

from typing import NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError
from ...core.quantity import Quantity
from ...core.segments import concatenate_ranges
from ...families.base import Family
from ...families.marginals import Marginals
from .belief_propagation import propagate_beliefs
from .factor_graph import FactorGraph, require_mrf
from .hypertree import compute_hypertree_bound
from .log_messages import compute_site_beliefs
from .reparameterisation import build_forest_junction_tree
from .spanning_forests import find_max_weight_forest, generate_covering_forests, get_forest_factors

MAX_OPERATION_COUNT = 2**26


class MarginalBounds(NamedTuple):
    """Proved bounds on every site's probabilities, and belief propagation's estimate, indexed by site."""

    lower: Marginals
    upper: Marginals
    estimate: Marginals


def marginal_bounds(
    distribution: Family, log_z_upper: Quantity | float | None = None, *, trees: int = 4
) -> MarginalBounds:
    """Bound each marginal by Jensen's inequality on spanning trees of the reparameterised model.

    The intervals hold whether or not belief propagation converged. They widen exponentially with the slack in
    the bound on log Z and with the number of cycles, so they are uninformative on large graphs.

    Parameters
    ----------
    distribution
        An `MRF` or an `Ising` distribution.
    log_z_upper
        A proved upper bound on log Z: a number, or a result of `log_z`. By default the hypertree bound.
    trees
        The number of spanning trees whose intervals are intersected.
    """
    mrf = require_mrf(distribution, "Bounding marginals")
    factors = mrf.free_factors
    if (
        validate_integer("trees", trees) * int(factors.table_sizes.sum()) * factors.n_sites
        > MAX_OPERATION_COUNT
    ):
        raise LimitError(f"{mrf!r} is too large for informative marginal bounds. Use marginals().")
    log_z_bound = compute_hypertree_bound(mrf) if log_z_upper is None else log_z_upper
    if not np.isfinite(
        max_log_z := log_z_bound.upper if isinstance(log_z_bound, Quantity) else float(log_z_bound)
    ):
        raise InputError(f"log_z_upper must hold a finite upper bound, which {log_z_bound!r} does not.")
    beliefs = propagate_beliefs(mrf)
    graph, messages = beliefs.message_passer.graph, beliefs.message_passer.messages
    graph = _absorb_messages(
        graph, messages, compute_site_beliefs(graph, beliefs.message_passer.rho, messages)
    )
    forests = [
        find_max_weight_forest(graph, beliefs.summary.mutual_information),
        *generate_covering_forests(graph, trees),
    ][:trees]
    lower_bounds = np.exp(
        np.max(
            [_bound_log_masses(graph, get_forest_factors(graph, parent_mask)) for parent_mask in forests],
            axis=0,
        )
        - max_log_z
    )
    lower_bound_sums = np.repeat(
        np.add.reduceat(lower_bounds, graph.state_starts[:-1]), factors.cardinalities
    )
    if lower_bound_sums.max() > 1 + 1e-6:
        raise InputError(
            f"{max_log_z:g} is no upper bound: log Z is at least {max_log_z + np.log(lower_bound_sums.max()):g}."
        )
    lower_marginals, upper_marginals = (
        Marginals(
            mrf.with_observed_marginals(np.clip(bounds, 0, 1)), mrf.cardinalities, f"proved {side} bounds"
        )
        for side, bounds in (("lower", lower_bounds), ("upper", 1 - (lower_bound_sums - lower_bounds)))
    )
    return MarginalBounds(lower_marginals, upper_marginals, beliefs.marginals)


def _absorb_messages(graph: FactorGraph, messages: Array, beliefs: Array) -> FactorGraph:
    """Move each message from its factor to its site, which preserves the distribution."""
    factors = graph.factors.copy_shared_tables()
    for slot, factor in enumerate(graph.owners):
        message = messages[graph.message_starts[slot] : graph.message_starts[slot + 1]]
        np.moveaxis(factors.get_table(factor), slot - graph.scope_starts[factor], -1)[...] -= np.nan_to_num(
            message, neginf=0
        )
    return graph._replace(unary=beliefs, table_starts=factors.table_starts, tables=factors.tables)


def _bound_log_masses(graph: FactorGraph, forest_factors: Array) -> Array:
    """Bound from below the log of the total weight of the outcomes with each state at each site."""
    tree, factors = build_forest_junction_tree(graph, forest_factors), graph.factors
    unconditional, residual = tree.compute_derivatives(tree.factors.tables), np.zeros(len(graph.unary))
    for factor in np.setdiff1d(np.arange(factors.n_factors), forest_factors).tolist():
        scope, table = factors.get_scope(factor), factors.get_table(factor)
        state_indices = concatenate_ranges(graph.state_starts[scope], factors.cardinalities[scope])
        for states in np.ndindex(table.shape):
            tables, clamped_indices = tree.factors.tables.copy(), graph.state_starts[scope] + states
            tables[state_indices] = -np.inf
            tables[clamped_indices] = graph.unary[clamped_indices]
            if tree.eliminate_sites(tables)[0] > -np.inf:
                conditional = tree.compute_derivatives(tables)
                support_mask = conditional.site_marginals > 0
                probability = max(np.exp(conditional.value - unconditional.value), 1e-300)
                residual[support_mask] += (
                    table[states] * probability * conditional.site_marginals[support_mask]
                )
        parallel.check_cancelled()
    log_masses, support_mask = np.full(len(residual), -np.inf), unconditional.site_marginals > 1e-200
    log_masses[support_mask] = (
        np.log(unconditional.site_marginals[support_mask])
        + residual[support_mask] / unconditional.site_marginals[support_mask]
    )
    return graph.constant + unconditional.value + log_masses
