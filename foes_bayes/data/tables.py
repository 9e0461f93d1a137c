"""Read a table from a file, detecting its layout."""

from collections.abc import Collection

import pandas as pd

from ..core.errors import InputError, format_items, warn_user
from ..core.files import FilePath
from .cells import MISSING_MARKERS, parse_column
from .grid import is_frame_file, read_grid
from .header import Header, split_header


def read_table(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    header: Header = None,
    separator: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] = MISSING_MARKERS,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read a delimited text file (gzipped or not), a spreadsheet, or a Stata, Parquet or Feather file.

    The separator, a title above the header, blank rows and padding are detected from the file. Yes/no and
    true/false become 1 and 0. A first column with no name becomes the index. An ambiguous file raises
    `InputError`, which names the option that resolves the ambiguity.

    Parameters
    ----------
    path
        The file.
    sheet
        The sheet's name or position, if several hold data.
    header
        The header's line, counted from 1; or True or False for whether there is one. Without one, the columns
        are named ``x0``, ``x1`` and so on.
    separator, decimal
        The character between fields, and the decimal mark.
    missing
        The texts that mark a missing value, in any letter case. An empty cell always does.
    encoding
        The text encoding.

    Returns
    -------
    pandas.DataFrame
    """
    grid = read_grid(path, sheet=sheet, separator=separator, encoding=encoding)
    if header is None and is_frame_file(path):
        header = 1
    column_names, body = split_header(grid, header)
    if not len(body):
        raise InputError(f"{grid.name} has a header but no rows.")
    if empty_lines := [line for line in grid.empty_row_lines if line > body.line_numbers[0]]:
        warn_user(
            f"{grid.name}: skipped the empty rows on lines {format_items(empty_lines)}. Write NA in a row to keep it."
        )
    column_names = column_names or [f"x{j}" for j in range(body.codes.shape[1])]
    columns = {
        name: parse_column(body, j, name, missing=missing, decimal=decimal, preserve_codes=True)
        for j, name in enumerate(column_names)
    }
    index = columns.pop("", None)
    return pd.DataFrame(columns, index=index, copy=False)
