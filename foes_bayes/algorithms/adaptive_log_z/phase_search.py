"""Detect a new phase by testing whether a chain from an extremal outcome stays separated from the known phases.

This applies the comparison of chains from overdispersed starting points (Gelman and Rubin, 1992) to phases.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from .phase import TypicalRange
from .simulation import PhaseCell, SimulationRun, simulate_run
from .simulator import ExponentialFamilySimulator, ExtremalOutcome, VariationalBound

#: Each restart raises the chain's size limit and its cost, so few are allowed before it counts as divergent.
_MAX_RESTARTS = 4
#: Each halves the interval that contains the phase boundary, at the cost of another pair of chains.
_MAX_BISECTIONS = 4

#: Increasing run lengths: chains that meet early cost little, and only separated ones run long.
_STAGE_SAMPLE_COUNTS = (6, 24, 48)
#: Without a reference chain there is no early exit, so the middle stage is omitted.
_UNPAIRED_STAGE_SAMPLE_COUNTS = (6, 48)
#: A fraction of the narrower range: smaller finds closer phases, but mistakes slow mixing for one.
_MIN_RELATIVE_SEPARATION = 0.25
#: Relative and absolute allowance for rounding in incrementally updated statistics.
_ROUNDING_TOLERANCE = 1e-7


class KnownPhase(NamedTuple):
    """A known phase's cell, one of its states, and the typical range of its statistics."""

    cell: PhaseCell
    state: Any
    typical_range: TypicalRange


class SeparatedRuns(NamedTuple):
    """A run that stayed separated from ``reference_run``, which started in a known phase (None if there is none)."""

    run: SimulationRun
    reference_run: SimulationRun | None


class DivergentRun(NamedTuple):
    """The last run of a chain that exceeded the simulator's size limit."""

    run: SimulationRun


class PhaseProbe:
    """A phase search from one extremal outcome, which accumulates its ``update_count``."""

    def __init__(
        self,
        simulator: ExponentialFamilySimulator,
        extremal: ExtremalOutcome,
        known_phases: list[KnownPhase],
        thinning: int,
        max_updates: float,
    ) -> None:
        self.simulator, self.extremal, self.known_phases = simulator, extremal, known_phases
        self.thinning, self.max_updates, self.update_count = thinning, max_updates, 0.0

    def __call__(
        self, theta: Array, centre: Array, state: Any, rng: np.random.Generator
    ) -> tuple[VariationalBound | SeparatedRuns | DivergentRun | None, float]:
        """Search at ``theta``, from ``state`` or the extremal outcome. Return the result and the update count.

        Beyond a phase boundary both chains enter the new phase, and appear to mix. So if the final sample is
        an outlier, the search bisects the segment between ``theta`` and the posterior's ``centre``.
        """
        if state is None:
            state = self.simulator.relax_extremal(
                self.extremal, self.simulator.compute_natural_parameters(theta), rng
            )
            if isinstance(state, VariationalBound):
                return state, self.update_count
        inner_theta, outer_theta = centre, theta
        for attempt in range(_MAX_BISECTIONS + 1):
            run, reference_run, is_separated = self._compare_chains(theta, state, rng)
            if run.exceeded_size_limit:
                return DivergentRun(run), self.update_count
            if is_separated:
                return SeparatedRuns(run, reference_run), self.update_count
            if self._find_containing_phase(run).typical_range.is_outlier(run.samples[-1]):
                outer_theta, state = theta, run.state
            elif attempt:
                inner_theta = theta
            else:
                break
            if np.array_equal(inner_theta, outer_theta):
                break
            theta = (inner_theta + outer_theta) / 2
        return None, self.update_count

    def _find_containing_phase(self, run: SimulationRun) -> KnownPhase:
        return next(phase for phase in self.known_phases if phase.cell.contains(run.samples[-1]))

    def _compare_chains(
        self, theta: Array, state: Any, rng: np.random.Generator
    ) -> tuple[SimulationRun, SimulationRun | None, bool]:
        """Compare a chain with a reference chain from its containing phase, in longer runs while they differ."""
        reference_states: dict[int, Any] = {}
        for sample_count in _STAGE_SAMPLE_COUNTS if self.known_phases else _UNPAIRED_STAGE_SAMPLE_COUNTS:
            run = self._simulate_with_restarts(theta, state, sample_count, rng)
            state, reference_run = run.state, None
            if run.exceeded_size_limit:
                break
            if self.known_phases:
                containing_phase = self._find_containing_phase(run)
                reference_run = self._simulate_run(
                    theta,
                    reference_states.get(id(containing_phase), containing_phase.state),
                    sample_count,
                    rng,
                )
                reference_states[id(containing_phase)] = reference_run.state
                is_reference_inside = (
                    not reference_run.exceeded_size_limit
                    and containing_phase.cell.contains(reference_run.samples[-1])
                )
                if not (is_reference_inside and _are_separated(run.samples, reference_run.samples)):
                    return run, reference_run, False
        return run, reference_run, True

    def _simulate_run(
        self, theta: Array, state: Any, sample_count: int, rng: np.random.Generator
    ) -> SimulationRun:
        thinning = math.ceil(self.thinning * self.simulator.get_sweep_fraction(state))
        run = simulate_run(
            self.simulator,
            self.simulator.compute_natural_parameters(theta),
            state,
            sample_count,
            thinning,
            rng,
        )
        self.update_count, run.theta = self.update_count + run.update_count, theta
        return run

    def _simulate_with_restarts(
        self, theta: Array, state: Any, sample_count: int, rng: np.random.Generator
    ) -> SimulationRun:
        """Simulate, and restart from the final state whenever the chain exceeds its size limit."""
        for _ in range(_MAX_RESTARTS + 1):
            run = self._simulate_run(theta, state, sample_count, rng)
            if not run.exceeded_size_limit or self.update_count > self.max_updates:
                break
            state = run.state
        return run


def _are_separated(first_samples: Array, second_samples: Array) -> bool:
    """Return whether the ranges of some statistic in the two runs are disjoint by a margin."""
    separation = np.maximum(
        second_samples.min(axis=0) - first_samples.max(axis=0),
        first_samples.min(axis=0) - second_samples.max(axis=0),
    )
    min_separation = _MIN_RELATIVE_SEPARATION * np.minimum(
        np.ptp(first_samples, axis=0), np.ptp(second_samples, axis=0)
    ) + _ROUNDING_TOLERANCE * np.abs(first_samples).max(axis=0)
    return bool(np.any(separation > min_separation + _ROUNDING_TOLERANCE))
