"""Delta_N, the largest log-ratio of probabilities across a change of one variable."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.optimization.maximization import MaximizationState, TimeBudget, run_solvers
from ..algorithms.optimization.maximizers import create_flip_maximizer
from ..core import parallel
from ..core.arrays import Array
from ..core.errors import InputError
from ..core.progress import enable_progress
from ..core.quantity import Quantity
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .parameter_draws import ParameterDraws


def flip_sensitivity(
    distribution: Family, time_budget: float | None = None, *, progressbar: bool = False
) -> Quantity:
    """Return Delta_N: exactly where that is feasible, and otherwise as a proved interval.

    Parameters
    ----------
    distribution
        Any distribution.
    time_budget, progressbar
        As for `lrep`.

    Returns
    -------
    Quantity
        ``value`` equals ``lower``, and is attained by ``pair``: two outcomes, the likelier first, that differ
        at ``site`` alone. For a graph model, ``dyad`` names the two nodes.
    """
    with enable_progress(progressbar):
        return bound_flip_sensitivity(distribution, TimeBudget.from_seconds(time_budget))


def bound_flip_sensitivity(distribution: Family, budget: TimeBudget) -> Quantity:
    """Return `flip_sensitivity` within ``budget``."""
    if replicates := check_family(distribution).split_replicates():
        component_result = bound_flip_sensitivity(replicates[0], budget)
        pair = np.tile(component_result.pair[0], (2, replicates[1]))
        pair[1, component_result.site] = np.asarray(component_result.pair[1])[component_result.site]
        return replace(component_result, details={"pair": pair, "site": component_result.site})
    maximization = _maximize_flip(distribution, budget)
    return Quantity(
        maximization.value,
        *maximization.interval,
        maximization.bound_method,
        details=decode_flip(distribution, maximization.witness),
    )


@hook("extremes")
def decode_flip(family: Family, witness: Any) -> dict[str, Any]:
    """Return the details of `flip_sensitivity` for a maximizer's witness."""
    states, site, state = witness
    pair = np.stack([states, states])
    pair[1, site] = state
    return {"pair": family.decode(pair), "site": int(site)}


def _maximize_flip(distribution: Family, budget: TimeBudget) -> MaximizationState:
    if replicates := distribution.split_replicates():
        return _maximize_flip(replicates[0], budget)
    if distribution.log_n_outcomes == 0:
        raise InputError(f"{distribution!r} has one outcome only, so no site can change.")
    maximization = create_flip_maximizer(distribution, budget.seconds)
    run_solvers([maximization], budget)
    return maximization


def flip_sensitivity_of_draws(
    distribution: Family, parameters: Mapping[str, ArrayLike], seconds: float = 1.0
) -> tuple[Array, Array]:
    """Return proved lower and upper bounds on Delta_N for each draw. Arguments are those of `lrep_of_draws`."""
    draws = ParameterDraws(check_family(distribution), parameters)
    lower, upper = bound_draw_flips(distribution, draws, seconds).T
    return lower, upper


@hook("extremes")
def bound_draw_flips(family: Family, draws: ParameterDraws, seconds: float) -> Array:
    """Return bounds on Delta_N, of shape (draws, 2). ``seconds`` is the nominal time budget for all draws."""
    seconds_per_draw = seconds / len(draws)
    tasks = [(*task, seconds_per_draw) for task in draws.split_into_tasks(seconds_per_draw + 1e-3)]
    return np.concatenate(parallel.run_tasks(_bound_each_draw, tasks, "Bounding each draw"))


def _bound_each_draw(draws: ParameterDraws, seconds: float) -> Array:
    intervals = []
    for k in range(len(draws)):
        parallel.check_cancelled()
        intervals.append(_maximize_flip(draws.create_distribution(k), TimeBudget(seconds)).interval)
    return np.array(intervals)
