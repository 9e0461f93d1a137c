"""Read GraphML, GEXF, GML, Pajek and Matrix Market files with networkx and SciPy."""

import io
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread

from ..core.arrays import Array
from ..core.errors import InputError, LimitError, create_unknown_name_error, warn_user
from .files import GRAPH_FORMATS, get_extension, open_text
from .pajek import MAX_VERTICES, parse_pajek
from .ties import WEIGHT_NAMES, TieList, extract_matrix_ties, normalize_name

type NodeAttributes = dict[str, dict[str, Any]]

# networkx has no error type of its own for most malformed input.
_PARSE_ERRORS = (nx.NetworkXError, ParseError, ValueError, LookupError, TypeError, AttributeError)


def read_graph_file(
    file: Path, weight: str | bool | None, bipartite: bool, encoding: str
) -> tuple[TieList, NodeAttributes]:
    """Return the ties and the node attributes of a file whose extension is in ``GRAPH_FORMATS``."""
    format_name = GRAPH_FORMATS[get_extension(file)]
    try:
        content = _parse_file(file, format_name, encoding)
    except InputError:
        raise
    except (*_PARSE_ERRORS, OSError, EOFError, OverflowError, zlib.error) as error:
        raise InputError(f"{file.name} cannot be read as {format_name}: {str(error).rstrip('.')}.") from None
    if not isinstance(content, nx.Graph):
        return _convert_matrix(file.name, sparse.coo_array(content), bipartite), {}

    if content.graph.get("mode") == "dynamic":
        warn_user(f"{file.name} is a dynamic network. Its times are ignored: a tie at any time is a tie.")
    # GML and Pajek number their nodes, and hold the names in labels.
    id_by_node = _select_ids(file.name, content, use_labels=format_name in ("GML", "Pajek"))
    attributes = {}
    for node, data in content.nodes(data=True):
        node_attributes = content.graph.get("node_default", {}) | data
        if format_name != "GraphML" and str(node_attributes.get("label")) in (id_by_node[node], "None"):
            node_attributes.pop("label", None)
        attributes[id_by_node[node]] = {
            name: value for name, value in node_attributes.items() if name != "viz"
        }
    sources, targets = (
        [id_by_node[edge[endpoint_index]] for edge in content.edges()] for endpoint_index in (0, 1)
    )
    ties = TieList(
        file.name,
        sources,
        targets,
        _extract_weights(file.name, content, weight),
        list(attributes),
        directed=content.is_directed(),
    )
    return ties._replace(first_mode=_find_igraph_first_mode(ties, attributes, bipartite)), attributes


def _parse_file(file: Path, format_name: str, encoding: str) -> Any:
    # An XML file declares its own encoding.
    if format_name == "GraphML":
        return nx.read_graphml(file, force_multigraph=True)
    if format_name == "GEXF":
        return nx.read_gexf(file)
    with open_text(file, encoding) as stream:
        text = stream.read().removeprefix("\ufeff")
    if format_name == "GML":
        # Without this key, which other programs do not write, networkx rejects repeated ties.
        return nx.parse_gml(re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label=None)
    if format_name == "Pajek":
        return parse_pajek(text)
    return mmread(io.StringIO(text.strip() + "\n"), spmatrix=False)


def _convert_matrix(name: str, matrix: sparse.coo_array, bipartite: bool) -> TieList:
    if max(matrix.shape) > MAX_VERTICES:
        raise LimitError(f"{name} has shape {matrix.shape}, over the limit of {MAX_VERTICES:,} nodes.")
    if matrix.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers, but tie values must be real.")
    bipartite = bipartite or matrix.shape[0] != matrix.shape[1]
    ties = extract_matrix_ties(name, matrix.astype(np.float64), bipartite)
    if bipartite:
        return ties
    # Symmetry is a storage option and does not rule out direction. NaN is replaced so that it equals itself.
    comparable_matrix = sparse.csr_array(
        (np.nan_to_num(matrix.data, nan=np.inf), matrix.coords), shape=matrix.shape
    )
    return ties._replace(directed=True) if (comparable_matrix != comparable_matrix.T).nnz else ties


def _select_ids(name: str, graph: nx.Graph, use_labels: bool) -> dict[Any, str]:
    labels = pd.Series({node: str(label) for node, label in graph.nodes(data="label") if label is not None})
    if use_labels and len(labels) == len(graph):
        if labels.is_unique:
            return labels.to_dict()
        duplicate_label = labels[labels.duplicated()].iloc[0]
        warn_user(f"{name}: the label {duplicate_label!r} repeats, so nodes are identified by their numbers.")
    return {node: str(node) for node in graph}


def _extract_weights(name: str, graph: nx.Graph, weight: str | bool | None) -> Array | None:
    if weight is False:
        return None
    defaults = graph.graph.get("edge_default", {})
    attribute_names = sorted({*defaults, *(key for *_, data in graph.edges(data=True) for key in data)})
    if not isinstance(weight, str):
        candidates = (
            key
            for weight_name in WEIGHT_NAMES
            for key in attribute_names
            if normalize_name(key) == weight_name
        )
        weight = next(candidates, "weight")
    elif weight not in attribute_names:
        raise create_unknown_name_error("edge attribute", weight, attribute_names)
    values = [value for *_, value in graph.edges(data=weight, default=defaults.get(weight, 1))]
    try:
        return np.array([np.nan if value in ("", "NA") else value for value in values], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name}: the edge attribute {weight!r} is not numeric ({error}). Name another with weight=, "
            "or pass weight=False if every edge is a tie."
        ) from None


def _find_igraph_first_mode(ties: TieList, attributes: NodeAttributes, bipartite: bool) -> list[str] | None:
    """Return the first mode if ``bipartite`` is set and the modes are in igraph's boolean attribute ``type``."""
    type_by_node = {node: data.get("type") for node, data in attributes.items() if "bipartite" not in data}
    if (
        not ties.sources
        or len(type_by_node) < len(attributes)
        or any(value not in (0, 1) for value in type_by_node.values())
    ):
        return None
    if any(
        type_by_node[source] == type_by_node[target]
        for source, target in zip(ties.sources, ties.targets, strict=True)
    ):
        return None
    if not bipartite:
        warn_user(
            f"{ties.name}: every tie joins two values of 'type'. If those are modes, pass bipartite=True."
        )
        return None
    return [node for node, value in type_by_node.items() if not value]
