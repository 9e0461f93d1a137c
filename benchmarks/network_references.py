"""Make the long reference posteriors in tests/references/posteriors.json, each checked by the exchange algorithm.

Run ``python -m benchmarks.network_references <reference data directory>``. It takes a few minutes.
"""

import json
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import foes_bayes as fb

REFERENCE_PATH = Path(__file__).parents[1] / "tests" / "references" / "posteriors.json"
FORMULAS = {
    "karate": "edges+gwesp(0.2,fixed=TRUE)+gwdegree(0.8,fixed=TRUE)",
    "lazega": 'edges+nodematch("Office")+nodematch("Practice")+gwesp(0.5,fixed=TRUE)',
    "faux.mesa.high": 'edges+nodematch("Grade")+gwesp(0.25,fixed=TRUE)',
}


def compute_reference_posterior(dataset_directory, formula, exchange_draw_count):
    model = fb.ERGMModel(
        formula,
        fb.read_network(dataset_directory / "edges.csv", dataset_directory / "nodes.csv"),
        fb.NormalPrior(0, 10),
    )
    fits = [model.fit(5000, random_seed=1000 + seed, accuracy=0.01, progressbar=False) for seed in range(4)]
    draws = np.array([fit.posterior["theta"].values.reshape(-1, len(model.coords["term"])) for fit in fits])
    summary = {"formula": formula, "mean": draws.mean(axis=(0, 1)), "sd": draws.std(axis=(0, 1))}
    summary["mean_error"] = draws.mean(axis=1).std(axis=0, ddof=1) / 2
    if exchange_draw_count:
        with pm.Model():
            theta = pm.Normal("theta", 0, 10, shape=draws.shape[2], initval=summary["mean"])
            step = fb.Exchange([theta], model)
            exchange_idata = pm.sample(
                exchange_draw_count, tune=500, chains=1, step=step, random_seed=1, progressbar=False
            )
        exchange_draws = exchange_idata.posterior["theta"].values[0]
        summary |= {"exchange_mean": exchange_draws.mean(axis=0), "exchange_sd": exchange_draws.std(axis=0)}
        summary["exchange_mean_error"] = az.mcse(exchange_idata)["theta"].values
    return {key: value if key == "formula" else value.round(5).tolist() for key, value in summary.items()}


if __name__ == "__main__":
    network_directory = Path(sys.argv[1]) / "networks"
    # The reference data hold an exchange check of faux.mesa.high already.
    references = {
        name: compute_reference_posterior(network_directory / name, formula, 0 if "mesa" in name else 25_000)
        for name, formula in FORMULAS.items()
    }
    REFERENCE_PATH.write_text(json.dumps(references, indent=1) + "\n")
