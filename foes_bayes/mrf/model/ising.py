"""The Ising model of a table of two-valued answers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...bayes.priors.block import Block
from ...bayes.table_model import TableModel
from ...core.arrays import Array
from ...core.errors import InputError, LimitError, create_unknown_name_error
from ...data.binary import Threshold
from ..distributions.edges import label_edges, parse_edges
from ..distributions.ising import Ising
from ..likelihood import PottsLikelihood
from .network_plot import plot_network
from .potts import DEFAULT_C, PottsModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_EDGES = 2**20
_METHODS = ("auto", "exact", "simulation")
_CODINGS = ("spin", "binary")


class IsingModel(TableModel, PottsModel):
    """A network of two-valued variables, fitted by its full likelihood.

    The posterior holds ``fields`` (dim ``column``) and ``couplings`` (dim ``edge``), for spins of -1 and +1.

    Parameters
    ----------
    table
        One row per observation: 0/1, -1/+1, booleans or yes/no. Missing cells are marginalised.
    graph
        The pairs that may interact: a networkx graph or a list of pairs, by column name or number, or an
        adjacency matrix. Where the columns are labelled by integers, an integer is a label.
        By default all, in the order (0, 1), (0, 2), ..., (1, 2), ...
    centered
        Use the centered autologistic form, in which a neighbour acts through its departure from
        ``tanh(field)``. A field then sets its column's level, nearly whatever the couplings.
    method
        "exact" (up to 28 columns, or a narrow graph), "simulation", or "auto", which is exact up to 24 columns.
    threshold
        Code values at or above it as +1: one number, or one for each named column.
    prior
        By default `AdaptivePrior`, which adds the learned constant ``couplings_c`` to the posterior.

    Notes
    -----
    `fit` takes ``target_accept`` (0.8) if the likelihood is exact. If it is simulated, `fit` takes ``effort`` (1),
    which multiplies the simulated chains and divides the step, and ``refinements`` (2), the times that it may
    double the effort after a failed check before it raises `AccuracyError`.
    """

    kind = "ising"
    likelihood: PottsLikelihood

    def __init__(
        self,
        table: Any,
        graph: Any = None,
        *,
        centered: bool = False,
        method: str = "auto",
        threshold: Threshold = None,
        prior: Any = None,
    ) -> None:
        self._load_table(table, threshold)
        n = self.n_sites
        if method not in _METHODS:
            raise create_unknown_name_error("method", method, _METHODS)
        if not isinstance(centered, bool):
            raise InputError(f"centered must be true or false, not {centered!r}.")
        if graph is None and n * (n - 1) // 2 > MAX_EDGES:
            raise LimitError(
                f"{n:,} columns make over {MAX_EDGES:,} pairs. Give a graph, or fit an RBMModel."
            )
        edges = (
            np.column_stack(np.triu_indices(n, 1)) if graph is None else parse_edges(graph, n, self.columns)
        )
        if len(edges) == 0:
            raise InputError(
                "An Ising model needs at least one edge. For independent columns, use BernoulliModel."
            )
        self.centered, self._is_complete = centered, graph is None
        self._requested_method, self.likelihood = method, PottsLikelihood(n, 2, edges, method)
        couplings = Block.of_spins(
            "couplings",
            ("edge",),
            (len(edges),),
            n,
            default_c=DEFAULT_C,
            interaction=True,
            log_outcome_count=n * math.log(2),
            sparse=True,
        )
        if centered:  # a coupling then enters the fields of both its ends too
            couplings = replace(couplings, sensitivity=3 * couplings.sensitivity)
        blocks = [Block.of_spins("fields", ("column",), (n,), n, default_c=DEFAULT_C), couplings]
        super().__init__(
            prior, blocks, {"edge": [f"{self.columns[i]} -- {self.columns[j]}" for i, j in edges]}
        )

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        name = "Centered Ising model" if self.centered else "Ising model"
        return (
            f"{name} with {len(self.edges):,} edges: {self.data_description}; {self.likelihood.description}"
        )

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        graph = None if self._is_complete else label_edges(self.edges, self.columns)
        return super().arguments() | {
            "graph": graph,
            "centered": self.centered,
            "method": self._requested_method,
        }

    def distribution(self, parameters: Mapping[str, Any]) -> Ising:
        """Return the distribution at one value of ``fields`` and ``couplings``."""
        fields, couplings = (np.asarray(parameters[name], dtype=float) for name in ("fields", "couplings"))
        uncentered_ising = Ising.from_edges(fields, self.edges, couplings)
        return (
            Ising(
                fields - uncentered_ising.sparse_couplings @ np.tanh(fields),
                uncentered_ising.sparse_couplings,
            )
            if self.centered
            else uncentered_ising
        )

    def family_parameters(self, blocks: Mapping[str, Array]) -> dict[str, Array]:
        """Return the fields and full coupling matrices of `distribution` for a leading axis of draws."""
        fields, matrices = blocks["fields"], np.zeros((len(blocks["fields"]), self.n_sites, self.n_sites))
        for sources, targets in (self.edges.T, self.edges.T[::-1]):
            matrices[:, sources, targets] = blocks["couplings"]
        shifts = np.einsum("dij,dj->di", matrices, np.tanh(fields)) if self.centered else 0.0
        return {"fields": fields - shifts, "couplings": matrices}

    def parameters(self, idata: xr.DataTree, coding: str = "spin", *, centered: bool = False) -> xr.Dataset:
        """Return the draws of ``fields`` and ``couplings`` in either coding.

        Parameters
        ----------
        idata
            The fit.
        coding
            "spin" for -1/+1, or "binary" for 0/1: the thresholds and edge weights of IsingFit and bgms.
        centered
            For a centered model, keep its fields centered. In binary coding they are then baseline log odds.
        """
        if coding not in _CODINGS:
            raise create_unknown_name_error("coding", coding, _CODINGS)
        if centered and not self.centered:
            raise InputError("Only a model built with centered=True has centered fields.")
        posterior = self.posterior(idata)
        fields, couplings = posterior["fields"].values, posterior["couplings"].values
        if not centered:
            means = self.centered * np.tanh(fields) + (coding == "binary")
            fields = fields.copy()
            for sites, neighbours in (self.edges.T, self.edges.T[::-1]):
                np.subtract.at(fields.T, sites, (couplings * means[..., neighbours]).T)
        scale = 2 if coding == "binary" else 1
        return posterior.copy(data={"fields": scale * fields, "couplings": scale**2 * couplings})

    def edge_table(
        self, idata: xr.DataTree, *, probability: float = 0.89, coding: str = "spin"
    ) -> pd.DataFrame:
        """Summarise each edge's coupling.

        The columns are its ``source`` and ``target``, the ``mean`` and ``sd``, an equal-tailed interval from
        ``lower`` to ``upper``, the probability that it is ``positive``, and whether the interval ``excludes_zero``.
        """
        if not 0 < probability < 1:
            raise InputError(f"probability must lie between 0 and 1, not {probability!r}.")
        draws = np.concatenate(self.parameters(idata, coding)["couplings"].values)
        lower, upper = np.quantile(draws, [(1 - probability) / 2, (1 + probability) / 2], axis=0)
        source, target = np.array(self.columns, dtype=object)[self.edges.T]
        summary = {"source": source, "target": target, "mean": draws.mean(axis=0), "sd": draws.std(axis=0)}
        summary |= {"lower": lower, "upper": upper, "positive": (draws > 0).mean(axis=0)}
        return pd.DataFrame(
            summary | {"excludes_zero": lower * upper > 0}, pd.Index(self.coords["edge"], name="edge")
        )

    def coupling_matrix(self, idata: xr.DataTree, coding: str = "spin") -> pd.DataFrame:
        """Return the posterior mean couplings as a symmetric table, with zeros off the graph."""
        means = self.parameters(idata, coding)["couplings"].values.mean(axis=(0, 1))
        return pd.DataFrame(
            Ising.from_edges(np.zeros(self.n_sites), self.edges, means).couplings, self.columns, self.columns
        )

    def plot_network(
        self,
        idata: xr.DataTree,
        *,
        probability: float = 0.89,
        coding: str = "spin",
        positions: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the edges whose interval excludes zero, by sign and strength. ``positions`` maps columns to (x, y)."""
        table = self.edge_table(idata, probability=probability, coding=coding)
        title = f"Edges whose {probability:.0%} interval excludes 0: {table['excludes_zero'].sum()} of {len(table)}"
        return plot_network(self.columns, table[table["excludes_zero"]], positions, title, coding, ax)

    def _build_symbolic_fields(self, variables: Mapping[str, Any]) -> Any:
        import pytensor.tensor as pt

        fields, couplings = variables["fields"], variables["couplings"]
        if not self.centered:
            return fields
        sites, neighbours = self.edges.T.ravel(), self.edges.T[::-1].ravel()
        return fields[sites].inc(-pt.concatenate([couplings, couplings]) * pt.tanh(fields)[neighbours])

    def _build_symbolic_eta(self, variables: Mapping[str, Any]) -> Any:
        import pytensor.tensor as pt

        unary = self._build_symbolic_fields(variables)[:, None] * np.array([-1.0, 1.0])
        return pt.concatenate([unary.ravel(), 2 * variables["couplings"]])

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        from .ising_rows import IsingRows

        self._require_tractable_likelihood()
        self._add_observed_variable(
            IsingRows, self._build_symbolic_fields(variables), variables["couplings"], self.edges
        )

    def _get_states_and_counts(self) -> tuple[Array, Array]:
        return _convert_to_states(self.patterns), self.counts

    def _get_initial_values(self) -> dict[str, Array]:
        # Several sets of centered fields can give one distribution. Select the one closest to the data's
        # means.
        means = self.counts @ self.patterns / (self.counts @ np.abs(self.patterns) + 1)
        return {"fields": np.arctanh(means)} if self.centered else {}

    @property
    def _has_exact_likelihood(self) -> bool:
        return self.likelihood.is_exact

    def _compute_eta(self, distribution: Ising) -> Array:
        return np.concatenate(
            [np.outer(distribution.fields, [-1, 1]).ravel(), 2 * distribution.sparse_couplings[*self.edges.T]]
        )

    def _compute_log_probabilities(self, distribution: Ising, rows: Array) -> Array:
        return self.likelihood.compute_log_probabilities(
            self._compute_eta(distribution), _convert_to_states(rows)
        )

    def _sample_missing_cells(self, distribution: Ising, rows: Array, rng: np.random.Generator) -> Array:
        return (
            2 * self.likelihood.impute_rows(self._compute_eta(distribution), _convert_to_states(rows), rng)
            - 1
        )

    def _compute_conditional_means(self, distribution: Ising, rows: Array, rng: np.random.Generator) -> Array:
        if self.likelihood.is_exact and self.n_sites <= 28:
            return super()._compute_conditional_means(distribution, rows, rng)
        # Each cell's conditional mean given a draw of the others, which is exact if no neighbour is missing.
        imputed_rows = self._sample_missing_cells(distribution, np.tile(rows, (copy_count := 8, 1)), rng)
        means = (
            np.tanh(distribution.fields + imputed_rows @ distribution.sparse_couplings)
            .reshape(copy_count, *rows.shape)
            .mean(axis=0)
        )
        return np.where(rows == 0, means, rows)

    def _get_default_draw_count(self, rows: Array) -> int:
        return self.likelihood.estimate_max_draws(_convert_to_states(rows))


def _convert_to_states(spins: Array) -> Array:
    return np.array([-1, 1, 0], dtype=np.int8)[spins]
