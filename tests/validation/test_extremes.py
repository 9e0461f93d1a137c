"""LREP and Delta_N against enumeration of larger graphs, and on the reference models."""

import json

import pytest

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.exact.solver import enumerate_statistics
from tests.diagnostics.extreme_assertions import assert_extremes_attained, compute_max_change
from tests.ergm.test_bounds import CASE_IDS, CASES, TRIAD_FORMULA, create_empty_graph, draw_coefficients

pytestmark = pytest.mark.validate


@pytest.mark.parametrize(
    ("formula", "template_graph", "options"),
    [*CASES, (TRIAD_FORMULA, create_empty_graph(6), {})],
    ids=[*CASE_IDS, TRIAD_FORMULA],
)
def test_bounds_contain_enumerated_extremes(formula, template_graph, options):
    if template_graph.is_directed():
        graph = create_empty_graph(5, directed=True)
    else:
        graph = (
            create_empty_graph(9, first_mode_size=4)
            if "bipartite" in template_graph.nodes[0]
            else create_empty_graph(7)
        )
    design = Design(formula, graph, **options)
    thetas = draw_coefficients(1000, len(design.names))
    distribution, statistics = fb.ERGM.of(design, thetas[0]), enumerate_statistics(design)[0]
    bounds = fb.lrep_of_draws(distribution, {"theta": thetas}, 0.1)
    for k in range(0, 1000, 1 + len(statistics) // 20_000):
        log_weights = statistics @ thetas[k]
        assert bounds.highest[k, 0] - 1e-9 <= log_weights.max() <= bounds.highest[k, 1] + 1e-9
        assert bounds.lowest[k, 0] - 1e-9 <= log_weights.min() <= bounds.lowest[k, 1] + 1e-9
    lower, upper = fb.flip_sensitivity_of_draws(distribution, {"theta": thetas[:3]}, 0.0)
    for k in range(3):
        expected = compute_max_change(
            enumeration.compute_log_weights(fb.ERGM.of(design, thetas[k])).reshape(distribution.cardinalities)
        )
        assert lower[k] - 1e-8 <= expected <= upper[k] + 1e-8


def test_reference_gwesp_bound_ratio_is_within_tolerance(reference_data_directory):
    checked_count = 0
    for name, dataset in json.loads((reference_data_directory / "networks/reference.json").read_text())[
        "datasets"
    ].items():
        network_directory = reference_data_directory / "networks" / name
        graph = fb.read_network(
            network_directory / "edges.csv",
            nodes=network_directory / "nodes.csv",
            directed=dataset["directed"],
        )
        for formula in [formula for formula in dataset["fits"] if "gwesp" in formula]:
            distribution = fb.ERGM(formula, dataset["fits"][formula]["mcmle"]["coef"], graph)
            result, checked_count = fb.lrep(distribution), checked_count + 1
            assert result.upper <= 1.5 * result.lower
            assert_extremes_attained(distribution, result)
    assert checked_count == 7
