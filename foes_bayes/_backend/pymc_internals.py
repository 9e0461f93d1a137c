"""Private names of PyMC and PyTensor, verified on import or on use."""

from typing import Any

from .checks import verify_names

with verify_names("pymc"):
    from pymc.data import MinibatchOp
    from pymc.distributions.distribution import DistributionMeta, _support_point
    from pymc.logprob.abstract import _logprob

with verify_names("pytensor"):
    from pytensor.link.numba.dispatch.basic import (
        numba_funcify,
        numba_njit,
        register_funcify_default_op_cache_key,
    )
    from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
    from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
    from pytensor.tensor.random.utils import custom_rng_deepcopy

__all__ = [
    "DistributionMeta",
    "MinibatchOp",
    "custom_rng_deepcopy",
    "get_input_values",
    "get_numba_function",
    "numba_core_rv_funcify",
    "numba_deepcopy",
    "numba_funcify",
    "numba_njit",
    "register_funcify_default_op_cache_key",
    "register_logprob",
    "register_support_point",
    "release_gil",
]

register_logprob = _logprob.register
register_support_point = _support_point.register


def get_numba_function(function: Any) -> Any:
    """Return the numba dispatcher behind a PyTensor function that was compiled in the NUMBA mode."""
    with verify_names("pytensor"):
        return function.vm.jit_fn


def release_gil(function: Any) -> None:
    """Make a PyTensor function's numba code release the GIL. Call it before the function's first call."""
    with verify_names("numba"):
        get_numba_function(function).targetoptions["nogil"] = True


def get_input_values(function: Any) -> list[Any]:
    """Return the stored value of each input of a PyTensor function, with the shared variables last."""
    with verify_names("pytensor"):
        return [container.storage[0] for container in function.input_storage]
