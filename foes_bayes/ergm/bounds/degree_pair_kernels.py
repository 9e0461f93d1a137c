"""The compiled part of the bound by degree pairs."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array


@kernel(fastmath=VECTORIZE_FLAGS)
def minimize_lagrangian_bounds(
    dyad_gains: Array,
    tie_counts: Array,
    tail_gains: Array,
    head_gains: Array,
    suffix_maxima: Array,
    prefix_maxima: Array,
    n: int,
    tail_weight: float,
    head_weight: float,
    target_bounds: Array,
    bounds: Array,
) -> None:
    """For each draw, minimise the Lagrangian bound over the multiplier s.

    The bound is the sum of the ``dyad_gains`` in excess of s, plus the maximum structural gain at s per tie.
    A tie between degrees a and b gains at most ``tail_gains[a - 1] + head_gains[b - 1]``, plus the minimum of
    ``suffix_maxima[a + b - n]`` and ``prefix_maxima[min(a, b) - 1]``, and uses ``tail_weight / a +
    head_weight / b`` of a total of 1. The bound is convex and piecewise linear in s, so cutting planes find
    its minimum.
    """
    leaf_count = 1
    while leaf_count < max(tail_gains.shape[1], head_gains.shape[1]):
        leaf_count *= 2
    trees, stack = np.full((2, 2 * leaf_count), -np.inf), np.empty((128, 3), dtype=np.int64)
    for draw_index in range(len(bounds)):
        _fill_tree(trees[0], tail_gains[draw_index])
        _fill_tree(trees[1], head_gains[draw_index])
        draw_gains = dyad_gains[draw_index]
        draw_suffix_maxima = suffix_maxima[draw_index]
        draw_prefix_maxima = prefix_maxima[draw_index]
        left_multiplier, right_multiplier = -(trees[0, 1] + trees[1, 1] + draw_suffix_maxima[0]), -np.inf
        for k in range(len(draw_gains)):
            left_multiplier = min(left_multiplier, draw_gains[k])
            right_multiplier = max(right_multiplier, draw_gains[k])
        left_value = left_slope = right_value = right_slope = 0.0
        min_bound, lagrange_multiplier = np.inf, right_multiplier
        for iteration in range(40):
            value, slope = _maximize_over_degree_pairs(
                trees,
                stack,
                tail_gains.shape[1],
                head_gains.shape[1],
                draw_suffix_maxima,
                draw_prefix_maxima,
                n,
                tail_weight,
                head_weight,
                lagrange_multiplier,
            )
            for k in range(len(draw_gains)):
                net_gain = draw_gains[k] - lagrange_multiplier
                value += tie_counts[k] * max(net_gain, 0.0)
                slope -= tie_counts[k] * (net_gain > 0)
            min_bound = min(min_bound, value)
            if min_bound <= target_bounds[draw_index] or slope == 0 or (iteration == 1 and slope > 0):
                break
            if slope > 0:
                right_multiplier, right_value, right_slope = lagrange_multiplier, value, slope
            else:
                left_multiplier, left_value, left_slope = lagrange_multiplier, value, slope
            if iteration == 0:
                lagrange_multiplier = left_multiplier
                continue
            lagrange_multiplier = left_multiplier + (
                right_value - left_value - right_slope * (right_multiplier - left_multiplier)
            ) / (left_slope - right_slope)
            cutting_plane_bound = left_value + left_slope * (lagrange_multiplier - left_multiplier)
            if (min_bound - cutting_plane_bound <= 1e-14 * abs(min_bound)) or (
                min_bound - cutting_plane_bound < 0.01 * (cutting_plane_bound - target_bounds[draw_index])
            ):
                break
        bounds[draw_index] = min_bound


@kernel
def _fill_tree(tree: Array, values: Array) -> None:
    leaf_count = len(tree) // 2
    for k in range(len(values)):
        tree[leaf_count + k] = values[k]
    for k in range(leaf_count - 1, 0, -1):
        tree[k] = max(tree[2 * k], tree[2 * k + 1])


@kernel(allocates=False)
def _maximize_over_degree_pairs(
    trees: Array,
    stack: Array,
    max_tail_degree: int,
    max_head_degree: int,
    suffix_maxima: Array,
    prefix_maxima: Array,
    n: int,
    tail_weight: float,
    head_weight: float,
    lagrange_multiplier: float,
) -> tuple[float, float]:
    """Return the maximum total gain over degree pairs, by branch and bound, and its slope in the multiplier."""
    leaf_count = trees.shape[1] // 2
    max_gain, slope, stack_size = 0.0, 0.0, 1
    stack[0, 0], stack[0, 1], stack[0, 2] = 1, 1, leaf_count
    while stack_size > 0:
        stack_size -= 1
        i, j, box_width = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        min_tail_degree, min_head_degree = i * box_width - leaf_count + 1, j * box_width - leaf_count + 1
        if min_tail_degree > max_tail_degree or min_head_degree > max_head_degree:
            continue
        tail_degree = min(min_tail_degree + box_width - 1, max_tail_degree)
        head_degree = min(min_head_degree + box_width - 1, max_head_degree)
        min_partner_count = min(max(min_tail_degree + min_head_degree - n, 0), len(suffix_maxima) - 1)
        max_partner_count = min(tail_degree, head_degree, len(prefix_maxima)) - 1
        gain = (
            lagrange_multiplier
            + trees[0, i]
            + trees[1, j]
            + min(suffix_maxima[min_partner_count], prefix_maxima[max_partner_count])
        )
        tie_count = tail_degree * head_degree / (tail_weight * head_degree + head_weight * tail_degree)
        if gain * tie_count <= max_gain:
            continue
        if box_width == 1:
            max_gain, slope = gain * tie_count, tie_count
            continue
        for child in range(4):
            stack[stack_size, 0] = 2 * i + child // 2
            stack[stack_size, 1] = 2 * j + child % 2
            stack[stack_size, 2] = box_width // 2
            stack_size += 1
    return max_gain, slope
