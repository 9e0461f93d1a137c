import itertools

import networkx as nx
import numpy as np
import pytest
from scipy import optimize

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.likelihood.identification import find_identification_problems


def is_on_boundary(design):
    """Decide by enumeration: an interior point is a mixture of all graphs with positive weights."""
    outcomes = np.array(list(itertools.product((0, 1), repeat=design.space.n_dyads)))
    points = np.unique(
        design.packed_statistics.measure_outcomes(outcomes) - design.observed_statistics, axis=0
    )
    return not optimize.linprog(
        np.zeros(len(points)), A_eq=points.T, b_eq=np.zeros(points.shape[1]), bounds=(1, None)
    ).success


@pytest.mark.parametrize(
    ("formula", "directed"),
    [
        ("edges + nodefactor('group')", False),
        ("edges + nodematch('group')", False),
        ("edges + nodecov('age')", False),
        ("edges + nodeifactor('group') + absdiff('age')", True),
        ("edges + mutual", True),
        ("edges + esp(0) + nodecov('age')", False),
        ("edges + kstar(2) + triangle", False),
        ("edges + degree(1:2)", False),
    ],
)
def test_reported_boundaries_match_enumeration(formula, directed):
    reported_count = 0
    for seed in range(30):
        graph = nx.gnp_random_graph(4 if directed else 5, (0.2, 0.5, 0.8)[seed % 3], seed, directed)
        for node, attributes in graph.nodes(data=True):
            attributes.update(group="ab"[node % 2], age=2000 + node**2)
        design = Design(formula, graph)
        is_reported, expected = bool(find_identification_problems(design)), is_on_boundary(design)
        # With dependent terms the conditions are sufficient, but not necessary.
        assert is_reported == expected if design.dyad_independent else is_reported <= expected, seed
        reported_count += is_reported
    assert 0 < reported_count < 30


@pytest.mark.parametrize("dependence", ["", " + b1star(3)"])
def test_saturated_reference_level_is_reported(dependence):
    graph = nx.bipartite.random_graph(12, 6, 0.4, seed=2)
    nx.set_node_attributes(graph, {node: "xyz"[node % 3] for node in range(12, 18)}, "a")
    formula = "edges + b2factor('a')" + dependence
    assert not find_identification_problems(Design(formula, graph))
    graph.add_edges_from(itertools.product(range(12), (12, 15)))
    with pytest.raises(fb.InputError, match=r"edges - b2factor\.a\.y - b2factor\.a\.z is at its largest"):
        fb.mcmle(formula, graph)
    graph.remove_edge(0, 12)
    assert not find_identification_problems(Design(formula, graph))
    assert find_identification_problems(Design(formula, graph, unobserved=[(0, 12)]))


def test_fully_reciprocated_graph_is_reported():
    (problem,) = find_identification_problems(Design("edges + mutual", nx.cycle_graph(9).to_directed()))
    assert "- edges + 2 mutual" in problem


def test_large_tables_give_no_false_positive():
    graph = nx.powerlaw_cluster_graph(1500, 2, 0.5, seed=1)
    nx.set_node_attributes(graph, dict(enumerate(np.random.default_rng(0).random(1500))), "x")
    assert not find_identification_problems(Design("edges + kstar(2:4) + gwesp(0.5) + absdiff('x')", graph))
