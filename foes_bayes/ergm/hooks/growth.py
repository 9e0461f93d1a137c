"""Size sequences of graph distributions, over numbers of nodes."""

from functools import partial

import networkx as nx
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...diagnostics.growth import SizeSequence, get_growth_rate, get_size_sequence
from ...diagnostics.term_shares import term_shares
from ..distributions.ergm import ERGM

_MAX_NODE_COUNT = 2000


@get_growth_rate.register(ERGM)
def _get_growth_rate(family: ERGM) -> float:
    terms = term_shares(family)
    return float(terms["growth"][terms["share"] > 0].max()) / 2 if terms["share"].any() else 0.0


@get_size_sequence.register(ERGM)
def _get_size_sequence(family: ERGM) -> SizeSequence:
    n = family.design.space.n
    node_counts = {
        max(round(n * factor), 4)
        for factor in (0.25, 0.5, 1, 2, 4, 8)
        if n * factor <= max(n, _MAX_NODE_COUNT)
    }
    return partial(_resize_distribution, family), "nodes", sorted(node_counts | {n})


def _compute_spaced_indices(index_count: int, length: int) -> Array:
    return np.arange(index_count) * length // index_count


def _resize_distribution(family: ERGM, n: int) -> ERGM:
    network = family.design.network
    if n == network.n:
        return family
    if network.covariates:
        raise InputError(
            "A dyadic covariate has no values at other sizes. term_shares gives each term's rate."
        )
    # Sorting keeps the levels in proportion, and the first node of each keeps every level present.
    partitions = [*network.partitions.values(), *([] if network.modes is None else [network.modes])]
    order = np.lexsort(partitions) if partitions else np.arange(network.n)
    required_nodes = np.unique(
        np.concatenate([np.unique(labels, return_index=True)[1] for labels in partitions] or [order[:0]])
    )
    source_nodes = np.append(
        required_nodes, order[_compute_spaced_indices(max(n - len(required_nodes), 0), network.n)]
    )
    graph = nx.DiGraph() if network.directed else nx.Graph()
    graph.add_nodes_from((k, network.node_data[source_node]) for k, source_node in enumerate(source_nodes))
    return family.on(graph)
