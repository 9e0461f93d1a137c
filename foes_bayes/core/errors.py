"""Public exception and warning classes, and helpers for their messages."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_notices_suppressed: ContextVar[bool] = ContextVar("silent", default=False)


class FoesError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(FoesError, ValueError):
    """The data, a formula or a setting cannot be used. The message names the cause."""


class LimitError(InputError):
    """The request exceeds a documented limit. The message names the alternative."""


class AccuracyError(FoesError, RuntimeError):
    """A computation could not reach its accuracy within its budget.

    Attributes
    ----------
    partial
        The intermediate result, for diagnosis only. It does not meet the requested accuracy.
    """

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial


class Notice(UserWarning):
    """A warning about the user's input or result."""


def warn_user(message: str) -> None:
    """Issue a `Notice`, attributed to the first stack frame outside this package."""
    if not _notices_suppressed.get():
        warnings.warn(message, Notice, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parents[1]),))


@contextmanager
def suppress_notices() -> Iterator[None]:
    """Suppress this thread's notices. ``warnings.catch_warnings`` would affect every thread."""
    token = _notices_suppressed.set(True)
    try:
        yield
    finally:
        _notices_suppressed.reset(token)


def create_unknown_name_error(category: str, name: object, choices: Iterable[object]) -> InputError:
    """Build the error for a mistyped name, with the nearest valid one as a suggestion."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if close_matches := difflib.get_close_matches(str(name).casefold(), names, n=1):
        hint = f"Did you mean {names[close_matches[0]]!r}?"
    elif names:
        hint = f"Choose from {format_items(names.values(), max_items=20)}."
    else:
        hint = "There are none."
    return InputError(f"Unknown {category} {name!r}. {hint}")


def check_options(method: str, options: Iterable[str], function: Callable[..., Any]) -> None:
    """Raise `InputError` for an option that is not a parameter of ``function`` after its first."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    accepted_names = [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
    for name in sorted(set(options) - set(accepted_names)):
        raise create_unknown_name_error(f"option of method {method!r}:", name, accepted_names)


def format_items(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first ``max_items`` items for a message, followed by the count of omitted items."""
    labels = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    suffix = f" and {len(labels) - max_items} more" if len(labels) > max_items else ""
    return ", ".join(labels[:max_items]) + suffix
