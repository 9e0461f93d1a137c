import numpy as np
import pytest

import foes_bayes as fb
from tests.references import iterate_reference_cases, load_reference_fits


@pytest.mark.parametrize("case", list(iterate_reference_cases()), ids=lambda case: case[0])
def test_statistics_and_their_names_match_r(case):
    _, graph, _, results = case
    for term, expected in results["statistics"].items():
        actual = fb.network_statistics(term, graph)
        assert list(actual.index) == list(expected), term
        np.testing.assert_allclose(actual, list(expected.values()), rtol=1e-8, atol=1e-9, err_msg=term)


# R's pseudolikelihood ignores a degree cap and imputes unobserved dyads, so those models are compared by their MLE.
@pytest.mark.parametrize("name", sorted(load_reference_fits().keys() - {"maximum degree", "unobserved"}))
def test_pseudolikelihood_estimates_match_r(name):
    formula, graph, options, expected = load_reference_fits()[name]
    actual = fb.mple(formula, graph, **options)["estimate"].to_dict()
    assert actual == pytest.approx(expected["mple"], abs=1e-3 if "curved" in name else 1e-5)
