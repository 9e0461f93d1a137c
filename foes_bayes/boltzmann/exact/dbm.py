"""The exact likelihood of a DBM: that of its bipartite RBM, with the even hidden layers missing in every row.

The hidden biases and the weights of all layers are passed as two flat arrays. ``even_units``, ``odd_units``
and ``weight_indices`` are the fields of `BipartiteLayout`.
"""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .rbm import compute_log_likelihood as compute_rbm_log_likelihood
from .rbm import compute_row_log_probabilities as compute_rbm_row_log_probabilities
from .rbm import draw_rows as draw_rbm_rows


@kernel
def _build_bipartite_parameters(
    visible_bias: Array,
    hidden_biases: Array,
    weights: Array,
    even_units: Array,
    odd_units: Array,
    weight_indices: Array,
) -> tuple[Array, Array, Array]:
    n_visible = len(visible_bias)
    even_bias = np.empty(len(even_units))
    odd_bias = np.empty(len(odd_units))
    weight_matrix = np.zeros((len(even_units), len(odd_units)))
    for i in range(len(even_units)):
        even_bias[i] = visible_bias[i] if i < n_visible else hidden_biases[even_units[i] - n_visible]
    for j in range(len(odd_units)):
        odd_bias[j] = hidden_biases[odd_units[j] - n_visible]
    for k in range(len(weight_indices)):
        weight_matrix[weight_indices[k] // len(odd_units), weight_indices[k] % len(odd_units)] = weights[k]
    return even_bias, odd_bias, weight_matrix


@kernel
def _pad_rows(rows: Array, column_count: int) -> Array:
    padded_rows = np.zeros((len(rows), column_count), np.int8)
    for row_index in range(len(rows)):
        for i in range(rows.shape[1]):
            padded_rows[row_index, i] = rows[row_index, i]
    return padded_rows


@kernel
def compute_log_likelihood(
    visible_bias: Array,
    hidden_biases: Array,
    weights: Array,
    even_units: Array,
    odd_units: Array,
    weight_indices: Array,
    rows: Array,
    counts: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return the log likelihood of rows with counts, as an array of length 1, and its three gradients."""
    even_bias, odd_bias, weight_matrix = _build_bipartite_parameters(
        visible_bias, hidden_biases, weights, even_units, odd_units, weight_indices
    )
    log_likelihood, even_gradient, odd_gradient, matrix_gradient = compute_rbm_log_likelihood(
        even_bias, odd_bias, weight_matrix, _pad_rows(rows, len(even_units)), counts
    )
    n_visible = len(visible_bias)
    hidden_gradient = np.empty(len(hidden_biases))
    weight_gradient = np.empty(len(weights))
    for i in range(n_visible, len(even_units)):
        hidden_gradient[even_units[i] - n_visible] = even_gradient[i]
    for j in range(len(odd_units)):
        hidden_gradient[odd_units[j] - n_visible] = odd_gradient[j]
    for k in range(len(weight_indices)):
        weight_gradient[k] = matrix_gradient[
            weight_indices[k] // len(odd_units), weight_indices[k] % len(odd_units)
        ]
    return log_likelihood, even_gradient[:n_visible], hidden_gradient, weight_gradient


@kernel
def compute_row_log_probabilities(
    visible_bias: Array,
    hidden_biases: Array,
    weights: Array,
    even_units: Array,
    odd_units: Array,
    weight_indices: Array,
    rows: Array,
) -> Array:
    """Return the log probability of each row's observed cells."""
    even_bias, odd_bias, weight_matrix = _build_bipartite_parameters(
        visible_bias, hidden_biases, weights, even_units, odd_units, weight_indices
    )
    return compute_rbm_row_log_probabilities(
        even_bias, odd_bias, weight_matrix, _pad_rows(rows, len(even_units))
    )


@kernel
def draw_rows(
    rng: np.random.Generator,
    visible_bias: Array,
    hidden_biases: Array,
    weights: Array,
    even_units: Array,
    odd_units: Array,
    weight_indices: Array,
    row_count: int,
) -> Array:
    """Draw rows."""
    even_bias, odd_bias, weight_matrix = _build_bipartite_parameters(
        visible_bias, hidden_biases, weights, even_units, odd_units, weight_indices
    )
    return draw_rbm_rows(rng, even_bias, odd_bias, weight_matrix, row_count)[:, : len(visible_bias)].copy()
