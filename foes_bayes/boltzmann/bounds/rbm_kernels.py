"""Compiled steps of the bounds on RBMs that are too large to enumerate."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array
from ...families.base import CHANGE, MOVE
from ...mrf.distributions.spins import log2cosh

_SPLINE_KNOT = 3 * np.log(2.0)


@kernel(fastmath=VECTORIZE_FLAGS, inline="always")
def _compute_hidden_fields(b: Array, w: Array, x: Array, z: Array) -> None:
    for j in range(len(b)):
        z[j] = b[j]
    for i in range(len(x)):
        for j in range(len(b)):
            z[j] += x[i] * w[i, j]


@kernel(fastmath=VECTORIZE_FLAGS)
def compute_log_weight(a: Array, b: Array, w: Array, x: Array) -> float:
    """Return the log weight of spins, or its convex extension to the solid cube."""
    z, total = np.empty(len(b)), 0.0
    _compute_hidden_fields(b, w, x, z)
    for i in range(len(a)):
        total += a[i] * x[i]
    for j in range(len(b)):
        total += log2cosh(z[j])
    return total


@kernel(fastmath=VECTORIZE_FLAGS)
def maximize_alternately(
    visible_bias: Array, hidden_bias: Array, weights: Array, initial_means: Array
) -> Array:
    """Alternate between the optimal visible spins and their hidden means. The log weight never decreases."""
    spins, hidden_means = np.zeros(len(visible_bias)), initial_means.copy()
    for _ in range(30):
        has_changed = False
        for i in range(len(visible_bias)):
            partial_derivative = visible_bias[i]
            for j in range(len(hidden_bias)):
                partial_derivative += weights[i, j] * hidden_means[j]
            spin = 1.0 if partial_derivative > 0 else -1.0
            has_changed |= spin != spins[i]
            spins[i] = spin
        if not has_changed:
            break
        _compute_hidden_fields(hidden_bias, weights, spins, hidden_means)
        for j in range(len(hidden_bias)):
            hidden_means[j] = np.tanh(hidden_means[j])
    return spins


@kernel(fastmath=VECTORIZE_FLAGS)
def bound_min_log_weight(
    visible_bias: Array,
    hidden_bias: Array,
    weights: Array,
    node: Array,
    point: Array,
    gradient: Array,
    max_sweeps: int,
    target_bound: float,
) -> float:
    """Return a lower bound on the log weight with the non-zero spins of ``node`` fixed.

    ``point`` is updated by coordinate descent on the solid cube. The bound is the minimum of the tangent
    plane at ``point``, whose gradient is written to ``gradient``. The descent stops when the bound reaches
    ``target_bound``.
    """
    n_visible, n_hidden = weights.shape
    hidden_fields, means, curvature = np.empty(n_hidden), np.empty(n_hidden), np.empty(n_hidden)
    for i in range(n_visible):
        if node[i] != 0:
            point[i] = node[i]
    _compute_hidden_fields(hidden_bias, weights, point, hidden_fields)
    bound = -np.inf
    for sweep_index in range(max_sweeps + 1):
        for j in range(n_hidden):
            means[j] = np.tanh(hidden_fields[j])
            # The parabola with this curvature touches log cosh at z, and lies above it.
            curvature[j] = means[j] / hidden_fields[j] if abs(hidden_fields[j]) > 1e-8 else 1.0
        if sweep_index % 5 == 0 or sweep_index == max_sweeps:
            bound, duality_gap = 0.0, 0.0
            for j in range(n_hidden):
                bound += log2cosh(hidden_fields[j])
            for i in range(n_visible):
                partial_derivative = visible_bias[i]
                for j in range(n_hidden):
                    partial_derivative += weights[i, j] * means[j]
                gradient[i] = partial_derivative
                bound += visible_bias[i] * point[i]
                if node[i] == 0:
                    duality_gap += abs(partial_derivative) + partial_derivative * point[i]
            bound -= duality_gap
            if (
                bound >= target_bound
                or sweep_index == max_sweeps
                or duality_gap < 0.05 * (target_bound - bound) < np.inf
            ):
                break
        for i in range(n_visible):
            if node[i] != 0:
                continue
            partial_derivative, second_derivative = visible_bias[i], 1e-300
            for j in range(n_hidden):
                partial_derivative += weights[i, j] * curvature[j] * hidden_fields[j]
                second_derivative += weights[i, j] * weights[i, j] * curvature[j]
            step = min(1.0, max(-1.0, point[i] - partial_derivative / second_derivative)) - point[i]
            if step != 0.0:
                point[i] += step
                for j in range(n_hidden):
                    hidden_fields[j] += step * weights[i, j]
    return bound


@kernel(fastmath=VECTORIZE_FLAGS)
def tabulate_max_given_hidden(visible_bias: Array, hidden_bias: Array, weights: Array) -> Array:
    """Return, for every hidden outcome (bit j is unit j), the highest joint log weight over the visible spins."""
    n_visible, n_hidden = weights.shape
    low_bit_count = min(n_hidden, 6)
    low_bit_fields = np.zeros((1 << low_bit_count, n_visible + 1))
    fields = np.empty(n_visible + 1)
    table = np.empty(1 << n_hidden)
    columns = np.empty((n_hidden, n_visible + 1))
    for j in range(n_hidden):
        columns[j, n_visible] = hidden_bias[j]
        for i in range(n_visible):
            columns[j, i] = weights[i, j]
    for j in range(low_bit_count):
        for k in range(1 << j):
            for i in range(n_visible + 1):
                low_bit_fields[k + (1 << j), i] = low_bit_fields[k, i] + columns[j, i]
                low_bit_fields[k, i] -= columns[j, i]
    for high_pattern in range(1 << (n_hidden - low_bit_count)):
        for i in range(n_visible):
            fields[i] = visible_bias[i]
        fields[n_visible] = 0.0
        for j in range(low_bit_count, n_hidden):
            spin = 2.0 * ((high_pattern >> (j - low_bit_count)) & 1) - 1.0
            for i in range(n_visible + 1):
                fields[i] += spin * columns[j, i]
        for k in range(1 << low_bit_count):
            log_weight = fields[n_visible] + low_bit_fields[k, n_visible]
            for i in range(n_visible):
                log_weight += abs(fields[i] + low_bit_fields[k, i])
            table[(high_pattern << low_bit_count) + k] = log_weight
    return table


def evaluate_spline_rule(
    request: int, reals: Array, integers: Array, work: Array, x: Array, site: int, state: int
) -> float:
    """Evaluate the RBM's site rule with a cubic spline for log cosh. The approximation is for searches only."""
    n_visible, n_hidden = len(x), integers[0]
    if request == CHANGE:
        spin_change, row_offset = 2.0 * (state - x[site]), n_visible + n_hidden + site * n_hidden
        return spin_change * reals[site] + _compute_spline_change(
            work, reals[row_offset : row_offset + n_hidden], spin_change
        )
    if request == MOVE:
        _add_scaled_row(work, reals[n_visible + n_hidden + site * n_hidden :], 2.0 * (state - x[site]))
        return 0.0
    for j in range(n_hidden):
        work[j] = reals[n_visible + j]
    for i in range(n_visible):
        _add_scaled_row(work, reals[n_visible + n_hidden + i * n_hidden :], 2.0 * x[i] - 1.0)
    return 0.0


@kernel(fastmath=True, allocates=False)
def _add_scaled_row(z: Array, row: Array, step: float) -> None:
    for j in range(len(z)):
        z[j] += step * row[j]


@kernel(fastmath=True, allocates=False)
def _compute_spline_change(z: Array, row: Array, step: float) -> float:
    total = 0.0
    for j in range(len(z)):
        total += _evaluate_spline(abs(z[j] + step * row[j])) - _evaluate_spline(abs(z[j]))
    return total


@kernel(fastmath=True, inline="always")
def _evaluate_spline(abs_field: float) -> float:
    clipped_field = min(abs_field, _SPLINE_KNOT)
    return (abs_field - clipped_field) + clipped_field * clipped_field * (
        1 / _SPLINE_KNOT - clipped_field * (1 / (3 * _SPLINE_KNOT**2))
    )
