"""Run independent tasks on local threads or on a Dask cluster, with the same results."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any

import numpy as np

from .arrays import validate_integer
from .progress import track_progress

type Seed = int | np.random.SeedSequence | np.random.Generator | None

_cores: ContextVar[int | None] = ContextVar("cores", default=None)
_client: ContextVar[Any] = ContextVar("client", default=None)
_worker_state = threading.local()


class _CancelledError(Exception):
    pass


def create_generator(random_seed: Seed) -> np.random.Generator:
    """Convert ``random_seed`` to a generator. A generator is returned unchanged."""
    if isinstance(random_seed, Real | str):
        validate_integer("random_seed", random_seed, 0)
    return np.random.default_rng(random_seed)


def spawn_generators(random_seed: Seed, generator_count: int) -> list[np.random.Generator]:
    """Derive ``generator_count`` independent generators, one per task, so that results do not depend on scheduling."""
    return create_generator(random_seed).spawn(generator_count)


@contextmanager
def workers(cores: int | None = None, client: Any = None) -> Iterator[None]:
    """Choose where the parallel work inside a ``with`` block runs.

    Parameters
    ----------
    cores
        Local threads. By default, every core that this process may use.
    client
        A ``distributed.Client``. Results are identical to a local run with the same seed.
    """
    if cores is not None:
        validate_integer("cores", cores)
    cores_token, client_token = _cores.set(cores or _cores.get()), _client.set(client or _client.get())
    try:
        yield
    finally:
        _cores.reset(cores_token)
        _client.reset(client_token)


def count_available_cores() -> int:
    """Return the number of local threads that parallel work may use in the current context."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _cores.get() or cpu_count or 1


def check_cancelled() -> None:
    """Raise if the run was cancelled. A task that can last over a second calls this between chunks."""
    if (stop_event := getattr(_worker_state, "stop", None)) is not None and stop_event.is_set():
        raise _CancelledError


def run_tasks[T](
    function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], label: str = "", *, local: bool = False
) -> list[T]:
    """Return ``[function(*task) for task in tasks]``, computed in parallel, with progress if labelled.

    Unless ``local``, a task may run in another process, and twice if a worker is lost. So it must be
    picklable, bring its own generator, and return all that it changes.
    """
    tasks = list(tasks)
    is_nested = hasattr(_worker_state, "stop")
    with track_progress(label, len(tasks)) as advance_progress:
        if (client := _client.get()) is not None and not (is_nested or local):
            return _run_on_cluster(client, function, tasks, advance_progress)
        thread_count = 1 if is_nested else min(count_available_cores(), len(tasks))
        if thread_count <= 1:
            return _collect_results((function(*task) for task in tasks), advance_progress)
        stop_event = threading.Event()
        with ThreadPoolExecutor(
            thread_count, initializer=setattr, initargs=(_worker_state, "stop", stop_event)
        ) as pool:
            try:
                return _collect_results(pool.map(lambda task: function(*task), tasks), advance_progress)
            finally:
                stop_event.set()
                pool.shutdown(cancel_futures=True)


def _collect_results[T](results: Iterable[T], advance_progress: Callable[[], None]) -> list[T]:
    collected_results = []
    for result in results:
        collected_results.append(result)
        advance_progress()
        check_cancelled()
    return collected_results


def _run_on_cluster[T](
    client: Any,
    function: Callable[..., T],
    tasks: list[tuple[Any, ...]],
    advance_progress: Callable[[], None],
) -> list[T]:
    import cloudpickle

    # A pickled task is opaque to Dask, and a retry starts from the initial generator state.
    payloads = [cloudpickle.dumps((function, task)) for task in tasks]
    futures = client.map(_run_pickled_task, payloads, pure=False)
    try:
        return _collect_results((future.result() for future in futures), advance_progress)
    finally:
        client.cancel(futures)


def _run_pickled_task(payload: bytes) -> Any:
    import cloudpickle

    function, task = cloudpickle.loads(payload)
    with workers(cores=1):
        return function(*task)
