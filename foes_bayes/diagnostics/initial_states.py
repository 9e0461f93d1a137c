"""Initial states of chains, which must be dispersed to reveal a second mode."""

from typing import Any

import numpy as np

from ..algorithms.mcmc.chain_group import relax_constraints
from ..algorithms.mcmc.settings import get_chain_settings
from ..algorithms.mcmc.site_chains import SiteChain
from ..algorithms.optimization.maximization import TimeBudget
from ..core.arrays import Array
from ..core.errors import AccuracyError, InputError
from ..families.base import Family
from ..families.dispatch import hook
from .lrep import bound_lrep

_SEARCH_SECONDS = 0.2  # nominal seconds, not wall-clock time


def encode_initial_states(family: Family, name: str, outcomes: Any) -> Array:
    """Return a user's outcomes as rows of state numbers."""
    states = family.encode(outcomes).reshape(-1, family.n_sites)
    if not len(states):
        raise InputError(f"{name} holds no outcome.")
    return states


def create_dispersed_states(
    family: Family,
    min_state_count: int,
    rng: np.random.Generator,
    fixed_states: dict[str, Array] | None = None,
) -> dict[str, Array]:
    """Return at least ``min_state_count`` named initial states: ``fixed_states``, then random ones.

    By default ``fixed_states`` holds the lowest and the highest state at every site.
    """
    highest_states = family.cardinalities - 1
    initial_states = dict(
        {"lowest": 0 * highest_states, "highest": highest_states} if fixed_states is None else fixed_states
    )
    for k in range(min_state_count - len(initial_states)):
        initial_states[f"random {k + 1}"] = draw_initial_state(family, k, rng)
    candidate_states = {
        name: find_feasible_state(family, states, rng) for name, states in initial_states.items()
    }
    feasible_states = [states for states in candidate_states.values() if states is not None]
    if 2 * len(feasible_states) <= len(candidate_states):
        # Chains from the few outcomes left would agree by construction, whatever the distribution.
        raise AccuracyError(
            f"The zeros of {family!r} are so restrictive that chains cannot be started far apart, so nothing "
            "could show that they mix. Use method='exact' or fb.marginals, or run a named method from your "
            "own start=."
        )
    return {
        name: feasible_states[k % len(feasible_states)] if states is None else states
        for k, (name, states) in enumerate(candidate_states.items())
    }


def get_extreme_states(family: Family, mode: Any = None, anti_mode: Any = None) -> dict[str, Array]:
    """Return the mode, its opposite at every site, and the anti-mode, as far as they are known."""
    if mode is None:
        extremes = bound_lrep(family, TimeBudget(_SEARCH_SECONDS))
        mode, anti_mode = extremes.mode, extremes.anti_mode if anti_mode is None else anti_mode
    mode_states = family.encode(np.asarray(mode))
    candidate_states = {"mode": mode_states, "opposite of the mode": (mode_states + 1) % family.cardinalities}
    if anti_mode is not None:
        candidate_states["anti-mode"] = family.encode(np.asarray(anti_mode))
    max_sum = get_chain_settings(family).max_initial_state_sum
    return {
        name: states for name, states in candidate_states.items() if name == "mode" or states.sum() <= max_sum
    }


@hook("sampling")
def get_initial_states(family: Family, target: Family, method: str) -> dict[str, Array] | None:
    """Return the named, non-random initial states of `sample` on ``target``, or None for the default."""
    if method != "auto":
        return None
    highest_states = target.cardinalities - 1
    return get_extreme_states(target) | {"lowest": 0 * highest_states, "highest": highest_states}


@hook("sampling")
def draw_initial_state(family: Family, index: int, rng: np.random.Generator) -> Array:
    """Draw the state numbers of the random initial state with this index."""
    return rng.integers(family.cardinalities)


@hook("sampling")
def get_observed_outcome(family: Family) -> Array | None:
    """Return the observed outcome that the distribution itself stores, if any."""
    return None


@hook("sampling")
def find_feasible_state(family: Family, states: Array, rng: np.random.Generator) -> Array | None:
    """Return the outcome if its probability is positive, and otherwise search from it for one that is."""
    if np.isfinite(family._log_weights(states[None])[0]):
        return states
    relaxed_family = relax_constraints(family)
    for sweeps in (1, 10, 100):
        for beta in np.geomspace(0.01, 1.0, 10):
            chain = SiteChain(relaxed_family, states, rng, beta=beta)
            chain.burn(sweeps)
            states = chain.state
        if np.isfinite(family._log_weights(states[None])[0]):
            return states
    return None
