"""Models in which every cell of the data is an independent draw from one distribution."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ...bayes.model import FitSettings
from ...bayes.priors.block import Block
from ...core.arrays import Array
from ...core.errors import InputError, format_items, warn_user
from ...data.binary import parse_binary_table
from ...data.coding_checks import describe_missing_codes
from ...families.base import Family
from ..distributions.alphabet import validate_alphabet
from ..distributions.independent import Bernoulli, Independent, Multinomial, Uniform
from ..exact import independent
from .finite import FiniteModel, create_outcome_table

DEFAULT_C = 10.0
_MAX_CATEGORIES = 2000


class _CellModel(FiniteModel):
    _has_cell_units = True

    def _set_family_and_data(self, family: Independent, table: pd.DataFrame, statistics: Array) -> None:
        self.family, self.columns = family, list(map(str, table.columns))
        self.states = self._encode_table(table)
        self._class_statistics, self._class_sizes = statistics, np.ones(len(statistics))

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        row_count, site_count = self.states.shape
        return f"{type(self.family).__name__} model of {row_count:,} x {site_count:,} cells"

    def _draw_states(self, family: Any, rng: np.random.Generator) -> Array:
        return independent.draw_states(family, len(self.states), rng)


class BernoulliModel(_CellModel):
    """Independent two-valued cells with one log odds, ``theta``.

    Parameters
    ----------
    data
        One outcome, or a table with one per row: 0/1, -1/+1, booleans or yes/no.
    prior
        By default `StablePrior`, which is Normal(0, 10) here.
    """

    kind = "bernoulli"

    def __init__(self, data: Any, prior: Any = None) -> None:
        table = create_outcome_table(data)
        self._set_family_and_data(Bernoulli(0.0, table.shape[1]), table, np.array([[0.0], [1.0]]))
        super().__init__(prior, [Block("theta", (), np.array(1.0), 1.0, DEFAULT_C)], {})

    def _encode_table(self, table: pd.DataFrame) -> Array:
        spins = parse_binary_table(pd.DataFrame({"data": table.to_numpy().ravel()}).infer_objects()).spins
        if not spins.all():
            raise InputError("Some cells are blank, and this model needs complete outcomes.")
        return (spins > 0).astype(np.int64).reshape(table.shape)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        return {"data": super().arguments()["data"]}

    def likelihood(self, name: str, theta: Any, **options: Any) -> Any:
        """Add the data to the current PyMC model, given your own ``theta``."""
        import pymc as pm

        return pm.Bernoulli(name, logit_p=theta, observed=self.states, **options)


class MultinomialModel(_CellModel):
    """Independent trials with one log weight, ``theta``, per category. The data inform only their differences.

    Parameters
    ----------
    data
        The category of each trial (not counts): one outcome, or a table with one per row.
    alphabet
        The categories. By default those in the data, sorted.
    prior
        By default `StablePrior`, which is Normal(0, 10) here.
    """

    kind = "multinomial"

    def __init__(self, data: Any, alphabet: ArrayLike | None = None, prior: Any = None) -> None:
        table, labels = _parse_categorical_data(data, alphabet)
        self._set_family_and_data(
            Multinomial(np.zeros(len(labels)), table.shape[1], labels), table, np.eye(len(labels))
        )
        block = Block("theta", ("category",), np.ones(len(labels)), 1.0, DEFAULT_C)
        super().__init__(prior, [block], {"category": labels.tolist()})

    def likelihood(self, name: str, theta: Any, **options: Any) -> Any:
        """Add the data, as category numbers from 0, to the current PyMC model, given your own ``theta``."""
        import pymc as pm

        return pm.Categorical(name, logit_p=theta, observed=self.states, **options)


class UniformModel(_CellModel):
    """The model with no parameters, as a baseline for `score` and ``az.compare``.

    Parameters
    ----------
    data
        One outcome, or a table with one per row.
    alphabet
        The values that a cell can take. By default those in the data.
    prior
        Unused, since there is nothing to estimate.
    """

    kind = "uniform"

    def __init__(self, data: Any, alphabet: ArrayLike | None = None, prior: Any = None) -> None:
        table, labels = _parse_categorical_data(data, alphabet)
        self._set_family_and_data(Uniform(table.shape[1], labels), table, np.zeros((len(labels), 1)))
        super().__init__(prior, [], {})

    def likelihood(self, name: str, theta: Any = None, **options: Any) -> Any:
        """Add the data, as state numbers from 0, to the current PyMC model."""
        import pymc as pm

        return pm.DiscreteUniform(name, 0, len(self._class_sizes) - 1, observed=self.states, **options)

    def _fit(self, settings: FitSettings, target_accept: float = 0.8, **unknown_options: Any) -> xr.DataTree:
        posterior = xr.Dataset(
            coords={"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
        )
        idata = xr.DataTree.from_dict({"posterior": posterior, "observed_data": self._create_observed_data()})
        idata.attrs["method"] = "none: the model has no parameters"
        return idata

    def posterior(self, idata: xr.DataTree) -> xr.Dataset:
        """Return a Dataset with only the chain and draw coordinates, as there are no parameters."""
        return (
            super()
            .posterior(idata)
            .assign_coords({dim: idata["posterior"][dim] for dim in ("chain", "draw")})
        )

    def distributions(self, idata: xr.DataTree) -> Iterator[Family]:
        """Yield the one distribution, once for each draw."""
        return (self.family for _ in self._get_thetas(self.posterior(idata)))

    def __repr__(self) -> str:
        return f"{self.title}, with no parameters"


def _parse_categorical_data(data: Any, alphabet: ArrayLike | None) -> tuple[pd.DataFrame, Array]:
    table = create_outcome_table(data)
    if alphabet is None and isinstance(getattr(data, "dtype", None), pd.CategoricalDtype):
        alphabet = data.dtype.categories
    if alphabet is None:
        values = pd.unique(table.to_numpy().ravel()).tolist()
        try:
            alphabet = sorted(values)
        except TypeError:
            raise InputError(f"The data mix numbers and labels: {format_items(values)}.") from None
        if hint := describe_missing_codes(alphabet):
            warn_user(
                f"The categories are {format_items(alphabet, 10)}. {hint} To confirm them, pass alphabet=."
            )
    labels = validate_alphabet(alphabet)
    if not 2 <= len(labels) <= _MAX_CATEGORIES:
        raise InputError(
            f"The model needs from 2 to {_MAX_CATEGORIES:,} categories, not {len(labels):,}. "
            "Pool them, or list those that were possible as alphabet=."
        )
    return table, labels
