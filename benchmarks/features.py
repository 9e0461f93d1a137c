"""A call of every public feature, on inputs that grow with ``scale`` (1 is the base size)."""

import math
import subprocess
import sys
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import foes_bayes as fb

FORMULA, THETA = "edges + nodematch('ward') + gwesp(0.4, fixed=TRUE)", [-5.0, 1.0, 0.5]
SAMPLE_OPTIONS = {"random_seed": 0, "progressbar": False}


def create_rng():
    return np.random.default_rng(2718)


def create_table(row_count, column_count=12, missing_fraction=0.0):
    """Return binary responses that depend on two latent traits."""
    generator = create_rng()
    values = (
        generator.normal(size=(row_count, 2)) @ generator.normal(0, 0.6, (2, column_count))
        + generator.normal(size=(row_count, column_count))
        > 0.3
    )
    return pd.DataFrame(
        np.where(generator.random(values.shape) < missing_fraction, np.nan, values)
    ).add_prefix("q")


def create_network(node_count):
    graph = nx.watts_strogatz_graph(node_count, 4, 0.55, seed=3)
    nx.set_node_attributes(graph, {node: 3 * node // node_count for node in graph}, "ward")
    return graph


def create_rbm(scale):
    generator = create_rng()
    return fb.RBM(
        generator.normal(0, 0.3, 14 * scale),
        generator.normal(0, 0.3, 6 * scale),
        generator.normal(0, 0.3 / scale**0.5, (14 * scale, 6 * scale)),
    )


def create_ising(scale):
    generator = create_rng()
    return fb.Ising(
        generator.normal(0, 0.3, 15 * scale),
        np.triu(generator.normal(0, 0.15 / scale**0.5, (15 * scale, 15 * scale)), 1),
    )


def create_grid(scale):
    generator, edges = create_rng(), fb.grid_edges((side := round(12 * math.sqrt(scale)), side))
    return fb.MRF.from_ising(
        fb.Ising.from_edges(generator.normal(0, 0.3, side**2), edges, generator.normal(0, 0.3, len(edges)))
    )


def create_ergm(scale):
    return fb.ERGM(FORMULA, np.add(THETA, [1.5 - math.log(scale), 0, 0]), create_network(60 * scale))


def create_joint_dbm(scale):
    generator, sizes = create_rng(), [8 * scale, 4 * scale, 2 * scale]
    biases = [generator.normal(0, 0.3, size) for size in sizes]
    weights = [generator.normal(0, 0.4 / scale**0.5, shape) for shape in (sizes[:2], sizes[1:])]
    return fb.DBM(biases[0], biases[1:], weights).joint()


def count_ones_and_repeats(x):
    return [x.sum(), (x[1:] == x[:-1]).sum()]


def create_rbm_draws(scale):
    template = create_rbm(1)
    return template, {
        name: create_rng().normal(values, 0.1, (1000 * scale, *values.shape))
        for name, values in template.parameters.items()
    }


def sample_with_pymc(name, scale):
    import pymc as pm

    return pm.sample(
        200, tune=200, chains=1, model=MODEL_FACTORIES[name](scale).pymc_model, random_seed=0, quiet=True
    )


def sample_with_exchange(scale):
    import pymc as pm

    with pm.Model():
        step = fb.Exchange([pm.Normal("theta", 0, 3, shape=3)], MODEL_FACTORIES["ERGMModel"](scale))
        return pm.sample(200, tune=200, chains=1, step=step, random_seed=0, quiet=True)


FAMILY_FACTORIES = {
    "RBM": create_rbm,
    "Ising": create_ising,
    "grid": create_grid,
    "ERGM": create_ergm,
    "joint DBM": create_joint_dbm,
}
QUERIES = {
    "lrep": fb.lrep,
    "flip_sensitivity": fb.flip_sensitivity,
    "log_z": partial(fb.log_z, random_seed=0),
    "marginals": partial(fb.marginals, random_seed=0),
    "sample": partial(fb.sample, draws=500, **SAMPLE_OPTIONS),
    "mixing": partial(fb.mixing, sweeps=500, **SAMPLE_OPTIONS),
    "entropy": partial(fb.entropy, random_seed=0),
    "modal_set": partial(fb.modal_set, random_seed=0),
    "sign_reversal": partial(fb.sign_reversal, random_seed=0),
    "psr": fb.psr,
    "term_shares": fb.term_shares,
    "report": lambda distribution: fb.audit(distribution).to_html(),
}
MODEL_FACTORIES = {
    "RBMModel": lambda scale: fb.RBMModel(create_table(300 * scale, missing_fraction=0.01), 3),
    "DBMModel": lambda scale: fb.DBMModel(create_table(300 * scale, 8), [2, 2]),
    "DBNModel": lambda scale: fb.DBNModel(create_table(300 * scale, 8), [2, 2]),
    "IsingModel": lambda scale: fb.IsingModel(create_table(300 * scale, missing_fraction=0.01)),
    "MRFModel": lambda scale: fb.MRFModel(
        create_table(30 * scale, 16), nx.relabel_nodes(nx.ladder_graph(8), "q{}".format)
    ),
    "BernoulliModel": lambda scale: fb.BernoulliModel(create_table(300 * scale)),
    "MultinomialModel": lambda scale: fb.MultinomialModel(create_rng().integers(7, size=500 * scale)),
    "ExponentialFamilyModel": lambda scale: fb.ExponentialFamilyModel(
        count_ones_and_repeats, create_table(300 * scale)
    ),
    "MultiERGMModel": lambda scale: fb.MultiERGMModel(
        FORMULA, [create_network(20 + network_index % 7) for network_index in range(3 * scale)]
    ),
    "ERGMModel": lambda scale: fb.ERGMModel(FORMULA, create_network(60 * scale)),
    "CenteredERGMModel": lambda scale: fb.CenteredERGMModel(create_network(round(20 * math.sqrt(scale)))),
}


def fit_model(name, scale):
    model = MODEL_FACTORIES[name](scale)
    return model, model.fit(250, **SAMPLE_OPTIONS)


def write_input_files(scale):
    """Write inputs to the working directory."""
    graph = create_network(60 * scale)
    nx.to_pandas_edgelist(graph).to_csv("edges.csv", index=False)
    pd.DataFrame(graph.nodes(data="ward"), columns=["id", "ward"]).to_csv("nodes.csv", index=False)
    create_table(300 * scale).to_csv("table.csv", index=False)
    np.savez("weights.npz", **create_rbm(scale).parameters)
    create_grid(scale).to_uai("grid.uai", overwrite=True)


def build_command_case(*arguments):
    def prepare_call(scale):
        write_input_files(scale)
        command_line = [Path(sys.executable).with_name("foes-bayes"), *arguments]
        return partial(subprocess.run, command_line, check=True, capture_output=True)

    return prepare_call


def build_read_case(read_input, size_multiplier):
    def prepare_call(scale):
        write_input_files(size_multiplier * scale)
        return read_input

    return prepare_call


def prepare_save_and_load(scale):
    model, idata = fit_model("IsingModel", scale)
    return lambda: (fb.save(model, idata, "fit.nc", overwrite=True), fb.load("fit.nc"))


def build_query_case(query, factory):
    return lambda scale: partial(query, factory(scale))


def build_post_fit_case(name, query):
    return lambda scale: partial(query, *fit_model(name, scale))


# Each entry prepares its input for a given scale, and returns the call to be timed.
FEATURES = {
    "read_table": build_read_case(lambda: fb.read_table("table.csv"), 30),
    "read_network": build_read_case(lambda: fb.read_network("edges.csv", "nodes.csv"), 30),
    "from_uai": build_read_case(lambda: fb.MRF.from_uai("grid.uai"), 30),
    "save and load": prepare_save_and_load,
    "network_statistics": build_query_case(
        partial(fb.network_statistics, FORMULA), lambda scale: create_network(600 * scale)
    ),
    "mple": build_query_case(partial(fb.mple, FORMULA), lambda scale: create_network(600 * scale)),
    "mcmle": build_query_case(
        partial(fb.mcmle, FORMULA, random_seed=0), lambda scale: create_network(60 * scale)
    ),
    "growth": build_query_case(fb.growth, create_ergm),
    "stability_map": build_query_case(fb.stability_map, create_ergm),
    "rbm_bounds": build_query_case(fb.rbm_bounds, create_rbm),
    "belief_propagation": build_query_case(fb.belief_propagation, create_grid),
    "reparameterise": build_query_case(lambda mrf: list(fb.reparameterise(mrf)), create_grid),
    "loop_series": build_query_case(partial(fb.loop_series, max_edges=4), create_grid),
    "marginal_bounds": build_query_case(fb.marginal_bounds, create_grid),
    "StableRBM": build_query_case(
        lambda data: fb.StableRBM(24, random_state=0).fit(data), lambda scale: create_table(300 * scale, 40)
    ),
    **{
        f"log_z by {method}": build_query_case(partial(fb.log_z, method=method, random_seed=0), create_grid)
        for method in ("trw", "hypertree", "mean_field", "ais")
    },
    **{
        f"{name}, {family}": build_query_case(query, factory)
        for name, query in QUERIES.items()
        for family, factory in FAMILY_FACTORIES.items()
    },
    **{
        f"fit, {name}": lambda scale, factory=factory: lambda: factory(scale).fit(**SAMPLE_OPTIONS)
        for name, factory in MODEL_FACTORIES.items()
    },
    **{
        f"{use}, {name}": build_post_fit_case(name, call)
        for use, call in {
            "report of a fit": lambda model, idata: fb.audit(model, idata).to_html(),
            "predict": lambda model, idata: model.predict(idata),
            "compute_log_likelihood": lambda model, idata: model.compute_log_likelihood(idata),
        }.items()
        for name in ("RBMModel", "IsingModel", "ERGMModel")
    },
    "score": build_post_fit_case("RBMModel", lambda model, idata: model.score(idata)),
    "calibrate": build_query_case(
        partial(fb.calibrate, runs=10, **SAMPLE_OPTIONS),
        lambda scale: fb.IsingModel(create_table(100 * scale, 6)),
    ),
    **{
        f"pm.sample, {name}": build_query_case(partial(sample_with_pymc, name), int)
        for name in ("RBMModel", "ERGMModel")
    },
    "pm.sample, Exchange": build_query_case(sample_with_exchange, int),
    "lrep_of_draws": build_query_case(
        lambda template_and_draws: fb.lrep_of_draws(*template_and_draws), create_rbm_draws
    ),
    "flip_sensitivity_of_draws": build_query_case(
        lambda template_and_draws: fb.flip_sensitivity_of_draws(*template_and_draws), create_rbm_draws
    ),
    "exact_mixing": build_query_case(
        fb.exact_mixing, lambda scale: fb.Bernoulli(0.3, 7 + round(math.log2(scale)))
    ),
    "tree_factorisation": build_query_case(
        fb.tree_factorisation, lambda scale: fb.MRF.grid((1, 2000 * scale), 3, 0.5)
    ),
    "impute": build_post_fit_case("IsingModel", lambda model, idata: model.impute(idata)),
    "evidence": build_post_fit_case("ERGMModel", lambda model, idata: model.evidence(idata, random_seed=0)),
    "goodness_of_fit": build_post_fit_case("ERGMModel", partial(fb.goodness_of_fit, **SAMPLE_OPTIONS)),
    "command --help": build_command_case("--help"),
    "command demo": build_command_case("demo"),
    "command fit, network": build_command_case(
        "fit", "--ties", "edges.csv", "--nodes", "nodes.csv", "--formula", FORMULA
    ),
    "command fit, table": build_command_case("fit", "--table", "table.csv", "--model", "ising"),
    "command audit": build_command_case("audit", "weights.npz", "--coding", "pm1"),
    "command infer": build_command_case("infer", "grid.uai", "--marginals"),
}
