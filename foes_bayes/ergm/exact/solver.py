"""Exact solutions for graph models: enumeration of small graphs, and closed forms for independent ties."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from scipy.special import expit, logsumexp

from ...algorithms.exact.row_counts import RowCounter
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import LimitError
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from ..distributions.statistic_ranges import iterate_weighted_dyads
from ..graph.sample_space import create_empty_ties
from .enumeration_kernel import enumerate_graphs

MAX_ENUMERATED_DYADS, MAX_AUTO_ENUMERATED_DYADS, MAX_GROUPS = 28, 21, 1_000_000
_CHUNK_SIZE = 1 << 15
type DyadSubset = Literal["all", "observed", "unobserved"]


def enumerate_statistics(design: Design, conditional: bool = False) -> tuple[Array, Array]:
    """Return the distinct values that the columns take over all allowed graphs, and their log counts.

    If ``conditional``, only over the graphs that agree with what was observed.
    """
    space, packed_statistics = design.space, design.packed_statistics
    dyad_count = len(space.unobserved) if conditional else space.n_dyads
    if dyad_count > MAX_ENUMERATED_DYADS:
        raise LimitError(
            f"Enumeration is limited to {MAX_ENUMERATED_DYADS} dyads, and there are {dyad_count:,}. "
            "fb.log_z and ERGMModel simulate instead."
        )
    dyads, fixed_ties = (
        (space.unobserved, design.network.ties) if conditional else (space.get_dyads(), create_empty_ties())
    )
    state = packed_statistics.create_state(fixed_ties, extra_tie_count=dyad_count)
    row_counter = RowCounter(len(design.names))
    features = np.zeros(len(packed_statistics.loadings))
    for first_step in range(0, 2**dyad_count, _CHUNK_SIZE):
        parallel.check_cancelled()
        rows = np.zeros((min(_CHUNK_SIZE, 2**dyad_count), len(design.names)))
        graph_count = enumerate_graphs(
            state, packed_statistics.layout, packed_statistics.loadings, dyads, first_step, features, rows
        )
        row_counter.add(rows[:graph_count], np.ones(graph_count))
    return row_counter.rows, np.log(row_counter.counts)


def iterate_dyad_rows(design: Design, subset: DyadSubset = "all") -> Iterator[tuple[Array, Array]]:
    """Yield the dyad-independent columns' values on dyads, with how many dyads each row stands for."""
    space = design.space
    if subset != "unobserved":
        for dyads, counts in iterate_weighted_dyads(design.exact_classes, space):
            yield design.compute_dyad_values(dyads), counts
    if subset != "all" and len(space.unobserved):
        sign = 1.0 if subset == "unobserved" else -1.0
        yield design.compute_dyad_values(space.unobserved), np.full(len(space.unobserved), sign)


def compute_dyad_groups(design: Design, subset: DyadSubset = "all") -> tuple[Array, Array] | None:
    """Return the distinct rows of `iterate_dyad_rows` and their counts, or None if there are over `MAX_GROUPS`."""
    return merge_equal_rows(iterate_dyad_rows(design, subset), len(design.names))


def merge_equal_rows(batches: Iterable[tuple[Array, Array]], column_count: int) -> tuple[Array, Array] | None:
    """Merge equal rows and add up their counts, or return None if there are over `MAX_GROUPS`."""
    row_counter = RowCounter(column_count)
    for rows, counts in batches:
        row_counter.add(rows, counts)
        if len(row_counter.counts) > MAX_GROUPS:
            return None
    return row_counter.rows[row_counter.counts > 0], row_counter.counts[row_counter.counts > 0]


def compute_independent_log_z(
    design: Design, coefficients: Array, subset: DyadSubset = "all"
) -> tuple[float, Array, Array]:
    """Return log Z, and the columns' mean and covariance, of the dyad-independent terms alone.

    Dependent columns count as 0, and degree caps are ignored.
    """
    log_z, mean, covariance = 0.0, np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
    for values, counts in iterate_dyad_rows(design, subset):
        log_odds = values @ coefficients
        expected_tie_counts = counts * expit(log_odds)
        log_z += counts @ np.logaddexp(0, log_odds)
        mean += expected_tie_counts @ values
        covariance += (values.T * (expected_tie_counts * expit(-log_odds))) @ values
    return float(log_z), mean, covariance


def sample_independent_ties(design: Design, coefficients: Array, rng: np.random.Generator) -> Array:
    """Draw a ties array from the dyad-independent terms alone. Degree caps are ignored."""
    space, classes = design.space, design.classes
    if design.packed_statistics.untabulated_columns or space.n_dyads <= _CHUNK_SIZE:
        batches = [space.get_dyads()] if space.n_dyads <= MAX_GROUPS else space.iterate_dyad_batches()
        return np.concatenate(
            [
                dyads[rng.random(len(dyads)) < expit(design.compute_dyad_values(dyads) @ coefficients)]
                for dyads in batches
            ]
        )
    # Within a pair of classes ties are equally likely, so the work can grow with the ties drawn.
    nodes_by_class = [np.flatnonzero(classes == k) for k in range(design.packed_statistics.n_classes)]
    pairs = np.concatenate([dyads for dyads, _ in iterate_weighted_dyads(classes, space)])
    tie_batches = [create_empty_ties()]
    for (tail_class, head_class), probability in zip(
        classes[pairs], expit(design.compute_dyad_values(pairs) @ coefficients), strict=True
    ):
        cell_count = len(nodes_by_class[tail_class]) * len(nodes_by_class[head_class])
        rows, columns = np.divmod(
            rng.choice(cell_count, rng.binomial(cell_count, probability), replace=False),
            len(nodes_by_class[head_class]),
        )
        ties = np.column_stack([nodes_by_class[tail_class][rows], nodes_by_class[head_class][columns]])
        if tail_class == head_class:
            ties = ties[rows != columns if space.directed else rows < columns]
        tie_batches.append(ties if space.directed or space.modes is not None else np.sort(ties, axis=1))
    ties = space.remove_dyads(np.concatenate(tie_batches), space.structural_zeros)
    return ties[np.argsort(space.compute_keys(ties))]


def compute_graph_log_z(distribution: ERGM) -> float | None:
    """Return log Z if the ties are independent or the graph is small enough to enumerate quickly."""
    design, coefficients = distribution.design, distribution.coefficients
    if not (design.space.has_degree_cap or coefficients[~design.independent_mask].any()):
        return compute_independent_log_z(design, coefficients)[0]
    if design.space.n_dyads > MAX_AUTO_ENUMERATED_DYADS:
        return None
    statistics, log_counts = enumerate_statistics(design)
    return float(logsumexp(statistics @ coefficients + log_counts))


def compute_independent_tie_entropy(design: Design, coefficients: np.ndarray) -> float:
    """Return the entropy of a graph model's dyad-independent terms alone."""
    log_z, mean, _ = compute_independent_log_z(design, coefficients)
    return max(log_z - float(mean @ coefficients), 0.0)
