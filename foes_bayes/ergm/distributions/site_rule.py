"""The site rule of a graph model, for the generic kernels, with one site per dyad."""

import math

import numpy as np

from ..._backend.pointers import as_integers, get_address, offset_pointer
from ...core.arrays import Array
from ...families.base import MOVE, START, SiteRule
from ..graph.adjacency import TIE_COUNT_INDEX, create_empty_state, read_graph, toggle_tie
from .change_statistics import compute_change, is_within_degree_caps, read_terms
from .design import Design


def create_graph_site_rule(design: Design, coefficients: Array) -> SiteRule:
    """Return the rule. Its work array is a graph state; its integers are the dyads, a header and the layout."""
    space, packed_statistics = design.space, design.packed_statistics
    dyads = space.get_dyads()
    state = create_empty_state(
        space.n, space.directed, space.n_dyads, include_matrix=bool(packed_statistics.callback_columns)
    )
    empty_log_weight = design.compute_statistics(dyads[:0]) @ coefficients
    integers = np.concatenate([dyads.ravel(), state[:TIE_COUNT_INDEX], packed_statistics.layout])
    return SiteRule(
        _evaluate_site_rule,
        np.append(packed_statistics.loadings @ coefficients, empty_log_weight),
        integers,
        len(state),
    )


def _evaluate_site_rule(
    request: int, reals: Array, integers: Array, workspace: Array, x: Array, site: int, state: int
) -> float:
    header = offset_pointer(get_address(integers), 2 * len(x))
    graph_state = as_integers(get_address(workspace))
    if request == START:
        for k in range(len(workspace)):
            graph_state[k] = header[k] if k < TIE_COUNT_INDEX else 0
    graph = read_graph(graph_state)
    terms = read_terms(offset_pointer(header, TIE_COUNT_INDEX), graph.n)
    if request != START:
        i, j, is_present = integers[2 * site], integers[2 * site + 1], x[site]
        if state == is_present:
            return 0.0
        if request == MOVE:
            toggle_tie(graph, i, j, is_present)
            return 0.0
        if not (is_present or is_within_degree_caps(graph, terms, i, j)):
            return -math.inf
        return (state - is_present) * compute_change(graph, terms, get_address(reals), i, j, is_present)
    log_weight = reals[-1]
    for k in range(len(x)):
        if x[k]:
            i, j = integers[2 * k], integers[2 * k + 1]
            log_weight += (
                compute_change(graph, terms, get_address(reals), i, j, 0)
                if is_within_degree_caps(graph, terms, i, j)
                else -math.inf
            )
            toggle_tie(graph, i, j, 0)
    return log_weight
