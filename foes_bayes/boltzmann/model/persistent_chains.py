"""Fit an RBM of any size from minibatches and persistent chains: the posterior mode, and Langevin draws.

Steps are preconditioned by the Kronecker product of the two layers' covariances, plus the prior's precision. That
is close to the Fisher information, so one step size suits every direction and every data set.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds

from ...bayes.preconditioning import maximize_log_density
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import InputError
from ...core.progress import track_progress
from ...data.patterns import Patterns
from ...mrf.distributions.spins import sum_log2cosh
from ..annealing_path import estimate_independent_fields
from ..distributions.layers import draw_spins
from ..exact import rbm
from ..mcmc.block_gibbs import draw_key
from ..mcmc.layer_sweeps import run_layer_sweeps
from .costs import estimate_likelihood_ns
from .penalty import Penalty, pack_parameters, unpack_parameters
from .weight_scale import WeightScaleEstimator

_MAX_EXACT_GRADIENT_NS = 5e5
_MIN_MAP_BUDGET_NS = 9e8
_MAX_MAP_BUDGET_NS = 4e10  # costs are estimated nanoseconds
_MAP_BATCH_SIZE, _MAP_STEP_SIZE, _MAP_EPOCHS, _PRECONDITIONER_INTERVAL = 256, 0.3, 50, 25
_STEPS_PER_JUMP = 3  # in the MAP search; a mode jump doubles the cost of a step
_SCALE_UPDATE_COUNT = 3  # with exact gradients; each update removes most of the error in the scale
_VARIANCE_DAMPING, _MAX_SQUARED_STEP_PER_UNIT = 0.05, 2e-3
# Under a weak prior, gradient noise in a large model's low-variance directions builds modes that the chains miss. So
# the damping per row grows with the parameter count, up to the variance of a spin at this count.
_FULL_DAMPING_SIZE = 4e5
_LANGEVIN_BATCH_SIZE, _LANGEVIN_SWEEPS = 1024, 2


def find_mode(
    spins: Array,
    patterns: Patterns,
    penalty: Penalty,
    rng: np.random.Generator,
    steps: int | None = None,
    restarts: int | None = None,
) -> tuple[Array, Penalty, bool]:
    """Return the posterior mode, the penalty with any learned scale, and whether the gradients were exact."""
    cost_ns = estimate_likelihood_ns("RBM", np.subtract(penalty.mean.shape, 1).tolist(), patterns.rows)
    if cost_ns > _MAX_EXACT_GRADIENT_NS:
        return *_maximize_by_stochastic_gradient(spins, penalty, rng, steps), False

    prepared_rows, steps = rbm.prepare_rows(patterns.rows, patterns.counts), steps or 400

    def maximize_posterior(penalty: Penalty, start: Array, step_count: int) -> tuple[float, Array]:
        def compute_density(position: Array) -> tuple[float, Array]:
            theta = position.reshape(start.shape)
            log_likelihood, *gradients = rbm.compute_prepared_log_likelihood(
                *map(np.ascontiguousarray, unpack_parameters(theta).values()), *prepared_rows
            )
            return log_likelihood[0] + penalty.compute_log_density(theta), (
                pack_parameters(*gradients) + penalty.compute_gradient(theta)
            ).ravel()

        scales, bound = np.minimum(penalty.scale, 1).ravel(), penalty.truncation_bound
        bounds = (
            None
            if bound is None
            else Bounds(*((limit - start).ravel() / scales for limit in (-bound, bound)))
        )
        log_density, position = maximize_log_density(
            compute_density, start.ravel(), scales, step_count, bounds=bounds
        )
        return log_density, position.reshape(start.shape)

    restarts = restarts or int(np.clip(1.5e5 / (cost_ns + 50 * penalty.scale.size), 1, 4))
    starts = [_draw_initial_theta(spins, penalty, rng) for _ in range(restarts)]
    if penalty.weight_scale_range is not None:
        # The first start alone learns the scale, so that the densities of all optima are comparable.
        estimator = WeightScaleEstimator(spins)
        for _ in range(_SCALE_UPDATE_COUNT):
            starts[0] = maximize_posterior(penalty, starts[0], -(-steps // (4 * _SCALE_UPDATE_COUNT)))[1]
            penalty = estimator.update_penalty(penalty, starts[0])
    optima = [maximize_posterior(penalty, start, steps) for start in starts]
    return max(optima, key=lambda optimum: optimum[0])[1], penalty, True


def _draw_initial_theta(spins: Array, penalty: Penalty, rng: np.random.Generator) -> Array:
    theta = penalty.mean + np.minimum(penalty.scale, 0.3 / math.sqrt(spins.shape[1])) * rng.normal(
        size=penalty.mean.shape
    )
    fields, max_shift = estimate_independent_fields(spins), 2 * penalty.scale[:-1, -1]
    theta[:-1, -1] += np.clip(fields - theta[:-1, -1], -max_shift, max_shift)
    theta[-1] = penalty.mean[-1] - np.tanh(fields) @ theta[:-1] * (
        np.arange(theta.shape[1]) < theta.shape[1] - 1
    )
    return (
        theta
        if penalty.truncation_bound is None
        else np.clip(theta, -penalty.truncation_bound, penalty.truncation_bound)
    )


def _maximize_by_stochastic_gradient(
    spins: Array, penalty: Penalty, rng: np.random.Generator, steps: int | None
) -> tuple[Array, Penalty]:
    chain = StochasticGradientChain(
        spins, penalty, _draw_initial_theta(spins, penalty, rng), _MAP_BATCH_SIZE, rng
    )
    cost_ns = _estimate_step_ns(_MAP_BATCH_SIZE, *np.subtract(chain.theta.shape, 1).tolist())
    target_step_count = max(_MAP_EPOCHS * len(spins) / _MAP_BATCH_SIZE, _MIN_MAP_BUDGET_NS / cost_ns)
    steps = steps or int(np.clip(min(target_step_count, _MAX_MAP_BUDGET_NS / cost_ns), 1000, 5000))
    estimator = WeightScaleEstimator(spins)
    # The scale is fixed while the weights grow from their start, and while the step size decays to zero.
    scale_update_steps = np.linspace(0.2 * steps, 0.7 * steps, 2 * _SCALE_UPDATE_COUNT).astype(int).tolist()
    with track_progress("Finding the mode", steps) as advance:
        for step in range(steps):
            if step in scale_update_steps:
                chain.penalty = (penalty := estimator.update_penalty(penalty, chain.theta)).to_float32()
            if step % _PRECONDITIONER_INTERVAL == 0 and (
                step < 8 * _PRECONDITIONER_INTERVAL or step % (4 * _PRECONDITIONER_INTERVAL) == 0
            ):
                chain.update_preconditioner()
            step_size = _MAP_STEP_SIZE * min((step + 1) / 20, 1, 1.25 * (1 - step / steps))
            chain.take_step(
                step_size, sweep_count=2, add_noise=False, propose_jumps=step % _STEPS_PER_JUMP == 0
            )
            advance()
    return chain.theta.astype(float), penalty


def plan_langevin_steps(n_rows: int, n_visible: int, n_hidden: int) -> tuple[int, float, float]:
    """Return the batch size, the step size, and the estimated nanoseconds of a step."""
    batch_size = _LANGEVIN_BATCH_SIZE if n_visible * n_hidden < 10**5 else _LANGEVIN_BATCH_SIZE // 2
    # Gradient noise inflates the variance by about step_size * n_rows / batch_size, so that is bounded.
    step_size = min(0.1, 0.1 * batch_size / n_rows)
    return batch_size, step_size, _estimate_step_ns(batch_size, n_visible, n_hidden)


def _estimate_step_ns(batch_size: int, n_visible: int, n_hidden: int) -> float:
    weight_count, unit_count = n_visible * n_hidden, n_visible + n_hidden
    return (
        1e5 + batch_size * (0.16 * weight_count + 12 * unit_count) + weight_count * (0.04 * unit_count + 15)
    )


def sample_langevin(
    spins: Array,
    penalty: Penalty,
    mode: Array,
    tune: int,
    thinning: int,
    draws: Array,
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> None:
    """Fill ``draws`` with one chain's draws, ``thinning`` steps apart, by stochastic-gradient Langevin dynamics."""
    batch_size, step_size, _ = plan_langevin_steps(len(spins), *np.subtract(mode.shape, 1).tolist())
    chain = StochasticGradientChain(spins, penalty, mode, batch_size, rng)
    chain.update_preconditioner()
    chain.add_jitter()
    for step in range(-tune, len(draws) * thinning):
        chain.take_step(step_size, _LANGEVIN_SWEEPS, add_noise=True)
        advance()
        if step >= 0 and (step + 1) % thinning == 0:
            draws[step // thinning] = chain.theta


class StochasticGradientChain:
    """Parameters updated by stochastic gradients, with the persistent chains that estimate those gradients.

    The model expectation comes from unclamped chains. The missing cells of each row form a clamped chain,
    which advances whenever the row is in a batch.
    """

    def __init__(
        self, spins: Array, penalty: Penalty, theta: Array, batch_size: int, rng: np.random.Generator
    ) -> None:
        if penalty.truncation_bound is not None:
            raise InputError(
                "A fit by persistent chains cannot enforce a truncated prior's bounds. Give the prior "
                "shape='normal', or use few enough hidden units for method='nuts'."
            )
        self.spins = spins
        self.penalty = penalty.to_float32()
        self.rng = rng
        self.theta = theta.astype(np.float32)
        self.completed_spins, self.pending_row_indices = spins, np.zeros(0, int)
        if not spins.all():
            self.completed_spins, fields = spins.copy(), estimate_independent_fields(spins)
            for row_block in np.array_split(self.completed_spins, spins.size // 2**20 + 1):
                row_block += (row_block == 0) * draw_spins(np.broadcast_to(fields, row_block.shape), rng)
        self.persistent_spins = self.completed_spins[rng.integers(len(spins), size=batch_size)].astype(
            np.float32
        )
        self.data_batch_size = min(batch_size, len(spins))
        # Rows of the data, then the chains, each with a trailing 1 that carries the biases.
        self.augmented_visible = np.ones((self.data_batch_size + batch_size, theta.shape[0]), np.float32)
        self.row_weights = np.repeat(
            [1 / self.data_batch_size, -1 / batch_size], [self.data_batch_size, batch_size]
        ).astype(np.float32)[:, None] * len(spins)
        sample_rows = self.completed_spins[rng.choice(len(spins), min(len(spins), 4096), replace=False)]
        self.sample_rows = np.pad(sample_rows.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
        self.visible_axes, self.visible_variances = _compute_principal_axes(self.sample_rows[:, :-1], 0.0)

    def update_preconditioner(self) -> None:
        """Fit the preconditioner to the current hidden means."""
        means = np.tanh(self.sample_rows @ self.theta[:, :-1])
        self.hidden_axes, hidden_variances = _compute_principal_axes(means, 1 - (means**2).mean(axis=0))
        prior_precision = pack_parameters(
            *(np.full(s.shape, s.min() ** -2.0) for s in unpack_parameters(self.penalty.scale).values()),
            corner=np.inf,
        )
        damping = np.maximum(
            prior_precision, len(self.spins) * min(self.theta.size / _FULL_DAMPING_SIZE, 1.0)
        )
        self.variances = (
            1 / (len(self.spins) * np.outer(self.visible_variances, hidden_variances) + damping)
        ).astype(np.float32)
        self.standard_deviations = np.sqrt(self.variances)

    def add_jitter(self) -> None:
        """Perturb ``theta`` by about one posterior standard deviation, and equilibrate the persistent chains."""
        self._update_theta(self._draw_noise())
        self._run_sweeps(self.persistent_spins, self.spins[:0], 50)

    def take_step(
        self, step_size: float, sweep_count: int, add_noise: bool, propose_jumps: bool = True
    ) -> None:
        """Take one gradient ascent step on the log posterior. With ``add_noise``, this is a Langevin step."""
        parallel.check_cancelled()
        if len(self.pending_row_indices) < self.data_batch_size:
            self.pending_row_indices = self.rng.permutation(len(self.spins))
        batch_indices = self.pending_row_indices[: self.data_batch_size]
        self.pending_row_indices = self.pending_row_indices[self.data_batch_size :]
        rows = self.completed_spins[batch_indices].astype(np.float32)
        if self.completed_spins is not self.spins:
            self._run_sweeps(rows, self.spins[batch_indices], sweep_count)
            self.completed_spins[batch_indices] = rows
        states = self._run_sweeps(self.persistent_spins, self.spins[:0], sweep_count)
        if propose_jumps:
            self._propose_mode_jumps(states)
        (
            self.augmented_visible[: self.data_batch_size, :-1],
            self.augmented_visible[self.data_batch_size :, :-1],
        ) = rows, self.persistent_spins
        hidden_means = np.tanh(self.augmented_visible @ self.theta)
        hidden_means[:, -1] = 1
        hidden_means *= self.row_weights
        gradient = self.augmented_visible.T @ hidden_means + self.penalty.compute_gradient(self.theta)
        rotated_gradient = self.visible_axes.T @ gradient @ self.hidden_axes
        natural_gradient = rotated_gradient * self.variances
        # The step is clipped: if theta changes faster than the persistent chains mix, it diverges.
        squared_step_norm = (
            float(np.vdot(natural_gradient, rotated_gradient)) * step_size**2 / len(self.spins)
        )
        change = natural_gradient * (
            step_size
            * min(
                1.0,
                math.sqrt(
                    _MAX_SQUARED_STEP_PER_UNIT * sum(natural_gradient.shape) / (squared_step_norm + 1e-30)
                ),
            )
        )
        self._update_theta(change + math.sqrt(2 * step_size) * self._draw_noise() if add_noise else change)

    def _draw_noise(self) -> Array:
        return self.standard_deviations * self.rng.standard_normal(self.theta.shape, np.float32)

    def _update_theta(self, change: Array) -> None:
        self.theta += self.visible_axes @ change @ self.hidden_axes.T
        self.theta[-1, -1] = 0

    def _run_sweeps(self, visible_spins: Array, clamped_rows: Array, sweep_count: int) -> Array:
        visible_bias, hidden_bias, weights = unpack_parameters(self.theta).values()
        hidden_spins = np.empty((len(visible_spins), len(hidden_bias)), np.float32)
        no_samples = np.empty((len(visible_spins), 1, 0), np.int8)
        run_layer_sweeps(
            draw_key(self.rng),
            visible_bias.astype(float),
            hidden_bias.astype(float),
            weights.copy(),
            np.empty((0, 0), np.float32),
            clamped_rows,
            visible_spins,
            hidden_spins,
            sweep_count,
            no_samples,
        )
        return hidden_spins

    def _propose_mode_jumps(self, hidden_spins: Array) -> None:
        """Propose to half the chains a Metropolis move between modes that Gibbs sweeps rarely leave.

        With the visible layer summed out, it flips one hidden unit, all of them, or those on which two chains of
        the other half differ.
        """
        chain_order, group_size = self.rng.permutation(len(hidden_spins)), len(hidden_spins) // 6
        proposal_indices, reference_indices = chain_order[: 3 * group_size], chain_order[3 * group_size :]
        flips = np.ones((len(proposal_indices), hidden_spins.shape[1]), np.float32)
        flips[np.arange(group_size), self.rng.integers(hidden_spins.shape[1], size=group_size)] = -1
        flips[group_size : 2 * group_size] = -1
        flips[2 * group_size :] = (
            hidden_spins[reference_indices[:group_size]]
            * hidden_spins[reference_indices[group_size : 2 * group_size]]
        )
        stacked_hidden = np.vstack([hidden_spins[proposal_indices], hidden_spins[proposal_indices] * flips])
        fields = stacked_hidden @ self.theta[:, :-1].T + self.theta[:, -1]
        current_log_weights, proposed_log_weights = (
            sum_log2cosh(fields[:, :-1].astype(float)) + fields[:, -1]
        ).reshape(2, -1)
        accepted_indices = np.flatnonzero(
            current_log_weights - proposed_log_weights < self.rng.exponential(size=len(proposal_indices))
        )
        self.persistent_spins[proposal_indices[accepted_indices]] = draw_spins(
            fields[len(proposal_indices) + accepted_indices, :-1], self.rng
        )


def _compute_principal_axes(units: Array, extra_variance: Array | float) -> tuple[Array, Array]:
    """Return the map that centres and decorrelates a layer with its trailing 1, and the variances that result."""
    mean, unit_count = units.mean(axis=0), units.shape[1]
    covariance = (units - mean).T @ (units - mean) / len(units) + np.eye(
        unit_count, dtype=np.float32
    ) * extra_variance
    variances, axes = np.linalg.eigh(covariance)
    matrix = np.eye(unit_count + 1, dtype=np.float32)
    matrix[:-1, :-1], matrix[-1, :-1] = axes, -mean @ axes
    return matrix, np.append(variances + _VARIANCE_DAMPING, 1)
