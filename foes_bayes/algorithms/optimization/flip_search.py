"""Maximize the decrease in log weight across a one-site change, in a table or by search on any site rule."""

from functools import reduce
from typing import Any

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...core.parallel import check_cancelled
from ...families.base import CHANGE, MOVE, START, SiteRule
from .maximization import MaximizationState

# The likelier outcome's state numbers, the site that changes, and its state in the less likely outcome.
type Flip = tuple[Array, int, int]


def find_max_flip_in_table(table: Array) -> MaximizationState:
    """Return the largest change in a table of log weights with one axis per site, among its finite entries."""
    maximization, table = MaximizationState(), np.where(table > -np.inf, table, np.nan)
    for site in range(table.ndim):
        check_cancelled()
        state_slices = list(np.moveaxis(table, site, 0))
        site_ranges = np.asarray(reduce(np.fmax, state_slices) - reduce(np.fmin, state_slices))
        if (max_range := np.nanmax(site_ranges)) > maximization.value and len(state_slices) > 1:
            other_states = np.unravel_index(np.nanargmax(site_ranges), site_ranges.shape)
            state_order = np.argsort([state_slice[other_states] for state_slice in state_slices])
            maximization.update_incumbent(
                max_range,
                (
                    np.insert(np.array(other_states, dtype=np.int64), site, state_order[-1]),
                    site,
                    int(state_order[0]),
                ),
            )
    maximization.update_upper_bound(maximization.value, "enumeration")
    return maximization


def anneal_flip(
    rule: SiteRule, cardinalities: Array, flip: Flip, temperatures: Array, rng: np.random.Generator
) -> tuple[float, Flip]:
    """Anneal the other sites to maximize the flip's decrease in log weight. Return the decrease and the flip."""
    x, site, state = flip[0].astype(np.int64), flip[1], flip[2]
    workspace = np.empty(rule.work_size)
    loss = _anneal_flip(
        rule.compiled, rule.reals, rule.integers, workspace, cardinalities, x, site, state, temperatures, rng
    )
    return loss, (x, site, state)


@kernel
def _anneal_flip(
    rule: Any,
    reals: Array,
    integers: Array,
    workspace: Array,
    cardinalities: Array,
    x: Array,
    target_site: int,
    target_state: int,
    temperatures: Array,
    rng: np.random.Generator,
) -> float:
    rule(START, reals, integers, workspace, x, 0, 0)
    loss = -rule(CHANGE, reals, integers, workspace, x, target_site, target_state)
    for temperature in temperatures:
        for site in range(len(x)):
            cardinality, previous_state = cardinalities[site], x[site]
            if site == target_site or cardinality < 2:
                continue
            state = (previous_state + 1 + int(rng.random() * (cardinality - 1))) % cardinality
            rule(MOVE, reals, integers, workspace, x, site, state)
            x[site] = state
            proposed_loss = -rule(CHANGE, reals, integers, workspace, x, target_site, target_state)
            if proposed_loss - loss >= temperature * np.log(1.0 - rng.random()):
                loss = proposed_loss
            else:
                rule(MOVE, reals, integers, workspace, x, site, previous_state)
                x[site] = previous_state
    return loss
