"""Exact log Z, marginals and draws of RBMs, DBMs and DBNs, visible or joint."""

import math

import numpy as np
from scipy import special

from ...core import parallel
from ...core.arrays import Array
from ...core.errors import LimitError
from ...mrf.distributions.spins import enumerate_spins, sum_log2cosh
from ..distributions.deep import DBN
from ..distributions.layers import Boltzmann, LayerDecomposition, get_visible_family
from ..distributions.rbm import RBM
from . import rbm as kernels

#: The limit on summed terms: patterns of the smaller layer times units of the larger.
MAX_SUMMED_TERMS = 2**35
_TERMS_PER_TASK, _MAX_TASK_BITS = 2**26, 20


def estimate_enumeration_ns(m: int, n: int) -> float:
    """Estimate the nanoseconds that summing over layers of m and n units takes; infinite past the limit."""
    term_count = (max(m, n) + 8) << min(m, n)
    return 0.5 * term_count if term_count <= MAX_SUMMED_TERMS else math.inf


def estimate_log_z_ns(family: Boltzmann) -> float:
    """Estimate the nanoseconds that `compute_log_z` takes; infinite past the limit."""
    return estimate_enumeration_ns(*LayerDecomposition.from_family(family).core_rbm.weights.shape)


def is_feasible(family: Boltzmann) -> bool:
    """Return whether log Z and exact draws are within `MAX_SUMMED_TERMS`."""
    return math.isfinite(estimate_log_z_ns(family))


def has_marginals(family: Boltzmann) -> bool:
    """Return whether exact marginals are within the limits. A DBN also needs enumerable parent layers."""
    machine = get_visible_family(family)
    while isinstance(machine, DBN):
        try:
            _, machine = machine.mixture, machine.above
        except LimitError:
            return False
    return is_feasible(family)


def compute_log_z(family: Boltzmann) -> float:
    """Return the log normaliser."""
    return float(special.logsumexp(_PartitionedSum(family).evaluate_partitions(with_means=False)[0]))


def compute_marginals(family: Boltzmann) -> Array:
    """Return the probabilities of -1 and +1 at each site."""
    partitioned_sum, machine = _PartitionedSum(family), get_visible_family(family)
    means = np.empty(partitioned_sum.decomposition.core_units.max() + 1)
    log_weights, partition_means = partitioned_sum.evaluate_partitions(with_means=True)
    means[partitioned_sum.decomposition.core_units] = partitioned_sum.reorder_to_core(
        special.softmax(log_weights) @ partition_means
    )
    start_index = 0
    while isinstance(machine, DBN) and start_index < family.n_sites:
        offsets, fields = machine.mixture
        pattern_probabilities = special.softmax(offsets + sum_log2cosh(fields.T))
        means[start_index : start_index + machine.n_sites] = np.tanh(fields) @ pattern_probabilities
        start_index, machine = start_index + machine.n_sites, machine.above
    return np.clip(0.5 + 0.5 * np.outer(means[: family.n_sites], [-1, 1]), 0, 1)


def draw_spins_exactly(family: Boltzmann, draw_count: int, rng: np.random.Generator) -> Array:
    """Return independent draws as (count, sites) int8 spins."""
    partitioned_sum = _PartitionedSum(family)
    partition_indices = np.zeros(draw_count, np.int64)
    if len(partitioned_sum.clamped_rows) > 1:
        partition_indices = rng.choice(
            len(partitioned_sum.clamped_rows),
            draw_count,
            p=special.softmax(partitioned_sum.evaluate_partitions(with_means=False)[0]),
        )
    spins = np.empty((draw_count, len(partitioned_sum.decomposition.core_units)), np.int8)
    batch_size = (
        max(_TERMS_PER_TASK // partitioned_sum.parameters[2].size, 2**12)
        if partitioned_sum.parameters[2].size
        else draw_count
    )
    for partition_index in np.unique(partition_indices):
        draw_indices = np.flatnonzero(partition_indices == partition_index)
        for start_index in range(0, len(draw_indices), batch_size):
            parallel.check_cancelled()
            batch_indices = draw_indices[start_index : start_index + batch_size]
            spins[batch_indices] = kernels.draw_completions(
                rng,
                *partitioned_sum.parameters,
                partitioned_sum.clamped_rows[partition_indices[batch_indices]],
            )
    return np.ascontiguousarray(
        partitioned_sum.decomposition.draw_directed_layers(partitioned_sum.reorder_to_core(spins), rng)[
            :, : family.n_sites
        ]
    )


class _PartitionedSum:
    """The core RBM's sum partitioned into short tasks, each of which clamps the first units of the smaller layer."""

    def __init__(self, family: Boltzmann) -> None:
        self.decomposition = LayerDecomposition.from_family(family)
        core_rbm: RBM = self.decomposition.core_rbm
        if not is_feasible(family):
            raise LimitError(
                f"Exact enumeration of {family!r} sums 2^{min(core_rbm.weights.shape)} x "
                f"{max(core_rbm.weights.shape)} terms, and the limit is "
                f'2^{MAX_SUMMED_TERMS.bit_length() - 1}. Use method="ais" for log Z, and "gibbs" or '
                '"tempering" for draws.'
            )
        self.is_transposed = core_rbm.n_hidden < core_rbm.n_sites
        self.parameters = (core_rbm.visible_bias, core_rbm.hidden_bias, core_rbm.weights)
        if self.is_transposed:
            self.parameters = (
                core_rbm.hidden_bias,
                core_rbm.visible_bias,
                np.ascontiguousarray(core_rbm.weights.T),
            )
        m, n = self.parameters[2].shape
        clamped_count = max(m - min(_MAX_TASK_BITS, (_TERMS_PER_TASK // n).bit_length() - 1), 0)
        self.clamped_rows = np.zeros((1 << clamped_count, m), np.int8)
        self.clamped_rows[:, :clamped_count] = enumerate_spins(clamped_count)

    def evaluate_partitions(self, with_means: bool) -> tuple[Array, Array]:
        """Return each partition's log weight and, if ``with_means``, its unit means."""
        tasks = [(*self.parameters, row[None], with_means) for row in self.clamped_rows]
        results = parallel.run_tasks(
            kernels.condition_rows, tasks, "Enumerating" * (len(tasks) > 1), local=True
        )
        return np.concatenate([log_weight for log_weight, _ in results]), np.concatenate(
            [means for _, means in results]
        )

    def reorder_to_core(self, unit_values: Array) -> Array:
        """Put the core's visible units first along the last axis."""
        return np.roll(unit_values, -len(self.parameters[0]), axis=-1) if self.is_transposed else unit_values
