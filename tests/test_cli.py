import json
import subprocess
import sys
import warnings

import networkx as nx
import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes import cli

SPEC_TEXT = (
    '[data]\nties = "edges.csv"\nnodes = "nodes.csv"\n[model]\nformula = "edges + nodematch(\'club\')"\n'
)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run the command in a directory with the karate club files. Return its exit code, stdout and stderr."""
    graph = nx.karate_club_graph()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    nx.to_pandas_edgelist(graph)[["source", "target"]].to_csv("edges.csv", index=False)
    (tmp_path / "nodes.csv").write_text(
        "id,club\n" + "".join(f"{i},{club_name}\n" for i, club_name in graph.nodes(data="club"))
    )

    def invoke_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["foes-bayes", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return (exit_info.value.code or 0, *capsys.readouterr())

    return invoke_main


def test_demo_writes_auditable_fit_and_requires_overwrite_flag(run_cli, tmp_path):
    exit_code, stdout, _ = run_cli("demo", "--out", "result")
    assert (exit_code, "Verdict: stable" in stdout) == (0, True)
    assert sorted(file.name for file in (tmp_path / "result").iterdir()) == ["fit.nc", "report.html"]
    assert "--overwrite" in run_cli("demo", "--out", "result")[2]
    assert run_cli("audit", "result/fit.nc")[0] == 0
    assert json.loads((tmp_path / "foes-audit/audit.json").read_text())["verdict"] == "stable"


def test_windows_specification_matches_equivalent_flags(run_cli, tmp_path):
    (tmp_path / "specs").mkdir()
    text = "\ufeff" + SPEC_TEXT.replace('"edges.csv"', r"'..\edges.csv'").replace("nodes.csv", "../nodes.csv")
    (tmp_path / "specs/club.toml").write_text(
        text + "[fit]\nrandom_seed = 3\n", encoding="utf-8", newline="\r\n"
    )
    assert run_cli("fit", "specs/club.toml", "--out", "a")[0] == 0
    flags = ["--ties", "edges.csv", "--nodes", "nodes.csv", "--formula", "edges + nodematch('club')"]
    assert run_cli("fit", *flags, "--seed", "3", "--out", "b")[0] == 0
    assert fb.load("a/fit.nc")[1].posterior.equals(fb.load("b/fit.nc")[1].posterior)


def test_fit_reads_table_from_flags(run_cli, tmp_path):
    rows = np.random.default_rng(0).choice(["yes", "no"], (40, 3))
    (tmp_path / "t.csv").write_text(
        "ID;a;b;c\n" + "".join(f"p{i};{';'.join(row)}\n" for i, row in enumerate(rows))
    )
    assert "'ID' holds 'p0'" in run_cli("fit", "--table", "t.csv", "--hidden", "1")[2]
    assert run_cli("fit", "--table", "t.csv", "--exclude", "id", "--hidden", "1", "--draws", "50")[0] == 0
    np.testing.assert_array_equal(fb.load("foes-fit/fit.nc")[0].observed > 0, rows == "yes")


def test_reader_option_resolves_ambiguous_header(run_cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("ann,bob\ncy,di\ndi,ed\n")
    flags = ["fit", "--ties", "pairs.csv", "--formula", "edges"]
    assert "header=False" in run_cli(*flags)[2]
    assert "Did you mean 'header'" in run_cli(*flags, "--read", "heder=False")[2]
    assert "5 nodes and 3 ties" in run_cli(*flags, "--read", "header=False")[1]


def test_coefficients_from_r_are_audited(run_cli, tmp_path):
    (tmp_path / "coef.csv").write_text("triangle,edges\n0.59,-2.4\n")
    _, stdout, _ = run_cli("audit", "coef.csv", "--formula", "edges + triangle", "--ties", "edges.csv")
    assert "Verdict: degenerate" in stdout


def test_infer_prints_log_z_and_marginals(run_cli, tmp_path):
    (tmp_path / "m.uai").write_text("MARKOV 2 2 2 1 2 0 1 4 1 2 3 4")
    _, stdout, _ = run_cli("infer", "m.uai", "--marginals")
    assert f"log Z = {np.log(10):.12g} (exact" in stdout
    assert "0 0.3 0.7" in stdout


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        (SPEC_TEXT.replace("formula", "formual"), "formula"),
        (SPEC_TEXT.replace("nodes =", "node ="), "Did you mean 'nodes'"),
        (SPEC_TEXT.replace("[model]", "[modle]"), "Did you mean 'model'"),
        (SPEC_TEXT + "max_degre = 3\n", "Did you mean 'max_degree'"),
        (SPEC_TEXT + "[fit]\ndraw = 5\n", "Did you mean 'draws'"),
        (SPEC_TEXT + "[fit]\ndraws = 'many'\n", "must be an integer"),
        (SPEC_TEXT + "[fit]\ncores = 'all'\n", "must be an integer"),
        (SPEC_TEXT + "[prior]\nc = -1\n", "positive"),
        (SPEC_TEXT + "kind = 'ising'\n", "cannot be fitted to a network"),
        (SPEC_TEXT.replace("nodematch", "nodemach"), "Did you mean 'nodematch'"),
        (SPEC_TEXT.replace("club", "clubs"), "Did you mean 'club'"),
        (SPEC_TEXT.replace("edges.csv", "absent.csv"), "absent.csv is not a file"),
        (SPEC_TEXT.replace('"', "", 1), "not valid TOML"),
        ("", "one source of data"),
    ],
)
def test_invalid_specification_prints_one_error_line(run_cli, tmp_path, spec, expected_message):
    (tmp_path / "spec.toml").write_text(spec)
    exit_code, _, stderr = run_cli("fit", "spec.toml")
    assert (exit_code, stderr.count("\n")) == (1, 1)
    assert expected_message in stderr
    assert not (tmp_path / "foes-fit").exists()


def test_help_and_audits_of_weights_do_not_load_pymc():
    script = (
        "import sys, foes_bayes.cli, foes_bayes as fb; assert 'numpy' not in sys.modules;"
        "fb.audit(fb.RBM([0.1, 0.2], [0.0], [[0.3], [0.1]])); assert 'pymc' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("output_flags", [[], ["--out", "result"], ["--out", "edges.csv/result"]])
def test_unwritable_output_directory_is_reported_before_fitting(run_cli, monkeypatch, output_flags):
    def deny_write(**_):
        raise PermissionError(13, "Permission denied")

    # Permission bits do not stop root.
    monkeypatch.setattr("foes_bayes.core.files.tempfile.TemporaryFile", deny_write)
    monkeypatch.setattr(fb.Model, "fit", lambda *_, **__: pytest.fail("the fit started"))
    exit_code, _, stderr = run_cli("fit", "--ties", "edges.csv", "--formula", "edges", *output_flags)
    assert (exit_code, "Cannot write to the directory" in stderr) == (1, True)


def test_fit_is_saved_to_fallback_path_if_output_path_becomes_unusable(run_cli, tmp_path, monkeypatch):
    original_fit = fb.Model.fit

    def fit_and_occupy_path(*arguments, **options):
        (tmp_path / "result/fit.nc").write_text("another process")
        return original_fit(*arguments, **options)

    monkeypatch.setattr(fb.Model, "fit", fit_and_occupy_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    exit_code, _, stderr = run_cli("fit", "--ties", "edges.csv", "--formula", "edges", "--out", "result")
    assert (exit_code, (tmp_path / "result/fit.nc").read_text()) == (1, "another process")
    assert fb.load(stderr.split("The fit is saved in ")[1].strip())[1].posterior.sizes["draw"] == 1000


def test_failed_audit_reports_saved_fit_path(run_cli, monkeypatch):
    def fail_audit(*_, **__):
        raise fb.AccuracyError("budget exceeded")

    monkeypatch.setattr(fb, "audit", fail_audit)
    exit_code, stdout, _ = run_cli("fit", "--ties", "edges.csv", "--formula", "edges", "--out", "result")
    assert (exit_code, fb.load(stdout.split("The fit is saved in ")[1].strip())[0].kind) == (1, "ergm")
