"""The density of states of a large Boltzmann machine, by block Gibbs."""

import numpy as np

from ...algorithms.annealing.importance_sampling import estimate_log_z_by_annealing
from ...diagnostics.density_estimation import (
    estimate_density_of_states,
    estimate_from_exact_draws,
    split_into_replicates,
)
from ...diagnostics.density_of_states import DensityEstimate
from ...families.base import Family
from ..distributions.layers import BOLTZMANN_CLASSES, Boltzmann, LayerDecomposition
from ..mcmc.block_gibbs import LayerChains

_DRAWS_PER_RUN, _SWEEPS_PER_DRAW = 4, 25
_MAX_SINGLE_SITE_UNITS = 100  # up to this many sites, population annealing is fast enough


@estimate_density_of_states.register(*BOLTZMANN_CLASSES)
def _estimate_density_of_states(
    family: Boltzmann, reference_family: Family | None, rng: np.random.Generator
) -> DensityEstimate:
    if family.n_sites <= _MAX_SINGLE_SITE_UNITS:
        return estimate_density_of_states.default(family, reference_family, rng)
    return estimate_from_exact_draws(family, reference_family, rng) or _estimate_by_block_gibbs(
        family, reference_family, rng
    )


def _estimate_by_block_gibbs(
    family: Boltzmann, reference_family: Family | None, rng: np.random.Generator
) -> DensityEstimate:
    """Continue the annealing runs, whose weights apportion the mass between modes that no chain mixes across."""
    log_z = estimate_log_z_by_annealing(family, random_seed=rng)
    decomposition = LayerDecomposition.from_family(family)
    core_spins = LayerChains(decomposition.core_rbm, log_z.ends).draw_samples(
        _DRAWS_PER_RUN, rng, _SWEEPS_PER_DRAW, len(decomposition.core_units)
    )
    states = family.encode(
        decomposition.draw_directed_layers(core_spins, rng)[..., : family.n_sites]
    ).reshape(-1, family.n_sites)
    replicates = split_into_replicates(family, reference_family, states, log_z.value)
    return DensityEstimate(
        replicates, "annealed importance sampling and block Gibbs", log_z.standard_error or 0.0
    )
