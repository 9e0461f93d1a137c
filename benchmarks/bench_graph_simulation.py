"""Graph simulation, statistics and pseudolikelihood beside ergmx, and at 10,000 nodes."""

import json
import tracemalloc

import arviz as az
import ergmx
import networkx as nx
import numpy as np

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.mcmc.chain import GraphChain

from .harness import measure_cpu_per_call, report_metric, time_call

FORMULA = 'edges+nodematch("Grade")+gwesp(0.25,fixed=TRUE)'
# Each simulator stores about two samples per autocorrelation time, so that storage costs neither much.
THINNING_BY_NETWORK = {"faux.mesa.high": (4, 15_000), "faux.magnolia.high": (2, 25_000)}


def measure_ess_per_second(simulate):
    statistics, cpu_seconds, _ = time_call(simulate)
    return min(az.ess(column[None], method="mean") for column in np.transpose(statistics)) / cpu_seconds


def benchmark_school_network(data_directory, name, thinning, interval):
    network_directory = data_directory / "networks"
    graph = fb.read_network(
        network_directory / name / "edges.csv", nodes=network_directory / name / "nodes.csv"
    )
    fit = json.loads((network_directory / "reference.json").read_text())["datasets"][name]["fits"][FORMULA]
    theta = list(fit["mcmle"]["coef"].values())
    chain = GraphChain(Design(FORMULA, graph), theta, np.random.default_rng(1))
    chain.burn_in(200)
    package_result = measure_ess_per_second(lambda: chain.sample_statistics(8000, thinning))
    peer_result = measure_ess_per_second(
        lambda: ergmx.simulate(graph, FORMULA, theta, 3000, seed=1, output="stats", interval=interval)
    )
    report_metric(f"{name}: simulation", package_result, "ESS/s")
    report_metric(f"{name}: simulation, ergmx", peer_result, "ESS/s")
    report_metric(f"{name}: simulation, ratio", package_result / peer_result, "x", min_target=2.5)
    call_pairs = {
        "statistics": (
            lambda: fb.network_statistics(FORMULA, graph),
            lambda: ergmx.summary_stats(graph, FORMULA),
        ),
        "MPLE": (lambda: fb.mple(FORMULA, graph), lambda: ergmx.ergm(graph, FORMULA, estimate="MPLE")),
    }
    for label, calls in call_pairs.items():
        package_result, peer_result = (measure_cpu_per_call(call, repeats=3) for call in calls)
        report_metric(f"{name}: {label}", 1e3 * package_result, "ms")
        report_metric(f"{name}: {label}, ergmx", 1e3 * peer_result, "ms")


def benchmark_large_network(node_count):
    graph = nx.empty_graph(node_count)
    nx.set_node_attributes(graph, {node: node % 6 for node in graph}, "Grade")
    tracemalloc.start()
    chain = GraphChain(
        Design(FORMULA, graph), [-1.4 - np.log(node_count), 2.7, 1.9], np.random.default_rng(1)
    )
    chain.burn_in(100)
    peak_memory_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report_metric(
        f"{node_count:,} nodes, {chain.n_ties:,} ties: peak memory of a chain", peak_memory_bytes / 1e6, "MB"
    )
    report_metric(
        f"{node_count:,} nodes: one sweep", 1e3 * time_call(lambda: chain.sample_statistics(50))[1] / 50, "ms"
    )
    return chain.design.network.to_graph(chain.ties)


def main(data_directory):
    for name, thinning_intervals in THINNING_BY_NETWORK.items():
        benchmark_school_network(data_directory, name, *thinning_intervals)
    graph = benchmark_large_network(10_000)
    report_metric("10,000 nodes: MPLE", time_call(lambda: fb.mple(FORMULA, graph))[1], "s")
    benchmark_large_network(100_000)
    formula = "edges + gwdsp(0.3) + degree(1:3) + absdiff('Grade')"
    seconds = time_call(
        lambda: GraphChain(
            Design(formula, graph), np.zeros(6) - 8 * np.eye(6)[0], np.random.default_rng(1)
        ).sample_statistics(1)
    )[1]
    report_metric("First use of a new formula", seconds, "s", max_target=5)
