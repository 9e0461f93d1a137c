"""Draws of graphs, stored as ties arrays and expanded to one value per dyad only if outcomes are requested."""

import numpy as np

from ..algorithms.mcmc.traces import Trace
from ..core.arrays import Array
from ..core.chunking import iterate_chunks
from ..core.parallel import Seed, check_cancelled
from .distributions.ergm import ERGM
from .exact.sampler import encode_graphs
from .likelihood.normaliser import sample_graphs
from .mcmc.chain import GraphChain


def create_graph_trace(
    family: ERGM,
    graphs: list[Array],
    chain_count: int,
    include_outcomes: bool,
    statistics: Array | None = None,
) -> Trace:
    """Create a trace from ``graphs``, which are ordered by chain."""
    design = family.design
    if statistics is None:
        statistics = np.concatenate(
            [list(map(design.compute_statistics, graphs[chunk])) for chunk in iterate_chunks(len(graphs))]
        )
    values = statistics.reshape(chain_count, -1, len(design.names))
    return Trace(
        encode_graphs(family, graphs).reshape(chain_count, -1, family.n_sites) if include_outcomes else None,
        values @ family.coefficients,
        dict(zip(design.names, np.moveaxis(values, -1, 0), strict=True)),
    )


def estimate_tie_probabilities(
    family: ERGM, draw_count: int, batch_count: int, random_seed: Seed
) -> tuple[Array, Array]:
    """Return each dyad's tie frequency in draws from all phases, and its batch-means standard error."""
    space = family.design.space
    # Dyads decorrelate much faster than the statistics, and batch means cover the remaining autocorrelation.
    keys = space.compute_keys(space.get_dyads())
    graphs = sample_graphs(family, draw_count, random_seed, draw_interval=2)
    sums = np.zeros((2, family.n_sites))
    for k in range(batch_count):
        check_cancelled()
        batch = graphs[k * draw_count // batch_count : (k + 1) * draw_count // batch_count]
        sites = np.searchsorted(keys, space.compute_keys(np.concatenate(batch)))
        frequencies = np.bincount(sites, minlength=family.n_sites) / len(batch)
        sums += frequencies, frequencies**2
    mean, mean_square = sums / batch_count
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0) / (batch_count - 1))


class TieChain:
    """Metropolis-Hastings with proposals that follow the ties, so that a sparse graph's sweep is short."""

    round_trips = 0

    def __init__(self, family: ERGM, initial_states: Array, rng: np.random.Generator) -> None:
        self.family = family
        self.chain = GraphChain(
            family.design, family.coefficients, rng, initial_ties=family.ties(initial_states)
        )

    def burn(self, sweeps: int) -> None:
        """Advance without recording, and tune the proposals."""
        self.chain.burn_in(sweeps)

    def trace(self, draws: int, thin: int, outcomes: bool) -> Trace:
        """Advance and record."""
        if not outcomes:
            return create_graph_trace(self.family, [], 1, False, self.chain.sample_statistics(draws, thin))
        rows, graphs = zip(
            *((self.chain.sample_statistics(1, thin), self.chain.ties) for _ in range(draws)), strict=True
        )
        return create_graph_trace(self.family, list(graphs), 1, True, np.concatenate(rows))
