"""Maximizers of graph distributions, whose witnesses are graphs."""

from typing import Any

import numpy as np

from ...algorithms.optimization.maximizers import create_flip_maximizer, create_maximizers
from ...diagnostics.flip_sensitivity import decode_flip
from ...diagnostics.lrep import DrawBounds, bound_draw_lreps, decode_extreme
from ...diagnostics.parameter_draws import ParameterDraws
from ..bounds.flips import create_graph_flip_maximizer, decode_flip_pair
from ..bounds.maximizer import GraphMaximizer, create_graph_maximizers
from ..distributions.ergm import ERGM

create_maximizers.register(ERGM)(create_graph_maximizers)
create_flip_maximizer.register(ERGM)(create_graph_flip_maximizer)


@decode_extreme.register(ERGM)
def _decode_extreme(family: ERGM, name: str, witness: Any) -> dict[str, Any]:
    return {name: witness.to_outcome(), f"{name}_graph": witness}


@decode_flip.register(ERGM)
def _decode_flip(family: ERGM, witness: Any) -> dict[str, Any]:
    graphs, site = decode_flip_pair(family.design, witness)
    outcomes = tuple(graph.to_outcome() for graph in graphs)
    return {
        "pair": np.stack(outcomes) if isinstance(outcomes[0], np.ndarray) else outcomes,
        "dyad": tuple(family.design.network.nodes[i] for i in witness[1]),
        "site": int(site),
    }


@bound_draw_lreps.register(ERGM)
def _bound_draw_lreps(family: ERGM, draws: ParameterDraws, seconds: float) -> DrawBounds:
    # One design serves all draws, each with its own coefficients of the design's columns.
    if type(family) is ERGM:
        design = family.source
        coefficients = family.source.compute_natural_coefficients(draws.blocks["theta"])
    else:
        design = family.design
        coefficients = np.array([draws.create_distribution(k).coefficients for k in range(len(draws))])
    maximizations = GraphMaximizer(design, seconds).bound_draws(np.vstack([coefficients, -coefficients]))
    intervals = np.array([maximization.interval for maximization in maximizations]).reshape(2, -1, 2)
    return DrawBounds(
        intervals[0],
        0.0 - intervals[1, :, ::-1],
        [maximization.witness for maximization in maximizations[: len(draws)]],
    )
