import contextlib
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foes_bayes as fb
from foes_bayes.ergm.terms.registry import get_registered_terms
from tests.ergm.cases import GRAPH_KINDS, create_attributed_graph

GRAPH = create_attributed_graph(7)


@pytest.mark.parametrize(
    ("formula", "expected_names"),
    [
        ("net ~ edges +\n triangles", ["edges", "triangle"]),
        (
            "gwesp(0) + gwesp(fixed=T, 1/4) + gwdsp(1e-4, TRUE)",
            ["gwesp.fixed.0", "gwesp.fixed.0.25", "gwdsp.fixed.1e-04"],
        ),
        ("gwesp(log(2))", ["gwesp.fixed.0.693147180559945"]),
        ("degree(c(0, 3:2)) + kstar(k=2L)", ["degree0", "degree3", "degree2", "kstar2"]),
        ("nodefactor(~group, levels=-2)", ["nodefactor.group.a", "nodefactor.group.c"]),
        ("nodefactor('group', base=0)", ["nodefactor.group.a", "nodefactor.group.b", "nodefactor.group.c"]),
        ("nodematch(\"group\", diff=True, levels=c('c', 'a'))", ["nodematch.group.c", "nodematch.group.a"]),
        ("nodemix('group', levels=1:2, levels2=TRUE)", ["mix.group.a.a", "mix.group.a.b", "mix.group.b.b"]),
        ("offset(edges) + edgecov(w)", ["offset(edges)", "edgecov.w"]),
    ],
)
def test_statistic_names_match_r(formula, expected_names):
    assert list(fb.network_statistics(formula, GRAPH).index) == expected_names


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("edges + triangel", "Did you mean 'triangle'"),
        ("nodematch('Group')", "Did you mean 'group'"),
        ("gwesp(0.5, fixd=TRUE)", "Did you mean 'fixed'"),
        ("nodefactor('group', levels='d')", "Unknown level 'd'"),
        ("nodefactor('group', levels=7)", "positions from 1 to 3"),
        ("edges(1)", "too many arguments"),
        ("triangle('group')", "too many arguments"),
        ("kstar", "'k' is missing"),
        ("kstar(1.5)", "whole numbers"),
        ("gwesp(0.5, TRUE, cutoff=5)", "no cutoff"),
        ("gwesp(0.5, type='OSP')", "directed graphs only"),
        ("gwesp(fixed=TRUE)", "needs a decay"),
        ("gwesp(-1)", "at least 0"),
        ("gwesp", "only at a fixed decay"),
        ("mutual", "applies to directed graphs"),
        ("nodecov('group')", "node 0 has 'a'"),
        ("edges + edges", "more than once"),
        ("edges triangle", "expected '+' between terms, but found 'triangle' at character 7"),
        ("nodematch('group)", "closing quote"),
        ("", "expected a term"),
        ("kstar(print(2))", "Unknown function 'print'"),
        ("kstar(1:1e9)", "more than 1,000 values"),
        ("kstar(" + "(" * 3000, "nested more than 20"),
        ("edges + " * 5000, "may have 10,000 characters"),
    ],
    ids=lambda value: value[:25],
)
def test_invalid_formula_raises_input_error(formula, message):
    with pytest.raises(fb.InputError, match=re.escape(message)):
        fb.network_statistics(formula, GRAPH)


VALUE_STRATEGY = st.recursive(
    st.sampled_from(
        [
            "0",
            "1",
            "2",
            "-1",
            "0.5",
            "1e308",
            "Inf",
            "1e999",
            "TRUE",
            "NULL",
            "'group'",
            "'age'",
            "w",
            "'OSP'",
            "''",
            "~age",
            "0:3",
            "c()",
            "I(2)",
        ]
    ),
    lambda inner_strategy: st.builds(
        str.format,
        st.sampled_from(["c({},{})", "{}:{}", "{}*{}", "{}-{}", "exp({})/{}"]),
        inner_strategy,
        inner_strategy,
    ),
    max_leaves=3,
)
ARGUMENT_STRATEGY = st.builds(
    str.__add__,
    st.sampled_from(["", "", "", "levels=", "fixed=", "type=", "base=", "nodes="]),
    VALUE_STRATEGY,
)
TERM_STRATEGY = st.builds(
    "{}({})".format,
    st.sampled_from(sorted(get_registered_terms())),
    st.lists(ARGUMENT_STRATEGY, max_size=3).map(",".join),
)
GRAPHS = [create_attributed_graph(6, **options) for options in GRAPH_KINDS.values()]


@settings(max_examples=400)
@given(TERM_STRATEGY | st.text("edgskta()+-:,='\"~.1c \n", max_size=20) | st.text(max_size=8))
def test_arbitrary_formula_returns_statistics_or_raises_input_error(formula):
    for graph in GRAPHS:
        with contextlib.suppress(fb.InputError):
            assert np.isfinite(fb.network_statistics(formula, graph)).all()


def create_graph_with_missing_attribute(value):
    graph = create_attributed_graph(7)
    graph.nodes[4]["group"] = value
    return graph


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (np.eye(3), {}, "Expected a networkx graph"),
        (nx.MultiGraph(GRAPH), {}, "multigraph"),
        (nx.Graph([(0, 1), ("x", "x")]), {}, "self-loops, at the nodes 'x'"),
        (nx.empty_graph(1), {}, "at least two nodes"),
        *(
            (create_graph_with_missing_attribute(value), {}, "missing for the nodes 4")
            for value in (None, np.nan, pd.NA, " ")
        ),
        (GRAPH, {"max_degre": 3}, "Did you mean 'max_degree'"),
        (GRAPH, {"max_degree": 1}, "exceed the maximum degree of 1"),
        (GRAPH, {"max_in_degree": 1}, "undirected"),
        (GRAPH, {"structural_zeros": GRAPH}, "ties that are structural zeros"),
        (GRAPH, {"unobserved": [(0, 99)]}, "node 99"),
        (GRAPH, {"unobserved": [0, 1]}, "pairs of nodes"),
        (GRAPH, {"bipartite": "group"}, "two modes"),
        (GRAPH, {"offsets": [1.0]}, "no term is in offset"),
    ],
)
def test_invalid_graph_or_option_raises_input_error(graph, options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.ERGM("nodematch('group')", [0.0], graph, **options)


def test_edge_weights_are_ignored_with_warning():
    with pytest.warns(fb.Notice, match="weights are ignored"):
        assert fb.network_statistics("edges + triangle", nx.karate_club_graph()).tolist() == [78, 45]


def test_dyadic_covariate_is_aligned_by_label():
    matrix, order = GRAPH.graph["w"], [3, 0, 6, 1, 5, 2, 4]
    expected = fb.network_statistics("edgecov('w')", GRAPH).item()
    data_frame = pd.DataFrame(matrix, columns=map(str, GRAPH)).iloc[order, order[::-1]]
    assert fb.network_statistics("edgecov('x')", GRAPH, covariates={"x": data_frame}).item() == pytest.approx(
        expected
    )
    actual = fb.network_statistics(
        "edgecov('x', 'weight')", GRAPH, covariates={"x": nx.from_numpy_array(matrix)}
    )
    assert actual.to_dict() == {"edgecov.weight": pytest.approx(expected)}
    with pytest.raises(fb.InputError, match="symmetric"):
        fb.network_statistics("edgecov('x')", GRAPH, covariates={"x": np.triu(matrix)})
