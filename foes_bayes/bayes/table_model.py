"""The base class of models of two-valued tables: scoring, prediction, imputation and predictive checks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import Array, validate_integer
from ..core.errors import InputError, create_unknown_name_error
from ..core.parallel import Seed
from ..data.binary import BinaryTable, Threshold, parse_binary_table
from ..data.coding_checks import has_checkbox_coding, warn_checkbox_columns
from ..data.patterns import find_patterns
from ..diagnostics.table_checks import build_check_table, compute_moments, plot_check
from .draw_mapping import add_parallel_options, map_reduce_draws, stack_draw_results
from .missing_rows import add_missing_row_jitter
from .model import Model
from .priors.block import Block
from .results import check_bytes, count_draws
from .row_model import RowModel
from .table_coding import TableCoding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_LOO_DRAWS = 400


class TableModel(RowModel):
    """A model of independent rows of two-valued cells.

    A subclass calls `_load_table`, then ``super().__init__``. Its hooks receive int8 spins, with 0 for a missing cell.
    """

    columns: list[str]

    def _load_table(self, table: Any, threshold: Threshold = None) -> None:
        self.table: BinaryTable = parse_binary_table(table, threshold)
        self.columns = self.table.columns
        self.threshold = dict(threshold) if isinstance(threshold, Mapping) else threshold
        self.n_rows, self.n_sites = self.table.spins.shape
        self.patterns, self.counts, self._pattern_indices = find_patterns(self.table.spins)
        if not self.patterns.any():
            raise InputError("Every cell of the table is missing.")
        self._coding = TableCoding(table, self.table, threshold)

    def __init__(self, prior: Any, blocks: list[Block], coords: Mapping[str, Any]) -> None:
        super().__init__(prior, blocks, {"row": range(self.n_rows), "column": self.columns, **coords})

    @abstractmethod
    def _compute_log_probabilities(self, distribution: Any, rows: Array) -> Array:
        """Return the log probability of each row's observed cells under ``distribution``."""

    @abstractmethod
    def _sample_missing_cells(self, distribution: Any, rows: Array, rng: np.random.Generator) -> Array:
        """Sample each row's missing cells given its observed cells."""

    def _compute_conditional_means(self, distribution: Any, rows: Array, rng: np.random.Generator) -> Array:
        """Return the mean of each cell given its row's observed cells."""
        row_indices, column_indices = np.nonzero(rows == 0)
        positive_rows, means = rows[row_indices], rows.astype(float)
        positive_rows[np.arange(len(row_indices)), column_indices] = 1
        log_probabilities = self._compute_log_probabilities(distribution, np.vstack([rows, positive_rows]))
        means[row_indices, column_indices] = (
            2 * np.exp(log_probabilities[len(rows) :] - log_probabilities[row_indices]) - 1
        )
        return means

    def _add_observed_variable(self, distribution: Any, *arguments: Any) -> None:
        distribution("x", *arguments, observed=self.table, dims=("row", "column"))

    @property
    def observed(self) -> Array:
        """The data as (rows, columns) spins, NaN where missing."""
        return np.where(self.table.spins == 0, np.float32("nan"), self.table.spins)

    @property
    def data_description(self) -> str:
        """The size of the table, and how much of it is missing."""
        missing_count = int(self.counts @ (self.patterns == 0).sum(axis=1))
        return f"{self.n_rows:,} rows of {self.n_sites:,} columns" + f", {missing_count:,} cells missing" * (
            missing_count > 0
        )

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        if self.threshold is None:
            return {"table": self.table.to_frame()}
        return {"table": self._coding.decode_table(), "threshold": dict(self._coding.thresholds)}

    def fit(self, *arguments: Any, **options: Any) -> xr.DataTree:  # noqa: D102 (inherits its documentation)
        idata = super().fit(*arguments, **options)
        idata["observed_data"] = self._create_observed_data()
        return idata

    fit.__wrapped__ = Model.fit  # type: ignore[attr-defined]  # so that help shows the full signature

    @add_parallel_options
    def score(self, idata: xr.DataTree, table: Any = None, *, draws: int | None = None) -> Array:
        """Return the log posterior predictive probability of each row's observed cells.

        Parameters
        ----------
        idata
            The fit.
        table
            New rows, with the model's columns and cut at its thresholds; or spins, as `predict` returns them.
            By default, the model's own rows.
        draws
            Use about this many evenly spaced posterior draws. By default all, or fewer if each is costly.
        """
        spins = self._encode_rows(table)
        if table is not None:
            warn_checkbox_columns(spins, self.columns, self._coding.thresholds)
        rows, _, inverse = find_patterns(spins)
        return self._score_rows(idata, rows, draws)[inverse]

    def _sum_probabilities(self, draws: xr.Dataset, rows: Array) -> list[Array]:
        return [
            self._reduce_over_draws(
                draws,
                lambda distribution, _: self._compute_log_probabilities(distribution, rows),
                np.logaddexp,
                "Scoring",
            )
        ]

    @add_parallel_options
    def compute_log_likelihood(self, idata: xr.DataTree, *, draws: int | None = None) -> xr.DataTree:
        """Return a copy of the fit with each row's ``log_likelihood``, for ``az.loo`` and ``az.compare``.

        With ``draws``, or if each draw is costly, the copy keeps only evenly spaced draws.
        """
        rows = self.patterns
        if draws is None and (default_draw_count := self._get_default_draw_count(rows)):
            draws = max(default_draw_count, _MIN_LOO_DRAWS)
        return self._add_log_likelihood(idata, self._thin_posterior(idata, draws, rows))

    def _compute_log_likelihoods(self, draws: xr.Dataset) -> Array:
        check_bytes("The log likelihood", 8 * count_draws(draws) * self.n_rows)
        rows = self.patterns
        log_likelihoods = self._stack_over_draws(
            draws,
            lambda distribution, _: add_missing_row_jitter(
                self._compute_log_probabilities(distribution, rows), rows
            ),
            "Scoring",
        )
        return log_likelihoods[..., self._pattern_indices]

    @add_parallel_options
    def predict(
        self, idata: xr.DataTree, given: Any = None, *, draws: int | None = None, random_seed: Seed = None
    ) -> xr.DataTree:
        """Return a copy of the fit with a simulated table of spins for each draw.

        Parameters
        ----------
        idata
            The fit.
        given
            Rows to condition on: a table, or a dict for one row. Its missing cells and absent columns are
            drawn given the
            other cells, into the group ``predictions``. Without it, ``posterior_predictive`` holds replicates
            of the data.
        draws
            Keep only about this many evenly spaced draws.
        random_seed
            The same seed gives the same result.
        """
        rows = None if given is None else self._encode_rows(given, allow_absent_columns=True)
        return self._add_predictions(idata, rows, draws, random_seed)

    def _simulate_rows(self, draws: xr.Dataset, rows: Array, seed: Seed) -> Array:
        return self._stack_over_draws(
            draws,
            lambda distribution, rng: self._sample_missing_cells(distribution, rows, rng),
            "Simulating",
            seed,
        )

    @add_parallel_options
    def prior_predictive(self, draws: int = 500, random_seed: Seed = None) -> xr.DataTree:
        """Return draws from the prior, with a simulated table of spins for each."""
        bytes_per_draw = self.table.spins.size + 8 * self.n_parameters
        check_bytes("The prediction", validate_integer("draws", draws) * bytes_per_draw)
        return self._sample_prior_rows(draws, random_seed)

    @add_parallel_options
    def impute(
        self, idata: xr.DataTree, table: Any = None, *, draws: int | None = None, random_seed: Seed = 0
    ) -> pd.DataFrame:
        """Return the posterior probability that each cell is 1 (yes, true), given the rest of its row.

        Observed cells are returned as 0 or 1. The arguments are those of `score`; the seed matters only to models
        that are too large for exact conditionals.
        """
        spins = self._encode_rows(table, allow_absent_columns=True)
        self.posterior(idata)  # validates idata even if no cell is missing
        means, incomplete_mask = spins.astype(float), (spins == 0).any(axis=1)
        if incomplete_mask.any():
            rows, _, inverse = find_patterns(spins[incomplete_mask])
            means[incomplete_mask] = self._average_over_draws(
                idata, draws, rows, self._compute_conditional_means, "Imputing", random_seed
            )[inverse]
        return pd.DataFrame(np.clip((means + 1) / 2, 0, 1), index=_get_index(table), columns=self.columns)

    @add_parallel_options
    def predictive_check(
        self,
        idata: xr.DataTree,
        *,
        draws: int | None = None,
        probability: float = 0.89,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Compare each column's fraction of ones, and each pair's correlation, with replicates of the data.

        Replicates have the data's missing cells. The result has one row per statistic, with the ``observed`` value, the
        ``predicted`` mean, an equal-tailed interval from ``lower`` to ``upper``, and the two-sided ``p_value``.
        By default it uses 200 draws.
        """
        if not 0 < probability < 1:
            raise InputError(f"probability must lie between 0 and 1, not {probability!r}.")
        rows, observed_mask = self._create_missing_rows(), self.table.spins != 0
        posterior = self._thin_posterior(
            idata, draws or min(200, self._get_default_draw_count(rows) or 200), rows
        )
        check_bytes("The check", 2 * count_draws(posterior) * self.n_sites**2)
        replicates = self._stack_over_draws(
            posterior,
            lambda distribution, rng: compute_moments(
                self._sample_missing_cells(distribution, rows, rng) * observed_mask
            ),
            "Simulating",
            random_seed,
        )
        return build_check_table(
            compute_moments(self.table.spins), np.vstack(list(replicates)), self.columns, probability
        )

    def plot_predictive_check(
        self, idata: xr.DataTree, statistic: str = "correlation", *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Plot `predictive_check` for the "mean" or the "correlation": predicted intervals against the data."""
        if statistic not in ("mean", "correlation"):
            raise create_unknown_name_error("statistic", statistic, ("mean", "correlation"))
        return plot_check(self.predictive_check(idata, **options), statistic, ax)

    @property
    def n_parameters(self) -> int:
        """The number of values in all blocks."""
        return sum(block.unit_scale.size for block in self.blocks)

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        if self._has_exact_likelihood:
            return {
                "log_likelihood": self._stack_over_draws(
                    draws,
                    lambda distribution, _: self._compute_log_probabilities(distribution, self.patterns),
                    "",
                )[0]
                @ self.counts
            }
        imputed_patterns = np.where(self.patterns, self.patterns, -1)
        return {
            "log_weight": self._stack_over_draws(
                draws, lambda distribution, _: distribution.log_weight(imputed_patterns), ""
            )[0]
            @ self.counts
        }

    @property
    def _has_exact_likelihood(self) -> bool:
        return True

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        spins = self._sample_missing_cells(self.distribution(parameters), self._create_missing_rows(), rng)
        cells = np.where(self.table.spins == 0, np.nan, spins)
        # A threshold states that the blanks are missing cells, should every simulated cell be +1.
        threshold = 1.0 if has_checkbox_coding(spins * np.abs(self.table.spins)) else None
        return {"table": pd.DataFrame(cells, columns=self.columns), "threshold": threshold}

    def _create_missing_rows(self) -> Array:
        return np.zeros_like(self.table.spins)

    def _encode_rows(self, table: Any, allow_absent_columns: bool = False) -> Array:
        if table is None:
            return self.table.spins
        return self._coding.encode_rows(table, allow_absent_columns)

    def _stack_over_draws(
        self, posterior: xr.Dataset, function: Callable[..., Array], progress_label: str, seed: Seed = 0
    ) -> Array:
        return stack_draw_results(
            posterior, lambda draw, rng: function(self.distribution(draw), rng), progress_label, seed
        )

    def _reduce_over_draws(
        self,
        posterior: xr.Dataset,
        function: Callable[..., Array],
        combine: np.ufunc,
        progress_label: str,
        seed: Seed = 0,
    ) -> Array:
        aggregate = partial(reduce, combine)
        return aggregate(
            map_reduce_draws(
                posterior,
                lambda draw, rng: function(self.distribution(draw), rng),
                aggregate,
                progress_label,
                seed,
            )
        )

    def _average_over_draws(
        self,
        idata: xr.DataTree,
        draws: int | None,
        rows: Array,
        function: Callable[..., Array],
        progress_label: str,
        seed: Seed,
    ) -> Array:
        """Average ``function(distribution, rows, rng)`` over the posterior, in batches of rows."""
        posterior, rng = self._thin_posterior(idata, draws, rows), np.random.default_rng(seed)
        batches = np.array_split(rows, rows.size // 2**20 + 1)
        batch_sums = [
            self._reduce_over_draws(
                posterior,
                lambda distribution, rng, batch=batch: function(distribution, batch, rng),
                np.add,
                progress_label,
                rng,
            )
            for batch in batches
        ]
        return np.concatenate(batch_sums) / count_draws(posterior)

    def _create_observed_data(self) -> xr.Dataset:
        cells = self.table.spins if self.patterns.all() else self.observed
        return xr.Dataset(
            {"x": (("row", "column"), cells)}, {"row": np.arange(self.n_rows), "column": self.columns}
        )


def _get_index(table: Any) -> pd.Index | None:
    return table.index if isinstance(table, pd.DataFrame) else None
