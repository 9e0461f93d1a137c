"""Bounded replacements for terms whose contribution to LREP/N grows with N."""

from ..graph.sample_space import SampleSpace
from ..terms.counts import get_count_kind
from ..terms.statistic import Statistic

_SUGGESTED_DECAY = "0.25, fixed=TRUE"
_CENTERED_TERMS = {
    "kstar2": "two_stars",
    "twopath": "two_stars",
    "triangle": "triangles",
    "cycle3": "triangles",
}


def suggest_replacement(statistic: Statistic, space: SampleSpace) -> str:
    """Return advice for one term whose contribution to LREP/N grows with N."""
    count_kind = next(iter(statistic.tables), None)
    bounded_term = (
        None if count_kind is None else get_count_kind(count_kind, space).get_bounded_term(_SUGGESTED_DECAY)
    )
    if bounded_term is None:
        return f"Divide {statistic.name} by n^{statistic.order - 2:g}, so that its range keeps pace with the dyads."
    advice = f"Replace {statistic.name} with {bounded_term}, whose share of LREP/N is bounded"
    if statistic.name in _CENTERED_TERMS and not space.directed and space.modes is None:
        advice += f", or with the centered term {_CENTERED_TERMS[statistic.name]} of fb.CenteredERGMModel"
    return advice + "."
