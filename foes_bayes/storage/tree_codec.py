"""Separate the parts of a DataTree that netCDF cannot hold, and restore them after reading.

Such a variable or attribute is written as text, so that ArviZ still opens the file. Its original value is an
*override*, which `codec` stores.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .codec import is_netcdf_numeric

#: By group path: the original ``attrs``, ``variables``, ``variable_attrs`` and ``multi_indexes``, each by name.
type Overrides = dict[str, dict[str, dict[Any, Any]]]

# xarray converts the values of a variable that has one of these attributes, and removes the attribute.
_ENCODING_ATTRS = {
    "units", "calendar", "dtype", "coordinates", "scale_factor", "add_offset", "missing_value", "_FillValue",
}  # fmt: skip


def extract_overrides(tree: xr.DataTree) -> tuple[xr.DataTree, Overrides]:
    """Return a copy of ``tree`` that netCDF can hold, and the original values that it lacks."""
    datasets, overrides = {}, {}
    for node in tree.subtree:
        dataset = node.to_dataset(inherit=False).copy().drop_encoding()
        multi_indexes = {
            dim: list(index.names)
            for dim in dataset.dims
            if isinstance(index := dataset.indexes.get(dim), pd.MultiIndex)
        }
        dataset = dataset.reset_index(list(multi_indexes))
        variables, variable_attrs = {}, {}
        for name, variable in list(dataset.variables.items()):
            if not _is_netcdf_variable(variable):
                variables[name] = variable.to_index().array if variable.ndim == 1 else variable.values
                text = np.array([_format_text(value) for value in np.ravel(variable.values)], dtype=str)
                dataset[name] = xr.Variable(variable.dims, text.reshape(variable.shape), variable.attrs)
            attrs = {key: value for key, value in variable.attrs.items() if key not in _ENCODING_ATTRS}
            if attrs.keys() != variable.attrs.keys() or not all(map(_is_netcdf_attr, attrs.items())):
                variable_attrs[name] = dict(variable.attrs)
                dataset.variables[name].attrs = _convert_attrs(attrs)
        node_overrides = {
            "attrs": {
                key: value for key, value in dataset.attrs.items() if not _is_netcdf_attr((key, value))
            },
            "variables": variables,
            "variable_attrs": variable_attrs,
            "multi_indexes": multi_indexes,
        }
        dataset.attrs = _convert_attrs(dataset.attrs)
        datasets[node.relative_to(tree)] = dataset
        if any(node_overrides.values()):
            overrides[node.relative_to(tree)] = node_overrides
    return xr.DataTree.from_dict(datasets), overrides


def apply_overrides(tree: xr.DataTree, overrides: Overrides) -> xr.DataTree:
    """Invert `extract_overrides`."""
    datasets = {node.relative_to(tree): node.to_dataset(inherit=False).copy() for node in tree.subtree}
    for path, node_overrides in overrides.items():
        dataset = datasets[path]
        dataset.attrs |= node_overrides["attrs"]
        for name, values in node_overrides["variables"].items():
            dataset[name] = xr.Variable(
                dataset[name].dims, pd.Index(values) if values.ndim == 1 else values, dataset[name].attrs
            )
        for name, attrs in node_overrides["variable_attrs"].items():
            dataset.variables[name].attrs = attrs
        datasets[path] = dataset.set_index(node_overrides["multi_indexes"])
    return xr.DataTree.from_dict(datasets)


def _format_text(value: Any) -> str:
    """Return ``str(value)`` with escapes for NUL and surrogates, which HDF5 rejects."""
    return str(value).encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def _is_netcdf_text(value: Any) -> bool:
    return isinstance(value, str) and _format_text(value) == value


def _is_netcdf_variable(variable: xr.Variable) -> bool:
    if variable.dtype.kind in "OU" and not isinstance(variable.dtype, pd.CategoricalDtype):
        return all(
            map(
                _is_netcdf_text,
                pd.unique(variable.values.ravel()) if variable.dtype.kind == "U" else variable.values.flat,
            )
        )
    return is_netcdf_numeric(variable.dtype)


def _is_netcdf_attr(item: tuple[Any, Any]) -> bool:
    key, value = item
    if not _is_netcdf_text(key):
        return False
    if isinstance(value, bool | np.bool_):
        return False
    if isinstance(value, int | float | np.number):
        return is_netcdf_numeric(np.asarray(value).dtype)
    return _is_netcdf_text(value)


def _convert_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: value if _is_netcdf_attr((key, value)) else _format_text(value)
        for key, value in attrs.items()
        if _is_netcdf_text(key)
    }
