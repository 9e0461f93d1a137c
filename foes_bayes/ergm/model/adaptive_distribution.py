"""A likelihood estimated by pooled simulation, as a PyMC distribution that warns about insufficient coverage."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.graph import Apply, Op
from pytensor.tensor.random.op import RandomVariable

from ..._backend.pymc_internals import (
    numba_core_rv_funcify,
    numba_funcify,
    numba_njit,
    register_logprob,
    register_support_point,
)
from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.likelihood import Likelihood
from ...core.arrays import Array
from ...core.errors import warn_user

# Warm-up visits uncovered regions, so the warning needs several consecutive failed windows.
_WINDOW_CALLS, _MAX_UNCOVERED_FRACTION, _MAX_FAILED_WINDOWS = 250, 0.04, 6


class MonitoredLikelihood:
    """A likelihood and a simulator of its statistics, with a warning if evaluations often have a low ESS."""

    def __init__(self, likelihood: Likelihood, simulate: Callable[[Array, int], Array]) -> None:
        self.likelihood, self.simulate = likelihood, simulate
        self._call_count = self._uncovered_count = self._failed_window_count = 0

    def compute_log_probability(self, theta: Array, statistics: Array) -> tuple[Array, Array]:
        """Return the log probability of one outcome with these statistics, and its gradient."""
        if not np.isfinite(theta).all():
            return np.array([-np.inf]), np.zeros(len(theta))
        system, clipped_theta = self.likelihood.simulator, np.maximum(theta, self.likelihood.lower_bounds)
        with np.errstate(all="ignore"):
            log_likelihood, gradient, ess = self.likelihood.compute_value_and_gradient(theta)
        self._record_coverage(ess >= MIN_ESS)
        statistics_difference = statistics - system.observed
        return np.array(
            [log_likelihood + system.compute_natural_parameters(clipped_theta) @ statistics_difference]
        ), gradient + statistics_difference @ system.compute_jacobian(clipped_theta)

    def compute_ess(self, theta: Array) -> Array:
        """Return the effective sample size of the likelihood estimate at ``theta``."""
        with np.errstate(all="ignore"):
            return np.minimum(self.likelihood.evaluate(theta[None]).ess, 1e12)

    def _record_coverage(self, is_covered: bool) -> None:
        self._call_count = self._call_count + 1
        self._uncovered_count = self._uncovered_count + (not is_covered)
        if self._call_count % _WINDOW_CALLS == 0:
            self._failed_window_count = (self._failed_window_count + 1) * (
                self._uncovered_count > _MAX_UNCOVERED_FRACTION * _WINDOW_CALLS
            )
            self._uncovered_count = 0
            if self._failed_window_count == _MAX_FAILED_WINDOWS:
                warn_user(
                    "The sampler keeps visiting coefficients that the likelihood's simulations do not cover, so "
                    "these draws are not the posterior. Call refine(idata) on the model, and sample again."
                )


class _LogProbabilityOp(Op):
    __props__ = ("source",)

    def __init__(self, source: MonitoredLikelihood) -> None:
        self.source = source

    def make_node(self, theta: Any, statistics: Any) -> Apply:
        inputs = [pt.as_tensor(value).astype("float64") for value in (theta, statistics)]
        return Apply(self, inputs, [pt.dvector(), inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = self.source.compute_log_probability(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False], [False, False]]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        from pytensor.gradient import DisconnectedType

        return [cotangents[0][0] * outputs[1], DisconnectedType()()]


class _EffectiveSampleSizeOp(Op):
    __props__ = ("source",)

    def __init__(self, source: MonitoredLikelihood) -> None:
        self.source = source

    def make_node(self, theta: Any) -> Apply:
        return Apply(self, [pt.as_tensor(theta).astype("float64")], [pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        outputs[0][0] = self.source.compute_ess(*inputs)


class StatisticsRV(RandomVariable):
    """The statistics of an outcome. The second parameter only gives their number."""

    __props__ = (*RandomVariable.__props__, "source")

    def __init__(self, source: MonitoredLikelihood, **properties: Any) -> None:
        super().__init__(
            **{"name": "statistics", "signature": "(q),(p)->(p)", "dtype": "float64"} | properties
        )
        self.source = source

    def rng_fn(self, rng: np.random.Generator, theta: Array, observed: Array, size: Any) -> Array:
        """Simulate for each row of parameters."""
        batch_shape = theta.shape[:-1] if size is None else tuple(size)
        thetas = np.broadcast_to(theta, (*batch_shape, theta.shape[-1])).reshape(-1, theta.shape[-1])
        return np.reshape(
            [self.source.simulate(row_theta, int(rng.integers(2**62))) for row_theta in thetas],
            (*batch_shape, -1),
        )


class Statistics(Continuous):
    """Sufficient statistics. The log probability is that of any one outcome that has them."""

    rv_type = StatisticsRV

    @classmethod
    def rv_op(
        cls, theta: Any, source: MonitoredLikelihood, size: Any = None, rng: Any = None, **options: Any
    ) -> Any:
        """Build the random variable."""
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        observed = source.likelihood.simulator.observed
        return StatisticsRV(source)(theta, observed, size=size, rng=rng, return_next_rng=True, **options)[1]

    @classmethod
    def dist(cls, theta: Any, source: MonitoredLikelihood, **options: Any) -> Any:
        """Return the unregistered distribution."""
        return super().dist([pt.as_tensor(theta), source], **options)


@register_logprob(StatisticsRV)
def _build_log_probability(
    op: StatisticsRV, values: Sequence[Any], rng: Any, size: Any, theta: Any, *_: Any, **__: Any
) -> Any:
    return _LogProbabilityOp(op.source)(theta, values[0])[0][0]


@register_support_point(StatisticsRV)
def _get_support_point(op: StatisticsRV, rv: Any, rng: Any, size: Any, theta: Any, observed: Any) -> Any:
    return observed


def add_observed_statistics(name: str, theta: Any, source: MonitoredLikelihood, dims: Any = None) -> Any:
    """Add the observed statistics to the current model, and ``<name>_support`` to flag uncovered draws."""
    if not source.likelihood.is_exact:
        pm.Deterministic(f"{name}_support", _EffectiveSampleSizeOp(source)(theta)[0])
    return Statistics(name, theta, source, observed=source.likelihood.simulator.observed, dims=dims)


# The pool is a Python object that can be refined after compilation, so compiled graphs call back to it.


@numba_funcify.register(_LogProbabilityOp)
def _compile_log_probability(op: _LogProbabilityOp, **_: Any) -> Any:
    def call_python(theta: Array, statistics: Array) -> Any:
        return op.source.compute_log_probability(theta, statistics)

    @numba_njit
    def compute_log_probability(theta: Array, statistics: Array) -> Any:
        with numba.objmode(value="float64[::1]", gradient="float64[::1]"):
            value, gradient = call_python(theta, statistics)
        return value, gradient

    return compute_log_probability


@numba_funcify.register(_EffectiveSampleSizeOp)
def _compile_ess(op: _EffectiveSampleSizeOp, **_: Any) -> Any:
    def call_python(theta: Array) -> Array:
        return op.source.compute_ess(theta)

    @numba_njit
    def compute_ess(theta: Array) -> Array:
        with numba.objmode(value="float64[::1]"):
            value = call_python(theta)
        return value

    return compute_ess


@numba_core_rv_funcify.register(StatisticsRV)
def _compile_draw(op: StatisticsRV, node: Apply) -> Any:
    def call_python(theta: Array, seed: int) -> Array:
        return np.array(op.source.simulate(theta, seed), dtype=np.float64)

    @numba_njit
    def draw_statistics(rng: Any, theta: Array, observed: Array) -> Array:
        seed, theta_copy = rng.integers(0, 2**62), theta.copy()
        with numba.objmode(value="float64[::1]"):
            value = call_python(theta_copy, seed)
        return value

    return draw_statistics, None
