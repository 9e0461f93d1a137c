"""Read a node table, and match the ids that ties use to it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, format_items, warn_user
from .cells import MISSING_MARKERS, is_value_literal, normalize_id, parse_attribute
from .grid import CellGrid
from .header import Header, check_single_header, drop_title, split_header
from .ties import ID_NAMES, find_column, normalize_name

_HEADER_HINT = (
    "Pass node_header=True if the first row is the only header, or node_header=False if it is a node."
)


def parse_node_table(
    grid: CellGrid, id_column: str | None, used_ids: set[str], header: Header = None, **cell_options: Any
) -> dict[str, dict[str, Any]]:
    """Return each id's attributes, leaving out those that are missing. ``used_ids`` holds the ids of the ties."""
    should_detect_header = header is None
    if should_detect_header:
        header = _find_header_line(grid, id_column)
    names, body = split_header(grid, header)
    if names is None:
        if should_detect_header:
            raise InputError(
                f"{grid.name} needs a header that names its id column and its attributes, or node_header=False."
            )
        names = [f"x{j}" for j in range(body.codes.shape[1])]
    id_column_index = find_column(names, id_column) if id_column else _find_id_column(names, body, used_ids)
    ids = pd.Index([normalize_id(text) for text in body.get_column(id_column_index)], dtype=object)
    if header is None and any(name and name in body.get_column(j) for j, name in enumerate(names)):
        raise InputError(f"{grid.name}: {format_items(names)} could be a header or a node. {_HEADER_HINT}")
    if should_detect_header and len(ids) and _fold_id(ids[0]) not in set(map(_fold_id, used_ids)):
        check_single_header(body, _HEADER_HINT)
    for row_index in np.flatnonzero(ids.duplicated() | (ids == ""))[:1]:
        raise body.create_error(
            row_index, f"the id {ids[row_index]!r} is listed twice." if ids[row_index] else "the id is empty."
        )
    attributes: dict[str, dict[str, Any]] = {node_id: {} for node_id in ids}
    for j, name in enumerate(names):
        if j != id_column_index and name:
            column = parse_attribute(body, j, name, **cell_options)
            for node_id, value in zip(ids, _merge_case_variants(grid.name, name, column), strict=True):
                if value is not None:
                    attributes[node_id][name] = value
    return attributes


def has_node_header(grid: CellGrid, id_column: str | None, used_ids: set[str]) -> bool:
    """Return whether a node table has a header although the ties, whose ids are ``used_ids``, have none."""
    grid = drop_title(grid)
    first_row = grid.get_row(0)
    if _fold_id(normalize_id(first_row[0])) in set(map(_fold_id, used_ids)) or is_value_literal(first_row[0]):
        return False
    if not first_row[0] or _find_header_line(grid, id_column):
        return True
    columns = [grid.get_column(j)[1:] for j in range(len(first_row))]
    if any(
        cell and (is_value_literal(cell) or cell in column)
        for cell, column in zip(first_row, columns, strict=True)
    ):
        return False
    if any(all(map(is_value_literal, column)) for column in columns):
        return True
    raise grid.create_error(0, f"{format_items(first_row)} could be a header or a node. {_HEADER_HINT}")


def match_ids(
    source_name: str, used_ids: Iterable[str], declared_ids: Sequence[str], table_name: str
) -> dict[str, str]:
    """Map each of ``used_ids`` to the declared id that it equals, exactly or up to case and leading zeros."""
    declared_id_set, folded_counts = set(declared_ids), Counter(map(_fold_id, declared_ids))
    id_by_folded_id = {
        _fold_id(node_id): node_id for node_id in declared_ids if folded_counts[_fold_id(node_id)] == 1
    }
    matched_ids = {
        node_id: node_id if node_id in declared_id_set else id_by_folded_id.get(_fold_id(node_id), "")
        for node_id in used_ids
    }
    if unknown_ids := sorted(node_id for node_id, match in matched_ids.items() if not match):
        raise InputError(
            f"{source_name} uses ids that {table_name} does not list: {format_items(unknown_ids)}."
        )
    return matched_ids


def check_distinct_ids(source_name: str, ids: Sequence[str]) -> None:
    """Reject ids that are missing-value markers, or that are equal up to case and leading zeros."""
    id_by_folded_id: dict[str, str] = {}
    for node_id in ids:
        if node_id.casefold() in MISSING_MARKERS:
            raise InputError(
                f"{source_name}: a tie ends at {node_id!r}. If that is a node, list it in a node table."
            )
        if (previous_id := id_by_folded_id.setdefault(_fold_id(node_id), node_id)) != node_id:
            raise InputError(
                f"{source_name}: are {previous_id!r} and {node_id!r} one node? Use one spelling, or pass a "
                "node table as nodes=."
            )


def convert_ids(ids: Sequence[str]) -> dict[str, int | str]:
    """Use integers as ids if every id is one."""
    all_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,30}", node_id) for node_id in ids)
    return {node_id: int(node_id) if all_integers else node_id for node_id in ids}


def _find_header_line(grid: CellGrid, id_column: str | None) -> int | None:
    id_names = {normalize_name(id_column)} if id_column else set(ID_NAMES)
    for row_index in range(min(len(grid), 20)):
        if id_names & set(map(normalize_name, grid.get_row(row_index))):
            return int(grid.line_numbers[row_index])
    return None


def _fold_id(node_id: str) -> str:
    return node_id.lstrip("0") if node_id.isdigit() else " ".join(node_id.casefold().split())


def _find_id_column(names: list[str], body: CellGrid, used_ids: set[str]) -> int:
    normalized_names, folded_used_ids = [normalize_name(name) for name in names], set(map(_fold_id, used_ids))
    candidate_columns = [normalized_names.index(name) for name in ID_NAMES if name in normalized_names]
    # An unnamed first column holds row numbers as often as ids.
    fallback_columns = [] if candidate_columns else [1, 0] if names[0] == "" and len(names) > 1 else [0]
    ids_by_column = {
        j: [_fold_id(normalize_id(text)) for text in body.get_column(j)]
        for j in candidate_columns or fallback_columns
    }
    covering_columns = [
        j
        for j in ids_by_column
        if folded_used_ids <= set(ids_by_column[j])
        and (candidate_columns or len(set(ids_by_column[j])) == len(body))
    ]
    if fallback_columns and len(covering_columns) == 2 and ids_by_column[0] != ids_by_column[1]:
        raise InputError(
            f"{body.name}: the ids could be the unnamed row labels or column {names[1]!r}. Name the right one 'id'."
        )
    return (covering_columns or list(ids_by_column))[0]


def _merge_case_variants(table_name: str, column_name: str, values: list[Any]) -> list[Any]:
    spelling_counts = Counter(value for value in values if isinstance(value, str))
    canonical_spellings: dict[str, str] = {}
    for text, _ in spelling_counts.most_common():
        canonical_spellings.setdefault(text.casefold(), text)
    if len(canonical_spellings) == len(spelling_counts):
        return values
    replacements = [
        f"{text!r} as {canonical_spellings[text.casefold()]!r}"
        for text in spelling_counts
        if text not in canonical_spellings.values()
    ]
    warn_user(
        f"{table_name}: in column {column_name!r}, letter case is ignored: read {', '.join(replacements[:5])}."
    )
    return [canonical_spellings[value.casefold()] if isinstance(value, str) else value for value in values]
