"""Single-site chains and parallel tempering, for any family."""

import math

import numpy as np

from ...core.arrays import Array
from ...core.chunking import iterate_chunks
from ...families.base import Family
from .parallel_tempering import DIRECTION_UNSET, advance_replicas

MAX_RUNG_COUNT = 256
_TARGET_REJECTION_RATE = (
    0.4  # between neighbouring rungs; round trips per unit of work are flat from 0.3 to 0.6
)


class SiteChain:
    """A resumable Gibbs or Metropolis chain on the weights raised to the power ``beta``.

    Parameters
    ----------
    initial_state
        State numbers.
    jumps
        After each sweep, also propose to rotate every site's state together. For spins this is a global flip,
        which passes between mirror-image modes in one step.
    """

    def __init__(
        self,
        family: Family,
        initial_state: Array,
        rng: np.random.Generator,
        *,
        beta: float = 1.0,
        metropolis: bool = False,
        jumps: bool = False,
    ) -> None:
        self.rng, self._move_flags = rng, (metropolis, jumps)
        self._rule, self._cardinalities = family.site_rule(), family.cardinalities
        self.round_trips = 0
        self._set_ladder(np.array([float(beta)]), np.array([initial_state], dtype=np.int64))

    def _set_ladder(self, betas: Array, states: Array) -> None:
        rung_count = len(betas)
        self.betas, self._states, self._replica_indices = betas, states, np.arange(rung_count)
        self._workspaces, self._log_weights = (
            np.empty((rung_count, self._rule.work_size)),
            np.empty(rung_count),
        )
        self._directions, self._rejection_sums = (
            np.full(rung_count, DIRECTION_UNSET),
            np.zeros(rung_count - 1),
        )
        self._log_weight_sums, self._elapsed_sweeps = np.zeros(rung_count), 0

    @property
    def state(self) -> Array:
        """The present state numbers."""
        return self._states[self._replica_indices[-1]].copy()

    def burn(self, sweeps: int) -> None:
        """Advance without recording."""
        for chunk in iterate_chunks(sweeps):
            self._advance_replicas(1, chunk.stop - chunk.start)

    def run(self, draws: int, thin: int = 1) -> tuple[Array, Array]:
        """Return state numbers, in the narrowest integer type, and untempered log weights."""
        states, log_weights = self._allocate_draws(draws)
        # Chunks are measured in sweeps, since one thinned draw can be slow.
        for chunk in iterate_chunks(draws * thin):
            sweep_index = chunk.start
            while sweep_index < chunk.stop:
                complete_draw_count = 0 if sweep_index % thin else (chunk.stop - sweep_index) // thin
                draw_count, sweeps = (
                    (complete_draw_count, thin)
                    if complete_draw_count
                    else (1, min(thin - sweep_index % thin, chunk.stop - sweep_index))
                )
                draw_slice = slice(sweep_index // thin, sweep_index // thin + draw_count)
                states[draw_slice], log_weights[draw_slice] = self._advance_replicas(draw_count, sweeps)
                sweep_index += draw_count * sweeps
        return states, log_weights

    def _allocate_draws(self, draws: int) -> tuple[Array, Array]:
        state_dtype = np.uint8 if self._cardinalities.max() <= 256 else np.int64
        return np.empty((draws, len(self._cardinalities)), dtype=state_dtype), np.empty(draws)

    def _advance_replicas(self, draws: int, thin: int) -> tuple[Array, Array]:
        rule, output_arrays = self._rule, self._allocate_draws(draws)
        model_arguments = rule.compiled, rule.reals, rule.integers, self._cardinalities, *self._move_flags
        ladder_arguments = (
            self.betas,
            self._replica_indices,
            self._states,
            self._workspaces,
            self._log_weights,
        )
        accumulators = self._directions, self._rejection_sums, self._log_weight_sums
        self.round_trips += advance_replicas(
            *model_arguments,
            *ladder_arguments,
            *accumulators,
            self._elapsed_sweeps,
            thin,
            self.rng,
            *output_arrays,
        )
        self._elapsed_sweeps += draws * thin
        return output_arrays


class TemperedChain(SiteChain):
    """Non-reversible parallel tempering, from the uniform distribution at beta = 0 to the family at 1.

    `burn` adapts the ladder; `run` keeps it fixed. The method is that of Syed, Bouchard-Cote, Deligiannidis
    and Doucet (2022).
    """

    def __init__(self, family: Family, initial_state: Array, rng: np.random.Generator) -> None:
        super().__init__(family, initial_state, rng)
        betas = np.append(0.0, np.geomspace(1e-3, 1.0, 7))
        self._set_ladder(betas, np.repeat(self._states, len(betas), axis=0))

    @property
    def rejection_rates(self) -> Array:
        """The fraction of swaps rejected between each rung and the next, on the present ladder."""
        return np.minimum(1.0, self._rejection_sums / max(self._elapsed_sweeps / 2, 1))

    @property
    def log_z_ratio(self) -> float:
        """A rough estimate of log Z less its value at beta = 0, by integration along the present ladder."""
        return float(np.trapezoid(self._log_weight_sums / self._elapsed_sweeps, self.betas))

    def burn(self, sweeps: int) -> None:
        """Advance in rounds of doubling length, moving the rungs after each but the last."""
        for sweep_fraction in (1 / 64, 1 / 64, 1 / 64, 1 / 64, 1 / 16, 1 / 8, 1 / 4) if sweeps else ():
            super().burn(2 * math.ceil(sweeps * sweep_fraction / 2))
            self._adapt_ladder()
        super().burn(sweeps // 2)
        self.round_trips = 0

    def _adapt_ladder(self) -> None:
        """Space the rungs so that all adjacent pairs have equal rejection rates."""
        # Adding beta keeps some rungs where no swap was rejected, in case a replica gets there later.
        cumulative_barrier = np.append(0.0, np.cumsum(self.rejection_rates)) + self.betas
        rung_count = min(MAX_RUNG_COUNT, math.ceil(cumulative_barrier[-1] / _TARGET_REJECTION_RATE) + 1)
        rung_positions = np.interp(
            np.linspace(0.0, cumulative_barrier[-1], rung_count),
            cumulative_barrier,
            np.arange(len(cumulative_barrier)),
        )
        nearest_replicas = self._replica_indices[rung_positions.round().astype(int)]
        self._set_ladder(
            np.interp(rung_positions, np.arange(len(cumulative_barrier)), self.betas),
            self._states[nearest_replicas],
        )
