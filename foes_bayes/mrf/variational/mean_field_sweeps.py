"""Coordinate ascent over distributions with independent sites."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .factor_graph import FactorGraph


@kernel(allocates=False)
def _accumulate_expectations(
    graph: FactorGraph, site_marginals: Array, slot: int, scores: Array, violations: Array
) -> None:
    """For each state of ``slot``'s site, add the expected log potential and the probability of a zero potential."""
    factor, message_starts = graph.owners[slot], graph.message_starts
    scope_start = graph.scope_starts[factor]
    scope_end = graph.scope_starts[factor + 1]
    table = graph.tables[graph.table_starts[factor] :]
    state_count, outcome_count = message_starts[slot + 1] - message_starts[slot], 1
    for other_slot in range(scope_start, scope_end):
        outcome_count *= (
            1 if other_slot == slot else message_starts[other_slot + 1] - message_starts[other_slot]
        )
    for outcome in range(outcome_count):
        remainder, probability, entry, stride, slot_stride = outcome, 1.0, 0, 1, 0
        for other_slot in range(scope_end - 1, scope_start - 1, -1):
            cardinality = message_starts[other_slot + 1] - message_starts[other_slot]
            if other_slot == slot:
                slot_stride = stride
            else:
                remainder, state = (
                    (0, remainder) if remainder < cardinality else divmod(remainder, cardinality)
                )
                # The floor prevents a positive probability from underflowing to 0.
                state_probability = site_marginals[graph.state_starts[graph.scopes[other_slot]] + state]
                probability = (
                    max(probability * state_probability, 5e-324)
                    if probability > 0 and state_probability > 0
                    else 0.0
                )
                entry += state * stride
            stride *= cardinality
        for state in range(state_count):
            if table[entry + state * slot_stride] > -np.inf:
                scores[state] += probability * table[entry + state * slot_stride]
            else:
                violations[state] += probability


@kernel
def run_coordinate_ascent(
    graph: FactorGraph, site_marginals: Array, max_sweeps: int, tolerance: float
) -> bool:
    """Optimise each site's marginal in turn, over the states with minimum violation. Return whether converged."""
    scores, violations = np.empty(len(site_marginals)), np.empty(len(site_marginals))
    for _ in range(max_sweeps):
        max_change = 0.0
        for site in range(len(graph.state_starts) - 1):
            state_start = graph.state_starts[site]
            state_count = graph.state_starts[site + 1] - state_start
            for state in range(state_count):
                scores[state] = graph.unary[state_start + state]
                violations[state] = 0.0 if scores[state] > -np.inf else np.inf
            for incidence_index in range(graph.site_starts[site], graph.site_starts[site + 1]):
                _accumulate_expectations(
                    graph, site_marginals, graph.slots[incidence_index], scores, violations
                )
            best_state, normaliser = 0, 0.0
            for state in range(state_count):
                if (violations[state], -scores[state]) < (violations[best_state], -scores[best_state]):
                    best_state = state
            max_score = scores[best_state]
            for state in range(state_count):
                scores[state] = (
                    np.exp(scores[state] - max_score) if violations[state] == violations[best_state] else 0.0
                )
                normaliser += scores[state]
            for state in range(state_count):
                max_change = max(
                    max_change, abs(scores[state] / normaliser - site_marginals[state_start + state])
                )
                site_marginals[state_start + state] = scores[state] / normaliser
        if max_change < tolerance:
            return True
    return False


@kernel
def compute_elbo(graph: FactorGraph, site_marginals: Array) -> float:
    """Return the mean log weight plus the entropy, which is at most log Z."""
    elbo, scores, violations = graph.constant, np.empty(len(site_marginals)), np.empty(len(site_marginals))
    for i in range(len(site_marginals)):
        if site_marginals[i] > 0:
            elbo += site_marginals[i] * (graph.unary[i] - np.log(site_marginals[i]))
    for factor in range(len(graph.table_starts)):
        slot = graph.scope_starts[factor]
        state_start = graph.state_starts[graph.scopes[slot]]
        state_count = graph.message_starts[slot + 1] - graph.message_starts[slot]
        for state in range(state_count):
            scores[state] = violations[state] = 0.0
        _accumulate_expectations(graph, site_marginals, slot, scores, violations)
        for state in range(state_count):
            if site_marginals[state_start + state] > 0:
                elbo += (
                    site_marginals[state_start + state] * scores[state] if violations[state] == 0 else -np.inf
                )
    return elbo
