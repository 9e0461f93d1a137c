"""The uniform, Bernoulli and multinomial distributions."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError
from ...families.base import CHANGE, MOVE, SiteRule
from .alphabet import AlphabetFamily


class Independent(AlphabetFamily):
    """A family whose log weight is a sum of one term per site."""

    @property
    @abstractmethod
    def site_log_weights(self) -> Array:
        """The term of each site (row) in each state (column)."""

    def _log_weights(self, states: Array) -> Array:
        return self.site_log_weights[np.arange(self.n_sites), states].sum(axis=1)

    def site_rule(self) -> SiteRule:
        """Return the rule, which looks the terms up."""
        return SiteRule(
            _evaluate_site_rule, self.site_log_weights.flatten(), np.array([len(self.alphabet)]), 0
        )


class Uniform(Independent):
    """Equal probability for every outcome: the only distribution whose LREP is zero.

    Parameters
    ----------
    n_sites
        The number of variables.
    alphabet
        The numbers or labels that each can take.
    """

    def __init__(self, n_sites: int, alphabet: ArrayLike = (0, 1)) -> None:
        super().__init__(n_sites, alphabet)

    @property
    def site_log_weights(self) -> Array:
        """Zero throughout."""
        return np.broadcast_to(0.0, (self.n_sites, len(self.alphabet)))

    @property
    def parameters(self) -> dict[str, Array]:
        """There are none."""
        return {}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Uniform({self.n_sites} sites, {len(self.alphabet)} states)"


class Bernoulli(Independent):
    """Independent variables coded 0 and 1, with log weight ``sum(theta * x)``.

    Parameters
    ----------
    theta
        The log odds of a 1: one number for all sites, or one for each.
    n_sites
        The number of variables. Needed when ``theta`` is one number.
    """

    def __init__(self, theta: ArrayLike, n_sites: int | None = None) -> None:
        is_scalar = np.ndim(theta) == 0
        if is_scalar and n_sites is None:
            raise InputError("Give n_sites, or one theta for each site.")
        self.theta = validate_finite_array("theta", theta, () if is_scalar else (n_sites,))
        super().__init__(len(self.theta) if n_sites is None else n_sites, (0, 1))

    @property
    def site_log_weights(self) -> Array:
        """Zero for a 0, and the log odds for a 1."""
        return np.broadcast_to(self.theta[..., None] * np.array([0.0, 1.0]), (self.n_sites, 2))

    @property
    def parameters(self) -> dict[str, Array]:
        """The log odds."""
        return {"theta": self.theta}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(parameters["theta"], self.n_sites)

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return the number of ones."""
        return {"ones": self.encode(x).sum(axis=-1)}

    def __repr__(self) -> str:
        return f"Bernoulli({self.n_sites} sites)"


class Multinomial(Independent):
    """Independent trials that each give category j with probability proportional to ``exp(theta[j])``.

    Parameters
    ----------
    theta
        One log weight per category.
    n_sites
        The number of trials.
    alphabet
        The categories. By default 1, 2, ..., k.
    """

    def __init__(self, theta: ArrayLike, n_sites: int, alphabet: ArrayLike | None = None) -> None:
        self.theta = validate_finite_array("theta", theta, (None,))
        super().__init__(n_sites, np.arange(1, len(self.theta) + 1) if alphabet is None else alphabet)
        if len(self.alphabet) != len(self.theta):
            raise InputError(f"There are {len(self.alphabet)} categories but {len(self.theta)} thetas.")

    @property
    def site_log_weights(self) -> Array:
        """The same log weights at every site."""
        return np.broadcast_to(self.theta, (self.n_sites, len(self.theta)))

    @property
    def parameters(self) -> dict[str, Array]:
        """The log weights of the categories."""
        return {"theta": self.theta}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(parameters["theta"], self.n_sites, self.alphabet)

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return the count of each category."""
        states = self.encode(x)
        return {f"count.{value}": (states == k).sum(axis=-1) for k, value in enumerate(self.alphabet)}

    def __repr__(self) -> str:
        return f"Multinomial({self.n_sites} trials, {len(self.theta)} categories)"


def _evaluate_site_rule(
    request: int, reals: Array, integers: Array, workspace: Array, x: Array, site: int, state: int
) -> float:
    state_count = integers[0]
    if request == CHANGE:
        return reals[site * state_count + state] - reals[site * state_count + x[site]]
    if request == MOVE:
        return 0.0
    log_weight = 0.0
    for i in range(len(x)):
        log_weight += reals[i * state_count + x[i]]
    return log_weight
