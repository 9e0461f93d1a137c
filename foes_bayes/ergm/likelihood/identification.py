"""Find the terms of a graph model that the data cannot identify: those at an extreme, and collinear ones."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.errors import format_items
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values
from ..distributions.statistic_ranges import compute_statistic_ranges, iterate_weighted_dyads
from .boundary import find_boundary_direction

_COLLINEARITY_TOLERANCE = 1e-9


def find_identification_problems(design: Design) -> list[str]:
    """Return a message for each statistic or combination that is constant, collinear or observed at an extreme."""
    columns = design.linear_indices[1]
    names = [design.names[k] for k in columns]
    dependencies_by_column = find_linear_dependencies(_build_structure_matrix(design, columns))
    problems = describe_dependencies(dependencies_by_column, names, "on every graph")
    lower, upper = (bound[columns] for bound in compute_statistic_ranges(design))
    is_extreme = np.zeros(len(columns), dtype=bool)
    for k, value in enumerate(design.observed_statistics[columns]):
        for bound, extreme_label, sign in (lower[k], "smallest", "-"), (upper[k], "largest", "+"):
            if lower[k] < upper[k] and abs(value - bound) <= 1e-12 * abs(bound) + 1e-12 * (bound == 0):
                is_extreme[k] = True
                problems.append(
                    f"{names[k]} is at its {extreme_label} possible value, {value:g}, so its maximum likelihood "
                    f"estimate is {sign}infinity and only the prior bounds it on that side."
                )
    if (direction := find_boundary_direction(design, is_extreme)) is not None:
        problems.append(
            f"The combination {_format_combination(direction, names)} is at its largest possible value, so the "
            "maximum likelihood estimate is infinite in that direction and only the prior bounds it. A reference "
            "level whose dyads are all tied or all empty has this effect."
        )
    return problems


def _format_combination(weights: Array, names: Sequence[str]) -> str:
    weights = weights / np.abs(weights[np.flatnonzero(weights)[0]])
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if np.isclose(abs(weight), 1) else f'{abs(weight):.3g} '}{name}"
        for weight, name in zip(weights, names, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")


def compute_triangular_factor(batches: Iterable[Array], column_count: int) -> Array:
    """Return a small matrix with the same linear relations among its columns as the stacked batches."""
    factor = np.zeros((column_count, column_count))
    for build_rows in batches:
        factor = np.linalg.qr(np.vstack([factor, build_rows]), mode="r")
    return factor


def find_linear_dependencies(matrix: Array) -> dict[int, list[int]]:
    """Map each column that is a linear combination of earlier ones to those columns; a zero column, to none."""
    norms = np.linalg.norm(matrix, axis=0)
    matrix = matrix / np.where(norms > 0, norms, 1)
    independent_columns: list[int] = []
    basis, dependencies_by_column = np.zeros((len(matrix), 0)), {}
    for k, column in enumerate(matrix.T):
        residual = column - basis @ (column @ basis)
        residual -= basis @ (residual @ basis)
        if (residual_norm := np.linalg.norm(residual)) > _COLLINEARITY_TOLERANCE:
            independent_columns.append(k)
            basis = np.column_stack([basis, residual / residual_norm])
        else:
            weights = np.linalg.lstsq(matrix[:, independent_columns], column)[0]
            dependencies_by_column[k] = [
                column_index
                for column_index, weight in zip(independent_columns, weights, strict=True)
                if abs(weight) > 1e-6
            ]
    return dependencies_by_column


def describe_dependencies(
    dependencies_by_column: dict[int, list[int]], names: Sequence[str], scope: str
) -> list[str]:
    """Return a message for each entry of a `find_linear_dependencies` result."""
    return [
        f"{names[k]} is collinear with {format_items([names[m] for m in basis_columns], max_items=10)} "
        f"{scope}, so the data cannot separate their coefficients. Drop one of them."
        if basis_columns
        else f"{names[k]} is constant {scope}, so the data say nothing of its coefficient."
        for k, basis_columns in dependencies_by_column.items()
    ]


def _build_structure_matrix(design: Design, columns: Array) -> Array:
    """Write statistics as vectors such that any linear relation among the vectors holds on every graph."""
    space, packed_terms = design.space, design.packed_statistics
    statistics = [design.statistics[k] for k in columns]
    loadings = packed_terms.loadings[:, columns]
    per_tie_values = np.zeros(len(columns))
    non_table_features = [
        packed_terms.mutual_feature_index,
        *(
            packed_terms.mutual_feature_index
            + 1
            + len(packed_terms.untabulated_columns)
            + np.arange(len(packed_terms.callback_columns))
        ),
    ]
    row_blocks = [loadings[non_table_features]]
    for kind, feature_slice in packed_terms.table_slices.items():
        table = loadings[feature_slice]
        differences = np.diff(table, axis=0)
        if kind.counts_ties:
            per_tie_values += table[0]
        elif kind.count_sum_per_tie:  # degrees add up to the ties, so a table's slope is an edges term
            per_tie_values += differences[0] * kind.count_sum_per_tie
            differences = np.diff(differences, axis=0)
        # Scaling by the values, not the steps, keeps their rounding errors small.
        row_blocks.append(
            differences
            / np.maximum(np.abs(table[len(table) - len(differences) :]).max(1, initial=1, keepdims=True), 1)
        )

    def build_rows(dyads: Array) -> Array:
        values = np.tile(per_tie_values, (len(dyads), 1))
        for k, statistic in enumerate(statistics):
            if statistic.covariate is not None:
                values[:, k] += compute_covariate_values(statistic.covariate, dyads)
        return values

    batches = (
        build_rows(dyads) * np.sqrt(dyad_counts / space.n_dyads)[:, None]
        for dyads, dyad_counts in iterate_weighted_dyads(design.exact_classes, space)
    )
    return np.vstack([compute_triangular_factor(batches, len(columns)), *row_blocks])
