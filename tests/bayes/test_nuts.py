import pickle

import numpy as np
import pymc as pm
import pytest

import foes_bayes as fb
from foes_bayes._backend.nutpie_adapter import get_log_density_address
from foes_bayes.bayes.affine_transform import AffineTransform
from foes_bayes.bayes.nuts import NutsSampler, sample_density

COVARIANCE = np.array([[4.0, 1.8], [1.8, 1.0]])


@pytest.mark.parametrize("covariance_factor", [np.array([2.0, 0.5]), np.array([[1.0, 0.7], [-0.2, 0.5]])])
@pytest.mark.parametrize("is_native", [True, False])
def test_transformed_draws_match_density(covariance_factor, is_native):
    with pm.Model() as model:
        x = pm.Flat("x", shape=2) - np.array([3.0, -1.0])
        pm.Potential("normal", -(x[:, None] * np.linalg.inv(COVARIANCE) * x).sum() / 2)
    density, transform = NutsSampler(model).density, AffineTransform(np.array([1.0, 2.0]), covariance_factor)
    target_density = density if is_native else lambda position: density(position)
    u, _ = sample_density(target_density, [np.zeros(2)] * 2, [1, 2], 2000, 300, transforms=[transform] * 2)
    assert get_log_density_address(density.numba_function)
    whitened_draws = np.linalg.solve(
        np.linalg.cholesky(COVARIANCE), (transform.compute_positions(np.vstack(u)) - [3, -1]).T
    )
    standard_error = 1 / np.sqrt(400)  # assumes an ESS of 10% of the draws
    assert np.abs(whitened_draws.mean(axis=1)).max() < 4 * standard_error
    assert np.abs(np.cov(whitened_draws) - np.eye(2)).max() < 4 * np.sqrt(2) * standard_error


@pytest.mark.parametrize("model_class", [fb.DBMModel, fb.DBNModel])
def test_reparameterized_density_equals_pymc_density_times_jacobian(model_class):
    rng = np.random.default_rng(0)
    model = model_class(rng.choice([0, 1, np.nan], (30, 3)), [2, 2, 1])
    nuts, position = model._nuts, rng.normal(size=model._nuts.dimension)

    def get_point(position):
        values = nuts.compute_variables(position)
        return {
            variable.name: values[name] if variable.name == name else position[nuts.slices[name]][0]
            for name, variable in zip(nuts.shapes, model.pymc_model.value_vars, strict=True)
        }

    def transform_position(position):
        return np.concatenate(list(get_point(position).values()), axis=None)

    steps = 1e-5 * np.eye(nuts.dimension)
    jacobian = (
        np.array(
            [transform_position(position + step) - transform_position(position - step) for step in steps]
        )
        / 2e-5
    )
    log_determinant = np.linalg.slogdet(jacobian)[1]
    assert abs(log_determinant) > 0.1
    log_density, gradient = nuts.compute_log_density(position)
    logp = model.pymc_model.compile_logp(mode="FAST_COMPILE")(get_point(position))
    assert log_density == pytest.approx(logp + log_determinant)
    differences = [
        nuts.compute_log_density(position + step)[0] - nuts.compute_log_density(position - step)[0]
        for step in steps
    ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, atol=1e-6)


def test_unpickled_density_references_copied_data():
    model = fb.RBMModel(np.random.default_rng(0).choice([0, 1, np.nan], (30, 3)), 2, prior=fb.StablePrior())
    density, position = model._nuts.density, np.linspace(-1, 1, model.n_parameters)
    unpickled_density = pickle.loads(pickle.dumps(density))
    assert unpickled_density(position)[0] == density(position)[0]
    assert not np.array_equal(unpickled_density.address_table, density.address_table)


def test_unpickled_model_gives_identical_draws():
    model = fb.IsingModel(np.random.default_rng(0).choice([0, 1], (30, 3)))
    settings = {"draws": 10, "tune": 20, "chains": 1, "random_seed": 1, "progressbar": False}
    with pytest.warns(fb.Notice):
        expected = model.fit(**settings)
        assert pickle.loads(pickle.dumps(model)).fit(**settings).posterior.equals(expected.posterior)
