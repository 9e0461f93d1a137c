import json

import numpy as np
import pytest

import foes_bayes as fb
from tests.references import load_reference_fits

pytestmark = pytest.mark.validate


@pytest.fixture(scope="module")
def datasets(reference_data_directory):
    network_directory = reference_data_directory / "networks"
    return [
        (
            fb.read_network(
                network_directory / name / "edges.csv",
                nodes=network_directory / name / "nodes.csv",
                directed=reference["directed"],
            ),
            reference,
        )
        for name, reference in json.loads((network_directory / "reference.json").read_text())[
            "datasets"
        ].items()
    ]


def assert_series_matches(actual, expected, formula, **tolerance):
    assert list(actual.index) == list(expected), formula
    np.testing.assert_allclose(actual, list(expected.values()), err_msg=formula, **tolerance)


def test_statistics_match_r(datasets):
    for graph, reference in datasets:
        fit_statistics = {
            formula: fit["statistics"] for formula, fit in reference["fits"].items() if "statistics" in fit
        }
        for formula, expected in (reference["summary"] | fit_statistics).items():
            assert_series_matches(fb.network_statistics(formula, graph), expected, formula, rtol=1e-7)


def test_pseudolikelihood_estimates_match_r(datasets):
    for graph, reference in datasets:
        for formula, fit in reference["fits"].items():
            if "mple" in fit:
                table = fb.mple(formula, graph)
                assert_series_matches(table["estimate"], fit["mple"], formula, atol=1e-5)
                if fit["mcmle"].get("exact"):
                    assert_series_matches(table["standard_error"], fit["mcmle"]["se"], formula, rtol=2e-3)
                    assert table.attrs["log_pseudolikelihood"] == pytest.approx(fit["mcmle"]["loglik"])


@pytest.mark.parametrize("name", load_reference_fits())
def test_maximum_likelihood_estimates_match_r(name):
    formula, graph, options, expected = load_reference_fits()[name]
    table = fb.mcmle(formula, graph, random_seed=1, **options)
    standard_errors = np.array(list(expected["se"].values()))
    assert list(table.index) == list(expected["mle"])
    assert (abs(table["estimate"] - list(expected["mle"].values())) < 0.25 * standard_errors).all()
    np.testing.assert_allclose(table["standard_error"], standard_errors, rtol=0.2)
