"""Paths from a distribution with a known normaliser to a family, and the moves along them."""

from typing import Any, Protocol

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...core.parallel import check_cancelled
from ...families.base import Family
from ..mcmc.single_site import anneal_sites as anneal_sites


class AnnealingPath(Protocol):
    """An annealing path. Its base has log normalizer ``initial_log_z``, and a sweep costs ``sweep_cost_ns``."""

    initial_log_z: float
    sweep_cost_ns: float

    def draw_initial_states(self, run_count: int, rng: np.random.Generator) -> Array:
        """Draw from the base."""

    def anneal(self, states: Array, segments: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pass through each row of betas in turn. Return each segment's log ratio per run, and the last states."""

    def compute_log_correction(self, states: Array) -> Array:
        """Return the log ratio of the family's weight to the weight at the path's end."""


class SitePath:
    """From the uniform distribution to any family, by single-site Gibbs. States are state numbers.

    Few uniform draws would satisfy many hard constraints, so the path ends where each violation has a finite penalty.
    """

    def __init__(self, family: Family) -> None:
        self.family = self.relaxed_family = family
        if constrained_blocks := {
            name: values for name, values in family.parameters.items() if np.isneginf(values).any()
        }:
            max_abs_parameter = max(
                np.abs(values[np.isfinite(values)]).max(initial=0) for values in constrained_blocks.values()
            )
            min_parameter = -4 * max_abs_parameter - 8 - np.log(family.n_sites)
            self.relaxed_family = family.with_parameters(
                **{name: np.maximum(block, min_parameter) for name, block in constrained_blocks.items()}
            )
        self.rule, self.cardinalities = self.relaxed_family.site_rule(), family.cardinalities
        self.initial_log_z = family.log_n_outcomes
        self.sweep_cost_ns = 20.0 * self.cardinalities.sum() + 10 * len(self.rule.reals)

    def draw_initial_states(self, run_count: int, rng: np.random.Generator) -> Array:
        """Draw from the base."""
        return rng.integers(self.cardinalities, size=(run_count, len(self.cardinalities)))

    def anneal(self, states: Array, segments: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pass through each row of betas in turn. Return each segment's log ratio per run, and the last states."""
        rule, states = self.rule, np.array(states, np.int64)
        log_ratios = np.zeros((len(segments), len(states)))
        sweeps_per_call = max(int(2e7 / self.sweep_cost_ns), 1)
        kernel_arguments = (rule.compiled, rule.reals, rule.integers, self.cardinalities, rule.work_size)
        for segment_log_ratios, betas in zip(log_ratios, segments, strict=True):
            for beta_chunk in split_betas(betas, sweeps_per_call):
                runs_per_call = max(sweeps_per_call // len(beta_chunk), 1)
                for offset in range(0, len(states), runs_per_call):
                    check_cancelled()
                    _anneal_runs(
                        *kernel_arguments,
                        states[offset : offset + runs_per_call],
                        beta_chunk,
                        rng,
                        segment_log_ratios[offset : offset + runs_per_call],
                    )
        return log_ratios, states

    def compute_log_correction(self, states: Array) -> Array:
        """Return the log ratio of the family's weight to the weight at the path's end: 0 or -inf."""
        if self.relaxed_family is self.family:
            return np.zeros(len(states))
        return np.where(np.isneginf(self.family.log_weight(self.family.decode(states))), -np.inf, 0.0)


def split_betas(betas: Array, max_steps: int) -> Any:
    """Yield overlapping slices of at most ``max_steps`` transitions, and check for interrupts between them."""
    for offset in range(0, len(betas) - 1, max_steps):
        check_cancelled()
        yield np.array(betas[offset : offset + max_steps + 1])


@kernel
def _anneal_runs(
    rule: Any,
    reals: Array,
    integers: Array,
    cardinalities: Array,
    work_size: int,
    states: Array,
    betas: Array,
    rng: np.random.Generator,
    log_ratios: Array,
) -> None:
    for run_index in range(len(states)):
        log_ratios[run_index] += anneal_sites(
            rule, reals, integers, states[run_index], cardinalities, work_size, betas, rng
        )
