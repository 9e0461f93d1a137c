"""Audits of models fitted by other software."""

import itertools
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.neural_network import BernoulliRBM

import foes_bayes as fb

KARATE = nx.karate_club_graph()
for *_, attributes in KARATE.edges(data=True):
    attributes.clear()
FORMULA = "edges + nodefactor('club') + triangle"
COEFFICIENT_NAMES = ["edges", "nodefactor.club.Officer", "triangle"]
THETA = [-2.4, 0.1, 0.59]
BINARY_OUTCOMES = np.array(list(itertools.product([0, 1], repeat=5)))


def get_lrep_lower_bounds(audit):
    return audit.draws["lrep_per_n_lower"].values


def test_bernoulli_rbm_lrep_matches_free_energy_range(tmp_path):
    table = pd.DataFrame(
        np.random.default_rng(0).random((300, 5)) < [0.1, 0.3, 0.5, 0.6, 0.9], columns=list("abcde")
    )
    estimator = BernoulliRBM(3, random_state=0).fit(table)
    expected_lrep = np.ptp(estimator._free_energy(BINARY_OUTCOMES)) / 5
    arrays = {
        name: getattr(estimator, name) for name in ("intercept_visible_", "intercept_hidden_", "components_")
    }
    np.savez(tmp_path / "rbm.npz", **arrays)
    visible_bias, hidden_bias, components = arrays.values()
    for audit in (
        fb.audit(estimator),
        fb.audit_weights(tmp_path / "rbm.npz"),
        fb.audit_rbm(visible_bias, hidden_bias, components.T, coding="01"),
    ):
        assert get_lrep_lower_bounds(audit).item() == pytest.approx(expected_lrep)
    assert not fb.audit(estimator, data=table[list("edcba")]).misfit  # columns are matched by name
    assert fb.audit(estimator, data=table[list("edcba")].to_numpy()).misfit


@pytest.mark.parametrize(("coding", "outcomes"), [("01", BINARY_OUTCOMES), ("pm1", 2 * BINARY_OUTCOMES - 1)])
def test_ising_lrep_matches_enumeration_in_both_codings(coding, outcomes, tmp_path):
    sample_normal = np.random.default_rng(1).normal
    fields, upper_couplings = sample_normal(size=(2, 3, 5)), np.triu(sample_normal(size=(2, 3, 5, 5)), 1)
    expected_lrep = (
        np.ptp(
            fields @ outcomes.T + np.einsum("ri,cdij,rj->cdr", outcomes, upper_couplings, outcomes), axis=-1
        )
        / 5
    )
    assert get_lrep_lower_bounds(
        fb.audit_ising(fields, upper_couplings + upper_couplings.swapaxes(2, 3), coding=coding)
    ) == pytest.approx(expected_lrep)
    np.savez(tmp_path / "ising.npz", fields=fields[0, 0], couplings=upper_couplings[0, 0])
    assert get_lrep_lower_bounds(
        fb.audit_weights(tmp_path / "ising.npz", coding=coding)
    ).item() == pytest.approx(expected_lrep[0, 0])


@pytest.mark.parametrize(
    "text",
    [
        '"","x"\n"edges",-2.4\n"nodefactor.club.Officer",0.1\n"triangle",0.59\n',
        '"","Estimate","Std. Error"\n"triangle",0.59,0.1\n"edges",-2.4,0.2\n"nodefactor.club.Officer",0.1,0.3\n',
        "term;std.error;estimate\ntriangle;0,1;0,59\nedges;0,2;-2,4\nnodefactor.club.Officer;0,3;0,1\n",
        '"","triangle","edges","nodefactor.club.Officer"\n"1",0.59,-2.4,0.1\n"2",0.59,-2.4,0.1\n',
        "edges,nodefactor.club.Officer,triangle,.chain,.iteration,.draw\n-2.4,0.1,0.59,1,1,1\n-2.4,0.1,0.59,2,1,2\n",
    ],
)
def test_r_coefficient_files_are_parsed(text, tmp_path):
    (path := tmp_path / "coefficients.csv").write_text(text)
    audit = fb.audit_ergm(FORMULA, path, KARATE, time_budget=0)
    assert audit.verdict == "degenerate" and audit.distribution.theta.tolist() == THETA
    assert audit.draws.sizes["chain"] == 1 + (".chain" in text)


def test_objects_are_matched_by_name_and_arrays_by_position():
    draws = np.random.default_rng(0).normal([-2, 0, 0.2], 0.05, (2, 10, 3))
    expected = fb.audit_ergm(FORMULA, draws, KARATE, time_budget=0)
    assert 0 < expected.shares["degenerate"] < 1
    labelled_draws = xr.DataArray(draws, {"term": COEFFICIENT_NAMES}, ("chain", "draw", "term")).isel(
        term=[2, 0, 1]
    )
    tree = xr.DataTree.from_dict({"posterior": labelled_draws.to_dataset(name="theta")})
    frame = labelled_draws.to_series().unstack("term").reset_index()
    ergmx_fit = SimpleNamespace(coef=dict.fromkeys(COEFFICIENT_NAMES, 0.0), chains=draws)
    for coefficients in labelled_draws, tree, frame, ergmx_fit, labelled_draws.to_dataset("term"):
        assert fb.audit_ergm(FORMULA, coefficients, KARATE, time_budget=0).draws.identical(expected.draws)
    single_draw_audit = fb.audit_ergm(
        FORMULA, pd.Series(draws[0, 0], COEFFICIENT_NAMES)[::-1], KARATE, time_budget=0
    )
    assert get_lrep_lower_bounds(single_draw_audit).item() == pytest.approx(
        get_lrep_lower_bounds(expected)[0, 0]
    )


def test_r_mangled_names_and_ergm_options_are_accepted():
    coefficients = {
        "edges": -2.0,
        "nodematch.club.Mr..Hi": 0.3,
        "nodematch.club.Officer": 0.2,
        "offset(triangle)": 0.1,
    }
    formula = "edges + nodematch('club', diff=TRUE) + offset(triangle)"
    audit = fb.audit_ergm(formula, coefficients, KARATE, offsets=[0.1], time_budget=0)
    assert audit.verdict == "unstable" and audit.distribution.theta.tolist() == [-2.0, 0.3, 0.2]


@pytest.mark.parametrize(
    ("coefficients", "expected_message"),
    [
        ({"edges": 0, "triangle": 0}, "no value for 'nodefactor.club.Officer'"),
        (dict.fromkeys(["edges", "nodefactor.club.Officer", "triangel"], 0), "Did you mean 'triangle'"),
        (pd.DataFrame([THETA], columns=["V1", "V2", "V3"]), "does not name"),
        (pd.DataFrame({"a": THETA, "b": THETA}, COEFFICIENT_NAMES), "Estimate"),
        (pd.DataFrame({"Estimate": [*THETA, 0]}, [*COEFFICIENT_NAMES, "edges"]), "twice"),
        ([1.0, 2.0], "shape"),
        ([[1.0, 2.0, np.nan]], "finite"),
        (np.zeros((0, 3)), "no coefficients"),
    ],
)
def test_invalid_coefficients_raise_input_error(coefficients, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        fb.audit_ergm(FORMULA, coefficients, KARATE)


def test_invalid_weights_raise_input_error(tmp_path):
    visible_bias, hidden_bias, weights = np.zeros(3), np.zeros(2), np.zeros((3, 2))
    np.savez(tmp_path / "plain.npz", visible_bias=visible_bias, hidden_bias=hidden_bias, weights=weights)
    np.savez(tmp_path / "objects.npz", weights=np.array([{}]))
    np.savez(tmp_path / "other.npz", W=weights)
    (tmp_path / "text.npz").write_text("1,2,3")
    for invalid_call, expected_message in [
        (lambda: fb.audit_rbm(visible_bias, hidden_bias, weights.T, coding="01"), "Transpose"),
        (lambda: fb.audit_rbm(visible_bias, hidden_bias, weights, coding="pm"), "Did you mean 'pm1'"),
        (lambda: fb.audit(BernoulliRBM()), "not been fitted"),
        (lambda: fb.audit_weights(tmp_path / "plain.npz"), "Say how"),
        (lambda: fb.audit_weights(tmp_path / "objects.npz"), "plain arrays"),
        (lambda: fb.audit_weights(tmp_path / "text.npz"), "plain arrays"),
        (lambda: fb.audit_weights(tmp_path / "other.npz"), "holds 'W'"),
    ]:
        with pytest.raises(fb.InputError, match=expected_message):
            invalid_call()
