"""Goodness of fit of a network model: degrees, shared partners and distances, observed against predicted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, create_unknown_name_error
from ...core.parallel import Seed
from ...core.progress import enable_progress
from ..distributions.design import Design
from ..distributions.packing import PackedStatistics
from ..graph.geodesics import compute_geodesic_histogram
from ..terms.counts import TotalDegreeKind, get_builtin_kinds, get_count_sizes
from ..terms.statistic import Statistic

# For each kind of count: its name in results, and what is counted.
_HISTOGRAM_LABELS = {
    "idegree": ("in-degree", "nodes"),
    "odegree": ("out-degree", "nodes"),
    "degree": ("degree", "nodes"),
    "b1degree": ("degree, first mode", "nodes"),
    "b2degree": ("degree, second mode", "nodes"),
    "esp": ("edgewise shared partners", "ties"),
    "esp.OTP": ("edgewise shared partners", "ties"),
    "b1dsp": ("shared partners, first mode", "pairs"),
    "b2dsp": ("shared partners, second mode", "pairs"),
}
_DISTANCE_LABEL = "geodesic distance"
_INTERVAL_PROBABILITY = 0.95


@dataclass(frozen=True, repr=False)
class GoodnessOfFit:
    """Histograms of the observed network beside those of networks drawn from the posterior.

    Attributes
    ----------
    table
        One row per statistic and value: the observed count, the predictive mean and 95% interval, and a two-sided
        Monte Carlo p-value. Pairs with no path between them have the distance ``inf``.
    simulated
        The count in each row of ``table`` (the columns here) for each predicted network.
    """

    table: pd.DataFrame
    simulated: pd.DataFrame

    @property
    def statistics(self) -> list[str]:
        """The names of the histograms."""
        return list(self.table.index.unique("statistic"))

    def plot(self, statistic: str | None = None, ax: Any = None) -> Any:
        """Plot one histogram on ``ax`` and return it; or by default all of them, and return their axes."""
        import matplotlib.pyplot as plt

        if statistic is None:
            histogram_count = len(self.statistics)
            if ax is None:
                ax = plt.subplots(
                    1, histogram_count, figsize=(3.6 * histogram_count, 3.3), layout="constrained"
                )[1]
            if np.size(ax) != histogram_count:
                raise InputError(
                    f"There are {histogram_count} histograms: give that many axes, or name one statistic."
                )
            for name, histogram_axes in zip(self.statistics, np.ravel(ax), strict=True):
                _plot_histogram(self.table.loc[name], name, histogram_axes)
            np.ravel(ax)[0].legend(frameon=False)
            return ax
        if statistic not in self.statistics:
            raise create_unknown_name_error("statistic", statistic, self.statistics)
        ax = ax or plt.subplots(layout="constrained")[1]
        _plot_histogram(self.table.loc[statistic], statistic, ax)
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        lines = [f"Goodness of fit, from {len(self.simulated)} predicted networks"]
        for name in self.statistics:
            rows = self.table.loc[name]
            outlier_values = rows.index[
                (rows["observed"] < rows["lower"]) | (rows["observed"] > rows["upper"])
            ]
            outlier_note = (
                f": at {', '.join(f'{value:g}' for value in outlier_values)}" if len(outlier_values) else ""
            )
            lines.append(
                f"  {name}: {len(outlier_values)} of {len(rows)} counts "
                f"outside the {_INTERVAL_PROBABILITY:.0%} interval{outlier_note}"
            )
        return "\n".join(lines)


def goodness_of_fit(
    model: Any,
    idata: Any,
    draws: int = 200,
    random_seed: Seed = None,
    *,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = True,
) -> GoodnessOfFit:
    """Compare a network with ``draws`` posterior predictive ones, on features that the formula need not include.

    Ties on unobserved dyads are removed from the predicted networks too. Counts are summed over networks.
    """
    is_multi_network = hasattr(model, "designs")
    if not (hasattr(model, "predict") and (is_multi_network or hasattr(model, "design"))):
        raise InputError(f"goodness_of_fit takes a network model, not {type(model).__name__}. See fb.audit.")
    designs = model.designs if is_multi_network else [model.design]
    with parallel.workers(cores, client), enable_progress(progressbar):
        predicted = model.predict(idata, draws=validate_integer("draws", draws, 2), random_seed=random_seed)
        samples = predicted.values() if is_multi_network else [predicted]
        counts = parallel.run_tasks(
            _compute_histograms, zip(designs, samples, strict=True), "Measuring networks", local=True
        )
    return _summarise_counts(pd.concat(counts).groupby(level=0).sum())


def _compute_histograms(design: Design, graphs: list[Any]) -> pd.DataFrame:
    """Return the counts of the observed graph in row 0, then those of the others."""
    space, count_kinds = design.space, get_count_sizes(design.space)
    builtin_kinds = get_builtin_kinds(space)
    kinds = [
        kind
        for kind in _HISTOGRAM_LABELS
        if kind in count_kinds and not isinstance(builtin_kinds[kind], TotalDegreeKind)
    ]
    packed_statistics = PackedStatistics(
        [Statistic("", tables={kind: np.zeros(count_kinds[kind].max_count + 1) for kind in kinds})], space
    )
    histograms: dict[str, list[Array]] = {_HISTOGRAM_LABELS[kind][0]: [] for kind in kinds} | {
        _DISTANCE_LABEL: []
    }
    for ties in design.network.ties, *(design.network.read_ties("A prediction", graph) for graph in graphs):
        ties = space.remove_dyads(ties, space.unobserved)
        features = packed_statistics.compute_features(packed_statistics.create_state(ties))
        for kind in kinds:
            histograms[_HISTOGRAM_LABELS[kind][0]].append(
                features[packed_statistics.table_slices[builtin_kinds[kind]]]
            )
        histograms[_DISTANCE_LABEL].append(compute_geodesic_histogram(space.n, space.directed, ties))
    frames = {
        name: pd.DataFrame(np.trim_zeros(np.array(rows), "b", axis=1)) for name, rows in histograms.items()
    }
    frames[_DISTANCE_LABEL] = frames[_DISTANCE_LABEL].rename(columns={0: np.inf})
    return pd.concat(frames, axis=1, names=["statistic", "value"]).astype(np.int64)


def _summarise_counts(counts: pd.DataFrame) -> GoodnessOfFit:
    statistic_order = list(counts.columns.unique("statistic"))
    counts = counts[sorted(counts.columns, key=lambda key: (statistic_order.index(key[0]), key[1]))]
    observed, simulated = counts.iloc[0], counts.iloc[1:].reset_index(drop=True)
    tail_count = np.minimum((simulated <= observed).sum(), (simulated >= observed).sum())
    table = {
        "observed": observed,
        "mean": simulated.mean(),
        "lower": simulated.quantile((1 - _INTERVAL_PROBABILITY) / 2, interpolation="lower"),
        "upper": simulated.quantile((1 + _INTERVAL_PROBABILITY) / 2, interpolation="higher"),
        "p_value": np.minimum(2 * (tail_count + 1) / (len(simulated) + 1), 1),
    }
    return GoodnessOfFit(pd.DataFrame(table), simulated)


def _plot_histogram(rows: pd.DataFrame, name: str, ax: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    values = rows.index.to_numpy(dtype=np.float64)
    finite_mask = np.isfinite(values)
    max_value = int(values[finite_mask].max(initial=0))
    x_positions = np.where(finite_mask, values, max_value + max(2, max_value // 6))
    ax.vlines(
        x_positions,
        rows["lower"],
        rows["upper"],
        color="C0",
        alpha=0.4,
        lw=min(6, 120 / len(rows)),
        label="95% predictive",
    )
    ax.plot(x_positions, rows["mean"], "_", color="C0", label="predictive mean")
    ax.plot(
        x_positions[finite_mask], rows["observed"][finite_mask], ".-", color="black", lw=1, label="observed"
    )
    ax.plot(x_positions[~finite_mask], rows["observed"][~finite_mask], ".", color="black")
    ticks = [
        tick
        for tick in MaxNLocator(7, integer=True).tick_values(0, max(max_value, 1))
        if x_positions.min() <= tick <= max_value
    ]
    ax.set_xticks(
        [*ticks, *x_positions[~finite_mask]],
        [f"{tick:g}" for tick in ticks] + ["no path"] * int((~finite_mask).sum()),
    )
    ax.set(xlabel=name, ylabel=dict(_HISTOGRAM_LABELS.values()).get(name, "pairs"))
    if name == _DISTANCE_LABEL:  # in a sparse network, unreachable pairs dominate the counts
        ax.set_yscale("symlog", linthresh=10)
    ax.set_ylim(
        0, (1.5 if name == _DISTANCE_LABEL else 1.08) * max(rows[["observed", "upper"]].max(axis=None), 1)
    )
