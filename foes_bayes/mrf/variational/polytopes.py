"""Whether tables on the edges of a graph are the marginals of any distribution."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse
from scipy.sparse import csgraph

from ...core import parallel
from ...core.arrays import Array, validate_finite_array
from ...core.errors import AccuracyError, InputError
from ..distributions.edges import parse_edges
from ..distributions.factors import build_contiguous_factors
from ..exact.elimination import BucketTree, build_junction_tree

MAX_CLIQUE_ENTRIES = 2**15

type Edge = tuple[int, int]


@dataclass(frozen=True)
class Certificate:
    """An inequality that all true marginals satisfy, and that the given ones violate.

    The sum over edges of ``(coefficients[edge] * table).sum()`` is at most `bound` for every distribution, and
    is `value` for the given tables. `cycle` lists the sites of a cycle inequality, and is empty for another.
    """

    coefficients: dict[Edge, Array]
    bound: float
    value: float
    cycle: tuple[int, ...]
    text: str

    def __repr__(self) -> str:
        return f"{self.text} <= {self.bound:.6g}, but here it is {self.value:.6g}"


@dataclass(frozen=True)
class Membership:
    """Whether tables lie in the `local` polytope, and in the `marginal` one (None if undecided), and why."""

    local: bool
    marginal: bool | None
    reason: str
    certificate: Certificate | None = None


def polytope_membership(
    edge_marginals: Mapping[Edge, ArrayLike],
    site_marginals: Sequence[ArrayLike] | None = None,
    *,
    tolerance: float = 1e-8,
) -> Membership:
    """Test tables for local consistency, and for being the marginals of one joint distribution.

    Cycle inequalities are searched first. If none is violated, a linear programme on a junction tree decides,
    provided that the treewidth is small enough.

    Parameters
    ----------
    edge_marginals
        A table for each pair of site numbers, such as ``belief_propagation(d).factor_marginals``.
    site_marginals
        A vector for each site, with which the tables must agree. By default they need only agree with each other.
    tolerance
        The maximum discrepancy that is attributed to rounding error.
    """
    if not isinstance(edge_marginals, Mapping) or any(np.shape(edge) != (2,) for edge in edge_marginals):
        raise InputError("edge_marginals must map pairs of sites to tables.")
    if duplicate_edges := [(s, t) for s, t in edge_marginals if s < t and (t, s) in edge_marginals]:
        raise InputError(f"The edge {duplicate_edges[0]} has a table in both directions. Give one.")
    edges = parse_edges([*edge_marginals], None if site_marginals is None else len(site_marginals))
    tables = {
        (s, t): validate_finite_array(f"The table of edge {s, t}", table, (None, None))
        for (s, t), table in zip(edges.tolist(), edge_marginals.values(), strict=True)
    }
    input_marginals = () if site_marginals is None else site_marginals
    marginals_by_site = {
        i: validate_finite_array(f"The marginal of site {i}", probabilities, (None,))
        for i, probabilities in enumerate(input_marginals)
    }
    if inconsistency := _find_local_inconsistency(tables, marginals_by_site, tolerance):
        return Membership(False, False, inconsistency)
    if certificate := _find_violated_cycle(tables, marginals_by_site, tolerance):
        return Membership(True, False, f"A cycle inequality fails: {certificate!r}.", certificate)

    cardinalities = np.array(
        [len(marginals_by_site.get(i, [1])) for i in range(max(marginals_by_site, default=0) + 1)]
    )
    flat_tables = np.concatenate([[], *(table.ravel() for table in tables.values())])
    factors = build_contiguous_factors(cardinalities, np.full(len(edges), 2), edges.ravel(), flat_tables)
    tree = build_junction_tree(factors, 4 * MAX_CLIQUE_ENTRIES + 8 * len(flat_tables))
    if tree is not None and tree.width <= 1:
        return Membership(True, True, "On a tree, locally consistent tables are marginals.")
    if tree is not None and tree.width == 2 and cardinalities.max() == 2:
        return Membership(True, True, "All cycle inequalities hold, which suffices at treewidth 2.")
    if tree is None or tree.entry_count > MAX_CLIQUE_ENTRIES:
        return Membership(
            True, None, "No violated cycle inequality was found, but the graph is too wide to decide."
        )
    flat_coefficients = _find_separating_hyperplane(tree)
    bound, value = tree.decode_states(flat_coefficients)[0], float(flat_coefficients @ flat_tables)
    if value - bound <= tolerance * len(flat_tables):
        return Membership(True, True, "A distribution on a junction tree has these marginals.")
    coefficients = {
        edge: factors._replace(tables=flat_coefficients).get_table(k) for k, edge in enumerate(tables)
    }
    certificate = Certificate(coefficients, bound, value, (), "the sum of the coefficients times the tables")
    return Membership(True, False, f"A separating inequality fails: {certificate!r}.", certificate)


def _find_local_inconsistency(
    tables: dict[Edge, Array], marginals_by_site: dict[int, Array], tolerance: float
) -> str | None:
    """Describe the first inconsistency, and fill in the marginals of sites that have none."""
    labelled_tables = [(f"edge {edge}", probabilities) for edge, probabilities in tables.items()] + [
        (f"site {i}", probabilities) for i, probabilities in marginals_by_site.items()
    ]
    for name, table in labelled_tables:
        if table.min(initial=0) < -tolerance:
            return f"The table of {name} has the negative entry {table.min():.6g}."
        if abs(table.sum() - 1) > tolerance:
            return f"The table of {name} sums to {table.sum():.9g}, not 1."
    for edge, table in tables.items():
        for site, edge_marginal in zip(edge, (table.sum(axis=1), table.sum(axis=0)), strict=True):
            if (
                site_marginal := marginals_by_site.setdefault(site, edge_marginal)
            ).shape != edge_marginal.shape:
                raise InputError(
                    f"Site {site} has {len(site_marginal)} states, but {len(edge_marginal)} in edge {edge}."
                )
            if np.abs(site_marginal - edge_marginal).max() > tolerance:
                return (
                    f"Edge {edge} gives site {site} the marginal {edge_marginal}, "
                    f"but elsewhere it is {site_marginal}."
                )
    return None


def _find_violated_cycle(
    tables: dict[Edge, Array], marginals_by_site: dict[int, Array], tolerance: float
) -> Certificate | None:
    """Find the most violated inequality: around a cycle, an even number of edges join unequal indicators.

    A node is a (site, state) pair with two copies. An edge between the copies asserts that its indicators differ.
    An odd number of these cannot hold on a cycle, so a path between a node's copies has length at least 1.
    """
    indicators = {
        i: [1] if len(probabilities) == 2 else range(len(probabilities))
        for i, probabilities in marginals_by_site.items()
    }
    nodes = [(i, state) for i, states in indicators.items() for state in states]
    node_indices, n_nodes, weighted_edges = {node: k for k, node in enumerate(nodes)}, len(nodes), []
    for (s, t), table in tables.items():
        for j, k in itertools.product(indicators[s], indicators[t]):
            source_node = node_indices[s, j]
            target_node = node_indices[t, k]
            disagreement = table[j].sum() + table[:, k].sum() - 2 * table[j, k]
            weighted_edges += [
                (source_node, target_node, disagreement),
                (source_node + n_nodes, target_node + n_nodes, disagreement),
                (source_node, target_node + n_nodes, 1 - disagreement),
                (source_node + n_nodes, target_node, 1 - disagreement),
            ]
    if not weighted_edges:
        return None
    heads, tails, lengths = np.array(weighted_edges).T
    graph = sparse.csr_array(
        (np.maximum(lengths, 1e-14), (heads.astype(int), tails.astype(int))), (2 * n_nodes, 2 * n_nodes)
    )
    min_length, path = 1 - 10 * tolerance, []
    for start in range(n_nodes):
        distances, predecessors = csgraph.dijkstra(
            graph, False, start, return_predecessors=True, limit=min_length
        )
        if distances[start + n_nodes] < min_length - 1e-12:
            min_length, path = distances[start + n_nodes], [start + n_nodes]
            while path[-1] != start:
                path.append(predecessors[path[-1]])
        parallel.check_cancelled()
    if not path:
        return None
    coefficients: dict[Edge, Array] = {}
    term_labels = []
    for source_node, target_node in itertools.pairwise(path[::-1]):
        (s, j), (t, k) = nodes[source_node % n_nodes], nodes[target_node % n_nodes]
        if (s, t) not in tables:
            (s, j), (t, k) = (t, k), (s, j)
        disagreement = np.not_equal.outer(
            np.arange(len(marginals_by_site[s])) == j, np.arange(len(marginals_by_site[t])) == k
        )
        crosses_copies = source_node // n_nodes != target_node // n_nodes
        coefficients[s, t] = coefficients.get((s, t), 0.0) + (disagreement == crosses_copies)
        left_label, right_label = (
            f"x{i}" if len(marginals_by_site[i]) == 2 else f"[x{i} = {state}]"
            for i, state in ((s, j), (t, k))
        )
        term_labels.append(f"P({left_label} {'!=' if crosses_copies else '='} {right_label})")
    value = sum(float((weights * tables[edge]).sum()) for edge, weights in coefficients.items())
    cycle = tuple(nodes[node % n_nodes][0] for node in path[:0:-1])
    return Certificate(coefficients, len(term_labels) - 1.0, value, cycle, " + ".join(term_labels))


def _find_separating_hyperplane(tree: BucketTree) -> Array:
    """Find the nearest true marginals in the L1 norm, and return the distance's gradient in the given ones."""
    plan, targets = tree.plan, tree.factors.tables
    rows, columns, signs, column_count = [], [], [], 0
    for bucket in range(tree.n_buckets):
        # A clique's table must sum to each input, and to its own message, whose row its parent also uses.
        lengths = plan.lengths[plan.axis_starts[bucket] : plan.axis_starts[bucket + 1]]
        states = np.indices(lengths.tolist()).reshape(len(lengths), -1)
        message_index = tree.factors.n_factors + bucket
        inputs = plan.inputs[plan.input_starts[bucket] : plan.input_starts[bucket + 1]]
        strides = plan.strides[plan.stride_starts[bucket] : plan.stride_starts[bucket + 1]].reshape(
            -1, len(lengths)
        )
        entries = np.arange(states.shape[1])
        rows += [
            *(plan.stored_offsets[inputs, None] + strides @ states),
            plan.stored_offsets[message_index] + entries % plan.sizes[message_index],
        ]
        columns += [column_count + entries] * (len(inputs) + 1)
        signs += [np.ones(len(inputs) * len(entries)), -np.ones(len(entries))]
        column_count += len(entries)
    marginalisation_matrix = sparse.coo_array(
        (np.concatenate(signs), (np.concatenate(rows), np.concatenate(columns)))
    )
    slack = sparse.eye_array(marginalisation_matrix.shape[0], len(targets))
    right_hand_side = np.zeros(marginalisation_matrix.shape[0])
    right_hand_side[: len(targets)], right_hand_side[-1] = targets, -1.0
    costs = np.repeat([0.0, 1.0], [column_count, 2 * len(targets)])
    result = optimize.linprog(
        costs, A_eq=sparse.hstack([marginalisation_matrix, slack, -slack]), b_eq=right_hand_side
    )
    if not result.success:
        raise AccuracyError(f"The linear programme for the marginal polytope failed: {result.message}")
    return result.eqlin.marginals[: len(targets)]
