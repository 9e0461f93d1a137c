"""Store a model's arguments as JSON plus numeric arrays, with no pickle.

A JSON object always has one key, which names the type that it stands for. Lists and scalars stand for
themselves.
"""

import math
from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.arrays import NumpyExtensionArray
from scipy import sparse

from ..core.arrays import Array
from .scalar_codec import SCALAR_CODECS


class UnstoredValueError(Exception):
    """A value was Python code or an object of an unknown type, and so was not stored."""


def is_netcdf_numeric(dtype: Any) -> bool:
    """Return whether netCDF stores arrays of this dtype as numbers."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype.char in "fd")


def encode_value(value: Any, arrays: list[Array]) -> Any:
    """Return a JSON value, and append to ``arrays`` the numeric arrays that it refers to."""

    def encode_items(values: Any) -> list[Any]:
        return [encode_value(item, arrays) for item in values]

    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return encode_items(value)
    for collection_type in tuple, set, frozenset:
        if isinstance(value, collection_type):
            return {collection_type.__name__: encode_items(value)}
    if isinstance(value, Mapping):
        return {"dict": [encode_items(item) for item in value.items()]}
    if isinstance(value, np.ndarray):
        if not is_netcdf_numeric(value.dtype) or value.size == 0:
            return {"objects": encode_items([value.shape, list(np.asarray(value).flat), value.dtype.str])}
        arrays.append(np.asarray(value))
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index | ExtensionArray):
        kind, components = _get_pandas_components(value)
        return {kind: encode_items(components)}
    if sparse.issparse(value):
        entries = sparse.coo_array(value)
        return {"sparse": encode_items([entries.data, entries.row, entries.col, entries.shape])}
    if isinstance(value, nx.Graph):
        index_by_node = {node: i for i, node in enumerate(value)}
        edges = list(value.edges(data=True))
        ties = np.array(
            [(index_by_node[tail], index_by_node[head]) for tail, head, _ in edges], dtype=np.int64
        )
        tie_data = [data for *_, data in edges] if any(data for *_, data in edges) else None
        return {
            "graph": encode_items(
                [value.is_directed(), value.graph, dict(value.nodes(data=True)), ties, tie_data]
            )
        }
    for kind, codec in SCALAR_CODECS.items():
        if isinstance(value, codec.value_type):
            return {kind: encode_items(codec.get_components(value))}
    return {"code": getattr(value, "__name__", type(value).__name__)}


def _get_pandas_components(value: Any) -> tuple[str, list[Any]]:
    """Return the kind of a pandas container, and the values from which `decode_value` builds it."""
    if isinstance(value, pd.MultiIndex):
        return "multi_index", [[value.get_level_values(level) for level in range(value.nlevels)]]
    if isinstance(value, pd.Index):
        return "index", [_get_values(value), value.name]
    if isinstance(value, pd.Categorical):
        return "categorical", [value.codes, value.categories, value.ordered]
    if isinstance(value, NumpyExtensionArray) and not isinstance(value.dtype, pd.StringDtype):
        return "numpy_extension_array", [value.to_numpy()]
    if isinstance(value, ExtensionArray):
        # The name of a time zone does not always parse, so such a dtype is inferred from the values.
        has_zone = isinstance(getattr(value.dtype, "subtype", value.dtype), pd.DatetimeTZDtype)
        return "extension_array", [list(value), None if has_zone else str(value.dtype)]
    has_default_index = value.index.name is None and value.index.equals(pd.RangeIndex(len(value)))
    index = None if has_default_index else _simplify_index(value.index)
    if isinstance(value, pd.Series):
        return "series", [_get_values(value), index, value.name]
    dtypes = set(value.dtypes)
    is_uniform = len(dtypes) == 1 and is_netcdf_numeric(dtypes.pop())
    columns = value.to_numpy().T if is_uniform else [_get_values(column) for _, column in value.items()]
    return "frame", [columns, index, _simplify_index(value.columns)]


def _get_values(values: pd.Series | pd.Index) -> Any:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _simplify_index(index: pd.Index) -> Any:
    """Return a list where pandas would infer the same index from it."""
    return index.tolist() if index.name is None and index.dtype in ("int64", "str") else index


def decode_value(encoded_value: Any, arrays: Mapping[int, Array], *, optional: bool = False) -> Any:
    """Invert `encode_value`.

    A value that was not stored raises `UnstoredValueError`, or becomes None if ``optional``.
    """
    if isinstance(encoded_value, list):
        return [decode_value(item, arrays, optional=optional) for item in encoded_value]
    if not isinstance(encoded_value, dict):
        return encoded_value
    ((kind, content),) = encoded_value.items()
    if kind == "graph":  # its node labels are never optional
        for label, _ in content[2]["dict"]:
            decode_value(label, arrays, optional=optional)
    # A graph may carry attributes of any type that the model never reads.
    match kind, decode_value(content, arrays, optional=optional or kind == "graph"):
        case "float", text:
            return float(text)
        case "tuple", items:
            return tuple(items)
        case "set", items:
            return set(items)
        case "frozenset", items:
            return frozenset(items)
        case "dict", items:  # some files of format 1 hold a frozenset as a set
            return {frozenset(key) if isinstance(key, set) else key: item for key, item in items}
        case "array", array_index:
            return arrays[array_index]
        case "objects", [shape, items, dtype]:
            return np.fromiter(items, dtype=object, count=len(items)).astype(dtype).reshape(shape)
        case "index", [values, name]:
            return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
        case "multi_index", [levels]:
            return pd.MultiIndex.from_arrays(levels)
        case "categorical", [codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, categories, ordered)
        case "numpy_extension_array", [values]:
            return NumpyExtensionArray(values)
        case "extension_array", [items, dtype]:
            return pd.array(items, dtype=dtype)
        case "series", [values, index, name]:
            return pd.Series(values, index=index, name=name)
        case "frame", [columns, index, names]:
            return pd.DataFrame(dict(enumerate(columns)), index=index).set_axis(names, axis=1)
        case "sparse", [values, rows, columns, shape]:
            return sparse.csr_array((values, (rows, columns)), shape=shape)
        case "graph", [directed, attributes, nodes, ties, tie_data]:
            graph, node_ids = nx.DiGraph() if directed else nx.Graph(), list(nodes)
            graph.graph.update(attributes)
            graph.add_nodes_from(nodes.items())
            edge_data = tie_data or [{}] * len(ties)
            graph.add_edges_from(
                (node_ids[i], node_ids[j], edge_attributes)
                for (i, j), edge_attributes in zip(ties.tolist(), edge_data, strict=True)
            )
            return graph
        case "code", name:
            if optional:
                return None
            raise UnstoredValueError(name)
        case _, components if kind in SCALAR_CODECS:
            return SCALAR_CODECS[kind].build_value(*components)
    raise ValueError(f"unknown entry {kind!r}")
