"""Validation of a networkx graph, and its conversion to arrays."""

import copy
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError, create_unknown_name_error, format_items, warn_user
from .collation import get_collation_key


def format_label(value: Any) -> str:
    """Format a level or a number as R does in a coefficient's name."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if not isinstance(value, float | np.floating) or not math.isfinite(value):
        return str(value)
    rounded_value = float(f"{value:.15g}") + 0.0
    positional_text = np.format_float_positional(rounded_value, trim="-")
    return (
        positional_text
        if rounded_value.is_integer()
        else min(positional_text, np.format_float_scientific(rounded_value, trim="-"), key=len)
    )


class Network:
    """A snapshot of a simple graph, which is the input of term functions.

    Attributes
    ----------
    nodes, n
        The nodes in the graph's order, and their number. Arrays refer to a node by its position.
    directed
        Whether ties have a direction.
    modes
        For a bipartite graph, 0 or 1 for each node. Otherwise None.
    ties
        An (m, 2) array. The tail comes first; else the node of the first mode; else the earlier node.
    """

    def __init__(
        self,
        graph: Any,
        bipartite: str | bool | None = None,
        covariates: Mapping[str, Any] | None = None,
        level_order: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        _validate_simple_graph(graph)
        self.level_order = _validate_level_order(level_order)
        self.nodes, self.n, self.directed = list(graph), len(graph), graph.is_directed()
        self.node_indices = {node: i for i, node in enumerate(self.nodes)}
        self.node_data = [dict(data) for _, data in graph.nodes(data=True)]
        if not isinstance(covariates, Mapping | None):
            raise InputError("covariates must be a dict from each name to its matrix or graph.")
        self._available_covariates = {**graph.graph, **(covariates or {})}
        self.covariates: dict[str, Any] = {}
        self.partitions: dict[str, Array] = {}
        #: Values that other networks have, by attribute and mode, so that all get the same levels.
        self.additional_levels: Mapping[tuple[str, int | None], list[Any]] = {}
        self.mode_attribute = self._resolve_mode_attribute(bipartite)
        self.modes = None if self.mode_attribute is None else self._read_modes(self.mode_attribute)
        self.ties = self.parse_pairs("The graph", _list_ties(graph))

    def get_attribute(self, name: Any, mode: int | None = None) -> list[Any]:
        """Return attribute ``name`` at each node, raising if it is missing. Nodes outside ``mode`` get None."""
        if not isinstance(name, str):
            raise InputError(f"Expected the name of one node attribute, not {name!r}.")
        if not any(name in data for data in self.node_data):
            raise create_unknown_name_error(
                "node attribute", name, {key: None for data in self.node_data for key in data}
            )
        required_mask = [True] * self.n if mode is None or self.modes is None else self.modes == mode
        values = [
            data.get(name) if is_required else None
            for data, is_required in zip(self.node_data, required_mask, strict=True)
        ]
        missing_nodes = [
            node
            for node, value, is_required in zip(self.nodes, values, required_mask, strict=True)
            if is_required and _is_missing(value)
        ]
        if missing_nodes:
            raise InputError(
                f"The attribute {name!r} is missing for the nodes {format_items(missing_nodes)}. "
                "Give them a value, or a level of their own."
            )
        return values

    def numeric(self, name: Any, mode: int | None = None) -> Array:
        """Return a numeric attribute. With a ``mode``, nodes of the other mode need none and get 0."""
        values = [
            _parse_number(value) if isinstance(value, str) else value
            for value in self.get_attribute(name, mode)
        ]
        for node, value in zip(self.nodes, values, strict=True):
            if value is not None and not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
                raise InputError(
                    f"The attribute {name!r} must be a finite number, but node {node!r} has {value!r}."
                )
        return np.array([0 if value is None else value for value in values], dtype=np.float64)

    def factor(self, name: Any, mode: int | None = None) -> tuple[Array, list[str]]:
        """Return each node's level index and the sorted levels. Nodes outside ``mode`` get -1."""
        values = self.get_attribute(name, mode)
        try:
            distinct_values = {*values, *self.additional_levels.get((name, mode), [])} - {None}
        except TypeError:
            raise InputError(f"The attribute {name!r} must have one number or text at each node.") from None
        if all(isinstance(value, Real | np.bool_) for value in distinct_values):
            ordered_levels: list[Any] = sorted(distinct_values)
            levels, keys = list(map(format_label, ordered_levels)), values
        else:
            labels = {value: format_label(value) for value in distinct_values}
            keys = [labels.get(value) for value in values]
            ordered_levels = levels = sorted(set(labels.values()), key=get_collation_key)
            if all(type(value).__name__ == "Interval" for value in distinct_values):  # from pandas.cut
                ordered_levels = levels = [labels[value] for value in sorted(distinct_values)]
        if (level_order := self.level_order.get(name)) is not None:
            if unlisted_levels := [level for level in levels if level not in level_order]:
                raise InputError(f"level_order[{name!r}] lacks the levels {format_items(unlisted_levels)}.")
            ordered_levels = sorted(ordered_levels, key=lambda level: level_order.index(format_label(level)))
            levels = list(map(format_label, ordered_levels))
        code_by_level = {level: k for k, level in enumerate(ordered_levels)}
        codes = np.array([code_by_level.get(key, -1) for key in keys], dtype=np.int64)
        self.partitions[name] = np.unique(codes, return_inverse=True)[1]
        return codes, levels

    def matrix(self, name: Any, edge_attribute: str | None = None) -> Any:
        """Return a dyadic covariate as an n by n array, or as a sparse one if it came sparse or as a graph."""
        if not isinstance(name, str) or name not in self._available_covariates:
            error = create_unknown_name_error("dyadic covariate", name, self._available_covariates)
            raise InputError(f"{error} Pass it in covariates={{name: matrix}}, or store it in graph.graph.")
        if name not in self.covariates:
            # A deep copy of a graph would also copy its nodes, which may be compared by identity.
            source = self._available_covariates[name]
            self.covariates[name] = source.copy() if isinstance(source, nx.Graph) else copy.deepcopy(source)
        covariate = self.covariates[name]
        if isinstance(covariate, nx.Graph):
            return self._convert_graph_to_matrix(name, covariate, edge_attribute)
        if edge_attribute is not None:
            raise InputError(f"attrname applies to a graph, but the covariate {name!r} is a matrix.")
        endpoint_nodes = [np.arange(self.n)] * 2
        if self.modes is not None and np.shape(covariate) != (self.n, self.n):
            endpoint_nodes = [np.flatnonzero(self.modes == mode) for mode in (0, 1)]
        if hasattr(covariate, "loc"):
            rows, columns = ([self.nodes[i] for i in node_indices] for node_indices in endpoint_nodes)
            covariate = _reorder_rows_by_label(
                name, _reorder_rows_by_label(name, covariate, rows).T, columns
            ).T
        shape = (len(endpoint_nodes[0]), len(endpoint_nodes[1]))
        if sparse.issparse(covariate):
            if covariate.shape != shape:
                raise InputError(f"The covariate {name!r} must have shape {shape}, not {covariate.shape}.")
            entries = sparse.coo_array(covariate, dtype=np.float64)
            indices = (endpoint_nodes[0][entries.row], endpoint_nodes[1][entries.col])
            matrix = sparse.csr_array((entries.data, indices), shape=(self.n, self.n))
            validate_finite_array(f"The covariate {name!r}", matrix.data, (None,))
        else:
            if np.shape(covariate) == (self.n, self.n):  # no tie uses the diagonal, which is often NaN
                covariate = np.where(np.eye(self.n, dtype=bool), 0, covariate)
            matrix = np.zeros((self.n, self.n))
            matrix[np.ix_(*endpoint_nodes)] = validate_finite_array(
                f"The covariate {name!r}", covariate, shape
            )
        if (
            not self.directed
            and self.modes is None
            and abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max()
        ):
            raise InputError(f"The graph is undirected, so the covariate {name!r} must be symmetric.")
        return matrix

    def parse_pairs(self, input_name: str, node_pairs: Any) -> Array:
        """Convert pairs of nodes, or the ties of a graph, to a sorted ties array without duplicates."""
        if isinstance(node_pairs, nx.Graph):
            node_pairs = _list_ties(node_pairs.to_directed(as_view=True) if self.directed else node_pairs)
        elif hasattr(node_pairs, "loc"):
            node_pairs = node_pairs.to_numpy()
        try:
            endpoints = [(self.node_indices[tail], self.node_indices[head]) for tail, head in node_pairs]
        except KeyError as error:
            raise InputError(
                f"{input_name} names the node {error.args[0]!r}, which is not in the graph."
            ) from None
        except TypeError, ValueError:
            raise InputError(f"{input_name} must be pairs of nodes, or a networkx graph.") from None
        ties = np.array(endpoints, dtype=np.int64).reshape(-1, 2)
        sort_keys = ties if self.modes is None else self.modes[ties]
        if (invalid_mask := sort_keys[:, 0] == sort_keys[:, 1]).any():
            if self.modes is None:
                raise InputError(
                    f"{input_name} pairs a node with itself: {self.format_ties(ties[invalid_mask])}."
                )
            raise InputError(
                f"{input_name} joins nodes of the same mode: {self.format_ties(ties[invalid_mask])}. "
                "Pass bipartite=False if the graph has one mode."
            )
        if not self.directed:
            ties = np.where(sort_keys[:, :1] < sort_keys[:, 1:], ties, ties[:, ::-1])
        return np.column_stack(np.divmod(np.unique(ties[:, 0] * self.n + ties[:, 1]), self.n))

    def read_ties(self, input_name: str, data: Any, *, require_all_nodes: bool = True) -> Array:
        """Return the ties array of another outcome: a graph on exactly these nodes, or pairs of them."""
        if not isinstance(data, nx.Graph):
            return self.parse_pairs(input_name, data)
        if data.is_directed() != self.directed:
            raise InputError(f"{input_name} and the model must both be directed, or both undirected.")
        if require_all_nodes and (missing_nodes := [node for node in self.nodes if node not in data]):
            raise InputError(
                f"{input_name} lacks the model's nodes {format_items(missing_nodes)}. "
                "If they are isolates, add them with add_nodes_from."
            )
        if unknown_nodes := [node for node in data if node not in self.node_indices]:
            raise InputError(f"{input_name} has nodes that the model lacks: {format_items(unknown_nodes)}.")
        return self.parse_pairs(input_name, _list_ties(data))

    def format_ties(self, ties: Array) -> str:
        """Format the first few of ``ties`` for an error message."""
        return format_items(self.to_node_pairs(ties))

    def to_node_pairs(self, ties: Array) -> list[tuple[Any, Any]]:
        """Convert a ties array to pairs of nodes."""
        return [(self.nodes[i], self.nodes[j]) for i, j in ties.tolist()]

    def to_graph(self, ties: Array, *, attributes: bool = True) -> Any:
        """Return a networkx graph on the same nodes, with the given ties."""
        graph = nx.DiGraph() if self.directed else nx.Graph()
        graph.add_nodes_from(zip(self.nodes, self.node_data if attributes else [{}] * self.n, strict=True))
        graph.add_edges_from(self.to_node_pairs(ties))
        if attributes:
            graph.graph.update(self.covariates)
        return graph

    def _resolve_mode_attribute(self, bipartite: Any) -> str | None:
        if bipartite is None:
            # Files often store the modes as text, so accept any two distinct values.
            values = [data.get("bipartite") for data in self.node_data]
            has_two_values = not any(map(_is_missing, values)) and len(set(map(format_label, values))) == 2
            bipartite = not self.directed and (has_two_values or all(value in (0, 1) for value in values))
        if not isinstance(bipartite, bool | str):
            raise InputError(f"bipartite must be true, false or a node attribute's name, not {bipartite!r}.")
        return "bipartite" if bipartite is True else bipartite or None

    def _read_modes(self, name: str) -> Array:
        if self.directed:
            raise InputError("A bipartite graph must be undirected. Use graph.to_undirected().")
        codes, levels = self.factor(name)
        if len(levels) != 2:
            raise InputError(
                f"The attribute {name!r} must give two modes, but has the values {format_items(levels)}."
            )
        return codes

    def _convert_graph_to_matrix(self, name: str, graph: Any, edge_attribute: str | None) -> Any:
        if graph.is_multigraph() or (graph.is_directed() and not self.directed):
            raise InputError(f"The covariate {name!r} must be a simple graph, undirected if the network is.")
        if unknown_nodes := [node for node in graph if node not in self.node_indices]:
            raise InputError(
                f"The covariate {name!r} has nodes that the graph lacks: {format_items(unknown_nodes)}."
            )
        ties = list(graph.to_directed(as_view=True).edges(data=True))
        if edge_attribute is not None and (
            incomplete_ties := [tie[:2] for tie in ties if edge_attribute not in tie[2]]
        ):
            raise InputError(
                f"The covariate {name!r} has no {edge_attribute!r} on the ties {format_items(incomplete_ties)}."
            )
        values = [
            float(_is_tie(data)) if edge_attribute is None else data[edge_attribute] for *_, data in ties
        ]
        indices = tuple([self.node_indices[tie[endpoint]] for tie in ties] for endpoint in (0, 1))
        data = validate_finite_array(f"The covariate {name!r}", values, (None,))
        return sparse.csr_array((data, indices), shape=(self.n, self.n))


def _parse_number(text: str) -> float | str:
    """Return the number that ``text`` spells, with yes and true as 1; otherwise ``text`` itself."""
    try:
        return float({"yes": "1", "true": "1", "no": "0", "false": "0"}.get(text.casefold(), text))
    except ValueError:
        return text


def _is_tie(edge_data: Mapping[str, Any]) -> bool:
    weight = edge_data.get("weight", 1)
    return not (isinstance(weight, Real | np.bool_) and weight == 0)


def _list_ties(graph: Any) -> list[tuple[Any, Any]]:
    return [(tail, head) for tail, head, data in graph.edges(data=True) if _is_tie(data)]


def _validate_level_order(level_order: Any) -> dict[str, list[str]]:
    if level_order is None:
        return {}
    if not isinstance(level_order, Mapping) or any(np.ndim(levels) != 1 for levels in level_order.values()):
        raise InputError("level_order must be a dict from a node attribute's name to a list of its levels.")
    return {name: list(map(format_label, levels)) for name, levels in level_order.items()}


def _validate_simple_graph(graph: Any) -> None:
    if not isinstance(graph, nx.Graph):
        raise InputError(
            f"Expected a networkx graph, not {type(graph).__name__}. fb.read_network makes one from a file, "
            "an edge list or a matrix."
        )
    if graph.is_multigraph():
        simple_class_name = "DiGraph" if graph.is_directed() else "Graph"
        raise InputError(
            f"A multigraph cannot be modelled. nx.{simple_class_name}(graph) merges repeated ties."
        )
    if len(graph) < 2:
        raise InputError(f"A network needs at least two nodes, and this one has {len(graph)}.")
    if self_loop_nodes := [node for node, _, data in nx.selfloop_edges(graph, data=True) if _is_tie(data)]:
        raise InputError(
            f"The graph has self-loops, at the nodes {format_items(self_loop_nodes)}. "
            "Remove them with graph.remove_edges_from(list(nx.selfloop_edges(graph)))."
        )
    if any(data.get("weight", 1) != 1 and _is_tie(data) for *_, data in graph.edges(data=True)):
        warn_user("The graph's edge weights are ignored: each edge of non-zero weight counts as one tie.")


def _is_missing(value: Any) -> bool:
    # Compare type names to avoid importing pandas.
    if isinstance(value, str | int):
        return isinstance(value, str) and not value.strip()
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, Real) and value != value)
    )


def _reorder_rows_by_label(name: str, data_frame: Any, nodes: Iterable[Any]) -> Any:
    """Order a DataFrame's rows as the nodes. Labels are compared as text, since a CSV header is text."""
    row_by_label = {str(key): k for k, key in enumerate(data_frame.index)}
    if len(row_by_label) < len(data_frame.index):
        raise InputError(f"The covariate {name!r} has repeated row or column labels.")
    if missing_nodes := [node for node in nodes if str(node) not in row_by_label]:
        raise InputError(
            f"The covariate {name!r} has no row or column labelled {format_items(missing_nodes)}."
        )
    return data_frame.iloc[[row_by_label[str(node)] for node in nodes]]
