"""Size sequences of Boltzmann machines, which keep a random subset of their visible units."""

from ...diagnostics.growth import SizeSequence, create_subset_sequence, get_size_sequence, select_nested_sites
from ...families.base import Family
from ..distributions.deep import DeepFamily
from ..distributions.rbm import RBM


@get_size_sequence.register(RBM, DeepFamily)
def _get_size_sequence(family: Family) -> SizeSequence:
    return create_subset_sequence(family, _restrict_visible_units)


def _restrict_visible_units(family: Family, site_count: int) -> Family:
    sites = select_nested_sites(family, site_count)
    names = {"visible_bias", "weights", "weights_1"} & family.parameters.keys()
    return family.with_parameters(**{name: family.parameters[name][sites] for name in names})
