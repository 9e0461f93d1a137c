"""End-to-end network fits: true ESS per CPU second, many parameters, many nodes, and a phase boundary."""

import json
import tracemalloc
import warnings

import networkx as nx
import numpy as np

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.mcmc.chain import GraphChain

from .harness import report_metric, time_call
from .network_references import REFERENCE_PATH

SCHOOL_FORMULA = 'edges+nodematch("Grade")+gwesp(0.25,fixed=TRUE)'
TWELVE_PARAMETER_FORMULA = (
    'edges+nodefactor("Grade")+nodefactor("Sex")+nodematch("Grade")+nodematch("Race")+nodematch("Sex")'
    "+gwdegree(0.5,fixed=TRUE)+gwesp(0.25,fixed=TRUE)"
)


def load_network(data_directory, name):
    network_directory = data_directory / "networks" / name
    return fb.read_network(network_directory / "edges.csv", nodes=network_directory / "nodes.csv")


def sample_package_posterior(formula, graph, seed, prior=None, **options):
    model = fb.ERGMModel(formula, graph, prior or fb.NormalPrior(0, 10), **options)
    theta = model.fit(random_seed=seed, progressbar=False).posterior["theta"].values
    return theta.reshape(-1, theta.shape[-1])


def measure_true_ess(fit, seed_count, mean, sd):
    """Return the worst parameter's variance over the mean squared error of its mean, and CPU seconds per fit."""
    means, seconds, _ = zip(
        *(time_call(lambda seed=seed: fit(seed).mean(axis=0)) for seed in range(seed_count)), strict=True
    )
    return float(np.min(np.square(sd) / np.square(np.subtract(means, mean)).mean(axis=0))), float(
        np.mean(seconds)
    )


def measure_package_ess_rate(data_directory, name, seed_count):
    reference, graph = json.loads(REFERENCE_PATH.read_text())[name], load_network(data_directory, name)
    sample_package_posterior("edges + gwesp(0.25)", nx.florentine_families_graph(), 0)  # loads the kernels
    ess, seconds = measure_true_ess(
        lambda seed: sample_package_posterior(reference["formula"], graph, seed),
        seed_count,
        reference["mean"],
        reference["sd"],
    )
    report_metric(f"{name}: true ESS of a fit, over {seed_count} seeds", ess)
    report_metric(f"{name}: one fit", seconds, "CPU s")
    report_metric(f"{name}: true ESS", ess / seconds, "per CPU s")
    return ess / seconds


def simulate_sparse_school(node_count):
    """Simulate a school whose mean degree does not grow with its size."""
    graph = nx.empty_graph(node_count)
    nx.set_node_attributes(graph, {node: node % 6 for node in graph}, "Grade")
    theta = np.array([-0.7 - np.log(node_count), 2.0, 1.2])
    chain = GraphChain(Design(SCHOOL_FORMULA, graph), theta, np.random.default_rng(1))
    chain.burn_in(200)
    return chain.design.network.to_graph(chain.ties), theta


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for name, seed_count in ("karate", 16), ("lazega", 8), ("faux.mesa.high", 8):
        measure_package_ess_rate(data_directory, name, seed_count)
    report_metric(
        "karate, edges + triangle",
        time_call(
            lambda: sample_package_posterior("edges + triangle", load_network(data_directory, "karate"), 1)
        )[1],
        "CPU s",
    )
    mesa = load_network(data_directory, "faux.mesa.high")
    magnolia = load_network(data_directory, "faux.magnolia.high")
    report_metric(
        "faux.mesa.high, 12 parameters",
        time_call(lambda: sample_package_posterior(TWELVE_PARAMETER_FORMULA, mesa, 1))[1],
        "CPU s",
        max_target=50,
    )
    report_metric(
        "faux.magnolia.high",
        time_call(lambda: sample_package_posterior(SCHOOL_FORMULA, magnolia, 1))[1],
        "CPU s",
        max_target=20,
    )
    for node_count in 2500, 10_000:
        graph, theta = simulate_sparse_school(node_count)
        tracemalloc.start()
        draws, seconds, _ = time_call(lambda graph=graph: sample_package_posterior(SCHOOL_FORMULA, graph, 1))
        report_metric(f"{node_count:,} nodes, {graph.number_of_edges():,} ties", seconds, "CPU s")
        report_metric(f"{node_count:,} nodes: peak memory", tracemalloc.get_traced_memory()[1] / 1e6, "MB")
        report_metric(
            f"{node_count:,} nodes: distance from the true coefficients",
            abs((draws.mean(0) - theta) / draws.std(0)).max(),
            "sd",
        )
        tracemalloc.stop()
