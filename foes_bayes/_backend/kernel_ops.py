"""Numba kernels as PyTensor operations that are differentiable and cached on disk."""

import importlib
from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from .jit import compute_source_key
from .pymc_internals import numba_njit, register_funcify_default_op_cache_key


class KernelOp(Op):
    """Call a module-level kernel that takes arrays and returns a tuple of two or more float arrays.

    ``ndims`` lists the dimensions of the outputs, each at least 1. A scalar input arrives as a 0-d array.
    """

    __props__ = ("module", "function", "ndims")

    def __init__(self, kernel: Any, ndims: Sequence[int]) -> None:
        self.module, self.function, self.ndims = kernel.__module__, kernel.__name__, tuple(ndims)

    @property
    def kernel(self) -> Any:
        """The kernel, found by name so that the operation can be pickled and compared."""
        return getattr(importlib.import_module(self.module), self.function)

    def make_node(self, *inputs: Any) -> Apply:
        """Declare the outputs."""
        outputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in self.ndims]
        return Apply(self, [pt.as_tensor(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        """Run the kernel when the graph is not compiled with numba."""
        for output_storage, value in zip(outputs, self.kernel(*inputs), strict=True):
            output_storage[0] = value


class ValueAndGradient(KernelOp):
    """The operation behind `apply_differentiable_kernel`."""

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Scale the gradients that the kernel returned."""
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError("This likelihood has no second derivatives.")
        gradients = [
            pt.specify_shape(cotangents[0][0] * gradient, parameter.type.shape)
            for gradient, parameter in zip(outputs[1:], inputs, strict=False)
        ]
        return gradients + [
            grad_not_implemented(self, i, inputs[i]) for i in range(len(gradients), len(inputs))
        ]


def apply_differentiable_kernel(kernel: Any, parameters: Sequence[Any], data: Sequence[Any] = ()) -> Any:
    """Return the scalar that a kernel computes, differentiable in ``parameters`` at no further cost.

    ``kernel(*parameters, *data)`` returns the value as an array of length 1, then its gradient in each
    parameter. Parameters have at least one dimension.
    """
    tensors = [pt.as_tensor(parameter).astype("float64") for parameter in parameters]
    return ValueAndGradient(kernel, [1, *(tensor.ndim for tensor in tensors)])(*tensors, *data)[0][0]


@register_funcify_default_op_cache_key(KernelOp)
def _funcify_kernel_op(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    kernel = op.kernel

    @numba_njit
    def call_kernel(*inputs: Any) -> Any:
        return kernel(*inputs)

    return call_kernel, compute_source_key(kernel)
