"""The state of a maximization, and the scheduler that divides a time budget among its solvers."""

import heapq
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, Self

from ...core.errors import InputError
from ...core.parallel import check_cancelled
from ...core.progress import track_progress

DEFAULT_BUDGET_SECONDS = 2.0
_RELATIVE_TOLERANCE = 1e-12

# A solver yields the nominal CPU seconds of its next step, and takes that step when it is resumed.
type SolverSteps = Iterator[float]


class TimeBudget(NamedTuple):
    """A time budget. The seconds are nominal, and so reproducible, unless ``uses_wall_clock``."""

    seconds: float
    uses_wall_clock: bool = False

    @classmethod
    def from_seconds(cls, time_budget: float | None) -> Self:
        """Validate ``time_budget``. None selects the default nominal budget."""
        if time_budget is None:
            return cls(DEFAULT_BUDGET_SECONDS)
        if isinstance(time_budget, bool) or not (
            isinstance(time_budget, Real) and 0 <= time_budget < math.inf
        ):
            raise InputError(f"time_budget must be a finite number of seconds, not {time_budget!r}.")
        return cls(float(time_budget), uses_wall_clock=True)


@dataclass
class MaximizationState:
    """A maximum, held between the value of the best outcome found and a proved upper bound.

    Attributes
    ----------
    bound_method
        The method that gave `upper`.
    granularity
        If positive, all values differ by multiples of it, so a smaller optimality gap counts as zero.
    solvers
        The solvers that can still improve either bound.
    """

    value: float = -math.inf
    upper: float = math.inf
    witness: Any = None
    bound_method: str = "search only"
    granularity: float = 0.0
    solvers: list[SolverSteps] = field(default_factory=list)

    def update_incumbent(self, value: float, witness: Any) -> float:
        """Keep an outcome if it is the best so far, and return its value."""
        if value > self.value or self.witness is None:
            self.value, self.witness = float(value), witness
        return value

    def update_upper_bound(self, upper: float, bound_method: str) -> None:
        """Keep a proved bound if it is the tightest so far."""
        if upper < self.upper:
            self.upper, self.bound_method = float(upper), bound_method

    @property
    def threshold(self) -> float:
        """The bound at or below which a set of outcomes holds nothing better than the witness."""
        if math.isinf(self.value):
            return self.value
        return self.value + max(_RELATIVE_TOLERANCE * abs(self.value), 0.999 * self.granularity)

    @property
    def solved(self) -> bool:
        """Whether the witness is proved best."""
        return self.upper <= self.threshold

    @property
    def interval(self) -> tuple[float, float]:
        """The proved bounds, equal once solved."""
        return self.value, self.value if self.solved else self.upper


def create_solved_maximization(value: float, witness: Any, bound_method: str) -> MaximizationState:
    """Record a maximum that is known."""
    return MaximizationState(float(value), float(value), witness, bound_method)


def run_solvers(maximizations: list[MaximizationState], budget: TimeBudget) -> None:
    """Divide ``budget`` equally among the solvers, until all maximizations are solved or it is exhausted."""
    solvers = [(maximization, solver) for maximization in maximizations for solver in maximization.solvers]
    queue = [(0.0, solver_index, 0.0) for solver_index in range(len(solvers))]
    elapsed_seconds, start_time = 0.0, time.monotonic()
    with track_progress("Bounding the extremes" if solvers else "", budget.seconds) as advance_progress:
        while queue:
            cumulative_seconds, solver_index, nominal_seconds = heapq.heappop(queue)
            maximization, solver = solvers[solver_index]
            if maximization.solved or (
                nominal_seconds > 0 and elapsed_seconds + nominal_seconds > budget.seconds
            ):
                continue
            next_step_seconds = next(solver, None)
            step_seconds = (
                time.monotonic() - start_time - elapsed_seconds if budget.uses_wall_clock else nominal_seconds
            )
            elapsed_seconds += step_seconds
            advance_progress(step_seconds)
            check_cancelled()
            if next_step_seconds is not None:
                heapq.heappush(
                    queue, (cumulative_seconds + next_step_seconds, solver_index, next_step_seconds)
                )
    for maximization in maximizations:
        maximization.solvers = []
