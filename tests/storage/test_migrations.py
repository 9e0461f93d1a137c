"""Format-1 files of inputs that the constructors now reject or read differently.

The release that wrote each file also stored its own model's data and log weights in ``attrs["expected"]``.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import foes_bayes as fb

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    "fixture_name", ["integer_edges", "checkbox", "mrf_labels", "levels_and_weights", "custom_term"]
)
def test_format_1_fit_preserves_log_weights_and_data(fixture_name, tmp_path):
    fb.register_term("triangle_copy")(
        lambda _: fb.Statistic("triangle_copy", tables={"esp": lambda k: k / 3})
    )
    model, idata = fb.load(FIXTURE_DIRECTORY / f"format1_{fixture_name}.nc")
    expected = json.loads(idata.attrs["expected"])
    fb.save(model, idata, tmp_path / "fit.nc")
    for restored_model in model, model.rebuilt(), fb.load(tmp_path / "fit.nc")[0]:
        log_weights = next(restored_model.distributions(idata)).log_weight(np.array(expected["outcomes"]))
        np.testing.assert_allclose(log_weights, expected["log_weights"], atol=1e-12)
        np.testing.assert_array_equal(np.nan_to_num(restored_model.observed, nan=9), expected["observed"])


def test_format_1_mrf_fit_scores_predictions():
    model, idata = fb.load(FIXTURE_DIRECTORY / "format1_mrf_labels.nc")
    predictions = model.predict(idata, random_seed=0)
    np.testing.assert_allclose(model.score(predictions, predictions.observed_data["x"]), model.score(idata))
