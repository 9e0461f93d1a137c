"""LREP, the log of the ratio of a distribution's highest probability to its lowest."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.optimization.maximization import MaximizationState, TimeBudget, run_solvers
from ..algorithms.optimization.maximizers import create_maximizers
from ..core import parallel
from ..core.arrays import Array
from ..core.progress import enable_progress
from ..core.quantity import Quantity
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .parameter_draws import ParameterDraws

type DrawSolver = Callable[[ParameterDraws, int], tuple[MaximizationState, MaximizationState] | None]


def lrep(distribution: Family, time_budget: float | None = None, *, progressbar: bool = False) -> Quantity:
    """Return log(max P / min P): exactly where that is feasible, and otherwise as a proved interval.

    Parameters
    ----------
    distribution
        Any distribution. Divide the result by ``distribution.n_sites`` for LREP/N.
    time_budget
        Seconds to spend on narrowing the interval. By default a fixed effort of about two seconds is spent, so
        that the result is the same on every call. The first bounds are computed whatever the budget.
    progressbar
        Whether to show the progress of a long call.

    Returns
    -------
    Quantity
        ``lower`` and ``upper`` are proved, and ``upper`` is infinite where nothing is. ``value`` equals ``lower``,
        and is attained by the outcomes ``mode`` and ``anti_mode``. ``highest`` and ``lowest`` bound the two
        extreme log weights. For a graph model, ``mode_graph`` and ``anti_mode_graph`` also give the ``name``,
        ``statistics`` and ``ties()`` of those outcomes.

    Examples
    --------
    >>> import foes_bayes as fb
    >>> fb.lrep(fb.Ising([0.5, 0.0], [[0, 1], [1, 0]])).value
    3.0
    """
    with enable_progress(progressbar):
        return bound_lrep(distribution, TimeBudget.from_seconds(time_budget))


def bound_lrep(distribution: Family, budget: TimeBudget) -> Quantity:
    """Return `lrep` within ``budget``."""
    maximum, negated_minimum = find_extremes(check_family(distribution), budget)
    (max_lower, max_upper), (negated_min_lower, negated_min_upper) = (
        maximum.interval,
        negated_minimum.interval,
    )
    lrep_lower = np.inf if negated_min_lower == np.inf else max(0.0, max_lower + negated_min_lower)
    details: dict[str, Any] = {
        "highest": Quantity(max_lower, max_lower, max_upper, maximum.bound_method),
        "lowest": Quantity(
            0.0 - negated_min_lower,
            0.0 - negated_min_upper,
            0.0 - negated_min_lower,
            negated_minimum.bound_method,
        ),
    }
    for name, maximization in ("mode", maximum), ("anti_mode", negated_minimum):
        details |= decode_extreme(distribution, name, maximization.witness)
    method = (
        maximum.bound_method
        if maximum.bound_method == negated_minimum.bound_method
        else f"mode: {maximum.bound_method}; anti-mode: {negated_minimum.bound_method}"
    )
    return Quantity(
        lrep_lower, lrep_lower, max(lrep_lower, max_upper + negated_min_upper), method, details=details
    )


@hook("extremes")
def decode_extreme(family: Family, name: str, witness: Any) -> dict[str, Any]:
    """Return the details of `lrep` for a maximizer's witness. ``name`` is "mode" or "anti_mode"."""
    return {name: family.decode(witness)}


def find_extremes(distribution: Family, budget: TimeBudget) -> tuple[MaximizationState, MaximizationState]:
    """Maximize the log weight and its negative within the budget."""
    if replicates := distribution.split_replicates():
        component, copy_count = replicates
        maximum, negated_minimum = find_extremes(component, budget)
        for maximization in maximum, negated_minimum:
            maximization.value, maximization.upper = (copy_count * bound for bound in maximization.interval)
            maximization.witness, maximization.granularity = np.tile(maximization.witness, copy_count), 0.0
        return maximum, negated_minimum
    maximum, negated_minimum = create_maximizers(distribution, budget.seconds)
    run_solvers([maximum, negated_minimum], budget)
    return maximum, negated_minimum


class DrawBounds(NamedTuple):
    """Proved bounds for each draw. The two ends are equal where a value is exact.

    Attributes
    ----------
    highest, lowest
        Shape (draws, 2): lower and upper bounds on the greatest log weight, and on the least.
    modes
        The outcome that attains ``highest[:, 0]`` in each draw: rows of an array, or a list of graphs.
    """

    highest: Array
    lowest: Array
    modes: Any

    @property
    def lower(self) -> Array:
        """The lower bound on LREP."""
        with np.errstate(invalid="ignore"):
            return np.where(
                self.lowest[:, 1] == -np.inf, np.inf, np.maximum(0.0, self.highest[:, 0] - self.lowest[:, 1])
            )

    @property
    def upper(self) -> Array:
        """The upper bound on LREP."""
        return np.maximum(self.lower, self.highest[:, 1] - self.lowest[:, 0])


def lrep_of_draws(
    distribution: Family, parameters: Mapping[str, ArrayLike], seconds: float = 1.0
) -> DrawBounds:
    """Bound LREP at many parameter values, in parallel and reproducibly.

    Parameters
    ----------
    distribution
        Any member of the family.
    parameters
        Blocks named as in its ``parameters``, each with a first axis of draws. Blocks left out keep its values.
    seconds
        The nominal time budget for all draws together, beyond the first bounds of each.
    """
    return bound_draw_lreps(distribution, ParameterDraws(check_family(distribution), parameters), seconds)


@hook("extremes")
def bound_draw_lreps(family: Family, draws: ParameterDraws, seconds: float) -> DrawBounds:
    """Bound the extreme log weights of every draw. ``seconds`` is the nominal time budget for all of them."""
    return bound_draws_separately(draws, seconds)


def bound_draws_separately(
    draws: ParameterDraws, seconds: float, fast_path: DrawSolver | None = None
) -> DrawBounds:
    """Run the maximizers of each draw that ``fast_path(draws, index)`` does not solve."""
    seconds_per_draw = seconds / len(draws)
    tasks = [(*task, seconds_per_draw, fast_path) for task in draws.split_into_tasks(seconds_per_draw + 1e-3)]
    return concatenate_bounds(
        draws.template, parallel.run_tasks(_bound_each_draw, tasks, "Bounding each draw")
    )


def concatenate_bounds(distribution: Family, task_results: list[tuple[Array, Array, Array]]) -> DrawBounds:
    """Concatenate results of `stack_intervals` into the bounds of all draws."""
    max_intervals, negated_min_intervals, states = map(np.concatenate, zip(*task_results, strict=True))
    return DrawBounds(max_intervals, 0.0 - negated_min_intervals[:, ::-1], distribution.decode(states))


def _bound_each_draw(
    draws: ParameterDraws, seconds: float, fast_path: DrawSolver | None
) -> tuple[Array, Array, Array]:
    maximization_pairs = []
    for k in range(len(draws)):
        parallel.check_cancelled()
        maximization_pair = fast_path(draws, k) if fast_path else None
        maximization_pairs.append(
            maximization_pair or find_extremes(draws.create_distribution(k), TimeBudget(seconds))
        )
    return stack_intervals(maximization_pairs)


def stack_intervals(
    maximization_pairs: list[tuple[MaximizationState, MaximizationState]],
) -> tuple[Array, Array, Array]:
    """Return the intervals of the maxima and of the negated minima, and the modes' state numbers."""
    max_intervals, negated_min_intervals = (
        np.array([maximization.interval for maximization in maximizations])
        for maximizations in zip(*maximization_pairs, strict=True)
    )
    return (
        max_intervals,
        negated_min_intervals,
        np.array([maximum.witness for maximum, _ in maximization_pairs]),
    )
