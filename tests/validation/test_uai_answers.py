"""The UAI 2014 competition's models, against independently computed log Z and published marginals."""

import json

import numpy as np
import pytest

import foes_bayes as fb

pytestmark = pytest.mark.validate
MODEL_NAMES = [
    "Alchemy_11",
    "CSP_12",
    "ChestClinic",
    "DBN_11",
    "Grids_12",
    "Grids_14",
    "Promedus_24",
    "Segmentation_12",
]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_exact_results_and_bounds_match_references(reference_data_directory, name):
    path = reference_data_directory / "uai" / f"{name}.uai"
    references = json.loads((reference_data_directory / "uai/answers.json").read_text())
    assert sorted(references) == MODEL_NAMES
    mrf, log_z = fb.MRF.from_uai(path, evidence=f"{path}.evid"), references[name]["ln_Z"]
    result, marginals = fb.log_z(mrf), fb.marginals(mrf)
    assert result.exact and marginals.exact and result.value == pytest.approx(log_z, abs=1e-9)
    if (marginals_path := path.with_suffix(".uai.MAR")).exists():
        actual = np.concatenate(
            [[len(marginals)], *([len(probabilities), *probabilities] for probabilities in marginals)]
        )
        np.testing.assert_allclose(
            actual, np.array(marginals_path.read_text().split()[1:], dtype=float), atol=1e-6
        )
    assert -np.inf < fb.log_z(mrf, "mean_field").lower <= log_z + 1e-9
    for method in ("trw", "hypertree"):
        assert log_z - 1e-9 <= fb.log_z(mrf, method).upper < np.inf
