"""The number of outcomes at each log weight, enumerated or estimated from independent replicates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..core.arrays import Array
from ..core.quantity import Quantity

REPLICATE_COUNT = 8


@dataclass(frozen=True)
class DensityOfStates:
    """Outcomes that each stand for ``exp(log_counts)`` outcomes like them.

    ``reference_log_weights`` holds their log weights under a second distribution on the same space, if one was given.
    """

    log_weights: Array
    log_counts: Array | float = 0.0
    reference_log_weights: Array | None = None

    @classmethod
    def from_draws(
        cls, log_weights: Array, log_z: float, reference_log_weights: Array | None
    ) -> DensityOfStates:
        """Estimate the density of states from draws of the distribution itself."""
        return cls(log_weights, log_z - log_weights - math.log(len(log_weights)), reference_log_weights)

    @cached_property
    def log_z(self) -> float:
        """The log of the total weight."""
        return float(special.logsumexp(self.log_weights + self.log_counts))

    def compute_expectation(self, values: Array) -> float:
        """Return the expectation of one value per outcome."""
        probabilities = np.exp(self.log_weights + self.log_counts - self.log_z)
        positive_mask = probabilities > 0
        return float(probabilities[positive_mask] @ values[positive_mask])

    def compute_entropy(self) -> float:
        """Return the entropy in nats."""
        return max(self.compute_expectation(self.log_z - self.log_weights), 0.0)

    def compute_log_count(self, selection_mask: Array) -> float:
        """Return the log of the number of outcomes that the entries in ``selection_mask`` represent."""
        return float(
            np.logaddexp.reduce(np.broadcast_to(self.log_counts, selection_mask.shape)[selection_mask])
        )


@dataclass(frozen=True)
class DensityEstimate:
    """One exact density of states, or several independent estimates of it.

    ``log_z_error`` is the standard error of a normaliser that the replicates share. Estimates that were not
    ``is_simulated`` have no standard error.
    """

    replicates: list[DensityOfStates]
    method: str
    log_z_error: float = 0.0
    is_simulated: bool = True

    @property
    def exact(self) -> bool:
        """Whether every outcome was counted."""
        return len(self.replicates) == 1

    def compute_quantity(
        self,
        function: Callable[[DensityOfStates], float],
        lower: float,
        upper: float,
        *,
        shared_error: float = 0.0,
    ) -> Quantity:
        """Evaluate a function of a density of states, which is proved to lie between ``lower`` and ``upper``."""
        replicate_values = np.array([function(density) for density in self.replicates])
        if self.exact:
            return Quantity.exactly(np.clip(replicate_values[0], lower, upper), self.method)
        standard_error = replicate_values.std(ddof=1) / math.sqrt(len(replicate_values))
        mean_value = float(np.clip(replicate_values.mean(), lower, upper))
        return Quantity(
            mean_value,
            lower,
            upper,
            self.method,
            math.hypot(standard_error, shared_error) if self.is_simulated else None,
        )

    @property
    def resolution(self) -> float:
        """The probability that an estimate cannot distinguish from zero."""
        return 1 / sum(len(density.log_weights) for density in self.replicates)
