"""Undo the symmetries of hidden units across draws, and detect whether chains share a mode.

Reordering a layer's units, or flipping one's sign, leaves the distribution of the visible units unchanged.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from ...core.arrays import Array
from ...core.parallel import check_cancelled

_MAX_ALIGNMENT_ITERATIONS, _MODE_SEPARATION_SDS = 6, 3.0


def align_layers(biases: Sequence[Array], weights: Sequence[Array]) -> None:
    """Relabel in place the hidden units of (draw, ...) arrays, given each hidden layer's bias and weights below.

    Each draw is matched to the mean of all. Units are sorted by decreasing weight norm, with weights that sum to a
    positive number, so that separate fits can be compared.
    """
    for layer, lower_weights in enumerate(weights):
        reference = lower_weights[len(lower_weights) // 2].copy()
        arrays = (biases[layer], lower_weights, *weights[layer + 1 : layer + 2])
        for _ in range(_MAX_ALIGNMENT_ITERATIONS):
            relabelled_count = 0
            for draw_index, matrix in enumerate(lower_weights):
                check_cancelled()
                similarity = reference.T @ matrix
                unit_indices, permutation = linear_sum_assignment(np.abs(similarity), maximize=True)
                flip_mask = similarity[unit_indices, permutation] < 0
                if flip_mask.any() or (permutation != unit_indices).any():
                    relabel_units([array[draw_index] for array in arrays], permutation, 1 - 2 * flip_mask)
                    relabelled_count += 1
            reference = lower_weights.mean(axis=0)
            if not relabelled_count:
                break
        permutation = np.argsort(-np.linalg.norm(reference, axis=0), kind="stable")
        signs = np.where(reference.sum(axis=0)[permutation] < 0, -1, 1)
        for draw_index in range(len(lower_weights)):
            relabel_units([array[draw_index] for array in arrays], permutation, signs)


def relabel_units(arrays: Sequence[Array], permutation: Array, signs: Array) -> None:
    """Reorder and flip in place one layer's bias, its weights below and, if given, its weights above."""
    for array in (*arrays[:2], *(upper_weights.T for upper_weights in arrays[2:])):
        array[...] = array[..., permutation] * signs


def assign_chain_modes(quantities: Array) -> Array:
    """Return a mode index per chain of a (chain, draw, quantity) array, separating chains whose means differ.

    Two chains are separated if any quantity's means differ by more than `_MODE_SEPARATION_SDS` combined
    standard deviations. Modes are the connected components of the chains that are not separated.
    """
    means, standard_deviations = quantities.mean(axis=1), quantities.std(axis=1)
    is_separated = (
        np.abs(means[:, None] - means)
        > _MODE_SEPARATION_SDS * np.hypot(standard_deviations[:, None], standard_deviations) + 1e-9
    )
    return connected_components(~is_separated.any(axis=2))[1]
