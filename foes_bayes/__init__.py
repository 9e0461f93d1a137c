"""Bayesian fitting and instability audits for discrete dependent data.

The public names are listed in ``__init__.pyi`` and load on first use, so PyMC is imported only for a model.
"""

from typing import Any

import lazy_loader

from .core.pytensor_cache import configure_pytensor_cache

configure_pytensor_cache()

_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version  # slow to import, so deferred until it is needed

        return version("foes-bayes")
    return _load_attribute(name)
