"""The Ising distribution."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError, LimitError
from ...families.base import CHANGE, MOVE, SiteRule
from .edges import parse_edges
from .spins import SpinFamily

MAX_DENSE_SITES = 20_000


class Ising(SpinFamily):
    """Spins with log weight ``fields @ x + sum over i < j of couplings[i, j] * x[i] * x[j]``.

    Parameters
    ----------
    fields
        One value per spin.
    couplings
        A square matrix, dense or SciPy sparse, with a zero diagonal: symmetric, or upper triangular. Or a
        vector with one value per pair, in the order (0, 1), (0, 2), ..., (1, 2), ... of a dense model's draws.
    """

    def __init__(self, fields: ArrayLike, couplings: Any) -> None:
        self.fields = validate_finite_array("fields", fields, (None,))
        n = len(self.fields)
        if n == 0:
            raise InputError("An Ising distribution needs at least one spin.")
        if sparse.issparse(couplings):
            if couplings.shape != (n, n):
                raise InputError(f"couplings must have shape ({n}, {n}), not {couplings.shape}.")
            matrix = sparse.csr_array(couplings, dtype=np.float64)
            validate_finite_array("couplings", matrix.data, (None,))
        elif np.asarray(couplings[:1] if isinstance(couplings, list | tuple) else couplings).ndim == 1:
            values = validate_finite_array("couplings", couplings, (n * (n - 1) // 2,))
            matrix = sparse.csr_array((values, np.triu_indices(n, 1)), shape=(n, n))
            matrix.eliminate_zeros()
        else:
            matrix = sparse.csr_array(validate_finite_array("couplings", couplings, (n, n)))
        if matrix.diagonal().any():
            raise InputError("couplings must have a zero diagonal: a spin is not coupled to itself.")
        upper_triangle, lower_triangle = sparse.triu(matrix, 1), sparse.tril(matrix, -1)
        if (
            lower_triangle.count_nonzero()
            and abs(upper_triangle - lower_triangle.T).max() > 1e-10 * abs(matrix).max()
        ):
            raise InputError(
                "couplings must be symmetric or upper triangular, so that each pair has one value."
            )
        self.sparse_couplings = sparse.csr_array(upper_triangle + upper_triangle.T)

    @staticmethod
    def from_edges(fields: ArrayLike, graph: Any, couplings: ArrayLike) -> Ising:
        """Build the distribution on a graph, with one coupling for all edges or one for each, in its order.

        ``graph`` is a list of pairs of site numbers, an adjacency matrix or a networkx graph.
        """
        n = len(validate_finite_array("fields", fields, (None,)))
        edges = np.sort(parse_edges(graph, n), axis=1)
        values = validate_finite_array("couplings", couplings, (len(edges),) if np.ndim(couplings) else ())
        return Ising(fields, sparse.coo_array((np.broadcast_to(values, len(edges)), edges.T), shape=(n, n)))

    @staticmethod
    def from_binary(thresholds: ArrayLike, weights: Any, centered: bool = False) -> Ising:
        """Build the distribution from its parameters in 0/1 coding, as IsingFit and bgms report them.

        The log odds of ``z[i] = 1`` given the rest are ``thresholds[i] + weights[i] @ z``; or, if
        ``centered``, ``thresholds[i] + weights[i] @ (z - expit(thresholds))``. Outcomes are still -1 and +1.
        """
        binary_model = Ising(thresholds, weights)
        means = special.expit(binary_model.fields) if centered else np.zeros(binary_model.n_sites)
        return Ising(
            (binary_model.fields + binary_model.sparse_couplings @ (0.5 - means)) / 2,
            binary_model.sparse_couplings / 4,
        )

    def to_binary(self) -> tuple[Array, Array]:
        """Return the thresholds and the matrix of weights in 0/1 coding."""
        return 2 * self.fields - 2 * self.couplings.sum(axis=1), 4 * self.couplings

    @property
    def edges(self) -> tuple[Array, Array]:
        """The (edges, 2) pairs ``i < j`` with a coupling other than zero, and those couplings."""
        upper_triangle = sparse.triu(self.sparse_couplings, 1, format="coo")
        return np.column_stack([upper_triangle.row, upper_triangle.col]).astype(np.int64), upper_triangle.data

    @cached_property
    def couplings(self) -> Array:
        """The symmetric matrix of couplings. Large sparse models should use `sparse_couplings`."""
        if self.n_sites > MAX_DENSE_SITES:
            raise LimitError(
                f"A full matrix of couplings may have {MAX_DENSE_SITES:,} rows, not {self.n_sites:,}. "
                "Use sparse_couplings, or MRF.from_ising."
            )
        return self.sparse_couplings.toarray()

    @property
    def n_sites(self) -> int:
        """The number of spins."""
        return len(self.fields)

    @property
    def parameters(self) -> dict[str, Array]:
        """The fields and the symmetric matrix of couplings."""
        return {"fields": self.fields, "couplings": self.couplings}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(**parameters)

    def __neg__(self) -> Self:
        if type(self) is not Ising:  # a subclass has parameters of its own
            return super().__neg__()
        return type(self)(-self.fields, -self.sparse_couplings)

    def _log_weights(self, states: Array) -> Array:
        x = 2.0 * states - 1.0
        return x @ self.fields + 0.5 * ((x @ self.sparse_couplings) * x).sum(axis=1)

    def site_rule(self) -> SiteRule:
        """Return the rule, whose workspace holds each spin's local field."""
        matrix = self.sparse_couplings
        integers = np.concatenate([matrix.indptr, matrix.indices], dtype=np.int64)
        return SiteRule(_apply_site_rule, np.concatenate([self.fields, matrix.data]), integers, self.n_sites)

    def __repr__(self) -> str:
        return f"Ising({self.n_sites} spins, {self.sparse_couplings.nnz // 2} couplings)"


def _apply_site_rule(
    request: int, reals: Array, integers: Array, workspace: Array, x: Array, site: int, state: int
) -> float:
    n = len(x)
    step = 2.0 * (state - x[site])
    if request == CHANGE:
        return step * workspace[site]
    if request == MOVE:
        for k in range(integers[site], integers[site + 1]):
            workspace[integers[n + 1 + k]] += step * reals[n + k]
        return 0.0
    total = 0.0
    for i in range(n):
        workspace[i] = reals[i]
        for k in range(integers[i], integers[i + 1]):
            workspace[i] += reals[n + k] * (2 * x[integers[n + 1 + k]] - 1)
        total += (x[i] - 0.5) * (workspace[i] + reals[i])
    return total
