"""The exact likelihood of an RBM, with missing cells marginalised, and exact draws.

Rows are int8 spins with 0 for a missing cell. Given a row's observed cells, its missing cells and the hidden
units form a smaller RBM, whose smaller layer is enumerated. Log Z is the log weight of a row whose cells are
all missing.

Flags are passed as ``np.bool_``, since numba would compile the callee again for each literal.
"""

import numpy as np

from ..._backend.jit import kernel
from ..._backend.simd import SIMD_WIDTH, load_vector, pad_to_simd_width, store_vector
from ...core.arrays import Array
from .bipartite import LOG_2, allocate_workspace, compute_bipartite_log_z
from .complete_rows import add_complete_rows, encode_rows
from .mixture import compute_conditionals, evaluate_mixture, get_parent_spin

#: Incomplete rows share one enumeration up to this hidden size, if there are at least as many as hidden patterns.
MAX_MIXTURE_HIDDEN_UNITS = 6


@kernel
def _pad_hidden_layer(hidden_bias: Array, weights: Array) -> tuple[Array, Array]:
    n_visible, n_hidden = weights.shape
    padded_bias = np.zeros(pad_to_simd_width(n_hidden))
    padded_weights = np.zeros((n_visible, pad_to_simd_width(n_hidden)))
    for j in range(n_hidden):
        padded_bias[j] = hidden_bias[j]
    for i in range(n_visible):
        for j in range(n_hidden):
            padded_weights[i, j] = weights[i, j]
    return padded_bias, padded_weights


@kernel
def _copy_vector(vector: Array) -> Array:
    """Copy to the one array type that the inner kernels are compiled for."""
    vector_copy = np.empty(len(vector))
    for i in range(len(vector)):
        vector_copy[i] = vector[i]
    return vector_copy


@kernel(allocates=False)
def _condition_on_row(
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    n_hidden: int,
    row: Array,
    theta: Array,
    missing_indices: Array,
    hidden_fields: Array,
) -> tuple[int, int, int]:
    """Write the RBM conditional on ``row`` into ``theta``, smaller layer first.

    Return the number of missing cells, and the sizes of the smaller and the larger layer.
    """
    missing_count, observed_term = 0, 0.0
    for i in range(len(visible_bias)):
        observed_term += row[i] * visible_bias[i]
        missing_indices[missing_count] = i
        missing_count += row[i] == 0
    for block_start in range(0, len(hidden_bias), SIMD_WIDTH):
        block_fields = load_vector(hidden_bias, block_start)
        for i in range(len(visible_bias)):
            block_fields += row[i] * load_vector(weights, i * len(hidden_bias) + block_start)
        store_vector(hidden_fields, block_start, block_fields)
    for k in range(missing_count + 1):
        for j in range(n_hidden + 1):
            if k < missing_count:
                coefficient = (
                    weights[missing_indices[k], j] if j < n_hidden else visible_bias[missing_indices[k]]
                )
            else:
                coefficient = hidden_fields[j] if j < n_hidden else observed_term
            if missing_count <= n_hidden:
                theta[k, j] = coefficient
            else:
                theta[j, k] = coefficient
    return missing_count, min(missing_count, n_hidden), max(missing_count, n_hidden)


@kernel
def _add_incomplete_rows(
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    n_hidden: int,
    rows: Array,
    counts: Array,
    visible_sum: Array,
    hidden_sum: Array,
    product_sum: Array,
) -> float:
    """Return the count-weighted sum of the log weights of incomplete rows, and accumulate their expected statistics."""
    theta, moments, workspace_buffer = allocate_workspace(len(visible_bias), n_hidden)
    missing_indices = np.empty(len(visible_bias) + 1, np.int64)
    hidden_fields = np.zeros(len(hidden_bias))
    no_log_weights = np.empty(0)
    total_log_weight = 0.0
    for row_index in range(len(rows)):
        missing_count, enumerated_count, summed_count = _condition_on_row(
            visible_bias,
            hidden_bias,
            weights,
            n_hidden,
            rows[row_index],
            theta,
            missing_indices,
            hidden_fields,
        )
        total_log_weight += counts[row_index] * compute_bipartite_log_z(
            enumerated_count, summed_count, theta, moments, workspace_buffer, np.bool_(True), no_log_weights
        )
        for k in range(missing_count + 1):
            for j in range(n_hidden + 1):
                weighted_moment = counts[row_index] * (
                    moments[k, j] if missing_count <= n_hidden else moments[j, k]
                )
                if k < missing_count and j < n_hidden:
                    product_sum[missing_indices[k], j] += weighted_moment
                elif k < missing_count:
                    visible_sum[missing_indices[k]] += weighted_moment
                elif j < n_hidden:
                    hidden_fields[j] = weighted_moment
        for i in range(len(visible_bias)):
            visible_sum[i] += counts[row_index] * rows[row_index, i]
        for block_start in range(0, len(hidden_bias), SIMD_WIDTH):
            means = load_vector(hidden_fields, block_start)
            store_vector(hidden_sum, block_start, load_vector(hidden_sum, block_start) + means)
            for i in range(len(visible_bias)):
                offset = i * len(hidden_bias) + block_start
                store_vector(
                    product_sum, offset, load_vector(product_sum, offset) + rows[row_index, i] * means
                )
    return total_log_weight


@kernel
def _add_rows_as_mixture(
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    rows: Array,
    counts: Array,
    visible_sum: Array,
    hidden_sum: Array,
    product_sum: Array,
) -> float:
    """Compute the result of `_add_incomplete_rows` for unpadded weights, by enumerating the hidden units."""
    (n_visible, n_hidden), (normalisers, means) = weights.shape, compute_conditionals(visible_bias, weights)
    offsets, total_log_weight = np.zeros(1 << n_hidden), 0.0
    for k in range(len(offsets)):
        for j in range(n_hidden):
            offsets[k] += get_parent_spin(k, j) * hidden_bias[j]
    row_log_weights, visible_gradient, weight_gradient, pattern_weights = evaluate_mixture(
        visible_bias, weights, offsets, normalisers, means, rows, counts
    )
    for row_index in range(len(rows)):
        total_log_weight += counts[row_index] * row_log_weights[row_index]
    for j in range(n_hidden):
        for k in range(len(offsets)):
            hidden_sum[j] += get_parent_spin(k, j) * pattern_weights[k]
    for i in range(n_visible):
        visible_sum[i] += visible_gradient[i]
        for j in range(n_hidden):
            product_sum[i, j] += weight_gradient[i, j]
    return total_log_weight


@kernel
def prepare_rows(rows: Array, counts: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Precompute the inputs of `compute_prepared_log_likelihood` that depend only on the data.

    Return the complete rows' table offsets, their counts, and their column sums followed by their total
    count; then the incomplete rows and their counts. The last incomplete row is all missing and has the
    negated total count, which contributes the log Z term.
    """
    (n_rows, n_visible), complete_count = rows.shape, 0
    row_order = np.empty(n_rows, np.int64)
    for row_index in range(n_rows):
        is_complete = True
        for i in range(n_visible):
            is_complete &= rows[row_index, i] != 0
        row_order[complete_count if is_complete else n_rows - 1 - row_index + complete_count] = row_index
        complete_count += is_complete
    complete_counts, column_sums = np.empty(complete_count), np.zeros(n_visible + 1)
    incomplete_rows = np.zeros((n_rows - complete_count + 1, n_visible), np.int8)
    incomplete_counts = np.zeros(n_rows - complete_count + 1)
    for k in range(n_rows):
        row_index = row_order[k]
        incomplete_counts[-1] -= counts[row_index]
        if k < complete_count:
            complete_counts[k] = counts[row_index]
            column_sums[n_visible] += counts[row_index]
            for i in range(n_visible):
                column_sums[i] += counts[row_index] * rows[row_index, i]
        else:
            incomplete_counts[k - complete_count] = counts[row_index]
            for i in range(n_visible):
                incomplete_rows[k - complete_count, i] = rows[row_index, i]
    return (
        encode_rows(rows, row_order[:complete_count]),
        complete_counts,
        column_sums,
        incomplete_rows,
        incomplete_counts,
    )


@kernel
def compute_prepared_log_likelihood(
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    table_offsets: Array,
    counts: Array,
    column_sums: Array,
    incomplete_rows: Array,
    incomplete_counts: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return the result of `compute_log_likelihood`, given the output of `prepare_rows`."""
    n_visible, n_hidden = weights.shape
    contiguous_visible_bias, (padded_hidden_bias, padded_weights) = (
        _copy_vector(visible_bias),
        _pad_hidden_layer(hidden_bias, weights),
    )
    visible_sum = _copy_vector(column_sums[:-1])
    hidden_sum = np.zeros(len(padded_hidden_bias))
    product_sum = np.zeros(padded_weights.shape)
    log_likelihood = -column_sums[-1] * (len(padded_hidden_bias) - n_hidden) * LOG_2
    for j in range(n_hidden):
        log_likelihood += column_sums[-1] * padded_hidden_bias[j]
    for i in range(n_visible):
        linear_coefficient = contiguous_visible_bias[i]
        for j in range(n_hidden):
            linear_coefficient += padded_weights[i, j]
        log_likelihood += column_sums[i] * linear_coefficient
    if len(counts):
        log_likelihood += add_complete_rows(
            padded_hidden_bias, padded_weights, table_offsets, counts, hidden_sum, product_sum
        )
    if n_hidden <= MAX_MIXTURE_HIDDEN_UNITS and len(incomplete_rows) >= 1 << n_hidden:
        log_likelihood += _add_rows_as_mixture(
            contiguous_visible_bias,
            padded_hidden_bias,
            weights.copy(),
            incomplete_rows.copy(),
            _copy_vector(incomplete_counts),
            visible_sum,
            hidden_sum,
            product_sum,
        )
    else:
        log_likelihood += _add_incomplete_rows(
            contiguous_visible_bias,
            padded_hidden_bias,
            padded_weights,
            n_hidden,
            incomplete_rows,
            incomplete_counts,
            visible_sum,
            hidden_sum,
            product_sum,
        )

    weight_gradient = np.empty((n_visible, n_hidden))
    for i in range(n_visible):
        for j in range(n_hidden):
            weight_gradient[i, j] = product_sum[i, j]
    return np.full(1, log_likelihood), visible_sum, _copy_vector(hidden_sum[:n_hidden]), weight_gradient


@kernel
def compute_log_likelihood(
    visible_bias: Array, hidden_bias: Array, weights: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the log likelihood of rows with counts, as an array of length 1, and its three gradients."""
    table_offsets, complete_counts, column_sums, incomplete_rows, incomplete_counts = prepare_rows(
        rows, counts
    )
    return compute_prepared_log_likelihood(
        visible_bias,
        hidden_bias,
        weights,
        table_offsets,
        complete_counts,
        column_sums,
        incomplete_rows,
        incomplete_counts,
    )


@kernel
def condition_rows(
    visible_bias: Array, hidden_bias: Array, weights: Array, rows: Array, with_means: bool
) -> tuple[Array, Array]:
    """Return each row's log weight and, if ``with_means``, the conditional means of the visible then hidden units."""
    n_visible, n_hidden = weights.shape
    contiguous_visible_bias, (padded_hidden_bias, padded_weights) = (
        _copy_vector(visible_bias),
        _pad_hidden_layer(hidden_bias, weights),
    )
    theta, moments, workspace_buffer = allocate_workspace(n_visible, n_hidden)
    missing_indices = np.empty(n_visible + 1, np.int64)
    hidden_fields = np.zeros(len(padded_hidden_bias))
    no_log_weights = np.empty(0)
    row_log_weights, means = np.empty(len(rows)), np.empty((len(rows) * with_means, n_visible + n_hidden))
    row = np.empty(n_visible, np.int8)
    for row_index in range(len(rows)):
        for i in range(n_visible):
            row[i] = rows[row_index, i]
        missing_count, enumerated_count, summed_count = _condition_on_row(
            contiguous_visible_bias,
            padded_hidden_bias,
            padded_weights,
            n_hidden,
            row,
            theta,
            missing_indices,
            hidden_fields,
        )
        row_log_weights[row_index] = compute_bipartite_log_z(
            enumerated_count, summed_count, theta, moments, workspace_buffer, with_means, no_log_weights
        )
        if with_means:
            for i in range(n_visible):
                means[row_index, i] = row[i]
            for k in range(missing_count):
                means[row_index, missing_indices[k]] = (
                    moments[k, summed_count] if missing_count <= n_hidden else moments[enumerated_count, k]
                )
            for j in range(n_hidden):
                means[row_index, n_visible + j] = (
                    moments[enumerated_count, j] if missing_count <= n_hidden else moments[j, summed_count]
                )
    return row_log_weights, means


@kernel
def compute_row_log_probabilities(
    visible_bias: Array, hidden_bias: Array, weights: Array, rows: Array
) -> Array:
    """Return the log probability of each row's observed cells."""
    log_probabilities, _ = condition_rows(visible_bias, hidden_bias, weights, rows, np.bool_(False))
    missing_rows = np.zeros((1, len(visible_bias)), np.int8)
    log_z = condition_rows(visible_bias, hidden_bias, weights, missing_rows, np.bool_(False))[0][0]
    for row_index in range(len(log_probabilities)):
        log_probabilities[row_index] -= log_z
    return log_probabilities


@kernel
def accumulate_weights(log_weights: Array) -> None:
    """Convert ``log_weights`` in place to the cumulative weights that `draw_index` takes."""
    max_log_weight, cumulative_weight = -np.inf, 0.0
    for log_weight in log_weights:
        max_log_weight = max(max_log_weight, log_weight)
    for k in range(len(log_weights)):
        cumulative_weight += np.exp(log_weights[k] - max_log_weight)
        log_weights[k] = cumulative_weight


@kernel
def draw_index(rng: np.random.Generator, cumulative_weights: Array) -> int:
    """Draw an index with probability proportional to its increment of ``cumulative_weights``."""
    target_weight, lower_index, upper_index = (
        rng.random() * cumulative_weights[-1],
        0,
        len(cumulative_weights) - 1,
    )
    while lower_index < upper_index:
        middle_index = (lower_index + upper_index) // 2
        lower_index, upper_index = (
            (middle_index + 1, upper_index)
            if cumulative_weights[middle_index] <= target_weight
            else (lower_index, middle_index)
        )
    return lower_index


@kernel
def draw_spin(rng: np.random.Generator, field: float) -> int:
    """Draw a spin in a field."""
    return 1 if rng.random() * (1.0 + np.exp(-2.0 * field)) < 1.0 else -1


@kernel
def draw_completions(
    rng: np.random.Generator, visible_bias: Array, hidden_bias: Array, weights: Array, rows: Array
) -> Array:
    """Draw the missing cells and hidden units given each row. Adjacent equal rows share one enumeration."""
    n_visible, n_hidden = weights.shape
    contiguous_visible_bias, (padded_hidden_bias, padded_weights) = (
        _copy_vector(visible_bias),
        _pad_hidden_layer(hidden_bias, weights),
    )
    theta, moments, workspace_buffer = allocate_workspace(n_visible, n_hidden)
    missing_indices, hidden_fields = np.empty(n_visible + 1, np.int64), np.zeros(len(padded_hidden_bias))
    completions, row = np.empty((len(rows), n_visible + n_hidden), np.int8), np.zeros(n_visible, np.int8)
    missing_count, cumulative_weights = 0, np.empty(0)
    for row_index in range(len(rows)):
        is_new_row = row_index == 0
        for i in range(n_visible):
            is_new_row |= row[i] != rows[row_index, i]
            completions[row_index, i] = row[i] = rows[row_index, i]
        if is_new_row:
            missing_count, enumerated_count, summed_count = _condition_on_row(
                contiguous_visible_bias,
                padded_hidden_bias,
                padded_weights,
                n_hidden,
                row,
                theta,
                missing_indices,
                hidden_fields,
            )
            cumulative_weights = np.empty(1 << enumerated_count)
            compute_bipartite_log_z(
                enumerated_count,
                summed_count,
                theta,
                moments,
                workspace_buffer,
                np.bool_(False),
                cumulative_weights,
            )
            accumulate_weights(cumulative_weights)
        pattern = draw_index(rng, cumulative_weights)
        if missing_count <= n_hidden:
            for k in range(missing_count):
                completions[row_index, missing_indices[k]] = 2 * (pattern >> k & 1) - 1
            for j in range(n_hidden):
                unit_field = hidden_fields[j]
                for k in range(missing_count):
                    unit_field += (
                        completions[row_index, missing_indices[k]] * padded_weights[missing_indices[k], j]
                    )
                completions[row_index, n_visible + j] = draw_spin(rng, unit_field)
        else:
            for j in range(n_hidden):
                completions[row_index, n_visible + j] = 2 * (pattern >> j & 1) - 1
            for k in range(missing_count):
                unit_field = contiguous_visible_bias[missing_indices[k]]
                for j in range(n_hidden):
                    unit_field += (
                        completions[row_index, n_visible + j] * padded_weights[missing_indices[k], j]
                    )
                completions[row_index, missing_indices[k]] = draw_spin(rng, unit_field)
    return completions


@kernel
def draw_rows(
    rng: np.random.Generator, visible_bias: Array, hidden_bias: Array, weights: Array, row_count: int
) -> Array:
    """Draw rows."""
    missing_rows = np.zeros((row_count, len(visible_bias)), np.int8)
    return draw_completions(rng, visible_bias, hidden_bias, weights, missing_rows)[
        :, : len(visible_bias)
    ].copy()
