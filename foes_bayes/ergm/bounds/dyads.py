"""The part of a graph's log weight that sums over pairs of nodes: covariates and reciprocity."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values
from ..distributions.statistic_ranges import iterate_weighted_dyads
from ..exact.solver import merge_equal_rows

_MAX_CACHED_GROUPS = 300_000
_KNOT_COUNT = 64


class DyadGains:
    """A gain per dyad, such that at a Lagrange multiplier s per tie the optimal ties are those with gain > s.

    Without reciprocity, the gain is the dyad's log odds. With it, the more probable direction of a pair gains
    the maximum of its log odds and half the pair's log weight, and the other direction gains the remainder.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._covariates = {
            k: statistic.covariate
            for k, statistic in enumerate(design.statistics)
            if statistic.covariate is not None
        }
        self.mutual_loadings = np.array(
            [statistic.mutual for statistic in design.statistics], dtype=np.float64
        )
        self.classes = design.exact_classes

    def compute_covariates(self, dyads: Array) -> Array:
        """Return the covariates of ``dyads``, in the design's columns."""
        values = np.zeros((len(dyads), len(self.mutual_loadings)))
        for k, covariate in self._covariates.items():
            values[:, k] = compute_covariate_values(covariate, dyads)
        return values

    def _compute_rows(self, dyads: Array) -> Array:
        """Return the covariates; with reciprocity, also those of the reverse dyads and whether they are allowed."""
        if not self.mutual_loadings.any():
            return self.compute_covariates(dyads)
        space, reversed_dyads = self._design.space, dyads[:, ::-1]
        allowed_mask = ~np.isin(
            space.compute_keys(reversed_dyads), space.compute_keys(space.structural_zeros)
        )
        return np.column_stack(
            [self.compute_covariates(dyads), self.compute_covariates(reversed_dyads), allowed_mask]
        )

    def _iterate_rows(self) -> Iterator[tuple[Array, Array]]:
        space = self._design.space
        classes = (
            np.arange(space.n) if self.mutual_loadings.any() and len(space.structural_zeros) else self.classes
        )
        return (
            (self._compute_rows(dyads), counts) for dyads, counts in iterate_weighted_dyads(classes, space)
        )

    @cached_property
    def groups(self) -> tuple[Array, Array] | None:
        """The distinct rows and their counts, or None if there are too many to cache."""
        if self.classes.max() > 1500:
            return None
        column_count = len(self.mutual_loadings)
        groups = merge_equal_rows(
            self._iterate_rows(), 2 * column_count + 1 if self.mutual_loadings.any() else column_count
        )
        return groups if groups is not None and len(groups[1]) <= _MAX_CACHED_GROUPS else None

    def _get_batches(self) -> Iterable[tuple[Array, Array]]:
        return self._iterate_rows() if self.groups is None else [self.groups]

    def _compute_pair_gains(self, rows: Array, coefficients: Array) -> tuple[Array, Array, Array]:
        """Return the gains of each pair's first and second tie, and the forward minus reverse log odds."""
        column_count = len(self.mutual_loadings)
        forward_log_odds = coefficients @ rows[:, :column_count].T
        reverse_log_odds = coefficients @ rows[:, column_count:-1].T
        allowed_mask = rows[:, -1] > 0
        pair_log_weight = (
            forward_log_odds + reverse_log_odds + (coefficients @ self.mutual_loadings)[..., None]
        )
        first_gains = np.where(
            allowed_mask,
            np.maximum(np.maximum(forward_log_odds, reverse_log_odds), pair_log_weight / 2),
            forward_log_odds,
        )
        return (
            first_gains,
            np.where(allowed_mask, pair_log_weight - first_gains, forward_log_odds),
            np.where(allowed_mask, forward_log_odds - reverse_log_odds, 1.0),
        )

    def compute_gains(self, coefficients: Array) -> tuple[Array, Array]:
        """Return gains of shape (draws, k) and their tie counts. Uncached dyads are binned, for one draw only."""
        gain_batches, count_batches = [], []
        for rows, counts in self._get_batches():
            if self.mutual_loadings.any():
                gains = np.hstack(self._compute_pair_gains(rows, coefficients)[:2])
                counts = np.tile(counts / 2, 2)
            else:
                gains = coefficients @ rows.T
            if self.groups is None:
                # Splitting each gain between its adjacent knots can only raise a convex function of it.
                knots, knot_spacing = np.linspace(gains.min(), gains.max(), _KNOT_COUNT, retstep=True)
                fractions, knot_indices = np.modf((gains[0] - knots[0]) / (knot_spacing or 1.0))
                knot_indices = knot_indices.astype(np.int64)
                lower_counts, upper_counts = (
                    np.bincount(knot_indices, counts * knot_weights, _KNOT_COUNT)
                    for knot_weights in (1 - fractions, fractions)
                )
                gains = np.append(knots, knots[-1] + knot_spacing)[None]
                counts = np.append(lower_counts, 0) + np.append(0, upper_counts)
            gain_batches.append(gains)
            count_batches.append(counts)
        return np.hstack(gain_batches), np.concatenate(count_batches)

    def compute_optimal_statistics(self, coefficients: Array, lagrange_multiplier: float = 0.0) -> Array:
        """Return the covariate and reciprocity statistics of the best graph at each row of coefficients."""
        statistics, column_count = np.zeros_like(coefficients), len(self.mutual_loadings)
        for rows, counts in self._get_batches():
            if not self.mutual_loadings.any():
                statistics += ((coefficients @ rows.T > lagrange_multiplier) * counts) @ rows
                continue
            first_gains, second_gains, log_odds_difference = self._compute_pair_gains(rows, coefficients)
            # Each pair is visited in both directions, and each direction counts its own tie.
            first_tie_weights = (np.sign(log_odds_difference) + 1) / 2
            statistics += (
                (
                    first_tie_weights * (first_gains > lagrange_multiplier)
                    + (1 - first_tie_weights) * (second_gains > lagrange_multiplier)
                )
                * counts
            ) @ rows[:, :column_count]
            statistics += np.outer(
                (second_gains > lagrange_multiplier) @ (counts * rows[:, -1]) / 2, self.mutual_loadings
            )
        return statistics

    def create_optimal_tie_predicate(
        self, coefficients: Array, lagrange_multiplier: float = 0.0
    ) -> partial[Array]:
        """Return a predicate that marks the dyads whose gain exceeds ``lagrange_multiplier``."""
        return partial(self._exceeds_multiplier, coefficients, lagrange_multiplier)

    def _exceeds_multiplier(self, coefficients: Array, lagrange_multiplier: float, dyads: Array) -> Array:
        if not self.mutual_loadings.any():
            return self.compute_covariates(dyads) @ coefficients > lagrange_multiplier
        first_gains, second_gains, log_odds_difference = self._compute_pair_gains(
            self._compute_rows(dyads), coefficients
        )
        return (
            np.where(
                (log_odds_difference > 0) | ((log_odds_difference == 0) & (dyads[:, 0] <= dyads[:, 1])),
                first_gains,
                second_gains,
            )
            > lagrange_multiplier
        )
