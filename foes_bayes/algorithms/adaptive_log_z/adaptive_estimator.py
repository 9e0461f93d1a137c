"""Estimate a likelihood over its posterior's region, until the error in log Z hardly affects the posterior means.

This extends Monte Carlo likelihood (Geyer and Thompson, 1992): rounds of adaptive importance sampling (Cappe
et al., 2008) alternate with simulation at the sampled parameters, and MBAR (Shirts and Chodera, 2008) or a
regression surrogate combines all runs. Posterior draws come from sampling-importance resampling (Rubin,
1988).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ...core.errors import AccuracyError, InputError
from ...core.quantity import Quantity
from .accuracy import MIN_ESS, AccuracyAssessment
from .importance_sampling import ImportanceSample, StudentTMixture, adapt_proposal, resample_indices
from .likelihood import Likelihood, LikelihoodEvaluation, ParameterPrior
from .mode_search import ModeSearch
from .simulation import OverBudgetError, UnresolvedError, UpdateBudget

#: In single-site updates: several minutes of one core, after which a slowly mixing model raises an error.
DEFAULT_BUDGET = 4e9
#: Error in posterior means, in posterior standard deviations: equal to the Monte Carlo error at an ESS of
#: 2,500.
DEFAULT_TARGET_ERROR = 0.02
#: The target for expensive models, as cost grows with 1 / error**2: the Monte Carlo error at an ESS of 400.
RELAXED_TARGET_ERROR = 0.05
#: A larger total error, including the part that simulation cannot reduce, raises `AccuracyError`.
MAX_ERROR = 0.15
#: The most updates spent on an error below `RELAXED_TARGET_ERROR`: trades run time for accuracy.
_TARGET_RELAXATION_UPDATES = 2e8
#: The posterior is truncated below this ESS, where log Z is underestimated; under `MIN_ESS`, so coverage can
#: grow.
_TRUNCATION_ESS = 1.5
#: Stops an iteration that does not converge, even if its rounds are too cheap to exhaust the budget.
_MAX_ROUNDS = 30
#: Importance sampling degrades with dimension, so above this an exact likelihood skips the adaptation.
_MAX_IMPORTANCE_DIMENSION = 60
#: Overdisperses the runs: lower covers the tails better, but leaves fewer runs in the posterior's bulk.
_DESIGN_TEMPERING_POWER = 0.55
#: Importance-sample ESS per returned draw: more gives fewer duplicates, at linear cost.
_ESS_PER_DRAW = 4
#: Bounds the time and memory of sampling when the proposal is inefficient.
_MAX_PROPOSALS_PER_DRAW = 150

#: Importance points per adaptation step: more stabilize the proposal, at linear cost.
_BASE_BATCH_SIZE = 800
#: Additional points for each entry of the proposal's means.
_BATCH_SIZE_PER_PARAMETER = 200
#: Additional points for each entry of the proposal's covariances.
_BATCH_SIZE_PER_COVARIANCE_ENTRY = 8
#: Bounds the time and memory of a step in high dimensions.
_MAX_BATCH_SIZE = 30_000
#: A new dominant phase restarts the mode search; this bounds the cost if phases keep appearing.
_MAX_MODE_SEARCHES = 8
#: If the main phase is further below log Z, the mode search crossed a phase boundary and is repeated.
_MAX_MAIN_PHASE_DEFICIT_NATS = 5
#: Below this efficiency the batch grows in proportion, which keeps its ESS constant.
_NOMINAL_EFFICIENCY = 0.25
#: Bounds that growth, and so the cost of a round with a poor proposal.
_MAX_BATCH_MULTIPLIER = 5
#: Late enough to try for the finer target first, early enough to return before the round limit.
_RELAXED_TARGET_ROUND = 2 * _MAX_ROUNDS // 3
#: Where chains are cheap, an early phase search avoids refining a posterior that lacks a phase.
_EARLY_SEARCH_ROUNDS = (1, 2)
#: Points for a phase search or added coverage: more reach further into the tails, at linear cost.
_SUBSAMPLE_SIZE = 200
#: Sizes the importance sample for at least this many draws, because small samples are biased.
_MIN_RESAMPLED_DRAWS = 250
#: Avoids division by zero before the efficiency has been measured.
_MIN_EFFICIENCY = 1e-3
#: A larger drop than this factor indicates heavy weights rather than noise, so sampling is repeated.
_MAX_EFFICIENCY_DROP = 3
#: Also simulates at draws just above the ESS threshold, so that the next sample is likely to pass.
_COVERAGE_ESS_MARGIN = 2
#: Only a phase that causes this fraction of a point's inverse ESS is simulated there.
_MIN_INVERSE_ESS_FRACTION = 0.2
#: Added coverage costs a small fraction of the existing draws, because it may be repeated.
_COVERAGE_DRAW_DIVISOR = 8
#: Enough runs to extend a surrogate in several directions at once.
_MIN_SURROGATE_COVERAGE_RUNS = 4
#: Many runs in the tails would make a surrogate's design differ from the posterior.
_SURROGATE_COVERAGE_RUN_DIVISOR = 8
#: Tempering exponents: two stages, because the first must cover the region that the second samples.
_EXTENSION_POWERS = (0.4, 0.25)
#: With most draws uncovered, restarting at their mean is cheaper than extending the existing runs.
_RESTART_UNCOVERED_FRACTION = 0.5
#: Thins the draws for a phase search, which evaluates every extremal outcome at each.
_MAX_SEARCH_DRAWS = 500
#: Hysteresis around the target, so that noise in the assessment does not keep rejecting draws.
_REFINEMENT_MARGIN = 1.5
#: Above this a full round is needed; below it, a few runs at the uncovered draws are cheaper.
_MAX_UNCOVERED_FRACTION = 0.01
#: The offset of log Z does not affect a single-phase posterior, so it gets a fraction of the budget.
_ANNEALING_BUDGET_DIVISOR = 10
#: The sampling error of the log evidence is at most about 1 / sqrt(ESS); the cost is linear in it.
_EVIDENCE_ESS = 4000
#: Bounds the evidence's sample size when the proposal is poor.
_MIN_EVIDENCE_EFFICIENCY = 0.02


class PositionDraws(NamedTuple):
    """Positions of shape (chain, draw, position), with their unnormalised log posterior."""

    positions: Array
    log_density: Array


class Coverage(NamedTuple):
    """Whether a likelihood estimate was accurate at the draws made with it. It is true if the draws are valid.

    ``uncovered_fraction`` is the fraction of draws with an ESS below `MIN_ESS`, and ``error`` the effect of
    the error in log Z on a posterior mean, in posterior standard deviations.
    """

    is_valid: bool
    uncovered_fraction: float
    error: float

    def __bool__(self) -> bool:
        return self.is_valid


class AdaptiveLikelihoodEstimator:
    """Alternates between sampling the posterior under the current likelihood estimate, and simulating at the draws."""

    def __init__(
        self,
        likelihood: Likelihood,
        prior: ParameterPrior,
        rng: np.random.Generator,
        accuracy: float | None = None,
        budget: float = DEFAULT_BUDGET,
    ) -> None:
        for name, value in (
            ("accuracy", DEFAULT_TARGET_ERROR if accuracy is None else accuracy),
            ("budget", budget),
        ):
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise InputError(f"{name} must be a positive number, not {value!r}.")
        self.likelihood, self.prior, self.rng = likelihood, prior, rng
        self.accuracy, self.budget = accuracy, UpdateBudget(budget)
        self.mode_search: ModeSearch | None = None
        self.assessment: AccuracyAssessment | None = None
        self.proposal = StudentTMixture.from_normal(prior.mean, np.linalg.inv(prior.precision))
        self.efficiency = 0.0
        dimension = len(prior.mean)
        self._batch_size = min(
            _BASE_BATCH_SIZE
            + _BATCH_SIZE_PER_PARAMETER * dimension
            + _BATCH_SIZE_PER_COVARIANCE_ENTRY * dimension**2,
            _MAX_BATCH_SIZE,
        )

    def compute_log_posterior(self, positions: Array) -> tuple[Array, LikelihoodEvaluation]:
        """Return the unnormalised log posterior, -inf below `_TRUNCATION_ESS`, and the likelihood's evaluation."""
        evaluation = self.likelihood.evaluate(self.prior.compute_theta(positions))
        log_density = evaluation.log_likelihood + self.prior.compute_log_prior(positions)
        return np.where(
            (evaluation.ess >= _TRUNCATION_ESS) & ~np.isnan(log_density), log_density, -np.inf
        ), evaluation

    @property
    def target_error(self) -> float:
        """The target error in posterior means, in posterior standard deviations."""
        if self.accuracy is not None or self.assessment is None:
            return self.accuracy or DEFAULT_TARGET_ERROR
        attainable_error = self.assessment.reducible_errors.max() * math.sqrt(
            self.budget.update_count / _TARGET_RELAXATION_UPDATES
        )
        return float(np.clip(attainable_error, DEFAULT_TARGET_ERROR, RELAXED_TARGET_ERROR))

    def fit_likelihood(self) -> None:
        """Find the posterior and its phases, and simulate until it is covered and accurate."""
        with self._translate_errors():
            self.mode_search = mode_search = ModeSearch(self.likelihood, self.prior, self.budget, self.rng)
            for _ in range(_MAX_MODE_SEARCHES):
                self.proposal = StudentTMixture.from_normal(*mode_search.find_mode())
                theta = self.prior.compute_theta(mode_search.position[None])
                if not self._search_phases(theta) or self._is_main_phase_dominant(theta):
                    break
            if len(self.prior.mean) <= _MAX_IMPORTANCE_DIMENSION or not self.likelihood.is_exact:
                self._simulate_until_accurate()

    def _is_main_phase_dominant(self, theta: Array) -> bool:
        """Return whether the main phase is within `_MAX_MAIN_PHASE_DEFICIT_NATS` of log Z in every normaliser."""
        terms = self.likelihood.evaluate(theta).terms
        return all(
            len(log_z_evaluation.log_masses) == 0
            or log_z_evaluation.log_z[0] - log_z_evaluation.log_masses[0, 0] < _MAX_MAIN_PHASE_DEFICIT_NATS
            for log_z_evaluation in terms
        )

    def _search_phases(self, thetas: Array) -> bool:
        search_results = [
            normaliser.search_phases(thetas, self.budget, self.rng) for _, normaliser in self.likelihood.terms
        ]
        return any(search_results)

    def _simulate_until_accurate(self) -> None:
        simulator = self.likelihood.simulator
        for round_index in range(_MAX_ROUNDS):
            batch_size = int(
                self._batch_size
                * np.clip(_NOMINAL_EFFICIENCY / (self.efficiency or 1), 1, _MAX_BATCH_MULTIPLIER)
            )
            sample, self.proposal = adapt_proposal(
                self.compute_log_posterior, self.proposal, batch_size, self.rng
            )
            if not np.isfinite(sample.log_target).any():
                raise UnresolvedError(
                    "no importance sample point in the simulated region has a finite log posterior"
                )
            self.efficiency = sample.efficiency
            tempered_weights = sample.compute_weights(_DESIGN_TEMPERING_POWER)
            thetas = np.maximum(self.prior.compute_theta(sample.points), self.likelihood.lower_bounds)
            self.assessment = assessment = AccuracyAssessment.from_evaluation(
                self.likelihood, thetas, sample.compute_weights(), sample.details, self.rng
            )
            if self.likelihood.is_exact:
                return
            has_converged = (
                assessment.has_sufficient_ess
                and assessment.reducible_errors.max() <= self.target_error
                and assessment.has_adequate_design
            )
            # Near the round limit, accept the relaxed target rather than fail.
            has_converged |= (
                round_index > _RELAXED_TARGET_ROUND
                and assessment.has_sufficient_ess
                and assessment.reducible_errors.max() <= RELAXED_TARGET_ERROR
                and not self.accuracy
            )
            should_search = (
                has_converged
                or (simulator.is_inexpensive and round_index in _EARLY_SEARCH_ROUNDS)
                or any(phase_error.phase.outlier_runs for phase_error in assessment.phase_errors)
            )
            if should_search and self._search_phases(
                thetas[resample_indices(tempered_weights, _SUBSAMPLE_SIZE, self.rng)]
            ):
                continue
            if has_converged:
                if assessment.errors.max() > max(MAX_ERROR, self.target_error):
                    raise UnresolvedError(self._describe_irreducible_error(assessment))
                return
            assessment.reduce_error(self.target_error, tempered_weights, self.budget, self.rng)
            for _, normaliser in self.likelihood.terms:
                normaliser.merge_transient_phase()
        raise UnresolvedError(f"the posterior did not converge in {_MAX_ROUNDS} rounds of simulation")

    def sample_posterior(self, draw_count: int, chain_count: int) -> PositionDraws:
        """Resample each chain from an independent importance sample. Every draw has an ESS of at least `MIN_ESS`."""

        def sample_chain(point_count: int, rng: np.random.Generator) -> tuple[Any, ...]:
            sample = ImportanceSample.from_proposal(
                self.compute_log_posterior, self.proposal, point_count, rng
            )
            selected_indices = sample.resample_stratified(draw_count, rng)
            return (
                sample.points[selected_indices],
                sample.log_target[selected_indices],
                sample.details.ess[selected_indices],
                sample.efficiency,
            )

        with self._translate_errors():
            for _ in range(_MAX_ROUNDS):
                point_count = max(draw_count, _MIN_RESAMPLED_DRAWS) * min(
                    math.ceil(_ESS_PER_DRAW / max(self.efficiency, _MIN_EFFICIENCY)), _MAX_PROPOSALS_PER_DRAW
                )
                chain_results = parallel.run_tasks(
                    sample_chain,
                    [(point_count, rng) for rng in self.rng.spawn(chain_count)],
                    "Sampling",
                    local=True,
                )
                positions, log_density, ess, efficiencies = map(np.array, zip(*chain_results, strict=True))
                # Rare heavy weights show only in a large sample.
                has_efficiency_dropped = (
                    efficiencies.mean() < self.efficiency / _MAX_EFFICIENCY_DROP
                    and point_count < _MAX_PROPOSALS_PER_DRAW * draw_count
                )
                self.efficiency = float(efficiencies.mean())
                if ess.min() < MIN_ESS:
                    self.add_coverage(
                        self.prior.compute_theta(positions[ess < _COVERAGE_ESS_MARGIN * MIN_ESS])
                    )
                elif not has_efficiency_dropped:
                    return PositionDraws(positions, log_density)
            raise UnresolvedError(
                f"some draws were outside the simulated region in each of {_MAX_ROUNDS} rounds"
            )

    def add_coverage(self, thetas: Array) -> None:
        """Add runs at ``thetas``, where the ESS is too low."""
        with self._translate_errors():
            for (_, normaliser), log_z_evaluation in zip(
                self.likelihood.terms, self.likelihood.evaluate(thetas).terms, strict=True
            ):
                for phase, inverse_ess in zip(normaliser.phases, log_z_evaluation.inverse_ess, strict=True):
                    if (
                        weights := inverse_ess
                        * (inverse_ess * log_z_evaluation.ess > _MIN_INVERSE_ESS_FRACTION)
                    ).any():
                        run_count, sample_count = phase.plan_runs(phase.draw_count / _COVERAGE_DRAW_DIVISOR)
                        run_count = (
                            max(_MIN_SURROGATE_COVERAGE_RUNS, run_count // _SURROGATE_COVERAGE_RUN_DIVISOR)
                            if phase.uses_surrogate
                            else run_count
                        )
                        phase.add_runs(
                            thetas[resample_indices(weights, run_count, self.rng)],
                            sample_count,
                            self.budget,
                            self.rng,
                        )

    def extend_coverage(self) -> None:
        """Simulate well beyond the posterior, so that other priors are likely to be covered too."""
        with self._translate_errors():
            for power in _EXTENSION_POWERS[: 2 * (not self.likelihood.is_exact)]:

                def compute_tempered_log_posterior(
                    positions: Array, power: float = power
                ) -> tuple[Array, LikelihoodEvaluation]:
                    log_density, evaluation = self.compute_log_posterior(positions)
                    return power * log_density, evaluation

                sample, _ = adapt_proposal(
                    compute_tempered_log_posterior, self.proposal, self._batch_size, self.rng
                )
                if not any(
                    phase.uses_surrogate
                    for _, normaliser in self.likelihood.terms
                    for phase in normaliser.phases
                ):
                    self.add_coverage(
                        self.prior.compute_theta(
                            sample.points[
                                resample_indices(sample.compute_weights(), _SUBSAMPLE_SIZE, self.rng)
                            ]
                        )
                    )

    def refine_at_draws(self, thetas: Array) -> Coverage:
        """Assess the likelihood at the external draws ``thetas``, and simulate there if it is not accurate enough."""
        if self.likelihood.is_exact:
            return Coverage(True, 0.0, 0.0)
        weights, coverage = np.full(len(thetas), 1 / len(thetas)), None
        self.budget = UpdateBudget(self.budget.limit)
        with self._translate_errors():
            for _ in range(_MAX_ROUNDS):
                evaluation = self.likelihood.evaluate(thetas)
                self.assessment = assessment = AccuracyAssessment.from_evaluation(
                    self.likelihood, thetas, weights, evaluation, self.rng
                )
                uncovered_fraction = float(np.mean(evaluation.ess < MIN_ESS))
                error = float(assessment.errors.max())
                if coverage is None and uncovered_fraction > _RESTART_UNCOVERED_FRACTION:
                    for _, normaliser in self.likelihood.terms:
                        if not normaliser.table:
                            normaliser.initialize_phases(thetas.mean(axis=0), self.budget, self.rng)
                elif self._search_phases(thetas[:: len(thetas) // _MAX_SEARCH_DRAWS + 1]):
                    uncovered_fraction = 1.0  # a phase was missing, so every draw is invalid
                elif (
                    assessment.reducible_errors.max() > _REFINEMENT_MARGIN * RELAXED_TARGET_ERROR
                    or uncovered_fraction > _MAX_UNCOVERED_FRACTION
                    or not assessment.has_adequate_design
                ):
                    assessment.reduce_error(
                        RELAXED_TARGET_ERROR / _REFINEMENT_MARGIN, weights, self.budget, self.rng
                    )
                elif uncovered_fraction > 0:
                    self.add_coverage(thetas[evaluation.ess < _COVERAGE_ESS_MARGIN * MIN_ESS])
                else:
                    return Coverage(True, uncovered_fraction, error) if coverage is None else coverage
                if coverage is None:
                    coverage = Coverage(False, uncovered_fraction, error)
            raise UnresolvedError(f"the draws were not covered after {_MAX_ROUNDS} rounds of simulation")

    def refine_log_z_offset(self, accuracy: float) -> float:
        """Anneal until the offset of log Z has the error ``accuracy``, within a fraction of the budget.

        Returns the standard error of the posterior mean of the log likelihood.
        """
        if self.assessment is None:
            return 0.0
        assessment, budget = self.assessment, UpdateBudget(self.budget.limit / _ANNEALING_BUDGET_DIVISOR)
        multiplicities = [
            multiplicity for multiplicity, normaliser in self.likelihood.terms for _ in normaliser.phases
        ]
        variance = 0.0
        for multiplicity, phase_error in zip(multiplicities, assessment.phase_errors, strict=True):
            phase, weights = phase_error.phase, assessment.weights * phase_error.probabilities
            weight = abs(multiplicity) * weights.sum()
            while phase.can_anneal and weight * phase.log_mass_error > accuracy:
                centre = weights @ assessment.thetas / weights.sum()
                if not phase.refine_log_mass(
                    centre, weight * phase.log_mass_error / accuracy, budget, self.rng
                ):
                    break
            variance += (weight * phase.log_mass_error) ** 2
        return math.sqrt(variance + assessment.log_z_error**2)

    def estimate_log_evidence(self, accuracy: float) -> Quantity:
        """Return the log of the likelihood's integral over the prior, by importance sampling."""
        error = self.refine_log_z_offset(accuracy)
        point_count = math.ceil(_EVIDENCE_ESS / max(self.efficiency, _MIN_EVIDENCE_EFFICIENCY))
        log_evidence, sampling_error = ImportanceSample.from_proposal(
            self.compute_log_posterior, self.proposal, point_count, self.rng
        ).estimate_log_integral()
        method = "importance sampling" + ("" if self.likelihood.is_exact else " with an annealed log Z")
        return Quantity(log_evidence, method=method, standard_error=math.hypot(error, sampling_error))

    def _describe_irreducible_error(self, assessment: AccuracyAssessment) -> str:
        dominant_error = max(
            assessment.phase_errors,
            key=lambda phase_error: phase_error.offset_variance.max() + phase_error.misfit_variance**2,
        )
        if dominant_error.misfit_variance**2 > dominant_error.offset_variance.max():
            return "the posterior is too far from Normal for its number of parameters"
        return (
            f"the log mass of {dominant_error.phase.name} has a standard error of "
            f"{dominant_error.phase.log_mass_error:.2g} nats"
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert internal failures to an `AccuracyError` that names the cause and the term responsible."""
        try:
            yield
        except (OverBudgetError, UnresolvedError) as failure:
            names, assessment = self.likelihood.names, self.assessment
            phases = [phase for _, normaliser in self.likelihood.terms for phase in normaliser.phases]
            cause, advice = str(failure), "Use a stabler form of the term, or a tighter prior on it."
            if isinstance(failure, OverBudgetError):
                cause = f"the budget of {self.budget.limit:.3g} updates ran out"
                advice = "Raise budget, ask for less accuracy, or use a stabler form of the term."
                if phases:
                    slowest_phase = max(phases, key=lambda phase: phase.thinning)
                    cause += (
                        f", as chains in {slowest_phase.name} need about "
                        f"{2 * slowest_phase.thinning} sweeps per draw"
                    )
            # A smaller figure comes from an unconverged assessment, and does not explain the failure.
            if assessment is not None and assessment.errors.max() > min(
                DEFAULT_TARGET_ERROR, self.target_error
            ):
                term = names[int(assessment.errors.argmax())]
                diagnosis = f"is uncertain by {assessment.errors.max():.2g} posterior sd"
            else:
                term = names[self.likelihood.simulator.least_stable_index]
                diagnosis = "is the least stable term"
            message = (
                f"The posterior could not be computed accurately: {cause}. {term!r} {diagnosis}. {advice}"
            )
            raise AccuracyError(message, partial=self) from None
