"""The `ExponentialFamilySimulator` of a graph model."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ...algorithms.adaptive_log_z.simulator import (
    ExponentialFamilySimulator,
    ExtremalOutcome,
    ReferenceDistribution,
    VariationalBound,
)
from ...core import parallel
from ...core.arrays import Array
from ...core.errors import LimitError
from ..distributions.design import Design
from ..distributions.statistic_ranges import iterate_weighted_dyads
from ..exact.solver import DyadSubset, compute_independent_log_z, sample_independent_ties
from ..graph.sample_space import create_empty_ties
from ..mcmc.chain import GraphChain
from .extremal_graphs import BlockPattern, iterate_block_patterns
from .independent_ties import match_mean

_SAMPLED_DYAD_COUNT = 4000
_MIN_SIMULATED_TIE_LIMIT = 2500
_MAX_LISTED_TIES = 600_000
#: A sweep's cost grows as ties times ties per node. Past this, a phase far from the data is bounded instead.
_MAX_SWEEP_COST = 1e7
MAX_DRAWN_TIES = 5_000_000


class GraphSimulator(ExponentialFamilySimulator):
    """The graphs of a design; if ``conditional``, only those that agree with what was observed."""

    def __init__(self, design: Design, conditional: bool = False) -> None:
        self.design, self.conditional = design, conditional
        self.initial_state, self.observed = design.network.ties, design.observed_statistics
        self.free_dyad_count = len(design.space.unobserved) if conditional else design.space.n_dyads
        self.is_inexpensive = self.free_dyad_count <= 300
        self.min_thinning = min(math.ceil(400 / max(self.free_dyad_count, 1)), 20)
        orders = np.array(
            [statistic.order + (not statistic.independent) / 2 for statistic in design.statistics]
        )
        dependency_mask = design.compute_jacobian(np.full(len(design.parameter_names), 0.5)) != 0
        self.least_stable_index = (
            int(np.argmax((dependency_mask * (1 + orders[:, None])).max(axis=0)))
            if dependency_mask.size
            else -1
        )
        # A phase with more ties than this is far from the data, and mean-field theory serves for it.
        self._max_initial_ties = max(
            _MIN_SIMULATED_TIE_LIMIT, 6 * len(self.initial_state), 3 * design.space.n
        )
        self._max_chain_ties = max(
            min(_MAX_LISTED_TIES, math.isqrt(int(_MAX_SWEEP_COST * design.space.n))),
            2 * self._max_initial_ties,
        )

    def compute_natural_parameters(self, theta: Array) -> Array:
        """Map parameters, on the last axis, to coefficients."""
        return theta if self.design.has_identity_mapping else self.design.compute_natural_coefficients(theta)

    def compute_jacobian(self, theta: Array) -> Array:
        """Return the derivatives of `compute_natural_parameters` at one point."""
        return self.design.compute_jacobian(theta)

    def create_chain(self, eta: Array, state: Array, rng: np.random.Generator) -> GraphChain:
        """Start a chain, which stops if its tie count exceeds a multiple of the initial count."""
        max_ties = min(max(self._max_initial_ties, 5 * len(state)), self._max_chain_ties)
        return GraphChain(
            self.design, eta, rng, state, self.conditional, max_ties + self.conditional * self.free_dyad_count
        )

    def get_chain_state(self, chain: GraphChain) -> tuple[Array, float]:
        """Return a chain's ties and its update count, weighted by the mean degree to reflect each update's cost."""
        return chain.ties, chain.proposal_count * (1 + chain.n_ties / self.design.space.n / 10)

    def compute_statistics(self, state: Array) -> Array:
        """Return a graph's statistics."""
        return self.design.compute_statistics(state)

    def get_sweep_fraction(self, state: Array) -> float:
        """Return a fraction that falls with the squared tie count, because a sweep costs ties times degree."""
        return min(1.0, (self._max_initial_ties / max(len(state), 1)) ** 2)

    def _sample_free_dyads(self, rng: np.random.Generator) -> Array:
        """Return all the free dyads if they are few, and otherwise a uniform sample."""
        space = self.design.space
        if self.conditional or space.n_pairs <= 10 * _SAMPLED_DYAD_COUNT:
            dyads = space.unobserved if self.conditional else space.get_dyads()
            return (
                dyads
                if len(dyads) <= _SAMPLED_DYAD_COUNT
                else rng.choice(dyads, _SAMPLED_DYAD_COUNT, replace=False)
            )
        return space.sample_dyads(_SAMPLED_DYAD_COUNT, rng)

    @cached_property
    def change_statistics(self) -> Array:
        """The change statistics, at the data, of a sample of ties and other dyads."""
        rng = np.random.default_rng(0)
        dyads = np.vstack(
            [rng.permutation(self._sample_free_dyads(rng))[:1000], rng.permutation(self.initial_state)[:500]]
        )
        rows = np.unique(self.design.compute_changes(self.initial_state, dyads), axis=0)
        # A rare category may have no dyad in the sample, and its coefficient is the most likely to overshoot.
        for k in np.flatnonzero(self.design.independent_mask & ~rows.any(axis=0)):
            dyad_batches = iterate_weighted_dyads(
                self.design.statistics[k].covariate.classes, self.design.space
            )
            candidate_dyads = (
                dyads[self.design.compute_dyad_values(dyads)[:, k] != 0][:1] for dyads, _ in dyad_batches
            )
            rows = np.vstack(
                [
                    rows,
                    self.design.compute_dyad_values(
                        next(
                            (candidate for candidate in candidate_dyads if len(candidate)),
                            create_empty_ties(),
                        )
                    ),
                ]
            )
        return rows[np.unique(np.append(np.abs(rows).argmax(axis=0), rng.permutation(len(rows))[:60]))]

    def create_reference(self, mean: Array, rng: np.random.Generator) -> ReferenceDistribution:
        """Fit the dyad-independent terms to a mean. Under a degree cap, thin the ties until it seldom binds."""
        design = self.design
        fixed_statistics = self.observed * self.design.independent_mask * self.conditional
        eta, log_z = self._match_independent_mean(mean * design.independent_mask - fixed_statistics)
        feasible_probability, variance = 1.0, 0.0
        if design.space.has_degree_cap:
            for reduction_count in range(1, 40):
                if all(design.space.contains_graph(self._draw_independent_ties(eta, rng)) for _ in range(8)):
                    break
                eta, log_z = self._match_independent_mean(
                    (mean * design.independent_mask - fixed_statistics) * 0.6**reduction_count
                )
            trial_count = 1000 if self.is_inexpensive else 150
            feasible_probability = (
                0.5
                + sum(
                    design.space.contains_graph(self._draw_independent_ties(eta, rng))
                    for _ in range(trial_count)
                )
            ) / (trial_count + 0.5)
            variance = (1 - feasible_probability + 1 / trial_count) / (feasible_probability * trial_count)
        while (
            not design.space.contains_graph(state := self._draw_independent_ties(eta, rng))
            and feasible_probability > 0.1
        ):
            parallel.check_cancelled()
        state = state if design.space.contains_graph(state) else self.initial_state
        return ReferenceDistribution(
            eta, log_z + eta @ fixed_statistics + math.log(feasible_probability), variance, state
        )

    def _match_independent_mean(self, mean: Array) -> tuple[Array, float]:
        """Return the independent terms' coefficients that give a mean, and their log Z."""
        design, is_independent = self.design, self.design.independent_mask
        dyad_subset: DyadSubset = "unobserved" if self.conditional else "all"
        eta, change_statistics = np.zeros(len(mean)), self.change_statistics[:, is_independent]

        def compute_moments(independent_eta: Array) -> tuple[Array, Array]:
            eta[is_independent] = independent_eta
            _, fitted_mean, covariance = compute_independent_log_z(design, eta, dyad_subset)
            return fitted_mean[is_independent], covariance[np.ix_(is_independent, is_independent)]

        ridge = 0.002 * np.abs(change_statistics).max(axis=0, initial=0) ** 2 + 1e-12
        density = (len(self.initial_state) + 0.5) / (design.space.n_dyads + 1)
        origin = np.linalg.lstsq(change_statistics, np.full(len(change_statistics), special.logit(density)))[
            0
        ]
        eta[is_independent] = match_mean(
            compute_moments, mean[is_independent], origin, ridge, change_statistics, 0.005
        )
        return eta, compute_independent_log_z(design, eta, dyad_subset)[0]

    def _draw_independent_ties(self, eta: Array, rng: np.random.Generator) -> Array:
        design = self.design
        if self.conditional:
            dyads = design.space.unobserved
            return np.vstack(
                [
                    self.initial_state,
                    dyads[rng.random(len(dyads)) < special.expit(design.compute_dyad_values(dyads) @ eta)],
                ]
            )
        if (
            design.space.n_dyads > MAX_DRAWN_TIES
            and special.expit(design.compute_dyad_values(self._sample_free_dyads(rng)) @ eta).mean()
            * self.free_dyad_count
            > MAX_DRAWN_TIES
        ):
            raise LimitError(
                f"The graphs of this model have over {MAX_DRAWN_TIES:,} ties. Add an edges term."
            )
        return sample_independent_ties(design, eta, rng)

    def compute_erasure_entropy(self, eta: Array, state: Array, rng: np.random.Generator) -> float:
        """Sum each dyad's entropy given the rest, over samples of the ties and of the other dyads."""
        design, space = self.design, self.design.space
        ties = space.remove_dyads(state, self.initial_state) if self.conditional else state
        empty_dyads, entropy = space.remove_dyads(self._sample_free_dyads(rng), state), 0.0
        out_degrees, in_degrees = space.compute_degrees(state)
        is_below_degree_cap = (out_degrees[empty_dyads[:, 0]] < space.max_out) & (
            in_degrees[empty_dyads[:, 1]] < space.max_in
        )
        for dyads, dyad_count in (
            (ties, len(ties)),
            (
                empty_dyads[is_below_degree_cap],
                (self.free_dyad_count - len(ties)) * is_below_degree_cap.sum() / max(len(empty_dyads), 1),
            ),
        ):
            if len(dyads):
                probabilities = special.expit(
                    design.compute_changes(state, rng.permutation(dyads)[:_SAMPLED_DYAD_COUNT]) @ eta
                )
                entropy += dyad_count * np.mean(special.entr(probabilities) + special.entr(1 - probabilities))
        return float(entropy)

    @cached_property
    def extremals(self) -> Sequence[ExtremalOutcome]:
        """The data, and the empty, complete, clique, multipartite, hub and attribute-block graphs."""
        design, space = self.design, self.design.space
        outcomes = [ExtremalOutcome("the observed graph", "data", self.observed, self.initial_state)]
        if self.conditional:
            completed_ties = space.restrict_ties(
                np.vstack([self.initial_state, space.unobserved[:_MAX_LISTED_TIES]])
            )
            return [
                *outcomes,
                ExtremalOutcome(
                    "the graph with every unobserved tie",
                    "complete",
                    design.compute_statistics(completed_ties),
                    completed_ties,
                ),
            ]
        for name, kind, pattern in iterate_block_patterns(design):
            parallel.check_cancelled()
            if (
                space.has_constraints or design.packed_statistics.callback_columns
            ):  # closed forms do not apply
                ties = self._list_ties(pattern)
                outcomes.append(
                    ExtremalOutcome(
                        name,
                        kind,
                        design.compute_statistics(ties),
                        ties,
                        0.0 if space.has_degree_cap else pattern.log_multiplicity,
                    )
                )
            else:
                outcomes.append(
                    ExtremalOutcome(
                        name,
                        kind,
                        design.compute_block_statistics(pattern.graph),
                        pattern,
                        pattern.log_multiplicity,
                    )
                )
        return outcomes

    def _list_ties(self, pattern: BlockPattern) -> Array:
        """Return the feasible ties of an extremal graph, on a subset of the nodes if it is too large."""
        space, is_linked = self.design.space, pattern.groups == 1
        max_ties = (
            max(20_000, 20 * space.n * min(space.max_out, space.max_in))
            if space.has_degree_cap
            else _MAX_LISTED_TIES
        )
        if pattern.dyad_counts[1] <= max_ties:
            ties = pattern.draw_ties(np.arange(len(pattern.dyad_counts)) == 1, np.random.default_rng(0))
            return space.restrict_ties(ties[np.argsort(space.compute_keys(ties))])
        # Under a degree cap, groups of consecutive nodes suffice, because the graph splits into small
        # cliques.
        group_size = (
            min(space.max_out, space.max_in, 60) + 1 if space.has_degree_cap else math.isqrt(2 * max_ties)
        )
        nodes = np.argsort(pattern.labels, kind="stable")
        node_groups = [
            nodes[start : start + group_size]
            for start in range(0, space.n if space.has_degree_cap else 1, group_size)
        ]
        ties = np.concatenate(
            [
                create_empty_ties(),
                *(
                    np.stack(np.meshgrid(node_group, node_group), axis=-1).reshape(-1, 2)
                    for node_group in node_groups
                ),
            ]
        )
        tails, heads = ties.T
        is_valid = (
            (tails != heads if space.directed else tails < heads)
            if space.modes is None
            else space.modes[tails] < space.modes[heads]
        )
        return space.restrict_ties(ties[is_valid & is_linked[pattern.labels[tails], pattern.labels[heads]]])

    def relax_extremal(
        self, extremal: ExtremalOutcome, eta: Array, rng: np.random.Generator
    ) -> Array | VariationalBound:
        """Return a graph to start from, or the mean-field bound on a phase with too many ties to simulate."""
        if not isinstance(pattern := extremal.source, BlockPattern):
            return pattern if self.conditional else rng.permutation(pattern)[: self._max_initial_ties]
        if self.free_dyad_count <= _MIN_SIMULATED_TIE_LIMIT:
            return pattern.draw_ties(np.arange(len(pattern.dyad_counts)) == 1, rng)
        probabilities = pattern.solve_mean_field(eta, self._max_initial_ties)
        if pattern.dyad_counts @ probabilities <= self._max_initial_ties:
            return pattern.draw_ties(probabilities, rng)
        name = f"the phase reached from {extremal.name}"
        return VariationalBound(
            name,
            pattern.compute_expected_statistics(probabilities),
            pattern.compute_entropy(probabilities),
            (pattern, probabilities),
        )

    def draw_state(self, bound: VariationalBound, rng: np.random.Generator) -> Array:
        """Return a graph from the distribution behind a bound."""
        source: Any = bound.source.source if isinstance(bound.source, ExtremalOutcome) else bound.source
        if isinstance(source, np.ndarray):
            return source
        pattern, probabilities = (
            (source, np.arange(len(source.dyad_counts)) == 1) if isinstance(source, BlockPattern) else source
        )
        if (expected_tie_count := pattern.dyad_counts @ probabilities) > MAX_DRAWN_TIES:
            raise LimitError(
                f"At these coefficients the mass lies in {bound.name}, with about {expected_tie_count:,.0f} ties. "
                f"Graphs of up to {MAX_DRAWN_TIES:,} ties can be drawn; fb.audit describes larger ones."
            )
        return pattern.draw_ties(probabilities, rng)
