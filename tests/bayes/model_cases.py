"""One small model of every kind, as constructor inputs that a test may modify."""

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

import foes_bayes as fb
from foes_bayes.bayes.results import create_draws_dataset


def make_table(seed):
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (20, 3)), columns=list("abc"))


def make_graph(seed, node_count=6):
    graph = nx.gnm_random_graph(node_count, node_count, seed=seed)
    nx.set_node_attributes(graph, {node: float(node**2) for node in graph}, "age")
    return graph


def make_matrix(node_count=6):
    values = np.random.default_rng(0).random((node_count, node_count))
    return values + values.T


def count_ones(x):
    return np.array([x.sum()], dtype=np.float64)


def make_ergm_inputs(seed):
    graph = make_graph(seed)
    graph.graph["stored"] = make_matrix() ** 5
    covariates = {
        "array": make_matrix(),
        "frame": pd.DataFrame(make_matrix() ** 2),
        "sparse": sparse.csr_array(make_matrix() ** 3),
        "lists": (make_matrix() ** 4).tolist(),
        "graph": nx.path_graph(6),
    }
    terms = " + ".join(f"edgecov('{name}')" for name in [*covariates, "stored"])
    return {
        "formula": f"edges + nodecov('age') + {terms} + offset(triangle)",
        "graph": graph,
        "covariates": covariates,
        "offsets": [0.1],
        "unobserved": [(0, 1)],
    }


#: By kind: the class, and a function from the data's seed to the constructor's arguments.
MODEL_CASES = {
    "bernoulli": (fb.BernoulliModel, lambda seed: {"data": make_table(seed).to_numpy().copy()}),
    "multinomial": (
        fb.MultinomialModel,
        lambda seed: {"data": make_table(seed), "alphabet": np.array([1, 0])},
    ),
    "uniform": (fb.UniformModel, lambda seed: {"data": make_table(seed), "alphabet": [0, 1]}),
    "exponential": (
        fb.ExponentialFamilyModel,
        lambda seed: {"statistics": count_ones, "data": make_table(seed), "names": ["ones"]},
    ),
    "ising": (
        fb.IsingModel,
        lambda seed: {
            "table": make_table(seed).mask(np.eye(20, 3, dtype=bool)),
            "graph": np.array([[0, 1], [1, 2]]),
            "threshold": {"a": 0.5},
        },
    ),
    "mrf": (
        fb.MRFModel,
        lambda seed: {
            "data": make_table(seed).to_numpy().copy(),
            "graph": np.array([[0, 1], [1, 2]]),
            "states": [0, 1, 2],
        },
    ),
    "rbm": (fb.RBMModel, lambda seed: {"table": make_table(seed).to_numpy(np.int8) * 2 - 1, "n_hidden": 1}),
    "dbm": (fb.DBMModel, lambda seed: {"table": make_table(seed), "n_hidden": [1, 1]}),
    "dbn": (fb.DBNModel, lambda seed: {"table": make_table(seed), "n_hidden": [1, 1]}),
    "ergm": (fb.ERGMModel, make_ergm_inputs),
    "centered_ergm": (fb.CenteredERGMModel, lambda seed: {"graph": make_graph(seed, 5)}),
    "multi_ergm": (
        fb.MultiERGMModel,
        lambda seed: {
            "formula": "edges + edgecov('x')",
            "graphs": {name: make_graph(seed + index) for index, name in enumerate("pqr")},
            "covariates": {"x": make_matrix()},
            "network_covariates": pd.DataFrame({"income": [1.0, 2.0, 4.0]}, index=list("pqr")),
            "varying": ["edges"],
        },
    ),
}


def make_model(kind, seed=0):
    model_class, make_inputs = MODEL_CASES[kind]
    return model_class(**make_inputs(seed))


def make_posterior(model):
    """Return arbitrary draws of the model's shapes, with no fingerprint and no observed data."""
    dims = {block.name: block.dims for block in model.blocks}
    shapes = {block.name: block.shape for block in model.blocks}
    if isinstance(model, fb.MultiERGMModel):
        dims["network_theta"], shapes["network_theta"] = ("network", "term"), model.networks.factors.shape
    rng = np.random.default_rng(0)
    values = {name: rng.uniform(0.1, 0.4, (2, 5, *shape)) for name, shape in shapes.items()}
    posterior = create_draws_dataset(values, dims, model.coords).assign_coords(
        chain=[0, 1], draw=np.arange(5)
    )
    return xr.DataTree.from_dict({"posterior": posterior})
