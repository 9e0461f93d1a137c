"""Small networks (simulated, and the Davis women from networkx) with the results of R's ergm. See ergm.R."""

import json
from pathlib import Path

import networkx as nx
import numpy as np


def iterate_reference_cases():
    """Yield each network's name, its graph, its models by name, and R's results."""
    directory = Path(__file__).parent
    results = json.loads((directory / "ergm.json").read_text())
    for name, case in json.loads((directory / "networks.json").read_text()).items():
        graph = nx.empty_graph(case["n"], nx.DiGraph if case["directed"] else nx.Graph)
        graph.add_edges_from(case["ties"])
        graph.graph["w"] = np.array(case["w"])
        for attribute, values in case["attributes"].items():
            nx.set_node_attributes(graph, dict(enumerate(values)), attribute)
        yield name, graph, case["models"], results[name]


def load_reference_fits():
    """Map each model's name to its formula, graph and options, and R's estimates."""
    fits_by_name = {}
    for _, graph, models, results in iterate_reference_cases():
        for name, model in models.items():
            options = {key: model[key] for key in ("unobserved", "max_out_degree") if key in model}
            if "offsets" in model:
                options["offsets"] = list(map(float, model["offsets"]))
            fits_by_name[name] = model["formula"], graph, options, results["fits"][name]
    return fits_by_name
