import networkx as nx
import numpy as np
import pandas as pd
import pytest

import foes_bayes as fb

PAIRS = [(3, 1), (0, 2), (1, 2)]
EXPECTED_EDGES = [[0, 2], [1, 2], [1, 3]]
NAMED_TABLE = pd.DataFrame(np.eye(4), columns=list("abcd"))
NAMED_ADJACENCY = nx.to_pandas_adjacency(nx.relabel_nodes(nx.Graph(PAIRS), dict(enumerate("abcd"))))


@pytest.mark.parametrize(
    ("table", "adjacency"),
    [
        (np.eye(4), nx.to_pandas_adjacency(nx.Graph(PAIRS))),
        (NAMED_TABLE, NAMED_ADJACENCY),
        (NAMED_TABLE, NAMED_ADJACENCY.loc[list("dcba")]),
        (NAMED_TABLE, NAMED_ADJACENCY.reset_index(drop=True)),
        (NAMED_TABLE, pd.DataFrame(nx.to_numpy_array(nx.Graph(PAIRS), nodelist=range(4)))),
    ],
)
def test_adjacency_frame_is_matched_by_label(table, adjacency):
    assert fb.IsingModel(table, adjacency).edges.tolist() == EXPECTED_EDGES
    assert fb.MRFModel(table, adjacency).edges.tolist() == EXPECTED_EDGES


@pytest.mark.parametrize("axes", [["columns"], ["index", "columns"]])
def test_unknown_adjacency_label_is_named(axes):
    with pytest.raises(fb.InputError, match="typo"):
        fb.IsingModel(NAMED_TABLE, NAMED_ADJACENCY.rename(**{axis: {"a": "typo"} for axis in axes}))


def test_zero_weight_edge_is_no_edge():
    graph = nx.Graph(PAIRS)
    graph.add_edge(0, 1, weight=0)
    assert sorted(map(sorted, fb.IsingModel(np.eye(4), graph).edges.tolist())) == EXPECTED_EDGES
