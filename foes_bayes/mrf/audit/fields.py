"""Audit adapters of Markov random fields."""

from typing import Any

import numpy as np

from ...adapters.base import MapAxis
from ...adapters.draws import ParameterDraws
from ...adapters.generic import DrawBoundFunction, GenericAuditAdapter
from ...core.quantity import Quantity
from ...core.segments import concatenate_ranges
from ...diagnostics.log_z import log_z
from ...families.base import Family
from .reference_bounds import ReferenceBounds, needs_reference_bounds


class FieldAdapter(GenericAuditAdapter):
    """An MRF, whose log weight is linear in its parameters and whose log Z has a mean-field bound."""

    def _create_shared_bound(self, draws: ParameterDraws, time_budget: float) -> DrawBoundFunction | None:
        return ReferenceBounds(draws, time_budget).bound_lrep if needs_reference_bounds(draws) else None

    def _compute_log_z_lower_bound(self, family: Family) -> Quantity:
        return log_z(family, method="mean_field", random_seed=0, progressbar=False)


class MRFAdapter(FieldAdapter):
    """An MRF with general factors."""

    def get_map_axes(self, family: Any) -> list[MapAxis]:
        """Return one axis for the factors of single sites, and one for all others."""
        factors, is_unary = family.factors, np.zeros(len(family.parameters["log_tables"]), dtype=bool)
        is_unary[
            concatenate_ranges(
                factors.table_starts[factors.arities == 1], factors.table_sizes[factors.arities == 1]
            )
        ] = True
        masks = {"site factors": is_unary, "other factors": ~is_unary}
        return [MapAxis(label, ("log_tables",), mask=mask) for label, mask in masks.items() if mask.any()]
