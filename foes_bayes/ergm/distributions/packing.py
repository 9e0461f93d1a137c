"""Lay statistics out as the flat arrays that graph kernels read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ...core.errors import LimitError
from ..graph import adjacency
from ..graph.sample_space import SampleSpace
from ..terms.counts import (
    BuiltinCountKind,
    DegreeKind,
    PairPartnerKind,
    TiePartnerKind,
    TotalDegreeKind,
    get_builtin_kinds,
)
from ..terms.statistic import DENSE_KIND, SPARSE_KIND, Covariate, Statistic
from . import change_statistics, statistic_kernels
from .callbacks import create_callbacks, get_kernel_tables

MAX_CLASSES, MAX_NODES_WITH_CALLBACKS = 64, 5000
_CHUNK_ELEMENT_COUNT = 1 << 22
_KERNEL_CODES = {
    DegreeKind: change_statistics.DEGREE_CODE,
    TotalDegreeKind: change_statistics.TOTAL_DEGREE_CODE,
    TiePartnerKind: change_statistics.TIE_PARTNER_CODE,
    PairPartnerKind: change_statistics.PAIR_PARTNER_CODE,
}


class PackedStatistics:
    """Statistics as ``features @ loadings``, with the ``layout`` that tells kernels what the features are.

    Attributes
    ----------
    classes, n_classes
        Nodes of one class are identical in all *tabulated* covariates, up to `MAX_CLASSES` classes.
    untabulated_columns
        The columns whose covariate is not tabulated, and is computed dyad by dyad.
    table_slices
        Where each built-in kind of count has its histogram among the features.
    callbacks, callback_columns
        The custom change functions, each of which is one feature, and the column that each adds to.
    """

    def __init__(self, statistics: Sequence[Statistic], space: SampleSpace) -> None:
        self.space = space
        self.classes, self.untabulated_columns = _classify_nodes(statistics, space)
        self.n_classes = int(self.classes.max()) + 1
        callbacks = [
            (k, callback)
            for k, statistic in enumerate(statistics)
            for callback in create_callbacks(statistic, space)
        ]
        self.callback_columns = [k for k, _ in callbacks]
        self.callbacks = [callback for _, callback in callbacks]
        self._kernel_tables = [get_kernel_tables(statistic, space) for statistic in statistics]
        if self.callback_columns and space.n > MAX_NODES_WITH_CALLBACKS:
            raise LimitError(
                f"A change function reads an n by n matrix, so it is limited to {MAX_NODES_WITH_CALLBACKS:,} "
                f"nodes. Write {statistics[self.callback_columns[0]].name!r} with built-in tables or a covariate."
            )
        self.mutual_feature_index = self.n_classes**2
        feature_count, tables = self._allocate_tables()
        self.loadings = self._build_loadings(statistics, feature_count)
        self.layout = self._build_layout(statistics, tables)

    def create_state(self, ties: Array, extra_tie_count: int = 0) -> Array:
        """Create the state array of the graph ``ties``, with capacity for about ``extra_tie_count`` more."""
        ties = np.array(ties, dtype=np.int64, order="C")
        return adjacency.create_graph_state(
            self.space.n,
            self.space.directed,
            ties,
            include_matrix=bool(self.callback_columns),
            extra_tie_count=extra_tie_count,
        )

    def list_ties(self, state: Array) -> Array:
        """Return the sorted ties array of a state."""
        keys = np.empty(state[adjacency.TIE_COUNT_INDEX], dtype=np.int64)
        statistic_kernels.fill_ties(state, self.layout, keys)
        return np.column_stack(np.divmod(np.sort(keys), self.space.n))

    def compute_features(self, state: Array) -> Array:
        """Return the features of a state."""
        features = np.zeros(len(self.loadings))
        statistic_kernels.fill_features(state, self.layout, features)
        return features

    def compute_statistics(self, state: Array) -> Array:
        """Return the statistics of a state."""
        return _round_near_integers(self.compute_features(state) @ self.loadings)

    def measure_outcomes(self, outcomes: Array) -> Array:
        """Return the statistics of each row of 0/1 values, one value per site."""
        space, outcomes = self.space, np.ascontiguousarray(outcomes, dtype=np.int8)
        statistics = np.zeros((len(outcomes), self.loadings.shape[1]))
        max_ties = int(outcomes.sum(axis=1).max(initial=0))
        chunk_size = 1 + _CHUNK_ELEMENT_COUNT // (space.n_dyads + len(self.loadings))
        empty_state = adjacency.create_empty_state(
            space.n, space.directed, max_ties, include_matrix=bool(self.callback_columns)
        )
        for chunk_start in range(0, len(outcomes), chunk_size):
            parallel.check_cancelled()
            rows = slice(chunk_start, chunk_start + chunk_size)
            workspace = (empty_state.copy(), np.zeros(len(self.loadings)))
            statistic_kernels.measure_outcomes(
                empty_state,
                self.layout,
                self.loadings,
                space.get_dyads(),
                outcomes[rows],
                *workspace,
                statistics[rows],
            )
        return _round_near_integers(statistics)

    def _allocate_tables(self) -> tuple[int, list[list[int]]]:
        kinds = get_builtin_kinds(self.space)
        feature_count = (
            self.mutual_feature_index + 1 + len(self.untabulated_columns) + len(self.callback_columns)
        )
        self.table_slices: dict[BuiltinCountKind, slice] = {}
        entries = []
        for kind in dict.fromkeys(kind for tables in self._kernel_tables for kind in tables):
            if kind in self.table_slices:
                continue
            group = [kinds[name] for name in kind.kernel_group or (kind.name, kind.name)]
            for group_kind in dict.fromkeys(group):
                max_count = group_kind.get_size(self.space)[1]
                self.table_slices[group_kind] = slice(feature_count, feature_count + max_count + 1)
                feature_count += max_count + 2  # padding, as the increment at max_count is also read
            group_tables = [
                tables[group_kind]
                for tables in self._kernel_tables
                for group_kind in group
                if group_kind in tables
            ]
            is_linear = all(
                np.allclose(np.diff(table), np.diff(table)[:1], 1e-11, 0) for table in group_tables
            )
            row_offsets = [self.space.n * is_incoming for is_incoming in kind.incoming_flags]
            table_offsets = [self.table_slices[group_kind].start for group_kind in group]
            entries.append([_KERNEL_CODES[type(kind)], is_linear, *row_offsets, *table_offsets])
        return feature_count, entries

    def _build_loadings(self, statistics: Sequence[Statistic], feature_count: int) -> Array:
        loadings = np.zeros((feature_count, len(statistics)))
        representative_nodes = np.unique(self.classes, return_index=True)[1]
        class_pairs = np.column_stack(
            [
                np.repeat(representative_nodes, len(representative_nodes)),
                np.tile(representative_nodes, len(representative_nodes)),
            ]
        )
        for k, statistic in enumerate(statistics):
            if statistic.covariate is not None and k not in self.untabulated_columns:
                loadings[: self.mutual_feature_index, k] = compute_covariate_values(
                    statistic.covariate, class_pairs
                )
            loadings[self.mutual_feature_index, k] = statistic.mutual
            for kind, table in self._kernel_tables[k].items():
                feature_slice = self.table_slices[kind]
                loadings[feature_slice, k] = table[: feature_slice.stop - feature_slice.start]
        direct_columns = self.untabulated_columns + self.callback_columns
        loadings[self.mutual_feature_index + 1 + np.arange(len(direct_columns)), direct_columns] = 1
        return loadings

    def _build_layout(self, statistics: Sequence[Statistic], tables: list[list[int]]) -> Array:
        space = self.space
        modes = np.zeros(space.n, dtype=np.int64) if space.modes is None else space.modes
        header = [
            self.n_classes,
            len(self.untabulated_columns),
            len(tables),
            len(self.callback_columns),
            len(space.structural_zeros),
        ]
        header += [
            space.max_out,
            space.max_in,
            any(statistic.mutual for statistic in statistics),
            int(modes.sum()),
        ]
        data_offset = (
            change_statistics.HEADER_SIZE
            + 2 * space.n
            + change_statistics.COVARIATE_ENTRY_SIZE * len(self.untabulated_columns)
            + len(space.structural_zeros)
        )
        data_offset += change_statistics.TABLE_ENTRY_SIZE * len(
            tables
        ) + change_statistics.CALLBACK_ENTRY_SIZE * len(self.callback_columns)
        covariates, callback_entries, data = [], [], []
        for k in self.untabulated_columns:
            entry, words = _serialize_covariate(statistics[k].covariate, data_offset)
            covariates.append(entry)
            data.append(words)
            data_offset += len(words)
        for function, values, _ in self.callbacks:
            callback_entries.append([function.address, data_offset, len(values)])
            data.append(values.view(np.int64))
            data_offset += len(values)
        sections = [
            header,
            self.classes,
            modes,
            *covariates,
            *tables,
            *callback_entries,
            space.compute_keys(space.structural_zeros),
            *data,
        ]
        return np.concatenate([np.asarray(section, dtype=np.int64) for section in sections])


def compute_covariate_values(covariate: Covariate, dyads: Array) -> Array:
    """Return the value of ``covariate`` on each of ``dyads``."""
    if covariate.kind == DENSE_KIND:
        return covariate.matrix[dyads[:, 0], dyads[:, 1]]
    entry, words = _serialize_covariate(covariate, change_statistics.COVARIATE_ENTRY_SIZE)
    values, dyads = np.empty(len(dyads)), np.require(dyads, np.int64, ["C", "W"])
    statistic_kernels.fill_covariate(np.concatenate([entry, words]), len(covariate.tail), dyads, values)
    return values


def _round_near_integers(statistics: Array) -> Array:
    """Round off the error of integer counts that are sums of fractions, as triangles are sums of thirds."""
    rounded_statistics = np.rint(statistics)
    return np.where(
        np.abs(statistics - rounded_statistics) <= 1e-14 * np.abs(rounded_statistics),
        rounded_statistics,
        statistics,
    )


def _serialize_covariate(covariate: Any, start: int) -> tuple[list[int], Array]:
    """Return a covariate's entry, and its data as integer words that will be placed at ``start``."""
    matrix, index = covariate.matrix, []
    if covariate.kind == DENSE_KIND:
        reals = matrix.ravel()
    elif covariate.kind == SPARSE_KIND:
        reals, index = matrix.data, [matrix.indptr, matrix.indices]
    else:
        reals = np.concatenate([covariate.tail, covariate.head, [covariate.number]])
    return [covariate.kind, start, start + len(reals)], np.concatenate([reals.view(np.int64), *index])


def _classify_nodes(statistics: Sequence[Statistic], space: SampleSpace) -> tuple[Array, list[int]]:
    classes = np.zeros(space.n, dtype=np.int64) if space.modes is None else space.modes
    untabulated_columns = []
    covariates = {
        k: statistic.covariate for k, statistic in enumerate(statistics) if statistic.covariate is not None
    }
    for k in sorted(covariates, key=lambda k: covariates[k].classes.max()):
        refined_classes = np.unique(classes * space.n + covariates[k].classes, return_inverse=True)[1]
        if refined_classes.max() < MAX_CLASSES:
            classes = refined_classes
        else:
            untabulated_columns.append(k)
    return classes, sorted(untabulated_columns)
