"""Samplers against scikit-learn's and PyMC's, and the paper's Figure 1."""

import warnings

import numpy as np
from arviz_stats.base import array_stats

import foes_bayes as fb

from .harness import measure_cpu_per_call, report_metric, time_call

SAMPLE_OPTIONS = {"random_seed": 1, "progressbar": False, "cores": 1}


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    rng = np.random.default_rng(0)
    for n_visible, n_hidden in [(64, 16), (784, 500)]:
        compare_with_scikit_learn(n_visible, n_hidden, rng)
    compare_with_pymc(rng)
    benchmark_bimodal_sampling()
    benchmark_figure_1(rng)


def compare_with_scikit_learn(n_visible, n_hidden, rng):
    from sklearn.neural_network import BernoulliRBM

    weights = rng.normal(0, 0.5 / n_visible**0.5, (n_visible, n_hidden))
    peer = BernoulliRBM(n_hidden, random_state=0)
    peer.components_ = 4 * weights.T
    peer.intercept_visible_, peer.intercept_hidden_ = -2 * weights.sum(axis=1), -2 * weights.sum(axis=0)
    rbm = fb.RBM(np.zeros(n_visible), np.zeros(n_hidden), weights)

    def sample_peer():
        rows = np.zeros((4, n_visible))
        return [rows := peer.gibbs(rows) for _ in range(1500)][500:]

    package_seconds = measure_cpu_per_call(
        lambda: fb.sample(rbm, method="gibbs", **SAMPLE_OPTIONS), repeats=3
    )
    report_metric(
        f"Gibbs on a {n_visible}x{n_hidden} RBM, 4 x 1,000 draws with diagnostics", package_seconds, "CPU s"
    )
    report_metric(
        "  speed against BernoulliRBM.gibbs",
        measure_cpu_per_call(sample_peer, repeats=3) / package_seconds,
        "x",
        min_target=2,
    )


def compare_with_pymc(rng):
    import pymc as pm

    family = fb.Ising(rng.normal(0, 0.3, 50), np.triu(rng.normal(0, 0.1, (50, 50)), 1))
    with pm.Model() as model:
        spins = 2 * pm.Bernoulli("x", 0.5, shape=50) - 1
        pm.Potential("weight", spins @ family.fields + spins @ family.couplings @ spins / 2)
        step = pm.BinaryGibbsMetropolis(model.free_RVs)

    def measure_ess_rate(run_sampler):
        run_sampler()
        idata, seconds, _ = time_call(run_sampler)
        return array_stats.ess(idata.posterior["x"].values.sum(axis=-1)) / seconds

    options = {"step": step, "model": model, "compute_convergence_checks": False, "random_seed": 1}
    package_ess_rate = measure_ess_rate(lambda: fb.sample(family, method="gibbs", **SAMPLE_OPTIONS))
    peer_ess_rate = measure_ess_rate(
        lambda: pm.sample(1000, tune=500, chains=4, cores=1, quiet=True, **options)
    )
    report_metric("Gibbs on a dense 50-spin Ising model", package_ess_rate, "ESS/s")
    report_metric(
        "  speed against PyMC's BinaryGibbsMetropolis", package_ess_rate / peer_ess_rate, "x", min_target=2
    )


def benchmark_bimodal_sampling():
    ferromagnet = fb.Ising(np.zeros(40), 0.1 * (1 - np.eye(40)))
    for method in ("tempering", "auto"):
        fb.sample(ferromagnet, 10, method=method, **SAMPLE_OPTIONS)
        idata, seconds, _ = time_call(
            lambda method=method: fb.sample(ferromagnet, method=method, **SAMPLE_OPTIONS)
        )
        report_metric(f"40-spin ferromagnet, {method}: time", seconds, "CPU s")
        report_metric("  R-hat", idata.attrs["r_hat"], max_target=1.05)
        report_metric(
            "  fraction of draws with positive magnetisation",
            float((idata.posterior["x"].sum("site") > 0).mean()),
        )


def benchmark_figure_1(rng):
    template = fb.RBM(np.zeros(9), np.zeros(5), np.zeros((9, 5)))
    grids = np.meshgrid(*2 * [np.linspace(0.001, 3, 20)])

    def compute_figure_values():
        main_effects, weights = rng.normal(size=(40_000, 14)), rng.normal(size=(40_000, 45))
        for block, grid in zip((main_effects, weights), grids, strict=True):
            block *= (block.shape[1] * grid.ravel().repeat(100) / np.linalg.norm(block, axis=1))[:, None]
        draws = {
            "visible_bias": main_effects[:, :9],
            "hidden_bias": main_effects[:, 9:],
            "weights": weights.reshape(-1, 9, 5),
        }
        return fb.lrep_of_draws(template, draws), fb.flip_sensitivity_of_draws(template, draws)

    report_metric(
        "Figure 1: LREP and Delta_N of 40,000 RBMs",
        measure_cpu_per_call(compute_figure_values, repeats=3),
        "CPU s",
        max_target=2,
    )
