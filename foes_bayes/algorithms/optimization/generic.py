"""Extremes of any family, from its site rule alone: enumeration where it is affordable, else search."""

import math
from functools import partial

import numpy as np

from ...core.arrays import Array
from ...core.progress import track_progress
from ...families.base import Family, SiteRule
from ..exact import enumeration
from .flip_search import anneal_flip, find_max_flip_in_table
from .maximization import DEFAULT_BUDGET_SECONDS, MaximizationState, SolverSteps
from .simulated_annealing import Annealer


def estimate_change_seconds(rule: SiteRule, n_sites: int) -> float:
    """Estimate the cost of one change. A rule that allocates evaluates a user's function on the whole outcome."""
    if getattr(rule, "interpreted", False):
        return 1.5e-5 + 2e-7 * n_sites
    if rule.allocates:
        return 2e-7 + 2e-8 * n_sites
    return 3e-8 + 5e-9 * rule.work_size / n_sites


def should_enumerate(
    distribution: Family,
    seconds_per_change: float,
    seconds: float,
    max_outcomes: int = enumeration.MAX_OUTCOMES,
) -> bool:
    """Return whether to enumerate. Tiny families always qualify, and small ones at the default budget."""
    if (
        seconds >= DEFAULT_BUDGET_SECONDS
        and seconds_per_change < 1e-4
        and enumeration.is_feasible(distribution, enumeration.MAX_AUTO_OUTCOMES)
    ):
        return True
    return enumeration.is_feasible(distribution, min(max(seconds, 0.01) / seconds_per_change, max_outcomes))


def should_tabulate_flips(distribution: Family, seconds_per_change: float, seconds: float) -> bool:
    """Return whether to tabulate every log weight and compare adjacent outcomes."""
    return should_enumerate(distribution, seconds_per_change + 4e-9 * distribution.n_sites, seconds, 2**23)


def enumerate_extremes(distribution: Family) -> tuple[MaximizationState, MaximizationState]:
    """Return the highest and the negated lowest log weight among the possible outcomes."""
    maximum, negated_minimum = MaximizationState(), MaximizationState()
    with track_progress("Enumerating", math.exp(distribution.log_n_outcomes)) as advance_progress:
        for block_offset, block in enumeration.iterate_blocks(distribution):
            advance_progress(len(block))
            for maximization, signed_log_weights in (
                (maximum, block),
                (negated_minimum, np.where(block > -np.inf, -block, -np.inf)),
            ):
                maximization.update_incumbent(
                    signed_log_weights.max(), block_offset + signed_log_weights.argmax()
                )
    for maximization in (maximum, negated_minimum):
        maximization.witness = enumeration.decode_indices(distribution, maximization.witness)
        maximization.update_upper_bound(maximization.value, "enumeration")
    return maximum, negated_minimum


def propose_states(
    maximization: MaximizationState, distribution: Family, sign: float, states: Array
) -> float:
    """Propose ``states`` as the incumbent of the maximization of ``sign`` times the log weight."""
    return maximization.update_incumbent(sign * distribution._log_weights(states[None])[0], states)


def create_search_maximizer(
    distribution: Family, rule: SiteRule, seconds_per_change: float, sign: float, initial_states: list[Array]
) -> MaximizationState:
    """Create a search from ``initial_states``, with no upper bound."""
    maximization = MaximizationState()
    propose_candidate = partial(propose_states, maximization, distribution, sign)
    for initial_state in initial_states:
        propose_candidate(initial_state)
    maximization.solvers = [
        Annealer(rule, distribution.cardinalities, sign, distribution.n_sites * seconds_per_change).search(
            maximization.witness, propose_candidate
        )
    ]
    return maximization


def create_candidate_states(distribution: Family) -> list[Array]:
    """Return constant, cyclic and random outcomes, which are often extreme or near it."""
    n_sites, cardinalities = distribution.n_sites, distribution.cardinalities
    constant_states = [
        np.full(n_sites, state) % cardinalities
        for state in np.unique(np.linspace(0, cardinalities.max() - 1, 8).astype(int))
    ]
    return [
        *constant_states,
        np.arange(n_sites) % cardinalities,
        np.random.default_rng(0).integers(cardinalities),
    ]


def create_generic_maximizers(
    distribution: Family, seconds: float
) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the log weight and of its negative."""
    rule = distribution.site_rule()
    seconds_per_change = estimate_change_seconds(rule, distribution.n_sites)
    if should_enumerate(distribution, seconds_per_change, seconds):
        return enumerate_extremes(distribution)
    create_maximizer = partial(
        create_search_maximizer,
        distribution,
        rule,
        seconds_per_change,
        initial_states=create_candidate_states(distribution),
    )
    return create_maximizer(1.0), create_maximizer(-1.0)


def create_generic_flip_maximizer(
    distribution: Family, seconds: float, seconds_per_change: float = 0.0
) -> MaximizationState:
    """Create the maximization of the loss across one change. ``seconds_per_change=0`` is estimated."""
    rule, n_sites, cardinalities = distribution.site_rule(), distribution.n_sites, distribution.cardinalities
    seconds_per_change = seconds_per_change or estimate_change_seconds(rule, n_sites)
    if should_tabulate_flips(distribution, seconds_per_change, seconds):
        return find_max_flip_in_table(enumeration.compute_log_weights(distribution).reshape(cardinalities))
    maximization, rng = MaximizationState(), np.random.default_rng(0)
    sites, initial_states = np.flatnonzero(cardinalities > 1), create_candidate_states(distribution)

    def propose_candidate(states: Array, site: int, state: int) -> None:
        state_pair = np.stack([states, states])
        state_pair[1, site] = state
        log_weights = distribution._log_weights(state_pair)
        max_index = int(log_weights.argmax())
        maximization.update_incumbent(
            np.ptp(log_weights), (state_pair[max_index], site, int(state_pair[1 - max_index, site]))
        )

    def search_flips() -> SolverSteps:
        sweep_seconds = 3 * n_sites * seconds_per_change
        for round_index in range(64):
            sweep_count = int(min(2 ** (round_index + 1), max(1, 0.2 / sweep_seconds)))
            for attempt_index, site in enumerate(
                [maximization.witness[1]] * 4 + rng.permutation(sites)[:60].tolist()
            ):
                yield sweep_count * sweep_seconds + 1e-4
                states = (
                    initial_states[attempt_index % len(initial_states)]
                    if round_index == 0
                    else maximization.witness[0]
                ).copy()
                states[site], state = rng.permutation(cardinalities[site])[:2]
                temperatures = maximization.value / n_sites * np.linspace(round_index % 2, 0.0, sweep_count)
                propose_candidate(
                    *anneal_flip(rule, cardinalities, (states, site, state), temperatures, rng)[1]
                )

    for states in initial_states:
        site = int(rng.choice(sites))
        propose_candidate(states, site, (states[site] + 1) % cardinalities[site])
    maximization.solvers = [search_flips()]
    return maximization
