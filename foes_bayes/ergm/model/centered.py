"""The Bayesian centered graph model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ...bayes.priors.block import Block
from ...bayes.priors.generic import PyMCPrior
from ...core.arrays import Array
from ...core.errors import InputError, create_unknown_name_error
from ...core.parallel import Seed
from ...core.quantity import Quantity
from ..distributions.centered import (
    DEPENDENCE_TERMS,
    CenteredERGM,
    build_centered_design,
    compute_natural_coefficients,
)
from .default_priors import add_default_prior
from .ergm import ERGMModel
from .parameters import ModelParameters, create_model_parameters

_DEFAULT_C = 10.0
_KAPPA_FRACTIONS = np.linspace(0.002, 0.998, 200)
_UNIFORM_PRIOR_SETTINGS = {"kind": "pymc", "distribution": "Beta", "alpha": 1, "beta": 1}


class CenteredERGMModel(ERGMModel):
    """The posterior of a `CenteredERGM`: of ``kappa``, ``two_stars`` and ``triangles``, and the natural ``theta``.

    Under strong dependence, up to three values of kappa give one distribution. So that each distribution counts
    once, the prior is truncated to the smallest of them if under half the dyads are tied, and else to the largest.

    Parameters
    ----------
    graph
        An undirected networkx graph.
    dependence
        "two_stars", "triangles", or both in a list.
    prior
        The prior of the dependence parameters, by default ``StablePrior(c=10)``; or a dict by block. Unless such
        a dict names it, ``kappa`` is uniform.
    """

    kind = "centered_ergm"

    def __init__(self, graph: Any, dependence: str | Sequence[str] = "two_stars", prior: Any = None) -> None:
        names = [dependence] if isinstance(dependence, str) else list(dependence)
        for name in names:
            if name not in DEPENDENCE_TERMS:
                raise create_unknown_name_error("kind of dependence", name, DEPENDENCE_TERMS)
        self.dependence = [name for name in DEPENDENCE_TERMS if name in names]
        self._initialise(
            build_centered_design(graph, self.dependence),
            add_default_prior(prior, "kappa", PyMCPrior("Beta", alpha=1, beta=1)),
        )
        self._is_sparse = 2 * len(self.design.network.ties) <= self.design.space.n_dyads

    def _build_blocks(self) -> tuple[list[Block], dict[str, Any]]:
        blocks = [Block(name, (), np.ones(()), 1.0, _DEFAULT_C) for name in ("kappa", *self.dependence)]
        return blocks, {"term": self.design.parameter_names}

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        return f"Centered {super().title}"

    @property
    def prior_lrep_bound(self) -> float:
        """A proved upper bound on the mean of LREP/N under the prior before truncation; infinite if none is known."""
        is_uniform = self.prior.of(self.blocks[0]).settings() == _UNIFORM_PRIOR_SETTINGS
        return (2 * math.log(2) if is_uniform else math.inf) + self.prior.lrep_bound(self.blocks[1:])

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        network = self.design.network
        graph = network.to_graph(network.ties)
        graph.graph.update(unobserved=network.to_node_pairs(self.design.space.unobserved))
        return {"graph": graph, "dependence": self.dependence}

    def theta(self, parameters: Mapping[str, Any]) -> Any:
        """Return the natural coefficients for values of the blocks: arrays with any leading axes, or tensors."""
        array_module = _get_array_module(parameters["kappa"])
        return array_module.stack(self._compute_natural_terms(parameters["kappa"], parameters), axis=-1)

    def distribution(self, parameters: Mapping[str, Any]) -> CenteredERGM:
        """Return the distribution at one value of the blocks."""
        return self._family.with_parameters(**{block.name: parameters[block.name] for block in self.blocks})

    def prior_draws(self, draws: int = 1000, random_seed: Seed = None) -> dict[str, Array]:
        """Draw each block from its prior, with the draw as the first axis."""
        values = super().prior_draws(4 * draws + 100, random_seed)
        if len(retained_indices := np.flatnonzero(self._is_on_branch(values))) == 0:
            raise InputError(
                "No prior draw of kappa is in the data's phase (sparse or dense). Widen the prior of kappa."
            )
        return {name: value[np.resize(retained_indices, draws)] for name, value in values.items()}

    def simulated(self, parameters: Mapping[str, Any], random_seed: Seed = None) -> Self:
        """Return this model with a network simulated at one value of the blocks. The truncation is unchanged."""
        simulated_model = super().simulated(parameters, random_seed)
        simulated_model._is_sparse = self._is_sparse
        return simulated_model

    def evidence(self, idata: xr.DataTree, accuracy: float = 0.1, random_seed: Seed = None) -> Quantity:
        """Return the log marginal likelihood, with its Monte Carlo standard error."""
        unnormalised_evidence = super().evidence(idata, accuracy, random_seed)
        retained_mass = self._is_on_branch(super().prior_draws(20_000, random_seed)).mean()
        standard_error = math.hypot(
            unnormalised_evidence.standard_error or 0, math.sqrt((1 - retained_mass) / retained_mass / 20_000)
        )
        return replace(
            unnormalised_evidence,
            value=unnormalised_evidence.value - math.log(retained_mass),
            standard_error=standard_error,
        )

    @cached_property
    def _family(self) -> CenteredERGM:
        return CenteredERGM(0.5, self.arguments()["graph"], **dict.fromkeys(self.dependence, 0.0))

    @cached_property
    def _parameters(self) -> ModelParameters:
        parameters = create_model_parameters(self, self.theta)
        if not 0 < parameters.compute_variables(parameters.mean[None] - 30)["kappa"][0] + 1e-300 < 1:
            raise InputError(
                "The prior of kappa must lie between 0 and 1, such as PyMCPrior('Beta', alpha=1, beta=3)."
            )
        return _TruncatedParameters(parameters, self._is_on_branch)

    def _compute_natural_terms(self, kappa: Any, parameters: Mapping[str, Any]) -> list[Any]:
        array_module = _get_array_module(kappa)
        dependence = {name: parameters[name] for name in self.dependence}
        kappa = array_module.clip(kappa, 1e-300, 1 - 1e-16)
        return compute_natural_coefficients(
            array_module.log(kappa) - array_module.log1p(-kappa), kappa, dependence, self.design.space.n
        )

    def _is_on_branch(self, parameters: Mapping[str, Any]) -> Any:
        """Return whether no more extreme kappa, on the data's side of 1/2, gives the same distribution."""
        values = {block.name: parameters[block.name][..., None] for block in self.blocks}
        kappa, sign = values["kappa"], 1 if self._is_sparse else -1
        outer_kappas = kappa * _KAPPA_FRACTIONS if self._is_sparse else 1 - (1 - kappa) * _KAPPA_FRACTIONS
        return (
            sign
            * (
                self._compute_natural_terms(kappa, values)[0]
                - self._compute_natural_terms(outer_kappas, values)[0]
            )
            >= 0
        ).all(axis=-1)

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        import pymc as pm

        pm.Potential("one_kappa", pm.math.switch(self._is_on_branch(variables), 0, -np.inf))
        self.likelihood("network", pm.Deterministic("theta", self.theta(variables), dims="term"))

    def _fit(self, settings: Any, *arguments: Any, **options: Any) -> xr.DataTree:
        idata = super()._fit(settings, *arguments, **options)
        posterior = idata["posterior"].to_dataset()
        theta = self.theta({block.name: posterior[block.name].values for block in self.blocks})
        idata["posterior"] = posterior.assign(theta=(("chain", "draw", "term"), theta)).assign_coords(
            self.coords
        )
        return idata


class _TruncatedParameters(ModelParameters):
    """A prior truncated to the values at which ``is_allowed`` is true. It is not renormalised."""

    def __init__(self, untruncated_parameters: ModelParameters, is_allowed: Any) -> None:
        self.untruncated_parameters, self.is_allowed = untruncated_parameters, is_allowed
        self.mean, self.precision = untruncated_parameters.mean, untruncated_parameters.precision
        self.to_theta, self.dims, self.coords = (
            untruncated_parameters.to_theta,
            untruncated_parameters.dims,
            untruncated_parameters.coords,
        )

    def compute_variables(self, positions: Array) -> dict[str, Array]:
        return self.untruncated_parameters.compute_variables(positions)

    def compute_log_prior(self, positions: Array) -> Array:
        return np.where(
            self.is_allowed(self.compute_variables(positions)),
            self.untruncated_parameters.compute_log_prior(positions),
            -np.inf,
        )

    def compute_derivatives(self, position: Array) -> Any:
        return self.untruncated_parameters.compute_derivatives(position)


def _get_array_module(value: Any) -> Any:
    if not hasattr(value, "owner"):
        return np
    import pytensor.tensor as pt

    return pt
