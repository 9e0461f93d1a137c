import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import foes_bayes as fb

EDGES_CSV = "source,target\n1,2\n2,3\n4,2\n"
NODES_CSV = "id,office,age\n5,Boston,61\n3,Hartford,40.5\n1,Boston,33\n4,Hartford,29\n2,Boston,50\n"
EXPECTED_TIES = {frozenset(pair) for pair in [(1, 2), (2, 3), (2, 4)]}
EXPECTED_ATTRIBUTES = pd.DataFrame(
    {"office": ["Boston", "Boston", "Hartford", "Hartford", "Boston"], "age": [33, 50, 40.5, 29, 61]},
    index=range(1, 6),
)
ADJACENCY_MATRIX = pd.DataFrame(0, index=range(1, 6), columns=range(1, 6))
ADJACENCY_MATRIX.loc[2, [1, 3, 4]] = ADJACENCY_MATRIX.loc[[1, 3, 4], 2] = 1

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read_csv_network(tmp_path):
    def write_and_read(ties=EDGES_CSV, nodes=NODES_CSV, **options):
        (tmp_path / "e.csv").write_bytes(ties.encode())
        (tmp_path / "n.csv").write_bytes((nodes or "").encode())
        return fb.read_network(tmp_path / "e.csv", nodes and tmp_path / "n.csv", **options)

    return write_and_read


def assert_expected_network(graph):
    assert set(map(frozenset, graph.edges)) == EXPECTED_TIES
    assert dict(graph.nodes(data=True)) == EXPECTED_ATTRIBUTES.to_dict("index")
    assert not graph.graph


LAYOUTS = {
    "clean": EDGES_CSV,
    "Windows": "\ufeff" + EDGES_CSV.replace(",", ";").replace("\n", "\r\n"),
    "title": "Advice ties, 1991\n\n" + EDGES_CSV.upper(),
    "no header": EDGES_CSV.split("\n", 1)[1],
    "comments and spaces": "# Nodes: 5 Edges: 3\n1 2\n2 3\n4 2\n",
    "other names": EDGES_CSV.replace("source,target", "asker,adviser"),
    "R's column names": EDGES_CSV.replace("source,target", "V1,V2"),
    "R's row numbers": '"","from","to"\n"1",1,2\n"2",2,3\n"3",4,2\n',
    "float ids": "source,target\n1.0,2.0\n2.0,3e+00\n4.0,2.0\n",
    "listed non-ties": "from,to,weight\n1,2,1\n1,3,0\n2,3,1\n4,2,1\n",
    "labelled matrix": ADJACENCY_MATRIX.to_csv(),
    "matrix with a named corner": ADJACENCY_MATRIX.rename_axis("id").to_csv(),
    "matrix with shuffled columns": ADJACENCY_MATRIX[[3, 1, 5, 2, 4]].to_csv(),
    "matrix from R": ADJACENCY_MATRIX.add_prefix("X").to_csv(index_label=False),
    "matrix with a header only": ADJACENCY_MATRIX.to_csv(index=False),
    "bare matrix": ADJACENCY_MATRIX.to_csv(index=False, header=False),
    "matrix under a title": "Advice\n" + ADJACENCY_MATRIX.to_csv(sep=";"),
    "matrix without zeros": ADJACENCY_MATRIX.replace(0, np.nan).to_csv(),
    "triangle": ADJACENCY_MATRIX.where(np.tri(5, dtype=bool)).to_csv(),
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_all_layouts_yield_same_network(read_csv_network, text):
    assert_expected_network(read_csv_network(text))


@pytest.mark.parametrize(
    "nodes",
    [
        NODES_CSV.replace(",", ";").replace(".", ","),
        "Partners,,\n" + NODES_CSV.replace("id", " ID ").replace(",", " , "),
        EXPECTED_ATTRIBUTES.to_csv(),
        EXPECTED_ATTRIBUTES.assign(id=EXPECTED_ATTRIBUTES.index).iloc[::-1].set_axis(range(1, 6)).to_csv(),
    ],
)
def test_node_table_variants_yield_same_attributes(read_csv_network, nodes):
    assert_expected_network(read_csv_network(nodes=nodes))


@pytest.mark.parametrize(
    "ties",
    [
        ADJACENCY_MATRIX,
        ADJACENCY_MATRIX.to_numpy(),
        sparse.csr_array(ADJACENCY_MATRIX.to_numpy()),
        [(1, 2), (2, 3), (4, 2)],
        pd.DataFrame({"to": [2, 3, 2], "from": [1, 2, 4]}),
        pd.DataFrame({"to": [2, 3, 2], "from": [1, 2, 4]}).value_counts().to_frame(),
        ADJACENCY_MATRIX.loc[[3, 1, 5, 2, 4]],
    ],
)
def test_in_memory_inputs_yield_same_network(ties):
    assert_expected_network(fb.read_network(ties, EXPECTED_ATTRIBUTES.rename_axis("id").iloc[::-1]))


def test_graphml_and_excel_yield_same_network(read_csv_network, tmp_path):
    nx.write_graphml(read_csv_network(), tmp_path / "g.graphml")
    assert_expected_network(fb.read_network(tmp_path / "g.graphml"))
    with pd.ExcelWriter(workbook_path := tmp_path / "g.xlsx") as writer:
        ADJACENCY_MATRIX.to_excel(writer, sheet_name="Ties")
        EXPECTED_ATTRIBUTES.to_excel(writer, sheet_name="People", index_label="id")
    assert_expected_network(fb.read_network(workbook_path, workbook_path, sheet="Ties", node_sheet="People"))


def test_direction_follows_column_names(read_csv_network):
    assert set(read_csv_network("to,from\n2,1\n1,2\n3,2\n", directed=True).edges) == {(1, 2), (2, 1), (2, 3)}
    assert set(
        read_csv_network(ADJACENCY_MATRIX.where(np.tri(5, dtype=bool), 0).to_csv(), directed=True).edges
    ) == {
        (2, 1),
        (3, 2),
        (4, 2),
    }


@pytest.mark.parametrize(
    ("ties", "nodes", "expected_message"),
    [
        (EDGES_CSV + "2,1\n1,2\n", NODES_CSV, "merged 2 repeated ties"),
        (EDGES_CSV + "3,3\n", NODES_CSV, "self-loops on 3"),
        (EDGES_CSV, NODES_CSV.replace("5,Boston", "5,BOSTON"), "'BOSTON' as 'Boston'"),
    ],
)
def test_input_normalization_emits_notice(read_csv_network, ties, nodes, expected_message):
    with pytest.warns(fb.Notice, match=expected_message):
        assert_expected_network(read_csv_network(ties, nodes))


def test_edge_list_without_node_table_warns_about_isolates(read_csv_network):
    with pytest.warns(fb.Notice, match="names 4 nodes"):
        assert list(read_csv_network(nodes=None)) == [1, 2, 3, 4]


def test_non_integer_ids_are_read_as_text(read_csv_network):
    graph = read_csv_network("from,to\nna,007\n", "id,vip\nNA,TRUE\n007,false\n7x,\n")
    assert dict(graph.nodes(data=True)) == {"NA": {"vip": True}, "007": {"vip": False}, "7x": {}}
    assert graph.has_edge("NA", "007")


def test_weights_missing_values_and_threshold_are_applied(read_csv_network):
    text = "from,to,weight\n1,2,3\n2,3,1\n4,2,NA\n"
    with pytest.warns(fb.Notice, match="unobserved"):
        graph, thresholded_graph = read_csv_network(text), read_csv_network(text, threshold=2)
    assert graph.graph["unobserved"] == [(4, 2)]
    assert (graph.number_of_edges(), graph[1][2], list(thresholded_graph.edges)) == (
        2,
        {"weight": 3},
        [(1, 2)],
    )


def test_two_mode_matrix_assigns_modes(read_csv_network):
    graph = read_csv_network(",tea,ball\nann,1,0\nbob,1,1\ncy,0,0\n", None, bipartite=True)
    assert dict(graph.nodes(data="bipartite")) == {"ann": 0, "bob": 0, "cy": 0, "tea": 1, "ball": 1}
    assert graph.number_of_edges() == 3


@pytest.mark.parametrize(
    ("ties", "nodes", "expected_message"),
    [
        (EDGES_CSV + "1,9\n", NODES_CSV, "does not list: '9'"),
        (EDGES_CSV + "5,\n", NODES_CSV, "line 5: a tie needs both ends"),
        (EDGES_CSV, NODES_CSV + "3,Boston,1\n", "line 7: the id '3' is listed twice"),
        (EDGES_CSV, NODES_CSV + "Total,,213\n", "note or a total"),
        ("from,to,friend\n1,2,1\n2,3,0\n", NODES_CSV, "weight='friend'"),
        ("from,to,weight\n1,2,-1\n", NODES_CSV, "threshold"),
        ("from,to,weight\n1,2,1\n2,1,0\n", NODES_CSV, "disagrees"),
        ("from,to\n1,2\n3,NA\n", None, "ends at 'NA'"),
        ("v1,v2\nv2,v3\n", None, "line 1: 'v1', 'v2' could be a header or a tie"),
        ("a,b\ni,j\nb,c\n", None, "line 2: 'i', 'j' could be a header or a tie"),
        ("0,5,2,7\n5,0,6,1\n2,6,0,9\n7,1,9,0\n", None, "labels or values"),
        ("from;to;weight\n1;2;1,5\n2;3;2.5\n", NODES_CSV, "decimal mark"),
        (EDGES_CSV, ",rank\n1,4\n2,3\n3,2\n4,1\n", "row labels or column 'rank'"),
        ("wave,a,b\n1,1,2\n", NODES_CSV, "ends="),
        ("ann,bob\ncy,di\n", None, "header=True or header=False"),
        ("from,to\nAnn,bob\nann,cy\n", None, "'Ann' and 'ann' one node"),
        (ADJACENCY_MATRIX.where(np.tri(5, dtype=bool), 0).to_csv(), NODES_CSV, "directed=True"),
        (LAYOUTS["bare matrix"], NODES_CSV.replace("\n5,", "\n9,"), "row numbers"),
        (",tea,ball,play\nann,1,0,1\nbob,1,1,0\n", None, "bipartite=True"),
    ],
)
def test_ambiguous_network_error_reports_cause(read_csv_network, ties, nodes, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        read_csv_network(ties, nodes)


@pytest.mark.parametrize("diagonal", ["0", "NA", ""])
def test_unlabelled_correlation_matrix_retains_first_node(read_csv_network, diagonal):
    text = "d,.5,.2,.7\n.5,d,.6,.1\n.2,.6,d,.9\n.7,.1,.9,d\n".replace("d", diagonal)
    assert list(read_csv_network(text, None, threshold=0.65).edges) == [(0, 3), (2, 3)]


def test_two_mode_matrix_numeric_row_labels_are_ids(read_csv_network):
    table = pd.DataFrame({"tea": [1, 1, 0], "ball": [0, 1, 0]}, index=[101, 102, 103])
    for graph in (
        read_csv_network(table.to_csv(index_label="person"), None, bipartite=True),
        read_csv_network((3 * table).to_csv(index_label="id"), None, bipartite=True, layout="matrix"),
        fb.read_network(table, bipartite=True, layout="matrix"),
    ):
        assert list(graph.edges) == [("101", "tea"), ("102", "tea"), ("102", "ball")]
    with pytest.raises(fb.InputError, match="ids or values"):
        read_csv_network((3 * table).to_csv(index_label="person"), None, bipartite=True, layout="matrix")


def test_graphml_bipartite_attribute_is_preserved(tmp_path):
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, {0: 0, 1: 1, 2: 0}, "bipartite")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    loaded_graph = fb.read_network(tmp_path / "g.graphml", bipartite=True)
    assert (list(loaded_graph.edges), dict(loaded_graph.nodes(data="bipartite"))) == (
        [(0, 1), (1, 2)],
        {0: 0, 1: 1, 2: 0},
    )


def test_header_is_distinguished_from_tie(read_csv_network):
    assert list(read_csv_network("0,1\nann,bob\n", "id\nann\nbob\n").edges) == [("ann", "bob")]
    graph = read_csv_network("source,target\nsource,a\nsource,target\na,target\n", "id\nsource\na\ntarget\n")
    assert graph.number_of_edges() == 3


def test_node_frame_index_supplies_ids():
    assert_expected_network(fb.read_network(ADJACENCY_MATRIX, EXPECTED_ATTRIBUTES.iloc[::-1]))
    assert_expected_network(fb.read_network(ADJACENCY_MATRIX.to_numpy(), EXPECTED_ATTRIBUTES.iloc[::-1]))


def test_invalid_options_raise_input_error(read_csv_network):
    with pytest.raises(fb.InputError, match="no header on line 99"):
        read_csv_network(ADJACENCY_MATRIX.to_csv(), header=99)
    with pytest.raises(fb.InputError, match="threshold must be finite"):
        read_csv_network(ADJACENCY_MATRIX.to_csv(), threshold=np.nan)
    with pytest.raises(fb.InputError, match="differ in length"):
        fb.read_network([(1, 2), (2, 3, 4)])
