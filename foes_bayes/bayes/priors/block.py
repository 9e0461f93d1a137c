"""The description of a group of parameters that a model passes to its prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array


@dataclass(frozen=True)
class Block:
    """A group of parameters that becomes one PyMC variable.

    Attributes
    ----------
    name, dims
        The variable's name and dimensions.
    unit_scale
        The root second moment that keeps the model stable, at C = 1. It has the block's shape.
    sensitivity
        Weights such that LREP/N is at most the sum of ``sensitivity * |parameter|`` over all blocks.
    default_c
        The family's default C.
    basis
        For a vector, a matrix such that ``parameters = basis @ coordinates``. A stable prior, `unit_scale`
        and `sensitivity` then refer to the coordinates, which is how a covariate's origin is made irrelevant.
    interaction
        Whether the block holds interactions between sites, which a sparsity prior shrinks.
    layers
        For an RBM, the numbers of visible and hidden units.
    log_outcome_count
        For interactions, the log of the number of outcomes over which `AdaptivePrior` takes a union bound.
    sparse
        Whether the interactions join observed sites, so that many may be absent and a few strong.
    """

    name: str
    dims: tuple[str, ...]
    unit_scale: Array
    sensitivity: Array | float
    default_c: float
    basis: Array | None = None
    interaction: bool = False
    layers: tuple[int, int] | None = None
    log_outcome_count: float = math.inf
    sparse: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the variable."""
        return self.unit_scale.shape

    @classmethod
    def of_spins(
        cls,
        name: str,
        dims: tuple[str, ...],
        shape: tuple[int, ...],
        n_sites: int,
        *,
        default_c: float = 2.0,
        touches_sites: bool = True,
        **fields: Any,
    ) -> Block:
        """Describe coefficients of statistics in [-1, 1], whose stable scale is N / (size of the block).

        A block that multiplies hidden units alone (not ``touches_sites``) adds nothing to the bound on LREP.
        """
        unit_scale = np.full(shape, n_sites / max(int(np.prod(shape)), 1))
        return cls(name, dims, unit_scale, 2.0 * touches_sites / n_sites, default_c, **fields)
