"""Every measure against brute force, for every family, and the estimates against known answers."""

import math

import networkx as nx
import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.diagnostics import density_estimation
from foes_bayes.diagnostics.main_effects import get_main_effects
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights

FOES_NAMES = [name for name in EXAMPLE_FAMILIES if name != "mrf-zeros"]


def enumerate_support(family):
    states, log_weights = enumerate_log_weights(family)
    feasible_mask = np.isfinite(log_weights)
    return states[feasible_mask], log_weights[feasible_mask], special.softmax(log_weights[feasible_mask])


def compute_modal_mask(log_weights, epsilon):
    threshold = (1 - epsilon) * log_weights.max() + epsilon * log_weights.min()
    return (log_weights > threshold + 1e-9) | (log_weights > log_weights.max() - 1e-9)


def assert_within_error(estimate, expected):
    assert not estimate.exact
    assert abs(estimate.value - expected) <= 4.5 * estimate.standard_error, (estimate, expected)


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
def test_entropy_and_effective_outcomes_match_brute_force(name):
    expected = special.entr(enumerate_support(EXAMPLE_FAMILIES[name])[2]).sum()
    assert fb.entropy(EXAMPLE_FAMILIES[name]).exact
    assert fb.entropy(EXAMPLE_FAMILIES[name]).value == pytest.approx(expected, abs=1e-10)
    assert fb.effective_outcomes(EXAMPLE_FAMILIES[name]).value == pytest.approx(math.exp(expected))


@pytest.mark.parametrize("epsilon", [0.2, 0.55])
@pytest.mark.parametrize("name", FOES_NAMES)
def test_modal_set_matches_brute_force_and_mass_bound(name, epsilon):
    _, log_weights, probabilities = enumerate_support(EXAMPLE_FAMILIES[name])
    modal_mask = compute_modal_mask(log_weights, epsilon)
    actual = fb.modal_set(EXAMPLE_FAMILIES[name], epsilon)
    assert actual.mass.exact and actual.log_size.exact
    assert actual.mass.value == pytest.approx(probabilities[modal_mask].sum())
    assert math.exp(actual.log_size.value) == pytest.approx(modal_mask.sum())
    assert actual.guaranteed_mass <= probabilities[modal_mask].sum()


@pytest.mark.parametrize("name", FOES_NAMES)
def test_sign_reversal_and_standardised_log_likelihood_match_brute_force(name):
    family = EXAMPLE_FAMILIES[name]
    states, log_weights, probabilities = enumerate_support(family)
    _, negated_log_weights, negated_probabilities = enumerate_support(-family)
    standardized_log_weights = (
        (log_weights - log_weights.min()) / np.ptp(log_weights)
        if np.ptp(log_weights)
        else np.ones(len(log_weights))
    )
    reversal = fb.sign_reversal(family, 0.3)
    assert reversal.mass_before.value == pytest.approx(
        probabilities[compute_modal_mask(log_weights, 0.3)].sum()
    )
    assert reversal.mass_after.value == pytest.approx(
        negated_probabilities[compute_modal_mask(log_weights, 0.3)].sum()
    )
    assert reversal.standardised_after.value == pytest.approx(
        negated_probabilities @ standardized_log_weights
    )
    assert reversal.lrep_after.value == pytest.approx(np.ptp(negated_log_weights))
    assert fb.standardised_log_likelihood(family).value == pytest.approx(
        probabilities @ standardized_log_weights
    )
    assert fb.standardised_log_likelihood(family, family.decode(states)) == pytest.approx(
        standardized_log_weights
    )
    psr_result = fb.psr(family)
    assert psr_result.proved and psr_result.holds == (np.ptp(log_weights + negated_log_weights) < 1e-9)
    assert psr_result.deviation.value == pytest.approx(np.ptp(log_weights + negated_log_weights), abs=1e-9)


@pytest.mark.parametrize("name", FOES_NAMES)
def test_term_shares_bound_lrep(name):
    shares = fb.term_shares(EXAMPLE_FAMILIES[name])
    assert (
        shares["share"].sum()
        >= np.ptp(enumerate_support(EXAMPLE_FAMILIES[name])[1]) / EXAMPLE_FAMILIES[name].n_sites - 1e-10
    )


@pytest.mark.parametrize(
    ("name", "tolerance"), [("ising", 1e-10), ("mrf", 1e-10), ("linear", 1e-10), ("rbm", 0.1)]
)
def test_main_effects_are_conditional_means(name, tolerance):
    states, log_weights = enumerate_log_weights(EXAMPLE_FAMILIES[name])
    for site, effects in enumerate(get_main_effects(EXAMPLE_FAMILIES[name])):
        means = np.array(
            [
                log_weights[states[:, site] == k].mean()
                for k in range(EXAMPLE_FAMILIES[name].cardinalities[site])
            ]
        )
        assert effects[: len(means)] - effects[0] == pytest.approx(means - means[0], abs=tolerance)


def create_curie_weiss(n, coupling, field=0.0):
    """A ferromagnet, with the log weight and the log count of each number of up spins."""
    up_counts = np.arange(n + 1)
    log_weights = field * (2 * up_counts - n) + coupling * ((2 * up_counts - n) ** 2 - n) / 2
    return (
        fb.Ising(np.full(n, field), np.triu(np.full((n, n), coupling), 1)),
        log_weights,
        np.log(special.comb(n, up_counts)),
    )


@pytest.mark.parametrize(("coupling", "field"), [(0.1, 0.0), (0.02, 0.1)])
def test_annealed_estimates_match_closed_form(coupling, field):
    family, log_weights, log_counts = create_curie_weiss(40, coupling, field)
    probabilities = special.softmax(log_weights + log_counts)
    modal_mask = compute_modal_mask(log_weights, 0.3)
    assert_within_error(
        fb.entropy(family, random_seed=1),
        special.logsumexp(log_weights + log_counts) - probabilities @ log_weights,
    )
    actual = fb.modal_set(family, 0.3, random_seed=2)
    assert_within_error(actual.mass, probabilities[modal_mask].sum())
    assert_within_error(actual.log_size, special.logsumexp(log_counts[modal_mask]))
    assert actual.log_size.standard_error < 0.3


def test_population_annealing_includes_narrow_phase():
    n = 30
    background_family = fb.MRF([2] * n, [([k], [0.0, -1.0]) for k in range(n)], log=True)
    spiked_family = fb.CustomFamily(lambda x: 45.0 * (x.sum() == 30) - x.sum(), n)
    mode = np.ones(n, dtype=np.int64)
    actual = density_estimation.estimate_density_by_annealing(
        spiked_family, mode, None, -np.inf, np.random.default_rng(0)
    )
    expected = np.logaddexp(fb.log_z(background_family).value, 15.0)
    assert np.mean([density.log_z for density in actual.replicates]) == pytest.approx(expected, abs=0.01)


def test_exact_draw_and_phase_estimates_match_enumeration(monkeypatch):
    draw_normal = np.random.default_rng(3).normal
    rbm = fb.RBM(draw_normal(size=12), draw_normal(size=4), draw_normal(0, 0.5, (12, 4)))
    ergm = fb.ERGM("edges + triangle", [-1.0, 0.7], nx.empty_graph(6))
    exact_results = [
        (fb.entropy(distribution), fb.sign_reversal(distribution, 0.3)) for distribution in (rbm, ergm)
    ]
    monkeypatch.setattr(density_estimation, "is_enumerable", lambda family: False)
    for family, (exact_entropy, reversal) in zip((rbm, ergm), exact_results, strict=True):
        assert_within_error(fb.entropy(family, random_seed=1), exact_entropy.value)
        estimate = fb.sign_reversal(family, 0.3, random_seed=1)
        assert_within_error(estimate.mass_before, reversal.mass_before.value)
        assert_within_error(estimate.standardised_after, reversal.standardised_after.value)


def test_block_diagonal_rbm_entropy_is_additive():
    small_rbm, copy_count = EXAMPLE_FAMILIES["rbm"], 21
    visible_bias, hidden_bias, weights = small_rbm.parameters.values()
    wide_rbm = fb.RBM(
        np.tile(visible_bias, copy_count),
        np.tile(hidden_bias, copy_count),
        np.kron(np.eye(copy_count), weights),
    )
    estimate = fb.entropy(wide_rbm, random_seed=0)
    assert "block Gibbs" in estimate.method
    assert_within_error(estimate, copy_count * fb.entropy(small_rbm).value)


def test_estimates_are_independent_of_core_count():
    family = create_curie_weiss(32, 0.03)[0]
    assert fb.entropy(family, random_seed=5, cores=1) == fb.entropy(family, random_seed=5, cores=2)


def test_effective_outcomes_overflow_has_finite_log10():
    outcome_count = fb.effective_outcomes(fb.Uniform(2000))
    assert outcome_count.value == math.inf and outcome_count.log10 == pytest.approx(2000 * math.log10(2))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: fb.modal_set(EXAMPLE_FAMILIES["ising"], 1.0), "between 0 and 1"),
        (lambda: fb.modal_set(EXAMPLE_FAMILIES["mrf-zeros"]), "factor 0"),
        (lambda: fb.term_shares(EXAMPLE_FAMILIES["mrf-zeros"]), "factor 0"),
        (lambda: fb.entropy(np.zeros(3)), "Expected a distribution"),
        (lambda: fb.growth(EXAMPLE_FAMILIES["ising"], 5), "sizes must be a list"),
        (lambda: fb.sign_reversal(EXAMPLE_FAMILIES["rbm"], flip=0), "Unknown parameter 0"),
        (lambda: fb.sign_reversal(EXAMPLE_FAMILIES["rbm"], flip="wieghts"), "Did you mean 'weights'"),
        (lambda: fb.rbm_bounds(EXAMPLE_FAMILIES["ising"]), "about RBMs"),
        (lambda: fb.growth(EXAMPLE_FAMILIES["custom"]), "one size only"),
        (lambda: fb.growth(EXAMPLE_FAMILIES["rbm"], [3, 50]), "no parameters for 50"),
        (lambda: fb.growth(lambda n: n, [3, 4]), "must return a distribution"),
    ],
)
def test_invalid_input_raises_input_error(invalid_call, message):
    with pytest.raises(fb.InputError, match=message):
        invalid_call()
