import networkx as nx
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.families.base import CHANGE, START
from foes_bayes.mrf.distributions.edges import parse_edges
from tests.mrf.cases import EDGE_CASE_MRFS, compute_log_weights, create_random_grid, enumerate_outcomes


@pytest.mark.parametrize("name", EDGE_CASE_MRFS)
def test_log_weights_and_site_rule_match_tables(name):
    mrf = EDGE_CASE_MRFS[name]
    np.testing.assert_allclose(mrf.log_weight(enumerate_outcomes(mrf)), compute_log_weights(mrf), atol=1e-9)
    np.testing.assert_allclose(enumeration.compute_log_weights(mrf), compute_log_weights(mrf), atol=1e-7)


def test_site_rule_avoids_nan_at_zero_weight_outcome():
    rule, states = fb.MRF([2, 2], [([0, 1], [[0, 1], [0, 2]])]).site_rule(), np.zeros(2, dtype=np.int64)
    arrays = rule.reals, rule.integers, np.zeros(rule.work_size), states
    assert rule.function(START, *arrays, 0, 0) == -np.inf
    assert (rule.function(CHANGE, *arrays, 0, 1), rule.function(CHANGE, *arrays, 1, 1)) == (0, np.inf)


def test_conversions_preserve_log_weights():
    ising, normal = create_random_grid(0), np.random.default_rng(0).normal
    np.testing.assert_allclose(
        compute_log_weights(fb.MRF.from_ising(ising)), compute_log_weights(ising), atol=1e-12
    )
    rbm = fb.RBM(normal(size=3), normal(size=2), normal(size=(3, 2)))
    marginal_log_weights = np.logaddexp.reduce(
        compute_log_weights(fb.MRF.from_rbm(rbm)).reshape(8, 4), axis=1
    )
    np.testing.assert_allclose(marginal_log_weights, compute_log_weights(rbm), atol=1e-12)


def test_potts_and_grid_weights_count_equal_neighbours():
    fields = np.arange(18.0).reshape(2, 3, 3)
    grid, image = fb.MRF.grid((2, 3), 3, 0.7, fields), np.array([[0, 0, 2], [1, 0, 2]])
    expected = 0.7 * 3 + np.take_along_axis(fields, image[..., None], 2).sum()
    assert grid.log_weight(image.ravel()) == pytest.approx(expected)
    graph = nx.Graph([("b", "a"), ("a", "c")])
    graph.add_node("alone")
    assert fb.MRF.potts(graph, 3, [1.0, 10.0]).log_weight([2, 2, 0, 1]) == 1.0
    assert len(fb.grid_edges((3, 4), periodic=True)) == 24
    assert len(fb.grid_edges((2, 2, 2), periodic=True)) == 12


def test_shared_coupling_stores_one_table():
    assert fb.MRF.grid((30, 30), 5, 0.5).parameters["log_tables"].size == 900 * 5 + 25


def test_why_not_foes_reports_zero_entry_and_evidence():
    mrf = fb.MRF([2, 3], [([0], [1, 2]), ([1, 0], [[1, 1], [1, 1], [0, 1]])])
    assert "factor 1, on sites (1, 0), is zero at states (2, 0)" in mrf.why_not_foes()
    with pytest.raises(fb.InputError, match="factor 1"):
        _ = -mrf
    observed_mrf = fb.MRF.grid((2, 2), 3, 0.5, [0, 1, 2]).given({1: 2})
    assert "evidence" in observed_mrf.why_not_foes()
    assert observed_mrf.unobserved().why_not_foes() is None
    observed_log_weights = compute_log_weights(observed_mrf)
    np.testing.assert_allclose(
        compute_log_weights(observed_mrf.unobserved()),
        observed_log_weights[np.isfinite(observed_log_weights)],
    )


@pytest.mark.parametrize(
    ("create_distribution", "message"),
    [
        (lambda: fb.MRF([2, 0], []), "at least one state"),
        (lambda: fb.MRF([2.5], []), "list of integers"),
        (lambda: fb.MRF([2], [([1], [1, 1])]), "names variable 1"),
        (lambda: fb.MRF([2], [([0, 0], np.ones((2, 2)))]), "twice"),
        (lambda: fb.MRF([2, 3], [([0, 1], np.ones((3, 2)))]), r"shape \(2, 3\)"),
        (lambda: fb.MRF([2], [([0], [1, -1])]), "log=True"),
        (lambda: fb.MRF([2], [([0], [1, np.nan])], log=True), "nan"),
        (lambda: fb.MRF([2], [], evidence={0: 2}), "state 2"),
        (lambda: fb.MRF.potts([(0, 1), (1, 2), (1, 0)], 3, 1.0), "twice"),
        (lambda: fb.MRF.potts([(0, 0), (0, 1), (1, 2)], 3, 1.0), "own neighbour"),
        (lambda: fb.MRF.potts(nx.DiGraph([(0, 1)]), 3, 1.0), "undirected"),
        (lambda: fb.Ising.from_edges(np.zeros(4), nx.Graph([(0, 2), (2, 3)]), 1.0), "3 nodes, for 4"),
        (lambda: fb.Ising([0, 0], [[0, 1], [1]]), "array of numbers"),
        (lambda: fb.MRF([2], [], evidence=[(0, 1)]), "dict"),
        (lambda: fb.MRF([2], [], evidence={0: 1}).given({0: 0}), "already observed"),
        (lambda: fb.MRF.grid((10**6, 10**6)), "tiles"),
        (lambda: fb.MRF.grid((3, 3), 2, [1.0, 2.0]), r"shape \(12\)"),
    ],
)
def test_invalid_input_raises_input_error(create_distribution, message):
    with pytest.raises(fb.InputError, match=message):
        create_distribution()


def test_two_edge_graphs_preserve_site_indices():
    for graph in ([(0, 1), (2, 0)], nx.Graph([(1, 0), (0, 2)])):
        potts = fb.MRF.potts(graph, 2, 1.0)
        assert sorted(sorted(potts.factor(k)[0]) for k in (3, 4)) == [[0, 1], [0, 2]]


def test_parse_edges_resolves_site_names():
    names = ["a", "b", "c"]
    for graph in (nx.Graph([("c", "a")]), [("c", "a")], [(2, 0)], nx.Graph([(2, 0)]), np.eye(3, k=2)):
        assert sorted(parse_edges(graph, 3, names)[0]) == [0, 2]
    with pytest.raises(fb.InputError, match="'d'"):
        parse_edges([("a", "d")], 3, names)


@pytest.mark.parametrize("centered", [False, True])
def test_from_binary_matches_conditional_log_odds(centered):
    rng = np.random.default_rng(1)
    thresholds = rng.normal(size=4)
    weights = np.triu(rng.normal(size=(4, 4)), 1)
    binary_states = np.array([0, 1, 1, 0])
    ising = fb.Ising.from_binary(thresholds, weights, centered)
    log_odds = ising.log_weight([1, 1, 1, -1]) - ising.log_weight(2 * binary_states - 1)
    assert log_odds == pytest.approx(
        thresholds[0] + weights[0] @ (binary_states - centered / (1 + np.exp(-thresholds)))
    )
    np.testing.assert_allclose(
        compute_log_weights(fb.Ising.from_binary(*ising.to_binary())), compute_log_weights(ising)
    )


def test_ising_accepts_coupling_vector_and_negates_sparsely():
    assert fb.Ising(np.zeros(3), [1.0, 2.0, 3.0]).couplings.tolist() == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]
    large_ising = -fb.Ising.from_edges(np.zeros(200 * 200), fb.grid_edges((200, 200)), 0.5)
    assert set(large_ising.edges[1]) == {-0.5}
    with pytest.raises(fb.LimitError, match="sparse_couplings"):
        _ = large_ising.couplings
