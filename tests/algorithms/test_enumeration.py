import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.elementary.exact import independent
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights


@pytest.mark.parametrize("block_size", [2**15, 5])
@pytest.mark.parametrize("family", EXAMPLE_FAMILIES.values(), ids=EXAMPLE_FAMILIES)
def test_enumeration_equals_brute_force(family, block_size, monkeypatch):
    monkeypatch.setattr(enumeration, "_MAX_BLOCK_SIZE", block_size)
    states, log_weights = enumerate_log_weights(family)
    assert (enumeration.enumerate_states(family) == states).all()
    assert (enumeration.encode_indices(family, states) == np.arange(len(states))).all()
    np.testing.assert_allclose(enumeration.compute_log_weights(family), log_weights, atol=1e-10)
    assert enumeration.compute_log_z(family) == pytest.approx(special.logsumexp(log_weights))
    max_cardinality = family.cardinalities.max()
    expected = [np.bincount(column, special.softmax(log_weights), max_cardinality) for column in states.T]
    np.testing.assert_allclose(enumeration.compute_marginals(family), expected, atol=1e-12)


def test_multi_block_draws_match_probabilities_in_each_half(monkeypatch):
    monkeypatch.setattr(enumeration, "_MAX_BLOCK_SIZE", 4)
    family = EXAMPLE_FAMILIES["ising"]
    probabilities = special.softmax(enumerate_log_weights(family)[1])
    drawn_indices = enumeration.encode_indices(
        family, enumeration.draw_states(family, 40_000, np.random.default_rng(0))
    )
    for half_sample in np.split(drawn_indices, 2):
        expected = len(half_sample) * probabilities
        assert (
            abs(np.bincount(half_sample, minlength=len(probabilities)) - expected)
            < 4.5 * np.sqrt(expected) + 2
        ).all()


def test_large_term_preserves_precision_of_small_terms():
    family = fb.Bernoulli([0.1, 0.2, -1e18])
    np.testing.assert_allclose(
        enumeration.compute_log_weights(family), enumerate_log_weights(family)[1], atol=1e-12
    )


@pytest.mark.parametrize("name", ["uniform", "bernoulli", "bernoulli-by-site", "multinomial"])
def test_closed_forms_equal_enumeration(name):
    family = EXAMPLE_FAMILIES[name]
    assert independent.compute_log_z(family) == pytest.approx(enumeration.compute_log_z(family))
    assert independent.compute_entropy(family) == pytest.approx(
        special.entr(enumeration.compute_probabilities(family)).sum()
    )
    np.testing.assert_allclose(independent.compute_marginals(family), enumeration.compute_marginals(family))


@pytest.mark.parametrize(
    "function", [enumeration.compute_log_z, enumeration.compute_log_weights, enumeration.enumerate_states]
)
def test_too_many_outcomes_raise_limit_error(function):
    with pytest.raises(fb.LimitError, match=r"2\^31 outcomes"):
        function(fb.Uniform(31))
