"""One coding for predictions, observed data and new tables; integer labels; and misleading survey codings."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import foes_bayes as fb

CELLS = np.random.default_rng(0).integers(2, size=(30, 4))
TABLE_MODEL_FACTORIES = {
    "ising": fb.IsingModel,
    "rbm": lambda table, **options: fb.RBMModel(table, 2, **options),
    "dbm": lambda table, **options: fb.DBMModel(table, [2, 2], **options),
    "dbn": lambda table, **options: fb.DBNModel(table, [2, 2], **options),
}
DEEP_PARAMETERS = np.zeros(4), [np.zeros(2)] * 2, [np.ones((4, 2)), np.ones((2, 2))]
ROW_PARAMETERS = {
    "IsingRows": (np.zeros(4), np.full(6, 0.1)),
    "RBMRows": (np.zeros(4), np.zeros(2), np.ones((4, 2))),
    "DBMRows": DEEP_PARAMETERS,
    "DBNRows": DEEP_PARAMETERS,
}


def make_idata(model):
    """Return one arbitrary draw, to avoid fitting."""
    rng = np.random.default_rng(1)
    values = {block.name: rng.normal(size=(1, 1, *block.shape)) / 2 for block in model.blocks}
    return xr.DataTree.from_dict({"posterior": model._label_draws(values)})


def compute_log_probabilities(model, idata, outcomes):
    distribution = next(model.distributions(idata))
    return distribution.log_weight(outcomes) - fb.log_z(distribution).value


@pytest.mark.parametrize("name", TABLE_MODEL_FACTORIES)
@pytest.mark.parametrize(("low_value", "high_value", "threshold"), [(1, 5, 3), (-8, -2, -4), (0, 1, None)])
def test_table_model_scores_its_predictions(name, low_value, high_value, threshold):
    model = TABLE_MODEL_FACTORIES[name](np.where(CELLS, high_value, low_value), threshold=threshold)
    idata = model.predict(make_idata(model), random_seed=1)
    replicate = idata.posterior_predictive["x"][0, 0]
    expected = compute_log_probabilities(model, idata, replicate.values)
    for table in replicate, replicate.values, replicate.to_pandas(), replicate > 0:
        np.testing.assert_allclose(model.score(idata, table), expected)
    expected = compute_log_probabilities(model, idata, 2 * CELLS - 1)
    for table in idata.observed_data["x"], np.where(CELLS, high_value, low_value):
        np.testing.assert_allclose(model.score(idata, table), expected)


def test_raw_cells_that_resemble_spins_are_thresholded():
    row = np.array([[-1, 1, 1, -1]])
    signed_model = fb.IsingModel(np.random.default_rng(0).integers(-3, 4, size=(30, 4)), threshold=2)
    for model, table in (
        (signed_model, row),
        (signed_model.rebuilt(), row),
        (fb.IsingModel(1 + 4 * CELLS, threshold=3), row**2),
    ):
        idata = make_idata(model)
        np.testing.assert_allclose(
            model.score(idata, table), compute_log_probabilities(model, idata, -(row**2))
        )


@pytest.mark.parametrize("states", [[0, 1], [1, -1], [1, 2, 3], [2, 0, 1], ["b", "a"]])
def test_mrf_results_use_state_labels(states):
    indices = np.random.default_rng(0).integers(len(states), size=(20, 4))
    table = pd.DataFrame(np.array(states)[indices]).mask(np.eye(20, 4, dtype=bool))
    model = fb.MRFModel(table, [(0, 1), (1, 2), (2, 3)], states=states)
    idata = model.predict(make_idata(model), random_seed=1)
    replicate = idata.posterior_predictive["x"][0, 0].values
    outcomes = next(model.distributions(idata)).alphabet[np.vectorize(states.index)(replicate)]
    np.testing.assert_allclose(
        model.score(idata, replicate), compute_log_probabilities(model, idata, outcomes)
    )
    np.testing.assert_array_equal(idata.observed_data["x"][4:], np.array(states)[indices[4:]])
    np.testing.assert_allclose(model.score(idata, idata.observed_data["x"]), model.score(idata))


@pytest.mark.parametrize("name", ROW_PARAMETERS)
@pytest.mark.parametrize("is_shared", [False, True])
def test_row_distribution_reports_spins_and_nan(name, is_shared):
    missing_mask = np.eye(30, 4, dtype=bool)
    with pm.Model():
        cells = np.where(missing_mask, -9 if is_shared else np.nan, CELLS)
        getattr(fb, name)(
            "x", *ROW_PARAMETERS[name], observed=pm.Data("cells", cells) if is_shared else cells
        )
        idata = pm.sample_prior_predictive(3, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"})
    np.testing.assert_array_equal(idata.observed_data["x"], np.where(missing_mask, np.nan, 2 * CELLS - 1))
    assert set(np.unique(idata.prior_predictive["x"])) == {-1, 1}


@pytest.mark.parametrize("labels", [pd.RangeIndex(4), pd.RangeIndex(1, 5), [7, 3, 5, 1], [3, 2, 1, 0]])
@pytest.mark.parametrize(
    "make_model",
    [
        fb.IsingModel,
        TABLE_MODEL_FACTORIES["rbm"],
        lambda table: fb.MRFModel(table, 1 - np.eye(4), fields="site"),
        lambda table: fb.ExponentialFamilyModel(lambda x: [x[0], x[1] * x[2]], table),
    ],
)
def test_integer_columns_match_by_label(make_model, labels):
    table = pd.DataFrame(CELLS, columns=labels)
    model = make_model(table)
    idata = make_idata(model)
    for reordered in table.iloc[:, ::-1], table.iloc[:, [2, 0, 3, 1]]:
        np.testing.assert_allclose(model.score(idata, reordered), model.score(idata))
    np.testing.assert_allclose(model.score(idata, CELLS), model.score(idata))


def test_integer_labels_select_columns_and_thresholds():
    model = fb.IsingModel(pd.DataFrame(CELLS * [1, 1, 5, 1]), threshold={2: 3})
    imputed = model.impute(make_idata(model), {2: 4, 3: 0})
    assert imputed.iloc[0, 2:].tolist() == [1, 0] and imputed.iloc[0, :2].between(0, 1, "neither").all()


@pytest.mark.parametrize("labels", [[1, 2, 3, 4], ["1", "2", "3", "4"], [2, 0, 1, 3]])
@pytest.mark.parametrize("make_model", [fb.IsingModel, lambda *data: fb.MRFModel(*data, couplings="edge")])
def test_integer_edge_lists_are_read_as_labels(make_model, labels):
    table = pd.DataFrame(CELLS, columns=labels)
    model = make_model(table, [(1, 2), (2, 3)])
    assert model.coords["edge"] == model.rebuilt().coords["edge"] == ["1 -- 2", "2 -- 3"]
    with pytest.raises(fb.InputError, match="Unknown node"):
        make_model(table, [(1, 5)])


@pytest.mark.parametrize(
    "make_model",
    [
        *TABLE_MODEL_FACTORIES.values(),
        fb.BernoulliModel,
        fb.MultinomialModel,
        lambda table: fb.MRFModel(table, [(0, 1)]),
        lambda table: fb.IsingRows("x", *ROW_PARAMETERS["IsingRows"], observed=table),
    ],
)
def test_checkbox_table_error_suggests_fillna(make_model):
    with pm.Model(), pytest.raises(fb.InputError, match=r"checkbox.*fillna\(0\)"):
        make_model(pd.DataFrame(CELLS).replace(0, np.nan))


def test_checkbox_warning_names_column():
    with pytest.warns(fb.Notice, match=r"'x2' hold only 1 or blank"):
        fb.IsingModel(pd.DataFrame(CELLS).replace({2: {0: np.nan}}))


@pytest.mark.parametrize("missing_code", [9, 99, -9, -99, -999])
def test_message_names_missing_value_code(missing_code):
    cells = np.where(np.eye(30, 4), missing_code, CELLS)
    message = rf"If {missing_code} marks a missing value, replace it with NaN"
    for make_model in (
        fb.IsingModel,
        fb.BernoulliModel,
        lambda table: fb.ExponentialFamilyModel(np.sum, table),
    ):
        with pytest.raises(fb.InputError, match=message):
            make_model(cells)
    for make_model in fb.MultinomialModel, lambda table: fb.MRFModel(table, [(0, 1)]):
        with pytest.warns(fb.Notice, match=message):
            make_model(cells)


def test_nine_on_rating_scale_is_not_missing_code():
    with pytest.raises(fb.InputError, match="Give a threshold"):
        fb.IsingModel(np.arange(40).reshape(10, 4) // 4)


@pytest.mark.parametrize("code", [99, -99, -9, 998])
def test_missing_code_in_thresholded_scale_is_rejected(code):
    with pytest.raises(fb.InputError, match=f"If {code} marks a missing value"):
        fb.IsingModel(pd.DataFrame({"a": [1, 2, 5, 7, code], "b": [1, 2, 3, 4, 5]}), threshold=3)


def test_nine_beside_short_scale_gets_notice_and_large_counts_fit():
    with pytest.warns(fb.Notice, match="If 9 marks a missing value"):
        fb.IsingModel(pd.DataFrame({"a": [1, 2, 2, 9], "b": [1, 2, 1, 2]}), threshold=2)
    model = fb.IsingModel(pd.DataFrame({"a": [0, 3, 40, 99], "b": [1, 2, 1, 2]}), threshold=2)
    assert model.observed[:, 0].tolist() == [-1, 1, 1, 1]
