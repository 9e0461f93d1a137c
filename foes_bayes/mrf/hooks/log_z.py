"""Estimates and variational bounds of log Z for Markov random fields."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...algorithms.annealing.importance_sampling import (
    estimate_log_z_by_annealing,
    get_annealing_path,
    probe_max_log_weight,
)
from ...algorithms.annealing.paths import AnnealingPath
from ...core.arrays import Array
from ...core.errors import AccuracyError, check_options
from ...core.parallel import Seed
from ...core.quantity import Quantity
from ...diagnostics.log_z import estimate_log_z, run_variational_method
from ...diagnostics.marginals import select_marginal_method
from ..annealing_path import PottsPath
from ..distributions.conversions import convert_to_potts
from ..distributions.ising import Ising
from ..distributions.mrf import MRF
from ..variational.belief_propagation import compute_bethe_log_z, propagate_beliefs
from ..variational.factor_graph import require_mrf
from ..variational.hypertree import compute_hypertree_bound
from ..variational.mean_field import compute_mean_field_bound
from ..variational.tree_reweighted import compute_reweighted_bound

#: Each takes an MRF and its own options, and returns log Z with ``marginals`` among its details.
VARIATIONAL_METHODS: dict[str, Callable[..., Quantity]] = {
    "bethe": compute_bethe_log_z,
    "trw": compute_reweighted_bound,
    "hypertree": compute_hypertree_bound,
    "mean_field": compute_mean_field_bound,
}
_MAX_SIMULATION_ENTRIES, _MAX_SMALL_MODEL_SITES = 20_000, 300


@run_variational_method.register(MRF, Ising)
def _run_variational(family: MRF | Ising, method: str, options: Mapping[str, Any]) -> Quantity:
    check_options(method, options, VARIATIONAL_METHODS[method])
    return VARIATIONAL_METHODS[method](require_mrf(family, f"Method {method!r}"), **options)


@get_annealing_path.register(MRF, Ising)
def _get_annealing_path(
    family: MRF | Ising, starts: Array | None
) -> tuple[AnnealingPath, Array | None, float]:
    if isinstance(family, MRF) and 0 < len(family.evidence) < family.n_sites and starts is None:
        family = family.unobserved()  # few uniform draws would agree with the evidence
    if (potts := convert_to_potts(family)) is None:
        return get_annealing_path.default(family, starts)
    return PottsPath(family, potts), starts, probe_max_log_weight(family, starts)


@select_marginal_method.register(MRF, Ising)
def _select_marginal_method(family: MRF | Ising) -> str:
    return "sampling" if is_simulation_feasible(require_mrf(family, "Belief propagation")) else "bethe"


@estimate_log_z.register(MRF, Ising)
def _estimate_log_z(distribution: MRF | Ising, random_seed: Seed) -> Quantity:
    mrf = require_mrf(distribution, "Bounding log Z")
    lower_bound, upper_bound = compute_mean_field_bound(mrf), compute_hypertree_bound(mrf)
    estimate = None
    if is_simulation_feasible(mrf):
        # The time for a fixed error is quadratic in n_sites, so the tolerance grows with n_sites.
        unobserved_model = mrf.unobserved() if mrf.evidence else distribution
        tolerance = max(0.03, mrf.n_sites / 8000)
        with contextlib.suppress(AccuracyError):
            estimate = estimate_log_z_by_annealing(
                unobserved_model, tolerance=tolerance, random_seed=random_seed
            )
    margin = 4 * (estimate.standard_error or 0.0) if estimate is not None else 0.0
    # An estimate outside the bounds by more than the margin is wrong, and so is its standard error.
    if estimate is None or not lower_bound.lower - margin <= estimate.value <= upper_bound.upper + margin:
        # From uniform messages, a symmetric model stays at its disordered fixed point for any coupling.
        estimate = propagate_beliefs(mrf, initial_marginals=lower_bound.marginals).log_z
    lower = min(max(lower_bound.lower, estimate.lower), upper_bound.upper)
    upper = min(upper_bound.upper, estimate.upper)
    method = f"{estimate.method}, between the {lower_bound.method} and the {upper_bound.method}"
    return replace(
        estimate, value=float(np.clip(estimate.value, lower, upper)), lower=lower, upper=upper, method=method
    )


def is_simulation_feasible(mrf: MRF) -> bool:
    """Return whether single-site chains are cheap and irreducible: the tables are small and have no zeros."""
    factors = mrf.free_factors
    max_entries = _MAX_SIMULATION_ENTRIES * (10 if factors.n_sites <= _MAX_SMALL_MODEL_SITES else 1)
    return bool(factors.table_sizes.sum() <= max_entries and np.isfinite(factors.tables).all())
