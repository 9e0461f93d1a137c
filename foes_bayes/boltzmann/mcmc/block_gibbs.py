"""Block Gibbs sampling of RBMs, DBMs and DBNs: alternate layers are independent given the others."""

from weakref import WeakKeyDictionary

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ..distributions.layers import Boltzmann, LayerDecomposition, draw_spins, get_visible_family
from ..distributions.rbm import RBM
from .layer_sweeps import run_layer_sweeps

# Single precision is twice as fast. Up to this field it changes the log odds by at most 1e-4.
_MAX_FLOAT32_FIELD = 500.0
_PRODUCTS_PER_CALL = 2**30
_MAX_INCREMENTAL_CHAINS = 6
# Converting the weights takes as long as a hundred sweeps of one chain.
_converted_weights_cache: WeakKeyDictionary[RBM, tuple[Array, Array]] = WeakKeyDictionary()


def sample_block_gibbs(
    family: Boltzmann,
    initial_spins: Array,
    draw_count: int,
    rng: np.random.Generator,
    *,
    tune: int = 0,
    thin: int = 1,
) -> Array:
    """Run chains from the (chains, sites) ``initial_spins``, and return (chains, draws, sites) int8 spins.

    ``tune`` sweeps are discarded, and a draw is stored every ``thin`` sweeps. Hidden layers that are not
    sites start from a draw given the layer below. A DBN's chain runs in its top RBM, and its directed layers
    are drawn ancestrally.
    """
    decomposition = LayerDecomposition.from_family(family)
    machine = get_visible_family(family)
    spins = np.asarray(initial_spins)
    if not isinstance(machine, RBM) and family is machine:
        for bias, weights in zip(machine.biases[1:], machine.weights, strict=True):
            spins = np.hstack([spins, draw_spins(bias + spins[:, -len(weights) :] @ weights, rng)])
    chains = LayerChains(
        decomposition.core_rbm, spins[:, decomposition.core_units[: decomposition.core_rbm.n_sites]]
    )
    chains.run_sweeps(tune, rng)
    if isinstance(machine, RBM):
        return chains.draw_samples(draw_count, rng, thin, family.n_sites)
    samples = np.empty((len(spins), draw_count, family.n_sites), np.int8)
    chunk_size = max(2**22 // (len(spins) * sum(machine.layers)), 1)
    for first_draw in range(0, draw_count, chunk_size):
        core_spins = chains.draw_samples(
            min(chunk_size, draw_count - first_draw), rng, thin, len(decomposition.core_units)
        )
        samples[:, first_draw : first_draw + chunk_size] = decomposition.draw_directed_layers(
            core_spins, rng
        )[..., : family.n_sites]
    return samples


class LayerChains:
    """Block Gibbs chains of one RBM. The non-zero spins of each row of ``clamped_rows`` stay fixed in its chain."""

    def __init__(self, rbm: RBM, initial_spins: Array, clamped_rows: Array | None = None) -> None:
        if rbm not in _converted_weights_cache:
            abs_weights = np.abs(rbm.weights)
            max_abs_field = max(abs_weights.sum(axis=0).max(initial=0), abs_weights.sum(axis=1).max())
            weights = rbm.weights.astype(np.float32 if max_abs_field < _MAX_FLOAT32_FIELD else np.float64)
            _converted_weights_cache[rbm] = weights, weights.T.copy()
        weights, transposed_weights = _converted_weights_cache[rbm]
        self.parameters, dtype = (rbm.visible_bias, rbm.hidden_bias, weights), weights.dtype
        self.transposed_weights = (
            transposed_weights if len(initial_spins) <= _MAX_INCREMENTAL_CHAINS else transposed_weights[:0]
        )
        self.clamped_rows = (
            np.zeros((0, rbm.n_sites), np.int8)
            if clamped_rows is None
            else np.array(clamped_rows, np.int8, order="C")
        )
        self.visible_spins = np.array(
            initial_spins if clamped_rows is None else np.where(clamped_rows, clamped_rows, initial_spins),
            dtype,
            order="C",
        )
        self.hidden_spins = np.empty((len(initial_spins), rbm.n_hidden), dtype)
        products_per_sweep = (len(initial_spins) + 4) * (
            rbm.weights.size + 40 * sum(rbm.weights.shape)
        ) + 5000
        self.sweeps_per_call = max(_PRODUCTS_PER_CALL // products_per_sweep, 1)

    def run_sweeps(self, sweep_count: int, rng: np.random.Generator) -> None:
        """Run ``sweep_count`` sweeps without storing draws."""
        for completed_sweeps in range(0, sweep_count, self.sweeps_per_call):
            self._run_kernel(1, min(self.sweeps_per_call, sweep_count - completed_sweeps), 0, rng)

    def draw_samples(self, draw_count: int, rng: np.random.Generator, thin: int, unit_count: int) -> Array:
        """Return the first ``unit_count`` of the visible then hidden spins, every ``thin`` sweeps."""
        samples = np.empty((len(self.visible_spins), draw_count, unit_count), np.int8)
        chunk_size, sweeps_in_call = max(self.sweeps_per_call // thin, 1), min(thin, self.sweeps_per_call)
        for first_draw in range(0, draw_count, chunk_size):
            self.run_sweeps(thin - sweeps_in_call, rng)
            samples[:, first_draw : first_draw + chunk_size] = self._run_kernel(
                min(chunk_size, draw_count - first_draw), sweeps_in_call, unit_count, rng
            )
        return samples

    def _run_kernel(self, draw_count: int, thin: int, unit_count: int, rng: np.random.Generator) -> Array:
        parallel.check_cancelled()
        samples = np.empty((len(self.visible_spins), draw_count, unit_count), np.int8)
        run_layer_sweeps(
            draw_key(rng),
            *self.parameters,
            self.transposed_weights,
            self.clamped_rows,
            self.visible_spins,
            self.hidden_spins,
            thin,
            samples,
        )
        return samples


def draw_key(rng: np.random.Generator) -> np.uint64:
    """Draw the key of a kernel's counter-based random number generator."""
    return np.uint64(rng.bit_generator.random_raw())
