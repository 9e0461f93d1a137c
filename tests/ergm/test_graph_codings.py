"""Zero weights, modes, level order, node sets and the growth order of custom terms."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design

# The order of ICU's English collator, which R uses.
COLLATED_LEVELS = [
    "<30", ">40", "30-40", "a b", "a_b", "a.b", "a1", "Aarhus", "ab", "Æble", "Ångström", "cote", "coté", "côte",
    "evian", "Evian", "évian", "Évian", "Geneva", "Łódź", "Lyon", "Oslo", "Øst", "Paris", "Strata", "Zurich",
]  # fmt: skip


def test_zero_weight_edges_are_not_ties():
    star_graph, weighted_graph = nx.star_graph(4), nx.complete_graph(5)
    nx.set_edge_attributes(
        weighted_graph, {edge: float(0 in edge) for edge in weighted_graph.edges}, "weight"
    )
    weighted_graph.add_edge(1, 1, weight=0)
    assert fb.network_statistics("edges + triangle", weighted_graph).tolist() == [4, 0]
    assert (
        fb.network_statistics("edgecov('x')", nx.complete_graph(5), covariates={"x": weighted_graph}).iloc[0]
        == 4
    )
    distribution = fb.ERGM("edges", [1.0], star_graph)
    np.testing.assert_array_equal(distribution.outcome(weighted_graph), distribution.observed)


@pytest.mark.parametrize(
    ("other_graph", "message"),
    [
        (nx.path_graph(4), "lacks the model's nodes 4"),
        (nx.empty_graph(6), "nodes that the model lacks: 5"),
        (nx.path_graph(5, nx.DiGraph), "both be directed"),
    ],
)
def test_graph_with_mismatched_nodes_is_rejected(other_graph, message):
    model, distribution = fb.ERGMModel("edges", nx.path_graph(5)), fb.ERGM("edges", [0.0], nx.path_graph(5))
    for call in (
        lambda: model.score(None, other_graph),
        lambda: distribution.log_weight(other_graph),
        lambda: fb.audit(distribution, data=other_graph),
    ):
        with pytest.raises(fb.InputError, match=message):
            call()


@pytest.mark.parametrize("modes", [("0", "1"), ("False", "True"), ("actor", "event"), (1, 2)])
def test_two_distinct_values_define_modes(modes):
    graph = nx.complete_bipartite_graph(3, 4)
    nx.set_node_attributes(graph, {node: modes[node >= 3] for node in graph}, "bipartite")
    assert fb.ERGM("edges", [0.0], graph).n_sites == 12
    assert fb.network_statistics("b1degree(4)", graph).iloc[0] == 3


def test_levels_are_collated_unless_level_order_is_set():
    graph = nx.path_graph(len(COLLATED_LEVELS))
    nx.set_node_attributes(graph, dict(enumerate(sorted(COLLATED_LEVELS))), "a")
    for order, options in (
        (COLLATED_LEVELS, {}),
        (COLLATED_LEVELS[::-1], {"level_order": {"a": COLLATED_LEVELS[::-1]}}),
    ):
        statistics = fb.network_statistics("nodefactor('a')", graph, **options)
        degrees = {level: graph.degree(node) for node, level in graph.nodes(data="a")}
        assert list(statistics.items()) == [(f"nodefactor.a.{level}", degrees[level]) for level in order[1:]]
    with pytest.raises(fb.InputError, match="lacks the levels"):
        fb.network_statistics("nodefactor('a')", graph, level_order={"a": ["ab"]})


def count_partners(y, i, j, values):
    return (y[i] * y[j]).sum()


@pytest.mark.parametrize(
    ("get_components", "order"),
    [
        (lambda n: {"tables": {"esp": lambda k: k / 3}}, 3),
        (lambda n: {"tables": {"esp": np.arange(n) / 3}}, 3),
        (lambda n: {"tables": {"esp": lambda k: k / n}}, 2),
        (lambda n: {"tables": {"esp": lambda k: k.clip(max=50)}}, 2),
        (lambda n: {"tables": {"dsp": lambda k: k * (k - 1) / 4}}, 4),
        (lambda n: {"tables": {"degree": lambda k: k**1.5}}, 2.5),
        (lambda n: {"tables": {"degree": lambda k: k == 2}}, 1),
        (lambda n: {"tables": {"degree": lambda k: 1 - 0.9**k}}, 1),
        (lambda n: {"change": count_partners, "change_range": (0, n - 2)}, 3),
        (lambda n: {"change": count_partners, "change_range": (0, n - 2), "order": 2.5}, 2.5),
    ],
)
def test_growth_order_is_derived(get_components, order):
    fb.register_term("custom")(lambda network: fb.Statistic("custom", **get_components(network.n)))
    assert Design("custom", nx.path_graph(9)).statistics[0].order == order


def test_fixed_length_table_requires_explicit_order():
    fb.register_term("custom")(lambda _: fb.Statistic("custom", tables={"esp": np.arange(20.0)}))
    with pytest.raises(fb.InputError, match="Pass order="):
        Design("custom", nx.path_graph(9))


def test_interval_levels_sort_by_value():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, dict(enumerate(pd.cut([3, 7, 12], [0, 5, 10, 15]))), "age")
    names = list(fb.network_statistics("nodefactor('age')", graph).index)
    assert names == ["nodefactor.age.(5, 10]", "nodefactor.age.(10, 15]"]


def test_numeric_terms_read_numeric_text():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, dict(enumerate(["2.5", "2.50", "3"])), "dose")
    assert fb.network_statistics("nodecov('dose') + nodematch('dose')", graph).tolist() == [10.5, 0]


def test_zero_weight_edges_are_not_structural_zeros():
    zeros = nx.Graph([(0, 2, {"weight": 0}), (0, 3, {"weight": 1})])
    assert fb.ERGM("edges", [0.0], nx.path_graph(4), structural_zeros=zeros).n_sites == 5


def test_score_rejects_unobserved_dyads():
    model, graph = fb.ERGMModel("edges", nx.path_graph(4)), nx.path_graph(4)
    graph.graph["unobserved"] = [(0, 2)]
    with pytest.raises(fb.InputError, match="fully observed"):
        model.score(model.fit(random_seed=1, progressbar=False), graph)


def test_directed_file_is_symmetrised_on_request(tmp_path):
    graph = nx.DiGraph([("a", "b", {"weight": 1}), ("b", "a", {"weight": 0}), ("c", "b", {"weight": 1})])
    nx.write_graphml(graph, tmp_path / "arcs.graphml")
    (tmp_path / "arcs.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n3 2\n")
    for name in "arcs.graphml", "arcs.mtx":
        assert nx.is_isomorphic(fb.read_network(tmp_path / name, directed=False), nx.path_graph(3))
