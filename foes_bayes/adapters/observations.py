"""Tabular observations, encoded as state indices for the generic audit adapter."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from ..algorithms.resampling import resample_systematic
from ..core.arrays import Array
from ..core.errors import InputError
from ..data.binary import parse_binary_table
from ..families.base import Family
from .thresholds import Baseline

MISSING_STATE = -1


def read_states(family: Family, data: Any, site_names: list[str] | None) -> tuple[Array, list[str] | None]:
    """Return ``data`` as state indices, with `MISSING_STATE` in missing cells, and the site names."""
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError("data must be a table or an outcome. To read a file, call read_table.")
    if not sparse.issparse(data) and not hasattr(data, "columns") and not isinstance(data, dict):
        try:
            data = np.atleast_2d(data)
        except ValueError:
            raise InputError("The rows of the data differ in length.") from None
    if family.alphabet.tolist() in ([-1, 1], [0, 1]):
        try:
            table = parse_binary_table(data, columns=site_names if hasattr(data, "columns") else None)
        except InputError as error:
            raise InputError(
                str(error).replace("Give a threshold to split it", "Split it first, as in data >= 0.5")
            ) from None
        states = np.where(table.spins == 0, np.int8(MISSING_STATE), (table.spins > 0).view(np.int8))
        _check_shape(family, states)
        return states, table.columns if hasattr(data, "columns") else site_names
    frame = pd.DataFrame(data.toarray() if sparse.issparse(data) else data)
    _check_shape(family, frame)
    missing_mask = frame.isna().to_numpy()
    states = family.encode(np.where(missing_mask, family.alphabet[0], frame.to_numpy()))
    return np.where(missing_mask, MISSING_STATE, states), list(map(str, data.columns)) if hasattr(
        data, "columns"
    ) else site_names


def _check_shape(family: Family, table: Any) -> None:
    if table.shape[1] != family.n_sites or table.shape[0] == 0:
        raise InputError(f"The data need rows of {family.n_sites} sites, but their shape is {table.shape}.")


class CompleteRows:
    """The rows of a table that have no missing cell. A witness bound applies only to complete outcomes."""

    def __init__(self, states: Array, cardinalities: Array) -> None:
        self.states, self.cardinalities = states, cardinalities
        self.state_counts = np.stack([(states == k).sum(axis=0) for k in range(cardinalities.max())], axis=1)

    @cached_property
    def distinct_rows(self) -> tuple[Array, Array]:
        """The distinct rows and their relative frequencies."""
        states = np.ascontiguousarray(self.states)
        row_keys = states.view(np.dtype((np.void, states[0].nbytes))).ravel()
        _, first_indices, counts = np.unique(row_keys, return_index=True, return_counts=True)
        return states[first_indices], counts / len(states)

    def sample_systematic(self, row_count: int) -> Array:
        """Return ``row_count`` evenly spaced rows of the sorted table, independently of the input order."""
        rows, row_weights = self.distinct_rows
        return rows[resample_systematic(row_weights, row_count)]

    @property
    def state_proportions(self) -> Array:
        """The relative frequency of each state (columns) at each site (rows)."""
        return self.state_counts / len(self.states)

    def fit_baseline(self) -> Baseline:
        """Fit independent sites with per-site or pooled distributions, whichever predicts better.

        Leave-one-out prediction avoids overfitting on few rows.
        """
        cardinalities, row_count = self.cardinalities, len(self.states)
        candidate_fits = [_score_smoothed_frequencies(self.state_counts, cardinalities)]
        if (cardinalities == cardinalities[0]).all():
            log_likelihood, lrep = _score_smoothed_frequencies(
                self.state_counts.sum(axis=0, keepdims=True), cardinalities[:1]
            )
            candidate_fits.append((log_likelihood, lrep * len(cardinalities)))
        log_likelihood, lrep = candidate_fits[-1] if row_count == 1 else max(candidate_fits)
        return Baseline(log_likelihood / row_count, lrep, row_count)


def _score_smoothed_frequencies(state_counts: Array, cardinalities: Array) -> tuple[float, float]:
    """Return the leave-one-out log-likelihood and the LREP of ``state_counts`` with a pseudocount of 0.5."""
    leave_one_out_probabilities = (
        np.maximum(state_counts - 0.5, 0) / (state_counts.sum(axis=1) - 1 + cardinalities / 2)[:, None]
    )
    valid_state_mask = np.arange(state_counts.shape[1]) < cardinalities[:, None]
    min_counts = state_counts.min(axis=1, where=valid_state_mask, initial=state_counts.max())
    return float(special.xlogy(state_counts, leave_one_out_probabilities).sum()), math.fsum(
        np.log((state_counts.max(axis=1) + 0.5) / (min_counts + 0.5))
    )
