import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.mrf.variational.factor_graph import build_factor_graph
from foes_bayes.mrf.variational.log_messages import run_log_sweeps
from foes_bayes.mrf.variational.message_passing import MessagePasser
from tests.mrf.cases import (
    EDGE_CASE_MRFS,
    compute_exact_results,
    compute_log_weights,
    create_random_grid,
    create_random_tree,
    enumerate_outcomes,
)


def build_triangle_marginals(b12, b23, b13):
    return {
        edge: np.array([[agreement_mass, 0.5 - agreement_mass], [0.5 - agreement_mass, agreement_mass]])
        for edge, agreement_mass in {(0, 1): b12, (1, 2): b23, (0, 2): b13}.items()
    }


def compute_pair_marginals(family, edges):
    probabilities, states = special.softmax(compute_log_weights(family)), enumerate_outcomes(family)
    cardinalities = family.cardinalities
    return {
        (s, t): np.bincount(states[:, s] * cardinalities[t] + states[:, t], probabilities).reshape(
            cardinalities[s], cardinalities[t]
        )
        for s, t in edges
    }


@pytest.mark.parametrize("scale", [1.0, 300.0])
@pytest.mark.parametrize("seed", range(3))
def test_propagation_is_exact_on_tree_and_factorisation_is_normalised(seed, scale):
    tree = create_random_tree(seed, scale=scale)
    (log_z, marginals) = compute_exact_results(tree)
    beliefs = fb.belief_propagation(tree)
    expected_log_weights = compute_log_weights(tree)
    assert beliefs.log_z.exact and beliefs.iterations <= 3
    assert beliefs.log_z.value == pytest.approx(log_z, abs=1e-10)
    assert beliefs.entropy == pytest.approx(
        special.entr(np.exp(expected_log_weights - log_z)).sum(), abs=1e-9
    )
    np.testing.assert_allclose(beliefs.marginals, marginals, atol=1e-11)
    np.testing.assert_allclose(
        np.exp(compute_log_weights(fb.tree_factorisation(tree))),
        np.exp(expected_log_weights - log_z),
        atol=1e-11,
    )


def test_duplicate_scopes_do_not_form_cycle():
    mrf = fb.MRF([2, 3], [([0, 1], [[1, 2, 3], [4, 5, 6]]), ([1, 0], [[1, 7], [2, 1], [0, 3]])])
    assert fb.log_z(mrf, "bethe").exact
    assert fb.log_z(mrf, "bethe").value == pytest.approx(compute_exact_results(mrf)[0])
    with pytest.raises(fb.InputError, match="cycle"):
        fb.tree_factorisation(create_random_grid(0))


@pytest.mark.parametrize("rho", [1.0, 0.6])
@pytest.mark.parametrize(
    "mrf",
    [
        fb.MRF.from_ising(create_random_grid(0)),
        EDGE_CASE_MRFS["pairwise-1"],
        fb.MRF.grid((3, 3), 3, 0.6, [0, 1, 0.5]),
    ],
)
def test_linear_kernels_match_log_kernel(mrf, rho):
    linear_passer = MessagePasser(build_factor_graph(mrf.free_factors))
    log_passer = MessagePasser(build_factor_graph(mrf.free_factors))
    linear_passer.rho[:] = log_passer.rho[:] = rho
    linear_passer.run_sweeps(3, 0.0, 0.0)
    run_log_sweeps(log_passer.graph, log_passer.rho, log_passer.site_order, log_passer.messages, 3, 0.0, 0.0)
    np.testing.assert_allclose(
        linear_passer.compute_factor_marginals(), log_passer.compute_factor_marginals(), atol=1e-12
    )


def test_three_cycle_pseudomarginals_violate_cycle_inequality():
    tables = build_triangle_marginals(0.4, 0.4, 0.1)
    mrf = fb.MRF(
        [2] * 3, [([i], [0.5, 0.5]) for i in range(3)] + [(edge, 4 * table) for edge, table in tables.items()]
    )
    beliefs = fb.belief_propagation(mrf)
    assert beliefs.log_z.value == pytest.approx(0, abs=1e-12)
    assert (beliefs.log_z.lower, beliefs.log_z.upper) == (-np.inf, np.inf)
    assert np.exp([fb.log_z(mrf).value, fb.loop_series(mrf).value]) == pytest.approx(0.784)
    exact_marginals = compute_pair_marginals(mrf, tables)
    assert [table[1, 1] for table in exact_marginals.values()] == pytest.approx(
        [0.326531, 0.326531, 0.173469], abs=1e-6
    )
    membership = fb.polytope_membership(beliefs.factor_marginals, beliefs.marginals)
    assert (membership.local, membership.marginal, sorted(membership.certificate.cycle)) == (
        True,
        False,
        [0, 1, 2],
    )
    assert (membership.certificate.value, membership.certificate.bound) == pytest.approx((2.4, 2))
    assert (
        fb.polytope_membership(exact_marginals).marginal
        and fb.polytope_membership(build_triangle_marginals(0.4, 0.4, 0.4)).marginal
    )
    assert not fb.polytope_membership(build_triangle_marginals(0.1, 0.1, 0.1)).marginal


def test_non_convergence_is_reported():
    with pytest.warns(fb.Notice, match="did not converge"):
        result = fb.log_z(create_random_grid(0, (10, 10), 3.0), "bethe", iterations=50)
    assert not (result.converged or result.marginals.converged) and "NOT converged" in result.method


@pytest.mark.parametrize("name", [name for name in EDGE_CASE_MRFS if "huge" not in name])
def test_reparameterisation_preserves_distribution(name):
    for iterate in fb.reparameterise(EDGE_CASE_MRFS[name], steps=12):
        np.testing.assert_allclose(
            compute_log_weights(iterate.distribution), compute_log_weights(EDGE_CASE_MRFS[name]), atol=1e-10
        )


@pytest.mark.parametrize("seed", range(4))
def test_reparameterisation_matches_bethe_and_loop_series_is_exact(seed):
    grid = create_random_grid(seed)
    (*_, final_iterate), beliefs = fb.reparameterise(grid), fb.belief_propagation(grid)
    assert final_iterate.converged and final_iterate.constant == pytest.approx(beliefs.log_z.value, abs=1e-10)
    np.testing.assert_allclose(final_iterate.marginals, beliefs.marginals, atol=1e-9)
    full_series, truncated_series = fb.loop_series(grid), fb.loop_series(grid, max_edges=6)
    assert full_series.exact and full_series.counts[1:].sum() == 42
    assert full_series.value == pytest.approx(compute_exact_results(grid)[0], abs=1e-10)
    assert not truncated_series.exact and truncated_series.counts.tolist() == [1, 0, 0, 0, 4, 0, 4]
    np.testing.assert_allclose(truncated_series.terms, full_series.terms[:7], atol=1e-14)


def test_loop_series_handles_evidence_and_enforces_limits():
    rng = np.random.default_rng(0)
    mrf = fb.MRF.from_ising(fb.Ising(rng.normal(size=7), rng.normal(0, 0.3, 21))).given({3: 1})
    assert fb.loop_series(mrf).value == pytest.approx(compute_exact_results(mrf)[0], abs=1e-10)
    with pytest.raises(fb.LimitError, match="max_edges"):
        fb.loop_series(create_random_grid(0, (8, 8), 0.3))
    with pytest.raises(fb.InputError, match="two states"):
        fb.loop_series(fb.MRF.grid((2, 2), 3, 0.5))


def test_polytope_membership_reports_local_inconsistency():
    assert "sums to" in fb.polytope_membership({(0, 1): np.ones((2, 2))}).reason
    membership = fb.polytope_membership({(0, 1): np.eye(2) / 2, (1, 2): np.diag([0.3, 0.7])})
    assert not membership.local and "site 1" in membership.reason


def test_linear_programme_decides_when_cycle_inequalities_hold():
    # On five sites, any pair may differ with probability 2/3 as far as cycles go, but at most 6 of 10 pairs do.
    edges = list(zip(*np.triu_indices(5, 1), strict=True))
    for disagreement_probability, is_member in ((0.59, True), (0.64, False)):
        table = (
            np.array(
                [
                    [1 - disagreement_probability, disagreement_probability],
                    [disagreement_probability, 1 - disagreement_probability],
                ]
            )
            / 2
        )
        membership = fb.polytope_membership(dict.fromkeys(edges, table))
        assert membership.marginal is is_member
    assert membership.certificate.cycle == ()
    inequality = fb.MRF([2] * 5, membership.certificate.coefficients.items(), log=True)
    assert (
        compute_log_weights(inequality).max()
        <= membership.certificate.bound + 1e-9
        < membership.certificate.value
    )


def test_polytope_membership_handles_three_state_cycle():
    potts, cycle = fb.MRF.grid((2, 2), 3, 1.0, [0, 0.5, 1]), [(0, 1), (1, 3), (3, 2), (2, 0)]
    assert fb.polytope_membership(compute_pair_marginals(potts, cycle)).marginal
    inconsistent_marginals = dict.fromkeys(cycle, np.eye(3) / 3) | {(2, 0): np.roll(np.eye(3), 1, axis=1) / 3}
    certificate = fb.polytope_membership(inconsistent_marginals).certificate
    inequality = fb.MRF([3] * 4, certificate.coefficients.items(), log=True)
    assert compute_log_weights(inequality).max() <= certificate.bound < certificate.value
