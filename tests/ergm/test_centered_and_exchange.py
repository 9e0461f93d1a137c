import arviz as az
import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.ergm.distributions.centered import solve_kappa_log_odds
from foes_bayes.ergm.exact.solver import enumerate_statistics

GRAPH = nx.Graph([(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (2, 4), (4, 5)])


def compute_log_likelihood(design, thetas):
    (all_statistics, all_log_counts), (conditional_statistics, conditional_log_counts) = (
        enumerate_statistics(design, conditional) for conditional in (False, True)
    )
    return special.logsumexp(
        thetas @ conditional_statistics.T + conditional_log_counts, axis=-1
    ) - special.logsumexp(thetas @ all_statistics.T + all_log_counts, axis=-1)


def compute_moments(points, log_density):
    weights = special.softmax(log_density)
    return weights @ points, np.sqrt(weights @ points**2 - (weights @ points) ** 2)


def test_centered_posterior_and_evidence_match_enumeration(tmp_path):
    model = fb.CenteredERGMModel(GRAPH, "two_stars", fb.NormalPrior(0, 3))
    idata = model.fit(random_seed=1, progressbar=False)
    grid = np.stack(np.meshgrid(np.arange(0.01, 1, 0.02), np.linspace(-13, 13, 79)), axis=-1).reshape(-1, 2)
    thetas = np.column_stack([special.logit(grid[:, 0]) - grid.prod(axis=1), grid[:, 1] / 8])
    is_min_kappa = [
        np.isclose(solve_kappa_log_odds(edges, two_stars, 0)[0], special.logit(kappa))
        for (kappa, two_stars), edges in zip(grid, thetas[:, 0], strict=True)
    ]
    log_prior = special.log_softmax(np.where(is_min_kappa, -(grid[:, 1] ** 2) / 18, -np.inf))
    log_density = log_prior + compute_log_likelihood(model.design, thetas)
    mean, sd = compute_moments(grid, log_density)
    draws = np.column_stack([idata.posterior[name].values.ravel() for name in ("kappa", "two_stars")])
    assert (abs(draws.mean(axis=0) - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.1)
    assert model.evidence(idata, random_seed=1).value == pytest.approx(
        special.logsumexp(log_density), abs=0.06
    )

    fb.save(model, idata, tmp_path / "fit.nc")
    model, idata = fb.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(next(model.distributions(idata)).theta, idata.posterior["theta"][0, 0])


@pytest.mark.parametrize("unobserved", [None, [(0, 5), (1, 3), (2, 4)]])
def test_exchange_matches_enumeration(unobserved):
    model = fb.ERGMModel("edges + triangle", GRAPH, fb.NormalPrior(0, 1.5), unobserved=unobserved)
    with pm.Model():
        theta = pm.Normal("theta", 0, 1.5, shape=2)
        idata = pm.sample(
            4000, tune=200, step=fb.Exchange([theta], model), chains=2, cores=1, random_seed=1, quiet=True
        )
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 81)] * 2), axis=-1).reshape(-1, 2)
    mean, sd = compute_moments(grid, compute_log_likelihood(model.design, grid) - (grid**2).sum(axis=1) / 4.5)
    draws = idata.posterior["theta"]
    assert (abs(draws.mean(("chain", "draw")) - mean) < 4 * az.mcse(idata)["theta"]).all()
    np.testing.assert_allclose(draws.std(("chain", "draw")), sd, rtol=0.15)
