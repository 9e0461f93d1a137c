"""Draw a network of signed couplings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POSITIVE_COLOUR, _NEGATIVE_COLOUR = "#2166ac", "#b2182b"


def plot_network(
    nodes: Sequence[str],
    edges: pd.DataFrame,
    positions: Mapping[str, Any] | None,
    title: str,
    coding: str,
    ax: Axes | None,
) -> Axes:
    """Draw edges with a ``source``, a ``target`` and a ``mean``, which sets their width and colour."""
    import matplotlib.pyplot as plt
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    ax = ax or plt.subplots(figsize=(7.5, 7), layout="constrained")[1]
    positions = _compute_layout(nodes, edges) if positions is None else positions
    if missing_nodes := [node for node in nodes if node not in positions]:
        raise InputError(f"positions lacks the columns {format_items(missing_nodes)}.")
    means = edges["mean"].to_numpy()
    max_magnitude = np.abs(means).max(initial=0) or 1.0

    def get_edge_style(mean: float) -> tuple[float, str, Any]:
        return 0.4 + 5 * abs(mean) / max_magnitude, *(
            (_POSITIVE_COLOUR, "-") if mean > 0 else (_NEGATIVE_COLOUR, "--")
        )

    if len(edges):
        segments = [
            (positions[source], positions[target])
            for source, target in zip(edges["source"], edges["target"], strict=True)
        ]
        widths, colours, dashes = map(list, zip(*map(get_edge_style, means), strict=True))
        ax.add_collection(
            LineCollection(segments, linewidths=widths, colors=colours, linestyles=dashes, alpha=0.7)
        )
        legend_means = sorted({means.max(), means.min(), float(np.median(means))}, reverse=True)
        handles = [
            Line2D([], [], linewidth=width, color=colour, linestyle=linestyle, alpha=0.7)
            for width, colour, linestyle in map(get_edge_style, legend_means)
        ]
        ax.legend(
            handles, [f"{mean:+.2f}" for mean in legend_means], title=f"Posterior mean coupling ({coding} coding)",
            loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, handlelength=4,
        )  # fmt: skip
    label_box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": "0.4"}
    for node in nodes:
        font_size = 9 if len(nodes) <= 30 else 6
        x, y = positions[node]
        ax.text(x, y, node, ha="center", va="center", fontsize=font_size, bbox=label_box, parse_math=False)
    ax.update_datalim([positions[node] for node in nodes])
    ax.margins(0.1)
    ax.autoscale_view()
    ax.set_title(title)
    ax.set_axis_off()
    return ax


def _compute_layout(nodes: Sequence[str], edges: pd.DataFrame) -> dict[str, Any]:
    import networkx as nx

    graph = nx.from_pandas_edgelist(edges)
    graph.add_nodes_from(nodes)
    # Disconnected components get a finite distance, or the layout would collapse each of them.
    path_lengths = dict(nx.all_pairs_shortest_path_length(graph))
    disconnected_distance = max(max(lengths.values()) for lengths in path_lengths.values()) * 0.7 + 1
    distances = {
        source: {target: path_lengths[source].get(target, disconnected_distance) for target in nodes}
        for source in nodes
    }
    return nx.kamada_kawai_layout(graph, dist=distances)
