"""Compiled steps for maximising x'Jx / 2 over spins, with J symmetric and zero on its diagonal."""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...core.arrays import Array


@kernel(fastmath=VECTORIZE_FLAGS)
def run_nested_search(
    couplings: Array,
    optima: Array,
    incumbent: Array,
    x: Array,
    fields: Array,
    partial_values: Array,
    cursor: Array,
    remaining_nodes: int,
) -> None:
    """Solve the first 2, 3, ... spins exactly, each time using the optima so far as bounds (Russian doll search).

    The search fixes spins from the last down. With those from k on fixed, the rest add at most the sum of their
    absolute fields plus ``optima[k]``, the optimum of the first k spins alone. It visits at most ``remaining_nodes``.
    ``cursor`` holds the prefix size and the depth, 0 between sizes; the search is complete when the size exceeds n.
    """
    n = len(couplings)
    prefix_size, k = cursor[0], cursor[1]
    while prefix_size <= n and remaining_nodes > 0:
        if k == 0:
            # Start from the last optimum, and fix the new spin at +1, since x and -x have equal weight.
            k, local_field = prefix_size - 1, 0.0
            for i in range(k):
                local_field += couplings[k, i] * incumbent[i]
                fields[k, i] = couplings[k, i]
            incumbent[k] = 1.0 if local_field >= 0 else -1.0
            optima[prefix_size] = optima[k] + abs(local_field)
            partial_values[k] = 0.0
            x[k] = 1.0
            x[k - 1] = 0.0
        site = k - 1
        preferred_spin = 1.0 if fields[k, site] >= 0 else -1.0
        if x[site] == -preferred_spin:
            k += 1
            if k == prefix_size:
                prefix_size, k = prefix_size + 1, 0
            continue
        spin = preferred_spin if x[site] == 0 else -preferred_spin
        x[site] = spin
        partial_value, abs_field_sum = partial_values[k] + spin * fields[k, site], 0.0
        remaining_nodes -= 1
        for i in range(np.uint64(site)):
            field = fields[k, i] + spin * couplings[site, i]
            fields[site, i] = field
            abs_field_sum += abs(field)
        if partial_value + abs_field_sum + optima[site] <= optima[prefix_size] * (1 + 1e-13):
            continue
        if site == 0:
            optima[prefix_size] = partial_value
            for i in range(prefix_size):
                incumbent[i] = x[i]
        else:
            k, partial_values[site], x[site - 1] = site, partial_value, 0.0
    cursor[0], cursor[1] = prefix_size, k


@kernel(fastmath=VECTORIZE_FLAGS)
def run_mixing_sweeps(
    starts: Array, columns: Array, couplings: Array, vectors: Array, multipliers: Array, sweep_count: int
) -> None:
    """Rotate each spin's unit vector towards its local field, and write the field norms to ``multipliers``.

    The couplings are in compressed rows, and ``vectors`` is (rank, spins). This is coordinate ascent on the
    semidefinite relaxation, over-relaxed.
    """
    rank, n = vectors.shape
    field = np.empty(rank)
    for sweep in range(sweep_count):
        over_relaxation = 0.6 if sweep < sweep_count - 2 else 0.0
        for i in range(n):
            row = couplings[starts[i] : starts[i + 1]]
            sites = columns[starts[i] : starts[i + 1]]
            squared_norm = 0.0
            for k in range(rank):
                total = 0.0
                if len(row) == n:
                    for j in range(n):
                        total += row[j] * vectors[k, j]
                else:
                    for j in range(len(row)):
                        total += row[j] * vectors[k, sites[j]]
                field[k] = total
                squared_norm += total * total
            multipliers[i] = np.sqrt(squared_norm)
            if squared_norm > 0:
                squared_norm = 0.0
                for k in range(rank):
                    field[k] = (1 + over_relaxation) * field[k] / multipliers[i] - over_relaxation * vectors[
                        k, i
                    ]
                    squared_norm += field[k] * field[k]
                for k in range(rank):
                    vectors[k, i] = field[k] / np.sqrt(squared_norm)
