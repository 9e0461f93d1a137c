"""Conditional queries on rows under an RBM of any size: exact for each row where that is cheap, otherwise by MCMC."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ...algorithms.annealing.importance_sampling import create_schedule, estimate_log_z_by_annealing
from ...core import parallel
from ...core.arrays import Array
from ...core.quantity import Quantity
from ...mrf.distributions.spins import sum_log2cosh
from ..annealing_path import LayerPath, estimate_independent_fields
from ..distributions.rbm import RBM
from ..exact import rbm, solver
from ..mcmc.block_gibbs import LayerChains

# Estimated costs: the limits for an exact log Z and an exact row, and the target for one kernel call.
MAX_EXACT_LOG_Z_NS, _MAX_EXACT_ROW_NS, _KERNEL_CALL_NS = 2e9, 2e7, 2e8
#: The standard error that an annealed log Z aims for.
LOG_Z_TOLERANCE = 0.05
#: Sweeps before a chain's first draw, sweeps between its draws, and chains when drawing all-missing rows.
WARMUP_SWEEPS, SWEEPS_PER_DRAW, MAX_CHAINS = 300, 5, 256
_ANNEALING_RUNS_PER_ROW, _AVERAGED_SWEEPS = 64, 200


def estimate_row_ns(n_hidden: int, rows: Array) -> Array:
    """Estimate the nanoseconds of summing out each row's missing cells; infinite where MCMC is used instead."""
    ns_by_missing_count = np.array(
        [
            solver.estimate_enumeration_ns(missing_count, n_hidden)
            for missing_count in range(rows.shape[1] + 1)
        ]
    )
    ns_by_missing_count[ns_by_missing_count > _MAX_EXACT_ROW_NS] = np.inf
    return ns_by_missing_count[rows.shape[1] - np.count_nonzero(rows, axis=1)] + rows.shape[1] * n_hidden / 4


def compute_log_z(distribution: RBM, example_rows: Array, rng: np.random.Generator) -> Quantity:
    """Return log Z, exact or annealed. ``example_rows`` are rows of the data."""
    if solver.estimate_log_z_ns(distribution) <= MAX_EXACT_LOG_Z_NS:
        return Quantity.exactly(solver.compute_log_z(distribution), "enumeration")
    starts = np.where(example_rows, example_rows, np.where(example_rows.sum(axis=0) > 0, 1, -1))
    return estimate_log_z_by_annealing(
        distribution, runs=128, tolerance=LOG_Z_TOLERANCE, starts=starts, random_seed=rng
    )


def compute_log_probabilities(
    distribution: RBM, rows: Array, log_normaliser: float, rng: np.random.Generator
) -> Array:
    """Return the log probability of each row's observed cells, given log Z."""
    complete_blocks, exact_blocks, approximate_indices = _partition_rows(distribution, rows)
    log_weights = np.full(len(rows), log_normaliser)
    for row_indices in complete_blocks:
        log_weights[row_indices] = rows[row_indices] @ distribution.visible_bias + sum_log2cosh(
            distribution.hidden_bias + rows[row_indices] @ distribution.weights
        )
    for row_indices in exact_blocks:
        log_weights[row_indices] = rbm.condition_rows(
            *distribution.parameters.values(), rows[row_indices], False
        )[0]
    for row_index in approximate_indices[rows[approximate_indices].any(axis=1)]:
        path = LayerPath(distribution, np.zeros(distribution.n_sites), rows[row_index])
        log_ratios = path.anneal(
            path.draw_initial_states(_ANNEALING_RUNS_PER_ROW, rng),
            create_schedule(path, _ANNEALING_RUNS_PER_ROW, None, LOG_Z_TOLERANCE, rng),
            rng,
        )[0]
        log_weights[row_index] = path.initial_log_z + special.logsumexp(
            log_ratios.sum(axis=0), b=1 / _ANNEALING_RUNS_PER_ROW
        )
    return log_weights - log_normaliser


def compute_conditional_means(distribution: RBM, rows: Array, rng: np.random.Generator) -> Array:
    """Return the means of the visible then the hidden units, given each row's observed cells."""
    complete_blocks, exact_blocks, approximate_indices = _partition_rows(distribution, rows)
    unit_means = np.zeros((len(rows), distribution.n_sites + distribution.n_hidden))
    for row_indices in complete_blocks:
        unit_means[row_indices] = np.hstack(
            [rows[row_indices], np.tanh(distribution.hidden_bias + rows[row_indices] @ distribution.weights)]
        )
    for row_indices in exact_blocks:
        unit_means[row_indices] = rbm.condition_rows(
            *distribution.parameters.values(), rows[row_indices], True
        )[1]
    for row_indices in _iterate_blocks(approximate_indices, 512):
        spins = _create_clamped_chains(distribution, rows[row_indices], rng).draw_samples(
            _AVERAGED_SWEEPS, rng, 1, unit_means.shape[1]
        )
        unit_means[row_indices] = spins.mean(axis=1)
    return unit_means


def draw_missing_cells(
    distribution: RBM, rows: Array, example_rows: Array, rng: np.random.Generator
) -> Array:
    """Draw each row's missing cells given its observed cells. ``example_rows`` are rows of the data."""
    completed_rows, all_missing_mask = rows.copy(), ~rows.any(axis=1)
    if all_missing_count := int(all_missing_mask.sum()):
        if solver.estimate_log_z_ns(distribution) <= MAX_EXACT_LOG_Z_NS:
            completed_rows[all_missing_mask] = solver.draw_spins_exactly(distribution, all_missing_count, rng)
        else:
            # Chains that started at the data would make any model look as if it reproduced them.
            path = LayerPath(distribution, estimate_independent_fields(example_rows))
            chain_count = min(all_missing_count, MAX_CHAINS)
            starts = path.anneal(
                path.draw_initial_states(chain_count, rng), np.linspace(0, 1, WARMUP_SWEEPS)[None], rng
            )[1]
            spins = LayerChains(distribution, starts).draw_samples(
                -(-all_missing_count // chain_count), rng, SWEEPS_PER_DRAW, distribution.n_sites
            )
            completed_rows[all_missing_mask] = spins.swapaxes(0, 1).reshape(-1, distribution.n_sites)[
                :all_missing_count
            ]
    _, exact_blocks, approximate_indices = _partition_rows(distribution, completed_rows)
    for row_indices in exact_blocks:
        completed_rows[row_indices] = rbm.draw_completions(
            rng, *distribution.parameters.values(), completed_rows[row_indices]
        )[:, : distribution.n_sites]
    for row_indices in _iterate_blocks(approximate_indices, 512):
        completed_rows[row_indices] = _create_clamped_chains(
            distribution, completed_rows[row_indices], rng
        ).visible_spins
    return completed_rows


def _create_clamped_chains(distribution: RBM, rows: Array, rng: np.random.Generator) -> LayerChains:
    chains = LayerChains(distribution, np.zeros(rows.shape), rows)  # missing cells start at 0
    chains.run_sweeps(WARMUP_SWEEPS, rng)
    return chains


def _partition_rows(distribution: RBM, rows: Array) -> tuple[Iterator[Array], Iterator[Array], Array]:
    """Return index blocks of the complete rows and of the exactly summable rows, and the remaining indices."""
    complete_mask = rows.all(axis=1)
    incomplete_indices = np.flatnonzero(~complete_mask)
    costs_ns = (
        estimate_row_ns(distribution.n_hidden, rows[incomplete_indices])
        if len(incomplete_indices)
        else np.zeros(0)
    )
    exact_mask = np.isfinite(costs_ns)
    return (
        _iterate_blocks(
            np.flatnonzero(complete_mask), max(2**20 // (distribution.n_sites + distribution.n_hidden), 1)
        ),
        _iterate_blocks(
            incomplete_indices[exact_mask], int(_KERNEL_CALL_NS / costs_ns[exact_mask].max(initial=1))
        ),
        incomplete_indices[~exact_mask],
    )


def _iterate_blocks(indices: Array, block_size: int) -> Iterator[Array]:
    for block_start in range(0, len(indices), max(block_size, 1)):
        parallel.check_cancelled()
        yield indices[block_start : block_start + max(block_size, 1)]
