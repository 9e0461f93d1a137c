"""Models whose statistics are combinations of the numbers of edges, 2-stars and triangles."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from ...algorithms.optimization.maximization import MaximizationState
from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values
from ..terms.counts import DegreeKind
from .candidates import Candidate
from .triad_kernels import find_optimal_partition


class _TriadGraph(NamedTuple):
    """A graph's name, that of its complement, its counts (1, edges, 2-stars, triangles), and its ties."""

    name: str
    complement_name: str
    counts: Array
    tie_predicate: Callable[[Array], Array]


class TriadSolver:
    """Maximise such a model over all graphs. ``basis`` turns the four counts into the design's columns."""

    def __init__(self, design: Design, basis: Array) -> None:
        self._space, self._basis, n = design.space, basis, design.space.n
        sizes = np.arange(n + 1.0)
        pair_counts, triple_counts = sizes * (sizes - 1) / 2, sizes * (sizes - 1) * (sizes - 2) / 6
        self._clique_counts = np.column_stack([0 * sizes, pair_counts, 3 * triple_counts, triple_counts])
        # The counts of a graph, times this, are those of its complement.
        self._complement_matrix = np.array(
            [
                [1, pair_counts[n], 3 * triple_counts[n], triple_counts[n]],
                [0, -1, 4 - 2 * n, 2 - n],
                [0, 0, 1, 1],
                [0, 0, 0, -1],
            ]
        )

    @classmethod
    def from_design(cls, design: Design) -> Self | None:
        """Return a solver if the design's tables have this form, whatever its term names, else None."""
        space, packed_statistics = design.space, design.packed_statistics
        if space.directed or space.modes is not None or space.has_constraints or space.n < 5:
            return None
        if (
            packed_statistics.callback_columns
            or packed_statistics.untabulated_columns
            or packed_statistics.n_classes > 1
        ):
            return None
        basis = np.zeros((4, len(design.names)))
        for k, statistic in enumerate(design.statistics):
            if statistic.covariate is not None:
                basis[1, k] = compute_covariate_values(statistic.covariate, np.array([[0, 1]]))[0]
        for kind, tables in design.compute_tables(np.eye(len(design.names))).items():
            count_values = np.arange(len(tables))[:, None]
            intercept, slope, curvature = tables[0], tables[1] - tables[0], np.diff(tables[:3], 2, axis=0)[0]
            fitted_tables = (
                intercept
                + slope * count_values
                + (curvature * count_values * (count_values - 1) / 2 if isinstance(kind, DegreeKind) else 0)
            )
            if not np.allclose(fitted_tables, tables, rtol=1e-12, atol=0):
                return None
            if isinstance(kind, DegreeKind):
                basis[:3] += space.n * intercept, 2 * slope, curvature
            elif kind.counts_ties:
                basis[1::2] += intercept, 3 * slope
            else:
                basis[::2] += space.n_dyads * intercept, slope
        return cls(design, basis)

    def maximize(self, coefficients: Array) -> MaximizationState:
        """Return the maximum, which is exact unless both open and closed 2-stars lower the log weight."""
        theta = self._basis @ coefficients
        _, edges, stars, triangles = theta.tolist()
        # With no positive coefficient, the empty graph is optimal, and it is a union of cliques.
        is_clique_optimal = stars + triangles >= -1e-15 * abs(stars) or max(edges, stars, triangles) <= 0
        slack = 0.0
        use_complement = not is_clique_optimal and (stars >= 0 or triangles > 0)
        if use_complement:
            theta = self._complement_matrix @ theta
        if is_clique_optimal or stars >= 0:
            graph, bound_method = self._find_optimal_cliques(theta), "symmetrisation and dynamic programming"
        elif triangles == 0:
            graph, bound_method = self._find_optimal_regular_graph(theta), "convexity in the degrees"
        else:
            graph = self._find_optimal_join(theta)
            bound_method = "Goodman's bound and convexity in the degrees"
            slack = self._compute_goodman_bound(theta) - graph.counts @ theta
            slack *= slack > 1e-14 * (np.abs(theta) @ graph.counts)
        counts = graph.counts @ self._complement_matrix if use_complement else graph.counts
        name = {0: "the empty graph", self._space.n_dyads: "the complete graph"}.get(
            counts[1], graph[use_complement]
        )
        tie_predicate = (
            partial(_is_in_complement, graph.tie_predicate) if use_complement else graph.tie_predicate
        )
        witness = Candidate(str(name), counts @ self._basis, self._space, tie_predicate)
        value = float(witness.statistics @ coefficients)
        return MaximizationState(value, value + slack, witness, bound_method)

    def _find_optimal_cliques(self, theta: Array) -> _TriadGraph:
        n = self._space.n
        if theta[1] > 0 > 3 * theta[2] + theta[3]:
            counts = find_optimal_partition(self._clique_counts @ theta, n)
        else:
            # The gain per node is convex or falling in the size of its clique, so an extreme size is best.
            counts = np.zeros(n + 1, dtype=np.int64)
            clique_size = n if self._clique_counts[n] @ theta > 0 else 1
            counts[clique_size] = n // clique_size
        sizes, part_count = counts.nonzero()[0], counts.sum()
        size_range = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else f"{sizes[0]}"
        return _TriadGraph(
            f"a union of {part_count} cliques of {size_range} nodes",
            f"a complete {part_count}-partite graph with parts of {size_range} nodes",
            counts[sizes] @ self._clique_counts[sizes] + [1, 0, 0, 0],
            partial(_is_in_one_clique, sizes, counts[sizes]),
        )

    def _find_optimal_regular_graph(self, theta: Array) -> _TriadGraph:
        n = self._space.n
        gains = theta[1] * np.arange(n) / 2 + theta[2] * self._clique_counts[:n, 1]
        degree = int(gains.argmax())
        degree_sum = n * degree
        if degree_sum % 2:  # then the degree is odd, and neither 0 nor n - 1
            degree_sum += 1 if gains[degree + 1] > gains[degree - 1] else -1
        ring_radius, diameter_count = degree // 2, degree_sum // 2 - n * (degree // 2)
        ring_mask = np.minimum(np.arange(n), n - np.arange(n)) <= ring_radius
        ring_mask[0] = False
        common_neighbour_counts = np.rint(np.fft.irfft(np.fft.rfft(ring_mask) ** 2, n))
        triangles = (
            n * common_neighbour_counts[ring_mask].sum() / 6
            + diameter_count * common_neighbour_counts[n // 2]
            + (2 * diameter_count > n and ring_radius > 0)
        )
        stars = (n - 1) * self._clique_counts[degree, 1] + self._clique_counts[
            degree_sum - (n - 1) * degree, 1
        ]
        name = f"a {'nearly ' * (n * degree % 2)}regular graph of degree {degree}"
        return _TriadGraph(
            name,
            "",
            np.array([1, degree_sum / 2, stars, triangles]),
            partial(_is_in_ring, n, ring_radius, diameter_count),
        )

    @cached_property
    def _joins(self) -> tuple[Array, Array, Array]:
        """Every complete multipartite graph with equal parts, each holding a regular bipartite graph."""
        n = self._space.n
        inner_degree_counts = n // np.arange(1, n + 1) // 2 + 1
        part_counts = np.repeat(np.arange(1, n + 1), inner_degree_counts)
        inner_degrees = np.arange(len(part_counts)) - np.repeat(
            inner_degree_counts.cumsum() - inner_degree_counts, inner_degree_counts
        )
        sizes = n // part_counts + np.array([[0.0], [1.0]])
        multiplicities = np.stack([part_counts - n % part_counts, n % part_counts])
        half_size = sizes // 2
        outside_counts = n - sizes
        edges = (multiplicities * (sizes * outside_counts / 2 + half_size * inner_degrees)).sum(axis=0)
        stars = (
            multiplicities
            * (
                sizes * outside_counts * (outside_counts - 1) / 2
                + half_size * inner_degrees * (2 * outside_counts + inner_degrees - 1)
            )
        ).sum(axis=0)
        triangles = (
            n**3
            - 3 * n * (multiplicities * sizes**2).sum(axis=0)
            + 2 * (multiplicities * sizes**3).sum(axis=0)
        ) / 6
        triangles += (multiplicities * half_size * inner_degrees * outside_counts).sum(axis=0)
        return (
            part_counts,
            inner_degrees,
            np.column_stack([np.ones(len(part_counts)), edges, stars, triangles]),
        )

    def _find_optimal_join(self, theta: Array) -> _TriadGraph:
        part_counts, inner_degrees, counts = self._joins
        n, best_index = self._space.n, (counts @ theta).argmax()
        degree = round(2 * counts[best_index, 1] / n)
        return _TriadGraph(
            f"a nearly regular graph of degree {degree} with few triangles",
            f"a nearly regular graph of degree {n - 1 - degree} with many triangles",
            counts[best_index],
            partial(_is_in_join, n, int(part_counts[best_index]), int(inner_degrees[best_index])),
        )

    def _compute_goodman_bound(self, theta: Array) -> float:
        """Bound the maximum by 3T >= the sum of d (d - n/2), for negative 2-star and triangle coefficients."""
        n = self._space.n
        degrees = np.arange(n)
        gains = theta[1] * degrees / 2 + theta[2] * self._clique_counts[:n, 1]
        min_triangle_counts = degrees * (degrees - n / 2) / 3
        # A mix of the two degrees beside n/2 forces no triangle.
        middle_slice = slice(n // 2, n // 2 + 2)
        interpolated_gain = np.interp(0.0, min_triangle_counts[middle_slice], gains[middle_slice])
        return theta[0] + n * max(
            interpolated_gain, (gains + theta[3] * np.maximum(min_triangle_counts, 0)).max()
        )


def _is_in_complement(tie_predicate: Callable[[Array], Array], dyads: Array) -> Array:
    return ~tie_predicate(dyads)


def _is_in_one_clique(sizes: Array, counts: Array, dyads: Array) -> Array:
    labels = np.repeat(np.arange(counts.sum()), np.repeat(sizes, counts))
    return labels[dyads[:, 0]] == labels[dyads[:, 1]]


def _is_in_ring(n: int, ring_radius: int, diameter_count: int, dyads: Array) -> Array:
    index_difference = dyads[:, 1] - dyads[:, 0]
    return (np.minimum(index_difference, n - index_difference) <= ring_radius) | (
        (index_difference == n // 2) & (dyads[:, 0] < diameter_count)
    )


def _is_in_join(n: int, part_count: int, inner_degree: int, dyads: Array) -> Array:
    (tail_rank, head_rank), (tail_part, head_part) = np.divmod(dyads.T, part_count)
    half_size = (n - tail_part + part_count - 1) // part_count // 2
    is_paired = (head_rank < 2 * half_size) & ((tail_rank + head_rank) % 2 == 1)
    return (tail_part != head_part) | (
        is_paired & ((tail_rank // 2 + head_rank // 2) % np.maximum(half_size, 1) < inner_degree)
    )
