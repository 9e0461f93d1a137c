"""The base class of elementary models: exponential families whose normaliser is an exact sum over few classes."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...bayes.model import FitSettings
from ...bayes.precision import use_float64
from ...bayes.results import check_bytes, count_draws
from ...bayes.row_model import RowModel
from ...core.arrays import Array
from ...core.errors import InputError, check_options, format_items
from ...core.parallel import Seed, check_cancelled, create_generator
from ...data.coding_checks import CHECKBOX_REMEDY, describe_missing_codes
from ...data.column_labels import has_default_labels
from ...families.base import Family

if TYPE_CHECKING:
    from ...bayes.nuts import NutsSampler

_MAX_BATCH_ENTRIES = 2**22


def create_outcome_table(data: Any) -> pd.DataFrame:
    """Return one outcome, or a table with one per row, as a complete DataFrame."""
    if not isinstance(data, pd.DataFrame):
        try:
            cells = np.asarray(data, dtype=object if isinstance(data, list) else None)
            data = pd.DataFrame(np.atleast_2d(cells) if cells.ndim else None)
        except ValueError as error:
            raise InputError(f"data must be one outcome or a table of them: {error}") from None
    if data.empty:
        raise InputError("data must be one outcome, or a table with one outcome per row, but holds no cells.")
    if (missing_mask := data.isna().to_numpy()).any():
        row, column = np.argwhere(missing_mask)[0]
        is_checkbox = len(pd.unique(data.to_numpy()[~missing_mask])) == 1
        raise InputError(
            f"Row {row}, column {data.columns[column]!r} is missing, and this model needs complete outcomes. "
            + (CHECKBOX_REMEDY if is_checkbox else "IsingModel and RBMModel marginalise missing cells.")
        )
    return data


class FiniteModel(RowModel):
    """A model of independent *units*, cells or whole rows, each of which falls into one of a few classes.

    A subclass sets ``family``, a member of its family; ``states``, the data; ``columns``; and the classes'
    ``_class_statistics`` and ``_class_sizes``.
    """

    #: Whether each cell is a unit. Otherwise each row is.
    _has_cell_units: ClassVar[bool]
    family: Any
    states: Array
    columns: list[str]
    _class_statistics: Array
    _class_sizes: Array

    def __init__(self, prior: Any, blocks: list[Any], coords: Mapping[str, Any]) -> None:
        super().__init__(prior, blocks, {"row": range(len(self.states)), "column": self.columns, **coords})

    @abstractmethod
    def likelihood(self, name: str, theta: Any, **options: Any) -> Any:
        """Add the data, as state numbers from 0, to the current PyMC model, given your own ``theta``."""

    @abstractmethod
    def _draw_states(self, family: Any, rng: np.random.Generator) -> Array:
        """Draw a table of state numbers of the data's shape."""

    def _get_classes(self, states: Array) -> Array:
        """Return the class of each unit of a table."""
        return states

    def _build_symbolic_eta(self, theta: Any) -> Any:
        return theta.reshape((-1,))

    def _compute_etas(self, thetas: Array) -> Array:
        return thetas.reshape(len(thetas), -1)

    def _get_initial_theta(self) -> Array:
        return np.zeros(self.blocks[0].shape)

    def _encode_table(self, table: pd.DataFrame) -> Array:
        cells = table.to_numpy()
        states = pd.Index(self.family.alphabet, dtype=object).get_indexer(cells.ravel().astype(object))
        if (states < 0).any():
            hint = describe_missing_codes(pd.unique(cells.ravel()).tolist())
            raise InputError(
                f"The data hold {format_items(pd.unique(cells.ravel()[states < 0]))}, but the alphabet is "
                f"{format_items(self.family.alphabet.tolist(), 20)}. Give the right one as alphabet=."
                + f" {hint} This model needs complete outcomes, so then drop those rows."
                * bool(hint)
            )
        return states.reshape(cells.shape)

    @property
    def observed(self) -> Array:
        """The data as (rows, sites) in the family's coding: floats, unless the alphabet holds labels."""
        x = self.family.decode(self.states)
        return x if x.dtype.kind == "U" else x.astype(float)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        data = pd.DataFrame(self.family.decode(self.states), columns=self.columns)
        return {"data": data, "alphabet": self.family.alphabet.tolist()}

    def _matches_observed_data(self, observed_data: xr.Dataset) -> bool:
        if "x" not in observed_data or observed_data["x"].ndim != 2:
            return True
        codings = self.family.decode(self.states), self.states  # of fit and of pm.sample
        return any(np.array_equal(x.values, cells) for x in observed_data.values() for cells in codings)

    def distribution(self, parameters: Mapping[str, Any]) -> Family:
        """Return the distribution of one row at one value of ``theta``."""
        return self.family.with_parameters(**{block.name: parameters[block.name] for block in self.blocks})

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        states = self._draw_states(self.distribution(parameters), rng)
        return {"data": pd.DataFrame(self.family.decode(states), columns=self.columns)}

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        return {
            "log_likelihood": np.concatenate([*self._iterate_log_probabilities(draws, 1)])
            @ self._class_counts
        }

    @property
    def _class_counts(self) -> Array:
        return np.bincount(self._get_classes(self.states).ravel(), minlength=len(self._class_sizes))

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        self.likelihood("x", variables.get("theta"), dims=("row", "column"))

    def _build_symbolic_log_z(self, eta: Any) -> Any:
        import pytensor.tensor as pt

        return pt.logsumexp(pt.dot(self._class_statistics, eta) + np.log(self._class_sizes))

    @cached_property
    def _nuts(self) -> NutsSampler:
        """The posterior of `pymc_model`, through sufficient statistics so that its cost ignores the rows."""
        import pymc as pm

        from ...bayes.nuts import NutsSampler

        counts = self._class_counts
        with use_float64(), pm.Model(coords=self.coords, model=None) as model:
            eta = self._build_symbolic_eta(self.prior.create(self.blocks[0]))
            totals = pm.Data("totals", np.append(counts @ self._class_statistics, counts.sum()))
            pm.Potential("x", (eta * totals[:-1]).sum() - totals[-1] * self._build_symbolic_log_z(eta))
        return NutsSampler(model)

    def _fit(self, settings: FitSettings, target_accept: float = 0.8, **unknown_options: Any) -> xr.DataTree:
        check_options("nuts", unknown_options, self._fit)
        if not 0 < target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
        nuts, jitter_scale = self._nuts, np.minimum(self.blocks[0].unit_scale, 1.0)
        initial_positions = np.tile(nuts.compute_position(), (settings.chains, 1))
        if "theta" in nuts.slices:
            jitter = settings.rng.uniform(-0.5, 0.5, (settings.chains, jitter_scale.size))
            initial_positions[:, nuts.slices["theta"]] += (
                self._get_initial_theta().ravel() + jitter_scale.ravel() * jitter
            )
        # Statistics are often strongly correlated, and only the prior identifies a multinomial's mean log
        # weight.
        sampler_options = {"target_accept": target_accept, "adaptation": "low_rank"}
        idata = nuts.sample(
            list(initial_positions),
            settings.draws,
            500 if settings.tune is None else settings.tune,
            settings.rng,
            **sampler_options,
        )
        idata["observed_data"], idata.attrs["method"] = self._create_observed_data(), "NUTS, exact likelihood"
        return idata

    def score(self, idata: xr.DataTree, data: Any = None) -> Array:
        """Return the log posterior predictive probability of each row; by default, of the model's own."""
        states = self.states if data is None else self._encode_table(self._align_columns(data))
        classes = self._get_classes(states).reshape(len(states), -1)
        if self._has_cell_units:
            classes = np.sort(classes)
        unique_rows, inverse = np.unique(classes, axis=0, return_inverse=True)
        return self._score_rows(idata, unique_rows)[inverse]

    def _sum_probabilities(self, draws: xr.Dataset, rows: Array) -> Iterator[Array]:
        """Here ``rows`` holds the class of each unit."""
        class_counts = (
            np.array([np.bincount(row, minlength=len(self._class_sizes)) for row in rows])
            if self._has_cell_units
            else None
        )
        for log_probabilities in self._iterate_log_probabilities(draws, len(rows)):
            yield special.logsumexp(
                log_probabilities[:, rows[:, 0]]
                if class_counts is None
                else log_probabilities @ class_counts.T,
                axis=0,
            )

    def compute_log_likelihood(self, idata: xr.DataTree) -> xr.DataTree:
        """Return a copy of the fit with each independent unit's ``log_likelihood``, for ``az.loo``."""
        return self._add_log_likelihood(idata, self.posterior(idata))

    def _compute_log_likelihoods(self, draws: xr.Dataset) -> Array:
        classes = self._get_classes(self.states)
        check_bytes("The log likelihood", count_draws(draws) * 8 * classes.size)
        log_probabilities = np.concatenate(
            [
                log_probabilities[:, classes]
                for log_probabilities in self._iterate_log_probabilities(draws, classes.size)
            ]
        )
        return _split_chains(log_probabilities, draws)

    def predict(self, idata: xr.DataTree, *, random_seed: Seed = None) -> xr.DataTree:
        """Return a copy of the fit with a replicate of the data for each draw, in ``posterior_predictive``."""
        return self._add_predictions(idata, None, None, random_seed)

    def prior_predictive(self, draws: int = 500, random_seed: Seed = None) -> xr.DataTree:
        """Return draws from the prior, with a simulated table for each."""
        return self._sample_prior_rows(draws, random_seed)

    def _align_columns(self, data: Any) -> pd.DataFrame:
        """Match new data to the model's columns, by name where both have names."""
        table = create_outcome_table(data)
        if self._has_cell_units:
            return table
        has_same_labels = set(map(str, table.columns)) == set(self.columns) and table.columns.is_unique
        is_model_labelled = self.columns != list(map(str, range(len(self.columns))))
        is_labelled = not has_default_labels(table) and (
            is_model_labelled or table.columns.dtype.kind in "iu"
        )
        if is_labelled or (has_same_labels and isinstance(data, pd.DataFrame)):
            table = table.rename(columns=str)
            if absent_columns := [name for name in self.columns if name not in table]:
                raise InputError(f"The new data lack the columns {format_items(absent_columns)}.")
            return table[self.columns]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"The model has {len(self.columns)} sites, but the new data have {table.shape[1]}."
            )
        return table

    def _get_thetas(self, draws: xr.Dataset) -> Array:
        draw_count = count_draws(draws)
        return (
            draws["theta"].values.reshape(draw_count, *self.blocks[0].shape)
            if self.blocks
            else np.zeros((draw_count, 1))
        )

    def _iterate_log_probabilities(self, posterior: xr.Dataset, entries_per_draw: int) -> Iterator[Array]:
        """Yield, for a batch of draws at a time, the log probability of one member of each class."""
        etas = self._compute_etas(self._get_thetas(posterior))
        batch_size = max(1, _MAX_BATCH_ENTRIES // max(entries_per_draw, len(self._class_sizes)))
        for batch_start in range(0, len(etas), batch_size):
            check_cancelled()
            log_weights = etas[batch_start : batch_start + batch_size] @ self._class_statistics.T
            yield log_weights - special.logsumexp(log_weights, b=self._class_sizes, axis=1, keepdims=True)

    @property
    def _bytes_per_cell(self) -> int:
        return self.family.alphabet.itemsize

    def _create_missing_rows(self) -> Array:
        return np.broadcast_to(-1, self.states.shape)

    def _simulate_rows(self, draws: xr.Dataset, rows: Array, seed: Seed) -> Array:
        """These models do not condition on cells, so ``rows`` is always the result of `_create_missing_rows`."""
        rng = create_generator(seed)
        families = (self.distribution({"theta": theta}) for theta in self._get_thetas(draws))
        return _split_chains(
            np.array([family.decode(self._draw_states(family, rng)) for family in families]), draws
        )

    def _create_observed_data(self) -> xr.Dataset:
        coords = {"row": np.arange(len(self.states)), "column": self.columns}
        return xr.Dataset({"x": (("row", "column"), self.family.decode(self.states))}, coords)


def _split_chains(values: Array, draws: xr.Dataset) -> Array:
    """Reshape a leading axis over all draws into the axes chain and draw."""
    return values.reshape(draws.sizes["chain"], draws.sizes["draw"], *values.shape[1:])
