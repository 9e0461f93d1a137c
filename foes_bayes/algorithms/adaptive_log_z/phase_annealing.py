"""The log mass of one phase, estimated along a linear path from a distribution with a known normaliser.

Steps that overlap are combined by MBAR (Shirts and Chodera, 2008). Where those would be too expensive, fewer
steps are combined by thermodynamic integration (path sampling; Gelman and Meng, 1998), with the corrected
trapezoid rule of Friel, Hurn and Wyse (2014).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from .reweighting import MBARDensityOfStates
from .simulation import SAMPLES_PER_DRAW, PhaseCell, SimulationRun, UpdateBudget, simulate_run
from .simulator import ExponentialFamilySimulator, ReferenceDistribution

#: Two passes in each direction: opposite directions reveal hysteresis, and passes run in parallel.
_PASS_COUNT = 4
#: Shorter runs would spend too much of their cost on burn-in.
_MIN_SAMPLES_PER_STEP = 16
#: Bounds the discretization error when few draws are requested.
_MIN_QUADRATURE_STEPS = 12
#: Above this cost, quadrature on fewer steps replaces MBAR, trading discretization error for time.
_MAX_MBAR_PATH_UPDATES = 3e8

#: Added to one step per standard deviation, so that neighbouring steps overlap on a short path too.
_EXTRA_STEPS = 4
#: Quadrature adds discretization error, so it must reduce the step count by this factor.
_MIN_INTEGRATION_SAVING = 2
#: With fewer samples in the cell, a step cannot estimate the cell's moments.
_MIN_CELL_VISITS = 4
#: A lower occupancy would make the log probability of the cell too noisy.
_MIN_ENTRY_VISIT_FRACTION = 0.1
#: The cell indicator may mix more slowly than the statistics that set the thinning.
_OCCUPANCY_VARIANCE_INFLATION = 2
#: Squared disagreement up to this many variances counts as noise; only the excess is added.
_HYSTERESIS_THRESHOLD = 3
#: Chains mix fastest at the independent reference, which needs only this fraction of the thinning.
_REFERENCE_THINNING_FRACTION = 0.2
#: The complement of that fraction, so that the target gets the full thinning.
_THINNING_SLOPE = 0.8
#: Above this occupancy an exit is treated as transient, and the chain restarts inside the cell.
_MIN_RESET_OCCUPANCY = 0.25
#: More segments stabilize the variance estimate, but shorter ones are more correlated.
_MAX_RUN_SPLITS = 3
#: A path with more steps has enough runs without splitting.
_MAX_SPLIT_STEP_COUNT = 20
#: Influences are residuals about a fit to the same runs, so they understate the variance.
_MBAR_VARIANCE_INFLATION = 1.5
#: Allows for autocorrelation beyond the nominal value, which is not measured along the path.
_QUADRATURE_VARIANCE_INFLATION = 1.5


class LogMassEstimate(NamedTuple):
    """A log mass, its variance (infinite if the path does not enter the phase) and the number of draws used."""

    log_mass: float
    variance: float
    draw_count: float


class AnnealingPath(NamedTuple):
    """The linear path from ``reference`` to ``eta``, where ``state`` lies in ``cell``.

    ``length`` is the approximate distance between the endpoints, in standard deviations. ``thinning`` and
    ``updates_per_draw`` are those at ``eta``.
    """

    simulator: ExponentialFamilySimulator
    cell: PhaseCell
    reference: ReferenceDistribution
    eta: Array
    state: Any
    length: float
    thinning: int
    updates_per_draw: float

    def estimate_log_mass(
        self, draw_count: float, budget: UpdateBudget, rng: np.random.Generator
    ) -> LogMassEstimate:
        """Anneal in both directions. Disagreement between them beyond sampling noise is added to the variance."""
        step_count = math.ceil(self.length) + _EXTRA_STEPS
        draws_per_step = _PASS_COUNT * _MIN_SAMPLES_PER_STEP / SAMPLES_PER_DRAW
        quadrature_step_count = max(math.ceil(draw_count / draws_per_step), _MIN_QUADRATURE_STEPS)
        estimate_difference = _estimate_difference_by_mbar
        if (
            step_count * draws_per_step * self.updates_per_draw > _MAX_MBAR_PATH_UPDATES
            and step_count > _MIN_INTEGRATION_SAVING * quadrature_step_count
        ):
            step_count, estimate_difference = quadrature_step_count, _estimate_difference_by_quadrature
        steps, direction = np.linspace(0, 1, step_count), self.eta - self.reference.eta
        sample_count = max(
            _MIN_SAMPLES_PER_STEP, math.ceil(draw_count * SAMPLES_PER_DRAW / (_PASS_COUNT * len(steps)))
        )
        schedules = [(steps, self.reference.state), (steps[::-1], self.state)] * (_PASS_COUNT // 2)
        max_updates = budget.remaining / _PASS_COUNT / len(steps)
        tasks = [
            (self, *schedule, sample_count, max_updates, generator)
            for schedule, generator in zip(schedules, rng.spawn(_PASS_COUNT), strict=True)
        ]
        passes = parallel.run_tasks(AnnealingPath._run_pass, tasks, "Annealing")
        budget.update_count += sum(run.update_count for pass_runs in passes for run in pass_runs)
        draw_count = _PASS_COUNT * len(steps) * sample_count / SAMPLES_PER_DRAW
        if any(run.exceeded_size_limit for pass_runs in passes for run in pass_runs):
            return LogMassEstimate(math.nan, math.inf, draw_count)
        runs = [pass_runs if index % 2 == 0 else pass_runs[::-1] for index, pass_runs in enumerate(passes)]
        is_inside = np.array([[self.cell.contains(run.samples) for run in pass_runs] for pass_runs in runs])
        projections = np.array([[run.samples @ direction for run in pass_runs] for pass_runs in runs])
        # Use the unrestricted log Z up to the step from which every step visits the cell, and then the cell's
        # log mass.
        visit_counts = np.minimum(*(is_inside[parity::2].sum(axis=(0, 2)) for parity in (0, 1)))
        is_usable = np.logical_and.accumulate(visit_counts[::-1] >= _MIN_CELL_VISITS)[::-1] & (
            visit_counts >= _MIN_ENTRY_VISIT_FRACTION * sample_count
        )
        if not is_usable.any():
            return LogMassEstimate(math.nan, math.inf, draw_count)
        entry_index, estimates = int(is_usable.argmax()), []
        for parity in (0, 1):
            masks = is_inside[parity::2]
            pass_projections = projections[parity::2]
            initial_steps = slice(entry_index + 1)
            unrestricted_difference = estimate_difference(
                steps[initial_steps],
                pass_projections[:, initial_steps],
                np.ones_like(masks[:, initial_steps]),
            )
            is_inside_at_entry = masks[:, entry_index]
            log_cell_probability = (
                math.log(is_inside_at_entry.mean()),
                _OCCUPANCY_VARIANCE_INFLATION
                * SAMPLES_PER_DRAW
                * (1 - is_inside_at_entry.mean())
                / is_inside_at_entry.sum(),
            )
            estimates.append(
                np.add(unrestricted_difference, log_cell_probability)
                + estimate_difference(
                    steps[entry_index:], pass_projections[:, entry_index:], masks[:, entry_index:]
                )
            )
        (forward_estimate, forward_variance), (backward_estimate, backward_variance) = estimates
        variance = (forward_variance + backward_variance) / 4
        variance += max(
            0.0, (forward_estimate - backward_estimate) ** 2 / 4 - _HYSTERESIS_THRESHOLD * variance
        )
        return LogMassEstimate(
            self.reference.log_z + (forward_estimate + backward_estimate) / 2,
            variance + self.reference.variance,
            draw_count,
        )

    def _run_pass(
        self, steps: Array, state: Any, sample_count: int, max_updates: float, rng: np.random.Generator
    ) -> list[SimulationRun]:
        runs = []
        for step in steps:
            eta = self.reference.eta + step * (self.eta - self.reference.eta)
            thinning = math.ceil(self.thinning * (_REFERENCE_THINNING_FRACTION + _THINNING_SLOPE * step))
            run = simulate_run(self.simulator, eta, state, sample_count, thinning, rng, max_updates)
            runs.append(run)
            if run.exceeded_size_limit:
                break
            # After a transient exit from the cell, the next step restarts from the previous state.
            if (is_inside := self.cell.contains(run.samples))[-1] or is_inside.mean() < _MIN_RESET_OCCUPANCY:
                state = run.state
            run.state = None
        return runs


def _estimate_difference_by_mbar(steps: Array, projections: Array, masks: Array) -> tuple[float, float]:
    """Return the change in log mass from the first step to the last, and its variance.

    ``projections`` and ``masks``, which selects the samples to use, have shape (pass, step, sample).
    """
    if len(steps) == 1:
        return 0.0, 0.0
    segment_steps, samples = [], []
    for pass_index, step_index in np.ndindex(projections.shape[:2]):
        # Treat segments as separate runs, so that the variance estimate has enough of them.
        for segment in np.array_split(
            projections[pass_index, step_index][masks[pass_index, step_index]],
            1 + min(_MAX_RUN_SPLITS, _MAX_SPLIT_STEP_COUNT // len(steps)),
        ):
            if len(segment):
                segment_steps.append(steps[step_index])
                samples.append(segment[:, None])
    density_of_states = MBARDensityOfStates(np.array(segment_steps)[:, None], samples)
    endpoints = steps[[0, -1], None]
    log_z = density_of_states.evaluate(endpoints, endpoints)[0]
    influences = density_of_states.compute_influence(endpoints, endpoints)
    return log_z[1] - log_z[0], _MBAR_VARIANCE_INFLATION * float(
        np.square(influences[1] - influences[0]).sum()
    )


def _estimate_difference_by_quadrature(steps: Array, projections: Array, masks: Array) -> tuple[float, float]:
    """Return the same as `_estimate_difference_by_mbar`, by integrating the mean, whose derivative is the variance."""
    if len(steps) == 1:
        return 0.0, 0.0
    samples = [projections[:, step_index][masks[:, step_index]] for step_index in range(len(steps))]
    means, variances = np.array([(sample.mean(), sample.var()) for sample in samples]).T
    step_sizes, mean_increments = np.diff(steps), np.diff(means)
    corrections = step_sizes * np.clip(
        -step_sizes * np.diff(variances) / 12, -abs(mean_increments) / 2, abs(mean_increments) / 2
    )
    sampling_variance = np.gradient(steps) ** 2 @ (
        variances * _QUADRATURE_VARIANCE_INFLATION * SAMPLES_PER_DRAW / masks.sum(axis=(0, 2))
    )
    # An increment that the endpoint derivatives do not explain is a discontinuity, uniformly located in the
    # step.
    unexplained_increments = mean_increments - step_sizes * (variances[:-1] + variances[1:]) / 2
    log_mass_difference = np.trapezoid(means, steps) + corrections.sum()
    return float(log_mass_difference), float(
        sampling_variance
        + np.square(corrections).sum()
        + np.square(step_sizes * unexplained_increments).sum() / 12
    )
