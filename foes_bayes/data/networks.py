"""Read a network from a file or an object, and join its node attributes by id."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

from ..core.arrays import validate_finite_array
from ..core.errors import InputError, create_unknown_name_error, format_items, warn_user
from .cells import MISSING_MARKERS
from .files import GRAPH_FORMATS, get_extension, resolve_file
from .graph_files import read_graph_file
from .grid import convert_frame, is_frame_file, read_grid
from .header import Header
from .nodes import check_distinct_ids, convert_ids, has_node_header, match_ids, parse_node_table
from .ties import TieList, extract_matrix_ties, is_matrix_layout, parse_edge_list, parse_matrix

LAYOUTS = ("edges", "matrix")


def read_network(
    ties: Any,
    nodes: Any = None,
    directed: bool | None = None,
    *,
    bipartite: bool = False,
    layout: str | None = None,
    ends: tuple[str, str] | None = None,
    weight: str | bool | None = None,
    threshold: float | None = None,
    id_column: str | None = None,
    header: Header = None,
    node_header: Header = None,
    sheet: str | int | None = None,
    node_sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] = MISSING_MARKERS,
    encoding: str = "utf-8",
) -> nx.Graph:
    """Read an edge list, an adjacency matrix, or a GraphML, GEXF, GML, Pajek or Matrix Market file.

    Repeated ties are merged and self-loops dropped, each with a notice. A value of 0 is no tie, and a missing
    value marks the dyad as unobserved, in ``graph.graph["unobserved"]``.

    Parameters
    ----------
    ties
        A file that `read_table` reads; a ``.graphml``, ``.gexf``, ``.gml``, ``.net`` or ``.mtx`` file, gzipped
        or not; or a DataFrame, array or sparse matrix.
    nodes
        A file or DataFrame with one row per node: its id and attributes. It supplies the isolates.
    directed
        By default, what the file states, and otherwise False.
    bipartite
        The two ends of an edge list, or the rows and columns of a matrix, are two modes. Each node gets the
        attribute ``bipartite``, 0 or 1.
    layout
        "edges" or "matrix". By default a square of values is a matrix.
    ends
        The two columns that hold a tie's ends, if they have unusual names.
    weight
        The column of tie values, if it has an unusual name; or False to take every row as a tie.
    threshold
        Only values at or above it are ties.
    id_column
        The node table's column of ids, if it has an unusual name.
    sheet, node_sheet
        The sheets that hold the ties and the nodes.
    header, separator, decimal, missing, encoding
        As in `read_table`. ``header`` describes the ties. ``header=False`` also applies to a node table,
        unless its first row is evidently a header.
    node_header
        The same as ``header``, for the node table alone.

    Returns
    -------
    networkx.Graph or networkx.DiGraph
    """
    if layout not in (None, *LAYOUTS):
        raise create_unknown_name_error("layout", layout, LAYOUTS)
    if ends is not None and (isinstance(ends, str) or len(ends) != 2):
        raise InputError(f"ends must name two columns, not {ends!r}.")
    if threshold is not None:
        threshold = float(validate_finite_array("threshold", threshold, ()))
    cell_options: dict[str, Any] = {"decimal": decimal, "missing": missing}
    file_options: dict[str, Any] = {"separator": separator, "encoding": encoding}
    attributes: dict[str, dict[str, Any]] = {}

    if isinstance(ties, str | os.PathLike) and _is_graph_file(ties, separator):
        tie_list, attributes = read_graph_file(resolve_file(ties), weight, bipartite, encoding)
    elif isinstance(ties, str | os.PathLike):
        grid = read_grid(ties, sheet=sheet, **file_options)
        if header is None and is_frame_file(ties):
            header = 1
        if layout == "matrix" or (layout is None and ends is None and is_matrix_layout(grid)):
            tie_list = parse_matrix(grid, bipartite, bool(directed), header, **cell_options)
        else:
            tie_list = parse_edge_list(grid, ends, weight, header, **cell_options)
    elif _is_labelled_frame(ties):
        tie_list = _parse_frame(ties, layout, bipartite, bool(directed), ends, weight, cell_options)
    else:
        tie_list = _parse_array(ties, layout, bipartite, weight)

    if directed and tie_list.directed is False:
        raise InputError(f"{tie_list.name} is undirected, so it cannot be read with directed=True.")
    directed = tie_list.directed if directed is None else directed
    bipartite = bipartite or tie_list.bipartite or tie_list.first_mode is not None

    if nodes is not None:
        used_ids = (
            set() if tie_list.is_anonymous else set(tie_list.nodes or [*tie_list.sources, *tie_list.targets])
        )
        if isinstance(nodes, pd.DataFrame):
            has_default_index = nodes.index.equals(pd.RangeIndex(len(nodes)))
            node_grid, node_header = (
                convert_frame("The node table", nodes, with_index=not has_default_index),
                1,
            )
        elif isinstance(nodes, str | os.PathLike):
            node_grid = read_grid(nodes, sheet=node_sheet, track_quotes=True, **file_options)
            if is_frame_file(nodes):
                node_header = 1
            elif (
                node_header is None
                and header is False
                and not has_node_header(node_grid, id_column, used_ids)
            ):
                node_header = False
        else:
            raise InputError(f"The node table must be a file or a DataFrame, not {type(nodes).__name__}.")
        listed_nodes = parse_node_table(node_grid, id_column, used_ids, node_header, **cell_options)
        tie_list, id_mapping = _join_node_table(tie_list, list(listed_nodes), node_grid.name)
        file_attributes = {id_mapping[node_id]: values for node_id, values in attributes.items()}
        attributes = {
            node_id: file_attributes.get(node_id, {}) | values for node_id, values in listed_nodes.items()
        }
    elif tie_list.nodes is None:
        ids = list(
            dict.fromkeys(
                node_id for pair in zip(tie_list.sources, tie_list.targets, strict=True) for node_id in pair
            )
        )
        check_distinct_ids(tie_list.name, ids)
        tie_list = tie_list._replace(nodes=sorted(ids, key=convert_ids(ids).__getitem__))
        warn_user(
            f"{tie_list.name} names {len(ids)} nodes. An edge list cannot show nodes without ties, and leaving them "
            "out changes the estimates: if there are any, give a node table."
        )
    return _build_graph(tie_list, attributes, bool(directed), bipartite, threshold)


def _is_graph_file(path: str | os.PathLike[str], separator: str | None) -> bool:
    # Plain edge lists are also saved as .net. Any other separator= is for the node table.
    extension = get_extension(path)
    return extension in GRAPH_FORMATS and not (extension == ".net" and separator is not None)


def _is_labelled_frame(ties: Any) -> bool:
    return isinstance(ties, pd.DataFrame) and not (
        isinstance(ties.columns, pd.RangeIndex) and isinstance(ties.index, pd.RangeIndex)
    )


def _parse_frame(
    frame: pd.DataFrame,
    layout: str | None,
    bipartite: bool,
    directed: bool,
    ends: tuple[str, str] | None,
    weight: str | bool | None,
    cell_options: dict[str, Any],
) -> TieList:
    name, has_matching_labels = (
        "The table of ties",
        set(map(str, frame.index)) == set(map(str, frame.columns)),
    )
    grid = convert_frame(name, frame)
    if layout == "edges" or (
        layout is None and (ends or not (has_matching_labels or is_matrix_layout(grid)))
    ):
        return parse_edge_list(grid, ends, weight, 1, **cell_options)
    has_default_index = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    if has_matching_labels or ((bipartite or layout == "matrix") and not has_default_index):
        grid = convert_frame(name, frame.rename_axis(index=[None] * frame.index.nlevels), with_index=True)
    return parse_matrix(grid, bipartite, directed, 1, **cell_options)


def _parse_array(ties: Any, layout: str | None, bipartite: bool, weight: str | bool | None) -> TieList:
    try:
        values = ties if sparse.issparse(ties) else np.asarray(ties)
    except ValueError:
        raise InputError("The rows of ties differ in length.") from None
    if values.ndim != 2:
        raise InputError(
            f"ties must be a file, a DataFrame, a matrix or a list of pairs, not shape {values.shape}."
        )
    row_count, column_count = values.shape
    if not sparse.issparse(values) and (
        layout == "edges" or (layout is None and column_count <= 3 and row_count != column_count)
    ):
        return parse_edge_list(
            convert_frame("The array", pd.DataFrame(values).add_prefix("x")), None, weight, True
        )
    if layout is None and column_count == 2 and not sparse.issparse(values):
        raise InputError(
            "A 2 by 2 array could be two ties or a matrix. Pass layout='edges' or layout='matrix'."
        )
    try:
        return extract_matrix_ties("The matrix", values.astype(np.float64), bipartite)
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from None


def _join_node_table(tie_list: TieList, ids: list[str], table_name: str) -> tuple[TieList, dict[str, str]]:
    if tie_list.is_anonymous and tie_list.nodes is not None:
        node_count = len(tie_list.nodes)
        first_id = next((k for k in (0, 1) if set(ids) == {str(i + k) for i in range(node_count)}), None)
        if first_id is None:
            raise InputError(
                f"{tie_list.name} has no labels, so the ids of {table_name} must be its row numbers, 1 to "
                f"{node_count} or 0 to {node_count - 1}. Label its rows and columns, or number the nodes."
            )
        id_mapping = {node_id: str(int(node_id) + first_id) for node_id in tie_list.nodes}
    else:
        id_mapping = match_ids(
            tie_list.name, tie_list.nodes or {*tie_list.sources, *tie_list.targets}, ids, table_name
        )
        if tie_list.nodes is not None and (unmatched_ids := sorted(set(ids) - set(id_mapping.values()))):
            raise InputError(
                f"{table_name} lists ids that {tie_list.name} lacks: {format_items(unmatched_ids)}."
            )
    sources, targets = (
        [id_mapping[node_id] for node_id in endpoint_ids]
        for endpoint_ids in (tie_list.sources, tie_list.targets)
    )
    first_mode_ids = (
        None if tie_list.first_mode is None else [id_mapping[node_id] for node_id in tie_list.first_mode]
    )
    return tie_list._replace(
        sources=sources, targets=targets, nodes=ids, first_mode=first_mode_ids
    ), id_mapping


def _build_graph(
    tie_list: TieList,
    attributes: dict[str, dict[str, Any]],
    directed: bool,
    bipartite: bool,
    threshold: float | None,
) -> nx.Graph:
    name, node_by_id = tie_list.name, convert_ids(tie_list.nodes or [])
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from((node, attributes.get(node_id, {})) for node_id, node in node_by_id.items())
    if bipartite and not all("bipartite" in node_attributes for _, node_attributes in graph.nodes(data=True)):
        _set_modes(graph, tie_list, node_by_id)
    if tie_list.values is None and threshold is not None:
        raise InputError(
            f"{name} has no tie values to compare with the threshold. Name their column with weight=."
        )
    values = np.ones(len(tie_list.sources)) if tie_list.values is None else tie_list.values
    if threshold is None and (values < 0).any():
        raise InputError(
            f"{name} holds the value {values[values < 0][0]:g}. Pass threshold= to set the minimum value of a tie."
        )
    tie_mask = values > 0 if threshold is None else values >= threshold
    states = np.where(np.isnan(values), -1, tie_mask).tolist()
    pairs = [
        (node_by_id[source], node_by_id[target])
        for source, target in zip(tie_list.sources, tie_list.targets, strict=True)
    ]
    entries = list(zip(pairs, states, values.tolist(), strict=True))
    if tie_list.directed and not directed:
        # Of a dyad's two arcs, a tie overrides an unobserved arc, and that overrides an absent one.
        entries.sort(key=lambda entry: (0, -1, 1).index(entry[1]))
        entries = list({frozenset(entry[0]): entry for entry in entries}.values())
    elif tie_list.is_matrix and not (directed or bipartite):
        _check_symmetric(name, pairs, states)

    is_weighted = threshold is None and bool((values[tie_mask] != 1).any())
    state_by_dyad: dict[Any, int] = {}
    self_loop_nodes, duplicate_ties, unobserved_dyads = [], [], []
    for pair, state, value in entries:
        dyad = pair if directed else frozenset(pair)
        if pair[0] == pair[1]:
            self_loop_nodes += [pair[0]] * (state == 1)
        elif dyad in state_by_dyad:
            if state_by_dyad[dyad] != state:
                raise InputError(f"{name} lists the pair {pair} twice, and disagrees on whether it is a tie.")
            duplicate_ties += [pair] * (state == 1)
        elif state_by_dyad.setdefault(dyad, state) == 1:
            graph.add_edge(*pair, **({"weight": value} if is_weighted else {}))
        elif state == -1:
            unobserved_dyads.append(pair)
    if self_loop_nodes:
        warn_user(f"{name}: dropped the self-loops on {format_items(self_loop_nodes)}.")
    if duplicate_ties and not tie_list.is_matrix:
        hint = "" if directed else " If ties have a direction, pass directed=True."
        warn_user(f"{name}: merged {len(duplicate_ties)} repeated ties, such as {duplicate_ties[0]}.{hint}")
    if unobserved_dyads:
        graph.graph["unobserved"] = unobserved_dyads
        warn_user(
            f"{name}: {len(unobserved_dyads)} dyads have no value and count as unobserved, such as "
            f"{unobserved_dyads[0]}."
        )
    return graph


def _check_symmetric(name: str, pairs: Sequence[tuple[Any, Any]], states: Sequence[int]) -> None:
    state_by_pair = {pair: state for pair, state in zip(pairs, states, strict=True) if state}
    for (source, target), state in state_by_pair.items():
        if state_by_pair.get((target, source)) != state:
            raise InputError(
                f"{name} is not symmetric at {source!r}, {target!r}. Pass directed=True if it is directed."
            )


def _set_modes(graph: nx.Graph, tie_list: TieList, node_by_id: dict[str, Any]) -> None:
    first_mode_nodes = {node_by_id[node_id] for node_id in tie_list.first_mode or tie_list.sources}
    second_mode_nodes = (
        set(graph) - first_mode_nodes
        if tie_list.first_mode
        else {node_by_id[node_id] for node_id in tie_list.targets}
    )
    if overlapping_nodes := first_mode_nodes & second_mode_nodes:
        raise InputError(
            f"{tie_list.name}: {format_items(overlapping_nodes)} occur in both modes. Give the two modes distinct ids."
        )
    for node, node_attributes in graph.nodes(data=True):
        if "bipartite" not in node_attributes:
            if node not in first_mode_nodes and node not in second_mode_nodes:
                raise InputError(
                    f"The mode of the isolate {node!r} is unknown. Add a column 'bipartite' of 0 and 1."
                )
            node_attributes["bipartite"] = int(node in second_mode_nodes)
