"""Exact posteriors of small graph models, by enumeration and quadrature."""

from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import special, stats

from foes_bayes.ergm.exact.solver import enumerate_statistics


class ExactPosterior(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float
    points: np.ndarray
    weights: np.ndarray


def create_small_graph(node_count, ties, graph_class=nx.Graph):
    graph = graph_class()
    graph.add_nodes_from(
        (i, {"side": "ab"[2 * i >= node_count], "age": float(i * i % 5)}) for i in range(node_count)
    )
    graph.add_edges_from(ties)
    return graph


def compute_log_z(table, etas):
    rows, log_counts = table
    return np.concatenate(
        [special.logsumexp(chunk @ rows.T + log_counts, axis=1) for chunk in np.array_split(etas, 50)]
    )


def compute_exact_posterior(design, log_prior, draws, table=None):
    """Integrate on a quasi-random grid. ``draws`` only set its location and its overdispersed scale."""
    draws = draws.reshape(-1, draws.shape[-1])
    dimension, cholesky_factor = draws.shape[1], 1.3 * np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    standardised_points = stats.t.ppf(stats.qmc.Sobol(dimension, rng=0).random(2 ** (11 + dimension)), 4)
    points = draws.mean(axis=0) + standardised_points @ cholesky_factor.T
    log_proposal = stats.t.logpdf(standardised_points, 4).sum(axis=1) - np.log(np.diag(cholesky_factor)).sum()
    valid_mask = (points[:, [curve.parameter_index + 1 for curve in design.curved_terms]] >= 0).all(axis=1)
    point_count, points, log_proposal = len(points), points[valid_mask], log_proposal[valid_mask]
    etas = design.compute_natural_coefficients(points)
    is_fully_observed = len(design.space.unobserved) == 0
    observed_log_weights = (
        etas @ design.observed_statistics
        if is_fully_observed
        else compute_log_z(enumerate_statistics(design, conditional=True), etas)
    )
    log_weights = (
        observed_log_weights
        - compute_log_z(table or enumerate_statistics(design), etas)
        + log_prior(points)
        - log_proposal
    )
    weights = special.softmax(log_weights)
    mean = weights @ points
    log_evidence = special.logsumexp(log_weights) - np.log(point_count) + len(design.curved_terms) * np.log(2)
    return ExactPosterior(mean, np.sqrt(weights @ (points - mean) ** 2), log_evidence, points, weights)


def create_normal_log_prior(sd):
    return lambda points: stats.norm.logpdf(points, 0, sd).sum(axis=1)


def assert_moments_close(draws, mean, sd, mean_tolerance=0.12, sd_tolerance=0.1):
    """The fit's error is 0.02 sd from simulation and about as much from sampling, so 0.12 is four errors."""
    draws = np.reshape(draws, (-1, len(mean)))
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=mean_tolerance)
    np.testing.assert_allclose(draws.std(axis=0) / sd, 1, atol=sd_tolerance)
