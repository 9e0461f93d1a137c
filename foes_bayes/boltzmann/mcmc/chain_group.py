"""A group of block Gibbs chains."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...algorithms.mcmc.chain_group import MAX_CHUNK_CELLS, ChainGroup
from ...algorithms.mcmc.traces import Trace
from ...core.arrays import Array
from ...core.progress import track_progress
from ...mrf.distributions.spins import SPINS
from .block_gibbs import sample_block_gibbs


class BlockGibbsGroup(ChainGroup):
    """Block Gibbs, in which all chains share one matrix product."""

    method = "block_gibbs"

    def __init__(self, family: Any, starts: Array, rng: np.random.Generator) -> None:
        self.family, self.spins, self.rng = family, SPINS[starts], rng

    def run(self, draws: int, *, tune: int = 0, thin: int = 1, outcomes: bool = True) -> Trace:
        """Discard ``tune`` sweeps, then record a draw every ``thin`` sweeps."""
        traces, chunk_size = [], max(1, min(MAX_CHUNK_CELLS // self.spins.size, 2**12 // thin))
        with track_progress("Sampling", draws) as advance:
            for first_draw in range(0, draws, chunk_size):
                chunk_draw_count = min(chunk_size, draws - first_draw)
                spins = sample_block_gibbs(
                    self.family, self.spins, chunk_draw_count, self.rng, tune=tune, thin=thin
                )
                self.spins, tune = spins[:, -1].copy(), 0
                trace = Trace.from_states(self.family, (spins > 0).view(np.uint8))
                traces.append(trace if outcomes else replace(trace, states=None))
                advance(chunk_draw_count)
        return Trace.concatenate(traces, axis=1)

    def truncate_chains(self, chain_count: int) -> None:
        """Drop all but the first chains."""
        self.spins = self.spins[:chain_count]
