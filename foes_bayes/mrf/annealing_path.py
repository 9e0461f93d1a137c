"""The annealing path from the uniform distribution to a Potts model."""

import numpy as np

from ..algorithms.annealing.paths import SitePath, split_betas
from ..core.arrays import Array
from ..families.base import Family
from .distributions.conversions import PottsParameters
from .exact.potts_rows import pack_structure
from .mcmc.smc_kernels import CHAINS_PER_TILE
from .mcmc.smc_kernels import anneal_tiles as anneal_tiles


class PottsPath(SitePath):
    """The `SitePath` of an MRF in Potts form, vectorised across runs."""

    def __init__(self, family: Family, potts: PottsParameters) -> None:
        self.family = self.relaxed_family = family
        self.potts, self.structure = potts, pack_structure(family.n_sites, potts.edges)
        self.cardinalities, self.initial_log_z = family.cardinalities, family.log_n_outcomes
        self.sweep_cost_ns = 2.0 * potts.unary.size + 0.3 * len(potts.edges) * potts.unary.shape[1]

    def anneal(self, states: Array, segments: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Anneal through each row of ``segments``. Return each segment's log ratio per run, and the final states."""
        (run_count, n_sites), (unary, _, couplings, constant) = states.shape, self.potts
        tiles = (
            np.resize(states, (-(-run_count // CHAINS_PER_TILE), CHAINS_PER_TILE, n_sites))
            .swapaxes(1, 2)
            .astype(np.int8, order="C")
        )
        log_ratios = np.zeros((len(segments), len(tiles), CHAINS_PER_TILE))
        for segment_log_ratios, betas in zip(log_ratios, segments, strict=True):
            segment_log_ratios += constant * (betas[-1] - betas[0])
            for beta_chunk in split_betas(
                betas, max(int(2e7 / (self.sweep_cost_ns * segment_log_ratios.size)), 1)
            ):
                keys = rng.integers(2**64, size=len(beta_chunk), dtype=np.uint64)
                anneal_tiles(keys, unary, couplings, self.structure, tiles, beta_chunk, segment_log_ratios)
        return log_ratios.reshape(len(segments), -1)[:, :run_count], tiles.swapaxes(1, 2).reshape(
            -1, n_sites
        )[:run_count].astype(int)
