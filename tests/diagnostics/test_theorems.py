"""The results of Kaplan, Nordman and Vardeman, and the corrections to them."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foes_bayes as fb
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights

FOES_NAMES = [name for name in EXAMPLE_FAMILIES if name != "mrf-zeros"]
SEEDS = st.integers(0, 2**32)


def create_random_rbm(seed):
    rng = np.random.default_rng(seed)
    visible_count, hidden_count = rng.integers(1, 6), rng.integers(1, 5)
    visible_std, hidden_std, weight_std = 10 ** rng.uniform(-1, 1, 3)
    return fb.RBM(
        rng.normal(0, visible_std, visible_count),
        rng.normal(0, hidden_std, hidden_count),
        rng.normal(0, weight_std, (visible_count, hidden_count)),
    )


def scale_parameters(family, factor):
    return family.with_parameters(**{name: factor * values for name, values in family.parameters.items()})


def create_two_star_ergm(n, theta=0.5):
    return fb.ERGM("kstar(2)", [theta], nx.empty_graph(n))


@pytest.mark.parametrize("name", FOES_NAMES)
@given(factor=st.floats(0.1, 8))
def test_theorems_2_2_and_2_3_bounds_hold(name, factor):
    family = scale_parameters(EXAMPLE_FAMILIES[name], factor)
    assert fb.flip_sensitivity(family).upper >= fb.lrep(family).lower / family.n_sites - 1e-10
    log_weights = enumerate_log_weights(family)[1]
    log_weights = log_weights[np.isfinite(log_weights)]
    nonmodal_probabilities = np.exp(log_weights - np.logaddexp.reduce(log_weights))[
        log_weights < log_weights.max() - 0.4 * np.ptp(log_weights) - 1e-9
    ]
    assert 1 - nonmodal_probabilities.sum() >= fb.modal_set(family, 0.4).guaranteed_mass - 1e-12


@pytest.mark.parametrize(
    "name", ["bernoulli", "linear", "ising", "joint-rbm", "joint-dbm", "mrf", "ergm-directed"]
)
def test_corollary_2_1_and_theorem_4_1_hold_at_large_scale(name):
    small_scale_reversal, large_scale_reversal = (
        fb.sign_reversal(scale_parameters(EXAMPLE_FAMILIES[name], factor), 0.1) for factor in (0.1, 300)
    )
    assert large_scale_reversal.lrep_after.value == pytest.approx(large_scale_reversal.lrep_before.value)
    assert small_scale_reversal.mass_before.value < 0.5 < 0.999 < large_scale_reversal.mass_before.value
    assert large_scale_reversal.mass_after.value < 1e-6
    assert (
        large_scale_reversal.standardised_before.value > 0.99
        and large_scale_reversal.standardised_after.value < 0.01
    )


def test_mass_concentrates_as_unstable_ergm_grows():
    reversals = [fb.sign_reversal(create_two_star_ergm(n), 0.1) for n in (4, 5, 6, 7)]
    assert np.all(np.diff([reversal.standardised_before.value for reversal in reversals]) > 0)
    assert np.all(np.diff([reversal.standardised_after.value for reversal in reversals]) < 0)
    assert reversals[-1].mass_before.value > 0.98 and reversals[-1].mass_after.value < 1e-10


def test_remark_2_3_dominant_term_flip_approximates_reversal():
    family = fb.ERGM("edges + kstar(2)", [-0.3, 2.0], nx.empty_graph(6))
    dominant_reversal, minor_reversal = (fb.sign_reversal(family, flip=name) for name in ("kstar2", "edges"))
    assert dominant_reversal.flipped.theta.tolist() == [-0.3, -2.0]
    assert dominant_reversal.distance_from_reversal < 0.05 and dominant_reversal.mass_after.value < 1e-10
    assert minor_reversal.distance_from_reversal > 0.9 and minor_reversal.mass_after.value > 0.99


def test_section_3_closed_forms_hold():
    assert fb.lrep(fb.Uniform(9)).value == 0
    assert fb.term_shares(fb.Bernoulli(-1.3, 50))["share"].sum() == pytest.approx(1.3)
    shares = fb.term_shares(fb.ERGM("edges + kstar(2) + triangle", [-2, 0.5, -0.3], nx.empty_graph(20)))
    assert shares["share"].tolist() == pytest.approx([2, 0.5 * 18, 0.3 * 18 / 3])
    assert shares["growth"].tolist() == [0, 1, 1]
    rbm = fb.RBM([0.5, -1.5], np.zeros(0), np.zeros((2, 0)))
    assert fb.rbm_bounds(rbm).visible.value == pytest.approx(4) and fb.rbm_bounds(rbm).b_n.value == 2


@given(SEEDS)
def test_proposition_3_2_inequalities_hold(seed):
    rbm = create_random_rbm(seed)
    a, b, w = rbm.parameters.values()
    x, h = (np.array(list(itertools.product([-1, 1], repeat=len(bias)))) for bias in (a, b))
    joint_log_weights, k = (x @ a)[:, None] + h @ b + x @ w @ h.T, np.abs(a + h @ w.T).sum(axis=1)
    bounds = fb.rbm_bounds(rbm)
    quantities = [bounds.a_n, bounds.b_n, bounds.c_n, bounds.joint]
    assert all(value.exact for value in quantities)
    assert [value.value for value in quantities] == pytest.approx(
        [np.ptp(joint_log_weights.max(axis=1)), k.max(), k.min(), np.ptp(joint_log_weights)], abs=1e-8
    )
    tolerance, b_n = 1e-8, bounds.b_n.value
    assert abs(bounds.visible.value - bounds.a_n.value) <= len(b) * math.log(2)
    assert (
        2 * b_n + 2 * bounds.hidden_l1 + tolerance
        >= bounds.joint.value
        >= 2 * max(b_n, bounds.hidden_l1) - tolerance
    )
    assert 2 * b_n + tolerance >= bounds.a_n.value and b_n >= bounds.visible_l1 - tolerance
    assert (
        min(bounds.visible.value, bounds.a_n.value)
        >= 2 * bounds.visible_l1 - 2 * bounds.hidden_l1 - tolerance
    )
    assert bounds.visible.value <= min(2 * bounds.visible_constant * len(a), bounds.joint.value) + tolerance
    assert bounds.joint.value <= 2 * bounds.joint_constant * len(a) + tolerance


def test_proposition_3_2_bounds_hold_beyond_enumeration():
    """Copies of a small RBM side by side have known values."""
    from scipy.linalg import block_diag

    small_rbm, copy_count = fb.RBM([0.3, -0.6, 0.1], [0.4, -0.2], [[1, -0.5], [0.2, 0.7], [-0.9, 0.3]]), 20
    component_bounds = fb.rbm_bounds(small_rbm)
    tiled_parameters = (
        np.tile(small_rbm.visible_bias, copy_count),
        np.tile(small_rbm.hidden_bias, copy_count),
        block_diag(*[small_rbm.weights] * copy_count),
    )
    tiled_bounds = fb.rbm_bounds(fb.RBM(*tiled_parameters), time_budget=0.2)
    for name in "visible", "joint", "a_n", "b_n", "c_n":
        assert (
            getattr(tiled_bounds, name).lower - 1e-6
            <= copy_count * getattr(component_bounds, name).value
            <= getattr(tiled_bounds, name).upper + 1e-6
        )


@given(st.floats(-3, 3), st.floats(-2, 2), st.floats(-2, 2))
def test_corrected_remark_a_1_bound_holds(edges, stars, triangles):
    n = 12
    family = fb.ERGM("edges + kstar(2) + triangle", [edges, stars, triangles], nx.empty_graph(n))
    bipartite_bound = family.log_weight(nx.complete_bipartite_graph(6, 6)) / family.n_sites
    assert bipartite_bound == pytest.approx(
        (n - 2) * n / (4 * (n - 1)) * (stars + 2 * edges / (n - 2)), abs=1e-9
    )
    complete_bound = (n - 2) * abs(stars + triangles / 3 + edges / (n - 2))
    assert fb.lrep(family).upper / family.n_sites >= max(complete_bound, abs(bipartite_bound)) - 1e-9


def test_terms_cancelling_on_complete_graph_have_unbounded_growth():
    family = fb.ERGM("edges + kstar(2) + triangle", [0, -0.1, 0.3], nx.empty_graph(50))
    growth_result = fb.growth(family, [100, 200, 400])
    assert growth_result.bounded is False and growth_result.rate == 0.5
    assert growth_result.table["lower"].iloc[-1] / growth_result.table["lower"].iloc[-2] == pytest.approx(
        2, rel=0.03
    )


@pytest.mark.parametrize("name", FOES_NAMES)
def test_remark_a_2_replication_preserves_lrep_per_site(name):
    family = EXAMPLE_FAMILIES[name]
    table = fb.growth(fb.Replicated(family, 2), [1, 5]).table
    assert table["lower"].tolist() == pytest.approx([fb.lrep(family).value / family.n_sites] * 2)


def test_appendix_b_growth_is_bounded_only_when_centered():
    growth_result = fb.growth(fb.CenteredERGM(0.5, nx.empty_graph(9), two_stars=1.0), [5, 6, 7, 400])
    assert growth_result.bounded and growth_result.table["lower"].tolist() == pytest.approx(
        [0.1667, 0.15, 0.1476, 0.125], abs=5e-4
    )
    natural_growth = fb.growth(fb.CenteredERGM(0.5, nx.empty_graph(9), two_stars=1.0).to_natural())
    assert natural_growth.bounded is False


@pytest.mark.parametrize(
    ("formula", "options", "expected_rate"),
    [
        ("edges + gwesp(0.5, fixed=TRUE) + nodematch('club') + nodefactor('club')", {}, 0),
        ("edges + kstar(3)", {}, 1),
        ("edges + triangle", {"max_degree": 17}, 0),
        ("gwdegree(0.5, fixed=TRUE)", {}, -0.5),
    ],
)
def test_formula_growth_rate_matches_empirical_slope(formula, options, expected_rate):
    graph = nx.create_empty_copy(nx.karate_club_graph())
    coefficient_count = len(fb.network_statistics(formula, graph))
    growth_result = fb.growth(fb.ERGM(formula, np.ones(coefficient_count), graph, **options))
    log_bounds = np.log(growth_result.table.iloc[-2:])
    assert growth_result.rate == expected_rate
    assert np.diff(log_bounds["lower"])[0] / np.diff(log_bounds["n_sites"])[0] <= expected_rate + 0.05
    assert (
        options or np.diff(log_bounds["lower"])[0] / np.diff(log_bounds["n_sites"])[0] >= expected_rate - 0.05
    )


def test_growth_fits_rate_of_custom_sequence():
    growth_result = fb.growth(
        lambda n: fb.Ising(np.zeros(n), np.triu(np.full((n, n), 0.1), 1)), [4, 8, 16, 20]
    )
    assert growth_result.table["lower"].tolist() == pytest.approx([0.2, 0.4, 0.8, 1.0])
    assert growth_result.rate == pytest.approx(1) and growth_result.bounded is None


def test_growth_ignores_zeros_of_removed_factors():
    factors = [([0], [1.0, np.e]), ([0, 1], [[1.0, 1.0], [1.0, np.e**2]]), ([1, 2], 1 - np.eye(2))]
    table = fb.growth(fb.MRF([2, 2, 2], factors), [1, 2, 3]).table
    assert table["lower"].tolist() == table["upper"].tolist() == pytest.approx([1, 1.5, np.inf])
    assert fb.growth(EXAMPLE_FAMILIES["mrf-zeros"]).table["lower"].tolist() == [0, np.inf, np.inf, np.inf]


def test_erratum_theorem_2_2_ratio_is_exp_c_not_exp_nc():
    family = create_two_star_ergm(30)
    assert fb.flip_sensitivity(family).value == pytest.approx(2 * 28 * 0.5)
    assert fb.flip_sensitivity(family).value < 0.1 * family.n_sites


@given(SEEDS)
def test_erratum_psr_holds_only_for_joint_rbm(seed):
    rbm = create_random_rbm(seed)
    assert fb.psr(rbm.joint()).holds and not fb.psr(rbm).holds


def test_psr_failure_of_large_rbm_has_witness():
    psr_result = fb.psr(fb.RBM(np.zeros(60), np.ones(3), np.full((60, 3), 0.1)))
    assert not psr_result and psr_result.proved and psr_result.deviation.lower > 0


def test_erratum_proposition_3_2_ii_has_counterexample():
    bounds = fb.rbm_bounds(fb.RBM([0], [0], [[1.7]]))
    assert [bounds.a_n.value, bounds.b_n.value, bounds.c_n.value] == pytest.approx([0, 1.7, 1.7], abs=1e-9)


def test_erratum_proposition_3_2_iii_6_has_counterexample():
    rbm = fb.RBM(np.zeros(4), np.zeros(4), 50 * np.eye(4))
    assert fb.lrep(rbm).value == pytest.approx(0, abs=1e-9) and fb.lrep(rbm.joint()).value == pytest.approx(
        400
    )
    assert fb.audit(rbm).verdict == "stable" and fb.audit(rbm.joint()).verdict != "stable"


def test_erratum_equation_4_counts_triangles_not_three_stars():
    assert fb.network_statistics("triangle", nx.star_graph(3)).item() == 0


def test_erratum_multinomial_lrep_is_log_ratio():
    assert fb.lrep(fb.Multinomial([0.5, -1.0, 2.0], 7)).value / 7 == pytest.approx(3.0)
