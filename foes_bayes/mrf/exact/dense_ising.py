"""Exact moments of a small Ising model with any couplings, by three matrix products.

Split the spins into three groups. The weight is then ``P[a, b] * Q[b, c] * R[c, a]``, so Z is the trace of PQR,
and the joint marginal of two groups is one matrix times the product of the others, entry by entry.
"""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array

MAX_SPINS = 30
#: If the absolute parameters sum to less than this, no product of potentials overflows or underflows.
MAX_LINEAR_MAGNITUDE = 650.0


@kernel
def compute_ising_moments(fields: Array, couplings: Array) -> tuple[float, Array]:
    """Return log Z and a matrix of E[x_i x_j] with E[x_i] on its diagonal, for three or more spins."""
    n = len(fields)
    moments, group_starts, z = np.zeros((n, n)), (0, n // 3, 2 * n // 3), 1.0
    _, log_scale, spins, _, joints = _compute_group_joints(fields, couplings)
    for g in range(3):
        h = (g + 1) % 3
        z = _add_moments(joints[g], group_starts[g], group_starts[h], spins[g], spins[h], moments)
    return log_scale + np.log(z), moments


@kernel
def sample_ising_outcomes(fields: Array, couplings: Array, uniforms: Array) -> Array:
    """Turn each pair of uniform numbers into an outcome, whose bit i is set if spin i is +1."""
    is_linear, _, spins, tables, joints = _compute_group_joints(fields, couplings)
    pair_cdf, conditional_cdf = np.cumsum(joints[0].ravel()), np.empty(len(tables[2]))
    outcomes = np.empty(len(uniforms), np.int64)
    for row in range(len(uniforms)):
        a, b = divmod(np.searchsorted(pair_cdf, (1 - uniforms[row, 0]) * pair_cdf[-1]), len(tables[1]))
        max_log_weight, total = -np.inf, 0.0
        for c in range(len(conditional_cdf)):
            max_log_weight = max(max_log_weight, tables[1][b, c] + tables[2][c, a])
        for c in range(len(conditional_cdf)):
            total += (
                tables[1][b, c] * tables[2][c, a]
                if is_linear
                else np.exp(tables[1][b, c] + tables[2][c, a] - max_log_weight)
            )
            conditional_cdf[c] = total
        c = np.searchsorted(conditional_cdf, (1 - uniforms[row, 1]) * total)
        outcomes[row] = a + (b << len(spins[0])) + (c << len(spins[0]) + len(spins[1]))
    return outcomes


@kernel
def _compute_group_joints(
    fields: Array, couplings: Array
) -> tuple[bool, float, list[Array], list[Array], list[Array]]:
    """Return whether the tables hold potentials, a log scale, the groups' spins, the tables and the joints."""
    n, magnitude = len(fields), 0.0
    for i in range(n):
        magnitude += abs(fields[i])
        for j in range(i):
            magnitude += abs(couplings[i, j])
    group_starts, is_linear = (0, n // 3, 2 * n // 3, n), magnitude < MAX_LINEAR_MAGNITUDE
    spins = [_enumerate_spins(group_starts[g + 1] - group_starts[g]) for g in range(3)]
    tables = [
        _build_pair_table(
            fields,
            couplings,
            group_starts[g],
            group_starts[(g + 1) % 3],
            spins[g],
            spins[(g + 1) % 3],
            is_linear,
        )
        for g in range(3)
    ]
    if not is_linear:
        log_scale, joints = _compute_joints_in_log_space(tables[0], tables[1], tables[2])
        return is_linear, log_scale, spins, tables, joints
    joints = [np.dot(tables[(g + 2) % 3].T, tables[(g + 1) % 3].T) for g in range(3)]
    for g in range(3):
        joint, table = joints[g].ravel(), tables[g].ravel()
        for i in range(len(joint)):
            joint[i] *= table[i]
    return is_linear, 0.0, spins, tables, joints


@kernel
def _enumerate_spins(spin_count: int) -> Array:
    spins = np.empty((spin_count, 1 << spin_count))
    for i in range(spin_count):
        for outcome in range(1 << spin_count):
            spins[i, outcome] = 2 * (outcome >> i & 1) - 1
    return spins


@kernel(fastmath=VECTORIZE_FLAGS)
def _build_pair_table(
    fields: Array,
    couplings: Array,
    first_start: int,
    second_start: int,
    first_spins: Array,
    second_spins: Array,
    is_linear: bool,
) -> Array:
    """Tabulate the terms within the second group and between the groups: potentials if ``is_linear``, else logs."""
    column_count = second_spins.shape[1]
    table = np.zeros((first_spins.shape[1], column_count))
    local_fields = np.zeros((len(first_spins), column_count))
    for j in range(len(second_spins)):
        for b in range(column_count):
            table[0, b] += fields[second_start + j] * second_spins[j, b]
        for k in range(j):
            for b in range(column_count):
                table[0, b] += (
                    couplings[second_start + j, second_start + k] * second_spins[j, b] * second_spins[k, b]
                )
        for i in range(len(first_spins)):
            for b in range(column_count):
                local_fields[i, b] += couplings[first_start + i, second_start + j] * second_spins[j, b]
    for b in range(column_count):
        for i in range(len(first_spins)):
            table[0, b] -= local_fields[i, b]
            local_fields[i, b] = np.exp(local_fields[i, b]) if is_linear else local_fields[i, b]
        table[0, b] = np.exp(table[0, b]) if is_linear else table[0, b]
    for i in range(len(first_spins)):
        _extend_table_by_spin(table, 1 << i, local_fields[i], is_linear)
    return table


@kernel(allocates=False, fastmath=False)
def _extend_table_by_spin(table: Array, filled_count: int, half_step: Array, is_linear: bool) -> None:
    # Multiply by half_step twice, in this order, because its square could overflow.
    for a in range(filled_count):
        source_row, target_row = table[a], table[filled_count + a]
        for b in range(len(half_step)):
            target_row[b] = (
                source_row[b] * half_step[b] * half_step[b] if is_linear else source_row[b] + 2 * half_step[b]
            )


@kernel
def _compute_joints_in_log_space(p: Array, q: Array, r: Array) -> tuple[float, list[Array]]:
    joints, max_log_weight = [np.zeros(p.shape), np.zeros(q.shape), np.zeros(r.shape)], -np.inf
    joint_ab, joint_bc, joint_ca = joints[0], joints[1], joints[2]
    for is_sum_pass in (False, True):
        for a in range(len(p)):
            for b in range(len(q)):
                for c in range(len(r)):
                    value = p[a, b] + q[b, c] + r[c, a]
                    if not is_sum_pass:
                        max_log_weight = max(max_log_weight, value)
                    elif value > max_log_weight - 60:
                        weight = np.exp(value - max_log_weight)
                        joint_ab[a, b] += weight
                        joint_bc[b, c] += weight
                        joint_ca[c, a] += weight
    return max_log_weight, joints


@kernel(fastmath=VECTORIZE_FLAGS)
def _add_moments(
    joint: Array, first_start: int, second_start: int, first_spins: Array, second_spins: Array, moments: Array
) -> float:
    """Write the moments within the second group and between the groups, and return the total weight."""
    marginal, z = np.zeros(joint.shape[1]), 0.0
    for a in range(len(joint)):
        for b in range(len(marginal)):
            marginal[b] += joint[a, b]
    for b in range(len(marginal)):
        z += marginal[b]
    spin_weighted_joint = np.dot(first_spins, joint)
    for j in range(len(second_spins)):
        for i in range(len(first_spins)):
            total = 0.0
            for b in range(len(marginal)):
                total += spin_weighted_joint[i, b] * second_spins[j, b]
            moments[first_start + i, second_start + j] = moments[second_start + j, first_start + i] = (
                total / z
            )
        for k in range(j + 1):
            total = 0.0
            for b in range(len(marginal)):
                total += marginal[b] * second_spins[j, b] * (second_spins[k, b] if k < j else 1.0)
            moments[second_start + j, second_start + k] = moments[second_start + k, second_start + j] = (
                total / z
            )
    return z
