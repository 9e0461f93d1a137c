import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import foes_bayes as fb
from foes_bayes.ergm.distributions.block_graphs import BlockGraph
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.distributions.statistic_ranges import compute_prior_scales, compute_statistic_ranges
from foes_bayes.ergm.exact.solver import enumerate_statistics
from tests.ergm.cases import (
    GRAPH_KINDS,
    build_full_formula,
    compute_reference_statistics,
    create_attributed_graph,
    to_adjacency_matrix,
)

parametrize_graph_kinds = pytest.mark.parametrize("kind", GRAPH_KINDS)


def compute_reference_vector(graph, y):
    return np.array(list(compute_reference_statistics(graph, y).values()))


# 8 nodes have tabulated covariates and one word per row. 330 have neither, and are compared as lists or words.
@parametrize_graph_kinds
@pytest.mark.parametrize(("n", "density"), [(8, 0.5), (330, 0.015), (330, 0.3)])
def test_statistics_and_changes_match_reference(kind, n, density):
    graph = create_attributed_graph(n, density, **GRAPH_KINDS[kind])
    design, y = Design(build_full_formula(graph), graph), to_adjacency_matrix(graph)
    np.testing.assert_allclose(
        design.observed_statistics, baseline_statistics := compute_reference_vector(graph, y), atol=1e-8
    )
    rng, ties = np.random.default_rng(1), design.network.ties
    dyads = np.concatenate(
        [rng.choice(design.space.get_dyads(), 1000 // (n + 100)), rng.choice(ties, 1000 // (n + 100))]
    )
    for (i, j), change in zip(dyads, design.compute_changes(ties, dyads), strict=True):
        flipped_matrix = y.copy()
        flipped_matrix[i, j] = 1 - y[i, j]
        if not graph.is_directed():
            flipped_matrix[j, i] = flipped_matrix[i, j]
        np.testing.assert_allclose(
            change,
            (compute_reference_vector(graph, flipped_matrix) - baseline_statistics) * (1 - 2 * y[i, j]),
            atol=1e-6,
        )


@parametrize_graph_kinds
def test_single_term_changes_match_full_formula(kind):
    # In a single-term formula, a linear table such as the triangle's uses a fast path.
    graph = create_attributed_graph(9, 0.5, **GRAPH_KINDS[kind])
    design = Design(build_full_formula(graph), graph)
    ties, dyads = design.network.ties, design.space.get_dyads()
    for term, expected in zip(
        design.formula.split(" + "), design.compute_changes(ties, dyads).T, strict=True
    ):
        np.testing.assert_allclose(
            Design(term, graph).compute_changes(ties, dyads)[:, 0], expected, atol=1e-10, err_msg=term
        )


def test_bitset_collisions_do_not_affect_statistics():
    small_graph = nx.gnp_random_graph(12, 0.5, seed=1)
    node_indices = np.array([node // 3 + 2048 * (node % 3) for node in small_graph])
    large_graph = nx.empty_graph(4200)
    large_graph.add_edges_from(node_indices[list(small_graph.edges)].tolist())
    formula = "edges + triangle + gwesp(0.5) + gwdsp(0.5)"
    expected, design = Design(formula, small_graph), Design(formula, large_graph)
    np.testing.assert_allclose(design.observed_statistics, expected.observed_statistics)
    dyads = expected.space.get_dyads()
    np.testing.assert_allclose(
        design.compute_changes(design.network.ties, np.sort(node_indices[dyads])),
        expected.compute_changes(expected.network.ties, dyads),
    )


@parametrize_graph_kinds
@pytest.mark.parametrize("n", [9, 80])
def test_block_graphs_have_closed_forms(kind, n):
    graph, rng = create_attributed_graph(n, **GRAPH_KINDS[kind]), np.random.default_rng(2)
    graph.graph["s"] = sparse.csr_array(graph.graph["w"] * (graph.graph["w"] > 1))
    design = Design(build_full_formula(graph) + " + edgecov('s')", graph)
    block_graphs = [
        BlockGraph.create_empty(n),
        BlockGraph.create_complete(n),
        BlockGraph.create_cliques(np.arange(n) // 2),
    ]
    for _ in range(5):
        links = rng.random((4, 4)) < 0.5
        block_graphs.append(
            BlockGraph(
                rng.integers(4, size=n),
                links if graph.is_directed() else links ^ np.triu(links, 1).T ^ np.tril(links, -1),
            )
        )
    for block_graph in block_graphs:
        ties = block_graph.list_ties(design.space)
        assert block_graph.count_ties(design.space) == len(ties)
        np.testing.assert_allclose(
            design.compute_block_statistics(block_graph), design.compute_statistics(ties), atol=1e-8
        )


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (create_attributed_graph(5, 0), {}),
        (create_attributed_graph(5, 0), {"max_degree": 2, "structural_zeros": [(0, 1)]}),
        (create_attributed_graph(4, 0, directed=True), {}),
        (create_attributed_graph(4, 0, directed=True), {"max_out_degree": 1}),
        (create_attributed_graph(7, 0, first_mode_size=3), {}),
    ],
)
def test_ranges_hold_on_every_graph(graph, options):
    design = Design(build_full_formula(graph), graph, **options)
    (lower, upper), statistics = compute_statistic_ranges(design), enumerate_statistics(design)[0]
    assert (lower <= statistics.min(0) + 1e-9).all()
    assert (upper >= statistics.max(0) - 1e-9).all()
    if not options:
        attained_columns = [
            k for k, statistic in enumerate(design.statistics) if statistic.independent or statistic.order > 2
        ]
        np.testing.assert_allclose(
            (upper - lower)[attained_columns], np.ptp(statistics, axis=0)[attained_columns]
        )


def test_prior_scales_follow_proposition_3_1():
    scale, sensitivity, basis = compute_prior_scales(
        Design("edges + triangle + nodematch('group')", create_attributed_graph(32))
    )
    np.testing.assert_allclose(scale, [1, 3 / 30, 1])
    np.testing.assert_allclose(sensitivity[:2], [1, 10])
    assert basis is None


def test_log_odds_prior_is_invariant_to_covariate_scale_and_origin():
    graph = create_attributed_graph(12)
    for data in graph.nodes.values():
        data["months"] = 12 * data["age"] + 1000

    def compute_log_odds_covariance(formula):
        design = Design(formula, graph)
        scale, _, basis = compute_prior_scales(design)
        factor = design.compute_dyad_values(design.space.get_dyads()) @ basis * scale
        return factor @ factor.T

    expected = compute_log_odds_covariance("edges + nodecov('age')")
    for formula in "density + nodecov('months')", "nodecov('months') + meandeg":
        np.testing.assert_allclose(compute_log_odds_covariance(formula), expected, atol=1e-9)


@pytest.mark.parametrize("n", [10, 400])
@pytest.mark.parametrize("decay", [0, 0.3, 2.5, 6])
def test_curved_terms_match_fixed_decay_terms(n, decay):
    graph = nx.gnp_random_graph(n, 0.6, seed=1)
    design, theta = Design("gwesp + edges + gwdegree()", graph), np.array([0.7, decay, -1, 0.2, decay])
    assert design.parameter_names == ["gwesp", "gwesp.decay", "edges", "gwdegree", "gwdegree.decay"]
    expected = fb.network_statistics(f"gwesp({decay}) + edges + gwdegree({decay})", graph) @ [0.7, -1, 0.2]
    assert design.observed_statistics @ design.compute_natural_coefficients(theta) == pytest.approx(
        expected, rel=1e-9
    )
    assert fb.ERGM.of(design, theta).log_weight(graph) == pytest.approx(expected, rel=1e-12)


def test_jacobian_matches_finite_differences():
    design = Design("edges + offset(triangle) + gwesp", nx.path_graph(90), offsets=[0.1])
    theta, steps = np.array([-1, 0.7, 0.4]), 1e-6 * np.eye(3)
    differences = (
        design.compute_natural_coefficients(theta + steps)
        - design.compute_natural_coefficients(theta - steps)
    ).T / 2e-6
    np.testing.assert_allclose(design.compute_jacobian(theta), differences, atol=1e-7)


def compute_three_path_change(y, i, j, values):
    path_count = 0
    for a in range(len(y)):
        for b in range(len(y)):
            if a != b and a != j and b != i:
                path_count += y[i, a] * y[a, b] * y[b, j]
    return values[0] * path_count


def test_custom_term_supports_covariates_tables_and_callbacks():
    @fb.register_term("mine", graphs="undirected")
    def build_custom_term(network, attr, weight=1.0):
        return [
            fb.Statistic("product", covariate=fb.Covariate.product(network.numeric(attr))),
            fb.Statistic("squares", tables={"degree": lambda degree: degree**2}, order=3),
            fb.Statistic(
                "cycles",
                change=compute_three_path_change,
                values=[weight],
                change_range=(0, weight * network.n**2),
            ),
        ]

    graph = create_attributed_graph(9)
    age, y = np.array([graph.nodes[v]["age"] for v in graph]), to_adjacency_matrix(graph)
    design = pickle.loads(pickle.dumps(Design("mine('age', weight=2) + cycle(4)", graph)))
    cycle_count = compute_reference_statistics(graph, y)["cycle(4)"]
    np.testing.assert_allclose(
        design.observed_statistics, [age @ y @ age / 2, (y.sum(0) ** 2).sum(), 2 * cycle_count, cycle_count]
    )
    changes = design.compute_changes(design.network.ties, design.space.get_dyads())
    np.testing.assert_allclose(changes[:, 2], 2 * changes[:, 3])
    complete_graph_statistics = design.compute_block_statistics(BlockGraph.create_complete(9))
    assert complete_graph_statistics[2] == 2 * complete_graph_statistics[3] == 2 * 378
    with pytest.raises(fb.InputError, match="built-in"):
        fb.register_term("edges")(build_custom_term)


def test_outcome_graph_conversion_round_trips():
    graph = create_attributed_graph(7, directed=True)
    distribution = fb.ERGM("edges + mutual", {"mutual": 1.5, "edges": -1}, graph)
    assert set(distribution.to_graph(distribution.observed).edges) == set(graph.edges)
    assert distribution.log_weight(distribution.observed) == fb.network_statistics(
        "edges + mutual", graph
    ) @ [-1, 1.5]
    assert fb.ERGM("edges", 0.0, nx.empty_graph(3)).observed is None


def test_arguments_rebuild_equal_design():
    graph = create_attributed_graph(8, 0.2, directed=True, seed=3)
    graph.remove_edges_from([(u, v) for u, v in graph.edges if u % 3 == v % 3])
    options = {"offsets": [-np.inf, 0.5], "nonrespondents": [2], "max_out_degree": 5}
    design = Design("edges + edgecov(w) + offset(nodematch('group')) + offset(mutual)", graph, **options)
    rebuilt_design = Design(**design.get_arguments())
    assert design.names == rebuilt_design.names == ["edges", "edgecov.w", "offset(mutual)"]
    assert design.space.n_dyads == rebuilt_design.space.n_dyads == 56 - 14
    np.testing.assert_array_equal(design.space.unobserved, rebuilt_design.space.unobserved)
    np.testing.assert_array_equal(design.observed_statistics, rebuilt_design.observed_statistics)
