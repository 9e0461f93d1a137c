import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import foes_bayes as fb
from foes_bayes.boltzmann.exact import rbm, solver
from foes_bayes.boltzmann.mcmc.block_gibbs import LayerChains, sample_block_gibbs
from tests.boltzmann.cases import (
    MACHINE_CASES,
    compute_conditionals,
    compute_joint_log_weights,
    create_incomplete_rows,
    create_machine,
    enumerate_patterns,
)


def assert_drawn_from(spins, probabilities):
    counts = np.bincount((spins > 0) @ 2 ** np.arange(spins.shape[1])[::-1], minlength=len(probabilities))
    expected = probabilities * len(spins)
    assert not counts[expected == 0].any()
    rare_indices = np.argsort(expected)[: (expected < 5).sum() + 1]
    pooled_counts = [
        np.append(np.delete(values, rare_indices), values[rare_indices].sum())
        for values in (counts, expected)
    ]
    assert stats.chisquare(*pooled_counts).pvalue > 1e-4


@pytest.mark.parametrize("scale", [0.3, 3, 300])
@pytest.mark.parametrize("layers", [(1, 1), (2, 5), (5, 2), (9, 5), (7, 9), (11, 3), (3, 0), (12, 17)])
def test_rbm_likelihood_and_gradient_equal_brute_force(layers, scale):
    family, rows = create_machine(fb.RBM, layers, scale), create_incomplete_rows(80, layers[0])
    counts, arguments = np.random.default_rng(2).integers(1, 3, 80) * 1.0, list(family.parameters.values())
    spin_patterns = enumerate_patterns(layers[0])
    fields = family.hidden_bias + spin_patterns @ family.weights
    log_p = spin_patterns @ family.visible_bias + np.logaddexp(fields, -fields).sum(axis=1)
    log_p -= logsumexp(log_p)
    conditional_log_p = np.where(
        ((rows[:, None] == spin_patterns) | (rows[:, None] == 0)).all(axis=2), log_p, -np.inf
    )
    np.testing.assert_allclose(
        rbm.compute_row_log_probabilities(*arguments, rows),
        logsumexp(conditional_log_p, axis=1),
        rtol=0,
        atol=1e-10,
    )

    log_likelihood, *gradients = rbm.compute_log_likelihood(*arguments, rows, counts)
    assert log_likelihood[0] / counts.sum() == pytest.approx(
        np.average(logsumexp(conditional_log_p, 1), weights=counts), abs=1e-10
    )
    excess_counts = counts @ softmax(conditional_log_p, axis=1) - counts.sum() * np.exp(log_p)
    expected = [
        excess_counts @ spin_patterns,
        excess_counts @ np.tanh(fields),
        (spin_patterns.T * excess_counts) @ np.tanh(fields),
    ]
    for actual_gradient, expected_gradient in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(actual_gradient, expected_gradient, rtol=0, atol=1e-10)


@pytest.mark.parametrize("scale", [0.4, 100])
def test_likelihood_with_wide_tables_matches_direct_sum(scale):
    family = create_machine(fb.RBM, (21, 10), scale)
    rows = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (5000, 21))
    counts = np.repeat([1.0, -1.0], 2500)  # so that log Z cancels
    log_likelihood, _, hidden_gradient, weight_gradient = rbm.compute_log_likelihood(
        *family.parameters.values(), rows, counts
    )
    means = counts[:, None] * np.tanh(family.hidden_bias + rows @ family.weights)
    assert log_likelihood[0] / 5000 == pytest.approx(counts @ family.log_weight(rows) / 5000, abs=1e-10)
    np.testing.assert_allclose(
        np.vstack([hidden_gradient, weight_gradient]), np.vstack([means.sum(0), rows.T @ means]), atol=1e-9
    )


@pytest.mark.parametrize("task_bits", [1, 20])
@pytest.mark.parametrize(("kind", "layers"), MACHINE_CASES)
def test_log_z_marginals_and_draws_match_brute_force(kind, layers, task_bits, monkeypatch):
    monkeypatch.setattr(solver, "_MAX_TASK_BITS", task_bits)
    family = create_machine(kind, layers, 0.5)
    unit_patterns, log_weights = compute_joint_log_weights(family)
    for distribution in family, family.joint():
        assert solver.compute_log_z(distribution) == pytest.approx(logsumexp(log_weights), abs=1e-10)
        positive_probabilities = softmax(log_weights) @ (unit_patterns[:, : distribution.n_sites] > 0)
        np.testing.assert_allclose(
            solver.compute_marginals(distribution),
            np.column_stack([1 - positive_probabilities, positive_probabilities]),
            atol=1e-10,
        )
        probabilities = softmax(log_weights).reshape(2**distribution.n_sites, -1).sum(axis=1)
        assert_drawn_from(
            solver.draw_spins_exactly(distribution, 20_000, np.random.default_rng(1)), probabilities
        )


@pytest.mark.parametrize("chain_count", [2, 200])
@pytest.mark.parametrize(("kind", "layers"), MACHINE_CASES)
def test_block_gibbs_matches_exact_distribution(kind, layers, chain_count):
    family = create_machine(kind, layers, 0.4)
    joint_probabilities = softmax(compute_joint_log_weights(family)[1])
    for distribution in family, family.joint():
        start = np.ones((chain_count, distribution.n_sites))
        spins = sample_block_gibbs(
            distribution, start, 8000 // chain_count, np.random.default_rng(0), tune=30, thin=12
        )
        assert_drawn_from(
            spins.reshape(-1, distribution.n_sites),
            joint_probabilities.reshape(2**distribution.n_sites, -1).sum(axis=1),
        )


@pytest.mark.parametrize("row", [[1, 0, -1, 0, 1], [0, 0, 0, 0, -1]])
def test_conditional_draws_match_exact_distribution(row):
    family, rng = create_machine(fb.RBM, (5, 3), 0.5), np.random.default_rng(0)
    rows = np.tile(np.array(row, np.int8), (8000, 1))
    unit_patterns, _, conditional_probabilities = compute_conditionals(family, rows[:1])
    assert_drawn_from(
        rbm.draw_completions(rng, *family.parameters.values(), rows), conditional_probabilities[0]
    )
    assert_drawn_from(
        LayerChains(family, np.ones(rows.shape), rows).draw_samples(1, rng, 30, 8)[:, 0],
        conditional_probabilities[0],
    )
    means = rbm.condition_rows(*family.parameters.values(), rows[:1], True)[1]
    np.testing.assert_allclose(means, conditional_probabilities @ unit_patterns, atol=1e-12)


def test_wide_dbn_has_exact_draws_but_no_exact_marginals():
    wide_dbn = create_machine(fb.DBN, (5, 30, 4))
    assert solver.is_feasible(wide_dbn.joint()) and not solver.has_marginals(wide_dbn.joint())
    assert solver.has_marginals(create_machine(fb.DBN, (5, 3, 4)))


def test_limit_error_names_alternative_method():
    with pytest.raises(fb.LimitError, match="ais"):
        solver.compute_log_z(create_machine(fb.RBM, (60, 40)))
