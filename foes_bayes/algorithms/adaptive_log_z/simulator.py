"""The interface between the log Z estimator and a family whose log weight is ``eta @ statistics``.

`VariationalBound` is the mean-field lower bound (Wainwright and Jordan, 2008). The erasure entropy is that of
Verdu and Weissman (2008).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.arrays import Array


class StatisticsChain(Protocol):
    """A Markov chain at fixed coefficients, which stops once its state exceeds the simulator's size limit."""

    @property
    def exceeded_tie_limit(self) -> bool:
        """Whether the chain stopped at the size limit."""

    def burn_in(self, sweep_count: int) -> Any:
        """Advance without recording."""

    def sample_statistics(self, draw_count: int, thin: int = 1) -> Array:
        """Return one row of statistics every ``thin`` sweeps."""


class ExtremalOutcome(NamedTuple):
    """A starting outcome for the phase search. Of each ``kind``, only the most probable is used."""

    name: str
    kind: str
    statistics: Array
    source: Any
    #: The log of the number of relabelled outcomes with the same weight.
    log_multiplicity: float = 0.0


class VariationalBound(NamedTuple):
    """A distribution of known mean and entropy, which proves ``log Z >= eta @ statistics + entropy``."""

    name: str
    statistics: Array
    entropy: float
    source: Any


class ReferenceDistribution(NamedTuple):
    """A member of the family with a known normaliser, and one outcome drawn from it."""

    eta: Array
    log_z: float
    variance: float
    state: Any


class ExponentialFamilySimulator(ABC):
    """An exponential family's interface to the adaptive log Z estimator. It must be picklable.

    ``theta`` are its parameters and ``eta`` the coefficients of its statistics; they differ under offsets
    and curved terms. A *state* is an outcome in any form that `create_chain` accepts.
    """

    #: A state of the phase in which simulation starts, normally the data.
    initial_state: Any
    #: The statistics of `initial_state`.
    observed: Array
    #: Whether chains are cheap enough for additional phase searches and longer runs.
    is_inexpensive: bool = False
    #: The minimum sweeps between samples. In a small system they are cheap, and cross low barriers.
    min_thinning: int = 1
    #: The index of the parameter that error messages name when no error estimate is available.
    least_stable_index: int = -1

    def compute_natural_parameters(self, theta: Array) -> Array:
        """Map parameters, on the last axis, to coefficients."""
        return theta

    def compute_jacobian(self, theta: Array) -> Array:
        """Return the derivatives of `compute_natural_parameters` at one point, with a row per coefficient."""
        return np.eye(len(theta))

    @abstractmethod
    def create_chain(self, eta: Array, state: Any, rng: np.random.Generator) -> StatisticsChain:
        """Start a chain."""

    @abstractmethod
    def get_chain_state(self, chain: Any) -> tuple[Any, float]:
        """Return a chain's state, and its cumulative cost in single-site updates."""

    @abstractmethod
    def compute_statistics(self, state: Any) -> Array:
        """Return a state's statistics."""

    def get_sweep_fraction(self, state: Any) -> float:
        """Return the fraction of the usual sweeps for a phase search from ``state``: below 1 if they are expensive."""
        return 1.0

    @property
    @abstractmethod
    def change_statistics(self) -> Array:
        """Rows of changes in the statistics across one site. They limit the length of a step."""

    @abstractmethod
    def create_reference(self, mean: Array, rng: np.random.Generator) -> ReferenceDistribution:
        """Return the member with independent sites that is nearest to a distribution of this mean."""

    @abstractmethod
    def compute_erasure_entropy(self, eta: Array, state: Any, rng: np.random.Generator) -> float:
        """Sum each site's entropy given the rest. Its mean over a phase is at most the phase's entropy."""

    @property
    def extremals(self) -> Sequence[ExtremalOutcome]:
        """The starting outcomes of the phase search."""
        return ()

    def relax_extremal(self, extremal: ExtremalOutcome, eta: Array, rng: np.random.Generator) -> Any:
        """Return a state near an extremal outcome, or a `VariationalBound` if its phase is too large to simulate."""
        return extremal.source

    def draw_state(self, bound: VariationalBound, rng: np.random.Generator) -> Any:
        """Return a state from the distribution behind a bound."""
        return bound.source


#: The name under which the manual documents this class.
System = ExponentialFamilySimulator
