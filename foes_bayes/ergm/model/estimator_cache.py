"""Reuse a fit's estimator of log Z for later queries about its posterior."""

import copy

import numpy as np

from ...algorithms.adaptive_log_z.accuracy import MIN_ESS
from ...algorithms.adaptive_log_z.adaptive_estimator import AdaptiveLikelihoodEstimator
from ...core import parallel
from ...core.arrays import Array
from ...core.parallel import Seed
from ..distributions.design import Design
from ..likelihood.normaliser import build_graph_likelihood
from .parameters import ModelParameters


class EstimatorCache:
    """The most recent likelihood estimator of one design, or None before the first fit or query."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.latest_estimator: AdaptiveLikelihoodEstimator | None = None

    def get_estimator(
        self, parameters: ModelParameters, thetas: Array, requires_simulation: bool = False
    ) -> AdaptiveLikelihoodEstimator:
        """Return an estimator that covers ``thetas``, with graph chains if ``requires_simulation``."""
        needs_chains = requires_simulation and not self.design.dyad_independent
        estimator = self.latest_estimator
        if estimator is None or (
            needs_chains and any(normaliser.table for _, normaliser in estimator.likelihood.terms)
        ):
            likelihood = build_graph_likelihood(self.design, enumerate_small=not needs_chains)
            estimator = AdaptiveLikelihoodEstimator(
                likelihood, parameters, np.random.default_rng(0), accuracy=0.05
            )
            estimator.fit_likelihood()
            self.latest_estimator = estimator
        if (
            not estimator.likelihood.is_exact
            and np.quantile(estimator.likelihood.evaluate(thetas).ess, 0.01) < MIN_ESS
        ):
            estimator = copy_estimator(estimator, 0)
            estimator.refine_at_draws(thetas)
        return estimator


def copy_estimator(estimator: AdaptiveLikelihoodEstimator, random_seed: Seed) -> AdaptiveLikelihoodEstimator:
    """Copy an estimator, so that more simulation does not change what later calls with the same seed return."""
    shared_objects = [
        estimator.prior,
        *(normaliser.simulator for _, normaliser in estimator.likelihood.terms),
    ]
    estimator_copy = copy.deepcopy(estimator, {id(item): item for item in shared_objects})
    estimator_copy.rng = parallel.create_generator(random_seed)
    return estimator_copy
