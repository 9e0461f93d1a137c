"""The loop series, which corrects the Bethe approximation of a binary pairwise model."""

import math

import numpy as np
from scipy import special

from ..._backend.jit import kernel
from ...core.arrays import Array, validate_integer
from ...core.errors import AccuracyError, InputError, LimitError
from ...core.quantity import Quantity
from ...families.base import Family
from ..exact.ordering import build_site_graph, compute_bandwidth_order
from .belief_propagation import propagate_beliefs
from .factor_graph import require_mrf
from .log_messages import compute_site_beliefs

MAX_SEARCH_STEPS = 5 * 10**7


def loop_series(distribution: Family, max_edges: int | None = None) -> Quantity:
    """Add to the Bethe log Z the terms of the generalised loops: edge sets in which no site has degree 1.

    Parameters
    ----------
    distribution
        An `Ising` distribution, or an `MRF` of pairwise factors on sites with two states.
    max_edges
        Keep only loops with at most this many edges. Terms have either sign, so a truncated series is not a bound.

    Returns
    -------
    Quantity
        Exact for the full series. ``bethe`` is the uncorrected value, and ``terms[k]`` and ``counts[k]`` are the
        sum and the number of the loops with k edges: log Z is ``bethe + log(sum(terms))``.
    """
    beliefs = propagate_beliefs(
        require_mrf(distribution, "The loop series"), iterations=20_000, tolerance=1e-13
    )
    message_passer, graph = beliefs.message_passer, beliefs.message_passer.graph
    if not graph.is_binary_pairwise:
        raise InputError("The loop series needs factors on at most two sites, with two states each.")
    if beliefs.residual > 1e-11:
        raise AccuracyError("The loop series needs a fixed point, and belief propagation did not reach one.")
    edges, n_sites = graph.scopes.reshape(-1, 2), len(graph.state_starts) - 1
    max_loop_size = (
        len(edges) if max_edges is None else min(validate_integer("max_edges", max_edges, 0), len(edges))
    )

    # Standardised spins keep the terms in range. Edges at a site with zero variance contribute nothing.
    log_beliefs = compute_site_beliefs(graph, message_passer.rho, message_passer.messages)
    state_starts = graph.state_starts[edges]
    log_odds = log_beliefs[state_starts + 1] - log_beliefs[state_starts]
    std_products = np.sqrt(special.expit(log_odds) * special.expit(-log_odds)).prod(axis=1)
    pair_marginals, active_mask = message_passer.compute_factor_marginals().reshape(-1, 4), std_products > 0
    correlations = (
        pair_marginals[:, 0] * pair_marginals[:, 3] - pair_marginals[:, 1] * pair_marginals[:, 2]
    )[active_mask] / std_products[active_mask]
    skewnesses = np.zeros(n_sites)
    skewnesses[edges[active_mask]] = -2 * np.sinh(log_odds[active_mask] / 2)

    # In this edge order each site's degree becomes final early, which prunes the search.
    site_ranks = np.argsort(compute_bandwidth_order(build_site_graph(graph.factors)))
    edge_order = np.lexsort(np.sort(site_ranks[edges[active_mask]], axis=1).T[::-1])
    terms, loop_counts, is_complete = _sum_loops(
        edges[active_mask][edge_order], correlations[edge_order], skewnesses, max_loop_size, MAX_SEARCH_STEPS
    )
    if not is_complete:
        raise LimitError(
            f"There are too many loops with up to {max_loop_size} edges to list in {MAX_SEARCH_STEPS:.0e} steps. "
            "Give a smaller max_edges, or use log_z(method='exact')."
        )
    if not terms.sum() > 0:
        raise AccuracyError(
            f"The loops with up to {max_loop_size} edges sum to {terms.sum():.3g}, which is not positive."
        )
    log_z = beliefs.log_z.value + math.log(terms.sum())
    details = {"bethe": beliefs.log_z.value, "terms": terms, "counts": loop_counts}
    if max_loop_size == len(edges):
        return Quantity.exactly(log_z, f"full loop series, {loop_counts[1:].sum()} loops", **details)
    return Quantity(
        log_z,
        method=f"loop series, {loop_counts[1:].sum()} loops of up to {max_loop_size} edges",
        details=details,
    )


@kernel
def _sum_loops(
    edges: Array, correlations: Array, skewnesses: Array, max_loop_size: int, max_steps: int
) -> tuple[Array, Array, bool]:
    n_sites, n_edges = len(skewnesses), len(edges)
    last_edges, degrees = np.full(n_sites, -1), np.zeros(n_sites, np.int64)
    for edge in range(n_edges):
        last_edges[edges[edge, 0]] = last_edges[edges[edge, 1]] = edge
    terms, loop_counts = np.zeros(max_loop_size + 1), np.zeros(max_loop_size + 1, np.int64)
    terms[0], loop_counts[0] = 1.0, 1
    edge_stack, loop_size, leaf_count, edge = np.empty(max_loop_size + 1, np.int64), 0, 0, 0
    visit_steps = np.full(n_sites, -1)
    for step in range(max_steps):
        # Include the edge now. Backtracking excludes it, unless that fixes a site's degree at 1.
        if edge < n_edges and 2 * (max_loop_size - loop_size) >= max(leaf_count, 1):
            edge_stack[loop_size], size_change = edge, 1
        elif loop_size == 0:
            return terms, loop_counts, True
        else:
            edge, size_change = edge_stack[loop_size - 1], -1
        loop_size += size_change
        has_final_leaf = False
        for endpoint in range(2):
            site = edges[edge, endpoint]
            leaf_count += int(degrees[site] + size_change == 1) - int(degrees[site] == 1)
            degrees[site] += size_change
            has_final_leaf = has_final_leaf or (last_edges[site] == edge and degrees[site] == 1)
        edge = n_edges if has_final_leaf else edge + 1
        if size_change == 1 and leaf_count == 0:
            term = 1.0
            for i in range(loop_size):
                term *= correlations[edge_stack[i]]
                for endpoint in range(2):
                    site = edges[edge_stack[i], endpoint]
                    if visit_steps[site] != step:
                        # The moments of a standardised spin follow m(d + 1) = skew m(d) + m(d - 1).
                        visit_steps[site], previous_moment, moment = step, 0.0, 1.0
                        for _ in range(degrees[site] - 2):
                            previous_moment, moment = moment, skewnesses[site] * moment + previous_moment
                        term *= moment
            terms[loop_size] += term
            loop_counts[loop_size] += 1
    return terms, loop_counts, False
