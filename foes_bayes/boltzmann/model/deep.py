"""Bayesian deep Boltzmann machines and deep belief networks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from ...bayes.model import FitSettings
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, check_options
from ...data.binary import Threshold
from ...mrf.distributions.spins import enumerate_spins, log2cosh
from ..distributions.deep import DBM, DBN, get_parameter_names
from ..distributions.layers import draw_spins
from ..exact import dbn, rbm, solver
from .costs import validate_exact_cost
from .layered import LayeredModel


class DeepModel(LayeredModel):
    """A stack of two or more hidden layers, fitted by NUTS on the exact likelihood."""

    def __init__(
        self, table: Any, n_hidden: Sequence[int], prior: Any = None, *, threshold: Threshold = None
    ) -> None:
        if np.ndim(n_hidden) != 1 or len(n_hidden) < 2:
            raise InputError(
                f"n_hidden must list the sizes of two or more layers, not {n_hidden!r}. For one, use RBMModel."
            )
        self.n_hidden = tuple(
            validate_integer("Each size in n_hidden", layer_size) for layer_size in n_hidden
        )
        self._load_table(table, threshold)
        validate_exact_cost(self.family_name, (self.n_sites, *self.n_hidden), self.patterns)
        dims = [f"hidden_{k + 1}" for k in range(len(n_hidden))]
        super().__init__(prior, self.n_hidden, *get_parameter_names(len(n_hidden)), dims)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        return super().arguments() | {"n_hidden": list(self.n_hidden)}

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        from .distributions import DBMRows, DBNRows

        biases, weights = (
            [variables[name] for name in names] for names in (self._bias_names, self._weight_names)
        )
        self._add_observed_variable(
            DBMRows if self.family_name == "DBM" else DBNRows, biases[0], biases[1:], weights
        )

    def _fit(self, settings: FitSettings, **options: Any) -> xr.DataTree:
        check_options("nuts", options, self._fit_nuts)
        return self._fit_nuts(settings, **options)


class DBMModel(DeepModel):
    """A Bayesian deep Boltzmann machine, with the exact likelihood.

    Parameters
    ----------
    table
        Rows of 0/1, -1/+1, booleans or yes/no. Missing cells are marginalised.
    n_hidden
        The sizes of the hidden layers, from the visible layer up.
    prior
        By default `AdaptivePrior`. The blocks are ``visible_bias``, ``hidden_bias_k`` and ``weights_k``.
    threshold
        Code values at or above it as 1: one number, or one per named column.

    Notes
    -----
    `fit` also takes ``restarts``, ``thin`` and ``target_accept``, as described for `RBMModel`.
    """

    kind, family_name = "dbm", "DBM"

    def distribution(self, parameters: Mapping[str, Any]) -> DBM:
        """Return the DBM at one value of the blocks."""
        return DBM.from_parameters({block.name: parameters[block.name] for block in self.blocks})

    def _build_bipartite_arguments(self, distribution: DBM, rows: Array) -> tuple[Array, ...]:
        padded_rows = np.zeros((len(rows), distribution.bipartite.n_sites), np.int8)
        padded_rows[:, : self.n_sites] = rows
        return *distribution.bipartite.parameters.values(), padded_rows

    def _compute_log_probabilities(self, distribution: DBM, rows: Array) -> Array:
        return rbm.compute_row_log_probabilities(*self._build_bipartite_arguments(distribution, rows))

    def _sample_missing_cells(self, distribution: DBM, rows: Array, rng: np.random.Generator) -> Array:
        return rbm.draw_completions(rng, *self._build_bipartite_arguments(distribution, rows))[
            :, : self.n_sites
        ]

    def _compute_conditional_means(self, distribution: DBM, rows: Array, rng: np.random.Generator) -> Array:
        return rbm.condition_rows(*self._build_bipartite_arguments(distribution, rows), True)[1][
            :, : self.n_sites
        ]

    def _compute_hidden_means(self, distribution: DBM, rows: Array, rng: np.random.Generator) -> Array:
        means = rbm.condition_rows(*self._build_bipartite_arguments(distribution, rows), True)[1]
        return means[:, distribution.bipartite.n_sites :][:, : self.layers[1]]


class DBNModel(DeepModel):
    """A Bayesian deep belief network, with the exact likelihood.

    Parameters
    ----------
    table
        Rows of 0/1, -1/+1, booleans or yes/no. Missing cells are marginalised.
    n_hidden
        The sizes of the hidden layers, from the visible layer up. The top two form an RBM.
    prior
        By default `AdaptivePrior`. The blocks are ``visible_bias``, ``hidden_bias_k`` and ``weights_k``.
    threshold
        Code values at or above it as 1: one number, or one per named column.

    Notes
    -----
    `fit` also takes ``restarts``, ``thin`` and ``target_accept``, as described for `RBMModel`.
    """

    kind, family_name = "dbn", "DBN"

    def distribution(self, parameters: Mapping[str, Any]) -> DBN:
        """Return the DBN at one value of the blocks."""
        return DBN.from_parameters({block.name: parameters[block.name] for block in self.blocks})

    def _count_bounded_units(self, layer_index: int) -> int:
        # The normalisers of a directed layer depend on its weights, so the bound is taken over both layers.
        return sum(self.layers[layer_index : layer_index + 2])

    def _compute_log_probabilities(self, distribution: DBN, rows: Array) -> Array:
        flat_parameters = (
            np.concatenate(distribution.biases[1:]),
            np.concatenate(distribution.weights, axis=None),
        )
        return dbn.compute_row_log_probabilities(
            distribution.biases[0], *flat_parameters, np.array(distribution.layers), rows
        )

    def _sample_missing_cells(self, distribution: DBN, rows: Array, rng: np.random.Generator) -> Array:
        if not rows.any():
            return solver.draw_spins_exactly(distribution, len(rows), rng)
        parents = [
            (parent_probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(parent_probabilities), 1))).sum(
                axis=1
            )
            for parent_probabilities in _iterate_parent_probabilities(distribution, rows)
        ]
        return np.where(rows, rows, draw_spins(distribution.mixture.fields.T[np.concatenate(parents)], rng))

    def _compute_conditional_means(self, distribution: DBN, rows: Array, rng: np.random.Generator) -> Array:
        means = np.tanh(distribution.mixture.fields.T)
        return np.where(
            rows,
            rows,
            np.vstack(
                [
                    parent_probabilities @ means
                    for parent_probabilities in _iterate_parent_probabilities(distribution, rows)
                ]
            ),
        )

    def _compute_hidden_means(self, distribution: DBN, rows: Array, rng: np.random.Generator) -> Array:
        parents = enumerate_spins(self.layers[1])
        return np.vstack(
            [
                parent_probabilities @ parents
                for parent_probabilities in _iterate_parent_probabilities(distribution, rows)
            ]
        )


def _iterate_parent_probabilities(distribution: DBN, rows: Array) -> Any:
    """Yield, for blocks of rows, the probability of each pattern of the first hidden layer."""
    offsets, fields = distribution.mixture
    normalisers = log2cosh(fields)
    for row_block in np.array_split(rows, len(rows) * len(offsets) // 2**21 + 1):
        yield special.softmax(offsets + row_block @ fields + (row_block == 0) @ normalisers, axis=1)
