"""A Markov chain over graphs."""

import copy
from typing import Self

import numpy as np

from ...core.arrays import Array
from ...core.chunking import iterate_chunks
from ...core.errors import InputError
from ..distributions.design import Design
from ..graph.adjacency import TIE_COUNT_INDEX
from .proposals import PAIRS_PER_NEIGHBOUR, create_conditional_plan, create_proposal_plan
from .random import PROPOSAL_COUNT_INDEX, RNG_STATE_INDEX, SWEEP_COUNT_INDEX
from .sweeps import run_sweeps

_INITIAL_TUNING_SWEEPS = 4


class GraphChain:
    """A chain that can be paused, copied and pickled. Its unit is the sweep, which the `sweeps` module describes.

    It explores the phase that it starts in, and may never find another.

    Parameters
    ----------
    design, coefficients
        The statistics, and one coefficient for each column.
    rng
        Seeds the chain, and is not kept.
    initial_ties
        A ties array that the space allows. By default, the observed graph.
    conditional
        Change only the unobserved dyads.
    max_ties
        Stop, and set ``exceeded_tie_limit``, after a sweep that ends with more ties than this.
    """

    def __init__(
        self,
        design: Design,
        coefficients: Array,
        rng: np.random.Generator,
        initial_ties: Array | None = None,
        conditional: bool = False,
        max_ties: int | None = None,
    ) -> None:
        self.design, self.conditional, self.max_ties = design, conditional, max_ties
        self.coefficients = coefficients
        if initial_ties is None:
            initial_ties = design.network.ties
        elif design.space.has_constraints and not design.space.contains_graph(initial_ties):
            raise InputError("The starting graph has structural zeros as ties, or exceeds a maximum degree.")
        self._counters = np.array([rng.integers(2**63), 0, 0])
        self._allocate_state(initial_ties)
        self._proposal_plan = (
            create_conditional_plan(design)
            if conditional
            else create_proposal_plan(design, self.coefficients, initial_ties)
        )

    @property
    def coefficients(self) -> Array:
        """The columns' coefficients. They can be set between calls."""
        return self._coefficients

    @coefficients.setter
    def coefficients(self, values: Array) -> None:
        self._coefficients = np.array(values, dtype=np.float64)
        self._weights = self.design.packed_statistics.loadings @ self._coefficients

    @property
    def ties(self) -> Array:
        """The current graph."""
        return self.design.packed_statistics.list_ties(self._state)

    @property
    def n_ties(self) -> int:
        """The number of ties in the current graph."""
        return int(self._state[TIE_COUNT_INDEX])

    @property
    def exceeded_tie_limit(self) -> bool:
        """Whether the chain has stopped because it passed ``max_ties``."""
        return self.max_ties is not None and self.n_ties > self.max_ties

    @property
    def proposal_count(self) -> int:
        """The number of flips proposed so far: a deterministic measure of cost."""
        return int(self._counters[PROPOSAL_COUNT_INDEX])

    def copy(self, rng: np.random.Generator) -> Self:
        """Return an independent chain that starts where this one is."""
        chain_copy = copy.copy(self)
        chain_copy._state, chain_copy._counters = self._state.copy(), self._counters.copy()
        chain_copy._counters[RNG_STATE_INDEX] = rng.integers(2**63)
        return chain_copy

    def burn_in(self, sweep_count: int) -> None:
        """Advance without recording, and adapt the proposals to the coefficients and the current graph."""
        stage_sweeps = _INITIAL_TUNING_SWEEPS
        while sweep_count > 0 and not self.exceeded_tie_limit:
            if not self.conditional:
                self._proposal_plan = create_proposal_plan(self.design, self.coefficients, self.ties)
            batch_sweeps = sweep_count if sweep_count < 2 * stage_sweeps else stage_sweeps
            self._run_sweeps(batch_sweeps, 1, 0)
            sweep_count, stage_sweeps = sweep_count - batch_sweeps, 4 * stage_sweeps

    def sample_statistics(self, draw_count: int, thin: int = 1) -> Array:
        """Return the statistics after every ``thin`` sweeps; fewer than ``draw_count`` rows past ``max_ties``."""
        return self._run_sweeps(draw_count * thin, thin, draw_count)

    def _run_sweeps(self, sweep_count: int, thin: int, draw_count: int) -> Array:
        packed_statistics = self.design.packed_statistics
        statistics, features = np.zeros((draw_count, len(self.coefficients))), np.zeros(len(self._weights))
        tie_limit = self.design.space.n_pairs if self.max_ties is None else self.max_ties
        self._counters[SWEEP_COUNT_INDEX] = 0
        workspace = np.empty(self._workspace_size, dtype=np.int64)
        for chunk in iterate_chunks(sweep_count):
            arguments = (features, self._counters, chunk.stop, thin, tie_limit, statistics)
            while not run_sweeps(
                self._state,
                packed_statistics.layout,
                packed_statistics.loadings,
                self._weights,
                self._proposal_plan,
                workspace,
                *arguments,
            ):
                self._allocate_state(self.ties, self._workspace_size)
                workspace = np.empty(self._workspace_size, dtype=np.int64)
            if self.exceeded_tie_limit:
                break
        return statistics[: self._counters[SWEEP_COUNT_INDEX] // thin]

    def _allocate_state(self, ties: Array, previous_workspace_size: int = 0) -> None:
        space = self.design.space
        extra_tie_count = min(
            max(2 * len(ties) + 2 * space.n + 1000, previous_workspace_size // 4), 2 * space.n_pairs
        )
        self._state = self.design.packed_statistics.create_state(ties, extra_tie_count)
        self._workspace_size = min(
            max(4 * extra_tie_count, 2 * previous_workspace_size), space.n_pairs
        ) + 2 * space.n * (PAIRS_PER_NEIGHBOUR + 1)
