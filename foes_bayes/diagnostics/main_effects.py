"""Split a log weight into an independent part and the dependence that remains.

The independent part holds each site's main effect: the mean log weight of each of its states when the other
sites are uniform. Unlike "the biases", it does not change with the coding or with a saturated hidden unit.
It is a table (..., site, state), with minus infinity for a state that a site lacks.
"""

import numpy as np
from scipy import special

from ..core.arrays import Array
from ..families.base import Family
from ..families.dispatch import hook
from .site_evaluator import SiteEvaluator

_BACKGROUND_COUNT = 32


@hook("terms")
def get_main_effects(family: Family) -> Array:
    """Return the independent part: exact for Ising models and fields, else a close and repeatable estimate."""
    evaluator = SiteEvaluator(family)
    max_cardinality = evaluator.cardinalities.max()
    # Every rotation of a background is used, so each neighbour visits its states equally often.
    backgrounds = evaluator.draw_uniform_states(
        max(_BACKGROUND_COUNT // max_cardinality, 1), np.random.default_rng(0)
    )
    change_sum = sum(
        evaluator.compute_changes((x + shift) % evaluator.cardinalities)
        for x in backgrounds
        for shift in range(max_cardinality)
    )
    return change_sum / (len(backgrounds) * max_cardinality)


def compute_main_effect_lrep(main_effects: Array) -> Array:
    """Return the LREP of an independent part."""
    return (
        main_effects.max(axis=-1) - main_effects.min(axis=-1, where=np.isfinite(main_effects), initial=np.inf)
    ).sum(axis=-1)


def compute_main_effect_entropy(main_effects: Array) -> float:
    """Return the entropy of an independent part, in nats."""
    return float(special.entr(special.softmax(main_effects, axis=-1)).sum())
