"""RBMs, DBMs and DBNs in one representation: a bipartite core RBM and, in a DBN, directed layers below it."""

from typing import NamedTuple, Self

import numpy as np

from ...core.arrays import Array
from .deep import DBM, DBN, JointDBM, JointDBN
from .rbm import RBM, JointRBM

type Boltzmann = RBM | DBM | DBN | JointRBM | JointDBM | JointDBN
BOLTZMANN_CLASSES = (RBM, DBM, DBN, JointRBM, JointDBM, JointDBN)


class LayerDecomposition(NamedTuple):
    """A Boltzmann machine over all its units, numbered from the visible layer up.

    Attributes
    ----------
    core_rbm
        The RBM that holds the normaliser.
    core_units
        The indices of the core's visible units, then of its hidden ones.
    directed_layers
        The bias and weights of each layer below the core, from the visible layer up.
    """

    core_rbm: RBM
    core_units: Array
    directed_layers: list[tuple[Array, Array]]

    @classmethod
    def from_family(cls, family: Boltzmann) -> Self:
        """Decompose a visible or a joint family."""
        machine = get_visible_family(family)
        if isinstance(machine, RBM):
            return cls(machine, np.arange(machine.n_sites + machine.n_hidden), [])
        if isinstance(machine, DBM):
            return cls(machine.bipartite, np.concatenate(machine.sides[:2]), [])
        core_units = np.arange(sum(machine.layers[:-2]), sum(machine.layers))
        return cls(machine.top, core_units, list(zip(machine.biases, machine.weights[:-1], strict=False)))

    def draw_directed_layers(self, core_spins: Array, rng: np.random.Generator) -> Array:
        """Return all units, given the core's along the last axis: directed layers are drawn from the top down."""
        spins = np.empty((*core_spins.shape[:-1], self.core_units.max() + 1), np.int8)
        spins[..., self.core_units] = core_spins
        layer_stop = self.core_units.min()
        for bias, weights in reversed(self.directed_layers):
            parents = spins[..., layer_stop : layer_stop + weights.shape[1]]
            spins[..., layer_stop - len(bias) : layer_stop] = draw_spins(bias + parents @ weights.T, rng)
            layer_stop -= len(bias)
        return spins


def get_visible_family(family: Boltzmann) -> RBM | DBM | DBN:
    """Return the family with its hidden units summed out."""
    return family if isinstance(family, RBM | DBM | DBN) else family.marginal


def draw_spins(fields: Array, rng: np.random.Generator) -> Array:
    """Draw independent int8 spins in the given fields."""
    return (rng.uniform(-1.0, 1.0, fields.shape) < np.tanh(fields)).view(np.int8) * 2 - 1
