"""What reversing the parameters' signs does: condition PSR, Corollary 2.1, Remark 2.3 and Theorem 4.1."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core import parallel
from ..core.arrays import Array
from ..core.errors import InputError, create_unknown_name_error
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..core.quantity import Quantity
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .density_estimation import compute_density_of_states, enumerate_density_of_states, is_enumerable
from .density_of_states import DensityEstimate
from .log_weight_range import LogWeightRange, require_foes
from .lrep import lrep

_PROBE_OUTCOME_COUNT = 256


@dataclass(frozen=True)
class PSR:
    """Whether probabilities under -theta are the reciprocals of those under theta, up to a constant.

    Attributes
    ----------
    holds, proved
        The answer, and whether it is certain. A failure always is, since two outcomes show it.
    deviation
        The range over outcomes of ``log P(x | theta) + log P(x | -theta)``, which is 0 when PSR holds.
    """

    holds: bool
    proved: bool
    deviation: Quantity

    def __bool__(self) -> bool:
        return self.holds


def psr(distribution: Family, *, random_seed: Seed = 0) -> PSR:
    """Test the parameter sign reversal condition, which fails for the visible units of an RBM.

    Linear families meet it by construction. Others are enumerated, or tried at random outcomes.
    """
    family = check_family(distribution)
    if replicates := family.split_replicates():
        component_result = psr(replicates[0], random_seed=random_seed)
        return PSR(
            component_result.holds, component_result.proved, component_result.deviation / (1 / replicates[1])
        )
    negated_family = -family
    if is_sign_reversible(family, negated_family):
        return PSR(True, True, Quantity.exactly(0.0, "the log weight is linear in the parameters"))
    if is_exact := is_enumerable(family):
        density = enumerate_density_of_states(family, negated_family).replicates[0]
        log_weights, negated_log_weights = density.log_weights, np.asarray(density.reference_log_weights)
    else:
        log_weights, negated_log_weights = probe_log_weights(
            family, negated_family, parallel.create_generator(random_seed)
        )
    deviation = float(np.ptp(log_weights + negated_log_weights))
    condition_holds = bool(deviation <= 1e-10 * max(1.0, np.abs(log_weights).max()))
    if is_exact:
        return PSR(
            condition_holds, True, Quantity.exactly(0.0 if condition_holds else deviation, "enumeration")
        )
    return PSR(
        condition_holds,
        not condition_holds,
        Quantity(deviation, 0.0 if condition_holds else deviation, math.inf, "random outcomes"),
    )


@hook("terms")
def is_sign_reversible(family: Family, negated_family: Family) -> bool:
    """Return whether the parameters alone prove that ``negated_family`` has the negated log weights."""
    return False


@hook("terms")
def get_coefficient_names(family: Family) -> list[str]:
    """Return the names of the terms that the entries of the block ``theta`` multiply, if there are any."""
    return []


@hook("terms")
def probe_log_weights(
    family: Family, negated_family: Family, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the log weights of the same test outcomes under both distributions."""
    states = rng.integers(family.cardinalities, size=(_PROBE_OUTCOME_COUNT, family.n_sites))
    return family._log_weights(states), negated_family._log_weights(states)


@dataclass(frozen=True)
class SignReversal:
    """Where the mass lies before and after some parameters change sign, on the original model's scale.

    Attributes
    ----------
    epsilon, flipped
        The width of the modal set, and the distribution after the change.
    mass_before, mass_after
        The probability of the original's modal set under each. In an unstable model that meets PSR they tend to
        1 and 0 (Corollary 2.1).
    standardised_before, standardised_after
        The mean of the original's `standardised_log_likelihood` under each. They tend to 1 and 0 (Theorem 4.1).
    lrep_before, lrep_after
        The range of log weights found in each. PSR makes them equal under a full reversal.
    distance_from_reversal
        The largest difference between the standardised log-likelihoods of `flipped` and of the full reversal.
        When it is small, a partial flip acts as the full one does (Remark 2.3). None unless enumerable.
    """

    epsilon: float
    flipped: Family
    mass_before: Quantity
    mass_after: Quantity
    standardised_before: Quantity
    standardised_after: Quantity
    lrep_before: Quantity
    lrep_after: Quantity
    distance_from_reversal: float | None


def sign_reversal(
    distribution: Family,
    epsilon: float = 0.1,
    *,
    flip: str | Iterable[str] | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> SignReversal:
    """Measure how the mass moves when the parameters change sign.

    Parameters
    ----------
    distribution
        Any distribution without zeros. Results are exact up to 2**24 outcomes, and estimated beyond.
    epsilon
        The width of the modal set.
    flip
        The parameter blocks ("weights") or coefficients ("triangle") to reverse. By default, all.
    random_seed, cores, client, progressbar
        For the simulation, where one is needed.
    """
    family, rng = check_family(distribution), parallel.create_generator(random_seed)
    require_foes(family)
    log_weight_range = LogWeightRange.from_lrep(extremes := lrep(family))
    log_weight_range.compute_threshold(epsilon)
    flipped_family = -family if flip is None else _negate_parameters(family, flip)
    with parallel.workers(cores, client), enable_progress(progressbar):
        original_estimate = compute_density_of_states(family, rng, family)
        flipped_estimate = compute_density_of_states(flipped_family, rng, family)
    distance = None
    if original_estimate.exact:
        log_weight_range = LogWeightRange.from_family(family, original_estimate.replicates[0].log_weights)
        paired_density = enumerate_density_of_states(flipped_family, -family).replicates[0]
        partial_standardized, full_standardized = (
            LogWeightRange.from_family(family, log_weights).standardize(log_weights)
            for log_weights in (paired_density.log_weights, np.asarray(paired_density.reference_log_weights))
        )
        distance = float(np.abs(partial_standardized - full_standardized).max())

    def compute_modal_mass(density_estimate: DensityEstimate) -> Quantity:
        return density_estimate.compute_quantity(
            lambda density: density.compute_expectation(
                log_weight_range.compute_modal_mask(np.asarray(density.reference_log_weights), epsilon)
            ),
            0,
            1,
            shared_error=density_estimate.resolution,
        )

    return SignReversal(
        epsilon,
        flipped_family,
        compute_modal_mass(original_estimate),
        compute_modal_mass(flipped_estimate),
        _compute_mean_standardized(original_estimate, log_weight_range),
        _compute_mean_standardized(flipped_estimate, log_weight_range),
        extremes,
        lrep(flipped_family),
        distance,
    )


def _compute_mean_standardized(
    density_estimate: DensityEstimate, log_weight_range: LogWeightRange
) -> Quantity:
    return density_estimate.compute_quantity(
        lambda density: density.compute_expectation(
            log_weight_range.standardize(np.asarray(density.reference_log_weights))
        ),
        0.0,
        1.0,
    )


def _negate_parameters(family: Family, flip: str | Iterable[str]) -> Family:
    names = flip if isinstance(flip, Iterable) and not isinstance(flip, str) else [flip]
    parameters = {name: np.array(values, dtype=np.float64) for name, values in family.parameters.items()}
    component, _ = family.split_replicates() or (family, 1)
    coefficient_names = get_coefficient_names(component)
    if "theta" not in parameters or parameters["theta"].shape != (len(coefficient_names),):
        coefficient_names = []
    if not (names := list(dict.fromkeys(names))):
        raise InputError("flip names nothing. Leave it out to reverse every parameter.")
    for name in names:
        if name in parameters:
            parameters[name] *= -1
        elif name in coefficient_names:
            parameters["theta"][coefficient_names.index(name)] *= -1
        else:
            raise create_unknown_name_error("parameter", name, [*parameters, *coefficient_names])
    return family.with_parameters(**parameters)


def standardised_log_likelihood(
    distribution: Family, x: ArrayLike | None = None, *, random_seed: Seed = None
) -> Array | Quantity:
    """Return ``log(P(x) / min P) / LREP``, which is 0 at an anti-mode and 1 at a mode (Theorem 4.1).

    Parameters
    ----------
    distribution
        Any distribution without zeros. Where LREP is not exact, the extremes found stand for the true ones.
    x
        Outcomes whose last axis is the site. Without them, the result is the mean under the distribution, as a
        `Quantity`; it tends to 1 in an unstable model.
    random_seed
        For the simulation, where the mean needs one.
    """
    family = check_family(distribution)
    log_weight_range = LogWeightRange.from_family(family)
    if x is not None:
        return log_weight_range.standardize(np.asarray(family.log_weight(x)))[()]
    density_estimate = compute_density_of_states(family, parallel.create_generator(random_seed), family)
    return _compute_mean_standardized(
        density_estimate,
        LogWeightRange.from_family(family, density_estimate.replicates[0].log_weights)
        if density_estimate.exact
        else log_weight_range,
    )
