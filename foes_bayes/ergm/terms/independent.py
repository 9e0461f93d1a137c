"""Dyad-independent terms, under the names and argument rules of R's ergm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ..graph.network import Network, format_label
from ..graph.sample_space import SampleSpace
from .registry import (
    BIPARTITE,
    DIRECTED,
    MAX_STATISTICS,
    UNDIRECTED,
    as_vector,
    register_term,
    select_levels,
    validate_flag,
    validate_integers,
    validate_number,
    validate_statistic_count,
)
from .statistic import Covariate, Statistic

_DROP_FIRST_LEVEL: Any = object()  # the default that drops the first level, unless `base` says otherwise


def create_constant_covariate(network: Network, value: float) -> Covariate:
    """Return the covariate that is the same on every dyad."""
    return Covariate.sum(np.full(network.n, value / 2))


@register_term("edges")
def _build_edges(network: Network) -> Statistic:
    return Statistic("edges", covariate=create_constant_covariate(network, 1))


@register_term("density")
def _build_density(network: Network) -> Statistic:
    return Statistic(
        "density",
        covariate=create_constant_covariate(network, 1 / SampleSpace.from_network(network).n_pairs),
        order=0,
    )


@register_term("meandeg")
def _build_meandeg(network: Network) -> Statistic:
    return Statistic(
        "meandeg",
        covariate=create_constant_covariate(network, (1 if network.directed else 2) / network.n),
        order=1,
    )


@register_term("nodematch")
def _build_nodematch(
    network: Network, attr: Any, diff: Any = False, keep: Any = None, levels: Any = None
) -> list[Statistic]:
    if keep is not None and levels is not None:
        raise InputError("give levels or keep, not both.")
    codes, names = network.factor(attr)
    level_indices = select_levels("levels", keep if levels is None else levels, names)
    if validate_flag("diff", diff):
        validate_statistic_count(len(level_indices))
        return [
            Statistic(f"nodematch.{attr}.{names[k]}", covariate=Covariate.product(codes == k))
            for k in level_indices
        ]
    included_mask = np.isin(codes, level_indices)
    covariate = Covariate.match(np.where(included_mask, codes, -1), np.where(included_mask, codes, -2))
    return [Statistic(f"nodematch.{attr}", covariate=covariate)]


@register_term("nodemix")
def _build_nodemix(
    network: Network,
    attr: Any,
    base: Any = None,
    b1levels: Any = None,
    b2levels: Any = None,
    levels: Any = None,
    levels2: Any = _DROP_FIRST_LEVEL,
) -> list[Statistic]:
    is_bipartite = network.modes is not None
    if levels is not None if is_bipartite else (b1levels, b2levels) != (None, None):
        raise InputError("use b1levels and b2levels on a bipartite graph, and levels on any other.")
    (tail_codes, tail_names), (head_codes, head_names) = network.factor(attr, 0), network.factor(attr, 1)
    tail_levels = select_levels("levels", b1levels if is_bipartite else levels, tail_names)
    head_levels = select_levels("levels", b2levels if is_bipartite else levels, head_names)
    is_ordered = is_bipartite or network.directed
    if len(tail_levels) * len(head_levels) > 10 * MAX_STATISTICS:
        validate_statistic_count(len(tail_levels) * len(head_levels))
    level_pairs = [
        (tail_level, head_level)
        for j, head_level in enumerate(head_levels)
        for i, tail_level in enumerate(tail_levels)
        if is_ordered or i <= j
    ]
    names = [f"{tail_names[tail_level]}.{head_names[head_level]}" for tail_level, head_level in level_pairs]
    statistics = []
    for k in _resolve_level_indices("levels2", levels2, base, names):
        tail_level, head_level = level_pairs[k]
        create_covariate = Covariate.product if is_ordered or tail_level == head_level else Covariate.cross
        statistics.append(
            Statistic(
                f"mix.{attr}.{names[k]}",
                covariate=create_covariate(tail_codes == tail_level, head_codes == head_level),
            )
        )
    return statistics


@register_term("absdiff")
def _build_absdiff(network: Network, attr: Any, pow: Any = 1.0) -> Statistic:
    if validate_number("pow", pow) == 0:
        raise InputError("pow must be positive.")
    name = f"absdiff{'' if pow == 1 else format_label(pow)}.{attr}"
    return Statistic(name, covariate=Covariate.distance(network.numeric(attr), pow))


@register_term("absdiffcat")
def _build_absdiffcat(network: Network, attr: Any, base: Any = None, levels: Any = None) -> list[Statistic]:
    values = network.numeric(attr)
    distinct_values = np.unique(values)
    validate_statistic_count(len(distinct_values) - 1)
    distances = np.unique(np.abs(distinct_values[:, None] - distinct_values))[1:]
    names = list(map(format_label, distances[: MAX_STATISTICS + 2]))
    return [
        Statistic(f"absdiff.{attr}.{names[k]}", covariate=Covariate.at_distance(values, distances[k]))
        for k in _resolve_level_indices(
            "levels", _DROP_FIRST_LEVEL if levels is None and base is not None else levels, base, names
        )
    ]


@register_term("edgecov")
def _build_edgecov(network: Network, x: Any, attrname: Any = None) -> Statistic:
    return Statistic(f"edgecov.{attrname or x}", covariate=Covariate.of_matrix(network.matrix(x, attrname)))


def _resolve_level_indices(name: str, levels: Any, base: Any, names: list[str]) -> list[int]:
    if base is not None:
        if levels is not _DROP_FIRST_LEVEL:
            raise InputError(f"give {name} or base, not both.")
        levels = tuple(-float(k) for k in validate_integers("base", base) if k) or None
    level_indices = (
        list(range(1, len(names))) if levels is _DROP_FIRST_LEVEL else select_levels(name, levels, names)
    )
    validate_statistic_count(len(level_indices))
    return level_indices


def _create_endpoint_covariate(values: Array, endpoint: int | None) -> Covariate:
    """Count a node's value at the tail of a tie (0), at its head (1), or at both (None)."""
    return Covariate.sum(values * np.bool_(endpoint != 1), values * np.bool_(endpoint != 0))


def _create_factor_term(name: str, endpoint: int | None) -> Callable[..., list[Statistic]]:
    def build_term(
        network: Network, attr: Any, base: Any = None, levels: Any = _DROP_FIRST_LEVEL
    ) -> list[Statistic]:
        codes, names = network.factor(attr, endpoint)
        return [
            Statistic(f"{name}.{attr}.{names[k]}", covariate=_create_endpoint_covariate(codes == k, endpoint))
            for k in _resolve_level_indices("levels", levels, base, names)
        ]

    return build_term


def _create_covariate_term(name: str, endpoint: int | None) -> Callable[..., list[Statistic]]:
    def build_term(network: Network, attr: Any) -> list[Statistic]:
        return [
            Statistic(
                f"{name}.{attribute}",
                covariate=_create_endpoint_covariate(network.numeric(attribute, endpoint), endpoint),
            )
            for attribute in as_vector(attr)
        ]

    return build_term


def _create_node_effect_term(name: str, endpoint: int | None) -> Callable[..., list[Statistic]]:
    def build_term(network: Network, *, base: Any = None, nodes: Any = _DROP_FIRST_LEVEL) -> list[Statistic]:
        return [
            Statistic(
                f"{name}{k + 1}",
                covariate=_create_endpoint_covariate(np.arange(network.n) == k, endpoint),
                order=1,
            )
            for k in _resolve_level_indices("nodes", nodes, base, list(map(format_label, network.nodes)))
        ]

    return build_term


for _prefix, _endpoint, _graph_kinds in [
    ("node", None, (UNDIRECTED, DIRECTED, BIPARTITE)),
    ("nodeo", 0, (DIRECTED,)),
    ("nodei", 1, (DIRECTED,)),
    ("b1", 0, (BIPARTITE,)),
    ("b2", 1, (BIPARTITE,)),
]:
    register_term(f"{_prefix}factor", graphs=_graph_kinds)(_create_factor_term(f"{_prefix}factor", _endpoint))
    register_term(f"{_prefix}cov", graphs=_graph_kinds)(_create_covariate_term(f"{_prefix}cov", _endpoint))
for _term_name, _endpoint, _graph_kind in [
    ("sociality", None, UNDIRECTED),
    ("sender", 0, DIRECTED),
    ("receiver", 1, DIRECTED),
]:
    register_term(_term_name, graphs=[_graph_kind])(_create_node_effect_term(_term_name, _endpoint))
