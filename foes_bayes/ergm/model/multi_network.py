"""The model of several networks, with shared or partially pooled coefficients."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...algorithms.adaptive_log_z.adaptive_estimator import DEFAULT_BUDGET, RELAXED_TARGET_ERROR
from ...bayes.model import FitSettings, Model
from ...bayes.precision import use_float64
from ...bayes.predictive import add_groups
from ...bayes.priors.base import validate_positive
from ...bayes.priors.block import Block
from ...bayes.priors.generic import NormalPrior, PyMCPrior
from ...bayes.results import check_draw_count, create_draws_dataset, create_scalar_table, has_labels
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError, check_options, create_unknown_name_error, format_items
from ...core.parallel import Seed
from ..distributions.ergm import ERGM
from ..distributions.multi_network import NetworkCollection
from ..likelihood.normaliser import build_graph_likelihood
from ..likelihood.predictive_draws import redraw_graph
from .data_identity import has_statistics, iterate_design_arrays
from .default_priors import add_default_prior, get_half_normal_scale
from .ergm import ERGMModel
from .hierarchy import Hierarchy
from .multi_network_fit import create_network_likelihoods, list_common_problems, sample_shared_posterior
from .network_table import build_covariate_matrix
from .parameters import create_model_parameters

MAX_NETWORKS, MAX_TERMS = 1000, 20
_DEFAULT_C = 10.0
_MAX_JOINT_NETWORKS = 6


class MultiERGMModel(Model):
    """One exponential random graph formula on several networks, which may differ in size.

    Network g has the coefficients ``network_theta[g] = theta + covariates[g] @ effects + noise[g]``, where the
    noise is Normal with standard deviations ``sigma``. They are then adjusted for the network's size.

    Parameters
    ----------
    formula
        As for `ERGMModel`, with every decay fixed.
    graphs
        A list of networkx graphs, or a dict from names to graphs.
    prior
        The prior of ``theta`` and ``effects``, by default ``StablePrior(c=10)``; or a dict by block. Unless such
        a dict names it, ``sigma`` is half-Normal, with a scale of 1 on the log odds of a tie.
    varying
        The coefficients that differ between networks: True for all, False for none, or a list of names.
    correlated
        Estimate the ``correlation`` of the varying coefficients too, under an LKJ(2) prior.
    network_covariates
        A DataFrame indexed by the networks' names, or by their positions in a list. Columns are centred, so
        ``theta`` describes the average network. Text becomes indicators of all levels but the first.
    moderated
        The coefficients on which those covariates act. By default, all.
    size_adjustment
        "stable" divides the coefficient of an unstable term, such as ``triangle``, by its range per dyad, as
        Proposition 3.1 requires. "degree" subtracts log n from ``edges`` and adds it to ``mutual``, so that mean
        degree and not density carries over between sizes. "both" does both, and "none" neither. Coefficients
        refer to a network of the geometric mean size.
    unscaled
        Coefficients that the "stable" adjustment leaves as they are.
    **options
        ``bipartite``, ``level_order``, ``offsets`` and the degree caps, as for `ERGM`. Each graph keeps
        its own ``edgecov`` matrices, ``unobserved`` and ``structural_zeros`` in ``graph.graph``.

    Notes
    -----
    `fit` takes ``accuracy``, ``budget`` and ``method`` as `ERGMModel` does. The budget is for each network.
    """

    kind = "multi_ergm"

    def __init__(
        self,
        formula: str,
        graphs: Any,
        prior: Any = None,
        *,
        varying: bool | Sequence[str] = True,
        correlated: bool = False,
        network_covariates: Any = None,
        moderated: bool | Sequence[str] = True,
        size_adjustment: str = "stable",
        unscaled: Sequence[str] = (),
        **options: Any,
    ) -> None:
        if isinstance(graphs, Mapping | Sequence) and len(graphs) > MAX_NETWORKS:
            raise LimitError(
                f"The limit is {MAX_NETWORKS:,} networks. Fit a random sample of them, or fit in groups."
            )
        self.networks = networks = NetworkCollection(formula, graphs, size_adjustment, options, unscaled)
        self.names, self.designs, self.size_scaled = networks.names, networks.designs, networks.size_scaled
        terms = networks.terms
        if len(terms) > MAX_TERMS and not self.designs[0].dyad_independent:
            raise LimitError(
                f"The limit is {MAX_TERMS} coefficients for each network. Merge levels of an attribute."
            )
        self._varying_indices = _resolve_term_indices("varying", varying, terms)
        self._moderated_indices = _resolve_term_indices("moderated", moderated, terms)
        self._covariates = build_covariate_matrix(network_covariates, self.names)
        if network_covariates is None and moderated is not True:
            raise InputError(
                "moderated names the coefficients on which network_covariates act, but none are given."
            )
        if not isinstance(correlated, bool) or (correlated and len(self._varying_indices) < 2):
            raise InputError(
                "correlated must be true or false, and true needs at least two varying coefficients."
            )
        self._settings = {"correlated": correlated, "size_adjustment": size_adjustment}
        self._cached_network_models: tuple[Array, list[ERGMModel]] | None = None

        unit_scale, sensitivity, basis = networks.compute_prior_scales()
        blocks = [Block("theta", ("term",), unit_scale, sensitivity, _DEFAULT_C, basis)]
        coords: dict[str, Any] = {"term": terms, "network": self.names}
        coefficient_sensitivity = sensitivity if basis is None else sensitivity @ abs(np.linalg.inv(basis))
        if self._covariates.size and self._moderated_indices:
            centred_covariates = self._covariates - self._covariates.mean()
            term_indices = self._moderated_indices
            scales = (
                np.outer(1 / centred_covariates.std(ddof=0), unit_scale[term_indices]),
                np.outer(abs(centred_covariates).max(), coefficient_sensitivity[term_indices]),
            )
            blocks.append(Block("effects", ("covariate", "moderated_term"), *scales, _DEFAULT_C))
            coords |= {
                "covariate": list(centred_covariates.columns),
                "moderated_term": [terms[i] for i in term_indices],
            }
        if term_indices := self._varying_indices:
            weights = (
                math.sqrt(2 / math.pi) * coefficient_sensitivity[term_indices]
            )  # the mean size of a standard Normal
            blocks.append(Block("sigma", ("varying_term",), unit_scale[term_indices], weights, 1.0))
            coords |= {
                dim: [terms[i] for i in term_indices]
                for dim in ["varying_term"] + ["other_varying_term"] * correlated
            }
            prior = add_default_prior(prior, "sigma", PyMCPrior("HalfNormal", sigma=unit_scale[term_indices]))
        super().__init__(prior, blocks, coords)

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        node_counts = sorted(
            {min(design.space.n for design in self.designs), max(design.space.n for design in self.designs)}
        )
        pooling = "partially pooled" if self._varying_indices else "shared"
        adjusted_mask = (self.networks.shifts != 0).any(axis=0) | ~np.isclose(self.networks.factors, 1).all(
            axis=0
        )
        adjustment_note = (
            f"; {', '.join(np.array(self.networks.terms)[adjusted_mask])} adjusted for size"
            if adjusted_mask.any()
            else ""
        )
        size_description = f"{len(self.names)} networks of {' to '.join(map(str, node_counts))} nodes"
        return f"ERGM {self.designs[0].formula} on {size_description}, with {pooling} coefficients{adjustment_note}"

    @property
    def observed(self) -> Array:
        """One row for each network, with a value per dyad; NaN where unobserved, and past the network's size."""
        rows = [ERGMModel.of(design).observed[0] for design in self.designs]
        max_dyad_count = max(map(len, rows))
        return np.array([np.pad(row, (0, max_dyad_count - len(row)), constant_values=np.nan) for row in rows])

    @property
    def prior_lrep_bound(self) -> float:
        """A proved upper bound on the prior mean of any one network's LREP/N; infinite where none is known."""
        bound = self.prior.lrep_bound([block for block in self.blocks if block.name != "sigma"])
        if self._varying_indices:
            bound += (
                math.sqrt(2 / math.pi)
                * (self.blocks[-1].sensitivity * get_half_normal_scale(self.prior, self.blocks[-1])).sum()
            )
        return bound + abs(self.networks.shifts).sum(axis=1).max()

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        per_network_keys = ("graph", "unobserved", "structural_zeros", "covariates")
        arguments = {
            name: value
            for name, value in self.designs[0].get_arguments().items()
            if name not in per_network_keys
        }
        arguments["graphs"] = dict(zip(self.names, self.networks.to_graphs(), strict=True))
        arguments["varying"] = self.coords.get("varying_term", False)
        if "covariate" in self.coords:
            arguments |= {"network_covariates": self._covariates, "moderated": self.coords["moderated_term"]}
        if self.networks.unscaled:
            arguments["unscaled"] = self.networks.unscaled
        return arguments | self._settings

    def _get_data_arrays(self) -> Iterable[Array]:
        for design in self.designs:
            yield from iterate_design_arrays(design)
        yield self._covariates.to_numpy(dtype=np.float64)

    def _matches_observed_data(self, observed_data: xr.Dataset) -> bool:
        if "statistics" in observed_data:  # of fit
            rows = observed_data["statistics"].values
            return len(rows) == len(self.designs) and all(
                map(has_statistics, rows, self.designs, strict=True)
            )
        return all(
            has_statistics(observed_data[name].values, design)
            for index, design in enumerate(self.designs)
            if (name := f"network_{index}") in observed_data
        )

    def _count_stored_values(self, options: Mapping[str, Any]) -> int:
        return super()._count_stored_values(options) + self.networks.factors.size

    def posterior(self, idata: xr.DataTree) -> xr.Dataset:
        """Return the draws of the blocks and of ``network_theta``, after checking that they are this model's."""
        blocks, all_variables = super().posterior(idata), idata["posterior"].to_dataset()
        if "network_theta" not in all_variables or not has_labels(all_variables["network"], self.names):
            raise InputError("These draws are not this model's: their networks differ.")
        return blocks.assign(
            {name: all_variables[name] for name in ("network_theta", "correlation") if name in all_variables}
        )

    def thetas(self, parameters: Any) -> Array:
        """Return each network's own coefficients, size adjustment included, as (..., network, term).

        ``parameters`` is the result of `fit`, its posterior, or a dict such as `prior_draws` returns.
        """
        if isinstance(parameters, xr.DataTree) and "posterior" in parameters.children:
            parameters = self.posterior(parameters)
        return np.asarray(parameters["network_theta"]) * self.networks.factors + self.networks.shifts

    def distribution(self, parameters: Mapping[str, Any], network: Any = None) -> ERGM:
        """Return one network's distribution at one draw. By default, the largest network's."""
        network_index = (
            int(np.argmax([design.space.n for design in self.designs]))
            if network is None
            else self._get_network_index(network)
        )
        return ERGM.of(self.designs[network_index], self.thetas(parameters)[network_index])

    def prior_draws(self, draws: int = 1000, random_seed: Seed = None) -> dict[str, Array]:
        """Draw each block and ``network_theta`` from the prior, with the draw as the first axis."""
        import pymc as pm

        check_draw_count(
            f"draws={draws}", validate_integer("draws", draws), 8 * self._count_stored_values({})
        )
        with use_float64(), pm.Model(coords=self.coords, model=None) as model:
            self._hierarchy.add_network_theta({block.name: self.prior.create(block) for block in self.blocks})
        names = [
            *(block.name for block in self.blocks),
            "network_theta",
            *["correlation"] * ("correlation" in model),
        ]
        values = pm.draw(
            [model[name] for name in names],
            validate_integer("draws", draws),
            parallel.create_generator(random_seed),
        )
        return {name: value[None] if draws == 1 else value for name, value in zip(names, values, strict=True)}

    def identified(self, values: Mapping[str, Array]) -> pd.DataFrame:
        """Return the quantities that `calibrate` ranks, for values of the blocks with a leading axis of draws."""
        network_thetas = create_draws_dataset(
            {"network_theta": values["network_theta"][None]},
            {"network_theta": ("network", "term")},
            self.coords,
        )
        return create_scalar_table(network_thetas).join(super().identified(values))

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        designs_and_thetas = zip(self.designs, self.thetas(values).swapaxes(0, 1), strict=True)
        return {
            "log_weight": np.sum(
                [
                    design.compute_natural_coefficients(thetas) @ design.observed_statistics
                    for design, thetas in designs_and_thetas
                ],
                axis=0,
            )
        }

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        named_graphs = zip(self.names, self.networks.to_graphs(), strict=True)
        return {
            "graphs": {
                name: redraw_graph(graph, self.distribution(parameters, name), rng)
                for name, graph in named_graphs
            }
        }

    # Fitting

    @property
    def _hierarchy(self) -> Hierarchy:
        centred_covariates = (self._covariates - self._covariates.mean()).to_numpy()
        shape = len(self.names), len(self.networks.terms)
        return Hierarchy(
            shape,
            centred_covariates,
            self._moderated_indices,
            self._varying_indices,
            bool(self._settings["correlated"]),
        )

    def _fit(
        self,
        settings: FitSettings,
        accuracy: float | None = None,
        budget: float = DEFAULT_BUDGET,
        method: str = "auto",
        **unknown_options: Any,
    ) -> xr.DataTree:
        check_options(method, unknown_options, self._fit)
        if method not in ("auto", "simulation"):
            raise create_unknown_name_error("method", method, ("auto", "simulation"))
        accuracy = None if accuracy is None else validate_positive("accuracy", accuracy)
        budget = validate_positive("budget", budget)
        likelihoods = parallel.run_tasks(
            build_graph_likelihood,
            [(design, method == "auto") for design in self.networks.adjusted_designs],
            local=True,
        )
        # A joint estimator simulates only for its few largest errors, so many networks need one estimator
        # each.
        if (
            len(self.blocks) == 1
            and sum(not likelihood.is_exact for likelihood in likelihoods) <= _MAX_JOINT_NETWORKS
        ):
            parameters = create_model_parameters(self, _get_theta)
            idata = sample_shared_posterior(
                self.networks, likelihoods, parameters, settings, accuracy, budget
            )
        else:
            from .hierarchical_sampler import HierarchicalSampler

            def build_population() -> tuple[Any, Any]:
                return self._hierarchy.build_population(
                    {block.name: self.prior.create(block) for block in self.blocks}
                )

            network_likelihoods = create_network_likelihoods(
                self.networks, likelihoods, self.blocks[0].unit_scale, settings.rng, budget
            )
            idata = HierarchicalSampler(
                build_population, self.coords, network_likelihoods, settings.rng
            ).sample(settings, accuracy or RELAXED_TARGET_ERROR)
        statistics = (
            ("network", "statistic"),
            np.array([design.observed_statistics for design in self.designs]),
        )
        coords = {"network": self.names, "statistic": self.designs[0].names}
        idata["observed_data"] = xr.Dataset({"statistics": statistics}, coords)
        idata.attrs["problems"] = json.dumps(
            list_common_problems(self.designs) + json.loads(idata.attrs["problems"])
        )
        return idata

    # Posterior queries, per network

    def network_model(self, idata: xr.DataTree, network: Any) -> tuple[ERGMModel, xr.DataTree]:
        """Return one network as an `ERGMModel` with its own draws, for its audit, phases or tie probabilities.

        That model's prior is only a Normal distribution around the draws, which sets the region of simulation.
        """
        return self._get_network_fits(idata)[self._get_network_index(network)]

    def _get_network_fits(self, idata: xr.DataTree) -> list[tuple[ERGMModel, xr.DataTree]]:
        posterior, thetas = self.posterior(idata), self.thetas(idata)
        if self._cached_network_models is None or not np.array_equal(self._cached_network_models[0], thetas):
            means = thetas.mean(axis=(0, 1))
            stds = 2 * thetas.std(axis=(0, 1)) + 1e-3 * self.blocks[0].unit_scale
            models = [
                ERGMModel.of(design, NormalPrior(mean, std))
                for design, mean, std in zip(self.designs, means, stds, strict=True)
            ]
            self._cached_network_models = thetas, models
        network_thetas = posterior["network_theta"].copy(data=thetas).rename("theta")
        return [
            (
                model,
                xr.DataTree.from_dict(
                    {"posterior": network_thetas.isel(network=network_index, drop=True).to_dataset()}
                ),
            )
            for network_index, model in enumerate(self._cached_network_models[1])
        ]

    def _map_networks(
        self, method: Any, idata: xr.DataTree, label: str, random_seed: Seed, **options: Any
    ) -> list[Any]:
        # A shared seed would correlate the networks.
        tasks = zip(
            self._get_network_fits(idata),
            parallel.spawn_generators(random_seed, len(self.names)),
            strict=True,
        )
        return parallel.run_tasks(
            lambda network_fit, rng: method(*network_fit, random_seed=rng, **options),
            tasks,
            label,
            local=True,
        )

    def predict(self, idata: xr.DataTree, draws: int = 100, random_seed: Seed = None) -> dict[Any, list[Any]]:
        """Return ``draws`` posterior predictive networkx graphs for each network, by its name."""
        graph_bytes = sum(model._graph_bytes for model, _ in self._get_network_fits(idata))
        check_draw_count(f"draws={draws}", validate_integer("draws", draws), graph_bytes)
        graphs = self._map_networks(ERGMModel.predict, idata, "Predicting", random_seed, draws=draws)
        return dict(zip(self.names, graphs, strict=True))

    def compute_log_likelihood(self, idata: xr.DataTree, random_seed: Seed = 0) -> xr.DataTree:
        """Return a copy of ``idata`` with each network's log probability at each draw of its coefficients."""
        network_results = self._map_networks(
            ERGMModel.compute_log_likelihood, idata, "Normalising", random_seed
        )
        values = xr.concat(
            [network_result["log_likelihood"]["network"] for network_result in network_results],
            pd.Index(self.names, name="network"),
        )
        group = xr.Dataset({"networks": values.transpose("chain", "draw", "network")})
        return add_groups(idata, log_likelihood=group)

    def score(self, idata: xr.DataTree, graphs: Any, random_seed: Seed = 0) -> pd.Series:
        """Return the log posterior predictive probability of other ties on the same nodes, by network."""
        named_graphs = dict(
            graphs.items() if isinstance(graphs, Mapping) else zip(self.names, graphs, strict=True)
        )
        network_fits = self._get_network_fits(idata)
        scores = {}
        for name, graph in named_graphs.items():
            model, network_idata = network_fits[self._get_network_index(name)]
            scores[name] = model.score(network_idata, graph, random_seed)
        return pd.Series(scores, name="log_probability")

    @cached_property
    def _pymc_network_models(self) -> list[ERGMModel]:
        return [
            model
            for model, _ in self._get_network_fits(
                self._fit(FitSettings(250, None, 2, np.random.default_rng(0)))
            )
        ]

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        thetas = self._hierarchy.add_network_theta(variables) * self.networks.factors + self.networks.shifts
        for network_index, model in enumerate(self._pymc_network_models):
            model.likelihood(f"network_{network_index}", thetas[network_index])

    def refine(self, idata: xr.DataTree) -> bool:
        """Return whether draws made with `pymc_model` were covered. If not, the pools are improved: sample again."""
        thetas = self.thetas(idata)
        coverages = [
            model.refine(thetas[:, :, network_index])
            for network_index, model in enumerate(self._pymc_network_models)
        ]
        return all(coverages)

    def _get_network_index(self, network: Any) -> int:
        names = list(map(str, self.names))
        if str(network) not in names:
            raise create_unknown_name_error("network", network, names)
        return names.index(str(network))


def _get_theta(parameters: Mapping[str, Any]) -> Any:
    return parameters["theta"]


def _resolve_term_indices(argument_name: str, selection: Any, terms: list[str]) -> list[int]:
    if isinstance(selection, bool):
        return list(range(len(terms) * selection))
    if not isinstance(selection, Sequence):
        raise InputError(
            f"{argument_name} must be true, false or a list of coefficients, among {format_items(terms)}."
        )
    names = [selection] if isinstance(selection, str) else selection
    for name in names:
        if name not in terms:
            raise create_unknown_name_error("coefficient", name, terms)
    return [index for index, term in enumerate(terms) if term in names]
