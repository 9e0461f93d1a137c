"""Detect survey codings that would be misread: numeric codes for missing values, and checkbox columns."""

import re
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, format_items, warn_user

CHECKBOX_REMEDY = "If a blank means no, as in a checkbox export, use table.fillna(0)."
# 7, 8, 9, 77, 88, 97, 98, 99, 999 and so on, of either sign.
_MISSING_CODE_PATTERN = re.compile(r"-?(7+|8+|9+[78]?)")
_MIN_CHECKBOX_MISSING_COUNT = 5
_RATING_SCALE = range(-5, 11)


def describe_missing_codes(values: Sequence[Any], max_level_count: int = 5) -> str:
    """Name the distinct ``values`` that look like codes for a missing value, with the remedy; "" if none does.

    Such a code is an outlier among the other values, which are at most ``max_level_count`` small integers.
    """
    if not all(isinstance(value, Real) for value in values):
        return ""
    codes = [value for value in values if _MISSING_CODE_PATTERN.fullmatch(f"{value:g}")]
    levels = [value for value in values if value not in codes]
    if (
        not codes
        or not 0 < len(levels) <= max_level_count
        or any(level not in range(-5, 6) for level in levels)
    ):
        return ""
    return _describe_code_remedy(codes)


def _describe_code_remedy(codes: Sequence[Any]) -> str:
    text = ", ".join(f"{code:g}" for code in codes)
    return (
        f"If {text} marks a missing value, replace it with NaN, as in table.replace([{text}], np.nan), or list it "
        "in the missing= option of read_table."
    )


def validate_thresholded_values(name: str, distinct_values: Array, threshold: float) -> None:
    """Reject a code such as 99 or -9 in a rating scale, which ``threshold`` would read as an answer.

    A 9 beside a short scale may be a count, so it gets a notice.
    """
    values = distinct_values[~np.isnan(distinct_values)]
    in_scale_mask = np.isin(values, _RATING_SCALE)
    levels, outliers = values[in_scale_mask], values[~in_scale_mask]
    if len(levels) < 2 or not levels.min() < threshold <= levels.max():
        return
    if len(outliers) and all(_MISSING_CODE_PATTERN.fullmatch(f"{value:g}") for value in outliers):
        raise InputError(
            f"Column {name!r} holds {format_items(outliers.tolist())}, far outside its other values. "
            f"{_describe_code_remedy(outliers.tolist())} If it is a real value, clip the column."
        )
    if not len(outliers) and 9 in levels and threshold <= np.sort(levels)[-2] <= 5:
        warn_user(f"Column {name!r} holds 9, which the threshold counts as 1. {_describe_code_remedy([9])}")


def has_checkbox_coding(spins: Array) -> bool:
    """Return whether a table of spins (0 for a missing cell) holds only +1 and missing cells, and some of each."""
    return bool(spins.size and spins.min() == 0 and spins.max() == 1)


def validate_missing_cells(
    spins: Array, column_names: Sequence[str], thresholded_columns: Collection[str] = ()
) -> None:
    """Reject training data whose blanks must mean no, and issue a notice for single columns where they may.

    A threshold states a column's coding, so ``thresholded_columns`` columns are exempt.
    """
    if not thresholded_columns and has_checkbox_coding(spins):
        raise InputError(
            f"Every cell of the table is 1 or blank, and a blank is read as missing. {CHECKBOX_REMEDY} "
            "If it does mean missing, give the model threshold=1."
        )
    warn_checkbox_columns(spins, column_names, thresholded_columns)


def warn_checkbox_columns(
    spins: Array, column_names: Sequence[str], thresholded_columns: Collection[str] = ()
) -> None:
    """Issue a notice that names the columns with only +1 and several missing cells."""
    candidate_indices = np.flatnonzero((spins.min(axis=0) == 0) & (spins.max(axis=0) == 1)).tolist()
    if checkbox_columns := [
        column_names[j]
        for j in candidate_indices
        if column_names[j] not in thresholded_columns
        and np.count_nonzero(spins[:, j] == 0) >= _MIN_CHECKBOX_MISSING_COUNT
    ]:
        warn_user(
            f"The columns {format_items(checkbox_columns)} hold only 1 or blank, and a blank is read as "
            f"missing. {CHECKBOX_REMEDY}"
        )
