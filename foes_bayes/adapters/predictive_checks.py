"""Predictive checks for data that are rows of outcomes."""

import numpy as np
import pandas as pd

from ..algorithms.exact.sampler import get_exact_sampler
from ..algorithms.mcmc.chain_group import create_chain_group
from ..core import parallel
from ..core.arrays import Array
from ..diagnostics.table_checks import build_check_table, compute_moments
from ..families.base import Family
from .base import PREDICTIVE_PROBABILITY, summarize_replicates
from .draws import ParameterDraws
from .observations import MISSING_STATE, CompleteRows

_REPLICATE_COUNT = 60
_MAX_COLUMNS = 64
_MAX_EXACT_ROWS, _MAX_MCMC_ROWS, _MIN_ROWS = 4000, 256, 10
_CHAIN_COUNT, _TUNE_SWEEPS, _THINNING = 8, 200, 3


def run_table_check(
    draws: ParameterDraws,
    table: Array,
    complete_rows: CompleteRows,
    site_names: list[str] | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Check a two-valued table's means and correlations, or any other table's mean statistics.

    Large tables are subsampled: rows at random, and columns at even spacing.
    """
    family, draws = draws.family, draws.thin_draws(_REPLICATE_COUNT)
    has_exact_sampler = get_exact_sampler(family) is not None
    checks_columns = len(family.alphabet) == 2 and len(table) >= _MIN_ROWS
    table = table if checks_columns else complete_rows.states
    row_count = min(
        len(table),
        _MAX_EXACT_ROWS if has_exact_sampler else _MAX_MCMC_ROWS,
        max(2**18 // family.n_sites, _MIN_ROWS),
    )
    table = table[rng.choice(len(table), row_count, replace=False)]

    # Setting up a sampler can cost more than using it, so large families draw several tables from each.
    draws = draws.thin_draws(_REPLICATE_COUNT if has_exact_sampler and family.n_sites <= 20 else 10)
    tables_per_draw = -(-_REPLICATE_COUNT // len(draws))
    tasks = [
        (draws.get_distribution(k), tables_per_draw, row_count, task_rng)
        for k, task_rng in enumerate(rng.spawn(len(draws)))
    ]
    simulated_tables = np.concatenate(parallel.run_tasks(_simulate_tables, tasks, "Simulating data"))

    if checks_columns:
        column_indices = np.unique(np.linspace(0, family.n_sites - 1, _MAX_COLUMNS).astype(int))
        observed_mask = table[:, column_indices] != MISSING_STATE
        observed_moments, *simulated_moments = (
            compute_moments((2 * state_table[:, column_indices].astype(np.int8) - 1) * observed_mask)
            for state_table in (table, *simulated_tables)
        )
        labels = [site_names[k] if site_names else f"x{k}" for k in column_indices]
        check_result = build_check_table(
            observed_moments, np.array(simulated_moments), labels, PREDICTIVE_PROBABILITY
        )
    else:
        check_result = summarize_replicates(
            _compute_mean_statistics(family, table),
            pd.DataFrame([_compute_mean_statistics(family, state_table) for state_table in simulated_tables]),
        )
    sampling_method = "exact draws" if has_exact_sampler else "short Gibbs chains from random starts"
    check_result.attrs["method"] = (
        f"{len(simulated_tables)} simulated tables of {row_count:,} row{'s' * (row_count > 1)}, by {sampling_method}"
    )
    return check_result


def _simulate_tables(family: Family, table_count: int, row_count: int, rng: np.random.Generator) -> Array:
    sample_count = table_count * row_count
    if sampler := get_exact_sampler(family):
        states = sampler[1](sample_count, rng)
    else:
        initial_states = rng.integers(family.cardinalities, size=(_CHAIN_COUNT, family.n_sites))
        trace = create_chain_group(family, "gibbs", initial_states, rng).run(
            -(-sample_count // _CHAIN_COUNT), tune=_TUNE_SWEEPS, thin=_THINNING
        )
        states = rng.permutation(np.asarray(trace.states).reshape(-1, family.n_sites))[:sample_count]
    return states.reshape(table_count, row_count, family.n_sites)


def _compute_mean_statistics(family: Family, states: Array) -> pd.Series:
    statistic_means = {
        name: np.mean(values) for name, values in family.statistics(family.decode(states)).items()
    }
    return pd.Series(
        statistic_means
        | {f"share of {value}": np.mean(states == k) for k, value in enumerate(family.alphabet[:10])}
    )
