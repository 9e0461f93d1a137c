import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.mrf.likelihood import PottsLikelihood
from tests.mrf.cases import compute_log_weights, enumerate_outcomes

COMPLETE_GRAPH_EDGES = np.column_stack(np.triu_indices(9, 1))
GRAPHS = {"dense": (9, 2, COMPLETE_GRAPH_EDGES), "narrow": (6, 3, fb.grid_edges((2, 3)))}


def create_case(name, method="auto", scale=0.6):
    (n_sites, n_states, edges), rng = GRAPHS[name], np.random.default_rng(0)
    likelihood = PottsLikelihood(n_sites, n_states, edges, method)
    eta = rng.normal(0, scale, n_sites * n_states + len(edges))
    rows = rng.integers(n_states, size=(24, n_sites), dtype=np.int8)
    rows[rng.random(rows.shape) < np.linspace(0, 1, 24)[:, None]] = -1
    return likelihood, eta, rows


def compute_joint_log_probabilities(likelihood, eta, rows):
    """Return every outcome, and its log probability joint with each row."""
    unary, couplings = likelihood.split_eta(eta)
    mrf = fb.MRF.potts(likelihood.edges, likelihood.shape[1], couplings, unary)
    outcome_states = enumerate_outcomes(mrf).astype(np.int8)
    return outcome_states, np.where(
        ((rows[:, None] == outcome_states) | (rows[:, None] < 0)).all(2),
        special.log_softmax(compute_log_weights(mrf)),
        -np.inf,
    )


@pytest.mark.parametrize("scale", [0.6, 200.0])
@pytest.mark.parametrize("name", GRAPHS)
def test_incomplete_row_terms_and_gradient_match_enumeration(name, scale):
    likelihood, eta, rows = create_case(name, scale=scale)
    assert ("enumeration" if name == "dense" else "elimination") in likelihood.description
    outcome_states, joint_log_probabilities = compute_joint_log_probabilities(likelihood, eta, rows)
    counts = np.arange(24.0) - 3
    values, site_gradient, edge_gradient = likelihood.terms(
        *likelihood.split_eta(eta), likelihood.structure, rows, counts
    )
    expected = special.logsumexp(joint_log_probabilities, axis=1)
    np.testing.assert_allclose(values, [counts @ expected, *expected], atol=1e-8)
    gradient = (
        counts
        @ (special.softmax(joint_log_probabilities, axis=1) - np.exp(joint_log_probabilities[-1]))
        @ likelihood.compute_features(outcome_states)
    )
    np.testing.assert_allclose(np.concatenate([site_gradient.ravel(), edge_gradient]), gradient, atol=1e-8)


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("name", GRAPHS)
def test_imputations_and_scores_match_conditionals(name, is_exact):
    likelihood, eta, rows = create_case(name, scale=0.4)
    likelihood._exact_kernels = likelihood._exact_kernels if is_exact else None
    rows, draw_count = rows[[10, 17, 23]], 3000
    outcome_states, joint_log_probabilities = compute_joint_log_probabilities(likelihood, eta, rows)
    imputed_rows = likelihood.impute_rows(eta, np.repeat(rows, draw_count, axis=0), np.random.default_rng(0))
    expected = special.softmax(joint_log_probabilities, axis=1) @ likelihood.compute_features(outcome_states)
    errors = likelihood.compute_features(imputed_rows).reshape(3, draw_count, -1).mean(axis=1) - expected
    assert (np.abs(errors) <= 4.5 * np.sqrt(np.abs(expected * (1 - expected)) / draw_count) + 1e-7).all()
    actual = likelihood.compute_log_probabilities(eta, rows)
    np.testing.assert_allclose(
        actual, special.logsumexp(joint_log_probabilities, axis=1), atol=1e-10 if is_exact else 0.04
    )


@pytest.mark.parametrize("method", ["bethe", "trw"])
def test_surrogate_gradient_is_consistent_and_error_is_bounded(method):
    likelihood, eta, rows = create_case("narrow", method)
    direction, unit_counts = np.random.default_rng(1).normal(size=len(eta)), np.ones(len(rows))

    def compute_terms(eta):
        return likelihood.terms(*likelihood.split_eta(eta), likelihood.structure, rows, unit_counts)

    values, site_gradient, edge_gradient = compute_terms(eta)
    slope = (compute_terms(eta + 1e-4 * direction)[0][0] - compute_terms(eta - 1e-4 * direction)[0][0]) / 2e-4
    assert slope == pytest.approx(
        np.concatenate([site_gradient.ravel(), edge_gradient]) @ direction, abs=1e-3
    )
    log_probability_error = likelihood.compute_log_probabilities(eta, rows)[0] - values[1]
    assert 0 < log_probability_error < 0.3 if method == "trw" else abs(log_probability_error) < 0.02


@pytest.mark.parametrize("name", GRAPHS)
def test_pseudolikelihood_equals_sum_of_conditionals(name):
    likelihood, eta, rows = create_case(name)
    incomplete_rows = np.where(np.eye(rows.shape[1], dtype=bool), np.int8(-1), rows[0])
    log_probabilities = likelihood.compute_log_probabilities(eta, np.vstack([rows[:1], incomplete_rows]))
    assert likelihood.compute_pseudolikelihood(eta, rows[:1], np.ones(1))[0] == pytest.approx(
        (log_probabilities[0] - log_probabilities[1:]).sum()
    )
    direction, counts = np.random.default_rng(1).normal(0, 1e-5, len(eta)), np.arange(24.0)
    forward, backward, evaluation = (
        likelihood.compute_pseudolikelihood(eta + step * direction, rows, counts) for step in (1, -1, 0)
    )
    assert (forward[0] - backward[0]) / 2 == pytest.approx(evaluation[1] @ direction)


def test_cluster_moves_match_exact_statistics_in_ordered_phase():
    edges = fb.grid_edges((5, 16))
    likelihood, unary = PottsLikelihood(80, 3, edges), np.tile([0, 0.01, -0.01], (80, 1))
    eta, missing_row = np.append(unary, np.full(len(edges), 1.3)), np.full((1, 80), -1, dtype=np.int8)
    _, site_gradient, edge_gradient = likelihood.terms(
        *likelihood.split_eta(eta), likelihood.structure, missing_row[:0], -np.ones(1)
    )
    chains, estimates = likelihood.create_population(1024, np.random.default_rng(0)), []
    chains.anneal(eta)
    assert chains.log_z == pytest.approx(fb.log_z(fb.MRF.potts(edges, 3, 1.3, unary)).value, abs=0.25)
    for _ in range(8):
        chains.anneal(eta, 30)
        statistics = chains.compute_statistics()
        estimates.append([statistics[1:240:3].sum(), statistics[240:].sum()])
    errors = np.mean(estimates, axis=0) - [site_gradient[:, 1].sum(), edge_gradient.sum()]
    assert (np.abs(errors) < 5 * np.std(estimates, axis=0, ddof=1) / np.sqrt(8)).all()


@pytest.mark.parametrize("name", GRAPHS)
def test_population_statistics_and_weights_equal_sums_over_features(name):
    likelihood, eta, _ = create_case(name, scale=0.02)
    chains = likelihood.create_population(128, np.random.default_rng(0))
    expected_weights = special.softmax(likelihood.compute_features(chains.rows) @ eta)
    chains.move(eta)
    np.testing.assert_allclose(chains.weights.ravel(), expected_weights, rtol=1e-5)
    expected = expected_weights @ likelihood.compute_features(chains.rows)
    np.testing.assert_allclose(chains.compute_statistics(), expected, atol=1e-5)


@pytest.mark.parametrize("field", [-200.0, -7.0, -0.3, 0.0, 2.0, 200.0])
def test_dense_sweep_draws_logistic_probabilities(field):
    likelihood = PottsLikelihood(4, 2, np.column_stack(np.triu_indices(4, 1)))
    chains = likelihood.create_population(2**16, np.random.default_rng(0))
    chains.anneal(np.append(np.tile([0, field], 4), np.zeros(6)), 1, reweight=False)
    expected = special.expit(field)
    assert abs(chains.rows.mean() - expected) <= 4 * np.sqrt(expected * (1 - expected) / chains.rows.size)
