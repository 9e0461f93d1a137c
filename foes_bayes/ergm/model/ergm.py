"""The Bayesian exponential random graph model."""

import json
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...algorithms.adaptive_log_z.adaptive_estimator import (
    DEFAULT_BUDGET,
    AdaptiveLikelihoodEstimator,
    Coverage,
)
from ...bayes.model import FitSettings, Model
from ...bayes.predictive import add_groups, compute_log_mean
from ...bayes.priors.base import validate_positive
from ...bayes.priors.block import Block
from ...bayes.results import check_draw_count
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError, check_options, create_unknown_name_error
from ...core.parallel import Seed
from ...core.progress import enable_progress
from ...core.quantity import Quantity
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from ..distributions.statistic_ranges import compute_prior_scales
from ..likelihood.identification import find_identification_problems
from ..likelihood.normaliser import build_graph_likelihood, draw_graphs
from ..likelihood.predictive_draws import (
    StatisticsSampler,
    build_phase_table,
    draw_statistics,
    estimate_tie_probabilities,
    redraw_graph,
)
from .adaptive_posterior import sample_posterior
from .data_identity import has_statistics, iterate_design_arrays
from .estimator_cache import EstimatorCache, copy_estimator
from .parameters import ModelParameters, create_model_parameters

MAX_SIMULATED_PARAMETERS = 60
_DEFAULT_C = 10.0


class ERGMModel(Model):
    """An exponential random graph model of one network, whose normaliser accounts for all its phases.

    Dyad-independent formulas and graphs of up to 7 nodes use their exact likelihood. For the others, `fit`
    estimates log Z by pooled simulation, until its error in the posterior is within ``accuracy``.

    Parameters
    ----------
    formula
        Terms in the syntax of R's ergm, such as ``"edges + gwesp(0.25, fixed=TRUE)"``.
    graph
        A networkx graph.
    prior
        The prior of ``theta``; by default ``StablePrior(c=10)``. For an estimated decay it is truncated at 0.
    **options
        As for `ERGM`: ``bipartite``, ``covariates``, ``level_order``, ``offsets``, ``structural_zeros``,
        ``unobserved``, ``nonrespondents``, ``max_degree``, ``max_out_degree`` and ``max_in_degree``.

    Notes
    -----
    `fit` takes these further options.

    accuracy
        The error that simulation may cause in a posterior mean, in posterior standard deviations. By default
        0.02, or up to 0.05 where simulation is slow. The achieved error is in ``attrs["simulation_error"]``.
    budget
        The maximum number of dyad updates; 4e9 by default, which is several minutes. Past it,
        `AccuracyError` is raised, with the draws so far as its ``partial``.
    sampler
        "resampling" (adaptive importance resampling, which handles phase boundaries and which needs no ``tune``),
        "nuts", or "auto", which uses NUTS only if importance sampling is inefficient.
    method
        "simulation" simulates even a graph that could be enumerated.
    """

    kind = "ergm"

    def __init__(self, formula: str, graph: Any, prior: Any = None, **options: Any) -> None:
        self._initialise(Design(formula, graph, **options), prior)

    @classmethod
    def of(cls, design: Design, prior: Any = None) -> Self:
        """Return the model of a design that is already built."""
        model = cls.__new__(cls)
        model._initialise(design, prior)
        return model

    def _initialise(self, design: Design, prior: Any) -> None:
        self.design, parameter_count = design, len(design.parameter_names)
        if parameter_count == 0:
            raise InputError("Every term is an offset, so there is nothing to estimate.")
        if len(design.space.unobserved) == design.space.n_dyads:
            raise InputError("Every dyad is unobserved, so there is nothing to fit.")
        if parameter_count > MAX_SIMULATED_PARAMETERS and not design.dyad_independent:
            raise LimitError(
                f"A model with dependent ties can have {MAX_SIMULATED_PARAMETERS} parameters, and this one has "
                f"{parameter_count}. Merge levels of an attribute, or use fb.mple."
            )
        self._estimators = EstimatorCache(design)
        super().__init__(prior, *self._build_blocks())

    def _build_blocks(self) -> tuple[list[Block], dict[str, Any]]:
        unit_scale, sensitivity, basis = compute_prior_scales(self.design)
        block = Block("theta", ("term",), unit_scale, sensitivity, _DEFAULT_C, basis)
        return [block], {"term": self.design.parameter_names}

    def theta(self, parameters: Mapping[str, Any]) -> Any:
        """Return the formula's parameters for values of the blocks: arrays with any leading axes, or tensors."""
        return parameters["theta"]

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        space, tie_count = self.design.space, len(self.design.network.ties)
        kind = "bipartite " if space.modes is not None else "directed " if space.directed else ""
        unobserved_note = f", {len(space.unobserved):,} dyads unobserved" if len(space.unobserved) else ""
        return (
            f"ERGM {self.design.formula} on a {kind}network "
            f"of {space.n:,} nodes and {tie_count:,} ties{unobserved_note}"
        )

    @property
    def observed(self) -> Array:
        """The network as one row with a value per dyad, NaN where unobserved."""
        space = self.design.space
        keys = space.compute_keys(space.get_dyads())
        row = np.isin(keys, space.compute_keys(self.design.network.ties)).astype(np.float64)
        return np.where(np.isin(keys, space.compute_keys(space.unobserved)), np.nan, row)[None]

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        return self.design.get_arguments()

    def _get_data_arrays(self) -> Iterable[Array]:
        return iterate_design_arrays(self.design)

    def _matches_observed_data(self, observed_data: xr.Dataset) -> bool:
        if observed_data.keys().isdisjoint({"statistics", "network"}):  # of fit and of pm.sample
            return True
        return any(has_statistics(variable.values, self.design) for variable in observed_data.values())

    @property
    def _graph_bytes(self) -> int:
        """The approximate size of one simulated networkx graph."""
        return 2000 + 200 * self.design.space.n + 150 * len(self.design.network.ties)

    def distribution(self, parameters: Mapping[str, Any]) -> ERGM:
        """Return the distribution at one value of the blocks."""
        return ERGM.of(self.design, self.theta(parameters))

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        graph = self.arguments()["graph"]
        return {"graph": redraw_graph(graph, ERGM.of(self.design, self.theta(parameters)), rng)}

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        return {
            "log_weight": self.design.compute_natural_coefficients(self.theta(values))
            @ self.design.observed_statistics
        }

    def prior_draws(self, draws: int = 1000, random_seed: Seed = None) -> dict[str, Array]:
        """Draw each block from its prior, with the draw as the first axis."""
        rng = parallel.create_generator(random_seed)
        values = super().prior_draws(draws, rng)
        for _ in range(200 * len(self.design.curved_terms)):
            if not (negative_mask := self._has_negative_decay(values)).any():
                break
            for name, replacement_values in super().prior_draws(int(negative_mask.sum()), rng).items():
                values[name][negative_mask] = replacement_values
        if self._has_negative_decay(values).any():
            raise InputError("The prior probability of a decay of at least 0 is negligible.")
        return values

    def _has_negative_decay(self, values: Mapping[str, Array]) -> Array:
        return (
            self.theta(values)[:, [curve.parameter_index + 1 for curve in self.design.curved_terms]] < 0
        ).any(axis=1)

    @cached_property
    def _parameters(self) -> ModelParameters:
        return create_model_parameters(self, self.theta)

    def _fit(
        self,
        settings: FitSettings,
        accuracy: float | None = None,
        budget: float = DEFAULT_BUDGET,
        sampler: str = "auto",
        method: str = "auto",
        **unknown_options: Any,
    ) -> xr.DataTree:
        check_options(method, unknown_options, self._fit)
        if method not in ("auto", "simulation"):
            raise create_unknown_name_error("method", method, ("auto", "simulation"))
        likelihood = build_graph_likelihood(self.design, enumerate_small=method == "auto")
        estimator = AdaptiveLikelihoodEstimator(likelihood, self._parameters, settings.rng, accuracy, budget)
        idata = sample_posterior(estimator, self._parameters, settings, sampler)
        self._estimators.latest_estimator = estimator
        idata["observed_data"] = self._build_statistics_group(self.design.observed_statistics)
        idata.attrs["problems"] = json.dumps(
            find_identification_problems(self.design) + json.loads(idata.attrs["problems"])
        )
        return idata

    def _build_statistics_group(self, statistics: Array, *dims: str) -> xr.Dataset:
        return xr.Dataset(
            {"statistics": ((*dims, "statistic"), statistics)}, {"statistic": self.design.names}
        )

    # The likelihood in PyMC

    @cached_property
    def _pymc_estimator(self) -> AdaptiveLikelihoodEstimator:
        """The pool behind `likelihood`. Its seed is fixed, so that a PyMC model is the same in every session."""
        estimator = AdaptiveLikelihoodEstimator(
            build_graph_likelihood(self.design), self._parameters, np.random.default_rng(0)
        )
        estimator.fit_likelihood()
        estimator.extend_coverage()
        estimator.refine_log_z_offset(0.3)
        return estimator

    def likelihood(self, name: str, theta: Any) -> Any:
        """Add the network's likelihood to the current PyMC model, at the user-defined coefficients ``theta``.

        The first call simulates around this model's own posterior. Draws that fall outside that region raise a
        warning and have ``<name>_support`` below 4; `refine` checks for them and extends the pool.

        Parameters
        ----------
        name
            The name of the observed variable, whose value is the network's statistics.
        theta
            A PyTensor vector with one entry for each of ``design.parameter_names``.
        """
        import pytensor.tensor as pt

        from .adaptive_distribution import MonitoredLikelihood, add_observed_statistics

        theta, names = pt.as_tensor(theta), self.design.parameter_names
        if theta.ndim != 1 or theta.type.shape[0] not in (None, len(names)):
            raise InputError(
                f"theta must be a vector of {len(names)} coefficients, not of shape {theta.type.shape}."
            )
        likelihood = self._pymc_estimator.likelihood
        return add_observed_statistics(
            name, theta, MonitoredLikelihood(likelihood, StatisticsSampler(self.design, likelihood))
        )

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        self.likelihood("network", self.theta(variables))

    def refine(self, draws: Any, var_name: str = "theta") -> Coverage:
        """Check that draws made with `likelihood` or `pymc_model` were covered, and simulate there if not.

        Parameters
        ----------
        draws
            The result of ``pm.sample``, or an array of coefficients with the term on its last axis.
        var_name
            The variable of the posterior that holds the coefficients.

        Returns
        -------
        Coverage
            True if the draws are valid. If false, the pool has been improved in place: sample again.
        """
        if isinstance(draws, xr.DataTree):
            if "posterior" not in draws.children:
                raise InputError("Expected the result of pm.sample: a DataTree with a posterior group.")
            self._check_same_data(draws)
            variables = draws["posterior"].data_vars
            if var_name not in variables and not {block.name for block in self.blocks} <= set(variables):
                raise create_unknown_name_error("variable", var_name, variables)
            draws = variables[var_name].values if var_name in variables else self._get_thetas(draws)
        thetas, parameter_count = np.asarray(draws, dtype=np.float64), len(self.design.parameter_names)
        if thetas.ndim < 2 or thetas.shape[-1] != parameter_count or not np.isfinite(thetas).all():
            raise InputError(
                f"Expected many finite draws of {parameter_count} coefficients, not the shape {thetas.shape}."
            )
        return self._pymc_estimator.refine_at_draws(thetas.reshape(-1, parameter_count))

    # Posterior queries

    def _get_thetas(self, idata: xr.DataTree, draws: int | None = None, rng: Any = None) -> Array:
        """Return the parameters of all posterior draws, or of a number of them chosen at random."""
        thetas = self.theta({str(name): values.values for name, values in self.posterior(idata).items()})
        thetas = thetas.reshape(-1, thetas.shape[-1])
        if draws is None:
            return thetas
        check_draw_count(f"draws={draws}", validate_integer("draws", draws), 8 * len(self.design.names))
        return thetas[rng.choice(len(thetas), draws, replace=draws > len(thetas))]

    def _get_estimator(self, thetas: Array, requires_simulation: bool = False) -> AdaptiveLikelihoodEstimator:
        return self._estimators.get_estimator(self._parameters, thetas, requires_simulation)

    def predict(
        self,
        idata: xr.DataTree,
        draws: int = 100,
        random_seed: Seed = None,
        *,
        cores: int | None = None,
        client: Any = None,
        progressbar: bool = False,
    ) -> list[Any]:
        """Return posterior predictive networks as networkx graphs, one for each of some posterior draws."""
        check_draw_count(f"draws={draws}", validate_integer("draws", draws), self._graph_bytes)
        rng = parallel.create_generator(random_seed)
        with parallel.workers(cores, client), enable_progress(progressbar):
            thetas = self._get_thetas(idata, draws, rng)
            graphs = draw_graphs(
                self._get_estimator(self._get_thetas(idata), True).likelihood.terms[0][1], thetas, rng
            )
        return [self.design.network.to_graph(ties) for ties in graphs]

    def predict_statistics(
        self, idata: xr.DataTree, draws: int = 200, random_seed: Seed = None
    ) -> pd.DataFrame:
        """Return the model's statistics on posterior predictive networks, one row for each."""
        rng = parallel.create_generator(random_seed)
        thetas = self._get_thetas(idata, draws, rng)
        normaliser = self._get_estimator(self._get_thetas(idata), True).likelihood.terms[0][1]
        return pd.DataFrame(draw_statistics(self.design, normaliser, thetas, rng), columns=self.design.names)

    def prior_predictive(self, draws: int = 100, random_seed: Seed = None) -> xr.DataTree:
        """Return draws of the prior, and the statistics of a network simulated at each."""
        observed_data = self._build_statistics_group(self.design.observed_statistics)
        return self._sample_prior_predictive(
            draws, random_seed, self._simulate_prior_statistics, observed_data
        )

    def _simulate_prior_statistics(self, prior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
        thetas = self.theta({str(name): values.values[0] for name, values in prior.items()})
        statistics = draw_statistics(self.design, None, thetas, rng)
        group = self._build_statistics_group(statistics[None], "chain", "draw")
        return group.assign_coords(chain=[0], draw=prior["draw"])

    def tie_probabilities(
        self, idata: xr.DataTree, draws: int = 1000, random_seed: Seed = None
    ) -> pd.DataFrame:
        """Return each unobserved dyad's posterior probability of a tie, with its Monte Carlo standard error."""
        if len(dyads := self.design.space.unobserved) == 0:
            raise InputError("No dyad is unobserved. Name them with the option unobserved or nonrespondents.")
        rng = parallel.create_generator(random_seed)
        thetas = self._get_thetas(idata, draws, rng)
        normaliser = self._get_estimator(self._get_thetas(idata), True).likelihood.terms[-1][1]
        table = pd.DataFrame(list(self.design.network.to_node_pairs(dyads)), columns=["source", "target"])
        table["probability"], table["standard_error"] = estimate_tie_probabilities(
            self.design, normaliser, thetas, rng
        )
        return table

    def phases(self, idata: xr.DataTree) -> pd.DataFrame:
        """Return each phase's posterior predictive probability and its typical statistics, largest first."""
        thetas = self._get_thetas(idata)
        return build_phase_table(
            self.design, self._get_estimator(thetas, True).likelihood.terms[0][1], thetas
        )

    def evidence(self, idata: xr.DataTree, accuracy: float = 0.1, random_seed: Seed = None) -> Quantity:
        """Return the log marginal likelihood, with its Monte Carlo standard error.

        ``accuracy`` is the standard error to aim for. It is reached unless that takes about a minute.
        """
        estimator = copy_estimator(self._get_estimator(self._get_thetas(idata)), random_seed)
        unnormalised_evidence = estimator.estimate_log_evidence(validate_positive("accuracy", accuracy))
        if not self.design.curved_terms:
            return unnormalised_evidence
        retained_mass = 1 - self._has_negative_decay(super().prior_draws(40_000, estimator.rng)).mean()
        standard_error = math.hypot(
            unnormalised_evidence.standard_error or 0, math.sqrt((1 - retained_mass) / retained_mass / 40_000)
        )
        return Quantity(
            unnormalised_evidence.value - math.log(retained_mass),
            method=unnormalised_evidence.method,
            standard_error=standard_error,
        )

    def _create_normalised_estimator(
        self, idata: xr.DataTree, random_seed: Seed
    ) -> tuple[AdaptiveLikelihoodEstimator, Array]:
        thetas = self._get_thetas(idata)
        estimator = copy_estimator(self._get_estimator(thetas), random_seed)
        estimator.refine_log_z_offset(0.1)
        return estimator, thetas

    def compute_log_likelihood(self, idata: xr.DataTree, random_seed: Seed = 0) -> xr.DataTree:
        """Return a copy of ``idata`` with the log probability of the observed dyads at each draw."""
        estimator, thetas = self._create_normalised_estimator(idata, random_seed)
        posterior = self.posterior(idata)
        log_likelihoods = estimator.likelihood.evaluate(thetas).log_likelihood.reshape(
            posterior.sizes["chain"], -1
        )
        coords = {dim: posterior[dim] for dim in ("chain", "draw")}
        return add_groups(
            idata, log_likelihood=xr.Dataset({"network": (("chain", "draw"), log_likelihoods)}, coords)
        )

    def score(self, idata: xr.DataTree, graph: Any, random_seed: Seed = 0) -> float:
        """Return the log posterior predictive probability of another, fully observed network on the same nodes."""
        design = self.design
        ties = design.network.read_ties("The graph", graph)
        if isinstance(graph, nx.Graph) and (unobserved_count := len(graph.graph.get("unobserved", ()))):
            raise InputError(
                f"score needs a fully observed graph, but graph.graph['unobserved'] lists {unobserved_count} dyads."
            )
        self.posterior(idata)  # validates idata before the early return
        if not design.space.contains_graph(ties):
            return -math.inf
        estimator, thetas = self._create_normalised_estimator(idata, random_seed)
        etas = design.compute_natural_coefficients(thetas)
        log_z = estimator.likelihood.terms[0][1].evaluate(thetas).log_z
        if (
            design.dyad_independent and len(estimator.likelihood.terms) == 1
        ):  # its normaliser omits unobserved dyads
            log_z = log_z + np.logaddexp(0, etas @ design.compute_dyad_values(design.space.unobserved).T).sum(
                axis=1
            )
        log_sum = special.logsumexp(etas @ design.compute_statistics(ties) - log_z)
        return float(compute_log_mean([log_sum], len(thetas)))
