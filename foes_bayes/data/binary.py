"""Convert a table of binary values to spins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.arrays import Array
from ..core.errors import InputError, LimitError, create_unknown_name_error, format_items
from .coding_checks import describe_missing_codes, validate_thresholded_values
from .column_labels import get_default_names, has_default_labels, match_labels

MAX_CELLS = 2**30
BOOLEAN_WORDS = {"yes": 1, "y": 1, "true": 1, "t": 1, "no": 0, "n": 0, "false": 0, "f": 0}

type Threshold = float | Mapping[str, float] | None


class BinaryTable(NamedTuple):
    """Rows of int8 spins (-1 or +1, and 0 for a missing cell), with the names of the columns."""

    spins: Array
    columns: list[str]

    def to_frame(self) -> pd.DataFrame:
        """Return the table as 0/1 with NaN for missing cells, which `parse_binary_table` reads back unchanged."""
        values = (self.spins > 0).astype(np.int8)
        if not self.spins.all():
            values = np.where(self.spins == 0, np.nan, values).astype(np.float32)
        return pd.DataFrame(values, columns=self.columns)


def parse_binary_table(
    table: Any, threshold: Threshold = None, columns: Sequence[str] | None = None
) -> BinaryTable:
    """Validate a DataFrame, array or sparse matrix of 0/1, -1/+1, booleans or yes/no.

    Parameters
    ----------
    table
        One row per observation. No row is ever dropped.
    threshold
        Code values at or above it as +1: one number for every column, or one for each named column.
    columns
        The columns of a fitted model. A DataFrame is matched to them by name, an array by position.
    """
    frame = _convert_to_frame(table, columns)
    column_names = list(frame.columns)
    thresholds = resolve_thresholds(threshold, column_names)
    spins = np.empty(frame.shape, dtype=np.int8, order="F")
    column_by_low_code: dict[float, str] = {}
    for j, name in enumerate(column_names):
        values = _parse_numbers(name, frame[name])
        if (column_threshold := thresholds.get(name)) is None:
            column_by_low_code |= dict.fromkeys(_find_low_codes(name, values), name)
        elif _is_boolean_column(frame[name]):
            column_threshold = None  # true and yes are +1 whatever the threshold
        else:
            validate_thresholded_values(name, pd.unique(values), column_threshold)
        spins[:, j] = (values >= (1 if column_threshold is None else column_threshold)).view(np.int8) * 2 - 1
        spins[np.isnan(values), j] = 0
    if len(column_by_low_code) > 1:
        raise InputError(
            f"Column {column_by_low_code[0]!r} holds 0 but column {column_by_low_code[-1]!r} holds -1, so "
            "one of them may mark a missing answer. Use one coding, and leave missing cells empty."
        )
    return BinaryTable(np.ascontiguousarray(spins), column_names)


def resolve_thresholds(threshold: Threshold, names: Sequence[str]) -> dict[str, float]:
    """Return the threshold of each column that has one, by the column's name."""
    thresholds: dict[str, float | None]
    if isinstance(threshold, Mapping):
        thresholds = dict(zip(match_labels(threshold, names), threshold.values(), strict=True))
    else:
        thresholds = dict.fromkeys(names, threshold)
    for name in sorted(thresholds.keys() - set(names)):
        raise create_unknown_name_error("column in threshold", name, names)
    for name, column_threshold in thresholds.items():
        if column_threshold is not None and not (
            isinstance(column_threshold, int | float | np.number) and np.isfinite(column_threshold)
        ):
            raise InputError(f"The threshold for column {name!r} must be a number, not {column_threshold!r}.")
    return {
        name: float(column_threshold)
        for name, column_threshold in thresholds.items()
        if column_threshold is not None
    }


def iterate_columns(table: Any, columns: Sequence[str], names: Iterable[str]) -> Iterator[Array]:
    """Yield the named columns as floats, before any threshold. ``columns`` is as for `parse_binary_table`."""
    frame = _convert_to_frame(table, columns)
    return (_parse_numbers(name, frame[name]) for name in names)


def _is_boolean_column(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return pd.api.types.is_bool_dtype(column)
    return all(str(level).strip().casefold() in {*BOOLEAN_WORDS, ""} for level in column.dropna().unique())


def _convert_to_frame(table: Any, columns: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(table, BinaryTable):
        table = table.to_frame()
    if not hasattr(table, "shape") and not isinstance(table, Mapping):
        if not isinstance(table, Sequence) or isinstance(table, str):
            raise InputError(
                f"Expected a table, not {type(table).__name__}. To read a file, call read_table."
            )
        if len({np.shape(row) for row in table}) > 1:
            raise InputError("The rows of the table differ in length.")
        table = np.array(table)
    if isinstance(table, Mapping):
        table = pd.DataFrame(table)
    if len(table.shape) != 2 or 0 in table.shape:
        raise InputError(f"A table needs rows and columns, but this one has shape {table.shape}.")
    if table.shape[0] * table.shape[1] > MAX_CELLS:
        raise LimitError(
            f"A table may have {MAX_CELLS:,} cells, not {table.shape}. Fit a sample of its rows."
        )
    if sparse.issparse(table):
        table = table.toarray()
    frame = pd.DataFrame(table, copy=False) if not hasattr(table, "to_pandas") else table.to_pandas()
    is_labelled = (
        hasattr(table, "columns") and columns is not None and set(map(str, frame.columns)) == set(columns)
    )
    if has_default_labels(frame) and not is_labelled:
        if columns is not None and len(columns) != frame.shape[1]:
            raise InputError(f"The model has {len(columns)} columns, but the table has {frame.shape[1]}.")
        return frame.set_axis(list(columns or get_default_names(frame.shape[1])), axis=1)
    frame = frame.set_axis(match_labels(frame.columns, columns or ()), axis=1)
    if frame.columns.has_duplicates:
        raise InputError(f"Column names repeat: {format_items(frame.columns[frame.columns.duplicated()])}.")
    if columns is not None and (missing_columns := [name for name in columns if name not in frame]):
        raise InputError(f"The table lacks the model's columns {format_items(missing_columns)}.")
    return frame if columns is None else frame[list(columns)]


def _parse_numbers(column_name: str, column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, levels = pd.factorize(column)
    level_values = []
    for level in levels:
        normalized_text = str(level).strip().casefold()
        try:
            level_values.append(
                BOOLEAN_WORDS[normalized_text]
                if normalized_text in BOOLEAN_WORDS
                else float(normalized_text or "nan")
            )
        except ValueError:
            raise InputError(
                f"Column {column_name!r} holds {level!r}, which is not a number, yes/no or true/false. "
                "Recode the column, or leave it out. Missing cells must be empty, and in a checkbox column a "
                "mark must become 1 and a blank 0."
            ) from None
    return np.array([*level_values, np.nan])[codes]


def _find_low_codes(name: str, values: Array) -> list[float]:
    zero_mask, minus_one_mask = values == 0, values == -1
    low_codes = [code for code, mask in ((0.0, zero_mask), (-1.0, minus_one_mask)) if mask.any()]
    if len(low_codes) > 1 or not (zero_mask | minus_one_mask | (values == 1) | np.isnan(values)).all():
        distinct_values = np.unique(values[~np.isnan(values)])
        formatted_values = [f"{value:g}" for value in distinct_values]
        remedy = describe_missing_codes(distinct_values.tolist(), max_level_count=2)
        if distinct_values.tolist() in ([-1, 0], [-1, 0, 1]):
            remedy = "If 0 or -1 is a code for a missing value, replace it with NaN."
        raise InputError(
            f"Column {name!r} has the values {', '.join(formatted_values[:6])}"
            f"{', ...' * (len(formatted_values) > 6)}, not 0/1 or -1/+1. "
            + (remedy or "Give a threshold to split it, or leave it out.")
        )
    return low_codes
