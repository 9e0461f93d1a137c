"""Sample the posterior of a likelihood estimated by pooled simulation, and report its accuracy."""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.adaptive_estimator import RELAXED_TARGET_ERROR, AdaptiveLikelihoodEstimator
from ...algorithms.adaptive_log_z.importance_sampling import ImportanceSample, resample_indices
from ...bayes.model import FitSettings
from ...core.arrays import Array
from ...core.errors import AccuracyError, create_unknown_name_error
from .parameters import ModelParameters

SAMPLERS = ("auto", "resampling", "nuts")
_MIN_RESAMPLING_EFFICIENCY = 0.02


def sample_posterior(
    estimator: AdaptiveLikelihoodEstimator, parameters: ModelParameters, settings: FitSettings, sampler: str
) -> xr.DataTree:
    """Estimate the likelihood, then return ``posterior`` and ``sample_stats`` with the accuracy in ``attrs``.

    An `AccuracyError` carries, as its partial result, draws under the unfinished likelihood estimate.
    """
    if sampler not in SAMPLERS:
        raise create_unknown_name_error("sampler", sampler, SAMPLERS)
    try:
        estimator.fit_likelihood()
        resampled_draws = None
        if sampler == "resampling" or (
            sampler == "auto" and estimator.efficiency >= _MIN_RESAMPLING_EFFICIENCY
        ):
            resampled_draws = estimator.sample_posterior(settings.draws, settings.chains)
        if resampled_draws is None or (
            sampler == "auto" and estimator.efficiency < _MIN_RESAMPLING_EFFICIENCY / 2
        ):
            sampler_name, (positions, sample_stats) = "NUTS", _sample_nuts(estimator, settings)
        else:
            sampler_name, positions = "importance resampling", resampled_draws.positions
            sample_stats = xr.Dataset({"lp": (("chain", "draw"), resampled_draws.log_density)})
    except AccuracyError as error:
        error.partial = _build_partial_result(estimator, parameters, settings, str(error))
        raise
    posterior = parameters.build_dataset(positions)
    sample_stats = sample_stats.assign_coords(chain=posterior["chain"], draw=posterior["draw"])
    idata = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": sample_stats})
    likelihood_label = "the exact likelihood" if estimator.likelihood.is_exact else "pooled simulation"
    idata.attrs = {
        "method": f"{sampler_name} on {likelihood_label}",
        **_build_accuracy_attrs(estimator, sampler_name != "NUTS"),
    }
    return idata


def _build_accuracy_attrs(
    estimator: AdaptiveLikelihoodEstimator, is_resampled: bool = False
) -> dict[str, Any]:
    if (assessment := estimator.assessment) is None:
        return {"log_z_error": 0.0, "simulation_error": 0.0, "phases": "[]", "problems": "[]"}
    max_error, problems = float(assessment.errors.max()), []
    if max_error > 1.5 * max(RELAXED_TARGET_ERROR, estimator.target_error):
        term = estimator.likelihood.names[int(assessment.errors.argmax())]
        problems.append(f"The error in log Z may move the mean of {term} by {max_error:.2g} posterior sd.")
    if 0 < estimator.efficiency < _MIN_RESAMPLING_EFFICIENCY / 2 and is_resampled:
        problems.append(
            "Importance resampling suits this posterior badly, so draws repeat. Use sampler='nuts'."
        )
    phases: list[dict[str, Any]] = [
        {
            "name": source.phase.name,
            "share": float(assessment.weights @ source.probabilities),
            "simulated": True,
        }
        for source in assessment.phase_errors[: len(estimator.likelihood.terms[0][1].phases)]
    ]
    if phases and (remaining_mass := 1 - sum(phase["share"] for phase in phases)) > 1e-6:
        phases.append(
            {
                "name": "extremal graphs, or phases too dense to simulate",
                "share": remaining_mass,
                "simulated": False,
            }
        )
    return {
        "log_z_error": assessment.log_z_error,
        "simulation_error": max_error,
        "simulation_work": estimator.budget.update_count,
        "phases": json.dumps(phases),
        "problems": json.dumps(problems),
    }


def _build_partial_result(
    estimator: AdaptiveLikelihoodEstimator, parameters: ModelParameters, settings: FitSettings, message: str
) -> xr.DataTree | None:
    """Return draws from the last approximation of the posterior; None if none exists."""
    if not all(normaliser.table or normaliser.phases for _, normaliser in estimator.likelihood.terms):
        if estimator.mode_search is None:
            return None
        positions = estimator.mode_search.position[None, None]
    else:
        weighted_sample = ImportanceSample.from_proposal(
            estimator.compute_log_posterior, estimator.proposal, 4 * settings.draws, settings.rng
        )
        weights = weighted_sample.compute_weights() if np.isfinite(weighted_sample.log_target).any() else None
        positions = weighted_sample.points[
            settings.rng.choice(len(weighted_sample.points), (1, settings.draws), p=weights)
        ]
    idata = xr.DataTree.from_dict({"posterior": parameters.build_dataset(positions)})
    idata.attrs = _build_accuracy_attrs(estimator) | {
        # An assessment made before the pool converged omits the dominant errors, so these are unknown.
        "log_z_error": math.nan,
        "simulation_error": math.nan,
        "method": "unfinished pooled simulation",
        "problems": json.dumps([message]),
    }
    return idata


def _sample_nuts(estimator: AdaptiveLikelihoodEstimator, settings: FitSettings) -> tuple[Array, xr.Dataset]:
    """Run NUTS in coordinates that the proposal whitens, until every draw is covered."""
    from ...bayes.nuts import sample_density

    prior, likelihood, proposal = estimator.prior, estimator.likelihood, estimator.proposal
    mean, cholesky_factor = proposal.means[-1], proposal.cholesky_factors[-1]

    def compute_log_density(point: Array) -> tuple[float, Array]:
        position = mean + cholesky_factor @ point
        theta, jacobian, prior_gradient = prior.compute_derivatives(position)
        log_likelihood, gradient, _ = likelihood.compute_value_and_gradient(theta)
        return log_likelihood + prior.compute_log_prior(position[None])[0], (
            prior_gradient + gradient @ jacobian
        ) @ cholesky_factor

    for _ in range(10):
        weighted_sample = ImportanceSample.from_proposal(
            estimator.compute_log_posterior, proposal, 50 * settings.chains, settings.rng
        )
        initial_points = np.linalg.solve(
            cholesky_factor,
            (
                weighted_sample.points[
                    resample_indices(weighted_sample.compute_weights(), settings.chains, settings.rng)
                ]
                - mean
            ).T,
        ).T
        seeds = settings.rng.integers(2**62, size=settings.chains).tolist()
        tune = 400 if settings.tune is None else settings.tune
        points, sample_stats = sample_density(
            compute_log_density, list(initial_points), seeds, settings.draws, tune
        )
        positions = mean + points @ cholesky_factor.T
        thetas = prior.compute_theta(positions.reshape(-1, len(mean)))
        if likelihood.is_exact or (ess := likelihood.evaluate(thetas).ess).min() >= MIN_ESS:
            return positions, sample_stats
        estimator.add_coverage(thetas[ess < 2 * MIN_ESS])
    term = likelihood.names[likelihood.simulator.least_stable_index]
    raise AccuracyError(f"NUTS kept leaving the simulated region. {term!r} is the least stable term.")
