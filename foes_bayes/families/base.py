"""The abstract base class that the generic samplers and diagnostics require of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from .._backend.jit import compile_pointer
from ..core.arrays import Array
from ..core.errors import InputError, create_unknown_name_error

START, CHANGE, MOVE = 0, 1, 2
_REAL_ARRAY, _INTEGER_ARRAY = types.float64[::1], types.int64[::1]
RULE_SIGNATURE = types.float64(
    types.int64, _REAL_ARRAY, _INTEGER_ARRAY, _REAL_ARRAY, _INTEGER_ARRAY, types.int64, types.int64
)


class SiteRule(NamedTuple):
    """A family in the form that general kernels use.

    ``function(request, reals, integers, work, x, site, state)`` sees an outcome ``x`` as state numbers from 0.
    It never writes to ``x``, and answers three requests:

    - ``START``: fill ``work`` for ``x``, and return the log weight of ``x``.
    - ``CHANGE``: return the change in log weight if ``x[site]`` became a different ``state``.
    - ``MOVE``: update ``work`` for that change, and return 0. The caller then sets ``x[site] = state``.

    ``reals`` and ``integers`` are read-only and shared by all chains. Each chain has its own ``work``.
    A function that creates arrays must say so in ``allocates``, and is slower to call.
    """

    function: Callable[..., float]
    reals: Array
    integers: Array
    work_size: int
    allocates: bool = False

    @property
    def compiled(self) -> Any:
        """The function as a pointer that a cached kernel can take."""
        return compile_pointer(self.function, RULE_SIGNATURE, self.allocates)


class Family(ABC):
    """A distribution over finitely many sites with finitely many states, known up to its normaliser.

    Users see outcomes in the family's coding, `alphabet`. Kernels see state numbers, which index it.
    """

    @property
    @abstractmethod
    def n_sites(self) -> int:
        """N, the number of variables."""

    @property
    @abstractmethod
    def alphabet(self) -> Array:
        """The value that each state number stands for."""

    @property
    def cardinalities(self) -> Array:
        """The number of states of each site."""
        return np.full(self.n_sites, len(self.alphabet), dtype=np.int64)

    @property
    def log_n_outcomes(self) -> float:
        """The log of the size of the sample space."""
        return float(np.log(self.cardinalities).sum())

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Array]:
        """The parameter blocks, under the names that the family's model gives them."""

    @abstractmethod
    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        """Return the same structure at a full set of other parameters."""

    @abstractmethod
    def site_rule(self) -> SiteRule:
        """Return the log weight, and its change at one site, for compiled code."""

    @abstractmethod
    def _log_weights(self, states: Array) -> Array:
        """Return the log weight of each row of state numbers."""

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return named summaries of outcomes whose last axis is the site, for samplers and checks."""
        return {"mean_state": self.encode(x).mean(axis=-1)}

    def why_not_foes(self) -> str | None:
        """Return the reason that some outcome has probability zero, if the parameters show one."""
        return None

    def split_replicates(self) -> tuple[Family, int] | None:
        """Return a distribution and a count, if this one is that many independent copies of it."""
        return None

    def with_parameters(self, **changes: ArrayLike) -> Self:
        """Return the same family with some parameter blocks replaced."""
        for name in changes.keys() - self.parameters.keys():
            raise create_unknown_name_error("parameter", name, self.parameters)
        return self._rebuild(self.parameters | {name: np.asarray(value) for name, value in changes.items()})

    def __neg__(self) -> Self:
        return self._rebuild({name: -value for name, value in self.parameters.items()})

    def log_weight(self, x: ArrayLike) -> Array:
        """Return the unnormalised log probability of outcomes whose last axis is the site."""
        states = self.encode(x)
        return self._log_weights(states.reshape(-1, self.n_sites)).reshape(states.shape[:-1])[()]

    def encode(self, x: ArrayLike) -> Array:
        """Turn outcomes in the family's coding into state numbers."""
        outcomes, alphabet = np.asarray(x), self.alphabet
        if outcomes.shape[-1:] != (self.n_sites,):
            raise InputError(f"An outcome has {self.n_sites} sites, but the shape given is {outcomes.shape}.")
        state_dtype = np.min_scalar_type(
            -len(alphabet) - 1
        )  # several times faster than masks on 64-bit numbers
        states = np.full(outcomes.shape, -1, state_dtype)
        for state, value in enumerate(alphabet):
            states += (outcomes == value) * state_dtype.type(state + 1)
        if (invalid_mask := (states < 0) | (states >= self.cardinalities.astype(state_dtype))).any():
            invalid_index = tuple(np.argwhere(invalid_mask)[0])
            allowed_values = alphabet[: self.cardinalities[invalid_index[-1]]].tolist()
            raise InputError(
                f"Site {invalid_index[-1]} takes the values {allowed_values}, not {outcomes[invalid_index]}."
            )
        return states.astype(np.int64)

    def decode(self, states: Array) -> Array:
        """Turn state numbers into the family's coding."""
        return self.alphabet[states]


def check_family(distribution: object) -> Family:
    """Return ``distribution``, or raise `InputError` if it is not a `Family`."""
    if not isinstance(distribution, Family):
        raise InputError(
            "Expected a distribution at fixed parameters, such as fb.RBM(...) or fb.ERGM(...), not a "
            f"{type(distribution).__name__}. For a model, pass model.distribution(parameters), or use "
            "fb.audit(model, idata)."
        )
    return distribution
