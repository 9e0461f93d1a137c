import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import foes_bayes as fb

pytestmark = pytest.mark.filterwarnings("error")

GRAPH_WRITERS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "net": nx.write_pajek,
}
PAJEK_VERTICES = '*Vertices 4\n1 "a"\n2 "b"\n3 "c"\n4 "d"\n'
NODE_TABLE = pd.DataFrame({"id": [1, 2, 3, 4]})


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return fb.read_network(tmp_path / name, **options)

    return write_and_read


def describe_graph(graph):
    return graph.is_directed(), list(graph), sorted(graph.edges)


@pytest.mark.parametrize("compression", ["", ".gz"])
@pytest.mark.parametrize("graph_type", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("extension", GRAPH_WRITERS)
def test_graph_files_preserve_direction_isolates_and_attributes(tmp_path, extension, graph_type, compression):
    expected = graph_type([("ann lee", "bob"), ("cy", "bob")])
    expected.add_node("di")
    nx.set_node_attributes(expected, dict(zip(expected, ["01", "1", "NA", "yes"], strict=True)), "code")
    GRAPH_WRITERS[extension](expected, path := tmp_path / f"g.{extension}{compression}")
    graph = fb.read_network(path)
    assert describe_graph(graph) == describe_graph(expected)
    assert dict(graph.nodes(data="code")) == dict(expected.nodes(data="code"))


@pytest.mark.parametrize("extension", ["graphml", "gexf", "gml"])
def test_graph_files_preserve_bipartite_modes(tmp_path, extension):
    source = nx.davis_southern_women_graph()
    source.graph.clear()
    GRAPH_WRITERS[extension](source, path := tmp_path / f"g.{extension}")
    modes = [mode for _, mode in fb.read_network(path).nodes(data="bipartite")]
    assert modes == [0] * 18 + [1] * 14


def test_igraph_type_attribute_defines_modes(tmp_path):
    source = nx.Graph([(0, 1), (2, 3)])
    nx.set_node_attributes(source, dict(enumerate([True, False, False, True])), "type")
    nx.write_graphml(source, path := tmp_path / "g.graphml")
    assert dict(fb.read_network(path, bipartite=True).nodes(data="bipartite")) == {0: 1, 1: 0, 2: 0, 3: 1}
    with pytest.warns(fb.Notice, match="bipartite=True"):
        fb.read_network(path)


@pytest.mark.parametrize(
    ("sections", "directed", "expected"),
    [
        ("*Arcs\n*Edges\n1 2\n2 3\n", False, ["ab", "bc"]),
        ("*Arcs\n2 1\n% comment 1 2\n\n2\t3\n*Edges\n", True, ["ba", "bc"]),
        ("*Arcs\n3 1\n*Edges\n1 2\n", True, ["ab", "ba", "ca"]),
        ("*Arcslist\n1 2 3\n4\n", True, ["ab", "ac"]),
        ("*Edgeslist\n2 1 3\n", False, ["ab", "bc"]),
        ("*Matrix\n0 1.000 0 0\n0 0 0 0\n1 0 0 0\n0 0 0 0\n", True, ["ab", "ca"]),
        ('*Edges :1 "likes"\n1 2 1\n2 3 0\n', False, ["ab"]),
    ],
)
def test_pajek_sections_are_parsed(read_text, sections, directed, expected):
    text = "\ufeff" + f"*Network test\n{PAJEK_VERTICES}{sections}".replace("\n", "\r\n")
    assert describe_graph(read_text("g.NET", text)) == (directed, list("abcd"), list(map(tuple, expected)))


@pytest.mark.parametrize("sections", ["*Edges\n1 3\n2 4\n", "*Arcs\n1 3\n2 4\n", "*Matrix\n1 0 0\n0 1 0\n"])
def test_two_mode_pajek_needs_no_vertex_lines(read_text, sections):
    graph = read_text("g.net", "*Vertices 5 2\n" + sections)
    assert describe_graph(graph) == (False, [1, 2, 3, 4, 5], [(1, 3), (2, 4)])
    assert [mode for _, mode in graph.nodes(data="bipartite")] == [0, 0, 1, 1, 1]


def test_repeated_labels_do_not_merge_nodes(read_text):
    with pytest.warns(fb.Notice, match="O'Hara\" repeats"):
        graph = read_text("g.net", "*Vertices 3\n1 O'Hara\n2 O'Hara\n3 Li\n*Edges\n1 3\n")
    assert dict(graph.nodes(data="label")) == {1: "O'Hara", 2: "O'Hara", 3: "Li"}


def test_unlabelled_gml_merges_duplicate_edges_and_drops_zero_values(read_text):
    edges = "".join(
        f"edge [ source 1 target {head} value {value} ]" for head, value in [(2, 1), (2, 1), (3, 0)]
    )
    with pytest.warns(fb.Notice, match="merged 1 repeated"):
        graph = read_text("g.gml", f"graph\n[ node [ id 1 ] node [ id 2 ] node [ id 3 ] {edges} ]")
    assert describe_graph(graph) == (False, [1, 2, 3], [(1, 2)])


@pytest.mark.parametrize("convert_matrix", [np.array, sparse.coo_array])
@pytest.mark.parametrize(
    ("matrix", "expected", "modes"),
    [
        ([[0, 1, 0], [1, 0, 0], [0, 0, 0]], (False, [0, 1, 2], [(0, 1)]), [None] * 3),
        ([[0, 0, 0], [1, 0, 0], [0, 0, 0]], (True, [0, 1, 2], [(1, 0)]), [None] * 3),
        ([[0, 1, 0], [1, 0, 0]], (False, [0, 1, 2, 3, 4], [(0, 3), (1, 2)]), [0, 0, 1, 1, 1]),
    ],
)
def test_matrix_market_infers_direction_and_modes(tmp_path, convert_matrix, matrix, expected, modes):
    mmwrite(path := tmp_path / "g.mtx", convert_matrix(matrix))
    (tmp_path / "g.mtx.gz").write_bytes(gzip.compress(path.read_bytes()))
    for graph in fb.read_network(path), fb.read_network(tmp_path / "g.mtx.gz"):
        assert describe_graph(graph) == expected
        assert [mode for _, mode in graph.nodes(data="bipartite")] == modes


@pytest.mark.parametrize(
    ("text", "directed", "expected"),
    [
        ("Source,Target,Type\n2,1,Directed\n", True, [(2, 1)]),
        ("source,target,type\n2,1,undirected\n", False, [(1, 2)]),
        ("# Directed graph: votes.txt\n# FromNodeId\tToNodeId\n2\t1\n2\t3\n", True, [(2, 1), (2, 3)]),
        ("% asym unweighted\n2 1\n2 3\n", True, [(2, 1), (2, 3)]),
        ("% sym unweighted\n2 1\n2 3\n", False, [(1, 2), (2, 3)]),
    ],
)
def test_edge_list_metadata_sets_direction(read_text, text, directed, expected):
    assert describe_graph(read_text("e.txt", text, nodes=NODE_TABLE)) == (directed, [1, 2, 3, 4], expected)


def test_konect_modes_with_overlapping_ids_are_rejected(read_text):
    with pytest.raises(fb.InputError, match="both modes"):
        read_text("e.txt", "% bip unweighted\n1 1\n1 2\n", nodes=NODE_TABLE)


def test_undirected_rows_among_directed_rows_become_two_arcs(read_text):
    text = "Source,Target,Type,Weight\n2,1,Directed,5\n3,4,Undirected,7\n"
    with pytest.warns(fb.Notice, match="two arcs"):
        graph = read_text("e.csv", text, nodes=NODE_TABLE)
    assert sorted(graph.edges(data="weight")) == [(2, 1, 5), (3, 4, 7), (4, 3, 7)]


def test_directed_option_drops_direction_and_rejects_undirected_file(read_text):
    assert not read_text("g.net", PAJEK_VERTICES + "*Arcs\n2 1\n", directed=False).is_directed()
    with pytest.raises(fb.InputError, match="is undirected"):
        read_text("e.csv", "Source,Target,Type\n2,1,Undirected\n", directed=True)


def test_separator_option_reads_net_file_as_delimited_text(read_text):
    assert list(read_text("e.net", "1 2\n2 3\n", separator=" ", nodes=NODE_TABLE).edges) == [(1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("g.dl", "1 2\n", "UCINET"),
        ("g.##h", "1 2\n", "UCINET"),
        ("g.sav", "$FL2", "SPSS"),
        ("g.RData", "RDX3", "RData"),
        ("g.txt", "DL\nN=5\nformat=edgelist1\ndata:\n1 2\n2 3\n", "UCINET DL"),
        ("g.txt", PAJEK_VERTICES + "*Arcs\n1 2\n", "extension .net"),
        ("g.txt", "%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n", "extension .mtx"),
        ("g.dta", "1 2\n", "as Stata"),
        ("g.gml", "graph [ node [", "as GML"),
        ("g.gexf", "<gexf>", "as GEXF"),
        ("g.graphml.gz", "<graphml/>", "as GraphML"),
        ("g.mtx", "1 2\n", "as Matrix Market"),
        ("g.net", "1 2\n", "separator="),
        ("g.net", PAJEK_VERTICES + "*Arcs\n1 9\n", "'9', which is not a vertex"),
        ("g.net", PAJEK_VERTICES + "*Arcs :1\n1 2\n*Arcs :2\n2 3\n", "relations :1, :2"),
        ("g.net", PAJEK_VERTICES + "*Matrix\n0 1\n1 0\n", "not 4 by 4"),
        ("e.csv", "Source,Target,Type\n1,2,Directed\n2,3,\n", "line 3: Type must be"),
    ],
)
def test_unreadable_file_error_reports_format_or_cause(read_text, name, text, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        read_text(name, text)


@pytest.mark.parametrize("extension", ["dta", "parquet", "feather"])
def test_stata_parquet_and_feather_files_are_read(tmp_path, extension):
    def write_frame(name, columns):
        path, frame = tmp_path / f"{name}.{extension}", pd.DataFrame(columns)
        if extension == "dta":
            frame.to_stata(path, write_index=False)
        else:
            getattr(frame, f"to_{extension}")(path)
        return path

    ties = write_frame("ties", {"asker": ["a"], "adviser": ["b"]})
    graph = fb.read_network(ties, write_frame("nodes", {"person": ["a", "b"], "code": ["02", "7"]}))
    assert (list(graph.edges), dict(graph.nodes(data="code"))) == ([("a", "b")], {"a": "02", "b": "7"})
    table = fb.read_table(write_frame("table", {"sad": pd.Categorical(["Yes", "No"]), "tense": [0, 1]}))
    assert table.to_dict("list") == {"sad": [1, 0], "tense": [0, 1]}
