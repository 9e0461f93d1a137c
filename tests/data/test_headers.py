import pandas as pd
import pytest

import foes_bayes as fb

pytestmark = pytest.mark.filterwarnings("error")

QUALTRICS_CSV = (
    "id,Q1,Q2\nResponse ID,Do you smoke?,Do you drink?\n"
    '"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'
    "a,Yes,No\nb,No,No\n"
)


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    ("header", "column_names"),
    [(None, ["Q1", "Q2"]), (1, ["Q1", "Q2"]), (2, ["Do you smoke?", "Do you drink?"])],
)
def test_qualtrics_header_rows_are_not_data(write_file, header, column_names):
    with pytest.warns(fb.Notice, match="line 3 as part of a Qualtrics header"):
        table = fb.read_table(write_file("t.csv", QUALTRICS_CSV), header=header)
    assert table[column_names].to_numpy().tolist() == [[1, 0], [0, 0]]


def test_qualtrics_header_rows_are_not_nodes(write_file):
    with pytest.warns(fb.Notice, match="Qualtrics"):
        graph = fb.read_network(write_file("e.csv", "from,to\na,b\n"), write_file("n.csv", QUALTRICS_CSV))
    assert list(graph) == ["a", "b"]


def test_surveymonkey_header_rows_are_merged(write_file):
    text = "Respondent ID,Smokes,Pets,,\n,Response,Cat,Dog,Fish\n11,Yes,1,0,0\n12,No,0,1,0\n"
    with pytest.warns(fb.Notice, match="line 2 as part of a SurveyMonkey header"):
        table = fb.read_table(write_file("t.csv", text))
    assert list(table) == ["Respondent ID", "Smokes", "Pets - Cat", "Pets - Dog", "Pets - Fish"]
    assert table.to_numpy().tolist() == [[11, 1, 1, 0, 0], [12, 0, 0, 1, 0]]


def test_other_second_header_rows_are_rejected(write_file):
    edges = write_file("e.csv", "from,to\n1,2\n2,3\n")
    with pytest.raises(fb.InputError, match=r"line 2: .* look like a header"):
        fb.read_table(write_file("t.csv", "id,age\n,years\n1,30\n2,41\n"))
    with pytest.raises(fb.InputError, match=r"line 2: .* look like a header"):
        fb.read_network(edges, write_file("n.csv", "id,age\nPerson,years\n1,30\n2,41\n3,50\n"))
    with pytest.raises(fb.InputError, match=r"line 2: .* look like a header"):
        fb.read_network(write_file("e.csv", "from,to\nAsker,Adviser\n1,2\n2,3\n"))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("a Boston\nb Salem\nc Salem\n", {"x1": "Boston"}),
        ("c Salem\na Boston\nb Salem\n", {"x1": "Boston"}),
        ("c 1\na 2\nb 3\n", {"x1": 2}),
        ("id office\na Boston\nb Salem\nc Salem\n", {"office": "Boston"}),
        ("person age\na 30\nb 41\nc 50\n", {"age": 30}),
    ],
)
def test_node_table_inherits_header_false_unless_header_is_detected(write_file, nodes, expected):
    graph = fb.read_network(write_file("e.txt", "a b\n"), write_file("n.txt", nodes), header=False)
    assert (sorted(graph), graph.nodes["a"]) == (["a", "b", "c"], expected)


@pytest.mark.parametrize(
    ("edges", "header", "office"), [("a b\n", False, "Lowell"), ("from to\na b\n", None, "Salem")]
)
def test_ambiguous_first_node_row_requires_node_header(write_file, edges, header, office):
    files = write_file("e.txt", edges), write_file("n.txt", f"c {office}\na Boston\nb Salem\n")
    with pytest.raises(fb.InputError, match="node_header=False"):
        fb.read_network(*files, header=header)
    assert list(fb.read_network(*files, header=header, node_header=False)) == ["c", "a", "b"]


@pytest.mark.parametrize("text", [",tea,ball\nann,1,0\nbob,0,1\nTotal,1,1\n", ",tea,Sum\nann,1,1\nbob,0,0\n"])
def test_matrix_totals_are_rejected(write_file, text):
    with pytest.raises(fb.InputError, match="looks like a total"):
        fb.read_network(write_file("m.csv", text), bipartite=True)


def test_matrix_row_labels_in_last_column_are_detected(write_file):
    graph = fb.read_network(write_file("m.csv", "c,b,a,\n0,1,0,a\n0,0,1,b\n0,0,0,c\n"))
    assert (list(graph), list(graph.edges)) == (["a", "b", "c"], [("a", "b")])


@pytest.mark.parametrize("transpose", [False, True])
def test_directed_triangular_matrix_is_not_mirrored(write_file, transpose):
    matrix = pd.DataFrame([[0, 1, 0], [None, 0, 1], [None, None, 0]], index=list("abc"), columns=list("abc"))
    matrix, expected = (
        (matrix.T, [("b", "a"), ("c", "b")]) if transpose else (matrix, [("a", "b"), ("b", "c")])
    )
    for source in matrix, write_file("m.csv", matrix.to_csv()):
        with pytest.warns(fb.Notice, match="3 dyads have no value"):
            assert list(fb.read_network(source, directed=True).edges) == expected
