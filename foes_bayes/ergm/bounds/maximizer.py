"""The maximum log weight of a graph model, at one vector of coefficients or at many."""

from functools import cached_property

import numpy as np

from ...algorithms.optimization.generic import enumerate_extremes, should_enumerate
from ...algorithms.optimization.maximization import (
    MaximizationState,
    TimeBudget,
    create_solved_maximization,
    run_solvers,
)
from ...core import parallel
from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from .candidates import Candidate, build_standard_graphs
from .degree_pairs import DEGREE_PAIR_BOUND_METHOD, compute_range_bound, compute_upper_bounds
from .dyads import DyadGains
from .search import COVARIATE_OPTIMUM_NAME, create_search_solvers
from .triads import TriadSolver

_CHUNK_ELEMENT_COUNT = 2**19
_SECONDS_PER_SEARCH, _MIN_RELATIVE_GAP_TO_SEARCH = 0.1, 0.02


class GraphMaximizer:
    """Precomputed structures for maximizing over one design. Negate the coefficients to minimize."""

    def __init__(self, design: Design, seconds: float) -> None:
        self._design, self._seconds = design, seconds
        self._triad_solver, self._dyad_gains = TriadSolver.from_design(design), DyadGains(design)
        self._structural_mask = np.array(
            [bool(statistic.tables or statistic.change) for statistic in design.statistics]
        )

    @cached_property
    def _standard_candidates(self) -> list[Candidate]:
        return build_standard_graphs(self._design, self._seconds / 2)

    def compute_initial_bounds(self, coefficients: Array) -> list[MaximizationState]:
        """Return the bounds before any search, for each row of ``coefficients``."""
        design = self._design
        if self._triad_solver is not None:
            return [self._triad_solver.maximize(row) for row in coefficients]
        if not (design.space.has_degree_cap or self._structural_mask.any()):
            statistics = self._dyad_gains.compute_optimal_statistics(coefficients)
            return [self._solve_independent(*pair) for pair in zip(coefficients, statistics, strict=True)]
        log_weights = coefficients @ np.array([graph.statistics for graph in self._standard_candidates]).T
        attained_values = log_weights.max(axis=1)
        upper_values = compute_upper_bounds(design, self._dyad_gains, coefficients, attained_values)
        # Sums of large terms may cancel, and rounding must not be mistaken for a gap.
        upper_values[
            upper_values - attained_values <= 1e-14 * design.space.n_dyads * np.abs(coefficients).min(axis=1)
        ] = -np.inf
        return [
            MaximizationState(
                value,
                max(value, upper_bound),
                self._standard_candidates[best_index],
                DEGREE_PAIR_BOUND_METHOD,
            )
            for value, upper_bound, best_index in zip(
                attained_values.tolist(), upper_values.tolist(), log_weights.argmax(axis=1), strict=True
            )
        ]

    def _solve_independent(self, coefficients: Array, statistics: Array) -> MaximizationState:
        name = COVARIATE_OPTIMUM_NAME if statistics.any() else "the empty graph"
        if np.allclose(statistics, self._complete_graph_statistics, rtol=1e-12, atol=0):
            name = "the complete graph"
        graph = Candidate(
            name, statistics, self._design.space, self._dyad_gains.create_optimal_tie_predicate(coefficients)
        )
        return create_solved_maximization(float(statistics @ coefficients), graph, "closed form")

    @cached_property
    def _complete_graph_statistics(self) -> Array:
        return self._dyad_gains.compute_optimal_statistics(np.zeros((1, len(self._structural_mask))), -1.0)[0]

    def attach_solvers(self, maximization: MaximizationState, coefficients: Array) -> MaximizationState:
        """Attach search solvers to ``maximization`` unless it is solved, and return it."""
        if not maximization.solved:
            maximization.solvers = create_search_solvers(
                maximization, self._design, self._dyad_gains, coefficients
            )
        return maximization

    def bound_draws(self, coefficients: Array) -> list[MaximizationState]:
        """Bound each row, search those with the largest optimality gaps, and reuse witnesses across rows."""
        design, groups = self._design, None if self._triad_solver else self._dyad_gains.groups
        if self._triad_solver is None and groups is None:
            return self._bound_by_subadditivity(coefficients)
        elements_per_draw = design.space.n + (len(groups[1]) if groups else 0)
        chunks = np.array_split(
            coefficients, -(-len(coefficients) // max(1, _CHUNK_ELEMENT_COUNT // elements_per_draw))
        )
        first_maximizations = self.compute_initial_bounds(
            chunks[0]
        )  # this also fills the caches that the other tasks share
        maximizations = sum(
            parallel.run_tasks(
                self.compute_initial_bounds, [(chunk,) for chunk in chunks[1:]], "Bounding each draw"
            ),
            first_maximizations,
        )
        log_weights, upper_values = np.array([maximization.interval for maximization in maximizations]).T
        scale, searched_mask = np.abs(log_weights).mean() + 1e-300, np.zeros(len(maximizations), dtype=bool)
        for _ in range(int(self._seconds / 4 / _SECONDS_PER_SEARCH)):
            optimality_gaps = np.where(searched_mask, 0.0, upper_values - log_weights)
            if optimality_gaps.max() <= _MIN_RELATIVE_GAP_TO_SEARCH * scale:
                break
            searched_mask[row_index := optimality_gaps.argmax()] = True
            run_solvers(
                [self.attach_solvers(maximizations[row_index], coefficients[row_index])],
                TimeBudget(_SECONDS_PER_SEARCH),
            )
            candidate_values = coefficients @ maximizations[row_index].witness.statistics
            for k in np.flatnonzero(candidate_values > log_weights):
                maximizations[k].update_incumbent(candidate_values[k], maximizations[row_index].witness)
            log_weights = np.maximum(log_weights, candidate_values)
        return maximizations

    def _bound_by_subadditivity(self, coefficients: Array) -> list[MaximizationState]:
        """Bound each row by subadditivity of the maximum, when there are too many distinct dyads to cache."""
        centres = np.array(
            [
                coefficient_block.mean(axis=0)
                for coefficient_block in np.array_split(coefficients, min(2, len(coefficients)))
            ]
        )
        centre_maximizations = [self.compute_initial_bounds(centre[None])[0] for centre in centres]
        candidates = [
            centre_maximization.witness for centre_maximization in centre_maximizations
        ] + self._standard_candidates
        log_weights = coefficients @ np.array([graph.statistics for graph in candidates]).T
        shifts = np.concatenate([coefficients[:, None] - centres, coefficients[:, None]], axis=1)
        upper_values = (
            compute_range_bound(self._design, shifts)
            + np.append([centre_maximization.upper for centre_maximization in centre_maximizations], 0.0)
        ).min(axis=1)
        return [
            MaximizationState(
                row.max(), max(row.max(), upper_bound), candidates[row.argmax()], "ranges of the statistics"
            )
            for row, upper_bound in zip(log_weights, upper_values, strict=True)
        ]


def create_graph_maximizers(
    distribution: ERGM, seconds: float
) -> tuple[MaximizationState, MaximizationState]:
    """Start the maximisations of the log weight and of its negative, over the allowed graphs."""
    design, maximizer = distribution.design, GraphMaximizer(distribution.design, seconds)
    rows = [distribution.coefficients, -distribution.coefficients]
    maximum, negated_minimum = (
        maximizer.attach_solvers(maximizer.compute_initial_bounds(row[None])[0], row) for row in rows
    )
    if not (maximum.solved and negated_minimum.solved) and should_enumerate(distribution, 1.2e-7, seconds):
        for maximization, row, exact_maximization in zip(
            (maximum, negated_minimum), rows, enumerate_extremes(distribution), strict=True
        ):
            ties = design.space.get_dyads()[exact_maximization.witness == 1]
            graph = Candidate(
                "a graph found by enumeration", design.compute_statistics(ties), design.space, ties
            )
            if (value := graph.statistics @ row) > maximization.threshold:
                maximization.update_incumbent(value, graph)
            maximization.update_upper_bound(maximization.value, exact_maximization.bound_method)
    return maximum, negated_minimum
