"""Plan an elimination: the bucket and the storage offset of each table.

A bucket multiplies its input tables over a clique, removes the clique's first site, and sends the result on as
a message. The buckets form a junction tree. With a limit on clique size, a site gets several mini-buckets.
Tables are numbered with the factors first, then each bucket's message. A last bucket, on an extra site with one
state, gathers all constants.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...core.segments import compute_offsets
from ..distributions.factors import Factors


class Cliques(NamedTuple):
    """The sites of each bucket, the bucket that each table goes to, and the entries of all cliques."""

    starts: Array
    sites: Array
    destinations: Array
    entry_count: float

    @property
    def width(self) -> int:
        """One less than the number of sites in the largest clique."""
        return int(np.diff(self.starts).max()) - 1


class EliminationPlan(NamedTuple):
    """The bucket structure and table layout that the elimination kernels read.

    Bucket b has the axes ``axis_starts[b]:axis_starts[b + 1]`` of `sites` and `lengths`, and a slice of `inputs`.
    `strides` holds a row per input, with a value per axis. A table has `sizes` entries, which begin at `stored_offsets`
    if all messages are stored, or at `reused_offsets` if storage is freed once read; both end with the total.
    """

    axis_starts: Array
    sites: Array
    lengths: Array
    input_starts: Array
    inputs: Array
    stride_starts: Array
    strides: Array
    sizes: Array
    stored_offsets: Array
    reused_offsets: Array


def build_cliques(factors: Factors, order: Array, max_clique_size: int, max_entries: float) -> Cliques:
    """Build the cliques of the elimination ``order``. Above ``max_entries``, stop and set `entry_count` to inf."""
    order = np.append(order, factors.n_sites)
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    lengths = np.append(factors.cardinalities, 1)[order]
    starts, members, destinations, entry_count = _assign_buckets(
        lengths, factors.scope_starts, position[factors.scopes], max_clique_size, float(max_entries)
    )
    return Cliques(starts, order[members], destinations, entry_count)


def build_elimination_plan(factors: Factors, cliques: Cliques) -> EliminationPlan:
    """Compute the strides and storage offsets of all tables."""
    n_buckets = len(cliques.starts) - 1
    lengths = np.append(factors.cardinalities, 1)[cliques.sites]
    message_sizes = np.multiply.reduceat(lengths, cliques.starts[:-1]) // lengths[cliques.starts[:-1]]
    destinations = cliques.destinations[:-1]
    input_counts = np.bincount(destinations, minlength=n_buckets)
    input_starts, inputs = compute_offsets(input_counts), np.argsort(destinations, kind="stable")
    stride_starts = compute_offsets(input_counts * np.diff(cliques.starts))
    factor_entry_count = len(factors.tables)
    plan = EliminationPlan(
        cliques.starts,
        cliques.sites,
        lengths,
        input_starts,
        inputs,
        stride_starts,
        np.zeros(stride_starts[-1], dtype=np.int64),
        np.concatenate([factors.table_sizes, message_sizes]),
        np.concatenate([factors.table_starts, factor_entry_count + compute_offsets(message_sizes)]),
        np.concatenate([factors.table_starts, np.full(n_buckets + 1, factor_entry_count)]),
    )
    _fill_strides_and_offsets(plan, factors.scope_starts, factors.scopes, factors.n_sites)
    return plan


@kernel
def _assign_buckets(
    lengths: Array, scope_starts: Array, scopes: Array, max_clique_size: int, max_entries: float
) -> tuple[Array, Array, Array, float]:
    # Sites are indexed by elimination position. Each table is in the linked list of its earliest site.
    n, n_factors = len(lengths), len(scope_starts) - 1
    members, ends = [site for site in scopes], [end for end in scope_starts]
    list_heads, site_buckets, clique = np.full(n, -1), np.full(n, -1), np.empty(n, np.int64)
    next_tables, destinations = [-1 for _ in range(n_factors)], [-1 for _ in range(n_factors)]
    for k in range(n_factors):
        first_site = n - 1
        for i in range(ends[k], ends[k + 1]):
            first_site = min(first_site, members[i])
        next_tables[k], list_heads[first_site] = list_heads[first_site], k
    entry_count, bucket = 0.0, 0
    for site in range(n):
        while entry_count < np.inf:
            clique[0], site_buckets[site], clique_size = site, bucket, 1
            # Large tables go first, so that small ones fit inside their cliques.
            max_arity, table = 0, list_heads[site]
            while table >= 0:
                if destinations[table] < 0:
                    max_arity = max(max_arity, ends[table + 1] - ends[table])
                table = next_tables[table]
            deferred_count = 0
            for arity in range(max_arity, -1, -1):
                table = list_heads[site]
                while table >= 0:
                    begin = ends[table] + (table >= n_factors)
                    if destinations[table] < 0 and ends[table + 1] - ends[table] == arity:
                        new_site_count = 0
                        for i in range(begin, ends[table + 1]):
                            new_site_count += site_buckets[members[i]] != bucket
                        if (
                            clique_size == 1
                            or new_site_count == 0
                            or clique_size + new_site_count <= max_clique_size
                        ):
                            destinations[table] = bucket
                            for i in range(begin, ends[table + 1]):
                                if site_buckets[members[i]] != bucket:
                                    site_buckets[members[i]], clique[clique_size] = bucket, members[i]
                                    clique_size += 1
                        else:
                            deferred_count += 1
                    table = next_tables[table]
            clique_entries = 1.0
            for i in range(clique_size):
                clique_entries *= lengths[clique[i]]
            entry_count += clique_entries
            if entry_count > max_entries:
                entry_count = np.inf
                break
            for i in range(clique_size):
                for j in range(i + 1, clique_size):
                    if clique[j] < clique[i]:
                        clique[i], clique[j] = clique[j], clique[i]
                members.append(clique[i])
            ends.append(len(members))
            target_site = clique[1] if clique_size > 1 else n - 1
            next_tables.append(list_heads[target_site])
            destinations.append(-1)
            list_heads[target_site] = n_factors + bucket
            bucket += 1
            if deferred_count == 0:
                break
    starts = np.array([ends[n_factors + b] - len(scopes) for b in range(bucket + 1)])
    sites = np.array([members[i] for i in range(len(scopes), len(members))])
    return starts, sites, np.array(destinations), entry_count


@kernel
def _fill_strides_and_offsets(
    plan: EliminationPlan, scope_starts: Array, scopes: Array, n_sites: int
) -> None:
    n_factors = len(scope_starts) - 1
    site_axes = np.empty(n_sites + 1, np.int64)
    # Message storage is rounded up to a power of two, with one free list per size class.
    free_list_heads = np.full(64, -1)
    next_free_tables = np.full(len(plan.sizes), -1)
    size_classes = np.full(len(plan.sizes), 0)
    for bucket in range(len(plan.axis_starts) - 1):
        message_table, first_axis = n_factors + bucket, plan.axis_starts[bucket]
        n_axes = plan.axis_starts[bucket + 1] - first_axis
        while 1 << size_classes[message_table] < plan.sizes[message_table]:
            size_classes[message_table] += 1
        free_table = free_list_heads[size_classes[message_table]]
        if free_table >= 0:
            plan.reused_offsets[message_table] = plan.reused_offsets[free_table]
            free_list_heads[size_classes[message_table]] = next_free_tables[free_table]
        else:
            plan.reused_offsets[message_table] = plan.reused_offsets[-1]
            plan.reused_offsets[-1] += 1 << size_classes[message_table]
        for axis in range(n_axes):
            site_axes[plan.sites[first_axis + axis]] = axis
        for i in range(plan.input_starts[bucket + 1] - plan.input_starts[bucket]):
            table = plan.inputs[plan.input_starts[bucket] + i]
            if table < n_factors:
                sites, begin, end = scopes, scope_starts[table], scope_starts[table + 1]
            else:
                child = table - n_factors
                sites, begin, end = plan.sites, plan.axis_starts[child] + 1, plan.axis_starts[child + 1]
                next_free_tables[table] = free_list_heads[size_classes[table]]
                free_list_heads[size_classes[table]] = table
            stride = 1
            for slot in range(end - 1, begin - 1, -1):
                axis = site_axes[sites[slot]]
                plan.strides[plan.stride_starts[bucket] + i * n_axes + axis] = stride
                stride *= plan.lengths[first_axis + axis]
