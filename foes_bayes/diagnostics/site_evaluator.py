"""Evaluate one-site changes of a family through its compiled rule."""

import numpy as np

from ..core.arrays import Array
from ..core.chunking import iterate_chunks
from ..core.parallel import check_cancelled
from ..families.base import Family
from .site_kernels import compute_site_changes, sweep_population


class SiteEvaluator:
    """A family's rule with a private workspace. It is not thread-safe."""

    def __init__(self, family: Family) -> None:
        rule = family.site_rule()
        self.cardinalities = family.cardinalities
        self._rule_arguments = (rule.compiled, rule.reals, rule.integers, np.empty(rule.work_size))

    def draw_uniform_states(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Draw outcomes uniformly."""
        return rng.integers(self.cardinalities, size=(draw_count, len(self.cardinalities)))

    def compute_changes(self, x: Array) -> Array:
        """Return the change in log weight for each site and state; minus infinity for a state it lacks."""
        check_cancelled()
        changes = np.full((len(self.cardinalities), self.cardinalities.max()), -np.inf)
        compute_site_changes(*self._rule_arguments, x, self.cardinalities, changes)
        return changes

    def run_sweeps(self, states: Array, beta: float, sweeps: int, rng: np.random.Generator) -> Array:
        """Update each row in place by Gibbs sweeps at ``beta``, and return the rows' log weights."""
        log_weights, scratch = np.empty(len(states)), np.empty(2 * self.cardinalities.max())
        for row_slice in iterate_chunks(len(states)):
            sweep_population(
                *self._rule_arguments,
                states[row_slice],
                self.cardinalities,
                beta,
                sweeps,
                scratch,
                rng,
                log_weights[row_slice],
            )
        return log_weights
