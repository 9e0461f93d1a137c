"""Log Z by annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015).

Pilot runs select the temperatures and their number. The estimate comes from fresh runs on that fixed
schedule, so neither choice biases it or its standard error.
"""

import math
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import AccuracyError, InputError
from ...core.parallel import Seed
from ...core.quantity import Quantity
from ...families.base import Family
from ...families.dispatch import hook
from .paths import AnnealingPath, SitePath

_SEGMENT_COUNT, _PILOT_RUN_COUNT, _RUNS_PER_TASK = 32, 48, 64
_MAX_COST_NS = 3e10  # estimated nanoseconds for the runs in one direction
# Repeats of the forward runs, each with this many times the steps, which halves the standard error or better.
_MAX_REFINEMENTS, _REFINEMENT_FACTOR = 3, 4
_MAX_REFINEMENT_COST_NS = _MAX_COST_NS / 4
_MIN_EFFECTIVE_RUNS, _BURN_IN_SWEEPS = 16, 100


def estimate_log_z_by_annealing(
    family: Family,
    *,
    runs: int = 256,
    steps: int | None = None,
    tolerance: float = 0.03,
    starts: ArrayLike | None = None,
    random_seed: Seed = None,
) -> Quantity:
    """Estimate log Z, with a standard error.

    Parameters
    ----------
    family
        Any family. Boltzmann machines move by block Gibbs, and others one site at a time.
    runs
        Independent runs in each direction.
    steps
        Temperatures per run. By default, enough for ``tolerance``, within a budget of about a minute.
    tolerance
        The standard error to aim for.
    starts
        Outcomes that the family should favour, such as the data it was fitted to. The reverse runs start from
        them, and so can reveal mass that the forward runs miss. By default they start where those end.
    random_seed
        The same seed gives the same result.

    Returns
    -------
    Quantity
        The forward estimate. ``forward`` and ``reverse`` hold both estimates, which err low and high when the
        annealing is too fast. ``steps`` and ``effective_runs`` describe the computation, and ``ends``
        holds the forward runs' last states, resampled by weight, with duplicates adjacent.

    Raises
    ------
    AccuracyError
        If a few runs carry all the weight, or there is evidence of mass that they missed.
    """
    validate_integer("runs", runs, 2 * _MIN_EFFECTIVE_RUNS)
    if not (isinstance(tolerance, Real) and tolerance > 0):
        raise InputError(f"tolerance must be a positive number, not {tolerance!r}.")
    rng = parallel.create_generator(random_seed)
    start_states = None if starts is None else family.encode(starts).reshape(-1, family.n_sites)
    path, reverse_start_states, log_z_lower_bound = get_annealing_path(family, start_states)
    segments = create_schedule(
        path, runs, None if steps is None else validate_integer("steps", steps), tolerance, rng
    )

    log_weights, final_states = _run_annealing(
        path, path.draw_initial_states(runs, rng), segments, rng, "Annealing"
    )
    # The pilot runs miss rare modes, so their schedule can be too short for the tolerance.
    for _ in range(_MAX_REFINEMENTS if steps is None else 0):
        step_count = _REFINEMENT_FACTOR * (segments.shape[1] - 1)
        if (
            not np.isfinite(log_weights).all()  # more steps do not help a run that violated a hard constraint
            or (_create_estimate(0.0, log_weights, "forward").standard_error or 0.0) <= 2 * tolerance
            or step_count * len(segments) * runs * path.sweep_cost_ns > _MAX_REFINEMENT_COST_NS
        ):
            break
        segments = np.linspace(segments[:, 0], segments[:, -1], step_count + 1, axis=1)
        log_weights, final_states = _run_annealing(
            path, path.draw_initial_states(runs, rng), segments, rng, "Annealing"
        )
    final_log_weights = log_weights + path.compute_log_correction(final_states)
    if not np.isfinite(final_log_weights).any():
        raise AccuracyError(
            "No annealing run ended at an outcome of positive weight. Use an exact method or a bound."
        )
    forward_estimate = _create_estimate(path.initial_log_z, final_log_weights, "forward")
    reverse_initial_states = final_states = final_states[
        np.sort(rng.choice(runs, runs, p=special.softmax(log_weights)))
    ]
    if reverse_start_states is not None:
        reverse_initial_states = _run_annealing(
            path,
            reverse_start_states[rng.integers(len(reverse_start_states), size=runs)],
            np.ones((1, _BURN_IN_SWEEPS)),
            rng,
        )[1]
    reverse_log_weights = _run_annealing(
        path, reverse_initial_states, segments[::-1, ::-1], rng, "Annealing in reverse"
    )[0]
    # The reverse runs reach only the base's outcomes of positive weight, and start before the hard constraints.
    finite_weight_fraction = np.isfinite(log_weights).mean()
    feasible_mass_fraction = math.exp(special.logsumexp(final_log_weights) - special.logsumexp(log_weights))
    reverse_estimate = _create_estimate(
        path.initial_log_z + math.log(finite_weight_fraction * feasible_mass_fraction),
        reverse_log_weights,
        "reverse",
    )
    variance = (reverse_estimate.standard_error or 0.0) ** 2 + (
        1 / (finite_weight_fraction * feasible_mass_fraction) - 1
    ) / runs
    reverse_estimate = replace(reverse_estimate, standard_error=math.sqrt(max(variance, 0.0)))

    effective_run_count = float(1 / (special.softmax(final_log_weights) ** 2).sum())
    details = {
        "forward": forward_estimate,
        "reverse": reverse_estimate,
        "steps": segments[:, 1:].size,
        "effective_runs": effective_run_count,
        "ends": final_states,
    }
    standard_error = forward_estimate.standard_error or 0.0
    result = Quantity(
        forward_estimate.value,
        method="annealed importance sampling",
        standard_error=standard_error,
        details=details,
    )
    if effective_run_count < _MIN_EFFECTIVE_RUNS:
        failure_reason = f"{effective_run_count:.0f} of {runs} runs carry the weight"
    elif reverse_estimate.value - forward_estimate.value > 0.05 + 4 * math.hypot(
        standard_error, reverse_estimate.standard_error or 0.0
    ):
        failure_reason = f"the reverse runs give {reverse_estimate.value:.6g}"
    elif (
        log_z_lower_bound > forward_estimate.value + 1e-6 * abs(log_z_lower_bound) + 0.05 + 4 * standard_error
    ):
        failure_reason = f"a single outcome has log weight {log_z_lower_bound:.6g}"
    else:
        return result
    raise AccuracyError(
        f"Annealing over {details['steps']:,} temperatures gives log Z = {forward_estimate.value:.6g}, but "
        f"{failure_reason}, so that estimate is unreliable. Raise steps, or use an exact method or a bound.",
        result,
    )


def create_schedule(
    path: AnnealingPath, run_count: int, steps: int | None, tolerance: float, rng: np.random.Generator
) -> Array:
    """Return rows of betas, such that each row adds about the same variance to the log weights."""
    max_segment_length = max(_MAX_COST_NS / (run_count * path.sweep_cost_ns), 256) if steps is None else steps
    max_segment_length = math.ceil(max_segment_length / _SEGMENT_COUNT)
    target_variance = min(math.log1p(run_count * tolerance**2), 1.0)
    knots, segment_length = np.linspace(0, 1, _SEGMENT_COUNT + 1) ** 2, 1
    for attempt in range(20):
        segments = np.linspace(knots[:-1], knots[1:], segment_length + 1, axis=1)
        log_ratios = path.anneal(path.draw_initial_states(_PILOT_RUN_COUNT, rng), segments, rng)[0]
        log_ratios = log_ratios[:, np.isfinite(log_ratios).all(axis=0)]
        if log_ratios.shape[1] < 2 or not log_ratios.std(axis=1).any():
            segment_length = min(max_segment_length, 32)
            break
        log_ratio_std = log_ratios.std(axis=1)
        cumulative_distance = np.append(0, np.cumsum(log_ratio_std + 0.1 * log_ratio_std.mean()))
        knots = np.interp(
            np.linspace(0, cumulative_distance[-1], _SEGMENT_COUNT + 1), cumulative_distance, knots
        )
        # The variance falls as 1 / length once the chains stay near equilibrium, which a short pilot cannot show.
        required_length = (
            max_segment_length
            if steps
            else min(
                math.ceil(segment_length * log_ratios.sum(axis=0).var() / target_variance), max_segment_length
            )
        )
        if attempt >= 2 and required_length <= 6 * segment_length:
            segment_length = max(required_length, min(max_segment_length, 8))
            break
        segment_length = max(min(4 * segment_length, math.ceil(required_length / 4)), segment_length)
    return np.linspace(knots[:-1], knots[1:], segment_length + 1, axis=1)


@hook("log_z")
def get_annealing_path(family: Family, starts: Array | None) -> tuple[AnnealingPath, Array | None, float]:
    """Return a path to the family, ``starts`` as the path's states, and a lower bound on log Z.

    ``starts`` holds rows of state numbers.
    """
    return SitePath(family), starts, probe_max_log_weight(family, starts)


def probe_max_log_weight(family: Family, starts: Array | None) -> float:
    """Return the maximum log weight of the all-lowest outcome, the all-highest one and the first ``starts``."""
    corner_states = np.outer([0, 1], family.cardinalities - 1)
    probe_states = corner_states if starts is None else np.vstack([corner_states, starts[:1000]])
    return float(family.log_weight(family.decode(probe_states)).max())


def _run_annealing(
    path: AnnealingPath, states: Array, segments: Array, rng: np.random.Generator, label: str = ""
) -> tuple[Array, Array]:
    state_batches = np.array_split(states, math.ceil(len(states) / _RUNS_PER_TASK))
    tasks = [
        (state_batch, segments, task_rng)
        for state_batch, task_rng in zip(state_batches, rng.spawn(len(state_batches)), strict=True)
    ]
    log_ratios, final_states = zip(*parallel.run_tasks(path.anneal, tasks, label), strict=True)
    return np.hstack(log_ratios).sum(axis=0), np.vstack(final_states)


def _create_estimate(initial_log_z: float, log_weights: Array, direction: str) -> Quantity:
    log_weights = log_weights if direction == "forward" else log_weights[np.isfinite(log_weights)]
    run_count = len(log_weights)
    log_mean = special.logsumexp(log_weights) - math.log(max(run_count, 1))
    standard_error = (
        np.exp(log_weights - log_mean).std(ddof=1) / math.sqrt(run_count) if run_count > 1 else math.inf
    )
    log_z = initial_log_z + (log_mean if direction == "forward" else -log_mean)
    return Quantity(float(log_z), method=f"{direction} annealing", standard_error=float(standard_error))
