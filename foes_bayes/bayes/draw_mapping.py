"""Map a function over the draws of a posterior."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
import xarray as xr

from ..core import parallel
from ..core.arrays import Array
from ..core.parallel import Seed
from ..core.progress import enable_progress
from .results import count_draws

_MAX_TASK_COUNT = 32

#: A function of one draw's variables and a generator.
type DrawFunction = Callable[[dict[str, Array], np.random.Generator], Any]


def add_parallel_options[T](method: Callable[..., T]) -> Callable[..., T]:
    """Add the keywords ``cores`` and ``progressbar`` to a method that iterates over draws."""

    @wraps(method)
    def call_method(
        *arguments: Any, cores: int | None = None, progressbar: bool = False, **options: Any
    ) -> T:
        with parallel.workers(cores), enable_progress(progressbar):
            return method(*arguments, **options)

    method_signature = signature(method)
    wrapper_parameters = signature(call_method, follow_wrapped=False).parameters
    public_signature = method_signature.replace(
        parameters=[
            *method_signature.parameters.values(),
            wrapper_parameters["cores"],
            wrapper_parameters["progressbar"],
        ]
    )
    call_method.__signature__ = public_signature  # type: ignore[attr-defined]
    return call_method


def thin_posterior(posterior: xr.Dataset, max_draw_count: int | None) -> xr.Dataset:
    """Return about ``max_draw_count`` evenly spaced draws, including each chain's last; all if it is None."""
    if max_draw_count is None or max_draw_count >= count_draws(posterior):
        return posterior
    draws_per_chain = max(max_draw_count // posterior.sizes["chain"], 1)
    return posterior.isel(draw=np.linspace(posterior.sizes["draw"] - 1, 0, draws_per_chain).astype(int)[::-1])


def map_reduce_draws(
    posterior: xr.Dataset,
    function: DrawFunction,
    aggregate: Callable[[Iterator[Any]], Any],
    progress_label: str,
    seed: Seed,
) -> list[Any]:
    """Apply ``function`` to the draws in parallel batches, and return ``aggregate`` of each batch's results."""
    arrays = {str(name): values.values for name, values in posterior.items()}
    draw_indices = list(np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]))

    def iterate_results(batch: Sequence[int], rng: np.random.Generator) -> Iterator[Any]:
        for k in batch:
            parallel.check_cancelled()
            yield function({name: array[draw_indices[k]] for name, array in arrays.items()}, rng)

    batches = np.array_split(np.arange(len(draw_indices)), min(_MAX_TASK_COUNT, len(draw_indices)))
    tasks = zip(batches, parallel.spawn_generators(seed, len(batches)), strict=True)
    return parallel.run_tasks(
        lambda *task: aggregate(iterate_results(*task)), tasks, progress_label, local=True
    )


def stack_draw_results(
    posterior: xr.Dataset, function: DrawFunction, progress_label: str, seed: Seed = 0
) -> Array:
    """Return the function's results, with chain and draw as the first axes."""
    flat_results = np.concatenate(
        map_reduce_draws(posterior, function, lambda results: np.array([*results]), progress_label, seed)
    )
    return flat_results.reshape(posterior.sizes["chain"], -1, *flat_results.shape[1:])
