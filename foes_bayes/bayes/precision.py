"""Build PyTensor graphs in double precision, whatever the user's ``floatX``."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# PyTensor's configuration is global, so two threads must not change and restore it at once.
_CONFIG_LOCK = threading.RLock()


@contextmanager
def use_float64(**flags: Any) -> Iterator[None]:
    """Set PyTensor's ``floatX`` to float64, and any other ``flags``, within a block or a decorated function."""
    import pytensor

    with _CONFIG_LOCK, pytensor.config.change_flags(floatX="float64", **flags):
        yield
