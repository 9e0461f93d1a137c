"""Compiled loops over the sites of any family."""

from typing import Any

import numpy as np

from .._backend.jit import kernel
from ..algorithms.mcmc.single_site import run_sweep
from ..core.arrays import Array
from ..families.base import CHANGE, START


@kernel
def compute_site_changes(
    rule: Any, reals: Array, integers: Array, workspace: Array, x: Array, cardinalities: Array, out: Array
) -> None:
    """Fill ``out[site, state]`` with the change in log weight if that site of ``x`` took that state."""
    rule(START, reals, integers, workspace, x, 0, 0)
    for site in range(len(x)):
        for state in range(cardinalities[site]):
            out[site, state] = (
                0.0 if state == x[site] else rule(CHANGE, reals, integers, workspace, x, site, state)
            )


@kernel
def sweep_population(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    states: Array,
    cardinalities: Array,
    beta: float,
    sweeps: int,
    scratch: Array,
    rng: np.random.Generator,
    log_weights: Array,
) -> None:
    """Update each row of ``states`` by ``sweeps`` Gibbs sweeps at ``beta``, and record its log weight."""
    for row in range(len(states)):
        x = states[row]
        log_weight = rule(START, reals, integers, workspace, x, 0, 0)
        for _ in range(sweeps):
            log_weight += run_sweep(
                rule, reals, integers, workspace, x, cardinalities, beta, False, scratch, rng
            )
        log_weights[row] = (
            log_weight if np.isfinite(log_weight) else rule(START, reals, integers, workspace, x, 0, 0)
        )
