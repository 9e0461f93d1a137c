"""Rewrite the arguments stored by an earlier format, so that the current constructors build the same model."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np

from ..core.errors import suppress_notices
from ..data.binary import parse_binary_table
from ..data.coding_checks import has_checkbox_coding
from ..ergm.distributions.multi_network import NetworkCollection
from ..ergm.graph.collation import get_collation_key
from ..ergm.graph.network import format_label
from ..ergm.terms.formula import parse_formula
from ..ergm.terms.registry import call_term, is_custom_term
from ..mrf.distributions.edges import label_edges


def migrate_arguments(arguments: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return a model's stored arguments in the current format.

    Each step recognises a model by its arguments, not by its kind, so that it also serves users' subclasses.
    """
    if format_version < 2:
        for migration in (
            _migrate_checkbox_threshold,
            _migrate_edge_labels,
            _migrate_level_order,
            _migrate_zero_weight_ties,
            _migrate_unscaled_terms,
        ):
            arguments = arguments | migration(arguments)
    return arguments


def _migrate_checkbox_threshold(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 read a 1-or-blank table as 1 or missing, which now takes a threshold."""
    if "table" not in arguments or arguments.get("threshold"):
        return {}
    return {"threshold": 1.0} if has_checkbox_coding(parse_binary_table(arguments["table"]).spins) else {}


def _migrate_edge_labels(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 stored edges as site numbers, even where the columns' names are other integers."""
    table, edges = arguments.get("table", arguments.get("data")), arguments.get("graph")
    if isinstance(edges, np.ndarray) and hasattr(table, "columns"):
        return {"graph": label_edges(edges, list(map(str, table.columns)))}
    return {}


def _migrate_level_order(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 sorted text levels by code point, ignoring case. The order decides the reference level."""
    values_by_attribute: dict[str, list[Any]] = {}
    for graph in _list_graphs(arguments):
        for _, data in graph.nodes(data=True):
            for name, value in data.items():
                if isinstance(name, str) and (
                    name in arguments["formula"] or name == arguments.get("bipartite")
                ):
                    values_by_attribute.setdefault(name, []).append(value)
    level_order = {}
    for name, attribute_values in values_by_attribute.items():
        if not all(item is None or isinstance(item, Real) for item in attribute_values):
            levels = sorted(
                set(map(format_label, attribute_values)), key=lambda text: (text.casefold(), text.swapcase())
            )
            if levels != sorted(levels, key=get_collation_key):
                level_order[name] = levels
    return {"level_order": level_order} if level_order else {}


def _migrate_zero_weight_ties(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 counted a zero-weight edge of a covariate graph as a tie. The network's own weights were not stored."""
    for covariates in arguments.get("covariates", {}), *(graph.graph for graph in _list_graphs(arguments)):
        for covariate in covariates.values():
            for *_, data in covariate.edges(data=True) if isinstance(covariate, nx.Graph) else ():
                if isinstance(weight := data.get("weight"), Real) and weight == 0:
                    data["weight"] = math.ulp(0.0)  # a tie to edgecov(x), and still 0 to edgecov(x, "weight")
    return {}


def _migrate_unscaled_terms(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 did not derive growth orders, so it adjusted for size only the terms that stated one."""
    if "graphs" not in arguments or "formula" not in arguments:
        return {}
    calls = [
        call for call in parse_formula(arguments["formula"]) if is_custom_term(call.name) and not call.offset
    ]
    if not calls:
        return {}
    options = {name: arguments[name] for name in ("bipartite", "level_order", "offsets") if name in arguments}
    with suppress_notices():
        network = (
            NetworkCollection(arguments["formula"], arguments["graphs"], "none", options).designs[0].network
        )
    statistics = [statistic for call in calls for statistic in call_term(call, network)]
    return {"unscaled": [statistic.name for statistic in statistics if math.isnan(statistic.order)]}


def _list_graphs(arguments: Mapping[str, Any]) -> list[Any]:
    """Return the observed networks of a model with a formula."""
    if "formula" not in arguments:
        return []
    graphs: Iterable[Any] = (
        arguments["graphs"].values() if "graphs" in arguments else [arguments.get("graph")]
    )
    return [graph for graph in graphs if isinstance(graph, nx.Graph)]
