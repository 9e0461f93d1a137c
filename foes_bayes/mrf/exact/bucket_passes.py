"""The passes of variable elimination: upward for log Z or a maximum, downward for marginals or draws.

Tables hold either potentials scaled to a maximum of 1 (``is_linear``), which is fast, or logs, which cannot
underflow. In logs, a bucket of weight w sends ``w log sum exp(table / w)``: 1 sums, and 0 maximises.
"""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array
from .buckets import EliminationPlan

_MAX_BLOCK_ENTRIES = 512
#: Below this log value, a product of potentials is close to float64 underflow.
_MIN_LINEAR_LOG_VALUE = -650.0
# Columns of a cursor: an input's block offset, stride row, table index and layout within the block.
_CURSOR_OFFSET, _CURSOR_STRIDE_ROW, _CURSOR_TABLE, _CURSOR_LAYOUT = 0, 1, 2, 3
_CONSTANT_LAYOUT, _CONTIGUOUS_LAYOUT, _STRIDED_LAYOUT = 0, 1, 2


@kernel
def exponentiate_tables(plan: EliminationPlan, tables: Array, values: Array, min_log_entries: Array) -> float:
    """Store the factors as scaled potentials, fill ``min_log_entries``, and return the log of the scale."""
    log_scale = 0.0
    for k in range(len(plan.sizes) - len(plan.axis_starts) + 1):
        max_entry, min_entry = -np.inf, np.inf
        for i in range(plan.stored_offsets[k], plan.stored_offsets[k] + plan.sizes[k]):
            if tables[i] > -np.inf:
                max_entry, min_entry = max(max_entry, tables[i]), min(min_entry, tables[i])
        for i in range(plan.stored_offsets[k], plan.stored_offsets[k] + plan.sizes[k]):
            values[i] = np.exp(tables[i] - max_entry) if max_entry > -np.inf else 0.0
        min_log_entries[k] = min(min_entry - max_entry, 0.0)
        log_scale += max_entry
    return log_scale


@kernel
def _build_bucket_layout(
    plan: EliminationPlan, bucket: int, table_offsets: Array, values: Array, is_linear: bool
) -> tuple[Array, Array, int, Array, Array, Array]:
    """Split a bucket's clique into its first axis, outer axes to iterate over, and a block of inner axes.

    Inputs that do not depend on the outer axes are combined once, into ``invariant_block``. The others are
    the first ``varying_count`` rows of ``cursors`` and ``offsets``.
    """
    first_axis, n_axes = plan.axis_starts[bucket], plan.axis_starts[bucket + 1] - plan.axis_starts[bucket]
    n_inputs = plan.input_starts[bucket + 1] - plan.input_starts[bucket]
    first_inner_axis, inner_size = n_axes, 1
    while first_inner_axis > 1 and (
        inner_size == 1 or inner_size * plan.lengths[first_axis + first_inner_axis - 1] <= _MAX_BLOCK_ENTRIES
    ):
        first_inner_axis -= 1
        inner_size *= plan.lengths[first_axis + first_inner_axis]
    cursors, offsets = np.empty((n_inputs, 4), np.int64), np.empty((n_inputs, inner_size), np.uint32)
    varying_count = 0
    for i in range(n_inputs):
        stride_row, is_varying = plan.stride_starts[bucket] + i * n_axes, False
        for axis in range(1, first_inner_axis):
            is_varying = is_varying or plan.strides[stride_row + axis] != 0
        cursor = varying_count if is_varying else n_inputs - 1 - (i - varying_count)
        varying_count += is_varying
        filled_count = 1
        is_constant = True
        is_contiguous = True
        table = plan.inputs[plan.input_starts[bucket] + i]
        input_offsets = offsets[cursor]
        input_offsets[0] = 0
        for axis in range(n_axes - 1, first_inner_axis - 1, -1):
            stride = plan.strides[stride_row + axis]
            is_constant, is_contiguous = is_constant and stride == 0, is_contiguous and stride == filled_count
            for state in range(1, plan.lengths[first_axis + axis]):
                state_offsets = input_offsets[state * filled_count :]
                for j in range(filled_count):
                    state_offsets[j] = input_offsets[j] + state * stride
            filled_count *= plan.lengths[first_axis + axis]
        cursors[cursor, _CURSOR_OFFSET] = table_offsets[table]
        cursors[cursor, _CURSOR_STRIDE_ROW] = stride_row
        cursors[cursor, _CURSOR_TABLE] = table
        cursors[cursor, _CURSOR_LAYOUT] = (
            _CONSTANT_LAYOUT if is_constant else _CONTIGUOUS_LAYOUT if is_contiguous else _STRIDED_LAYOUT
        )
    invariant_block = np.full((plan.lengths[first_axis], inner_size), 1.0 if is_linear else 0.0)
    _combine_inputs(
        plan.strides,
        values,
        cursors[varying_count:],
        offsets[varying_count:],
        invariant_block,
        invariant_block,
        is_linear,
    )
    return (
        cursors,
        offsets,
        varying_count,
        invariant_block,
        np.empty((len(invariant_block) + 2, inner_size)),
        np.zeros(first_inner_axis, np.int64),
    )


@kernel(allocates=False)
def _advance_cursors(plan: EliminationPlan, bucket: int, outer_indices: Array, cursors: Array) -> None:
    for axis in range(len(outer_indices) - 1, 0, -1):
        step = (
            1
            if outer_indices[axis] + 1 < plan.lengths[plan.axis_starts[bucket] + axis]
            else -outer_indices[axis]
        )
        outer_indices[axis] += step
        for cursor in range(len(cursors)):
            cursors[cursor, _CURSOR_OFFSET] += step * plan.strides[cursors[cursor, _CURSOR_STRIDE_ROW] + axis]
        if step == 1:
            return


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _combine_inputs(
    strides: Array,
    values: Array,
    cursors: Array,
    offsets: Array,
    invariant_block: Array,
    block: Array,
    is_linear: bool,
) -> None:
    """Fill a row of the block for each state of the first axis."""
    inner_size = block.shape[1]
    for state in range(len(invariant_block)):
        row, invariant_row, constant_term = block[state], invariant_block[state], 1.0 if is_linear else 0.0
        for cursor in range(len(cursors)):
            if cursors[cursor, _CURSOR_LAYOUT] == _CONSTANT_LAYOUT:
                value = values[
                    cursors[cursor, _CURSOR_OFFSET] + state * strides[cursors[cursor, _CURSOR_STRIDE_ROW]]
                ]
                constant_term = constant_term * value if is_linear else constant_term + value
        for j in range(inner_size):
            row[j] = invariant_row[j] * constant_term if is_linear else invariant_row[j] + constant_term
        for cursor in range(len(cursors)):
            table = values[
                cursors[cursor, _CURSOR_OFFSET] + state * strides[cursors[cursor, _CURSOR_STRIDE_ROW]] :
            ]
            input_offsets = offsets[cursor]
            if cursors[cursor, _CURSOR_LAYOUT] == _CONSTANT_LAYOUT:
                continue
            if not is_linear:
                for j in range(inner_size):
                    row[j] += table[input_offsets[j]]
            elif cursors[cursor, _CURSOR_LAYOUT] == _CONTIGUOUS_LAYOUT:
                for j in range(inner_size):
                    row[j] *= table[j]
            else:
                for j in range(inner_size):
                    row[j] *= table[input_offsets[j]]


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _accumulate_marginals(
    plan: EliminationPlan, marginals: Array, cursors: Array, offsets: Array, state: int, row: Array
) -> float:
    """Add a row of probabilities to the marginals of the inputs, and return its sum."""
    mass = 0.0
    for j in range(len(row)):
        mass += row[j]
    for cursor in range(len(cursors)):
        marginal_offset = (
            cursors[cursor, _CURSOR_OFFSET]
            + plan.reused_offsets[cursors[cursor, _CURSOR_TABLE]]
            - plan.stored_offsets[cursors[cursor, _CURSOR_TABLE]]
        )
        target = marginals[marginal_offset + state * plan.strides[cursors[cursor, _CURSOR_STRIDE_ROW]] :]
        input_offsets = offsets[cursor]
        if cursors[cursor, _CURSOR_LAYOUT] == _CONSTANT_LAYOUT:
            target[0] += mass
        elif cursors[cursor, _CURSOR_LAYOUT] == _CONTIGUOUS_LAYOUT:
            for j in range(len(row)):
                target[j] += row[j]
        else:
            for j in range(len(row)):
                target[input_offsets[j]] += row[j]
    return mass


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _reduce_block(block: Array, is_linear: bool, weight: float) -> None:
    """Put each column's sum in the last row. Logs first become potentials, relative to the row before it."""
    state_count, inner_size = len(block) - 2, block.shape[1]
    column_maxima, column_sums = block[state_count], block[state_count + 1]
    if not is_linear:
        for j in range(inner_size):
            column_maxima[j] = -np.inf
        for state in range(state_count):
            for j in range(inner_size):
                column_maxima[j] = max(column_maxima[j], block[state, j])
        if weight == 0:
            return
        for state in range(state_count):
            for j in range(inner_size):
                value = block[state, j]
                block[state, j] = (
                    np.exp((value - column_maxima[j]) / weight) if value < column_maxima[j] else 1.0
                )
    for j in range(inner_size):
        column_sums[j] = 0.0
    for state in range(state_count):
        for j in range(inner_size):
            column_sums[j] += block[state, j]


@kernel(allocates=False, fastmath=True)
def _rescale_message(message: Array) -> tuple[float, float]:
    """Scale ``message`` to a maximum of 1. Return the old maximum and the new minimum positive entry."""
    # Positive floats sort as their bits do, and integer comparisons vectorise.
    bits, max_bits, min_bits_minus_one = message.view(np.uint64), np.uint64(0), np.uint64(2**63)
    for j in range(len(bits)):
        max_bits, min_bits_minus_one = max(max_bits, bits[j]), min(min_bits_minus_one, bits[j] - np.uint64(1))
    if max_bits == 0:
        return 0.0, 1.0
    max_entry = np.uint64(max_bits).view(np.float64)
    min_entry = np.uint64(min_bits_minus_one + np.uint64(1)).view(np.float64)
    for j in range(len(message)):
        message[j] *= 1 / max_entry
    return max_entry, min_entry / max_entry


@kernel
def run_upward_pass(
    plan: EliminationPlan,
    table_offsets: Array,
    values: Array,
    min_log_entries: Array,
    weights: Array,
    is_linear: bool,
    begin: int,
    end: int,
) -> float:
    """Send the messages of buckets ``begin:end``. Return the log of their scale, or NaN if one could underflow."""
    n_factors, log_scale = len(plan.sizes) - len(plan.axis_starts) + 1, 0.0
    for bucket in range(begin, end):
        message_table = n_factors + bucket
        if is_linear:
            min_log_product = 0.0
            for i in range(plan.input_starts[bucket], plan.input_starts[bucket + 1]):
                min_log_product += min_log_entries[plan.inputs[i]]
            if min_log_product < _MIN_LINEAR_LOG_VALUE:
                return np.nan
        cursors, offsets, varying_count, invariant_block, block, outer_indices = _build_bucket_layout(
            plan, bucket, table_offsets, values, is_linear
        )
        message = values[
            table_offsets[message_table] : table_offsets[message_table] + plan.sizes[message_table]
        ]
        cursors = cursors[:varying_count]
        state_count, inner_size = invariant_block.shape
        for start in range(0, len(message), inner_size):
            _combine_inputs(plan.strides, values, cursors, offsets, invariant_block, block, is_linear)
            _reduce_block(block, is_linear, weights[bucket])
            message_block = message[start:]
            if is_linear or weights[bucket] == 0:
                reduced_row = block[state_count + is_linear]
                for j in range(inner_size):
                    message_block[j] = reduced_row[j]
            else:
                for j in range(inner_size):
                    message_block[j] = block[state_count, j] + weights[bucket] * np.log(
                        block[state_count + 1, j]
                    )
            _advance_cursors(plan, bucket, outer_indices, cursors)
        if is_linear:
            max_entry, min_entry = _rescale_message(message)
            log_scale += np.log(max_entry)
            min_log_entries[message_table] = np.log(min_entry)
    return log_scale


@kernel(fastmath=VECTORIZE_FLAGS)
def run_downward_pass(
    plan: EliminationPlan,
    values: Array,
    weights: Array,
    is_linear: bool,
    marginals: Array,
    beliefs: Array,
    belief_starts: Array,
    entropies: Array,
    begin: int,
    end: int,
) -> None:
    """Differentiate buckets ``begin:end`` in reverse order, after `run_upward_pass` has stored every message.

    Adds each input table's marginal to ``marginals`` (at its reused offset), the first site's weighted marginal
    to ``beliefs``, and, if ``entropies`` is not empty, the derivative in the bucket's weight.
    """
    n_buckets = len(plan.axis_starts) - 1
    n_factors = len(plan.sizes) - n_buckets
    for bucket in range(end - 1, begin - 1, -1):
        message_table = n_factors + bucket
        cursors, offsets, varying_count, invariant_block, block, outer_indices = _build_bucket_layout(
            plan, bucket, plan.stored_offsets, values, is_linear
        )
        cursors, invariant_cursors, block_sums = (
            cursors[:varying_count],
            cursors[varying_count:],
            np.zeros(invariant_block.shape),
        )
        state_count, inner_size = invariant_block.shape
        for i in range(plan.input_starts[bucket], plan.input_starts[bucket + 1]):
            table = plan.inputs[i]
            if table >= n_factors:
                message_marginal = marginals[plan.reused_offsets[table] :]
                for j in range(plan.sizes[table]):
                    message_marginal[j] = 0.0
        if bucket == n_buckets - 1:
            marginals[plan.reused_offsets[message_table]] = 1.0
        for start in range(0, plan.sizes[message_table], inner_size):
            _combine_inputs(plan.strides, values, cursors, offsets, invariant_block, block, is_linear)
            _reduce_block(block, is_linear, weights[bucket])
            message_marginal_block = marginals[plan.reused_offsets[message_table] + start :]
            column_sums = block[state_count + 1]
            normalizers = block[state_count]
            for j in range(inner_size):
                normalizers[j] = message_marginal_block[j] / max(column_sums[j], 1e-300)
            if len(entropies):
                for j in range(inner_size):
                    entropies[bucket] += message_marginal_block[j] * np.log(column_sums[j])
                    for state in range(state_count):
                        if 0 < block[state, j] < 1:
                            entropies[bucket] -= normalizers[j] * block[state, j] * np.log(block[state, j])
            for state in range(state_count):
                row, row_sums = block[state], block_sums[state]
                for j in range(inner_size):
                    row[j] *= normalizers[j]
                    row_sums[j] += row[j]
                _accumulate_marginals(plan, marginals, cursors, offsets, state, row)
            _advance_cursors(plan, bucket, outer_indices, cursors)
        for state in range(state_count):
            mass = _accumulate_marginals(
                plan, marginals, invariant_cursors, offsets[varying_count:], state, block_sums[state]
            )
            beliefs[belief_starts[plan.sites[plan.axis_starts[bucket]]] + state] += weights[bucket] * mass
