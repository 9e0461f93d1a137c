"""Audit adapters of elementary families."""

from typing import Any

import numpy as np

from ...adapters.base import AuditAdapter
from ...adapters.factory import create_audit_adapter
from ...adapters.generic import GenericAuditAdapter
from ...families.base import Family
from ..distributions.exponential import ExponentialFamily
from ..distributions.independent import Independent


class IndependentAdapter(GenericAuditAdapter):
    """Independent sites."""

    @property
    def has_dependence(self) -> bool:
        """Whether the family has any dependence at all."""
        return False


class ExponentialFamilyAdapter(GenericAuditAdapter):
    """An exponential family over a user's statistics."""

    def get_parameter_names(self, family: ExponentialFamily) -> list[str] | None:
        """Return the statistics' names, if there is one parameter for each."""
        return family.names if len(family.names) == family.parameters["theta"].size else None


@create_audit_adapter.register(Independent, ExponentialFamily)
def _create_adapter(
    family: Family, data: Any, rng: np.random.Generator, names: list[str] | None = None
) -> AuditAdapter:
    return (IndependentAdapter if isinstance(family, Independent) else ExponentialFamilyAdapter)(
        family, data, names
    )
