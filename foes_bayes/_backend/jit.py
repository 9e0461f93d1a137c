"""Compile kernels with numba, cached on disk under a key that covers their callees.

Numba keys a cached kernel by its own file alone, so after an upgrade it would keep running the old version
of a kernel that it calls from another file. Import callees by name (``from .spins import log2cosh``): the key
covers the files that a module imports names from, and theirs in turn.
"""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted

from .checks import set_private_attribute, verify_names
from .numba_internals import CFunc, FunctionCache, NullCache

# Reassociation lets sums vectorize. Unlike `fastmath=True`, these flags preserve infinities and NaNs.
VECTORIZE_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
INLINE_OPTIONS = {
    "forceinline": True,
    "allocates": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
INNER_OPTIONS = INLINE_OPTIONS | {"forceinline": False}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Decorate a function as a cached kernel that releases the GIL. Options go to ``numba.njit``.

    The option ``allocates=False`` removes reference counting, so the kernel is faster but cannot create arrays.
    """
    if function is None:
        return functools.partial(kernel, **options)
    if "allocates" in options:
        options["_nrt"] = options.pop("allocates")
    # Unless it is set, fastmath is inherited from whichever caller compiles the kernel first.
    dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", "fastmath": False, **options})(function)
    set_private_attribute(dispatcher, "_cache", _create_cache(function), "numba")
    return dispatcher


@functools.cache
def compile_pointer(function: Callable[..., Any], signature: Any, allocates: bool = False) -> Any:
    """Compile a plain function so that kernels can take it as an argument and still be cached.

    A kernel is compiled once for all pointers of one signature. Closures and users' functions are not cached.
    """
    # Without reference counting a call is several times cheaper, but the function cannot allocate arrays.
    options = {"error_model": "numpy", "_nrt": allocates}
    compiled_function = CFunc(function, (signature.args, signature.return_type), locals={}, options=options)
    if function.__module__.startswith("foes_bayes.") and not function.__closure__:
        set_private_attribute(compiled_function, "_cache", _create_cache(function), "numba")
    compiled_function.compile()
    return compiled_function


def compute_source_key(function: Callable[..., Any]) -> int:
    """Hash the source of a kernel's module and of its transitive dependencies through imports and kernels."""
    files: set[Path] = set()
    visited_modules = set()
    pending_functions = [getattr(function, "py_func", function)]
    while pending_functions:
        current_function = pending_functions.pop()
        if (file := Path(inspect.getfile(current_function))) not in visited_modules:
            visited_modules.add(file)
            _add_imported_files(file, files)
            pending_functions += [
                value.py_func for value in list(current_function.__globals__.values()) if is_jitted(value)
            ]
    return int(hashlib.sha256(b"".join(sorted(_read_module(file)[0] for file in files))).hexdigest()[:15], 16)


def _add_imported_files(file: Path, files: set[Path]) -> None:
    if file not in files:
        files.add(file)
        for imported_file in _read_module(file)[1]:
            _add_imported_files(imported_file, files)


@functools.cache
def _read_module(file: Path) -> tuple[bytes, list[Path]]:
    """Return a file's digest, and the files from which it imports names by a relative path."""
    source = file.read_bytes()
    imported_files = [
        file.parents[len(dots) - 1].joinpath(*name.decode().split(".")).with_suffix(".py")
        for dots, name in re.findall(rb"^from (\.+)([\w.]+) import", source, re.MULTILINE)
    ]
    return hashlib.sha256(source).digest(), [path for path in imported_files if path.is_file()]


class _OptionalCache(FunctionCache):
    """A disk cache whose I/O errors, such as a full disk, cost only a recompilation."""

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        return suppress(OSError)


def _create_cache(function: Callable[..., Any]) -> Any:
    try:
        cache = _OptionalCache(function)
    except RuntimeError:  # numba has no writable cache directory
        return NullCache()
    with verify_names("numba"):
        cache_file = cache._cache_file
    set_private_attribute(cache_file, "_source_stamp", compute_source_key(function), "numba")
    return cache
