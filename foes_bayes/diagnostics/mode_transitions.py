"""Detect two modes in the distance traces of chains, and the transitions between them."""

import numpy as np

from ..core.arrays import Array

_MIN_SEPARATION_SITES = 1.75  # sites; alternation at one site is not a change of mode
_MIN_EXPLAINED_VARIANCE = (
    0.8  # of the variance. Splitting a normal sample explains 0.64, and a uniform one 0.75.
)


def find_two_modes(distances: Array) -> tuple[float, float] | None:
    """Return the two centres of a two-cluster split of ``distances``, or None if they form one cluster."""
    sorted_distances = np.sort(distances, axis=None).astype(float)
    if sorted_distances[0] == sorted_distances[-1]:
        return None
    lower_counts, cumulative_sums = np.arange(1, len(sorted_distances)), sorted_distances.cumsum()
    lower_means = cumulative_sums[:-1] / lower_counts
    upper_means = (cumulative_sums[-1] - cumulative_sums[:-1]) / lower_counts[::-1]
    explained_variance = (
        lower_counts
        * lower_counts[::-1]
        * (upper_means - lower_means) ** 2
        / (len(sorted_distances) ** 2 * sorted_distances.var())
    )
    split_index = explained_variance.argmax()
    if (
        explained_variance[split_index] < _MIN_EXPLAINED_VARIANCE
        or upper_means[split_index] - lower_means[split_index] < _MIN_SEPARATION_SITES
    ):
        return None
    return float(lower_means[split_index]), float(upper_means[split_index])


def find_transition_times(distance_trace: Array, centers: tuple[float, float]) -> Array:
    """Return the steps at which a path reaches one centre, having last been at the other."""
    lower_center, upper_center = centers
    margin = 0.1 * (upper_center - lower_center)
    mode_labels = (distance_trace >= upper_center - margin).astype(int) - (
        distance_trace <= lower_center + margin
    )
    visit_times = np.flatnonzero(mode_labels)
    return visit_times[1:][np.diff(mode_labels[visit_times]) != 0]
