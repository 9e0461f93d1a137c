"""Small instances of every family, for tests that must hold for all of them."""

import itertools

import networkx as nx
import numpy as np

import foes_bayes as fb


def enumerate_log_weights(family):
    """Return every outcome's state numbers and log weight, in C order, without the family's site rule."""
    states = np.array(list(itertools.product(*map(range, family.cardinalities))))
    return states, family.log_weight(family.decode(states))


def count_ones_and_runs(x):
    return x.sum(), (x[1:] == x[:-1]).sum()


def compute_word_log_weight(word):
    return 0.8 * "".join(word).count("ab") - 0.5 * len(set(word))


def _create_example_families():
    draw_normal = np.random.default_rng(7).normal
    rbm = fb.RBM(draw_normal(0, 0.5, 5), draw_normal(0, 0.5, 3), draw_normal(0, 0.5, (5, 3)))
    deep_parameters = (
        draw_normal(0, 0.5, 3),
        [draw_normal(0, 0.5, 2), draw_normal(0, 0.5, 2)],
        [draw_normal(size=(3, 2)), draw_normal(size=(2, 2))],
    )
    factors = [
        ([2, 0], draw_normal(size=(2, 3))),
        ([1, 3, 0], draw_normal(size=(4, 1, 3))),
        ([2, 1], draw_normal(size=(2, 4))),
    ]
    inequality_factors = [
        (pair, np.exp(draw_normal(0, 0.5, (4, 4))) * (1 - np.eye(4))) for pair in ([0, 1], [1, 2], [2, 3])
    ]
    path_graph = nx.path_graph(4)
    directed_graph = nx.DiGraph([(0, 1), (1, 2)])
    bipartite_graph = nx.complete_bipartite_graph(2, 3)
    return {
        "uniform": fb.Uniform(4),
        "bernoulli": fb.Bernoulli(-0.7, 5),
        "bernoulli-by-site": fb.Bernoulli(draw_normal(size=4)),
        "multinomial": fb.Multinomial([0.3, -0.6, 0.9], 4),
        "linear": fb.ExponentialFamily(count_ones_and_runs, [-0.4, 0.6], 6, names=["ones", "runs"]),
        "curved": fb.ExponentialFamily(
            count_ones_and_runs, [0.7], 5, natural=lambda theta: [-theta[0], theta[0] ** 2]
        ),
        "custom": fb.CustomFamily(compute_word_log_weight, 4, "abc"),
        "custom-theta": fb.CustomFamily(
            lambda x, theta: np.sin(theta @ x), 3, (-1, 0, 2), theta=draw_normal(size=3)
        ),
        "ising": fb.Ising(draw_normal(0, 0.5, 6), np.triu(draw_normal(0, 0.5, (6, 6)), 1)),
        "rbm": rbm,
        "joint-rbm": rbm.joint(),
        "dbm": fb.DBM(*deep_parameters),
        "joint-dbm": fb.DBM(*deep_parameters).joint(),
        "dbn": fb.DBN(*deep_parameters),
        "joint-dbn": fb.DBN(*deep_parameters).joint(),
        "mrf": fb.MRF([3, 4, 2, 1], factors, log=True),
        "mrf-zeros": fb.MRF([4] * 4, inequality_factors, evidence={3: 2}),
        "ergm-independent": fb.ERGM("edges", [-0.6], path_graph),
        "ergm": fb.ERGM("edges + kstar(2) + gwesp(0.5, fixed=TRUE)", [-0.2, -0.3, 0.6], path_graph),
        "ergm-directed": fb.ERGM("edges + mutual + ttriple", [-0.7, 0.9, 0.3], directed_graph),
        "ergm-bipartite": fb.ERGM("edges + b1star(2)", [-0.5, 0.4], bipartite_graph),
        "ergm-capped": fb.ERGM(
            "edges + triangle", [0.3, 0.8], path_graph, max_degree=2, structural_zeros=[(0, 3)]
        ),
        "replicated": fb.Replicated(fb.Ising([0.3, -0.2, 0.1], np.triu(draw_normal(0, 0.5, (3, 3)), 1)), 2),
    }


EXAMPLE_FAMILIES = _create_example_families()
