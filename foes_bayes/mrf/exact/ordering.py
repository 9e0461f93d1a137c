"""Orders in which to eliminate the sites of a Markov random field."""

import heapq

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..._backend.jit import kernel
from ...core.arrays import Array
from ..distributions.factors import Factors

# A table over more neighbours than this cannot fit in memory, so their fill-in is not computed.
_MAX_FILL_DEGREE = 32


def build_site_graph(factors: Factors) -> sparse.csr_array:
    """Return the graph that joins sites which share a factor. Its diagonal is unspecified."""
    incidence = sparse.csr_array(
        (np.ones(len(factors.scopes), dtype=bool), factors.scopes, factors.scope_starts),
        shape=(factors.n_factors, factors.n_sites),
    )
    return sparse.csr_array(incidence.T @ incidence)


def compute_bandwidth_order(graph: sparse.csr_array) -> Array:
    """Return the reverse Cuthill-McKee order, which suits lattices and eliminates leaves first on trees."""
    return csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)


def compute_min_fill_order(graph: sparse.csr_array, cardinalities: Array, attempt: int) -> Array:
    """Order the sites greedily by the edges that each elimination adds. Later attempts are noisier."""
    log2_cardinalities = np.log2(np.maximum(cardinalities, 2))
    noise = np.random.default_rng(attempt).random(len(log2_cardinalities)) * (0.01 if attempt < 2 else 2.0)
    return _order_by_min_fill(
        graph.indptr.astype(np.int64), graph.indices.astype(np.int64), log2_cardinalities, noise
    )


@kernel
def _order_by_min_fill(indptr: Array, indices: Array, log2_cardinalities: Array, noise: Array) -> Array:
    n = len(log2_cardinalities)
    edge_keys = {-1}
    adjacency_lists = [
        [indices[k] for k in range(indptr[i], indptr[i + 1]) if indices[k] != i] for i in range(n)
    ]
    degrees, fill_scores, is_eliminated = np.zeros(n, np.int64), np.zeros(n), np.zeros(n, np.bool_)
    for i in range(n):
        degrees[i] = len(adjacency_lists[i])
        for j in adjacency_lists[i]:
            edge_keys.add(min(i, j) * n + max(i, j))
    heap = [(np.inf, -1)]
    stale_sites, order, last_stale_step = list(range(n)), np.empty(n, np.int64), np.full(n, -1)
    for step in range(n):
        for i in stale_sites:
            fill_scores[i] = 1e9 + degrees[i]
            if degrees[i] <= _MAX_FILL_DEGREE:
                active_neighbours = adjacency_lists[i] = [
                    j for j in adjacency_lists[i] if not is_eliminated[j]
                ]
                fill_scores[i] = noise[i]
                for a in active_neighbours:
                    fill_scores[i] += 0.01 * log2_cardinalities[a]
                    for b in active_neighbours:
                        if a < b and a * n + b not in edge_keys:
                            fill_scores[i] += (log2_cardinalities[a] + log2_cardinalities[b]) / 2
            heapq.heappush(heap, (fill_scores[i], i))
        heap_score, site = heapq.heappop(heap)
        while is_eliminated[site] or heap_score != fill_scores[site]:
            heap_score, site = heapq.heappop(heap)
        order[step], is_eliminated[site] = site, True
        active_neighbours = [j for j in adjacency_lists[site] if not is_eliminated[j]]
        stale_sites = active_neighbours.copy()
        for a in active_neighbours:
            degrees[a] -= 1
            last_stale_step[a] = step
        if len(active_neighbours) > _MAX_FILL_DEGREE:
            continue
        for a in active_neighbours:
            for b in active_neighbours:
                if a < b and a * n + b not in edge_keys:
                    # The new edge lowers the fill of the sites that are next to both of its ends.
                    low_degree_site, high_degree_site = (a, b) if degrees[a] < degrees[b] else (b, a)
                    for c in adjacency_lists[low_degree_site]:
                        if (
                            last_stale_step[c] != step
                            and not is_eliminated[c]
                            and min(c, high_degree_site) * n + max(c, high_degree_site) in edge_keys
                        ):
                            last_stale_step[c] = step
                            stale_sites.append(c)
                    edge_keys.add(a * n + b)
                    adjacency_lists[a].append(b)
                    adjacency_lists[b].append(a)
                    degrees[a] += 1
                    degrees[b] += 1
    return order
