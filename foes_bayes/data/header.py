"""Find the header of a table among titles, margins and notes."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, format_items
from .cells import MISSING_MARKERS, is_value_literal
from .grid import CellGrid
from .surveys import merge_survey_header

TOTAL_LABELS = ("total", "totals", "sum", "grand total")
_SAMPLE_ROW_COUNT = 200
_HEADER_HINT = "Give the header's line with header=, or header=False if there is none."

type Header = int | bool | None


class HeaderSplit(NamedTuple):
    """The names of the columns (None without a header; "" for an unnamed one) and the rows below them."""

    names: list[str] | None
    body: CellGrid


def drop_title(grid: CellGrid) -> CellGrid:
    """Drop leading title rows: text with too few cells for the table, or followed by a blank line."""
    sample_codes = grid.codes[:_SAMPLE_ROW_COUNT]
    nonempty_columns = np.flatnonzero(sample_codes[len(sample_codes) // 2 :].any(axis=0))
    column_count = len(nonempty_columns)
    modal_field_count = Counter(grid.field_counts[:_SAMPLE_ROW_COUNT].tolist()).most_common(1)[0][0]
    for start_row in range(len(sample_codes) - 1):
        nonempty_texts = [text for text in grid.get_row(start_row) if text]
        is_next_row_text = not any(map(is_value_literal, grid.get_row(start_row + 1)))
        is_too_short = len(nonempty_texts) < column_count - 1 or (
            len(nonempty_texts) == 1 and column_count > 1 and is_next_row_text
        )
        is_single_field = (
            grid.field_counts[start_row] != modal_field_count
            and len(nonempty_texts) == 1
            and modal_field_count > 1
        )
        is_separated = (
            grid.follows_blank[start_row + 1] and is_next_row_text and len(nonempty_texts) < column_count
        )
        has_row_name_column = column_count == 2 and np.array_equal(
            np.flatnonzero(sample_codes[start_row]), nonempty_columns[1:]
        )
        if (
            is_value_literal(nonempty_texts[0])
            or has_row_name_column
            or not (is_too_short or is_single_field or is_separated)
        ):
            break
    else:
        start_row = 0
    return grid.select_rows(slice(start_row, None))


def drop_rows_above_header(grid: CellGrid, header: Header) -> CellGrid:
    """Drop the rows above the header's line if that is given, and otherwise any title."""
    if header is None or isinstance(header, bool):
        return drop_title(grid)
    if header not in grid.line_numbers:
        raise InputError(f"{grid.name} has no header on line {header!r}. Lines count from 1.")
    return grid.select_rows(grid.line_numbers >= header)


def find_recurring_cells(grid: CellGrid, row_index: int) -> Array:
    """Return a mask of the cells of a row whose text recurs in a later row that is not a duplicate of it."""
    later_codes = grid.codes[row_index + 1 :]
    occurs_later = np.zeros(len(grid.texts), dtype=bool)
    occurs_later[later_codes[(later_codes != grid.codes[row_index]).any(axis=1)]] = True
    return occurs_later[grid.codes[row_index]] & (grid.codes[row_index] > 0)


def split_header(grid: CellGrid, header: Header = None) -> HeaderSplit:
    """Separate the header from the data rows. Raise `InputError` if the layout is ambiguous."""
    if isinstance(header, bool | None):
        grid = drop_title(merge_survey_header(grid) if header is not False else grid)
    else:
        grid = merge_survey_header(drop_rows_above_header(grid, header))
    if not (_has_header(grid) if header is None else header):
        _check_rows(grid, len(np.trim_zeros(grid.codes.any(axis=0), "b")))
        return HeaderSplit(None, grid.select_columns(grid.codes.any(axis=0)))

    names, body = grid.get_row(0), grid.select_rows(slice(1, None))
    repeated_header_mask = (body.codes == grid.codes[0]).all(axis=1)
    if (
        repeated_header_mask.any()
        and not any(map(is_value_literal, names))
        and not find_recurring_cells(grid, 0)[grid.codes[0] > 0].all()
    ):
        body = body.select_rows(~repeated_header_mask)
    if (
        len(body)
        and (body.field_counts == grid.field_counts[0] + 1).all()
        and body.codes[:, grid.field_counts[0]].any()
    ):
        names = ["", *names[:-1]]  # R's write.table leaves out the cell above the row names
    column_mask = np.array([bool(name) for name in names]) | body.codes.any(axis=0)
    _check_rows(body, max(j for j, name in enumerate(names) if name) + 1)
    names, body = (
        [name for name, is_retained in zip(names, column_mask, strict=True) if is_retained],
        body.select_columns(column_mask),
    )
    if "" in names[1:]:
        column_index = names.index("", 1)
        row_index = int(np.flatnonzero(body.codes[:, column_index])[0])
        raise body.create_error(
            row_index,
            f"{body.get_row(row_index)[column_index]!r} is in a column that has no name in the header.",
        )
    if duplicate_names := [name for name, occurrence_count in Counter(names).items() if occurrence_count > 1]:
        raise grid.create_error(0, f"the column names {format_items(duplicate_names)} repeat.")
    if header is None:
        check_single_header(body)
    return HeaderSplit(names, body)


def _has_header(grid: CellGrid) -> bool:
    first_row_texts = [text for text in grid.get_row(0) if text.casefold() not in MISSING_MARKERS]
    body_codes = grid.codes[1:_SAMPLE_ROW_COUNT]
    recurring_mask = (body_codes == grid.codes[0]).any(axis=0)[grid.codes[0] > 0]
    value_flags = [is_value_literal(text) for text in first_row_texts]
    if not any(value_flags) and not (
        first_row_texts and recurring_mask.all() and find_recurring_cells(grid, 0).any()
    ):
        return bool(first_row_texts)
    missing_mask = [
        text.casefold() in MISSING_MARKERS for text in grid.select_columns(grid.codes.any(axis=0)).get_row(0)
    ]
    if sum(value_flags) > len(value_flags) / 2 and (
        len(set(first_row_texts)) < len(first_row_texts) or any(missing_mask[1:])
    ):
        return False
    if len(first_row_texts) > 2 and all(text.isdigit() for text in first_row_texts[1:]):
        column_numbers = [int(text) for text in first_row_texts if text.isdigit()]
        if (
            column_numbers == list(range(column_numbers[0], column_numbers[0] + len(column_numbers)))
            and not recurring_mask.all()
        ):
            return True
    if not all(value_flags) and not recurring_mask.all():
        text_above_value_flags = [
            not is_value_literal(name) and is_value_literal(cell)
            for name, cell in zip(grid.get_row(0), grid.get_row(min(1, len(grid) - 1)), strict=True)
            if name
        ]
        if any(text_above_value_flags):
            return True
    raise grid.create_error(0, f"{format_items(first_row_texts)} could be a header or data. {_HEADER_HINT}")


def check_single_header(body: CellGrid, hint: str = _HEADER_HINT) -> None:
    """Raise `InputError` if the first row of ``body`` has text, and no value, above columns of values."""
    if len(body) < 3:
        return
    cells_above_values = []
    for first_cell, column in zip(
        body.get_row(0), body.texts[body.codes[1:_SAMPLE_ROW_COUNT]].T, strict=True
    ):
        later_texts = [text for text in set(column) if text.casefold() not in MISSING_MARKERS]
        if (
            later_texts
            and all(map(is_value_literal, later_texts))
            and first_cell.casefold() not in MISSING_MARKERS
        ):
            cells_above_values.append(first_cell)
    if cells_above_values and not any(map(is_value_literal, cells_above_values)):
        raise body.create_error(
            0,
            f"this line and the one above both look like a header ({format_items(cells_above_values)}). "
            f"Remove one. {hint}",
        )


def _check_rows(body: CellGrid, min_field_count: int) -> None:
    if len(short_row_indices := np.flatnonzero(body.field_counts < min_field_count)):
        raise body.create_error(
            short_row_indices[0],
            f"expected {min_field_count} fields but found {body.field_counts[short_row_indices[0]]}.",
        )
    if len(body) > 1 and min_field_count > 1:
        last_row_texts = [text for text in body.get_row(-1) if text]
        is_footnote = (
            body.follows_blank[-1] and len(last_row_texts) == 1 and not is_value_literal(last_row_texts[0])
        )
        if is_footnote or last_row_texts[0].casefold().rstrip(":") in TOTAL_LABELS:
            raise body.create_error(
                -1, f"{last_row_texts[0]!r} looks like a note or a total, not like data. Remove the line."
            )
