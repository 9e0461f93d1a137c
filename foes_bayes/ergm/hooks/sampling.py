"""Samplers of graph distributions, which hold ties and not one value per dyad."""

from typing import Any

import numpy as np

from ...algorithms.mcmc.chain_group import create_chain
from ...algorithms.mcmc.settings import ChainSettings, get_chain_settings
from ...algorithms.mcmc.traces import Trace
from ...core.arrays import Array
from ...core.parallel import Seed
from ...diagnostics.initial_states import (
    draw_initial_state,
    find_feasible_state,
    get_extreme_states,
    get_initial_states,
    get_observed_outcome,
)
from ...diagnostics.marginals import BATCH_COUNT, CHAIN_COUNT, estimate_marginals
from ...diagnostics.mixing import estimate_sweep_nanoseconds
from ...diagnostics.sample import sample_without_chains
from ...families.base import Family
from ...families.marginals import Marginals
from ..distributions.ergm import ERGM
from ..exact.sampler import sample_independent_graphs
from ..likelihood.normaliser import sample_graphs
from ..sampling import TieChain, create_graph_trace, estimate_tie_probabilities

MAX_DENSE_START_DYADS = 5000  # above this, sweeps from a dense initial graph are too slow

_MAX_GIBBS_DYADS = 1000


@sample_without_chains.register(ERGM)
def _sample_graphs(
    family: ERGM, draws: int, chains: int, outcomes: bool, rng: np.random.Generator, require_exact: bool
) -> tuple[Trace, dict[str, str]]:
    if family.design.dyad_independent:
        trace = create_graph_trace(
            family, sample_independent_graphs(family, draws * chains, rng), chains, outcomes
        )
        return trace, {"method": "exact", "algorithm": "independent dyads"}
    if exact_result := sample_without_chains.default(family, draws, chains, outcomes, rng, require_exact):
        return exact_result
    return create_graph_trace(family, sample_graphs(family, draws * chains, rng), chains, outcomes), {
        "method": "phases"
    }


@estimate_marginals.register(ERGM)
def _estimate_marginals(family: ERGM, draws: int, random_seed: Seed, progressbar: bool) -> Marginals:
    draw_count = CHAIN_COUNT * draws
    tie_probabilities, standard_errors = estimate_tie_probabilities(
        family, draw_count, CHAIN_COUNT * BATCH_COUNT, random_seed
    )
    method = f"frequencies in {draw_count:,} graphs from all phases"
    return Marginals(
        np.column_stack([1 - tie_probabilities, tie_probabilities]).ravel(),
        family.cardinalities,
        method,
        standard_error=standard_errors.repeat(2),
    )


@create_chain.register(ERGM)
def _create_chain(family: ERGM, target: Family, method: str, start: Array, rng: np.random.Generator) -> Any:
    if method == "metropolis":
        return TieChain(family, start, rng)
    return create_chain.default(family, target, method, start, rng)


@get_chain_settings.register(ERGM)
def _get_chain_settings(family: ERGM) -> ChainSettings:
    return ChainSettings(
        default_method="metropolis" if family.n_sites > _MAX_GIBBS_DYADS else "gibbs",
        monitors_sites=False,
        single_site_methods=("gibbs",),
        max_initial_state_sum=max(
            MAX_DENSE_START_DYADS, 20 * family.design.space.n, 2 * len(family.design.network.ties)
        ),
    )


@get_observed_outcome.register(ERGM)
def _get_observed_outcome(family: ERGM) -> Array | None:
    return family.observed


@get_initial_states.register(ERGM)
def _get_initial_states(family: ERGM, target: Family, method: str) -> dict[str, Array]:
    observed = family.observed
    states = np.zeros(family.n_sites, np.int64) if observed is None else family.encode(observed)
    return {"data": states} | get_extreme_states(family)


@draw_initial_state.register(ERGM)
def _draw_initial_state(family: ERGM, index: int, rng: np.random.Generator) -> Array:
    if family.n_sites <= MAX_DENSE_START_DYADS and not family.design.space.has_degree_cap:
        return draw_initial_state.default(family, index, rng)
    tie_count = (index + 1) * family.design.space.n
    return (rng.random(family.n_sites) < tie_count / family.n_sites).astype(np.int64)


@find_feasible_state.register(ERGM)
def _find_feasible_state(family: ERGM, states: Array, rng: np.random.Generator) -> Array:
    space = family.design.space
    return (
        family.encode(family.outcome(space.restrict_ties(family.ties(states))))
        if space.has_degree_cap
        else states
    )


@estimate_sweep_nanoseconds.register(ERGM)
def _estimate_sweep_nanoseconds(family: ERGM, mode: Any) -> float:
    tie_count = max(len(family.design.network.ties), family.design.space.n)
    if mode is not None and family.n_sites < 10**6:
        tie_count = max(tie_count, np.asarray(mode).sum() // 4)
    return 3 * family.n_sites + tie_count * (300 + 20 * tie_count / family.design.space.n)
