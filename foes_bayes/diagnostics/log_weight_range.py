"""The range of log weights, from the anti-mode's to the mode's."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.quantity import Quantity
from ..families.base import Family
from .lrep import lrep


def require_foes(family: Family) -> None:
    """Raise `InputError` if an outcome has probability zero."""
    if reason := family.why_not_foes():
        raise InputError(f"{reason} So it has no anti-mode, and no modal sets.")


@dataclass(frozen=True)
class LogWeightRange:
    """The highest and lowest log weight found, and whether they are proved to be the extremes."""

    maximum: float
    minimum: float
    exact: bool

    @classmethod
    def from_family(cls, family: Family, all_log_weights: Array | None = None) -> Self:
        """Find the extremes of a distribution that has no zeros."""
        require_foes(family)
        if all_log_weights is not None:
            return cls(float(all_log_weights.max()), float(all_log_weights.min()), True)
        return cls.from_lrep(lrep(family))

    @classmethod
    def from_lrep(cls, extremes: Quantity) -> Self:
        """Read the extremes from the result of `lrep`."""
        if not math.isfinite(extremes.value):
            raise InputError("This model is not FOES: an outcome has weight zero, so it has no modal sets.")
        return cls(extremes.highest.value, extremes.lowest.value, extremes.exact)

    @property
    def width(self) -> float:
        """LREP, or the lower bound on it that these two outcomes prove."""
        return self.maximum - self.minimum

    @property
    def rounding_tolerance(self) -> float:
        """Log weights that differ by less are taken as equal."""
        return 1e-11 * max(1.0, abs(self.maximum), abs(self.minimum))

    def compute_threshold(self, epsilon: float) -> float:
        """Return the log weight that members of the epsilon-modal set exceed."""
        if isinstance(epsilon, bool) or not isinstance(epsilon, Real) or not 0 < epsilon < 1:
            raise InputError(f"epsilon must lie strictly between 0 and 1, not {epsilon!r}.")
        return self.maximum - epsilon * self.width

    def compute_modal_mask(self, log_weights: Array, epsilon: float) -> Array:
        """Mark the members of the epsilon-modal set. Modes always belong, even to a uniform distribution's."""
        return log_weights > min(
            self.compute_threshold(epsilon) + self.rounding_tolerance, self.maximum - self.rounding_tolerance
        )

    def standardize(self, log_weights: Array) -> Array:
        """Rescale so that the anti-mode has 0 and the mode 1."""
        if self.width <= self.rounding_tolerance:
            return np.ones_like(log_weights)
        return (log_weights - self.minimum) / self.width
