import functools
import tracemalloc

import networkx as nx
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.optimization.maximization import TimeBudget
from foes_bayes.diagnostics.lrep import bound_lrep
from foes_bayes.ergm.bounds import dyads
from foes_bayes.ergm.bounds.maximizer import GraphMaximizer
from foes_bayes.ergm.bounds.triads import TriadSolver
from foes_bayes.ergm.distributions.design import Design
from tests.diagnostics.extreme_assertions import (
    approx_tight,
    assert_extremes_attained,
    assert_flip_attained,
    verify_flip_sensitivity,
    verify_lrep,
)

TRIAD_FORMULA = "edges + kstar(2) + triangle"


def create_empty_graph(n, directed=False, first_mode_size=0):
    graph, rng = nx.empty_graph(n, nx.DiGraph if directed else nx.Graph), np.random.default_rng(0)
    for i in graph:
        graph.nodes[i].update(group="abc"[i % 3], age=rng.normal())
        if first_mode_size:
            graph.nodes[i]["bipartite"] = int(i >= first_mode_size)
    return graph


UNDIRECTED_GRAPH = create_empty_graph(6)
DIRECTED_GRAPH = create_empty_graph(4, directed=True)
BIPARTITE_GRAPH = create_empty_graph(7, first_mode_size=3)
CASES = [
    ("edges + nodematch('group') + absdiff('age')", UNDIRECTED_GRAPH, {}),
    ("edges + nodematch('group') + gwesp(0.25, fixed=TRUE)", UNDIRECTED_GRAPH, {}),
    ("edges + gwesp(0.7, fixed=TRUE) + gwdegree(0.8, fixed=TRUE)", UNDIRECTED_GRAPH, {}),
    ("edges + gwnsp(0.5, fixed=TRUE) + isolates", UNDIRECTED_GRAPH, {}),
    ("edges + gwdsp(0.5, fixed=TRUE) + esp(1) + degree(2)", UNDIRECTED_GRAPH, {}),
    ("nodecov('age') + kstar(2:3) + triangle + cycle(4) + dsp(0)", UNDIRECTED_GRAPH, {}),
    ("edges + triangle + kstar(2)", UNDIRECTED_GRAPH, {"max_degree": 2}),
    ("edges + nodematch('group')", UNDIRECTED_GRAPH, {"max_degree": 1}),
    ("edges + gwdsp(1, fixed=TRUE) + gwesp(1, fixed=TRUE)", UNDIRECTED_GRAPH, {"max_degree": 3}),
    ("edges + triangle + absdiff('age')", UNDIRECTED_GRAPH, {"structural_zeros": [(0, 1), (2, 4), (1, 4)]}),
    ("edges + mutual + nodeofactor('group')", DIRECTED_GRAPH, {}),
    ("asymmetric + nodeicov('age')", DIRECTED_GRAPH, {"structural_zeros": [(0, 1), (2, 3), (3, 2)]}),
    ("edges + mutual + ttriple + ctriple + twopath", DIRECTED_GRAPH, {}),
    ("edges + mutual + gwesp(0.5, fixed=TRUE) + gwidegree(0.5, fixed=TRUE) + ostar(2)", DIRECTED_GRAPH, {}),
    ("edges + esp(1, type='OSP') + gwesp(1, fixed=TRUE, type='ISP') + isolates", DIRECTED_GRAPH, {}),
    (
        "edges + gwnsp(1, fixed=TRUE) + dsp(1, type='OSP') + gwnsp(1, fixed=TRUE, type='ISP')",
        DIRECTED_GRAPH,
        {},
    ),
    (
        "edges + mutual + gwnsp(1, fixed=TRUE, type='ITP') + transitiveties",
        DIRECTED_GRAPH,
        {"max_out_degree": 2},
    ),
    ("edges + b1star(2) + gwb2degree(0.5, fixed=TRUE) + b1factor('group')", BIPARTITE_GRAPH, {}),
    ("edges + gwb1dsp(0.5, fixed=TRUE) + gwb2dsp(1, fixed=TRUE)", BIPARTITE_GRAPH, {}),
    ("edges + cycle(4) + b2star(2)", BIPARTITE_GRAPH, {"max_degree": 2}),
]
CASE_IDS = [f"{formula} {options or ''}" for formula, _, options in CASES]


@functools.cache
def enumerate_case(case):
    """Return a design, the statistics of each of its graphs, and 0 or -inf for whether it is allowed."""
    formula, graph, options = (
        CASES[case] if isinstance(case, int) else (TRIAD_FORMULA, create_empty_graph(int(case)), {})
    )
    design = Design(formula, graph, **options)
    space = design.space
    states = np.indices((2,) * space.n_dyads).reshape(space.n_dyads, -1).T
    out_degrees, in_degrees = (states @ np.eye(space.n)[endpoints] for endpoints in space.get_dyads().T)
    degrees = (out_degrees, in_degrees) if space.directed else (out_degrees + in_degrees,) * 2
    allowed_mask = (degrees[0].max(axis=1) <= space.max_out) & (degrees[1].max(axis=1) <= space.max_in)
    return design, design.packed_statistics.measure_outcomes(states), np.where(allowed_mask, 0.0, -np.inf)


def draw_coefficients(draw_count, coefficient_count):
    rng = np.random.default_rng(1)
    return rng.normal(size=(draw_count, coefficient_count)) * rng.choice(
        [0, 0.2, 1, 1, 4], (draw_count, coefficient_count)
    )


@pytest.mark.parametrize("case", range(len(CASES)), ids=CASE_IDS)
def test_bounds_contain_enumerated_extremes(case, no_enumeration):
    design, statistics, log_support = enumerate_case(case)
    thetas = draw_coefficients(150, len(design.names))
    bounds = fb.lrep_of_draws(fb.ERGM.of(design, thetas[0]), {"theta": thetas}, 0.1)
    log_weights = np.unique(statistics[log_support == 0], axis=0) @ thetas.T
    for intervals, expected in (
        (bounds.highest, log_weights.max(axis=0)),
        (bounds.lowest, log_weights.min(axis=0)),
    ):
        assert (intervals[:, 0] - 1e-9 <= expected).all() and (expected <= intervals[:, 1] + 1e-9).all()
    for k, theta in enumerate(thetas[:6]):
        distribution = fb.ERGM.of(design, theta)
        log_weight_table = (statistics @ theta + log_support).reshape((2,) * design.space.n_dyads)
        assert distribution.log_weight(np.asarray(bounds.modes[k])) == approx_tight(bounds.highest[k, 0])
        verify_lrep(distribution, 0.02, log_weight_table)
        verify_flip_sensitivity(distribution, 0.005 * (k % 2), log_weight_table)


@pytest.mark.parametrize("case", [0, 1, 9, 11, 13], ids=CASE_IDS.__getitem__)
def test_bounds_hold_with_uncached_dyad_groups(case, no_enumeration, monkeypatch):
    monkeypatch.setattr(dyads, "_MAX_CACHED_GROUPS", 0)
    design, statistics, _ = enumerate_case(case)
    thetas = draw_coefficients(8, len(design.names))
    bounds = fb.lrep_of_draws(fb.ERGM.of(design, thetas[0]), {"theta": thetas})
    expected_lreps = np.ptp(statistics @ thetas.T, 0)
    assert (bounds.lower - 1e-9 <= expected_lreps).all() and (expected_lreps <= bounds.upper + 1e-9).all()
    for theta in thetas:
        verify_lrep(fb.ERGM.of(design, theta), 0.01, statistics @ theta)


@pytest.mark.parametrize("case", [6, 16], ids=CASE_IDS.__getitem__)
def test_small_restricted_spaces_are_exact(case):
    design, statistics, log_support = enumerate_case(case)
    theta = np.linspace(-1, 1.5, len(design.names))
    distribution = fb.ERGM.of(design, theta)
    log_weight_table = (statistics @ theta + log_support).reshape((2,) * design.space.n_dyads)
    assert (
        verify_lrep(distribution, 2.0, log_weight_table).exact
        and verify_flip_sensitivity(distribution, 2.0, log_weight_table).exact
    )


@pytest.mark.parametrize("n", ["5", "6"])
def test_triad_solver_is_exact_in_proved_regions(n):
    design, statistics, _ = enumerate_case(n)
    triad_solver, distinct_statistics = TriadSolver.from_design(design), np.unique(statistics, axis=0)
    for theta in draw_coefficients(400, 3) * [3, 1, 1]:
        maximization, expected = triad_solver.maximize(theta), (distinct_statistics @ theta).max()
        assert maximization.value - 1e-9 <= expected <= maximization.upper + 1e-9
        assert maximization.solved or (theta[1] < 0 and theta[1] + theta[2] < 0 and theta[2] != 0)


def draw_scaled_triad_coefficients(draw_count, n):
    """Draw coefficients at which the three terms compete, so that the extremes are not empty or complete."""
    return draw_coefficients(draw_count, 3) * [1, 1 / n, 2 / n]


@pytest.mark.parametrize("n", [9, 14, 23])
def test_triad_witness_statistics_match_its_ties(n):
    design = Design(TRIAD_FORMULA, create_empty_graph(n))
    triad_solver = TriadSolver.from_design(design)
    for theta in draw_scaled_triad_coefficients(300, n):
        graph = triad_solver.maximize(theta).witness
        np.testing.assert_allclose(design.compute_statistics(graph.ties()), graph.statistics, atol=1e-9)


def test_triad_bounds_are_tight_on_2000_nodes():
    thetas = draw_scaled_triad_coefficients(400, 2000)
    bounds = fb.lrep_of_draws(
        fb.ERGM(TRIAD_FORMULA, thetas[0], create_empty_graph(2000)), {"theta": thetas}, 0.0
    )
    provable_mask = (thetas[:, 2] == 0) | (thetas[:, 1] * (thetas[:, 1] + thetas[:, 2]) <= 0)
    assert (bounds.lower == bounds.upper)[provable_mask].all()
    assert (bounds.upper <= 1.05 * bounds.lower).all()


@pytest.mark.parametrize(
    ("term", "per_site_factor", "flip_factor"), [("kstar(2)", 1, 2), ("triangle", 1 / 3, 1)]
)
def test_single_term_diagnostics_match_closed_forms(term, per_site_factor, flip_factor):
    distribution = fb.ERGM(term, -0.3, create_empty_graph(50))
    lrep_per_site = fb.lrep(distribution) / distribution.n_sites
    flip_result = fb.flip_sensitivity(distribution)
    assert lrep_per_site.exact and lrep_per_site.value == approx_tight(0.3 * 48 * per_site_factor)
    assert flip_result.exact and flip_result.value == approx_tight(0.3 * 48 * flip_factor)
    assert (lrep_per_site.mode_graph.name, lrep_per_site.anti_mode_graph.name) == (
        "the empty graph",
        "the complete graph",
    )
    assert_flip_attained(distribution, flip_result)


def test_custom_term_has_finite_bounds(no_enumeration):
    def compute_open_wedge_change(y, i, j, values):
        return (y[i] != y[j]).sum() - (y[i] * y[j]).sum()

    @fb.register_term("wedges", graphs=["undirected"])
    def build_wedges(network):
        return fb.Statistic(
            "wedges", change=compute_open_wedge_change, change_range=(2 - network.n, network.n - 2), order=3
        )

    for theta in draw_coefficients(3, 2):
        distribution = fb.ERGM("edges + wedges", theta, create_empty_graph(5))
        assert np.isfinite(verify_lrep(distribution, 0.02).upper) and np.isfinite(
            verify_flip_sensitivity(distribution, 0.01).upper
        )


@pytest.mark.parametrize(("n", "expected"), [(5, 1 / 6), (6, 0.15), (7, 0.1476), (1000, 0.125)])
def test_centered_two_star_lrep_matches_reference(n, expected):
    distribution = fb.CenteredERGM(0.5, create_empty_graph(n), two_stars=-2.0)
    lrep_per_site = fb.lrep(distribution) / distribution.n_sites
    assert lrep_per_site.exact and lrep_per_site.value == pytest.approx(2 * expected, rel=2e-3)


def test_maximum_attains_mantel_bound():
    design = Design("edges + gwesp(0, fixed=TRUE)", create_empty_graph(40))
    (maximization,) = GraphMaximizer(design, 1.0).compute_initial_bounds(np.array([[1.0, -1.0]]))
    assert maximization.solved and maximization.value == 400


def test_search_tightens_mixed_model_bounds():
    distribution = fb.ERGM(
        "edges + nodematch('group') + gwesp(0.5, fixed=TRUE) + degree(7)",
        [-2, 1, 1, 9],
        create_empty_graph(30),
    )
    initial_bounds = bound_lrep(distribution, TimeBudget(0.0))
    refined_bounds = bound_lrep(distribution, TimeBudget(0.3))
    assert (
        initial_bounds.lower
        < refined_bounds.lower
        <= refined_bounds.upper
        <= min(initial_bounds.upper, 1.2 * refined_bounds.lower)
    )
    assert_extremes_attained(distribution, refined_bounds)


def test_bounds_on_10000_nodes_allocate_no_dense_matrix():
    distribution = fb.ERGM(
        "edges + nodematch('group') + gwesp(0.25, fixed=TRUE)", [-9, 2, 1.5], create_empty_graph(10_000)
    )
    fb.lrep(fb.ERGM(distribution.design.formula, distribution.theta, create_empty_graph(9)))
    tracemalloc.start()
    lrep_result, flip_result = fb.lrep(distribution), fb.flip_sensitivity(distribution)
    max_allocated_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max_allocated_bytes < 0.8 * distribution.n_sites and lrep_result.exact and flip_result.exact
    assert lrep_result.mode.name == "the empty graph"
