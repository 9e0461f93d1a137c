"""Compile the change statistics that are defined outside the package, for kernels to call by address."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from ..._backend.pointers import CHANGE_SIGNATURE
from ...core.arrays import Array
from ...core.errors import InputError
from ..graph.sample_space import SampleSpace
from ..terms.count_kind import CountKind
from ..terms.counts import BuiltinCountKind, get_builtin_kinds
from ..terms.statistic import Statistic


class Callback(NamedTuple):
    """A part of a statistic that is 0 in the empty graph: its C function, that function's data, and its range."""

    function: Any
    values: Array
    change_range: Any


def create_callbacks(statistic: Statistic, space: SampleSpace) -> Iterator[Callback]:
    """Yield a callback for the statistic's change function, and one for each table of a custom kind."""
    if statistic.change is not None:
        values = np.asarray(statistic.values, dtype=np.float64)
        yield Callback(_compile_change(statistic.change), values, statistic.change_range)
    for kind, table in statistic.tables.items():
        if isinstance(kind, CountKind):
            values = np.concatenate([[len(table)], table, np.asarray(kind.values, dtype=np.float64)])
            function = _compile_table_change(kind.compute_change)
            yield Callback(function, values, kind.compute_change_range(table, space))


def get_kernel_tables(statistic: Statistic, space: SampleSpace) -> dict[BuiltinCountKind, Array]:
    """Return the statistic less its covariate, mutual part and callbacks, as tables of built-in kinds."""
    kinds = get_builtin_kinds(space)
    tables = {kinds[key]: table for key, table in statistic.tables.items() if isinstance(key, str)}
    empty_value = sum(
        key.compute_empty_value(table, space)
        for key, table in statistic.tables.items()
        if isinstance(key, CountKind)
    )
    if empty_value:  # kernels have no constant feature, but a constant table of degrees is equivalent to one
        degree_kind = next(iter(kinds.values()))
        node_count, max_degree = degree_kind.get_size(space)
        tables[degree_kind] = tables.get(degree_kind, np.zeros(max_degree + 1)) + empty_value / node_count
    return tables


@functools.cache
def _compile_change(change: Callable[..., float]) -> Any:
    jitted_change = _jit_function(change)

    def call_change(y: Any, n: int, i: int, j: int, values: Any, value_count: int) -> float:
        return jitted_change(numba.carray(y, (n, n)), i, j, numba.carray(values, value_count))

    return _create_c_function(call_change, f"{change.__name__}(y, i, j, values)")


@functools.cache
def _compile_table_change(change: Callable[..., float]) -> Any:
    """Compile once for all tables: the data are the table's length, the table, and the kind's values."""
    jitted_change = _jit_function(change)

    def call_change(y: Any, n: int, i: int, j: int, values: Any, value_count: int) -> float:
        data, table_end = numba.carray(values, value_count), 1 + int(values[0])
        return jitted_change(numba.carray(y, (n, n)), i, j, data[1:table_end], data[table_end:])

    return _create_c_function(call_change, f"{change.__name__}(y, i, j, table, values)")


def _jit_function(function: Callable[..., float]) -> Any:
    return function if numba.extending.is_jitted(function) else numba.njit(function, error_model="numpy")


def _create_c_function(function: Callable[..., float], description: str) -> Any:
    try:
        return numba.cfunc(CHANGE_SIGNATURE)(function)
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise InputError(f"numba cannot compile {description}: {error}") from None
