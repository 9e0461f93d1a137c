"""Verdicts on distributions whose stability is known."""

import json

import networkx as nx
import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.adapters import thresholds
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights

KARATE = nx.Graph(list(nx.karate_club_graph().edges()))
EMPTY_GRAPH = nx.empty_graph(34)


def create_ferromagnet(n_sites, coupling, field=0.0):
    return fb.Ising(np.full(n_sites, field), np.triu(np.full((n_sites, n_sites), coupling), 1))


def sample_bernoulli_rows(row_count, column_count, probability=0.5):
    return (np.random.default_rng(1).random((row_count, column_count)) < probability).astype(int)


def test_karate_triangle_model_is_degenerate_with_complete_graph_witness():
    audit = fb.audit(fb.ERGM("edges + triangle", [-2.4, 0.59], KARATE))
    assert audit.verdict == "degenerate" and audit.misfit
    assert np.all(np.asarray(audit.witness.outcome) == 1)
    assert audit.witness.advantage == pytest.approx(-2.4 * (561 - 78) + 0.59 * (5984 - 45))
    assert audit.witness.from_dependence == pytest.approx(0.59 * (5984 - 45))
    density = 78 / 561
    assert audit.witness.independent_log_likelihood == pytest.approx(
        -561 * special.entr([density, 1 - density]).sum()
    )
    assert (
        "complete graph" in audit.reasons[0]
        and "gwesp" in audit.remedies[0]
        and "Centered" in audit.remedies[0]
    )


@pytest.mark.parametrize(
    ("formula", "theta", "graph", "options", "expected_verdict", "expected_misfit"),
    [
        ("edges", [-1.82], KARATE, {}, "stable", False),
        ("edges", [2.0], KARATE, {}, "stable", True),
        ("edges", [0.0], KARATE, {}, "stable", True),
        ("edges", [-9.0], nx.empty_graph(1500), {}, "stable", False),
        ("edges + triangle", [-1.82, 0.0], EMPTY_GRAPH, {}, "stable", False),
        ("edges + triangle", [2.0, 0.001], KARATE, {}, "unstable", True),
        ("edges + triangle", [2.0, 0.2], KARATE, {}, "degenerate", True),
        ("edges + triangle", [-2.4, 0.59], EMPTY_GRAPH, {}, "degenerate", False),
        ("edges + triangle", [-2.0, 0.05], EMPTY_GRAPH, {}, "unstable", False),
        ("edges + triangle", [-2.0, 0.3], EMPTY_GRAPH, {"max_degree": 4}, "stable", False),
        ("edges + kstar(2)", [-1.0, -0.3], nx.empty_graph(120), {}, "unstable", False),
        ("edges + kstar(2)", [-2.0, 0.2], EMPTY_GRAPH, {}, "degenerate", False),
        ("edges + offset(triangle)", [-1.9], KARATE, {"offsets": [0.1]}, "unstable", False),
        (
            "edges + gwesp(0.2, fixed=TRUE) + gwdegree(0.8, fixed=TRUE)",
            [-3.4, 1.15, 0.27],
            KARATE,
            {},
            "stable",
            False,
        ),
        ("edges + gwesp(0.2, fixed=TRUE)", [-3.0, 5.0], KARATE, {}, "degenerate", True),
        ("edges + gwesp(fixed=FALSE)", [-3.2, 1.1, 0.2], KARATE, {}, "stable", False),
        ("edges + gwesp(fixed=FALSE)", [-3.2, 1.1, 2.0], KARATE, {}, "degenerate", True),
        ("edges + triangle", [-2.4, 0.59], KARATE, {"nonrespondents": [5, 6]}, "degenerate", True),
    ],
)
def test_ergm_verdicts_match_expected(formula, theta, graph, options, expected_verdict, expected_misfit):
    audit = fb.audit(fb.ERGM(formula, theta, graph, **options), time_budget=0.05)
    assert (audit.verdict, audit.misfit) == (expected_verdict, expected_misfit)


def test_centered_model_verdict_uses_centered_parameters():
    centered = fb.CenteredERGM(0.14, KARATE, two_stars=1.0)
    assert fb.audit(centered).verdict == "stable"
    assert fb.audit(centered.to_natural()).verdict == "unstable"
    assert fb.audit(centered.with_parameters(two_stars=12.0)).verdict == "degenerate"


def test_audit_accepts_graph_as_data():
    family = fb.ERGM("edges + triangle", [-2.4, 0.59], nx.create_empty_copy(KARATE))
    assert fb.audit(family, data=KARATE).witness.advantage == pytest.approx(2344.81)


@pytest.mark.parametrize(
    ("family", "data", "expected_verdict", "expected_misfit"),
    [
        (create_ferromagnet(40, 0.1), None, "degenerate", False),
        (create_ferromagnet(40, 0.1), sample_bernoulli_rows(200, 40), "degenerate", True),
        (create_ferromagnet(40, 0.1), np.repeat(sample_bernoulli_rows(200, 1), 40, axis=1), "stable", False),
        (
            create_ferromagnet(40, 0.5),
            np.repeat(sample_bernoulli_rows(200, 1), 40, axis=1),
            "unstable",
            False,
        ),
        (create_ferromagnet(40, 0.01), None, "stable", False),
        (create_ferromagnet(12, 0.01, field=-12), sample_bernoulli_rows(500, 12, 0), "stable", False),
        (create_ferromagnet(12, 0.01, field=3), sample_bernoulli_rows(500, 12), "stable", True),
        (create_ferromagnet(12, 0.1), sample_bernoulli_rows(500, 12), "stable", True),
        (fb.RBM(np.zeros(8), np.full(8, 10.0), 10 * np.eye(8)), None, "stable", False),
        (fb.RBM(np.zeros(10), [0.0], np.full((10, 1), 3.0)), None, "degenerate", False),
        (fb.Bernoulli(-20.0, 300), None, "stable", False),
        (fb.Bernoulli(0.0, 300), sample_bernoulli_rows(1, 300)[0], "stable", False),
        (fb.CustomFamily(lambda x: 0.2 * (x[1:] == x[:-1]).sum(), 60), None, "undetermined", False),
    ],
)
def test_table_model_verdicts_match_expected(family, data, expected_verdict, expected_misfit):
    audit = fb.audit(family, data=data, time_budget=0.05)
    assert (audit.verdict, audit.misfit) == (expected_verdict, expected_misfit)


def test_rbm_at_largest_figure_1_magnitudes_is_never_stable():
    rng = np.random.default_rng(0)
    biases, weights = rng.normal(size=(100, 14)), rng.normal(size=(100, 9, 5))
    biases *= 42 / np.linalg.norm(biases, axis=1, keepdims=True)
    weights *= 135 / np.linalg.norm(weights, axis=(1, 2), keepdims=True)
    verdict_fractions = fb.audit_rbm(biases[:, :9], biases[:, 9:], weights, coding="pm1").shares
    assert verdict_fractions["stable"] == verdict_fractions["undetermined"] == 0
    assert fb.audit_rbm(biases[:, :9], biases[:, 9:], weights / 3000, coding="pm1").shares["stable"] == 1


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
def test_families_show_no_misfit_on_simulated_data(name):
    family = EXAMPLE_FAMILIES[name]
    states, log_weights = enumerate_log_weights(family)
    rows = family.decode(
        states[np.random.default_rng(0).choice(len(states), 300, p=special.softmax(log_weights))]
    )
    audit = fb.audit(family, data=None if isinstance(family, fb.ERGM) else rows)
    exported_audit = json.loads(audit.to_json(), parse_constant=pytest.fail)
    assert exported_audit["verdict"] == audit.verdict and audit.verdict in str(audit)
    if name == "mrf-zeros":
        assert audit.verdict == "undetermined" and not audit.foes and "factor 0" in audit.reasons[0]
        assert exported_audit["draws"]["lrep_per_n_lower"] == [[None]]
        return
    assert audit.verdict == ("unstable" if name in ("ergm", "ergm-directed", "ergm-bipartite") else "stable")
    assert not audit.misfit
    expected_lrep = np.ptp(log_weights[np.isfinite(log_weights)]) / family.n_sites
    assert audit.draws["lrep_per_n_lower"].item() == pytest.approx(expected_lrep)
    assert audit.draws["lrep_per_n_upper"].item() == pytest.approx(expected_lrep)


@pytest.mark.parametrize(
    "name", ["rbm", "ising", "dbn", "joint-rbm", "mrf", "linear", "custom-theta", "ergm"]
)
def test_batch_scores_match_single_draw_audits(name):
    family, rng = EXAMPLE_FAMILIES[name], np.random.default_rng(2)
    multipliers = rng.uniform(-8, 8, (2, 6))
    draws = {block: np.multiply.outer(multipliers, values) for block, values in family.parameters.items()}
    data = (
        None
        if name == "ergm"
        else family.decode(rng.integers(family.cardinalities, size=(400, family.n_sites)))
    )
    batch_results = fb.audit(family, data=data, draws=draws).draws
    for index in np.ndindex(2, 6):
        distribution = family.with_parameters(**{block: values[index] for block, values in draws.items()})
        single_audit = fb.audit(distribution, data=data)
        assert batch_results["verdict"][index].item() == single_audit.verdict
        assert batch_results["excess_lower"][index].item() == pytest.approx(
            single_audit.draws["excess_lower"].item(), abs=1e-9
        )
        if witness := single_audit.witness:  # the witness bound holds for the exact log-likelihood
            log_weights = enumerate_log_weights(distribution)[1]
            log_likelihood = distribution.log_weight(
                distribution.observed if data is None else data
            ).mean() - special.logsumexp(log_weights)
            assert log_likelihood <= -witness.advantage + 1e-9 < witness.independent_log_likelihood


def test_interpolated_verdicts_match_single_draw_audits():
    couplings = np.linspace(0, 0.45, 1500)
    draws = {"couplings": np.multiply.outer(couplings, create_ferromagnet(12, 1.0).couplings)}
    verdicts = fb.audit(create_ferromagnet(12, 0.0), draws=draws).draws["verdict"].values[0]
    for k in range(0, 1500, 50):
        assert verdicts[k] in (fb.audit(create_ferromagnet(12, couplings[k])).verdict, "undetermined")
    assert np.mean(verdicts == "undetermined") < 0.01


@pytest.mark.parametrize(
    ("verdict_fractions", "expected_verdict"),
    [
        ((0.95, 0, 0, 0.05), "stable"),
        ((0.6, 0, 0, 0.4), "degenerate"),
        ((0.88, 0, 0.07, 0.05), "unstable"),
        ((0.5, 0.5, 0, 0), "undetermined"),
    ],
)
def test_aggregate_verdict_is_worst_class_with_min_fraction(verdict_fractions, expected_verdict):
    assert (
        thresholds.aggregate_verdict(dict(zip(thresholds.VERDICTS, verdict_fractions, strict=True)))
        == expected_verdict
    )


def test_witness_is_invariant_to_missing_rows_row_order_and_coding():
    family, rows = create_ferromagnet(12, 0.5), sample_bernoulli_rows(600, 12)
    incomplete_rows = np.vstack([rows[::-1] * 2.0 - 1, np.full((3, 12), np.nan)])
    complete_audit, incomplete_audit = fb.audit(family, data=rows), fb.audit(family, data=incomplete_rows)
    assert incomplete_audit.witness.advantage == pytest.approx(complete_audit.witness.advantage)
    assert "600 complete rows of 603" in incomplete_audit.notes[0]


def test_mixing_failure_appears_in_cautions():
    audit = fb.audit(create_ferromagnet(40, 0.1))
    assert not audit.mixing.mixed and "never cross" in " ".join(audit.cautions)


def test_stability_map_matches_single_audits_for_any_core_count():
    family = fb.ERGM("edges + triangle", [-2.0, 0.15], KARATE)
    options = {"xlim": (-3, -1), "ylim": (-0.2, 0.6), "resolution": 4}
    grid = fb.stability_map(family, "edges", "triangle", cores=1, **options)
    assert grid.identical(fb.stability_map(fb.audit(family), cores=2, **options))
    for x in grid["x"].values:
        for y in grid["y"].values:
            audit, cell = fb.audit(family.with_parameters(theta=[x, y])), grid.sel(x=x, y=y)
            assert cell["lrep_per_n_lower"].item() == pytest.approx(audit.draws["lrep_per_n_lower"].item())
            assert cell["outweighed"].item() == (audit.verdict == "degenerate")


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: fb.audit("fit.nc"), "Cannot audit a str"),
        (lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], sample_bernoulli_rows(5, 5)), "data= or draws="),
        (lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], data=sample_bernoulli_rows(5, 7)), "rows of 5 sites"),
        (lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], data="rows.csv"), "read_table"),
        (lambda: fb.audit(EXAMPLE_FAMILIES["multinomial"], data=[0, 1, 2, 3]), "takes the values"),
        (
            lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], draws={"weight": np.zeros((4, 5, 3))}),
            "Did you mean 'weights'",
        ),
        (lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], draws={"weights": np.full((4, 5, 3), np.nan)}), "finite"),
        (lambda: fb.audit(EXAMPLE_FAMILIES["rbm"], time_budget=-1), "time_budget"),
        (lambda: fb.audit(EXAMPLE_FAMILIES["ergm"], data=nx.DiGraph([(0, 1)])), "directed"),
        (lambda: fb.stability_map(EXAMPLE_FAMILIES["bernoulli"]), "two parameters"),
        (lambda: fb.stability_map(EXAMPLE_FAMILIES["rbm"], "biases", "hidden_bias"), "share parameters"),
        (lambda: fb.stability_map(EXAMPLE_FAMILIES["rbm"], resolution=10**5), "too large"),
    ],
)
def test_invalid_audit_input_raises_input_error(invalid_call, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        invalid_call()
