"""The audit of a graph model."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ...adapters import thresholds
from ...adapters.base import AuditAdapter, Concentration, MapAxis, OutcomeImage
from ...adapters.draws import ParameterDraws
from ...adapters.thresholds import DrawScores
from ...core.arrays import Array
from ...core.errors import AccuracyError, LimitError, format_items
from ...core.quantity import Quantity
from ...diagnostics.concentration import entropy
from ...diagnostics.density_estimation import is_enumerable
from ...diagnostics.lrep import lrep_of_draws
from ...diagnostics.mixing import run_short_mixing_check
from ...diagnostics.term_shares import compute_draw_term_shares
from ..distributions.centered import CenteredERGM
from ..distributions.ergm import ERGM
from ..exact.solver import compute_independent_tie_entropy
from ..likelihood.normaliser import find_ergm_phases
from ..mcmc.chain import GraphChain
from ..term_growth import compute_growth_exponents
from .independent_ties import IndependentTies
from .predictive_checks import (
    build_adjacency_images,
    detect_misfit,
    run_phase_predictive_check,
    run_predictive_check,
)
from .term_replacements import suggest_replacement

_IMPUTATION_SWEEPS = 200
_MAX_MIXING_DYADS = 10**6


class GraphAuditAdapter(AuditAdapter):
    """A network model in its natural parameters. Unless ``ties`` are given, the graph's own are the data.

    ``size_scaled`` names terms whose coefficients a model shrinks with the network's size.
    """

    family: ERGM
    dependence_limit = None
    is_witness_sufficient = True
    unit_label = "ties"
    image_axis_labels = ("Node", "Node")
    map_cell_count = 31**2
    centers_map_on_mean = True
    dark_cell_label = "a tie"

    def __init__(
        self, family: ERGM, rng: np.random.Generator, ties: Array | None, size_scaled: Collection[str]
    ) -> None:
        super().__init__(family)
        self.design, self.size_scaled = family.source, size_scaled
        self._natural_family = ERGM.of(self.design, family.theta)
        self._independent_ties = IndependentTies(self.design)
        space, self.ties = self.design.space, self.design.network.ties if ties is None else ties
        if space.has_constraints:
            self.notes.append(
                "LREP is taken over the graphs that the structural zeros and degree caps allow."
            )
        if ties is None and len(self.ties) == 0:
            return
        if len(space.unobserved):
            chain = GraphChain(family.design, family.coefficients, rng, self.ties, conditional=True)
            chain.burn_in(_IMPUTATION_SWEEPS)
            self.ties = chain.ties
            self.notes.append(
                f"The {len(space.unobserved):,} unobserved dyads were filled in by one draw from the model."
            )
        self.observed = self.design.compute_statistics(self.ties)
        self.baseline = self._independent_ties.fit_baseline(self.observed, len(self.ties))

    @property
    def has_dependence(self) -> bool:
        """Whether the formula has a dependence term."""
        return not self.design.independent_mask.all()

    def _compute_thetas(self, draws: ParameterDraws) -> Array:
        """Return each draw's natural parameters."""
        return self.family.thetas({name: draws.get_block(name) for name in self.family.parameters})

    def _compute_independent_thetas(self, draws: ParameterDraws) -> Array:
        """Return each draw's natural parameters, with the dependence terms set to 0."""
        thetas = np.array(self._compute_thetas(draws))
        parameters, columns = self.design.linear_indices
        thetas[:, parameters[~self.design.independent_mask[columns]]] = 0
        thetas[:, [curve.parameter_index for curve in self.design.curved_terms]] = 0
        return thetas

    def score_draws(self, draws: ParameterDraws, time_budget: float) -> DrawScores:
        """Score many draws."""
        return self._score_thetas(
            self._compute_thetas(draws), self._compute_independent_thetas(draws), time_budget
        )

    def _score_thetas(self, thetas: Array, independent_thetas: Array, time_budget: float) -> DrawScores:
        lrep_bounds = lrep_of_draws(self._natural_family, {"theta": thetas}, time_budget)
        modes = np.array([mode.statistics for mode in lrep_bounds.modes])[:, self.design.independent_mask]
        return DrawScores(
            lrep_bounds.lower,
            lrep_bounds.upper,
            *self._compare_with_data(thetas, independent_thetas, lrep_bounds.highest[:, 0], modes),
        )

    def score_distribution(self, family: ERGM, lrep_result: Quantity) -> DrawScores:
        """Score one distribution, given its `lrep`."""
        single_draw = ParameterDraws(family, {})
        mode_statistics = lrep_result.mode_graph.statistics[None, family.design.independent_mask]
        comparison_scores = self._compare_with_data(
            self._compute_thetas(single_draw),
            self._compute_independent_thetas(single_draw),
            lrep_result.highest.value,
            mode_statistics,
        )
        return DrawScores(np.array([lrep_result.lower]), np.array([lrep_result.upper]), *comparison_scores)

    def _compare_with_data(
        self, thetas: Array, independent_thetas: Array, max_log_weight: Array, modes: Array
    ) -> Array:
        """Return the last three scores, given the modes' dyad-independent statistics."""
        design, independent_mask = self.design, self.design.independent_mask
        coefficients = design.compute_natural_coefficients(independent_thetas)[:, independent_mask]
        independent_lrep = self._independent_ties.compute_lrep(coefficients)
        if self.baseline is None:
            return np.array([independent_lrep, *np.full((2, len(independent_lrep)), np.nan)])
        advantage = max_log_weight - design.compute_natural_coefficients(thetas) @ self.observed
        return np.array(
            [
                independent_lrep,
                advantage,
                advantage - (coefficients * (modes - self.observed[independent_mask])).sum(axis=1),
            ]
        )

    def find_growing_terms(self, draws: ParameterDraws) -> dict[str, Array]:
        """For each term whose share of LREP/N grows with N, mark the draws at which it is not zero."""
        design = self.design
        coefficients = self.design.compute_natural_coefficients(self._compute_thetas(draws))
        return {
            design.names[k]: coefficients[:, k] != 0
            for k in np.flatnonzero(compute_growth_exponents(design) > 0)
            if design.names[k] not in self.size_scaled
        }

    def explain_growth(self, family: ERGM, growing_terms: dict[str, Array]) -> str:
        """Return whether LREP/N grows with the network, and through which terms."""
        if names := [name for name, is_active in growing_terms.items() if is_active.any()]:
            is_singular = len(names) == 1
            return (
                f"At these parameters LREP/N grows without bound as the network grows: "
                f"the range{'s' * (not is_singular)} of "
                f"{format_items(names)} outgrow{'s' * is_singular} the number of dyads."
            )
        if isinstance(family, CenteredERGM):
            return "In its centered parameters, LREP/N stays bounded as the network grows."
        if family.design.dyad_independent:
            return "Ties are independent, so LREP/N reflects only how sparse or dense the network is."
        return "No term's share of LREP/N grows with the network, so LREP/N stays bounded (Proposition 3.1)."

    def get_parameter_names(self, family: ERGM) -> list[str]:
        """Return the coefficients' names."""
        return family.names

    def find_degeneracy_multiplier(self, draws: ParameterDraws) -> float | None:
        """Return the least multiple of the mean draw's dependence, up to 2, that a witness proves degenerate."""
        mean, factors = ParameterDraws(draws.get_mean_distribution(), {}), np.linspace(1.01, 2, 100)
        independent_thetas = self._compute_independent_thetas(mean).repeat(len(factors), axis=0)
        scaled_thetas = independent_thetas + factors[:, None] * (
            self._compute_thetas(mean) - independent_thetas
        )
        degenerate_mask = self._score_thetas(scaled_thetas, independent_thetas, 0).get_outweighed_mask(
            self.baseline
        )
        return float(factors[degenerate_mask.argmax()]) if degenerate_mask.any() else None

    def measure_concentration(
        self, family: ERGM, is_outweighed: bool, rng: np.random.Generator
    ) -> Concentration:
        """Compare the entropy with that of the dyad-independent terms alone."""
        design, dependent_mask = family.design, ~family.design.independent_mask
        if not family.coefficients[dependent_mask].any():
            return Concentration(False, None, math.nan)
        independent_family = ERGM.of(
            self.design, self._compute_independent_thetas(ParameterDraws(family, {}))[0]
        )
        try:
            if design.space.has_degree_cap:
                reference_entropy = _estimate_entropy(independent_family, rng)[0].value
            else:
                reference_entropy = compute_independent_tie_entropy(
                    independent_family.design, independent_family.coefficients
                )
            if (
                entropy_threshold := thresholds.compute_entropy_threshold(
                    reference_entropy, thresholds.COLLAPSE_ENTROPY_RATIO
                )
            ) <= 0:
                return Concentration(False, None, reference_entropy)
            entropy_nats, mean_statistics = _estimate_entropy(family, rng)
        except AccuracyError, LimitError:
            return Concentration(None, None, math.nan)
        # With net negative dependence terms and the entropy of one tie per node, the network is sparse, not
        # collapsed.
        node_count = design.space.n
        is_sparse = (
            entropy_nats.value >= node_count * math.log(node_count) / 2
            and (family.coefficients * mean_statistics)[dependent_mask].sum() <= 0
        )
        return Concentration(
            bool(entropy_nats.value < entropy_threshold and not is_sparse), entropy_nats, reference_entropy
        )

    def describe_mode(self, family: ERGM, lrep_result: Quantity) -> str:
        """Name the mode."""
        return lrep_result.mode_graph.name

    def detect_misfit(
        self, draws: ParameterDraws, representative: ERGM, rng: np.random.Generator
    ) -> str | None:
        """Simulate from the data at the mean of the draws, and describe a statistic that deviates, if any."""
        return detect_misfit(draws.get_mean_distribution(), self.ties, rng)

    def suggest_remedies(self, family: ERGM, verdict: str) -> list[str]:
        """Name a bounded term for each growing one; if none grows, name the largest dependence term."""
        design = family.design
        growing_names = [
            name
            for name, is_active in self.find_growing_terms(ParameterDraws(family, {})).items()
            if is_active[0]
        ]
        statistics = dict(zip(design.names, design.statistics, strict=True))
        advice = [suggest_replacement(statistics[name], design.space) for name in growing_names]
        if not growing_names:
            name = (
                self.compute_term_shares(ParameterDraws(family, {}))
                .iloc[0][~design.independent_mask]
                .idxmax()
            )
            decay_advice = (
                ", or lower its decay" if statistics[name].term.lstrip("d").startswith("gw") else ""
            )
            advice = [
                f"Move the coefficient of {name} towards zero{decay_advice}: it is the largest dependence term."
            ]
        if verdict == thresholds.DEGENERATE and self.baseline is not None:
            advice.append(
                "Fit with fb.ERGMModel, which weighs every phase. A chain started at the data can miss the "
                "witness, which is how a fit can land here without a warning."
            )
        if growing_names:
            advice.append(
                "A term that you keep needs a prior that shrinks it as the network grows, as fb.StablePrior() does."
            )
        return advice

    def get_map_axes(self, family: ERGM) -> list[MapAxis]:
        """Return an axis per parameter, starting with an independent term and the largest dependence term."""
        decay_indices = [curve.parameter_index + 1 for curve in self.design.curved_terms]
        axes = [
            MapAxis(name, ("theta",), k, (0.0 if k in decay_indices else -math.inf, math.inf))
            for k, name in enumerate(family.names)
        ]
        contributions = compute_draw_term_shares([family]).iloc[0]
        dependent_contributions = contributions[~family.design.independent_mask]
        leading_names = [
            *contributions.index[family.design.independent_mask][:1],
            *dependent_contributions.sort_values(ascending=False).index,
        ]
        return sorted(
            axes,
            key=lambda axis: (
                leading_names.index(axis.label) if axis.label in leading_names else len(leading_names)
            ),
        )

    def create_images(self, family: ERGM, lrep_result: Quantity) -> list[OutcomeImage]:
        """Show the adjacency matrices of the data and the mode."""
        return build_adjacency_images(family, self.ties, lrep_result)

    def run_predictive_check(
        self, draws: ParameterDraws, degenerate_distribution: ERGM | None, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Compare the network's statistics with those of simulated networks."""
        return (
            run_predictive_check(draws, self.ties, rng)
            if degenerate_distribution is None
            else run_phase_predictive_check(degenerate_distribution, self.ties, rng)
        )

    def diagnose_mixing(self, family: ERGM, lrep_result: Quantity, rng: np.random.Generator) -> Any:
        """Run short chains from dispersed initial states, or return None above `_MAX_MIXING_DYADS` dyads."""
        if family.n_sites > _MAX_MIXING_DYADS:
            return None
        data = None if self.baseline is None else family.outcome(self.ties)
        return run_short_mixing_check(family, data, lrep_result.mode, lrep_result.anti_mode, rng)


class CenteredAuditAdapter(GraphAuditAdapter):
    """A network model in its centered parameters, which keep LREP/N bounded."""

    def _compute_independent_thetas(self, draws: ParameterDraws) -> Array:
        zeros = dict.fromkeys(self.family.parameters, np.zeros(len(draws)))
        return self.family.thetas(zeros | {"kappa": draws.get_block("kappa")})

    def find_growing_terms(self, draws: ParameterDraws) -> dict[str, Array]:
        """Return no terms: each centered term is divided by the size of a neighbourhood."""
        return {}

    def suggest_remedies(self, family: ERGM, verdict: str) -> list[str]:
        """Advise reducing the largest dependence parameter."""
        name = self.compute_term_shares(ParameterDraws(family, {})).iloc[0].drop("kappa").idxmax()
        return [
            f"Move {name} towards zero. Centering bounds LREP/N, but strong dependence still splits the mass "
            "between sparse and dense graphs: for 2-stars at kappa = 1/2, beyond 4."
        ]

    def get_map_axes(self, family: ERGM) -> list[MapAxis]:
        """Return axes for kappa and then the dependence parameters, by descending contribution."""
        contributions = compute_draw_term_shares([family]).iloc[0].drop("kappa").sort_values(ascending=False)
        return [
            MapAxis("kappa", ("kappa",), 0, (0.01, 0.99)),
            *(MapAxis(name, (name,), 0) for name in contributions.index),
        ]


def _estimate_entropy(family: ERGM, rng: np.random.Generator) -> tuple[Quantity, Array]:
    """Return the entropy, and the mean statistics (zeros if the graphs were enumerated)."""
    if is_enumerable(family):
        return entropy(family), np.zeros(len(family.coefficients))
    phases = find_ergm_phases(family, rng)
    mean_statistics = sum(phase.share * phase.statistics.to_numpy() for phase in phases)
    entropy_nats = float(
        special.logsumexp([phase.log_mass for phase in phases]) - mean_statistics @ family.coefficients
    )
    return Quantity(max(entropy_nats, 0.0), method="a rough simulation of each phase"), np.asarray(
        mean_statistics
    )
