"""How fast a chain mixes, computed exactly from its transition matrix."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special
from scipy.sparse import linalg

from ..algorithms.exact import enumeration
from ..algorithms.mcmc.latent_units import get_joint_distribution, get_scan_order
from ..core.arrays import Array, validate_integer
from ..core.errors import AccuracyError, InputError, LimitError, create_unknown_name_error
from ..core.quantity import Quantity
from ..families.base import Family, check_family

MAX_TRANSITIONS = 2**21  # outcomes times the states of all sites together: 16 binary sites
_MAX_DENSE_OUTCOMES = 128
_MIN_SPECTRAL_GAP = 1e-12  # below this, rounding hides the distance of an eigenvalue from 1


@dataclass(frozen=True, repr=False)
class ExactMixing:
    """The exact convergence of a sampler on a small model.

    Attributes
    ----------
    spectral_gap
        One minus the second largest modulus among the eigenvalues of one sweep.
    total_variation
        The distance from the target after each sweep (row), from each start (column).
    """

    method: str
    spectral_gap: Quantity
    total_variation: pd.DataFrame

    @property
    def relaxation_time(self) -> float:
        """The reciprocal of the gap: about the number of sweeps in which the slowest error falls by e."""
        return 1 / self.spectral_gap.value if self.spectral_gap.value else math.inf

    def plot(self, ax: Any = None) -> Any:
        """Draw the total-variation curves, and return the axes."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        for start_name, curve in self.total_variation.items():
            ax.plot(curve, label=str(start_name))
        ax.set(xlabel="Sweeps", ylabel="Total variation from the target", ylim=(-0.02, 1.02))
        for text in ax.legend(title="Start").get_texts():
            text.set_parse_math(False)
        return ax

    def __repr__(self) -> str:
        final_distances = self.total_variation.iloc[-1]
        return (
            f"Spectral gap of a {self.method} sweep: {self.spectral_gap!r}\n"
            f"Total variation after {final_distances.name} sweeps: "
            f"at most {final_distances.max():.3g} over {len(final_distances)} starts"
        )


def has_tractable_transitions(family: Family, max_transitions: int = MAX_TRANSITIONS) -> bool:
    """Return whether the transition matrices have at most ``max_transitions`` entries."""
    return enumeration.is_feasible(family, max_transitions) and enumeration.is_feasible(
        joint_distribution := get_joint_distribution(family),
        max_transitions / joint_distribution.cardinalities.sum(),
    )


def exact_mixing(
    distribution: Family,
    method: str = "gibbs",
    *,
    sweeps: int = 100,
    starts: Mapping[str, ArrayLike] | None = None,
) -> ExactMixing:
    """Compute the spectral gap and the total-variation curves of a single-site sampler.

    Parameters
    ----------
    distribution
        A distribution with at most about 2^16 outcomes, hidden units included.
    method
        "gibbs" or "metropolis".
    sweeps
        The length of the curves.
    starts
        Outcomes to start from, by name. By default the mode, the anti-mode and a uniformly random outcome.
    """
    check_family(distribution)
    if method not in ("gibbs", "metropolis"):
        raise create_unknown_name_error("method", method, ["gibbs", "metropolis"])
    validate_integer("sweeps", sweeps)
    if not has_tractable_transitions(distribution):
        raise LimitError(
            f"{distribution!r} is too large for its transition matrix: the limit is about 2^16 outcomes, hidden "
            "units included. Use fb.mixing, which runs chains."
        )
    joint_distribution = get_joint_distribution(distribution)
    log_weights = enumeration.compute_log_weights(joint_distribution)
    target_probabilities = enumeration.compute_probabilities(joint_distribution)
    apply_sweep = _create_sweep_operator(
        joint_distribution, log_weights, get_scan_order(distribution), method
    )
    n_outcomes = math.prod(distribution.cardinalities.tolist())
    visible_log_weights = special.logsumexp(log_weights.reshape(n_outcomes, -1), axis=1)
    probability_columns = _create_initial_distributions(distribution, visible_log_weights, starts)
    hidden_outcome_count = len(target_probabilities) // n_outcomes
    current_probabilities = (
        np.repeat(np.column_stack(list(probability_columns.values())), hidden_outcome_count, axis=0)
        / hidden_outcome_count
    )
    distances = []
    for _ in range(sweeps + 1):
        probability_error = (
            (current_probabilities - target_probabilities[:, None])
            .reshape(n_outcomes, hidden_outcome_count, -1)
            .sum(axis=1)
        )
        distances.append(abs(probability_error).sum(axis=0) / 2)
        current_probabilities = apply_sweep(current_probabilities)
    curves = pd.DataFrame(distances, columns=list(probability_columns)).rename_axis("sweep")
    return ExactMixing(
        method, _compute_spectral_gap(apply_sweep, target_probabilities, np.isfinite(log_weights)), curves
    )


def _create_initial_distributions(
    family: Family, log_weights: Array, starts: Mapping[str, ArrayLike] | None
) -> dict[str, Array]:
    feasible_mask, outcome_indices = np.isfinite(log_weights), np.arange(len(log_weights))
    if starts is None:
        return {
            "mode": outcome_indices == log_weights.argmax(),
            "anti-mode": outcome_indices == np.where(feasible_mask, log_weights, np.inf).argmin(),
            "random": feasible_mask / feasible_mask.sum(),
        }
    if not isinstance(starts, Mapping) or not starts:
        raise InputError("starts must be a dict from names to outcomes.")
    indices = {name: enumeration.encode_indices(family, family.encode(x)) for name, x in starts.items()}
    for name, index in indices.items():
        if np.ndim(index) or not feasible_mask[index]:
            raise InputError(f"The start {name!r} must be one outcome, of positive probability.")
    return {name: outcome_indices == index for name, index in indices.items()}


def _create_sweep_operator(
    family: Family, log_weights: Array, scan_order: Array, method: str
) -> Callable[[Array], Array]:
    """Return the function that advances columns of probabilities by one sweep."""
    matrices = [_build_site_transition_matrix(family, log_weights, site, method) for site in scan_order]
    if method == "metropolis":
        step_matrix = sum(matrices) / len(matrices)
        matrices = [step_matrix] * len(matrices) + [(step_matrix + sparse.eye_array(len(log_weights))) / 2]

    def apply_sweep(probability_columns: Array) -> Array:
        for matrix in matrices:
            probability_columns = matrix @ probability_columns
        return probability_columns

    return apply_sweep


def _build_site_transition_matrix(family: Family, log_weights: Array, site: int, method: str) -> Any:
    """Return the transition matrix (to, from) of one site's update. Infeasible outcomes have empty columns."""
    cardinality, stride = family.cardinalities[site], family.cardinalities[site + 1 :].prod()
    source_indices = np.flatnonzero(np.isfinite(log_weights))[:, None]
    state = source_indices // stride % cardinality
    destination_indices = (
        source_indices + ((state + np.arange(cardinality)) % cardinality - state) * stride
    )  # the first destination is the source itself
    log_weight_changes = log_weights[destination_indices] - log_weights[source_indices]
    if method == "gibbs":
        transition_probabilities = special.softmax(log_weight_changes, axis=1)
    else:
        transition_probabilities = np.exp(np.minimum(log_weight_changes, 0.0)) / max(cardinality - 1, 1)
        transition_probabilities[:, 0] = 1.0 - transition_probabilities[:, 1:].sum(axis=1)
    coordinates = destination_indices.ravel(), np.repeat(source_indices, cardinality)
    return sparse.csr_array((transition_probabilities.ravel(), coordinates), shape=(len(log_weights),) * 2)


def _compute_spectral_gap(
    apply_sweep: Callable[[Array], Array], target_probabilities: Array, feasible_mask: Array
) -> Quantity:
    def apply_deflated_sweep(probability_columns: Array) -> Array:
        swept_columns = apply_sweep(probability_columns)
        return swept_columns - np.multiply.outer(target_probabilities, swept_columns.sum(axis=0))

    outcome_count = len(target_probabilities)
    initial_vector = feasible_mask * np.random.default_rng(0).normal(size=outcome_count)
    if outcome_count <= _MAX_DENSE_OUTCOMES:
        second_modulus = float(abs(np.linalg.eigvals(apply_deflated_sweep(np.eye(outcome_count)))).max())
    elif abs(apply_deflated_sweep(initial_vector)).max() < 1e-12:  # one sweep gives an exact draw
        second_modulus = 0.0
    else:
        operator = linalg.LinearOperator(
            (outcome_count, outcome_count), apply_deflated_sweep, dtype=np.float64
        )
        try:
            second_modulus = abs(
                linalg.eigs(operator, 1, v0=initial_vector, ncv=40, maxiter=100, tol=1e-14)[0][0]
            )
        except linalg.ArpackNoConvergence:
            raise AccuracyError(
                "The slowest eigenvalues lie too close together to be told apart, as when a chain has many "
                "deep traps. Use fb.mixing, which runs chains."
            ) from None
    if 1.0 - second_modulus < _MIN_SPECTRAL_GAP:
        return Quantity(0.0, 0.0, _MIN_SPECTRAL_GAP, "transition matrix; the gap is below rounding error")
    return Quantity.exactly(1.0 - second_modulus, "transition matrix")
