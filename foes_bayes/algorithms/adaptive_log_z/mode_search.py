"""Find the posterior mode from the best independent model, without leaving the data's phase.

Each step is a Newton step from simulated moments, as in the stepping algorithm of Hummel, Hunter and Handcock
(2012). It is limited to a trust region and constrained by the known phase boundaries, by least-distance
programming (Lawson and Hanson, 1974). log Z is integrated along the path (Gelman and Meng, 1998).
"""

import math
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ...core.progress import track_progress
from ..optimization.newton import Derivatives, maximize_newton
from .likelihood import Likelihood, ParameterPrior
from .normaliser import Normaliser
from .simulation import (
    SAMPLES_PER_DRAW,
    SimulationRun,
    UnresolvedError,
    UpdateBudget,
    adapt_thinning,
    compute_lag1_autocorrelation,
    simulate_run,
)

#: Limits the change in any site's log odds, which the sample covariance underrates for rare statistics.
_MAX_LOG_ODDS_STEP = 1.5
#: Bounds the cost if the search does not converge; importance sampling continues from the last point.
_MAX_STEPS = 150
#: A larger ratio of actual to predicted shift in the means suggests a phase transition rather than noise.
_MAX_SHIFT_RATIO = 4.0
#: Above this cost per run, a pilot run that can reject the step early repays its overhead.
_PILOT_THRESHOLD_UPDATES = 5e6

#: Samples per step: few, because the moments need only give a search direction.
_BASE_SAMPLE_COUNT = 24
#: Keeps the sample covariance well conditioned as the dimension grows.
_SAMPLES_PER_PARAMETER = 8
#: In posterior standard deviations: larger saves steps, but risks crossing a phase boundary.
_INITIAL_RADIUS = 3.0
#: In posterior standard deviations: exact moments allow tight convergence at little cost.
_EXACT_STEP_TOLERANCE = 0.1
#: Simulated moments make shorter steps mostly noise, and importance sampling corrects the remainder.
_SIMULATED_STEP_TOLERANCE = 1.4
#: A smaller trust region indicates a phase boundary, at which further steps gain little.
_MIN_RADIUS = 0.2
#: Avoids division by a zero length.
_MIN_NORM = 1e-9
#: Beyond this radius, earlier steps were accurate enough to relax the log-odds limit in proportion.
_LOG_ODDS_RELAXATION_RADIUS = 6
#: Above this ratio of actual to predicted shift, a step is also tested for divergence.
_SUSPECT_SHIFT_RATIO = 1.5
#: Such a step is rejected if it multiplies the estimated distance to the mode by more than this.
_MAX_DISTANCE_GROWTH = 2
#: In posterior standard deviations: keeps noise near the mode from failing that test.
_DISTANCE_NOISE_MARGIN = 3
#: Exceeds the growth factor, so that the radius does not return at once to a rejected length.
_RADIUS_SHRINKAGE = 2.5
#: Faster growth saves steps far from the mode, but causes more rejected runs.
_RADIUS_GROWTH = 1.6
#: The trust region grows only while the quadratic model is accurate to this factor.
_MAX_GROWTH_SHIFT_RATIO = 2
#: Allows for integration error that the accumulated variance omits.
_MIN_LOG_Z_ERROR_NATS = 0.1
#: In posterior standard deviations: no simulation verifies the final step, so it is short.
_MAX_FINAL_STEP = 1.5
#: Added to the predicted shift, so that noise does not dominate the ratio for short steps.
_SHIFT_NOISE_FLOOR = 0.5
#: Enough to detect divergence, at a fraction of the cost of a full run.
_PILOT_SAMPLE_COUNT = 6
#: A pilot run is noisy, so it rejects only steps well beyond the usual threshold.
_PILOT_THRESHOLD_MULTIPLIER = 2
#: In standard deviations of one sample along the step: makes false rejections rare.
_PILOT_NOISE_MARGIN = 3
#: Limits the doubling of one run, so that later steps retain most of the budget.
_RUN_BUDGET_DIVISOR = 50
#: Favours the slow statistics, without the upward bias of a maximum of noisy estimates.
_CORRELATION_QUANTILE = 0.75
#: Keeps the AR(1) autocorrelation time finite.
_MAX_CORRELATION = 0.9
#: Starts a bounded parameter in the interior, where steps in both directions are feasible.
_INITIAL_BOUND_OFFSET = 0.5
#: Enough prior precision to make the system nonsingular, too little to slow identified directions.
_INITIAL_FIT_DAMPING = 1e-3
#: In prior standard deviations: limits overshoot where the parameterization is nonlinear.
_MAX_INITIAL_FIT_STEP = 2
#: Tight, because these iterations need no simulation.
_INITIAL_FIT_TOLERANCE = 5e-7
#: Only a starting point is needed, so an unconverged fit is acceptable.
_MAX_INITIAL_FIT_ITERATIONS = 40
#: Keeps iterates strictly above a lower bound, where the prior density may vanish.
_BOUND_MARGIN = 0.02
#: Lets steps reach a phase boundary, on which the mode may lie, although its location is uncertain.
_PHASE_BOUNDARY_MARGIN_NATS = 1
#: Generous, because nnls raises at its limit and iterations are cheap.
_NNLS_ITERATIONS_PER_CONSTRAINT = 100
#: A smaller residual means, up to rounding, that the constraints are infeasible.
_INFEASIBILITY_TOLERANCE = 1e-12


@dataclass
class _Moments:
    """The moments and log Z of one normaliser at one ``eta``."""

    eta: Array
    mean: Array
    covariance: Array
    log_z: float = 0.0
    variance: float = 0.0
    run: SimulationRun | None = None
    thinning: int = 1

    def integrate_log_z(self, previous: _Moments) -> None:
        """Integrate log Z from the last point, by the trapezoid rule with its end correction."""
        step = self.eta - previous.eta
        initial_curvature, final_curvature = step @ previous.covariance @ step, step @ self.covariance @ step
        slope_change = step @ (self.mean - previous.mean)
        correction = np.clip(
            (initial_curvature - final_curvature) / 12, -abs(slope_change) / 2, abs(slope_change) / 2
        )
        self.log_z = previous.log_z + step @ (previous.mean + self.mean) / 2 + correction
        sampling_variance = (
            max(initial_curvature, final_curvature) * SAMPLES_PER_DRAW / len(self.run.samples)
            if self.run
            else 0.0
        )
        self.variance = previous.variance + 2 * sampling_variance + correction**2


class ModeSearch:
    """A trust-region Newton search. Call `find_mode` again after phases are added, to respect their boundaries."""

    def __init__(
        self, likelihood: Likelihood, prior: ParameterPrior, budget: UpdateBudget, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.prior, self.budget, self.rng = likelihood, prior, budget, rng
        self.simulator = likelihood.simulator
        self.sample_count = _BASE_SAMPLE_COUNT + _SAMPLES_PER_PARAMETER * len(likelihood.names)
        self.prior_std = np.diag(prior.precision) ** -0.5
        reference = self.simulator.create_reference(self.simulator.observed, rng)
        self.position = self._find_nearest_position(reference.eta)
        self.moments = []
        for index, (_, normaliser) in enumerate(likelihood.terms):
            simulator, reference_moments = normaliser.simulator, None
            if not normaliser.table:
                term_reference = simulator.create_reference(simulator.observed, rng) if index else reference
                reference_moments = self._simulate_moments(
                    normaliser, term_reference.eta, term_reference.state, 1
                )
                if reference_moments is None:
                    raise UnresolvedError(
                        "the reference model with independent ties is too dense to simulate"
                    )
                reference_moments.log_z = term_reference.log_z
                reference_moments.variance = term_reference.variance
            if (
                initial_moments := self._estimate_moments(normaliser, self.position, reference_moments)
            ) is None:
                raise UnresolvedError(
                    "the chain exceeded its size limit at the initial parameters; check the offsets and the "
                    "prior"
                )
            self.moments.append(initial_moments)

    def find_mode(self) -> tuple[Array, Array]:
        """Iterate until the step is within sampling noise. Return an approximate posterior mean and covariance."""
        radius = _INITIAL_RADIUS
        with track_progress("Approaching the posterior") as advance_progress:
            for _ in range(_MAX_STEPS):
                self.budget.raise_if_exhausted()
                step, precision, boundary_gradient, jacobian = self._compute_newton_step(
                    self.position, self.moments
                )
                step_length = math.sqrt(step @ precision @ step)
                if (
                    step_length
                    < (_EXACT_STEP_TOLERANCE if self.likelihood.is_exact else _SIMULATED_STEP_TOLERANCE)
                    or radius < _MIN_RADIUS
                ):
                    break
                distance = step_length
                log_odds_change = np.abs(self.simulator.change_statistics @ (jacobian @ step)).max(
                    initial=_MIN_NORM
                )
                step *= min(
                    1.0,
                    radius / step_length,
                    _MAX_LOG_ODDS_STEP * max(1.0, radius / _LOG_ODDS_RELAXATION_RADIUS) / log_odds_change,
                )
                step_length, trial_position = math.sqrt(step @ precision @ step), self.position + step
                shift_ratio, trial_moments = self._evaluate_trial(trial_position, step_length)
                # A nearly empty graph's statistics have low variance, so a collapse can have a moderate
                # shift_ratio.
                if shift_ratio > _MAX_SHIFT_RATIO or (
                    shift_ratio > _SUSPECT_SHIFT_RATIO
                    and self._estimate_mode_distance(trial_position, trial_moments)
                    > _MAX_DISTANCE_GROWTH * distance + _DISTANCE_NOISE_MARGIN
                ):
                    radius = step_length / _RADIUS_SHRINKAGE
                else:
                    self.position, self.moments = trial_position, trial_moments
                    radius = (
                        max(radius, _RADIUS_GROWTH * step_length)
                        if shift_ratio < _MAX_GROWTH_SHIFT_RATIO
                        else step_length
                    )
                advance_progress()
        theta = self.prior.compute_theta(self.position[None])[0]
        for (_, normaliser), moments in zip(self.likelihood.terms, self.moments, strict=True):
            if moments.run:
                moments.run.theta = theta
                normaliser.reset_main_phase(
                    moments.run, moments.log_z, math.sqrt(moments.variance) + _MIN_LOG_Z_ERROR_NATS
                )
                normaliser.phases[0].thinning = moments.thinning
        # At a phase boundary, the posterior decays exponentially at the rate boundary_gradient.
        covariance = np.linalg.inv(precision + np.outer(boundary_gradient, boundary_gradient))
        return self.position + step * min(
            1.0, _MAX_FINAL_STEP / max(step_length, _MIN_NORM)
        ) - covariance @ boundary_gradient, covariance

    def _evaluate_trial(self, position: Array, step_length: float) -> tuple[float, list[_Moments]]:
        """Return the ratio of the actual to the predicted shift in the means at ``position``, and the moments there."""
        trial_moments, mean_shift = [], 0.0
        if not np.isfinite(self.prior.compute_log_prior(position[None])[0]):
            return math.inf, []
        for (multiplicity, normaliser), previous in zip(self.likelihood.terms, self.moments, strict=True):
            if multiplicity > 0 and self._detect_divergence(
                normaliser, position, previous, multiplicity, step_length
            ):
                return math.inf, []
            if (moments := self._estimate_moments(normaliser, position, previous)) is None:
                return math.inf, []
            mean_shift += max(multiplicity, 0) * (moments.eta - previous.eta) @ (moments.mean - previous.mean)
            trial_moments.append(moments)
        return mean_shift / (step_length**2 + _SHIFT_NOISE_FLOOR), trial_moments

    def _detect_divergence(
        self,
        normaliser: Normaliser,
        position: Array,
        previous: _Moments,
        multiplicity: float,
        step_length: float,
    ) -> bool:
        """Where runs are expensive, return whether a pilot run's means shift far more than predicted."""
        if previous.run is None or previous.run.update_count < _PILOT_THRESHOLD_UPDATES:
            return False
        eta = self._compute_eta(position[None])[0]
        run = simulate_run(
            normaliser.simulator, eta, previous.run.state, _PILOT_SAMPLE_COUNT, previous.thinning, self.rng
        )
        self.budget.update_count += run.update_count
        if run.exceeded_size_limit:
            return True
        mean_shift = multiplicity * (eta - previous.eta) @ (run.samples.mean(axis=0) - previous.mean)
        return bool(
            mean_shift
            > _PILOT_THRESHOLD_MULTIPLIER * _MAX_SHIFT_RATIO * (step_length**2 + _SHIFT_NOISE_FLOOR)
            + _PILOT_NOISE_MARGIN * step_length
        )

    def _estimate_moments(
        self, normaliser: Normaliser, position: Array, previous: _Moments | None
    ) -> _Moments | None:
        eta = self._compute_eta(position[None])[0]
        if normaliser.table:
            return _Moments(eta, *normaliser.table.compute_moments(eta))
        assert previous is not None and previous.run is not None
        if (
            moments := self._simulate_moments(normaliser, eta, previous.run.state, previous.thinning)
        ) is not None:
            moments.integrate_log_z(previous)
        return moments

    def _simulate_moments(
        self, normaliser: Normaliser, eta: Array, state: object, thinning: int
    ) -> _Moments | None:
        run = simulate_run(
            normaliser.simulator,
            eta,
            state,
            self.sample_count,
            thinning,
            self.rng,
            self.budget.remaining / _RUN_BUDGET_DIVISOR,
        )
        self.budget.update_count += run.update_count
        if run.exceeded_size_limit or not normaliser.get_main_cell().contains(run.samples[-1]):
            return None
        samples = run.samples[normaliser.get_main_cell().contains(run.samples)]
        jacobian = self.simulator.compute_jacobian(self.prior.compute_theta(self.position[None])[0])
        # One short run gives noisy correlations, of which the largest would be too large.
        correlation = min(
            np.quantile(compute_lag1_autocorrelation(run.samples @ jacobian), _CORRELATION_QUANTILE),
            _MAX_CORRELATION,
        )
        autocorrelation_time = (1 + correlation) / (1 - correlation)
        covariance = np.atleast_2d(np.cov(samples.T, bias=True))
        return _Moments(
            eta,
            samples.mean(axis=0),
            covariance,
            run=run,
            thinning=adapt_thinning(run.thinning, autocorrelation_time),
        )

    def _compute_eta(self, positions: Array) -> Array:
        return self.simulator.compute_natural_parameters(
            np.maximum(self.prior.compute_theta(positions), self.likelihood.lower_bounds)
        )

    def _find_nearest_position(self, eta: Array) -> Array:
        """Return the position whose coefficients are nearest to ``eta``, with bounded parameters inside."""
        initial_position, lower_bounds = self.prior.mean, self.likelihood.lower_bounds
        is_bounded, change_statistics = np.isfinite(lower_bounds), self.simulator.change_statistics

        def evaluate_objective(position: Array) -> Derivatives | None:
            if np.any(position != initial_position) and not np.isfinite(
                self.prior.compute_log_prior(position[None])[0]
            ):
                return None
            theta, theta_jacobian, _ = self.prior.compute_derivatives(position)
            jacobian = self.simulator.compute_jacobian(np.maximum(theta, lower_bounds)) @ theta_jacobian
            rows = np.vstack([change_statistics @ jacobian, theta_jacobian[is_bounded]])
            residuals = np.append(
                change_statistics @ (eta - self._compute_eta(position[None])[0]),
                (lower_bounds + _INITIAL_BOUND_OFFSET - theta)[is_bounded],
            )
            # Gauss-Newton, damped by the prior's precision. Only feasibility shortens a step.
            return Derivatives(
                0.0, rows.T @ residuals, rows.T @ rows + _INITIAL_FIT_DAMPING * self.prior.precision
            )

        def limit_step(position: Array, step: Array, derivatives: Derivatives) -> Array:
            return step * min(1.0, _MAX_INITIAL_FIT_STEP / np.abs(step / self.prior_std).max())

        return maximize_newton(
            evaluate_objective,
            initial_position,
            limit_step,
            tolerance=_INITIAL_FIT_TOLERANCE,
            max_iterations=_MAX_INITIAL_FIT_ITERATIONS,
        ).point

    def _estimate_mode_distance(self, position: Array, term_moments: list[_Moments]) -> float:
        """Return the estimated distance from ``position`` to the mode, in posterior standard deviations."""
        step, precision, _, _ = self._compute_newton_step(position, term_moments)
        return math.sqrt(step @ precision @ step)

    def _compute_newton_step(
        self, position: Array, term_moments: list[_Moments]
    ) -> tuple[Array, Array, Array, Array]:
        """Return the step, the precision, the gradient that the constraints absorb, and the Jacobian of eta."""
        theta, theta_jacobian, gradient = self.prior.compute_derivatives(position)
        lower_bounds = self.likelihood.lower_bounds
        jacobian = self.simulator.compute_jacobian(np.maximum(theta, lower_bounds)) @ theta_jacobian
        statistic_residuals, precision = self.likelihood.observed.copy(), self.prior.precision.copy()
        is_bounded = np.isfinite(lower_bounds)
        normals, slack = [-theta_jacobian[is_bounded]], [(theta - lower_bounds - _BOUND_MARGIN)[is_bounded]]
        for (multiplicity, normaliser), moments in zip(self.likelihood.terms, term_moments, strict=True):
            statistic_residuals -= multiplicity * moments.mean
            if multiplicity < 0:  # omitting its curvature gives EM steps, which are shorter and stable
                continue
            precision += multiplicity * jacobian.T @ moments.covariance @ jacobian
            if moments.run:
                # Regularize statistics whose sample variance is zero only because the run is short.
                precision += (
                    np.diag(np.median(np.abs(self.simulator.change_statistics @ jacobian), axis=0) ** 2)
                    / self.sample_count**2
                )
                slopes, log_masses = _compute_phase_boundaries(normaliser, moments.eta)
                normals.append((slopes - moments.mean) @ jacobian)
                slack.append(
                    moments.log_z + math.sqrt(moments.variance) + _PHASE_BOUNDARY_MARGIN_NATS - log_masses
                )
        gradient = gradient + statistic_residuals @ jacobian
        step = _solve_constrained_step(gradient, precision, np.vstack(normals), np.concatenate(slack))
        return step, precision, gradient - precision @ step, jacobian


def _compute_phase_boundaries(normaliser: Normaliser, eta: Array) -> tuple[Array, Array]:
    """Return the gradient and the log mass at ``eta`` of every bound and every secondary phase."""
    slopes, intercepts = normaliser.get_bound_planes()
    secondary_phases = normaliser.phases[1:]
    log_masses = [
        phase.log_mass
        + (eta - normaliser.simulator.compute_natural_parameters(phase.anchor_theta)) @ phase.mean_statistics
        for phase in secondary_phases
    ]
    return np.vstack([slopes, *(phase.mean_statistics for phase in secondary_phases)]), np.append(
        slopes @ eta + intercepts, log_masses
    )


def _solve_constrained_step(gradient: Array, precision: Array, normals: Array, slack: Array) -> Array:
    """Maximise a quadratic subject to ``normals @ step <= slack``, as a least-distance problem."""
    step = np.linalg.solve(precision, gradient)
    violations = normals @ step - slack
    if not np.any(violations > 0):
        return step
    from scipy.optimize import nnls

    coloring_matrix = np.linalg.inv(np.linalg.cholesky(precision)).T
    rows = normals @ coloring_matrix
    norms = np.maximum(np.linalg.norm(rows, axis=1), _MIN_NORM)
    scale = (violations / norms).max()
    matrix, target = np.vstack([-rows.T, violations / scale]) / norms, np.eye(len(step) + 1)[-1]
    residual = matrix @ nnls(matrix, target, maxiter=_NNLS_ITERATIONS_PER_CONSTRAINT * len(slack))[0] - target
    return (
        step
        if residual[-1] > -_INFEASIBILITY_TOLERANCE
        else step - coloring_matrix @ residual[:-1] * (scale / residual[-1])
    )
