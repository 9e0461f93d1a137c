"""Kernels that update whole layers of an RBM in many chains at once: a matrix product, then a threshold."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ..._backend.simd import SIMD_WIDTH, exp, load_vector, maximum, minimum, pad_to_simd_width, store_vector
from ...algorithms.mcmc.random_bits import hash_counter
from ...core.arrays import Array

_CELLS_PER_BLOCK = 1024
_SWEEPS_BETWEEN_PRODUCTS = 32  # bounds the accumulated rounding error of incremental updates


@kernel
def draw_layer(key: np.uint64, inputs: Array, scale: float, bias: Array, spins: Array) -> None:
    """Fill ``spins`` with independent draws in the fields ``scale * inputs + bias``."""
    chain_count, unit_count = inputs.shape
    chains_per_block = max(_CELLS_PER_BLOCK // max(unit_count, 1), 1)
    inverse_probabilities = np.zeros(pad_to_simd_width(min(chains_per_block, chain_count) * unit_count))
    flat_spins = spins.reshape(-1)
    for first_chain in range(0, chain_count, chains_per_block):
        block_chain_count = min(chains_per_block, chain_count - first_chain)
        for chain_index in range(block_chain_count):
            row = inputs[first_chain + chain_index]
            row_buffer = inverse_probabilities[chain_index * unit_count :]
            for j in range(unit_count):
                row_buffer[j] = -2.0 * (scale * row[j] + bias[j])
        for offset in range(0, block_chain_count * unit_count, SIMD_WIDTH):
            store_vector(
                inverse_probabilities,
                offset,
                exp(maximum(minimum(load_vector(inverse_probabilities, offset), 600.0), -600.0)) + 1.0,
            )
        block_spins = flat_spins[first_chain * unit_count :]
        for k in range(block_chain_count * unit_count):
            uniform = np.int64(hash_counter(key, first_chain * unit_count + k) >> np.uint64(11)) + 0.5
            block_spins[k] = 1.0 if uniform * inverse_probabilities[k] < 2.0**53 else -1.0


@kernel(allocates=False)
def _apply_clamps(clamped_rows: Array, spins: Array) -> None:
    for chain_index in range(len(clamped_rows)):
        for i in range(clamped_rows.shape[1]):
            spins[chain_index, i] = (
                clamped_rows[chain_index, i] if clamped_rows[chain_index, i] else spins[chain_index, i]
            )


@kernel
def run_layer_sweeps(
    key: np.uint64,
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    transposed_weights: Array,
    clamped_rows: Array,
    visible_spins: Array,
    hidden_spins: Array,
    thin: int,
    samples: Array,
) -> None:
    """Advance the chains by ``thin`` sweeps for each draw in ``samples``, which is (chains, draws, leading units).

    ``clamped_rows`` has no rows, or one per chain whose non-zero spins stay fixed. ``transposed_weights`` has
    no rows, or is a
    copy of ``weights.T``: then only flipped spins are processed, which is faster for few chains.
    """
    n_visible, stored_unit_count = len(visible_bias), samples.shape[2]
    hidden_inputs, visible_inputs = np.empty_like(hidden_spins), np.empty_like(visible_spins)
    is_incremental = len(transposed_weights) > 0
    previous_visible, previous_hidden = np.empty_like(visible_spins), np.empty_like(hidden_spins)
    for draw_index in range(samples.shape[1]):
        for sweep_index in range(draw_index * thin, (draw_index + 1) * thin):
            if is_incremental and sweep_index % _SWEEPS_BETWEEN_PRODUCTS == 0:
                for buffer in (previous_visible, previous_hidden, hidden_inputs, visible_inputs):
                    buffer.fill(0)
            if is_incremental:
                _update_product(visible_spins, previous_visible, weights, hidden_inputs)
            else:
                np.dot(visible_spins, weights, hidden_inputs)
            draw_layer(hash_counter(key, 2 * sweep_index), hidden_inputs, 1.0, hidden_bias, hidden_spins)
            if is_incremental:
                _update_product(hidden_spins, previous_hidden, transposed_weights, visible_inputs)
            else:
                np.dot(hidden_spins, weights.T, visible_inputs)
            draw_layer(
                hash_counter(key, 2 * sweep_index + 1), visible_inputs, 1.0, visible_bias, visible_spins
            )
            _apply_clamps(clamped_rows, visible_spins)
        for chain_index in range(len(visible_spins)):
            for i in range(min(n_visible, stored_unit_count)):
                samples[chain_index, draw_index, i] = visible_spins[chain_index, i]
            for j in range(stored_unit_count - n_visible):
                samples[chain_index, draw_index, n_visible + j] = hidden_spins[chain_index, j]


@kernel
def anneal_layers(
    key: np.uint64,
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    base_fields: Array,
    clamped_rows: Array,
    visible_spins: Array,
    betas: Array,
    energies: Array,
) -> None:
    """Sweep once at each beta, on the path from independent spins in the fields ``base_fields`` to the RBM.

    ``energies[step, chain]`` receives the derivative in beta of the joint log weight after that sweep.
    """
    hidden_spins = np.empty((len(visible_spins), len(hidden_bias)), visible_spins.dtype)
    hidden_inputs, visible_inputs = np.empty_like(hidden_spins), np.empty_like(visible_spins)
    tempered_hidden_bias, tempered_visible_bias = np.empty_like(hidden_bias), np.empty_like(visible_bias)
    for step in range(len(betas)):
        beta = betas[step]
        for j in range(len(tempered_hidden_bias)):
            tempered_hidden_bias[j] = beta * hidden_bias[j]
        for i in range(len(tempered_visible_bias)):
            tempered_visible_bias[i] = base_fields[i] + beta * (visible_bias[i] - base_fields[i])
        np.dot(visible_spins, weights, hidden_inputs)
        draw_layer(hash_counter(key, 2 * step), hidden_inputs, beta, tempered_hidden_bias, hidden_spins)
        np.dot(hidden_spins, weights.T, visible_inputs)
        draw_layer(
            hash_counter(key, 2 * step + 1), visible_inputs, beta, tempered_visible_bias, visible_spins
        )
        _apply_clamps(clamped_rows, visible_spins)
        for chain_index in range(len(visible_spins)):
            energies[step, chain_index] = _compute_beta_derivative(
                visible_spins[chain_index],
                visible_inputs[chain_index],
                visible_bias,
                base_fields,
                hidden_spins[chain_index],
                hidden_bias,
            )


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _compute_beta_derivative(
    visible_spins: Array,
    visible_inputs: Array,
    visible_bias: Array,
    base_fields: Array,
    hidden_spins: Array,
    hidden_bias: Array,
) -> float:
    derivative = 0.0
    for i in range(len(visible_spins)):
        derivative += visible_spins[i] * (visible_inputs[i] + visible_bias[i] - base_fields[i])
    for j in range(len(hidden_spins)):
        derivative += hidden_spins[j] * hidden_bias[j]
    return derivative


@kernel(allocates=False, fastmath=VECTORIZE_FLAGS)
def _update_product(spins: Array, previous_spins: Array, weights: Array, product: Array) -> None:
    """Update ``product`` from ``previous_spins @ weights`` to ``spins @ weights``, reading only flipped rows."""
    for chain_index in range(len(spins)):
        pending_index = -1  # two rows at a time share the loads and stores of the product
        for i in range(len(weights)):
            if spins[chain_index, i] == previous_spins[chain_index, i]:
                continue
            if pending_index < 0:
                pending_index = i
                continue
            first_change = spins[chain_index, pending_index] - previous_spins[chain_index, pending_index]
            second_change = spins[chain_index, i] - previous_spins[chain_index, i]
            for j in range(weights.shape[1]):
                product[chain_index, j] += (
                    first_change * weights[pending_index, j] + second_change * weights[i, j]
                )
            pending_index = -1
        if pending_index >= 0:
            first_change = spins[chain_index, pending_index] - previous_spins[chain_index, pending_index]
            for j in range(weights.shape[1]):
                product[chain_index, j] += first_change * weights[pending_index, j]
        for i in range(len(weights)):
            previous_spins[chain_index, i] = spins[chain_index, i]
