import numpy as np
import pytest

import foes_bayes as fb
from tests.diagnostics.extreme_assertions import (
    approx_tight,
    assert_extremes_attained,
    assert_flip_attained,
    compute_all_log_weights,
    compute_max_change,
    verify_flip_sensitivity,
    verify_lrep,
)
from tests.example_families import EXAMPLE_FAMILIES, count_ones_and_runs


def get_positive_family(name):
    """Return a family and its log weights. One with zeros is checked separately, unless it is a graph model."""
    distribution = EXAMPLE_FAMILIES[name]
    log_weight_table = compute_all_log_weights(distribution)
    if not (np.isfinite(log_weight_table).all() or isinstance(distribution, fb.ERGM)):
        assert fb.lrep(distribution).lower == fb.flip_sensitivity(distribution).lower == np.inf
        return None, None
    return distribution, log_weight_table


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
def test_small_families_are_exact(name):
    distribution, log_weight_table = get_positive_family(name)
    if distribution is not None:
        lrep_result = verify_lrep(distribution, 2.0, log_weight_table)
        flip_result = verify_flip_sensitivity(distribution, 2.0, log_weight_table)
        assert lrep_result.exact and flip_result.exact
        assert flip_result.value >= (lrep_result / distribution.n_sites).value - 1e-12  # Theorem 2.2


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
@pytest.mark.parametrize("seconds", [0.0, 0.02])
def test_intervals_contain_brute_force(name, seconds, no_enumeration):
    distribution, log_weight_table = get_positive_family(name)
    if distribution is not None:
        verify_lrep(distribution, seconds, log_weight_table)
        verify_flip_sensitivity(distribution, seconds, log_weight_table)


@pytest.mark.parametrize("name", [name for name in EXAMPLE_FAMILIES if EXAMPLE_FAMILIES[name].parameters])
def test_draw_bounds_contain_brute_force(name):
    distribution, _ = get_positive_family(name)
    if distribution is None:
        return
    scales = [1.0, 0.4, 1.3]
    draws = {block: np.multiply.outer(scales, value) for block, value in distribution.parameters.items()}
    lrep_bounds = fb.lrep_of_draws(distribution, draws, 0.1)
    flip_bounds = fb.flip_sensitivity_of_draws(distribution, draws, 0.3)
    for k in range(len(scales)):
        draw_distribution = distribution.with_parameters(
            **{block: values[k] for block, values in draws.items()}
        )
        log_weight_table = compute_all_log_weights(draw_distribution)
        assert (
            lrep_bounds.lower[k] - 1e-9
            <= np.ptp(log_weight_table[log_weight_table > -np.inf])
            <= lrep_bounds.upper[k] + 1e-9
        )
        assert draw_distribution.log_weight(np.asarray(lrep_bounds.modes[k])) == approx_tight(
            lrep_bounds.highest[k, 0]
        )
        assert flip_bounds[0][k] - 1e-9 <= compute_max_change(log_weight_table) <= flip_bounds[1][k] + 1e-9


def test_search_result_is_not_marked_exact():
    distribution = fb.CustomFamily(lambda x: (x[1:] != x[:-1]).sum() + 0.5 * x[0], 60)
    lrep_result, flip_result = fb.lrep(distribution, 0.3), fb.flip_sensitivity(distribution, 0.1)
    assert (
        not lrep_result.exact and not flip_result.exact and lrep_result.upper == flip_result.upper == np.inf
    )
    assert lrep_result.lower == 59.5 and flip_result.lower == 2
    assert_extremes_attained(distribution, lrep_result)
    assert_flip_attained(distribution, flip_result)


def test_large_exponential_family_reuses_searches_across_draws():
    distribution = fb.ExponentialFamily(count_ones_and_runs, [0.0, 1.0], 40)
    strengths = np.linspace(-1, 1, 20)
    lrep_bounds = fb.lrep_of_draws(distribution, {"theta": np.outer(strengths, [0, 1])}, 0.2)
    np.testing.assert_allclose(lrep_bounds.lower, 39 * np.abs(strengths))
    assert (lrep_bounds.upper == np.inf).all()


def test_replication_preserves_lrep_per_site():
    component = EXAMPLE_FAMILIES["rbm"]
    replicated_family = fb.Replicated(component, 1000)
    assert (fb.lrep(replicated_family) / replicated_family.n_sites).value == approx_tight(
        fb.lrep(component).value / component.n_sites
    )
    assert fb.flip_sensitivity(replicated_family).value == fb.flip_sensitivity(component).value


@pytest.mark.parametrize("time_budget", [-1, np.nan, np.inf, "3", True])
def test_invalid_time_budget_raises(time_budget):
    with pytest.raises(fb.InputError, match="time_budget"):
        fb.lrep(EXAMPLE_FAMILIES["rbm"], time_budget)


def test_invalid_arguments_raise_input_error():
    with pytest.raises(fb.InputError, match="Expected a distribution"):
        fb.flip_sensitivity(np.zeros(3))
    with pytest.raises(fb.InputError, match="Did you mean 'weights'"):
        fb.lrep_of_draws(EXAMPLE_FAMILIES["rbm"], {"weight": np.zeros((2, 5, 3))})
    with pytest.raises(fb.InputError, match="shape"):
        fb.lrep_of_draws(
            EXAMPLE_FAMILIES["rbm"], {"weights": np.zeros((2, 5, 3)), "hidden_bias": np.zeros((3, 3))}
        )
    with pytest.raises(fb.InputError, match="no draws"):
        fb.lrep_of_draws(EXAMPLE_FAMILIES["rbm"], {})
