"""Kinds of graph count that are defined outside the package, with public names only."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import optimize, special

import foes_bayes as fb

FORMULA, THETA = "edges + node_triangle_decay", np.array([-0.4, -0.7])
SMALL_GRAPH = nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3), (3, 4)])


class NodeTriangles(fb.CountKind):
    """The number of triangles at each node. It keeps every default of the protocol."""

    name = "node_triangles"

    def get_size(self, space):
        return space.n, (space.n - 1) * (space.n - 2) // 2

    @staticmethod
    def compute_change(y, i, j, table, values):
        total_change, partner_count = 0.0, 0
        for k in range(len(y)):
            partner_count += y[i, k] * y[j, k]
        for node in range(len(y) if partner_count else 0):
            increase = partner_count if node in (i, j) else np.int64(y[i, node] * y[j, node])
            if increase:
                triangle_count = 0
                for u in range(len(y)):
                    for v in range(u if y[node, u] else 0):
                        triangle_count += y[node, v] * y[u, v]
                total_change += table[triangle_count + increase] - table[triangle_count]
        return total_change


class MarkedSenders(fb.CountKind):
    """For each tie of a directed graph, the number of marked nodes that send a tie to its tail."""

    name, counts_ties = "marked_senders", True

    def __init__(self, is_marked):
        self.values = is_marked

    def get_size(self, space):
        return space.n * (space.n - 1), space.n - 1

    def get_max_changed_items(self, space):
        return space.n - 1

    @staticmethod
    def compute_change(y, i, j, table, values):
        tail_count, head_count, out_degree = 0, 0, 0
        for k in range(len(y)):
            tail_count += int(values[k] * y[k, i])
            head_count += int(values[k] * y[k, j])
            out_degree += y[j, k]
        return table[tail_count] + out_degree * (table[head_count + int(values[i])] - table[head_count])


@fb.register_term("node_triangle_decay", graphs="undirected")
def build_node_triangle_decay(network):
    # The table is 1 at a count of 0, so the statistic is not 0 in the empty graph.
    return fb.Statistic("node_triangle_decay", tables={NodeTriangles(): lambda k: 0.5**k})


@fb.register_term("node_triangle_sum", graphs="undirected")
def build_node_triangle_sum(network):
    return fb.Statistic("node_triangle_sum", tables={NodeTriangles(): lambda k: k})


@fb.register_term("marked_senders", graphs="directed")
def build_marked_senders(network):
    kind = MarkedSenders(np.arange(network.n) % 2)
    return fb.Statistic("marked_senders", tables={kind: lambda k: 2 + np.cos(2 * k), "idegree": np.sqrt})


def compute_statistics(y):
    triangle_counts = np.einsum("...ij,...jk,...ki->...i", y, y, y, optimize=True) / 2
    return np.stack([y.sum(axis=(-2, -1)) / 2, (0.5**triangle_counts).sum(axis=-1)], axis=-1)


def to_matrices(outcomes, node_count):
    y = np.zeros((len(outcomes), node_count, node_count))
    y[:, *np.triu_indices(node_count, 1)] = outcomes
    return y + y.transpose(0, 2, 1)


def compute_max_flip(log_weights, site_count):
    table = log_weights.reshape((2,) * site_count)
    return max(np.abs(np.diff(table, axis=axis)).max() for axis in range(site_count))


OUTCOMES = np.array(list(itertools.product((0, 1), repeat=10)))
STATISTICS = compute_statistics(to_matrices(OUTCOMES, 5))
OBSERVED_STATISTICS = compute_statistics(nx.to_numpy_array(SMALL_GRAPH))


def test_exact_diagnostics_match_enumeration():
    distribution = pickle.loads(pickle.dumps(fb.ERGM(FORMULA, THETA, SMALL_GRAPH)))
    log_weights = STATISTICS @ THETA
    probabilities = special.softmax(log_weights)
    np.testing.assert_allclose(fb.network_statistics(FORMULA, SMALL_GRAPH), OBSERVED_STATISTICS)
    np.testing.assert_allclose(distribution.log_weight(OUTCOMES), log_weights)
    for result, expected in (
        (fb.lrep(distribution), np.ptp(log_weights)),
        (fb.flip_sensitivity(distribution), compute_max_flip(log_weights, 10)),
        (fb.log_z(distribution), special.logsumexp(log_weights)),
        (fb.entropy(distribution), special.entr(probabilities).sum()),
    ):
        assert result.exact and result.value == pytest.approx(expected)
    np.testing.assert_allclose(np.asarray(fb.marginals(distribution))[:, 1], probabilities @ OUTCOMES)
    term_contributions = fb.term_shares(distribution)["share"].to_numpy()
    np.testing.assert_allclose(term_contributions, np.abs(THETA) * np.ptp(STATISTICS, axis=0) / 10)


def test_chains_match_enumeration():
    distribution = fb.ERGM(FORMULA, THETA, SMALL_GRAPH)
    outcomes = (
        fb.sample(distribution, 2000, method="gibbs", random_seed=0).posterior["x"].values.reshape(-1, 10)
    )
    statistics = compute_statistics(to_matrices(outcomes, 5))
    errors = statistics.mean(axis=0) - special.softmax(STATISTICS @ THETA) @ STATISTICS
    assert (np.abs(errors) < 0.08 * statistics.std(axis=0)).all()
    assert fb.mixing(distribution, random_seed=0).mixed


def test_mple_matches_logistic_regression():
    graph = nx.gnp_random_graph(12, 0.3, seed=1)
    outcome = nx.to_numpy_array(graph)[np.triu_indices(12, 1)]
    statistics_with_tie, statistics_without_tie = (
        compute_statistics(to_matrices(np.where(np.eye(66), state, outcome), 12)) for state in (1, 0)
    )
    signed_changes = (2 * outcome - 1)[:, None] * (statistics_with_tie - statistics_without_tie)
    expected = optimize.minimize(lambda theta: -special.log_expit(signed_changes @ theta).sum(), [0, 0]).x
    np.testing.assert_allclose(fb.mple(FORMULA, graph).iloc[:, 0], expected, atol=1e-4)


def test_posterior_matches_quadrature():
    model = fb.ERGMModel(FORMULA, SMALL_GRAPH, prior=fb.NormalPrior(0.0, 1.0))
    idata = model.fit(random_seed=0, progressbar=False)
    grid = np.array(list(itertools.product(np.linspace(-5, 5, 61), repeat=2)))
    log_likelihoods = grid @ OBSERVED_STATISTICS - special.logsumexp(grid @ STATISTICS.T, axis=1)
    weights = special.softmax(log_likelihoods - (grid**2).sum(axis=1) / 2)
    mean = weights @ grid
    std = np.sqrt(weights @ (grid - mean) ** 2)
    draws = idata.posterior["theta"].values.reshape(-1, 2)
    assert (np.abs(draws.mean(axis=0) - mean) < 0.15 * std).all()
    np.testing.assert_allclose(draws.std(axis=0), std, rtol=0.1)


def test_large_graph_matches_equivalent_builtin_term():
    graph = nx.gnp_random_graph(14, 0.25, seed=2)
    custom_distribution = fb.ERGM("edges + node_triangle_sum", [-1.0, -0.2], graph)
    builtin_distribution = fb.ERGM("edges + triangle", [-1.0, -0.6], graph)
    for diagnostic in fb.lrep, fb.flip_sensitivity:
        result, expected = diagnostic(custom_distribution, 0.2), diagnostic(builtin_distribution)
        assert expected.exact and result.lower - 1e-9 <= expected.value <= result.upper + 1e-9 < np.inf
    custom_log_z, builtin_log_z = (
        fb.log_z(distribution, random_seed=seed)
        for seed, distribution in enumerate((custom_distribution, builtin_distribution))
    )
    assert abs(custom_log_z.value - builtin_log_z.value) < 5 * np.hypot(
        custom_log_z.standard_error, builtin_log_z.standard_error
    )
    np.testing.assert_allclose(
        fb.term_shares(custom_distribution)["growth"], fb.term_shares(builtin_distribution)["growth"]
    )
    np.testing.assert_allclose(
        fb.term_shares(custom_distribution)["share"], fb.term_shares(builtin_distribution)["share"]
    )
    custom_fit, builtin_fit = (
        fb.ERGMModel(formula, graph).fit(500, chains=2, random_seed=0, progressbar=False).posterior["theta"]
        for formula in ("edges + node_triangle_sum", "edges + triangle")
    )
    errors = custom_fit.mean(("chain", "draw")).values * [1, 3] - builtin_fit.mean(("chain", "draw")).values
    assert (np.abs(errors) < 0.3 * builtin_fit.std(("chain", "draw")).values).all()


def test_growth_and_audit_distinguish_bounded_and_unbounded_tables():
    graph = nx.gnp_random_graph(9, 0.3, seed=2)
    bounded_distribution = fb.ERGM(FORMULA, THETA, graph)
    unbounded_distribution = fb.ERGM("edges + node_triangle_sum", [-1.0, 1.0], graph)
    assert fb.term_shares(bounded_distribution)["growth"].tolist() == [0, -1]
    assert fb.audit(bounded_distribution, random_seed=0).verdict == "stable"
    assert fb.audit(unbounded_distribution, random_seed=0).verdict != "stable"
    assert fb.growth(unbounded_distribution, [4, 5]).rate == 0.5
    growth, expected = fb.growth(bounded_distribution, [4, 5]), np.ptp(STATISTICS @ THETA) / 10
    assert growth.bounded
    np.testing.assert_allclose(growth.table.loc[5, ["lower", "upper"]], expected)


@pytest.mark.parametrize("theta", [(-1.0, 0.6), (0.5, -0.8)])
def test_default_bounds_hold_for_tie_counts(theta, no_enumeration):
    outcomes = np.array(list(itertools.product((0, 1), repeat=12)))
    y = np.zeros((len(outcomes), 4, 4))
    y[:, ~np.eye(4, dtype=bool)] = outcomes
    counts = y[:, 1] + y[:, 3]
    statistic = (y.sum(axis=2) * (2 + np.cos(2 * counts)) + np.sqrt(y.sum(axis=1))).sum(axis=1)
    log_weights = theta[0] * outcomes.sum(axis=1) + theta[1] * statistic
    distribution = fb.ERGM("edges + marked_senders", theta, nx.empty_graph(4, nx.DiGraph))
    np.testing.assert_allclose(distribution.log_weight(outcomes), log_weights, atol=1e-12)
    for result, expected in (
        (fb.lrep(distribution, 0), np.ptp(log_weights)),
        (fb.flip_sensitivity(distribution, 0), compute_max_flip(log_weights, 12)),
    ):
        assert result.lower - 1e-9 <= expected <= result.upper + 1e-9 < np.inf


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": None}, "name must be a string"),
        ({"compute_change": None}, "needs a static method"),
        ({"compute_change": lambda self, y, i, j, table, values: 0.0}, "needs a static method"),
        ({"compute_change": staticmethod(lambda y, i, j: 0.0)}, "numba cannot compile"),
        ({"get_size": lambda self, space: (5, -1)}, "get_size"),
        ({"values": [np.nan]}, "values"),
    ],
)
def test_invalid_kind_raises_input_error(members, message):
    kind = type("InvalidKind", (NodeTriangles,), members)()

    @fb.register_term("invalid_kind", graphs="undirected")
    def build_invalid_kind(network):
        return fb.Statistic("invalid_kind", tables={kind: np.sqrt}, order=2)

    with pytest.raises(fb.InputError, match=message):
        fb.network_statistics("invalid_kind", SMALL_GRAPH)
