"""LREP/N along a sequence of sizes. A sequence is unstable when it grows without bound (Definition 2.1)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..core import parallel
from ..core.arrays import Array, validate_integer
from ..core.errors import InputError
from ..core.progress import enable_progress
from ..families.base import Family
from ..families.dispatch import hook
from .lrep import lrep

type SizeSequence = tuple[Callable[[int], Family], str, list[int]]


@dataclass(frozen=True, repr=False)
class Growth:
    """LREP/N at several sizes, with the parameters held as they are written.

    Attributes
    ----------
    table
        Indexed by the size, with ``n_sites`` and the proved ``lower`` and ``upper`` ends of LREP/N.
    rate
        LREP/N grows as N to this power. A 2-star or triangle model has 1/2, since N is of order n².
    by_formula
        Whether `rate` is the exact limit, from the terms' ranges. Otherwise it is the slope of the lower ends
        over the larger half of the sizes, which cannot prove anything about the limit.
    """

    table: pd.DataFrame
    rate: float
    by_formula: bool

    @property
    def bounded(self) -> bool | None:
        """Whether LREP/N stays bounded; None where no formula says."""
        return self.rate <= 0 if self.by_formula else None

    def __repr__(self) -> str:
        rate_source = "by formula" if self.by_formula else "fitted"
        return (
            f"LREP/N grows as N^{self.rate:.3g} ({rate_source})\n"
            + f"{self.table.to_string(float_format='{:.4g}'.format)}"
        )


def growth(
    distribution: Family | Callable[[int], Family],
    sizes: Iterable[int] | None = None,
    *,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> Growth:
    """Compute LREP/N along a sequence of sizes, and the rate at which it grows.

    Parameters
    ----------
    distribution
        A function from a size to a distribution, or a distribution whose parameters are to be held fixed. A
        graph model is then moved to other numbers of nodes, with attributes in the same proportions; a centered
        one keeps its centered parameters. An Ising model or a field is cut down to its first sites, and a
        layered machine to a fixed random choice of its visible units.
    sizes
        The numbers of nodes, sites or copies. A distribution has a default around its own size.
    cores, client, progressbar
        Local threads, a Dask client, and whether long runs show their progress.
    """
    if isinstance(distribution, Family):
        build_distribution, size_unit, default_sizes = get_size_sequence(distribution)
        rate = get_growth_rate(distribution)
    elif callable(distribution) and sizes is not None:
        build_distribution, size_unit, default_sizes, rate = distribution, "size", [], None
    else:
        raise InputError(
            "Give a distribution, or a function from a size to a distribution together with sizes."
        )
    if not isinstance(sizes, Iterable | None):
        raise InputError(f"sizes must be a list, such as [10, 20, 40], not {sizes!r}.")
    selected_sizes = sorted(
        {validate_integer("A size", size) for size in (default_sizes if sizes is None else sizes)}
    )
    if len(selected_sizes) < (2 if rate is None else 1):
        raise InputError("Give at least two different sizes.")
    with parallel.workers(cores, client), enable_progress(progressbar):
        rows = parallel.run_tasks(
            _bound_lrep_per_site,
            [(build_distribution, size, sizes is None) for size in selected_sizes],
            "Growing",
        )
    table = pd.DataFrame(rows, pd.Index(selected_sizes, name=size_unit), ["n_sites", "lower", "upper"])
    return Growth(table, _fit_growth_rate(table) if rate is None else rate, rate is not None)


def has_size_sequence(family: Family) -> bool:
    """Return whether `growth` can build other sizes of a distribution."""
    try:
        build_distribution, _, default_sizes = get_size_sequence(family)
        build_distribution(default_sizes[0])
    except InputError:
        return False
    return len(default_sizes) > 1


def _bound_lrep_per_site(
    build_distribution: Callable[[int], Family], size: int, skip_search: bool
) -> tuple[int, float, float]:
    family = build_distribution(size)
    if not isinstance(family, Family):
        raise InputError(f"The function must return a distribution, not {type(family).__name__}.")
    lrep_per_site = lrep(family, time_budget=0 if skip_search else None) / family.n_sites
    return family.n_sites, lrep_per_site.lower, lrep_per_site.upper


def _fit_growth_rate(table: pd.DataFrame) -> float:
    largest_sizes = table.iloc[(len(table) - 1) // 2 :]
    if (largest_sizes["lower"] == 0).all():
        return 0.0
    if (
        not np.isfinite(
            log_lower_bounds := np.log(largest_sizes["lower"].where(largest_sizes["lower"] > 0))
        ).all()
        or largest_sizes["n_sites"].nunique() < 2
    ):
        return math.nan
    return float(np.polyfit(np.log(largest_sizes["n_sites"]), log_lower_bounds, 1)[0])


@hook("growth")
def get_growth_rate(family: Family) -> float | None:
    """Return the exact power of N at which LREP/N grows, or None if it must be fitted."""
    return None


@hook("growth")
def get_size_sequence(family: Family) -> SizeSequence:
    """Return the function from a size to a distribution, what a size counts, and the default sizes."""
    raise InputError(
        f"{family!r} has one size only. Give a function from a size to a distribution, and sizes."
    )


def create_subset_sequence[F: Family](family: F, restrict_family: Callable[[F, int], Family]) -> SizeSequence:
    """Return the sequence of a family that can only shrink. ``restrict_family(family, n)`` keeps n sites."""
    sizes = sorted({max(round(family.n_sites * k / 6), 1) for k in range(1, 7)})
    return partial(_restrict_sites, restrict_family, family), "sites", sizes


def select_nested_sites(family: Family, site_count: int) -> Array:
    """Return a fixed random subset of the sites, which contains the subsets for all smaller counts."""
    return np.sort(np.random.default_rng(0).permutation(family.n_sites)[:site_count])


def _restrict_sites[F: Family](
    restrict_family: Callable[[F, int], Family], family: F, site_count: int
) -> Family:
    if site_count > family.n_sites:
        raise InputError(
            f"{family!r} has no parameters for {site_count} sites. Give a function from a size to a distribution."
        )
    return restrict_family(family, site_count)
