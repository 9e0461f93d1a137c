"""The values that distinguish one network's data from another's."""

from collections.abc import Iterator

import numpy as np

from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values

# A change of this constant would change the fingerprints of saved fits.
_MAX_COVARIATE_VALUES = 2**20


def iterate_design_arrays(design: Design) -> Iterator[Array]:
    """Yield the ties, the sample space and the covariates that the formula reads, for a fingerprint.

    Covariates are evaluated on every dyad of a small network. In a large one they are evaluated on every tie,
    and on the dyads from each node to the next few.
    """
    space, ties = design.space, design.network.ties
    yield from (np.array([space.n, space.directed]), ties, space.unobserved, space.structural_zeros)
    covariates = [design.statistics[index].covariate for index in np.flatnonzero(design.independent_mask)]
    offset_count = np.clip(_MAX_COVARIATE_VALUES // (space.n * max(len(covariates), 1)), 1, space.n - 1)
    tails = np.repeat(np.arange(space.n), offset_count)
    heads = (tails + np.tile(np.arange(1, offset_count + 1), space.n)) % space.n
    dyads = np.vstack([ties, np.column_stack([tails, heads])])
    # Single precision discards rounding differences between processors.
    for covariate in covariates:
        yield compute_covariate_values(covariate, dyads).astype(np.float32)
    yield design.observed_statistics[~design.independent_mask].astype(np.float32)


def has_statistics(statistics: Array, design: Design) -> bool:
    """Return whether ``statistics`` are the design's observed ones, to single precision."""
    return statistics.shape == design.observed_statistics.shape and np.allclose(
        statistics, design.observed_statistics, 1e-6, 1e-6
    )
