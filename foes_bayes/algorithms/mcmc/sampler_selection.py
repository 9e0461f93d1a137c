"""Select a sampler and a thinning interval at which chains from dispersed initial states converge."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...core.arrays import Array
from ...families.base import Family
from ...families.dispatch import hook
from .chain_group import GIBBS_WITH_JUMPS, ChainGroup, create_chain_group
from .convergence import MIN_SIMULATION_ESS_PER_CHAIN, MULTIMODAL_R_HAT
from .latent_units import get_joint_distribution
from .traces import ConvergenceSummary, Trace

_TRIAL_DRAWS = 400
_MAX_GIBBS_THIN = 32
_MIN_ROUND_TRIPS = 5
# In a shorter trial a few replicas alternate at the cold rung, which is mistaken for mixing.
_MIN_TEMPERED_THIN = 4
_MIN_PILOT_CHAINS = 12
_MAX_MISSED_MODE_MASS = 2e-3


@dataclass(frozen=True)
class SamplerTrial:
    """Chains after their trial runs. ``failure`` describes the failed convergence check, if any."""

    chain_group: ChainGroup
    thin: int
    trace: Trace
    failure: str | None
    timed_out: bool = False


def count_pilot_chains(chain_count: int) -> int:
    """Return the number of initial states from which Gibbs must converge to be accepted."""
    return max(chain_count, _MIN_PILOT_CHAINS)


def select_sampler(
    family: Family,
    initial_states: Array,
    chain_count: int,
    tune: int,
    thin: int,
    deadline: float,
    rng: np.random.Generator,
) -> SamplerTrial:
    """Try Gibbs from every initial state, then Gibbs with jumps, then tempering, until the chains converge."""
    for method in ("gibbs", GIBBS_WITH_JUMPS):
        gibbs_trial = tune_thinning(
            create_chain_group(family, method, initial_states, rng), tune, thin, deadline
        )
        if gibbs_trial.failure is None or gibbs_trial.timed_out:
            return gibbs_trial
        assert gibbs_trial.trace.states is not None
        initial_states = gibbs_trial.trace.states[:, -1].astype(np.int64)
    # Tempering starts from the Gibbs states of lower log weight. A high, narrow mode would occupy the cold
    # rung indefinitely, whatever its mass, so such modes are checked afterwards.
    chain_order = np.argsort(gibbs_trial.trace.log_weight.mean(axis=1))
    selected_chains = chain_order[
        np.linspace(0, len(chain_order) // 2, max(chain_count, 4)).round().astype(int)
    ]
    tempered_trial = tune_thinning(
        create_chain_group(family, "tempering", initial_states[selected_chains], rng), tune, thin, deadline
    )
    return replace(
        tempered_trial,
        failure=tempered_trial.failure or _detect_missed_mode(family, gibbs_trial.trace, tempered_trial),
    )


@hook("sampling")
def get_fixed_sites(family: Family) -> list[int]:
    """Return the sites that evidence holds at one state."""
    return []


def _detect_missed_mode(family: Family, gibbs_trace: Trace, tempered_trial: SamplerTrial) -> str | None:
    """Describe a narrow mode that trapped a Gibbs chain, may have substantial mass, and no replica reached.

    Replicas leave such a mode at high temperature and do not return, so the tempered chains converge without
    it.
    """
    assert gibbs_trace.states is not None
    joint_distribution = get_joint_distribution(family)
    free_cardinalities = np.delete(joint_distribution.cardinalities, get_fixed_sites(joint_distribution))
    log_z = np.log(free_cardinalities).sum() + min(
        chain.log_z_ratio for chain in tempered_trial.chain_group.tempered_chains
    )
    for states, log_weights in zip(gibbs_trace.states, gibbs_trace.log_weight, strict=True):
        if np.median(log_weights) > tempered_trial.trace.log_weight.max() + 1e-6:
            # A mode's log mass is its mean log weight plus its entropy, which is at most that of its sites.
            entropy = sum(special.entr((states == state).mean(axis=0)).sum() for state in np.unique(states))
            if log_weights.mean() + entropy - log_z > np.log(_MAX_MISSED_MODE_MASS):
                return (
                    f"no replica reached a mode of log weight {log_weights.mean():.4g} that traps Gibbs and may "
                    "hold much of the mass, which is the mark of a first-order phase transition"
                )
    return None


def tune_thinning(chain_group: ChainGroup, tune: int, thin: int, deadline: float) -> SamplerTrial:
    """Double ``thin`` until a trial run converges. Wall-clock time determines only the timeout."""
    initial_thin = thin = max(thin, _MIN_TEMPERED_THIN if chain_group.tempered_chains else 1)
    while True:
        start_time = time.monotonic()
        trace = chain_group.run(_TRIAL_DRAWS, tune=max(tune, _TRIAL_DRAWS * thin // 4), thin=thin)
        convergence, chain_count = ConvergenceSummary.from_trace(trace), len(trace.log_weight)
        round_trip_counts = [chain.round_trips for chain in chain_group.tempered_chains]
        if not convergence.converged or convergence.ess < MIN_SIMULATION_ESS_PER_CHAIN * chain_count:
            failure = f"{convergence}, in {chain_count} chains of {_TRIAL_DRAWS * thin:,} sweeps"
        elif round_trip_counts and min(round_trip_counts) < _MIN_ROUND_TRIPS:
            failure = f"replicas made only {sum(round_trip_counts)} round trips, so a phase transition may hide a mode"
        else:
            return SamplerTrial(chain_group, thin, trace, None)
        is_stalled = thin >= _MAX_GIBBS_THIN or (
            thin >= 2 * initial_thin and convergence.r_hat > MULTIMODAL_R_HAT
        )
        if is_stalled and not round_trip_counts:
            return SamplerTrial(chain_group, thin, trace, failure)
        if 3 * time.monotonic() - 2 * start_time > deadline:  # the next trial would take twice as long
            return SamplerTrial(chain_group, thin, trace, failure, timed_out=True)
        thin, tune = 2 * thin, 0
