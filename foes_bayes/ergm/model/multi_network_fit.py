"""The steps of a fit to several networks, given each network's likelihood."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ...algorithms.adaptive_log_z.adaptive_estimator import AdaptiveLikelihoodEstimator
from ...algorithms.adaptive_log_z.likelihood import Likelihood
from ...bayes.model import FitSettings
from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.multi_network import NetworkCollection
from ..likelihood.identification import find_identification_problems
from ..likelihood.network_likelihood import GaussianSite, NetworkLikelihood
from ..likelihood.pseudolikelihood import maximise_pseudolikelihood
from .adaptive_posterior import sample_posterior
from .parameters import ModelParameters


def sample_shared_posterior(
    networks: NetworkCollection,
    likelihoods: Sequence[Likelihood],
    parameters: ModelParameters,
    settings: FitSettings,
    accuracy: float | None,
    budget: float,
) -> xr.DataTree:
    """Sample coefficients that all networks share, with one estimator and ``budget`` updates per network."""
    terms = [term for likelihood in likelihoods for term in likelihood.terms]
    observed = np.sum([likelihood.observed for likelihood in likelihoods], axis=0)
    joint_likelihood = Likelihood(observed, terms, networks.terms)
    estimator = AdaptiveLikelihoodEstimator(
        joint_likelihood, parameters, settings.rng, accuracy, budget * len(likelihoods)
    )
    idata = sample_posterior(estimator, parameters, settings, "auto")
    network_thetas = idata["posterior"]["theta"].expand_dims(network=networks.names, axis=2)
    idata["posterior"] = idata["posterior"].to_dataset().assign(network_theta=network_thetas.copy())
    return idata


def create_network_likelihoods(
    networks: NetworkCollection,
    likelihoods: Sequence[Likelihood],
    unit_scale: Array,
    rng: np.random.Generator,
    budget: float,
) -> list[NetworkLikelihood]:
    """Give each network its own estimator and generator, for the hierarchical sampler."""
    inputs = zip(likelihoods, networks.adjusted_designs, rng.spawn(len(likelihoods)), strict=True)
    return [
        NetworkLikelihood(likelihood, _create_initial_site(design, unit_scale), network_rng, budget)
        for likelihood, design, network_rng in inputs
    ]


def _create_initial_site(design: Design, unit_scale: Array) -> GaussianSite:
    """Approximate a likelihood by the pseudolikelihood, at half its precision since it is overconfident."""
    estimate = maximise_pseudolikelihood(design, (3 * unit_scale) ** -2, subsample_dyads=True)
    precision = np.linalg.inv(estimate.covariance) / 2
    return GaussianSite(precision @ estimate.theta, precision)


def list_common_problems(designs: Sequence[Design]) -> list[str]:
    """List the identification problems that every network has."""
    common_problems = find_identification_problems(designs[0])
    for design in designs[1:]:
        if common_problems:
            prefixes = {message.split(",")[0] for message in find_identification_problems(design)}
            common_problems = [message for message in common_problems if message.split(",")[0] in prefixes]
    return common_problems
