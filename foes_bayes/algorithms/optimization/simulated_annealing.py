"""Simulated annealing on any site rule. It yields incumbents but no upper bound."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import CHANGE, MOVE, START, SiteRule
from .maximization import SolverSteps

_STEP_SECONDS = 0.05
_INITIAL_SWEEPS, _MAX_SWEEPS, _DESCENT_SWEEPS = 16, 2**14, 30
_REQUIRED_REPEAT_COUNT = 12


class Annealer:
    """Search for high values of ``sign`` times a log weight. A sweep takes about ``sweep_seconds``."""

    def __init__(self, rule: SiteRule, cardinalities: Array, sign: float, sweep_seconds: float) -> None:
        self._kernel_arguments = (
            rule.compiled,
            rule.reals,
            rule.integers,
            np.empty(rule.work_size),
            cardinalities,
            sign,
        )
        self._cardinalities, self._sweep_seconds = cardinalities, sweep_seconds
        self._losses = np.zeros(len(cardinalities))

    def optimize_locally(self, states: Array, sweep_count: int = _DESCENT_SWEEPS) -> Array:
        """Apply every one-site change that increases the objective, until none does."""
        x = states.astype(np.int64)
        _run_greedy_sweeps(*self._kernel_arguments, x, sweep_count, self._losses)
        return x

    def search(
        self,
        initial_state: Array,
        propose_candidate: Callable[[Array], float],
        relative_temperature: float = 0.6,
        restart: bool = True,
    ) -> SolverSteps:
        """Repeat annealing with longer schedules, until enough runs end at the same maximum.

        ``propose_candidate`` takes the state numbers that a run ends with, and returns their value.
        ``relative_temperature`` is the first
        temperature, in units of the typical loss from one change at a local optimum. Runs begin at random
        outcomes, or at ``initial_state`` if ``restart`` is false.
        """
        sweeps_per_step = max(1, int(_STEP_SECONDS / self._sweep_seconds))
        greedy_sweep_count = min(_DESCENT_SWEEPS, 10 * sweeps_per_step)
        yield self._sweep_seconds * greedy_sweep_count / 2 + 1e-4
        rng = np.random.default_rng(0)
        max_value = propose_candidate(self.optimize_locally(initial_state, greedy_sweep_count))
        repeat_count = 0
        losses = self._losses[np.isfinite(self._losses) & (self._losses > 0)]
        median_loss = float(np.median(losses)) if len(losses) else 1.0
        sweep_count = float(_INITIAL_SWEEPS)
        while repeat_count < _REQUIRED_REPEAT_COUNT:
            x = rng.integers(self._cardinalities) if restart else initial_state.astype(np.int64)
            schedule = (
                median_loss
                * relative_temperature
                * rng.uniform(0.5, 1.5)
                * np.geomspace(1.0, 0.07, int(sweep_count))
            )
            for offset in range(0, len(schedule), sweeps_per_step):
                temperatures = schedule[offset : offset + sweeps_per_step]
                yield self._sweep_seconds * (len(temperatures) + 3) + 1e-4
                _run_annealing_sweeps(*self._kernel_arguments, x, temperatures, rng)
            value = propose_candidate(self.optimize_locally(x, greedy_sweep_count))
            if math.isclose(value, max_value):
                repeat_count += 1
            elif value > max_value:
                max_value, repeat_count = value, 0
            # Restarts serve small problems, and long runs large ones.
            sweep_count = min(
                sweep_count * (1.1 if len(schedule) < sweeps_per_step / 20 else 3.0), _MAX_SWEEPS
            )


@kernel
def _run_annealing_sweeps(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    cardinalities: Array,
    sign: float,
    x: Array,
    temperatures: Array,
    rng: np.random.Generator,
) -> None:
    rule(START, reals, integers, workspace, x, 0, 0)
    for temperature in temperatures:
        for site in range(len(x)):
            cardinality = cardinalities[site]
            if cardinality < 2:
                continue
            state = (
                1 - x[site]
                if cardinality == 2
                else (x[site] + 1 + int(rng.random() * (cardinality - 1))) % cardinality
            )
            gain = sign * rule(CHANGE, reals, integers, workspace, x, site, state)
            if gain > 0 or (gain > -12 * temperature and gain > temperature * np.log(rng.random())):
                rule(MOVE, reals, integers, workspace, x, site, state)
                x[site] = state


@kernel
def _run_greedy_sweeps(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    cardinalities: Array,
    sign: float,
    x: Array,
    sweep_count: int,
    losses: Array,
) -> None:
    rule(START, reals, integers, workspace, x, 0, 0)
    for _ in range(sweep_count):
        has_changed = False
        for site in range(len(x)):
            for shift in range(1, cardinalities[site]):
                state = (x[site] + shift) % cardinalities[site]
                gain = sign * rule(CHANGE, reals, integers, workspace, x, site, state)
                losses[site] = abs(gain)
                if gain > 0:
                    rule(MOVE, reals, integers, workspace, x, site, state)
                    x[site], has_changed = state, True
        if not has_changed:
            return
