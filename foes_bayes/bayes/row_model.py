"""Prediction and scoring for every model whose data are independent rows."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
import xarray as xr

from ..core.arrays import Array, validate_integer
from ..core.parallel import Seed
from .draw_mapping import thin_posterior
from .model import Model
from .predictive import add_groups, compute_log_mean
from .results import check_bytes, count_draws


class RowModel(Model):
    """A model of independent rows, stored as the variable ``x`` with one row per observation.

    A subclass's public methods encode their arguments as ``rows``, in a coding of its own, and call the templates
    here. ``draws`` is a Dataset of the blocks, with the dimensions chain and draw.
    """

    @abstractmethod
    def _create_observed_data(self) -> xr.Dataset:
        """Return the ``observed_data`` group."""

    @abstractmethod
    def _create_missing_rows(self) -> Array:
        """Return rows of the data's shape in which every cell is missing."""

    @abstractmethod
    def _simulate_rows(self, draws: xr.Dataset, rows: Array, seed: Seed) -> Array:
        """Sample the missing cells of ``rows`` at each draw, as (chain, draw, row, column)."""

    @abstractmethod
    def _sum_probabilities(self, draws: xr.Dataset, rows: Array) -> Iterable[Array]:
        """Return, for each batch of draws, the log of each row's probability summed over the batch."""

    @abstractmethod
    def _compute_log_likelihoods(self, draws: xr.Dataset) -> Array:
        """Return the data's pointwise log likelihood, as (chain, draw, row) or (chain, draw, row, column)."""

    @property
    def _bytes_per_cell(self) -> int:
        """The item size of `_simulate_rows`."""
        return 1

    def _get_default_draw_count(self, rows: Array) -> int | None:
        """Return the default number of posterior draws for a query about ``rows``; None for all."""
        return None

    def _thin_posterior(self, idata: xr.DataTree, draws: int | None, rows: Array) -> xr.Dataset:
        max_draw_count = (
            self._get_default_draw_count(rows) if draws is None else validate_integer("draws", draws)
        )
        return thin_posterior(self.posterior(idata), max_draw_count)

    def _score_rows(self, idata: xr.DataTree, rows: Array, draw_count: int | None = None) -> Array:
        draws = self._thin_posterior(idata, draw_count, rows)
        return compute_log_mean(self._sum_probabilities(draws, rows), count_draws(draws))

    def _add_log_likelihood(self, idata: xr.DataTree, draws: xr.Dataset) -> xr.DataTree:
        values, observed_data = self._compute_log_likelihoods(draws), self._create_observed_data()
        group = _label_rows(values, draws, observed_data)
        return add_groups(idata, draws, log_likelihood=group, observed_data=observed_data)

    def _add_predictions(
        self, idata: xr.DataTree, rows: Array | None, draw_count: int | None, seed: Seed
    ) -> xr.DataTree:
        """Add ``predictions`` of the missing cells of ``rows`` or, if it is None, ``posterior_predictive``."""
        name, rows = (
            ("posterior_predictive", self._create_missing_rows()) if rows is None else ("predictions", rows)
        )
        draws, observed_data = self._thin_posterior(idata, draw_count, rows), self._create_observed_data()
        group = self._simulate_group(draws, rows, seed, observed_data)
        return add_groups(idata, draws, **{name: group}, observed_data=observed_data)

    def _sample_prior_rows(self, draw_count: int, seed: Seed) -> xr.DataTree:
        rows, observed_data = self._create_missing_rows(), self._create_observed_data()
        return self._sample_prior_predictive(
            draw_count,
            seed,
            lambda prior, rng: self._simulate_group(prior, rows, rng, observed_data),
            observed_data,
        )

    def _simulate_group(
        self, draws: xr.Dataset, rows: Array, seed: Seed, observed_data: xr.Dataset
    ) -> xr.Dataset:
        check_bytes("The prediction", count_draws(draws) * rows.size * self._bytes_per_cell)
        return _label_rows(self._simulate_rows(draws, rows, seed), draws, observed_data)


def _label_rows(values: Array, draws: xr.Dataset, observed_data: xr.Dataset) -> xr.Dataset:
    """Label values whose axes are chain, draw, row and optionally the second dimension of the data."""
    column_dim = observed_data["x"].dims[1]
    labels = [draws["chain"], draws["draw"], np.arange(values.shape[2]), observed_data[column_dim]]
    coords = dict(zip(("chain", "draw", "row", column_dim)[: values.ndim], labels, strict=False))
    return xr.Dataset({"x": (tuple(coords), values)}, coords)
