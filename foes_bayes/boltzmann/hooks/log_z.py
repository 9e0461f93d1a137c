"""Annealing paths and variational bounds of Boltzmann machines."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...algorithms.annealing.importance_sampling import get_annealing_path, probe_max_log_weight
from ...algorithms.annealing.paths import AnnealingPath
from ...core.arrays import Array
from ...core.errors import InputError
from ...core.quantity import Quantity
from ...diagnostics.log_z import estimate_log_z, run_variational_method
from ...diagnostics.marginals import select_marginal_method
from ..annealing_path import LayerPath, estimate_independent_fields
from ..distributions.deep import DBM, JointDBM
from ..distributions.layers import BOLTZMANN_CLASSES, Boltzmann, LayerDecomposition
from ..distributions.rbm import RBM, JointRBM

# The joint forms are Ising distributions, but block Gibbs is faster on them than the methods for general fields.
estimate_log_z.register(JointRBM, JointDBM)(estimate_log_z.default)
select_marginal_method.register(JointRBM, JointDBM)(select_marginal_method.default)


@run_variational_method.register(RBM, DBM)
def _run_variational(family: RBM | DBM, method: str, options: Mapping[str, Any]) -> Quantity:
    """Bound the joint distribution, which has the same Z."""
    result = run_variational_method(family.joint(), method, options)
    return replace(result, details=result.details | {"marginals": result.marginals.first(family.n_sites)})


@get_annealing_path.register(*BOLTZMANN_CLASSES)
def _get_annealing_path(family: Boltzmann, starts: Array | None) -> tuple[AnnealingPath, Array | None, float]:
    if not isinstance(family, RBM):
        if starts is not None:
            raise InputError(f"starts cannot be used with {family!r}, whose runs move through hidden layers.")
        family = LayerDecomposition.from_family(family).core_rbm
    spins = None if starts is None else family.decode(starts)
    fields = np.zeros(family.n_sites) if spins is None else estimate_independent_fields(spins)
    return LayerPath(family, fields), spins, probe_max_log_weight(family, starts)
