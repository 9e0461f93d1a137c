"""Pass nutpie a compiled log density by address, so that chains run without the interpreter or the GIL.

``nutpie.compile_pymc_model`` does the same, but compiles a wrapper for seconds on every call. The wrappers
here are the same for every model, and cached: they receive the address and the chain's affine transform as
data.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from ..core.arrays import Array
from .checks import verify_assumption, verify_names
from .jit import VECTORIZE_FLAGS, compile_pointer, kernel

with verify_names("nutpie"):
    from nutpie.compile_pymc import CompiledPyMCModel

_VECTOR_TYPE, _DOUBLE_POINTER = types.float64[::1], types.CPointer(types.float64)
_ARGUMENT_TYPES = (types.Tuple((_VECTOR_TYPE, types.int64[::1])),)
_RESULT_TYPE = types.Tuple((types.Array(types.float64, 0, "C"), types.float64[:]))
_LOG_DENSITY_SIGNATURE = types.int64(
    types.int64, _DOUBLE_POINTER, _DOUBLE_POINTER, _DOUBLE_POINTER, types.voidptr
)
_EXPAND_SIGNATURE = types.int64(types.int64, types.int64, _DOUBLE_POINTER, _DOUBLE_POINTER, types.voidptr)
# The status codes that nutpie expects from a callback.
_STATUS_OK, _STATUS_DIVERGED, _STATUS_FAILED = 0, 1, -1


def get_entry_point(function: Any, argument_types: tuple[Any, ...]) -> int:
    """Return the address of a numba function's machine code for some argument types."""
    with verify_names("numba"):
        compile_result = function.overloads[argument_types]
        return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)


def has_float_outputs(function: Any, argument_types: tuple[Any, ...], ndims: Sequence[int]) -> bool:
    """Return whether the result is a tuple of float arrays with dimensions ``ndims``, in any layout."""
    output_types = function.overloads[argument_types].signature.return_type
    actual_types = [
        (output_type.dtype, output_type.ndim) if isinstance(output_type, types.Array) else None
        for output_type in output_types
    ]
    return actual_types == [(types.float64, ndim) for ndim in ndims]


def emit_call(
    context: Any, builder: Any, address: Any, result_type: Any, argument_types: Any, argument_values: Any
) -> Any:
    """Emit a call of an `get_entry_point`. Return its status and its result."""
    callee = builder.inttoptr(
        address, context.call_conv.get_function_type(result_type, argument_types).as_pointer()
    )
    return context.call_conv.call_function(builder, callee, result_type, argument_types, argument_values)


def get_log_density_address(function: Any) -> int | None:
    """Return the address of a compiled PyTensor log density, or None unless it takes only a position and a table."""
    if _ARGUMENT_TYPES not in function.overloads or not has_float_outputs(function, _ARGUMENT_TYPES, (0, 1)):
        return None
    return get_entry_point(function, _ARGUMENT_TYPES)


def create_nutpie_model(
    address: int,
    address_table: Array,
    center: Array,
    cholesky_factor: Array,
    initial_point_function: Callable[[Any], Array],
) -> Any:
    """Return nutpie's model of u, where the position is ``center + cholesky_factor @ u``.

    A one-dimensional ``cholesky_factor`` is a diagonal.
    """
    dimension = len(center)
    header = np.append([address, cholesky_factor.size, len(address_table)], address_table).view(np.float64)
    fields = dict(
        dims={},
        compiled_logp_func=compile_pointer(_evaluate_log_density, _LOG_DENSITY_SIGNATURE, True),
        compiled_expand_func=compile_pointer(_expand_draw, _EXPAND_SIGNATURE),
        initial_point_func=initial_point_function,
        shared_data={},
        shared_var_keys={},
        user_data=np.concatenate([header, center, cholesky_factor.ravel()]),
        n_expanded=dimension,
        shape_info=(["position"], [slice(dimension)], [(dimension,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=dimension,
        _shapes={"position": (dimension,)},
        _coords={},
    )
    declared_fields = {field.name: field for field in dataclasses.fields(CompiledPyMCModel)}
    required_fields = {
        name
        for name, field in declared_fields.items()
        if field.default is field.default_factory is dataclasses.MISSING
    }
    verify_assumption(
        required_fields <= fields.keys() <= declared_fields.keys(),
        "nutpie",
        f"CompiledPyMCModel takes the fields {sorted(fields)}",
    )
    return CompiledPyMCModel(**fields)


@intrinsic
def _call_log_density(_: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address by numba's convention. Return whether it raised, and its result."""
    return_type = types.Tuple((types.boolean, _RESULT_TYPE))

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, result = emit_call(context, builder, values[0], _RESULT_TYPE, _ARGUMENT_TYPES, values[1:])
        return context.make_tuple(builder, return_type, [status.is_error, result])

    return return_type(types.int64, *_ARGUMENT_TYPES), emit_code


@kernel(fastmath=VECTORIZE_FLAGS)
def _transform_position(center: Array, cholesky_factor: Array, u: Array) -> Array:
    position, n = center.copy(), len(u)
    for i in range(n):
        if len(cholesky_factor) == n:
            position[i] += cholesky_factor[i] * u[i]
        else:
            row, dot_product = cholesky_factor[i * n : (i + 1) * n], 0.0
            for j in range(n):
                dot_product += row[j] * u[j]
            position[i] += dot_product
    return position


@kernel(fastmath=VECTORIZE_FLAGS)
def _transform_gradient(cholesky_factor: Array, gradient: Array, transformed_gradient: Array) -> None:
    n = len(transformed_gradient)
    for i in range(n):
        transformed_gradient[i] = cholesky_factor[i] * gradient[i] if len(cholesky_factor) == n else 0.0
    for i in range(0 if len(cholesky_factor) == n else n):
        row, weight = cholesky_factor[i * n : (i + 1) * n], gradient[i]
        for j in range(n):
            transformed_gradient[j] += weight * row[j]


def _evaluate_log_density(dimension: int, u: Any, gradient: Any, log_density_out: Any, user_data: Any) -> int:
    address, factor_size, word_count = numba.carray(user_data, 3, np.int64)
    address_table = numba.carray(user_data, 3 + word_count, np.int64)[3:]
    transformed_gradient = numba.carray(gradient, dimension)
    transform_data = numba.carray(user_data, 3 + word_count + dimension + factor_size, np.float64)[
        3 + word_count :
    ]
    has_error, (log_density, position_gradient) = _call_log_density(
        address,
        (
            _transform_position(
                transform_data[:dimension], transform_data[dimension:], numba.carray(u, dimension)
            ),
            address_table,
        ),
    )
    if has_error:
        return _STATUS_FAILED
    _transform_gradient(transform_data[dimension:], position_gradient, transformed_gradient)
    log_density_out[0] = log_density[()]
    return _STATUS_OK if np.isfinite(log_density_out[0] + transformed_gradient.sum()) else _STATUS_DIVERGED


def _expand_draw(dimension: int, expanded_dimension: int, u: Any, expanded_draw: Any, user_data: Any) -> int:
    for i in range(dimension):
        expanded_draw[i] = u[i]
    return _STATUS_OK
