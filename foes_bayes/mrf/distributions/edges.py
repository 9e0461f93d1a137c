"""Construction and validation of the edges of a pairwise model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError, create_unknown_name_error, format_items

MAX_GRID_SITES = 2**24


def grid_edges(shape: Sequence[int], periodic: bool = False) -> Array:
    """List the neighbouring pairs of a lattice whose sites are numbered row by row.

    Parameters
    ----------
    shape
        The length of each side, in any number of dimensions.
    periodic
        Join opposite borders, on sides of three or more.

    Returns
    -------
    numpy.ndarray
        Shape (edges, 2): all pairs along the first axis, then all along the second, and so on.
    """
    if np.ndim(shape) != 1 or len(shape) == 0:
        raise InputError(f"A grid's shape is the length of each side, such as (10, 10), not {shape!r}.")
    sides = [validate_integer("Each side of a grid", side) for side in shape]
    if np.prod(sides, dtype=float) > MAX_GRID_SITES:
        raise LimitError(f"A grid may have {MAX_GRID_SITES:,} sites, not {tuple(sides)}. Work on tiles.")
    sites, axis_edges = np.arange(np.prod(sides)).reshape(sides), []
    for axis, side in enumerate(sides):
        coordinates = np.arange(side if periodic and side > 2 else side - 1)
        axis_edges.append(
            np.column_stack(
                [sites.take(indices, axis).ravel() for indices in (coordinates, (coordinates + 1) % side)]
            )
        )
    return np.concatenate(axis_edges)


def parse_edges(graph: Any, n_sites: int | None = None, names: Sequence[str] | None = None) -> Array:
    """Return the (edges, 2) site numbers of a networkx graph, an adjacency matrix or a list of pairs.

    Nodes are matched to ``names`` if they are among them, and otherwise must be site numbers. Where every name is
    an integer, integers are always names. With no names, a networkx graph's sites are given by `get_site_order`.
    """
    pairs: Any
    if hasattr(graph, "is_directed"):
        if graph.is_directed():
            raise InputError("The graph of a Markov random field is undirected. Use graph.to_undirected().")
        linked_nodes = [(a, b) for a, b, weight in graph.edges(data="weight") if weight != 0]
        if names is None:
            if n_sites not in (None, len(graph)):
                raise InputError(
                    f"The graph has {len(graph)} nodes, for {n_sites} sites. Add those with no edges too."
                )
            site_indices = {node: i for i, node in enumerate(get_site_order(graph))}
            pairs = [(site_indices[a], site_indices[b]) for a, b in linked_nodes]
        else:
            pairs = _convert_labels_to_indices(np.array([(str(a), str(b)) for a, b in linked_nodes]), names)
    elif sparse.issparse(graph) or _is_adjacency(graph):
        if hasattr(graph, "columns"):
            graph = _order_adjacency_by_label(graph, names)
        adjacency = sparse.csr_array(graph if sparse.issparse(graph) else np.asarray(graph, dtype=float)) != 0
        if adjacency.shape != (n_sites or adjacency.shape[0],) * 2:
            raise InputError(f"The adjacency matrix has shape {adjacency.shape}, for {n_sites} sites.")
        pairs = np.column_stack(sparse.triu(adjacency + adjacency.T).tocsr().nonzero())
    else:
        pairs = np.asarray(graph)
        if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
            raise InputError("A graph must be a networkx graph, an adjacency matrix or a list of pairs.")
        if pairs.size and pairs.dtype.kind not in "iu":
            if names is None:
                raise InputError(f"Edges must be pairs of site numbers, not {pairs[0].tolist()}.")
            pairs = _convert_labels_to_indices(pairs.astype(str), names)
        elif names is not None and _are_integers(names):
            pairs = _convert_labels_to_indices(pairs.astype(str), names)
    return _validate_edges(np.array(pairs, dtype=np.int64).reshape(-1, 2), n_sites)


def _order_adjacency_by_label(frame: Any, names: Sequence[str] | None) -> Array:
    """Return a square DataFrame's cells in site order. An axis labelled 0, 1, ... follows the other axis."""
    positions = list(map(str, range(len(frame))))
    row_labels, column_labels = list(map(str, frame.index)), list(map(str, frame.columns))
    if set(row_labels) != set(column_labels):
        if positions not in (row_labels, column_labels):
            unmatched_labels = sorted(set(row_labels) ^ set(column_labels))
            raise InputError(
                f"The adjacency matrix has the labels {format_items(unmatched_labels)} on one axis only."
            )
        row_labels = column_labels = column_labels if row_labels == positions else row_labels
    if len(set(column_labels)) < len(frame):
        raise InputError("The adjacency matrix has repeated row or column labels.")
    if set(column_labels) == set(positions) and (names is None or set(names) != set(positions)):
        names = positions
    orders = [
        np.argsort(_convert_labels_to_indices(np.array(labels), names or column_labels))
        for labels in (row_labels, column_labels)
    ]
    return np.asarray(frame)[np.ix_(*orders)]


def label_edges(edges: Array, names: Sequence[Any]) -> Array:
    """Return edges of site numbers in a form that `parse_edges` reads back unchanged under the same ``names``."""
    if isinstance(names, range) or not _are_integers(names):
        return edges
    return np.array(names, dtype=str)[edges]


def _are_integers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def _is_adjacency(graph: Any) -> bool:
    try:
        shape = np.shape(graph)
    except ValueError:
        raise InputError("Each edge must be a pair of sites.") from None
    if shape == (2, 2):  # two pairs have this shape too, but cannot read as one edge between two sites
        (a, b), (c, d) = np.asarray(graph).tolist()
        return a == d == 0 and (b == c or 0 in (b, c))
    return len(shape) == 2 and shape[0] == shape[1]


def get_site_order(graph: Any) -> Sequence[Any]:
    """Return a networkx graph's nodes as sites: by number if they are 0, 1, ..., and otherwise in its own order."""
    return range(len(graph)) if set(graph) == set(range(len(graph))) else list(graph)


def _convert_labels_to_indices(labels: Array, names: Sequence[str]) -> Any:
    site_indices = {name: i for i, name in enumerate(names)}
    if not (unknown_labels := [label for label in labels.ravel().tolist() if label not in site_indices]):
        return [site_indices[label] for label in labels.ravel().tolist()]
    if not all(label.isdecimal() for label in labels.ravel()) or _are_integers(names):
        raise create_unknown_name_error("node of the graph", unknown_labels[0], names)
    return labels.astype(np.int64)


def _validate_edges(edges: Array, n_sites: int | None) -> Array:
    n = int(edges.max(initial=0)) + 1 if n_sites is None else n_sites
    if (is_out_of_range := (edges < 0) | (edges >= n)).any():
        raise InputError(f"An edge names site {edges[is_out_of_range][0]}, but sites run from 0 to {n - 1}.")
    sources, targets = edges.T
    if (sources == targets).any():
        raise InputError(f"A site cannot be its own neighbour: {format_items(sources[sources == targets])}.")
    keys = np.sort(np.minimum(sources, targets) * n + np.maximum(sources, targets))
    for key in keys[1:][keys[1:] == keys[:-1]][:1]:
        raise InputError(f"The edge between sites {key // n} and {key % n} is listed twice.")
    return edges
