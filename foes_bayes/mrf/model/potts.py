"""The base class of pairwise models, whose posterior depends on the data through pairwise statistics."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from ...bayes.model import FitSettings, Model
from ...bayes.preconditioning import PreconditionedChains, create_initial_transforms
from ...core.arrays import Array
from ...core.errors import LimitError, check_options
from ..pairwise_protocol import PairwiseLikelihood
from .potts_target import PairwiseTarget, SimulatedPairwiseTarget

DEFAULT_C = 2.0


class PottsModel(Model):
    """A model whose blocks determine the ``eta`` of a `PairwiseLikelihood`."""

    likelihood: PairwiseLikelihood

    @property
    def method(self) -> str:
        """How `fit` treats the normaliser: "exact", "simulation", "trw" or "bethe"."""
        return self.likelihood.method

    @property
    def edges(self) -> Array:
        """The (edges, 2) site numbers of the graph, in the order of the couplings."""
        return self.likelihood.edges

    @abstractmethod
    def _build_symbolic_eta(self, variables: Mapping[str, Any]) -> Any:
        """Return ``eta`` as a PyTensor function of the blocks."""

    @abstractmethod
    def _get_states_and_counts(self) -> tuple[Array, Array]:
        """Return the data as int8 state indices with -1 for a missing cell, and the count of each row."""

    def _get_initial_values(self) -> dict[str, Array]:
        """Return initial values for the mode search, by block name. Blocks may be omitted."""
        return {}

    def _require_tractable_likelihood(self) -> None:
        if self.method == "simulation":
            raise LimitError(
                "With method='simulation' the likelihood is intractable, so there is no PyMC model for pm.sample to "
                "use. Call fit, which simulates the likelihood and checks its accuracy."
            )

    @cached_property
    def _target(self) -> PairwiseTarget:
        target_class = SimulatedPairwiseTarget if self.method == "simulation" else PairwiseTarget
        return target_class(
            self,
            self._build_symbolic_eta,
            self.likelihood,
            *self._get_states_and_counts(),
            self._get_initial_values(),
        )

    def _fit(self, settings: FitSettings, **options: Any) -> xr.DataTree:
        from .langevin import sample_by_simulation, validate_simulation_size

        sampler: Callable[..., xr.DataTree] = (
            sample_by_simulation if self.method == "simulation" else _sample_by_nuts
        )
        check_options(self.method, options, partial(sampler, None))
        if self.method == "simulation":
            validate_simulation_size(
                self.likelihood,
                sum(block.unit_scale.size for block in self.blocks),
                self._get_states_and_counts()[1].sum(),
            )
        # Chains have a thread each, and BLAS's own threads would make the draws depend on the number of cores.
        with threadpool_limits(1):
            return sampler(self._target, settings, **options)


def _sample_by_nuts(
    target: PairwiseTarget, settings: FitSettings, *, target_accept: float = 0.8
) -> xr.DataTree:
    likelihood, tune = target.likelihood, 500 if settings.tune is None else settings.tune
    density = target.nuts.density
    transforms = create_initial_transforms(
        density, [target.find_mode(density)], target.scales, settings.chains
    )
    chains = PreconditionedChains(density, transforms, settings.rng, target_accept=target_accept)
    if tune >= 150:
        chains.refine_transforms(pilot_draws := tune * 2 // 3)
        tune -= pilot_draws
    # Well-whitened NUTS is antithetic, which leaves the tails with fewer effective draws than the mean.
    thinning = 2 if likelihood.cost_ns < 3e5 and not target.is_scale.any() else 1
    positions, statistics = chains.sample(settings.draws * thinning, tune)
    is_divergent = (
        statistics["diverging"].values.reshape(settings.chains, settings.draws, thinning).any(axis=2)
    )
    statistics = statistics.isel(draw=slice(None, None, thinning)).assign_coords(
        draw=np.arange(settings.draws)
    )
    positions, statistics["diverging"].values = positions[:, ::thinning], is_divergent
    idata = xr.DataTree.from_dict({"posterior": target.build_dataset(positions), "sample_stats": statistics})
    idata.attrs = {
        "method": f"NUTS, {likelihood.description}",
        "approximate": int(likelihood.method != "exact"),
    }
    return idata
