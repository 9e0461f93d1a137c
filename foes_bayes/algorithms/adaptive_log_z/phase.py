"""One phase: a region of the statistics within which chains mix, and its contribution to the normaliser.

Its log mass is estimated up to a constant by MBAR (Shirts and Chodera, 2008) or by a regression surrogate,
and the constant by path sampling (Gelman and Meng, 1998).
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from .phase_annealing import AnnealingPath
from .reweighting import MBARDensityOfStates
from .simulation import (
    SAMPLES_PER_DRAW,
    PhaseCell,
    SimulationRun,
    UpdateBudget,
    adapt_thinning,
    estimate_autocorrelation_times,
    simulate_run,
)
from .simulator import ExponentialFamilySimulator
from .surrogate import QuadraticSurrogate, RegressionSurrogate

#: MBAR needs about 1.6 times as many samples for each further parameter; above this a surrogate is used.
MAX_MBAR_PARAMETERS = 6
#: Up to this dimension, the cost of MBAR is preferable to the bias of a surrogate that fits poorly.
_MAX_MBAR_FALLBACK_PARAMETERS = 10
#: In squared nats: lower reduces the surrogate's bias, but falls back to the costlier MBAR more often.
_MAX_MISFIT_VARIANCE = 0.2
#: A short first attempt, whose error estimate sets the length of the next.
_INITIAL_ANNEALING_DRAWS = 300.0
#: Caps the bias assumed for a secondary phase, so that it is not simulated where it is negligible.
_MAX_UNDERESTIMATE_NATS = 8.0
#: In units of `TypicalRange.scale`: large, because each outlier triggers a phase search.
_OUTLIER_THRESHOLD = 12.0
#: Parallel chains per round; fixed, so that seeded results do not depend on the number of cores.
_CHAIN_COUNT = 8
#: Shorter runs would spend too much on burn-in, and could not measure their autocorrelation.
_MIN_SAMPLES_PER_RUN = 32
#: The cost of MBAR is quadratic in the number of runs, so additional draws lengthen the runs instead.
_MAX_MBAR_RUNS_PER_ROUND = 48

#: The misfit estimate is noisy with few runs, so the fallback to MBAR waits for this multiple.
_MISFIT_TEST_RUN_MULTIPLIER = 3
#: More runs stabilize the quantiles, but later ones may have left the phase.
_TYPICAL_RANGE_RUN_COUNT = 24
#: Central quantiles, which a minority of outlying runs cannot move.
_TYPICAL_RANGE_QUANTILES = [0.2, 0.5, 0.8]
#: Keeps rounding in a constant statistic from counting as an outlier.
_MIN_SCALE = 1e-9
#: If a split removes more of the samples, the old log mass is invalid and is replaced.
_MAX_REMOVED_FRACTION = 0.2
#: Large enough to trigger annealing after a split if the phase affects the result.
_MIN_SPLIT_ERROR_NATS = 1.0
#: In posterior standard deviations: a narrower design makes the surrogate extrapolate.
_MIN_DESIGN_STD = 0.5
#: A wider design fits the tails at the expense of the posterior's bulk.
_MAX_DESIGN_STD = 2
#: The first round must determine the surrogate even if some runs leave the cell.
_INITIAL_RUN_MULTIPLIER = 2
#: Each round refits the regression, which fewer new runs would not justify.
_MIN_SURROGATE_RUNS = 40
#: Bounds the cost of burn-in and regression; additional draws lengthen the runs instead.
_MAX_SURROGATE_RUNS = 600
#: Chains that spend less of a round in the cell show that the phase is not metastable.
_MIN_CELL_OCCUPANCY = 0.35
#: Overshoots the predicted length, because another attempt would discard this one.
_ANNEALING_GROWTH_MARGIN = 1.4
#: Geometric growth keeps the discarded attempts cheaper in total than the last.
_MIN_ANNEALING_GROWTH = 2
#: Limits the cost of trusting a noisy error estimate.
_MAX_ANNEALING_GROWTH = 30
#: If the budget allows less growth, a new attempt would hardly reduce the error.
_MIN_BUDGET_LIMITED_GROWTH = 1.5
#: Much longer runs may cross a barrier, and are affordable where chains are cheap.
_ANNEALING_RETRY_MULTIPLIER = 20


class TypicalRange(NamedTuple):
    """A robust location and scale of a phase's statistics."""

    centre: Array
    scale: Array

    def is_outlier(self, sample: Array) -> bool:
        """Return whether any statistic of ``sample`` is over `_OUTLIER_THRESHOLD` scales from the centre."""
        return bool(np.any(np.abs(sample - self.centre) > _OUTLIER_THRESHOLD * self.scale))


class Phase:
    """The sum of the weights in one cell, as a function of the parameters.

    Runs determine its logarithm up to a constant. The constant is set by `log_mass` at `anchor_theta`, which
    starts as an approximation and is improved by `refine_log_mass` only if its error affects the result.
    """

    def __init__(
        self,
        simulator: ExponentialFamilySimulator,
        name: str,
        cell: PhaseCell,
        run: SimulationRun,
        log_mass: float,
        log_mass_error: float,
        is_main: bool,
    ) -> None:
        self.simulator, self.name, self.cell, self.is_main = simulator, name, cell, is_main
        self.anchor_theta, self.log_mass, self.log_mass_error = run.theta, log_mass, log_mass_error
        self.thinning = run.thinning
        self.initial_state = run.state
        self.chain_states = [run.state] * _CHAIN_COUNT
        self.runs, self.outlier_runs = [run], list[SimulationRun]()
        self.autocorrelation_times = np.ones(len(run.theta))
        self.updates_per_draw = run.update_count * SAMPLES_PER_DRAW / len(run.samples)
        self.annealing_draw_count, self.can_anneal = 0.0, True
        #: The number of consecutive rounds with a cell occupancy below `_MIN_CELL_OCCUPANCY`.
        self.exit_count = 0
        self.uses_surrogate = is_main and len(run.theta) > MAX_MBAR_PARAMETERS
        self.fit_estimator()

    @property
    def draw_count(self) -> float:
        """The approximate number of independent draws simulated."""
        return sum(len(run.samples) for run in self.runs) / SAMPLES_PER_DRAW

    @property
    def misfit_variance(self) -> float:
        """The variance of the surrogate's approximation error in log Z, or 0 without a regression surrogate."""
        return self.estimator.misfit_variance if isinstance(self.estimator, RegressionSurrogate) else 0.0

    def fit_estimator(self) -> None:
        """Fit the estimator to the samples that lie in the cell."""
        run_sample_pairs = [(run, run.samples[self.cell.contains(run.samples)]) for run in self.runs]
        retained_pairs = [pair for pair in run_sample_pairs if len(pair[1]) > 1] or [
            (self.runs[0], self.runs[0].samples)
        ]
        runs, samples = [run for run, _ in retained_pairs], [sample for _, sample in retained_pairs]
        parameter_count = len(self.anchor_theta)
        self.estimator: MBARDensityOfStates | RegressionSurrogate | QuadraticSurrogate
        if self.is_main and len(self.runs) == 1:
            mean, covariance = samples[0].mean(axis=0), np.atleast_2d(np.cov(samples[0].T))
            self.estimator = QuadraticSurrogate(
                runs[0].eta, mean, covariance, self.simulator.change_statistics
            )
        elif self.uses_surrogate and len(runs) >= RegressionSurrogate.get_min_run_count(parameter_count):
            self.estimator = RegressionSurrogate(self.simulator, runs, samples)
            has_large_misfit = self.estimator.misfit_variance > _MAX_MISFIT_VARIANCE and len(
                runs
            ) > _MISFIT_TEST_RUN_MULTIPLIER * RegressionSurrogate.get_min_run_count(parameter_count)
            if has_large_misfit and parameter_count <= _MAX_MBAR_FALLBACK_PARAMETERS:
                self.uses_surrogate = False
                self.fit_estimator()
        else:
            self.estimator = MBARDensityOfStates(np.array([run.eta for run in runs]), samples)
        self.mean_statistics = np.concatenate(samples).mean(axis=0)
        # The first runs lie nearest to where the phase was found, before any could have left it unnoticed.
        early_samples = np.concatenate(samples[:_TYPICAL_RANGE_RUN_COUNT])
        lower_quantile, median, upper_quantile = np.quantile(early_samples, _TYPICAL_RANGE_QUANTILES, axis=0)
        self.typical_range = TypicalRange(
            median,
            (upper_quantile - lower_quantile) / 2
            + np.abs(self.simulator.change_statistics).max(axis=0) / 2
            + _MIN_SCALE,
        )
        deviations = np.concatenate([sample - sample.mean(axis=0) for sample in samples])
        self._eta_and_covariance = (
            np.mean([run.eta for run in runs], axis=0),
            deviations.T @ deviations / len(deviations),
        )
        self._set_log_mass(self.anchor_theta, self.log_mass, self.log_mass_error)

    def restrict_cell(
        self, cell: PhaseCell, run: SimulationRun, log_mass: float, log_mass_error: float
    ) -> None:
        """Shrink the phase to ``cell``, which contains ``run`` and has about ``log_mass`` at its parameters."""
        samples = np.concatenate([previous_run.samples for previous_run in self.runs])
        removed_fraction = 1 - cell.contains(samples).sum() / max(self.cell.contains(samples).sum(), 1)
        self.cell, self.initial_state, self.chain_states = cell, run.state, [run.state] * _CHAIN_COUNT
        if removed_fraction > _MAX_REMOVED_FRACTION:
            self.anchor_theta, self.log_mass, self.log_mass_error = run.theta, log_mass, log_mass_error
            self.runs = [run, *self.runs] if len(self.runs) > 1 else [run]
        if removed_fraction > 0 or self.simulator.is_inexpensive:  # log_mass may include the removed region
            self.log_mass_error = max(self.log_mass_error, _MIN_SPLIT_ERROR_NATS)
            self.annealing_draw_count = 0.0
            self.can_anneal = True
        self.fit_estimator()

    def _set_log_mass(self, anchor_theta: Array, log_mass: float, log_mass_error: float) -> None:
        self.anchor_theta, self.log_mass, self.log_mass_error = anchor_theta, log_mass, log_mass_error
        self._log_z_offset = (
            log_mass
            - self.estimator.evaluate(
                anchor_theta[None], self.simulator.compute_natural_parameters(anchor_theta)[None]
            )[0][0]
        )

    def evaluate(self, theta: Array, eta: Array) -> tuple[Array, Array]:
        """Return the phase's log mass and the effective sample size at each row."""
        log_z, ess = self.estimator.evaluate(theta, eta)
        return log_z + self._log_z_offset, ess

    def estimate_extrapolation_bias(self, eta: Array) -> Array:
        """Return a heuristic size, in nats, of the underestimate at rows of ``eta`` that the runs do not cover."""
        shift = eta - self._eta_and_covariance[0]
        bias = np.einsum("ij,ij->i", shift @ self._eta_and_covariance[1], shift) / 2
        # A secondary phase is simulated along its boundary, away from which its mass falls faster than the
        # quadratic.
        return bias if self.is_main else np.minimum(bias, _MAX_UNDERESTIMATE_NATS)

    def compute_influence(self, theta: Array, eta: Array) -> Array:
        """Return the influence of each run (a column) on the log mass at each row."""
        if isinstance(self.estimator, QuadraticSurrogate):
            return np.zeros((len(theta), 1))
        anchor_influence = self.estimator.compute_influence(
            self.anchor_theta[None], self.simulator.compute_natural_parameters(self.anchor_theta)[None]
        )
        return self.estimator.compute_influence(theta, eta) - anchor_influence

    def has_adequate_design(self, thetas: Array, weights: Array) -> bool:
        """Return whether the runs' parameters suit the estimator, given a weighted sample of the posterior."""
        if len(self.runs) == 1:
            return False
        if not self.uses_surrogate:
            return True
        # A surrogate's accuracy requires the runs to match the posterior's scale in every direction.
        run_thetas, mean = np.array([run.theta for run in self.runs]), weights @ thetas
        whitening_matrix = np.linalg.inv(np.linalg.cholesky((thetas - mean).T * weights @ (thetas - mean))).T
        design_stds = np.linalg.svd((run_thetas - mean) @ whitening_matrix, compute_uv=False) / math.sqrt(
            len(run_thetas)
        )
        return isinstance(self.estimator, RegressionSurrogate) and bool(
            design_stds.min() > _MIN_DESIGN_STD and design_stds.max() < _MAX_DESIGN_STD
        )

    def plan_runs(self, draw_count: float) -> tuple[int, int]:
        """Divide ``draw_count`` additional draws into a number of runs and a number of samples per run."""
        sample_count = draw_count * SAMPLES_PER_DRAW
        if self.uses_surrogate:
            run_count = np.clip(
                sample_count / _MIN_SAMPLES_PER_RUN,
                _INITIAL_RUN_MULTIPLIER * RegressionSurrogate.get_min_run_count(len(self.anchor_theta))
                if len(self.runs) == 1
                else _MIN_SURROGATE_RUNS,
                _MAX_SURROGATE_RUNS,
            )
        else:
            run_count = np.clip(sample_count / _MIN_SAMPLES_PER_RUN, _CHAIN_COUNT, _MAX_MBAR_RUNS_PER_ROUND)
        return int(run_count), max(_MIN_SAMPLES_PER_RUN, int(sample_count / run_count))

    def add_runs(
        self, thetas: Array, sample_count: int, budget: UpdateBudget, rng: np.random.Generator
    ) -> None:
        """Simulate at each row of ``thetas``, and pool the results with the earlier ones."""
        budget.raise_if_exhausted()
        max_updates = budget.remaining / len(thetas)
        tasks = [
            (
                self.simulator,
                self.cell,
                thetas[chain_index::_CHAIN_COUNT],
                state,
                sample_count,
                self.thinning,
                generator,
                max_updates,
            )
            for chain_index, (state, generator) in enumerate(
                zip(self.chain_states, rng.spawn(_CHAIN_COUNT), strict=True)
            )
        ]
        chain_results = parallel.run_tasks(_simulate_runs, tasks, "Simulating")
        self.chain_states = [state for _, state in chain_results]
        runs = [run for chain_runs, _ in chain_results for run in chain_runs]
        update_count = sum(run.update_count for run in runs)
        budget.update_count += update_count
        self.outlier_runs = [
            replace(run)
            for run in runs
            if run.exceeded_size_limit or self._is_outlier_in_cell(run.samples[-1])
        ][:1]
        for run in runs:
            run.state = None
        if runs := [run for run in runs if not run.exceeded_size_limit]:
            jacobian = self.simulator.compute_jacobian(thetas.mean(axis=0))
            self.autocorrelation_times = estimate_autocorrelation_times(
                [run.samples @ jacobian for run in runs]
            )
            median_thinning = float(np.median([run.thinning for run in runs]))
            self.thinning = adapt_thinning(median_thinning, self.autocorrelation_times.max())
            self.updates_per_draw = (
                update_count * SAMPLES_PER_DRAW / (len(runs) * sample_count) * self.thinning / median_thinning
            )
            cell_occupancy = np.mean([self.cell.contains(run.samples).mean() for run in runs])
            self.exit_count = (self.exit_count + 1) * bool(cell_occupancy < _MIN_CELL_OCCUPANCY)
            self.runs += runs
            self.fit_estimator()

    def has_returned_from(self, cell: PhaseCell) -> bool:
        """Return whether any run has a sample in ``cell`` followed by one outside it."""
        return any(
            np.any(is_inside[:-1] & ~is_inside[1:])
            for is_inside in (cell.contains(run.samples) for run in self.runs)
        )

    def _is_outlier_in_cell(self, sample: Array) -> bool:
        return bool(self.cell.contains(sample)) and self.typical_range.is_outlier(sample)

    def refine_log_mass(
        self, theta: Array, error_ratio: float, budget: UpdateBudget, rng: np.random.Generator
    ) -> bool:
        """Anneal to divide `log_mass_error` by ``error_ratio``. Return False if ``budget`` is insufficient."""
        draw_count = _INITIAL_ANNEALING_DRAWS
        if self.annealing_draw_count:
            required_draw_count = self.annealing_draw_count * np.clip(
                _ANNEALING_GROWTH_MARGIN * error_ratio**2, _MIN_ANNEALING_GROWTH, _MAX_ANNEALING_GROWTH
            )
            if (
                draw_count := min(required_draw_count, budget.remaining / max(self.updates_per_draw, 1.0))
            ) < _MIN_BUDGET_LIMITED_GROWTH * self.annealing_draw_count:
                return False
        # The reference has the phase's own mean, so that the path tends to stay in the phase.
        eta = self.simulator.compute_natural_parameters(theta)
        reference = self.simulator.create_reference(self.mean_statistics, rng)
        length = float(np.median([(run.samples @ (eta - reference.eta)).std() for run in self.runs]))
        path = AnnealingPath(
            self.simulator,
            self.cell,
            reference,
            eta,
            self.chain_states[0],
            length,
            self.thinning,
            self.updates_per_draw,
        )
        estimate = path.estimate_log_mass(draw_count, budget, rng)
        if (
            math.isinf(estimate.variance) and self.simulator.is_inexpensive
        ):  # longer runs may cross the barrier
            estimate = path.estimate_log_mass(
                max(draw_count, _ANNEALING_RETRY_MULTIPLIER * _INITIAL_ANNEALING_DRAWS), budget, rng
            )
        self.annealing_draw_count, self.can_anneal = estimate.draw_count, math.isfinite(estimate.variance)
        if estimate.variance < self.log_mass_error**2:
            self._set_log_mass(theta, estimate.log_mass, math.sqrt(estimate.variance))
        return True


def _simulate_runs(
    simulator: ExponentialFamilySimulator,
    cell: PhaseCell,
    thetas: Array,
    state: Any,
    sample_count: int,
    thinning: int,
    rng: np.random.Generator,
    max_updates: float,
) -> tuple[list[SimulationRun], Any]:
    """Run at each of ``thetas`` in turn. Return the runs and the last state that lay in the cell."""
    runs = []
    for theta in thetas:
        run = simulate_run(
            simulator,
            simulator.compute_natural_parameters(theta),
            state,
            sample_count,
            thinning,
            rng,
            max_updates,
        )
        if not run.exceeded_size_limit and cell.contains(run.samples[-1]):
            state = run.state
        run.theta = theta
        runs.append(run)
    return runs, state
