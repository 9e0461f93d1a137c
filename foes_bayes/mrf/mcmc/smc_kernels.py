"""Kernels that advance many chains of one Potts model. See `mrf.exact.potts_rows` for the parameters.

States are int8 of shape (tiles, sites, CHAINS_PER_TILE), so that the inner loops over chains vectorise.
"""

import numpy as np

from ..._backend.jit import VECTORIZE_FLAGS, kernel
from ..._backend.simd import SIMD_WIDTH, exp, load_vector, maximum, minimum, store_vector
from ...algorithms.mcmc.random_bits import hash_counter
from ...core.arrays import Array
from ..exact.potts_rows import EDGE_INDICES, ENDPOINTS, NEIGHBOUR_STARTS, NEIGHBOURS, get_packed_array
from .dense_spins import (
    add_edge_log_weights,
    count_equal_states,
    is_dense,
    run_dense_sweep,
)

CHAINS_PER_TILE = 64


@kernel  # reassociation would undo the rounding step inside the vector exp
def run_gibbs_sweep(
    key: np.uint64, unary: Array, couplings: Array, structure: Array, clamps: Array, states: Array
) -> None:
    """Redraw each site of each chain. ``clamps`` is empty, or like ``states`` with -1 where a site is free."""
    if is_dense(len(unary), unary.shape[1], len(couplings)):
        run_dense_sweep(key, unary, get_packed_array(structure, ENDPOINTS), couplings, clamps, states)
        return
    starts = get_packed_array(structure, NEIGHBOUR_STARTS)
    neighbours = get_packed_array(structure, NEIGHBOURS)
    edge_indices = get_packed_array(structure, EDGE_INDICES)
    n_sites, n_states = unary.shape
    neighbour_couplings = np.empty(len(edge_indices), np.float32)
    for slot in range(len(edge_indices)):
        neighbour_couplings[slot] = couplings[edge_indices[slot]]
    scores = np.empty(CHAINS_PER_TILE, np.float32)
    cumulative_weights = np.ones((n_states, CHAINS_PER_TILE))
    thresholds = np.empty(CHAINS_PER_TILE)
    for tile in range(len(states)):
        tile_states = states[tile]
        for site in range(n_sites):
            for state in range(1, n_states):
                state_int8 = np.int8(state)
                for lane in range(CHAINS_PER_TILE):
                    scores[lane] = unary[site, state] - unary[site, 0]
                for slot in range(starts[site], starts[site + 1]):
                    neighbour, coupling = np.uint64(neighbours[slot]), neighbour_couplings[slot]
                    for lane in range(CHAINS_PER_TILE):
                        neighbour_state = tile_states[neighbour, lane]
                        scores[lane] += (
                            coupling
                            if neighbour_state == state_int8
                            else -coupling
                            if neighbour_state == 0
                            else np.float32(0)
                        )
                for lane in range(CHAINS_PER_TILE):
                    cumulative_weights[state, lane] = scores[lane]
                for offset in range(state * CHAINS_PER_TILE, (state + 1) * CHAINS_PER_TILE, SIMD_WIDTH):
                    store_vector(
                        cumulative_weights,
                        offset,
                        exp(maximum(minimum(load_vector(cumulative_weights, offset), 600.0), -600.0))
                        + load_vector(cumulative_weights, offset - CHAINS_PER_TILE),
                    )
            for lane in range(CHAINS_PER_TILE):
                uniform = (
                    np.int64(
                        hash_counter(key, (tile * n_sites + site) * CHAINS_PER_TILE + lane) >> np.uint64(11)
                    )
                    * 2.0**-53
                )
                thresholds[lane] = uniform * cumulative_weights[n_states - 1, lane]
            for lane in range(CHAINS_PER_TILE):
                tile_states[site, lane] = thresholds[lane] >= 1.0
            for state in range(1, n_states - 1):
                for lane in range(CHAINS_PER_TILE):
                    tile_states[site, lane] += thresholds[lane] >= cumulative_weights[state, lane]
            if len(clamps):
                for lane in range(CHAINS_PER_TILE):
                    tile_states[site, lane] = (
                        clamps[tile, site, lane] if clamps[tile, site, lane] >= 0 else tile_states[site, lane]
                    )


@kernel(fastmath=VECTORIZE_FLAGS)
def add_log_weights(unary: Array, couplings: Array, structure: Array, states: Array, totals: Array) -> None:
    """Add each chain's log weight to ``totals``, of shape (tiles, CHAINS_PER_TILE)."""
    endpoints, sums = get_packed_array(structure, ENDPOINTS), np.empty(CHAINS_PER_TILE)
    use_matrix = is_dense(len(unary), unary.shape[1], len(couplings))
    if use_matrix:
        add_edge_log_weights(endpoints, couplings, states, totals)
    for tile in range(len(states)):
        tile_states = states[tile]
        for lane in range(CHAINS_PER_TILE):
            sums[lane] = totals[tile, lane]
        for site in range(len(unary)):
            for state in range(unary.shape[1]):
                value, state_int8 = unary[site, state], np.int8(state)
                for lane in range(CHAINS_PER_TILE):
                    sums[lane] += value if tile_states[site, lane] == state_int8 else 0.0
        for edge in range(0 if use_matrix else len(couplings)):
            i, j, value = np.uint64(endpoints[2 * edge]), np.uint64(endpoints[2 * edge + 1]), couplings[edge]
            for lane in range(CHAINS_PER_TILE):
                sums[lane] += value if tile_states[i, lane] == tile_states[j, lane] else 0.0
        for lane in range(CHAINS_PER_TILE):
            totals[tile, lane] = sums[lane]


@kernel
def anneal_tiles(
    keys: Array,
    unary: Array,
    couplings: Array,
    structure: Array,
    states: Array,
    betas: Array,
    log_ratios: Array,
) -> None:
    """Run one sweep at each of ``betas[1:]``, and add the chains' log weight increments to ``log_ratios``."""
    for k in range(1, len(betas)):
        step = betas[k] - betas[k - 1]
        add_log_weights(step * unary, step * couplings, structure, states, log_ratios)
        run_gibbs_sweep(keys[k], betas[k] * unary, betas[k] * couplings, structure, states[:0], states)


@kernel(fastmath=VECTORIZE_FLAGS)
def compute_weighted_statistics(n_states: int, structure: Array, states: Array, weights: Array) -> Array:
    """Return the weighted count of each state at each site, and then of equal states on each edge."""
    endpoints, n_sites = get_packed_array(structure, ENDPOINTS), states.shape[1]
    totals = np.zeros(n_sites * n_states + len(endpoints) // 2)
    tile_weights = np.empty(CHAINS_PER_TILE, np.float32)
    use_matrix = is_dense(n_sites, n_states, len(endpoints) // 2)
    if use_matrix:
        count_equal_states(endpoints, states, weights, totals[n_sites * n_states :])
    for tile in range(len(states)):
        tile_states = states[tile]
        for lane in range(CHAINS_PER_TILE):
            tile_weights[lane] = weights[tile, lane]
        for site in range(n_sites):
            for state in range(n_states):
                total, state_int8 = np.float32(0), np.int8(state)
                for lane in range(CHAINS_PER_TILE):
                    total += tile_weights[lane] * np.float32(tile_states[site, lane] == state_int8)
                totals[site * n_states + state] += total
        for edge in range(0 if use_matrix else len(endpoints) // 2):
            i, j, total = np.uint64(endpoints[2 * edge]), np.uint64(endpoints[2 * edge + 1]), np.float32(0)
            for lane in range(CHAINS_PER_TILE):
                total += tile_weights[lane] * np.float32(tile_states[i, lane] == tile_states[j, lane])
            totals[n_sites * n_states + edge] += total
    return totals


@kernel
def copy_chains(states: Array, sources: Array, targets: Array) -> None:
    """Copy the states of the chains ``sources`` to the chains ``targets``."""
    for i in range(len(sources)):
        source, target = states[sources[i] // CHAINS_PER_TILE], states[targets[i] // CHAINS_PER_TILE]
        source_lane = np.uint64(sources[i] % CHAINS_PER_TILE)
        target_lane = np.uint64(targets[i] % CHAINS_PER_TILE)
        for site in range(states.shape[1]):
            target[site, target_lane] = source[site, source_lane]


@kernel(allocates=False)
def find_root(parents: Array, site: int) -> int:
    """Return the union-find root of ``site``, with path halving."""
    while parents[site] != site:
        parents[site] = parents[parents[site]]
        site = parents[site]
    return site


@kernel
def run_cluster_moves(
    key: np.uint64, unary: Array, couplings: Array, structure: Array, states: Array, chain_indices: Array
) -> None:
    """Make a Swendsen-Wang move in ``chain_indices``: bond equal neighbours at random, and resample each cluster."""
    (n_sites, n_states), endpoints, counter = unary.shape, get_packed_array(structure, ENDPOINTS), 0
    thresholds, chain_states = np.empty(len(couplings), np.uint64), np.empty(n_sites, np.int8)
    for edge in range(len(couplings)):
        is_repeated = edge > 0 and couplings[edge] == couplings[edge - 1]
        thresholds[edge] = (
            thresholds[edge - 1] if is_repeated else np.uint64(-np.expm1(-couplings[edge]) * 2.0**53)
        )
    for chain in chain_indices:
        tile, lane = states[chain // CHAINS_PER_TILE], chain % CHAINS_PER_TILE
        parents, scores = np.arange(n_sites), unary.copy()
        for site in range(n_sites):
            chain_states[site] = tile[site, lane]
        for edge in range(len(couplings)):
            counter += 1
            if (chain_states[endpoints[2 * edge]] == chain_states[endpoints[2 * edge + 1]]) & (
                hash_counter(key, counter) >> np.uint64(11) < thresholds[edge]
            ):
                first_root = find_root(parents, endpoints[2 * edge])
                second_root = find_root(parents, endpoints[2 * edge + 1])
                parents[max(first_root, second_root)] = min(first_root, second_root)
        for site in range(n_sites):
            parents[site] = parents[parents[site]]
            for state in range(n_states if parents[site] != site else 0):
                scores[parents[site], state] += unary[site, state]
        for site in range(n_sites):
            if parents[site] == site:
                max_score, total = -np.inf, 0.0
                for state in range(n_states):
                    max_score = max(max_score, scores[site, state])
                for state in range(n_states):
                    total += np.exp(scores[site, state] - max_score)
                    scores[site, state] = total
                counter += 1
                target = (hash_counter(key, counter) >> np.uint64(11)) * 2.0**-53 * total
                chain_states[site] = 0
                for state in range(n_states - 1):
                    chain_states[site] += target >= scores[site, state]
            tile[site, lane] = chain_states[parents[site]]
