import re

import pandas as pd
import pytest

import foes_bayes as fb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read_codes(tmp_path):
    def write_and_read(cells, id_format="{}", **options):
        rows = "".join(f"{id_format.format(node)},{cell}\n" for node, cell in enumerate(cells))
        (tmp_path / "nodes.csv").write_text('"id","code"\n' + rows)
        graph = fb.read_network(pd.DataFrame({"from": [0], "to": [1]}), tmp_path / "nodes.csv", **options)
        return [code for _, code in graph.nodes(data="code")]

    return write_and_read


def assert_identical(actual, expected):
    assert [(type(value), value) for value in actual] == [(type(value), value) for value in expected]


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], ["01", "1", "2"], ["1E2", "100", "2"]])
def test_numerically_equal_codes_are_read_as_text(read_codes, tmp_path, codes):
    with pytest.warns(fb.Notice, match="column 'code' is read as text"):
        assert read_codes(codes) == codes
    with pytest.warns(fb.Notice, match="column 'code' is read as text"):
        assert fb.read_table(tmp_path / "nodes.csv")["code"].tolist() == codes


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["123456789012345678", "123456789012345679"], [123456789012345678, 123456789012345679]),
        (
            ["123456789012345678", "123456789012345679", ""],
            ["123456789012345678", "123456789012345679", None],
        ),
        (["1" * 24 + "2", "1" * 24 + "3"], ["1" * 24 + "2", "1" * 24 + "3"]),
        (["7", "7.0", "1e+05", "100000"], [7, 7, 100000, 100000]),
        (["1e+20", "0.5", "NA"], [1e20, 0.5, None]),
        (["\uff12\uff0e\uff15", "\u22121"], [2.5, -1.0]),
        (["07", "12"], [7, 12]),
        (['"1,5"', '"2,25"'], [1.5, 2.25]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (['"NA"', '"EU"', "NA", '""'], ["NA", "EU", None, None]),
        (['"02"', '"10"'], ["02", "10"]),
        (['"9"', '"10"'], ["9", "10"]),
        (['"yes"', '"no"'], ["yes", "no"]),
        (["yes", "no"], ["yes", "no"]),
        (['"say ""hi"", twice"', '"two\nlines"'], ['say "hi", twice', "two\nlines"]),
    ],
)
def test_attribute_types_are_inferred(read_codes, cells, expected):
    assert_identical(read_codes(cells), expected)


@pytest.mark.parametrize("cell", ["(4.25)", "4.25-", "#DIV/0!"])
def test_non_numeric_cell_is_reported(read_codes, cell):
    with pytest.warns(fb.Notice, match=re.escape(f"{cell!r} on line 3 is not a number")):
        assert read_codes(["1", cell, "2"]) == ["1", cell, "2"]


def test_fully_quoted_file_parses_numbers(read_codes):
    assert_identical(read_codes(['"9"', '"1.5"', '"NA"'], '"{}"'), [9.0, 1.5, None])
    assert_identical(read_codes(['"02"', '"10"'], '"{}"'), ["02", "10"])
    with pytest.warns(fb.Notice, match="quoted 'NA'"):
        assert read_codes(['"NA"', '"EU"'], '"{}"') == ["NA", "EU"]


def test_missing_option_applies_to_quoted_cells(read_codes):
    assert read_codes(['"NA"', '"EU"'], missing=["NA"]) == [None, "EU"]


def test_typed_sources_preserve_text_codes(tmp_path):
    nodes = pd.DataFrame({"id": [0, 1], "code": ["02", "10"], "age": [30, 41]})
    nodes.to_excel(tmp_path / "nodes.xlsx", index=False)
    for source in nodes, tmp_path / "nodes.xlsx":
        graph = fb.read_network(pd.DataFrame({"from": [0], "to": [1]}), source)
        assert dict(graph.nodes(data=True)) == nodes.set_index("id").to_dict("index")


def test_yes_no_attribute_works_as_factor_and_covariate():
    nodes = pd.DataFrame({"id": [0, 1, 2], "smokes": ["no", "yes", "no"]})
    graph = fb.read_network(pd.DataFrame({"from": [0, 1], "to": [1, 2]}), nodes)
    statistics = fb.network_statistics("nodefactor('smokes') + nodecov('smokes')", graph)
    assert statistics.to_dict() == {"nodefactor.smokes.yes": 2, "nodecov.smokes": 2}
