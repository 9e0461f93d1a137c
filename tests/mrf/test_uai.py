import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foes_bayes as fb
from tests.mrf.cases import EDGE_CASE_MRFS, compute_log_weights

SMALL_MODEL_TEXT = "MARKOV 2 2 2 1 2 0 1 4 1 2 3 4"


@pytest.fixture(scope="module")
def uai_reader(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uai")

    def read_model(model, evidence=None):
        (directory / "m.uai").write_bytes(model if isinstance(model, bytes) else model.encode())
        (directory / "m.evid").write_text(evidence or "")
        return fb.MRF.from_uai(directory / "m.uai", evidence=directory / "m.evid")

    return read_model


def test_last_scope_variable_varies_fastest(uai_reader):
    np.testing.assert_allclose(np.exp(compute_log_weights(uai_reader(SMALL_MODEL_TEXT))), [1, 2, 3, 4])
    np.testing.assert_allclose(
        np.exp(compute_log_weights(uai_reader(SMALL_MODEL_TEXT.replace("2 0 1", "2 1 0")))), [1, 3, 2, 4]
    )


def test_parser_accepts_whitespace_and_notation_variants(uai_reader):
    irregular_text = "\ufeffbayes\r\n2\r\n 2\t2\r\n\r\n1\r\n2 0\r\n1 4 1.0e0 +2.\r\n30E-1 4\r\n\r\n"
    np.testing.assert_allclose(
        compute_log_weights(uai_reader(irregular_text)), compute_log_weights(uai_reader(SMALL_MODEL_TEXT))
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1 1 0", {1: 0}), ("1\n1 1 0", {1: 0}), ("2 1 0 0 1", {0: 1, 1: 0}), ("0", {}), ("1 0", {}), ("", {})],
)
def test_parser_accepts_both_evidence_formats(uai_reader, text, expected):
    assert uai_reader(SMALL_MODEL_TEXT, text).evidence == expected


@pytest.mark.parametrize("name", ["plain-0", "zeros-1", "observed-2"])
def test_model_round_trips_through_uai(name, tmp_path):
    mrf = EDGE_CASE_MRFS[name]
    mrf.to_uai(tmp_path / "m.uai", tmp_path / "m.evid")
    restored_mrf = fb.MRF.from_uai(tmp_path / "m.uai", tmp_path / "m.evid")
    with pytest.raises(fb.InputError, match="exists"):
        mrf.to_uai(tmp_path / "m.uai")
    assert restored_mrf.evidence == mrf.evidence
    np.testing.assert_allclose(compute_log_weights(restored_mrf), compute_log_weights(mrf), atol=1e-12)


def test_to_uai_rejects_potentials_outside_float_range(tmp_path):
    with pytest.raises(fb.InputError, match="Factor 0"):
        fb.MRF([2], [([0], [0, -800])], log=True).to_uai(tmp_path / "m.uai")


@pytest.mark.parametrize(
    ("model", "evidence", "message"),
    [
        ("", None, "MARKOV or BAYES"),
        ("MARKOV", None, "ends before"),
        (SMALL_MODEL_TEXT.replace("3", "three"), None, "'three'"),
        (SMALL_MODEL_TEXT.replace("3", "-3"), None, "factor 0 holds -3"),
        (SMALL_MODEL_TEXT[:-2], None, "1 numbers short"),
        (SMALL_MODEL_TEXT + " 5", None, "1 numbers after"),
        (SMALL_MODEL_TEXT.replace("1 4", "1 5"), None, "declares 5 entries"),
        (SMALL_MODEL_TEXT.replace("0 1", "0 2"), None, "names variable 2"),
        (SMALL_MODEL_TEXT.replace("0 1", "0 0.5"), None, "non-negative integer"),
        (SMALL_MODEL_TEXT, "1 5 0", "site 5"),
        (SMALL_MODEL_TEXT, "2 0 0 0 1", "both state"),
        (SMALL_MODEL_TEXT, "2 1 0 0 1 0 1", "one sample"),
        ("MARKOV 999999999999 2 2", None, "declares 999999999999 variables"),
        ("MARKOV 1 999999999999 0", None, "may have 65,536 states"),
        ("MARKOV 90 " + "2 " * 90 + "1 90 " + " ".join(map(str, range(90))), None, r"2\^90"),
    ],
)
def test_malformed_or_oversized_file_raises_input_error(uai_reader, model, evidence, message):
    with pytest.raises(fb.InputError, match=message):
        uai_reader(model, evidence)


TOKEN_STRATEGY = st.sampled_from(
    ["0", "1", "2", "3", "-1", "0.5", "1e400", "nan", "1e18", "x", "1-2", "\0", "", "2 2"]
)


@settings(max_examples=300)
@given(
    st.dictionaries(st.integers(0, 17), TOKEN_STRATEGY, max_size=3),
    st.lists(TOKEN_STRATEGY, max_size=4),
    st.binary(max_size=2),
)
def test_fuzzed_file_parses_or_raises_input_error(uai_reader, edits, evidence, trailing_bytes):
    tokens = ["MARKOV", "2", "2", "2", "2", "1", "1", "2", "0", "1", "2", "1", "0", "4", "1", "2", "3", "4"]
    text = " ".join(edits.get(i, token) for i, token in enumerate(tokens))
    with contextlib.suppress(fb.InputError):
        mrf = uai_reader(text.encode() + trailing_bytes, " ".join(evidence))
        assert (compute_log_weights(mrf) < np.inf).all()
