"""Let compiled samplers call a function that a user wrote, whether or not numba can compile it."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from ..._backend.numba_internals import create_raising_pointer
from ...core.arrays import Array
from ...core.errors import InputError
from ...core.parallel import check_cancelled
from ...families.base import CHANGE, MOVE, RULE_SIGNATURE, START, SiteRule

MAX_TABULATED_OUTCOMES = 2**16  # up to here, tabulating the function is faster than compiling it
_EMPTY_THETA = np.empty(0)
_NOT_FINITE_MESSAGE = (
    "Your function must return finite numbers, since every outcome needs a positive probability"
)


class UserFunction:
    """``function(x)`` or ``function(x, theta)``: one number, or a vector of them, for an outcome ``x``.

    Families at different parameters share one instance, and with it the table or the compiled code.
    """

    def __init__(self, function: Callable[..., Any], n_sites: int, alphabet: Array, theta: Array) -> None:
        if not callable(function):
            raise InputError(f"Expected a function of an outcome, not {function!r}.")
        self.function, self.n_sites, self.alphabet = function, n_sites, alphabet
        self._cached_table: tuple[bytes, Array] | None = None
        self._cached_rule: SiteRule | None = None
        self.output_size = np.size(self._call_function(np.zeros(n_sites, dtype=np.int64), theta))
        self.evaluate(self._create_test_states(), theta)

    def evaluate(self, states: Array, theta: Array = _EMPTY_THETA) -> Array:
        """Return a row of values for each row of state numbers."""
        table = self._cached_table
        if table is not None and table[0] == theta.tobytes():
            return table[1][states @ self._compute_strides()]
        values = np.empty((len(states), self.output_size))
        for row_index, outcome in enumerate(states):
            value = self._call_function(outcome, theta)
            if value.size != self.output_size:
                raise InputError(
                    f"Your function returned {self.output_size} values for one outcome, but {value.size} for "
                    f"{self.alphabet[outcome].tolist()}."
                )
            values[row_index] = value
        if not (finite_mask := np.isfinite(values).all(axis=1)).all():
            row_index = int(finite_mask.argmin())
            raise InputError(
                f"{_NOT_FINITE_MESSAGE}: it gave {values[row_index]} for {self.alphabet[states[row_index]].tolist()}."
            )
        return values

    def create_site_rule(self, eta: Array, theta: Array = _EMPTY_THETA) -> SiteRule:
        """Return the rule for the log weight ``eta @ function(x, theta)``."""
        alphabet_size = len(self.alphabet)
        if self.n_sites * np.log(alphabet_size) <= np.log(MAX_TABULATED_OUTCOMES) + 1e-10:
            strides, table = self._compute_strides(), self._cached_table
            if table is None or table[0] != theta.tobytes():
                states = np.arange(alphabet_size**self.n_sites)[:, None] // strides % alphabet_size
                table = self._cached_table = theta.tobytes(), self.evaluate(states, theta)
            return SiteRule(_evaluate_table_rule, table[1] @ eta, strides, 1)
        if self._cached_rule is None:
            compiled_log_weight = self._compile_log_weight(eta, theta)
            rule_class = _RaisingRule if compiled_log_weight else _InterpretedRule
            self._cached_rule = rule_class(
                _create_function_rule(compiled_log_weight or self._create_interpreted_log_weight()),
                eta,
                np.array([self.output_size]),
                4,
                True,
            )
        return self._cached_rule._replace(reals=np.append(eta, theta))

    def _call_function(self, states: Array, theta: Array) -> Array:
        check_cancelled()
        x = self.alphabet[states]
        value = self.function(x, theta.copy()) if len(theta) else self.function(x)
        try:
            if value is not None:
                return np.asarray(value, dtype=np.float64).ravel()
        except TypeError, ValueError:
            pass
        raise InputError(f"Your function must return a number or a list of numbers, not {value!r}.")

    def _compute_strides(self) -> Array:
        return len(self.alphabet) ** np.arange(self.n_sites)[::-1]

    def _create_test_states(self) -> Array:
        """Return a few outcomes, constant and random, on which to try the function."""
        alphabet_size = len(self.alphabet)
        random_states = np.random.default_rng(0).integers(alphabet_size, size=(6, self.n_sites))
        return np.vstack([random_states, np.full((2, self.n_sites), [[0], [alphabet_size - 1]])])

    def _compile_log_weight(self, eta: Array, theta: Array) -> Any:
        """Compile the log weight, or return None if numba cannot, or if its results differ from Python's."""
        alphabet, takes_theta = self.alphabet, len(theta) > 0
        test_states, test_eta = self._create_test_states(), np.linspace(1.0, 2.0, len(eta))
        expected = self.evaluate(test_states, theta) @ test_eta
        try:
            compiled_function = numba.njit(getattr(self.function, "py_func", self.function), boundscheck=True)
            call_function = (
                compiled_function if takes_theta else numba.njit(lambda x, theta: compiled_function(x))
            )

            @numba.njit
            def compute_log_weight(states: Array, eta: Array, theta: Array) -> float:
                log_weight = 0.0
                for k, value in enumerate(np.asarray(call_function(alphabet[states], theta.copy())).flat):
                    log_weight += eta[k] * value if k < len(eta) else np.nan
                return log_weight

            with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
                actual = [compute_log_weight(states, test_eta, theta) for states in test_states]
        except Exception:  # numba fails in many ways on code that Python runs
            return None
        return compute_log_weight if np.allclose(actual, expected, rtol=1e-10, atol=1e-10) else None

    def _create_interpreted_log_weight(self) -> Any:
        def evaluate_in_python(states: Array, eta: Array, theta: Array) -> float:
            return float(self.evaluate(states[None], theta)[0] @ eta)

        @numba.njit
        def compute_log_weight(states: Array, eta: Array, theta: Array) -> float:
            with numba.objmode(value="float64"):
                value = evaluate_in_python(states, eta, theta)
            return value

        return compute_log_weight

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cached_rule": None}


class _RaisingRule(SiteRule):
    """A rule whose exceptions, Ctrl-C among them, reach the caller. A C pointer would print and drop them."""

    @property
    def compiled(self) -> Any:
        return _get_raising_pointer(self.function)


class _InterpretedRule(_RaisingRule):
    """A rule that calls back into Python, which methods with a time budget must account for."""

    interpreted = True


@functools.lru_cache(maxsize=64)
def _get_raising_pointer(function: Callable[..., float]) -> Any:
    return create_raising_pointer(function, RULE_SIGNATURE)


def _create_function_rule(compute_log_weight: Any) -> Callable[..., float]:
    def evaluate_rule(
        request: int, reals: Array, integers: Array, workspace: Array, x: Array, site: int, state: int
    ) -> float:
        # workspace: the current log weight, then the site, state and log weight of the last evaluated change.
        if request == START or workspace[1] != site or workspace[2] != state:
            states = x.copy()
            if request != START:
                states[site] = state
            workspace[1], workspace[2] = site, state
            workspace[3] = compute_log_weight(states, reals[: integers[0]], reals[integers[0] :])
            if not np.isfinite(workspace[3]):
                raise InputError(_NOT_FINITE_MESSAGE)
        if request == CHANGE:
            return workspace[3] - workspace[0]
        workspace[0], workspace[1] = workspace[3], -1.0
        return workspace[0] if request == START else 0.0

    return evaluate_rule


def _evaluate_table_rule(
    request: int, table: Array, strides: Array, workspace: Array, x: Array, site: int, state: int
) -> float:
    index_offset = (state - x[site]) * strides[site]
    if request == CHANGE:
        return table[int(workspace[0]) + index_offset] - table[int(workspace[0])]
    if request == MOVE:
        workspace[0] += index_offset
        return 0.0
    workspace[0] = 0.0
    for i in range(len(x)):
        workspace[0] += x[i] * strides[i]
    return table[int(workspace[0])]
