"""Select a method for computing the density of states."""

import numpy as np

from ..algorithms.exact import enumeration
from ..algorithms.exact.sampler import get_exact_sampler
from ..core.arrays import Array
from ..core.errors import InputError
from ..families.base import Family
from ..families.dispatch import hook
from .density_of_states import REPLICATE_COUNT, DensityEstimate, DensityOfStates
from .log_z import compute_exact_log_z
from .lrep import lrep
from .population_annealing import estimate_density_by_annealing

MAX_ENUMERATED_OUTCOMES, MAX_FAST_ENUMERATED_OUTCOMES = 2**24, 2**18
_MAX_DRAWS, _MAX_CELLS = 4096, 2**24


@hook("entropy")
def is_enumerable(family: Family, max_outcomes: int = MAX_ENUMERATED_OUTCOMES) -> bool:
    """Return whether every outcome can be enumerated in a few seconds."""
    has_slow_rule = enumeration.is_feasible(family, max_outcomes) and family.site_rule().allocates
    return enumeration.is_feasible(
        family, min(max_outcomes, enumeration.MAX_AUTO_OUTCOMES) if has_slow_rule else max_outcomes
    )


@hook("entropy")
def enumerate_density_of_states(family: Family, reference_family: Family | None = None) -> DensityEstimate:
    """Count every outcome of positive weight."""
    log_weights = enumeration.compute_log_weights(family)
    if not (feasible_mask := np.isfinite(log_weights)).any():
        raise InputError("Every outcome has weight zero, so this is not a distribution.")
    reference_log_weights = (
        None if reference_family is None else enumeration.compute_log_weights(reference_family)[feasible_mask]
    )
    return DensityEstimate(
        [DensityOfStates(log_weights[feasible_mask], 0.0, reference_log_weights)], "enumeration"
    )


def compute_density_of_states(
    family: Family, rng: np.random.Generator, reference_family: Family | None = None
) -> DensityEstimate:
    """Return a density of states that is accurate where the mass lies, which suffices for expectations."""
    if is_enumerable(family):
        return enumerate_density_of_states(family, reference_family)
    return estimate_density_of_states(family, reference_family, rng)


@hook("entropy")
def estimate_density_of_states(
    family: Family, reference_family: Family | None, rng: np.random.Generator
) -> DensityEstimate:
    """Estimate the density of states of a family that is too large to enumerate."""
    if estimate := estimate_from_exact_draws(family, reference_family, rng):
        return estimate
    return estimate_density_by_annealing(
        family, family.encode(lrep(family).mode), reference_family, -np.inf, rng
    )


def estimate_from_exact_draws(
    family: Family, reference_family: Family | None, rng: np.random.Generator
) -> DensityEstimate | None:
    """Estimate the density of states from exact draws, or return None without an exact sampler and log Z."""
    if (sampler := get_exact_sampler(family)) and (log_z := compute_exact_log_z(family)) is not None:
        draw_count = int(np.clip(_MAX_CELLS // family.n_sites, 64, _MAX_DRAWS))
        states = np.asarray(sampler[1](draw_count, rng), dtype=np.int64)
        return DensityEstimate(
            split_into_replicates(family, reference_family, states, log_z.value), "exact draws"
        )
    return None


def split_into_replicates(
    family: Family, reference_family: Family | None, states: Array, log_z: float
) -> list[DensityOfStates]:
    """Split draws of state numbers into `REPLICATE_COUNT` estimates of the density of states."""
    return [
        DensityOfStates.from_draws(
            family._log_weights(state_batch),
            log_z,
            reference_family._log_weights(state_batch) if reference_family else None,
        )
        for state_batch in np.array_split(states, REPLICATE_COUNT)
    ]
