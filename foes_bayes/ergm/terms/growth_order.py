"""Derive the growth order of a custom term, by building it on networks of two sizes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import InputError
from ..graph.network import Network
from .counts import get_count_kind
from .statistic import Statistic

# Large enough that a bounded table has converged, so that only real growth changes its range.
_MIN_NODE_COUNT = 1024
DYAD_ORDER = 2.0


class _ReplicatedNetwork(Network):
    """Disjoint copies of a network, which keep the proportions of its attributes."""

    def __init__(self, source: Network, copy_count: int) -> None:
        vars(self).update(vars(source))
        self._source, self._copy_count = source, copy_count
        self.n, self.node_data, self.partitions = source.n * copy_count, source.node_data * copy_count, {}
        self.nodes = source.nodes * copy_count
        self.modes = None if source.modes is None else np.tile(source.modes, copy_count)

    def matrix(self, name: Any, edge_attribute: str | None = None) -> Any:
        """Return the source's covariate within each copy."""
        source = self._source.matrix(name, edge_attribute)
        blocks = sparse.block_diag([source] * self._copy_count, format="csr")
        return sparse.csr_array(blocks) if sparse.issparse(source) else blocks.toarray()


def derive_orders(
    build_term: Callable[[Network], Sequence[Any]], network: Network, names: Sequence[str]
) -> dict[str, float]:
    """Return, for each named statistic of a term, the power of n at which its range grows.

    The term is rebuilt, not extrapolated, because its tables and ``change_range`` may depend on ``network.n``.
    """
    copy_count, ranges = math.ceil(_MIN_NODE_COUNT / network.n), []
    for replicated_network in (
        _ReplicatedNetwork(network, replicate_count) for replicate_count in (copy_count, 2 * copy_count)
    ):
        try:
            statistics = {statistic.name: statistic for statistic in build_term(replicated_network)}
            ranges.append([_compute_range(statistics[name], replicated_network) for name in names])
        except Exception as error:  # the user's code may fail in any way on a size that it does not expect
            raise InputError(
                f"the growth order of {names[0]!r} cannot be derived, as the term fails on "
                f"{replicated_network.n:,} nodes "
                f"({type(error).__name__}: {error}). Pass order= to Statistic: 3 if its range grows as n^3, as "
                "that of triangle does, or 2 if it grows with the number of dyads."
            ) from error
    return {
        name: round(math.log2(large_range / small_range), 1) if small_range and large_range else DYAD_ORDER
        for name, small_range, large_range in zip(names, *ranges, strict=True)
    }


def _compute_range(statistic: Statistic, network: Network) -> float:
    """Bound the range of a statistic's tables and change function, up to a constant factor."""
    if statistic.bounds is not None:
        return float(np.ptp(statistic.bounds))
    total_range = network.n**2 * float(np.abs(statistic.change_range or 0.0).max())
    for key, table in statistic.tables.items():
        kind = get_count_kind(key, network)
        item_count, max_count = kind.get_size(network)
        with np.errstate(over="ignore", invalid="ignore"):
            values = table(np.arange(max_count + 1.0)) if callable(table) else table[: max_count + 1]
        values = np.asarray(values, dtype=np.float64)
        if values.shape != (max_count + 1,) or not np.isfinite(values).all():
            raise ValueError(f"tables[{kind.name!r}] needs a finite value for each count up to {max_count}")
        # The number of ties varies, so even a constant per tie has a range. Nodes and pairs are fixed.
        total_range += item_count * np.ptp(np.append(values, 0.0) if kind.counts_ties else values)
    return total_range
