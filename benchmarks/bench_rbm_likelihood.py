"""The RBM's log density and gradient beside a PyTensor model, and block Gibbs beside scikit-learn."""

import importlib.util
import sys

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

import foes_bayes as fb
from benchmarks.harness import measure_cpu_per_call, report_metric
from foes_bayes.boltzmann.mcmc.block_gibbs import LayerChains


def compile_log_density(model):
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    return function._pytensor_function


def benchmark_likelihood(data_directory):
    specification = importlib.util.spec_from_file_location(
        "baseline", data_directory.parent / "stack/rbm_baseline.py"
    )
    baseline = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(baseline)
    sys.argv.append("softplus")  # the baseline reads its faster form from the command line
    rng = np.random.default_rng(0)
    cases = [
        ("nltcs", pd.read_csv(data_directory / "tables/nltcs/train.csv"), 8),
        ("300 random rows", rng.integers(2, size=(300, 16)), 8),
        ("digits", load_digits().data >= 8, 12),
        ("plants", pd.read_csv(data_directory / "tables/plants/train.csv.gz"), 10),
    ]
    for name, table, n_hidden in cases:
        model = fb.RBMModel(table, n_hidden, prior=fb.NormalPrior(0, 1))
        package_function = compile_log_density(model.pymc_model)
        baseline_function = compile_log_density(baseline.build(model.patterns * 1.0, n_hidden, model.counts))
        position = rng.normal(0, 0.3, model.n_parameters)
        for actual, expected in zip(package_function(position), baseline_function(position), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-7)
        seconds = [
            measure_cpu_per_call(lambda function=function, position=position: function(position))
            for function in (package_function, baseline_function)
        ]
        label = f"{model.n_sites}x{n_hidden}, {name}"
        report_metric(f"log density and gradient, {label}", 1e6 * seconds[0], "us")
        report_metric(
            f"  speed-up over the PyTensor baseline ({1e6 * seconds[1]:.0f} us)",
            seconds[1] / seconds[0],
            "x",
            min_target=10 if name in ("nltcs", "digits") else None,
        )


def benchmark_gibbs():
    rng = np.random.default_rng(0)
    family = fb.RBM(rng.normal(0, 0.1, 784), rng.normal(0, 0.1, 500), rng.normal(0, 0.03, (784, 500)))
    for chain_count, sweep_count, min_speedup in (1, 200, 2), (1000, 2, 1):
        initial_states, peer_seconds = rng.integers(2, size=(chain_count, 784)), []
        for dtype in np.float64, np.float32:
            peer = BernoulliRBM(500, random_state=0)
            peer.components_ = np.asfortranarray(4 * family.weights.T, dtype)
            peer.intercept_visible_ = (2 * (family.visible_bias - family.weights.sum(axis=1))).astype(dtype)
            peer.intercept_hidden_ = (2 * (family.hidden_bias - family.weights.sum(axis=0))).astype(dtype)
            state = initial_states.astype(dtype)
            peer_seconds.append(measure_cpu_per_call(lambda peer=peer, state=state: peer.gibbs(state)))
        layer_chains = LayerChains(family, 2 * initial_states - 1)
        package_seconds = (
            measure_cpu_per_call(
                lambda layer_chains=layer_chains, sweep_count=sweep_count: layer_chains.draw_samples(
                    sweep_count, rng, 1, 784
                )
            )
            / sweep_count
        )
        report_metric(f"block Gibbs sweep, 784x500, {chain_count} chains", 1e6 * package_seconds, "us")
        report_metric(
            f"  speed-up over scikit-learn's faster precision ({1e6 * min(peer_seconds):.0f} us)",
            min(peer_seconds) / package_seconds,
            "x",
            min_target=min_speedup,
        )


def main(data_directory):
    benchmark_likelihood(data_directory)
    benchmark_gibbs()
