"""Encode new tables as spins, with the columns and thresholds of a model's own table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import Array
from ..core.errors import create_unknown_name_error
from ..data.binary import BinaryTable, Threshold, iterate_columns, parse_binary_table, resolve_thresholds
from ..data.coding_checks import validate_missing_cells
from ..data.column_labels import get_default_names, has_default_labels, match_labels


class TableCoding:
    """The mapping by which the raw ``table`` became ``encoded_table``, given its ``threshold``."""

    def __init__(self, table: Any, encoded_table: BinaryTable, threshold: Threshold) -> None:
        self._table, self.columns = encoded_table, encoded_table.columns
        self.thresholds = resolve_thresholds(threshold, self.columns)
        validate_missing_cells(self._table.spins, self.columns, self.thresholds)
        # These thresholds put -1 and +1 on one side, so they must not be applied to the model's own predictions.
        self._one_sided_columns = [name for name, value in self.thresholds.items() if not -1 < value <= 1]
        self._signed_columns: dict[str, Array] = {}
        if {-1, 1} <= self._find_spin_values(table):
            # Here a new table of -1 and +1 may be raw data. The raw cells are kept so that a loaded fit knows it too.
            columns = iterate_columns(table, self.columns, self._one_sided_columns)
            for name, values in zip(self._one_sided_columns, columns, strict=True):
                spins = self._table.spins[:, self.columns.index(name)]
                if np.array_equal(values >= self.thresholds[name], spins > 0):  # not so for booleans
                    self._signed_columns[name] = values.copy()

    def _find_spin_values(self, table: Any) -> set[int]:
        """Return which of -1 and +1 the one-sided columns hold before their thresholds, and 0 for any other value."""
        values: set[int] = set()
        if self._one_sided_columns:
            for cells in iterate_columns(table, self.columns, self._one_sided_columns):
                masks = {-1: cells == -1, 1: cells == 1, 0: (np.abs(cells) != 1) & ~np.isnan(cells)}
                values |= {value for value, mask in masks.items() if mask.any()}
        return values

    def _is_spin_table(self, table: Any) -> bool:
        """Return whether a new table is coded as the model's results are, and so needs no threshold."""
        if 0 in (values := self._find_spin_values(table)):
            return False
        is_result = isinstance(table, xr.DataArray) and "column" in table.dims
        return bool(values) and (is_result or (-1 in values and not self._signed_columns))

    def encode_rows(self, table: Any, allow_absent_columns: bool = False) -> Array:
        """Return a new table, or one row, as int8 spins with 0 for a missing cell."""
        if isinstance(table, xr.DataArray) and table.dims == ("column",):
            table = table.expand_dims("row")
        if isinstance(table, pd.Series) or (
            isinstance(table, Mapping) and not any(map(np.ndim, table.values()))
        ):
            table = pd.DataFrame([dict(table)])
        elif isinstance(table, Mapping):
            table = pd.DataFrame(table)
        if (
            allow_absent_columns
            and isinstance(table, pd.DataFrame)
            and (
                not has_default_labels(table)
                or (
                    self.columns == get_default_names(len(self.columns))
                    and table.shape[1] < len(self.columns)
                )
            )
        ):
            table = table.set_axis(match_labels(table.columns, self.columns), axis=1)
            absent_columns = [name for name in self.columns if name not in table]
            if absent_columns and (unknown_columns := [name for name in table if name not in self.columns]):
                raise create_unknown_name_error("column", unknown_columns[0], absent_columns)
            table = (
                pd.concat([table, pd.DataFrame(np.nan, table.index, absent_columns)], axis=1)
                if absent_columns
                else table
            )
        thresholds = self.thresholds | dict.fromkeys(
            self._one_sided_columns if self._is_spin_table(table) else (), 1.0
        )
        return parse_binary_table(table, thresholds, self.columns).spins

    def decode_table(self) -> pd.DataFrame:
        """Return a table that has the same spins under `thresholds`, so that a loaded model encodes alike."""
        frame = self._table.to_frame()
        columns = {
            name: frame[name].map({0: threshold - 1 - abs(threshold), 1: threshold})
            for name, threshold in self.thresholds.items()
        }
        return frame.assign(**columns | self._signed_columns)
