"""LREP and Delta_N: width of the interval, and CPU time."""

import json

import networkx as nx
import numpy as np
from scipy import sparse

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call

TRIAD_FORMULA = "edges + kstar(2) + triangle"


def benchmark_bounds(name, call, *, max_ratio=None, max_seconds=None):
    result, cpu_seconds, _ = time_call(call)
    report_metric(
        f"{name}: upper/lower", np.max(result.upper / np.maximum(result.lower, 1e-300)), max_target=max_ratio
    )
    report_metric(f"{name}: time", cpu_seconds, "CPU s", max_target=max_seconds)


def create_random_rbm(rng, n_visible, n_hidden, weight_std, bias_std):
    return fb.RBM(
        rng.normal(0, bias_std, n_visible),
        rng.normal(0, bias_std, n_hidden),
        rng.normal(0, weight_std, (n_visible, n_hidden)),
    )


def create_filter_rbm(rng):
    """Return an RBM like one trained on images: local filters of either sign, and sparse pixels."""
    rows, columns = np.divmod(np.arange(784)[:, None], 28)
    distance = np.hypot(rows - rng.uniform(4, 24, 500), columns - rng.uniform(4, 24, 500))
    filters = (
        np.exp(-(distance**2) / 18) * np.cos(distance * rng.uniform(0.3, 1.2, 500)) * rng.normal(0, 0.4, 500)
    )
    return fb.RBM(
        rng.normal(-1, 0.7, 784), rng.normal(-0.5, 1, 500), filters + rng.normal(0, 0.02, filters.shape)
    )


def create_random_draws(rng, distribution, draw_count, std):
    return {
        name: rng.normal(value, std, (draw_count, *value.shape))
        for name, value in distribution.parameters.items()
    }


def benchmark_rbms(rng):
    for shape in (9, 5), (40, 8), (300, 40):
        warm_up_rbm = create_random_rbm(rng, *shape, 0.3, 0.3)
        fb.lrep(warm_up_rbm, 0.2), fb.flip_sensitivity(warm_up_rbm, 0.1)
    large_rbms = {
        f"weights {weight_std}, biases {bias_std}": create_random_rbm(rng, 784, 500, weight_std, bias_std)
        for weight_std, bias_std in [(0.01, 0), (0.05, 0.1), (0.1, 0.1), (1, 0)]
    }
    for name, distribution in (large_rbms | {"image filters": create_filter_rbm(rng)}).items():
        benchmark_bounds(
            f"RBM 784x500, {name}",
            lambda distribution=distribution: fb.lrep(distribution),
            max_ratio=1.4,
            max_seconds=4,
        )
    benchmark_bounds(
        "RBM 784x500, image filters, Delta_N", lambda: fb.flip_sensitivity(create_filter_rbm(rng))
    )
    for shape in (28, 28), (64, 12), (180, 16), (5000, 100):
        benchmark_bounds(
            f"RBM {shape[0]}x{shape[1]}",
            lambda shape=shape: fb.lrep(create_random_rbm(rng, *shape, 0.2, 0.3)),
        )
    for shape, max_seconds in ((16, 8), 1), ((64, 12), None):
        distribution = create_random_rbm(rng, *shape, 0.5, 0.5)
        draws = create_random_draws(rng, distribution, 4000, 0.1)
        benchmark_bounds(
            f"4,000 RBMs of {shape[0]}x{shape[1]}",
            lambda distribution=distribution, draws=draws: fb.lrep_of_draws(distribution, draws),
            max_seconds=max_seconds,
        )
    distribution = create_random_rbm(rng, 9, 5, 0, 0)
    draws = create_random_draws(rng, distribution, 40_000, 1.0)
    fb.flip_sensitivity_of_draws(distribution, create_random_draws(rng, distribution, 1, 1.0))
    cpu_seconds = time_call(
        lambda: (fb.lrep_of_draws(distribution, draws), fb.flip_sensitivity_of_draws(distribution, draws))
    )[1]
    report_metric("40,000 RBMs of 9x5, LREP and Delta_N", cpu_seconds, "CPU s", max_target=2)


def create_dense_ising(rng, n):
    return fb.Ising(rng.normal(size=n), np.triu(rng.normal(size=(n, n)), 1))


def create_spin_glass(rng, graph):
    couplings = sparse.triu(nx.to_scipy_sparse_array(graph, dtype=float), format="csr")
    couplings.data = rng.normal(size=couplings.nnz)
    return fb.Ising(rng.normal(0, 0.3, len(graph)), couplings)


def benchmark_ising_models(rng):
    fb.lrep(create_dense_ising(rng, 80), 0.2), fb.lrep(create_spin_glass(rng, nx.grid_2d_graph(30, 30)), 0.5)
    for n in 40, 50, 200, 3000:
        distribution = create_dense_ising(rng, n)
        benchmark_bounds(f"dense Ising, {n} spins", lambda distribution=distribution: fb.lrep(distribution))
    for name, graph in {
        "100x100 grid": nx.grid_2d_graph(100, 100),
        "2,000 spins of degree 6": nx.random_regular_graph(6, 2000, 0),
    }.items():
        distribution = create_spin_glass(rng, graph)
        benchmark_bounds(f"spin glass, {name}", lambda distribution=distribution: fb.lrep(distribution))
    distribution = create_dense_ising(rng, 18)
    draws = create_random_draws(rng, distribution, 4000, 0.1)
    draws["couplings"] = np.triu(draws["couplings"], 1)
    benchmark_bounds("4,000 Ising models of 18 spins", lambda: fb.lrep_of_draws(distribution, draws))


def benchmark_ergms(rng, data_directory):
    triad_ergm = fb.ERGM(TRIAD_FORMULA, [1, -0.001, -0.001], nx.empty_graph(2000))
    fb.lrep(fb.ERGM(TRIAD_FORMULA, [1, 0.1, -1], nx.empty_graph(20)))
    for theta in [1, 0.001, -0.01], [1, -0.001, -0.001]:
        benchmark_bounds(
            f"{TRIAD_FORMULA}, 2,000 nodes, {theta}",
            lambda theta=theta: fb.lrep(triad_ergm.with_parameters(theta=theta)),
            max_ratio=1.05,
        )
    thetas = rng.normal(size=(2000, 3)) * [1, 1 / 2000, 2 / 2000]
    benchmark_bounds(
        f"{TRIAD_FORMULA}, 2,000 nodes, worst of 2,000",
        lambda: fb.lrep_of_draws(triad_ergm, {"theta": thetas}),
        max_ratio=1.05,
    )
    fb.lrep(fb.ERGM("edges + gwesp(1, fixed=TRUE) + degree(3)", [-1, 1, 3], nx.empty_graph(20)), 0.2)
    for name, dataset in json.loads((data_directory / "networks/reference.json").read_text())[
        "datasets"
    ].items():
        network_directory = data_directory / "networks" / name
        graph = fb.read_network(
            network_directory / "edges.csv",
            nodes=network_directory / "nodes.csv",
            directed=dataset["directed"],
        )
        for formula, fit in dataset["fits"].items():
            if "gwesp" in formula:
                distribution = fb.ERGM(formula, fit["mcmle"]["coef"], graph)
                label = f"{name}, gwesp, {len(distribution.theta)} terms"
                benchmark_bounds(
                    label, lambda distribution=distribution: fb.lrep(distribution), max_ratio=1.5
                )
                benchmark_bounds(
                    f"{label}, Delta_N", lambda distribution=distribution: fb.flip_sensitivity(distribution)
                )
                draws = create_random_draws(rng, distribution, 4000, 0.15)
                max_seconds = 1 if name == "faux.mesa.high" else None
                benchmark_bounds(
                    f"{label}, 4,000 draws",
                    lambda distribution=distribution, draws=draws: fb.lrep_of_draws(distribution, draws),
                    max_ratio=1.5,
                    max_seconds=max_seconds,
                )
    large_graph = nx.empty_graph(10_000)
    nx.set_node_attributes(large_graph, dict(enumerate(rng.integers(6, size=10_000).tolist())), "grade")
    distribution = fb.ERGM("edges + nodematch('grade') + gwesp(0.25, fixed=TRUE)", [-10, 2.5, 2], large_graph)
    benchmark_bounds("gwesp, 10,000 nodes", lambda: fb.lrep(distribution), max_ratio=1.5)


def main(data_directory):
    rng = np.random.default_rng(0)
    benchmark_rbms(rng)
    benchmark_ising_models(rng)
    benchmark_ergms(rng, data_directory)
