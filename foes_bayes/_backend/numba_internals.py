"""Private classes and options of numba, verified on import."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from .checks import verify_assumption, verify_names

with verify_names("numba"):
    from numba.core.caching import FunctionCache, NullCache
    from numba.core.ccallback import CFunc
    from numba.core.cpu import CPUTargetOptions
    from numba.core.datamodel import default_manager
    from numba.core.registry import CPUDispatcher

__all__ = [
    "CFunc",
    "FunctionCache",
    "NullCache",
    "compile_inner_function",
    "create_raising_pointer",
    "verify_numba",
]

# The order in which kernel_indirection writes an array's words.
_ARRAY_FIELDS = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")


def verify_numba() -> None:
    """Raise `IncompatibleDependencyError` if numba's options, cache or array layout have changed."""
    for owner, name in (
        (CPUTargetOptions, "_nrt"),
        (FunctionCache, "_guard_against_spurious_io_errors"),
        (CPUDispatcher, "_numba_type_"),
    ):
        verify_assumption(hasattr(owner, name), "numba", f"{owner.__name__} has the attribute {name}")
    with verify_names("numba"):
        array_fields = default_manager[types.float64[:]]._fields
    verify_assumption(array_fields == _ARRAY_FIELDS, "numba", f"an array has the fields {_ARRAY_FIELDS}")


def compile_inner_function(function: Callable[..., Any], allocates: bool) -> Any:
    """Compile a function, uncached, for other kernels to call. It has reference counting only if it ``allocates``."""
    return numba.njit(function, error_model="numpy", _nrt=allocates)


class _PointerDispatcher(CPUDispatcher):
    """A compiled function that kernels see as a C pointer, so that they need no recompiling."""

    _numba_type_: Any = None


def create_raising_pointer(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that kernels take as a pointer, and whose exceptions reach their caller."""
    dispatcher = _PointerDispatcher(function, targetoptions={"nopython": True})
    dispatcher._numba_type_ = types.FunctionType(signature)
    dispatcher.compile(signature)
    return dispatcher


verify_numba()
