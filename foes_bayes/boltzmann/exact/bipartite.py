"""The sum over both layers of a bipartite spin model: one is enumerated, and the other sums out.

A summed-out spin in field z leaves 2 cosh z = exp(z) (1 + exp(-2z)). The first factor is linear in the enumerated
spins. The second is a product of two tabulated numbers, one for the low bits of the pattern and one for the high,
so the inner loop has no exp or log. Products store their binary exponent separately, and cannot overflow.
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
    lane_max,
    lane_sum,
    load_vector,
    mantissa,
    maximum,
    minimum,
    pad_to_simd_width,
    store_vector,
)
from ...core.arrays import Array

#: Beyond this, log(1 + exp(t)) is t or 0 to rounding. Within it, exp(t) is far from overflow.
MAX_EXP_ARGUMENT = 300.0
LOG_2 = math.log(2.0)
_LANE_BITS, _MAX_LOW_BITS = 3, 7
_LANE_SPINS = np.array(
    [[2.0 * (lane >> bit & 1) - 1.0 for lane in range(SIMD_WIDTH)] for bit in range(_LANE_BITS)]
)
_RESCALE_LOG_MARGIN, _MIN_RELATIVE_LOG_WEIGHT = 100.0, -60.0


@kernel
def _count_low_bits(m: int) -> int:
    return max(_LANE_BITS, min(_MAX_LOW_BITS, m // 2 + 1))


@kernel
def allocate_workspace(m: int, n: int) -> tuple[Array, Array, Array]:
    """Allocate ``theta``, ``moments`` and ``workspace`` of `compute_bipartite_log_z` for up to m and n units."""
    row_count, column_count = min(m, n) + 1, pad_to_simd_width(max(m, n) + 1)
    workspace = allocate_aligned(column_count * (2 * (1 << _count_low_bits(min(m, n))) + 2 * SIMD_WIDTH + 2))
    return np.zeros((row_count, column_count)), np.zeros((row_count, column_count)), workspace


@kernel(allocates=False)
def compute_bipartite_log_z(
    m: int,
    n: int,
    theta: Array,
    moments: Array,
    workspace: Array,
    with_moments: bool,
    pattern_log_weights: Array,
) -> float:
    """Return log Z of the weight ``exp((s, 1) @ theta[:m + 1, :n + 1] @ (t, 1))``, enumerating the m spins s.

    If ``with_moments``, ``moments`` receives the mean of the outer product of (s, 1) and (t, 1). If
    ``pattern_log_weights`` is not empty, it receives the log weight of every s, with s[j] as bit j of the
    index. The two outputs are mutually exclusive. ``theta`` is overwritten.
    """
    stride, low_bit_count = theta.shape[1], _count_low_bits(m)
    vector_count = 1 << (low_bit_count - _LANE_BITS)
    vector_stride = (n + 1) * SIMD_WIDTH
    linear_offset = n * SIMD_WIDTH
    low_sums_offset = vector_count * vector_stride
    high_sums_offset = 2 * vector_count * vector_stride
    terms_offset = (2 * vector_count + 1) * vector_stride
    high_fields_offset = terms_offset + vector_stride
    totals_offset = high_fields_offset + pad_to_simd_width(n + 1)
    is_tabulated = _tabulate_low_bits(m, n, theta, workspace, m > low_bit_count)
    _rescale_sums(m, n, moments, workspace, low_sums_offset, terms_offset, 0.0)

    log_scale, total_weight = -np.inf, broadcast(0.0)
    for pattern in range(1 << max(m - low_bit_count, 0)):
        for i in range(0, n + 1, SIMD_WIDTH):
            field = load_vector(theta, m * stride + i)
            for j in range(low_bit_count, m):
                field += (2 * (pattern >> (j - low_bit_count) & 1) - 1) * load_vector(theta, j * stride + i)
            store_vector(workspace, totals_offset + i, field)
            store_vector(workspace, high_fields_offset + i, exp(field) if is_tabulated else field)
        for vector_index in range(vector_count):
            log_factor = (
                load_vector(workspace, vector_index * vector_stride + linear_offset)
                + workspace[totals_offset + n]
            )
            product, binary_exponent = broadcast(1.0), broadcast(0.0)
            for i in range(n):
                if is_tabulated:
                    term = (
                        load_vector(workspace, vector_index * vector_stride + i * SIMD_WIDTH)
                        * workspace[high_fields_offset + i]
                        + 1.0
                    )
                else:
                    field = (
                        load_vector(workspace, vector_index * vector_stride + i * SIMD_WIDTH)
                        + workspace[high_fields_offset + i]
                    )
                    log_factor += maximum(field - MAX_EXP_ARGUMENT, 0.0)
                    term = exp(maximum(minimum(field, MAX_EXP_ARGUMENT), -MAX_EXP_ARGUMENT)) + 1.0
                store_vector(workspace, terms_offset + i * SIMD_WIDTH, term)
                product *= term
                binary_exponent += exponent(product)
                product = mantissa(product)
            log_factor += binary_exponent * LOG_2
            if len(pattern_log_weights):
                store_vector(workspace, terms_offset + linear_offset, product)
                store_vector(workspace, high_sums_offset + linear_offset, log_factor)
                for lane in range(min(SIMD_WIDTH, 1 << m)):
                    pattern_index = (pattern * vector_count + vector_index) * SIMD_WIDTH + lane
                    pattern_log_weights[pattern_index] = workspace[
                        high_sums_offset + linear_offset + lane
                    ] + math.log(workspace[terms_offset + linear_offset + lane])
            max_log_factor = lane_max(log_factor)
            if max_log_factor < log_scale + _MIN_RELATIVE_LOG_WEIGHT:
                continue
            if max_log_factor > log_scale + _RESCALE_LOG_MARGIN:
                if log_scale > -np.inf:
                    rescale_factor = math.exp(log_scale - max_log_factor)
                    _rescale_sums(m, n, moments, workspace, low_sums_offset, terms_offset, rescale_factor)
                    total_weight *= rescale_factor
                log_scale = max_log_factor
            weight = exp(maximum(log_factor - log_scale, -MAX_EXP_ARGUMENT)) * product
            total_weight += weight
            if with_moments:
                store_vector(workspace, terms_offset + linear_offset, broadcast(1.0))
                for offset in range(0, vector_stride, SIMD_WIDTH):
                    positive_weight = weight / load_vector(workspace, terms_offset + offset)
                    store_vector(
                        workspace,
                        low_sums_offset + vector_index * vector_stride + offset,
                        load_vector(workspace, low_sums_offset + vector_index * vector_stride + offset)
                        + positive_weight,
                    )
                    store_vector(
                        workspace,
                        high_sums_offset + offset,
                        load_vector(workspace, high_sums_offset + offset) + positive_weight,
                    )
        if with_moments:
            for i in range(n + 1):
                workspace[totals_offset + i] = lane_sum(
                    load_vector(workspace, high_sums_offset + i * SIMD_WIDTH)
                )
                store_vector(workspace, high_sums_offset + i * SIMD_WIDTH, broadcast(0.0))
            for j in range(min(m, low_bit_count), m + 1):
                spin = 1 if j == m else 2 * (pattern >> (j - low_bit_count) & 1) - 1
                for i in range(n + 1):
                    moments[j, i] += spin * workspace[totals_offset + i]
    if with_moments:
        _finalize_moments(m, n, moments, workspace, low_sums_offset)
    # With fewer than three spins, each pattern fills several lanes.
    return log_scale + math.log(lane_sum(total_weight)) - max(_LANE_BITS - m, 0) * LOG_2


@kernel(allocates=False)
def _tabulate_low_bits(m: int, n: int, theta: Array, workspace: Array, should_tabulate: bool) -> bool:
    """Turn the columns of ``theta`` into -2z and the last into the linear part, and tabulate the low bits."""
    low_bit_count, vector_stride = _count_low_bits(m), (n + 1) * SIMD_WIDTH
    for j in range(m + 1):
        linear_coefficient = theta[j, n]
        for i in range(n):
            linear_coefficient += theta[j, i]
            theta[j, i] *= -2.0
        theta[j, n] = linear_coefficient
    is_tabulated = should_tabulate
    for i in range(n if should_tabulate else 0):
        max_abs_field = 0.0
        for j in range(m + 1):
            max_abs_field += abs(theta[j, i])
        is_tabulated &= max_abs_field < MAX_EXP_ARGUMENT
    for i in range(n + 1):
        table = broadcast(0.0)
        for j in range(min(m, _LANE_BITS)):
            table += theta[j, i] * load_vector(_LANE_SPINS, j * SIMD_WIDTH)
        for vector_index in range(1 << (low_bit_count - _LANE_BITS)):
            shift = 0.0
            for j in range(_LANE_BITS, low_bit_count):
                shift += (2 * (vector_index >> (j - _LANE_BITS) & 1) - 1) * theta[j, i]
            store_vector(
                workspace,
                vector_index * vector_stride + i * SIMD_WIDTH,
                exp(table + shift) if is_tabulated and i < n else table + shift,
            )
    return is_tabulated


@kernel(allocates=False)
def _rescale_sums(
    m: int, n: int, moments: Array, workspace: Array, start: int, stop: int, factor: float
) -> None:
    for offset in range(start, stop, SIMD_WIDTH):
        store_vector(workspace, offset, load_vector(workspace, offset) * factor if factor else broadcast(0.0))
    for j in range(m + 1):
        for offset in range(j * moments.shape[1], j * moments.shape[1] + n + 1, SIMD_WIDTH):
            store_vector(moments, offset, load_vector(moments, offset) * factor if factor else broadcast(0.0))


@kernel(allocates=False)
def _finalize_moments(m: int, n: int, moments: Array, workspace: Array, low_sums_offset: int) -> None:
    """Add the low bits' sums, then turn sums of weight times P(t = +1) into means of t."""
    vector_stride = (n + 1) * SIMD_WIDTH
    for i in range(n + 1):
        start = low_sums_offset + i * SIMD_WIDTH
        for j in range(_count_low_bits(m) - 1, _LANE_BITS - 1, -1):
            half_stride, difference = vector_stride << (j - _LANE_BITS), broadcast(0.0)
            for offset in range(start, start + half_stride, vector_stride):
                negative_sum = load_vector(workspace, offset)
                positive_sum = load_vector(workspace, offset + half_stride)
                difference += positive_sum - negative_sum
                store_vector(workspace, offset, positive_sum + negative_sum)
            moments[j, i] = lane_sum(difference)
        for j in range(min(m, _LANE_BITS)):
            moments[j, i] = lane_sum(load_vector(workspace, start) * load_vector(_LANE_SPINS, j * SIMD_WIDTH))
    scale = 1.0 / moments[m, n]
    for j in range(m + 1):
        signed_weight_sum = moments[j, n]
        for i in range(n + 1):
            moments[j, i] = (2.0 * moments[j, i] - signed_weight_sum) * scale
