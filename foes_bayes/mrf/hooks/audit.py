"""Selection of the audit adapter of a Markov random field or a spin family."""

from typing import Any

import numpy as np

from ...adapters.base import AuditAdapter
from ...adapters.factory import create_audit_adapter, stack_parameters
from ...core.arrays import Array
from ...families.base import Family
from ..audit.fields import MRFAdapter
from ..audit.spins import IsingAdapter, SpinAdapter
from ..distributions.ising import Ising
from ..distributions.mrf import MRF
from ..distributions.spins import SpinFamily


@create_audit_adapter.register(MRF, SpinFamily)
def _create_adapter(
    family: Family, data: Any, rng: np.random.Generator, names: list[str] | None = None
) -> AuditAdapter:
    if isinstance(family, MRF):
        return MRFAdapter(family, data, names)
    return (IsingAdapter if type(family) is Ising else SpinAdapter)(family, data, names)


@stack_parameters.register(Ising)
def _stack_parameters(family: Ising, model: Any, blocks: dict[str, Array]) -> dict[str, Array] | None:
    # The dense coupling matrices of all draws may not fit in memory.
    return None if type(family) is Ising else stack_parameters.default(family, model, blocks)
