"""Read a delimited file, a spreadsheet or a DataFrame into a grid of trimmed text cells."""

import csv
import datetime
import itertools
import re
import struct
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from ..core.arrays import Array
from ..core.errors import InputError, LimitError, create_unknown_name_error, format_items
from ..core.files import FilePath
from .files import check_table_extension, check_table_signature, open_text, resolve_file

MAX_CELLS = 2**28
SPREADSHEET_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ZERO_PADDED_PATTERN = re.compile(r"0\d+")
_FRAME_READERS: dict[str, tuple[str, Callable[[Path], Any]]] = {
    ".dta": ("Stata", pd.read_stata),
    ".parquet": ("Parquet", pd.read_parquet),
    ".feather": ("Feather", pd.read_feather),
}
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LINE_COUNT = 200
# Neither csv nor pandas reports which fields were quoted, so this Unicode noncharacter tags them.
_QUOTE_TAG = "\uffff"

type NumberedRows = Iterable[tuple[int, list[str]]]


@dataclass(frozen=True)
class CellGrid:
    """Cells as indices into a list of distinct texts, so that each text is parsed once.

    Text 0 is the empty cell. ``line_numbers`` and ``field_counts`` give each row's line in the file and its number of
    fields, and ``follows_blank`` whether a blank line precedes it. ``quoted_mask`` marks the cells that the source
    declares to be text, and is None if there are none or if they were not tracked.
    """

    name: str
    codes: Array
    texts: Array
    line_numbers: Array
    field_counts: Array
    follows_blank: Array
    quoted_mask: Array | None = None
    separator: str = ""
    empty_row_lines: tuple[int, ...] = ()
    comments: str = ""

    def __len__(self) -> int:
        return len(self.codes)

    def get_row(self, index: int) -> list[str]:
        """Return the texts of one row."""
        return self.texts[self.codes[index]].tolist()

    def get_column(self, index: int) -> Array:
        """Return the texts of one column."""
        return self.texts[self.codes[:, index]]

    def select_rows(self, selection: Any) -> CellGrid:
        """Return the rows that a slice, mask or list of indices selects."""
        fields = {
            name: getattr(self, name)
            for name in ("codes", "line_numbers", "field_counts", "follows_blank", "quoted_mask")
        }
        return replace(self, **{name: rows[selection] for name, rows in fields.items() if rows is not None})

    def select_columns(self, selection: Any) -> CellGrid:
        """Return the columns that a slice, mask or list of indices selects."""
        quoted_mask = None if self.quoted_mask is None else self.quoted_mask[:, selection]
        return replace(self, codes=self.codes[:, selection], quoted_mask=quoted_mask)

    def create_error(self, row_index: int, message: str) -> InputError:
        """Create an error that names the file and the line of ``row_index``."""
        return InputError(f"{self.name}, line {self.line_numbers[row_index]}: {message}")


def read_grid(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    track_quotes: bool = False,
) -> CellGrid:
    """Read a file's cells, without its blank rows and its leading comments."""
    file = resolve_file(path)
    extension = file.suffix.lower()
    if extension in SPREADSHEET_EXTENSIONS:
        return _build_grid(file.name, _read_spreadsheet_rows(file, sheet))
    if extension in _FRAME_READERS:
        format_name, read_frame = _FRAME_READERS[extension]
        try:
            frame = read_frame(file)
        except (ValueError, OSError, ImportError, struct.error) as error:
            raise InputError(f"{file.name} cannot be read as {format_name}: {error}") from None
        return convert_frame(file.name, frame)
    if separator is None:
        check_table_extension(file)
    elif len(separator) != 1:
        raise InputError(f"separator must be one character, not {separator!r}.")
    try:
        with open_text(file, encoding) as stream:
            sample_lines = [
                stream.readline().removeprefix("\ufeff"),
                *itertools.islice(stream, _SAMPLE_LINE_COUNT),
            ]
            check_table_signature(file, "".join(sample_lines[:20]))
            comments = list(itertools.takewhile(re.compile(r'#?\s*$|[#%] |"?sep=.').match, sample_lines))
            sample_lines[: len(comments)] = ["\n"] * len(comments)
            separator = separator or _detect_separator(sample_lines)
            lines: Iterable[str] = itertools.chain(sample_lines, stream)
            rows = _split_lines(lines, separator, track_quotes)
            return replace(_build_grid(file.name, rows), separator=separator, comments="".join(comments))
    except csv.Error as error:
        raise InputError(f"{file.name} cannot be read: {error}.") from None


def is_frame_file(path: FilePath) -> bool:
    """Return whether the format of ``path`` stores column names, so that row 1 of its grid is the header."""
    return Path(path).suffix.lower() in _FRAME_READERS


def convert_frame(name: str, frame: pd.DataFrame, with_index: bool = False) -> CellGrid:
    """Convert a DataFrame to the grid of its CSV file. An unnamed integer index needs ``with_index``."""
    if with_index or frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(names=[level or "" for level in frame.index.names], allow_duplicates=True)
    rows = itertools.chain([frame.columns], frame.itertuples(index=False))
    return _build_grid(name, _format_rows(rows, is_text=bool))


def _format_rows(rows: Iterable[Iterable[Any]], is_text: Callable[[str], Any]) -> NumberedRows:
    """Format typed cells as a CSV file would hold them, and tag the strings that satisfy ``is_text``."""

    def format_cell(value: Any) -> str:
        if isinstance(value, str):
            return _QUOTE_TAG + value if is_text(value) else value
        if value is None or pd.isna(value) is True:
            return ""
        if isinstance(value, float | np.floating) and float(value).is_integer():
            return str(int(value))
        return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)

    return ((line_number, list(map(format_cell, row))) for line_number, row in enumerate(rows, 1))


def _split_lines(lines: Iterable[str], separator: str, track_quotes: bool = False) -> NumberedRows:
    if separator == " ":
        lines = (line.strip() for line in lines)
    if track_quotes:
        lines = (re.sub('"+', rf"\g<0>{_QUOTE_TAG}", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start_line = 1
    for row in reader:
        # After an unclosed quotation mark, csv reads the remaining rows as one cell.
        if reader.line_num > start_line and any(
            separator in cell and cell.endswith("\n") and cell.count("\n") > 1 for cell in row
        ):
            raise csv.Error(f"the quotation mark on line {start_line} is never closed")
        yield start_line, row
        start_line = reader.line_num + 1


def _detect_separator(sample_lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of fields."""

    def compute_consistency(separator: str) -> float:
        field_counts = [
            len(row) for _, row in _split_lines(sample_lines, separator) if any(map(str.strip, row))
        ]
        return max(
            (
                line_count / len(field_counts)
                for field_count, line_count in Counter(field_counts).items()
                if field_count > 1
            ),
            default=0,
        )

    consistency = {separator: compute_consistency(separator) for separator in _SEPARATORS}
    detected_separator = max(consistency, key=consistency.__getitem__)
    return (
        detected_separator
        if consistency[detected_separator] > 0.3
        else " "
        if compute_consistency(" ") > 0.5
        else ","
    )


def _read_spreadsheet_rows(file: Path, sheet: str | int | None) -> NumberedRows:
    try:
        with pd.ExcelFile(file, engine="calamine") as workbook, warnings.catch_warnings():
            # pandas 3.1 relies on a default that calamine has deprecated.
            warnings.filterwarnings("ignore", "The default load_merged_cells", DeprecationWarning)
            sheet_names = workbook.sheet_names
            if isinstance(sheet, int) and 0 <= sheet < len(sheet_names):
                sheet = sheet_names[sheet]
            if sheet is not None and sheet not in sheet_names:
                raise create_unknown_name_error("sheet", sheet, sheet_names)
            frames = pd.read_excel(
                workbook,
                sheet_names if sheet is None else [sheet],
                header=None,
                dtype=object,
                na_filter=False,
            )
    except (CalamineError, OSError) as error:
        raise InputError(f"{file.name} cannot be read as a spreadsheet: {error}.") from None
    frames = {name: frame for name, frame in frames.items() if not frame.empty}
    if len(frames) > 1:
        raise InputError(f"{file.name} has the sheets {format_items(frames)}. Choose one with sheet=.")
    # Spreadsheets often store numbers and NA as strings, so only a leading zero declares a string to be text.
    rows = (row for frame in frames.values() for row in frame.to_numpy())
    return _format_rows(rows, is_text=ZERO_PADDED_PATTERN.fullmatch)


def _build_grid(name: str, rows: NumberedRows) -> CellGrid:
    raw_codes: dict[str, int] = defaultdict(itertools.count(1).__next__, {"": 0})
    cells, line_number_buffer, field_count_buffer, max_field_count = array("i"), array("q"), array("q"), 0
    for line_number, row in rows:
        cells.extend(map(raw_codes.__getitem__, row))
        line_number_buffer.append(line_number)
        field_count_buffer.append(len(row))
        if (max_field_count := max(max_field_count, len(row))) * len(line_number_buffer) > MAX_CELLS:
            raise LimitError(
                f"{name} has over {MAX_CELLS:,} cells. Load it with NumPy or pandas, and pass an array."
            )
    if any("\0" in text for text in raw_codes):
        raise InputError(f"{name} contains NUL characters. If it is UTF-16 text, pass encoding='utf-16-le'.")
    trimmed_texts = [normalize("NFC", text).replace(_QUOTE_TAG, "").strip() for text in raw_codes]
    text_codes, texts = pd.factorize(np.array(trimmed_texts, dtype=object))
    line_numbers, field_counts = np.array(line_number_buffer), np.array(field_count_buffer)
    field_mask = np.arange(max_field_count) < field_counts[:, None]
    codes = np.zeros(field_mask.shape, dtype=np.int32)
    codes[field_mask] = text_codes.astype(np.int32)[np.asarray(cells)]
    quoted_mask = None
    if (tagged_mask := np.array([_QUOTE_TAG in text for text in raw_codes])).any():
        quoted_mask = np.zeros_like(field_mask)
        quoted_mask[field_mask] = tagged_mask[np.asarray(cells)]
    nonempty_mask = codes.any(axis=1)
    if not nonempty_mask.any():
        raise InputError(f"{name} is empty.")
    interior_mask = np.maximum.accumulate(nonempty_mask) & np.maximum.accumulate(nonempty_mask[::-1])[::-1]
    empty_row_lines = tuple(line_numbers[~nonempty_mask & interior_mask & (field_counts > 1)].tolist())
    follows_blank = np.concatenate([[False], ~nonempty_mask[:-1]])
    grid = CellGrid(
        name,
        codes,
        texts,
        line_numbers,
        field_counts,
        follows_blank,
        quoted_mask,
        empty_row_lines=empty_row_lines,
    )
    return grid if nonempty_mask.all() else grid.select_rows(nonempty_mask)
