"""The generic audit adapter, which needs only a family's log weight and site conditionals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..algorithms.optimization.maximization import TimeBudget
from ..core import parallel
from ..core.arrays import Array
from ..core.errors import AccuracyError, LimitError
from ..core.quantity import Quantity
from ..diagnostics.concentration import entropy
from ..diagnostics.density_estimation import MAX_FAST_ENUMERATED_OUTCOMES, is_enumerable
from ..diagnostics.log_z import compute_exact_log_z
from ..diagnostics.lrep import bound_lrep, lrep, lrep_of_draws
from ..diagnostics.main_effects import compute_main_effect_entropy, compute_main_effect_lrep, get_main_effects
from ..diagnostics.mixing import run_short_mixing_check
from ..diagnostics.sign_reversal import get_coefficient_names
from ..diagnostics.site_evaluator import SiteEvaluator
from ..families.base import Family
from . import thresholds
from .base import AuditAdapter, Concentration, MapAxis, OutcomeImage
from .draws import ParameterDraws
from .observations import MISSING_STATE, CompleteRows, read_states
from .predictive_checks import run_table_check
from .thresholds import DrawScores

_SCREENING_ROW_COUNT = 128
_CELLS_PER_TASK = 2**18
_DRAWS_PER_TASK = 250


#: Returns the lower and upper bounds on a draw's LREP, the maximum log weight found and its outcome.
type DrawBoundFunction = Callable[[Family], tuple[float, float, float, Array]]


class GenericAuditAdapter(AuditAdapter):
    """Sites with finitely many states, and data that are rows of outcomes."""

    dependence_limit = thresholds.DEPENDENCE_LIMIT
    unit_label = "sites"
    map_cell_count = 9**2

    def __init__(self, family: Family, data: Any = None, names: list[str] | None = None) -> None:
        super().__init__(family)
        self.names, self.complete_rows, self.table = names, None, None
        self.image_axis_labels = ("", "") if self._image_side_length else ("Site", "")
        if data is None:
            return
        self.table, self.names = read_states(family, data, names)
        self.unit_label = "columns" if len(self.table) > 1 else "sites"
        complete_mask = (self.table != MISSING_STATE).all(axis=1)
        if complete_mask.any():
            self.complete_rows = CompleteRows(self.table[complete_mask], family.cardinalities)
            self.baseline = self.complete_rows.fit_baseline()
        if not complete_mask.all():
            self.notes.append(
                f"The comparison with the data uses the {complete_mask.sum():,} complete rows "
                f"of {len(complete_mask):,}."
                if complete_mask.any()
                else "No row of the data is complete, so the verdict is that of the distribution alone."
            )

    def score_draws(self, draws: ParameterDraws, time_budget: float) -> DrawScores:
        """Score ``draws`` in parallel chunks."""
        chunk_size = int(np.clip(_CELLS_PER_TASK // self._cells_per_draw, 1, _DRAWS_PER_TASK))
        chunks = [slice(start, start + chunk_size) for start in range(0, len(draws), chunk_size)]
        if (shared_bound := self._create_shared_bound(draws, time_budget)) or not draws.is_stacked:
            compute_bounds = shared_bound or partial(
                _compute_draw_bounds, time_budget=time_budget / len(draws)
            )
            tasks: list[Any] = [(draws.select_draws(chunk), compute_bounds) for chunk in chunks]
            return DrawScores(
                *np.concatenate(
                    parallel.run_tasks(self._score_sequentially, tasks, "Scoring each draw"), axis=1
                )
            )
        lrep_bounds = lrep_of_draws(draws.family, draws.arrays, time_budget)
        tasks = [
            (draws.select_draws(chunk), lrep_bounds.highest[chunk, 0], lrep_bounds.modes[chunk])
            for chunk in chunks
        ]
        comparisons = np.concatenate(
            parallel.run_tasks(self._compare_with_data, tasks, "Comparing with the data"), axis=1
        )
        return DrawScores(lrep_bounds.lower, lrep_bounds.upper, *comparisons)

    def _create_shared_bound(self, draws: ParameterDraws, time_budget: float) -> DrawBoundFunction | None:
        """Return a bound that shares work between draws, or None to bound each draw separately."""
        return None

    def _score_sequentially(self, draws: ParameterDraws, compute_bounds: DrawBoundFunction) -> Array:
        draw_scores = []
        for k in range(len(draws)):
            parallel.check_cancelled()
            lower, upper, max_log_weight, mode = compute_bounds(family := draws.get_distribution(k))
            draw_scores.append(
                [
                    lower,
                    upper,
                    *self._compare_with_data(
                        ParameterDraws(family, {}), np.array([max_log_weight]), mode[None]
                    )[:, 0],
                ]
            )
        return np.transpose(draw_scores)

    def score_distribution(self, family: Family, lrep_result: Quantity) -> DrawScores:
        """Score one distribution, given its `lrep`."""
        lrep_bounds = np.array([lrep_result.lower]), np.array([lrep_result.upper])
        max_log_weight, mode = np.array([lrep_result.highest.value]), lrep_result.mode[None]
        return DrawScores(
            *lrep_bounds,
            *self._compare_with_data(ParameterDraws(family, {}), max_log_weight, mode, use_screening=False),
        )

    @property
    def _cells_per_draw(self) -> int:
        return self.n_sites

    def _compute_main_effects(self, draws: ParameterDraws) -> Array:
        return np.array([get_main_effects(draws.get_distribution(k)) for k in range(len(draws))])

    def _compute_log_weights(self, draws: ParameterDraws, states: Array) -> Array:
        """Return the log weight of each row of state numbers (columns) at each draw (rows)."""
        return np.array(
            [draws.get_distribution(k)._log_weights(states.astype(np.int64)) for k in range(len(draws))]
        )

    def _compute_mean_log_weights(self, draws: ParameterDraws) -> Array:
        assert self.complete_rows is not None
        states, row_weights = self.complete_rows.distinct_rows
        mean_log_weights, chunk_size = (
            np.zeros(len(draws)),
            max(_CELLS_PER_TASK // self.n_sites // len(draws) * 4, 256),
        )
        for start in range(0, len(states), chunk_size):
            parallel.check_cancelled()
            mean_log_weights += (
                self._compute_log_weights(draws, states[start : start + chunk_size])
                @ row_weights[start : start + chunk_size]
            )
        return mean_log_weights

    def _compare_with_data(
        self, draws: ParameterDraws, max_log_weight: Array, modes: Array, use_screening: bool = True
    ) -> Array:
        """Return the independent part's LREP, the mode's advantage and the part of it due to dependence."""
        main_effects = self._compute_main_effects(draws)
        if self.complete_rows is None or self.baseline is None:
            return np.array([compute_main_effect_lrep(main_effects), *np.full((2, len(draws)), np.nan)])
        if use_screening and len(self.complete_rows.distinct_rows[0]) > 2 * _SCREENING_ROW_COUNT:
            # A sample of rows rules out most draws. Only borderline draws are evaluated on all rows.
            sample_log_weights = self._compute_log_weights(
                draws, self.complete_rows.sample_systematic(_SCREENING_ROW_COUNT)
            )
            advantage = max_log_weight - sample_log_weights.mean(axis=1)
            error_margin = 6 * sample_log_weights.std(axis=1) / math.sqrt(_SCREENING_ROW_COUNT)
            if len(
                borderline_indices := np.flatnonzero(advantage + error_margin > 0.9 * self.baseline.max_loss)
            ):
                advantage[borderline_indices] = max_log_weight[
                    borderline_indices
                ] - self._compute_mean_log_weights(draws.select_draws(borderline_indices))
        else:
            advantage = max_log_weight - self._compute_mean_log_weights(draws)
        mode_main_effect = np.take_along_axis(
            main_effects, self.family.encode(modes)[..., None], axis=-1
        ).sum(axis=(1, 2))
        data_main_effect = (
            np.where(np.isfinite(main_effects), main_effects, 0) * self.complete_rows.state_proportions
        ).sum(axis=(1, 2))
        return np.array(
            [
                compute_main_effect_lrep(main_effects),
                advantage,
                advantage - (mode_main_effect - data_main_effect),
            ]
        )

    def measure_concentration(
        self, family: Family, is_outweighed: bool, rng: np.random.Generator
    ) -> Concentration:
        """Compare the entropy with an independent model's."""
        reference_entropy = compute_main_effect_entropy(get_main_effects(family))
        if self.baseline is None or not is_outweighed:
            # An entropy above sqrt(N) is never a collapse, however small its ratio to the reference.
            entropy_threshold = min(
                thresholds.compute_entropy_threshold(reference_entropy, thresholds.COLLAPSE_ENTROPY_RATIO),
                math.sqrt(self.n_sites),
            )
        else:
            reference_entropy = max(reference_entropy, -self.baseline.log_likelihood)
            entropy_threshold = thresholds.compute_entropy_threshold(
                reference_entropy, thresholds.OUTWEIGHED_ENTROPY_RATIO
            )
        if not is_enumerable(family, MAX_FAST_ENUMERATED_OUTCOMES) and (
            entropy_threshold <= 0 or _estimate_entropy_lower_bound(family, rng) > 1.25 * entropy_threshold
        ):
            return Concentration(False, None, reference_entropy)
        try:
            entropy_estimate = entropy(family, random_seed=rng)
        except LimitError, AccuracyError:
            return Concentration(None, None, reference_entropy)
        is_conclusive = abs(entropy_estimate.value - entropy_threshold) >= 2 * (
            entropy_estimate.standard_error or 0
        )
        return Concentration(
            entropy_estimate.value < entropy_threshold if is_conclusive else None,
            entropy_estimate,
            reference_entropy,
        )

    def describe_mode(self, family: Family, lrep_result: Quantity) -> str:
        """Describe the mode by its values, or by the count of its most frequent value."""
        values, counts = np.unique(lrep_result.mode, return_counts=True)
        if len(values) == 1:
            return f"the outcome with every site at {values[0]}"
        if self.n_sites <= 12:
            return f"the outcome ({', '.join(map(str, lrep_result.mode))})"
        modal_index = counts.argmax()
        return (
            f"an outcome with {counts[modal_index]:,} of its {self.n_sites:,} sites at {values[modal_index]}"
        )

    def detect_misfit(
        self, draws: ParameterDraws, representative: Family, rng: np.random.Generator
    ) -> str | None:
        """Compare the log-likelihood, or a proved bound on it, with the independent model's."""
        assert self.baseline is not None
        if (
            log_z := compute_exact_log_z(representative) or self._compute_log_z_lower_bound(representative)
        ) is None:
            return None
        log_likelihood = (
            float(self._compute_mean_log_weights(ParameterDraws(representative, {}))[0]) - log_z.lower
        )
        if -log_likelihood <= self.baseline.max_loss:
            return None
        return (
            f"the log-likelihood per row is {'' if log_z.exact else 'at most '}{log_likelihood:.4g} "
            f"({'exact' if log_z.exact else 'proved'}), where independent {self.unit_label} reach "
            f"{self.baseline.log_likelihood:.4g}"
        )

    def _compute_log_z_lower_bound(self, family: Any) -> Quantity | None:
        """Return a quick proved lower bound on log Z, if the family has one."""
        return None

    def suggest_remedies(self, family: Family, verdict: str) -> list[str]:
        """Suggest rescaling, and name the term with the largest contribution."""
        term_shares = self.compute_term_shares(ParameterDraws(family, {})).iloc[0]
        largest_term_hint = (
            f" The largest share is that of {term_shares.idxmax()}." if len(term_shares) > 1 else ""
        )
        return [
            "Scale each dependence term by N over the range of its statistic, so that none can add more than a "
            f"few units to LREP/N.{largest_term_hint}",
            "If you fit the model, fb.StablePrior() applies that scale.",
        ]

    def get_map_axes(self, family: Family) -> list[MapAxis]:
        """Return one axis per coefficient if ``theta`` has 2 to 50 entries, and otherwise one per block."""
        parameters = family.parameters
        if list(parameters) != ["theta"] or not 1 < parameters["theta"].size <= 50:
            return [MapAxis(name, (name,)) for name in parameters]
        names = get_coefficient_names(family) or [f"theta[{k}]" for k in range(parameters["theta"].size)]
        return [MapAxis(name, ("theta",), k) for k, name in enumerate(names)]

    @property
    def _image_side_length(self) -> int:
        """The side length if the sites form a square image of at least 8 by 8, and otherwise 0."""
        side_length = math.isqrt(self.n_sites)
        return side_length if side_length >= 8 and side_length**2 == self.n_sites else 0

    def create_images(self, family: Family, lrep_result: Quantity) -> list[OutcomeImage]:
        """Return images of the data's mean state, the mode and the anti-mode."""
        states_by_title = {
            "Mode": family.encode(lrep_result.mode),
            "Anti-mode": family.encode(lrep_result.anti_mode),
        }
        if self.table is not None:
            observed_mask = self.table != MISSING_STATE
            means = self.table.sum(axis=0, where=observed_mask) / np.maximum(observed_mask.sum(axis=0), 1)
            states_by_title = {"Data (mean)" if len(observed_mask) > 1 else "Data": means} | states_by_title
        max_states = np.maximum(family.cardinalities - 1, 1)
        return [
            OutcomeImage(title, (states / max_states).reshape(self._image_side_length or 1, -1))
            for title, states in states_by_title.items()
        ]

    def run_predictive_check(
        self, draws: ParameterDraws, degenerate_distribution: Family | None, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Compare the table's statistics with those of simulated tables."""
        assert self.table is not None and self.complete_rows is not None
        return run_table_check(draws, self.table, self.complete_rows, self.names, rng)

    def diagnose_mixing(self, family: Family, lrep_result: Quantity, rng: np.random.Generator) -> Any:
        """Run short chains from overdispersed initial states, or return None if that is too expensive."""
        data = (
            None if self.complete_rows is None else family.decode(self.complete_rows.sample_systematic(1)[0])
        )
        return run_short_mixing_check(family, data, lrep_result.mode, lrep_result.anti_mode, rng)


def _compute_draw_bounds(family: Family, time_budget: float) -> tuple[float, float, float, Array]:
    lrep_result = bound_lrep(family, TimeBudget(time_budget))
    return lrep_result.lower, lrep_result.upper, lrep_result.highest.value, lrep_result.mode


def _estimate_entropy_lower_bound(family: Family, rng: np.random.Generator) -> float:
    """Estimate a lower bound on the entropy: the sum of the sites' conditional entropies, minimized over chains."""
    site_evaluator = SiteEvaluator(family)
    states = np.vstack(
        [family.encode(lrep(family, time_budget=0).mode), site_evaluator.draw_uniform_states(2, rng)]
    )
    sample_count = int(np.clip(2000 // family.n_sites, 2, 20))
    entropy_sums = np.zeros(len(states))
    site_evaluator.run_sweeps(states, 1.0, 10, rng)
    for _ in range(sample_count):
        site_evaluator.run_sweeps(states, 1.0, 1, rng)
        entropy_sums += [
            special.entr(special.softmax(site_evaluator.compute_changes(state), axis=1)).sum()
            for state in states
        ]
    return float(entropy_sums.min() / sample_count)
