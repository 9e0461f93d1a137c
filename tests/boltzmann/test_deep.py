import numpy as np
import pytest
from scipy.special import logsumexp

import foes_bayes as fb
from foes_bayes.families.base import CHANGE, MOVE, START
from tests.boltzmann.cases import MACHINE_CASES, compute_joint_log_weights, create_machine, enumerate_patterns


@pytest.mark.parametrize("scale", [0.7, 200])
@pytest.mark.parametrize(("kind", "layers"), MACHINE_CASES)
def test_log_weights_match_definition(kind, layers, scale):
    family = create_machine(kind, layers, scale)
    unit_patterns, expected = compute_joint_log_weights(family)
    np.testing.assert_allclose(family.joint().log_weight(unit_patterns), expected, rtol=0, atol=1e-10)
    marginal_log_weights = logsumexp(expected.reshape(2 ** layers[0], -1), axis=1)
    np.testing.assert_allclose(
        family.log_weight(enumerate_patterns(layers[0])), marginal_log_weights, rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize(("kind", "layers"), MACHINE_CASES[2:])
def test_site_rule_changes_match_log_weight(kind, layers, is_joint):
    family = create_machine(kind, layers).joint() if is_joint else create_machine(kind, layers)
    rule, rng = family.site_rule(), np.random.default_rng(0)
    states, workspace = rng.integers(2, size=family.n_sites), np.empty(rule.work_size)
    log_weight = rule.function(START, rule.reals, rule.integers, workspace, states, 0, 0)
    for site in rng.integers(family.n_sites, size=30):
        log_weight += rule.function(
            CHANGE, rule.reals, rule.integers, workspace, states, site, 1 - states[site]
        )
        rule.function(MOVE, rule.reals, rule.integers, workspace, states, site, 1 - states[site])
        states[site] ^= 1
        assert log_weight == pytest.approx(family.log_weight(family.decode(states)), abs=1e-10)


@pytest.mark.parametrize("kind", [fb.DBM, fb.DBN])
def test_parameters_round_trip_and_invalid_shapes_raise(kind):
    family = create_machine(kind, (3, 2, 2))
    np.testing.assert_array_equal((-family.joint()).parameters["weights_2"], -family.weights[1])
    with pytest.raises(fb.InputError, match=r"weights_2 must have shape \(2, 2\)"):
        family.with_parameters(weights_2=np.zeros((3, 2)))
    with pytest.raises(fb.InputError, match="use RBM"):
        kind([0.0], [[0.0]], [[[0.0]]])
    with pytest.raises(fb.LimitError, match="joint"):
        create_machine(kind, (30, 40, 40)).site_rule()
