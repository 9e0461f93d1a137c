"""Match the column labels of a new table to a model's column names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd


def has_default_labels(frame: pd.DataFrame) -> bool:
    """Return whether the columns are those that pandas gives an array.

    Selecting integer labels, as in ``frame[[2, 1, 0]]``, also gives a ``RangeIndex``, which does hold labels.
    """
    return isinstance(frame.columns, pd.RangeIndex) and frame.columns.equals(pd.RangeIndex(frame.shape[1]))


def get_default_names(column_count: int) -> list[str]:
    """Return the names of the columns of a table with default labels."""
    return [f"x{index}" for index in range(column_count)]


def match_labels(labels: Iterable[Any], names: Sequence[str]) -> list[str]:
    """Return each label as a name. If ``names`` are the default ones, the integer j stands for "xj"."""
    is_default = len(names) > 0 and list(names) == get_default_names(len(names))
    return [
        f"x{label}" if is_default and isinstance(label, int | np.integer) else str(label) for label in labels
    ]
