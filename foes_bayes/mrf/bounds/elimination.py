"""The maximum log weight of a sparse MRF: exact by elimination, or bounded by cluster and mini-bucket elimination."""

from collections.abc import Callable

import numpy as np

from ..._backend.jit import kernel
from ...algorithms.optimization.maximization import MaximizationState, SolverSteps
from ...core.arrays import Array
from ..distributions.factors import Factors
from ..distributions.mrf import MRF
from ..exact.buckets import build_cliques
from ..exact.elimination import plan_elimination
from ..exact.ordering import build_site_graph, compute_bandwidth_order
from .mini_buckets import MiniBuckets

_SECONDS_PER_ENTRY = 5e-9
# The mini-bucket bound is not smooth at temperature 0, so it is optimised at decreasing temperatures, in
# units of the table entries' standard deviation.
_TEMPERATURES = (0.3, 0.1, 0.03, 0.01)


def maximize_by_elimination(
    maximization: MaximizationState, mrf: MRF, propose: Callable[[Array], float], seconds: float
) -> None:
    """Compute the exact maximum if it fits in ``seconds``, and otherwise append solvers that bound it."""
    max_entries = max(seconds / 2 / _SECONDS_PER_ENTRY, 2**16 + 16 * mrf.n_factors)
    if (elimination := plan_elimination(mrf, max_entries)) is not None:
        propose(elimination.find_maximum()[1])
        maximization.update_upper_bound(maximization.value, "elimination")
    else:
        maximization.solvers += [
            _bound_by_clusters(maximization, mrf, propose, max_entries),
            _bound_by_mini_buckets(maximization, mrf, propose, max_entries),
        ]


def compute_factor_maxima(factors: Factors) -> Array:
    """Return the maximum entry of each factor."""
    # A table that many factors share is read once.
    _, first_indices, table_indices = np.unique(factors.table_starts, return_index=True, return_inverse=True)
    distinct_factors = factors.select_factors(first_indices).copy_shared_tables()
    return np.maximum.reduceat(distinct_factors.tables, distinct_factors.table_starts)[table_indices]


def _bound_by_clusters(
    maximization: MaximizationState, mrf: MRF, propose: Callable[[Array], float], max_entries: float
) -> SolverSteps:
    """Maximize clusters of increasing size exactly, and bound each factor between clusters by its maximum."""
    factors, cluster_size, entry_count = mrf.free_factors, 12, 0.0
    while cluster_size < mrf.n_sites:
        yield 1e-3 + 2e-6 * factors.n_factors + 10 * entry_count * _SECONDS_PER_ENTRY
        graph = build_site_graph(factors)
        labels = _grow_clusters(graph.indptr, graph.indices, compute_bandwidth_order(graph), cluster_size)[
            factors.scopes
        ]
        is_other_cluster = labels != labels[factors.scope_starts[factors.factor_indices]]
        is_cut = np.bincount(factors.factor_indices, is_other_cluster, factors.n_factors) > 0
        if (
            elimination := plan_elimination(
                MRF.from_factors(factors.select_factors(np.flatnonzero(~is_cut))), max_entries
            )
        ) is None:
            return
        value, states = elimination.find_maximum()
        propose(mrf.with_observed_states(states))
        maximization.update_upper_bound(
            value + compute_factor_maxima(factors)[is_cut].sum(), "elimination of clusters"
        )
        cluster_size, entry_count = int(2.5 * cluster_size), elimination.entry_count


@kernel
def _grow_clusters(starts: Array, neighbours: Array, seeds: Array, cluster_size: int) -> Array:
    labels, queue = np.full(len(seeds), -1), np.empty(cluster_size, dtype=np.int64)
    for seed in seeds:
        if labels[seed] >= 0:
            continue
        labels[seed], queue[0], queue_head, queue_length = seed, seed, 0, 1
        while queue_head < queue_length < cluster_size:
            for k in range(starts[queue[queue_head]], starts[queue[queue_head] + 1]):
                if labels[neighbours[k]] < 0 and queue_length < cluster_size:
                    labels[neighbours[k]], queue[queue_length] = seed, neighbours[k]
                    queue_length += 1
            queue_head += 1
    return labels


def _bound_by_mini_buckets(
    maximization: MaximizationState, mrf: MRF, propose: Callable[[Array], float], max_entries: float
) -> SolverSteps:
    factors = mrf.free_factors
    yield 1e-3 + 1e-6 * factors.n_factors
    order = compute_bandwidth_order(build_site_graph(factors))
    table_std = float(np.std(factors.tables[np.isfinite(factors.tables)])) or 1.0
    for width in (2, 5, 8, 12, 16):
        cliques = build_cliques(factors, order, width + 1, min(max_entries / 16, 2.0**24))
        if cliques.entry_count == np.inf:
            return
        buckets = MiniBuckets(factors, cliques)
        evaluation_seconds = 3e-4 + 2e-8 * cliques.entry_count + 1.5e-6 * factors.n_factors
        evaluation_count = int(np.clip(0.1 / evaluation_seconds, 3, 40))
        for temperature in _TEMPERATURES:
            yield (evaluation_count + 1) * evaluation_seconds
            buckets.tighten_bound(evaluation_count, table_std * temperature)
            bound, states = buckets.decode_states()
            propose(mrf.with_observed_states(states))
            maximization.update_upper_bound(bound, "mini-bucket elimination")
