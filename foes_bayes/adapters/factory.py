"""Hooks that bind a family, or a fitted model's draws, to an audit adapter."""

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..families.base import Family
from ..families.dispatch import hook
from .base import AuditAdapter
from .draws import ParameterDraws
from .generic import GenericAuditAdapter

#: The key of the only component of an audit that is not of multiple networks.
SINGLE_COMPONENT = ""
_MAX_STACKED_VALUES = 2**25


@hook("audit")
def create_audit_adapter(
    family: Family, data: Any, rng: np.random.Generator, names: list[str] | None = None
) -> AuditAdapter:
    """Return the audit adapter for ``family`` and ``data``."""
    return GenericAuditAdapter(family, data, names)


@hook("audit")
def create_model_adapter(
    family: Family, model: Any, draws: ParameterDraws, rng: np.random.Generator
) -> AuditAdapter:
    """Return the audit adapter for one component of ``model``, whose ``draws`` belong to ``family``."""
    return create_audit_adapter(family, model.observed, rng, model.columns)


@hook("model")
def split_model_draws(model: Any, blocks: dict[str, Array]) -> dict[str, ParameterDraws]:
    """Convert draws of the model's ``blocks`` to draws of its family, for each separately audited component."""
    draw_count, first_distribution = (
        len(next(iter(blocks.values()), [0])),
        get_draw_distribution(model, blocks, 0),
    )
    if draw_count == 1:
        return {SINGLE_COMPONENT: ParameterDraws(first_distribution, {})}
    if (
        draw_count * first_distribution.n_sites**2 <= _MAX_STACKED_VALUES
        and (parameters := model.family_parameters(blocks)) is not None
    ):
        return {SINGLE_COMPONENT: ParameterDraws(first_distribution, parameters)}
    if (parameters := stack_parameters(first_distribution, model, blocks)) is not None:
        return {SINGLE_COMPONENT: ParameterDraws(first_distribution, parameters)}
    return {SINGLE_COMPONENT: ParameterDraws(first_distribution, blocks, model.distribution)}


@hook("audit")
def stack_parameters(family: Family, model: Any, blocks: dict[str, Array]) -> dict[str, Array] | None:
    """Return the family's parameter blocks at every draw, or None to build each draw from the model's blocks."""
    parameters = get_draw_distribution(model, blocks, -1).parameters
    if all(
        name in blocks and np.array_equal(blocks[name][-1], last_values)
        for name, last_values in parameters.items()
    ):
        return {name: blocks[name] for name in parameters}
    return None


def get_draw_distribution(model: Any, blocks: dict[str, Array], index: int) -> Family:
    """Return a model's distribution at one draw of its blocks."""
    return model.distribution({name: values[index] for name, values in blocks.items()})
