"""Graphs made of blocks, whose statistics have closed forms at any size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ..graph.sample_space import SampleSpace, create_empty_ties
from ..terms.counts import BuiltinCountKind
from ..terms.statistic import SPARSE_KIND, SUM_KIND, Covariate
from .packing import compute_covariate_values

_BATCH_DYAD_COUNT = 1 << 20


@dataclass(frozen=True, eq=False)
class BlockGraph:
    """The graph with a tie from i to j wherever ``links[labels[i], labels[j]]``.

    A true diagonal entry makes its block a clique. ``links`` is symmetric if the graph is undirected. In a
    bipartite space, only ties between the modes exist.
    """

    labels: Array
    links: Array

    @classmethod
    def create_empty(cls, n: int) -> Self:
        """Return the graph with no ties."""
        return cls.create_multipartite(np.zeros(n, dtype=np.int64))

    @classmethod
    def create_complete(cls, n: int) -> Self:
        """Return the graph with every tie."""
        return cls.create_cliques(np.zeros(n, dtype=np.int64))

    @classmethod
    def create_cliques(cls, labels: Array) -> Self:
        """Return the graph that joins nodes with the same label."""
        return cls(labels, np.eye(labels.max() + 1, dtype=bool))

    @classmethod
    def create_multipartite(cls, labels: Array) -> Self:
        """Return the graph that joins nodes with different labels."""
        return cls(labels, ~np.eye(labels.max() + 1, dtype=bool))

    def count_ties(self, space: SampleSpace) -> int:
        """Count the ties, ignoring any constraint."""
        blocks = BlockCounts(self, space)
        return round((blocks.pair_counts * blocks.links).sum())

    def list_ties(self, space: SampleSpace) -> Array:
        """List the ties, without those that are structural zeros. Degree caps are not applied."""
        links = np.asarray(self.links, dtype=bool)
        batches = space.iterate_dyad_batches() if links.any() else []
        return np.concatenate(
            [
                create_empty_ties(),
                *(dyads[links[self.labels[dyads[:, 0]], self.labels[dyads[:, 1]]]] for dyads in batches),
            ]
        )


class BlockCounts:
    """The counts of a block graph, with its blocks split by mode."""

    def __init__(self, graph: BlockGraph, space: SampleSpace) -> None:
        self.space = space
        modes = 0 if space.modes is None else space.modes
        block_keys, self.labels, sizes = np.unique(
            2 * graph.labels + modes, return_inverse=True, return_counts=True
        )
        self.modes, self.sizes = block_keys % 2, sizes.astype(np.float64)
        self.links = np.asarray(graph.links, dtype=np.float64)[np.ix_(block_keys // 2, block_keys // 2)]
        if space.modes is not None:
            self.links = self.links * (self.modes[:, None] != self.modes)
        # An undirected pair appears under both of its orders, so each has half the weight.
        self.pair_counts = (np.outer(self.sizes, self.sizes) - np.diag(self.sizes)) * (
            1 if space.directed else 0.5
        )
        self.out_degrees = self.links @ self.sizes - self.links.diagonal()
        self.in_degrees = self.sizes @ self.links - self.links.diagonal()

    @property
    def mutual_count(self) -> float:
        """The number of reciprocated pairs."""
        return float((self.pair_counts * self.links * self.links.T).sum() / 2)

    def compute_histogram(self, kind: BuiltinCountKind, bin_count: int) -> Array:
        """Return how many nodes, ties or pairs have each count of some kind."""
        counts, item_counts = kind.count_blocks(self)
        return np.bincount(
            np.rint(counts[item_counts > 0]).astype(np.int64), item_counts[item_counts > 0], bin_count
        )

    def count_class_ties(self, classes: Array) -> Array:
        """Return the number of ties from each class of nodes to each other. Classes do not mix modes."""
        member_counts = np.zeros((len(self.sizes), classes.max() + 1))
        np.add.at(member_counts, (self.labels, classes), 1)
        return member_counts.T @ self._oriented_links @ member_counts - np.diag(
            self._oriented_links.diagonal() @ member_counts
        )

    def sum_covariate(self, covariate: Covariate) -> float:
        """Sum a covariate over the ties."""
        links, labels = self._oriented_links, self.labels
        if not links.any():
            return 0.0
        if covariate.kind == SUM_KIND:
            out_degrees, in_degrees = (matrix @ self.sizes - links.diagonal() for matrix in (links, links.T))
            return float(covariate.tail @ out_degrees[labels] + covariate.head @ in_degrees[labels])
        if covariate.kind == SPARSE_KIND:
            entries = covariate.matrix.tocoo()
            return float(
                entries.data
                @ (links[labels[entries.row], labels[entries.col]] * (entries.row != entries.col))
            )
        _, nodes, counts = np.unique(
            labels * len(labels) + covariate.classes, return_index=True, return_counts=True
        )
        covariate_sum, rows_per_batch = 0.0, max(1, _BATCH_DYAD_COUNT // len(nodes))
        for first_row in range(0, len(nodes), rows_per_batch):
            parallel.check_cancelled()
            rows, columns = links[
                np.ix_(labels[nodes[first_row : first_row + rows_per_batch]], labels[nodes])
            ].nonzero()
            rows += first_row
            dyads = np.column_stack([nodes[rows], nodes[columns]])
            tie_counts = (
                counts[rows]
                * (counts[columns] - (rows == columns))
                * links[labels[dyads[:, 0]], labels[dyads[:, 1]]]
            )
            covariate_sum += tie_counts @ compute_covariate_values(covariate, dyads)
        return float(covariate_sum)

    @property
    def _oriented_links(self) -> Array:
        """The weight of a tie assigned to each ordered pair of nodes."""
        if self.space.modes is not None:
            return self.links * (self.modes[:, None] == 0)
        return self.links if self.space.directed else self.links / 2
