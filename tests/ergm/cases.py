"""Small graphs with every kind of term, and their statistics computed from the definitions."""

import itertools
import math

import networkx as nx
import numpy as np


def create_attributed_graph(n, density=0.4, *, directed=False, first_mode_size=0, seed=0):
    rng = np.random.default_rng(seed)
    if first_mode_size:
        graph = nx.bipartite.random_graph(first_mode_size, n - first_mode_size, density, seed=seed)
    else:
        graph = nx.gnp_random_graph(n, density, seed=seed, directed=directed)
    for node in graph:
        graph.nodes[node].update(group="abc"[node % 3], age=round(rng.normal(), 3))
    matrix = rng.normal(size=(n, n)).round(2)
    graph.graph["w"] = matrix if directed else matrix + matrix.T
    return graph


def sum_geometric_weights(counts, decay):
    return (math.exp(decay) * (1 - (1 - math.exp(-decay)) ** counts)).sum()


def sum_binomial_coefficients(counts, k):
    return sum(math.comb(int(count), k) for count in counts)


def compute_reference_covariates(graph, y):
    group, age = (np.array([graph.nodes[node][name] for node in graph]) for name in ("group", "age"))
    y = y if graph.is_directed() else np.triu(y)
    return {
        "edges": y.sum(),
        "nodematch('group')": (y * (group[:, None] == group)).sum(),
        "nodefactor('group', levels='b')": (y.sum(0) + y.sum(1)) @ (group == "b"),
        "nodecov('age')": (y.sum(0) + y.sum(1)) @ age,
        "absdiff('age', 1.5)": (y * abs(age[:, None] - age) ** 1.5).sum(),
        "edgecov('w')": (y * graph.graph["w"]).sum(),
    }


def compute_reference_statistics(graph, y):
    """Map terms to their values on the adjacency matrix ``y``, without any of the package's code."""
    n, statistics = len(y), compute_reference_covariates(graph, y)
    out_degrees, in_degrees = y.sum(1), y.sum(0)
    if graph.is_directed():
        pair_mask = ~np.eye(n, dtype=bool)
        partner_counts = {"OTP": y @ y, "ITP": (y @ y).T, "OSP": y @ y.T, "ISP": y.T @ y}
        for kind, counts in partner_counts.items():
            statistics[f"gwesp(0.4, type='{kind}')"] = sum_geometric_weights(counts[y == 1], 0.4)
            statistics[f"gwdsp(0.7, type='{kind}')"] = sum_geometric_weights(counts[pair_mask], 0.7)
            statistics[f"nsp(0, type='{kind}')"] = (counts[pair_mask & (y == 0)] == 0).sum()
        return statistics | {
            "mutual": (y * y.T).sum() / 2,
            "asymmetric": (y * (1 - y.T)).sum(),
            "istar(2)": sum_binomial_coefficients(in_degrees, 2),
            "gwodegree(0.3)": sum_geometric_weights(out_degrees, 0.3),
            "isolates": (out_degrees + in_degrees == 0).sum(),
            "twopath": (y @ y)[pair_mask].sum(),
            "ttriple": (y @ y * y).sum(),
            "ctriple": np.trace(y @ y @ y) / 3,
        }
    pair_mask, partner_counts = np.triu(np.ones((n, n), dtype=bool), 1), y @ y
    statistics |= {
        "kstar(3)": sum_binomial_coefficients(out_degrees, 3),
        "degree(1)": (out_degrees == 1).sum(),
        "gwdegree(0.6)": sum_geometric_weights(out_degrees, 0.6),
    }
    statistics["cycle(4)"] = (
        np.trace(partner_counts @ partner_counts) - 2 * (out_degrees**2).sum() + out_degrees.sum()
    ) / 8
    if "bipartite" in graph.nodes[0]:
        for mode in 0, 1:
            mode_mask = np.array([graph.nodes[node]["bipartite"] == mode for node in graph])
            counts = partner_counts[pair_mask & np.outer(mode_mask, mode_mask)]
            statistics[f"b{mode + 1}star(2)"] = sum_binomial_coefficients(out_degrees[mode_mask], 2)
            statistics[f"gwb{mode + 1}dsp(0.5)"] = sum_geometric_weights(counts, 0.5)
            statistics[f"b{mode + 1}dsp(0)"] = (counts == 0).sum()
        return statistics
    return statistics | {
        "triangle": np.trace(y @ partner_counts) / 6,
        "esp(0)": (partner_counts[pair_mask & (y == 1)] == 0).sum(),
        "dsp(0)": (partner_counts[pair_mask] == 0).sum(),
        "gwesp(0.4)": sum_geometric_weights(partner_counts[pair_mask & (y == 1)], 0.4),
        "gwnsp(0.7)": sum_geometric_weights(partner_counts[pair_mask & (y == 0)], 0.7),
    }


def to_adjacency_matrix(graph, ties=None):
    if ties is None:
        return nx.to_numpy_array(graph, weight=None)
    y = np.zeros((len(graph), len(graph)))
    y[tuple(np.transpose(ties))] = 1
    return y if graph.is_directed() else y + y.T


def build_full_formula(graph):
    return " + ".join(compute_reference_statistics(graph, to_adjacency_matrix(graph)))


def enumerate_tie_sets(dyads):
    return [dyads[list(tie_mask)] for tie_mask in itertools.product([False, True], repeat=len(dyads))]


GRAPH_KINDS = {"undirected": {}, "directed": {"directed": True}, "bipartite": {"first_mode_size": 3}}
