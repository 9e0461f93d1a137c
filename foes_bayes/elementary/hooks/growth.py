"""Size sequences of independent sites and of replicates."""

from functools import partial
from typing import Any

from ...diagnostics.growth import (
    SizeSequence,
    create_subset_sequence,
    get_growth_rate,
    get_size_sequence,
    select_nested_sites,
)
from ...families.base import Family
from ..distributions.independent import Bernoulli, Independent, Multinomial, Uniform
from ..distributions.replicated import Replicated


@get_growth_rate.register(Independent, Replicated)
def _get_growth_rate(family: Independent | Replicated) -> float | None:
    return 0.0 if isinstance(family, Replicated) or _has_identical_sites(family) else None


@get_size_sequence.register(Replicated)
def _get_copy_sequence(family: Replicated) -> SizeSequence:
    return partial(Replicated, family.base), "copies", [family.copies * factor for factor in (1, 2, 4, 8)]


@get_size_sequence.register(Uniform, Bernoulli, Multinomial)
def _get_site_sequence(family: Any) -> SizeSequence:
    if not _has_identical_sites(family):
        return create_subset_sequence(family, _restrict_bernoulli)
    return partial(_resize_family, family), "sites", [family.n_sites * factor for factor in (1, 2, 4, 8)]


def _restrict_bernoulli(family: Bernoulli, site_count: int) -> Bernoulli:
    return Bernoulli(family.theta[select_nested_sites(family, site_count)])


def _has_identical_sites(family: Family) -> bool:
    return isinstance(family, Uniform | Multinomial) or (
        isinstance(family, Bernoulli) and family.theta.ndim == 0
    )


def _resize_family(family: Any, site_count: int) -> Family:
    if isinstance(family, Uniform):
        return Uniform(site_count, family.alphabet)
    return (
        Bernoulli(family.theta, site_count)
        if isinstance(family, Bernoulli)
        else Multinomial(family.theta, site_count, family.alphabet)
    )
