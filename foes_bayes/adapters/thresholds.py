"""Verdict thresholds. The audit guide gives the rationale for each."""

import math
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array

STABLE, UNDETERMINED, UNSTABLE, DEGENERATE = VERDICTS = ("stable", "undetermined", "unstable", "degenerate")

#: The maximum contribution of dependence to LREP/N, in families without a rule for growth with N.
DEPENDENCE_LIMIT = 3.0
#: A posterior's verdict is the most severe class that at least this fraction of draws reach.
VERDICT_MIN_FRACTION = 0.1
#: The mass is collapsed if the entropy is below this fraction of the independent part's entropy.
COLLAPSE_ENTROPY_RATIO = 1 / 4
#: The corresponding fraction when a witness outweighs the data.
OUTWEIGHED_ENTROPY_RATIO = 1 / 3
#: In both cases, dependence must reduce the effective number of outcomes by at least this factor.
MIN_OUTCOME_REDUCTION = 4.0
#: The absolute z-score of an observed statistic among its simulations that indicates misfit.
MISFIT_Z_SCORE = 4.0


class Baseline(NamedTuple):
    """The best independent model of the data.

    Attributes
    ----------
    log_likelihood
        Per row of data.
    lrep
        Its LREP, or NaN on a sample space where that is not known.
    row_count, parameter_count
        The number of rows, and the number of parameters for which `log_likelihood` has no penalty.
    """

    log_likelihood: float
    lrep: float
    row_count: int
    parameter_count: int = 0

    @property
    def max_loss(self) -> float:
        """The negative log-likelihood per row beyond which a model is clearly worse than this one."""
        loss = -self.log_likelihood
        return loss + max(0.05 * loss, 10 / self.row_count) + self.parameter_count / self.row_count


class DrawScores(NamedTuple):
    """One value per draw, none divided by N.

    Attributes
    ----------
    lower, upper
        Proved bounds on LREP.
    independent_lrep
        The LREP of the model's own independent part.
    advantage, from_dependence
        The log weight of the likeliest outcome found less the data's, and how much of that the independent part
        does not explain. NaN without data.
    """

    lower: Array
    upper: Array
    independent_lrep: Array
    advantage: Array
    from_dependence: Array

    def select_draw(self, index: int) -> DrawScores:
        """Return one draw's scores."""
        return DrawScores(*(values[index] for values in self))

    def compute_excess_lrep(self, baseline: Baseline | None) -> tuple[Array, Array]:
        """Bound what dependence adds to LREP, beyond both the independent part and the independent fit."""
        reference_lrep = np.fmax(self.independent_lrep, baseline.lrep if baseline else 0.0)
        return np.maximum(self.lower - reference_lrep, 0), np.maximum(self.upper - reference_lrep, 0)

    def get_misfit_mask(self, baseline: Baseline | None) -> Array:
        """Return a mask of the draws at which a witness proves a loss above ``baseline.max_loss``."""
        return self.advantage > (baseline.max_loss if baseline else math.inf)

    def get_outweighed_mask(self, baseline: Baseline | None) -> Array:
        """Return a mask of the proved misfits in which dependence contributes over half of the advantage."""
        return self.compute_witness_margin(baseline) > 0

    def compute_witness_margin(self, baseline: Baseline | None) -> Array:
        """Return the smaller margin of the two conditions of `get_outweighed_mask`; NaN without data."""
        misfit_margin = self.advantage - (baseline.max_loss if baseline else math.nan)
        return np.minimum(misfit_margin, self.from_dependence - self.advantage / 2)


def compute_entropy_threshold(reference_entropy: float, entropy_ratio: float) -> float:
    """Return the entropy below which the mass is concentrated, given an independent model's entropy."""
    return min(entropy_ratio * reference_entropy, reference_entropy - math.log(MIN_OUTCOME_REDUCTION))


def compute_verdict_fractions(verdicts: Array) -> dict[str, float]:
    """Return the fraction of draws in each class."""
    return {verdict: float(np.mean(verdicts == verdict)) for verdict in VERDICTS}


def aggregate_verdict(verdict_fractions: dict[str, float]) -> str:
    """Return the most severe class that `VERDICT_MIN_FRACTION` of the draws reach or exceed."""
    cumulative_fraction = 0.0
    for verdict in (DEGENERATE, UNSTABLE, UNDETERMINED):
        if (
            cumulative_fraction := cumulative_fraction + verdict_fractions[verdict]
        ) >= VERDICT_MIN_FRACTION - 1e-12:
            return verdict
    return STABLE
