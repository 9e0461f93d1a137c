from collections import Counter

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.ergm.graph.geodesics import compute_geodesic_histogram
from tests.ergm.cases import GRAPH_KINDS, create_attributed_graph

SAMPLE_OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.mark.parametrize("directed", [False, True])
def test_distances_match_networkx(directed):
    graph = nx.gnp_random_graph(150, 0.012, seed=1, directed=directed)
    distance_counts = Counter(
        distance
        for _, row in nx.all_pairs_shortest_path_length(graph)
        for distance in row.values()
        if distance
    )
    distance_counts[0] = 150 * 149 - distance_counts.total()
    expected = [distance_counts[k] // (2 - directed) for k in range(150)]
    assert compute_geodesic_histogram(150, directed, np.array(graph.edges)).tolist() == expected


def test_shared_partner_check_detects_unmodelled_clustering():
    graph = nx.connected_caveman_graph(8, 5)
    model = fb.ERGMModel("edges", graph)
    fit = fb.goodness_of_fit(model, model.fit(**SAMPLE_OPTIONS), 100, **SAMPLE_OPTIONS)
    degrees = fit.table.loc["degree", "observed"]
    assert degrees[degrees > 0].to_dict() == Counter(degree for _, degree in graph.degree)
    assert fit.table.loc[("edgewise shared partners", 3), "p_value"] < 0.03
    assert (fit.simulated["geodesic distance"].sum(axis=1) == 40 * 39 / 2).all()
    assert [ax.get_xlabel() for ax in fit.plot()] == [
        "degree",
        "edgewise shared partners",
        "geodesic distance",
    ]
    plt.close("all")


@pytest.mark.parametrize("kind", GRAPH_KINDS)
def test_correct_multi_network_model_covers_observed_counts(kind):
    model = fb.MultiERGMModel(
        "edges",
        [
            create_attributed_graph(node_count, 0.2, seed=node_count, **GRAPH_KINDS[kind])
            for node_count in (15, 25)
        ],
        varying=False,
    )
    table = fb.goodness_of_fit(model, model.fit(**SAMPLE_OPTIONS), 100, **SAMPLE_OPTIONS).table
    assert table["observed"].between(table["lower"], table["upper"]).mean() > 0.85
