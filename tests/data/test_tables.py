import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import foes_bayes as fb
from foes_bayes.data.binary import parse_binary_table

CANONICAL_CSV = "sad,tired,tense\n1,0,1\n0,0,1\n1,,0\n0,1,1\n"
EXPECTED_TABLE = pd.DataFrame({"sad": [1, 0, 1, 0], "tired": [0, 0, np.nan, 1], "tense": [1, 1, 0, 1]})
HEADERLESS_CSV = CANONICAL_CSV.split("\n", 1)[1]


@pytest.fixture
def read_csv_table(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return fb.read_table(tmp_path / "t.csv", **options)

    return write_and_read


CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "spaces": CANONICAL_CSV.replace(",,", ",NA,").replace(",", "  "),
    "byte-order mark and CRLF": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "blank rows": "\n" + CANONICAL_CSV.replace("\n", "\n\n") + ",,\n",
    "title": "Mood survey\n" + CANONICAL_CSV,
    "padded title": "Mood survey,,\nWave 2,,\n,,\n" + CANONICAL_CSV,
    "title with a comma": "Mood survey, 2020\n\n" + CANONICAL_CSV,
    "comment": "# a, b, c\n" + CANONICAL_CSV,
    "separator hint": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "padding": CANONICAL_CSV.replace(",", " , ").replace("\n", "\u00a0\n"),
    "margins": "".join(f",{line},\n" for line in CANONICAL_CSV.split()),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CANONICAL_CSV.split()),
    "yes and no": CANONICAL_CSV.replace("1", "Yes").replace("0", "no"),
    "TRUE and FALSE": CANONICAL_CSV.replace("1", "TRUE").replace("0", "FALSE").replace(",,", ",NA,"),
    "decimal commas": CANONICAL_CSV.replace(",", ";")
    .replace("1", "1,0")
    .replace("0;", "0,0;")
    .replace("0,0;", "0;"),
    "header repeated": CANONICAL_CSV.replace("1,,0", "sad,tired,tense\n1,,0"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_yield_same_table(read_csv_table, text):
    pd.testing.assert_frame_equal(read_csv_table(text), EXPECTED_TABLE)


def test_gzip_and_excel_yield_same_table(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CANONICAL_CSV.encode()))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        EXPECTED_TABLE.astype({"sad": bool}).to_excel(
            workbook, index=False, startrow=2, startcol=1, sheet_name="Answers"
        )
        workbook.sheets["Answers"]["A1"] = "Mood survey"
    for name in "t.csv.gz", "t.xlsx":
        pd.testing.assert_frame_equal(fb.read_table(tmp_path / name), EXPECTED_TABLE)
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as workbook:
        EXPECTED_TABLE.to_excel(workbook, sheet_name="Copy")
    with pytest.raises(fb.InputError, match="'Answers', 'Copy'"):
        fb.read_table(tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(
        fb.read_table(tmp_path / "t.xlsx", sheet="Copy"), EXPECTED_TABLE, check_index_type=False
    )


def test_headerless_file_retains_first_row(read_csv_table):
    pd.testing.assert_frame_equal(
        read_csv_table(HEADERLESS_CSV), EXPECTED_TABLE.set_axis(["x0", "x1", "x2"], axis=1)
    )
    assert list(read_csv_table("0,1,2\n" + HEADERLESS_CSV)) == ["0", "1", "2"]
    assert len(read_csv_table("1,,\n" + HEADERLESS_CSV)) == 5


@pytest.mark.parametrize("corner_cell", ['"",', ""])
def test_r_row_names_become_index(read_csv_table, corner_cell):
    table = read_csv_table(corner_cell + "sad,tired\nann,1,0\nbob,0,0\n")
    assert table.to_dict("index") == {"ann": {"sad": 1, "tired": 0}, "bob": {"sad": 0, "tired": 0}}


def test_empty_row_emits_notice(read_csv_table):
    with pytest.warns(fb.Notice, match="lines 4"):
        read_csv_table(CANONICAL_CSV.replace("1,,0", ",,"))
    assert len(read_csv_table(CANONICAL_CSV.replace("1,,0", "NA,NA,NA"))) == 4


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CANONICAL_CSV + "1,0\n", "line 6: expected 3 fields"),
        (CANONICAL_CSV + "1,0,1,1\n", "line 6: '1' is in a column"),
        (CANONICAL_CSV + "Total,1,3\n", "note or a total"),
        (CANONICAL_CSV + "\nSource: clinic,,\n", "note or a total"),
        (CANONICAL_CSV.replace("tense", "sad"), "'sad' repeat"),
        ("Q1,Q2,Q3\n" + CANONICAL_CSV, "both look like a header"),
        ("0,1\n1,1\n1,0\n", "could be a header or data"),
        ("y,n\nn,n\ny,n\ny,y\n", "could be a header or data"),
        ("a;b\n1,234;1\n2,500;0\n", "decimal="),
        ('a,b\n1,"0\n1,1\n0,1\n', "never closed"),
        (CANONICAL_CSV.encode("utf-16"), "encoding="),
        (CANONICAL_CSV.replace("sad", "déprimé").encode("cp1252"), "encoding="),
    ],
)
def test_ambiguous_file_error_reports_cause(read_csv_table, text, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        read_csv_table(text)


def test_options_resolve_ambiguous_files(read_csv_table):
    assert read_csv_table("a;b\n1,234;1\n2,500;0\n", decimal=",")["a"].tolist() == [1.234, 2.5]
    pd.testing.assert_frame_equal(read_csv_table("Q1,Q2,Q3\n" + CANONICAL_CSV, header=2), EXPECTED_TABLE)
    pd.testing.assert_frame_equal(
        read_csv_table(CANONICAL_CSV.encode("utf-16"), encoding="utf-16"), EXPECTED_TABLE
    )
    pd.testing.assert_frame_equal(
        read_csv_table(CANONICAL_CSV.replace(",,", ",-9,"), missing=["-9"]), EXPECTED_TABLE
    )


@pytest.mark.parametrize("missing", ["-9", -9, ["-9"]])
def test_numeric_missing_marker_matches_by_value(read_csv_table, missing):
    np.testing.assert_array_equal(
        read_csv_table("a\n9\n-9\n-9.0\n", missing=missing)["a"], [9, np.nan, np.nan]
    )


def test_single_column_with_row_names_retains_header(read_csv_table):
    assert read_csv_table(",office\nann,Boston\nbob,Hartford\n").to_dict() == {
        "office": {"ann": "Boston", "bob": "Hartford"}
    }


BINARY_ROWS = np.array([[1, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize(
    "table",
    [
        BINARY_ROWS,
        2 * BINARY_ROWS - 1,
        BINARY_ROWS.astype(bool),
        BINARY_ROWS.tolist(),
        sparse.csr_matrix(BINARY_ROWS),
        np.where(BINARY_ROWS, " Yes", "NO"),
        pd.DataFrame(BINARY_ROWS).astype("boolean"),
        pd.DataFrame(BINARY_ROWS).astype("category"),
    ],
)
def test_all_codings_yield_same_spins(table):
    np.testing.assert_array_equal(parse_binary_table(table).spins, 2 * BINARY_ROWS - 1)


def test_columns_match_by_name_and_preserve_missing_cells():
    table = parse_binary_table(EXPECTED_TABLE, columns=["tense", "tired"])
    assert table.spins.tolist() == [[1, -1], [1, -1], [-1, 0], [1, 1]]
    assert parse_binary_table(table.to_frame()).spins.tolist() == table.spins.tolist()


def test_non_binary_column_requires_threshold():
    table = pd.DataFrame({"a": [0, 1, 1], "likert": [1, 3, 5]})
    with pytest.raises(fb.InputError, match="'likert' has the values 1, 3, 5"):
        parse_binary_table(table)
    assert parse_binary_table(table, {"likert": 3}).spins[:, 1].tolist() == [-1, 1, 1]
    with pytest.raises(fb.InputError, match="may mark a missing answer"):
        parse_binary_table(pd.DataFrame({"a": [0, 1], "b": [-1, 1]}))
