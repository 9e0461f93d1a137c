"""Weighted mini-bucket elimination: an upper bound on log Z, or on the maximum log weight.

Hölder's inequality splits a bucket that is too large into mini-buckets whose weights sum to 1. The bound holds
for any such weights, and for any table added to one mini-bucket and subtracted from another. Optimising both
solves the dual of the convex hypertree problem, and every iterate is itself a bound.
"""

import math
from typing import Self

import numpy as np
from scipy import optimize

from ..._backend.jit import kernel
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import LimitError
from ...core.progress import track_progress
from ..distributions.factors import Factors, build_contiguous_factors
from ..exact.buckets import Cliques, build_cliques
from ..exact.elimination import BucketTree, Derivatives
from ..exact.ordering import build_site_graph, compute_bandwidth_order, compute_min_fill_order

MAX_MINI_BUCKET_ENTRIES = 2.0**28
_DEFAULT_MAX_ENTRIES = 2.0**18
_MAX_OPTIMIZATION_ENTRIES = 2.0**26
_BUCKET_OVERHEAD_ENTRIES = 40
_EVALUATIONS_PER_SCALING = 25
_MAX_ORDER_SEARCH_SITES = 20_000


class MiniBuckets:
    """The bound for one order and one split, with the best shifts and weights found so far."""

    def __init__(self, factors: Factors, cliques: Cliques) -> None:
        eliminated_sites = cliques.sites[cliques.starts[:-1]]
        is_group_start = np.append(True, eliminated_sites[1:] != eliminated_sites[:-1])
        self._group_starts, self._groups = np.flatnonzero(is_group_start), np.cumsum(is_group_start) - 1
        target_buckets = np.flatnonzero(~is_group_start)
        source_buckets, arities, scopes = _find_overlaps(
            cliques.starts, cliques.sites, target_buckets, self._group_starts[self._groups[target_buckets]]
        )
        shifts = build_contiguous_factors(factors.cardinalities, arities, scopes)
        destinations = np.insert(
            cliques.destinations, factors.n_factors, np.concatenate([target_buckets, source_buckets])
        )
        self.tree = BucketTree(
            factors.concatenate_factors(shifts).concatenate_factors(shifts),
            cliques._replace(destinations=destinations),
        )
        self.factors, self._n_shifts = factors, len(shifts.tables)
        self._shift_buckets = np.repeat([target_buckets, source_buckets], shifts.table_sizes, axis=1)
        self._shift_sizes = np.repeat(shifts.table_sizes, shifts.table_sizes)
        #: The shifts, then a logit for each mini-bucket's weight.
        self.parameters = np.zeros(self._n_shifts + len(eliminated_sites))

    @classmethod
    def from_factors(cls, factors: Factors, width: int | None) -> Self:
        """Return the order with the lowest bound after a short optimisation. The default width depends on size."""
        graph, n = build_site_graph(factors), factors.n_sites
        orders = [compute_bandwidth_order(graph)]
        if n <= _MAX_ORDER_SEARCH_SITES and graph.nnz < 64 * n:
            orders += [
                np.arange(n),
                *(compute_min_fill_order(graph, factors.cardinalities, k) for k in range(2)),
            ]
        width = (
            _select_default_width(factors, orders[0]) if width is None else validate_integer("width", width)
        )
        candidate_cliques = [
            build_cliques(factors, order, width + 1, MAX_MINI_BUCKET_ENTRIES) for order in orders
        ]
        candidates = [
            cls(factors, cliques) for cliques in candidate_cliques if cliques.entry_count < math.inf
        ]
        if not candidates:
            raise LimitError(
                f"Cliques of {width + 1} sites would hold over {MAX_MINI_BUCKET_ENTRIES:.2g} entries. Lower the width."
            )
        if len(candidates) == 1:
            return candidates[0]
        return min(
            candidates, key=lambda candidate: candidate.tighten_bound(candidate.max_evaluations // 12)[-1]
        )

    @property
    def is_split(self) -> bool:
        """Whether any bucket is split. If none is, the bound is exact."""
        return self._n_shifts > 0

    @property
    def max_evaluations(self) -> int:
        """The number of evaluations that take at most a few seconds, unless the model is very large."""
        return int(
            np.clip(
                _MAX_OPTIMIZATION_ENTRIES
                / (self.tree.entry_count + _BUCKET_OVERHEAD_ENTRIES * self.tree.n_buckets),
                8,
                200,
            )
        )

    def evaluate_bound(self, parameters: Array, temperature: float = 1.0) -> Derivatives:
        """Return the bound on ``T log sum exp(log weight / T)``, with its derivatives."""
        return self.tree.compute_derivatives(
            self._build_tables(parameters), temperature * self._compute_weights(parameters)
        )

    def decode_states(self, temperature: float = 0.0) -> tuple[float, Array]:
        """Return the bound at ``temperature``, and the outcome decoded from its messages."""
        return self.tree.decode_states(
            self._build_tables(self.parameters), temperature * self._compute_weights(self.parameters)
        )

    def tighten_bound(self, max_evaluations: int, temperature: float = 1.0) -> list[float]:
        """Improve `parameters` by L-BFGS. Return the best bound so far after each evaluation, the first included."""
        incumbent = self.evaluate_bound(self.parameters, temperature)
        n_shifts = self._n_shifts
        factor_entry_count = len(self.factors.tables)
        history = [incumbent.value]

        def compute_objective(step: Array, origin: Array, scales: Array) -> tuple[float, Array]:
            nonlocal incumbent
            if len(history) > max_evaluations:
                raise StopIteration
            parameters, evaluation = origin + scales * step, incumbent
            if step.any():
                evaluation = self.evaluate_bound(parameters, temperature)
                if evaluation.value < incumbent.value:
                    self.parameters, incumbent = parameters, evaluation
                history.append(incumbent.value)
            advance()
            parallel.check_cancelled()
            weights = self._compute_weights(parameters)
            log_weight_gradient = temperature * weights * evaluation.weight_gradient
            logit_gradient = (
                log_weight_gradient
                - weights * np.add.reduceat(log_weight_gradient, self._group_starts)[self._groups]
            )
            shifts = (
                evaluation.table_gradient[factor_entry_count : factor_entry_count + n_shifts]
                - evaluation.table_gradient[factor_entry_count + n_shifts :]
            )
            return evaluation.value, scales * np.concatenate([shifts, logit_gradient])

        with track_progress("Tightening the bound", max_evaluations) as advance:
            while self.is_split and len(history) <= max_evaluations:
                previous_bound, scales = incumbent.value, self._compute_scales(incumbent, temperature)
                options = {"maxfun": _EVALUATIONS_PER_SCALING, "ftol": 0, "gtol": 1e-7}
                try:
                    start, arguments = np.zeros(len(scales)), (self.parameters, scales)
                    optimize.minimize(
                        compute_objective, start, arguments, "L-BFGS-B", jac=True, options=options
                    )
                except StopIteration:
                    break
                if previous_bound - incumbent.value < 1e-6 * temperature:
                    break
        return history

    def _compute_scales(self, evaluation: Derivatives, temperature: float) -> Array:
        """Return the inverse square root of the bound's approximate curvature in each coordinate."""
        weights = self._compute_weights(self.parameters)
        marginals = (
            evaluation.table_gradient[len(self.factors.tables) :].reshape(2, -1) + 0.1 / self._shift_sizes
        )
        curvatures = (marginals / (weights[self._shift_buckets] + 0.02)).sum(axis=0) / temperature
        return np.concatenate([curvatures, 0.3 * temperature * (weights * (1 - weights) + 0.02)]) ** -0.5

    def _build_tables(self, parameters: Array) -> Array:
        return np.concatenate(
            [self.factors.tables, parameters[: self._n_shifts], -parameters[: self._n_shifts]]
        )

    def _compute_weights(self, parameters: Array) -> Array:
        odds = np.exp(np.clip(parameters[self._n_shifts :], -10, 10))
        return odds / np.add.reduceat(odds, self._group_starts)[self._groups]


def _select_default_width(factors: Factors, order: Array) -> int:
    for width in (12, 10, 8, 6, 5, 4, 3, 2):
        if (
            build_cliques(
                factors, order, width + 1, _DEFAULT_MAX_ENTRIES * (1 if width > 4 else 8)
            ).entry_count
            < math.inf
        ):
            return width
    return 1


@kernel
def _find_overlaps(
    starts: Array, sites: Array, target_buckets: Array, first_siblings: Array
) -> tuple[Array, Array, Array]:
    """Pair each of ``target_buckets`` with the earlier sibling of maximum overlap, and list the shared sites."""
    source_buckets = np.zeros_like(target_buckets)
    arities = np.zeros_like(target_buckets)
    scopes = np.empty_like(sites)
    site_buckets, scope_length = np.full(sites.max() + 1, -1), 0
    for i, bucket in enumerate(target_buckets):
        for axis in range(starts[bucket], starts[bucket + 1]):
            site_buckets[sites[axis]] = bucket
        for sibling in range(first_siblings[i], min(bucket, first_siblings[i] + 8)):
            overlap_size = 0
            for axis in range(starts[sibling], starts[sibling + 1]):
                overlap_size += site_buckets[sites[axis]] == bucket
            if overlap_size > arities[i]:
                source_buckets[i], arities[i] = sibling, overlap_size
        for axis in range(starts[source_buckets[i]], starts[source_buckets[i] + 1]):
            if site_buckets[sites[axis]] == bucket:
                scopes[scope_length] = sites[axis]
                scope_length += 1
    return source_buckets, arities, scopes[:scope_length]
