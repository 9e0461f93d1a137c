"""Matrix forms of the population kernels, for two states on a dense graph.

The equality indicator is ``(1 + s_i s_j) / 2`` in spins, so sums over edges are products of single-precision matrices.
"""

import math

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ...algorithms.mcmc.random_bits import hash_counter
from ...core.arrays import Array

# A matrix entry costs about a sixth of a listed edge, and each edge has two entries.
_MIN_EDGE_FRACTION = 1 / 12
# Sites are padded to a multiple of this, so that a pass over the chains adds several neighbours.
_UNROLL = 4


@kernel
def is_dense(site_count: int, state_count: int, edge_count: int) -> bool:
    """Return whether the matrix forms apply and are faster than loops over the edges."""
    return state_count == 2 and edge_count >= _MIN_EDGE_FRACTION * site_count**2


@kernel
def allocate_spins(site_count: int, column_count: int) -> Array:
    """Return zeros with one row per padded site."""
    return np.zeros((-(-site_count // _UNROLL) * _UNROLL, column_count), np.float32)


@kernel
def build_coupling_matrix(site_count: int, endpoints: Array, couplings: Array) -> Array:
    """Return the symmetric, padded matrix of the edges' ``couplings`` parameters."""
    padded_count = len(allocate_spins(site_count, 0))
    matrix = np.zeros((padded_count, padded_count), np.float32)
    for edge in range(len(couplings)):
        matrix[endpoints[2 * edge], endpoints[2 * edge + 1]] += couplings[edge]
        matrix[endpoints[2 * edge + 1], endpoints[2 * edge]] += couplings[edge]
    return matrix


@kernel
def copy_spins(states: Array, spins: Array) -> None:
    """Write the states 0 and 1 into ``spins`` as -1 and +1."""
    for site in range(len(states)):
        source, target = states[site], spins[site]
        for chain in range(len(source)):
            target[chain] = np.float32(2) * np.float32(source[chain]) - np.float32(1)


@kernel(fastmath=VECTORIZE_FLAGS)
def add_local_fields(couplings: Array, spins: Array, fields: Array) -> None:
    """Add ``couplings @ spins`` to ``fields``, without the overhead of a BLAS call for each site."""
    for site in range(0, len(couplings), _UNROLL):
        w0, w1, w2, w3 = couplings[site], couplings[site + 1], couplings[site + 2], couplings[site + 3]
        s0, s1, s2, s3 = spins[site], spins[site + 1], spins[site + 2], spins[site + 3]
        for chain in range(len(fields)):
            fields[chain] += w0 * s0[chain] + w1 * s1[chain] + w2 * s2[chain] + w3 * s3[chain]


@kernel(fastmath=VECTORIZE_FLAGS)
def add_edge_log_weights(endpoints: Array, couplings: Array, states: Array, totals: Array) -> None:
    """Add the edges' part of each chain's log weight to ``totals``, of shape (tiles, chains)."""
    _, site_count, chain_count = states.shape
    matrix, offset = build_coupling_matrix(site_count, endpoints, couplings), couplings.sum() / 2
    spins, fields = allocate_spins(site_count, chain_count), allocate_spins(site_count, chain_count)
    for tile in range(len(states)):
        copy_spins(states[tile], spins)
        np.dot(matrix, spins, fields)
        tile_totals = totals[tile]
        for site in range(site_count):
            site_spins, site_fields = spins[site], fields[site]
            for chain in range(chain_count):
                tile_totals[chain] += 0.25 * (site_spins[chain] * site_fields[chain])
        tile_totals += offset


@kernel(fastmath=VECTORIZE_FLAGS)
def count_equal_states(endpoints: Array, states: Array, weights: Array, counts: Array) -> None:
    """Write the weighted count of equal states on each edge into ``counts``."""
    _, site_count, chain_count = states.shape
    spins, weighted_spins = allocate_spins(site_count, chain_count), allocate_spins(site_count, chain_count)
    tile_products, products = allocate_spins(site_count, len(spins)), np.zeros((len(spins), len(spins)))
    for tile in range(len(states)):
        copy_spins(states[tile], spins)
        tile_weights = weights[tile].astype(np.float32)
        for site in range(site_count):
            source, target = spins[site], weighted_spins[site]
            for chain in range(chain_count):
                target[chain] = tile_weights[chain] * source[chain]
        np.dot(weighted_spins, spins.T, tile_products)
        source, total = tile_products.ravel(), products.ravel()
        for index in range(len(total)):
            total[index] += source[index]
    total_weight = weights.sum()
    for edge in range(len(counts)):
        counts[edge] = (total_weight + products[endpoints[2 * edge], endpoints[2 * edge + 1]]) / 2


@kernel(inline="always")
def _compute_exp(x: np.float32) -> np.float32:
    """Return exp(x) for 0 <= x <= 80 to about six digits, in a form that vectorises in single precision."""
    exponent = np.int32(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    remainder = x - np.float32(exponent) * np.float32(math.log(2))
    series = np.float32(1 / 120) + remainder * np.float32(1 / 720)
    series = np.float32(1 / 6) + remainder * (np.float32(1 / 24) + remainder * series)
    series = np.float32(1) + remainder * (np.float32(1) + remainder * (np.float32(0.5) + remainder * series))
    return series * np.int32((exponent + 127) << 23).view(np.float32)


@kernel(fastmath=VECTORIZE_FLAGS, allocates=False)
def _draw_spins(log_odds: Array, random_words: Array, spins: Array) -> None:
    """Draw each spin from its ``log_odds``, with one random int32 each."""
    for chain in range(len(spins)):
        # The less probable sign is the one tested, since a small uniform number has the finer resolution.
        uniform = (np.float32(np.int32(random_words[chain] & 0x7FFFFFFF)) + np.float32(0.5)) * np.float32(
            2.0**-31
        )
        is_flipped = uniform * (np.float32(1) + _compute_exp(min(abs(log_odds[chain]), np.float32(80)))) < 1
        spins[chain] = np.float32(1) if (log_odds[chain] > 0) != is_flipped else np.float32(-1)


@kernel
def run_dense_sweep(
    key: np.uint64, unary: Array, endpoints: Array, couplings: Array, clamps: Array, states: Array
) -> None:
    """Redraw each site of each chain. ``clamps`` is empty, or like ``states`` with -1 where a site is free."""
    _, site_count, chain_count = states.shape
    matrix, spins = (
        build_coupling_matrix(site_count, endpoints, couplings),
        allocate_spins(site_count, chain_count),
    )
    log_odds, random_bits = (
        np.empty(chain_count, np.float32),
        np.empty(site_count * chain_count // 2, np.uint64),
    )
    random_words = random_bits.view(np.int32).reshape(site_count, chain_count)
    for tile in range(len(states)):
        copy_spins(states[tile], spins)
        for index in range(len(random_bits)):
            random_bits[index] = hash_counter(key, tile * len(random_bits) + index)
        for site in range(site_count):
            site_spins = spins[site]
            log_odds.fill(unary[site, 1] - unary[site, 0])
            add_local_fields(matrix[site], spins, log_odds)
            _draw_spins(log_odds, random_words[site], site_spins)
            if len(clamps):
                site_clamps = clamps[tile, site]
                for chain in range(chain_count):
                    site_spins[chain] = (
                        2 * site_clamps[chain] - 1 if site_clamps[chain] >= 0 else site_spins[chain]
                    )
        flat_states, flat_spins = states[tile].ravel(), spins.ravel()
        for index in range(len(flat_states)):
            flat_states[index] = flat_spins[index] > 0
