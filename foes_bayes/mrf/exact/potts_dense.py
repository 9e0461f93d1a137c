"""Likelihood terms and draws of a small two-state model, by matrix products. See `potts_rows` for the arguments."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .dense_ising import compute_ising_moments, sample_ising_outcomes
from .potts_rows import ENDPOINTS, clamp_unary, compute_row_terms, get_packed_array


@kernel
def _convert_to_spins(
    unary: Array, couplings: Array, structure: Array
) -> tuple[Array, Array, Array, Array, float]:
    """Return each site's fixed spin or 0, its index if free, and the free spins' fields, couplings and constant."""
    n, endpoints = len(unary), get_packed_array(structure, ENDPOINTS)
    fixed_spins, free_indices, free_count, constant = np.zeros(n), np.zeros(n, np.int64), 0, 0.0
    for site in range(n):
        fixed_spins[site] = int(unary[site, 0] == -np.inf) - int(unary[site, 1] == -np.inf)
        free_indices[site] = free_count
        free_count += fixed_spins[site] == 0
    padded_count = max(free_count, 3)  # pad with uncoupled spins: dense_ising needs three groups
    fields, spin_couplings = np.zeros(padded_count), np.zeros((padded_count, padded_count))
    for site in range(n):
        if fixed_spins[site] == 0:
            fields[free_indices[site]] = (unary[site, 1] - unary[site, 0]) / 2
            constant += (unary[site, 1] + unary[site, 0]) / 2
        else:
            constant += unary[site, int(fixed_spins[site] > 0)]
    for edge in range(len(couplings)):
        i, j, spin_coupling = endpoints[2 * edge], endpoints[2 * edge + 1], couplings[edge] / 2
        constant += spin_coupling * (1 + fixed_spins[i] * fixed_spins[j])
        if fixed_spins[i] == 0 and fixed_spins[j] == 0:
            spin_couplings[free_indices[i], free_indices[j]] = spin_couplings[
                free_indices[j], free_indices[i]
            ] = spin_coupling
        elif fixed_spins[i] == 0 or fixed_spins[j] == 0:
            fields[free_indices[i if fixed_spins[i] == 0 else j]] += spin_coupling * (
                fixed_spins[i] + fixed_spins[j]
            )
    return (
        fixed_spins,
        free_indices,
        fields,
        spin_couplings,
        constant - (padded_count - free_count) * np.log(2.0),
    )


@kernel
def _compute_normaliser(unary: Array, couplings: Array, structure: Array) -> tuple[float, Array, Array]:
    fixed_spins, free_indices, fields, spin_couplings, constant = _convert_to_spins(
        unary, couplings, structure
    )
    log_z, moments = compute_ising_moments(fields, spin_couplings)
    site_gradient = np.empty(unary.shape)
    edge_gradient = np.empty(len(couplings))
    endpoints = get_packed_array(structure, ENDPOINTS)
    for site in range(len(unary)):
        mean = fixed_spins[site] if fixed_spins[site] else moments[free_indices[site], free_indices[site]]
        site_gradient[site, 0], site_gradient[site, 1] = (1 - mean) / 2, (1 + mean) / 2
    for edge in range(len(couplings)):
        i, j = endpoints[2 * edge], endpoints[2 * edge + 1]
        if fixed_spins[i] == 0 and fixed_spins[j] == 0:
            edge_gradient[edge] = (1 + moments[free_indices[i], free_indices[j]]) / 2
        else:
            edge_gradient[edge] = (
                site_gradient[i, 0] * site_gradient[j, 0] + site_gradient[i, 1] * site_gradient[j, 1]
            )
    return log_z + constant, site_gradient, edge_gradient


@kernel
def compute_dense_terms(
    unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return `compute_row_terms`."""
    return compute_row_terms(_compute_normaliser, unary, couplings, structure, rows, counts)


@kernel
def sample_dense_rows(
    rng: np.random.Generator, unary: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> Array:
    """Complete each row ``counts`` times, independently."""
    columns, states, output_row = rows.T.copy(), np.empty((counts.sum(), len(unary)), np.int8), 0
    for row_index in range(len(rows)):
        fixed_spins, free_indices, fields, spin_couplings, _ = _convert_to_spins(
            clamp_unary(unary, columns, row_index), couplings, structure
        )
        for outcome in sample_ising_outcomes(fields, spin_couplings, rng.random((counts[row_index], 2))):
            for site in range(len(unary)):
                states[output_row, site] = (
                    rows[row_index, site] if fixed_spins[site] else outcome >> free_indices[site] & 1
                )
            output_row += 1
    return states
