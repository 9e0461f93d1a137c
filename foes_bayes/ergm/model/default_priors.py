"""Default priors for blocks with bounded support."""

from typing import Any

import numpy as np

from ...bayes.priors.base import Prior
from ...bayes.priors.block import Block
from ...bayes.priors.generic import BlockPriors
from ...bayes.priors.settings import convert_to_prior
from ...core.arrays import Array


def add_default_prior(prior: Any, block_name: str, default: Prior) -> BlockPriors:
    """Use ``default`` for the block ``block_name``, unless ``prior`` names that block."""
    user_prior = convert_to_prior(prior)
    if isinstance(user_prior, BlockPriors):
        return BlockPriors({block_name: default} | user_prior.priors, user_prior.default)
    return BlockPriors({block_name: default}, user_prior)


def get_half_normal_scale(prior: Prior, block: Block) -> Array:
    """Return the scale of a block's half-Normal prior; infinite if it has any other."""
    settings = prior.of(block).settings()
    is_half_normal = settings.get("distribution") == "HalfNormal" and "sigma" in settings
    return np.broadcast_to(settings["sigma"] if is_half_normal else np.inf, block.shape)
