import networkx as nx
import numpy as np
import pytest
from scipy.special import logit

import foes_bayes as fb
from foes_bayes.ergm.exact.solver import enumerate_statistics
from tests.ergm.cases import to_adjacency_matrix


def test_conditional_log_odds_are_centered_and_scaled():
    graph = nx.gnp_random_graph(9, 0.5, seed=1)
    distribution, y = fb.CenteredERGM(0.3, graph, two_stars=1.2, triangles=-0.7), to_adjacency_matrix(graph)
    for site, (i, j) in enumerate(distribution.design.space.get_dyads()):
        x = np.array([distribution.observed] * 2)
        x[:, site] = 0, 1
        adjacent_fraction, partner_fraction = (y[i].sum() + y[j].sum() - 2 * y[i, j]) / 14, y[i] @ y[j] / 7
        expected = logit(0.3) + 1.2 * (adjacent_fraction - 0.3) - 0.7 * (partner_fraction - 0.09)
        assert np.diff(distribution.log_weight(x)).item() == pytest.approx(expected)


@pytest.mark.parametrize(("n", "expected"), [(5, 1 / 6), (6, 0.15)])
def test_lrep_at_kappa_half_uses_corrected_divisor(n, expected):
    distribution = fb.CenteredERGM(0.5, nx.empty_graph(n), two_stars=-3)
    assert np.ptp(
        enumerate_statistics(distribution.design)[0] @ distribution.theta
    ) / distribution.n_sites == pytest.approx(3 * expected)


@pytest.mark.parametrize("seed", range(8))
def test_natural_conversion_round_trips(seed):
    rng, graph = np.random.default_rng(seed), nx.empty_graph(20)
    distribution = fb.CenteredERGM(
        rng.random(), graph, two_stars=rng.normal(2, 4), triangles=rng.normal(2, 4)
    )
    round_trip = fb.CenteredERGM.from_natural(distribution.to_natural(), near=distribution.kappa)
    np.testing.assert_allclose(
        list(round_trip.parameters.values()), list(distribution.parameters.values()), atol=1e-9
    )
    natural_distribution = fb.ERGM("triangle + edges + kstar(2)", rng.normal(0, 3, 3), graph)
    np.testing.assert_allclose(
        fb.CenteredERGM.from_natural(natural_distribution).theta,
        natural_distribution.theta[[1, 2, 0]],
        atol=1e-9,
    )
    np.testing.assert_allclose((-distribution).theta, -distribution.theta, atol=1e-9)


def test_from_natural_selects_dominant_phase():
    for kappa, is_dense in (0.49, False), (0.51, True):
        natural_distribution = fb.CenteredERGM(1 - kappa, nx.empty_graph(30), two_stars=8).to_natural()
        assert abs(fb.CenteredERGM.from_natural(natural_distribution).kappa - is_dense) < 0.05


def test_natural_coefficients_rescale_with_node_count():
    distribution = fb.CenteredERGM(0.2, nx.empty_graph(12), triangles=2).on(nx.empty_graph(102))
    np.testing.assert_allclose(distribution.theta, [logit(0.2) - 0.08, 0.02])
    np.testing.assert_allclose(
        distribution.thetas({"triangles": np.array([2, 0])}), [distribution.theta, [logit(0.2), 0]]
    )
    with pytest.raises(fb.InputError, match="between 0 and 1"):
        distribution.with_parameters(kappa=1)
