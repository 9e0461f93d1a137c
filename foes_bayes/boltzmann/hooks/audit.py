"""The audit adapter of an RBM, which scores all draws together."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ...adapters.base import AuditAdapter
from ...adapters.draws import ParameterDraws
from ...adapters.factory import create_audit_adapter
from ...core.arrays import Array
from ...core.quantity import Quantity
from ...mrf.audit.spins import SpinAdapter
from ...mrf.distributions.spins import log2cosh
from ...mrf.main_effects import build_spin_tables
from ..distributions.rbm import RBM
from ..lrep_bounds import rbm_bounds
from ..main_effects import approximate_rbm_fields

_MAX_WEIGHTS_FOR_BOUNDS = 2000


class RBMAuditAdapter(SpinAdapter):
    """The visible units of an RBM."""

    family: RBM
    map_cell_count = 21**2

    def get_lrep_bounds(self, family: RBM) -> pd.DataFrame | None:
        """Return the bounds of Proposition 3.2, for a small RBM."""
        is_small = family.weights.size <= _MAX_WEIGHTS_FOR_BOUNDS
        return rbm_bounds(family, time_budget=0).to_frame() if is_small else None

    @property
    def _cells_per_draw(self) -> int:
        return max(self.family.weights.size, 128 * self.family.n_hidden, self.n_sites)

    def _compute_log_z_lower_bound(self, family: RBM) -> Quantity:
        """Return the mean-field bound, optimised from the data's means."""
        assert self.complete_rows is not None
        visible_bias, hidden_bias, weights = family.visible_bias, family.hidden_bias, family.weights
        means = 2 * self.complete_rows.state_proportions[:, 1] - 1
        for _ in range(100):
            means = np.tanh(visible_bias + weights @ np.tanh(hidden_bias + means @ weights))
        entropy = special.entr([(1 + means) / 2, (1 - means) / 2]).sum()
        bound = float(visible_bias @ means + log2cosh(hidden_bias + means @ weights).sum() + entropy)
        return Quantity(bound, bound, method="mean field")

    def _compute_main_effects(self, draws: ParameterDraws) -> Array:
        return build_spin_tables(
            approximate_rbm_fields(*map(draws.get_block, ("visible_bias", "hidden_bias", "weights")))
        )

    def _compute_log_weights(self, draws: ParameterDraws, states: Array) -> Array:
        spins = 2.0 * states - 1
        abs_fields = np.abs(spins @ draws.get_block("weights") + draws.get_block("hidden_bias")[:, None])
        return draws.get_block("visible_bias") @ spins.T + (
            abs_fields + np.log1p(np.exp(-2 * abs_fields))
        ).sum(axis=-1)


@create_audit_adapter.register(RBM)
def _create_adapter(
    family: RBM, data: Any, rng: np.random.Generator, names: list[str] | None = None
) -> AuditAdapter:
    return (RBMAuditAdapter if type(family) is RBM else SpinAdapter)(family, data, names)
