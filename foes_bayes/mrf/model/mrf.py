"""Ising and Potts models on a graph, with parameters shared or free."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...bayes.draw_mapping import add_parallel_options, stack_draw_results
from ...bayes.model import FitSettings
from ...bayes.priors.block import Block
from ...bayes.row_model import RowModel
from ...core.arrays import Array
from ...core.errors import InputError, create_unknown_name_error, format_items, warn_user
from ...core.parallel import Seed
from ...data.coding_checks import CHECKBOX_REMEDY, describe_missing_codes
from ...data.column_labels import has_default_labels
from ..distributions.edges import get_site_order, grid_edges, label_edges, parse_edges
from ..distributions.ising import Ising
from ..distributions.mrf import MRF
from ..likelihood import PottsLikelihood
from .potts import DEFAULT_C, PottsModel

MAX_STATES = 64
_SURROGATE_CHECK_DRAWS = 40
_SHARING_OPTIONS = {"fields": ("shared", "site", "none"), "couplings": ("shared", "edge")}


class MRFModel(RowModel, PottsModel):
    """Labels on the sites of a graph, such as an image or a map, that tend to agree with their neighbours'.

    With two states this is the Ising model, in spins of -1 and +1. With more it is the Potts model: a coupling
    rewards equal neighbours, and a field is a state's log weight relative to the first state.

    Parameters
    ----------
    data
        One labelling of the sites, or a stack of independent ones. Missing labels are marginalised.
    graph
        The shape of a lattice, such as ``image.shape``; or a networkx graph, a list of pairs or an adjacency
        matrix. A DataFrame's columns are matched to the nodes by name, and an array's by position.
    states
        The possible labels, in order. By default those in the data, sorted.
    fields
        "shared" by all sites, one per "site", or "none".
    couplings
        "shared" by all edges, or one per "edge".
    method
        "auto" is "exact" where the graph is narrow enough, and otherwise "simulation". "trw" and "bethe" put a
        surrogate in place of log Z, and their results are labelled approximate.
    prior
        By default `StablePrior`, or `AdaptivePrior` with one coupling per edge.

    Notes
    -----
    `fit` takes the options that `IsingModel` lists. Predictions and ``observed_data`` hold the labels in `states`,
    as new data do. A missing label is NaN, or "" among text.
    """

    kind = "mrf"
    likelihood: PottsLikelihood

    def __init__(
        self,
        data: Any,
        graph: Any,
        *,
        states: Sequence[Any] | None = None,
        fields: str = "shared",
        couplings: str = "shared",
        method: str = "auto",
        prior: Any = None,
    ) -> None:
        self._settings = {"fields": fields, "couplings": couplings, "method": method}
        for name, choices in _SHARING_OPTIONS.items():
            if self._settings[name] not in choices:
                raise create_unknown_name_error(f"choice of {name}", self._settings[name], choices)
        edges = self._read_graph(data, graph)
        cells = self._parse_cells(data)
        self.states = _infer_labels(cells) if states is None else list(np.ravel(states).tolist())
        if len(set(self.states)) != len(self.states) or not 2 <= len(self.states) <= MAX_STATES:
            raise InputError(
                f"There must be 2 to {MAX_STATES} distinct labels, not {format_items(self.states) or 'none'}. "
                "List them as states=, or group the values."
                + f" {CHECKBOX_REMEDY}"
                * (len(self.states) == 1 and bool(pd.isna(cells).any()))
            )
        if states is None and (hint := describe_missing_codes(self.states)):
            warn_user(
                f"The states are {format_items(self.states, 10)}. {hint} To confirm them, pass states=."
            )
        self._rows = self._encode_cells(cells)
        if self._rows.max() < 0 or len(edges) == 0:
            raise InputError("The model needs at least one observed label and one edge.")
        n_sites, n_states = len(self.sites), len(self.states)
        self.likelihood = PottsLikelihood(n_sites, n_states, edges, method)
        # A spin's statistic has twice the range of an indicator.
        statistic_range, self._is_ising = 2.0 if n_states == 2 else 1.0, n_states == 2
        coords: dict[str, Any] = {"site": self.sites, "state": [str(label) for label in self.states[1:]]}
        blocks = []
        if fields != "none":
            dims = ("site",) * (fields == "site") + ("state",) * (fields == "shared" or n_states > 2)
            shape, term_count = tuple(len(coords[dim]) for dim in dims), n_sites if fields == "shared" else 1
            blocks.append(
                Block(
                    "fields",
                    dims,
                    np.full(shape, 2 / statistic_range),
                    statistic_range * term_count / n_sites,
                    DEFAULT_C,
                )
            )
        is_per_edge = couplings == "edge"
        coords["edge"] = [f"{self.sites[i]} -- {self.sites[j]}" for i, j in edges] if is_per_edge else ["all"]
        scale = np.full(len(coords["edge"]), 2 / statistic_range * n_sites / len(edges))
        term_count = 1 if is_per_edge else len(edges)
        blocks.append(
            Block(
                "couplings",
                ("edge",),
                scale,
                statistic_range * term_count / n_sites,
                DEFAULT_C,
                interaction=is_per_edge,
                log_outcome_count=n_sites * math.log(n_states),
                sparse=True,
            )
        )
        super().__init__(prior, blocks, coords)

    def _read_graph(self, data: Any, graph: Any) -> Array:
        self.shape: tuple[int, ...] | None = None
        if (
            isinstance(graph, tuple | list)
            and graph
            and all(isinstance(side, int | np.integer) for side in graph)
        ):
            self.shape, edges = tuple(map(int, graph)), grid_edges(graph)
            self.sites: Sequence[Any] = range(math.prod(graph))
            return edges
        labels = data.index if isinstance(data, pd.Series) else getattr(data, "columns", None)
        if labels is not None and not (isinstance(data, pd.DataFrame) and has_default_labels(data)):
            self.sites = [str(label) for label in labels]
            return parse_edges(graph, len(self.sites), self.sites)
        self.sites = (
            [str(node) for node in get_site_order(graph)]
            if hasattr(graph, "nodes")
            else range((1, *np.shape(data))[-1])
        )
        return parse_edges(graph, len(self.sites))

    def _parse_cells(self, data: Any) -> Array:
        if isinstance(data, pd.Series | pd.DataFrame):
            frame = data.to_frame().T if isinstance(data, pd.Series) else data
            names = list(map(str, self.sites))
            missing_sites = set(names) - set(map(str, frame.columns))
            is_unlabelled = isinstance(self.sites, range) or (frame is data and has_default_labels(frame))
            if not missing_sites and (not is_unlabelled or len(names) == frame.shape[1]):
                data = frame.rename(columns=str)[names]
            elif not is_unlabelled:
                raise InputError(f"The data lack the sites {format_items(sorted(missing_sites))}.")
        cells, n_sites = np.asarray(data, dtype=object if isinstance(data, list) else None), len(self.sites)
        if cells.size == 0 or not ({cells.shape, cells.shape[1:]} & {(n_sites,), self.shape}):
            raise InputError(
                f"The data must have shape {self.shape or (n_sites,)}, or be a stack of those, not {cells.shape}."
            )
        return cells.reshape(-1, n_sites)

    def _encode_cells(self, cells: Array) -> Array:
        codes, distinct_labels = pd.factorize(cells.ravel())
        indices = {"": -1} | {label: index for index, label in enumerate(self.states)}
        if unknown_labels := [label for label in distinct_labels.tolist() if label not in indices]:
            hint = describe_missing_codes([*self.states, *unknown_labels])
            raise InputError(
                f"The data hold {format_items(unknown_labels)}, "
                f"but the states are {format_items(self.states, 20)}. {hint}".strip()
            )
        return np.array([*map(indices.get, distinct_labels.tolist()), -1], dtype=np.int8)[codes].reshape(
            cells.shape
        )

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        name = "Ising model" if self._is_ising else f"Potts model with {len(self.states)} states"
        missing_count = int((self._rows < 0).sum())
        data = (
            f"{len(self._rows):,} labelling{'s' * (len(self._rows) > 1)}"
            + f", {missing_count:,} missing" * (missing_count > 0)
        )
        size_description = f"{len(self.sites):,} sites and {len(self.edges):,} edges"
        return f"{name} on {size_description}: {data}; {self.likelihood.description}"

    @property
    def observed(self) -> Array:
        """The data as (rows, sites) in the distribution's coding, NaN where missing."""
        return np.where(self._rows < 0, np.nan, self._apply_coding(self._rows))

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        graph = list(self.shape) if self.shape else label_edges(self.edges, self.sites)
        return {"data": self._decode_rows(self._rows), "graph": graph, "states": self.states} | self._settings

    def _get_data_arrays(self) -> list[Array]:
        return [self._rows, self.edges]

    def _matches_observed_data(self, observed_data: xr.Dataset) -> bool:
        # `fit` stores the states' labels, which need not be numbers or be sorted.
        if "x" in observed_data and self._create_observed_data()["x"].variable.equals(
            observed_data["x"].variable
        ):
            return True
        return super()._matches_observed_data(observed_data)

    def _decode_rows(self, rows: Array) -> Any:
        cells = np.array([*self.states, None if isinstance(self.states[0], str) else np.nan])[rows]
        if not isinstance(self.sites, range):
            return pd.DataFrame(cells, columns=list(self.sites))
        return cells.tolist() if cells.dtype == object else cells

    def _simulate_data_arguments(
        self, parameters: Mapping[str, Any], rng: np.random.Generator
    ) -> dict[str, Any]:
        rows = self.likelihood.impute_rows(self._compute_eta(parameters), self._create_missing_rows(), rng)
        return {"data": self._decode_rows(np.where(self._rows < 0, -1, rows))}

    def distribution(self, parameters: Mapping[str, Any]) -> Ising | MRF:
        """Return the distribution at one value of ``fields`` and ``couplings``."""
        unary, couplings = self.likelihood.split_eta(self._compute_eta(parameters))
        if self._is_ising:
            return Ising.from_edges(unary[:, 1], self.edges, couplings / 2)
        is_shared = self._settings["couplings"] == "shared"
        return MRF.potts(self.edges, len(self.states), couplings[0] if is_shared else couplings, unary)

    @add_parallel_options
    def score(self, idata: xr.DataTree, data: Any = None, *, draws: int | None = None) -> Array:
        """Return the log posterior predictive probability of each labelling; by default, of the model's own.

        It never uses a surrogate: log Z is exact if the graph allows, and is otherwise estimated by annealing.
        By default it uses all draws, or evenly spaced ones if each is costly.
        """
        rows = self._rows if data is None else self._encode_cells(self._parse_cells(data))
        return self._score_rows(idata, rows, draws)

    @add_parallel_options
    def compute_log_likelihood(self, idata: xr.DataTree, *, draws: int | None = None) -> xr.DataTree:
        """Return a copy of the fit, at the draws that `score` would use, with each labelling's ``log_likelihood``."""
        return self._add_log_likelihood(idata, self._thin_posterior(idata, draws, self._rows))

    @add_parallel_options
    def predict(
        self, idata: xr.DataTree, given: Any = None, *, draws: int | None = None, random_seed: Seed = None
    ) -> xr.DataTree:
        """Return a copy of the fit with replicates of the data, in ``posterior_predictive``.

        With ``given``, labellings with missing labels, it imputes those instead, into ``predictions``.
        """
        rows = None if given is None else self._encode_cells(self._parse_cells(given))
        return self._add_predictions(idata, rows, draws, random_seed)

    @add_parallel_options
    def prior_predictive(self, draws: int = 100, random_seed: Seed = None) -> xr.DataTree:
        """Return draws from the prior, with replicates of the data for each."""
        return self._sample_prior_rows(draws, random_seed)

    def _build_eta(self, parameters: Mapping[str, Any], concatenate: Callable[..., Any]) -> Any:
        n_sites, n_states = self.likelihood.shape
        contrasts = np.array([[-1.0, 1.0]]) if self._is_ising else np.eye(n_states)[1:]
        fields = parameters.get("fields", np.zeros(n_states - 1)).reshape((-1, n_states - 1))
        unary = (fields[:, :, None] * contrasts).sum(axis=1) * np.ones((n_sites, 1))
        return concatenate(
            [unary.ravel(), parameters["couplings"] * np.full(len(self.edges), 1.0 + self._is_ising)]
        )

    def _compute_eta(self, parameters: Mapping[str, Any]) -> Array:
        values = {
            block.name: np.reshape(np.asarray(parameters[block.name]), block.shape) for block in self.blocks
        }
        return self._build_eta(values, np.concatenate)

    def _build_symbolic_eta(self, variables: Mapping[str, Any]) -> Any:
        import pytensor.tensor as pt

        return self._build_eta(variables, pt.concatenate)

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        import pymc as pm

        from ..._backend.kernel_ops import apply_differentiable_kernel

        self._require_tractable_likelihood()
        data = [self.likelihood.structure, *self._get_states_and_counts()]
        pm.Potential(
            "x",
            apply_differentiable_kernel(
                self.likelihood.terms, self.likelihood.split_eta(self._build_symbolic_eta(variables)), data
            ),
        )

    def _get_states_and_counts(self) -> tuple[Array, Array]:
        return self._rows, np.ones(len(self._rows))

    def _compute_data_statistics(self, values: Mapping[str, Array], draws: xr.Dataset) -> dict[str, Array]:
        likelihood, rows = self.likelihood, self._rows
        if likelihood.is_exact:
            return {
                "log_likelihood": self._map_over_etas(
                    draws, lambda eta, _: likelihood.compute_log_probabilities(eta, rows).sum()
                )[0]
            }
        totals = likelihood.compute_statistics(np.maximum(rows, 0), np.ones(len(rows)))
        return {"log_weight": self._map_over_etas(draws, lambda eta, _: eta @ totals)[0]}

    def _fit(self, settings: FitSettings, **options: Any) -> xr.DataTree:
        idata = super()._fit(settings, **options)
        idata["observed_data"] = self._create_observed_data()
        if self.method in ("trw", "bethe"):
            thinned_draws = self._thin_posterior(idata, _SURROGATE_CHECK_DRAWS, self._rows)
            if not self._map_over_etas(
                thinned_draws, lambda eta, _: self.likelihood.has_converged_messages(eta)
            ).all():
                problem = "The surrogate's messages do not converge at some draws. Use method='auto'."
                idata.attrs["problems"] = json.dumps([problem])
        return idata

    def _apply_coding(self, states: Array) -> Array:
        return 2 * states - 1 if self._is_ising else states

    @property
    def _state_labels(self) -> Array:
        """`states` as an array, of int8 where that holds them, since predictions are large."""
        labels = np.array(self.states)
        return labels.astype(np.int8) if labels.dtype.kind == "i" and np.abs(labels).max() < 128 else labels

    def _create_observed_data(self) -> xr.Dataset:
        cells = self._state_labels[self._rows]
        if (self._rows < 0).any():
            cells = np.where(self._rows < 0, "" if cells.dtype.kind == "U" else np.nan, cells)
        return xr.Dataset(
            {"x": (("row", "site"), cells)}, {"row": range(len(self._rows)), "site": self.sites}
        )

    @property
    def _bytes_per_cell(self) -> int:
        return self._state_labels.itemsize

    def _create_missing_rows(self) -> Array:
        return np.full_like(self._rows, -1)

    def _get_default_draw_count(self, rows: Array) -> int:
        return self.likelihood.estimate_max_draws(rows)

    def _compute_log_probabilities(self, draws: xr.Dataset, rows: Array) -> Array:
        return self._map_over_etas(draws, lambda eta, _: self.likelihood.compute_log_probabilities(eta, rows))

    def _sum_probabilities(self, draws: xr.Dataset, rows: Array) -> list[Array]:
        return [special.logsumexp(self._compute_log_probabilities(draws, rows), axis=(0, 1))]

    def _compute_log_likelihoods(self, draws: xr.Dataset) -> Array:
        return self._compute_log_probabilities(draws, self._rows)

    def _map_over_etas(self, draws: xr.Dataset, function: Callable[..., Any], seed: Seed = 0) -> Array:
        return stack_draw_results(
            draws, lambda draw, rng: function(self._compute_eta(draw), rng), "Simulating", seed
        )

    def _simulate_rows(self, draws: xr.Dataset, rows: Array, seed: Seed) -> Array:
        return self._state_labels[
            self._map_over_etas(draws, lambda eta, rng: self.likelihood.impute_rows(eta, rows, rng), seed)
        ]


def _infer_labels(cells: Array) -> list[Any]:
    distinct_labels = [
        label for label in pd.unique(cells.ravel()).tolist() if not pd.isna(label) and label != ""
    ]
    if len({isinstance(label, str) for label in distinct_labels}) > 1:
        raise InputError(f"The labels mix text and numbers: {format_items(distinct_labels)}.")
    return sorted(
        int(label) if isinstance(label, float) and label.is_integer() else label for label in distinct_labels
    )
