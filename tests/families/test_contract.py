"""The contract that the generic algorithms require of every family."""

import cloudpickle
import numba
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.families.base import CHANGE, MOVE, START
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights

pytestmark = pytest.mark.parametrize("family", EXAMPLE_FAMILIES.values(), ids=EXAMPLE_FAMILIES)


@numba.njit
def call_rule(rule, request, reals, integers, workspace, x, site, state):
    return rule(request, reals, integers, workspace, x, site, state)


def test_site_rule_matches_log_weight_along_random_walk(family):
    rng, rule = np.random.default_rng(0), family.site_rule()
    states, log_weights = enumerate_log_weights(family)
    log_weight_table, x = log_weights.reshape(family.cardinalities), states[log_weights.argmax()].copy()
    original_arrays = rule.reals.copy(), rule.integers.copy()
    workspace = np.full(rule.work_size, np.nan)

    def send_request(request_code, site=0, state=0):
        original_x = x.copy()
        rule_result = call_rule(
            rule.compiled, request_code, rule.reals, rule.integers, workspace, x, site, state
        )
        assert (x == original_x).all()
        return rule_result

    assert send_request(START) == pytest.approx(log_weight_table[*x])
    for site in rng.choice(np.flatnonzero(family.cardinalities > 1), 150):
        proposed_x = x.copy()
        proposed_x[site] = (x[site] + rng.integers(1, family.cardinalities[site])) % family.cardinalities[
            site
        ]
        if rng.random() < 0.7:
            assert send_request(CHANGE, site, proposed_x[site]) == pytest.approx(
                log_weight_table[*proposed_x] - log_weight_table[*x], abs=1e-9
            )
        if rng.random() < 0.7 and np.isfinite(log_weight_table[*proposed_x]):
            send_request(MOVE, site, proposed_x[site])
            x[site] = proposed_x[site]
    assert (rule.reals == original_arrays[0]).all()
    assert (rule.integers == original_arrays[1]).all()


def test_outcomes_preserve_leading_axes_and_coding(family):
    states = enumerate_log_weights(family)[0][:6].reshape(2, 3, -1)
    x = family.decode(states)
    assert (family.encode(x) == states).all()
    assert family.log_weight(x).shape == (2, 3)
    assert family.log_weight(x[1, 2]) == pytest.approx(family.log_weight(x)[1, 2])
    assert {value.shape for value in family.statistics(x).values()} == {(2, 3)}
    with pytest.raises(fb.InputError, match="sites"):
        family.log_weight(x[..., :-1])
    with pytest.raises(fb.InputError, match="takes the values"):
        family.log_weight(np.full(family.n_sites, 99))


def test_rebuilding_and_pickling_preserve_distribution(family):
    log_weights = enumerate_log_weights(family)[1]
    copies = [family.with_parameters(**family.parameters), cloudpickle.loads(cloudpickle.dumps(family))]
    if np.isfinite(log_weights).all():
        negated_family = -family
        copies.append(-negated_family)
    for family_copy in copies:
        np.testing.assert_allclose(enumerate_log_weights(family_copy)[1], log_weights, atol=1e-12)
