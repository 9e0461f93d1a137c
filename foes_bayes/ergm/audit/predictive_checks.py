"""Compare an observed network with simulated networks and with the mode."""

import numpy as np
import pandas as pd
from scipy import sparse

from ...adapters.base import OutcomeImage, summarize_replicates
from ...adapters.draws import ParameterDraws
from ...adapters.thresholds import MISFIT_Z_SCORE
from ...core import parallel
from ...core.arrays import Array
from ...core.quantity import Quantity
from ..distributions.ergm import ERGM
from ..graph.sample_space import SampleSpace
from ..likelihood.normaliser import sample_graphs
from ..mcmc.chain import GraphChain

_SIMULATION_SWEEPS = 200
_REPLICATE_COUNT, _CHECKED_DRAW_COUNT = 120, 40
_MAX_TIES_FOR_FULL_CHECK = 1000
_MAX_IMAGE_SIDE_PIXELS = 250
_MAX_IMAGE_DYADS = 5 * 10**6


def _create_chain(family: ERGM, ties: Array, rng: np.random.Generator) -> GraphChain:
    max_ties = 4 * len(ties) + 2 * family.design.space.n
    return GraphChain(family.design, family.coefficients, rng, initial_ties=ties, max_ties=max_ties)


def detect_misfit(family: ERGM, ties: Array, rng: np.random.Generator) -> str | None:
    """Run a chain from ``ties``, and describe the most deviant statistic if it exceeds the threshold."""
    design, chain = family.design, _create_chain(family, ties, rng)
    chain.burn_in(_SIMULATION_SWEEPS)
    statistics = chain.sample_statistics(_SIMULATION_SWEEPS, 2)
    if chain.exceeded_tie_limit:
        return f"a chain started at the data, which have {len(ties):,} ties, soon passes {chain.max_ties:,}"
    observed = design.compute_statistics(ties)
    # The std has a floor of the statistic's mean value per tie.
    stds = np.maximum(statistics.std(axis=0), np.abs(observed) / max(len(ties), 1) + 1e-12)
    deviations = np.abs(observed - statistics.mean(axis=0)) / np.where(
        observed == 0, np.maximum(stds, 1), stds
    )
    deviations[list(design.offsets)] = 0
    if deviations[max_deviation_index := deviations.argmax()] <= MISFIT_Z_SCORE:
        return None
    return (
        f"{design.names[max_deviation_index]} is {observed[max_deviation_index]:,.5g} in the data, "
        f"but {statistics[:, max_deviation_index].mean():,.4g} "
        f"(sd {statistics[:, max_deviation_index].std():,.2g}) in simulations started there"
    )


def run_predictive_check(draws: ParameterDraws, ties: Array, rng: np.random.Generator) -> pd.DataFrame:
    """Check the model's statistics, and features of the degrees that it was not fitted to.

    Each draw's chain starts at the data. That is valid unless another phase has more mass, as in a degenerate
    model, which `run_phase_predictive_check` is for.
    """
    sample_fraction = min(1.0, _MAX_TIES_FOR_FULL_CHECK / max(len(ties), 1))
    draws = draws.thin_draws(max(round(sample_fraction * _CHECKED_DRAW_COUNT), 4))
    graphs_per_draw = max(round(sample_fraction * _REPLICATE_COUNT), 20) // len(draws)
    tasks = [
        (draws.get_distribution(k), ties, graphs_per_draw, task_rng)
        for k, task_rng in enumerate(rng.spawn(len(draws)))
    ]
    graphs = [
        graph
        for task_graphs in parallel.run_tasks(_simulate_from_data, tasks, "Simulating networks")
        for graph in task_graphs
    ]
    if any(graph is None for graph in graphs):
        return run_phase_predictive_check(draws.get_mean_distribution(), ties, rng)
    return _build_check_table(draws.get_mean_distribution(), ties, graphs, "by chains started at the data")


def run_phase_predictive_check(family: ERGM, ties: Array, rng: np.random.Generator) -> pd.DataFrame:
    """Run the predictive check at one draw, sampling each phase in proportion to its mass."""
    return _build_check_table(
        family, ties, sample_graphs(family, _REPLICATE_COUNT // 3, rng), "at one draw, over all its phases"
    )


def _simulate_from_data(
    family: ERGM, ties: Array, graph_count: int, rng: np.random.Generator
) -> list[Array | None]:
    chain, graphs = _create_chain(family, ties, rng), []
    chain.burn_in(_SIMULATION_SWEEPS // 2)
    for _ in range(graph_count):
        chain.sample_statistics(1, 20)
        graphs.append(None if chain.exceeded_tie_limit else chain.ties)
    return graphs


def _build_check_table(family: ERGM, ties: Array, graphs: list, method_description: str) -> pd.DataFrame:
    design, space = family.design, family.design.space

    def compute_features(graph: Array) -> dict[str, float]:
        out_degrees, in_degrees = space.compute_degrees(graph)
        degrees = out_degrees + in_degrees if space.directed else out_degrees
        degree_features = {
            "isolates": np.sum(degrees == 0),
            "largest degree": degrees.max(),
            "sd of degrees": degrees.std(),
        }
        return dict(zip(design.names, design.compute_statistics(graph), strict=True)) | degree_features

    check_table = summarize_replicates(
        pd.Series(compute_features(ties)), pd.DataFrame(map(compute_features, graphs))
    )
    check_table.attrs["method"] = f"{len(graphs)} networks simulated {method_description}"
    return check_table


def build_adjacency_images(family: ERGM, ties: Array, extremes: Quantity) -> list[OutcomeImage]:
    """Return adjacency images of the data, if any, and the mode, in reverse Cuthill-McKee order."""
    space = family.design.space
    if space.n_dyads > _MAX_IMAGE_DYADS:
        return []
    graphs = {"Data": ties} if len(ties) else {}
    graphs["Mode"] = extremes.mode_graph.ties()
    if not len(ties):
        graphs["Anti-mode"] = extremes.anti_mode_graph.ties()
    reference_ties = next(iter(graphs.values()))
    adjacency = sparse.csr_array(
        (np.ones(len(reference_ties)), tuple(reference_ties.T)), shape=(space.n, space.n)
    )
    node_order = sparse.csgraph.reverse_cuthill_mckee(adjacency + adjacency.T, symmetric_mode=True)
    if space.modes is not None:
        node_order = node_order[np.argsort(space.modes[node_order], kind="stable")]
    return [
        OutcomeImage(f"{title}: {len(graph):,} ties", _rasterise_ties(graph, np.argsort(node_order), space))
        for title, graph in graphs.items()
    ]


def _rasterise_ties(ties: Array, node_ranks: Array, space: SampleSpace) -> Array:
    side_pixels = min(space.n, _MAX_IMAGE_SIDE_PIXELS)
    pixel_coordinates = (
        node_ranks[ties if space.directed else np.vstack([ties, ties[:, ::-1]])] * side_pixels // space.n
    )
    tie_counts = np.bincount(pixel_coordinates @ [side_pixels, 1], minlength=side_pixels**2).reshape(
        side_pixels, side_pixels
    )
    nodes_per_pixel = np.bincount(np.arange(space.n) * side_pixels // space.n)
    return (
        tie_counts / np.outer(nodes_per_pixel, nodes_per_pixel)
    ) ** 0.25  # a lone tie stays visible where many dyads share a pixel
