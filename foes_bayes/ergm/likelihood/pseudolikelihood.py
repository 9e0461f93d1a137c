"""The maximum pseudolikelihood estimate: a logistic regression of each dyad on its change statistics.

The method is that of Strauss and Ikeda (1990).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import expit

from ...algorithms.optimization.newton import Derivatives, maximize_newton
from ...core.arrays import Array
from ...core.errors import InputError, format_items, warn_user
from ..distributions.design import Design
from ..distributions.empty_dyads import iterate_empty_dyad_groups
from ..exact.solver import merge_equal_rows
from .identification import compute_triangular_factor, describe_dependencies, find_linear_dependencies

if TYPE_CHECKING:
    import pandas as pd

_SAMPLED_DYAD_COUNT = 200_000
_MAX_ITERATIONS = 200
_MAX_LOG_ODDS_STEP = 100.0
#: Batches of rows, each the columns' changes and then the dyad's state, with the number of dyads in each row.
type _RowBatchSource = Callable[[], Iterable[tuple[Array, Array]]]


class PseudolikelihoodEstimate(NamedTuple):
    """Parameters, the inverse of their information, the log pseudolikelihood there, and identification problems."""

    theta: Array
    covariance: Array
    log_pseudolikelihood: float
    problems: list[str]


def mple(formula: str, graph: Any, **options: Any) -> pd.DataFrame:
    """Return the maximum pseudolikelihood estimates and their standard errors, by R's coefficient names.

    For a dyad-independent formula this is the maximum likelihood estimate. For any other it is only a quick
    first look, and the standard errors are too small. A statistic at an extreme gets an infinite estimate, and a
    collinear one gets NaN; a notice names each. Options are those of `ERGM`.
    """
    import pandas as pd

    design = Design(formula, graph, **options)
    estimate = maximise_pseudolikelihood(design)
    for problem in estimate.problems:
        warn_user(problem)
    columns = {"estimate": estimate.theta, "standard_error": np.sqrt(estimate.covariance.diagonal())}
    table = pd.DataFrame(columns, index=pd.Index(design.parameter_names, name="term"))
    table.attrs = {"log_pseudolikelihood": estimate.log_pseudolikelihood, "problems": estimate.problems}
    return table


def maximise_pseudolikelihood(
    design: Design, ridge: Any = 0.0, *, subsample_dyads: bool = False
) -> PseudolikelihoodEstimate:
    """Return the maximum pseudolikelihood estimate.

    A positive ``ridge`` is the precision of a Normal prior on each parameter, which keeps the result finite.
    With ``subsample_dyads``, a large graph's empty dyads are sampled.
    """
    if not design.parameter_names:
        raise InputError("Every term is an offset, so there is nothing to estimate.")
    ridge = np.broadcast_to(ridge, len(design.parameter_names))
    initial_theta = np.zeros(len(design.parameter_names))
    for curve in design.curved_terms:
        initial_theta[curve.parameter_index + 1] = curve.term.initial_decay
    is_large, column_count = design.space.n_dyads > 5 * _SAMPLED_DYAD_COUNT, len(design.names) + 1
    groups = merge_equal_rows(
        _iterate_sampled_rows(design)
        if subsample_dyads and is_large
        else _iterate_rows(design, iterate_empty_dyad_groups(design)),
        column_count,
    )
    if groups is not None:
        return _fit_logistic_regression(design, lambda: [groups], ridge, initial_theta, initial_theta)
    # Too many distinct rows to hold: each pass computes them afresh, so start close to the answer.
    sample = list(_iterate_sampled_rows(design))
    subsample_theta = _fit_logistic_regression(
        design, lambda: sample, ridge, initial_theta, initial_theta
    ).theta
    return _fit_logistic_regression(
        design,
        lambda: _iterate_rows(design, iterate_empty_dyad_groups(design)),
        ridge,
        initial_theta,
        np.where(np.isfinite(subsample_theta), subsample_theta, initial_theta),
    )


def _iterate_rows(
    design: Design, empty_dyad_batches: Iterable[tuple[Array, Array]]
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of the ties, then those of some empty dyads, less any that a degree cap holds empty."""
    space, ties = design.space, design.network.ties
    yield np.column_stack([design.compute_changes(ties, ties), np.ones(len(ties))]), np.ones(len(ties))
    out_degrees, in_degrees = space.compute_degrees(ties)
    for dyads, counts in empty_dyad_batches:
        if space.has_degree_cap:
            is_free = (out_degrees[dyads[:, 0]] < space.max_out) & (in_degrees[dyads[:, 1]] < space.max_in)
            dyads, counts = dyads[is_free], counts[is_free]
        yield np.column_stack([design.compute_changes(ties, dyads), np.zeros(len(dyads))]), counts


def _iterate_sampled_rows(design: Design) -> Iterator[tuple[Array, Array]]:
    space = design.space
    sampled_dyads = space.sample_dyads(_SAMPLED_DYAD_COUNT, np.random.default_rng(0))
    dyads = space.remove_dyads(sampled_dyads, np.concatenate([design.network.ties, space.unobserved]))
    return _iterate_rows(design, [(dyads, np.full(len(dyads), space.n_dyads / len(sampled_dyads)))])


@dataclass(frozen=True)
class _PseudolikelihoodDerivatives(Derivatives):
    """Also holds the largest absolute derivative of any dyad's log odds in each parameter."""

    max_slopes: Array


def _fit_logistic_regression(
    design: Design, iterate_batches: _RowBatchSource, ridge: Array, prior_mean: Array, initial_theta: Array
) -> PseudolikelihoodEstimate:
    names, parameter_count = design.parameter_names, len(initial_theta)
    limit_values, problems = np.zeros(parameter_count), list[str]()
    if not ridge.all():
        iterate_batches, limit_values, problems = _remove_unidentified(design, iterate_batches)
    is_free = limit_values == 0
    lower_bounds = np.full(parameter_count, -np.inf)
    lower_bounds[[curve.parameter_index + 1 for curve in design.curved_terms]] = 0
    is_decay = np.isfinite(lower_bounds[is_free])

    def expand_free_parameters(values: Array) -> Array:
        full_vector = np.zeros(parameter_count)
        full_vector[is_free] = values
        return full_vector

    def evaluate_objective(point: Array) -> _PseudolikelihoodDerivatives:
        theta = expand_free_parameters(point)
        coefficients, jacobian = design.compute_natural_coefficients(theta), design.compute_jacobian(theta)
        value, gradient = -ridge @ (theta - prior_mean) ** 2 / 2, -ridge * (theta - prior_mean)
        information, max_slopes = np.diag(ridge).astype(np.float64), np.zeros(parameter_count)
        for rows, counts in iterate_batches():
            log_odds, slopes = rows[:, :-1] @ coefficients, rows[:, :-1] @ jacobian
            signs = 2 * rows[:, -1] - 1
            error_probabilities = expit(-signs * log_odds)
            value -= counts @ np.logaddexp(0, -signs * log_odds)
            gradient += (counts * signs * error_probabilities) @ slopes
            information += (slopes.T * (counts * error_probabilities * (1 - error_probabilities))) @ slopes
            max_slopes = np.maximum(max_slopes, np.abs(slopes).max(axis=0, initial=0))
        return _PseudolikelihoodDerivatives(
            value, gradient[is_free], information[np.ix_(is_free, is_free)], max_slopes[is_free]
        )

    def limit_step(point: Array, step: Array, derivatives: _PseudolikelihoodDerivatives) -> Array:
        log_odds_step = np.abs(step * derivatives.max_slopes).max()
        return step / max(1, log_odds_step / _MAX_LOG_ODDS_STEP, np.abs(step[is_decay]).max(initial=0))

    result = maximize_newton(
        evaluate_objective,
        initial_theta[is_free],
        limit_step,
        tolerance=5e-14,
        max_iterations=_MAX_ITERATIONS,
        lower=lower_bounds[is_free],
        solve=lambda information, gradient: _invert_information(information) @ gradient,
    )
    theta = expand_free_parameters(result.point)
    step = expand_free_parameters(result.step)
    value = result.derivatives.value
    log_odds_steps = np.abs(step) * expand_free_parameters(result.derivatives.max_slopes)
    if result.converged:
        theta = np.maximum(theta + step * (log_odds_steps < 1e-3), lower_bounds)
    covariance = np.full((parameter_count, parameter_count), np.nan)
    covariance[np.ix_(is_free, is_free)] = _invert_information(result.derivatives.information)
    # Where a maximum exists, Newton's steps vanish with the gain. Along a ray to infinity they do not.
    if (is_divergent := (log_odds_steps > 0.05) & (ridge == 0)).any():
        problems.append(
            "The pseudolikelihood has no maximum: it keeps rising along "
            f"{format_items(np.array(names)[is_divergent].tolist())}, "
            "which together predict some dyads perfectly."
        )
        limit_values[is_divergent] = np.copysign(np.inf, step[is_divergent])
        covariance[is_divergent], covariance[:, is_divergent] = np.nan, np.nan
    return PseudolikelihoodEstimate(
        np.where(limit_values == 0, theta, limit_values), covariance, float(value), problems
    )


def _remove_unidentified(
    design: Design, iterate_batches: _RowBatchSource
) -> tuple[_RowBatchSource, Array, list[str]]:
    """Remove collinear and infinite parameters, and the dyads that the latter predict perfectly."""
    parameters, columns = design.linear_indices
    names = [design.names[k] for k in columns]
    limit_values, problems, separating_columns = np.zeros(len(design.parameter_names)), [], list[int]()

    def iterate_remaining_rows() -> Iterator[tuple[Array, Array]]:
        for rows, counts in iterate_batches():
            retained_mask = ~rows[:, separating_columns].any(axis=1)
            yield (rows[retained_mask], counts[retained_mask]) if separating_columns else (rows, counts)

    def iterate_signed_changes(has_positive: Array, has_negative: Array) -> Iterator[Array]:
        for rows, _ in iterate_remaining_rows():
            signed_changes = rows[:, columns] * (2 * rows[:, -1:] - 1)
            has_positive |= (signed_changes > 1e-12).any(axis=0)
            has_negative |= (signed_changes < -1e-12).any(axis=0)
            yield signed_changes

    while True:
        has_positive, has_negative = np.zeros((2, len(columns)), dtype=bool)
        factor = compute_triangular_factor(iterate_signed_changes(has_positive, has_negative), len(columns))
        if not (has_positive != has_negative).any():
            break
        for k in np.flatnonzero(has_positive != has_negative):
            limit_values[parameters[k]] = np.inf if has_positive[k] else -np.inf
            separating_columns.append(columns[k])
            problems.append(
                f"{names[k]} is at an extreme: no change of one tie makes it "
                f"{'larger' if has_positive[k] else 'smaller'}, "
                f"so its estimate is {'+' if has_positive[k] else '-'}infinity."
            )
    dependencies_by_column = {
        k: basis_columns
        for k, basis_columns in find_linear_dependencies(factor).items()
        if columns[k] not in separating_columns
    }
    limit_values[parameters[list(dependencies_by_column)]] = np.nan
    return (
        iterate_remaining_rows,
        limit_values,
        problems + describe_dependencies(dependencies_by_column, names, "near the observed graph"),
    )


def _invert_information(information: Array) -> Array:
    """Invert in units in which the diagonal is 1, so that the covariates' own units do not matter."""
    scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1))
    return np.linalg.pinv(information / np.outer(scale, scale), rcond=1e-15, hermitian=True) / np.outer(
        scale, scale
    )
