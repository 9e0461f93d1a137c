"""Marginal probabilities with their method, convergence status and standard errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.segments import compute_offsets


class Marginals(Sequence[Array]):
    """``marginals[i]`` is site i's vector of probabilities, in the order of the family's alphabet.

    ``numpy.asarray(marginals)`` has a row per site, padded with zeros where sites have fewer states.

    Attributes
    ----------
    method
        How they were computed.
    exact
        Whether they are exact, up to floating-point rounding.
    converged
        Whether the iteration or the chains of an approximation converged.
    standard_error
        The Monte Carlo errors of an estimate, indexed likewise; otherwise None.
    """

    def __init__(
        self,
        flat: Array,
        cardinalities: Array,
        method: str,
        *,
        exact: bool = False,
        converged: bool = True,
        standard_error: Array | None = None,
    ) -> None:
        self.flat, self.cardinalities, self._offsets = flat, cardinalities, compute_offsets(cardinalities)
        self.method, self.exact, self.converged = method, exact, converged
        self.standard_error = None
        if standard_error is not None:
            self.standard_error = Marginals(standard_error, cardinalities, "standard errors")

    def first(self, count: int) -> Marginals:
        """Keep the leading sites of a deterministic result."""
        flat, cardinalities = self.flat[: self._offsets[count]], self.cardinalities[:count]
        return Marginals(flat, cardinalities, self.method, exact=self.exact, converged=self.converged)

    def __len__(self) -> int:
        return len(self.cardinalities)

    def __getitem__(self, site: Any) -> Any:
        if isinstance(site, int | np.integer):
            site = range(len(self))[site]
            return self.flat[self._offsets[site] : self._offsets[site + 1]]
        return np.asarray(self)[site]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        table = np.zeros((len(self), self.cardinalities.max()), dtype=dtype)
        table[np.arange(table.shape[1]) < self.cardinalities[:, None]] = self.flat
        return table

    def __repr__(self) -> str:
        status = "exact" if self.exact else "approximate" if self.converged else "approximate, NOT converged"
        table = np.array2string(np.asarray(self), precision=4, suppress_small=True, threshold=60)
        return f"Marginals of {len(self)} sites ({status}; {self.method})\n{table}"
