"""The exact likelihood of a DBN, as a chain of mixtures: each layer's patterns index the components of the layer below.

The hidden biases and the weights of all layers are passed as two flat arrays, which ``layer_sizes``
partitions.
"""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .mixture import add_means, compute_conditionals, evaluate_mixture, get_parent_spin
from .rbm import compute_log_likelihood as compute_rbm_log_likelihood
from .rbm import compute_row_log_probabilities as compute_rbm_row_log_probabilities
from .rbm import draw_rows as draw_rbm_rows
from .rbm import draw_spin


@kernel
def _enumerate_patterns(unit_count: int) -> Array:
    rows = np.empty((1 << unit_count, unit_count), np.int8)
    for k in range(1 << unit_count):
        for j in range(unit_count):
            rows[k, j] = get_parent_spin(k, j)
    return rows


@kernel
def _copy_layer_parameters(
    visible_bias: Array, hidden_biases: Array, weights: Array, layer_sizes: Array, layer: int
) -> tuple[Array, Array]:
    """Copy out a layer's bias, and its weights to the layer above."""
    unit_offset, weight_offset = -layer_sizes[0], 0
    for lower_layer in range(layer):
        unit_offset = unit_offset + layer_sizes[lower_layer]
        weight_offset = weight_offset + layer_sizes[lower_layer] * layer_sizes[lower_layer + 1]
    parent_count = layer_sizes[layer + 1] if layer + 1 < len(layer_sizes) else 0
    bias, weight_matrix = np.empty(layer_sizes[layer]), np.empty((layer_sizes[layer], parent_count))
    for i in range(len(bias)):
        bias[i] = hidden_biases[unit_offset + i] if layer else visible_bias[i]
        for j in range(parent_count):
            weight_matrix[i, j] = weights[weight_offset + i * parent_count + j]
    return bias, weight_matrix


@kernel
def _evaluate_layer(
    bias: Array, weights: Array, log_prior: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the rows' log probabilities and, unless ``counts`` is empty, their weighted sum's three gradients."""
    (normalisers, means), offsets = compute_conditionals(bias, weights), log_prior.copy()
    for i in range(len(bias)):
        for k in range(len(offsets)):
            offsets[k] -= normalisers[i, k]
    log_probabilities, bias_gradient, weight_gradient, pattern_weights = evaluate_mixture(
        bias, weights, offsets, normalisers, means, rows, counts
    )
    negated_weights = -pattern_weights
    for i in range(len(bias) if len(counts) else 0):
        bias_gradient[i] += add_means(negated_weights, means[i], weight_gradient[i])
    return log_probabilities, bias_gradient, weight_gradient, pattern_weights


@kernel
def _compute_log_priors(
    visible_bias: Array, hidden_biases: Array, weights: Array, layer_sizes: Array
) -> list[Array]:
    """Return the log probabilities of the patterns of each parent layer, from the top down."""
    top_layer = len(layer_sizes) - 2
    bias, weight_matrix = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, top_layer)
    top_bias = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, top_layer + 1)[0]
    log_priors = [
        compute_rbm_row_log_probabilities(bias, top_bias, weight_matrix, _enumerate_patterns(len(bias)))
    ]
    for layer in range(top_layer - 1, 0, -1):
        bias, weight_matrix = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, layer)
        log_priors.append(
            _evaluate_layer(bias, weight_matrix, log_priors[-1], _enumerate_patterns(len(bias)), np.empty(0))[
                0
            ]
        )
    return log_priors


@kernel
def compute_log_likelihood(
    visible_bias: Array, hidden_biases: Array, weights: Array, layer_sizes: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the log likelihood of rows with counts, as an array of length 1, and its three gradients."""
    log_priors = _compute_log_priors(visible_bias, hidden_biases, weights, layer_sizes)
    top_layer = len(layer_sizes) - 2
    log_likelihood = np.zeros(1)
    flat_bias_gradient = np.empty(layer_sizes.sum())
    weight_gradient = np.empty(len(weights))
    layer_rows, pattern_weights, unit_offset, weight_offset = rows.copy(), counts.copy(), 0, 0
    for layer in range(top_layer + 1):
        bias, weight_matrix = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, layer)
        if layer < top_layer:
            log_probabilities, bias_gradient, matrix_gradient, pattern_weights = _evaluate_layer(
                bias, weight_matrix, log_priors[top_layer - 1 - layer], layer_rows, pattern_weights
            )
            for row_index in range(len(rows) if layer == 0 else 0):
                log_likelihood[0] += counts[row_index] * log_probabilities[row_index]
            layer_rows = _enumerate_patterns(layer_sizes[layer + 1])
        else:
            top_bias = _copy_layer_parameters(
                visible_bias, hidden_biases, weights, layer_sizes, np.int64(top_layer + 1)
            )[0]
            _, bias_gradient, top_bias_gradient, matrix_gradient = compute_rbm_log_likelihood(
                bias, top_bias, weight_matrix, layer_rows, pattern_weights
            )
            for j in range(len(top_bias_gradient)):
                flat_bias_gradient[unit_offset + len(bias) + j] = top_bias_gradient[j]
        for i in range(len(bias)):
            flat_bias_gradient[unit_offset + i] = bias_gradient[i]
            for j in range(weight_matrix.shape[1]):
                weight_gradient[weight_offset + i * weight_matrix.shape[1] + j] = matrix_gradient[i, j]
        unit_offset, weight_offset = unit_offset + len(bias), weight_offset + weight_matrix.size
    return (
        log_likelihood,
        flat_bias_gradient[: layer_sizes[0]].copy(),
        flat_bias_gradient[layer_sizes[0] :].copy(),
        weight_gradient,
    )


@kernel
def compute_row_log_probabilities(
    visible_bias: Array, hidden_biases: Array, weights: Array, layer_sizes: Array, rows: Array
) -> Array:
    """Return the log probability of each row's observed cells."""
    log_prior = _compute_log_priors(visible_bias, hidden_biases, weights, layer_sizes)[-1]
    bias, weight_matrix = _copy_layer_parameters(
        visible_bias, hidden_biases, weights, layer_sizes, np.int64(0)
    )
    return _evaluate_layer(bias, weight_matrix, log_prior, rows.copy(), np.empty(0))[0]


@kernel
def draw_rows(
    rng: np.random.Generator,
    visible_bias: Array,
    hidden_biases: Array,
    weights: Array,
    layer_sizes: Array,
    row_count: int,
) -> Array:
    """Draw rows."""
    top_layer = len(layer_sizes) - 2
    bias, weight_matrix = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, top_layer)
    spins = draw_rbm_rows(
        rng,
        bias,
        _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, top_layer + 1)[0],
        weight_matrix,
        row_count,
    )
    for layer in range(top_layer - 1, -1, -1):
        bias, weight_matrix = _copy_layer_parameters(visible_bias, hidden_biases, weights, layer_sizes, layer)
        parents, spins = spins, np.empty((row_count, len(bias)), np.int8)
        for row_index in range(row_count):
            for i in range(len(bias)):
                field = bias[i]
                for j in range(weight_matrix.shape[1]):
                    field += weight_matrix[i, j] * parents[row_index, j]
                spins[row_index, i] = draw_spin(rng, field)
    return spins
