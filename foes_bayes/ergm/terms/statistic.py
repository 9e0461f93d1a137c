"""The components of a network statistic."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ...core.arrays import Array, validate_finite_array
from .count_kind import CountKind

SUM_KIND, PRODUCT_KIND, CROSS_KIND, MATCH_KIND, DISTANCE_KIND, AT_DISTANCE_KIND, DENSE_KIND, SPARSE_KIND = (
    range(8)
)
_MAX_EXACT_COUNT, _INTERPOLATION_POINT_COUNT = 24, 36


@dataclass(frozen=True, eq=False)
class Covariate:
    """A value for each dyad (i, j), computed from node values so that memory need not grow with n².

    Build one with a class method. On an undirected one-mode graph it must be symmetric.
    """

    kind: int
    tail: Array
    head: Array
    number: float = 0.0
    matrix: Any = None
    #: Whether it marks a category, so that its zero is meaningful and a prior should not centre it.
    indicator: bool = False

    @classmethod
    def sum(cls, tail: ArrayLike, head: ArrayLike | None = None) -> Self:
        """``tail[i] + head[j]``. Here and below, ``head`` defaults to ``tail``."""
        return cls._from_node_values(SUM_KIND, tail, head)

    @classmethod
    def product(cls, tail: ArrayLike, head: ArrayLike | None = None) -> Self:
        """``tail[i] * head[j]``."""
        return cls._from_node_values(PRODUCT_KIND, tail, head)

    @classmethod
    def cross(cls, first: ArrayLike, second: ArrayLike) -> Self:
        """``first[i] * second[j] + first[j] * second[i]``."""
        return cls._from_node_values(CROSS_KIND, first, second)

    @classmethod
    def match(cls, tail: ArrayLike, head: ArrayLike | None = None) -> Self:
        """1 where ``tail[i] == head[j]``."""
        return cls._from_node_values(MATCH_KIND, tail, head)

    @classmethod
    def distance(cls, values: ArrayLike, power: float = 1.0) -> Self:
        """``abs(values[i] - values[j]) ** power``."""
        return cls._from_node_values(DISTANCE_KIND, values, None, power)

    @classmethod
    def at_distance(cls, values: ArrayLike, distance: float) -> Self:
        """1 where ``abs(values[i] - values[j]) == distance``."""
        return cls._from_node_values(AT_DISTANCE_KIND, values, None, distance)

    @classmethod
    def of_matrix(cls, matrix: Any) -> Self:
        """``matrix[i, j]``, from a dense or SciPy sparse matrix."""
        nodes = np.arange(np.shape(matrix)[0], dtype=np.float64)
        if not sparse.issparse(matrix):
            return cls(
                DENSE_KIND,
                nodes,
                nodes,
                matrix=validate_finite_array("A covariate", matrix, (len(nodes),) * 2),
            )
        matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        return cls(SPARSE_KIND, nodes, nodes, matrix=matrix)

    @classmethod
    def _from_node_values(
        cls, kind: int, tail: ArrayLike, head: ArrayLike | None, distance_parameter: float = 0.0
    ) -> Self:
        tails = validate_finite_array("A covariate", tail, (None,))
        heads = tails if head is None else validate_finite_array("A covariate", head, tails.shape)
        return cls(
            kind,
            tails,
            heads,
            distance_parameter,
            indicator=kind in (MATCH_KIND, AT_DISTANCE_KIND) or np.asarray(tail).dtype == bool,
        )

    @cached_property
    def classes(self) -> Array:
        """The class index of each node. Nodes of one class have identical covariate values."""
        return np.unique(self.tail + 1j * self.head, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Statistic:
    """One statistic of a graph: the sum of whichever of these parts are given.

    Attributes
    ----------
    name
        The coefficient's name.
    covariate
        Summed over the ties.
    mutual
        Multiplies the number of reciprocated pairs.
    tables
        For a kind of count, such as "degree", "esp" or a `CountKind`, the value of each node, tie or pair that
        has the count k: a function of an array of counts, or an array indexed by the count.
    change
        For any other statistic, ``change(y, i, j, values)`` returns its increase when the tie (i, j) is added
        to the 0/1 adjacency matrix ``y``, which lacks it. numba compiles it. The empty graph counts 0.
    values
        A vector of numbers that is passed to `change`.
    change_range
        The minimum and maximum that `change` can return.
    bounds
        The minimum and maximum of the statistic, if tighter than its components imply.
    order
        The range grows as ``n ** order``. The number of dyads has order 2, so a higher one is unstable.
        By default it is derived, by building the term on two larger networks.
    unit
        The typical non-zero change that one tie makes, which caps the stable prior. Covariates need none.
    term
        The name of the term that made the statistic. It is set automatically.
    """

    name: str
    _: KW_ONLY
    covariate: Covariate | None = None
    mutual: float = 0.0
    tables: Mapping[Any, Any] = field(default_factory=dict)
    change: Callable[..., float] | None = None
    values: ArrayLike = ()
    change_range: tuple[float, float] | None = None
    bounds: tuple[float, float] | None = None
    order: float = math.nan
    unit: float = 1.0
    term: str = ""

    @property
    def independent(self) -> bool:
        """Whether the statistic is a sum of dyad covariates alone."""
        return not (self.mutual or self.tables or self.change)

    @property
    def has_callbacks(self) -> bool:
        """Whether kernels call a custom function for it: `change`, or that of a `CountKind`."""
        return self.change is not None or any(isinstance(key, CountKind) for key in self.tables)


def compute_geometric_weights(counts: ArrayLike, decay: ArrayLike) -> Array:
    """Return ``exp(decay) * (1 - (1 - exp(-decay)) ** counts)``, accurately for any decay of at least 0."""
    rate = np.exp(-np.asarray(decay, dtype=np.float64))
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = -np.expm1(np.multiply(counts, np.log1p(-rate))) / rate
    return np.where(np.equal(counts, 0), 0.0, np.where(rate == 0, counts, weights))


@dataclass(frozen=True, eq=False)
class CurvedTerm:
    """A geometrically weighted term whose decay is a parameter.

    ``count_signs`` gives the sign with which each kind of count enters, and ``max_count`` the maximum count.
    """

    name: str
    count_signs: Mapping[str, float]
    max_count: int
    order: float
    initial_decay: float
    term: str = ""

    def fix_decay(self, decay: float, name: str | None = None) -> Statistic:
        """Return the statistic at a fixed decay."""
        return self._create_statistic(
            name or self.name, compute_geometric_weights(np.arange(self.max_count + 1), decay)
        )

    def expand_basis(self) -> tuple[Array, list[Statistic]]:
        """Return counts, and statistics whose sum, weighted as those counts are, is the term at any decay.

        The statistics are the histogram itself. In a large graph, its tail is instead projected onto a few
        points by Chebyshev interpolation in the log of the count, which is accurate to about 1e-9.
        """
        if self.max_count <= _MAX_EXACT_COUNT + _INTERPOLATION_POINT_COUNT:
            counts, basis = np.arange(1.0, self.max_count + 1), np.eye(self.max_count + 1)[1:]
        else:
            chebyshev, degree = np.polynomial.chebyshev, _INTERPOLATION_POINT_COUNT - 1
            log_counts = np.log(np.arange(_MAX_EXACT_COUNT + 1, self.max_count + 1))
            midpoint, half_width = (log_counts[-1] + log_counts[0]) / 2, (log_counts[-1] - log_counts[0]) / 2
            points = chebyshev.chebpts2(_INTERPOLATION_POINT_COUNT)
            counts = np.concatenate(
                [np.arange(1.0, _MAX_EXACT_COUNT + 1), np.exp(midpoint + half_width * points)]
            )
            basis = np.eye(len(counts), self.max_count + 1, 1)
            basis[_MAX_EXACT_COUNT:, _MAX_EXACT_COUNT + 1 :] = np.linalg.solve(
                chebyshev.chebvander(points, degree).T,
                chebyshev.chebvander((log_counts - midpoint) / half_width, degree).T,
            )
        return counts, [self._create_statistic(f"{self.name}#{k + 1}", row) for k, row in enumerate(basis)]

    def _create_statistic(self, name: str, table: Array) -> Statistic:
        tables = {count_kind: sign * table for count_kind, sign in self.count_signs.items()}
        return Statistic(name, tables=tables, order=self.order, term=self.term)
