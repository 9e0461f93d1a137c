"""Exact inference on grids against pyAgrum, and the tightness of the bounds on log Z."""

import resource

import numpy as np

import foes_bayes as fb
from benchmarks.bench_propagation import create_random_grid
from benchmarks.harness import measure_cpu_per_call, report_metric, time_call

# Upper bound less log Z at couplings of 0.5, 1 and 2: TRW with 15 Frank-Wolfe steps, and Merlin's mini-buckets.
PEER_GAPS = {
    ("trw", None): (2.65, 8.89, 25.7),
    ("hypertree", 4): (0.79, 4.60, 15.0),
    ("hypertree", 8): (0.087, 0.72, 3.44),
}


def build_pyagrum_inference(ising):
    """Build the network, and return the call that infers all its marginals."""
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    network = gum.MarkovRandomField()
    for i in range(ising.n_sites):
        network.add(f"x{i}", 2)
    network.beginTopologyTransformation()
    for i, field in enumerate(ising.fields):
        network.addFactor([f"x{i}"]).fillWith(np.exp([-field, field]).tolist())
    for (i, j), coupling in zip(*ising.edges, strict=True):
        network.addFactor([f"x{i}", f"x{j}"]).fillWith(np.exp(coupling * np.array([1, -1, -1, 1])).tolist())
    network.endTopologyTransformation()

    def infer_marginals():
        engine = gum.ShaferShenoyMRFInference(network)
        engine.makeInference()
        return np.array([engine.posterior(f"x{i}").toarray() for i in range(ising.n_sites)])

    return infer_marginals


def main(data_directory):
    fb.marginals(create_random_grid(12))
    result, seconds, _ = time_call(lambda: fb.log_z(create_random_grid(20), "exact"))
    report_metric(f"20x20 grid: log Z by {result.method}", seconds, "s")
    report_metric(
        "20x20 grid: peak memory",
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "MB",
        max_target=2048,
    )

    grid = create_random_grid(16)
    package_seconds = measure_cpu_per_call(lambda: fb.marginals(grid, "exact"))
    (marginals, peer_seconds, _) = time_call(build_pyagrum_inference(grid))
    report_metric("16x16 grid, all marginals: foes_bayes", package_seconds, "s")
    report_metric("16x16 grid, all marginals: pyAgrum", peer_seconds, "s")
    report_metric("16x16 grid: speed over pyAgrum", peer_seconds / package_seconds, "x", min_target=4)
    report_metric(
        "16x16 grid: max difference", np.abs(marginals - fb.marginals(grid, "exact")).max(), max_target=1e-9
    )

    for (method, width), targets in PEER_GAPS.items():
        options = {} if width is None else {"width": width}
        for max_coupling, max_gap in zip((0.5, 1, 2), targets, strict=True):
            grids = [create_random_grid(10, max_coupling, seed) for seed in range(3)]
            bound_gap = np.mean(
                [
                    fb.log_z(distribution, method, **options).upper - fb.log_z(distribution).value
                    for distribution in grids
                ]
            )
            report_metric(
                f"10x10 grid, J = {max_coupling}: gap of {method} {options or ''}",
                bound_gap,
                "nats",
                max_target=max_gap,
            )
