"""Exact inference by elimination on a junction tree: linear in the number of sites, exponential in width."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csgraph

from ...algorithms.exact.solver import DEFAULT_MEMORY_BYTES
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import InputError, LimitError
from ...core.progress import track_progress
from ...core.segments import compute_offsets
from ...families.base import Family
from ..distributions.conversions import convert_to_mrf
from ..distributions.factors import Factors
from ..distributions.mrf import MRF
from .bucket_passes import exponentiate_tables, run_downward_pass, run_upward_pass
from .bucket_sampling import assign_states
from .buckets import Cliques, EliminationPlan, build_cliques, build_elimination_plan
from .ordering import build_site_graph, compute_bandwidth_order, compute_min_fill_order

MAX_ELIMINATION_ENTRIES = 2.0**34
ZERO_WEIGHT_MESSAGE = "Every outcome has weight zero: the factors, or the evidence, contradict each other."
ALTERNATIVE_METHODS_HINT = (
    "Use method='hypertree' or 'trw' for an upper bound, 'mean_field' for a lower one, or 'bethe'."
)

_ENTRIES_PER_CHUNK = 2**25
_PROBE_SITE_COUNT = 3000
# The cost per site of one min-fill ordering, in table entries.
_ORDERING_ENTRIES_PER_SITE = 5000
_MAX_ORDERING_ATTEMPTS = 30


class Derivatives(NamedTuple):
    """A value, its gradient in the log tables, the concatenated site marginals, and its gradient in weights."""

    value: float
    table_gradient: Array
    site_marginals: Array
    weight_gradient: Array


class BucketTree:
    """A plan for a fixed structure, which can be run on any tables of that structure."""

    def __init__(self, factors: Factors, cliques: Cliques, max_bytes: float = DEFAULT_MEMORY_BYTES) -> None:
        self.factors = factors
        self.max_bytes = max_bytes
        self.width = cliques.width
        self.entry_count = cliques.entry_count
        self.plan: EliminationPlan = build_elimination_plan(factors, cliques)
        self.n_buckets = len(cliques.starts) - 1
        self.belief_starts = compute_offsets(np.append(factors.cardinalities, 1))
        bucket_costs = self.plan.sizes[factors.n_factors :] * self.plan.lengths[cliques.starts[:-1]] + 200
        chunk_starts = np.flatnonzero(np.diff(np.cumsum(bucket_costs) // _ENTRIES_PER_CHUNK)) + 1
        self._chunks = list(itertools.pairwise([0, *chunk_starts.tolist(), self.n_buckets]))

    def compute_required_bytes(self, store_messages: bool) -> int:
        """Return the memory for log Z alone, or with every message kept for marginals, draws or a maximum."""
        return 8 * int(self.plan.reused_offsets[-1] + store_messages * self.plan.stored_offsets[-1])

    def validate_memory(self, store_messages: bool) -> None:
        """Raise `LimitError` if the required memory exceeds `max_bytes`."""
        if (required_bytes := self.compute_required_bytes(store_messages)) > self.max_bytes:
            raise LimitError(
                f"Elimination at width {self.width} needs {required_bytes / 2**30:.3g} GiB, and memory is set to "
                f"{self.max_bytes / 2**30:.3g} GiB. Raise it. {ALTERNATIVE_METHODS_HINT}"
            )

    def eliminate_sites(
        self, tables: Array, weights: Array | None = None, store_messages: bool = False
    ) -> tuple[float, Array, bool]:
        """Eliminate every site. Return the result, the stored tables, and whether they are linear."""
        self.validate_memory(store_messages)
        table_offsets = self.plan.stored_offsets if store_messages else self.plan.reused_offsets
        values, min_log_entries = np.empty(table_offsets[-1]), np.empty(len(self.plan.sizes))
        for is_linear in (True, False) if weights is None else (False,):
            values[: len(tables)] = tables
            total = exponentiate_tables(self.plan, tables, values, min_log_entries) if is_linear else 0.0
            bucket_weights = np.ones(self.n_buckets) if weights is None else weights
            for begin, end in self._iterate_chunks(self._chunks):
                total += run_upward_pass(
                    self.plan, table_offsets, values, min_log_entries, bucket_weights, is_linear, begin, end
                )
                if math.isnan(total):
                    break
            else:
                break
        return float(total if is_linear else values[table_offsets[-2]]), values, is_linear

    def compute_derivatives(self, tables: Array, weights: Array | None = None) -> Derivatives:
        """Eliminate and differentiate. With no weights, the gradient holds the factors' exact marginals."""
        value, values, is_linear = self.eliminate_sites(tables, weights, store_messages=True)
        if value == -np.inf:
            raise InputError(ZERO_WEIGHT_MESSAGE)
        marginals, beliefs = np.zeros(self.plan.reused_offsets[-1]), np.zeros(self.belief_starts[-1])
        entropies = np.zeros(0 if weights is None else self.n_buckets)
        bucket_weights = np.ones(self.n_buckets) if weights is None else weights
        for begin, end in self._iterate_chunks(self._chunks[::-1]):
            run_downward_pass(
                self.plan,
                values,
                bucket_weights,
                is_linear,
                marginals,
                beliefs,
                self.belief_starts,
                entropies,
                begin,
                end,
            )
        return Derivatives(value, marginals[: len(tables)].copy(), beliefs[:-1], entropies)

    def decode_states(self, tables: Array, weights: Array | None = None) -> tuple[float, Array]:
        """Eliminate, by default with maxima, and select each site's argmax state given the later sites."""
        value, values, _ = self.eliminate_sites(
            tables, np.zeros(self.n_buckets) if weights is None else weights, store_messages=True
        )
        states = np.empty((1, self.factors.n_sites), dtype=np.int64)
        assign_states(self.plan, values, False, np.empty((0, 0)), states)
        return value, states[0]

    def draw_states(self, tables: Array, draw_count: int, rng: np.random.Generator) -> Array:
        """Draw independent outcomes, as (count, sites) state indices."""
        value, values, is_linear = self.eliminate_sites(tables, store_messages=True)
        if value == -np.inf:
            raise InputError(ZERO_WEIGHT_MESSAGE)
        states = np.empty((draw_count, self.factors.n_sites), dtype=np.int64)
        rows_per_chunk = max(1, _ENTRIES_PER_CHUNK // (len(self.plan.strides) + 20 * self.n_buckets))
        for start in range(0, draw_count, rows_per_chunk):
            chunk_states = states[start : start + rows_per_chunk]
            assign_states(self.plan, values, is_linear, rng.random(chunk_states.shape), chunk_states)
            parallel.check_cancelled()
        return states

    @staticmethod
    def _iterate_chunks(chunks: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        if len(chunks) == 1:
            yield from chunks
            return
        with track_progress("Eliminating", len(chunks)) as advance:
            for chunk in chunks:
                yield chunk
                advance()
                parallel.check_cancelled()


def build_junction_tree(
    factors: Factors, max_entries: float = MAX_ELIMINATION_ENTRIES, memory: float = DEFAULT_MEMORY_BYTES
) -> BucketTree | None:
    """Plan exact inference along the cheapest order found, or return None if all exceed ``max_entries``."""
    cliques = _find_min_cost_cliques(factors, max_entries)
    return None if cliques is None else BucketTree(factors, cliques, memory)


def _find_min_cost_cliques(factors: Factors, max_entries: float) -> Cliques | None:
    n = factors.n_sites
    graph = build_site_graph(factors)
    # Eliminating a site at width w removes at most w edges, so a dense graph is rejected without ordering.
    if (graph.nnz - n) / 2 > n * math.log2(max_entries + 2):
        return None
    if n > 4 * _PROBE_SITE_COUNT:
        # If a subgraph exceeds max_entries, so does the full graph, and the subgraph is faster to test.
        start_site = int(np.diff(graph.indptr).argmax())
        probe_sites = csgraph.breadth_first_order(graph, start_site, return_predecessors=False)[
            :_PROBE_SITE_COUNT
        ]
        is_excluded = np.ones(n, dtype=bool)
        is_excluded[probe_sites] = False
        probe_factor_indices = np.flatnonzero(
            np.bincount(factors.factor_indices, is_excluded[factors.scopes], factors.n_factors) == 0
        )
        probe_factors = factors.select_factors(probe_factor_indices)
        site_indices = np.cumsum(~is_excluded) - 1
        probe_factors = probe_factors._replace(
            cardinalities=factors.cardinalities[~is_excluded], scopes=site_indices[probe_factors.scopes]
        )
        if _find_min_cost_cliques(probe_factors, max_entries) is None:
            return None
    min_cost_cliques = build_cliques(factors, compute_bandwidth_order(graph), n + 1, max_entries)
    if min_cost_cliques.entry_count > 40 * n:
        min_cost_cliques = min(
            min_cost_cliques,
            build_cliques(factors, np.arange(n), n + 1, min(max_entries, min_cost_cliques.entry_count)),
            key=attrgetter("entry_count"),
        )
    for attempt in range(_MAX_ORDERING_ATTEMPTS):
        # Stop once ordering costs more than it could save, or early if no feasible order has been found.
        if min_cost_cliques.entry_count < (1 + 4 * attempt) * n * _ORDERING_ENTRIES_PER_SITE:
            break
        if min_cost_cliques.entry_count == math.inf and attempt * n > _PROBE_SITE_COUNT:
            break
        order = compute_min_fill_order(graph, factors.cardinalities, attempt)
        min_cost_cliques = min(
            min_cost_cliques,
            build_cliques(factors, order, n + 1, min(max_entries, min_cost_cliques.entry_count)),
            key=attrgetter("entry_count"),
        )
        parallel.check_cancelled()
    return min_cost_cliques if min_cost_cliques.entry_count < math.inf else None


class Elimination:
    """Exact inference on one Markov random field.

    Attributes
    ----------
    width
        One less than the size of the largest clique.
    entry_count
        The entries of all cliques. Each takes a few nanoseconds.
    """

    def __init__(self, mrf: MRF, tree: BucketTree) -> None:
        self.mrf, self.tree, self.width, self.entry_count = mrf, tree, tree.width, tree.entry_count
        self._tables = tree.factors.tables

    @classmethod
    def from_mrf(cls, mrf: MRF, memory: float = DEFAULT_MEMORY_BYTES) -> Self:
        """Plan the elimination, or raise `LimitError` before any large allocation."""
        max_entries = MAX_ELIMINATION_ENTRIES * max(1.0, memory / DEFAULT_MEMORY_BYTES)
        if (tree := build_junction_tree(mrf.free_factors, max_entries, memory)) is None:
            raise LimitError(
                f"Exact inference on {mrf!r} would take over {max_entries:.2g} table entries in every order tried, "
                f"the limit when memory is {memory / 2**30:.3g} GiB. {ALTERNATIVE_METHODS_HINT}"
            )
        return cls(mrf, tree)

    @cached_property
    def method(self) -> str:
        """The method label of the results."""
        return "sum-product on a tree" if self.width <= 1 else f"junction tree of width {self.width}"

    def compute_log_z(self) -> float:
        """Return log Z, which is ``-inf`` if every outcome is impossible."""
        return self.tree.eliminate_sites(self._tables)[0]

    def compute_marginals(self) -> tuple[float, Array]:
        """Return log Z and the concatenated site marginals."""
        derivatives = self.tree.compute_derivatives(self._tables)
        return derivatives.value, self.mrf.with_observed_marginals(derivatives.site_marginals)

    def draw_states(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Draw independent outcomes, as (count, sites) state indices."""
        return self.mrf.with_observed_states(self.tree.draw_states(self._tables, draw_count, rng))

    def find_maximum(self) -> tuple[float, Array]:
        """Return the maximum log weight, and state indices that attain it."""
        value, states = self.tree.decode_states(self._tables)
        return value, self.mrf.with_observed_states(states)


def plan_elimination(
    distribution: Family,
    max_entries: float = 2.0**28,
    *,
    store_messages: bool = True,
    memory: float = DEFAULT_MEMORY_BYTES,
) -> Elimination | None:
    """Plan an elimination, or return None if ``distribution`` has no MRF form or exceeds a limit.

    Without ``store_messages``, memory need suffice only for log Z.
    """
    if (mrf := convert_to_mrf(distribution)) is None:
        return None
    tree = build_junction_tree(mrf.free_factors, max_entries, memory)
    return (
        None
        if tree is None or tree.compute_required_bytes(store_messages) > memory
        else Elimination(mrf, tree)
    )
