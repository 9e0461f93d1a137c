"""Progress bars. They appear only inside `enable_progress`, and only after a delay."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_DELAY_SECONDS = 1.0
_progress_enabled: ContextVar[bool] = ContextVar("shown", default=False)


@contextmanager
def enable_progress(progressbar: bool) -> Iterator[None]:
    """Switch progress bars on or off for the work inside a ``with`` block."""
    token = _progress_enabled.set(progressbar)
    try:
        yield
    finally:
        _progress_enabled.reset(token)


@contextmanager
def track_progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield ``advance_progress(steps=1)`` for one bar on standard error. Bars opened within it stay hidden."""
    if not (label and _progress_enabled.get()):
        yield lambda steps=1: None
        return

    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    progress_bar = Progress(
        *Progress.get_default_columns(), TimeElapsedColumn(), console=console, transient=True
    )
    task_id, display_time = progress_bar.add_task(label, total=total), time.monotonic() + _DELAY_SECONDS
    with enable_progress(False), ExitStack() as stack:

        def advance_progress(steps: float = 1) -> None:
            nonlocal display_time
            progress_bar.advance(task_id, steps)
            if time.monotonic() > display_time:
                display_time = float("inf")
                if console.is_terminal or console.is_jupyter:
                    stack.enter_context(progress_bar)
                else:
                    console.print(f"{label} ...", markup=False, highlight=False)

        yield advance_progress
