"""Classify each draw of one family as stable, undetermined, unstable or degenerate."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..adapters import thresholds
from ..adapters.base import AuditAdapter, Concentration
from ..adapters.draws import ParameterDraws
from ..adapters.thresholds import DEGENERATE, STABLE, UNDETERMINED, UNSTABLE, DrawScores
from ..algorithms.optimization.maximization import TimeBudget
from ..core import parallel
from ..core.arrays import Array
from ..core.quantity import Quantity
from ..diagnostics.density_estimation import is_enumerable
from ..diagnostics.lrep import bound_lrep
from ..families.base import Family

_DEFAULT_TIME_BUDGET_SECONDS, _REPRESENTATIVE_TIME_BUDGET_SECONDS = 1.0, 0.3
_INITIAL_PROBE_COUNT, _MAX_PROBE_COUNT = 5, 17
_MAX_ENUMERATED_OUTCOMES, _PROBE_OVERHEAD_OUTCOMES = 2**23, 2**13


class DrawClassification:
    """The scores and classes of the draws of one adapter's family.

    Attributes
    ----------
    non_foes_reason
        A sentence if some outcome is impossible, and otherwise None.
    growing_terms
        For each term that grows with N, the draws at which it is not zero.
    concentration_by_draw
        The concentration of the mass, at the draws where it was measured.
    """

    def __init__(
        self, adapter: AuditAdapter, draws: ParameterDraws, seed: int, time_budget: float | None = None
    ) -> None:
        self.adapter, self.draws, self.seed = adapter, draws, seed
        self._time_budget = _DEFAULT_TIME_BUDGET_SECONDS if time_budget is None else time_budget
        self.concentration_by_draw: dict[int, Concentration] = {}
        self.growing_terms: dict[str, Array] = {}
        self.non_foes_reason = adapter.get_non_foes_reason() or self._score_and_check_foes()
        if self.non_foes_reason:
            self.scores = DrawScores(*np.full((2, len(draws)), math.inf), *np.full((3, len(draws)), math.nan))
            self.verdicts = np.full(len(draws), UNDETERMINED)
            return
        self.growing_terms = adapter.find_growing_terms(draws)
        self.verdicts = self._classify_draws()

    def _score_and_check_foes(self) -> str | None:
        """Score the draws. Return a message if an outcome has weight zero, and otherwise None."""
        if len(self.draws) > 1:
            self.scores = self.adapter.score_draws(self.draws, self._time_budget)
            has_zero_weight = bool(np.isinf(self.scores.lower).any())
        else:
            self.representative_index = 0
            self.lrep_result = bound_lrep(self.representative, TimeBudget(self._time_budget))
            if not (has_zero_weight := math.isinf(self.lrep_result.lower)):
                self.scores = self.adapter.score_distribution(self.representative, self.lrep_result)
        return (
            "This model is not FOES: it gives some outcome a log weight of minus infinity."
            if has_zero_weight
            else None
        )

    def create_rng(self, stream_id: int, draw_index: int = 0) -> np.random.Generator:
        """Return a generator that depends only on the seed, ``stream_id`` and ``draw_index``."""
        return np.random.default_rng([self.seed, stream_id, draw_index])

    def _classify_draws(self) -> Array:
        adapter, scores = self.adapter, self.scores
        lower, upper = scores.compute_excess_lrep(adapter.baseline)
        excess_limit = (
            math.inf if adapter.dependence_limit is None else adapter.dependence_limit * adapter.n_sites
        )
        unstable_mask = np.any([lower > excess_limit, *self.growing_terms.values()], axis=0)
        self._outweighed_mask = scores.get_outweighed_mask(adapter.baseline)
        if adapter.baseline is None:
            collapse_flags = self._detect_collapse(np.argsort(scores.lower - scores.independent_lrep))
        else:
            proved_mask = self._outweighed_mask & adapter.is_witness_sufficient
            dependence_mask = scores.from_dependence > 1e-6 * np.abs(scores.advantage)
            candidate_indices = np.flatnonzero(
                scores.get_misfit_mask(adapter.baseline) & dependence_mask & ~proved_mask
            )
            collapse_flags = (
                self._detect_collapse(
                    candidate_indices[np.argsort(scores.from_dependence[candidate_indices])]
                )
                + proved_mask
            )
        self.unknown_collapse_mask = np.isnan(collapse_flags)
        conditions = [collapse_flags == 1, unstable_mask, (upper > excess_limit) | self.unknown_collapse_mask]
        return np.select(conditions, [DEGENERATE, UNSTABLE, UNDETERMINED], STABLE)

    def _detect_collapse(self, sorted_indices: Array) -> Array:
        """Return 1 (collapsed), 0 or NaN (unknown) for each draw; 0 for draws not in ``sorted_indices``.

        If measuring every listed draw is too expensive, they are bisected, and an unmeasured draw takes the
        flag of its two measured neighbours if those agree.
        """
        collapse_flags, candidate_count = np.zeros(len(self.draws)), len(sorted_indices)
        if candidate_count == 0:
            return collapse_flags
        measures_all = (
            candidate_count * _PROBE_OVERHEAD_OUTCOMES <= _MAX_ENUMERATED_OUTCOMES
            and is_enumerable(self.draws.family, _MAX_ENUMERATED_OUTCOMES // candidate_count)
        )
        pending_ranks = (
            np.arange(candidate_count)
            if measures_all
            else np.unique(np.linspace(0, candidate_count - 1, _INITIAL_PROBE_COUNT).astype(int))
        )
        flag_by_rank: dict[int, float] = {}
        while len(pending_ranks):
            tasks = [
                (self.draws.get_distribution(k), self._outweighed_mask[k], self.create_rng(0, k))
                for k in sorted_indices[pending_ranks]
            ]
            for rank, concentration in zip(
                pending_ranks,
                parallel.run_tasks(self.adapter.measure_concentration, tasks, "Measuring entropy"),
                strict=True,
            ):
                self.concentration_by_draw[int(sorted_indices[rank])] = concentration
                flag_by_rank[int(rank)] = (
                    math.nan if concentration.is_collapsed is None else float(concentration.is_collapsed)
                )
            measured_ranks = np.array(sorted(flag_by_rank))
            measured_flags = np.array([flag_by_rank[rank] for rank in measured_ranks])
            transition_indices = np.flatnonzero(
                (np.abs(np.diff(measured_flags)) > 0) & (np.diff(measured_ranks) > 1)
            )
            pending_ranks = (
                (measured_ranks[transition_indices] + measured_ranks[transition_indices + 1]) // 2
            )[: max(_MAX_PROBE_COUNT - len(measured_ranks), 0)]
        interpolated_flags = np.interp(
            np.arange(candidate_count), measured_ranks, np.nan_to_num(measured_flags, nan=0.5)
        )
        collapse_flags[sorted_indices] = np.where(interpolated_flags % 1 == 0, interpolated_flags, math.nan)
        return collapse_flags

    @cached_property
    def verdict_fractions(self) -> dict[str, float]:
        """The fraction of draws in each class."""
        return thresholds.compute_verdict_fractions(self.verdicts)

    @cached_property
    def verdict(self) -> str:
        """The verdict on all the draws."""
        return thresholds.aggregate_verdict(self.verdict_fractions)

    @cached_property
    def representative_index(self) -> int:
        """The index of the representative draw: the one with the median LREP in the verdict's class."""
        class_indices = np.flatnonzero(self.verdicts == self.verdict)
        measured_indices = class_indices[np.isin(class_indices, list(self.concentration_by_draw))]
        class_indices = measured_indices if len(measured_indices) else class_indices
        return int(class_indices[np.argsort(self.scores.lower[class_indices])[len(class_indices) // 2]])

    @cached_property
    def representative(self) -> Family:
        """The distribution at `representative_index`."""
        return self.draws.get_distribution(self.representative_index)

    @cached_property
    def lrep_result(self) -> Quantity:
        """The LREP of `representative`, with its mode and anti-mode."""
        return bound_lrep(
            self.representative, TimeBudget(min(self._time_budget, _REPRESENTATIVE_TIME_BUDGET_SECONDS))
        )

    @cached_property
    def representative_scores(self) -> Any:
        """The scores of `representative`, evaluated on every row of the data."""
        scores = (
            self.scores
            if len(self.draws) == 1
            else self.adapter.score_distribution(self.representative, self.lrep_result)
        )
        return scores.select_draw(0)
