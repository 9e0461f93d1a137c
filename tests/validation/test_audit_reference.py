"""Verdicts on published fits of the reference data."""

import json

import pytest

import foes_bayes as fb

pytestmark = pytest.mark.validate


def test_converged_r_fits_are_not_degenerate_or_misfit(reference_data_directory):
    checks_by_case = {}
    for name, entry in json.loads((reference_data_directory / "networks/reference.json").read_text())[
        "datasets"
    ].items():
        network_directory = reference_data_directory / "networks" / name
        for formula, fit in entry.get("fits", {}).items():
            if coefficients := fit.get("mcmle", {}).get("coef"):
                graph = fb.read_network(
                    network_directory / "edges.csv",
                    nodes=network_directory / "nodes.csv",
                    directed=entry["directed"],
                )
                audit = fb.audit_ergm(formula, coefficients, graph, time_budget=0.2)
                expected = "unstable" if "kstar" in formula or "triangle" in formula else "stable"
                checks_by_case[name, formula] = (audit.verdict == expected, not audit.misfit)
    assert len(checks_by_case) == 16
    assert {case: checks for case, checks in checks_by_case.items() if not all(checks)} == {}


def test_nltcs_rbm_is_stable_and_degenerate_after_scaling(reference_data_directory):
    table = fb.read_table(reference_data_directory / "tables/nltcs/train.csv")
    model = fb.RBMModel(table, 8)
    idata = model.fit(method="map", restarts=1, random_seed=0, progressbar=False)
    audit = fb.audit(model, idata)
    assert audit.verdict == "stable" and not audit.misfit
    assert 1.35 < audit.draws["lrep_per_n_lower"].item() < 1.85
    assert audit.independent_lrep_per_n == pytest.approx(0.91, abs=0.005)
    fitted_rbm = audit.distribution
    assert fb.audit(fitted_rbm).verdict == "stable"
    scaled_rbm = fitted_rbm.with_parameters(
        **{name: 5 * values for name, values in fitted_rbm.parameters.items()}
    )
    assert fb.audit(scaled_rbm, data=table).verdict == fb.audit(scaled_rbm).verdict == "degenerate"


def test_uai_audit_reports_factor_with_zeros(reference_data_directory):
    audit = fb.audit(fb.MRF.from_uai(reference_data_directory / "uai/Promedus_24.uai"))
    assert not audit.foes and "not FOES: factor" in audit.reasons[0]
