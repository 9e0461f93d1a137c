"""Hooks for families whose chains carry latent units, which is far cheaper than summing them out."""

import numpy as np

from ...core.arrays import Array
from ...families.base import Family
from ...families.dispatch import hook


@hook("sampling")
def get_joint_distribution(family: Family) -> Family:
    """Return the distribution that chains run on. The family's own sites come first in it."""
    return family


@hook("sampling")
def get_recorded_distribution(family: Family) -> Family:
    """Return the distribution whose outcomes chains record."""
    return get_joint_distribution(family)


@hook("sampling")
def append_latent_states(family: Family, states: Array, rng: np.random.Generator) -> Array:
    """Extend an outcome to the joint distribution's sites."""
    return np.array(states, dtype=np.int64)


@hook("sampling")
def get_scan_order(family: Family) -> Array:
    """Return the joint distribution's sites in the order of a Gibbs sweep."""
    return np.arange(get_joint_distribution(family).n_sites)


@hook("sampling")
def has_tractable_log_weights(family: Family) -> bool:
    """Return whether the latent units can be summed out quickly for every draw."""
    return True
