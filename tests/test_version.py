import subprocess
import sys
import tomllib
from pathlib import Path

import foes_bayes as fb


def test_version_matches_pyproject():
    pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    assert fb.__version__ == pyproject["project"]["version"]


def test_version_and_audit_do_not_import_pymc():
    source = "import sys, foes_bayes as fb; fb.__version__, fb.audit, fb.Block; print('pymc' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.stdout.strip() == "False", result.stderr
