"""The part of an RBM's likelihood contributed by rows with no missing cells.

The columns are partitioned into groups of a few bits. Each group has a table of exp(-2z) for eight hidden
units at once,
so a row costs one product per group and one division, and its gradient is accumulated per table entry.
"""

import math

import numpy as np

from ..._backend.jit import kernel
from ..._backend.simd import (
    SIMD_WIDTH,
    allocate_aligned,
    broadcast,
    exp,
    exponent,
    lane_product,
    lane_sum,
    load_vector,
    mantissa,
    maximum,
    minimum,
    store_vector,
)
from ...core.arrays import Array
from .bipartite import LOG_2, MAX_EXP_ARGUMENT


@kernel
def encode_rows(rows: Array, row_indices: Array) -> Array:
    """Return, for each row in ``row_indices``, the offset of its entry in each group's table."""
    n_visible = rows.shape[1]
    group_count = -(-n_visible // max(2, min(8, int(math.log2(len(row_indices) + 1)) - 3)))
    group_bits = -(-n_visible // group_count)
    table_offsets = np.empty((len(row_indices), group_count), np.uint32)
    for k, row_index in enumerate(row_indices):
        for group in range(group_count):
            entry = group << group_bits
            for bit in range(min(group_bits, n_visible - group * group_bits)):
                entry |= (rows[row_index, group * group_bits + bit] > 0) << bit
            table_offsets[k, group] = entry * SIMD_WIDTH
    return table_offsets


@kernel
def add_complete_rows(
    bias: Array, weights: Array, table_offsets: Array, counts: Array, hidden_sum: Array, product_sum: Array
) -> float:
    """Sum counts times log(1 + exp(-2z)) over encoded rows and hidden units, and add up the rows' statistics.

    The hidden layer is padded with zeros to whole vectors, and each padding unit adds log 2 to a row. Rows with equal
    counts should be adjacent.
    """
    group_count, total_log_weight = table_offsets.shape[1], 0.0
    group_bits = -(-len(weights) // group_count)
    tables = allocate_aligned((group_count << group_bits) * SIMD_WIDTH)
    table_sums = allocate_aligned((group_count << group_bits) * SIMD_WIDTH)
    for block_start in range(0, len(bias), SIMD_WIDTH):
        is_exponentiated = _fill_tables(
            bias, weights, block_start, group_bits, group_count, tables, table_sums
        )
        if is_exponentiated and group_count == 2:  # literal arguments halve the compiled loop
            total_log_weight += _accumulate_rows(table_offsets, counts, 2, True, tables, table_sums)
        else:
            total_log_weight += _accumulate_rows(
                table_offsets, counts, group_count, is_exponentiated, tables, table_sums
            )
        _reduce_table_sums(table_sums, block_start, group_bits, group_count, hidden_sum, product_sum)
    return total_log_weight


@kernel(allocates=False)
def _fill_tables(
    bias: Array,
    weights: Array,
    block_start: int,
    group_bits: int,
    group_count: int,
    tables: Array,
    table_sums: Array,
) -> bool:
    """Fill ``tables`` with exp(-2z) and return True, or with -2z and return False if exp(-2z) could overflow."""
    n_visible, stride = weights.shape
    max_abs_field = maximum(load_vector(bias, block_start), 0.0 - load_vector(bias, block_start))
    for i in range(n_visible):
        weight = load_vector(weights, i * stride + block_start)
        max_abs_field += maximum(weight, 0.0 - weight)
    is_exponentiated = lane_sum(maximum(2.0 * max_abs_field - MAX_EXP_ARGUMENT, 0.0)) == 0.0
    for group in range(group_count):
        table_start = (group << group_bits) * SIMD_WIDTH
        initial_entry = -2.0 * load_vector(bias, block_start) if group == 0 else broadcast(0.0)
        store_vector(tables, table_start, exp(initial_entry) if is_exponentiated else initial_entry)
        for bit in range(min(group_bits, n_visible - group * group_bits)):
            field_step = 2.0 * load_vector(weights, (group * group_bits + bit) * stride + block_start)
            half_stride = SIMD_WIDTH << bit
            negative_factor, positive_factor = (
                (exp(field_step), exp(0.0 - field_step))
                if is_exponentiated
                else (field_step, 0.0 - field_step)
            )
            for offset in range(table_start, table_start + half_stride, SIMD_WIDTH):
                entry = load_vector(tables, offset)
                store_vector(
                    tables, offset, entry * negative_factor if is_exponentiated else entry + negative_factor
                )
                store_vector(
                    tables,
                    offset + half_stride,
                    entry * positive_factor if is_exponentiated else entry + positive_factor,
                )
    for offset in range(0, len(table_sums), SIMD_WIDTH):
        store_vector(table_sums, offset, broadcast(0.0))
    return is_exponentiated


@kernel(inline="always")
def _accumulate_rows(
    table_offsets: Array,
    counts: Array,
    group_count: int,
    is_exponentiated: bool,
    tables: Array,
    table_sums: Array,
) -> float:
    """Return the sum of counts times log(1 + exp(-2z)), and add counts times tanh z to each row's entries."""
    n_rows, total_log_weight = len(counts), 0.0
    product, binary_exponent, clipped_excess = broadcast(1.0), broadcast(0.0), broadcast(0.0)
    for row_index in range(n_rows):
        multiplicity, row_factor = counts[row_index], load_vector(tables, table_offsets[row_index, 0])
        if is_exponentiated:
            for group in range(1, group_count):
                row_factor *= load_vector(tables, table_offsets[row_index, group])
        else:
            for group in range(1, group_count):
                row_factor += load_vector(tables, table_offsets[row_index, group])
            clipped_excess += maximum(row_factor - MAX_EXP_ARGUMENT, 0.0)
            row_factor = exp(maximum(minimum(row_factor, MAX_EXP_ARGUMENT), -MAX_EXP_ARGUMENT))
        row_factor += 1.0
        weighted_mean = 2.0 * multiplicity / row_factor - multiplicity
        for group in range(group_count):
            offset = table_offsets[row_index, group]
            store_vector(table_sums, offset, load_vector(table_sums, offset) + weighted_mean)
        product *= row_factor
        binary_exponent += exponent(product)
        product = mantissa(product)
        if row_index + 1 == n_rows or counts[row_index + 1] != multiplicity:
            total_log_weight += multiplicity * (
                math.log(lane_product(product)) + lane_sum(binary_exponent * LOG_2 + clipped_excess)
            )
            product, binary_exponent, clipped_excess = broadcast(1.0), broadcast(0.0), broadcast(0.0)
    return total_log_weight


@kernel(allocates=False)
def _reduce_table_sums(
    table_sums: Array,
    block_start: int,
    group_bits: int,
    group_count: int,
    hidden_sum: Array,
    product_sum: Array,
) -> None:
    n_visible, stride = product_sum.shape
    for group in range(group_count):
        table_start = (group << group_bits) * SIMD_WIDTH
        for bit in range(min(group_bits, n_visible - group * group_bits) - 1, -1, -1):
            half_stride, target_offset = SIMD_WIDTH << bit, (group * group_bits + bit) * stride + block_start
            difference = load_vector(product_sum, target_offset)
            for offset in range(table_start, table_start + half_stride, SIMD_WIDTH):
                negative_sum = load_vector(table_sums, offset)
                positive_sum = load_vector(table_sums, offset + half_stride)
                difference += positive_sum - negative_sum
                store_vector(table_sums, offset, positive_sum + negative_sum)
            store_vector(product_sum, target_offset, difference)
    store_vector(hidden_sum, block_start, load_vector(hidden_sum, block_start) + load_vector(table_sums, 0))
