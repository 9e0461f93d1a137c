"""LREP bounds for many draws of a large Ising model or MRF, derived from a few fully bounded reference draws."""

import numpy as np

from ...adapters.draws import ParameterDraws
from ...algorithms.optimization.maximization import TimeBudget
from ...core import parallel
from ...core.arrays import Array
from ...diagnostics.density_estimation import is_enumerable
from ...diagnostics.lrep import bound_lrep
from ...families.base import Family
from ..block_ranges import compute_block_ranges
from ..distributions.ising import Ising
from ..distributions.mrf import MRF

_REFERENCE_DRAW_COUNT = 4
_MAX_PER_DRAW_SPINS = 250


def needs_reference_bounds(draws: ParameterDraws) -> bool:
    """Return whether bounding each draw separately would be too slow."""
    family = draws.family
    if len(draws) <= _REFERENCE_DRAW_COUNT:
        return False
    if isinstance(family, MRF):
        return not is_enumerable(family, 2**16)
    return type(family) is Ising and family.n_sites > _MAX_PER_DRAW_SPINS


class ReferenceBounds:
    """The log weight is linear in the parameters, so LREP moves by at most the range of their difference."""

    def __init__(self, draws: ParameterDraws, seconds: float) -> None:
        reference_draws = draws.thin_draws(_REFERENCE_DRAW_COUNT)
        self.families = [reference_draws.get_distribution(k) for k in range(len(reference_draws))]
        budget = TimeBudget(max(seconds, 1.0) / 2)
        reference_extremes = parallel.run_tasks(
            bound_lrep, [(family, budget) for family in self.families], "Bounding LREP"
        )
        self.upper_bounds = [extremes.upper for extremes in reference_extremes]
        self.outcomes = np.array(
            [
                outcome
                for draw_extremes in reference_extremes
                for outcome in (draw_extremes.mode, draw_extremes.anti_mode)
            ]
        )

    def bound_lrep(self, family: Family) -> tuple[float, float, float, Array]:
        """Return proved bounds on LREP, and the maximum log weight found with its outcome."""
        log_weights = family.log_weight(self.outcomes)
        reference_bounds = (
            upper + _bound_difference_range(family, reference)
            for upper, reference in zip(self.upper_bounds, self.families, strict=True)
        )
        lower = float(np.ptp(log_weights))
        return (
            lower,
            max(lower, min(_bound_range(family), *reference_bounds)),
            log_weights.max(),
            self.outcomes[log_weights.argmax()],
        )


def _bound_range(family: Family) -> float:
    return sum(compute_block_ranges(family).values())


def _bound_difference_range(family: Family, reference: Family) -> float:
    """Bound the range of the difference of two log weights."""
    if isinstance(family, Ising) and isinstance(reference, Ising):
        couplings = (family.sparse_couplings - reference.sparse_couplings).data
        return 2 * np.abs(family.fields - reference.fields).sum() + np.abs(couplings).sum()
    return _bound_range(
        family.with_parameters(
            log_tables=family.parameters["log_tables"] - reference.parameters["log_tables"]
        )
    )
