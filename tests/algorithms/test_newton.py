"""The damped Newton maximizer, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize

from foes_bayes.algorithms.optimization.newton import Derivatives, maximize_newton


def run_newton(
    compute_derivatives, initial_point, limit_step=lambda point, step, derivatives: step, **options
):
    options = {"tolerance": 1e-14, "max_iterations": 100} | options
    return maximize_newton(compute_derivatives, np.array(initial_point, dtype=float), limit_step, **options)


def test_backtracking_converges_where_full_steps_diverge():
    def compute_derivatives(x):  # a full step maps x to -x**3
        norm = np.sqrt(1 + x @ x)
        return Derivatives(-norm, -x / norm, np.array([[norm**-3]]))

    result = run_newton(compute_derivatives, [5])
    assert result.converged and result.point == pytest.approx(0, abs=1e-6)


def test_infeasible_steps_are_halved():
    def compute_derivatives(x):  # log(x) - x, without its value
        return Derivatives(0.0, 1 / x - 1, np.diag(x**-2)) if x[0] > 0 else None

    assert run_newton(compute_derivatives, [30]).point == pytest.approx(1)
    with pytest.raises(ValueError, match="initial_point"):
        run_newton(compute_derivatives, [-1])


@pytest.mark.parametrize("seed", range(5))
def test_lower_bounds_match_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    matrix, response = rng.normal(size=(20, 6)), rng.normal(size=20)

    def compute_derivatives(x):
        residuals = response - matrix @ x
        return Derivatives(-residuals @ residuals / 2, matrix.T @ residuals, matrix.T @ matrix)

    expected = optimize.nnls(matrix, response)[0]
    assert (expected == 0).any()
    assert run_newton(compute_derivatives, np.ones(6), lower=0.0).point == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("max_step", "expected"), [(0.5, 2.0), (0.0, 0.0)])
def test_unbounded_objective_does_not_converge(max_step, expected):
    result = run_newton(
        lambda x: Derivatives(x[0], np.ones(1), np.eye(1)),
        [0],
        lambda point, step, derivatives: np.minimum(step, max_step),
        max_iterations=4,
    )
    assert not result.converged and result.point == expected and result.step == max_step
