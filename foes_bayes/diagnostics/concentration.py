"""Concentration of mass: modal sets (Theorem 2.3), entropy and the effective number of outcomes."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..core import parallel
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..core.quantity import Quantity
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .density_estimation import compute_density_of_states
from .density_of_states import DensityEstimate, DensityOfStates
from .log_weight_range import LogWeightRange
from .lrep import lrep
from .population_annealing import estimate_density_by_annealing

_MAX_FLOAT_LOG = math.log(np.finfo(float).max)


def entropy(
    distribution: Family,
    *,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> Quantity:
    """Return the entropy in nats.

    It is exact for independent sites or ties and up to 2**24 outcomes. Beyond that it is estimated, as log Z
    less the mean log weight, with a standard error.
    """
    family = check_family(distribution)
    if replicates := family.split_replicates():
        component, copy_count = replicates
        component_entropy = entropy(
            component, random_seed=random_seed, cores=cores, client=client, progressbar=progressbar
        )
        return component_entropy / (1 / copy_count)
    if (entropy_nats := get_closed_form_entropy(family)) is not None:
        return Quantity.exactly(entropy_nats, "closed form")
    with parallel.workers(cores, client), enable_progress(progressbar):
        density_estimate = compute_density_of_states(family, parallel.create_generator(random_seed))
    return density_estimate.compute_quantity(
        DensityOfStates.compute_entropy, 0.0, family.log_n_outcomes, shared_error=density_estimate.log_z_error
    )


@hook("entropy")
def get_closed_form_entropy(family: Family) -> float | None:
    """Return the entropy in nats, or None if it has no closed form."""
    return None


def effective_outcomes(distribution: Family, **options: Any) -> Quantity:
    """Return the number of equally likely outcomes that would have the same entropy.

    It takes the options of `entropy`. Past 1e308 it is infinite: use ``.log10``, which never overflows.
    """
    entropy_nats = entropy(distribution, **options)
    value, lower, upper = (
        math.exp(log_value) if log_value < _MAX_FLOAT_LOG else math.inf
        for log_value in (entropy_nats.value, entropy_nats.lower, entropy_nats.upper)
    )
    standard_error = None if entropy_nats.standard_error is None else value * entropy_nats.standard_error
    return Quantity(
        value, lower, upper, entropy_nats.method, standard_error, {"log10": entropy_nats.value / math.log(10)}
    )


@dataclass(frozen=True, repr=False)
class ModalSet:
    """The outcomes whose log probability is within ``epsilon * LREP`` of the mode's.

    Attributes
    ----------
    epsilon, threshold
        Members have a log weight above `threshold`.
    extremes_exact
        Whether LREP is exact. If not, the set is measured between the likeliest and least likely outcomes found.
    mass
        The set's probability.
    guaranteed_mass
        The least probability that Theorem 2.3's proof allows it, from LREP alone.
    """

    epsilon: float
    threshold: float
    extremes_exact: bool
    mass: Quantity
    guaranteed_mass: float
    _family: Family
    _levels: LogWeightRange
    _density_estimate: DensityEstimate = field(compare=False)
    _seed: int

    @cached_property
    def log_size(self) -> Quantity:
        """The log of the number of members. An estimate takes a simulation of its own, run on first use.

        Its standard error is infinite if a phase transition carried the simulation past the threshold.
        """
        family, density_estimate = self._family, self._density_estimate
        if not density_estimate.exact:
            mode, rng = family.encode(lrep(family).mode), np.random.default_rng(self._seed)
            density_estimate = estimate_density_by_annealing(
                family, mode, None, self.threshold + self._levels.rounding_tolerance, rng
            )

        def compute_log_count(density: DensityOfStates) -> float:
            return max(density.compute_log_count(self._get_member_mask(density)), 0.0)

        log_size = density_estimate.compute_quantity(compute_log_count, 0.0, family.log_n_outcomes)
        return (
            log_size
            if density_estimate.exact or self._has_sufficient_ess(density_estimate)
            else replace(log_size, standard_error=math.inf)
        )

    def _get_member_mask(self, density: DensityOfStates) -> np.ndarray:
        return self._levels.compute_modal_mask(density.log_weights, self.epsilon)

    def _has_sufficient_ess(self, density_estimate: DensityEstimate) -> bool:
        """Return whether the members' counts have an effective sample size of at least 4."""
        log_counts = np.concatenate(
            [
                np.asarray(density.log_counts)[self._get_member_mask(density)]
                for density in density_estimate.replicates
            ]
        )
        return len(log_counts) > 0 and 1 / np.square(special.softmax(log_counts)).sum() >= 4

    def __repr__(self) -> str:
        size_text = f", {math.exp(self.log_size.value):,.0f} outcomes" if self._density_estimate.exact else ""
        return f"ModalSet(epsilon={self.epsilon:g}{size_text}, mass {self.mass})"


def modal_set(
    distribution: Family,
    epsilon: float = 0.1,
    *,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> ModalSet:
    """Measure the epsilon-modal set, which holds all the mass of an unstable model as N grows (Theorem 2.3).

    Parameters
    ----------
    distribution
        Any distribution without zeros. Results are exact up to 2**24 outcomes, and estimated beyond.
    epsilon
        The share of the range of log probabilities that counts as near the mode.
    random_seed, cores, client, progressbar
        For the simulation, where one is needed.
    """
    family, rng = check_family(distribution), parallel.create_generator(random_seed)
    log_weight_range = LogWeightRange.from_family(family)
    log_weight_range.compute_threshold(epsilon)
    with parallel.workers(cores, client), enable_progress(progressbar):
        density_estimate = compute_density_of_states(family, rng)
    if density_estimate.exact:
        log_weight_range = LogWeightRange.from_family(family, density_estimate.replicates[0].log_weights)
    guaranteed_mass = float(special.expit(epsilon * log_weight_range.width - family.log_n_outcomes))
    mass = density_estimate.compute_quantity(
        lambda density: density.compute_expectation(
            log_weight_range.compute_modal_mask(density.log_weights, epsilon)
        ),
        guaranteed_mass,
        1.0,
        shared_error=density_estimate.resolution,
    )
    seed = int(rng.integers(2**62))
    return ModalSet(
        epsilon,
        log_weight_range.compute_threshold(epsilon),
        log_weight_range.exact,
        mass,
        guaranteed_mass,
        family,
        log_weight_range,
        density_estimate,
        seed,
    )
