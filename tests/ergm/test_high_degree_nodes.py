import networkx as nx
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.ergm.graph.adjacency import MAX_BITSET_BITS


@pytest.mark.parametrize("directed", [False, True])
def test_high_degree_statistics_are_exact_under_bitset_collisions(directed):
    n = 2 * MAX_BITSET_BITS + 100
    graph = nx.gnm_random_graph(n, 3 * n, seed=0, directed=directed)
    graph.add_edges_from([(0, k) for k in range(1, n, 2)] + [(k, 7) for k in range(8, n, 3)])
    y = nx.to_scipy_sparse_array(graph, range(n))
    if directed:
        formula = "mutual + ttriple + ctriple"
        expected = [(y * y.T).sum() / 2, (y @ y * y).sum(), (y @ y * y.T).sum() / 3]
    else:
        formula, expected = "triangle", [(y @ y * y).sum() / 6]
    np.testing.assert_array_equal(fb.network_statistics(formula, graph), expected)
