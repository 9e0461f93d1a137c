"""The sample space of a graph model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError, format_items
from .network import Network

MAX_LISTED_DYADS = 20_000_000
_BATCH_DYAD_COUNT = 1 << 18


def create_empty_ties() -> Array:
    """Return the ties array of the empty graph."""
    return np.zeros((0, 2), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class SampleSpace:
    """A sample space of simple graphs, and the dyads whose state was not observed.

    ``max_out`` and ``max_in`` cap the degrees; both hold the one cap of an undirected graph, and n if none.
    """

    n: int
    directed: bool
    modes: Array | None
    max_out: int
    max_in: int
    structural_zeros: Array = field(default_factory=create_empty_ties)
    unobserved: Array = field(default_factory=create_empty_ties)

    @classmethod
    def from_network(
        cls,
        network: Network,
        max_degree: Any = None,
        max_out_degree: Any = None,
        max_in_degree: Any = None,
    ) -> Self:
        """Return the space of graphs on the nodes of ``network`` that satisfy the degree caps."""
        if network.directed and max_degree is not None:
            raise InputError("The graph is directed: give max_out_degree or max_in_degree, not max_degree.")
        if not network.directed and (max_out_degree, max_in_degree) != (None, None):
            raise InputError("The graph is undirected: give max_degree, not max_out_degree or max_in_degree.")
        directed_caps = {"max_out_degree": max_out_degree, "max_in_degree": max_in_degree}
        degree_caps = [
            network.n if degree_cap is None else min(validate_integer(name, degree_cap), network.n)
            for name, degree_cap in (
                directed_caps.items() if network.directed else [("max_degree", max_degree)] * 2
            )
        ]
        return cls(network.n, network.directed, network.modes, degree_caps[0], degree_caps[1])

    @property
    def mode_sizes(self) -> tuple[int, int]:
        """The numbers of possible tail nodes and head nodes."""
        tails, heads = self.get_endpoint_nodes()
        return len(tails), len(heads)

    @property
    def n_pairs(self) -> int:
        """The number of dyads, structural zeros included."""
        if self.modes is not None:
            return self.mode_sizes[0] * self.mode_sizes[1]
        return self.n * (self.n - 1) // (1 if self.directed else 2)

    @property
    def n_dyads(self) -> int:
        """N, the number of dyads that may hold a tie."""
        return self.n_pairs - len(self.structural_zeros)

    @property
    def has_degree_cap(self) -> bool:
        """Whether a degree cap excludes any graph."""
        return min(self.max_out, self.max_in) < (self.n - 1 if self.modes is None else max(self.mode_sizes))

    @property
    def has_constraints(self) -> bool:
        """Whether there are structural zeros or a degree cap."""
        return self.has_degree_cap or len(self.structural_zeros) > 0

    def compute_keys(self, ties: Array) -> Array:
        """Return the integer key ``i * n + j`` of each dyad. Keys increase in site order."""
        return ties[:, 0] * self.n + ties[:, 1]

    def filter_dyads(self, pairs: Array) -> Array:
        """Return the rows of ``pairs`` that are dyads in the canonical orientation of a ties array."""
        sort_keys = pairs if self.modes is None else self.modes[pairs]
        return pairs[
            sort_keys[:, 0] != sort_keys[:, 1] if self.directed else sort_keys[:, 0] < sort_keys[:, 1]
        ]

    def remove_dyads(self, ties: Array, removed_dyads: Array) -> Array:
        """Return ``ties`` without ``removed_dyads``."""
        return (
            ties[~np.isin(self.compute_keys(ties), self.compute_keys(removed_dyads))]
            if len(removed_dyads)
            else ties
        )

    def get_endpoint_nodes(self) -> tuple[Array, Array]:
        """Return the nodes that can be the tail of a tie, and those that can be its head."""
        nodes = np.arange(self.n)
        return (nodes, nodes) if self.modes is None else (nodes[self.modes == 0], nodes[self.modes == 1])

    def sample_dyads(self, attempt_count: int, rng: np.random.Generator) -> Array:
        """Draw allowed dyads uniformly, with replacement, discarding loops and structural zeros."""
        dyads = np.column_stack([rng.choice(nodes, attempt_count) for nodes in self.get_endpoint_nodes()])
        if not self.directed and self.modes is None:
            dyads.sort(axis=1)
        return self.remove_dyads(dyads[dyads[:, 0] != dyads[:, 1]], self.structural_zeros)

    def iterate_dyad_batches(self, skipped_dyads: Array | None = None) -> Iterator[Array]:
        """Yield the allowed dyads except ``skipped_dyads``, in site order, in batches of matrix rows."""
        excluded_dyads = (
            self.structural_zeros
            if skipped_dyads is None
            else np.concatenate([self.structural_zeros, skipped_dyads])
        )
        excluded_dyads = excluded_dyads[np.argsort(excluded_dyads[:, 0], kind="stable")]
        nodes, rows_per_batch = np.arange(self.n), max(1, _BATCH_DYAD_COUNT // self.n)
        for first_row in range(0, self.n, rows_per_batch):
            parallel.check_cancelled()
            tails = nodes[first_row : first_row + rows_per_batch, None]
            if self.modes is not None:
                allowed_mask = self.modes[tails] < self.modes
            else:
                allowed_mask = tails != nodes if self.directed else tails < nodes
            batch_exclusions = excluded_dyads[
                slice(*np.searchsorted(excluded_dyads[:, 0], [first_row, first_row + rows_per_batch]))
            ]
            allowed_mask[batch_exclusions[:, 0] - first_row, batch_exclusions[:, 1]] = False
            rows, heads = allowed_mask.nonzero()
            if len(rows):
                yield np.column_stack([rows + first_row, heads])

    def get_dyads(self) -> Array:
        """Return the allowed dyads, one row per site."""
        return self._dyads

    @cached_property
    def _dyads(self) -> Array:
        if self.n_dyads > MAX_LISTED_DYADS:
            raise LimitError(
                f"This needs a list of all {self.n_dyads:,} dyads, and the limit is {MAX_LISTED_DYADS:,}. "
                "Work with networkx graphs or their statistics, as ERGMModel.predict does."
            )
        return np.concatenate([create_empty_ties(), *self.iterate_dyad_batches()])

    def compute_degrees(self, ties: Array) -> tuple[Array, Array]:
        """Return the out-degrees and in-degrees; of an undirected graph, the degrees twice."""
        out_degrees, in_degrees = (np.bincount(ties[:, endpoint], minlength=self.n) for endpoint in (0, 1))
        return (out_degrees, in_degrees) if self.directed else (out_degrees + in_degrees,) * 2

    def contains_graph(self, ties: Array) -> bool:
        """Return whether the graph ``ties`` is in the sample space."""
        out_degrees, in_degrees = self.compute_degrees(ties)
        is_within_caps = out_degrees.max() <= self.max_out and in_degrees.max() <= self.max_in
        return bool(is_within_caps) and len(self.remove_dyads(ties, self.structural_zeros)) == len(ties)

    def restrict_ties(self, ties: Array) -> Array:
        """Drop ties until a graph is in the space. Earlier ties are kept, so cliques split into cliques."""
        ties = self.remove_dyads(ties, self.structural_zeros)
        if self.contains_graph(ties):
            return ties
        out_capacity = [self.max_out] * self.n
        in_capacity = [self.max_in] * self.n if self.directed else out_capacity
        retained_indices = []
        for k, (i, j) in enumerate(ties.tolist()):
            if out_capacity[i] and in_capacity[j]:
                out_capacity[i] -= 1
                in_capacity[j] -= 1
                retained_indices.append(k)
        return ties[retained_indices]

    def validate_ties(self, network: Network, ties: Array) -> None:
        """Raise `InputError`, naming the nodes, if ``ties`` violates a constraint."""
        if (
            forbidden_mask := np.isin(self.compute_keys(ties), self.compute_keys(self.structural_zeros))
        ).any():
            raise InputError(
                f"The graph has ties that are structural zeros: {network.format_ties(ties[forbidden_mask])}."
            )
        degree_names = ("out-degree", "in-degree") if self.directed else ("degree", "degree")
        for degree_name, degrees, degree_cap in zip(
            degree_names, self.compute_degrees(ties), (self.max_out, self.max_in), strict=True
        ):
            if violating_nodes := [network.nodes[i] for i in np.flatnonzero(degrees > degree_cap)]:
                raise InputError(
                    f"The nodes {format_items(violating_nodes)} exceed the maximum {degree_name} of {degree_cap}."
                )
        if self.n_dyads == 0:
            raise InputError("Every dyad is a structural zero, so there is nothing to model.")
