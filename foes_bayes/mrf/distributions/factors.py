"""Factors in flat arrays, the representation that the inference kernels read."""

from typing import NamedTuple

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...core.segments import compute_offsets, concatenate_ranges


class Factors(NamedTuple):
    """Log tables over sites. Factor k has the sites ``scopes[scope_starts[k]:scope_starts[k + 1]]``.

    Its table begins at ``tables[table_starts[k]]``, and its last site varies fastest. Factors of one shape may
    share a table. An empty scope makes a constant.
    """

    cardinalities: Array
    scope_starts: Array
    scopes: Array
    table_starts: Array
    tables: Array

    @property
    def n_sites(self) -> int:
        """The number of sites."""
        return len(self.cardinalities)

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return len(self.table_starts)

    @property
    def arities(self) -> Array:
        """The number of sites of each factor."""
        return np.diff(self.scope_starts)

    @property
    def factor_indices(self) -> Array:
        """The factor that each element of `scopes` belongs to."""
        return np.repeat(np.arange(self.n_factors), self.arities)

    @property
    def table_sizes(self) -> Array:
        """The number of entries of each factor."""
        return _compute_table_sizes(self.cardinalities, self.scope_starts, self.scopes)

    @property
    def strides(self) -> Array:
        """For each element of `scopes`, how far one step of that site moves in its factor's table."""
        return _compute_strides(self.cardinalities, self.scope_starts, self.scopes)

    def get_scope(self, factor_index: int) -> Array:
        """Return the sites of one factor."""
        return self.scopes[self.scope_starts[factor_index] : self.scope_starts[factor_index + 1]]

    def get_table(self, factor_index: int) -> Array:
        """Return a view of one factor's log table, with an axis per site."""
        shape, start = self.cardinalities[self.get_scope(factor_index)], self.table_starts[factor_index]
        return self.tables[start : start + shape.prod()].reshape(shape)

    def compute_incidence(self) -> tuple[Array, Array]:
        """Group the elements of `scopes` by site: where each site's group begins, and the elements."""
        counts = np.bincount(self.scopes, minlength=self.n_sites)
        return compute_offsets(counts), np.argsort(self.scopes, kind="stable")

    def select_factors(self, selected_indices: Array) -> Factors:
        """Return the factors at ``selected_indices``, sharing the array of tables."""
        if (
            len(selected_indices) and (np.diff(selected_indices) == 1).all()
        ):  # a contiguous range needs no copies, which matters for large models
            starts = self.scope_starts[selected_indices[0] : selected_indices[-1] + 2]
            scopes = self.scopes[starts[0] : starts[-1]]
            table_starts = self.table_starts[selected_indices[0] : selected_indices[-1] + 1]
            return self._replace(scope_starts=starts - starts[0], scopes=scopes, table_starts=table_starts)
        selected_starts = self.scope_starts[selected_indices]
        arities = self.scope_starts[selected_indices + 1] - selected_starts
        return self._replace(
            scope_starts=compute_offsets(arities),
            scopes=self.scopes[concatenate_ranges(selected_starts, arities)],
            table_starts=self.table_starts[selected_indices],
        )

    def concatenate_factors(self, other: Factors) -> Factors:
        """Append other factors over the same sites."""
        return Factors(
            self.cardinalities,
            np.concatenate([self.scope_starts[:-1], other.scope_starts + len(self.scopes)]),
            np.concatenate([self.scopes, other.scopes]),
            np.concatenate([self.table_starts, other.table_starts + len(self.tables)]),
            np.concatenate([self.tables, other.tables]),
        )

    def copy_shared_tables(self) -> Factors:
        """Give each factor a table of its own, in the order of the factors."""
        sizes = self.table_sizes
        return self._replace(
            table_starts=compute_offsets(sizes)[:-1],
            tables=self.tables[concatenate_ranges(self.table_starts, sizes)],
        )

    def clamp_sites(self, states: Array) -> tuple[Factors, Array]:
        """Fix the sites whose state is not negative: each keeps one state, and leaves every scope.

        Also returns, for each new entry, its index in the old `tables`.
        """
        is_free = states[self.scopes] < 0
        cardinalities = np.where(states < 0, self.cardinalities, 1)
        scope_starts, scopes = compute_offsets(is_free)[self.scope_starts], self.scopes[is_free]
        starts = compute_offsets(_compute_table_sizes(cardinalities, scope_starts, scopes))
        entries = _find_retained_entries(self, self.strides, states, starts)
        return Factors(cardinalities, scope_starts, scopes, starts[:-1], self.tables[entries]), entries

    def compute_log_weights(self, states: Array) -> Array:
        """Return the log weight of each row of state indices."""
        return _compute_log_weights(self, np.ascontiguousarray(states, dtype=np.int64))


def build_contiguous_factors(
    cardinalities: Array, arities: Array, scopes: Array, tables: Array | None = None
) -> Factors:
    """Build factors whose tables are contiguous. By default they hold zeros."""
    scope_starts, scopes = compute_offsets(arities), np.ascontiguousarray(scopes, dtype=np.int64)
    starts = compute_offsets(_compute_table_sizes(cardinalities, scope_starts, scopes))
    tables = np.zeros(starts[-1]) if tables is None else np.ascontiguousarray(tables, dtype=np.float64)
    return Factors(cardinalities, scope_starts, scopes, starts[:-1], tables)


def build_unary_factors(cardinalities: Array, tables: Array | None = None) -> Factors:
    """Build one factor per site."""
    return build_contiguous_factors(
        cardinalities, np.ones_like(cardinalities), np.arange(len(cardinalities)), tables
    )


@kernel
def _compute_table_sizes(cardinalities: Array, scope_starts: Array, scopes: Array) -> Array:
    sizes = np.empty(len(scope_starts) - 1, np.int64)
    for k in range(len(sizes)):
        sizes[k] = 1
        for slot in range(scope_starts[k], scope_starts[k + 1]):
            sizes[k] *= cardinalities[scopes[slot]]
    return sizes


@kernel
def _compute_strides(cardinalities: Array, scope_starts: Array, scopes: Array) -> Array:
    strides = np.empty(len(scopes), np.int64)
    for k in range(len(scope_starts) - 1):
        stride = 1
        for slot in range(scope_starts[k + 1] - 1, scope_starts[k] - 1, -1):
            strides[slot] = stride
            stride *= cardinalities[scopes[slot]]
    return strides


@kernel
def _find_retained_entries(factors: Factors, strides: Array, states: Array, starts: Array) -> Array:
    entries = np.empty(starts[-1], np.int64)
    for k in range(len(factors.table_starts)):
        for i in range(starts[k + 1] - starts[k]):
            remainder, entry = i, factors.table_starts[k]
            for slot in range(factors.scope_starts[k + 1] - 1, factors.scope_starts[k] - 1, -1):
                site = factors.scopes[slot]
                state = states[site]
                if state < 0:
                    remainder, state = divmod(remainder, factors.cardinalities[site])
                entry += state * strides[slot]
            entries[starts[k] + i] = entry
    return entries


@kernel
def _compute_log_weights(factors: Factors, states: Array) -> Array:
    cardinalities, scope_starts, scopes, table_starts, tables = factors
    log_weights = np.empty(len(states))
    for row in range(len(states)):
        total = 0.0
        for k in range(len(table_starts)):
            entry = 0
            for slot in range(scope_starts[k], scope_starts[k + 1]):
                entry = entry * cardinalities[scopes[slot]] + states[row, scopes[slot]]
            total += tables[table_starts[k] + entry]
        log_weights[row] = total
    return log_weights
