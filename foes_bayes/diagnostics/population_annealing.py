"""Estimate the density of states of any family by population annealing."""

import math

import numpy as np
from scipy import special

from ..algorithms.annealing.smc import SequentialMonteCarlo
from ..core import parallel
from ..core.arrays import Array
from ..core.errors import AccuracyError, LimitError
from ..families.base import Family
from .density_of_states import REPLICATE_COUNT, DensityEstimate, DensityOfStates
from .site_evaluator import SiteEvaluator

_SWEEPS_PER_RUNG = 2
_TARGET_LOG_RATIO_STD = 0.5  # the standard deviation of the log importance ratio between two rungs
_MIN_PARTICLES, _MAX_PARTICLES = 8, 256  # particles per replicate
_TARGET_COST_NS, _MAX_COST_NS = 2e9, 5e11  # roughly nanoseconds
_MAX_RUNGS = 5000
_BURN_IN_SWEEPS = 20


def estimate_density_by_annealing(
    family: Family,
    mode: Array,
    reference_family: Family | None,
    target_log_weight: float,
    rng: np.random.Generator,
) -> DensityEstimate:
    """Anneal uniform outcomes to the distribution, and on until they reach ``target_log_weight``.

    Annealing can miss a narrow phase. So a second population starts at ``mode`` (state numbers), and counts
    the outcomes that are more probable than any that the first one visited.
    """
    rule, n_sites = family.site_rule(), family.n_sites
    sweep_cost_ns = 30 * int(family.cardinalities.sum()) + 10 * len(rule.reals) + n_sites * math.sqrt(n_sites)
    particle_cost_ns = (
        REPLICATE_COUNT * (_SWEEPS_PER_RUNG + 1) * (10 + 4 * math.sqrt(n_sites)) * sweep_cost_ns
    )
    if particle_cost_ns * _MIN_PARTICLES > _MAX_COST_NS:
        raise LimitError(
            f"Counting the outcomes of {family!r} by annealing would take over ten minutes. Measure a smaller "
            "member of the family, or use lrep, whose bound on the modal set's mass needs no simulation."
        )
    particle_count = int(np.clip(_TARGET_COST_NS / particle_cost_ns, _MIN_PARTICLES, _MAX_PARTICLES))
    tasks = [
        (family, mode, reference_family, target_log_weight, particle_count, replicate_rng)
        for replicate_rng in rng.spawn(REPLICATE_COUNT)
    ]
    return DensityEstimate(
        parallel.run_tasks(_estimate_replicate, tasks, "Counting outcomes"), "population annealing"
    )


def _estimate_replicate(
    family: Family,
    mode: Array,
    reference_family: Family | None,
    target_log_weight: float,
    particle_count: int,
    rng: np.random.Generator,
) -> DensityOfStates:
    evaluator = SiteEvaluator(family)
    mode_log_weight = float(family._log_weights(mode[None])[0])
    log_weights, log_counts, reference_log_weights = _anneal_population(
        evaluator,
        evaluator.draw_uniform_states(particle_count, rng),
        0.0,
        target_log_weight,
        reference_family,
        rng,
    )
    log_counts += family.log_n_outcomes

    tolerance = 1e-9 * (1 + abs(mode_log_weight))
    max_visited_log_weight = log_weights.max() + tolerance
    mode_particles = np.tile(mode, (max(particle_count // 4, _MIN_PARTICLES), 1))
    if (
        max_visited_log_weight < mode_log_weight
        and (evaluator.run_sweeps(mode_particles, 1.0, _BURN_IN_SWEEPS, rng) > max_visited_log_weight).any()
    ):
        cold_log_weights, cold_log_counts, cold_reference_log_weights = _anneal_population(
            evaluator, mode_particles, 1.0, mode_log_weight - tolerance, reference_family, rng
        )
        cold_log_counts -= special.logsumexp(
            cold_log_counts[cold_log_weights >= min(mode_log_weight, cold_log_weights.max()) - tolerance]
        )  # one mode
        unvisited_mask = cold_log_weights > max_visited_log_weight
        log_weights = np.append(log_weights, cold_log_weights[unvisited_mask])
        log_counts = np.append(log_counts, cold_log_counts[unvisited_mask])
        reference_log_weights = np.append(reference_log_weights, cold_reference_log_weights[unvisited_mask])
    return DensityOfStates(
        log_weights, log_counts, None if reference_family is None else reference_log_weights
    )


class _TemperedParticles(SequentialMonteCarlo[float]):
    """Outcomes at the inverse temperature ``beta``, resampled at every step (Hukushima and Iba, 2003)."""

    def __init__(
        self, evaluator: SiteEvaluator, states: Array, beta: float, rng: np.random.Generator
    ) -> None:
        super().__init__((len(states),), log_z=0.0, min_ess_fraction=math.inf, rng=rng)
        self.evaluator, self.states, self.beta = evaluator, states, beta
        self.log_weights = evaluator.run_sweeps(states, beta, 0, rng)

    def compute_log_ratios(self, parameters: float) -> Array:
        return (parameters - self.beta) * self.log_weights

    def select_particles(self, indices: Array) -> None:
        self.states, self.log_weights = self.states[indices], self.log_weights[indices]

    def mutate(self, parameters: float) -> None:
        self.beta = parameters
        self.log_weights = self.evaluator.run_sweeps(self.states, self.beta, _SWEEPS_PER_RUNG, self.rng)


def _anneal_population(
    evaluator: SiteEvaluator,
    states: Array,
    beta: float,
    target_log_weight: float,
    reference_family: Family | None,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Return every visited outcome's log weight, log count (up to a constant) and reference log weight."""
    particle_count = len(states)
    betas = [beta]
    log_zs = [0.0]
    log_weights_by_rung = []
    reference_log_weights = []
    particles, constant_rung_count = _TemperedParticles(evaluator, states, beta, rng), 0
    while True:
        log_weights_by_rung.append(rung_log_weights := particles.log_weights)
        reference_log_weights.append(
            rung_log_weights if reference_family is None else reference_family._log_weights(particles.states)
        )
        feasible_mask = np.isfinite(rung_log_weights)
        if not feasible_mask.any():
            raise AccuracyError("Annealing met no outcome of positive weight: the zeros are too many.")
        log_weight_std = rung_log_weights[feasible_mask].std()
        constant_rung_count = (
            constant_rung_count + 1 if log_weight_std <= 1e-9 * (1 + abs(rung_log_weights.max())) else 0
        )
        if beta >= 1 and (np.median(rung_log_weights) >= target_log_weight or constant_rung_count >= 3):
            break
        if len(betas) == _MAX_RUNGS:
            raise AccuracyError(f"Annealing did not reach the distribution in {_MAX_RUNGS} steps.")
        beta_step = min(_TARGET_LOG_RATIO_STD / max(log_weight_std, 1e-12), max(beta / 4, 0.05))
        beta_step = min(beta_step, 1 - beta) if beta < 1 else beta_step
        betas.append(beta := beta + beta_step)
        particles.move(beta)
        log_zs.append(particles.log_z)

    log_weights = np.concatenate(log_weights_by_rung)
    feasible_mask = np.isfinite(log_weights)
    log_weights = log_weights[feasible_mask]
    mixture_log_density = np.full(len(log_weights), -np.inf)  # of the mixture of all rungs
    for rung_beta, log_z in zip(betas, log_zs, strict=True):
        mixture_log_density = np.logaddexp(mixture_log_density, rung_beta * log_weights - log_z)
    return (
        log_weights,
        -mixture_log_density - math.log(particle_count),
        np.concatenate(reference_log_weights)[feasible_mask],
    )
