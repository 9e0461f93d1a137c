"""Hooks that select the maximization methods of a family."""

from ...families.base import Family
from ...families.dispatch import hook
from .generic import create_generic_flip_maximizer, create_generic_maximizers
from .maximization import MaximizationState


@hook("extremes")
def create_maximizers(family: Family, seconds: float) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the log weight and of its negative. Witnesses are state numbers, or graphs."""
    return create_generic_maximizers(family, seconds)


@hook("extremes")
def create_flip_maximizer(family: Family, seconds: float) -> MaximizationState:
    """Start the maximisation of the loss across one change. A witness is state numbers, a site and its new state."""
    return create_generic_flip_maximizer(family, seconds)
