"""The abstract interface between the audit and a family with its data."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ..core.quantity import Quantity
from ..diagnostics.growth import Growth, growth, has_size_sequence
from ..diagnostics.term_shares import compute_draw_term_shares
from ..families.base import Family
from .draws import ParameterDraws
from .thresholds import Baseline, DrawScores


@dataclass(frozen=True)
class Witness:
    """An outcome that proves the data improbable: ``log P(data) <= -advantage``, since ``Z >= w(outcome)``.

    Attributes
    ----------
    outcome
        In the family's coding. For a network, ``distribution.to_graph(outcome)`` gives a graph.
    description
        The same in words.
    advantage
        Its log weight less the data's; for a table, less the mean over rows.
    from_dependence
        The part of `advantage` that the model's independent part does not explain.
    independent_log_likelihood
        What the best independent model achieves, on the same scale.
    distribution
        The draw at which all this holds.
    """

    outcome: Any = field(repr=False)
    description: str
    advantage: float
    from_dependence: float
    independent_log_likelihood: float
    distribution: Family


class Concentration(NamedTuple):
    """Whether the probability mass is concentrated on few outcomes; `is_collapsed` is None if undetermined.

    ``entropy`` is None if a cheaper test was conclusive. It is compared with ``reference_entropy``.
    """

    is_collapsed: bool | None
    entropy: Quantity | None
    reference_entropy: float


class MapAxis(NamedTuple):
    """An axis of a stability map.

    The coordinate is the coefficient at ``entry_index`` in one block, within ``bounds``. If ``entry_index``
    is None, it is the root mean square of the blocks, restricted to ``mask`` if that is set.
    """

    label: str
    block_names: tuple[str, ...]
    entry_index: int | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    mask: Array | None = None


class OutcomeImage(NamedTuple):
    """An outcome, or the data, as a matrix of values between 0 and 1."""

    title: str
    cells: Array


class AuditAdapter(ABC):
    """A family with its data, if any.

    Attributes
    ----------
    dependence_limit
        The maximum contribution of dependence to LREP/N, or None if growth with N decides stability.
    baseline
        The best independent model, or None without data.
    notes
        Report notes on the treatment of the data and the sample space.
    """

    dependence_limit: float | None
    #: Whether a witness alone proves degeneracy, without an entropy test.
    is_witness_sufficient = False
    #: The name of the baseline's independent units, such as "sites" or "ties".
    unit_label: str
    image_axis_labels: tuple[str, str]
    #: The number of stability-map cells that can be scored in about one second.
    map_cell_count: int
    #: Whether a stability map fixes the other parameters at their mean, which requires identified parameters.
    centers_map_on_mean = False
    #: What the dark cells of an image show.
    dark_cell_label = "the highest state"

    def __init__(self, family: Family) -> None:
        self.family = family
        self.baseline: Baseline | None = None
        self.notes: list[str] = []

    @property
    def n_sites(self) -> int:
        """The number of sites, N."""
        return self.family.n_sites

    @property
    def has_dependence(self) -> bool:
        """Whether the family has a dependence term."""
        return True

    def get_non_foes_reason(self) -> str | None:
        """Return the reason that an outcome has probability zero, or None if none is known."""
        return self.family.why_not_foes()

    @abstractmethod
    def score_draws(self, draws: ParameterDraws, time_budget: float) -> DrawScores:
        """Score ``draws``, spending a nominal ``time_budget`` in seconds on tightening the initial bounds."""

    @abstractmethod
    def score_distribution(self, family: Any, lrep_result: Quantity) -> DrawScores:
        """Score one distribution, given its `lrep`."""

    def find_growing_terms(self, draws: ParameterDraws) -> dict[str, Array]:
        """Return a mask of the nonzero draws for each term whose contribution to LREP/N grows with N."""
        return {}

    def explain_growth(self, family: Any, growing_terms: dict[str, Array]) -> str:
        """Return the sentence that replaces the comparison with `dependence_limit` when that is None."""
        raise NotImplementedError

    def get_parameter_names(self, family: Any) -> list[str] | None:
        """Return the names under which the report lists the parameters, or None to omit them."""
        return None

    def get_lrep_bounds(self, family: Any) -> pd.DataFrame | None:
        """Return the report's table of lower and upper bounds that relate LREP to the latent units, if any."""
        return None

    def find_degeneracy_multiplier(self, draws: ParameterDraws) -> float | None:
        """Return a multiplier of the dependence at which a witness proves degeneracy, if one is near 1."""
        return None

    @abstractmethod
    def measure_concentration(
        self, family: Any, is_outweighed: bool, rng: np.random.Generator
    ) -> Concentration:
        """Test whether dependence concentrates the probability mass on few outcomes.

        The entropy threshold is less strict if ``is_outweighed``, that is, if a witness already proves misfit
        due to dependence.
        """

    @abstractmethod
    def describe_mode(self, family: Any, lrep_result: Quantity) -> str:
        """Return a short description of the mode."""

    @abstractmethod
    def detect_misfit(
        self, draws: ParameterDraws, representative: Any, rng: np.random.Generator
    ) -> str | None:
        """Return a description of misfit that no witness proves, or None if none is detected."""

    @abstractmethod
    def suggest_remedies(self, family: Any, verdict: str) -> list[str]:
        """Return suggested model changes for ``verdict``."""

    def compute_term_shares(self, draws: ParameterDraws) -> pd.DataFrame:
        """Return each term's bound on LREP/N (columns) at each draw (rows)."""
        return compute_draw_term_shares([draws.get_distribution(k) for k in range(len(draws))])

    def compute_growth(self, family: Any) -> Growth | None:
        """Return LREP/N at other sizes, where the family has any."""
        return growth(family) if has_size_sequence(family) else None

    @abstractmethod
    def get_map_axes(self, family: Any) -> list[MapAxis]:
        """Return the available stability-map axes. The first two are the defaults."""

    @abstractmethod
    def create_images(self, family: Any, lrep_result: Quantity) -> list[OutcomeImage]:
        """Return images of the data and the mode, all of one shape."""

    @abstractmethod
    def run_predictive_check(
        self, draws: ParameterDraws, degenerate_distribution: Any, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Compare observed with simulated statistics, in the columns of `summarize_replicates`.

        ``degenerate_distribution`` is a representative draw if the verdict is degenerate, because a chain
        initialized at the data would not reveal the degeneracy.
        """

    @abstractmethod
    def diagnose_mixing(self, family: Any, lrep_result: Quantity, rng: np.random.Generator) -> Any:
        """Run short chains from overdispersed initial states, or return None if that is too expensive."""


PREDICTIVE_PROBABILITY = 0.95


def summarize_replicates(observed: pd.Series, replicates: pd.DataFrame) -> pd.DataFrame:
    """Summarise replicates (rows) of named statistics (columns) beside the observed values."""
    lower, upper = np.quantile(
        replicates, [(1 - PREDICTIVE_PROBABILITY) / 2, (1 + PREDICTIVE_PROBABILITY) / 2], axis=0
    )
    return pd.DataFrame(
        {
            "statistic": observed.index,
            "observed": observed.to_numpy(),
            "predicted": replicates.mean().to_numpy(),
            "lower": lower,
            "upper": upper,
        }
    )
