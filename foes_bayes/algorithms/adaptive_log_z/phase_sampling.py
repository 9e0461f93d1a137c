"""Draw outcomes from a family whose phase probabilities have been estimated."""

from typing import Any

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from .normaliser import Normaliser
from .simulation import PhaseCell
from .simulator import ExponentialFamilySimulator

#: Samples between draws that count as independent: eight autocorrelation times. The cost is linear in it.
DRAW_INTERVAL = 16
#: The part of a new chain's first `DRAW_INTERVAL` that is run as burn-in, as in `simulate_run`.
_BURN_IN_SAMPLES = 5
#: Bounds the cost when chains keep leaving the cell; the previous state is then repeated.
_MAX_ATTEMPTS = 20
#: Larger tasks amortize scheduling and burn-in; smaller ones balance the load.
_SAMPLES_PER_TASK = 256


def draw_states(
    normaliser: Normaliser, thetas: Array, rng: np.random.Generator, draw_interval: int = DRAW_INTERVAL
) -> list[Any]:
    """Draw one state at each row of ``thetas``: first a phase by its probability, then a state within it.

    Where a `VariationalBound` dominates log Z, it is returned instead of a state. Consecutive draws at equal
    parameters are ``draw_interval`` samples apart.
    """
    simulator, probabilities = normaliser.simulator, normaliser.evaluate(thetas).phase_probabilities
    etas = simulator.compute_natural_parameters(thetas)
    phase_indices = (
        np.cumsum(probabilities, axis=0) < rng.random(len(thetas)) * probabilities.sum(axis=0)
    ).sum(axis=0)
    phase_indices[~probabilities.any(axis=0)] = -1
    states: dict[int, Any] = {
        int(k): normaliser.find_tightest_bound(etas[k]) for k in np.flatnonzero(phase_indices < 0)
    }
    batch_size = _SAMPLES_PER_TASK // draw_interval
    batches = [
        (phase, row_indices[start : start + batch_size])
        for index, phase in enumerate(normaliser.phases)
        for row_indices in [np.flatnonzero(phase_indices == index)]
        for start in range(0, len(row_indices), batch_size)
    ]
    tasks = [
        (
            simulator,
            phase.cell,
            etas[row_indices],
            phase.chain_states[k % len(phase.chain_states)],
            phase.thinning,
            draw_interval,
            generator,
        )
        for k, ((phase, row_indices), generator) in enumerate(
            zip(batches, rng.spawn(len(batches)), strict=True)
        )
    ]
    for (_, row_indices), batch_states in zip(
        batches, parallel.run_tasks(_draw_batch, tasks, "Drawing"), strict=True
    ):
        states |= zip(row_indices.tolist(), batch_states, strict=True)
    return [states[k] for k in range(len(thetas))]


def _draw_batch(
    simulator: ExponentialFamilySimulator,
    cell: PhaseCell,
    etas: Array,
    state: Any,
    thinning: int,
    draw_interval: int,
    rng: np.random.Generator,
) -> list[Any]:
    states, chain, thinning = [], None, max(thinning, simulator.min_thinning)
    for k, eta in enumerate(etas):
        for _ in range(_MAX_ATTEMPTS):
            parallel.check_cancelled()
            if chain is None or (k and not np.array_equal(eta, etas[k - 1])):
                chain = simulator.create_chain(eta, state, rng)
                chain.burn_in(_BURN_IN_SAMPLES * thinning)
                sample = chain.sample_statistics(1, (DRAW_INTERVAL - _BURN_IN_SAMPLES) * thinning)
            else:
                sample = chain.sample_statistics(1, draw_interval * thinning)
            if not chain.exceeded_tie_limit and cell.contains(sample[0]):
                state = simulator.get_chain_state(chain)[0]
                break
            chain = None
        states.append(state)
    return states
