"""A hierarchical fit of 30 simulated classrooms of 25 pupils."""

import arviz as az
import networkx as nx
import numpy as np

import foes_bayes as fb
from foes_bayes.ergm.distributions.design import Design
from foes_bayes.ergm.mcmc.chain import GraphChain

from .harness import report_metric, time_call

FORMULA = "edges + mutual + nodematch('sex') + gwesp(0.5, fixed=TRUE)"
MEANS, STDS = np.array([-3.0, 1.5, 0.8, 0.35]), np.array([0.3, 0.3, 0.25, 0.1])


def simulate_classrooms(seed, classroom_count=30, pupil_count=25):
    """Return the graphs, and the coefficients from which each was drawn."""
    rng = np.random.default_rng(seed)
    thetas, graphs = rng.normal(MEANS, STDS, (classroom_count, len(MEANS))), []
    for theta in thetas:
        graph = nx.empty_graph(pupil_count, nx.DiGraph)
        nx.set_node_attributes(graph, dict(enumerate(rng.choice(["f", "m"], pupil_count).tolist())), "sex")
        chain = GraphChain(Design(FORMULA, graph), theta, rng)
        chain.burn_in(1000)
        graphs.append(chain.design.network.to_graph(chain.ties))
    return graphs, thetas


def compare_with_ergmx():
    """ergmx has no partial pooling, so compare the posterior of shared coefficients on five classrooms."""
    import ergmx

    from .bench_network_peers import sample_ergmx_posterior
    from .bench_network_posterior import measure_true_ess

    graphs, _ = simulate_classrooms(1, classroom_count=5)

    def sample_foes_bayes(seed, **options):
        model = fb.MultiERGMModel(FORMULA, graphs, fb.NormalPrior(0, 10), varying=False)
        return (
            model.fit(random_seed=seed, progressbar=False, **options).posterior["theta"].values.reshape(-1, 4)
        )

    def sample_ergmx(seed):
        return sample_ergmx_posterior(f"N(~{FORMULA})", ergmx.Networks(graphs), seed, main_iters=400)

    reference_draws, ess_rates = sample_foes_bayes(100, draws=5000, accuracy=0.012), []
    for label, fit in ("five classrooms", sample_foes_bayes), ("five classrooms, ergmx", sample_ergmx):
        ess, seconds = measure_true_ess(fit, 3, reference_draws.mean(axis=0), reference_draws.std(axis=0))
        report_metric(f"{label}: true ESS of {ess:.0f} in {seconds:.2g} CPU s", ess / seconds, "per CPU s")
        ess_rates.append(ess / seconds)
    report_metric("five classrooms: ratio", ess_rates[0] / ess_rates[1], "x", min_target=2)


def main(data_directory):
    graphs, _ = simulate_classrooms(100)
    idata, cpu_seconds, wall_seconds = time_call(
        lambda: fb.MultiERGMModel(FORMULA, graphs).fit(cores=2, random_seed=1, progressbar=False)
    )
    report_metric("partial pooling of four coefficients, on 2 cores", wall_seconds, "s", max_target=180)
    report_metric("partial pooling: CPU time", cpu_seconds, "s")
    report_metric(
        "partial pooling: min ESS", min(float(az.ess(idata)[name].min()) for name in ("theta", "sigma"))
    )
    report_metric("partial pooling: simulation error", idata.attrs["simulation_error"], "sd")
    shared_model = fb.MultiERGMModel(FORMULA, graphs, varying=False)
    report_metric(
        "shared coefficients: CPU time",
        time_call(lambda: shared_model.fit(random_seed=1, progressbar=False))[1],
        "s",
    )
    compare_with_ergmx()
