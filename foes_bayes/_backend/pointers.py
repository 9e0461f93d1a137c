"""Raw pointers and bit counts for graph kernels.

A pointer has no reference count and no check for negative indices, which together cost more than the work of
a proposal. Take pointers only into a kernel's arguments, which the caller keeps alive.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def get_address(typing_context: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous array."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit_code


@intrinsic
def offset_pointer(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Advance ``pointer`` by ``offset`` elements."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), emit_code


def _create_pointer_cast(element_type: Any) -> Any:
    def cast_pointer(typing_context: Any, pointer: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element_type)(pointer), emit_code

    return intrinsic(cast_pointer)


as_reals = _create_pointer_cast(types.float64)
as_integers = _create_pointer_cast(types.int64)
as_bytes = _create_pointer_cast(types.uint8)


@intrinsic
def popcount(typing_context: Any, word: Any) -> Any:
    """Count the bits that are set."""
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(
        arguments[0]
    )


@intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the position of the lowest bit that is set."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 1))

    return types.int64(types.int64), emit_code


#: The C signature of a user's change statistic: adjacency matrix, n, i, j, values and value count.
CHANGE_SIGNATURE = types.float64(
    types.CPointer(types.uint8), *[types.int64] * 3, types.CPointer(types.float64), types.int64
)


@intrinsic
def call_change_statistic(
    typing_context: Any, function: Any, y: Any, n: Any, i: Any, j: Any, values: Any, value_count: Any
) -> Any:
    """Call the function with `CHANGE_SIGNATURE` at an address."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments[1:]])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:])

    return types.float64(types.int64, *CHANGE_SIGNATURE.args), emit_code
