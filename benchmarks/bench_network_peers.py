"""True ESS per CPU second of network posteriors, beside ergmx at its defaults. Slow: about ten CPU minutes."""

import json
import warnings

import ergmx

import foes_bayes as fb

from .bench_network_posterior import load_network, measure_package_ess_rate, measure_true_ess
from .harness import report_metric
from .network_references import REFERENCE_PATH

#: Seeds for this package and for ergmx, and the ratio to reach.
SEED_COUNTS_AND_TARGETS = {"karate": (16, 10, 5), "lazega": (12, 10, 5), "faux.mesa.high": (10, 4, 30)}


def sample_ergmx_posterior(formula, graph, seed, **options):
    draws = ergmx.bergm(graph, formula, seed=seed + 1, **options).draws
    return draws.reshape(-1, draws.shape[-1])


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    for name, (package_seed_count, peer_seed_count, min_ratio) in SEED_COUNTS_AND_TARGETS.items():
        reference, graph = json.loads(REFERENCE_PATH.read_text())[name], load_network(data_directory, name)
        package_ess_rate = measure_package_ess_rate(data_directory, name, package_seed_count)
        ess, seconds = measure_true_ess(
            lambda seed, reference=reference, graph=graph: sample_ergmx_posterior(
                reference["formula"], graph, seed
            ),
            peer_seed_count,
            reference["mean"],
            reference["sd"],
        )
        report_metric(f"{name}: ergmx, true ESS of a fit, over {peer_seed_count} seeds", ess)
        report_metric(f"{name}: ergmx, one fit", seconds, "CPU s")
        report_metric(
            f"{name}: ratio of true ESS per CPU second",
            package_ess_rate * seconds / ess,
            "x",
            min_target=min_ratio,
        )
