"""The estimated cost of a Boltzmann machine's exact likelihood, from its layer sizes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...core.arrays import Array
from ...core.errors import LimitError
from ..exact.solver import estimate_enumeration_ns

#: The longest single kernel call, in estimated nanoseconds. It cannot be interrupted.
MAX_KERNEL_CALL_NS = 5e8


def estimate_likelihood_ns(kind: str, layer_sizes: Sequence[int], rows: Array | None = None) -> float:
    """Estimate the nanoseconds of one log likelihood and gradient of an "RBM", "DBM" or "DBN" at distinct rows."""
    if kind == "DBN":
        if max(layer_sizes[1:-1]) > 24:
            return np.inf
        row_counts = [0 if rows is None else len(rows), *(2**n for n in layer_sizes[1:-1])]
        mixtures = zip(row_counts, pairwise(layer_sizes[:-1]), strict=False)
        directed_ns = sum(
            row_count * n * m + (row_count * (1 + m / 4) + 40 * n) * 2**m for row_count, (n, m) in mixtures
        )
        return (
            directed_ns + estimate_enumeration_ns(*layer_sizes[-2:]) + row_counts[-1] * 20 * layer_sizes[-1]
        )
    even_unit_count, odd_unit_count = sum(layer_sizes[::2]), sum(layer_sizes[1::2])
    total_ns = estimate_enumeration_ns(even_unit_count, odd_unit_count)
    if rows is not None:
        for missing_count, row_count in enumerate(
            np.bincount((rows == 0).sum(axis=1) + even_unit_count - layer_sizes[0]).tolist()
        ):
            if row_count:
                row_ns = (
                    0.4 * even_unit_count * odd_unit_count
                    + 25 * odd_unit_count
                    + 2 * estimate_enumeration_ns(missing_count, odd_unit_count)
                )
                total_ns += row_count * (
                    row_ns if missing_count else 0.04 * (even_unit_count + 8) * (odd_unit_count + 7)
                )
    return total_ns


def validate_exact_cost(kind: str, layer_sizes: Sequence[int], rows: Array | None = None) -> None:
    """Raise `LimitError` if one exact likelihood evaluation would exceed `MAX_KERNEL_CALL_NS`."""
    if estimate_likelihood_ns(kind, layer_sizes, rows) > MAX_KERNEL_CALL_NS:
        alternative = (
            "fit with method='sgld' or 'map'" if kind == "RBM" else "use RBMModel, which has no such limit"
        )
        raise LimitError(
            f"The exact likelihood of this {kind}, with layers of {', '.join(map(str, layer_sizes))} units, "
            f"has too many patterns to enumerate. Use fewer hidden units, or {alternative}."
        )
