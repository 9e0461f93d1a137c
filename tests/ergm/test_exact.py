import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact import solver
from tests.ergm.cases import (
    GRAPH_KINDS,
    build_full_formula,
    compute_reference_statistics,
    create_attributed_graph,
    enumerate_tie_sets,
    to_adjacency_matrix,
)


@pytest.mark.parametrize(
    "graph",
    [
        create_attributed_graph(4),
        create_attributed_graph(3, directed=True),
        create_attributed_graph(5, first_mode_size=3),
    ],
)
def test_enumeration_matches_reference_statistics(graph):
    design = Design(build_full_formula(graph), graph)
    theta = np.random.default_rng(0).normal(0, 0.5, len(design.names))
    log_weights = [
        theta @ list(compute_reference_statistics(graph, to_adjacency_matrix(graph, ties)).values())
        for ties in enumerate_tie_sets(design.space.get_dyads())
    ]
    assert solver.compute_graph_log_z(fb.ERGM.of(design, theta)) == pytest.approx(
        logsumexp(log_weights), abs=1e-10
    )


def test_enumeration_counts_triangle_free_graphs_and_matchings():
    statistics, log_counts = solver.enumerate_statistics(Design("triangle", nx.empty_graph(6)))
    assert np.exp(log_counts[statistics[:, 0] == 0]) == pytest.approx(
        5789
    )  # the labelled triangle-free graphs
    log_matching_counts = solver.enumerate_statistics(Design("edges", nx.empty_graph(6), max_degree=1))[1]
    np.testing.assert_allclose(sorted(np.exp(log_matching_counts)), [1, 15, 15, 45])
    with pytest.raises(fb.LimitError, match="28 dyads"):
        solver.enumerate_statistics(Design("edges", nx.empty_graph(9)))


@pytest.mark.parametrize("kind", GRAPH_KINDS)
def test_closed_form_matches_enumeration(kind):
    graph = create_attributed_graph(4 if kind == "directed" else 6, 0, **GRAPH_KINDS[kind])
    options = {"structural_zeros": [(0, 3)], "unobserved": [(1, 3), (2, 3)]}
    design, theta = Design("edges + nodematch('group')", graph, **options), np.array([-0.5, 1.2])
    for subset in "all", "unobserved":
        statistics, log_counts = solver.enumerate_statistics(design, conditional=subset == "unobserved")
        log_z, mean, covariance = solver.compute_independent_log_z(design, theta, subset)
        probabilities = softmax(statistics @ theta + log_counts)
        assert log_z == pytest.approx(logsumexp(statistics @ theta + log_counts), abs=1e-10)
        np.testing.assert_allclose(mean, probabilities @ statistics)
        np.testing.assert_allclose(
            covariance, np.cov(statistics.T, aweights=probabilities, ddof=0), atol=1e-10
        )
    assert solver.compute_dyad_groups(design, "observed")[1].sum() == design.space.n_dyads - 2


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"first_mode_size": 180}])
@pytest.mark.parametrize("term", ["nodematch('group')", "absdiff('age')"])
def test_exact_draw_mean_matches_closed_form(options, term):
    design = Design(f"edges + {term}", create_attributed_graph(400, 0, **options))
    theta = np.array([-3.0, 0.7])
    rng, (_, mean, covariance) = np.random.default_rng(0), solver.compute_independent_log_z(design, theta)
    draws = [design.compute_statistics(solver.sample_independent_ties(design, theta, rng)) for _ in range(20)]
    assert (abs(np.mean(draws, axis=0) - mean) < 4 * np.sqrt(covariance.diagonal() / 20)).all()
