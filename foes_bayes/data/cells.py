"""Parse a column of text as numbers, truth values or labels."""

import itertools
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ..core.errors import InputError, warn_user
from .grid import ZERO_PADDED_PATTERN, CellGrid

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", ".")
TRUTH_VALUES = {"true": 1, "yes": 1, "false": 0, "no": 0}

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NUMBER_BY_DECIMAL_MARK = {
    ".": re.compile(rf"{_NUMBER_PATTERN.pattern}|[+-]?[1-9]\d{{0,2}}([, '\u00a0\u202f]\d{{3}})+(\.\d*)?"),
    ",": re.compile(r"[+-]?(\d+,?\d*([eE][+-]?\d+)?|[1-9]\d{0,2}([. '\u00a0\u202f]\d{3})+(,\d*)?)"),
}
# The Unicode minus sign, and the fullwidth forms that East Asian keyboards type.
_ASCII_EQUIVALENTS = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_INTEGRAL_FLOAT_PATTERN = re.compile(r"-?\d{1,18}\.0+|-?\d(\.\d+)?[eE]\+\d\d")


def is_value_literal(text: str) -> bool:
    """Return whether a cell is a number or a truth value, and so is unlikely to be a name."""
    return text.casefold() in TRUTH_VALUES or any(
        pattern.fullmatch(_normalize_characters(text)) for pattern in _NUMBER_BY_DECIMAL_MARK.values()
    )


def normalize_id(text: str) -> str:
    """Return an id's canonical form: ``7.0`` is ``7`` and R's ``1e+05`` is ``100000``, but ``007`` is kept."""
    if (
        not text.isdigit()
        and _INTEGRAL_FLOAT_PATTERN.fullmatch(text)
        and (number := Decimal(text)) == int(number)
    ):
        return str(int(number))
    return text


def parse_column(
    grid: CellGrid,
    column_index: int,
    column_name: str,
    *,
    missing: Collection[str] = MISSING_MARKERS,
    decimal: str | None = None,
    preserve_codes: bool = False,
) -> Array | pd.api.extensions.ExtensionArray:
    """Return a column as integers, floats (NaN where missing) or text. Truth values become 0 and 1.

    With ``preserve_codes``, a column is text if conversion to numbers would round or merge its values.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    inverse, text_codes = pd.factorize(grid.codes[:, column_index])
    texts, markers = grid.texts[text_codes], _normalize_markers(missing)
    present_mask = np.array([text.casefold() not in markers for text in texts], dtype=bool)
    normalized_texts = [
        str(TRUTH_VALUES.get(text.casefold(), _normalize_characters(text))) for text in texts[present_mask]
    ]
    literals = _normalize_numbers(normalized_texts, grid, column_name, decimal)
    if literals is None:
        if preserve_codes:
            _report_non_numeric_cell(grid, column_name, texts, present_mask, inverse)
    else:
        exact_texts, values = np.full(len(texts), "", dtype=object), np.full(len(texts), np.nan)
        exact_texts[present_mask] = [normalize_id(literal.removeprefix("+")) for literal in literals]
        values[present_mask] = exact_texts[present_mask].astype(np.float64)
        parsed_mask = present_mask.copy()
        # A numeric marker matches by value: -9.0 is -9.
        present_mask &= ~np.isin(
            values, [float(marker) for marker in markers if _NUMBER_PATTERN.fullmatch(marker)]
        )
        values[~present_mask] = np.nan
        large_mask = np.abs(values) >= 2**53
        exceeds_float = any(
            literal.lstrip("+-").isdigit()
            for literal in itertools.compress(literals, large_mask[parsed_mask])
        )
        if not (
            preserve_codes
            and _report_collision(grid, column_name, exact_texts[present_mask], values[present_mask])
        ):
            if not large_mask.any() and (values == np.round(values)).all():
                return values.astype(np.int64)[inverse]
            if not (preserve_codes and exceeds_float):
                return values[inverse]
            if (integers := pd.to_numeric(exact_texts, errors="coerce")).dtype.kind in "iu":
                return integers[inverse]
    return pd.array(np.where(present_mask, texts, None)[inverse], dtype="str")


def parse_attribute(
    grid: CellGrid,
    column_index: int,
    column_name: str,
    *,
    missing: Collection[str] = MISSING_MARKERS,
    decimal: str | None = None,
) -> list[Any]:
    """Return a node attribute's values, with None where missing. Levels keep the names that they have in R."""
    texts, markers = grid.get_column(column_index), _normalize_markers(missing)
    present_mask = np.array([text.casefold() not in markers for text in texts], dtype=bool)
    distinct_texts = {text.casefold() for text in texts[present_mask]}
    quoted_mask = (
        np.zeros(len(grid), dtype=bool)
        if grid.quoted_mask is None
        else grid.quoted_mask[:, column_index] & (texts != "")
    )
    # R quotes text and nothing else. Quotes say nothing of a cell's type if every cell has them, or if the
    # cell contains the separator, as a decimal comma may.
    has_selective_quoting = grid.quoted_mask is not None and bool(
        (~grid.quoted_mask & (grid.codes > 0)).any()
    )
    is_text = (
        has_selective_quoting
        and quoted_mask.any()
        and quoted_mask[present_mask].all()
        and not (grid.separator and any(grid.separator in text for text in distinct_texts))
    )
    is_text = (
        is_text
        or any(map(ZERO_PADDED_PATTERN.fullmatch, texts[quoted_mask]))
        or bool(distinct_texts & {"yes", "no"})
    )
    if not is_text or column_name == "bipartite":
        column = parse_column(
            grid, column_index, column_name, missing=missing, decimal=decimal, preserve_codes=True
        )
        if pd.api.types.is_numeric_dtype(column):
            is_boolean = distinct_texts <= TRUTH_VALUES.keys()
            return [
                None if pd.isna(value) else bool(value) if is_boolean else value for value in column.tolist()
            ]
        present_mask = np.asarray(pd.notna(column))
    if missing is MISSING_MARKERS and (quoted_marker_mask := quoted_mask & ~present_mask).any():
        present_mask = present_mask | quoted_marker_mask
        if not has_selective_quoting:
            warn_user(
                f"{grid.name}: the quoted {texts[quoted_marker_mask][0]!r} in column {column_name!r} is read "
                f"as a level. If it marks a missing value, pass missing=[{texts[quoted_marker_mask][0]!r}]."
            )
    return [text if is_present else None for text, is_present in zip(texts, present_mask, strict=True)]


def _normalize_markers(missing: Collection[str]) -> set[str]:
    markers = [missing] if isinstance(missing, str) or not isinstance(missing, Collection) else missing
    return {"", *(str(marker).casefold() for marker in markers)}


def _normalize_characters(text: str) -> str:
    return text if text.isascii() else text.translate(_ASCII_EQUIVALENTS)


def _normalize_numbers(
    number_texts: list[str], grid: CellGrid, column_name: str, decimal: str | None
) -> list[str] | None:
    """Rewrite ``number_texts`` with a decimal point and no digit grouping, or return None if one is not a number."""
    literals_by_mark = {}
    for decimal_mark in decimal or _NUMBER_BY_DECIMAL_MARK:
        if all(map(_NUMBER_BY_DECIMAL_MARK[decimal_mark].fullmatch, number_texts)):
            translation = dict.fromkeys(map(ord, " '\u00a0\u202f,.")) | {ord(decimal_mark): "."}
            literals_by_mark[decimal_mark] = [
                number_text.translate(translation) for number_text in number_texts
            ]
    if len(literals_by_mark) == 2 and literals_by_mark["."] != literals_by_mark[","]:
        number_text = next(
            text
            for text, *pair in zip(number_texts, *literals_by_mark.values(), strict=True)
            if pair[0] != pair[1]
        )
        # A point is a decimal mark unless semicolons suggest a locale where it groups thousands.
        if "," in number_text or grid.separator == ";":
            raise InputError(
                f"{grid.name}: {number_text!r} in column {column_name!r} could be a fraction or a number in "
                "the thousands. Name the decimal mark, with decimal='.' or decimal=','."
            )
    return next(iter(literals_by_mark.values()), None)


def _report_non_numeric_cell(
    grid: CellGrid, column_name: str, texts: Array, present_mask: Array, inverse: Array
) -> None:
    """Issue a notice if a text column holds mostly numbers. Row i holds ``texts[inverse[i]]``."""
    is_number = np.array([is_value_literal(text) for text in texts], dtype=bool) & present_mask
    if 2 * is_number[inverse].sum() > present_mask[inverse].sum():
        non_numeric_rows = np.flatnonzero((present_mask & ~is_number)[inverse])
        reason = "its numbers do not all use the expected decimal mark"
        if len(non_numeric_rows):
            reason = (
                f"{texts[inverse[non_numeric_rows[0]]]!r} on line {grid.line_numbers[non_numeric_rows[0]]} "
                "is not a number"
            )
        warn_user(f"{grid.name}: column {column_name!r} is read as text, because {reason}.")


def _report_collision(grid: CellGrid, column_name: str, texts: Array, values: Array) -> bool:
    """Return whether two distinct ``texts`` have equal ``values``, and issue a notice if so."""
    if len(np.unique(values)) == len(values):
        return False
    numbers = pd.Series(values, index=texts)
    numbers = numbers[~numbers.index.duplicated() & (numbers.index != "-0")]
    collisions = numbers[numbers.duplicated(keep=False)].sort_values(kind="stable").index
    if len(collisions) and Decimal(collisions[0]) == Decimal(collisions[1]):
        warn_user(
            f"{grid.name}: column {column_name!r} is read as text, so that {collisions[0]!r} and "
            f"{collisions[1]!r} stay distinct. If they are one number, format them identically."
        )
        return True
    return False
