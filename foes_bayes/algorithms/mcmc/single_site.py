"""Gibbs and Metropolis updates of one site at a time, for any family.

They target the family's weights raised to the power ``beta``. Outcomes of weight zero stay excluded at
every ``beta``.
"""

from typing import Any

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import CHANGE, MOVE, START


@kernel(inline="always")
def _temper_change(log_weight_change: float, beta: float) -> float:
    if np.isfinite(log_weight_change):
        return beta * log_weight_change
    # A chain that starts at weight zero sees NaN between such outcomes, and walks freely until it leaves.
    return 0.0 if np.isnan(log_weight_change) else log_weight_change


@kernel(inline="always")
def _draw_integer(upper_bound: int, rng: np.random.Generator) -> int:
    return int(rng.random() * upper_bound)  # several times faster than rng.integers


@kernel
def run_sweep(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    x: Array,
    cardinalities: Array,
    beta: float,
    metropolis: bool,
    scratch: Array,
    rng: np.random.Generator,
) -> float:
    """Update ``x`` and ``workspace`` by one sweep, and return the change in the untempered log weight.

    Gibbs visits the sites in order. Metropolis proposes another state at N or N + 1 random sites: with a
    fixed count, a chain that accepts everything would keep its parity. ``scratch`` holds two numbers a state.
    """
    n_sites, total_change = len(x), 0.0
    for step in range(n_sites + _draw_integer(2, rng) if metropolis else n_sites):
        site = _draw_integer(n_sites, rng) if metropolis else step
        cardinality, current_state = cardinalities[site], x[site]
        if cardinality == 1:
            continue
        if metropolis or cardinality == 2:
            state = (
                1 - current_state
                if cardinality == 2
                else (current_state + 1 + _draw_integer(cardinality - 1, rng)) % cardinality
            )
            log_weight_change = rule(CHANGE, reals, integers, workspace, x, site, state)
            inverse_ratio = np.exp(-_temper_change(log_weight_change, beta))
            if not rng.random() * (inverse_ratio if metropolis else 1.0 + inverse_ratio) < 1.0:
                continue
        else:
            max_tempered_change = 0.0
            for state in range(cardinality):
                log_weight_change = (
                    0.0
                    if state == current_state
                    else rule(CHANGE, reals, integers, workspace, x, site, state)
                )
                scratch[state] = log_weight_change
                max_tempered_change = max(max_tempered_change, _temper_change(log_weight_change, beta))
            cumulative_weight = 0.0
            for state in range(cardinality):
                tempered_change = _temper_change(scratch[state], beta)
                cumulative_weight += (
                    1.0
                    if tempered_change == max_tempered_change
                    else np.exp(tempered_change - max_tempered_change)
                )
                scratch[cardinality + state] = cumulative_weight
            state, threshold = 0, rng.random() * cumulative_weight
            while state < cardinality - 1 and scratch[cardinality + state] <= threshold:
                state += 1
            if state == current_state:
                continue
            log_weight_change = scratch[state]
        rule(MOVE, reals, integers, workspace, x, site, state)
        x[site] = state
        total_change += log_weight_change
    return total_change


@kernel
def anneal_sites(
    rule: Any,
    reals: Array,
    integers: Array,
    x: Array,
    cardinalities: Array,
    work_size: int,
    betas: Array,
    rng: np.random.Generator,
) -> float:
    """Anneal ``x`` from ``betas[0]`` to ``betas[-1]``, one Gibbs sweep per beta; return the log ratio."""
    workspace, scratch = np.empty(work_size), np.empty(2 * cardinalities.max())
    log_weight, log_ratio = rule(START, reals, integers, workspace, x, 0, 0), 0.0
    for k in range(1, len(betas)):
        log_ratio += _temper_change(log_weight, betas[k] - betas[k - 1])
        log_weight += run_sweep(
            rule, reals, integers, workspace, x, cardinalities, betas[k], False, scratch, rng
        )
        if not np.isfinite(log_weight):
            log_weight = rule(START, reals, integers, workspace, x, 0, 0)
    return log_ratio
