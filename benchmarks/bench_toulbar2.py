"""Exact LREP of a dense Ising model on 40 spins, beside toulbar2 (the Debian package) on the same instance."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import foes_bayes as fb
from benchmarks.harness import measure_cpu_per_call, report_metric, time_call


def find_toulbar2_mode(distribution):
    with tempfile.TemporaryDirectory() as working_directory:
        fb.MRF.from_ising(distribution).to_uai(Path(working_directory) / "model.uai")
        subprocess.run(
            ["toulbar2", "model.uai", "-w=mode.sol"], cwd=working_directory, check=True, capture_output=True
        )
        return distribution.decode(np.loadtxt(Path(working_directory) / "mode.sol", dtype=int))


def main(data_directory):
    rng = np.random.default_rng(0)
    distribution = fb.Ising(rng.normal(size=40), np.triu(rng.normal(size=(40, 40)), 1))
    result, package_seconds = fb.lrep(distribution), measure_cpu_per_call(lambda: fb.lrep(distribution))
    assert result.exact
    report_metric("dense Ising, 40 spins, both extremes: foes_bayes", package_seconds, "CPU s")
    if shutil.which("toulbar2") is None:
        print("  toulbar2 is not installed")
        return
    (mode, anti_mode), peer_seconds, _ = time_call(
        lambda: (find_toulbar2_mode(distribution), find_toulbar2_mode(-distribution))
    )
    np.testing.assert_allclose(
        distribution.log_weight(mode) - distribution.log_weight(anti_mode), result.value, rtol=1e-6
    )
    report_metric("dense Ising, 40 spins, both extremes: toulbar2", peer_seconds, "CPU s")
    report_metric("speed-up, with the same LREP", peer_seconds / package_seconds, "x", min_target=10)
