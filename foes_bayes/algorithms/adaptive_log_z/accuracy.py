"""Propagate the error in log Z to the posterior means, and allocate simulations to reduce it.

Each run's influence on log Z (the infinitesimal jackknife; Jaeckel, 1972) changes a posterior mean, to first
order, by its posterior covariance with the parameter (Giordano, Broderick and Jordan, 2018).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ...core.arrays import Array
from .importance_sampling import resample_indices
from .likelihood import Likelihood, LikelihoodEvaluation
from .phase import Phase
from .simulation import OverBudgetError, UpdateBudget

#: A point is covered if log Z has this ESS there: higher is safer in the tails, but needs more runs.
MIN_ESS = 4.0
#: A phase with less posterior mass hardly affects the draws, so it needs no runs of its own.
_MIN_PHASE_MASS = 1e-5
#: Exceeds `MIN_ESS`, so that a new sample from the same posterior seldom has an uncovered draw.
_TARGET_ESS = 10.0
#: Tolerated posterior mass below `_TARGET_ESS`; it scales with the dimension, as tails get costlier to cover.
_MAX_LOW_ESS_MASS_PER_PARAMETER = 4e-4

#: Keeps a weight or variance positive, and is too small to change any other value.
_UNDERFLOW_GUARD = 1e-300
#: Points at which influences are computed: more reduce the noise of the error estimate, at linear cost.
_BASE_SUBSAMPLE_SIZE = 250
#: The error is a maximum over parameters, so its noise grows with their number.
_SUBSAMPLE_SIZE_PER_PARAMETER = 50
#: Avoids division by zero for a parameter that is constant over the subsample.
_MIN_SCORE_VARIANCE = 1e-12
#: Below this probability at every point, a phase's influence is negligible and is not computed.
_MIN_INFLUENCE_PROBABILITY = 1e-6
#: Overshoots the predicted sample size, so that noise seldom forces another round.
_GROWTH_MARGIN = 1.25
#: Growth limit while the posterior may still move, which would waste a long round.
_MAX_LOW_ESS_GROWTH = 1.6
#: With more posterior mass than this at low ESS, the next round is likely to move the posterior.
_UNSTABLE_LOW_ESS_MASS = 0.03
#: Growth limit for a regression surrogate, whose runs must follow the updated posterior.
_MAX_SURROGATE_GROWTH = 4.0
#: Growth limit otherwise: larger saves rounds, but relies more on a noisy error estimate.
_MAX_GROWTH = 12.0
#: A phase that causes less of the error than this does not justify further simulation.
_MIN_ERROR_FRACTION = 0.1
#: Lowers that threshold for many phases, so that the skipped ones cannot hold most of the error.
_MAX_IGNORED_ERROR_FRACTION = 0.5
#: Where chains are cheap, a longer first round costs less than an additional round.
_INEXPENSIVE_DRAW_MULTIPLIER = 2
#: Draws in a phase's first round: enough to estimate its error, few because the posterior may move.
_BASE_INITIAL_DRAWS = 60
#: Each parameter adds a direction that the first round must cover.
_INITIAL_DRAWS_PER_PARAMETER = 30
#: A secondary phase above this posterior mass gets a first round of full size.
_MAJOR_PHASE_MASS = 0.05
#: A shorter first round, because a low-mass phase contributes little error.
_MINOR_PHASE_INITIAL_DRAWS = 100
#: A smaller increase would not repay the cost of refitting the estimator.
_MIN_GROWTH = 1.25
#: A round for coverage adds a fraction of the existing draws, so that its runs carry weight in the fit.
_COVERAGE_DRAW_DIVISOR = 2
#: Caps such a round, in first rounds: coverage needs new locations rather than long runs.
_MAX_COVERAGE_DRAW_MULTIPLIER = 4
#: Anneals below the target, which the offset error shares with the sampling error.
_ANNEALING_ERROR_MARGIN = 2
#: Points below this fraction of the mean weight are too improbable to rank as design candidates.
_MIN_RELATIVE_WEIGHT = 1e-3
#: More candidates spread the runs along a phase boundary; fewer concentrate them where the phase dominates.
_CANDIDATES_PER_RUN = 4
#: Floor on a candidate's phase probability, so that one dominant point does not take all the weight.
_MIN_CANDIDATE_PROBABILITY = 0.05
#: Runs target points somewhat above the ESS threshold, before they fall below it.
_LOW_ESS_MARGIN = 3
#: Makes low-ESS points eligible where the phase has no mass, without distorting the design elsewhere.
_LOW_ESS_DESIGN_WEIGHT = 1e-3
#: One run in this many goes to low-ESS points; few, as a surrogate's runs must follow the posterior.
_SURROGATE_LOW_ESS_RUN_DIVISOR = 8
#: The same for MBAR, which is valid for any design and can assign more runs to the tails.
_MBAR_LOW_ESS_RUN_DIVISOR = 3


class PhaseError(NamedTuple):
    """The variances that one phase's errors cause in the posterior means, relative to the posterior variances."""

    phase: Phase
    probabilities: Array
    inverse_ess: Array
    sampling_variance: Array
    offset_variance: Array
    misfit_variance: float


@dataclass
class AccuracyAssessment:
    """The accuracy of a likelihood over a weighted sample of parameters.

    Attributes
    ----------
    log_z_error
        The standard error of log Z over the sample, up to a constant, which does not affect the posterior.
    """

    thetas: Array
    weights: Array
    ess: Array
    phase_errors: list[PhaseError]
    log_z_error: float

    @classmethod
    def from_evaluation(
        cls,
        likelihood: Likelihood,
        thetas: Array,
        weights: Array,
        evaluation: LikelihoodEvaluation,
        rng: np.random.Generator,
    ) -> AccuracyAssessment:
        """Propagate each run's influence on log Z, and each phase's `log_mass_error`, to the posterior means."""
        mean = weights @ thetas
        scores = (thetas - mean) / np.sqrt(np.maximum(weights @ (thetas - mean) ** 2, _UNDERFLOW_GUARD))
        selected_indices = rng.choice(
            len(thetas), _BASE_SUBSAMPLE_SIZE + _SUBSAMPLE_SIZE_PER_PARAMETER * thetas.shape[1], p=weights
        )
        selected_scores = scores[selected_indices] - scores[selected_indices].mean(axis=0)
        selected_scores /= np.maximum(selected_scores.var(axis=0), _MIN_SCORE_VARIANCE)
        etas = likelihood.simulator.compute_natural_parameters(thetas[selected_indices])
        phase_errors = []
        variance = 0.0
        for (multiplicity, normaliser), log_z_evaluation in zip(
            likelihood.terms, evaluation.terms, strict=True
        ):
            for k, (phase, probabilities) in enumerate(
                zip(normaliser.phases, log_z_evaluation.phase_probabilities, strict=True)
            ):
                sampling_variance = np.zeros(thetas.shape[1])
                if probabilities[selected_indices].max() > _MIN_INFLUENCE_PROBABILITY:
                    influences = (
                        multiplicity
                        * probabilities[selected_indices, None]
                        * phase.compute_influence(thetas[selected_indices], etas)
                    )
                    sampling_variance = np.square(selected_scores.T @ influences / len(selected_indices)).sum(
                        axis=1
                    )
                    variance += influences.var(axis=0).sum()
                # A phase boundary can be much narrower than the offset's error, so perturb the offset instead
                # of linearizing.
                perturbed_means = []
                for sign in (-1, 1):
                    log_masses = log_z_evaluation.log_masses.copy()
                    log_masses[k] += sign * phase.log_mass_error
                    log_z_change = multiplicity * (
                        np.maximum(np.logaddexp.reduce(log_masses), log_z_evaluation.lower_bound)
                        - log_z_evaluation.log_z
                    )
                    with np.errstate(divide="ignore"):
                        perturbed_means.append(special.softmax(np.log(weights) - log_z_change) @ scores)
                offset_variance = np.square(perturbed_means).mean(axis=0)
                phase_errors.append(
                    PhaseError(
                        phase,
                        probabilities,
                        log_z_evaluation.inverse_ess[k],
                        sampling_variance,
                        offset_variance,
                        multiplicity**2 * phase.misfit_variance,
                    )
                )
        misfit_variance = sum(phase_error.misfit_variance for phase_error in phase_errors)
        return cls(thetas, weights, evaluation.ess, phase_errors, math.sqrt(variance + misfit_variance))

    @property
    def reducible_errors(self) -> Array:
        """For each parameter, the error that more simulation would remove, in posterior standard deviations."""
        zeros = np.zeros(self.thetas.shape[1])
        return np.sqrt(
            sum(
                (
                    phase_error.sampling_variance + phase_error.offset_variance * phase_error.phase.can_anneal
                    for phase_error in self.phase_errors
                ),
                zeros,
            )
        )

    @property
    def errors(self) -> Array:
        """For each parameter, the total error of its posterior mean, in posterior standard deviations."""
        zeros = np.zeros(self.thetas.shape[1])
        # A surrogate's misfit changes a mean only at second order, and is divided among the parameters.
        return np.sqrt(
            sum(
                (
                    phase_error.sampling_variance
                    + phase_error.offset_variance
                    + phase_error.misfit_variance**2 / len(zeros) / 4
                    for phase_error in self.phase_errors
                ),
                zeros,
            )
        )

    @property
    def has_sufficient_ess(self) -> bool:
        """Whether the posterior mass with an ESS below `_TARGET_ESS` is negligible."""
        return bool(
            self.weights @ (self.ess < _TARGET_ESS) < _MAX_LOW_ESS_MASS_PER_PARAMETER * self.thetas.shape[1]
        )

    @property
    def has_adequate_design(self) -> bool:
        """Whether every phase of non-negligible mass has runs that suit its estimator."""
        relevant_phases = [
            phase_error.phase
            for phase_error in self.phase_errors
            if self.weights @ phase_error.probabilities > _MIN_PHASE_MASS
        ]
        return all(phase.has_adequate_design(self.thetas, self.weights) for phase in relevant_phases)

    def reduce_error(
        self, target_error: float, tempered_weights: Array, budget: UpdateBudget, rng: np.random.Generator
    ) -> None:
        """Run one round of simulation towards ``target_error``. ``tempered_weights`` give an overdispersed design."""
        max_variance = float(self.reducible_errors.max()) ** 2
        low_ess_weights = self.weights * (self.ess < _TARGET_ESS)
        growth_factor = min(
            _GROWTH_MARGIN * max_variance / target_error**2,
            _MAX_LOW_ESS_GROWTH
            if low_ess_weights.sum() > _UNSTABLE_LOW_ESS_MASS
            else _MAX_SURROGATE_GROWTH
            if any(phase_error.phase.uses_surrogate for phase_error in self.phase_errors)
            else _MAX_GROWTH,
        )
        min_error_fraction = min(
            _MIN_ERROR_FRACTION, _MAX_IGNORED_ERROR_FRACTION / max(len(self.phase_errors), 1)
        )
        for phase_error in self.phase_errors:
            phase, parameter_count = phase_error.phase, self.thetas.shape[1]
            mass = float(self.weights @ phase_error.probabilities)
            causes_low_ess = (
                not self.has_sufficient_ess
                and low_ess_weights @ (phase_error.inverse_ess * self.ess)
                > min_error_fraction * low_ess_weights.sum()
            )
            initial_draw_count = (_INEXPENSIVE_DRAW_MULTIPLIER if phase.simulator.is_inexpensive else 1) * (
                _BASE_INITIAL_DRAWS + _INITIAL_DRAWS_PER_PARAMETER * parameter_count
            )
            if len(phase.runs) == 1:
                draw_count: float = (
                    initial_draw_count
                    if phase.is_main or mass > _MAJOR_PHASE_MASS
                    else _MINOR_PHASE_INITIAL_DRAWS
                ) * (mass > _MIN_PHASE_MASS or causes_low_ess)
            else:
                draw_count = (
                    phase.draw_count
                    * (growth_factor - 1)
                    * (
                        growth_factor > _MIN_GROWTH
                        and phase_error.sampling_variance.max() > min_error_fraction * max_variance
                    )
                )
                if causes_low_ess or (
                    mass > _MIN_PHASE_MASS and not phase.has_adequate_design(self.thetas, self.weights)
                ):
                    draw_count = max(
                        draw_count,
                        min(
                            phase.draw_count / _COVERAGE_DRAW_DIVISOR,
                            _MAX_COVERAGE_DRAW_MULTIPLIER * initial_draw_count,
                        ),
                    )
            if draw_count:
                run_count, sample_count = phase.plan_runs(
                    min(draw_count, budget.remaining / max(phase.updates_per_draw, 1.0))
                )
                phase.add_runs(
                    self._select_design_points(phase_error, tempered_weights, run_count, rng),
                    sample_count,
                    budget,
                    rng,
                )
            if phase.can_anneal and phase_error.offset_variance.max() > min_error_fraction * max(
                max_variance, target_error**2
            ):
                weights = self.weights * phase_error.probabilities + _UNDERFLOW_GUARD * self.weights
                error_ratio = (
                    _ANNEALING_ERROR_MARGIN * math.sqrt(phase_error.offset_variance.max()) / target_error
                )
                if not phase.refine_log_mass(weights @ self.thetas / weights.sum(), error_ratio, budget, rng):
                    raise OverBudgetError

    def _select_design_points(
        self, phase_error: PhaseError, tempered_weights: Array, run_count: int, rng: np.random.Generator
    ) -> Array:
        """Select the parameters of a phase's next runs: where it has posterior mass, and where the ESS is low."""
        # A phase must be estimated along its entire boundary, not only at the few points where it dominates.
        probabilities, uses_surrogate = phase_error.probabilities, phase_error.phase.uses_surrogate
        probability_threshold = np.sort(
            probabilities[self.weights > _MIN_RELATIVE_WEIGHT * self.weights.mean()]
        )[-_CANDIDATES_PER_RUN * run_count :][0]
        weights = (self.weights if uses_surrogate else tempered_weights) * np.where(
            probabilities >= probability_threshold,
            np.maximum(probabilities, _MIN_CANDIDATE_PROBABILITY),
            probabilities,
        )
        low_ess_weights = (self.weights if uses_surrogate else tempered_weights) * (
            phase_error.inverse_ess > 1 / (_LOW_ESS_MARGIN * _TARGET_ESS)
        )
        weights = weights + _LOW_ESS_DESIGN_WEIGHT * low_ess_weights + _UNDERFLOW_GUARD
        low_ess_run_count = (
            0
            if self.has_sufficient_ess or (phase_error.phase.is_main and len(phase_error.phase.runs) == 1)
            else run_count
            // (_SURROGATE_LOW_ESS_RUN_DIVISOR if uses_surrogate else _MBAR_LOW_ESS_RUN_DIVISOR)
        )
        low_ess_run_count = min(low_ess_run_count, int(np.count_nonzero(low_ess_weights)))
        if uses_surrogate:  # its accuracy rests on runs that follow the posterior itself
            selected_indices = rng.choice(
                len(weights), run_count - low_ess_run_count, p=weights / weights.sum()
            )
        else:
            selected_indices = resample_indices(weights, run_count - low_ess_run_count, rng)
        return self.thetas[
            rng.permutation(
                np.append(selected_indices, resample_indices(low_ess_weights, low_ess_run_count, rng)).astype(
                    int
                )
            )
        ]
