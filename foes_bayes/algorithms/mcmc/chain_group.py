"""Several chains of one method on one family, advanced together."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ...core.errors import AccuracyError, InputError
from ...families.base import Family
from ...families.dispatch import hook
from .latent_units import append_latent_states, get_joint_distribution
from .site_chains import SiteChain, TemperedChain
from .traces import Trace

CHAIN_METHODS = ("gibbs", "block_gibbs", "metropolis", "tempering")
GIBBS_WITH_JUMPS = "gibbs_with_jumps"
MAX_CHUNK_CELLS = 2**24


class ChainGroup(ABC):
    """A resumable group of chains that use one method."""

    method: str

    @abstractmethod
    def run(self, draws: int, *, tune: int = 0, thin: int = 1, outcomes: bool = True) -> Trace:
        """Discard ``tune`` sweeps, then record a draw every ``thin`` sweeps."""

    @abstractmethod
    def truncate_chains(self, chain_count: int) -> None:
        """Retain only the first ``chain_count`` chains."""

    @property
    def tempered_chains(self) -> list[TemperedChain]:
        """The chains, if they are tempered."""
        return []


@hook("sampling")
def create_chain_group(
    family: Family, method: str, initial_states: Array, rng: np.random.Generator
) -> ChainGroup:
    """Start one chain from each row of state numbers."""
    if method == "block_gibbs":
        raise InputError(f"Block Gibbs needs the layers of an RBM, DBM or DBN. For {family!r}, use 'gibbs'.")
    states_and_rngs = zip(initial_states, rng.spawn(len(initial_states)), strict=True)
    target = relax_constraints(family) if method == "tempering" else get_joint_distribution(family)
    return _IndependentChainGroup(
        method, [create_chain(family, target, method, *state_and_rng) for state_and_rng in states_and_rngs]
    )


@hook("sampling")
def create_chain(family: Family, target: Family, method: str, start: Array, rng: np.random.Generator) -> Any:
    """Create one Markov chain. For a method that an implementation lacks, it calls ``create_chain.default``.

    Parameters
    ----------
    family
        The distribution whose outcomes are recorded.
    target
        The distribution that the default chain runs on: ``family``, unless that has latent units or zeros.
    method
        "gibbs", "gibbs_with_jumps" or "metropolis". Leave "tempering" to the default.
    start, rng
        The initial state numbers, and the chain's own generator.

    Returns
    -------
    object
        A picklable chain. ``burn(sweeps)`` advances it, and ``trace(draws, thin, outcomes)`` advances it and
        returns a `Trace` of one chain, which may omit the states unless ``outcomes`` is true.
    """
    return _DefaultChain(family, target, method, start, rng)


class _IndependentChainGroup(ChainGroup):
    """Chains that are each a parallel task."""

    def __init__(self, method: str, chains: list[Any]) -> None:
        self.method, self.chains = method, chains

    def run(self, draws: int, *, tune: int = 0, thin: int = 1, outcomes: bool = True) -> Trace:
        tasks = [(chain, draws, tune, thin, outcomes) for chain in self.chains]
        chains, traces = zip(*parallel.run_tasks(_advance_chain, tasks, "Sampling"), strict=True)
        self.chains = list(chains)
        return Trace.concatenate(list(traces), axis=0)

    def truncate_chains(self, chain_count: int) -> None:
        del self.chains[chain_count:]

    @property
    def tempered_chains(self) -> list[TemperedChain]:
        return [chain.chain for chain in self.chains] if self.method == "tempering" else []


def _advance_chain(chain: Any, draws: int, tune: int, thin: int, outcomes: bool) -> tuple[Any, Trace]:
    if tune:
        chain.burn(tune)
    return chain, chain.trace(draws, thin, outcomes)


class _DefaultChain:
    """A single-site or tempered chain on ``target``, recorded as outcomes of ``family``."""

    def __init__(self, family: Family, target: Family, method: str, start: Array, rng: np.random.Generator):
        self.family, self.targets_family = family, target is family
        start = append_latent_states(family, start, rng)
        self.chain = (
            TemperedChain(target, start, rng)
            if method == "tempering"
            else SiteChain(
                target, start, rng, metropolis=method == "metropolis", jumps=method == GIBBS_WITH_JUMPS
            )
        )

    def burn(self, sweeps: int) -> None:
        self.chain.burn(sweeps)

    def trace(self, draws: int, thin: int, outcomes: bool) -> Trace:
        trace_chunks, max_chunk_draws = [], max(1, MAX_CHUNK_CELLS // self.family.n_sites)
        remaining_draws, remaining_attempts = draws, 20 * draws + 1000
        while remaining_draws:
            states, log_weights = self.chain.run(draw_count := min(max_chunk_draws, remaining_draws), thin)
            visible_states = states[None, :, : self.family.n_sites]
            trace_chunk = Trace.from_states(
                self.family, visible_states, log_weights[None] if self.targets_family else None
            )
            # Discarding a relaxed chain's draws of zero probability restores the target exactly.
            if not (feasible_mask := np.isfinite(trace_chunk.log_weight[0])).all():
                trace_chunk = trace_chunk[:, feasible_mask]
            trace_chunks.append(trace_chunk if outcomes else replace(trace_chunk, states=None))
            remaining_draws = remaining_draws - int(feasible_mask.sum())
            remaining_attempts = remaining_attempts - draw_count
            if remaining_attempts < 0:
                raise AccuracyError(
                    f"Only {draws - remaining_draws:,} of the {draws:,} requested draws have a finite log_weight "
                    f"after {20 * draws + 1000 - remaining_attempts:,} attempts."
                )
        return Trace.concatenate(trace_chunks, axis=1)


@hook("sampling")
def relax_constraints(family: Family) -> Family:
    """Return the joint distribution with small weights for its zeros, so that tempered chains can cross them."""
    return get_joint_distribution(family)
