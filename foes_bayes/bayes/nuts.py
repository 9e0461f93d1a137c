"""NUTS on a PyMC model, without the seconds that ``pm.sample`` spends compiling wrappers on every call."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace

from .._backend.kernel_indirection import KernelCall, make_calls_indirect
from .._backend.nutpie_adapter import create_nutpie_model, get_log_density_address
from .._backend.pymc_internals import get_input_values, get_numba_function, release_gil
from ..core import parallel
from ..core.arrays import Array
from ..core.parallel import Seed
from ..core.progress import track_progress
from .affine_transform import AffineTransform, LogDensityFunction
from .precision import use_float64
from .results import create_draws_dataset

# Below this cost per gradient in Python, GIL contention outweighs the speedup from threads.
_MIN_THREADED_GRADIENT_SECONDS = 6e-5
# ArviZ looks for PyMC's names of the sampler statistics. nutpie's other names already match or have no counterpart.
_PYMC_STATISTIC_NAMES = {
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "mean_tree_accept": "acceptance_rate",
}


class NutsSampler:
    """A model's log density, compiled once. It follows later changes to the model's ``pm.Data``.

    A *position* is the flat vector of all free variables on their unconstrained scales. ``reparameterize`` removes
    funnels and ridges. It takes the untransformed variables and the constrained scalars by name, and returns new values
    for some of the former, with the log Jacobian determinant of that map.
    """

    @use_float64()
    def __init__(
        self,
        model: pm.Model,
        reparameterize: Callable[[dict[str, Any]], tuple[dict[str, Any], Any]] | None = None,
    ) -> None:
        self.model = model
        self.shapes = {rv.name: self._get_value_shape(model.rvs_to_values[rv], rv) for rv in model.free_RVs}
        offsets = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        self.slices = {name: slice(*offsets[i : i + 2]) for i, name in enumerate(self.shapes)}
        self.dimension = offsets[-1]
        self._position = pt.tensor("position", dtype="float64", shape=(self.dimension,))
        segments = {
            name: self._position[self.slices[name]].reshape(shape) for name, shape in self.shapes.items()
        }
        untransformed_variables = {
            name: segment for name, segment in segments.items() if not model.rvs_to_transforms[model[name]]
        }
        scalars = {
            rv.name: model.rvs_to_transforms[rv].backward(segments[rv.name], *rv.owner.inputs)
            for rv in model.free_RVs
            if rv.name not in untransformed_variables and rv.ndim == 0
        }
        replacements, log_jacobian = (
            reparameterize(untransformed_variables | scalars) if reparameterize else ({}, 0.0)
        )
        self._untransformed_names = [name for name in untransformed_variables if name not in replacements]
        # A user's own prior may have been created in single precision.
        self._value_replacements = {
            model.rvs_to_values[model[name]]: segment.astype(model.rvs_to_values[model[name]].dtype)
            for name, segment in (segments | replacements).items()
        }
        logp = rewrite_pregrad(
            graph_replace(model.logp(), self._value_replacements, strict=False) + log_jacobian
        )
        self._address_table = pt.vector("table", dtype="int64")
        logp, self._kernel_calls = make_calls_indirect(logp, self._address_table)
        self._density = self._compile_outputs([logp.astype("float64"), pt.grad(logp, self._position)])

    @property
    def density(self) -> LogDensityFunction:
        """`compute_log_density` as a low-overhead function, bound to the model's current data."""
        return CompiledFunction(self._density, self._kernel_calls)

    def compute_log_density(self, position: Array) -> tuple[float, Array]:
        """Return the unnormalised log posterior at a position, Jacobians included, and its gradient."""
        log_density, gradient = self.density(position)
        return float(log_density), gradient

    @use_float64()
    def compute_position(self, values: Mapping[str, Any] | None = None) -> Array:
        """Flatten values of the free variables. Omitted variables take their prior's central value."""
        values = values or {}
        if all(rv.name in values and not self.model.rvs_to_transforms[rv] for rv in self.model.free_RVs):
            return np.concatenate([np.ravel(values[name]) for name in self.shapes], dtype=np.float64)
        overrides = {name: value for name, value in values.items() if name in self.shapes}
        point = make_initial_point_fn(model=self.model, overrides=overrides, return_transformed=True)(0)
        return np.concatenate(
            [np.ravel(point[value.name]) for value in self._value_replacements], dtype=np.float64
        )

    def compute_variables(self, positions: Array) -> dict[str, Array]:
        """Return the free and deterministic variables at positions whose last axis is the position."""
        batch_shape = positions.shape[:-1]
        variables = {
            name: positions[..., self.slices[name]].reshape(*batch_shape, *self.shapes[name])
            for name in self._untransformed_names
        }
        if self._derived_function is not None:
            names, function = self._derived_function
            rows = map(
                CompiledFunction(function), np.ascontiguousarray(positions).reshape(-1, self.dimension)
            )
            for name, column in zip(names, zip(*rows, strict=True), strict=True):
                variables[name] = np.reshape(column, batch_shape + np.shape(column[0]))
        return variables

    def create_dataset(self, positions: Array) -> xr.Dataset:
        """Label the variables at positions of shape (chain, draw, position)."""
        return create_draws_dataset(
            self.compute_variables(positions), self.model.named_vars_to_dims, self.model.coords
        )

    def sample(
        self,
        initial_positions: Sequence[Array],
        draws: int,
        tune: int,
        random_seed: Seed = None,
        **settings: Any,
    ) -> xr.DataTree:
        """Run one chain from each starting position. Settings go to ``nutpie.sample``."""
        positions, statistics = self.sample_positions(initial_positions, draws, tune, random_seed, **settings)
        return xr.DataTree.from_dict(
            {"posterior": self.create_dataset(positions), "sample_stats": statistics}
        )

    def sample_positions(
        self,
        initial_positions: Sequence[Array],
        draws: int,
        tune: int,
        random_seed: Seed = None,
        **settings: Any,
    ) -> tuple[Array, xr.Dataset]:
        """Like `sample`, but return the (chain, draw, position) array and the sampler's statistics."""
        seeds = parallel.create_generator(random_seed).integers(2**62, size=len(initial_positions)).tolist()
        return sample_density(self.density, initial_positions, seeds, draws, tune, **settings)

    @cached_property
    @use_float64()
    def _derived_function(self) -> tuple[list[str], Any] | None:
        model = self.model
        derived_variables = [
            rv for rv in model.free_RVs if rv.name not in self._untransformed_names
        ] + model.deterministics
        if not derived_variables:
            return None
        outputs = graph_replace(
            model.replace_rvs_by_values(derived_variables), self._value_replacements, strict=False
        )
        return [variable.name for variable in derived_variables], self._compile_outputs(outputs)

    def _compile_outputs(self, outputs: list[Any]) -> Any:
        # With fast math, fresh code rounds differently from the same code read from the cache, and so a seed's
        # first run would differ from its later ones.
        with use_float64(numba__fastmath=False):
            function = compile_graph(
                [self._position, self._address_table], outputs, mode="NUMBA", on_unused_input="ignore"
            )
        release_gil(function)
        return function

    def _get_value_shape(self, value: Any, rv: Any) -> tuple[int, ...]:
        if None not in value.type.shape:
            return value.type.shape
        dims = self.model.named_vars_to_dims.get(rv.name, ())
        if len(dims) == value.ndim and not self.model.rvs_to_transforms[rv] and None not in dims:
            return tuple(int(self.model.dim_lengths[dim].get_value()) for dim in dims)
        return self.model.initial_point(0)[value.name].shape


class CompiledFunction:
    """The numba function of a PyTensor function. It is stateless, and so thread-safe."""

    def __init__(self, function: Any, kernel_calls: Sequence[KernelCall] = ()) -> None:
        self.function = function
        self.kernel_calls = kernel_calls
        self.numba_function = get_numba_function(function)
        self.address_table = np.array(
            [word for call in kernel_calls for word in call.pack_words()], dtype=np.int64
        )
        self.shared_values = get_input_values(function)[2:]

    def __call__(self, position: Array) -> Any:
        """Evaluate it at a position."""
        return self.numba_function(position, self.address_table, *self.shared_values)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledFunction, (self.function, self.kernel_calls)  # the addresses are process-specific


def _is_below_threading_threshold(density: LogDensityFunction, position: Array) -> bool:
    start_time = time.thread_time()
    for _ in range(3):
        density(position)
    return time.thread_time() - start_time < 3 * _MIN_THREADED_GRADIENT_SECONDS


def _create_python_target(
    density: LogDensityFunction, dimension: int, get_initial_point: Callable[[Any], Array]
) -> Any:
    return from_pyfunc(
        dimension,
        lambda: density,
        lambda *_: lambda position: {"position": position.copy()},
        [np.dtype("float64")],
        [(dimension,)],
        ["position"],
        make_initial_point_fn=get_initial_point,
    )


def sample_density(
    density: LogDensityFunction,
    initial_positions: Sequence[Array],
    seeds: Sequence[int],
    draws: int,
    tune: int,
    *,
    transforms: Sequence[AffineTransform | None] = (),
    **settings: Any,
) -> tuple[Array, xr.Dataset]:
    """Run NUTS on a function that returns a log density and its gradient, one chain per start and seed.

    With ``transforms``, each chain's initial position and draws are in its transformed coordinates.
    """
    dimension = len(initial_positions[0])
    first_position = initial_positions[0]
    if transforms and transforms[0]:
        first_position = transforms[0].compute_positions(first_position)
    density(first_position)
    address = (
        get_log_density_address(density.numba_function)
        if isinstance(density, CompiledFunction) and not density.shared_values
        else None
    )

    def run_chain(transform: AffineTransform | None, initial_position: Array, seed: int) -> xr.DataTree:
        def jitter_initial_position(jitter_seed: Any) -> Array:
            # nutpie rejects an initial point at which any component of the gradient is exactly zero.
            return initial_position + np.random.default_rng(jitter_seed).normal(0, 1e-6, dimension)

        if address and isinstance(density, CompiledFunction):
            offset, factor = transform or (np.zeros(dimension), np.ones(dimension))
            target = create_nutpie_model(
                address, density.address_table, offset, factor, jitter_initial_position
            )
        else:
            target = _create_python_target(
                transform.transform_density(density) if transform else density,
                dimension,
                jitter_initial_position,
            )
        finished_draw_count = 0

        def report_progress(states: list[Any]) -> None:
            nonlocal finished_draw_count
            advance(states[0].finished_draws - finished_draw_count)
            finished_draw_count = states[0].finished_draws

        options = {"chains": 1, "cores": 1, "save_warmup": False, "progress_bar": False} | settings
        sampler = nutpie.sample(
            target,
            draws=draws,
            tune=max(tune, 1),
            seed=seed,
            blocking=False,
            progress_callback=report_progress,
            **options,
        )
        # A blocking call would suppress KeyboardInterrupt and return a truncated chain as complete.
        try:
            while True:
                try:
                    return sampler.wait(timeout=0.2)
                except TimeoutError:
                    parallel.check_cancelled()
        except BaseException:
            with suppress(Exception):  # a sampler that has failed cannot be cancelled
                sampler.cancel()
            raise

    with (
        track_progress("Sampling", len(initial_positions) * (tune + draws)) as advance,
        parallel.workers(
            1 if not address and _is_below_threading_threshold(density, first_position) else None
        ),
    ):
        chain_results = parallel.run_tasks(
            run_chain,
            zip(transforms or [None] * len(initial_positions), initial_positions, seeds, strict=True),
            local=True,
        )
    positions = np.concatenate([result.posterior["position"].values for result in chain_results])
    statistics = xr.concat([result.sample_stats.to_dataset() for result in chain_results], "chain")
    return positions, statistics.rename(_PYMC_STATISTIC_NAMES).assign_coords(
        chain=np.arange(len(chain_results))
    )
