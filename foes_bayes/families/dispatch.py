"""Hooks: functions with a generic default, for which a family can register its own implementation."""

import functools
import importlib
import importlib.util
import threading
import weakref
from collections.abc import Callable
from typing import Any

# cloudpickle sends a class from a notebook to a Dask worker by value, without running the code that registered its
# hooks. So each registration is also stored under this class attribute, which is pickled with the class.
_REGISTRATIONS_ATTRIBUTE = "_hook_implementations"


class Hook[**P, R]:
    """A `functools.singledispatch` function that loads a class's implementations on first use.

    The implementations for the classes of ``foes_bayes.<package>`` are in ``foes_bayes.<package>.hooks.<topic>``.
    That module is imported when such a class, or a subclass, first reaches a hook of the topic.

    Attributes
    ----------
    default
        The generic implementation, to which a fast path can fall back.
    """

    def __init__(self, default: Callable[P, R], topic: str) -> None:
        functools.update_wrapper(self, default)
        self.default, self._topic = default, topic
        self._key = f"{default.__module__}.{default.__name__}"
        self._dispatcher = functools.singledispatch(default)
        self._loaded_classes = weakref.WeakSet[type]()
        # singledispatch iterates over its registry, which another thread may be extending.
        self._lock = threading.Lock()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the implementation for the class of the first positional argument."""
        return self.dispatch(type(args[0]))(*args, **kwargs)

    def register[F: Callable[..., Any]](self, cls: type, *other_classes: type) -> Callable[[F], F]:
        """Return a decorator that makes a function the implementation for these classes and their subclasses."""
        for owner in (cls, *other_classes):
            if not isinstance(owner, type):
                raise TypeError(f"register takes classes, as in @hook.register(MyFamily), not {owner!r}.")

        def register_implementation(implementation: F) -> F:
            with self._lock:
                for owner in (cls, *other_classes):
                    registrations = vars(owner).get(_REGISTRATIONS_ATTRIBUTE, {})
                    setattr(owner, _REGISTRATIONS_ATTRIBUTE, registrations | {self._key: implementation})
                    self._dispatcher.register(owner, implementation)
            return implementation

        return register_implementation

    def dispatch(self, cls: type) -> Callable[P, R]:
        """Return the implementation for a class."""
        if cls not in self._loaded_classes:
            self._load_implementations(cls)
        with self._lock:
            return self._dispatcher.dispatch(cls)

    def _load_implementations(self, cls: type) -> None:
        for base in cls.__mro__:
            _import_hook_module(base.__module__, self._topic)
        with self._lock:
            for base in cls.__mro__:
                if implementation := vars(base).get(_REGISTRATIONS_ATTRIBUTE, {}).get(self._key):
                    self._dispatcher.register(base, implementation)
            self._loaded_classes.add(cls)

    def __reduce__(self) -> str:
        return self.default.__name__  # pickled by reference, as a function is


def hook[**P, R](topic: str) -> Callable[[Callable[P, R]], Hook[P, R]]:
    """Return a decorator that makes a function the default of a `Hook` of this topic."""
    return lambda default: Hook(default, topic)


def _import_hook_module(class_module: str, topic: str) -> None:
    match class_module.split("."):
        case ["foes_bayes", package, _, *_]:
            module_names = f"foes_bayes.{package}.hooks", f"foes_bayes.{package}.hooks.{topic}"
            if all(map(importlib.util.find_spec, module_names)):
                importlib.import_module(module_names[-1])
