"""Exact results for any small family, by enumerating every outcome.

Outcomes are indexed in C order, site 0 slowest, so ``compute_log_weights(family).reshape(family.cardinalities)``
has one axis per site.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import InputError, LimitError
from ...core.parallel import check_cancelled
from ...core.progress import track_progress
from ...families.base import Family
from .gray_code import fill_block

MAX_OUTCOMES = 2**30  # visited a block at a time
MAX_TABLE_ENTRIES = 2**25  # held in memory at once
MAX_AUTO_OUTCOMES = 2**20  # few enough for an automatic method to choose enumeration
_MAX_BLOCK_SIZE = 2**15


def is_feasible(family: Family, max_outcomes: float = MAX_AUTO_OUTCOMES) -> bool:
    """Return whether the family has at most ``max_outcomes`` outcomes."""
    return family.log_n_outcomes <= math.log(max_outcomes) + 1e-10


def decode_indices(family: Family, indices: ArrayLike) -> Array:
    """Return the state numbers of the outcomes with the given indices."""
    return np.asarray(indices)[..., None] // _compute_strides(family) % family.cardinalities


def encode_indices(family: Family, states: Array) -> Array:
    """Return the index of each row of state numbers."""
    return states @ _compute_strides(family)


def enumerate_states(family: Family) -> Array:
    """Return the state numbers of every outcome, one per row."""
    return decode_indices(family, np.arange(_count_outcomes(family, MAX_TABLE_ENTRIES // family.n_sites)))


def iterate_blocks(family: Family) -> Iterator[tuple[int, Array]]:
    """Yield the index of a block's first outcome and the block's log weights, until all are covered."""
    outcome_count, cardinalities = _count_outcomes(family, MAX_OUTCOMES), family.cardinalities
    suffix_sizes = np.cumprod(cardinalities[::-1])
    block_size = int(suffix_sizes[suffix_sizes <= _MAX_BLOCK_SIZE].max(initial=suffix_sizes[0]))
    rule = family.site_rule()
    compiled_rule, workspace = rule.compiled, np.empty(rule.work_size)
    for block_offset in range(0, outcome_count, block_size):
        check_cancelled()
        block = np.empty(block_size)
        fill_block(
            compiled_rule,
            rule.reals,
            rule.integers,
            workspace,
            decode_indices(family, block_offset),
            cardinalities,
            block,
        )
        yield block_offset, block


def compute_log_weights(family: Family) -> Array:
    """Return the log weight of every outcome."""
    log_weight_table = np.empty(_count_outcomes(family, MAX_TABLE_ENTRIES))
    for block_offset, block in iterate_blocks(family):
        log_weight_table[block_offset : block_offset + len(block)] = block
    return log_weight_table


def compute_probabilities(family: Family) -> Array:
    """Return the probability of every outcome."""
    return _normalize_log_weights(compute_log_weights(family))[0]


def compute_log_z(family: Family) -> float:
    """Return the log of the sum of all weights."""
    return float(
        np.logaddexp.reduce([block_log_z for _, _, block_log_z in _iterate_normalized_blocks(family)])
    )


def compute_marginals(family: Family) -> Array:
    """Return each site's probabilities, in rows padded with zeros to the largest number of states."""
    cardinalities = family.cardinalities
    site_marginals, cumulative_log_z = np.zeros((family.n_sites, cardinalities.max())), -np.inf
    for block_offset, block_probabilities, block_log_z in _iterate_normalized_blocks(family):
        cumulative_log_z, previous_log_z = np.logaddexp(cumulative_log_z, block_log_z), cumulative_log_z
        site_marginals *= np.exp(previous_log_z - cumulative_log_z)
        block_probabilities *= np.exp(block_log_z - cumulative_log_z)
        for site, state in reversed(list(enumerate(decode_indices(family, block_offset)))):
            if len(block_probabilities) == 1:
                site_marginals[site, state] += block_probabilities[0]
            else:
                state_columns = block_probabilities.reshape(-1, cardinalities[site]).T
                site_marginals[site, : len(state_columns)] += [column.sum() for column in state_columns]
                block_probabilities = functools.reduce(np.add, state_columns)
    return site_marginals


def draw_states(family: Family, draw_count: int, rng: np.random.Generator) -> Array:
    """Return independent draws, as rows of state numbers."""
    indices, cumulative_log_z = np.zeros(draw_count, dtype=np.int64), -np.inf
    for block_offset, block_probabilities, block_log_z in _iterate_normalized_blocks(family):
        # Reservoir sampling: a block replaces each draw with probability equal to its fraction of the
        # cumulative weight.
        cumulative_log_z = np.logaddexp(cumulative_log_z, block_log_z)
        replaced_draws = rng.choice(
            draw_count, rng.binomial(draw_count, np.exp(block_log_z - cumulative_log_z)), replace=False
        )
        if len(replaced_draws):
            indices[replaced_draws] = block_offset + rng.choice(
                len(block_probabilities), len(replaced_draws), p=block_probabilities
            )
    return decode_indices(family, indices)


def _iterate_normalized_blocks(family: Family) -> Iterator[tuple[int, Array, float]]:
    """Yield the first index, conditional probabilities and log total of each block that has any weight."""
    has_positive_weight = False
    with track_progress("Enumerating", _count_outcomes(family, MAX_OUTCOMES)) as advance_progress:
        for block_offset, block in iterate_blocks(family):
            advance_progress(len(block))
            if block.max() != -np.inf:
                has_positive_weight = True
                yield block_offset, *_normalize_log_weights(block)
    if not has_positive_weight:
        raise _create_zero_weight_error()


def _normalize_log_weights(values: Array) -> tuple[Array, float]:
    if (max_log_weight := values.max()) == -np.inf:
        raise _create_zero_weight_error()
    values -= max_log_weight
    weight_sum = np.exp(values, out=values).sum()
    values /= weight_sum
    return values, max_log_weight + math.log(weight_sum)


def _create_zero_weight_error() -> InputError:
    return InputError("Every outcome has weight zero, so this is not a distribution.")


def _compute_strides(family: Family) -> Array:
    return np.append(np.cumprod(family.cardinalities[:0:-1])[::-1], 1)


def _count_outcomes(family: Family, max_outcomes: int) -> int:
    if not is_feasible(family, max(max_outcomes, 1)):
        raise LimitError(
            f"{family!r} has 2^{family.log_n_outcomes / math.log(2):.4g} outcomes, and this enumeration is "
            f"limited to {max_outcomes:,}. Use method='auto', which bounds or simulates what it cannot enumerate."
        )
    return math.prod(family.cardinalities.tolist())
