"""Bounds on each statistic: over all graphs, and for the change of one tie."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..graph.sample_space import SampleSpace
from ..terms.counts import TiePartnerKind, get_count_kind
from ..terms.statistic import Covariate, Statistic
from .design import Design
from .packing import compute_covariate_values

MAX_GROUPED_CLASSES = 1000
_DECAY_SCALE = 0.1


class CovariateSummary(NamedTuple):
    """Sums of a covariate over the allowed dyads, and its extremes."""

    negative_sum: float
    positive_sum: float
    sum_of_squares: float
    minimum: float
    maximum: float


def iterate_weighted_dyads(classes: Array, space: SampleSpace) -> Iterator[tuple[Array, Array]]:
    """Yield dyads and how many allowed dyads each stands for, if nodes of one class are interchangeable."""
    classes = classes if space.modes is None else 2 * classes + space.modes
    _, representative_nodes, classes, class_sizes = np.unique(
        classes, return_index=True, return_inverse=True, return_counts=True
    )
    if len(representative_nodes) > MAX_GROUPED_CLASSES:
        yield from ((dyads, np.ones(len(dyads))) for dyads in space.iterate_dyad_batches())
        return
    dyad_counts = np.outer(class_sizes, class_sizes) - np.diag(class_sizes).astype(np.float64)
    structural_zero_counts = np.zeros_like(dyad_counts)
    np.add.at(structural_zero_counts, tuple(classes[space.structural_zeros.T]), 1)
    if space.modes is not None:
        dyad_counts = (
            dyad_counts * (space.modes[representative_nodes][:, None] < space.modes[representative_nodes])
            - structural_zero_counts
        )
    elif space.directed:
        dyad_counts -= structural_zero_counts
    else:
        dyad_counts -= structural_zero_counts + structural_zero_counts.T
        dyad_counts = np.triu(dyad_counts) - np.diag(dyad_counts.diagonal() / 2)
    yield representative_nodes[np.argwhere(dyad_counts > 0)], dyad_counts[dyad_counts > 0]


def summarize_covariate(covariate: Covariate, space: SampleSpace, centre: float = 0.0) -> CovariateSummary:
    """Summarise a covariate less its ``centre``."""
    sums, minimum, maximum = np.zeros(3), np.inf, -np.inf
    for dyads, dyad_counts in iterate_weighted_dyads(covariate.classes, space):
        values = compute_covariate_values(covariate, dyads) - centre
        sums += (
            dyad_counts @ np.minimum(values, 0),
            dyad_counts @ np.maximum(values, 0),
            dyad_counts @ values**2,
        )
        minimum, maximum = min(minimum, values.min()), max(maximum, values.max())
    return CovariateSummary(sums[0], sums[1], sums[2], minimum, maximum)


def compute_statistic_ranges(design: Design) -> tuple[Array, Array]:
    """Return proved lower and upper bounds on each column over the sample space."""
    bounds = np.array([compute_statistic_range(statistic, design.space) for statistic in design.statistics])
    lower, upper = bounds.reshape(-1, 2).T
    return lower, upper


def compute_statistic_range(statistic: Statistic, space: SampleSpace) -> tuple[float, float]:
    """Bound one statistic. Without constraints, the bounds of a covariate or a monotone table are attained."""
    if statistic.bounds is not None:
        return statistic.bounds
    degree_cap = min(space.max_out, space.max_in)
    max_ties = min(space.n_dyads, space.n * degree_cap // (1 if space.directed else 2))
    bounds = np.zeros(2)
    if statistic.covariate is not None:
        summary = summarize_covariate(statistic.covariate, space)
        bounds += (
            max(summary.negative_sum, max_ties * min(summary.minimum, 0)),
            min(summary.positive_sum, max_ties * max(summary.maximum, 0)),
        )
    bounds += max_ties // 2 * _compute_range_with_zero([statistic.mutual])
    if statistic.change_range is not None:
        bounds += max_ties * _compute_range_with_zero(statistic.change_range)
    tables = {get_count_kind(key, space): table for key, table in statistic.tables.items()}
    for kind in [kind for kind in tables if isinstance(kind, TiePartnerKind)]:
        table, pair_kind = tables.pop(kind), kind.pair_kind
        if pair_kind in tables and np.array_equal(tables[pair_kind], -table):
            # Together they count the non-ties alone.
            bounds += pair_kind.get_size(space).item_count * _compute_range_with_zero(tables.pop(pair_kind))
        else:
            bounds += kind.compute_range(table, space, max_ties)
    for other_kind, table in tables.items():
        bounds += other_kind.compute_range(table, space, max_ties)
    return float(bounds[0]), float(bounds[1])


def compute_prior_scales(design: Design) -> tuple[Array, Array, Array | None]:
    """Return the ``unit_scale``, ``sensitivity`` and ``basis`` of the parameters' prior block.

    The scale is N over the statistic's range (Proposition 3.1), capped at one over its typical change. If a
    term is constant over dyads, as ``edges`` is, numeric covariates are centred against it, so that neither
    their unit nor their origin matters. A curved term is scaled at its starting decay.
    """
    space, parameter_count = design.space, len(design.parameter_names)
    range_widths = np.zeros(parameter_count)
    unit_changes = np.full(parameter_count, 1 / _DECAY_SCALE)
    basis = np.eye(parameter_count)
    statistics = {int(k): design.statistics[column] for k, column in zip(*design.linear_indices, strict=True)}
    statistics |= {
        curved_term.parameter_index: curved_term.term.fix_decay(curved_term.term.initial_decay)
        for curved_term in design.curved_terms
    }
    summaries = {
        k: summarize_covariate(statistic.covariate, space)
        for k, statistic in statistics.items()
        if statistic.independent
    }
    intercept_index = next(
        (k for k, summary in summaries.items() if summary.minimum == summary.maximum != 0), None
    )
    for k, statistic in statistics.items():
        if k not in summaries:
            range_widths[k] = np.ptp(compute_statistic_range(statistic, space))
            unit_changes[k] = statistic.unit
            continue
        summary = summaries[k]
        if (
            intercept_index is not None
            and summary.minimum < summary.maximum
            and not statistic.covariate.indicator
        ):
            mean = (summary.negative_sum + summary.positive_sum) / space.n_dyads
            summary = summarize_covariate(statistic.covariate, space, mean)
            basis[intercept_index, k] = -mean / summaries[intercept_index].minimum
        range_widths[k] = summary.positive_sum - summary.negative_sum
        # Weighting each dyad by its own size ignores the zeros, and gives 1 for an indicator.
        unit_changes[k] = summary.sum_of_squares / range_widths[k] if range_widths[k] else 1.0
    sensitivity = range_widths / space.n_dyads
    unit_scale = 1 / np.maximum(sensitivity, unit_changes)
    for curved_term in design.curved_terms:  # the bound must hold at every decay, and the range grows with it
        sensitivity[curved_term.parameter_index] = (
            np.ptp(compute_statistic_range(curved_term.term.fix_decay(np.inf), space)) / space.n_dyads
        )
    return unit_scale, sensitivity, None if np.array_equal(basis, np.eye(parameter_count)) else basis


def _compute_range_with_zero(values: object) -> Array:
    return np.array(
        [np.min(np.asarray(values), initial=0), np.max(np.asarray(values), initial=0)], dtype=np.float64
    )
