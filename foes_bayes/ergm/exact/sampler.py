"""Exact draws of graphs with independent dyads, and their encoding as state numbers."""

import numpy as np

from ...core.arrays import Array
from ...core.parallel import check_cancelled
from ..distributions.ergm import ERGM
from .solver import sample_independent_ties


def sample_independent_graphs(family: ERGM, draw_count: int, rng: np.random.Generator) -> list[Array]:
    """Draw exactly from a model whose dyads are independent."""
    graphs = []
    for _ in range(draw_count):
        check_cancelled()
        graphs.append(sample_independent_ties(family.design, family.coefficients, rng))
    return graphs


def encode_graphs(family: ERGM, graphs: list[Array]) -> Array:
    """Convert ties arrays to rows of state indices."""
    space = family.design.space
    keys = space.compute_keys(space.get_dyads())
    states = np.zeros((len(graphs), family.n_sites), dtype=np.uint8)
    for row, ties in zip(states, graphs, strict=True):
        check_cancelled()
        row[np.searchsorted(keys, space.compute_keys(ties))] = 1
    return states
