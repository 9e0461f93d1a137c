"""Sequential Monte Carlo for a Potts model whose parameters change."""

import math

import numpy as np

from ...algorithms.annealing.smc import SequentialMonteCarlo
from ...core import parallel
from ...core.arrays import Array
from .smc_kernels import (
    CHAINS_PER_TILE,
    add_log_weights,
    compute_weighted_statistics,
    copy_chains,
    run_cluster_moves,
    run_gibbs_sweep,
)

_MIN_ESS_FRACTION = 0.8
_SWEEPS_PER_CLUSTER_MOVE = 8
_NO_CLAMPS = np.empty((0, 0, CHAINS_PER_TILE), dtype=np.int8)


class PottsPopulation(SequentialMonteCarlo[Array]):
    """A sequential Monte Carlo sampler, which starts at the uniform distribution.

    ``eta`` is the site tables, flattened, and then the couplings. Each change of it reweights the chains, so
    their weighted statistics do not lag behind it however slowly a single chain mixes.

    Attributes
    ----------
    log_z
        An estimate of the log normaliser at `eta`.
    """

    def __init__(
        self,
        structure: Array,
        shape: tuple[int, int],
        n_edges: int,
        chain_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.structure, self.shape = structure, shape
        self.eta = np.zeros(math.prod(shape) + n_edges)
        self.states = rng.integers(
            shape[1], size=(-(-chain_count // CHAINS_PER_TILE), shape[0], CHAINS_PER_TILE), dtype=np.int8
        )
        super().__init__(
            (len(self.states), CHAINS_PER_TILE), shape[0] * math.log(shape[1]), _MIN_ESS_FRACTION, rng
        )
        self._clamps, self._sweep_count = _NO_CLAMPS, 0

    def clamp_rows(self, rows: Array) -> None:
        """Hold each chain at the observed cells of a row. The rows are repeated to cover the chains."""
        tiled_rows = np.resize(rows, (self.weights.size, self.shape[0])).reshape(
            -1, CHAINS_PER_TILE, self.shape[0]
        )
        self._clamps = np.ascontiguousarray(tiled_rows.transpose(0, 2, 1))
        self.states = np.where(self._clamps < 0, self.states, self._clamps)

    @property
    def rows(self) -> Array:
        """The chains' states, as (chains, sites)."""
        return self.states.transpose(0, 2, 1).reshape(-1, self.shape[0])

    def compute_log_ratios(self, parameters: Array) -> Array:
        """Return the change in each chain's log weight. Chains with different clamps cannot be reweighted."""
        log_ratios = np.zeros(self.weights.shape)
        add_log_weights(*self._split_eta(parameters - self.eta), self.structure, self.states, log_ratios)
        return log_ratios

    def mutate(self, parameters: Array) -> None:
        """Set `eta` and sweep once."""
        self.eta, (unary, couplings) = parameters, self._split_eta(parameters)
        keys = self.rng.integers(2**64, size=2, dtype=np.uint64)
        # On a sparse attractive graph single sites mix slowly near the ordered phase, and clusters do not.
        if (
            not len(self._clamps)
            and 0 < len(couplings) <= 4 * len(unary)
            and couplings.min() >= 0
            and len(unary) > CHAINS_PER_TILE
        ):
            self._sweep_count += 1
            chain_indices = np.arange(
                self._sweep_count % _SWEEPS_PER_CLUSTER_MOVE, self.weights.size, _SWEEPS_PER_CLUSTER_MOVE
            )
            run_cluster_moves(keys[0], unary, couplings, self.structure, self.states, chain_indices)
        run_gibbs_sweep(keys[1], unary, couplings, self.structure, self._clamps, self.states)
        parallel.check_cancelled()

    def anneal(self, eta: Array, steps: int | None = None, reweight: bool = True) -> None:
        """Move linearly to ``eta`` in ``steps`` sweeps; by default enough to start from the uniform distribution."""
        initial_eta = self.eta
        for fraction in np.linspace(0, 1, (steps or 40 + int(12 * math.sqrt(self.shape[0]))) + 1)[1:]:
            self.move(initial_eta + fraction * (eta - initial_eta), reweight)

    def select_particles(self, indices: Array) -> None:
        """Overwrite the unselected chains with the duplicates, so that the others are not copied."""
        chain_count = self.weights.size
        copy_counts = np.bincount(indices, minlength=chain_count)
        copy_chains(
            self.states,
            np.repeat(np.arange(chain_count), np.maximum(copy_counts - 1, 0)),
            np.flatnonzero(copy_counts == 0),
        )

    def compute_statistics(self, weights: Array | None = None) -> Array:
        """Return the weighted mean of the statistics that `eta` multiplies."""
        return compute_weighted_statistics(
            self.shape[1], self.structure, self.states, self.weights if weights is None else weights
        )

    def _split_eta(self, eta: Array) -> tuple[Array, Array]:
        return eta[: math.prod(self.shape)].reshape(self.shape), eta[math.prod(self.shape) :]
