"""The damped Newton method, with lower bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core import parallel
from ...core.arrays import Array

_MAX_BACKTRACKS = 40  # reduces the step by a factor of 1e12
_RELATIVE_TOLERANCE = 5e-14  # a smaller relative gain is lost in the rounding error of the objective


@dataclass(frozen=True)
class Derivatives:
    """The objective at a point, its gradient, and a positive definite approximation of its negative Hessian.

    A caller that cannot compute the objective gives a constant ``value``, so every feasible step is accepted.
    """

    value: float
    gradient: Array
    information: Array


@dataclass(frozen=True)
class NewtonResult[D: Derivatives]:
    """The last accepted point, and the derivatives there.

    If ``converged``, ``step`` is the remaining Newton step, which has not been applied. Otherwise it is the last
    step applied, or zero if no step was accepted from ``point``.
    """

    point: Array
    derivatives: D
    step: Array
    converged: bool


def maximize_newton[D: Derivatives](
    evaluate: Callable[[Array], D | None],
    initial_point: Array,
    limit_step: Callable[[Array, Array, D], Array],
    *,
    tolerance: float,
    max_iterations: int,
    lower: Array | float = -np.inf,
    solve: Callable[[Array, Array], Array] = np.linalg.solve,
) -> NewtonResult[D]:
    """Maximize a function by Newton steps, each halved until it is feasible and does not decrease the value.

    Parameters
    ----------
    evaluate
        Returns the derivatives at a point, or None if the point is infeasible.
    initial_point
        A feasible point.
    limit_step
        ``limit_step(point, step, derivatives)`` shortens a step to where the quadratic model is trusted.
    tolerance
        The iteration has converged when the gain that the quadratic model predicts is below this.
    max_iterations
        The maximum number of steps.
    lower
        Lower bounds. A coordinate at its bound is held there while its gradient points outward.
    solve
        ``solve(information, gradient)`` returns the Newton step. Replace it if the information can be singular.

    Returns
    -------
    NewtonResult

    References
    ----------
    Boyd and Vandenberghe (2004), Convex Optimization, section 9.5. Bertsekas (1982), Projected Newton methods for
    optimization problems with simple constraints.
    """
    point, step = initial_point.copy(), np.zeros(len(initial_point))
    if (current_derivatives := evaluate(point)) is None:
        raise ValueError(f"initial_point={initial_point} is infeasible.")
    for _ in range(max_iterations):
        parallel.check_cancelled()
        free_mask = (point > lower) | (current_derivatives.gradient > 0)
        step = np.zeros(len(point))
        step[free_mask] = solve(
            current_derivatives.information[free_mask][:, free_mask], current_derivatives.gradient[free_mask]
        )
        if step @ current_derivatives.gradient / 2 < max(
            tolerance, _RELATIVE_TOLERANCE * abs(current_derivatives.value)
        ):
            return NewtonResult(point, current_derivatives, step, converged=True)
        step = limit_step(point, step, current_derivatives)
        for _ in range(_MAX_BACKTRACKS if step.any() else 0):
            trial_point = np.maximum(point + step, lower)
            if (
                trial_derivatives := evaluate(trial_point)
            ) is not None and trial_derivatives.value >= current_derivatives.value:
                point, current_derivatives = trial_point, trial_derivatives
                break
            step = step / 2
        else:
            return NewtonResult(point, current_derivatives, np.zeros(len(point)), converged=False)
    return NewtonResult(point, current_derivatives, step, converged=False)
