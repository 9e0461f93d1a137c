"""Proposition 3.1: how much each term can add to LREP/N."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..core.arrays import Array
from ..core.errors import InputError
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .lrep import lrep


def term_shares(distribution: Family) -> pd.DataFrame:
    """Bound what each term or block of parameters adds to LREP/N. The shares sum to a bound on LREP/N itself.

    A term of an exponential family has ``abs(coefficient) * range / N``. A block of a Boltzmann machine has
    twice its L1 norm over N; a block that touches no site adds nothing and is left out. A field's factors are
    grouped by their number of sites. Any other family is one term.

    Returns
    -------
    pandas.DataFrame
        One row per term, with its ``share`` and its ``fraction`` of their sum. For a graph model, the share
        grows as the number of nodes to the power ``growth``; a positive power makes the model unstable.
    """
    family = check_family(distribution)
    if reason := family.why_not_foes():
        raise InputError(f"{reason} So it has no finite LREP to break down.")
    shares = compute_draw_term_shares([family]).iloc[0]
    table = pd.DataFrame({"share": shares, "fraction": shares / (shares.sum() or 1.0)}).rename_axis("term")
    component, _ = family.split_replicates() or (family, 1)
    if (growth_exponents := get_term_growth(component)) is not None:
        table["growth"] = growth_exponents
    return table


def compute_draw_term_shares(distributions: Sequence[Any]) -> pd.DataFrame:
    """Return the shares (columns) of several members of one family (rows)."""
    first_family = distributions[0]
    if first_family.split_replicates():
        return compute_draw_term_shares([family.split_replicates()[0] for family in distributions])
    return get_term_ranges(first_family, distributions) / first_family.n_sites


@hook("terms")
def get_term_ranges(family: Family, members: Sequence[Any]) -> pd.DataFrame:
    """Bound the range of each term of the log weight (columns) for each of ``members`` (rows).

    ``family`` is the first member. By default the whole log weight is one term.
    """
    return pd.DataFrame({"log weight": [lrep(member, time_budget=0).upper for member in members]})


@hook("terms")
def get_term_growth(family: Family) -> Array | float | None:
    """Return the power of the size at which each term's share grows, or None if it is unknown."""
    return None
