"""Loopy belief propagation against pyGMs and PGMax, and on a million sites.

PGMax is large, so it has a separate environment: set PGMAX_PYTHON to that environment's interpreter.
Our times are of the whole call, in float64. The peers' times exclude building and compiling the model.
"""

import os
import resource
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import foes_bayes as fb
from benchmarks.harness import measure_cpu_per_call, report_metric, time_call

SWEEP_COUNT = 200


def create_random_grid(side_length, max_coupling=0.5, seed=0):
    rng, edges = np.random.default_rng(seed), fb.grid_edges((side_length, side_length))
    return fb.Ising.from_edges(
        rng.uniform(-0.5, 0.5, side_length**2), edges, rng.uniform(-max_coupling, max_coupling, len(edges))
    )


def benchmark_propagation(name, family, n_edges):
    def run_propagation():
        return fb.belief_propagation(family, iterations=SWEEP_COUNT, tolerance=0, damping=0)

    seconds = measure_cpu_per_call(run_propagation)
    report_metric(f"{name}: foes_bayes", 2e-6 * n_edges * SWEEP_COUNT / seconds, "M msg/s")
    return seconds, np.asarray(run_propagation().marginals)


def compare_with_pgmax(name, seconds, marginals, min_speedup, **arrays):
    if not (interpreter := os.environ.get("PGMAX_PYTHON")):
        print(f"  {name}: PGMax skipped, since PGMAX_PYTHON is not set")
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        np.savez(array_path := Path(temporary_directory, "grid.npz"), **arrays)
        single_thread_flags = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
        script = Path(__file__).with_name("peers_pgmax.py")
        subprocess.run(
            [interpreter, script, array_path, str(SWEEP_COUNT)],
            env=os.environ | single_thread_flags,
            check=True,
        )
        peer_result = dict(np.load(array_path))
    report_metric(
        f"{name}: PGMax (float32)",
        2e-6 * len(arrays["edges"]) * SWEEP_COUNT / peer_result["seconds"],
        "M msg/s",
    )
    report_metric(f"{name}: speed over PGMax", peer_result["seconds"] / seconds, "x", min_target=min_speedup)
    report_metric(
        f"{name}: max difference from PGMax",
        np.abs(peer_result["marginals"] - marginals).max(),
        max_target=1e-4,
    )


def compare_with_pygms(name, ising, seconds, marginals):
    from pygms.ising import LBP, Ising

    model = Ising()
    model.h, model.L = ising.fields, sparse.csr_matrix(ising.sparse_couplings)
    (_, beliefs), peer_seconds, _ = time_call(lambda: LBP(model, maxIter=SWEEP_COUNT))
    report_metric(f"{name}: pyGMs", 2e-6 * len(ising.edges[1]) * SWEEP_COUNT / peer_seconds, "M msg/s")
    report_metric(f"{name}: speed over pyGMs", peer_seconds / seconds, "x", min_target=4)
    report_metric(
        f"{name}: max difference from pyGMs", np.abs(beliefs - marginals[:, 1]).max(), max_target=1e-6
    )


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)  # a fixed number of sweeps counts as not converged
    beliefs, seconds, _ = time_call(lambda: fb.belief_propagation(create_random_grid(1000)))
    report_metric(f"1000x1000 Ising: build, and converge in {beliefs.iterations} sweeps", seconds, "s")
    report_metric(
        "1000x1000 Ising: peak memory",
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "MB",
        max_target=1024,
    )
    del beliefs

    name, ising = "100x100 Ising", create_random_grid(100)
    edges, couplings = ising.edges
    seconds, marginals = benchmark_propagation(name, ising, len(edges))
    compare_with_pygms(name, ising, seconds, marginals)
    unary, tables = np.outer(ising.fields, [-1, 1]), couplings[:, None, None] * (2 * np.eye(2) - 1)
    compare_with_pgmax(name, seconds, marginals, 4, unary=unary, edges=edges, tables=tables)

    name, rng, edges = "50x50 five-state Potts", np.random.default_rng(0), fb.grid_edges((50, 50))
    unary, couplings = rng.normal(size=(2500, 5)), rng.uniform(0, 1, len(edges))
    seconds, marginals = benchmark_propagation(name, fb.MRF.grid((50, 50), 5, couplings, unary), len(edges))
    compare_with_pgmax(
        name, seconds, marginals, 2, unary=unary, edges=edges, tables=couplings[:, None, None] * np.eye(5)
    )
