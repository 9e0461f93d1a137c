import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import foes_bayes as fb

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def extract_examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL
    )


@pytest.mark.examples
@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "page.py").write_text("\n".join(extract_examples(page)), encoding="utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.examples
@pytest.mark.parametrize(
    "spec_path", sorted(ROOT.glob("models/*.toml")), ids=lambda spec_path: spec_path.name
)
def test_example_specification_fits(spec_path):
    spec = fb.read_spec(spec_path)
    idata = spec.build().fit(**spec.fit_settings() | {"draws": 200, "chains": 2}, progressbar=False)
    assert idata.posterior.sizes["draw"] == 200


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_api_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/build_api.py"))["build_reference"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == expected, "run make api"


def test_public_signatures_can_be_inspected():
    # Evaluating an annotation that is imported only for type checking raises NameError.
    public_objects = [getattr(fb, name) for name in fb.__all__]
    members = [
        member
        for cls in filter(inspect.isclass, public_objects)
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
    ]
    signatures = [
        inspect.signature(function) for function in filter(inspect.isfunction, public_objects + members)
    ]
    assert len(signatures) > 100
