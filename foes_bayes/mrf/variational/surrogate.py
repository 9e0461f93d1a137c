"""Rows of a Potts model under the Bethe or tree-reweighted log Z. See `mrf.exact.potts_rows` for the arguments."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ..exact.potts_elimination import build_potts_tables, compute_equality_probabilities
from ..exact.potts_rows import (
    ENDPOINTS,
    NEIGHBOUR_STARTS,
    NORMALISER_ARRAYS,
    compute_row_terms,
    get_packed_array,
)
from .factor_graph import FactorGraph
from .log_messages import run_log_sweeps, summarise_messages
from .pair_messages import is_linear_domain_safe, run_binary_sweeps, run_pairwise_sweeps

CONVERGENCE_TOLERANCE = 1e-6
# Undamped, then damped. Messages never start from the last call's, so that log Z is a function of the parameters alone.
MAX_SWEEPS_BY_STAGE = 100, 900


def get_surrogate_arrays(graph: FactorGraph, rho: Array) -> list[Array]:
    """Return the arrays that a structure needs beyond the graph's. ``rho`` is bit-cast to int64."""
    return [graph.slots, rho.view(np.int64)]


@kernel
def _compute_surrogate_log_z(unary: Array, couplings: Array, structure: Array) -> tuple[float, Array, Array]:
    (n_sites, n_states), n_edges = unary.shape, len(couplings)
    tables = build_potts_tables(unary, couplings)
    graph = FactorGraph(
        np.arange(n_sites + 1) * n_states,
        tables[: n_sites * n_states],
        0.0,
        np.arange(n_edges + 1) * 2,
        get_packed_array(structure, ENDPOINTS),
        np.arange(n_edges) * n_states * n_states,
        tables[n_sites * n_states :],
        get_packed_array(structure, NEIGHBOUR_STARTS),
        get_packed_array(structure, NORMALISER_ARRAYS),
        np.arange(2 * n_edges) // 2,
        np.arange(2 * n_edges + 1) * n_states,
    )
    rho = get_packed_array(structure, NORMALISER_ARRAYS + 1).view(np.float64)
    site_order = np.arange(n_sites)
    factor_marginals = np.empty(n_edges * n_states * n_states)
    is_linear_safe = is_linear_domain_safe(graph, rho)
    max_objective = -np.inf
    best_site_marginals = np.zeros(n_sites * n_states)
    agreement_probabilities = np.zeros(n_edges)
    for initial_bias in (0.0, 1.0):
        messages, sweep_count, residual = np.zeros(2 * n_edges * n_states), 0, np.inf
        for slot in range(2 * n_edges):
            messages[slot * n_states] = initial_bias
        for stage, max_sweeps in enumerate(MAX_SWEEPS_BY_STAGE):
            if residual < CONVERGENCE_TOLERANCE:
                break
            if not is_linear_safe:
                sweep_count, residual = run_log_sweeps(
                    graph, rho, site_order, messages, max_sweeps, CONVERGENCE_TOLERANCE, stage / 2
                )
            elif n_states == 2:
                sweep_count, residual = run_binary_sweeps(
                    graph, rho, site_order, messages, max_sweeps, CONVERGENCE_TOLERANCE, stage / 2
                )
            else:
                sweep_count, residual = run_pairwise_sweeps(
                    graph, rho, site_order, messages, max_sweeps, CONVERGENCE_TOLERANCE, stage / 2
                )
        objective, _, site_marginals, _ = summarise_messages(graph, rho, messages, factor_marginals)
        if objective > max_objective:
            max_objective = objective
            best_site_marginals = site_marginals
            agreement_probabilities = compute_equality_probabilities(factor_marginals, n_states)
        # With no fields the uniform start is a fixed point already, but Bethe's maximum may be an ordered one.
        if sweep_count > 1 or rho.min() < 1:
            break
    return max_objective, best_site_marginals.reshape(unary.shape), agreement_probabilities


@kernel
def compute_surrogate_terms(
    unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return `compute_row_terms`."""
    return compute_row_terms(_compute_surrogate_log_z, unary, couplings, structure, rows, counts)
