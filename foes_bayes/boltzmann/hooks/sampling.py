"""Chains on a Boltzmann machine, whose states include its hidden units."""

from typing import Any

import numpy as np

from ...algorithms.mcmc.chain_group import ChainGroup, create_chain_group
from ...algorithms.mcmc.latent_units import (
    append_latent_states,
    get_joint_distribution,
    get_recorded_distribution,
    get_scan_order,
    has_tractable_log_weights,
)
from ...core.arrays import Array
from ...diagnostics.mixing import estimate_sweep_nanoseconds
from ...families.base import Family
from ..distributions.deep import DBM, DBN, DeepFamily
from ..distributions.layers import BOLTZMANN_CLASSES, Boltzmann, draw_spins, get_visible_family
from ..distributions.rbm import RBM
from ..mcmc.chain_group import BlockGibbsGroup

# With more hidden units, summing them out of every draw's log weight is too slow.
_MAX_SUMMED_HIDDEN_UNITS = 14


@get_joint_distribution.register(RBM, DBM, DBN)
def _get_joint(family: RBM | DBM | DBN) -> Family:
    return family.joint()


@get_recorded_distribution.register(RBM)
def _get_recorded_family(family: RBM) -> Family:
    """Record visible outcomes, since an RBM's log weight is cheap, unlike a deep machine's."""
    return family


@append_latent_states.register(RBM)
def _append_hidden_layer(family: RBM, states: Array, rng: np.random.Generator) -> Array:
    hidden_states = draw_spins(family.hidden_bias + (2 * states - 1) @ family.weights, rng) > 0
    return np.concatenate([states, hidden_states], dtype=np.int64)


@append_latent_states.register(DeepFamily)
def _append_hidden_layers(family: DeepFamily, states: Array, rng: np.random.Generator) -> Array:
    layers = [states]
    for bias, weights in zip(family.biases[1:], family.weights, strict=True):
        layers.append(draw_spins(bias + (2 * layers[-1] - 1) @ weights, rng) > 0)
    return np.concatenate(layers, dtype=np.int64)


@has_tractable_log_weights.register(DeepFamily)
def _has_tractable_log_weights(family: DeepFamily) -> bool:
    return sum(family.layers[1:]) <= _MAX_SUMMED_HIDDEN_UNITS


@get_scan_order.register(*BOLTZMANN_CLASSES)
def _get_scan_order(family: Boltzmann) -> Array:
    """Order odd layers before even ones."""
    if (layer_sizes := get_layer_sizes(family)) is None:
        return get_scan_order.default(family)
    return np.argsort(np.repeat(np.arange(len(layer_sizes)) % 2 == 0, layer_sizes), kind="stable")


@create_chain_group.register(*BOLTZMANN_CLASSES)
def _create_chain_group(
    family: Boltzmann, method: str, initial_states: Array, rng: np.random.Generator
) -> ChainGroup:
    if method == "block_gibbs" or (method == "gibbs" and get_layer_sizes(family)):
        return BlockGibbsGroup(family, initial_states, rng)
    return create_chain_group.default(family, method, initial_states, rng)


@estimate_sweep_nanoseconds.register(RBM, DeepFamily)
def _estimate_sweep_nanoseconds(family: RBM | DeepFamily, mode: Any) -> float:
    return sum(30 * block.size if block.ndim == 1 else block.size / 2 for block in family.parameters.values())


def get_layer_sizes(family: Boltzmann) -> list[int] | None:
    """Return the sizes of the layers, if updating alternate layers is a Gibbs sweep of the joint distribution."""
    machine = get_visible_family(family)
    if isinstance(machine, RBM):
        return [machine.n_sites, machine.n_hidden]
    return list(machine.layers) if isinstance(machine, DBM) else None
