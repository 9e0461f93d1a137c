"""Two samplers of an RBM's posterior, as PyMC step methods. They show what NUTS improves on (Section 4.2)."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.pytensorf import join_nonshared_inputs
from pymc.step_methods.compound import BlockedStep
from scipy import special

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, LimitError
from ..exact import rbm as kernels
from ..exact.solver import estimate_enumeration_ns

_BLOCK_NAMES = ("visible_bias", "hidden_bias", "weights")
_TARGET_ACCEPTANCE = 0.234
_MAX_LOG_Z_NS = 1e8  # for one normaliser
_MAX_WEIGHT_COUNT = 2000


class RandomWalk(BlockedStep):
    """Adaptive random-walk Metropolis-Hastings on all of an RBM's parameters, with the hidden units summed out.

    Use it as ``pm.sample(step=fb.RandomWalk(model), model=model.pymc_model)``. Tuning learns the proposal's
    covariance and scale, and both are then fixed.

    Parameters
    ----------
    rbm_model
        An `RBMModel` small enough for the exact likelihood.
    steps
        Proposals per draw.
    """

    name = "random_walk"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accept": (float, []), "scaling": (float, [])}

    def __new__(cls, *arguments: Any, **options: Any) -> RandomWalk:
        """Skip the base class's search for variables, since this step always takes them all."""
        step = object.__new__(cls)
        step.stats_dtypes = [{name: dtype for name, (dtype, _) in cls.stats_dtypes_shapes.items()}]
        return step

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(self, rbm_model: Any, steps: int = 1) -> None:
        if tuple(block.name for block in getattr(rbm_model, "blocks", ())) != _BLOCK_NAMES:
            raise InputError(f"Expected an RBMModel, not {type(rbm_model).__name__}.")
        n_visible, n_hidden = rbm_model.blocks[2].shape
        if (
            estimate_enumeration_ns(n_visible, n_hidden) > _MAX_LOG_Z_NS
            or n_visible * n_hidden > _MAX_WEIGHT_COUNT
        ):
            raise LimitError(
                f"A random walk cannot explore a {n_visible} x {n_hidden} RBM: it needs at most {_MAX_WEIGHT_COUNT:,} "
                "weights and about 20 units in the smaller layer. Use model.fit()."
            )
        model, self.steps = rbm_model.pymc_model, validate_integer("steps", steps)
        self.vars, self.rows, self.counts = model.value_vars, rbm_model.patterns, rbm_model.counts
        outputs = [
            model.logp(model.free_RVs),
            *model.replace_rvs_by_values([model[name] for name in _BLOCK_NAMES]),
        ]
        outputs, position = join_nonshared_inputs(model.initial_point(0), outputs, self.vars)
        self._evaluate_prior_and_blocks = pm.compile([position], outputs, trust_input=True)
        self.setup_chain(np.random.default_rng(), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the adaptation state, since all chains share one instance."""
        super().setup_chain(rng, tune, draws)
        self.tune, self.scaling = tune > 0, 0.1
        self._cholesky_factor: Array | None = None
        self._history: list[Array] = []
        self._window_length, self._remaining_tuning_steps = 100, tune * self.steps

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, float]]]:
        """Make one draw."""
        position, layout = DictToArrayBijection.map(
            {log_density.name: point[log_density.name] for log_density in self.vars}
        )
        current_outputs, acceptance_sum = self._evaluate_prior_and_blocks(position), 0.0
        log_density = None
        for _ in range(self.steps):
            if self._update_latent_units(*current_outputs[1:]) or log_density is None:
                log_density = current_outputs[0] + self._compute_log_likelihood(*current_outputs[1:])
            noise = self.rng.standard_normal(len(position)) * self.scaling / np.sqrt(len(position))
            proposal = position + (noise if self._cholesky_factor is None else self._cholesky_factor @ noise)
            proposed_outputs = self._evaluate_prior_and_blocks(proposal)
            proposed_log_density = proposed_outputs[0] + self._compute_log_likelihood(*proposed_outputs[1:])
            acceptance_probability = (
                np.exp(min(0.0, proposed_log_density - log_density))
                if np.isfinite(proposed_log_density)
                else 0.0
            )
            if self.rng.random() < acceptance_probability:
                position, current_outputs, log_density = proposal, proposed_outputs, proposed_log_density
            acceptance_sum += acceptance_probability
            if self.tune:
                self._adapt_proposal(position, acceptance_probability)
        point = DictToArrayBijection.rmap(RaveledVars(position, layout), start_point=point)
        return point, [{"accept": acceptance_sum / self.steps, "scaling": self.scaling}]

    def _update_latent_units(self, visible_bias: Array, hidden_bias: Array, weights: Array) -> bool:
        """Update any latent variables, and return whether the likelihood has changed."""
        return False

    def _compute_log_likelihood(self, visible_bias: Array, hidden_bias: Array, weights: Array) -> float:
        return kernels.compute_log_likelihood(visible_bias, hidden_bias, weights, self.rows, self.counts)[0][
            0
        ]

    def _adapt_proposal(self, position: Array, acceptance_probability: float) -> None:
        """Update the scale after every proposal, and the covariance after windows of growing length."""
        self._history.append(position)
        self._remaining_tuning_steps -= 1
        self.scaling *= np.exp(
            (acceptance_probability - _TARGET_ACCEPTANCE) / (len(self._history) + 3) ** 0.6
        )
        if (
            len(self._history) >= self._window_length
            and self._remaining_tuning_steps > self._window_length / 4
        ):
            covariance, parameter_count = np.cov(self._history, rowvar=False), len(position)
            # A walk needs about size^2 steps to estimate a full covariance, so shrink it to its diagonal.
            covariance_weight = len(self._history) / (len(self._history) + parameter_count**2)
            covariance = covariance_weight * covariance + np.diag(
                (1 - covariance_weight) * covariance.diagonal() + 1e-12
            )
            self._cholesky_factor, self.scaling = np.linalg.cholesky(covariance), 2.0
            self._history, self._window_length = [], int(1.5 * self._window_length)


class LatentGibbs(RandomWalk):
    """Gibbs sampling that alternates between every row's hidden units and the parameters.

    Given the hidden units, the parameters take one adaptive random-walk step under the joint likelihood, as
    in Kaplan, Nordman and Vardeman (2019). Missing cells are drawn along with the hidden units. The arguments
    are those of `RandomWalk`.
    """

    name = "latent_gibbs"

    def _update_latent_units(self, visible_bias: Array, hidden_bias: Array, weights: Array) -> bool:
        complete_mask, counts = self.rows.all(axis=1), self.counts.astype(np.int64)
        # Equal rows enter the joint likelihood only through their sums of hidden spins.
        rows, repeats = self.rows[complete_mask], counts[complete_mask, None]
        hidden_sums = (
            2 * self.rng.binomial(repeats, special.expit(2 * (hidden_bias + rows @ weights))) - repeats
        )
        visible_sum = self.counts[complete_mask] @ rows
        if not complete_mask.all():
            incomplete_rows = np.repeat(self.rows[~complete_mask], counts[~complete_mask], axis=0)
            completions = kernels.draw_completions(
                self.rng, visible_bias, hidden_bias, weights, incomplete_rows
            )
            completed_visible, completed_hidden = np.split(completions, [len(visible_bias)], axis=1)
            rows = np.vstack([rows, completed_visible])
            hidden_sums = np.vstack([hidden_sums, completed_hidden])
            visible_sum += completed_visible.sum(axis=0)
        self._sufficient_statistics = visible_sum, hidden_sums.sum(axis=0), rows.T @ hidden_sums
        return True

    def _compute_log_likelihood(self, visible_bias: Array, hidden_bias: Array, weights: Array) -> float:
        missing_row = np.zeros((1, len(visible_bias)), dtype=np.int8)
        log_z = kernels.condition_rows(visible_bias, hidden_bias, weights, missing_row, False)[0][0]
        blocks = visible_bias, hidden_bias, weights
        return (
            sum(np.vdot(*pair) for pair in zip(blocks, self._sufficient_statistics, strict=True))
            - self.counts.sum() * log_z
        )
