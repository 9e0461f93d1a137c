"""Rows of spins that are independent given one enumerated layer of parents, eight rows at a time.

Pattern k of the parents has spin j as bit j. Rows are int8 spins with 0 for a missing cell.
"""

import math

import numpy as np

from ..._backend.jit import kernel
from ..._backend.simd import (
    SIMD_WIDTH,
    allocate_aligned,
    broadcast,
    exp,
    lane_sum,
    load_vector,
    maximum,
    store_vector,
)
from ...core.arrays import Array
from .bipartite import MAX_EXP_ARGUMENT


@kernel
def get_parent_spin(pattern: int, j: int) -> int:
    """Return one spin of a pattern."""
    return 2 * (pattern >> j & 1) - 1


@kernel
def compute_conditionals(bias: Array, weights: Array) -> tuple[Array, Array]:
    """Return log(2 cosh z) and tanh z of each column's field z, for each pattern."""
    column_count, parent_count = weights.shape
    normalisers = np.empty((column_count, 1 << parent_count))
    means = np.empty((column_count, 1 << parent_count))
    for i in range(column_count):
        for k in range(1 << parent_count):
            field = bias[i]
            for j in range(parent_count):
                field += weights[i, j] * get_parent_spin(k, j)
            exp_term = math.exp(-2.0 * abs(field))
            normalisers[i, k] = abs(field) + math.log(1.0 + exp_term)
            means[i, k] = math.copysign((1.0 - exp_term) / (1.0 + exp_term), field)
    return normalisers, means


@kernel
def add_means(pattern_weights: Array, means: Array, weight_gradient: Array) -> float:
    """Add one column's products with the parents, weighted over the patterns, and return its weighted mean."""
    weighted_mean = 0.0
    for k in range(len(pattern_weights)):
        weighted_mean += pattern_weights[k] * means[k]
        for j in range(len(weight_gradient)):
            weight_gradient[j] += pattern_weights[k] * means[k] * get_parent_spin(k, j)
    return weighted_mean


@kernel
def evaluate_mixture(
    bias: Array, weights: Array, offsets: Array, normalisers: Array, means: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array, Array]:
    """Sum ``exp(offsets[k] + row @ fields[k])`` over patterns and missing cells, and return each row's log sum.

    Unless ``counts`` is empty, the gradients of their weighted sum in the bias, weights and offsets follow.
    """
    (column_count, parent_count), pattern_count = weights.shape, len(offsets)
    row_log_weights = np.empty(len(rows))
    bias_gradient = np.zeros(column_count)
    weight_gradient = np.zeros((column_count, parent_count))
    pattern_weights = np.zeros(pattern_count)
    cells = allocate_aligned(column_count * SIMD_WIDTH)
    missing_mask = allocate_aligned(column_count * SIMD_WIDTH)
    scores = allocate_aligned(pattern_count * SIMD_WIDTH)
    product_sums = np.zeros(column_count * (parent_count + 1) * SIMD_WIDTH)
    lane_buffer = np.zeros(3 * SIMD_WIDTH)
    missing_columns = np.empty(column_count + 1, np.int64)
    missing_weights = np.zeros((column_count, pattern_count))
    for first_row in range(0, len(rows), SIMD_WIDTH):
        lane_count = min(SIMD_WIDTH, len(rows) - first_row)
        missing_column_count = _load_row_block(
            rows, first_row, lane_count, cells, missing_mask, missing_columns
        )
        _tabulate_scores(bias, weights, cells, scores)
        max_score, total_weight = broadcast(-np.inf), broadcast(0.0)
        for k in range(pattern_count):
            score = load_vector(scores, k * SIMD_WIDTH) + offsets[k]
            for missing_index in range(missing_column_count):
                score += (
                    load_vector(missing_mask, missing_columns[missing_index] * SIMD_WIDTH)
                    * normalisers[missing_columns[missing_index], k]
                )
            store_vector(scores, k * SIMD_WIDTH, score)
            max_score = maximum(score, max_score)
        for offset in range(0, pattern_count * SIMD_WIDTH, SIMD_WIDTH):
            store_vector(
                scores, offset, exp(maximum(load_vector(scores, offset) - max_score, -MAX_EXP_ARGUMENT))
            )
            total_weight += load_vector(scores, offset)
        store_vector(lane_buffer, 0, max_score)
        store_vector(lane_buffer, SIMD_WIDTH, total_weight)
        for lane in range(lane_count):
            row_log_weights[first_row + lane] = lane_buffer[lane] + math.log(lane_buffer[SIMD_WIDTH + lane])
        if not len(counts):
            continue

        for lane in range(SIMD_WIDTH):
            lane_buffer[2 * SIMD_WIDTH + lane] = counts[first_row + lane] if lane < lane_count else 0.0
        scale = load_vector(lane_buffer, 2 * SIMD_WIDTH) / total_weight
        for k in range(pattern_count):
            pattern_weight = load_vector(scores, k * SIMD_WIDTH) * scale
            store_vector(scores, k * SIMD_WIDTH, pattern_weight)
            pattern_weights[k] += lane_sum(pattern_weight)
            for missing_index in range(missing_column_count):
                missing_weights[missing_columns[missing_index], k] += lane_sum(
                    pattern_weight * load_vector(missing_mask, missing_columns[missing_index] * SIMD_WIDTH)
                )
        _add_products(column_count, parent_count, cells, scores, product_sums)
    for i in range(column_count if len(counts) else 0):
        for j in range(parent_count):
            weight_gradient[i, j] = lane_sum(load_vector(product_sums, (j * column_count + i) * SIMD_WIDTH))
        bias_gradient[i] = lane_sum(
            load_vector(product_sums, (parent_count * column_count + i) * SIMD_WIDTH)
        ) + add_means(missing_weights[i], means[i], weight_gradient[i])
    return row_log_weights, bias_gradient, weight_gradient, pattern_weights


@kernel(allocates=False)
def _load_row_block(
    rows: Array, first_row: int, lane_count: int, cells: Array, missing_mask: Array, missing_columns: Array
) -> int:
    """Load ``lane_count`` rows into SIMD lanes, list the columns with a missing cell, and return their number."""
    missing_column_count = 0
    for i in range(rows.shape[1]):
        for lane in range(SIMD_WIDTH):
            cells[i * SIMD_WIDTH + lane] = rows[first_row + min(lane, lane_count - 1), i]
    for i in range(rows.shape[1]):
        is_missing = 1.0 - load_vector(cells, i * SIMD_WIDTH) * load_vector(cells, i * SIMD_WIDTH)
        store_vector(missing_mask, i * SIMD_WIDTH, is_missing)
        missing_columns[missing_column_count] = i
        missing_column_count += lane_sum(is_missing) > 0
    return missing_column_count


@kernel(allocates=False)
def _tabulate_scores(bias: Array, weights: Array, cells: Array, scores: Array) -> None:
    """Tabulate ``row @ fields[k]``, doubling the table for each parent."""
    bias_term = broadcast(0.0)
    for i in range(len(bias)):
        bias_term += load_vector(cells, i * SIMD_WIDTH) * bias[i]
    store_vector(scores, 0, bias_term)
    for j in range(weights.shape[1]):
        field = broadcast(0.0)
        for i in range(len(bias)):
            field += load_vector(cells, i * SIMD_WIDTH) * weights[i, j]
        for offset in range(0, SIMD_WIDTH << j, SIMD_WIDTH):
            store_vector(scores, offset + (SIMD_WIDTH << j), load_vector(scores, offset) + field)
            store_vector(scores, offset, load_vector(scores, offset) - field)


@kernel(allocates=False)
def _add_products(
    column_count: int, parent_count: int, cells: Array, pattern_weights: Array, product_sums: Array
) -> None:
    """Add to ``product_sums`` each cell times each parent's weighted mean, then each cell times the total weight.

    ``pattern_weights`` is overwritten by a pairwise reduction over one parent at a time.
    """
    for j in range(parent_count - 1, -2, -1):
        parent_moment = broadcast(0.0) if j >= 0 else load_vector(pattern_weights, 0)
        for offset in range(0, SIMD_WIDTH << j if j >= 0 else 0, SIMD_WIDTH):
            negative_sum = load_vector(pattern_weights, offset)
            positive_sum = load_vector(pattern_weights, offset + (SIMD_WIDTH << j))
            parent_moment += positive_sum - negative_sum
            store_vector(pattern_weights, offset, positive_sum + negative_sum)
        for i in range(column_count):
            offset = ((j if j >= 0 else parent_count) * column_count + i) * SIMD_WIDTH
            store_vector(
                product_sums,
                offset,
                load_vector(product_sums, offset) + load_vector(cells, i * SIMD_WIDTH) * parent_moment,
            )
