"""Call a likelihood's kernel and data by address, which keeps them out of the compiled graph.

Linked into the graph, they cost five seconds of compilation for every new table. Addresses are valid in one
process only, so this is for `NutsSampler`, and never for a graph that is exposed to users.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from pytensor.graph import Apply, Constant, FunctionGraph

from ..core.arrays import Array
from .jit import compute_source_key
from .kernel_ops import KernelOp, ValueAndGradient
from .nutpie_adapter import emit_call, get_entry_point, has_float_outputs
from .pymc_internals import numba_njit, register_funcify_default_op_cache_key


class KernelCall(NamedTuple):
    """A kernel, the types of its arguments, and the data that follow its parameters."""

    op: KernelOp
    argument_types: tuple[Any, ...]
    data: list[Array]

    def pack_words(self) -> list[int]:
        """Return the kernel's address, and then each array as numba lays it out, with no owner."""
        self.op.kernel.compile(self.argument_types)
        words = [get_entry_point(self.op.kernel, self.argument_types)]
        for array in self.data:
            words += [0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]
        return words


class _IndirectCall(ValueAndGradient):
    """Takes the parameters, then the address table, in which this call's words begin at ``offset``."""

    __props__ = ("ndims", "argument_types", "offset")

    def __init__(self, call: KernelCall, offset: int) -> None:
        self.ndims, self.argument_types, self.offset = call.op.ndims, call.argument_types, offset


def make_calls_indirect(output: Any, address_table: Any) -> tuple[Any, list[KernelCall]]:
    """Rewrite the kernel calls whose data are constant to read their addresses from ``address_table``.

    The table must hold the concatenated `KernelCall.pack_words` of the returned calls.
    """
    graph, calls, offset = FunctionGraph(outputs=[output], copy_inputs=False), [], 0
    for node in graph.toposort():
        if not isinstance(node.op, ValueAndGradient):
            continue
        parameters, data = node.inputs[: len(node.outputs) - 1], node.inputs[len(node.outputs) - 1 :]
        if all(isinstance(value, Constant) for value in data):
            arrays = [np.array(value.data, order="C") for value in data]
            parameter_types = [
                types.Array(types.float64, parameter.ndim, "A", readonly=True) for parameter in parameters
            ]
            calls.append(call := KernelCall(node.op, (*parameter_types, *map(numba.typeof, arrays)), arrays))
            outputs = _IndirectCall(call, offset)(*parameters, address_table)
            graph.replace_all(zip(node.outputs, outputs, strict=True), import_missing=True)
            offset += len(call.pack_words())
            if not has_float_outputs(node.op.kernel, call.argument_types, node.op.ndims):
                raise TypeError(
                    f"{node.op.function} must return arrays of floats, with dimensions {node.op.ndims}."
                )
    return graph.outputs[0], calls


def _create_call_intrinsic(argument_types: Sequence[Any], ndims: Sequence[int], offset: int) -> Any:
    result_type = types.Tuple([types.Array(types.float64, ndim, "A") for ndim in ndims])

    @intrinsic
    def call_by_address(_: Any, inputs: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            *argument_values, address_table = (
                builder.extract_value(values[0], k) for k in range(len(inputs))
            )
            words = context.make_array(inputs[-1])(context, builder, address_table).data
            word_offset = offset + 1

            def load_value(word_index: int, numba_type: Any) -> Any:
                start = builder.gep(words, [context.get_constant(types.intp, word_index)])
                return builder.load(builder.bitcast(start, context.get_value_type(numba_type).as_pointer()))

            for numba_type in argument_types[len(argument_values) :]:
                argument_values.append(load_value(word_offset, numba_type))
                word_offset += 5 + 2 * numba_type.ndim
            status, return_value = emit_call(
                context,
                builder,
                load_value(offset, types.int64),
                result_type,
                argument_types,
                argument_values,
            )
            with builder.if_then(status.is_error, likely=False):
                context.call_conv.return_status_propagate(builder, status)
            return return_value

        return result_type(inputs), emit_code

    return call_by_address


@register_funcify_default_op_cache_key(_IndirectCall)
def _funcify_indirect_call(op: _IndirectCall, node: Apply, **_: Any) -> tuple[Any, int]:
    call_by_address = _create_call_intrinsic(op.argument_types, op.ndims, op.offset)

    @numba_njit
    def call_kernel(*inputs: Any) -> Any:
        return call_by_address(inputs)

    return call_kernel, compute_source_key(_create_call_intrinsic)
