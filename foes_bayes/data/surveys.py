"""Reduce the several header rows of a Qualtrics or SurveyMonkey export to one."""

from dataclasses import replace

import numpy as np

from ..core.errors import warn_user
from .grid import CellGrid

_MAX_HEADER_ROW = 20
_SURVEYMONKEY_PLACEHOLDERS = {"Response", "Open-Ended Response"}


def merge_survey_header(grid: CellGrid) -> CellGrid:
    """Return ``grid`` with one header row if it is a survey export, and otherwise unchanged."""
    for row_index in range(1, min(len(grid), _MAX_HEADER_ROW)):
        cells = grid.get_row(row_index)
        if any(cell.startswith('{"ImportId"') for cell in cells):
            # Qualtrics writes column names, question texts and import ids.
            return _drop_rows(grid, list(range(max(row_index - 1, 1), row_index + 1)), "Qualtrics")
        if _is_surveymonkey_subheader(grid, row_index):
            return _drop_rows(_join_header_rows(grid, row_index), [row_index], "SurveyMonkey")
    return grid


def _is_surveymonkey_subheader(grid: CellGrid, row_index: int) -> bool:
    cells = grid.get_row(row_index)
    # Every respondent has an id, so the cell below that column's name is empty only in the second header row.
    if cells[0] or not grid.codes[row_index - 1, 0] or not grid.codes[row_index + 1 :, 0].all():
        return False
    return grid.get_row(row_index - 1)[0].replace(" ", "") == "RespondentID" or any(
        cell in _SURVEYMONKEY_PLACEHOLDERS
        and (grid.codes[:, index] == grid.codes[row_index, index]).sum() == 1
        for index, cell in enumerate(cells)
    )


def _join_header_rows(grid: CellGrid, row_index: int) -> CellGrid:
    """Name each column ``question - option``. SurveyMonkey writes a question above its first option only."""
    names, question = [], ""
    for title, option in zip(grid.get_row(row_index - 1), grid.get_row(row_index), strict=True):
        question = title or question
        names.append(
            f"{question} - {option}" if option and option not in _SURVEYMONKEY_PLACEHOLDERS else title
        )
    codes = grid.codes.copy()
    codes[row_index - 1] = [len(grid.texts) + index if name else 0 for index, name in enumerate(names)]
    return replace(grid, codes=codes, texts=np.concatenate([grid.texts, np.array(names, dtype=object)]))


def _drop_rows(grid: CellGrid, row_indices: list[int], product_name: str) -> CellGrid:
    line_description = " and ".join(f"line {line}" for line in grid.line_numbers[row_indices])
    warn_user(f"{grid.name}: read {line_description} as part of a {product_name} header, not as data.")
    return grid.select_rows(np.delete(np.arange(len(grid)), row_indices))
