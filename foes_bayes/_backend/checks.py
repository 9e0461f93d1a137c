"""Self-checks of the assumptions that this package makes about its dependencies' private APIs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import FoesError


class IncompatibleDependencyError(FoesError, RuntimeError):
    """An installed dependency has changed a private API that this package uses."""


def verify_assumption(condition: bool, dependency: str, assumption: str) -> None:
    """Raise `IncompatibleDependencyError`, naming the installed version, unless the assumption holds."""
    if not condition:
        from importlib.metadata import version  # slow to import, and needed only for the message

        raise IncompatibleDependencyError(
            f"foes-bayes is incompatible with {dependency} {version(dependency)}: it assumes that {assumption}. "
            f"Upgrade foes-bayes, or install the version of {dependency} in its uv.lock."
        )


@contextmanager
def verify_names(dependency: str) -> Iterator[None]:
    """Report a failed import or attribute lookup in the block as an `IncompatibleDependencyError`."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == dependency:
            raise
        verify_assumption(False, dependency, f"a private name exists ({error})")


def set_private_attribute(owner: Any, name: str, value: Any, dependency: str) -> None:
    """Overwrite an attribute. Plain assignment would succeed, with no effect, after the dependency renames it."""
    verify_assumption(hasattr(owner, name), dependency, f"{type(owner).__name__} has the attribute {name}")
    setattr(owner, name, value)
