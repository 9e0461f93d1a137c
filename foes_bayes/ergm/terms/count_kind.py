"""The protocol for a kind of graph count."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from ...core.arrays import Array


class CountSize(NamedTuple):
    """The maximum number of items (nodes, ties or pairs) of a count kind, and the maximum count."""

    item_count: int
    max_count: int


class CountKind(ABC):
    """A non-negative integer that each item of a graph has, as each node has a degree.

    ``Statistic(name, tables={kind: f})`` is the sum of ``f(count)`` over the items. A subclass defines `name`,
    `get_size` and `compute_change`. The other methods have defaults that are valid for any count that is 0 in
    the empty graph; override them for tighter bounds. Every ``space`` argument has the number of nodes ``n``,
    ``directed``, and ``modes``: each node's mode as 0 or 1, or None if the graph is not bipartite.

    Attributes
    ----------
    name
        The name in error messages.
    counts_ties
        Whether the items are the ties, whose number varies. Otherwise every graph has the same items.
    compute_change
        A static method ``compute_change(y, i, j, table, values)``, which numba compiles. It returns the increase
        in the sum of ``table[count]`` when the tie (i, j) is added to the uint8 adjacency matrix ``y``, which
        lacks it. It must leave its arguments unchanged.
    values
        A vector of numbers that is passed to `compute_change`, such as a node attribute.
    """

    name: str
    counts_ties: bool = False
    compute_change: Callable[..., float] | None = None
    values: ArrayLike = ()

    @abstractmethod
    def get_size(self, space: Any) -> tuple[int, int]:
        """Return the maximum number of items and the maximum count, ignoring any constraint."""

    def get_max_count(self, space: Any) -> int:
        """Return the maximum count under the degree caps ``space.max_out`` and ``space.max_in``."""
        return self.get_size(space)[1]

    def get_max_changed_items(self, space: Any) -> int:
        """Return the maximum number of items whose count one tie changes, excluding the tie itself."""
        return self.get_size(space)[0]

    def compute_empty_value(self, table: Array, space: Any) -> float:
        """Return the sum of ``table[count]`` in the empty graph."""
        return 0.0 if self.counts_ties else self.get_size(space)[0] * float(table[0])

    def compute_range(self, table: Array, space: Any, max_tie_count: int) -> tuple[float, float]:
        """Bound the sum of ``table[count]`` over the graphs that have at most ``max_tie_count`` ties."""
        table = table[: self.get_max_count(space) + 1]
        if self.counts_ties:
            return max_tie_count * table.min(initial=0), max_tie_count * table.max(initial=0)
        item_count = self.get_size(space)[0]
        return item_count * table.min(), item_count * table.max()

    def compute_change_range(self, table: Array, space: Any) -> tuple[float, float]:
        """Bound the value of `compute_change`. The default lets a tie raise or lower a count by any amount."""
        table = table[: self.get_max_count(space) + 1]
        max_change = self.get_max_changed_items(space) * (table.max() - table.min())
        if self.counts_ties:
            return table.min() - max_change, table.max() + max_change
        return -max_change, max_change

    def get_bounded_term(self, decay: str) -> str | None:
        """Return a term of this count with a bounded table, for the audit to suggest, or None.

        ``decay`` is the text of the arguments of a geometrically weighted term.
        """
        return None
