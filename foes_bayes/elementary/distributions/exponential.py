"""Linear and curved exponential families over a user's own statistics."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError
from ...families.base import SiteRule
from .alphabet import AlphabetFamily
from .user_function import UserFunction


class ExponentialFamily(AlphabetFamily):
    """The distribution with log weight ``eta @ statistics(x)``, where ``eta`` is ``natural(theta)``.

    Parameters
    ----------
    statistics
        A function of one outcome, an array of ``n_sites`` values, that returns a number or a list of them.
        It is compiled where numba can, and otherwise called as it is.
    theta
        The parameters: one per statistic, unless ``natural`` is given. None stands for zeros.
    n_sites
        The number of variables.
    alphabet
        The numbers or labels that each can take.
    names
        A name for each statistic. By default g1, g2, ...
    natural
        For a curved family, the function from ``theta`` to one natural parameter per statistic.
    """

    def __init__(
        self,
        statistics: Callable[[Array], Any],
        theta: ArrayLike | None,
        n_sites: int,
        alphabet: ArrayLike = (0, 1),
        *,
        names: Sequence[str] | None = None,
        natural: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(n_sites, alphabet)
        self._function = UserFunction(statistics, self.n_sites, self.alphabet, np.empty(0))
        statistic_count = self._function.output_size
        self.names = [f"g{k + 1}" for k in range(statistic_count)] if names is None else list(map(str, names))
        if len(set(self.names)) != statistic_count or len(self.names) != statistic_count:
            raise InputError(
                f"names must be {statistic_count} different names, one per statistic, not {names!r}."
            )
        self.natural = natural
        self._set_theta(np.zeros(statistic_count) if theta is None else theta)

    def _set_theta(self, theta: ArrayLike) -> None:
        shape = (len(self.names),)
        self.theta = self.eta = validate_finite_array(
            "theta", np.atleast_1d(theta), (None,) if self.natural else shape
        )
        if self.natural:
            self.eta = validate_finite_array(
                "natural(theta)", np.atleast_1d(self.natural(self.theta.copy())), shape
            )

    @property
    def parameters(self) -> dict[str, Array]:
        """The vector ``theta``."""
        return {"theta": self.theta}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        family = copy.copy(self)
        family._set_theta(parameters["theta"])
        return family

    def with_eta(self, eta: ArrayLike) -> Self:
        """Return the linear family over the same statistics, at the given natural parameters."""
        family = copy.copy(self)
        family.natural = None
        family._set_theta(eta)
        return family

    def sufficient(self, states: Array) -> Array:
        """Return a row of statistics for each row of state numbers."""
        return self._function.evaluate(states)

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return the sufficient statistics, by name."""
        states = self.encode(x)
        values = self.sufficient(states.reshape(-1, self.n_sites))
        return {name: values[:, k].reshape(states.shape[:-1]) for k, name in enumerate(self.names)}

    def _log_weights(self, states: Array) -> Array:
        return self.sufficient(states) @ self.eta

    def site_rule(self) -> SiteRule:
        """Return a rule that looks the statistics up, or computes them."""
        return self._function.create_site_rule(self.eta)

    def __repr__(self) -> str:
        form = "curved" if self.natural else "linear"
        return f"ExponentialFamily({form}, {len(self.names)} statistics, {self.n_sites} sites)"
