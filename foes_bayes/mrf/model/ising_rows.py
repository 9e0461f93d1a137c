"""The Ising model as a PyMC distribution over rows, for use in any model."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..._backend.jit import kernel
from ...bayes.row_distribution import RowDistribution, RowLikelihood
from ...core.arrays import Array
from ...core.errors import InputError
from ..distributions.edges import parse_edges
from ..exact.potts_dense import compute_dense_terms, sample_dense_rows
from ..exact.potts_elimination import compute_elimination_terms, sample_elimination_rows
from ..exact.potts_rows import NORMALISER_ARRAYS
from ..likelihood import PottsLikelihood


@kernel
def _convert_to_potts(fields: Array, couplings: Array, structure: Array) -> tuple[Array, Array, Array, bool]:
    """Return the Potts parameters, a writable structure, and whether it lacks an elimination plan."""
    unary, potts_couplings = np.empty((len(fields), 2)), np.empty(len(couplings))
    for site in range(len(fields)):
        unary[site, 0], unary[site, 1] = -fields[site], fields[site]
    for edge in range(len(couplings)):
        potts_couplings[edge] = 2 * couplings[edge]
    return unary, potts_couplings, structure.copy(), structure[0] == NORMALISER_ARRAYS + 1


@kernel
def _compute_terms(
    fields: Array, couplings: Array, structure: Array, rows: Array, counts: Array
) -> tuple[Array, Array, Array]:
    unary, potts_couplings, structure_copy, is_dense = _convert_to_potts(fields, couplings, structure)
    states = np.empty(rows.shape, np.int8)
    for row_index in range(len(rows)):
        for site in range(len(fields)):
            states[row_index, site] = -1 if rows[row_index, site] == 0 else rows[row_index, site] > 0
    if is_dense:
        values, site_gradient, edge_gradient = compute_dense_terms(
            unary, potts_couplings, structure_copy, states, counts.copy()
        )
    else:
        values, site_gradient, edge_gradient = compute_elimination_terms(
            unary, potts_couplings, structure_copy, states, counts.copy()
        )
    return values, site_gradient[:, 1] - site_gradient[:, 0], 2 * edge_gradient


@kernel
def _compute_row_log_probabilities(fields: Array, couplings: Array, structure: Array, rows: Array) -> Array:
    return _compute_terms(fields, couplings, structure, rows, np.ones(len(rows)))[0][1:]


@kernel
def _sample_rows(
    rng: np.random.Generator, fields: Array, couplings: Array, structure: Array, row_count: int
) -> Array:
    unary, potts_couplings, structure_copy, is_dense = _convert_to_potts(fields, couplings, structure)
    missing_row, counts = np.full((1, len(fields)), -1, np.int8), np.full(1, row_count)
    if is_dense:
        states = sample_dense_rows(rng, unary, potts_couplings, structure_copy, missing_row, counts)
    else:
        states = sample_elimination_rows(rng, unary, potts_couplings, structure_copy, missing_row, counts)
    return (2 * states - 1).astype(np.int8)


_ISING_LIKELIHOOD = RowLikelihood(
    "Ising", _compute_terms, _compute_row_log_probabilities, _sample_rows, n_parameters=2
)


class IsingRows(RowDistribution):
    """Rows from an Ising model, with its exact likelihood: ``IsingRows("x", fields, couplings, observed=table)``.

    ``fields`` and ``couplings`` are vectors, as arrays or PyMC variables, and are shared by all rows. There is a
    coupling for each edge of ``graph``: by default each pair, in the order (0, 1), (0, 2), ..., (1, 2), ...
    ``observed`` may hold 0/1, -1/+1, booleans or yes/no, and missing cells are marginalised. Draws are -1/+1.
    """

    @classmethod
    def dist(cls, fields: Any, couplings: Any, graph: Any = None, **settings: Any) -> Any:
        """Build the variable outside a model."""
        vectors = [pt.as_tensor(fields), pt.as_tensor(couplings)]
        if any(vector.ndim != 1 for vector in vectors):
            raise InputError("fields and couplings must be vectors, with a value per column and per edge.")
        n_sites, n_couplings = (
            vector.type.shape[0] or int(vector.shape[0].eval(mode="FAST_COMPILE")) for vector in vectors
        )
        edges = np.column_stack(np.triu_indices(n_sites, 1)) if graph is None else parse_edges(graph, n_sites)
        if n_couplings != len(edges):
            raise InputError(f"The graph has {len(edges)} edges, but there are {n_couplings} couplings.")
        structure = PottsLikelihood(n_sites, 2, edges, "exact").structure
        return cls.of(
            _ISING_LIKELIHOOD,
            [pt.specify_shape(vectors[0], n_sites), pt.specify_shape(vectors[1], n_couplings), structure],
            **settings,
        )
