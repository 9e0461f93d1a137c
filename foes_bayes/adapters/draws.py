"""A batch of parameter draws for one family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core.arrays import Array, validate_finite_array
from ..core.errors import InputError, create_unknown_name_error
from ..families.base import Family


@dataclass(frozen=True)
class ParameterDraws:
    """A family and, for a subset of its blocks, an array whose first axis is the draw.

    If ``arrays`` is empty, ``family`` is the only draw. If ``build_distribution`` is set, ``arrays`` holds a
    model's blocks, because the family's would use too much memory, and it converts one draw of them to a
    distribution.
    """

    family: Family
    arrays: dict[str, Array]
    build_distribution: Callable[[dict[str, Array]], Family] | None = None

    @property
    def is_stacked(self) -> bool:
        """Whether the arrays hold the family's own blocks."""
        return bool(self.arrays) and self.build_distribution is None

    @classmethod
    def from_user_input(cls, family: Family, draws: Any) -> tuple[Self, tuple[int, int]]:
        """Validate ``draws``, and return them with their (chain, draw) shape."""
        if hasattr(draws, "children"):
            draws = (draws["posterior"] if "posterior" in draws.children else draws).to_dataset()
        if not isinstance(draws, Mapping) or not len(draws):
            raise InputError("draws must map the names of parameter blocks to arrays of draws.")
        parameters, arrays, sample_shapes = family.parameters, {}, set()
        for name, values in draws.items():
            if name not in parameters:
                raise create_unknown_name_error("parameter", name, parameters)
            leading_shape = (None, None) if np.ndim(values) == parameters[name].ndim + 2 else (None,)
            array = validate_finite_array(
                f"The draws of {name}", values, (*leading_shape, *parameters[name].shape)
            )
            sample_shapes.add((1, *array.shape[: len(leading_shape)])[-2:])
            if 0 in array.shape[: len(leading_shape)]:
                raise InputError(f"draws[{name!r}] is empty: it has no draws.")
            arrays[name] = array.reshape(
                int(np.prod(array.shape[: len(leading_shape)])), *parameters[name].shape
            )
        if len(sample_shapes) > 1:
            raise InputError(
                f"The blocks have different numbers of chains and draws: {sorted(sample_shapes)}."
            )
        chain_count, draw_count = sample_shapes.pop()
        return cls(family, arrays), (chain_count, draw_count)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values()))) if self.arrays else 1

    def get_distribution(self, index: int) -> Family:
        """Return the distribution at one draw."""
        draw_parameters = {name: values[index] for name, values in self.arrays.items()}
        if self.build_distribution:
            return self.build_distribution(draw_parameters)
        return self.family.with_parameters(**draw_parameters) if draw_parameters else self.family

    def select_draws(self, indices: Array | slice) -> Self:
        """Return the draws at ``indices``."""
        return replace(self, arrays={name: values[indices] for name, values in self.arrays.items()})

    def thin_draws(self, max_draw_count: int) -> Self:
        """Return at most ``max_draw_count`` evenly spaced draws."""
        return self.select_draws(
            np.linspace(0, len(self) - 1, min(max_draw_count, len(self))).round().astype(int)
        )

    def get_block(self, name: str) -> Array:
        """Return a block's value at every draw, whether or not it varies."""
        if name in self.arrays:
            return self.arrays[name]
        value = self.family.parameters[name]
        return np.broadcast_to(value, (len(self), *value.shape))

    def get_mean_distribution(self) -> Any:
        """Return the distribution at the mean, which suits only families whose parameters are identified."""
        means = {name: values.mean(axis=0, keepdims=True) for name, values in self.arrays.items()}
        return replace(self, arrays=means).get_distribution(0)
