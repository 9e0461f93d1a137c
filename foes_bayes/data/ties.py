"""Extract ties from an edge list or an adjacency matrix."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.arrays import Array
from ..core.errors import InputError, create_unknown_name_error, format_items, warn_user
from .cells import MISSING_MARKERS, TRUTH_VALUES, is_value_literal, normalize_id, parse_column
from .grid import CellGrid
from .header import (
    TOTAL_LABELS,
    Header,
    check_single_header,
    drop_rows_above_header,
    drop_title,
    find_recurring_cells,
    split_header,
)

# These are names of endpoint columns, but are also common node ids.
_NODE_LIKE_NAMES = (("node1", "node2"), ("v1", "v2"), ("u", "v"), ("i", "j"))
ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("tail", "head"),
    ("sender", "receiver"),
    ("ego", "alter"),
    ("src", "dst"),
    *_NODE_LIKE_NAMES,
)
ID_NAMES = ("vertexnames", "id", "nodeid", "node", "vertexid", "vertex", "name", "label")
WEIGHT_NAMES = ("weight", "weights", "value", "strength", "count", "tie")
# The first comment line of a KONECT or SNAP edge list.
_DIRECTION_COMMENT_PATTERN = re.compile(
    r"^(?:% (?P<konect>a?sym|bip) \w+|# (?P<snap>(?:Und|D)irected) graph)", re.MULTILINE
)


class TieList(NamedTuple):
    """Listed pairs and their values (None if there are none; NaN for an unobserved dyad).

    A matrix also declares its ``nodes``, which are ``is_anonymous`` if they are mere positions, and
    a two-mode matrix those of its ``first_mode``. ``directed`` and ``bipartite`` are what the source
    states: None and False if it states nothing.
    """

    name: str
    sources: Sequence[str]
    targets: Sequence[str]
    values: Array | None
    nodes: Sequence[str] | None = None
    is_anonymous: bool = False
    is_matrix: bool = False
    first_mode: Sequence[str] | None = None
    directed: bool | None = None
    bipartite: bool = False


def normalize_name(name: str) -> str:
    """Return ``name`` case-folded, without whitespace, underscores and dots."""
    return re.sub(r"[\s_.]", "", name.casefold())


def find_column(names: Sequence[str], expected_name: str) -> int:
    """Locate a column by its exact name, or else by its name in another letter case."""
    matches = [j for j, name in enumerate(names) if name == expected_name] or [
        j for j, name in enumerate(names) if normalize_name(name) == normalize_name(expected_name)
    ]
    if len(matches) != 1:
        raise create_unknown_name_error("column", expected_name, names)
    return matches[0]


def parse_edge_list(
    grid: CellGrid,
    ends: tuple[str, str] | None,
    weight: str | bool | None,
    header: Header,
    **cell_options: Any,
) -> TieList:
    """Read one tie per row."""
    endpoint_name_pairs = [ends] if ends else ENDPOINT_NAMES
    should_detect_header = header is None
    if should_detect_header:
        header = (
            _find_header_line(grid, endpoint_name_pairs)
            or bool(ends)
            or _has_unknown_header(drop_title(grid))
        )
    names, body = split_header(grid, header)
    has_header, names = names is not None, names or [f"x{j}" for j in range(body.codes.shape[1])]
    named_columns = [j for j, name in enumerate(names) if name]
    if len(named_columns) < 2:
        raise InputError(f"{grid.name} has one column, but an edge list needs two.")
    if ends:
        endpoint_columns = [find_column(names, end) for end in ends]
    elif not (endpoint_columns := _find_endpoint_columns(names, endpoint_name_pairs)):
        if (
            has_header
            and len(named_columns) > 2
            and normalize_name(names[named_columns[2]]) not in WEIGHT_NAMES
        ):
            raise InputError(
                f"{grid.name}: which of {format_items(names)} are the two ends? Name them with ends=. "
                "If it is a matrix, put the row labels first and remove any other text column."
            )
        endpoint_columns = named_columns[:2]
    if should_detect_header and has_header:
        check_single_header(body.select_columns(endpoint_columns), "If it is a tie, pass header=True.")
    if len(incomplete_rows := np.flatnonzero((body.codes[:, endpoint_columns] == 0).any(axis=1))):
        raise body.create_error(
            incomplete_rows[0], "a tie needs both ends. List isolated nodes in a node table."
        )

    type_column = _find_type_column(names, body)
    extra_columns = [j for j in named_columns if j not in (*endpoint_columns, type_column)]
    if isinstance(weight, str):
        weight_columns = [find_column(names, weight)]
    else:
        weight_columns = (
            [j for j in extra_columns if normalize_name(names[j]) in WEIGHT_NAMES][:1]
            if weight is None
            else []
        )
    if weight is None and extra_columns and not weight_columns:
        for j in extra_columns:
            values = parse_column(body, j, names[j], **cell_options)
            if pd.api.types.is_numeric_dtype(values) and not (np.asarray(values) > 0).all():
                raise InputError(
                    f"{grid.name}: column {names[j]!r} may say which rows are ties. Pass weight={names[j]!r} "
                    "if it does, or weight=False if every row is a tie."
                )
        warn_user(
            f"{grid.name}: every row is a tie, and the columns "
            f"{format_items(names[j] for j in extra_columns)} are ignored."
        )
    tie_values = (
        _parse_tie_values(body, weight_columns[0], names[weight_columns[0]], cell_options)
        if weight_columns
        else None
    )
    ties = TieList(
        grid.name, _get_ids(body, endpoint_columns[0]), _get_ids(body, endpoint_columns[1]), tie_values
    )
    if type_column is not None:
        return _apply_type_column(ties, body, type_column)
    if comment := _DIRECTION_COMMENT_PATTERN.search(grid.comments):
        if comment["konect"] == "bip":
            return ties._replace(bipartite=True)
        return ties._replace(directed=comment["konect"] == "asym" or comment["snap"] == "Directed")
    return ties


def is_matrix_layout(grid: CellGrid) -> bool:
    """Whether the cells, apart from any labels, form a square or hold only 0 and 1."""
    grid = drop_title(grid)
    grid = grid.select_columns(grid.codes.any(axis=0))
    row_count, column_count = grid.codes.shape
    if column_count < 3 or row_count < 2 or _find_endpoint_columns(grid.get_row(0), ENDPOINT_NAMES):
        return False
    is_square = row_count == column_count > 3 or (
        row_count == column_count + 1 > 4 and len(set(grid.get_row(0))) == column_count
    )
    has_matching_labels = set(grid.get_row(0)[1:]) == set(grid.get_column(0)[1:])
    return is_square or has_matching_labels or _is_binary(grid, grid.codes[1:, 1:])


def parse_matrix(
    grid: CellGrid, bipartite: bool, directed: bool, header: Header, **cell_options: Any
) -> TieList:
    """Read a matrix whose rows and columns are matched by their labels, if it has any."""
    grid = drop_rows_above_header(grid, header)
    grid = grid.select_columns(grid.codes.any(axis=0))
    if grid.codes[0, -1] == 0 and set(grid.get_column(-1)[1:]) == set(grid.get_row(0)[:-1]) - {"0", "1"}:
        grid = grid.select_columns(np.roll(np.arange(grid.codes.shape[1]), 1))  # the row labels came last
    first_row, (row_count, column_count) = grid.get_row(0), grid.codes.shape
    column_labels = row_labels = None
    if _has_column_labels(grid, bipartite) if header is None else header:
        grid = grid.select_rows(slice(1, None))
        column_labels, first_column = [normalize_id(text) for text in first_row if text], _get_ids(grid, 0)
        if (
            len(column_labels) < column_count
            or not all(map(is_value_literal, first_column))
            or (_has_numeric_row_ids(grid, first_row[0]) if bipartite else row_count == column_count)
        ):
            row_labels, column_labels, grid = (
                first_column,
                column_labels[1 - column_count :],
                grid.select_columns(slice(1, None)),
            )
        elif not bipartite:
            row_labels = column_labels
    if len(short_row_indices := np.flatnonzero(grid.field_counts < column_count)):
        raise grid.create_error(
            short_row_indices[0],
            f"expected {column_count} fields but found {grid.field_counts[short_row_indices[0]]}.",
        )
    labels = column_labels or [str(j + 1) for j in range(grid.codes.shape[1])]
    for label in (*(row_labels or [])[-1:], labels[-1]):
        if label.casefold().rstrip(":") in TOTAL_LABELS:
            raise InputError(
                f"{grid.name}: {label!r} looks like a total, not a node. Remove its row or column."
            )
    values = np.column_stack(
        [_parse_tie_values(grid, j, label, cell_options) for j, label in enumerate(labels)]
    )
    empty_mask = grid.codes == 0
    if not (values == 0).any():
        values[empty_mask] = 0  # only the ties were written
    elif not (bipartite or directed) and row_labels == column_labels and len(values) == len(labels):
        lower_triangle_mask = np.tri(len(values), k=-1, dtype=bool)
        if (
            empty_mask[lower_triangle_mask].all() or empty_mask[lower_triangle_mask.T].all()
        ):  # only one triangle was written
            values = np.where(empty_mask, values.T, values)
    return extract_matrix_ties(grid.name, values, bipartite, row_labels, column_labels)


def extract_matrix_ties(
    name: str,
    values: Any,
    bipartite: bool,
    row_labels: Sequence[str] | None = None,
    column_labels: Sequence[str] | None = None,
) -> TieList:
    """Read a dense or sparse matrix. In a two-mode matrix, the rows are one mode and the columns the other."""
    row_count, column_count = values.shape
    is_anonymous = row_labels is None and column_labels is None
    if bipartite:
        row_labels = row_labels or [str(i) for i in range(row_count)]
        column_labels = column_labels or [str(row_count + j) for j in range(column_count)]
        nodes = [*row_labels, *column_labels]
    else:
        if row_count != column_count:
            raise InputError(
                f"{name} is {row_count} by {column_count}. If it is a two-mode matrix, pass bipartite=True."
            )
        nodes = list(row_labels or map(str, range(row_count)))
        row_labels, column_labels = nodes, column_labels or nodes
        label_by_casefold = {label.casefold(): label for label in nodes}
        if set(column_labels) != set(nodes):
            # R's data.frame puts an X before a column name that starts with a digit.
            column_labels = [
                label_by_casefold.get(column_label.casefold())
                or label_by_casefold.get(column_label.removeprefix("X"), column_label)
                for column_label in column_labels
            ]
        if unmatched_labels := sorted(set(row_labels) ^ set(column_labels)):
            raise InputError(
                f"{name}: the labels {format_items(unmatched_labels)} are not on both a row and a column."
            )
    if duplicate_labels := pd.Index(nodes)[pd.Index(nodes).duplicated()].tolist():
        raise InputError(f"{name}: the labels {format_items(duplicate_labels)} repeat.")
    entries = sparse.coo_array(values)
    entries.sum_duplicates()
    row_label_array, column_label_array = (
        np.array(row_labels, dtype=object),
        np.array(column_labels, dtype=object),
    )
    sources, targets = list(row_label_array[entries.row]), list(column_label_array[entries.col])
    return TieList(
        name, sources, targets, entries.data, nodes, is_anonymous, True, row_labels if bipartite else None
    )


def _find_type_column(names: Sequence[str], body: CellGrid) -> int | None:
    """Return the index of Gephi's Type column, which says whether each tie is directed."""
    for index, name in enumerate(names):
        if normalize_name(name) == "type" and {"directed", "undirected"} & set(
            map(str.casefold, body.get_column(index))
        ):
            return index
    return None


def _apply_type_column(ties: TieList, body: CellGrid, column_index: int) -> TieList:
    types = pd.Series(body.get_column(column_index)).str.casefold()
    if len(invalid_rows := np.flatnonzero(~types.isin(["directed", "undirected"]))):
        value = body.get_row(invalid_rows[0])[column_index]
        raise body.create_error(invalid_rows[0], f"Type must be Directed or Undirected, not {value!r}.")
    undirected_rows = np.flatnonzero(types == "undirected").tolist()
    if len(undirected_rows) in (0, len(types)):
        return ties._replace(directed=not undirected_rows)
    warn_user(f"{ties.name} mixes directed and undirected ties. Each undirected tie is read as two arcs.")
    return ties._replace(
        sources=[*ties.sources, *(ties.targets[row] for row in undirected_rows)],
        targets=[*ties.targets, *(ties.sources[row] for row in undirected_rows)],
        values=None if ties.values is None else np.concatenate([ties.values, ties.values[undirected_rows]]),
        directed=True,
    )


def _get_ids(grid: CellGrid, column_index: int) -> list[str]:
    return [normalize_id(text) for text in grid.get_column(column_index)]


def _find_endpoint_columns(names: Sequence[str], candidates: Sequence[tuple[str, str]]) -> list[int]:
    normalized_names = [normalize_name(name) for name in names]
    for pair in candidates:
        # Three or more such names, as in V1 V2 V3 V4, are the header of a matrix.
        if all(normalize_name(end) in normalized_names for end in pair) and not (
            pair == ("v1", "v2") and "v3" in normalized_names
        ):
            return [normalized_names.index(normalize_name(end)) for end in pair]
    return []


def _find_header_line(grid: CellGrid, candidates: Sequence[tuple[str, str]]) -> int | None:
    """Find the line that names the two ends, and reject one that may be a tie between nodes of those names."""
    for row_index in range(min(len(grid), 20)):
        if endpoint_columns := _find_endpoint_columns(grid.get_row(row_index), candidates):
            endpoint_grid = grid.select_columns(endpoint_columns)
            if (
                candidates is ENDPOINT_NAMES
                and _find_endpoint_columns(endpoint_grid.get_row(row_index), _NODE_LIKE_NAMES)
                and any(
                    find_recurring_cells(endpoint_grid, earlier_row).any()
                    for earlier_row in range(row_index + 1)
                )
            ):
                raise _create_header_error(grid, row_index, endpoint_grid.get_row(row_index))
            return int(grid.line_numbers[row_index])
    return None


def _create_header_error(grid: CellGrid, row_index: int, endpoint_texts: list[str]) -> InputError:
    return grid.create_error(
        row_index,
        f"{format_items(endpoint_texts)} could be a header or a tie. Pass header=True or header=False.",
    )


def _has_unknown_header(grid: CellGrid) -> bool:
    """Decide whether a first row that names no known columns is a header or a tie."""
    endpoint_columns = [j for j, text in enumerate(grid.get_row(0)) if text][:2]
    endpoint_texts = [grid.get_row(0)[j] for j in endpoint_columns]
    if np.isin(grid.codes[0, endpoint_columns], grid.codes[1:, endpoint_columns]).any():
        return False
    if all(map(is_value_literal, endpoint_texts)):
        # pandas numbers the columns of a table that has no names.
        return (
            endpoint_texts == ["0", "1"]
            and len(grid) > 1
            and not any(is_value_literal(grid.get_row(1)[j]) for j in endpoint_columns)
        )
    if len(grid) > 1 and all(is_value_literal(grid.get_row(1)[j]) for j in endpoint_columns):
        return True
    raise _create_header_error(grid, 0, endpoint_texts)


def _is_binary(grid: CellGrid, codes: Array) -> bool:
    texts = {normalize_id(text).casefold() for text in grid.texts[pd.unique(codes.ravel())]}
    return texts <= {"0", "1", *TRUTH_VALUES, *MISSING_MARKERS}


def _has_column_labels(grid: CellGrid, bipartite: bool) -> bool:
    """Decide whether the first row of a matrix holds labels or values."""
    (corner_cell, *labels), (row_count, column_count) = grid.get_row(0), grid.codes.shape
    if len({corner_cell, *labels}) < column_count:
        return False
    if not all(map(is_value_literal, labels)):
        return True
    is_possible_data_row = (is_value_literal(corner_cell) or corner_cell.casefold() in MISSING_MARKERS) and (
        bipartite or row_count == column_count
    )
    if is_possible_data_row and not _is_binary(grid, grid.codes[1:, 1:]):
        if not all(normalize_id(label).isdigit() for label in labels):
            return False
        if corner_cell and column_count > 3:
            raise grid.create_error(
                0, "these numbers could be labels or values. Pass header=True or header=False."
            )
    return column_count > 3 or not is_value_literal(corner_cell)


def _has_numeric_row_ids(body: CellGrid, name: str) -> bool:
    """Decide whether the numbers in the first column of a two-mode matrix are ids or values."""
    if normalize_name(name) in ID_NAMES:
        return True
    if len(np.unique(body.codes[:, 0])) < len(body) or _is_binary(body, body.codes[:, 0]):
        return False
    if _is_binary(body, body.codes[:, 1:]):
        return True
    raise InputError(
        f"{body.name}: column {name!r} could hold ids or values. Put ids first, under the name 'id'."
    )


def _parse_tie_values(grid: CellGrid, column_index: int, name: str, cell_options: dict[str, Any]) -> Array:
    values = parse_column(grid, column_index, name, **cell_options)
    if not pd.api.types.is_numeric_dtype(values):
        for row_index, text in enumerate(values):
            if isinstance(text, str) and not is_value_literal(text):
                raise grid.create_error(row_index, f"{text!r} in column {name!r} is not a number.")
        raise InputError(
            f"{grid.name}: the numbers in column {name!r} do not all use the expected decimal mark."
        )
    return np.asarray(values, dtype=np.float64)
