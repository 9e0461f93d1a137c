"""Selection of the audit adapter of a graph distribution."""

from typing import Any

import numpy as np

from ...adapters.base import AuditAdapter
from ...adapters.draws import ParameterDraws
from ...adapters.factory import (
    create_audit_adapter,
    create_model_adapter,
    get_draw_distribution,
    stack_parameters,
)
from ...core.arrays import Array
from ..audit.adapter import CenteredAuditAdapter, GraphAuditAdapter
from ..distributions.centered import CenteredERGM
from ..distributions.ergm import ERGM


@create_audit_adapter.register(ERGM)
def _create_adapter(
    family: ERGM, data: Any, rng: np.random.Generator, names: list[str] | None = None
) -> AuditAdapter:
    return _get_adapter_class(family)(
        family, rng, None if data is None else _read_observed_ties(family, data), ()
    )


@create_model_adapter.register(ERGM)
def _create_model_adapter(
    family: ERGM, model: Any, draws: ParameterDraws, rng: np.random.Generator
) -> AuditAdapter:
    size_scaled_names = np.array(family.names)[
        np.asarray(getattr(model, "size_scaled", []), dtype=bool).nonzero()
    ]
    return _get_adapter_class(family)(draws.get_mean_distribution(), rng, None, size_scaled_names.tolist())


@stack_parameters.register(ERGM)
def _stack_parameters(family: ERGM, model: Any, blocks: dict[str, Array]) -> dict[str, Array]:
    if (parameters := stack_parameters.default(family, model, blocks)) is not None:
        return parameters
    draw_count = len(next(iter(blocks.values())))
    rows = [get_draw_distribution(model, blocks, k).parameters for k in range(draw_count)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _get_adapter_class(family: ERGM) -> type[GraphAuditAdapter]:
    return CenteredAuditAdapter if isinstance(family, CenteredERGM) else GraphAuditAdapter


def _read_observed_ties(family: ERGM, data: Any) -> np.ndarray:
    design = family.design
    ties = design.network.read_ties("The data", data) if hasattr(data, "adj") else family.ties(data)
    design.space.validate_ties(design.network, ties)
    return design.space.remove_dyads(ties, design.space.unobserved)
