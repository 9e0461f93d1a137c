"""Spanning forests of a factor graph."""

from collections.abc import Iterator

import numpy as np

from ..._backend.jit import kernel
from ...core import parallel
from ...core.arrays import Array
from ..mcmc.smc_kernels import find_root
from .factor_graph import FactorGraph


def find_max_weight_forest(graph: FactorGraph, weights: Array) -> Array:
    """Add factors by descending weight unless they close a cycle (Kruskal, 1956); optimal if pairwise.

    Returns a flag per slot: whether its factor is in the forest, with that slot's site as its parent.
    """
    return _build_forest(graph, np.argsort(-weights, kind="stable"))


def get_forest_factors(graph: FactorGraph, parent_mask: Array) -> Array:
    """Return the indices of the factors in a forest."""
    return graph.owners[parent_mask]


def is_forest(graph: FactorGraph) -> bool:
    """Return whether the graph is acyclic."""
    n_factors = len(graph.table_starts)
    return (
        len(graph.scopes) - n_factors < len(graph.state_starts)
        and _build_forest(graph, np.arange(n_factors)).sum() == n_factors
    )


def generate_covering_forests(graph: FactorGraph, min_forest_count: int = 1) -> Iterator[Array]:
    """Yield forests that prefer the factors used least so far, until each has been used."""
    rng, use_counts = np.random.default_rng(0), np.zeros(len(graph.table_starts), dtype=np.int32)
    factor_order, forest_count = rng.permutation(len(use_counts)), 0
    while forest_count < min_forest_count or not use_counts.all():
        factor_order = rng.permutation(factor_order) if forest_count < min_forest_count else factor_order
        ranks = np.minimum(use_counts[factor_order], 255).astype(
            np.uint8
        )  # small integers sort in linear time
        parent_mask = _build_forest(graph, factor_order[np.argsort(ranks, kind="stable")])
        use_counts[get_forest_factors(graph, parent_mask)] += 1
        forest_count += 1
        parallel.check_cancelled()
        yield parent_mask


@kernel
def _build_forest(graph: FactorGraph, candidates: Array) -> Array:
    n_sites = len(graph.state_starts) - 1
    parents = np.arange(n_sites)
    last_factors = np.full(n_sites, -1)
    pending_mask = np.zeros(len(candidates), np.bool_)
    component_count = n_sites
    for factor in candidates:
        if component_count == 1:
            break
        pending_mask[factor] = True
        for slot in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
            component = find_root(parents, graph.scopes[slot])
            pending_mask[factor] = pending_mask[factor] and last_factors[component] != factor
            last_factors[component] = factor
        if pending_mask[factor]:
            for slot in range(graph.scope_starts[factor] + 1, graph.scope_starts[factor + 1]):
                parents[find_root(parents, graph.scopes[slot])] = find_root(parents, graph.scopes[slot - 1])
                component_count -= 1
    parent_mask, stack = np.zeros(len(graph.scopes), np.bool_), last_factors
    for root_site in range(n_sites):
        stack[0], stack_size = root_site, int(parents[root_site] == root_site)
        while stack_size:
            stack_size -= 1
            site = stack[stack_size]
            for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
                factor = graph.owners[graph.slots[incidence_index]]
                if pending_mask[factor]:
                    pending_mask[factor], parent_mask[graph.slots[incidence_index]] = False, True
                    for slot in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
                        if graph.scopes[slot] != site:
                            stack[stack_size] = graph.scopes[slot]
                            stack_size += 1
    return parent_mask
