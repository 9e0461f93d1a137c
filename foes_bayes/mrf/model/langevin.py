"""The posterior of a pairwise model whose likelihood must be simulated.

Underdamped Langevin dynamics, in coordinates whitened by the Fisher information, is driven by the gradient that a
population of weighted chains estimates. No step is corrected, so the result is checked afterwards against
independent simulations, and repeated with doubled ``effort`` if it fails.
"""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import linalg

from ...bayes.model import FitSettings
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import AccuracyError, LimitError
from ...core.progress import track_progress
from ..pairwise_protocol import PairwiseLikelihood
from .potts_target import SimulatedPairwiseTarget

MAX_PARAMETERS = 5100
MAX_CELLS = 2**23

_STEP_SIZE, _STEPS_PER_DRAW, _CHAINS_PER_ROW = 0.3, 5, 6
_MAX_LOG_WEIGHT_CHANGE, _MAX_SWEEPS_PER_STEP = 0.22, 12
_MAX_SINGLE_SWEEP_PARAMETERS = 20
# Half the interval, in conditional standard deviations, over which the prior's curvature is averaged.
_SECANT_WIDTH = 2.0
_VALIDATION_DRAWS, _TRIAL_DRAWS, _MAX_THINNING = 32, 64, 6
#: The shift is in posterior standard deviations; the others are fractions of the posterior variance.
_MAX_MEAN_SHIFT, _MAX_VARIANCE_INFLATION, _MAX_GRADIENT_NOISE = 0.1, 0.1, 0.3


class LangevinAccuracy(NamedTuple):
    """Measured errors, as root mean squares over the parameters, and the checks that failed."""

    mean_shift: float
    variance_inflation: float
    failures: list[str]


def validate_simulation_size(likelihood: PairwiseLikelihood, n_parameters: int, n_rows: float) -> None:
    """Raise `LimitError` if the model exceeds `MAX_PARAMETERS` or the data exceed `MAX_CELLS`."""
    if n_parameters > MAX_PARAMETERS:
        raise LimitError(
            f"A simulated likelihood may have {MAX_PARAMETERS:,} parameters (a complete graph on 100 columns), not "
            f"{n_parameters:,}. Give a sparser graph, share parameters in MRFModel, or fit an RBMModel."
        )
    if (cells := max(n_rows, 16) * likelihood.n_sites) > MAX_CELLS:
        raise LimitError(
            f"A simulated likelihood may have {MAX_CELLS:,} cells, not {cells:,.0f}. Fit part of the data."
        )


class GradientEstimator:
    """Estimates the likelihood's gradient in ``eta`` from free chains, and clamped chains for incomplete rows."""

    def __init__(
        self, target: SimulatedPairwiseTarget, sample_multiplier: int, eta: Array, rng: np.random.Generator
    ) -> None:
        likelihood, self.target, self.n_rows = target.likelihood, target, target.counts.sum()
        min_chain_count = 64 if likelihood.n_sites > 256 else 256
        self.free_chains = likelihood.create_population(
            sample_multiplier * max(int(_CHAINS_PER_ROW * self.n_rows), min_chain_count), rng
        )
        self.free_chains.anneal(eta)
        self.clamped_chains = None
        if len(target.incomplete_rows):
            rows = np.repeat(target.incomplete_rows, target.incomplete_counts.astype(int), axis=0)
            copies_per_row = sample_multiplier * max(_CHAINS_PER_ROW // 2, 64 // len(rows))
            self.clamped_chains = likelihood.create_population(copies_per_row * len(rows), rng)
            self.clamped_chains.clamp_rows(rows)
            self.clamped_chains.anneal(eta, reweight=False)
            self.clamped_chains.weights.flat = (
                np.arange(self.clamped_chains.weights.size) < copies_per_row * len(rows)
            ) / copies_per_row

    def estimate_gradient(self, eta: Array, sweeps: int = 1) -> Array:
        """Move the chains to ``eta``, and return their estimate there."""
        self.free_chains.anneal(eta, sweeps)
        gradient = self.target.complete_statistics - self.n_rows * self.free_chains.compute_statistics()
        if self.clamped_chains is not None:
            self.clamped_chains.anneal(eta, sweeps, reweight=False)
            gradient += self.clamped_chains.compute_statistics()
        return gradient

    def copy_with_rng(self, rng: np.random.Generator) -> GradientEstimator:
        """Return an independent copy that uses ``rng`` and shares `target`."""
        return copy.deepcopy(self, {id(self.target): self.target, id(self.free_chains.rng): rng})

    def sample_scores(self, position: Array, score_count: int, centre: Array | None = None) -> Array:
        """Return the log probability's gradient in ``position`` for ``score_count`` resampled free chains."""
        target, free_chains = self.target, self.free_chains
        selected_indices = free_chains.rng.choice(
            free_chains.weights.size, score_count, p=free_chains.weights.ravel()
        )
        rows = free_chains.rows[selected_indices]
        centre = free_chains.compute_statistics() if centre is None else centre
        prior_gradient = target.compute_prior_and_vjp(position, 0 * centre)[1]
        return np.array(
            [
                target.compute_prior_and_vjp(
                    position, target.likelihood.compute_features(row[None])[0] - centre
                )[1]
                - prior_gradient
                for row in rows
            ],
            dtype=np.float32,
        )


class LangevinChain:
    """One Langevin chain with unit friction.

    ``covariance_factor @ covariance_factor.T`` approximates the posterior covariance.
    """

    def __init__(
        self,
        estimator: GradientEstimator,
        position: Array,
        covariance_factor: Array,
        step_size: float,
        sweeps_per_step: int,
    ) -> None:
        self.estimator = estimator
        self.position = position
        self.covariance_factor = covariance_factor
        self.step_size = step_size
        self.rng, self.sweeps_per_step = estimator.free_chains.rng, sweeps_per_step
        self.velocity, self.whitened_gradient = self.rng.normal(size=len(position)), np.zeros(len(position))
        self.squared_velocity, self.is_clipped = np.zeros(len(position)), False

    def run_steps(self, step_count: int) -> Array:
        """Take BAOAB steps. Return the position at which `whitened_gradient` was last computed."""
        target, momentum_decay = self.estimator.target, math.exp(-self.step_size)
        self.squared_velocity, self.is_clipped = np.zeros(len(self.position)), False
        for _ in range(step_count):
            position = self.position
            gradient = target.compute_prior_and_vjp(
                position, self.estimator.estimate_gradient(target.compute_eta(position), self.sweeps_per_step)
            )[1]
            self.whitened_gradient = (gradient.astype(np.float32) @ self.covariance_factor).astype(np.float64)
            if (
                not (
                    norm_ratio := np.linalg.norm(self.whitened_gradient) / (4 * math.sqrt(len(position)) + 10)
                )
                <= 1
            ):
                self.whitened_gradient = np.nan_to_num(self.whitened_gradient / norm_ratio)
                self.is_clipped = True
            kicked_velocity = self.velocity + self.step_size * self.whitened_gradient
            self.velocity = momentum_decay * kicked_velocity + math.sqrt(
                1 - momentum_decay**2
            ) * self.rng.normal(size=len(position))
            self.position = position + self.step_size / 2 * (
                self.covariance_factor @ (kicked_velocity + self.velocity).astype(np.float32)
            )
            self.squared_velocity += kicked_velocity**2 / step_count
        return position


def sample_by_simulation(
    target: SimulatedPairwiseTarget, settings: FitSettings, *, effort: int = 1, refinements: int = 2
) -> xr.DataTree:
    """Fit, check, and double the effort until the check passes or ``refinements`` are spent."""
    effort, rng = validate_integer("effort", effort), settings.rng
    subsample_indices = np.sort(rng.permutation(len(target.rows))[: 2**17 // target.rows.shape[1] + 1])
    rows = target.rows[subsample_indices]
    counts = target.counts[subsample_indices] * target.counts.sum() / target.counts[subsample_indices].sum()
    position = target.find_mode(
        target.build_density(lambda eta: target.likelihood.compute_pseudolikelihood(eta, rows, counts)), 200
    )[1]
    for _ in range(validate_integer("refinements", refinements, 0) + 1):
        pilot_chain = _run_warmup(target, position, effort, rng)
        # A short run finds most failures at a fraction of the cost.
        for trial_settings in [replace(settings, draws=_TRIAL_DRAWS, chains=2)] * (
            settings.draws > 10 * _TRIAL_DRAWS
        ) + [settings]:
            idata, accuracy = _sample_and_validate(pilot_chain, trial_settings, effort)
            if accuracy.failures:
                break
        else:
            return idata
        effort, position = 2 * effort, pilot_chain.position
    raise AccuracyError(
        f"The simulated likelihood failed its check at effort {effort // 2}: {'; '.join(accuracy.failures)}. The model "
        f"may be near a phase transition. Try fit(effort={effort}), or a tighter prior.",
        idata,
    )


def _run_warmup(
    target: SimulatedPairwiseTarget, position: Array, sample_multiplier: int, rng: np.random.Generator
) -> LangevinChain:
    """Run three warm-up stages, and re-estimate the preconditioner from the chains after each."""
    estimator = GradientEstimator(target, sample_multiplier, target.compute_eta(position), rng)
    scores_per_step = math.ceil(np.clip(16 * target.dimension, 1000, 20_000) / 50)
    # Scores centred on the data's mean are larger far from the mode, which shortens the first steps.
    observed_statistics = (
        estimator.free_chains.compute_statistics()
        + estimator.estimate_gradient(estimator.free_chains.eta) / estimator.n_rows
    )
    scores = [estimator.sample_scores(position, 25 * scores_per_step, observed_statistics)]
    positions = [position]
    with track_progress("Tuning", 150) as advance:
        for stage in range(3):
            chain = _create_tuned_chain(
                estimator,
                positions,
                scores,
                _STEP_SIZE / sample_multiplier / (1 if stage else 2),
                sample_multiplier,
            )
            chain.run_steps(40 * sample_multiplier)
            scores, positions = [], []
            for _ in range(50):
                positions.append(chain.run_steps(2 * sample_multiplier))
                scores.append(
                    estimator.sample_scores(
                        positions[-1], scores_per_step if stage == 2 else scores_per_step // 2
                    )
                )
                advance()
    return _create_tuned_chain(
        estimator, positions, scores, _STEP_SIZE / sample_multiplier, sample_multiplier
    )


def _create_tuned_chain(
    estimator: GradientEstimator,
    positions: list[Array],
    scores: list[Array],
    step_size: float,
    sample_multiplier: int,
) -> LangevinChain:
    """Precondition by ``scores``, and use enough sweeps per step to limit the change in any chain's log weight.

    Large weight changes remove chains from rare modes at every step. A model with few parameters cannot
    isolate such a mode, so it uses one sweep.
    """
    stacked_scores = np.concatenate(scores)
    covariance_factor = _estimate_covariance_factor(estimator.target, positions, stacked_scores)
    log_weight_change = step_size * np.quantile(
        np.linalg.norm(stacked_scores[:: len(stacked_scores) // 2000 + 1] @ covariance_factor, axis=1), 0.99
    )
    sweeps = (
        1
        if len(covariance_factor) <= _MAX_SINGLE_SWEEP_PARAMETERS
        else int(
            np.clip(
                round(log_weight_change * sample_multiplier / _MAX_LOG_WEIGHT_CHANGE), 1, _MAX_SWEEPS_PER_STEP
            )
        )
    )
    return LangevinChain(estimator, positions[-1], covariance_factor, step_size, sweeps)


def _estimate_covariance_factor(
    target: SimulatedPairwiseTarget, positions: list[Array], scores: Array
) -> Array:
    precision = (scores.T @ scores).astype(np.float64) * (target.counts.sum() / len(scores))
    # The prior's curvature is taken across the posterior's width, which smooths a kink or a spike.
    conditional_stds = (precision.diagonal() + target.scales**-2) ** -0.5
    zero_cotangent = np.zeros(len(target.complete_statistics))
    mean_position = np.mean(positions, axis=0)
    for k, step in enumerate(_SECANT_WIDTH * conditional_stds):
        shift = np.where(np.arange(len(conditional_stds)) == k, step, 0.0)
        # A learned scale depends on its block's dispersion, which is absent at the mean position.
        centers = positions if target.is_scale[k] else [mean_position]
        left_gradient, right_gradient = (
            np.mean(
                [
                    target.compute_prior_and_vjp(center + sign * shift, zero_cotangent)[1][k]
                    for center in centers
                ]
            )
            for sign in (-1, 1)
        )
        precision[k, k] += max(
            (left_gradient - right_gradient) / (2 * step), target.scales[k] ** -2, 1e-5 * precision[k, k]
        )
    cholesky_factor = linalg.cholesky(precision, overwrite_a=True, check_finite=False)
    return np.ascontiguousarray(linalg.lapack.dtrtri(cholesky_factor, overwrite_c=True)[0], dtype=np.float32)


def _run_chains(
    chains: list[LangevinChain], draws: int, step_count: int, validation_indices: Array
) -> list[Array]:
    """Return each chain's positions, squared velocities, clipping flags, and gradients at the validation draws."""

    def run_chain(chain: LangevinChain) -> tuple[Array, Array, Array, Array]:
        positions, squared_velocities = np.empty((2, draws, len(chain.position)))
        is_clipped, gradients = np.zeros(draws, dtype=bool), []
        for draw in range(draws):
            positions[draw] = chain.run_steps(step_count)
            squared_velocities[draw], is_clipped[draw] = chain.squared_velocity, chain.is_clipped
            gradients += [chain.whitened_gradient] * (draw in validation_indices)
            advance()
        return positions, squared_velocities, is_clipped, np.array(gradients)

    with track_progress("Sampling", len(chains) * draws) as advance:
        return [
            np.array(outputs)
            for outputs in zip(*parallel.run_tasks(run_chain, zip(chains), local=True), strict=True)
        ]


def _compute_thinning(positions: Array) -> int:
    """Return the thinning factor at which the ESS is a quarter of the number of draws."""
    from arviz_stats.base import array_stats

    if positions.shape[1] < 200:
        return 1
    slowest_indices = np.argsort(np.diff(positions, axis=1).std(axis=(0, 1)) / positions.std(axis=(0, 1)))[
        :20
    ]
    min_ess = array_stats.ess(np.ascontiguousarray(np.moveaxis(positions[..., slowest_indices], -1, 0))).min()
    return min(math.ceil(positions[..., 0].size / 4 / min_ess), _MAX_THINNING)


def _sample_and_validate(
    pilot_chain: LangevinChain, settings: FitSettings, sample_multiplier: int
) -> tuple[xr.DataTree, LangevinAccuracy]:
    target, step_count = pilot_chain.estimator.target, _STEPS_PER_DRAW * sample_multiplier
    validation_indices = np.unique(
        np.linspace(settings.draws - 1, 0, math.ceil(_VALIDATION_DRAWS / settings.chains)).astype(int)
    )
    chains = [
        LangevinChain(
            pilot_chain.estimator.copy_with_rng(rng),
            pilot_chain.position,
            pilot_chain.covariance_factor,
            pilot_chain.step_size,
            pilot_chain.sweeps_per_step,
        )
        for rng in parallel.spawn_generators(settings.rng, settings.chains)
    ]
    _run_chains(chains, 30 if settings.tune is None else settings.tune, step_count, validation_indices[:0])
    positions, squared_velocities, is_clipped, gradients = _run_chains(
        chains, settings.draws, step_count, validation_indices
    )
    validation_positions = np.concatenate(positions[:, validation_indices])
    if (thinning := _compute_thinning(positions)) > 1:
        # The first run, thinned, supplies the first draws.
        first_run = [
            values[:, (settings.draws - 1) % thinning :: thinning]
            for values in (positions, squared_velocities, is_clipped)
        ]
        second_run = _run_chains(
            chains, settings.draws - first_run[0].shape[1], step_count * thinning, validation_indices[:0]
        )[:3]
        positions, squared_velocities, is_clipped = (
            np.hstack(parts) for parts in zip(first_run, second_run, strict=True)
        )
    tasks = [
        (pilot_chain, validation_positions, sample_multiplier, rng)
        for rng in parallel.spawn_generators(settings.rng, 2)
    ]
    errors = np.concatenate(gradients) - np.array(
        parallel.run_tasks(_estimate_independent_gradients, tasks, "Checking", local=True)
    )
    accuracy = _assess_accuracy(errors, squared_velocities, pilot_chain.covariance_factor)

    posterior, axes = target.build_dataset(positions), ("chain", "draw")
    statistics = {"diverging": (axes, is_clipped), "temperature": (axes, squared_velocities.mean(axis=2))}
    idata = xr.DataTree.from_dict(
        {
            "posterior": posterior,
            "sample_stats": xr.Dataset(statistics, {axis: posterior[axis] for axis in axes}),
        }
    )
    idata.attrs = {
        "method": "Langevin dynamics, simulated likelihood",
        "approximate": 1,
        "effort": sample_multiplier,
        "sweeps_per_step": pilot_chain.sweeps_per_step,
        "simulation_error": accuracy.mean_shift,
        "variance_inflation": accuracy.variance_inflation,
    }
    return idata, accuracy


def _estimate_independent_gradients(
    pilot_chain: LangevinChain, positions: Array, sample_multiplier: int, rng: np.random.Generator
) -> Array:
    """Estimate the whitened gradient at ``positions`` with new chains, annealed from the uniform distribution."""
    target, gradients = pilot_chain.estimator.target, []
    estimator = GradientEstimator(target, sample_multiplier, target.compute_eta(positions[0]), rng)
    for position in positions:
        eta = target.compute_eta(position)
        estimator.estimate_gradient(eta, 20 * sample_multiplier * pilot_chain.sweeps_per_step)
        eta_gradient = np.mean(
            [estimator.estimate_gradient(eta, sample_multiplier) for _ in range(10)], axis=0
        )
        gradients.append(
            target.compute_prior_and_vjp(position, eta_gradient)[1].astype(np.float32)
            @ pilot_chain.covariance_factor
        )
    return np.array(gradients)


def _assess_accuracy(errors: Array, squared_velocities: Array, covariance_factor: Array) -> LangevinAccuracy:
    """Test the gradient errors against two independent replicates, and the kinetic temperature against 1.

    A gradient error shifts the parameters by the covariance times that error. Products of the two replicates'
    errors cancel the replicates' own noise. A check fails only if it exceeds its limit by more than its
    sampling error.
    """
    first_errors, second_errors = (errors @ covariance_factor.T) / np.linalg.norm(covariance_factor, axis=1)
    margin, failures = math.sqrt(2 * math.log(len(covariance_factor))) + 1.5, []

    def exceeds_limit(values: Array, limit: float) -> bool:
        standard_error = values.std(axis=0, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else np.inf
        parameter_means = values.mean(axis=1)
        return bool(
            (np.abs(values.mean(axis=0)) - margin * standard_error > limit).any()
            or abs(parameter_means.mean()) - 2 * parameter_means.std() / math.sqrt(len(values)) > limit
        )

    flat_squares = squared_velocities.reshape(-1, squared_velocities.shape[2])
    variance_inflation = np.array(
        [batch.mean(axis=0) - 1 for batch in np.array_split(flat_squares, min(len(flat_squares), 40))]
    )
    for values, limit, failure in (
        (
            (first_errors + second_errors) / 2,
            _MAX_MEAN_SHIFT,
            f"the posterior mean shift exceeds {_MAX_MEAN_SHIFT} standard deviations",
        ),
        (
            first_errors * second_errors,
            _MAX_GRADIENT_NOISE,
            f"the gradient noise exceeds {_MAX_GRADIENT_NOISE} of the posterior variance",
        ),
        (
            variance_inflation,
            _MAX_VARIANCE_INFLATION,
            f"the relative variance error exceeds {_MAX_VARIANCE_INFLATION}",
        ),
    ):
        if exceeds_limit(values, limit):
            failures.append(failure)
    split_index = len(first_errors) // 2 or None
    squared_shift = float(
        (first_errors[:split_index].mean(axis=0) * second_errors[split_index:].mean(axis=0)).mean()
    )
    return LangevinAccuracy(math.sqrt(max(squared_shift, 0.0)), float(variance_inflation.mean()), failures)
