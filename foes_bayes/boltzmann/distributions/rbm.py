"""The restricted Boltzmann machine."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError
from ...families.base import CHANGE, MOVE, SiteRule
from ...mrf.distributions.ising import Ising
from ...mrf.distributions.spins import SpinFamily, log2cosh, sum_log2cosh


class RBM(SpinFamily):
    """The visible spins of a restricted Boltzmann machine, with the hidden spins summed out.

    Parameters
    ----------
    visible_bias, hidden_bias
        One value per unit of each layer.
    weights
        Shape (visible, hidden).
    """

    def __init__(self, visible_bias: ArrayLike, hidden_bias: ArrayLike, weights: ArrayLike) -> None:
        self.visible_bias = validate_finite_array("visible_bias", visible_bias, (None,))
        self.hidden_bias = validate_finite_array("hidden_bias", hidden_bias, (None,))
        self.weights = validate_finite_array("weights", weights, (self.n_sites, self.n_hidden))
        if self.n_sites == 0:
            raise InputError("An RBM needs at least one visible unit.")

    @property
    def n_sites(self) -> int:
        """The number of visible units."""
        return len(self.visible_bias)

    @property
    def n_hidden(self) -> int:
        """The number of hidden units."""
        return len(self.hidden_bias)

    @property
    def parameters(self) -> dict[str, Array]:
        """The two biases and the weights."""
        return {"visible_bias": self.visible_bias, "hidden_bias": self.hidden_bias, "weights": self.weights}

    def joint(self) -> JointRBM:
        """Return the distribution of the visible units followed by the hidden ones."""
        return JointRBM(self)

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(**parameters)

    def _log_weights(self, states: Array) -> Array:
        x = 2.0 * states - 1.0
        return x @ self.visible_bias + sum_log2cosh(self.hidden_bias + x @ self.weights)

    def site_rule(self) -> SiteRule:
        """Return the rule, whose work array holds each hidden unit's field."""
        reals = np.concatenate([self.visible_bias, self.hidden_bias, self.weights.ravel()])
        return SiteRule(_evaluate_site_rule, reals, np.array([self.n_hidden]), self.n_hidden)

    def __repr__(self) -> str:
        return f"RBM({self.n_sites} visible, {self.n_hidden} hidden)"


class JointRBM(Ising):
    """Both layers of an RBM: an Ising distribution on a complete bipartite graph."""

    def __init__(self, marginal: RBM) -> None:
        self.marginal = marginal
        weights = sparse.csr_array(marginal.weights)
        super().__init__(
            np.concatenate([marginal.visible_bias, marginal.hidden_bias]),
            sparse.block_array([[None, weights], [weights.T, None]]),
        )

    @property
    def parameters(self) -> dict[str, Array]:
        """The RBM's parameters."""
        return self.marginal.parameters

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(RBM(**parameters))

    def __repr__(self) -> str:
        return f"{self.marginal!r}.joint()"


def _evaluate_site_rule(
    request: int, reals: Array, integers: Array, work: Array, x: Array, site: int, state: int
) -> float:
    n_visible, n_hidden = len(x), integers[0]
    spin_change, row_offset = 2.0 * (state - x[site]), n_visible + n_hidden + site * n_hidden
    if request == CHANGE:
        log_weight_change = spin_change * reals[site]
        for j in range(n_hidden):
            log_weight_change += log2cosh(work[j] + spin_change * reals[row_offset + j]) - log2cosh(work[j])
        return log_weight_change
    if request == MOVE:
        for j in range(n_hidden):
            work[j] += spin_change * reals[row_offset + j]
        return 0.0
    log_weight = 0.0
    for i in range(n_visible):
        log_weight += reals[i] * (2 * x[i] - 1)
    for j in range(n_hidden):
        work[j] = reals[n_visible + j]
        for i in range(n_visible):
            work[j] += reals[n_visible + n_hidden + i * n_hidden + j] * (2 * x[i] - 1)
        log_weight += log2cosh(work[j])
    return log_weight
