"""Sample a population of networks whose coefficients are partially pooled.

NUTS runs on the population's parameters alone, with each network's coefficients integrated out of a Gaussian
surrogate of its likelihood, which avoids funnel geometry and phase boundaries. Its draws are the proposals of
a
pseudo-marginal Metropolis-Hastings chain on the true likelihoods. The surrogates affect only the efficiency.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from ..._backend.kernel_ops import apply_differentiable_kernel
from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.adaptive_estimator import MAX_ERROR
from ...algorithms.adaptive_log_z.importance_sampling import ImportanceSample, run_independence_chain
from ...algorithms.adaptive_log_z.simulation import OverBudgetError
from ...bayes.model import FitSettings
from ...bayes.nuts import NutsSampler
from ...bayes.precision import use_float64
from ...bayes.results import create_draws_dataset
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import AccuracyError
from ..likelihood.network_likelihood import MarginalLikelihoodEstimate, NetworkLikelihood
from .hierarchical_kernel import compute_log_marginal

_TEMPERING_EXPONENT = 0.9  # tempers the surrogates, so that the proposals have heavier tails than the target
_PILOT_DRAWS, _PILOT_TUNE, _DEFAULT_TUNE = 1000, 200, 300
_MAX_ADAPTATION_ROUNDS, _MAX_THINNING = 12, 40
_TARGET_EFFICIENCY, _MIN_EFFICIENCY = 0.5, 0.02
_BURN_IN_DRAWS = 20


class _Proposals(NamedTuple):
    """Draws from NUTS: the variables, and what they imply for the networks."""

    variables: dict[str, Array]
    means: Array
    cholesky_factors: Array
    surrogate_log_likelihood: Array
    divergence_rate: float


class HierarchicalSampler:
    """The posterior sampler of a hierarchical network model.

    ``build_population()`` adds the population's variables to the current PyMC model, and returns the
    networks' mean
    coefficients and the (terms, varying terms) Cholesky factor of their covariance.
    """

    def __init__(
        self,
        build_population: Callable[[], tuple[Any, Any]],
        coords: dict[str, Any],
        network_likelihoods: list[NetworkLikelihood],
        rng: np.random.Generator,
    ) -> None:
        self.network_likelihoods, self.rng, self.network_names = network_likelihoods, rng, coords["network"]
        with use_float64(), pm.Model(coords=coords, model=None) as self.model:
            means, cholesky_factor = build_population()
            term_count = len(coords["term"])
            padded_factor = pt.concatenate(
                [cholesky_factor, pt.zeros((term_count, term_count - cholesky_factor.type.shape[1]))], axis=1
            )
            surrogate_parameters = [
                pm.Data("_slopes", np.zeros((len(network_likelihoods), term_count))),
                pm.Data("_precisions", np.zeros((len(network_likelihoods), term_count, term_count))),
            ]
            surrogate_log_likelihood = _TEMPERING_EXPONENT * apply_differentiable_kernel(
                compute_log_marginal, [means, padded_factor], surrogate_parameters
            )
            pm.Potential("_stand_in", surrogate_log_likelihood)
            for name, value in (
                ("_means", means),
                ("_root", cholesky_factor),
                ("_log_stand_in", surrogate_log_likelihood),
            ):
                pm.Deterministic(name, value)
        self.nuts = NutsSampler(self.model)
        self.initial_position = self.nuts.compute_position()
        self.importance_sample_count = 4 * math.ceil(len(network_likelihoods) / 30)

    def sample(self, settings: FitSettings, accuracy: float) -> xr.DataTree:
        """Estimate the networks' likelihoods over the posterior's region, and return the posterior."""
        pilot_proposals = self._draw_proposals(_PILOT_DRAWS // 3, 1, _PILOT_TUNE)
        covariance = (pilot_proposals.cholesky_factors @ pilot_proposals.cholesky_factors.mT).mean(axis=0)
        initial_moments = [
            (means.mean(axis=0), 2 * covariance + 4 * np.atleast_2d(np.cov(means.T)))
            for means in pilot_proposals.means.swapaxes(0, 1)
        ]
        self._update_networks(
            NetworkLikelihood.fit_likelihood, initial_moments, "Learning each network's likelihood"
        )
        efficiency = self._adapt_surrogates(accuracy)
        thinning = min(math.ceil(1.4 / efficiency), _MAX_THINNING)
        proposals = self._draw_proposals(
            (settings.draws + _BURN_IN_DRAWS) * thinning,
            settings.chains,
            _DEFAULT_TUNE if settings.tune is None else settings.tune,
        )
        integrals, retained_indices, acceptance = self._run_covered_chains(
            proposals, settings.chains, thinning
        )
        thetas = np.stack([integral.thetas[retained_indices] for integral in integrals], axis=2)
        error, _ = self._estimate_error(proposals, integrals, retained_indices.ravel())
        variables = {name: values[retained_indices] for name, values in proposals.variables.items()}
        return self._build_result(
            variables | {"network_theta": thetas}, acceptance, proposals.divergence_rate, error
        )

    def _adapt_surrogates(self, accuracy: float) -> float:
        """Alternate between fitting the surrogates and simulating, and return the proposals' efficiency."""
        max_efficiency, has_searched_phases = 0.0, False
        for round_index in range(_MAX_ADAPTATION_ROUNDS):
            pilot_proposals = self._draw_proposals(_PILOT_DRAWS, 1, _PILOT_TUNE)
            integrals = self._integrate_networks(
                pilot_proposals, range(len(self.network_likelihoods)), self._draw_seeds()
            )
            log_weights = (
                sum(integral.log_likelihood for integral in integrals)
                - pilot_proposals.surrogate_log_likelihood
            )
            weights = special.softmax(np.maximum(log_weights, -1e300))
            efficiency = np.isfinite(log_weights).any() / np.square(weights).sum() / _PILOT_DRAWS
            is_stalled, max_efficiency = efficiency < 1.15 * max_efficiency, max(max_efficiency, efficiency)
            if efficiency > _TARGET_EFFICIENCY or (is_stalled and efficiency > _MIN_EFFICIENCY):
                selected_indices = self.rng.choice(_PILOT_DRAWS, _PILOT_DRAWS, p=weights)
                network_thetas = [(integral.thetas[selected_indices],) for integral in integrals]
                if not has_searched_phases:
                    self._update_networks(
                        NetworkLikelihood.refine_at_draws, network_thetas, "Checking each network"
                    )
                is_unchanged = has_searched_phases or not any(
                    network_likelihood.has_changed for network_likelihood in self.network_likelihoods
                )
                has_searched_phases = True
                error, reducible_error = self._estimate_error(pilot_proposals, integrals, selected_indices)
                cause = f"the error in log Z may move a mean by {error:.2g} posterior sd"
                if reducible_error > accuracy:
                    self._update_networks(
                        NetworkLikelihood.reduce_error,
                        [(*arguments, 0.9 * accuracy / reducible_error) for arguments in network_thetas],
                        "Simulating",
                    )
                elif error > max(MAX_ERROR, accuracy):
                    break
                elif is_unchanged:
                    return float(efficiency)
            else:
                cause = (
                    "the networks' likelihoods are too far from Normal, as at the edge of a degenerate region"
                )
                if round_index:  # the surrogates may be accurate while the simulations cover the wrong region
                    uncovered_thetas = [
                        (network_index, integral.thetas[integral.ess < MIN_ESS])
                        for network_index, integral in enumerate(integrals)
                    ]
                    self._extend_coverage(uncovered_thetas, _PILOT_DRAWS / 20)
            moments = [
                network_likelihood.site.compute_moments(
                    pilot_proposals.means[:, network_index], pilot_proposals.cholesky_factors
                )
                for network_index, network_likelihood in enumerate(self.network_likelihoods)
            ]
            self._update_networks(
                NetworkLikelihood.match_moments,
                [(*moment_pair, 1 / (1 + round_index / 3)) for moment_pair in moments],
                local=True,
            )
        likelihood = self.network_likelihoods[0].likelihood
        raise AccuracyError(
            f"The posterior could not be computed accurately: {cause}. "
            f"{likelihood.names[likelihood.simulator.least_stable_index]!r} is the least stable term. "
            "Use a stabler form of it, or a tighter prior on it.",
            partial={
                name: values for name, values in pilot_proposals.variables.items() if not name.startswith("_")
            },
        )

    def _run_covered_chains(
        self, proposals: _Proposals, chains: int, thinning: int
    ) -> tuple[list[MarginalLikelihoodEstimate], Array, Array]:
        """Run Metropolis-Hastings on the proposals, repeating it while any draw has too low an ESS."""
        seeds, pending_indices = self._draw_seeds(), list(range(len(self.network_likelihoods)))
        proposals_per_chain, seed = len(proposals.means) // chains, int(self.rng.integers(2**62))
        integrals: dict[int, MarginalLikelihoodEstimate] = {}
        for _ in range(2 * _MAX_ADAPTATION_ROUNDS):
            integrals |= zip(
                pending_indices, self._integrate_networks(proposals, pending_indices, seeds), strict=True
            )
            log_target = sum(integral.log_likelihood for integral in integrals.values())
            retained_indices = np.empty((chains, proposals_per_chain // thinning), dtype=np.int64)
            acceptance = np.empty((chains, proposals_per_chain // thinning))
            for chain, rng in enumerate(parallel.spawn_generators(seed, chains)):
                order = chain * proposals_per_chain + rng.permutation(
                    proposals_per_chain
                )  # shuffled NUTS draws are approximately independent
                states, acceptance[chain] = run_independence_chain(
                    ImportanceSample(
                        order, np.asarray(log_target)[order], None, proposals.surrogate_log_likelihood[order]
                    ),
                    thinning,
                    rng,
                )
                retained_indices[chain] = order[states]
            retained_indices = retained_indices[:, _BURN_IN_DRAWS:]
            uncovered_integrals = {
                network_index: integral
                for network_index, integral in integrals.items()
                if integral.ess[retained_indices].min() < MIN_ESS
            }
            if not (pending_indices := list(uncovered_integrals)):
                return list(integrals.values()), retained_indices, acceptance[:, _BURN_IN_DRAWS:]
            self._extend_coverage(
                [
                    (network_index, integral.thetas[integral.ess < 2 * MIN_ESS])
                    for network_index, integral in uncovered_integrals.items()
                ],
                0,
            )
        raise AccuracyError(
            f"Draws for the network {self.network_names[pending_indices[0]]!r} kept leaving the simulated region."
        )

    def _draw_proposals(self, draws: int, chains: int, tune: int) -> _Proposals:
        for name, values in zip(
            ("_slopes", "_precisions"),
            zip(*(network_likelihood.site for network_likelihood in self.network_likelihoods), strict=True),
            strict=True,
        ):
            self.model[name].set_value(np.array(values))
        positions, statistics = self.nuts.sample_positions(
            [self.initial_position] * chains, draws, tune, self.rng, target_accept=0.9
        )
        self.initial_position = np.median(positions, axis=(0, 1))
        variables = self.nuts.compute_variables(positions.reshape(chains * draws, -1))
        derived_values = [variables.pop(name) for name in ("_means", "_root", "_log_stand_in")]
        return _Proposals(
            variables,
            derived_values[0],
            derived_values[1],
            derived_values[2],
            float(statistics["diverging"].mean()),
        )

    def _draw_seeds(self) -> list[int]:
        return self.rng.integers(2**62, size=len(self.network_likelihoods)).tolist()

    def _integrate_networks(
        self, proposals: _Proposals, network_indices: Sequence[int], seeds: list[int]
    ) -> list[MarginalLikelihoodEstimate]:
        tasks = [
            (
                self.network_likelihoods[network_index],
                proposals.means[:, network_index],
                proposals.cholesky_factors,
                self.importance_sample_count,
                seeds[network_index],
            )
            for network_index in network_indices
        ]
        return parallel.run_tasks(
            NetworkLikelihood.integrate_coefficients, tasks, "Weighing the draws", local=True
        )

    def _extend_coverage(self, uncovered_thetas: list[tuple[int, Array]], min_uncovered_count: float) -> None:
        arguments_by_network = {
            network_index: (thetas,)
            for network_index, thetas in uncovered_thetas
            if len(thetas) > min_uncovered_count
        }
        self._update_networks(
            NetworkLikelihood.add_coverage,
            [
                arguments_by_network.get(network_index)
                for network_index in range(len(self.network_likelihoods))
            ],
            "Simulating",
        )

    def _update_networks(
        self,
        method: Callable[..., NetworkLikelihood],
        arguments: Sequence[Any],
        label: str = "",
        local: bool = False,
    ) -> None:
        """Call ``method`` in parallel on each network likelihood whose ``arguments`` entry is not None."""
        network_indices = [
            network_index
            for network_index, network_arguments in enumerate(arguments)
            if network_arguments is not None
        ]
        tasks = [
            (
                self.network_names[network_index],
                method,
                self.network_likelihoods[network_index],
                *arguments[network_index],
            )
            for network_index in network_indices
        ]
        for network_index, network_likelihood in zip(
            network_indices,
            parallel.run_tasks(_call_with_network_context, tasks, label, local=local),
            strict=True,
        ):
            self.network_likelihoods[network_index] = network_likelihood

    def _estimate_error(
        self, proposals: _Proposals, integrals: list[MarginalLikelihoodEstimate], selected_indices: Array
    ) -> tuple[float, float]:
        """Return the maximum error in a population mean, in posterior sds, and its reducible component.

        The error in a network's means propagates in proportion to the variance that its coefficients explain.
        """
        flat_draws = np.hstack(
            [
                values[selected_indices].reshape(len(selected_indices), -1)
                for values in proposals.variables.values()
            ]
        )
        flat_draws = flat_draws[:, np.ptp(flat_draws, axis=0) > 0]
        standardised_draws = (flat_draws - flat_draws.mean(axis=0)) / np.linalg.norm(
            flat_draws - flat_draws.mean(axis=0), axis=0
        )
        network_thetas = [integral.thetas[selected_indices] for integral in integrals]
        assessments = parallel.run_tasks(
            NetworkLikelihood.assess_accuracy,
            zip(self.network_likelihoods, network_thetas, strict=True),
            local=True,
        )
        explained_variance = np.array(
            [
                np.square(np.linalg.qr(thetas - thetas.mean(axis=0))[0].T @ standardised_draws).sum(axis=0)
                for thetas in network_thetas
            ]
        )
        errors = np.array(
            [[assessment.errors.max(), assessment.reducible_errors.max()] for assessment in assessments]
        )
        total_error, reducible_error = np.sqrt(
            (np.square(errors).T @ explained_variance).max(axis=1, initial=0)
        )
        return float(total_error), float(reducible_error)

    def _build_result(
        self, variables: dict[str, Array], acceptance: Array, divergence_rate: float, error: float
    ) -> xr.DataTree:

        dims = {**self.model.named_vars_to_dims, "network_theta": ("network", "term")}
        posterior = create_draws_dataset(
            {name: values for name, values in variables.items() if not name.startswith("_")},
            dims,
            self.model.coords,
        )
        statistics = create_draws_dataset({"acceptance_rate": acceptance}, {}, {})
        idata = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
        is_exact = all(
            network_likelihood.likelihood.is_exact for network_likelihood in self.network_likelihoods
        )
        likelihood_label = "the exact likelihood" if is_exact else "pooled simulation"
        problems = [
            f"{divergence_rate:.1%} of the NUTS proposals diverged, so part of the posterior may be missed."
        ]
        idata.attrs = {
            "method": f"NUTS proposals corrected by Metropolis-Hastings on {likelihood_label}",
            "simulation_error": error,
            "simulation_work": sum(
                network_likelihood.estimator.budget.update_count
                for network_likelihood in self.network_likelihoods
            ),
            "problems": json.dumps(problems * (divergence_rate > 0.002)),
        }
        return idata


def _call_with_network_context(
    name: Any, method: Callable[..., NetworkLikelihood], *arguments: Any
) -> NetworkLikelihood:
    try:
        return method(*arguments)
    except AccuracyError as error:
        raise AccuracyError(f"In the network {name!r}: {error}", error.partial) from None
    except OverBudgetError:
        raise AccuracyError(
            f"In the network {name!r}, the budget ran out. Increase budget or accuracy."
        ) from None
