"""The extremal graphs from which the phase search starts, and their mean-field relaxation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ...core.arrays import Array
from ..distributions.block_graphs import BlockCounts, BlockGraph
from ..distributions.design import Design
from ..terms.counts import BuiltinCountKind

_MAX_BLOCKS = 48
_MAX_ATTRIBUTE_LEVELS = 8
_MIN_PROBABILITY = 1e-7
_FINITE_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class BlockPattern:
    """Nodes in blocks, and pairs of blocks in groups with a common tie probability. Group 1 starts complete."""

    design: Design
    labels: Array
    groups: Array

    @property
    def graph(self) -> BlockGraph:
        """The extremal graph."""
        return BlockGraph(self.labels, self.groups == 1)

    @cached_property
    def dyad_counts(self) -> Array:
        """The number of dyads in each group."""
        space, group_indices = self.design.space, range(max(2, self.groups.max() + 1))
        return np.array(
            [BlockGraph(self.labels, self.groups == k).count_ties(space) for k in group_indices], float
        )

    @cached_property
    def group_statistics(self) -> Array:
        """The statistics of the graph that fills each group alone."""
        graphs = [BlockGraph(self.labels, self.groups == k) for k in range(len(self.dyad_counts))]
        return np.array([self.design.compute_block_statistics(graph) for graph in graphs])

    @cached_property
    def log_multiplicity(self) -> float:
        """The log of the number of assignments of exchangeable nodes to the blocks."""
        design = self.design
        if (
            design.packed_statistics.untabulated_columns
            or design.packed_statistics.callback_columns
            or len(design.space.structural_zeros)
        ):
            return 0.0
        class_block_counts = np.zeros((design.classes.max() + 1, len(self.groups)))
        np.add.at(class_block_counts, (design.classes, self.labels), 1)
        log_assignment_count = (
            special.gammaln(class_block_counts.sum(axis=1) + 1).sum()
            - special.gammaln(class_block_counts + 1).sum()
        )
        equivalent_blocks = np.unique(
            np.vstack([class_block_counts, np.sort(self.groups), np.diag(self.groups)]),
            axis=1,
            return_counts=True,
        )
        return float(max(0.0, log_assignment_count - special.gammaln(equivalent_blocks[1] + 1).sum()))

    def compute_expected_statistics(self, probabilities: Array) -> Array:
        """Return the mean statistics of independent ties with each group's probability, in closed form."""
        packed_terms, space = self.design.packed_statistics, self.design.space
        blocks = BlockCounts(BlockGraph(self.labels, probabilities[self.groups]), space)
        features = np.zeros(len(packed_terms.loadings))
        features[packed_terms.mutual_feature_index] = blocks.mutual_count
        for kind, feature_slice in packed_terms.table_slices.items():
            features[feature_slice] = _compute_expected_histogram(
                blocks, kind, feature_slice.stop - feature_slice.start
            )
        return features @ packed_terms.loadings + probabilities @ self._covariate_totals

    @cached_property
    def _covariate_totals(self) -> Array:
        """Each group's total of the part of every statistic that is a sum over ties."""
        blocks = [
            BlockCounts(BlockGraph(self.labels, self.groups == k), self.design.space)
            for k in range(len(self.dyad_counts))
        ]
        totals = self.group_statistics * self.design.independent_mask
        for k, statistic in enumerate(self.design.statistics):
            if statistic.covariate is not None and not statistic.independent:
                totals[:, k] = [counts.sum_covariate(statistic.covariate) for counts in blocks]
        return totals

    def compute_entropy(self, probabilities: Array) -> float:
        """Return the entropy of independent ties with each group's probability."""
        return float(self.dyad_counts @ (special.entr(probabilities) + special.entr(1 - probabilities)))

    def solve_mean_field(self, eta: Array, max_simulated_ties: float) -> Array:
        """Iterate the mean-field equations from the extremal graph, and return each group's tie probability.

        The iteration stops early at ``max_simulated_ties`` expected ties or fewer, where simulation is more
        accurate.
        """
        probabilities = np.clip(np.arange(len(self.dyad_counts)) == 1, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        # Update the empty groups first: a hub's ties gain weight only once its neighbours have other ties.
        order = [k for k in (0, *range(len(probabilities) - 1, 0, -1)) if self.dyad_counts[k]]
        for sweep in range(40):
            previous_log_odds = special.logit(probabilities)
            for k in order:
                if k == 1 and self.dyad_counts @ probabilities <= max_simulated_ties:
                    return probabilities
                step = math.copysign(_FINITE_DIFFERENCE_STEP, 0.5 - probabilities[k])
                statistic_change = self.compute_expected_statistics(
                    probabilities + step * (np.arange(len(probabilities)) == k)
                ) - self.compute_expected_statistics(probabilities)
                log_odds = np.clip(eta @ statistic_change / step / self.dyad_counts[k], -16, 16)
                probabilities[k] = special.expit(
                    log_odds if sweep < 2 else (log_odds + previous_log_odds[k]) / 2
                )
            if (
                self.dyad_counts @ probabilities <= max_simulated_ties
                or np.abs(special.logit(probabilities) - previous_log_odds).max() < 0.02
            ):
                break
        return probabilities

    def draw_ties(self, probabilities: Array, rng: np.random.Generator) -> Array:
        """Draw independent ties with each group's probability, in time linear in the ties. Constraints are ignored."""
        space = self.design.space
        blocks = BlockCounts(BlockGraph(self.labels, probabilities[self.groups]), space)
        block_nodes, tie_batches = [np.flatnonzero(blocks.labels == k) for k in range(len(blocks.sizes))], []
        tie_counts = rng.binomial(np.outer(blocks.sizes, blocks.sizes).astype(np.int64), blocks.links)
        for i, j in np.argwhere(tie_counts):
            cell_indices = rng.choice(
                len(block_nodes[i]) * len(block_nodes[j]), tie_counts[i, j], replace=False, shuffle=False
            )
            tie_batches.append(
                np.column_stack(
                    [
                        block_nodes[i][cell_indices // len(block_nodes[j])],
                        block_nodes[j][cell_indices % len(block_nodes[j])],
                    ]
                )
            )
        ties = np.concatenate([np.empty((0, 2), dtype=np.int64), *tie_batches])
        if space.modes is not None:
            return ties[space.modes[ties[:, 0]] == 0]
        return ties[ties[:, 0] != ties[:, 1] if space.directed else ties[:, 0] < ties[:, 1]]


def _compute_expected_histogram(blocks: BlockCounts, kind: BuiltinCountKind, bin_count: int) -> Array:
    """Return the mean histogram of a count. Each count is a sum of binomials, whose transforms multiply."""
    trial_counts, success_probabilities, item_counts = kind.get_binomial_terms(blocks)
    distinct_probabilities, probability_indices = np.unique(success_probabilities, return_inverse=True)
    trial_totals = np.zeros((len(item_counts), len(distinct_probabilities)))
    np.add.at(
        trial_totals,
        (np.arange(len(item_counts))[:, None], probability_indices.reshape(success_probabilities.shape)),
        trial_counts,
    )
    trial_totals, row_indices = np.unique(trial_totals[item_counts > 0], axis=0, return_inverse=True)
    unit_root_offsets = np.expm1(-2j * np.pi * np.arange(bin_count // 2 + 1) / bin_count)
    log_transforms = np.log(1 + np.outer(distinct_probabilities, unit_root_offsets) + 1e-300)
    histogram = np.fft.irfft(
        np.bincount(row_indices.ravel(), item_counts[item_counts > 0], len(trial_totals))
        @ np.exp(trial_totals @ log_transforms),
        bin_count,
    )
    # Rounding leaves noise in the far tail, which a table such as the 3-stars' would magnify.
    return np.where(histogram > 1e-13 * item_counts.sum(), histogram, 0.0)


def iterate_block_patterns(design: Design) -> Iterator[tuple[str, str, BlockPattern]]:
    """Yield the name, the kind and the pattern of each extremal graph."""
    space, n = design.space, design.space.n
    degrees = np.bincount(design.network.ties.ravel(), minlength=n)
    # Sort by node class and then by decreasing degree, so that blocks align with the covariates.
    order = np.lexsort(
        (-degrees, design.classes if design.classes.max() < _MAX_ATTRIBUTE_LEVELS else np.zeros(n))
    )
    rank = np.argsort(order) / n
    if space.modes is not None:  # every block gets the same fraction of each mode
        for mode in (0, 1):
            rank[space.modes == mode] = (
                np.argsort(np.argsort(rank[space.modes == mode])) / space.mode_sizes[mode]
            )

    def create_pattern(labels: Array, groups: object) -> BlockPattern:
        used_labels, labels = np.unique(labels.astype(np.int64), return_inverse=True)
        return BlockPattern(
            design, labels, np.array(groups, dtype=np.int64)[np.ix_(used_labels, used_labels)]
        )

    yield "the empty graph", "empty", create_pattern(np.zeros(n), [[0]])
    yield "the complete graph", "complete", create_pattern(np.zeros(n), [[1]])
    for block_count in (2, 3, 4, 6, 9, 14, 22, 32, _MAX_BLOCKS):
        if 3 * block_count <= n:
            yield (
                f"{block_count} cliques",
                "cliques",
                create_pattern(rank * block_count + 1e-9, np.eye(block_count)),
            )
        if block_count <= min(4, n // 2):
            yield (
                f"the complete {block_count}-partite graph",
                "partite",
                create_pattern(rank * block_count + 1e-9, 1 - np.eye(block_count)),
            )
    for node_count in np.unique(np.geomspace(min(4, n), max(0.8 * n, 4), 7).astype(int)):
        if node_count < n:
            yield (
                f"a clique of {node_count} nodes",
                "clique",
                create_pattern(rank < node_count / n, [[0, 0], [0, 1]]),
            )
    for mode_index in range(1 if space.modes is None else 2):
        nodes_by_degree = np.argsort(
            -(degrees + 1) * (1 if space.modes is None else space.modes == mode_index), kind="stable"
        )
        for node_count in (1, 2, 4, 12):
            if 3 * node_count <= space.mode_sizes[mode_index]:
                name = "a hub tied to all" if node_count == 1 else f"{node_count} hubs tied to all"
                yield (
                    name,
                    f"hubs {mode_index}",
                    create_pattern(np.isin(np.arange(n), nodes_by_degree[:node_count]), [[0, 1], [1, 1]]),
                )
    for attribute, levels in design.partitions.items():
        level_sizes = np.bincount(levels)
        if 1 < len(level_sizes) <= _MAX_BLOCKS:
            identity = np.eye(len(level_sizes))
            yield f"a clique for each {attribute}", f"within {attribute}", create_pattern(levels, identity)
            yield f"all ties across {attribute}", "partite", create_pattern(levels, 1 - identity)
        for level in np.argsort(-level_sizes, kind="stable")[:_MAX_ATTRIBUTE_LEVELS]:
            if 3 < level_sizes[level] < n:
                is_in_level = levels == level
                level_description = f"the {level_sizes[level]} nodes of one {attribute}"
                yield (
                    f"a clique of {level_description}",
                    f"one {attribute}",
                    create_pattern(is_in_level, [[0, 0], [0, 1]]),
                )
                is_hub = np.arange(n) == np.argmax((degrees + 1) * is_in_level)
                groups = [[0, 0, 0], [0, 2, 1], [0, 1, 1]]
                yield (
                    f"a hub among {level_description}",
                    f"hub {attribute}",
                    create_pattern(is_in_level.astype(int) + is_hub, groups),
                )
