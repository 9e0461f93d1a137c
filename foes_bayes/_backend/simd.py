"""Eight doubles as one value, for kernels whose loops the compiler does not vectorise by itself.

Numba has no vector ``exp``, and leaves short loops scalar. A `SimdVectorType` value is an LLVM vector, which
LLVM maps to
the registers of any processor. ``+ - * /`` work on it, also with a float on one side. Offsets are flat positions
in a C-contiguous float64 array, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from ..core.arrays import Array
from .jit import kernel

SIMD_WIDTH = 8
_DOUBLE_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_INT64_VECTOR = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
_INDEX_TYPE = ir.IntType(32)
# Every instruction names its flags. One without any would take those of a ``fastmath`` kernel or of its caller,
# such as a PyTensor graph, and reassociation would cancel the rounding steps below.
_CONTRACT_FLAGS = ("contract",)


class SimdVectorType(types.Type):
    """The numba type of a vector of `SIMD_WIDTH` doubles."""


SIMD_VECTOR = SimdVectorType("Lanes")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: SimdVectorType) -> None:
        super().__init__(manager, numba_type, _DOUBLE_VECTOR)


@kernel
def pad_to_simd_width(element_count: int) -> int:
    """Round ``element_count`` up to a multiple of the vector width."""
    return (element_count + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH


@kernel
def allocate_aligned(element_count: int) -> Array:
    """Allocate doubles such that no vector straddles two cache lines."""
    buffer = np.empty(element_count + SIMD_WIDTH)
    start = -(np.int64(buffer.ctypes.data) // buffer.itemsize) % SIMD_WIDTH
    return buffer[start : start + element_count]


def _create_constant(value: float) -> ir.Constant:
    return ir.Constant(_INT64_VECTOR if isinstance(value, int) else _DOUBLE_VECTOR, [value] * SIMD_WIDTH)


def _emit_shuffle(builder: Any, vector: Any, lane_indices: list[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(_INDEX_TYPE, SIMD_WIDTH), lane_indices)
    )


def _emit_broadcast(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == SIMD_VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    return _emit_shuffle(
        builder, builder.insert_element(_create_constant(0.0), scalar, _INDEX_TYPE(0)), [0] * SIMD_WIDTH
    )


def _emit_vector_pointer(context: Any, builder: Any, numba_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(numba_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _DOUBLE_VECTOR.as_pointer())


def _is_contiguous_float64(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Read a vector."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _emit_vector_pointer(context, builder, array, *values), align=8, typ=_DOUBLE_VECTOR
        )

    return (SIMD_VECTOR(array, types.intp), emit_code) if _is_contiguous_float64(array) else None


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_vector_pointer(context, builder, array, *values[:2]), align=8)

    return (types.void(array, types.intp, SIMD_VECTOR), emit_code) if _is_contiguous_float64(array) else None


def _create_unary_intrinsic(emit_operation: Callable[..., Any], result_type: Any = SIMD_VECTOR) -> Any:
    def resolve_signature(_: Any, x: Any) -> Any:
        return result_type(x), lambda context, builder, _, values: emit_operation(
            builder, _emit_broadcast(context, builder, values[0], x)
        )

    return intrinsic(resolve_signature)


def _create_binary_intrinsic(emit_operation: Callable[..., Any]) -> Any:
    def resolve_signature(_: Any, x: Any, y: Any) -> Any:
        return SIMD_VECTOR(x, y), lambda context, builder, _, values: emit_operation(
            builder,
            _emit_broadcast(context, builder, values[0], x),
            _emit_broadcast(context, builder, values[1], y),
        )

    return intrinsic(resolve_signature)


def _register_arithmetic(instruction: str, *operators: Any) -> None:
    apply_instruction = _create_binary_intrinsic(
        lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_CONTRACT_FLAGS)
    )
    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(
            lambda x, y: (lambda x, y: apply_instruction(x, y)) if SIMD_VECTOR in (x, y) else None
        )


def _emit_maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), y, x)


def _create_reduction(combine: Callable[..., Any]) -> Any:
    def emit_operation(builder: Any, x: Any) -> Any:
        for lane_distance in (4, 2, 1):
            x = combine(
                builder, x, _emit_shuffle(builder, x, [lane ^ lane_distance for lane in range(SIMD_WIDTH)])
            )
        return builder.extract_element(x, _INDEX_TYPE(0))

    return _create_unary_intrinsic(emit_operation, types.float64)


def _emit_exp(builder: Any, x: Any) -> Any:
    def multiply_add(x: Any, y: Any, z: Any) -> Any:
        return builder.fadd(builder.fmul(x, y, flags=_CONTRACT_FLAGS), z, flags=_CONTRACT_FLAGS)

    # Adding this rounds x / log 2 to an integer, stored in the low bits with the exponent's bias.
    rounding_constant = _create_constant(1.5 * 2**52 + 1023)
    biased_power = multiply_add(x, _create_constant(1 / math.log(2)), rounding_constant)
    power = builder.fsub(biased_power, rounding_constant, flags=_CONTRACT_FLAGS)
    remainder = multiply_add(
        power, _create_constant(-0.6931471803691238), x
    )  # log 2 in two parts, the first one short
    remainder = multiply_add(power, _create_constant(-1.9082149292705877e-10), remainder)
    remainder_squared = builder.fmul(remainder, remainder, flags=_CONTRACT_FLAGS)
    even_terms, odd_terms = _create_constant(1 / math.factorial(12)), _create_constant(1 / math.factorial(13))
    for degree in range(10, -1, -2):
        even_terms = multiply_add(even_terms, remainder_squared, _create_constant(1 / math.factorial(degree)))
        odd_terms = multiply_add(
            odd_terms, remainder_squared, _create_constant(1 / math.factorial(degree + 1))
        )
    scale = builder.bitcast(
        builder.shl(builder.bitcast(biased_power, _INT64_VECTOR), _create_constant(52)), _DOUBLE_VECTOR
    )
    return builder.fmul(multiply_add(odd_terms, remainder, even_terms), scale, flags=_CONTRACT_FLAGS)


def _emit_exponent(builder: Any, x: Any) -> Any:
    exponent_bits = builder.or_(
        builder.lshr(builder.bitcast(x, _INT64_VECTOR), _create_constant(52)), _create_constant(0x433 << 52)
    )
    return builder.fsub(
        builder.bitcast(exponent_bits, _DOUBLE_VECTOR),
        _create_constant(2.0**52 + 1023),
        flags=_CONTRACT_FLAGS,
    )


def _emit_mantissa(builder: Any, x: Any) -> Any:
    fraction_bits = builder.and_(builder.bitcast(x, _INT64_VECTOR), _create_constant((1 << 52) - 1))
    return builder.bitcast(builder.or_(fraction_bits, _create_constant(1023 << 52)), _DOUBLE_VECTOR)


_register_arithmetic("fadd", operator.add, operator.iadd)
_register_arithmetic("fsub", operator.sub, operator.isub)
_register_arithmetic("fmul", operator.mul, operator.imul)
_register_arithmetic("fdiv", operator.truediv)

#: A float in every lane.
broadcast = _create_unary_intrinsic(lambda builder, x: x)
#: The exponential, to two units in the last place. The argument must lie within +-708.
exp = _create_unary_intrinsic(_emit_exp)
#: A positive normal number is ``mantissa * 2 ** exponent``, with the mantissa in [1, 2).
exponent, mantissa = _create_unary_intrinsic(_emit_exponent), _create_unary_intrinsic(_emit_mantissa)
#: Lane by lane. A NaN in the first argument is kept.
maximum = _create_binary_intrinsic(_emit_maximum)
minimum = _create_binary_intrinsic(
    lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), y, x)
)
#: Across the lanes, to one float.
lane_sum = _create_reduction(lambda builder, x, y: builder.fadd(x, y, flags=_CONTRACT_FLAGS))
lane_product = _create_reduction(lambda builder, x, y: builder.fmul(x, y, flags=_CONTRACT_FLAGS))
lane_max = _create_reduction(_emit_maximum)
