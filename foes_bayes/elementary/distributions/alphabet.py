"""Families whose sites share an alphabet that the user chooses."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...families.base import Family


class AlphabetFamily(Family):
    """A family of ``n_sites`` sites that each take one of the same numbers or labels."""

    def __init__(self, n_sites: int, alphabet: ArrayLike) -> None:
        self._n_sites = validate_integer("n_sites", n_sites)
        self._alphabet = validate_alphabet(alphabet)

    @property
    def n_sites(self) -> int:
        """N, the number of variables."""
        return self._n_sites

    @property
    def alphabet(self) -> Array:
        """The values that a site can take."""
        return self._alphabet


def validate_alphabet(alphabet: ArrayLike) -> Array:
    """Return distinct numbers or labels as an array. A string stands for its letters."""
    values = np.array(list(alphabet) if isinstance(alphabet, str) else alphabet)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "biufU":
        raise InputError(f"alphabet must be a list of numbers or of strings, not {alphabet!r}.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"alphabet must be finite, not {values.tolist()}.")
    if len(np.unique(values)) < len(values):
        raise InputError(f"alphabet must not repeat a value, but is {values.tolist()}.")
    # Narrow integers would overflow in a user's arithmetic.
    return values.astype(np.int64) if values.dtype.kind in "iu" else values
