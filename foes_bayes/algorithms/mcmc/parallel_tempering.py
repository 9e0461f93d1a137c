"""The inner loop of parallel tempering. A plain chain is a ladder of one rung."""

from typing import Any

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import START
from .single_site import run_sweep

DIRECTION_UNSET, DIRECTION_COOLING, DIRECTION_WARMING = 0, 1, 2
_RECOMPUTE_INTERVAL = (
    128  # sweeps between evaluations from scratch, which stop rounding errors from accumulating
)


@kernel
def _apply_rotation_move(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    x: Array,
    cardinalities: Array,
    beta: float,
    log_weight: float,
    rng: np.random.Generator,
) -> float:
    """Propose to rotate the states of all sites at once, and return the resulting log weight."""
    max_cardinality = cardinalities.max()
    shift = int(rng.random() * max_cardinality)
    if shift == 0:
        return log_weight
    for rotation in (shift, max_cardinality - shift):  # the second undoes the first
        for site in range(len(x)):
            if cardinalities[site] == max_cardinality:
                x[site] += rotation if x[site] + rotation < max_cardinality else rotation - max_cardinality
        proposed_log_weight = rule(START, reals, integers, workspace, x, 0, 0)
        if rng.random() < np.exp(beta * (proposed_log_weight - log_weight)):
            break
    return proposed_log_weight


@kernel
def advance_replicas(
    rule: Any,
    reals: Array,
    integers: Array,
    cardinalities: Array,
    metropolis: bool,
    jumps: bool,
    betas: Array,
    replica_indices: Array,
    states: Array,
    workspaces: Array,
    replica_log_weights: Array,
    directions: Array,
    rejection_sums: Array,
    log_weight_sums: Array,
    elapsed_sweeps: int,
    thin: int,
    rng: np.random.Generator,
    recorded_states: Array,
    log_weights: Array,
) -> int:
    """Sweep every rung and propose swaps, and record the last rung every ``thin`` sweeps.

    Even and odd pairs of rungs alternate, so that a replica keeps its direction. Each pair's rejection
    probability is added to ``rejection_sums``, and each rung's log weight to ``log_weight_sums``. Returns the
    number of round trips completed.
    """
    rung_count, round_trip_count = len(betas), 0
    scratch = np.empty(2 * cardinalities.max())
    for step in range(len(recorded_states) * thin):
        for k in range(rung_count):
            replica = replica_indices[k]
            x, workspace = states[replica], workspaces[replica]
            if (elapsed_sweeps + step) % _RECOMPUTE_INTERVAL == 0:
                replica_log_weights[replica] = rule(START, reals, integers, workspace, x, 0, 0)
            replica_log_weights[replica] += run_sweep(
                rule, reals, integers, workspace, x, cardinalities, betas[k], metropolis, scratch, rng
            )
            if jumps:
                replica_log_weights[replica] = _apply_rotation_move(
                    rule,
                    reals,
                    integers,
                    workspace,
                    x,
                    cardinalities,
                    betas[k],
                    replica_log_weights[replica],
                    rng,
                )
            if not np.isfinite(replica_log_weights[replica]):
                replica_log_weights[replica] = rule(START, reals, integers, workspace, x, 0, 0)
            log_weight_sums[k] += replica_log_weights[replica]
        for k in range(rung_count - 1):
            hot_replica, cold_replica = replica_indices[k], replica_indices[k + 1]
            log_weight_difference = (
                0.0
                if replica_log_weights[hot_replica] == replica_log_weights[cold_replica]
                else replica_log_weights[hot_replica] - replica_log_weights[cold_replica]
            )
            acceptance_probability = min(1.0, np.exp((betas[k + 1] - betas[k]) * log_weight_difference))
            if (elapsed_sweeps + step + k) % 2 == 0:
                rejection_sums[k] += 1.0 - acceptance_probability
                if rng.random() < acceptance_probability:
                    replica_indices[k], replica_indices[k + 1] = cold_replica, hot_replica
        hot_replica, cold_replica = replica_indices[0], replica_indices[rung_count - 1]
        if hot_replica != cold_replica:
            round_trip_count += directions[hot_replica] == DIRECTION_WARMING
            directions[hot_replica] = DIRECTION_COOLING
            if directions[cold_replica] == DIRECTION_COOLING:
                directions[cold_replica] = DIRECTION_WARMING
        if (step + 1) % thin == 0:
            log_weights[step // thin] = replica_log_weights[cold_replica]
            for site in range(len(cardinalities)):
                recorded_states[step // thin, site] = states[cold_replica, site]
    return round_trip_count
