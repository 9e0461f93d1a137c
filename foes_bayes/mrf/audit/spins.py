"""The audit of spin families, with all draws of an Ising model scored together."""

from typing import Any

import numpy as np

from ...adapters.base import MapAxis
from ...adapters.draws import ParameterDraws
from ...adapters.generic import GenericAuditAdapter
from ...adapters.thresholds import DEGENERATE
from ...core.arrays import Array
from ...families.base import Family
from ..distributions.ising import Ising
from ..main_effects import build_spin_tables
from .fields import FieldAdapter


class SpinAdapter(GenericAuditAdapter):
    """Any Boltzmann machine, visible or joint."""

    def suggest_remedies(self, family: Family, verdict: str) -> list[str]:
        """Name the scale to which a stable prior would hold the interactions."""
        if type(family) is Ising:
            name, values = "couplings", family.edges[1]
        else:
            name = next(name for name in family.parameters if name.startswith(("weights", "couplings")))
            values = family.parameters[name]
        root_mean_square = np.sqrt(np.mean(np.square(values)))
        stable_scale = family.n_sites / max(values.size, 1)
        advice = [
            f"Shrink the {name}, whose root mean square is {root_mean_square:.3g} in -1/+1 coding. The "
            "stable scale is C times N over their number, and they stand at C = "
            f"{root_mean_square / stable_scale:.3g}.",
            "Refit under fb.StablePrior(c=...) with a c below that. Outside this package, add weight decay.",
        ]
        if verdict == DEGENERATE and (spectral_norm := _estimate_spectral_norm(family, values)) > 1:
            advice[0] += (
                f" Together they amplify one pattern by a factor of {spectral_norm:.3g}; past 1, "
                "the mass starts to gather on it and its opposite."
            )
        return advice

    def get_map_axes(self, family: Family) -> list[MapAxis]:
        """Offer all biases against all interactions, and then each block."""
        names = ["fields", "couplings"] if type(family) is Ising else list(family.parameters)
        interaction_names = tuple(name for name in names if name.startswith(("weights", "couplings")))
        bias_names = tuple(name for name in names if name not in interaction_names)
        combined_axes = [
            MapAxis(bias_names[0] if len(bias_names) == 1 else "biases", bias_names),
            MapAxis(interaction_names[0].split("_")[0], interaction_names),
        ]
        return combined_axes + [MapAxis(name, (name,)) for name in names]


class IsingAdapter(SpinAdapter, FieldAdapter):
    """An Ising distribution. A single one may be large and sparse, so only draws use the full matrix."""

    def __init__(self, family: Family, data: Any = None, names: list[str] | None = None) -> None:
        super().__init__(family, data, names)
        if family.n_sites <= 30:  # the extremes of so few spins are solved quickly
            self.map_cell_count = 21**2

    def _compute_main_effects(self, draws: ParameterDraws) -> Array:
        return (
            build_spin_tables(draws.get_block("fields"))
            if draws.is_stacked
            else super()._compute_main_effects(draws)
        )

    def _compute_log_weights(self, draws: ParameterDraws, states: Array) -> Array:
        if not draws.is_stacked:
            return super()._compute_log_weights(draws, states)
        spins = 2.0 * states - 1
        return draws.get_block("fields") @ spins.T + np.einsum(
            "dri,ri->dr", spins @ np.triu(draws.get_block("couplings"), 1), spins
        )

    @property
    def _cells_per_draw(self) -> int:
        return max(self.n_sites, 128) * self.n_sites


def _estimate_spectral_norm(family: Family, weights: Array) -> float:
    """Estimate the spectral norm of the interactions by power iteration."""
    matrix = family.sparse_couplings if type(family) is Ising else weights
    vector = np.random.default_rng(0).normal(size=matrix.shape[1])
    for _ in range(30):
        vector = matrix.T @ (matrix @ vector)
        vector /= np.linalg.norm(vector) or 1.0
    return float(np.linalg.norm(matrix @ vector))
