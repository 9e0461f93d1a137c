"""Two modes, unobserved ties, estimated decay and constraints: true ESS per CPU second beside ergmx.

Slow: about five CPU minutes. The reference for each is one long fit of this package.
"""

import warnings

import ergmx
import networkx as nx
import numpy as np

import foes_bayes as fb

from .bench_network_peers import sample_ergmx_posterior
from .bench_network_posterior import measure_true_ess, sample_package_posterior
from .harness import report_metric

CLUB_FORMULA = "edges + nodematch('club') + gwesp(0.25, fixed=TRUE)"


def generate_designs():
    """Yield a name, a formula, and the graph and options for this package and for ergmx."""
    karate, davis = nx.Graph(nx.karate_club_graph().edges), nx.davis_southern_women_graph()
    nx.set_node_attributes(karate, dict(nx.karate_club_graph().nodes(data="club")), "club")
    yield "bipartite", "edges + gwb1dsp(0.5, fixed=TRUE)", (davis, {}), (davis, {"bipartite": "bipartite"})
    unobserved_dyads = [(i, j) for i in (4, 13, 23) for j in karate if j not in (4, 13, 23)]
    graph_with_na = karate.copy()
    graph_with_na.add_edges_from(unobserved_dyads, na=True)
    yield "unobserved", CLUB_FORMULA, (karate, {"unobserved": unobserved_dyads}), (graph_with_na, {})
    prior_std = np.array([10.0, 10.0, 10.0, 1.0])
    package_options, peer_options = {"prior": fb.NormalPrior(0, prior_std)}, {"prior_sigma": prior_std**2}
    yield (
        "estimated decay",
        CLUB_FORMULA.replace("0.25, fixed=TRUE", "0.25, fixed=FALSE"),
        (karate, package_options),
        (karate, peer_options),
    )
    offset_formula = CLUB_FORMULA.replace("nodematch('club')", "offset(nodematch('club'))")
    yield "offset", offset_formula, (karate, {"offsets": [1.5]}), (karate, {"offset_coef": [1.5]})
    within_club_graph = karate.copy()
    within_club_graph.remove_edges_from(
        [(i, j) for i, j in karate.edges if karate.nodes[i]["club"] != karate.nodes[j]["club"]]
    )
    structural_zeros = [
        (i, j)
        for i, j in nx.non_edges(within_club_graph)
        if within_club_graph.nodes[i]["club"] != within_club_graph.nodes[j]["club"]
    ]
    base_formula = "edges + gwesp(0.25, fixed=TRUE)"
    yield (
        "structural zeros",
        base_formula,
        (within_club_graph, {"structural_zeros": structural_zeros}),
        (within_club_graph, {"constraints": "blockdiag('club')"}),
    )
    bounded_degree_graph = nx.create_empty_copy(karate)
    for i, j in karate.edges:
        if max(bounded_degree_graph.degree[i], bounded_degree_graph.degree[j]) < 5:
            bounded_degree_graph.add_edge(i, j)
    yield (
        "maximum degree",
        CLUB_FORMULA,
        (bounded_degree_graph, {"max_degree": 5}),
        (bounded_degree_graph, {"constraints": "bd(maxout=5)"}),
    )


def compare_with_ergmx(name, formula, package_inputs, peer_inputs, seed_count):
    (graph, options), (peer_graph, peer_options) = package_inputs, peer_inputs
    model = fb.ERGMModel(formula, graph, **{"prior": fb.NormalPrior(0, 10)} | options)
    reference_draws = model.fit(8000, random_seed=1000, accuracy=0.008, progressbar=False).posterior["theta"]
    mean, sd = reference_draws.mean(("chain", "draw")).values, reference_draws.std(("chain", "draw")).values
    fits = {
        "": lambda seed: sample_package_posterior(formula, graph, seed, **options),
        ", ergmx": lambda seed: sample_ergmx_posterior(formula, peer_graph, seed, **peer_options),
    }
    ess_rates = []
    for label, fit in fits.items():
        ess, seconds = measure_true_ess(fit, seed_count, mean, sd)
        report_metric(
            f"{name}{label}: true ESS of {ess:.0f} in {seconds:.2g} CPU s", ess / seconds, "per CPU s"
        )
        ess_rates.append(ess / seconds)
    report_metric(f"{name}: ratio", ess_rates[0] / ess_rates[1], "x", min_target=2)


def main(data_directory, seed_count=6):
    warnings.simplefilter("ignore", fb.Notice)
    warnings.simplefilter("ignore", ergmx.ErgmDifferenceWarning)
    for design in generate_designs():
        compare_with_ergmx(*design, seed_count)
