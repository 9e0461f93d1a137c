"""A likelihood of rows of spins as a PyMC distribution.

It has one log probability per row, as ArviZ needs. Where those are summed, as in every sampler, a rewrite replaces
them by one kernel call that returns the total and its gradient. Draws share one enumeration across all rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete
from pytensor.compile import SharedVariable
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Constant, Op, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.scalar import Cast
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from .._backend.jit import compute_source_key
from .._backend.kernel_ops import KernelOp, apply_differentiable_kernel
from .._backend.pymc_internals import (
    DistributionMeta,
    MinibatchOp,
    custom_rng_deepcopy,
    numba_deepcopy,
    numba_njit,
    register_funcify_default_op_cache_key,
    register_logprob,
    register_support_point,
)
from ..core.errors import InputError
from ..data.binary import parse_binary_table
from ..data.coding_checks import validate_missing_cells
from ..data.patterns import find_patterns
from .missing_rows import add_missing_row_jitter

#: The input code of a missing cell in ``pm.Data``, which rejects NaN. Zero cannot serve: 0/1 data are accepted.
MISSING_CODE = -9


class RowLikelihood:
    """The module-level kernels of a distribution over rows of int8 spins, with 0 for a missing cell.

    Their arguments are ``n_parameters`` differentiable arrays, the first with one entry per column, then any
    constant arrays. ``total_log_likelihood(*arguments, rows, counts)`` returns the weighted log likelihood as
    an array of length 1, then its gradients. ``row_log_probabilities(*arguments, rows)`` returns each row's
    log probability, and ``row_sampler(rng, *arguments, row_count)`` returns new rows.

    ``constant_data_kernels`` splits ``total_log_likelihood`` in two for constant data: the first kernel runs
    once on ``rows, counts``, and its results replace them as arguments of the second.
    """

    def __init__(
        self,
        name: str,
        total_log_likelihood: Any,
        row_log_probabilities: Any,
        row_sampler: Any,
        n_parameters: int,
        constant_data_kernels: tuple[Any, Any] | None = None,
    ) -> None:
        self.name, self.n_parameters = name, n_parameters
        # As operations, the kernels are compared and pickled by name.
        self.total_log_likelihood, self.row_log_probabilities, self.row_sampler = (
            KernelOp(kernel, ()) for kernel in (total_log_likelihood, row_log_probabilities, row_sampler)
        )
        self.constant_data_kernels = constant_data_kernels and [
            KernelOp(kernel, ()) for kernel in constant_data_kernels
        ]

    def __repr__(self) -> str:
        return f"{self.name}:{self.total_log_likelihood.module}.{self.total_log_likelihood.function}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLikelihood) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.total_log_likelihood)


class _RowsVariable(RandomVariable):
    __props__ = (*RandomVariable.__props__, "likelihood")

    def __init__(self, likelihood: RowLikelihood, **settings: Any) -> None:
        super().__init__(**settings)
        self.likelihood = likelihood
        self._print_name = (likelihood.name, rf"\operatorname{{{likelihood.name}}}")

    def rng_fn(self, rng: np.random.Generator, *inputs: Any) -> Any:
        *arguments, size = inputs
        arguments = [
            value.reshape(value.shape[-ndim:])
            for value, ndim in zip(arguments, self.ndims_params, strict=True)
        ]
        size = () if size is None else tuple(size)
        rows = self.likelihood.row_sampler.kernel(rng, *arguments, int(np.prod(size)))
        return rows.reshape(*size, len(arguments[0])).astype(self.dtype, copy=False)

    def squeeze_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """Drop the leading axes of length 1 that PyTensor adds to match the size."""
        return [
            value.squeeze(tuple(range(value.ndim - ndim)))
            for value, ndim in zip(arguments, self.ndims_params, strict=True)
        ]


class RowDistribution(Discrete):
    """Base of the distributions whose value is a row of two-valued cells.

    ``observed`` may be any table that a model accepts, and its missing cells are marginalised. In ``pm.Data``
    or ``pm.logp``,
    cells are 0/1 or -1/+1, with -9 for a missing cell. Draws and ``observed_data`` are -1/+1, with NaN where missing.
    """

    rv_type = _RowsVariable

    def __new__(cls, name: str, *arguments: Any, observed: Any = None, **settings: Any) -> Any:
        """Add the variable to the current model."""
        if observed is not None:
            observed = _encode_observed(observed)
            settings["dtype"] = str(observed.dtype)  # PyMC casts the data to it, and int8 cannot hold NaN
        return super().__new__(cls, name, *arguments, observed=observed, **settings)

    @classmethod
    def of(
        cls,
        likelihood: RowLikelihood,
        arguments: Sequence[Any],
        *,
        shape: Any = None,
        size: Any = None,
        dtype: str = "int8",
        **settings: Any,
    ) -> Any:
        """Build the unnamed variable that a subclass's ``dist`` returns."""
        tensors = [pt.as_tensor(value) for value in arguments]
        for k in range(likelihood.n_parameters):
            tensors[k] = tensors[k].astype("float64")
        core_dims = [
            ",".join(f"n{k}_{axis}" for axis in range(tensor.ndim)) for k, tensor in enumerate(tensors)
        ]
        signature = f"({'),('.join(core_dims)})->(n0_0)"
        variable = _RowsVariable(likelihood, name=likelihood.name, signature=signature, dtype=dtype)
        # PyMC looks the operation up on the class, but here it depends on the likelihood.
        distribution_class: Any = DistributionMeta(cls.__name__, (Discrete,), {"rv_op": variable})
        return distribution_class.dist(tensors, shape=shape, size=size, **settings)


def _encode_observed(observed: Any) -> Any:
    """Recode data as the draws are coded, since PyMC copies them to ``observed_data``."""
    if isinstance(observed, pt.TensorVariable):
        if observed.owner and isinstance(observed.owner.op, MinibatchOp):
            return observed  # PyMC finds a minibatch's data only if nothing is applied to it
        cells = observed.astype("float32")
        return pt.switch(pt.eq(cells, MISSING_CODE), np.float32("nan"), cells - pt.eq(cells, 0)).astype(
            "float32"
        )
    table = parse_binary_table(observed)
    validate_missing_cells(*table)
    if table.spins.all():
        return table.spins
    # PyMC would impute the NaN of an array, but leaves those of a tensor to the likelihood.
    return pt.constant(np.where(table.spins == 0, np.float32("nan"), table.spins), dtype="float32")


@register_support_point(_RowsVariable)
def _get_support_point(op: _RowsVariable, variable: Any, *inputs: Any) -> Any:
    return pt.ones_like(variable)


@register_logprob(_RowsVariable)
def _build_log_probability(
    op: _RowsVariable, values: Sequence[Any], rng: Any, size: Any, *arguments: Any, **_: Any
) -> Any:
    (value,), arguments = values, tuple(op.squeeze_arguments(arguments))
    # PyMC casts a float tensor to floatX and back, which would hide that it is constant.
    while (
        value.dtype.startswith("float")
        and value.owner
        and isinstance(getattr(value.owner.op, "scalar_op", None), Cast)
    ):
        value = value.owner.inputs[0]
    row_width, valid_codes = value.type.shape[-1], [-1, 0, 1, MISSING_CODE]
    if None not in (row_width, column_count := arguments[0].type.shape[0]) and row_width != column_count:
        raise InputError(f"The parameters are for {column_count} columns, but the rows have {row_width}.")
    if (
        isinstance(value, Constant)
        and np.isin(cells := np.nan_to_num(value.data, nan=MISSING_CODE), valid_codes).all()
    ):
        cells = cells.reshape(-1, row_width)
        patterns = find_patterns(
            np.select([cells == 1, cells == MISSING_CODE], [np.int8(1), np.int8(0)], np.int8(-1))
        )
        log_probabilities = _RowLogProbabilityOp(op.likelihood)(
            pt.specify_shape(arguments[0], row_width), *arguments[1:], patterns.rows, patterns.inverse
        )
        return log_probabilities if value.ndim == 2 else log_probabilities.reshape(value.data.shape[:-1])
    if not all(isinstance(graph_input, Constant | SharedVariable) for graph_input in graph_inputs([value])):
        valid_codes = [
            -1,
            1,
        ]  # a sampler chooses this value, and must not count one row under several codings
    # The kernels do not check bounds.
    cells = pt.specify_shape(value.reshape((-1, value.shape[-1])), (None, arguments[0].shape[0]))
    cells = pt.switch(pt.isnan(cells), MISSING_CODE, cells)
    rows = pt.switch(pt.eq(cells, MISSING_CODE), 0, 2 * pt.eq(cells, 1) - 1).astype("int8")
    valid_mask = pt.any([pt.eq(cells, code) for code in valid_codes], axis=0).all(axis=-1)
    log_probabilities = _RowLogProbabilityOp(op.likelihood)(
        *arguments, rows, pt.arange(rows.shape[0])
    ) + pt.switch(valid_mask, 0.0, -np.inf)
    return (
        log_probabilities
        if value.ndim == 2
        else log_probabilities.reshape(value.shape[:-1], ndim=value.ndim - 1)
    )


class _RowLogProbabilityOp(Op):
    """The log probability of ``rows[inverse]``."""

    __props__ = ("likelihood",)

    def __init__(self, likelihood: RowLikelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=tensors[-1].type.shape)])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        outputs[0][0] = add_missing_row_jitter(
            self.likelihood.row_log_probabilities.kernel(*inputs[:-1]), inputs[-2]
        )[inputs[-1]]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        *arguments, rows, inverse = inputs
        parameter_count = self.likelihood.n_parameters
        counts = pt.zeros(rows.shape[0])[inverse].inc(cotangents[0])
        total_op = KernelOp(
            self.likelihood.total_log_likelihood.kernel,
            [1, *(parameter.ndim for parameter in arguments[:parameter_count])],
        )
        gradients = total_op(*arguments, rows, counts)[1:]
        shaped_gradients = [
            pt.specify_shape(gradient, parameter.type.shape)
            for gradient, parameter in zip(gradients, inputs, strict=False)
        ]
        return shaped_gradients + [
            grad_not_implemented(self, k, inputs[k]) for k in range(parameter_count, len(inputs))
        ]


@register_funcify_default_op_cache_key(_RowLogProbabilityOp)
def _compile_row_log_probability(op: _RowLogProbabilityOp, node: Apply, **_: Any) -> tuple[Any, int]:
    row_kernel = op.likelihood.row_log_probabilities.kernel

    @numba_njit
    def compute_row_log_probabilities(*inputs: Any) -> Any:
        return add_missing_row_jitter(row_kernel(*inputs[:-1]), inputs[-2])[inputs[-1]]

    return compute_row_log_probabilities, compute_source_key(row_kernel) ^ compute_source_key(
        add_missing_row_jitter
    )


@register_canonicalize
@node_rewriter([Sum])
def _fuse_row_sum(fgraph: Any, node: Apply) -> list[Any] | None:
    summand_node = node.inputs[0].owner
    if summand_node is None or node.outputs[0].ndim:
        return None
    if summand_node.op == pt.add and any(
        term.owner and isinstance(term.owner.op, _RowLogProbabilityOp) for term in summand_node.inputs
    ):
        has_no_broadcast = all(term.type.broadcastable == (False,) for term in summand_node.inputs)
        return [pt.add(*(term.sum() for term in summand_node.inputs))] if has_no_broadcast else None
    if not isinstance(summand_node.op, _RowLogProbabilityOp):
        return None
    *arguments, rows, inverse = summand_node.inputs
    likelihood = summand_node.op.likelihood
    total_op, data = likelihood.total_log_likelihood, [rows, pt.ones(rows.shape[0])]
    if isinstance(inverse, Constant):
        data[1] = np.bincount(inverse.data).astype(float)
        if likelihood.constant_data_kernels and isinstance(rows, Constant):
            prepare_op, total_op = likelihood.constant_data_kernels
            data = prepare_op.kernel(np.array(rows.data), data[1])
    parameter_count = likelihood.n_parameters
    return [
        apply_differentiable_kernel(
            total_op.kernel, arguments[:parameter_count], [*arguments[parameter_count:], *data]
        )
    ]


class _DrawRowsOp(Op):
    """All the draws of a variable in one kernel call, where PyTensor would make one call per row."""

    __props__ = ("likelihood",)

    def __init__(self, likelihood: RowLikelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, rng: Any, row_count: Any, *arguments: Any) -> Apply:
        return Apply(self, [rng, row_count, *arguments], [rng.type(), pt.matrix(dtype="int8")])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        outputs[0][0] = rng = custom_rng_deepcopy(inputs[0])
        outputs[1][0] = self.likelihood.row_sampler.kernel(rng, *inputs[2:], int(inputs[1]))


@register_funcify_default_op_cache_key(_DrawRowsOp)
def _compile_draw_rows(op: _DrawRowsOp, node: Apply, **_: Any) -> tuple[Any, int]:
    draw_kernel = op.likelihood.row_sampler.kernel

    @numba_njit
    def draw_rows(rng: Any, row_count: Any, *arguments: Any) -> Any:
        rng = numba_deepcopy(rng)
        return rng, draw_kernel(rng, *(*arguments, row_count.item()))

    return draw_rows, compute_source_key(draw_kernel)


@register_specialize
@node_rewriter([_RowsVariable])
def _batch_row_draws(fgraph: Any, node: Apply) -> list[Any]:
    rng, size, *arguments = node.inputs
    arguments, variable = node.op.squeeze_arguments(arguments), node.outputs[1]
    batch_shape = [size[axis] for axis in range(variable.ndim - 1)]
    row_count = pt.prod(batch_shape).astype("int64") if batch_shape else pt.constant(1, dtype="int64")
    next_rng, rows = _DrawRowsOp(node.op.likelihood)(rng, row_count, *arguments)
    rows = rows.astype(variable.dtype)
    return [next_rng, pt.specify_shape(rows.reshape((*batch_shape, rows.shape[1])), variable.type.shape)]
