"""Array types and validation of numeric arguments."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError

type Array = NDArray[Any]


def validate_finite_array(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> Array:
    """Copy ``values`` to a contiguous float array. Raise `InputError` unless it is finite and has ``shape``.

    None in ``shape`` matches any length.
    """
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim != len(shape) or any(
        expected_length not in (None, actual_length)
        for expected_length, actual_length in zip(shape, array.shape, strict=True)
    ):
        expected_shape = ", ".join(
            "any" if expected_length is None else str(expected_length) for expected_length in shape
        )
        raise InputError(f"{name} must have shape ({expected_shape}), not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return array


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return ``value`` as an int. Raise `InputError` unless it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)
