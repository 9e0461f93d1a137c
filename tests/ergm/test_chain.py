import pickle

import networkx as nx
import numpy as np
import pytest
from scipy.special import softmax

from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact.solver import compute_independent_log_z, enumerate_statistics
from foes_bayes.ergm.mcmc import proposals
from foes_bayes.ergm.mcmc.chain import GraphChain
from tests.ergm.cases import create_attributed_graph

UNDIRECTED_MODEL = "edges + nodematch('group') + gwesp(0.5) + kstar(2) + dsp(1)", [-2, 0.8, 0.9, -0.1, 0.2]
DIRECTED_MODEL = (
    "edges + nodeifactor('group', levels=2) + mutual + ttriple + gwesp(0.3, type='ITP')",
    [-2, 1, 1.5, 0.3, 0.4],
)
CASES = {
    "undirected": (*UNDIRECTED_MODEL, create_attributed_graph(6, 0), {}),
    "constrained": (
        *UNDIRECTED_MODEL,
        create_attributed_graph(6, 0),
        {"max_degree": 2, "structural_zeros": [(0, 3), (1, 2)]},
    ),
    "directed": (*DIRECTED_MODEL, create_attributed_graph(4, 0, directed=True), {}),
    "capped": (
        *DIRECTED_MODEL,
        create_attributed_graph(4, 0, directed=True),
        {"max_out_degree": 2, "max_in_degree": 1},
    ),
    "saturated": (
        "edges + triangle + nodematch('group')",
        [5, 0.5, 1],
        create_attributed_graph(6, 0),
        {"max_degree": 2},
    ),
    "frozen": (
        "edges + triangle + nodematch('group')",
        [25, 0.5, 1],
        create_attributed_graph(6, 0),
        {"max_degree": 2},
    ),
    "directed, saturated": (
        DIRECTED_MODEL[0],
        [25, *DIRECTED_MODEL[1][1:]],
        create_attributed_graph(4, 0, directed=True),
        {"max_out_degree": 2},
    ),
    "two modes, capped": (
        "edges + b2cov('age') + gwb1dsp(0.5)",
        [2, 1, 0.6],
        create_attributed_graph(7, 0, first_mode_size=3),
        {"max_degree": 2},
    ),
    "bipartite": (
        "edges + b2cov('age') + gwb1dsp(0.5) + b2star(2)",
        [-1, 1, 0.6, -0.4],
        create_attributed_graph(7, 0, first_mode_size=3),
        {},
    ),
}


def assert_mean(values, expected):
    batch_means = values.reshape(50, -1, values.shape[1]).mean(axis=1)
    assert (abs(batch_means.mean(0) - expected) <= 4.5 * batch_means.std(0, ddof=1) / 50**0.5 + 1e-7).all()


def assert_moments(chain, design, theta, conditional=False):
    statistics, log_counts = enumerate_statistics(design, conditional)
    probabilities, draws = softmax(statistics @ theta + log_counts), chain.sample_statistics(100_000)
    assert_mean(np.hstack([draws, draws**2]), probabilities @ np.hstack([statistics, statistics**2]))


@pytest.mark.parametrize("use_full_scan", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_chain_moments_match_enumeration(case, use_full_scan, monkeypatch):
    # A graph this small would always be scanned, which would leave the moves of large ones untested.
    monkeypatch.setattr(proposals, "_FULL_SCAN_COST_RATIO", 1e9 * use_full_scan)
    monkeypatch.setattr(proposals, "_MIN_BIRTH_COUNT", 2)
    formula, theta, graph, options = CASES[case]
    design = Design(formula, graph, **options)
    chain = GraphChain(design, theta, np.random.default_rng(1))
    chain.burn_in(100)
    assert_moments(chain, design, theta)


def test_conditional_chain_changes_only_unobserved_dyads():
    (formula, theta), graph = UNDIRECTED_MODEL, create_attributed_graph(12)
    design = Design(formula, graph, unobserved=[(0, k) for k in range(1, 9)] + [(3, 4)])
    chain = GraphChain(design, theta, np.random.default_rng(1), conditional=True)
    assert_moments(chain, design, theta, conditional=True)
    np.testing.assert_array_equal(
        design.space.remove_dyads(chain.ties, design.space.unobserved), design.network.ties
    )


@pytest.mark.parametrize(
    ("n", "edge_coefficient", "draw_count"), [(100, -5, 5000), (100, 2, 500), (2500, -9, 500)]
)
def test_large_chain_from_empty_graph_matches_closed_form(n, edge_coefficient, draw_count):
    graph = nx.empty_graph(n)
    nx.set_node_attributes(graph, {node: {"group": node % 4, "age": node % 97 / 50} for node in graph})
    options = {"covariates": {"before": nx.path_graph(n)} if n == 100 else None}
    design = Design(
        "edges + nodematch('group') + absdiff('age')" + " + edgecov('before')" * (n == 100), graph, **options
    )
    theta = np.array([edge_coefficient, 1.5, -1, 5])[: len(design.names)]
    chain = GraphChain(design, theta, np.random.default_rng(2))
    chain.burn_in(100)
    assert_mean(chain.sample_statistics(draw_count), compute_independent_log_z(design, theta)[1])
    np.testing.assert_allclose(chain.sample_statistics(1)[0], design.compute_statistics(chain.ties))


def test_pickled_chain_resumes_identically():
    design = Design(UNDIRECTED_MODEL[0], create_attributed_graph(70, 0.03))
    uninterrupted_chain, resumed_chain = (
        GraphChain(design, [-5, 1, 0.5, 0, 0], np.random.default_rng(3)) for _ in range(2)
    )
    first_draws = resumed_chain.sample_statistics(20, 2)
    second_draws = pickle.loads(pickle.dumps(resumed_chain)).sample_statistics(30, 2)
    np.testing.assert_array_equal(
        uninterrupted_chain.sample_statistics(50, 2), np.vstack([first_draws, second_draws])
    )


def test_chain_stops_above_max_ties():
    chain = GraphChain(
        Design("edges + triangle", create_attributed_graph(40, 0.2)),
        [-2, 1],
        np.random.default_rng(0),
        max_ties=500,
    )
    assert len(chain.sample_statistics(1000)) < 1000
    assert chain.exceeded_tie_limit
