"""The HTML report, as text and in a browser, and the individual plots."""

import os
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import foes_bayes as fb
from tests.auditing.test_models import build_idata
from tests.example_families import EXAMPLE_FAMILIES

INJECTED_MARKUP = "<b id=injected>$\\bad{$"
PLOT_FUNCTIONS = [
    fb.plot_lrep,
    fb.plot_term_shares,
    fb.plot_growth,
    fb.plot_stability_map,
    fb.plot_mode,
    fb.plot_predictive,
]

# A separate page, because the report's content security policy forbids scripts.
INSPECTOR_HTML = """<iframe src="report.html" style="width: 380px; height: 900px" onload="
const page = this.contentDocument, root = page.documentElement, verdict = page.querySelector('.verdict');
document.title = [
  verdict.textContent, verdict.getBoundingClientRect().top < 100, root.scrollWidth <= root.clientWidth,
  [...page.images].filter(image => image.naturalWidth).length, page.getElementById('injected') === null,
].join()"></iframe>"""


@pytest.fixture(scope="module")
def network_audit():
    graph = nx.Graph(list(nx.karate_club_graph().edges()))
    nx.set_node_attributes(graph, {node: INJECTED_MARKUP if node % 2 else "&" for node in graph}, "group")
    model = fb.ERGMModel("edges + nodefactor('group') + triangle", graph)
    theta = np.random.default_rng(0).normal([-2.4, 0, 0.59], 0.05, (200, 3))
    return fb.audit(model, build_idata(model, {"theta": theta}), time_budget=0.05)


def test_report_is_complete_self_contained_and_escaped(network_audit):
    html = network_audit.to_html()
    assert html.index('class="verdict">degenerate') < html.index("<figure")
    assert html.count("<figure") == 6 and "Posterior summary" in html and "Largest R-hat" in html
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert "<script" not in html and "<b id" not in html and "&lt;b id=injected&gt;" in html
    assert "<html" not in network_audit._repr_html_() and "complete graph" in network_audit._repr_html_()


def test_report_fits_mobile_viewport_in_chromium(network_audit, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    network_audit.to_html(tmp_path / "report.html")
    (tmp_path / "inspector.html").write_text(INSPECTOR_HTML)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    browser_process = subprocess.run(
        [*command, (tmp_path / "inspector.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert re.search("<title>(.*)</title>", browser_process.stdout)[1] == "degenerate,true,true,6,true"


def test_plots_use_supplied_axes_and_literal_labels():
    table = pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(50, 5)), columns=[INJECTED_MARKUP, *"bcde"]
    )
    audit = fb.audit(EXAMPLE_FAMILIES["rbm"], data=table)
    figure, axes = plt.subplots(2, 3)
    for plot_function, ax in zip(PLOT_FUNCTIONS, axes.flat, strict=True):
        assert plot_function(audit, ax=ax) is ax and ax.get_xlabel()
    figure.canvas.draw()
    assert axes[1, 1].get_xticklabels()[0].get_text() == INJECTED_MARKUP
    plt.close(figure)


@pytest.mark.parametrize(
    ("name", "expected_figure_count"),
    [("custom", 3), ("mrf", 4), ("mrf-zeros", 0), ("ergm-capped", 6), ("joint-dbn", 4)],
)
def test_report_omits_unsupported_figures(name, expected_figure_count):
    assert fb.audit(EXAMPLE_FAMILIES[name]).to_html().count("<figure") == expected_figure_count


def test_existing_file_requires_overwrite(tmp_path):
    audit, path = fb.audit(EXAMPLE_FAMILIES["mrf-zeros"]), tmp_path / "earlier"
    path.write_text("kept")
    for write_output in audit.to_html, audit.to_json:
        with pytest.raises(fb.InputError, match="exists"):
            write_output(path)
    assert path.read_text() == "kept"
    assert audit.to_json(path, overwrite=True) == path.read_text()
