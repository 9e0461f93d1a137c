"""The audit of 4,000 draws, and its report. No other package audits a fitted model, so there is no peer."""

import json
import warnings

import networkx as nx
import numpy as np
import xarray as xr

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call


def create_synthetic_posterior(model, means, std):
    """Return Normal draws around ``means``: the audit's cost is the same as for a true posterior."""
    rng = np.random.default_rng(0)
    blocks = {
        block.name: (
            ("chain", "draw", *block.dims),
            rng.normal(means[block.name], std, (4, 1000, *block.shape)),
        )
        for block in model.blocks
    }
    posterior = xr.Dataset(blocks)
    idata = xr.DataTree.from_dict(
        {
            "posterior": posterior.assign_coords(
                {dim: list(labels) for dim, labels in model.coords.items() if dim in posterior.dims}
            )
        }
    )
    idata.attrs["problems"] = json.dumps([])
    return idata


def benchmark_audit(name, call, max_seconds=None, warm_up=True):
    if warm_up:
        call().to_html()
    audit, seconds, _ = time_call(call)
    seconds += time_call(lambda: str(audit))[1]
    report_metric(f"{name}: audit and summary ({audit.verdict})", seconds, "CPU s", max_target=max_seconds)
    report_metric(f"{name}: report", time_call(audit.to_html)[1], "CPU s")


def main(data_directory):
    warnings.simplefilter("ignore")
    table = fb.read_table(data_directory / "tables/nltcs/train.csv")
    network_directory = data_directory / "networks/faux.mesa.high"
    rbm = fb.RBMModel(table, 8)
    mode = next(rbm.distributions(rbm.fit(method="map", restarts=1, random_seed=0, progressbar=False)))
    draws = create_synthetic_posterior(rbm, mode.parameters, 0.03)
    benchmark_audit("nltcs RBM, 4,000 draws", lambda: fb.audit(rbm, draws), max_seconds=3)

    graph = fb.read_network(network_directory / "edges.csv", nodes=network_directory / "nodes.csv")
    ergm = fb.ERGMModel('edges + nodematch("Grade") + gwesp(0.25, fixed=TRUE)', graph)
    idata = ergm.fit(random_seed=0, progressbar=False)
    benchmark_audit("faux.mesa.high, 4,000 draws", lambda: fb.audit(ergm, idata), max_seconds=3)

    ising = fb.IsingModel(table)
    ising_idata = create_synthetic_posterior(ising, {"fields": -0.1, "couplings": 0.08}, 0.02)
    benchmark_audit("nltcs Ising, 4,000 draws", lambda: fb.audit(ising, ising_idata))

    rng = np.random.default_rng(0)
    large_rbm = fb.RBM(rng.normal(-1, 0.5, 784), rng.normal(0, 0.3, 500), rng.normal(0, 0.03, (784, 500)))
    rows = rng.random((10_000, 784)) < 0.15
    benchmark_audit("784 x 500 RBM, 10,000 rows", lambda: fb.audit(large_rbm, data=rows), warm_up=False)

    sparse_graph = nx.fast_gnp_random_graph(10_000, 2e-4, seed=1)
    theta = rng.normal([-8.5, 0.1], 0.02, (4000, 2))
    benchmark_audit(
        "10,000 nodes, 4,000 draws",
        lambda: fb.audit_ergm("edges + gwesp(0.25, fixed=TRUE)", theta, sparse_graph),
        warm_up=False,
    )
