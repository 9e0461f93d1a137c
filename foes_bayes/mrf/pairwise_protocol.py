"""The likelihood interface that the NUTS and simulated samplers of pairwise models require.

The log probability of a row is ``eta @ compute_features(row) - log Z(eta)``, for any statistics of sites and
edges. Rows hold int8 state indices, with -1 for a missing cell. Sites may have different numbers of states.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..core.arrays import Array


class ChainPopulation(Protocol):
    """Weighted Gibbs chains that start at ``eta = 0``. It must support `copy.deepcopy`.

    Attributes
    ----------
    eta
        The current natural parameters.
    weights
        One per chain, summing to 1, in the order of `rows` when flattened. Callers may overwrite them in place.
        There may be more chains than were requested.
    rng
        The only source of random numbers.
    """

    eta: Array
    weights: Array
    rng: np.random.Generator

    @property
    def rows(self) -> Array:
        """The states, as (chains, sites)."""

    def clamp_rows(self, rows: Array) -> None:
        """Fix the observed cells of each chain. ``rows`` is repeated cyclically to cover the chains."""

    def anneal(self, eta: Array, steps: int | None = None, reweight: bool = True) -> None:
        """Move linearly to ``eta`` in ``steps`` sweeps; by default enough to start from ``eta = 0``."""

    def compute_statistics(self) -> Array:
        """Return the weighted sum of the chains' features."""


class PairwiseLikelihood(Protocol):
    """A graph, its sufficient statistics, and a method for log Z.

    Attributes
    ----------
    edges
        The (edges, 2) site indices.
    method
        "simulation" selects Langevin dynamics, and any other value NUTS. All but "exact" are approximate.
    description
        The method, as a fit reports it.
    cost_ns
        The approximate nanoseconds per call of `terms`.
    terms, structure
        For NUTS, a module-level kernel ``terms(*split_eta(eta), structure, rows, weights)`` and its constant data.
        ``rows`` are the incomplete rows, and ``weights`` their counts followed by the number of complete rows.
        The first output is an array whose entry 0 is the weighted log probability of the incomplete rows, less
        ``weights[-1] * log Z``. The others are the gradients of that entry in each part of ``eta``.
    """

    edges: Array
    method: str
    description: str
    cost_ns: float
    terms: Any
    structure: Array

    @property
    def n_sites(self) -> int:
        """The number of cells in a row."""

    def split_eta(self, eta: Any) -> Sequence[Any]:
        """Return the parameter arguments of `terms`, from an array or a PyTensor vector."""

    def compute_statistics(self, rows: Array, counts: Array) -> Array:
        """Return ``counts @ compute_features(rows)``."""

    def compute_features(self, rows: Array) -> Array:
        """Return the sufficient statistics of each complete row."""

    def create_population(self, chain_count: int, rng: np.random.Generator) -> ChainPopulation:
        """Return at least ``chain_count`` chains."""

    def compute_pseudolikelihood(self, eta: Array, rows: Array, counts: Array) -> tuple[float, Array]:
        """Return the log pseudolikelihood and its gradient in ``eta``. Its mode initializes the simulation."""
