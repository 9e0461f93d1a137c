"""A distribution given by a user's own log-weight function."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError
from ...families.base import SiteRule
from .alphabet import AlphabetFamily
from .user_function import UserFunction


class CustomFamily(AlphabetFamily):
    """The distribution proportional to ``exp(log_weight(x))``.

    Parameters
    ----------
    log_weight
        A function of one outcome, an array of ``n_sites`` values, that returns a finite number. It is
        compiled where numba can, and otherwise called as it is.
    n_sites
        The number of variables.
    alphabet
        The numbers or labels that each can take.
    theta
        A vector of parameters, passed as ``log_weight(x, theta)``. Sign reversal negates it. Without it the
        only parameter is ``scale``, which multiplies the log weight and starts at 1.
    """

    def __init__(
        self,
        log_weight: Callable[..., float],
        n_sites: int,
        alphabet: ArrayLike = (0, 1),
        *,
        theta: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_sites, alphabet)
        self.theta = (
            np.empty(0) if theta is None else validate_finite_array("theta", np.atleast_1d(theta), (None,))
        )
        self.scale = np.array(1.0)
        self._function = UserFunction(log_weight, self.n_sites, self.alphabet, self.theta)
        if self._function.output_size != 1:
            raise InputError(
                f"log_weight must return one number, not {self._function.output_size}. "
                "For a vector of statistics, use ExponentialFamily."
            )

    @property
    def parameters(self) -> dict[str, Array]:
        """``theta`` if the function takes it, else ``scale``."""
        return {"theta": self.theta} if len(self.theta) else {"scale": self.scale}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        family = copy.copy(self)
        for name, value in self.parameters.items():
            setattr(family, name, validate_finite_array(name, parameters[name], value.shape))
        return family

    def _log_weights(self, states: Array) -> Array:
        return self.scale * self._function.evaluate(states, self.theta)[:, 0]

    def site_rule(self) -> SiteRule:
        """Return a rule that looks the function's values up, or calls it."""
        return self._function.create_site_rule(self.scale[None], self.theta)

    def __repr__(self) -> str:
        return f"CustomFamily({self.n_sites} sites, {len(self.alphabet)} states)"
