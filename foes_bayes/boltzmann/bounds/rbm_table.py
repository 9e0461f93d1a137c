"""The extremes of small RBMs, from a table of all log weights. Bit i of an index is the state of unit i."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array

# The log of the widest range that a running product may cover.
_MAX_LOG_PRODUCT_RANGE = 650.0
_SCAN_BLOCK_SIZE = 256


@kernel(fastmath=VECTORIZE_FLAGS)
def fill_table(visible_bias: Array, hidden_bias: Array, weights: Array, table: Array) -> None:
    """Write the log weight of every visible outcome, with no exp or log in the inner loops.

    The bits are split in two, with fields u and v. Then 2 cosh(u + v) is exp(|u| + |v|) times a sum of two
    products of tabulated numbers, and that sum lies between exp(-2|v|) and 2.
    """
    n_visible, n_hidden = weights.shape
    low_bit_count, log_ranges = 0, np.ones(n_hidden)
    while low_bit_count < min((n_visible + 2) // 2, 8):
        is_within_range = True
        for j in range(n_hidden):
            is_within_range &= log_ranges[j] + 2 * abs(weights[low_bit_count, j]) < _MAX_LOG_PRODUCT_RANGE
        if not is_within_range:
            break
        for j in range(n_hidden):
            log_ranges[j] += 2 * abs(weights[low_bit_count, j])
        low_bit_count += 1
    low_pattern_count = 1 << low_bit_count
    low_log_weights = np.empty(low_pattern_count)
    positive_factors = np.empty((n_hidden, low_pattern_count))
    negative_factors = np.empty((n_hidden, low_pattern_count))
    product = np.empty(low_pattern_count)
    _tabulate_signed_sums(visible_bias[:low_bit_count], low_log_weights)
    for j in range(n_hidden):
        _tabulate_signed_sums(weights[:low_bit_count, j], product)
        for k in range(low_pattern_count // 2 + low_pattern_count % 2):
            low_field = product[k]
            exp_term, complement_index = np.exp(-2 * abs(low_field)), low_pattern_count - 1 - k
            positive_factors[j, k] = negative_factors[j, complement_index] = (
                1.0 if low_field > 0 else exp_term
            )
            negative_factors[j, k] = positive_factors[j, complement_index] = (
                exp_term if low_field > 0 else 1.0
            )
        for k in range(low_pattern_count):
            low_log_weights[k] += abs(product[k])
    high_fields = np.empty(n_hidden)
    for high_pattern in range(1 << (n_visible - low_bit_count)):
        offset = 0.0
        for j in range(n_hidden):
            high_fields[j] = hidden_bias[j]
        for i in range(low_bit_count, n_visible):
            spin = 2.0 * ((high_pattern >> (i - low_bit_count)) & 1) - 1.0
            offset += spin * visible_bias[i]
            for j in range(n_hidden):
                high_fields[j] += spin * weights[i, j]
        for j in range(n_hidden):
            offset += abs(high_fields[j])
        row = table[high_pattern * low_pattern_count : (high_pattern + 1) * low_pattern_count]
        for k in range(low_pattern_count):
            row[k], product[k] = low_log_weights[k] + offset, 1.0
        accumulated_range = 0.0
        for j in range(n_hidden):
            if accumulated_range + log_ranges[j] > _MAX_LOG_PRODUCT_RANGE:
                _flush_log_products(product, row)
                accumulated_range = 0.0
            accumulated_range += log_ranges[j]
            exp_term = np.exp(-2 * abs(high_fields[j]))
            positive_scale, negative_scale = (1.0, exp_term) if high_fields[j] > 0 else (exp_term, 1.0)
            for k in range(low_pattern_count):
                product[k] *= (
                    positive_scale * positive_factors[j, k] + negative_scale * negative_factors[j, k]
                )
        _flush_log_products(product, row)


@kernel(inline="always")
def _tabulate_signed_sums(values: Array, sums: Array) -> None:
    sums[0] = 0.0
    for i in range(len(values)):
        for k in range(1 << i):
            sums[k + (1 << i)] = sums[k] + values[i]
            sums[k] -= values[i]


@kernel(fastmath=VECTORIZE_FLAGS, allocates=False)
def _flush_log_products(product: Array, row: Array) -> None:
    # A call of log would stop the loop from vectorising. This is its series in (f - 1) / (f + 1), to rounding
    # error, after dividing by the power of two that leaves f between sqrt(1/2) and sqrt(2).
    for k in range(len(row)):
        bits = np.float64(product[k]).view(np.int64)
        exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
        f = np.int64(bits - (exponent << 52)).view(np.float64)
        s = (f - 1.0) / (f + 1.0)
        t = s * s
        high_order_terms = 1 / 11 + t * (1 / 13 + t * (1 / 15 + t * (1 / 17 + t * (1 / 19))))
        series = 1.0 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * high_order_terms))))
        row[k] += np.int32(exponent) * np.log(2.0) + 2.0 * s * series
        product[k] = 1.0


@kernel(fastmath=True)
def find_table_extremes(
    visible_bias: Array, hidden_bias: Array, weights: Array, extreme_values: Array, extreme_indices: Array
) -> None:
    """Write the maximum and minimum log weight of each draw, and their table indices."""
    table = np.empty(1 << visible_bias.shape[1])
    block_size = min(_SCAN_BLOCK_SIZE, len(table))
    for draw_index in range(len(visible_bias)):
        fill_table(visible_bias[draw_index], hidden_bias[draw_index], weights[draw_index], table)
        max_value, min_value, max_index, min_index = table[0], table[0], 0, 0
        for block_start in range(0, len(table), block_size):
            block_values = table[block_start : block_start + block_size]
            block_max = max_value
            block_min = min_value
            for k in range(block_size):
                block_max, block_min = max(block_max, block_values[k]), min(block_min, block_values[k])
            if block_max > max_value:
                max_value, max_index = block_max, block_start
            if block_min < min_value:
                min_value, min_index = block_min, block_start
        while table[max_index] != max_value:
            max_index += 1
        while table[min_index] != min_value:
            min_index += 1
        extreme_values[draw_index, 0], extreme_values[draw_index, 1] = max_value, min_value
        extreme_indices[draw_index, 0], extreme_indices[draw_index, 1] = max_index, min_index


@kernel(fastmath=True)
def find_table_flips(visible_bias: Array, hidden_bias: Array, weights: Array, max_changes: Array) -> None:
    """Write the largest change across one flip of each draw."""
    table = np.empty(1 << visible_bias.shape[1])
    for draw_index in range(len(visible_bias)):
        fill_table(visible_bias[draw_index], hidden_bias[draw_index], weights[draw_index], table)
        max_change = 0.0
        for site in range(visible_bias.shape[1]):
            stride = 1 << site
            if stride < 32:
                # Runs this short would not vectorise, so take all differences and mask half of them.
                bit_set_values = table[stride:]
                for k in range(len(bit_set_values)):
                    max_change = max(
                        max_change, abs(bit_set_values[k] - table[k]) * (0.0 if k & stride else 1.0)
                    )
            else:
                for block_start in range(0, len(table), 2 * stride):
                    bit_clear_values = table[block_start : block_start + stride]
                    bit_set_values = table[block_start + stride : block_start + 2 * stride]
                    for k in range(stride):
                        max_change = max(max_change, abs(bit_set_values[k] - bit_clear_values[k]))
        max_changes[draw_index] = max_change
