"""A numeric result with its proved bounds or standard error."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True, repr=False)
class Quantity:
    """An exact value, a proved interval, or an estimate.

    Attributes
    ----------
    value
        The point value: exact when `exact` is true, else the estimate or the requested bound.
    lower, upper
        Proved bounds, infinite where none is known.
    method
        The name of the method that computed the value.
    standard_error
        The Monte Carlo error of an estimate. None for a deterministic method.
    details
        Further outputs of the method, such as the outcomes that attain an extreme. Each entry is also an
        attribute: ``fb.lrep(d).mode``.
    """

    value: float
    lower: float = -math.inf
    upper: float = math.inf
    method: str = ""
    standard_error: float | None = None
    details: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def exactly(cls, value: float, method: str, **details: Any) -> Self:
        """Label a value as exact, up to floating-point rounding."""
        return cls(float(value), float(value), float(value), method, details=details)

    @property
    def exact(self) -> bool:
        """Whether the proved bounds are equal."""
        return bool(self.lower == self.upper)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __float__(self) -> float:
        return float(self.value)

    def __truediv__(self, divisor: float) -> Self:
        bounds = sorted((self.lower / divisor, self.upper / divisor))
        standard_error = None if self.standard_error is None else self.standard_error / abs(divisor)
        return replace(
            self, value=self.value / divisor, lower=bounds[0], upper=bounds[1], standard_error=standard_error
        )

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, format_spec: str) -> str:
        value, lower, upper = (
            format(number, format_spec or ".6g") for number in (self.value, self.lower, self.upper)
        )
        if self.exact:
            return f"{value} (exact; {self.method})"
        qualifiers = []
        if self.standard_error is not None:
            qualifiers.append(f"estimate, standard error {self.standard_error:.2g}")
        if math.isfinite(self.lower) or math.isfinite(self.upper):
            qualifiers.append(f"proved to lie in [{lower}, {upper}]")
        return f"{value} ({'; '.join(qualifiers) or 'estimate with no error bound'}; {self.method})"
