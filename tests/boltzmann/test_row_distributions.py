import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import foes_bayes as fb
from foes_bayes._backend.kernel_ops import KernelOp
from foes_bayes.boltzmann.distributions.deep import BipartiteLayout
from foes_bayes.boltzmann.exact import dbm, dbn, rbm
from tests.boltzmann.cases import (
    MACHINE_CASES,
    compute_conditionals,
    create_incomplete_rows,
    create_machine,
    enumerate_patterns,
)

FAMILY = create_machine(fb.RBM, (4, 2))
ROWS = create_incomplete_rows(40, 4)
TABLE = np.where(ROWS == 0, np.nan, ROWS > 0)
EXPECTED_LOG_PROBABILITIES = compute_conditionals(FAMILY, ROWS)[1]


def build_custom_model(observed=TABLE):
    with pm.Model() as model:
        scale = pm.Normal("scale", 1, 0.3)
        observed = observed() if callable(observed) else observed
        fb.RBMRows("x", FAMILY.visible_bias, FAMILY.hidden_bias, scale * FAMILY.weights, observed=observed)
    return model


def evaluate_output(output, model, scale):
    return pytensor.function(model.value_vars, output, mode="FAST_COMPILE")(scale)


@pytest.mark.parametrize("scale", [0.7, 150])
@pytest.mark.parametrize(("kind", "layers"), MACHINE_CASES[2:])
def test_deep_likelihoods_equal_brute_force_and_gradients_equal_differences(kind, layers, scale):
    family = create_machine(kind, layers, scale)
    rows = create_incomplete_rows(30, layers[0])
    counts = np.arange(30.0) / 30
    kernels, layout = (
        (dbm, BipartiteLayout.from_layer_sizes(layers)) if kind is fb.DBM else (dbn, [np.array(layers)])
    )
    flat_parameters = [
        family.biases[0],
        np.concatenate(family.biases[1:]),
        np.concatenate(family.weights, axis=None),
    ]
    expected = compute_conditionals(family, rows)[1]
    np.testing.assert_allclose(
        kernels.compute_row_log_probabilities(*flat_parameters, *layout, rows), expected, rtol=0, atol=1e-10
    )
    log_likelihood, *gradients = kernels.compute_log_likelihood(*flat_parameters, *layout, rows, counts)
    assert log_likelihood[0] == pytest.approx(counts @ expected, abs=1e-9)
    for block, gradient in zip(flat_parameters, gradients, strict=True):
        for k in range(len(block)):
            perturbed_values = []
            for step in 1e-4, -2e-4:
                block[k] += step
                perturbed_values.append(
                    counts @ kernels.compute_row_log_probabilities(*flat_parameters, *layout, rows)
                )
            block[k] += 1e-4
            assert gradient[k] == pytest.approx((perturbed_values[0] - perturbed_values[1]) / 2e-4, abs=1e-6)


@pytest.mark.parametrize(("kind", "distribution"), [(fb.DBM, "DBMRows"), (fb.DBN, "DBNRows")])
def test_deep_distribution_draws_match_logp(kind, distribution):
    family = create_machine(kind, (3, 2, 2, 2))
    variable = getattr(fb, distribution).dist(
        family.biases[0], family.biases[1:], family.weights, size=20_000
    )
    probabilities = np.exp(pm.logp(variable, enumerate_patterns(3)).eval(mode="FAST_COMPILE"))
    np.testing.assert_allclose(
        np.log(probabilities), compute_conditionals(family, enumerate_patterns(3))[1], atol=1e-10
    )
    frequencies = (
        np.bincount((pm.draw(variable, random_seed=1, mode="FAST_COMPILE") > 0) @ [4, 2, 1]) / 20_000
    )
    assert (np.abs(frequencies - probabilities) < 4 * np.sqrt(probabilities / 20_000)).all()


@pytest.mark.parametrize(
    ("observed", "kernel"),
    [
        (TABLE, rbm.compute_prepared_log_likelihood),
        (lambda: pm.Data("rows", np.where(ROWS == 0, -9, ROWS > 0)), rbm.compute_log_likelihood),
    ],
)
def test_logp_uses_one_kernel_call_without_imputation(observed, kernel):
    model = build_custom_model(observed)
    assert [variable.name for variable in model.free_RVs] == ["scale"]
    np.testing.assert_allclose(
        evaluate_output(model.logp(model["x"], sum=False)[0], model, 1.0),
        EXPECTED_LOG_PROBABILITIES,
        atol=1e-10,
    )
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    operations = [node.op for node in function.maker.fgraph.apply_nodes]
    assert [op.kernel for op in operations if isinstance(op, KernelOp)] == [kernel]
    assert not any(hasattr(op, "likelihood") for op in operations)


def test_weighted_row_gradient_matches_finite_difference():
    model = build_custom_model()
    weighted_log_likelihood = (pt.arange(40) * model.logp(model["x"], sum=False)[0]).sum()
    difference = (
        evaluate_output(weighted_log_likelihood, model, 1 + 1e-5)
        - evaluate_output(weighted_log_likelihood, model, 1 - 1e-5)
    ) / 2e-5
    assert evaluate_output(
        pt.grad(weighted_log_likelihood, model.value_vars[0]), model, 1.0
    ) == pytest.approx(difference, rel=1e-6)


def test_codings_agree_and_invalid_values_have_zero_probability():
    variable = pickle.loads(pickle.dumps(fb.RBMRows.dist(*FAMILY.parameters.values())))
    log_probabilities = [
        pm.logp(variable, row).eval(mode="FAST_COMPILE")
        for row in ([1, 0, 0, 1], [1, -1, -1, 1], [1, 2, 0, 1])
    ]
    assert (
        log_probabilities[0]
        == log_probabilities[1]
        == pytest.approx(compute_conditionals(FAMILY, np.array([[1, -1, -1, 1]]))[1][0])
    )
    assert log_probabilities[2] == -np.inf
    with pytest.raises(fb.InputError, match="4 columns"):
        pm.logp(variable, [1, 0, 1])
    with pytest.raises(fb.InputError, match="must have shape"):
        fb.RBMRows.dist(np.zeros(4), np.zeros(2), np.zeros((2, 4)))
    with pytest.raises(fb.LimitError, match="fewer hidden units"):
        fb.RBMRows.dist(np.zeros(50), np.zeros(50), np.zeros((50, 50)))


@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_rbm_rows_supports_pymc_sampling_loo_and_prediction():
    with build_custom_model():
        idata = pm.sample(
            200, tune=100, chains=2, cores=1, nuts_sampler="pymc", random_seed=1, progressbar=False
        )
        pm.compute_log_likelihood(idata, progressbar=False)
        replicates = pm.sample_posterior_predictive(
            idata, random_seed=1, progressbar=False
        ).posterior_predictive
    first_draw_rbm = FAMILY.with_parameters(weights=float(idata.posterior["scale"][0, 0]) * FAMILY.weights)
    np.testing.assert_allclose(
        idata.log_likelihood["x"][0, 0], compute_conditionals(first_draw_rbm, ROWS)[1], atol=1e-10
    )
    assert az.loo(idata).n_data_points == 40
    assert replicates["x"].shape == (2, 200, 40, 4)
    assert len(np.unique(replicates["x"].values.reshape(400, -1), axis=0)) == 400
