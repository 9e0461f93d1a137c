"""Group the outcomes of an exponential family by their statistics, which is all that its likelihood needs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...algorithms.exact import enumeration
from ...core.arrays import Array
from ...core.errors import LimitError
from ..distributions.exponential import ExponentialFamily

MAX_OUTCOMES = 2**22
MAX_STATISTIC_ENTRIES = 2**26


class StatisticClasses(NamedTuple):
    """The distinct rows of ``statistics``, the ``sizes`` of their classes, and each outcome's class."""

    statistics: Array
    sizes: Array
    outcome_classes: Array


def enumerate_statistic_classes(family: ExponentialFamily) -> StatisticClasses:
    """Enumerate the statistics of every outcome."""
    statistic_count = len(family.names)
    if not enumeration.is_feasible(family, min(MAX_OUTCOMES, MAX_STATISTIC_ENTRIES // statistic_count)):
        raise LimitError(
            f"Fitting your own statistics sums over every outcome, and {family.n_sites} sites of "
            f"{len(family.alphabet)} states have too many: the limit is 2^22 outcomes, and 2^26 outcomes times "
            "statistics. Use fewer sites, or IsingModel, MRFModel or ERGMModel if the statistics are theirs."
        )
    columns = [
        enumeration.compute_log_weights(family.with_eta(unit_vector))
        for unit_vector in np.eye(statistic_count)
    ]
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        value_codes, unique_values = pd.factorize((column / (abs(column).max() or 1.0)).round(11))
        codes = pd.factorize(codes * len(unique_values) + value_codes)[0]
    sizes = np.bincount(codes)
    representatives = np.empty(len(sizes), dtype=np.int64)
    representatives[codes] = np.arange(len(codes))
    return StatisticClasses(np.column_stack([column[representatives] for column in columns]), sizes, codes)
