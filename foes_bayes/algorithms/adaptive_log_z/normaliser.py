"""log Z as a log-sum-exp over phases, and the search for those phases.

Phases are separated by hyperplanes in the statistics, from a diagonal form of Fisher's (1936) linear
discriminant. A new phase's entropy is bracketed by its erasure entropy (Verdu and Weissman, 2008) and that of
independent sites.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from .phase import Phase
from .phase_search import DivergentRun, KnownPhase, PhaseProbe, SeparatedRuns
from .simulation import PhaseCell, SimulationRun, UnresolvedError, UpdateBudget, simulate_run
from .simulator import ExponentialFamilySimulator, ExtremalOutcome, VariationalBound

#: A phase this far below log Z, beyond its error, has under 1% of the mass and is not worth simulating.
_NEGLIGIBLE_MASS_NATS = 5.0
#: Below this ESS, importance sampling tends to underestimate a log mass, so an allowance is added.
_MIN_UNBIASED_ESS = 5.0
#: One round of low occupancy can be noise; waiting for more wastes runs on a transient phase.
_MAX_EXIT_COUNT = 2
#: Each phase needs its own runs and annealing, so this bounds the cost on a highly multimodal model.
_MAX_PHASES = 10

#: Keeps a denominator positive, and is negligible otherwise.
_DIVISION_GUARD = 1e-12
#: A less probable phase cannot affect the gradient, so its estimator is not evaluated.
_MIN_GRADIENT_PROBABILITY = 1e-12
#: Enough for an approximate log mass, which annealing refines if necessary.
_INITIAL_SAMPLE_COUNT = 48
#: Limits the doubling of an initial run, so that the phase search retains most of the budget.
_RUN_BUDGET_DIVISOR = 20
#: In standard errors: larger omits fewer relevant phases, but simulates more irrelevant ones.
_ERROR_MARGIN = 2
#: Sweeps between samples before any autocorrelation is measured; short, to keep probes cheap.
_DEFAULT_THINNING = 2
#: Allows for rounding when a chain reaches the outcome that defines a bound.
_BOUND_RELATIVE_TOLERANCE = 1e-6
#: Stricter than `_ERROR_MARGIN`, so that a merged phase is not added and merged repeatedly.
_READMISSION_ERROR_MARGIN = 4
#: Retaining negligible phases avoids repeating expensive searches, but slows every evaluation.
_MAX_SPECULATIVE_PHASES = 3
#: The erasure entropy is a lower bound, so the estimate lies slightly above it.
_ENTROPY_INFLATION = 1.05
#: Larger triggers more annealing; smaller risks omitting a phase whose mass is underestimated.
_ENTROPY_RELATIVE_ERROR = 0.1
#: The erasure entropy may already count some of the relabelled outcomes.
_MULTIPLICITY_RELATIVE_ERROR = 0.25
#: Allows for sampling noise when the two entropy bounds coincide.
_MIN_LOG_MASS_ERROR_NATS = 1
#: Caps a statistic's standardized separation, so that a constant one does not determine the plane alone.
_SEPARATION_REGULARIZER = 30
#: Keeps the plane near the midpoint of the two means, because short runs give noisy variances.
_MIN_SPLIT_FRACTION = 0.4
#: Symmetric with `_MIN_SPLIT_FRACTION` about the midpoint.
_MAX_SPLIT_FRACTION = 0.6


class LogZEvaluation(NamedTuple):
    """log Z at some points, and its components.

    ``ess`` is the effective sample size of each value. ``log_masses`` has a row for each simulated phase, and
    ``lower_bound`` is the tightest proved bound. ``inverse_ess`` holds each phase's contribution to ``1 /
    ess``.
    """

    log_z: Array
    ess: Array
    log_masses: Array
    lower_bound: Array
    inverse_ess: Array

    @property
    def phase_probabilities(self) -> Array:
        """Each phase's fraction of Z; zero where `lower_bound` exceeds the sum of the phases."""
        total_log_mass = np.logaddexp.reduce(self.log_masses, axis=0, initial=-np.inf)
        return np.exp(self.log_masses - self.log_z) * (total_log_mass >= self.lower_bound)


class Normaliser:
    """log Z of one family: exact if a ``table`` is given, and otherwise estimated by simulation.

    A table has ``evaluate``, ``compute_gradient`` and ``compute_moments``, as `DensityOfStates` does.
    """

    def __init__(self, simulator: ExponentialFamilySimulator, table: Any = None) -> None:
        self.simulator, self.table = simulator, table
        self.phases: list[Phase] = []
        self._merged_cells: list[PhaseCell] = []
        self.bounds = (
            []
            if table
            else [
                VariationalBound(extremal.name, extremal.statistics, 0.0, extremal)
                for extremal in simulator.extremals
            ]
        )

    def get_bound_planes(self) -> tuple[Array, Array]:
        """Return the slopes and intercepts of the bounds."""
        slopes = np.array([bound.statistics for bound in self.bounds]).reshape(
            -1, len(self.simulator.observed)
        )
        return slopes, np.array([bound.entropy for bound in self.bounds])

    def evaluate(self, theta: Array) -> LogZEvaluation:
        """Return log Z at each row of parameters."""
        eta, point_count = self.simulator.compute_natural_parameters(theta), len(theta)
        if self.table:
            empty_array = np.empty((0, point_count))
            log_z, ess = self.table.evaluate(theta, eta)
            return LogZEvaluation(log_z, ess, empty_array, np.full(point_count, -np.inf), empty_array)
        slopes, intercepts = self.get_bound_planes()
        lower_bound = (eta @ slopes.T + intercepts).max(axis=1, initial=-np.inf)
        log_masses, phase_ess = np.empty((2, len(self.phases), point_count))
        for k, phase in enumerate(self.phases):
            log_masses[k], phase_ess[k] = phase.evaluate(theta, eta)
        log_z = np.maximum(np.logaddexp.reduce(log_masses, axis=0, initial=-np.inf), lower_bound)
        # At low ESS a log mass is underestimated, so add the possible bias before weighting the phases' ESS.
        upper_log_masses = log_masses.copy()
        for k, phase in enumerate(self.phases):
            if (has_low_ess := phase_ess[k] < _MIN_UNBIASED_ESS).any():
                upper_log_masses[k, has_low_ess] += phase.estimate_extrapolation_bias(eta[has_low_ess]) * (
                    1 - phase_ess[k, has_low_ess] / _MIN_UNBIASED_ESS
                )
        inverse_ess = (
            np.exp(2 * (upper_log_masses - np.logaddexp.reduce(upper_log_masses, axis=0, initial=-np.inf)))
            / phase_ess
        )
        return LogZEvaluation(
            log_z,
            1 / np.maximum(inverse_ess.sum(axis=0), _DIVISION_GUARD),
            log_masses,
            lower_bound,
            inverse_ess,
        )

    def compute_gradient(self, theta: Array, evaluation: LogZEvaluation) -> Array:
        """Return the gradient of log Z at one point, given its `evaluate`."""
        eta = self.simulator.compute_natural_parameters(theta)
        jacobian = self.simulator.compute_jacobian(theta)
        if self.table:
            return self.table.compute_gradient(theta, eta, jacobian)
        probabilities = evaluation.phase_probabilities[:, 0]
        if not probabilities.any():
            return self.find_tightest_bound(eta).statistics @ jacobian
        weighted_phases = [
            (probability, phase)
            for probability, phase in zip(probabilities, self.phases, strict=True)
            if probability > _MIN_GRADIENT_PROBABILITY
        ]
        return np.sum(
            [
                probability * phase.estimator.compute_gradient(theta, eta, jacobian)
                for probability, phase in weighted_phases
            ],
            axis=0,
        )

    def find_tightest_bound(self, eta: Array) -> VariationalBound:
        """Return the bound that is highest at some coefficients."""
        slopes, intercepts = self.get_bound_planes()
        return self.bounds[int(np.argmax(slopes @ eta + intercepts))]

    def get_main_cell(self) -> PhaseCell:
        """Return the cell of the main phase, which is unbounded until other phases are added."""
        return (
            self.phases[0].cell
            if self.phases
            else PhaseCell(np.empty((0, len(self.simulator.observed))), np.empty(0))
        )

    def reset_main_phase(self, run: SimulationRun, log_mass: float, log_mass_error: float) -> None:
        """Replace the main phase with one that contains only ``run``."""
        name = "the phase reached from the data"
        self.phases[:1] = [
            Phase(self.simulator, name, self.get_main_cell(), run, log_mass, log_mass_error, is_main=True)
        ]

    def initialize_phases(self, theta: Array, budget: UpdateBudget, rng: np.random.Generator) -> None:
        """Discard all runs, and find the phases at ``theta`` with approximate log masses."""
        self.phases = []
        eta = self.simulator.compute_natural_parameters(theta)
        state = self.simulator.initial_state
        thinning = 1
        for _ in range(2):  # the first run is burn-in
            run = simulate_run(
                self.simulator,
                eta,
                state,
                _INITIAL_SAMPLE_COUNT,
                thinning,
                rng,
                budget.remaining / _RUN_BUDGET_DIVISOR,
            )
            budget.update_count += run.update_count
            if run.exceeded_size_limit:
                break
            state, thinning = run.state, run.thinning
        else:
            run.theta = theta
            self.reset_main_phase(run, *self._approximate_log_mass(run, 0.0, rng))
        self.search_phases(theta[None], budget, rng, retain_negligible=True)

    def refine_log_masses(
        self,
        theta: Array,
        accuracy: float,
        budget: UpdateBudget,
        rng: np.random.Generator,
        is_relative: bool = False,
    ) -> None:
        """Anneal at ``theta`` until the error is at most ``accuracy`` or ``budget`` is exhausted.

        The error is that of log Z, or with ``is_relative`` that of the phase probabilities.
        """
        while budget.remaining > 0:
            evaluation = self.evaluate(theta[None])
            errors = np.array([phase.log_mass_error * phase.can_anneal for phase in self.phases])
            # An approximate log mass may be too low, so use its upper confidence limit.
            probabilities = np.exp(
                np.minimum(evaluation.log_masses[:, 0] + _ERROR_MARGIN * errors - evaluation.log_z, 0)
            )
            if is_relative:
                probabilities = np.minimum(probabilities, probabilities.sum() - probabilities)
            if not len(errors) or np.linalg.norm(errors := errors * probabilities) <= accuracy:
                return
            phase = self.phases[int(errors.argmax())]
            if not phase.refine_log_mass(theta, np.linalg.norm(errors) / accuracy, budget, rng):
                return

    def search_phases(
        self, thetas: Array, budget: UpdateBudget, rng: np.random.Generator, retain_negligible: bool = False
    ) -> bool:
        """Search from each kind of extremal outcome, at the row of ``thetas`` where it is most probable.

        Returns whether a new phase or bound could affect log Z at any row. With ``retain_negligible``, phases
        that could not are also added.
        """
        if self.table:
            return False
        budget.raise_if_exhausted()
        etas, log_z = self.simulator.compute_natural_parameters(thetas), self.evaluate(thetas).log_z
        candidates_by_kind: dict[str, tuple[float, ExtremalOutcome, Array]] = {}
        for extremal in self.simulator.extremals:
            log_probabilities = etas @ extremal.statistics + extremal.log_multiplicity - log_z
            if (
                extremal.kind not in candidates_by_kind
                or log_probabilities.max() > candidates_by_kind[extremal.kind][0]
            ):
                candidates_by_kind[extremal.kind] = (
                    log_probabilities.max(),
                    extremal,
                    thetas[log_probabilities.argmax()],
                )
        starting_points = [(extremal, theta, None) for _, extremal, theta in candidates_by_kind.values()]
        for phase in self.phases:
            outlier = ExtremalOutcome("a state that a simulation ran off to", "", phase.mean_statistics, None)
            starting_points += [(outlier, run.theta, run.state) for run in phase.outlier_runs[:1]]
            phase.outlier_runs = []
        thinning, centre = self.phases[0].thinning if self.phases else _DEFAULT_THINNING, thetas.mean(axis=0)

        def create_probe(extremal: ExtremalOutcome) -> PhaseProbe:
            known_phases = [
                KnownPhase(phase.cell, phase.initial_state, phase.typical_range) for phase in self.phases
            ]
            return PhaseProbe(
                self.simulator, extremal, known_phases, thinning, budget.remaining / len(starting_points)
            )

        tasks = [
            (create_probe(extremal), theta, centre, state, generator)
            for (extremal, theta, state), generator in zip(
                starting_points, rng.spawn(len(starting_points)), strict=True
            )
        ]
        is_relevant, initial_phase_count, divergent_runs = False, len(self.phases), []
        probe_results = parallel.run_tasks(PhaseProbe.__call__, tasks, "Looking for phases")
        for (extremal, _, _), (probe_result, update_count) in zip(
            starting_points, probe_results, strict=True
        ):
            budget.update_count += update_count
            if (
                isinstance(probe_result, SeparatedRuns) and len(self.phases) > initial_phase_count
            ):  # it may be a phase just added
                probe_result, update_count = create_probe(extremal)(
                    probe_result.run.theta, probe_result.run.theta, probe_result.run.state, rng
                )
                budget.update_count += update_count
            if isinstance(probe_result, VariationalBound):
                self.bounds.append(probe_result)
                is_relevant |= bool(np.max(etas @ probe_result.statistics + probe_result.entropy - log_z) > 0)
            elif isinstance(probe_result, DivergentRun):
                divergent_runs.append((extremal, probe_result.run))
            elif probe_result is not None:
                is_relevant |= self._add_phase_if_relevant(
                    extremal, probe_result, etas, log_z, retain_negligible, rng
                )
        for extremal, run in divergent_runs:  # a bound must exceed the log mass that the chain reached
            observed_log_mass = run.eta @ self.simulator.compute_statistics(
                run.state
            ) + self.simulator.compute_erasure_entropy(run.eta, run.state, rng)
            evaluation = self.evaluate(run.theta[None])
            if evaluation.phase_probabilities.any() or evaluation.lower_bound[
                0
            ] < observed_log_mass - _BOUND_RELATIVE_TOLERANCE * abs(observed_log_mass):
                raise UnresolvedError(
                    f"chains started from {extremal.name} exceed the size limit, and no bound accounts for "
                    "their mass"
                )
        return is_relevant

    def _add_phase_if_relevant(
        self,
        extremal: ExtremalOutcome,
        probe_result: SeparatedRuns,
        etas: Array,
        log_z: Array,
        retain_negligible: bool,
        rng: np.random.Generator,
    ) -> bool:
        """Add a phase unless it is negligible or already counted. Return whether it could affect log Z at ``etas``."""
        run, reference_run = probe_result
        log_mass, error = self._approximate_log_mass(run, extremal.log_multiplicity, rng)
        margin = (
            np.max(log_mass + (etas - run.eta) @ run.samples.mean(axis=0) - log_z) + _ERROR_MARGIN * error
        )
        is_relevant = bool(margin > -_NEGLIGIBLE_MASS_NATS)
        if reference_run is not None and not retain_negligible:
            if margin < _READMISSION_ERROR_MARGIN * error and any(
                cell.contains(run.samples[-1]) for cell in self._merged_cells
            ):
                return False
            # Exclude bounds: a bound that represents the new phase does not imply that any run has sampled
            # it.
            total_log_mass = np.logaddexp.reduce(self.evaluate(run.theta[None]).log_masses[:, 0])
            reference_log_mass, reference_error = self._approximate_log_mass(reference_run, 0.0, rng)
            if (
                log_mass < total_log_mass + error
                and reference_log_mass + _ERROR_MARGIN * reference_error
                < min(log_mass, total_log_mass) - _NEGLIGIBLE_MASS_NATS
            ):
                self._find_containing_phase(
                    run
                ).initial_state = run.state  # the reference chain was in a negligible metastable state
                return False
            # In a large system, retain the first few negligible phases, because the posterior may move
            # towards them, unless their cell would remove states that the containing phase already samples.
            is_speculative = len(self.phases) < _MAX_SPECULATIVE_PHASES and not self.simulator.is_inexpensive
            if not (
                is_relevant
                or (
                    is_speculative
                    and not self._find_containing_phase(run).has_returned_from(
                        self._split_cell(run, reference_run)[0]
                    )
                )
            ):
                return False
        if len(self.phases) < _MAX_PHASES:
            self._add_phase(
                f"the phase reached from {extremal.name}", run, reference_run, log_mass, error, rng
            )
            return is_relevant
        if margin > _ERROR_MARGIN * error:
            raise UnresolvedError(f"the model has more than {_MAX_PHASES} phases")
        return False

    def merge_transient_phase(self) -> None:
        """Merge at most one phase that is not metastable into the adjacent cells.

        A phase qualifies if its chains repeatedly leave its cell, or if it has only its initial run and the
        main phase's chains enter and leave its cell. The other phases' chains then sample that region
        directly.
        """
        for phase in self.phases[1:]:
            is_visited = len(phase.runs) == 1 and self.phases[0].has_returned_from(phase.cell)
            if is_visited or phase.exit_count >= _MAX_EXIT_COUNT:
                self.phases.remove(phase)
                self._merged_cells.append(phase.cell)
                # Remove its last hyperplane from the adjacent cells.
                for other_phase in self.phases:
                    if not (
                        retained_mask := (other_phase.cell.normals != -phase.cell.normals[-1]).any(axis=1)
                    ).all():
                        other_phase.cell = PhaseCell(
                            other_phase.cell.normals[retained_mask], other_phase.cell.limits[retained_mask]
                        )
                        other_phase.fit_estimator()
                return

    def _find_containing_phase(self, run: SimulationRun) -> Phase:
        return next(phase for phase in self.phases if phase.cell.contains(run.samples[-1]))

    def _approximate_log_mass(
        self, run: SimulationRun, log_multiplicity: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return a log mass and its error, from the erasure entropy and the entropy of independent sites."""
        mean = run.samples.mean(axis=0)
        reference = self.simulator.create_reference(mean, rng)
        max_entropy = float(reference.log_z - reference.eta @ mean)
        min_entropy = min(self.simulator.compute_erasure_entropy(run.eta, run.state, rng), max_entropy)
        entropy = min(_ENTROPY_INFLATION * min_entropy + log_multiplicity, max_entropy)
        error = (
            min(
                max_entropy - min_entropy,
                _ENTROPY_RELATIVE_ERROR * min_entropy + _MULTIPLICITY_RELATIVE_ERROR * log_multiplicity,
            )
            + _MIN_LOG_MASS_ERROR_NATS
        )
        return float(run.eta @ mean + entropy), float(error)

    def _add_phase(
        self,
        name: str,
        run: SimulationRun,
        reference_run: SimulationRun | None,
        log_mass: float,
        error: float,
        rng: np.random.Generator,
    ) -> None:
        """Add a phase, and split its cell from the cell that contains ``run``."""
        if reference_run is None:
            self.phases.append(
                Phase(self.simulator, name, self.get_main_cell(), run, log_mass, error, is_main=True)
            )
            return
        parent = self._find_containing_phase(run)
        (cell, remaining_cell) = self._split_cell(run, reference_run)
        self.phases.append(Phase(self.simulator, name, cell, run, log_mass, error, is_main=False))
        parent.restrict_cell(
            remaining_cell, reference_run, *self._approximate_log_mass(reference_run, 0.0, rng)
        )

    def _split_cell(self, run: SimulationRun, reference_run: SimulationRun) -> tuple[PhaseCell, PhaseCell]:
        """Split a cell by a hyperplane between two of its runs. The part that contains ``run`` is returned first."""
        mean_difference = run.samples.mean(axis=0) - reference_run.samples.mean(axis=0)
        normal = mean_difference / (
            run.samples.var(axis=0)
            + reference_run.samples.var(axis=0)
            + (mean_difference / _SEPARATION_REGULARIZER) ** 2
            + _DIVISION_GUARD
        )
        reference_projections, run_projections = reference_run.samples @ normal, run.samples @ normal
        fraction = np.clip(
            reference_projections.std()
            / max(reference_projections.std() + run_projections.std(), _DIVISION_GUARD),
            _MIN_SPLIT_FRACTION,
            _MAX_SPLIT_FRACTION,
        )
        limit = reference_projections.mean() + fraction * (
            run_projections.mean() - reference_projections.mean()
        )
        cell = self._find_containing_phase(run).cell
        return cell.intersect_half_space(-normal, -limit), cell.intersect_half_space(normal, limit)
