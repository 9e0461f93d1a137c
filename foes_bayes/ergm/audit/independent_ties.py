"""A graph model's dyad-independent terms, on their own."""

import numpy as np

from ...adapters.thresholds import Baseline
from ...algorithms.resampling import resample_systematic
from ...core.arrays import Array
from ..distributions.design import Design
from ..exact.solver import compute_dyad_groups
from ..likelihood.independent_ties import IndependentTieTable, match_mean

_MAX_DYAD_GROUPS = 20_000
_MAX_MATRIX_ENTRIES = 2**25
_RIDGE_PENALTY = 0.01


class IndependentTies:
    """The distinct rows of dyad covariates and their counts, or a fixed sample of dyads if they are too many."""

    def __init__(self, design: Design) -> None:
        self.design, space = design, design.space
        groups = (
            None
            if design.packed_statistics.untabulated_columns and space.n_dyads > 10**6
            else compute_dyad_groups(design)
        )
        self.is_complete = groups is not None
        if groups is None:
            dyads = space.sample_dyads(_MAX_DYAD_GROUPS, np.random.default_rng(0))
            groups = design.compute_dyad_values(dyads), np.full(len(dyads), space.n_dyads / len(dyads))
        self.dyad_values, self.dyad_counts = groups[0][:, design.independent_mask], groups[1]

    def compute_lrep(self, coefficients: Array) -> Array:
        """Return the LREP at each row of the independent columns' coefficients.

        Under a degree bound, it is scaled by the maximum density.
        """
        dyad_values, dyad_counts = self.dyad_values, self.dyad_counts
        if len(dyad_counts) * len(coefficients) > _MAX_MATRIX_ENTRIES:
            sample_size = max(_MAX_MATRIX_ENTRIES // len(coefficients), 100)
            dyad_values = dyad_values[resample_systematic(dyad_counts, sample_size)]
            dyad_counts = np.full(sample_size, dyad_counts.sum() / sample_size)
        chunks = np.array_split(coefficients, len(coefficients) // 256 + 1)
        return (
            np.concatenate([np.abs(chunk @ dyad_values.T) @ dyad_counts for chunk in chunks])
            * self._max_density
        )

    @property
    def _max_density(self) -> float:
        space = self.design.space
        max_ties = space.n * min(space.max_out, space.max_in) / (1 if space.directed else 2)
        return min(1.0, max_ties / space.n_dyads) if space.has_degree_cap else 1.0

    def fit_baseline(self, observed: Array, n_ties: int) -> Baseline:
        """Fit these terms and an intercept to a graph by maximum likelihood, given its statistics."""
        dyad_values = np.ones((1, 1))
        dyad_counts = self.dyad_counts.sum(keepdims=True)
        statistics = np.array([float(n_ties)])
        if self.is_complete:
            # An orthonormal basis removes units and collinearity, such as that of the intercept with edges.
            dyad_values = np.column_stack([np.ones(len(self.dyad_counts)), self.dyad_values])
            dyad_counts = self.dyad_counts
            statistics = np.append(n_ties, observed[self.design.independent_mask])
            column_scales = np.maximum(np.abs(dyad_values).max(axis=0), 1e-300)
            dyad_values, statistics = dyad_values / column_scales, statistics / column_scales
            variances, eigenvectors = np.linalg.eigh(
                (dyad_values.T * dyad_counts) @ dyad_values / dyad_counts.sum()
            )
            basis = eigenvectors[:, variances > 1e-13] / np.sqrt(variances[variances > 1e-13])
            dyad_values, statistics = dyad_values @ basis, statistics @ basis

        origin = np.zeros(dyad_values.shape[1])
        theta = match_mean(
            IndependentTieTable(dyad_values, dyad_counts).compute_moments,
            statistics,
            origin,
            origin + _RIDGE_PENALTY,
            dyad_values,
            1e-12,
        )
        max_log_likelihood = float(theta @ statistics - dyad_counts @ np.logaddexp(0, dyad_values @ theta))
        return Baseline(
            max_log_likelihood,
            float(np.abs(dyad_values @ theta) @ dyad_counts) * self._max_density,
            1,
            len(theta),
        )
