"""The annealing path from independent spins to an RBM."""

import numpy as np

from ..algorithms.annealing.paths import split_betas
from ..core.arrays import Array
from ..mrf.distributions.spins import log2cosh
from .distributions.layers import draw_spins
from .distributions.rbm import RBM
from .mcmc.block_gibbs import LayerChains, draw_key
from .mcmc.layer_sweeps import anneal_layers


class LayerPath:
    """The block Gibbs path from independent spins in ``base_fields`` to an RBM. States are visible spins.

    The non-zero cells of ``clamped_row`` stay fixed, so the normaliser is the weight of those cells.
    """

    def __init__(self, rbm: RBM, base_fields: Array, clamped_row: Array | None = None) -> None:
        self.rbm, self.base_fields, self.clamped_row = rbm, base_fields, clamped_row
        site_log_normalisers = (
            log2cosh(base_fields)
            if clamped_row is None
            else np.where(clamped_row, clamped_row * base_fields, log2cosh(base_fields))
        )
        self.initial_log_z = float(site_log_normalisers.sum() + rbm.n_hidden * np.log(2))
        self.sweep_cost_ns = 0.05 * rbm.weights.size + 4 * sum(rbm.weights.shape) + 30

    def draw_initial_states(self, run_count: int, rng: np.random.Generator) -> Array:
        """Draw from the base."""
        return draw_spins(np.tile(self.base_fields, (run_count, 1)), rng)

    def anneal(self, states: Array, segments: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pass through each row of betas in turn. Return each segment's log ratio per run, and the last states."""
        chains = LayerChains(
            self.rbm,
            states,
            None if self.clamped_row is None else np.tile(self.clamped_row, (len(states), 1)),
        )
        log_ratios = np.zeros((len(segments), len(states)))
        for log_ratio, betas in zip(log_ratios, segments, strict=True):
            for beta_chunk in split_betas(betas, min(chains.sweeps_per_call, 4096)):
                energies = np.empty((len(beta_chunk) - 1, len(states)))
                arguments = (
                    self.base_fields,
                    chains.clamped_rows,
                    chains.visible_spins,
                    beta_chunk[:-1],
                    energies,
                )
                anneal_layers(draw_key(rng), *chains.parameters, *arguments)
                log_ratio += np.diff(beta_chunk) @ energies
        return log_ratios, chains.visible_spins.astype(np.int8)

    def compute_log_correction(self, states: Array) -> Array:
        """Return the log ratio of the family's weight to the weight at the path's end, which are equal."""
        return np.zeros(len(states))


def estimate_independent_fields(spins: Array) -> Array:
    """Return the fields of independent spins that match the observed means of ``spins``, shrunk towards 0."""
    return np.arctanh(0.98 * spins.sum(axis=0) / (np.count_nonzero(spins, axis=0) + 2))
