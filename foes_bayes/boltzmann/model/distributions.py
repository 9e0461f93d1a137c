"""Boltzmann machines as PyMC distributions over rows, for use in any model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ...bayes.row_distribution import RowDistribution, RowLikelihood
from ...core.errors import InputError
from ..distributions.deep import BipartiteLayout
from ..exact import dbm, dbn, rbm
from .costs import validate_exact_cost

_RBM_LIKELIHOOD = RowLikelihood(
    "RBM",
    rbm.compute_log_likelihood,
    rbm.compute_row_log_probabilities,
    rbm.draw_rows,
    n_parameters=3,
    constant_data_kernels=(rbm.prepare_rows, rbm.compute_prepared_log_likelihood),
)
_DBM_LIKELIHOOD = RowLikelihood(
    "DBM", dbm.compute_log_likelihood, dbm.compute_row_log_probabilities, dbm.draw_rows, n_parameters=3
)
_DBN_LIKELIHOOD = RowLikelihood(
    "DBN", dbn.compute_log_likelihood, dbn.compute_row_log_probabilities, dbn.draw_rows, n_parameters=3
)


class RBMRows(RowDistribution):
    """Rows from an RBM, with its exact likelihood: ``RBMRows("x", a, b, W, observed=table)``.

    The parameters are those of `RBM`, as arrays or PyMC variables, and are shared by all rows. ``observed`` may
    hold 0/1, -1/+1, booleans or yes/no, and its missing cells are marginalised. Draws are -1/+1.
    """

    @classmethod
    def dist(cls, visible_bias: Any, hidden_bias: Any, weights: Any, **settings: Any) -> Any:
        """Build the variable outside a model."""
        layer_sizes, biases, matrices = _validate_layer_shapes([visible_bias, hidden_bias], [weights])
        validate_exact_cost("RBM", layer_sizes)
        return cls.of(_RBM_LIKELIHOOD, biases + matrices, **settings)


class DBMRows(RowDistribution):
    """Rows from a DBM, with its exact likelihood. The parameters are those of `DBM`; see `RBMRows`."""

    @classmethod
    def dist(
        cls, visible_bias: Any, hidden_biases: Sequence[Any], weights: Sequence[Any], **settings: Any
    ) -> Any:
        """Build the variable outside a model."""
        layer_sizes, arguments = _flatten_parameters("DBM", visible_bias, hidden_biases, weights)
        return cls.of(
            _DBM_LIKELIHOOD, [*arguments, *BipartiteLayout.from_layer_sizes(layer_sizes)], **settings
        )


class DBNRows(RowDistribution):
    """Rows from a DBN, with its exact likelihood. The parameters are those of `DBN`; see `RBMRows`."""

    @classmethod
    def dist(
        cls, visible_bias: Any, hidden_biases: Sequence[Any], weights: Sequence[Any], **settings: Any
    ) -> Any:
        """Build the variable outside a model."""
        layer_sizes, arguments = _flatten_parameters("DBN", visible_bias, hidden_biases, weights)
        return cls.of(_DBN_LIKELIHOOD, [*arguments, np.array(layer_sizes)], **settings)


def _flatten_parameters(
    kind: str, visible_bias: Any, hidden_biases: Sequence[Any], weights: Sequence[Any]
) -> tuple[list[int], list[Any]]:
    if len(hidden_biases) < 2 or len(weights) != len(hidden_biases):
        raise InputError(
            f"A {kind} takes one bias and one weight matrix for each of two or more hidden layers."
        )
    layer_sizes, biases, matrices = _validate_layer_shapes([visible_bias, *hidden_biases], weights)
    validate_exact_cost(kind, layer_sizes)
    return layer_sizes, [
        biases[0],
        pt.concatenate(biases[1:]),
        pt.concatenate([matrix.ravel() for matrix in matrices]),
    ]


def _validate_layer_shapes(
    biases: Sequence[Any], weights: Sequence[Any]
) -> tuple[list[int], list[Any], list[Any]]:
    """Return the layer sizes and the tensors with their shapes asserted, since the kernels check no bounds."""
    vectors, matrices = [pt.as_tensor(bias) for bias in biases], [pt.as_tensor(matrix) for matrix in weights]
    if any(vector.ndim != 1 for vector in vectors) or any(matrix.ndim != 2 for matrix in matrices):
        raise InputError(
            "Each bias must be a vector and the weights matrices: all rows share the parameters."
        )
    layer_sizes = [_infer_shape(vector)[0] for vector in vectors]
    for matrix, shape in zip(matrices, pairwise(layer_sizes), strict=True):
        if _infer_shape(matrix) != shape:
            raise InputError(
                f"The weights between layers of these sizes must have shape {shape}, not {_infer_shape(matrix)}."
            )
    shaped_matrices = [
        pt.specify_shape(matrix, shape) for matrix, shape in zip(matrices, pairwise(layer_sizes), strict=True)
    ]
    return (
        layer_sizes,
        [
            pt.specify_shape(vector, layer_size)
            for vector, layer_size in zip(vectors, layer_sizes, strict=True)
        ],
        shaped_matrices,
    )


def _infer_shape(tensor: Any) -> tuple[int, ...]:
    if None not in tensor.type.shape:
        return tensor.type.shape
    return tuple(tensor.shape.eval(mode="FAST_COMPILE").tolist())
