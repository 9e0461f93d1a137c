"""Draw outcomes from any distribution."""

import json
import time
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..algorithms.exact.sampler import get_exact_sampler
from ..algorithms.mcmc.chain_group import CHAIN_METHODS, create_chain_group
from ..algorithms.mcmc.convergence import MAX_AUTO_SAMPLER_R_HAT
from ..algorithms.mcmc.latent_units import (
    append_latent_states,
    get_recorded_distribution,
    has_tractable_log_weights,
)
from ..algorithms.mcmc.sampler_selection import count_pilot_chains, select_sampler, tune_thinning
from ..algorithms.mcmc.settings import get_chain_settings
from ..algorithms.mcmc.traces import ConvergenceSummary, Trace
from ..core import parallel
from ..core.arrays import Array, validate_integer
from ..core.errors import AccuracyError, InputError, LimitError, create_unknown_name_error, warn_user
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .initial_states import create_dispersed_states, encode_initial_states, get_initial_states

SAMPLING_METHODS = ("auto", "exact", *CHAIN_METHODS)
MAX_DRAW_BYTES = 2**31
MAX_CHAIN_SITES = 2**24
_MIN_DIAGNOSTIC_DRAWS = 100
_RESERVED_NAMES = {"x", "chain", "draw", "site"}


def sample(
    distribution: Family,
    draws: int = 1000,
    chains: int = 4,
    method: str = "auto",
    random_seed: Seed = None,
    *,
    tune: int | None = None,
    thin: int | None = None,
    start: Any = None,
    outcomes: bool = True,
    time_budget: float = 60.0,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw outcomes from a distribution at fixed parameters.

    Parameters
    ----------
    distribution
        Any distribution.
    draws, chains
        Draws per chain, and chains.
    method
        "auto" draws exactly where that is quick. Otherwise it runs Gibbs from starts far apart, and adds
        global flips and then tempering while those chains disagree; a graph model's phases are weighed and
        drawn separately. The others are "exact", "gibbs", "block_gibbs", "metropolis" and "tempering".
    random_seed
        The same seed gives the same draws, on any number of cores.
    tune
        Sweeps to discard first; by default 500. Tempering adapts its ladder during them.
    thin
        Sweeps per draw. By default 1, except that "auto" and "tempering" choose it by trial runs.
    start
        One outcome, or one per chain, for a named Markov chain method. By default they lie far apart.
    outcomes
        False keeps only the statistics, which saves memory.
    time_budget
        The seconds after which trial runs give up.
    cores, client, progressbar
        Local threads, a Dask client, and whether long runs show their progress.

    Returns
    -------
    xarray.DataTree
        ``posterior`` holds ``x`` (chain, draw, site) in the family's coding, and the family's statistics.
        ``sample_stats`` holds ``log_weight``. ``attrs`` names the method and lists any problems, which are
        also issued as notices. Tempering adds a ``ladder`` group.

    Raises
    ------
    AccuracyError
        If "auto" could not get chains to agree. Its ``partial`` holds the last trial run.
    """
    check_family(distribution)
    if method not in SAMPLING_METHODS:
        raise create_unknown_name_error("method", method, SAMPLING_METHODS)
    draws, chains = validate_integer("draws", draws), validate_integer("chains", chains)
    tune = 500 if tune is None else validate_integer("tune", tune, 0)
    thin = None if thin is None else validate_integer("thin", thin)
    if start is not None and method not in CHAIN_METHODS:
        raise InputError(f"start needs a Markov chain method, such as 'gibbs', not {method!r}.")
    if not isinstance(time_budget, int | float) or not time_budget > 0:
        raise InputError(f"time_budget must be a positive number of seconds, not {time_budget!r}.")
    if (
        required_bytes := draws
        * chains
        * (64 + outcomes * distribution.n_sites * distribution.alphabet.itemsize)
    ) > MAX_DRAW_BYTES:
        raise LimitError(
            f"These draws would take {required_bytes / 2**30:.3g} GiB, and the limit is {MAX_DRAW_BYTES >> 30}. "
            "Take fewer, or keep only their statistics with outcomes=False."
        )
    rng = parallel.create_generator(random_seed)
    with parallel.workers(cores, client), enable_progress(progressbar):
        if method not in CHAIN_METHODS:
            if result := sample_without_chains(distribution, draws, chains, outcomes, rng, method == "exact"):
                return _build_datatree(distribution, result[0], outcomes, **result[1])
            if replicates := distribution.split_replicates():
                component, copy_count = replicates
                settings: dict[str, Any] = {"tune": tune, "thin": thin, "time_budget": time_budget}
                component_idata = sample(
                    component,
                    draws,
                    chains * copy_count,
                    method,
                    rng,
                    progressbar=progressbar,
                    **settings,
                )
                states = component.encode(component_idata["posterior"].to_dataset()["x"].values)
                states = (
                    states.reshape(chains, copy_count, draws, -1).swapaxes(1, 2).reshape(chains, draws, -1)
                )
                return _build_datatree(
                    distribution,
                    Trace.from_states(distribution, states),
                    outcomes,
                    method=component_idata.attrs["method"],
                )
        if distribution.n_sites > MAX_CHAIN_SITES:
            raise LimitError(
                f"Chains hold every site, at most {MAX_CHAIN_SITES:,}, and this one has {distribution.n_sites:,}. "
                "For a graph or for independent sites, use method='auto'."
            )
        deadline = time.monotonic() + time_budget
        return _sample_with_chains(
            distribution, draws, chains, method, tune, thin, start, outcomes, deadline, rng
        )


@hook("sampling")
def sample_without_chains(
    family: Family, draws: int, chains: int, outcomes: bool, rng: np.random.Generator, require_exact: bool
) -> tuple[Trace, dict[str, str]] | None:
    """Return draws and the attributes that name their method, or None if Markov chains are needed.

    With ``require_exact``, the draws must be exact, or a `LimitError` is raised.
    """
    if (sampler := get_exact_sampler(family, at_any_cost=require_exact)) is None:
        if require_exact:
            raise LimitError(
                f"{family!r} is too large for exact draws, which need independent sites, a small layer, a "
                "narrow graph or at most 2^30 outcomes. Use method='auto'."
            )
        return None
    trace_chunks, chunk_draws = [], max(1, MAX_DRAW_BYTES // 32 // (chains * family.n_sites))
    for draw_offset in range(0, draws, chunk_draws):
        states = sampler[1](chains * min(chunk_draws, draws - draw_offset), rng).reshape(
            chains, -1, family.n_sites
        )
        trace_chunk = Trace.from_states(family, states, _create_placeholder_log_weights(family, states))
        trace_chunks.append(
            replace(trace_chunk, states=states.astype(np.min_scalar_type(states.max())) if outcomes else None)
        )
    return Trace.concatenate(trace_chunks, axis=1), {"method": "exact", "algorithm": sampler[0]}


def _sample_with_chains(
    family: Family,
    draws: int,
    chains: int,
    method: str,
    tune: int,
    thin: int | None,
    start: Any,
    outcomes: bool,
    deadline: float,
    rng: np.random.Generator,
) -> xr.DataTree:
    target = get_recorded_distribution(family)
    initial_states = _create_initial_states(family, target, chains, method, start, rng)
    problems = []
    if method == "auto" or (method == "tempering" and thin is None):
        if method == "auto":
            trial = select_sampler(target, initial_states, chains, tune, thin or 1, deadline, rng)
        else:
            trial = tune_thinning(create_chain_group(target, method, initial_states, rng), tune, 1, deadline)
        if trial.failure and method == "auto":
            raise AccuracyError(
                f"No sampler could be shown to mix on {family!r}. With {trial.chain_group.method}, "
                f"{trial.failure}. Raise time_budget, or inspect the chains with fb.mixing.",
                _build_datatree(
                    family,
                    _select_visible_sites(family, target, trial.trace),
                    True,
                    method=trial.chain_group.method,
                ),
            )
        if trial.failure:
            problems.append(f"Tempering did not settle: {trial.failure}. Raise time_budget.")
        chain_group, thin, tune = trial.chain_group, trial.thin, 0
    else:
        chain_group, thin = create_chain_group(target, method, initial_states, rng), thin or 1
    chain_group.truncate_chains(chains)
    trace = chain_group.run(draws, tune=tune, thin=thin, outcomes=outcomes or target is not family)
    attrs: dict[str, Any] = {"method": chain_group.method, "thin": thin}
    monitors_sites = get_chain_settings(family).monitors_sites
    convergence = (
        ConvergenceSummary.from_trace(trace, include_sites=monitors_sites)
        if draws >= _MIN_DIAGNOSTIC_DRAWS
        else None
    )
    if convergence:
        attrs |= {"r_hat": convergence.r_hat, "ess": convergence.ess}
    # A short run of chains that have passed their trials can exceed the limit through sampling error.
    if (
        convergence
        and not convergence.converged
        and (method != "auto" or convergence.r_hat > MAX_AUTO_SAMPLER_R_HAT)
    ):
        remedy = "Raise thin" if method in ("auto", "tempering") else "Use method='auto'"
        problems.append(
            f"The chains disagree, so these draws are not to be trusted: {convergence}. {remedy}."
        )
    idata = _build_datatree(
        family, _select_visible_sites(family, target, trace), outcomes, **attrs, problems=json.dumps(problems)
    )
    if chain_group.tempered_chains:
        idata["ladder"] = _build_ladder_group(chain_group.tempered_chains)
    if problems and method == "auto":
        raise AccuracyError(problems[0], idata)
    for problem in problems:
        warn_user(problem)
    return idata


def _create_initial_states(
    family: Family, target: Family, chains: int, method: str, start: Any, rng: np.random.Generator
) -> Array:
    if start is not None:
        start_states = encode_initial_states(family, "start", start)
        if len(start_states) not in (1, chains):
            raise InputError(
                f"start must be one outcome, or one for each of {chains} chains, not {len(start_states)}."
            )
        start_states = np.broadcast_to(start_states, (chains, family.n_sites))
        if target is not family:
            return np.array([append_latent_states(family, row, rng) for row in start_states])
        if not np.isfinite(family._log_weights(np.array(start_states))).all():
            raise InputError("start has probability zero.")
        return start_states
    fixed_states = get_initial_states(family, target, method)
    state_count = count_pilot_chains(chains) if method == "auto" else max(chains, 2)
    return np.array(list(create_dispersed_states(target, state_count, rng, fixed_states).values()))[
        :state_count
    ]


def _create_placeholder_log_weights(family: Family, states: Array) -> Array | None:
    """Return NaNs for a deep family in which each visible outcome's weight would be a long sum."""
    return None if has_tractable_log_weights(family) else np.full(states.shape[:2], np.nan)


def _select_visible_sites(family: Family, target: Family, trace: Trace) -> Trace:
    if target is family or trace.states is None:
        return trace
    states = trace.states[..., : family.n_sites]
    return Trace.from_states(family, states, _create_placeholder_log_weights(family, states))


def _build_datatree(family: Family, trace: Trace, outcomes: bool, **attrs: Any) -> xr.DataTree:
    dims = ("chain", "draw")
    coords = xr.Coordinates(dict(zip(dims, map(np.arange, trace.log_weight.shape), strict=True)))
    variables: dict[str, Any] = {}
    if outcomes and trace.states is not None:
        variables = {
            "x": ((*dims, "site"), _decode_in_chunks(family, trace.states)),
            "site": np.arange(family.n_sites),
        }
    for name, values in trace.statistics.items():
        # A DataTree cannot hold a slash in a name.
        variables[name.replace("/", "_") + "_" * (name in _RESERVED_NAMES)] = dims, values
    sample_stats = {} if np.isnan(trace.log_weight).any() else {"log_weight": (dims, trace.log_weight)}
    groups = {"posterior": variables, "sample_stats": sample_stats}
    idata = xr.DataTree(
        children={name: xr.DataTree(xr.Dataset(group, coords)) for name, group in groups.items()}
    )
    idata.attrs = {"problems": "[]"} | attrs
    return idata


def _decode_in_chunks(family: Family, states: Array) -> Array:
    """Turn state numbers into the family's coding in chunks, overwriting them if the sizes agree."""
    alphabet = family.alphabet
    x = (
        states.view(alphabet.dtype)
        if alphabet.itemsize == states.itemsize
        else np.empty(states.shape, alphabet.dtype)
    )
    chunk_draws = max(1, 2**20 // states[:, 0].size)
    for draw_offset in range(0, states.shape[1], chunk_draws):
        x[:, draw_offset : draw_offset + chunk_draws] = alphabet.take(
            states[:, draw_offset : draw_offset + chunk_draws]
        )
    return x


def _build_ladder_group(tempered_chains: list[Any]) -> xr.Dataset:
    """Tabulate each chain's own ladder from beta = 1 down, padded with NaN."""
    betas, rejection_rates = np.full(
        (2, len(tempered_chains), max(len(chain.betas) for chain in tempered_chains)), np.nan
    )
    for k, chain in enumerate(tempered_chains):
        betas[k, : len(chain.betas)] = chain.betas[::-1]
        rejection_rates[k, : len(chain.betas) - 1] = chain.rejection_rates[::-1]
    return xr.Dataset(
        {
            "beta": (("chain", "rung"), betas),
            "rejection_rate": (("chain", "rung"), rejection_rates),
            "round_trips": ("chain", [chain.round_trips for chain in tempered_chains]),
        }
    )
