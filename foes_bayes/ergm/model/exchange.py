"""The exchange algorithm as a PyMC step method, for cross-checks of a network model's posterior."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from ...algorithms.adaptive_log_z.adaptive_estimator import RELAXED_TARGET_ERROR, AdaptiveLikelihoodEstimator
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ..likelihood.normaliser import build_graph_likelihood
from ..mcmc.chain import GraphChain
from .ergm import ERGMModel
from .parameters import create_model_parameters

_AUXILIARY_THINNING_INTERVALS = 16  # about eight autocorrelation times
_TARGET_ACCEPTANCE_RATE = 0.25


class Exchange(BlockedStep):
    """Update a network model's coefficients by the exchange algorithm. The PyMC model holds only their prior.

    Each step simulates one auxiliary network, whose statistics cancel log Z from the acceptance ratio. A chain
    that always started at the data would miss any distant phase. So a pilot simulation first finds the phases,
    and each auxiliary chain starts in one drawn by its mass. With a single phase, the pilot sets only the starting
    point, the proposal's shape and the default ``sweeps``.

    Parameters
    ----------
    vars
        A list of one variable: the vector of coefficients, with an unbounded prior.
    network_model
        An `ERGMModel`, which gives the formula and the data. The pilot simulation uses its prior.
    sweeps
        The length of each auxiliary chain. By default, about eight of its autocorrelation times.
    model
        The PyMC model; by default the current one.

    Examples
    --------
    >>> with pm.Model():
    ...     theta = pm.Normal("theta", 0, 10, shape=2)
    ...     idata = pm.sample(5000, step=fb.Exchange([theta], fb.ERGMModel("edges + triangle", graph)))
    """

    name = "exchange"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accepted": (bool, []), "scaling": (float, [])}

    def __init__(
        self,
        vars: Sequence[Any],
        network_model: ERGMModel,
        *,
        sweeps: int | None = None,
        model: Any = None,
        blocked: bool = True,
        rng: Any = None,
    ) -> None:
        if not isinstance(network_model, ERGMModel):
            raise InputError(f"Exchange needs an ERGMModel, not {type(network_model).__name__}.")
        model, self.design = pm.modelcontext(model), network_model.design
        variables = vars if isinstance(vars, Sequence) else [vars]
        parameter_count = len(self.design.parameter_names)
        if len(variables) != 1 or variables[0] not in model.free_RVs or model.rvs_to_transforms[variables[0]]:
            raise InputError("Exchange updates one free variable, whose prior must be unbounded.")
        self.vars = [model.rvs_to_values[variables[0]]]
        if model.initial_point(0)[self.vars[0].name].shape != (parameter_count,):
            raise InputError(
                f"{variables[0].name} must be a vector of the model's {parameter_count} coefficients."
            )
        if any(hasattr(rv.owner.op, "source") for rv in model.observed_RVs):
            raise InputError(
                "The PyMC model has the network's likelihood already. Exchange needs the prior alone."
            )
        self.log_prior = model.compile_logp()

        parameters = create_model_parameters(network_model, network_model.theta)
        likelihood = build_graph_likelihood(self.design, enumerate_small=False)
        pilot_estimator = AdaptiveLikelihoodEstimator(
            likelihood, parameters, np.random.default_rng(0), RELAXED_TARGET_ERROR
        )
        pilot_estimator.fit_likelihood()
        self.initial_thetas = parameters.compute_theta(pilot_estimator.sample_posterior(500, 1).positions[0])
        self.cholesky_factor = np.linalg.cholesky(np.atleast_2d(np.cov(self.initial_thetas.T)))
        self.normaliser, self.lower = likelihood.terms[0][1], likelihood.lower_bounds
        phases = self.normaliser.phases
        mean_coefficients = self.design.compute_natural_coefficients(self.initial_thetas.mean(axis=0))
        self.chains: list[Any] = [
            self.normaliser.simulator.create_chain(
                mean_coefficients, phase.initial_state, pilot_estimator.rng
            )
            for phase in phases
        ]
        thinning = max((phase.thinning for phase in phases), default=2)
        self.chains[:1] = [
            self.normaliser.simulator.create_chain(
                mean_coefficients, self.design.network.ties, pilot_estimator.rng
            )
        ]
        self.sweeps = (
            _AUXILIARY_THINNING_INTERVALS * thinning if sweeps is None else validate_integer("sweeps", sweeps)
        )
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the per-chain state, since one instance serves several chains."""
        super().setup_chain(rng, tune, draws)
        self.tune, self.iteration, self.scaling = tune > 0, 0, 2 / math.sqrt(len(self.cholesky_factor))
        self.imputation_chain = GraphChain(
            self.design, self.chains[0].coefficients, self.rng, conditional=True
        )

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        """Propose coefficients, and accept them by the exchange ratio (Murray, Ghahramani and MacKay, 2006)."""
        name = self.vars[0].name
        if self.iteration == 0:  # the prior's centre can be so degenerate that one step from it takes minutes
            point = point | {name: self.rng.choice(self.initial_thetas)}
        self.iteration += 1
        proposal = point | {
            name: point[name]
            + self.scaling * self.cholesky_factor @ self.rng.standard_normal(len(self.cholesky_factor))
        }
        log_ratio, current_coefficients = -math.inf, self.design.compute_natural_coefficients(point[name])
        observed = self.design.observed_statistics
        if len(self.design.space.unobserved):
            self.imputation_chain.coefficients = current_coefficients
            observed = self.imputation_chain.sample_statistics(1, 2)[0]
        if (proposal[name] >= self.lower).all():
            proposed_coefficients = self.design.compute_natural_coefficients(proposal[name])
            log_ratio = self.log_prior(proposal) - self.log_prior(point)
            log_ratio += (proposed_coefficients - current_coefficients) @ (
                observed - self._simulate_auxiliary_statistics(proposal[name], proposed_coefficients)
            )
        is_accepted = bool(log_ratio > -self.rng.exponential())
        if self.tune:
            self.scaling *= math.exp((is_accepted - _TARGET_ACCEPTANCE_RATE) / (self.iteration + 10) ** 0.6)
        return proposal if is_accepted else point, [{"accepted": is_accepted, "scaling": self.scaling}]

    def _simulate_auxiliary_statistics(self, theta: Array, coefficients: Array) -> Array:
        """Return the statistics of a network simulated at the proposal."""
        phase_index = 0
        if self.normaliser.phases:
            phase_probabilities = self.normaliser.evaluate(theta[None]).phase_probabilities[:, 0]
            if (
                not phase_probabilities.any()
            ):  # the mass is on graphs too dense to simulate, which differ little from their mean
                return self.normaliser.find_tightest_bound(coefficients).statistics
            phase_index = self.rng.choice(
                len(phase_probabilities), p=phase_probabilities / phase_probabilities.sum()
            )
        chain = self.chains[phase_index].copy(self.rng)
        chain.coefficients = coefficients
        statistics = chain.sample_statistics(1, self.sweeps)
        return statistics[0] if len(statistics) else self.design.compute_statistics(chain.ties)
