"""The base class of all Bayesian models."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..core import parallel
from ..core.arrays import Array, validate_integer
from ..core.errors import AccuracyError, InputError, create_unknown_name_error
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..families.base import Family
from .convergence import list_convergence_problems, warn_problems
from .fingerprint import FINGERPRINT_ATTR, compute_fingerprint, is_monotone_recoding
from .priors.adaptive import AdaptivePrior
from .priors.block import Block
from .priors.generic import BlockPriors
from .priors.settings import convert_to_prior
from .results import check_draw_count, create_draws_dataset, create_scalar_table, has_labels

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class FitSettings:
    """The validated arguments of `Model.fit`, which it passes to a subclass's ``_fit``.

    Attributes
    ----------
    draws, chains
        The number of retained draws per chain, and of chains.
    tune
        The number of tuning steps, or None if the model should choose it.
    rng
        The generator from which the fit must take all its random numbers.
    """

    draws: int
    tune: int | None
    chains: int
    rng: np.random.Generator


class Model(ABC):
    """A family, data and a prior.

    A subclass sets up its data, then calls ``super().__init__`` with its prior, blocks and coordinates.
    """

    #: The name that saved files and specifications use for this class. It must never change.
    kind: ClassVar[str]
    #: The names of the sites, for a model of a table. An audit labels its results with them.
    columns: Sequence[str] | None = None

    def __init__(self, prior: Any, blocks: list[Block], coords: Mapping[str, Any]) -> None:
        default_prior = AdaptivePrior() if any(block.interaction for block in blocks) else None
        self.prior, self.blocks, self.coords = convert_to_prior(prior, default_prior), blocks, dict(coords)
        names = [block.name for block in blocks]
        if isinstance(self.prior, BlockPriors) and (
            unknown_names := sorted(self.prior.priors.keys() - set(names))
        ):
            raise create_unknown_name_error("parameter block", unknown_names[0], names)
        for block in blocks:
            self.prior.describe(block)  # a prior that does not suit a block fails here, not during the fit

    @property
    @abstractmethod
    def title(self) -> str:
        """One line that names the model and its data."""

    @property
    @abstractmethod
    def observed(self) -> Array:
        """The data as (rows, sites) floats in the family's coding, NaN where missing."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior, from which a saved model is restored.

        Values may be plain JSON values, arrays, DataFrames, networkx graphs, or lists and dicts of these.
        """

    @abstractmethod
    def distribution(self, parameters: Mapping[str, Any]) -> Family:
        """Return the distribution at one value of the blocks, such as one posterior draw."""

    @abstractmethod
    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        """Add the observed variable to the current PyMC model, given the blocks' variables."""

    @abstractmethod
    def _fit(self, settings: FitSettings, **options: Any) -> xr.DataTree:
        """Return ``posterior`` and ``sample_stats``, with the method named in ``attrs["method"]``."""

    @cached_property
    def pymc_model(self) -> pm.Model:
        """The PyMC model, built on first use."""
        return self._build_pymc_model()

    def _build_pymc_model(self) -> pm.Model:
        import pymc as pm

        with pm.Model(coords=self.coords, model=None) as model:
            self._add_likelihood({block.name: self.prior.create(block) for block in self.blocks})
        return model

    def fit(
        self,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
        *,
        client: Any = None,
        **options: Any,
    ) -> xr.DataTree:
        """Draw from the posterior.

        Parameters
        ----------
        draws, tune, chains
            Retained draws per chain, tuning steps (by default, what the model needs) and chains.
        cores
            Local threads; by default all. The result does not depend on it.
        random_seed
            The same seed gives the same draws. An integer seed, given or drawn, is stored with the result.
        progressbar
            Whether long steps show their progress.
        client
            A Dask client on which to run simulations.
        **options
            Settings of the model's own method, listed in its class's documentation.

        Returns
        -------
        xarray.DataTree
            Ready for ArviZ. ``attrs`` names the method and lists any convergence problems, which are also
            issued as warnings.
        """
        if random_seed is None or isinstance(random_seed, np.random.Generator | np.random.SeedSequence):
            random_seed = int(parallel.create_generator(random_seed).integers(2**62))
        settings = FitSettings(
            validate_integer("draws", draws),
            None if tune is None else validate_integer("tune", tune, 0),
            validate_integer("chains", chains),
            np.random.default_rng(validate_integer("random_seed", random_seed, 0)),
        )
        check_draw_count(
            f"draws={settings.draws:,} with chains={settings.chains:,}",
            settings.draws * settings.chains,
            8 * self._count_stored_values(options),
        )
        check_draw_count(
            f"tune={settings.tune or 0:,} with chains={settings.chains:,}",
            (settings.tune or 0) * settings.chains,
            0,
        )
        try:
            with parallel.workers(cores, client), enable_progress(progressbar):
                idata = self._fit(settings, **options)
        except AccuracyError as error:
            if isinstance(error.partial, xr.DataTree):
                error.partial.attrs[FINGERPRINT_ATTR] = self._data_fingerprint
            raise
        idata.attrs[FINGERPRINT_ATTR] = self._data_fingerprint
        problems = json.loads(idata.attrs.get("problems", "[]")) + list_convergence_problems(
            self.convergence_variables(idata), idata.children.get("sample_stats")
        )
        idata.attrs |= {"model": self.kind, "random_seed": str(random_seed), "problems": json.dumps(problems)}
        warn_problems(problems)
        return idata

    # Not abstract, since a subclass that only fits and audits needs neither.
    def predict(self, idata: xr.DataTree, *arguments: Any, **options: Any) -> Any:
        """Simulate data from the posterior predictive distribution, leaving ``idata`` unchanged.

        Parameters
        ----------
        idata
            The result of `fit`, or of ``pm.sample`` on `pymc_model`.
        *arguments, **options
            Those of the model's class. Every class accepts the keyword ``random_seed``.

        Returns
        -------
        xarray.DataTree, list or dict
            A copy of ``idata`` with the group ``posterior_predictive``. A network model returns a list of
            networkx graphs, and `MultiERGMModel` a dict of such lists.
        """
        raise InputError(f"{type(self).__name__} does not implement predict.")

    def score(self, idata: xr.DataTree, *arguments: Any, **options: Any) -> Any:
        """Return the log posterior predictive probability of each independent observation.

        Parameters
        ----------
        idata
            The result of `fit`, or of ``pm.sample`` on `pymc_model`.
        *arguments, **options
            The data to score, in the form that the constructor takes, then the options of the model's class.

        Returns
        -------
        numpy.ndarray, float or pandas.Series
            One value per row. A network model returns a float, and `MultiERGMModel` a Series by network.
        """
        raise InputError(f"{type(self).__name__} does not implement score.")

    def family_parameters(self, blocks: Mapping[str, Array]) -> dict[str, Array] | None:
        """Return the parameters of `distribution` for values of the blocks with a leading axis of draws.

        An override vectorises the audit. The default, None, makes it call `distribution` instead.
        """
        return None

    def _count_stored_values(self, options: Mapping[str, Any]) -> int:
        """Count the values that `fit` holds in memory for each draw, given its ``options``."""
        thinning = validate_integer("thin", options.get("thin") or 1)
        return thinning * sum(block.unit_scale.size for block in self.blocks)

    def _get_data_arrays(self) -> Iterable[Array]:
        """Return the arrays that identify the data, excluding the prior and the fitting method."""
        return [self.observed]

    @cached_property
    def _data_fingerprint(self) -> str:
        return compute_fingerprint(self._get_data_arrays())

    def _matches_observed_data(self, observed_data: xr.Dataset) -> bool:
        """Return False if the ``observed_data`` group of `fit` or ``pm.sample`` shows other data."""
        if "x" not in observed_data or observed_data["x"].ndim != 2:
            return True
        # A user's PyMC model may observe several tables, of which one is this model's.
        return any(is_monotone_recoding(cells.values, self.observed) for cells in observed_data.values())

    def _check_same_data(self, idata: xr.DataTree) -> None:
        """Reject draws of other data, by their fingerprint or, if they have none, their ``observed_data``."""
        if FINGERPRINT_ATTR in idata.attrs:
            source, is_match = FINGERPRINT_ATTR, idata.attrs[FINGERPRINT_ATTR] == self._data_fingerprint
        elif "observed_data" in idata.children:
            source = "observed_data"
            is_match = self._matches_observed_data(idata["observed_data"].to_dataset())
        else:
            return
        if not is_match:
            raise InputError(
                f"These draws are not this model's: their {source} shows that they were fitted to other data. "
                "Use the model that produced idata. To evaluate new data, pass them to that model's score."
            )

    def convergence_variables(self, idata: xr.DataTree) -> xr.Dataset:
        """Return the identified quantities on which convergence diagnostics are computed."""
        return self.posterior(idata)

    def posterior(self, idata: xr.DataTree) -> xr.Dataset:
        """Return the draws of the blocks, after checking that they belong to this model."""
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise InputError("Expected the result of fit or pm.sample: a DataTree with a posterior group.")
        posterior = idata["posterior"].to_dataset()
        for block in self.blocks:
            if block.name not in posterior or posterior[block.name].shape[2:] != block.shape:
                raise InputError(
                    f"These draws are not this model's: they lack {block.name} of shape {block.shape}."
                )
            for dim in set(block.dims) & posterior.coords.keys() & self.coords.keys():
                if not has_labels(posterior[dim], self.coords[dim]):
                    raise InputError(f"These draws are not this model's: their {dim} labels differ.")
        self._check_same_data(idata)
        return posterior[[block.name for block in self.blocks]]

    def distributions(self, idata: xr.DataTree) -> Iterator[Family]:
        """Yield the distribution at each posterior draw, chain by chain."""
        arrays = {str(name): values.values for name, values in self.posterior(idata).items()}
        for index in np.ndindex(next(iter(arrays.values())).shape[:2]):
            yield self.distribution({name: values[index] for name, values in arrays.items()})

    def rebuilt(self, **changed: Any) -> Self:
        """Return a new model with the same prior, and some of the constructor's `arguments` changed."""
        return type(self)(**self.arguments() | changed, prior=self.prior)

    def simulated(self, parameters: Mapping[str, Any], random_seed: Seed = None) -> Self:
        """Return this model with data simulated at ``parameters``, with the same shape and missing cells."""
        return self.rebuilt(
            **self._simulate_data_arguments(parameters, parallel.create_generator(random_seed))
        )

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the `arguments` that hold the data, simulated anew."""
        raise InputError(f"{type(self).__name__} cannot simulate its data.")

    def identified(self, values: Mapping[str, Array]) -> pd.DataFrame:
        """Return the quantities that `calibrate` ranks, for values of the blocks with a leading axis of draws."""
        draws = self._label_draws({name: array[None] for name, array in values.items()})
        return create_scalar_table(self._compute_invariants(draws)).assign(
            **self._compute_data_statistics(values, draws)
        )

    def _compute_invariants(self, draws: xr.Dataset) -> xr.Dataset:
        """Return functions of the draws that no symmetry of the model changes."""
        return draws

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        """Return the data's ``log_likelihood`` at each draw or, where that needs simulation, their ``log_weight``."""
        return {}

    def _label_draws(self, values: Mapping[str, Array]) -> xr.Dataset:
        """Label the blocks' draws, whose first axes are chain and draw."""
        dims = {block.name: block.dims for block in self.blocks}
        return create_draws_dataset({name: values[name] for name in dims}, dims, self.coords)

    def _sample_prior_group(self, draws: int, rng: np.random.Generator) -> xr.Dataset:
        """Draw from the prior, as one chain."""
        values = {name: value[None] for name, value in self.prior_draws(draws, rng).items()}
        return self._label_draws(values).assign_coords(chain=[0], draw=np.arange(draws))

    def _sample_prior_predictive(
        self,
        draw_count: int,
        seed: Seed,
        simulate: Callable[[xr.Dataset, np.random.Generator], xr.Dataset],
        observed_data: xr.Dataset,
    ) -> xr.DataTree:
        """Return draws from the prior, the data that ``simulate`` generates from them, and ``observed_data``."""
        rng = parallel.create_generator(seed)
        prior = self._sample_prior_group(draw_count, rng)
        return xr.DataTree.from_dict(
            {"prior": prior, "prior_predictive": simulate(prior, rng), "observed_data": observed_data}
        )

    def prior_draws(self, draws: int = 1000, random_seed: Seed = None) -> dict[str, Array]:
        """Draw each block from its prior, with the draw as the first axis."""
        rng, draws = parallel.create_generator(random_seed), validate_integer("draws", draws)
        check_draw_count(f"draws={draws:,}", draws, 8 * sum(block.unit_scale.size for block in self.blocks))
        return {block.name: self.prior.draw(block, draws, rng) for block in self.blocks}

    @property
    def prior_lrep_bound(self) -> float:
        """A proved upper bound on the prior mean of LREP/N; infinite where none is known."""
        return self.prior.lrep_bound(self.blocks)

    def __getstate__(self) -> dict[str, Any]:
        # A copied graph would be compiled anew, under other settings, and so give other draws for a seed.
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("pymc_model", "_nuts", "_target")
        }

    def __repr__(self) -> str:
        name_width, lrep_bound = max(len(block.name) for block in self.blocks), self.prior_lrep_bound
        prior_lines = [
            f"  {block.name:<{name_width}} ~ {self.prior.describe(block)}" for block in self.blocks
        ]
        bound_description = (
            f"at most {lrep_bound:.3g} (proved bound)"
            if math.isfinite(lrep_bound)
            else "not bounded by any known rule"
        )
        return "\n".join([self.title, *prior_lines, f"  Prior mean of LREP/N: {bound_description}"])
