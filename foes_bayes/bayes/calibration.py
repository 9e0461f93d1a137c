"""Simulation-based calibration (Talts et al. 2018): a check of `fit` on data simulated from the prior."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from ..core import parallel
from ..core.arrays import validate_integer
from ..core.errors import AccuracyError, InputError, LimitError, create_unknown_name_error, suppress_notices
from ..core.parallel import Seed
from ..core.progress import enable_progress
from .model import Model
from .results import count_draws, select_evenly_spaced

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIGNIFICANCE_LEVEL = 0.01
_RANKED_DRAW_COUNT, _MAX_RANKED_QUANTITIES, _MAX_PLOTTED_QUANTITIES = 50, 200, 12


@dataclass(frozen=True, repr=False)
class Calibration:
    """The ranks of the true values among the posterior draws, over many simulated data sets.

    Attributes
    ----------
    ranks
        One row per run and one column per quantity: the fraction of draws below the true value, with ties
        broken at random.
        A correct fit makes each column uniform.
    failures
        The error message of each run that could not be fitted. These runs have no ranks.
    problems
        The notices of each run that had any, such as poor convergence or a statistic at its extreme.
    """

    ranks: pd.DataFrame
    failures: dict[int, str]
    problems: dict[int, list[str]]

    @property
    def table(self) -> pd.DataFrame:
        """Each quantity's ``coverage`` of the central 90% interval, its ``standard_error``, and a ``p_value``.

        That combines Kolmogorov-Smirnov tests of the ranks, which show bias, and of their distance from one half,
        which shows intervals of the wrong width.
        """
        folded_ranks = (2 * self.ranks - 1).abs()
        p_values = [stats.kstest(ranks, "uniform").pvalue for ranks in (self.ranks, folded_ranks)]
        standard_error = np.sqrt(0.9 * 0.1 / len(folded_ranks))
        columns = {"coverage": (folded_ranks < 0.9).mean(), "standard_error": standard_error}
        return pd.DataFrame(columns).assign(p_value=np.minimum(2 * np.minimum(*p_values), 1))

    @property
    def passed(self) -> bool:
        """Whether every run was fitted and no quantity is rejected. A correct fit fails at most 1% of the time."""
        return not self.failures and bool(
            self.table["p_value"].min() > SIGNIFICANCE_LEVEL / self.ranks.shape[1]
        )

    def plot(self, quantities: str | Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
        """Plot how far the ranks' distribution function is from uniform; by default, for the worst quantities.

        Under a correct fit, all lines stay within the grey band at least 99% of the time.
        """
        import matplotlib.pyplot as plt

        ax, run_count = ax or plt.subplots()[1], len(self.ranks)
        names = (
            self.table["p_value"].nsmallest(_MAX_PLOTTED_QUANTITIES).index
            if quantities is None
            else quantities
        )
        for name in [names] if isinstance(names, str) else names:
            if name not in self.ranks:
                raise create_unknown_name_error("quantity", name, self.ranks)
            ranks = np.sort(self.ranks[name])
            ax.plot(ranks, (np.arange(run_count) + 0.5) / run_count - ranks, label=name, linewidth=1)
        band_half_width = stats.kstwo.isf(SIGNIFICANCE_LEVEL / self.ranks.shape[1], run_count)
        ax.axhspan(-band_half_width, band_half_width, color="0.92", zorder=0)
        ax.set(xlabel="Rank of the true value", ylabel="Share of runs below it, less the rank", xlim=(0, 1))
        for label in ax.legend(
            ax.lines, [str(line.get_label()) for line in ax.lines], fontsize="small"
        ).get_texts():
            label.set_parse_math(False)
        return ax

    def __repr__(self) -> str:
        table, verdict = self.table, "passed" if self.passed else "FAILED"
        lines = [
            f"Calibration {verdict}: {len(self.ranks)} runs, {len(table)} quantities.",
            f"  90% intervals covered {table['coverage'].mean():.1%} of the true values (an estimate).",
            f"  Least p value: {table['p_value'].min():.2g}, for {table['p_value'].idxmin()}; "
            f"the limit is {SIGNIFICANCE_LEVEL / len(table):.2g}.",
        ]
        for messages_by_run, description in (
            (self.failures, "could not be fitted"),
            (self.problems, "had notices, listed in problems"),
        ):
            lines += [f"  {len(messages_by_run)} runs {description}."] * bool(messages_by_run)
        return "\n".join(lines)


def calibrate(
    model: Model,
    runs: int = 100,
    *,
    draws: int = 250,
    chains: int = 2,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = True,
    **options: Any,
) -> Calibration:
    """Check a model's fit by simulation: draw parameters from the prior, simulate data, refit, and rank the truth.

    The simulated data have the shape and the missing cells of the model's data. Models with hidden units are ranked on
    quantities that ignore the units' labels. The data's ``log_likelihood`` is ranked too, or for networks and where
    it needs simulation their unnormalised ``log_weight``. This detects a fit that ignores the data.

    Parameters
    ----------
    model
        Any model. Choose a prior whose draws resemble your data, as only those are checked.
    runs
        Simulated data sets. Each costs one fit.
    draws, chains
        For each fit. The truth is ranked among 50 evenly spaced draws, so these should give 50 effective ones.
    random_seed, cores, client, progressbar
        Runs are distributed over local threads or a Dask cluster, with identical results.
    **options
        Other arguments of `Model.fit`.

    Raises
    ------
    AccuracyError
        If fewer than two runs could be fitted.
    """
    if not isinstance(model, Model) or not model.blocks:
        raise InputError(
            f"calibrate needs a model with parameters, such as fb.IsingModel(table), not {model!r}."
        )
    fit_options = {
        "draws": validate_integer("draws", draws),
        "chains": validate_integer("chains", chains),
        **options,
    }
    *generators, rng = parallel.spawn_generators(random_seed, validate_integer("runs", runs, 2) + 1)
    try:
        true_parameters, template_model = model.prior_draws(runs, rng), model.rebuilt()
    except NotImplementedError as error:
        raise InputError(f"Calibration needs a proper prior, from which it can draw: {error}") from None
    tasks = [
        (template_model, {name: values[k] for name, values in true_parameters.items()}, fit_options, run_rng)
        for k, run_rng in enumerate(generators)
    ]
    # The limit is process-wide and each fit sets it too, so concurrent fits would restore each other's
    # values.
    with parallel.workers(cores, client), enable_progress(progressbar), threadpool_limits(1):
        results = parallel.run_tasks(_run_replicate, tasks, "Calibrating")
    ranks = {k: run_ranks for k, (run_ranks, _) in enumerate(results) if run_ranks is not None}
    failures = {k: messages[0] for k, (run_ranks, messages) in enumerate(results) if run_ranks is None}
    if len(ranks) < 2:
        raise AccuracyError(f"The simulated data could not be fitted. {next(iter(failures.values()))}")
    problems = {k: results[k][1] for k in ranks if results[k][1]}
    return Calibration(pd.DataFrame(ranks).T.rename_axis("run"), failures, problems)


def _run_replicate(
    model: Model, true_parameters: dict[str, Any], fit_options: dict[str, Any], rng: np.random.Generator
) -> tuple[pd.Series | None, list[str]]:
    with suppress_notices():
        try:
            simulated_model = model.simulated(true_parameters, rng)
            idata = simulated_model.fit(**fit_options, random_seed=rng, progressbar=False)
        except (AccuracyError, LimitError) as error:
            return None, [str(error)]
        posterior = simulated_model.posterior(idata)
        flat_draws = {str(name): np.concatenate(variable.values) for name, variable in posterior.items()}
        retained_indices = select_evenly_spaced(count_draws(posterior), _RANKED_DRAW_COUNT)
        truth_and_draws = {
            name: np.concatenate([[true_parameters[name]], values[retained_indices]])
            for name, values in flat_draws.items()
        }
        table = simulated_model.identified(truth_and_draws)
    table = table.iloc[:, select_evenly_spaced(table.shape[1], _MAX_RANKED_QUANTITIES)]
    lower_counts, equal_counts = (table[1:] < table.iloc[0]).sum(), (table == table.iloc[0]).sum()
    return (lower_counts + equal_counts * rng.random(len(lower_counts))) / len(table), json.loads(
        idata.attrs["problems"]
    )
