"""Find a direction in which a graph's statistics are at their maximum, so that no finite estimate exists.

A combination of statistics is a sum over dyads plus a sum over the items (nodes, ties or pairs) of each table. It is
at its maximum if every dyad and every item is. A multiple of the ties can move between a table and the dyads, so
each table has a free intercept and slope. These conditions are linear, and a linear programme solves them. They are
sufficient for any formula, and also necessary for a dyad-independent one.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values
from ..distributions.statistic_ranges import MAX_GROUPED_CLASSES, iterate_weighted_dyads

_FEASIBILITY_TOLERANCE = 2e-7
_MIN_SLACK = 1e-4
# A small L1 penalty keeps irrelevant and collinear statistics out of the direction.
_SPARSITY_PENALTY = 1e-3
_MAX_ROUNDS = 50
_CONSTRAINTS_PER_ROUND = 1000
_BATCH_CELL_COUNT = 2**22


def find_boundary_direction(design: Design, is_extreme: Array) -> Array | None:
    """Return weights of the linear parameters' statistics whose sum no graph exceeds, or None if none are found.

    ``is_extreme`` marks the statistics already known to be at a bound. Directions that they explain are omitted.
    """
    if len(is_extreme) < 2:
        return None
    constraints = _BoundaryConstraints(design)
    objective = np.zeros(constraints.variable_count)
    active_constraints: list[sparse.csr_array] = []
    for rows in constraints.iterate_rows():
        objective += rows[~rows[:, np.flatnonzero(is_extreme)].any(axis=1)].sum(axis=0)
        if len(active_constraints) < 20:
            active_constraints.append(sparse.csr_array(rows[:: len(rows) // _CONSTRAINTS_PER_ROUND + 1]))
    # Constraints are added as they are violated, because a large graph has too many dyads to hold.
    for _ in range(_MAX_ROUNDS):
        matrix = sparse.vstack(active_constraints)
        result = optimize.linprog(
            np.concatenate([-objective, objective]) + _SPARSITY_PENALTY,
            sparse.hstack([-matrix, matrix]),
            np.zeros(matrix.shape[0]),
            bounds=np.outer(np.tile(constraints.upper_bounds, 2), [0, 1]),
        )
        if not result.success or result.fun > -_MIN_SLACK:
            return None
        solution, violated_constraints, max_slack = np.subtract(*result.x.reshape(2, -1)), [], 0.0
        for rows in constraints.iterate_rows():
            slack = rows @ solution
            min_slack_indices = np.argsort(slack)[:_CONSTRAINTS_PER_ROUND]
            if (is_violated := slack[min_slack_indices] < -_FEASIBILITY_TOLERANCE).any():
                violated_constraints.append(sparse.csr_array(rows[min_slack_indices[is_violated]]))
            max_slack = max(max_slack, slack.max(initial=0))
        if not violated_constraints:
            weights = np.where(np.abs(solution) > _FEASIBILITY_TOLERANCE, solution / constraints.scales, 0)[
                : len(is_extreme)
            ]
            return weights if max_slack > _MIN_SLACK and weights[~is_extreme].any() else None
        active_constraints += violated_constraints[:20]
    return None


class _BoundaryConstraints:
    """Rows ``r`` with ``r @ x >= 0``, where ``x`` holds the weights, then each table's intercept and slope."""

    def __init__(self, design: Design) -> None:
        self._design, columns = design, design.linear_indices[1]
        self._statistics = [design.statistics[k] for k in columns]
        # The counts of a partly observed graph are unknown, and a callback has no histogram.
        is_usable = np.array(
            [s.independent or not (s.has_callbacks or len(design.space.unobserved)) for s in self._statistics]
        )
        tables = list(self._list_tables()) if (is_usable & ~design.independent_mask[columns]).any() else []
        self.variable_count = len(columns) + 2 * len(tables)
        self.upper_bounds = np.append(is_usable, np.ones(2 * len(tables)))
        self._per_tie_row, self._table_rows = np.zeros(self.variable_count), []
        # Scaling by the observed sizes, not by a table's maximum, keeps the observed counts above the tolerance.
        self.scales = np.zeros(self.variable_count)
        for index, (counts_ties, count_sum_per_tie, values, is_observed) in enumerate(tables):
            intercept_index, rows = len(columns) + 2 * index, np.zeros((len(values), self.variable_count))
            rows[:, : len(columns)], rows[:, intercept_index] = -values, 1
            if counts_ties:
                self._per_tie_row[intercept_index] = 1
            elif count_sum_per_tie:
                rows[:, intercept_index + 1] = np.arange(len(values))
                self._per_tie_row[intercept_index + 1] = count_sum_per_tie
            self._table_rows += [rows, -rows[is_observed]]
            max_count = np.flatnonzero(is_observed).max(initial=0)
            self.scales = np.maximum(self.scales, np.abs(rows[: max_count + 2]).max(axis=0))
        sample = np.concatenate(
            [design.network.ties, design.space.sample_dyads(1000, np.random.default_rng(0))]
        )
        for dyads in self._split_into_batches(sample):
            self.scales = np.maximum(self.scales, np.abs(self._evaluate_dyads(dyads)).max(axis=0, initial=0))
        self.scales[self.scales == 0] = 1

    def iterate_rows(self) -> Iterator[Array]:
        """Yield the constraints in batches, scaled so that each row's largest entry is 1."""
        for rows in self._iterate_unscaled_rows():
            rows = rows / self.scales * self.upper_bounds
            norms = np.abs(rows).max(axis=1)
            yield rows[norms > 0] / norms[norms > 0, None]

    def _iterate_unscaled_rows(self) -> Iterator[Array]:
        yield from self._table_rows
        yield from (
            self._evaluate_dyads(dyads) for dyads in self._split_into_batches(self._design.network.ties)
        )
        for batch in self._iterate_empty_dyads():
            yield from (-self._evaluate_dyads(dyads) for dyads in self._split_into_batches(batch))

    def _list_tables(self) -> Iterator[tuple[bool, int, Array, Array]]:
        """Yield each kind's ``counts_ties`` and ``count_sum_per_tie``, its tables, and which counts occur."""
        design, packed_terms, ties = self._design, self._design.packed_statistics, self._design.network.ties
        features = packed_terms.compute_features(packed_terms.create_state(ties))
        for kind, indices in packed_terms.table_slices.items():
            tables = packed_terms.loadings[indices][:, design.linear_indices[1]]
            yield kind.counts_ties, kind.count_sum_per_tie, tables, features[indices] > 0
        if any(mutual_loadings := [statistic.mutual for statistic in self._statistics]):
            # A pair of nodes has 0, 1 or 2 ties.
            mutual_count = features[packed_terms.mutual_feature_index]
            counts = [
                design.space.n_pairs / 2 - len(ties) + mutual_count,
                len(ties) - 2 * mutual_count,
                mutual_count,
            ]
            yield False, 1, np.outer([0, 0, 1], mutual_loadings), np.array(counts) > 0

    def _iterate_empty_dyads(self) -> Iterator[Array]:
        """Yield one dyad for each pair of node classes that has an observed dyad without a tie."""
        space, classes = self._design.space, self._design.exact_classes
        excluded_dyads = np.concatenate([self._design.network.ties, space.unobserved])
        classes = np.unique(
            classes if space.modes is None else 2 * classes + space.modes, return_inverse=True
        )[1]
        if classes.max() >= MAX_GROUPED_CLASSES:
            yield from space.iterate_dyad_batches(excluded_dyads)
            return
        excluded_counts = np.zeros((classes.max() + 1,) * 2)
        np.add.at(excluded_counts, tuple(classes[excluded_dyads.T]), 1)
        if not space.directed and space.modes is None:
            excluded_counts += excluded_counts.T - np.diag(excluded_counts.diagonal())
        for dyads, counts in iterate_weighted_dyads(classes, space):
            yield dyads[counts > excluded_counts[*classes[dyads.T]]]

    def _split_into_batches(self, dyads: Array) -> list[Array]:
        return np.array_split(dyads, len(dyads) * self.variable_count // _BATCH_CELL_COUNT + 1)

    def _evaluate_dyads(self, dyads: Array) -> Array:
        rows = np.tile(self._per_tie_row, (len(dyads), 1))
        for k, statistic in enumerate(self._statistics):
            if statistic.covariate is not None:
                rows[:, k] = compute_covariate_values(statistic.covariate, dyads)
        return rows
