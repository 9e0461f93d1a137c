"""Terms and sign reversal of graph distributions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...diagnostics.lrep import lrep_of_draws
from ...diagnostics.sign_reversal import get_coefficient_names, is_sign_reversible, probe_log_weights
from ...diagnostics.term_shares import get_term_growth, get_term_ranges
from ..distributions.centered import CenteredERGM
from ..distributions.ergm import ERGM
from ..distributions.statistic_ranges import compute_statistic_ranges
from ..term_growth import compute_growth_exponents


@get_term_ranges.register(ERGM)
def _get_term_ranges(family: ERGM, members: Sequence[ERGM]) -> pd.DataFrame:
    designs = {id(draw_family.design): draw_family.design for draw_family in members}
    range_widths = {key: np.ptp(compute_statistic_ranges(design), axis=0) for key, design in designs.items()}
    rows = [
        np.abs(draw_family.coefficients) * range_widths[id(draw_family.design)] for draw_family in members
    ]
    return pd.DataFrame(rows, columns=family.design.names)


@get_term_ranges.register(CenteredERGM)
def _get_centered_term_ranges(family: CenteredERGM, families: Sequence[CenteredERGM]) -> pd.DataFrame:
    stacked_parameters = {
        name: np.array([family.parameters[name] for family in families]) for name in family.parameters
    }
    zero_dependence = {
        name: np.zeros_like(values) for name, values in stacked_parameters.items() if name != "kappa"
    }
    baseline_thetas = family.thetas(stacked_parameters | zero_dependence)
    thetas = {"kappa": baseline_thetas} | {
        name: family.thetas(stacked_parameters | zero_dependence | {name: stacked_parameters[name]})
        - baseline_thetas
        for name in zero_dependence
    }
    natural_distribution = ERGM.of(family.source, family.theta)
    return pd.DataFrame(
        {
            name: lrep_of_draws(natural_distribution, {"theta": theta}, seconds=0).upper
            for name, theta in thetas.items()
        }
    )


@get_term_growth.register(ERGM)
def _get_term_growth(family: ERGM) -> Array | float:
    return 0.0 if isinstance(family, CenteredERGM) else compute_growth_exponents(family.design)


@get_coefficient_names.register(ERGM)
def _get_coefficient_names(family: ERGM) -> list[str]:
    return list(family.names)


@is_sign_reversible.register(ERGM)
def _is_sign_reversible(family: ERGM, negated_family: ERGM) -> bool:
    return np.allclose(negated_family.coefficients, -family.coefficients, rtol=1e-12, atol=1e-14)


@probe_log_weights.register(ERGM)
def _probe_log_weights(family: ERGM, negated_family: ERGM, rng: np.random.Generator) -> tuple[Array, Array]:
    space = family.design.space
    graphs = (
        family.design.network.ties,
        *(space.restrict_ties(next(space.iterate_dyad_batches())[:k]) for k in (0, 1, 9, 999)),
    )
    statistics = np.array([family.design.compute_statistics(ties) for ties in graphs])
    return statistics @ family.coefficients, statistics @ negated_family.coefficients
