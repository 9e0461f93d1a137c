import networkx as nx
import numpy as np
import pytest
from scipy.optimize import minimize

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.distributions.empty_dyads import iterate_empty_dyad_groups
from foes_bayes.ergm.exact import solver
from foes_bayes.ergm.likelihood.identification import find_identification_problems
from tests.ergm.cases import create_attributed_graph


def test_mple_maximises_product_of_conditionals():
    graph = create_attributed_graph(12, 0.35, seed=4)
    options = {
        "offsets": [0.3],
        "unobserved": [(0, 1), (2, 5)],
        "max_degree": max(degree for _, degree in graph.degree),
    }
    formula = "edges + nodecov('age') + gwesp(0.5) + offset(nodematch('group'))"
    distribution = fb.ERGM(formula, [0, 0, 0], graph, **options)
    flipped_outcomes = (distribution.observed ^ np.eye(distribution.n_sites, dtype=np.int8))[
        distribution.outcome(nx.Graph(options["unobserved"])) == 0
    ]

    def compute_loss(theta):
        trial_distribution = distribution.with_parameters(theta=theta)
        return np.logaddexp(
            0,
            trial_distribution.log_weight(flipped_outcomes)
            - trial_distribution.log_weight(distribution.observed),
        ).sum()

    np.testing.assert_allclose(
        fb.mple(formula, graph, **options)["estimate"], minimize(compute_loss, [0, 0, 0]).x, atol=1e-4
    )


def test_edges_only_mple_matches_log_odds_and_standard_error():
    table = fb.mple("edges", nx.florentine_families_graph())
    np.testing.assert_allclose(table.loc["edges"], [np.log(20 / 85), np.sqrt(1 / 20 + 1 / 85)])


def test_streamed_mple_matches_grouped_mple(monkeypatch):
    graph, formula = create_attributed_graph(70, 0.1), "edges + absdiff('age') + triangle"
    expected = fb.mple(formula, graph)
    monkeypatch.setattr(solver, "MAX_GROUPS", 100)
    np.testing.assert_allclose(fb.mple(formula, graph), expected, rtol=1e-6)


def test_estimated_decay_is_local_maximum():
    graph = nx.Graph(nx.les_miserables_graph().edges)
    curved_table = fb.mple("edges + gwesp", graph)
    decay = curved_table.loc["gwesp.decay", "estimate"]
    log_pseudolikelihoods = [
        fb.mple(f"edges + gwesp({decay + step})", graph).attrs["log_pseudolikelihood"]
        for step in (-0.01, 0, 0.01)
    ]
    assert log_pseudolikelihoods[0] < log_pseudolikelihoods[1] > log_pseudolikelihoods[2]
    assert curved_table.attrs["log_pseudolikelihood"] == pytest.approx(log_pseudolikelihoods[1])


def test_extreme_and_collinear_terms_are_reported():
    with pytest.warns(fb.Notice) as notices:
        table = fb.mple("edges + triangle + meandeg", nx.cycle_graph(8))
    np.testing.assert_allclose(table["estimate"], [np.log(8 / 12), -np.inf, np.nan])
    assert "triangle is at an extreme" in str(notices[0].message)
    assert "meandeg is collinear with 'edges'" in str(notices[1].message)


def test_joint_separation_is_reported():
    graph = nx.Graph([(i, j) for i in range(8) for j in range(i) if i + j > 7])
    nx.set_node_attributes(graph, {node: node for node in graph}, "rank")
    with pytest.warns(fb.Notice, match="no maximum.*'edges', 'nodecov.rank'"):
        assert fb.mple("edges + nodecov('rank')", graph)["estimate"].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("edges + kstar(2:3) + triangle + gwesp(0.25) + gwesp(0.5) + gwdegree(0.5) + nodecov('age')", None),
        ("edges + esp(9)", "esp9 is at its smallest possible value"),
        (
            "edges + nodefactor('group', levels=TRUE)",
            "nodefactor.group.c is collinear with 'edges', 'nodefactor.group.a'",
        ),
        ("edges + gwdegree(log(2)) + altkstar(2)", "altkstar.2 is collinear with 'edges', 'gwdeg"),
        ("edges + esp(0) + gwesp(0)", "gwesp.fixed.0 is collinear with 'edges', 'esp0'"),
        ("edges + degree(500)", "degree500 is constant"),
    ],
)
def test_identification_is_checked_over_all_graphs(formula, expected):
    problems = find_identification_problems(Design(formula, create_attributed_graph(120, 0.06)))
    assert [problem[: len(expected or "")] for problem in problems] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({}, "edges + nodematch('group')"),
        ({}, "edges + nodematch('group') + gwesp(0.5) + kstar(2)"),
        ({}, "edges + gwdsp(0.5) + isolates"),
        ({"directed": True}, "edges + mutual + nodeifactor('group') + gwidegree(0.5)"),
        ({"directed": True}, "edges + gwnsp(0.5, type='OSP') + ctriple + twopath"),
        ({"first_mode_size": 40}, "edges + b1factor('group') + gwb2dsp(0.5) + b1star(2)"),
    ],
)
def test_grouped_empty_dyads_match_full_enumeration(options, formula):
    graph = create_attributed_graph(90, 0.015 if options.get("directed") else 0.03, **options)
    excluded_dyads = [(i, j) for i in range(4) for j in range(60, 90) if not graph.has_edge(i, j)]
    design = Design(formula, graph, structural_zeros=excluded_dyads[::2], unobserved=excluded_dyads[1::2])
    space, ties = design.space, design.network.ties
    dyads, counts = map(np.concatenate, zip(*iterate_empty_dyad_groups(design), strict=True))
    all_empty_dyads = space.remove_dyads(space.get_dyads(), np.concatenate([ties, space.unobserved]))
    assert len(dyads) < counts.sum() == len(all_empty_dyads)
    direction = np.sqrt(np.arange(2, 2 + len(design.names)))
    actual = np.repeat(design.compute_changes(ties, dyads) @ direction, counts.astype(int))
    np.testing.assert_allclose(
        np.sort(actual), np.sort(design.compute_changes(ties, all_empty_dyads) @ direction), atol=1e-10
    )
