import cloudpickle
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.elementary.distributions import user_function
from tests.example_families import (
    EXAMPLE_FAMILIES,
    compute_word_log_weight,
    count_ones_and_runs,
    enumerate_log_weights,
)


@pytest.fixture
def no_tabulation(monkeypatch):
    """Disable tabulation, so that kernels call the user function even for small families."""
    monkeypatch.setattr(user_function, "MAX_TABULATED_OUTCOMES", 1)


def test_log_weights_match_definitions():
    assert fb.Bernoulli(0.5, 3).log_weight([1, 0, 1]) == 1.0
    assert fb.Multinomial([1.0, 2.0, 4.0], 3).log_weight([3, 3, 1]) == 9.0
    assert EXAMPLE_FAMILIES["linear"].log_weight([1, 1, 1, 0, 0, 1]) == pytest.approx(-0.4 * 4 + 0.6 * 3)
    assert EXAMPLE_FAMILIES["curved"].log_weight([1, 1, 1, 0, 0]) == pytest.approx(-0.7 * 3 + 0.49 * 3)
    assert (-EXAMPLE_FAMILIES["curved"]).log_weight([1, 1, 1, 0, 0]) == pytest.approx(0.7 * 3 + 0.49 * 3)
    assert (-EXAMPLE_FAMILIES["custom"]).log_weight(list("abab")) == pytest.approx(-0.6)
    assert fb.Replicated(fb.Bernoulli([1.0, 2.0]), 2).log_weight([1, 0, 1, 1]) == 4.0


def test_compilable_function_is_not_interpreted(no_tabulation, monkeypatch):
    monkeypatch.delattr(user_function.UserFunction, "_create_interpreted_log_weight")
    family = fb.ExponentialFamily(count_ones_and_runs, [-0.4, 0.6], 6)
    np.testing.assert_allclose(
        enumeration.compute_log_weights(family),
        enumerate_log_weights(EXAMPLE_FAMILIES["linear"])[1],
        atol=1e-12,
    )


def test_interpreted_function_supports_replication_and_pickling(no_tabulation):
    family = fb.Replicated(fb.CustomFamily(lambda word: compute_word_log_weight(word), 2, "abc"), 2)
    expected = enumerate_log_weights(family)[1]
    np.testing.assert_allclose(enumeration.compute_log_weights(family), expected, atol=1e-12)
    np.testing.assert_allclose(
        enumerate_log_weights(cloudpickle.loads(cloudpickle.dumps(family)))[1], expected
    )


def test_kernel_exception_propagates_to_caller(no_tabulation):
    pending_exceptions = []

    def compute_log_weight(x):
        if pending_exceptions:
            raise pending_exceptions[0]
        return x.sum()

    family = fb.CustomFamily(compute_log_weight, 3)
    family.site_rule()
    for exception_type in (KeyError, KeyboardInterrupt):
        pending_exceptions[:] = [exception_type]
        with pytest.raises(exception_type):
            enumeration.compute_log_z(family)


def test_cached_table_is_updated_with_theta():
    family = EXAMPLE_FAMILIES["custom-theta"]
    for theta in ([1.0, 2.0, 3.0], [0.0, -1.0, 0.5]):
        x = family.decode(enumeration.enumerate_states(family))
        np.testing.assert_allclose(
            enumeration.compute_log_weights(family.with_parameters(theta=theta)),
            np.sin(x @ theta),
            atol=1e-12,
        )


@pytest.mark.parametrize(
    ("build_family", "expected_message"),
    [
        (lambda: fb.Bernoulli(0.5), "n_sites"),
        (lambda: fb.Bernoulli([0.5, 1.0], 3), r"shape \(3\)"),
        (lambda: fb.Uniform(0), "at least 1"),
        (lambda: fb.Uniform(3, [1, 1]), "repeat"),
        (lambda: fb.Uniform(3, 4), "list of numbers"),
        (lambda: fb.Multinomial([0, 1], 3, "abc"), "3 categories but 2"),
        (lambda: fb.CustomFamily(3, 3), "function"),
        (lambda: fb.CustomFamily(lambda x: None, 3), "not None"),
        (lambda: fb.CustomFamily(lambda x: x, 3), "one number"),
        (lambda: fb.CustomFamily(lambda x: -np.inf if x.all() else 0, 3), r"finite.*\[1, 1, 1\]"),
        (lambda: fb.ExponentialFamily(lambda x: x[x > 0], [], 3), "values for one outcome"),
        (lambda: fb.ExponentialFamily(count_ones_and_runs, [1.0], 3), r"shape \(2\)"),
        (lambda: fb.ExponentialFamily(count_ones_and_runs, [1, 2], 3, names="aa"), "different names"),
        (lambda: fb.ExponentialFamily(count_ones_and_runs, 1, 3, natural=abs), r"natural\(theta\)"),
        (lambda: fb.Replicated("ising", 2), "distribution"),
    ],
)
def test_invalid_input_raises_input_error(build_family, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        build_family()
