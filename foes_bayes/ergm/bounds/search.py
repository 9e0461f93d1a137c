"""Improve on the standard graphs at one set of coefficients."""

from collections.abc import Callable

import numpy as np

from ...algorithms.optimization.maximization import MaximizationState, SolverSteps
from ...algorithms.optimization.simulated_annealing import Annealer
from ...core.arrays import Array
from ..distributions.block_graphs import BlockGraph
from ..distributions.design import Design
from ..distributions.site_rule import create_graph_site_rule
from .candidates import (
    MAX_EXPANDED_DYADS,
    Candidate,
    build_regular_graphs,
    create_candidate_from_blocks,
    create_candidate_from_ties,
    estimate_block_seconds,
    is_measurable,
)
from .degree_pairs import get_max_degrees
from .dyads import DyadGains

_MAX_BLOCK_COUNT, _MAX_STALLED_ITERATIONS = 24, 1500
_MAX_ANNEALED_DYADS = 100_000
COVARIATE_OPTIMUM_NAME = "the graph of the ties that the covariates favour"


def create_search_solvers(
    maximization: MaximizationState, design: Design, dyad_gains: DyadGains, coefficients: Array
) -> list[SolverSteps]:
    """Return the solvers that apply at the size of the graph."""

    def propose(graph: Candidate | None) -> float:
        return (
            -np.inf
            if graph is None
            else maximization.update_incumbent(float(graph.statistics @ coefficients), graph)
        )

    solvers = [_propose_fitted_graphs(design, dyad_gains, coefficients, propose)]
    if design.space.n > 12 and not design.space.has_degree_cap:
        solvers.append(_search_block_graphs(maximization, design, coefficients, propose))
    if design.space.n_dyads <= _MAX_ANNEALED_DYADS:
        solvers.append(_anneal_ties(maximization, design, coefficients, propose))
    return solvers


def _propose_fitted_graphs(
    design: Design, dyad_gains: DyadGains, coefficients: Array, propose: Callable[[Candidate | None], float]
) -> SolverSteps:
    """Propose the ties with positive gain at a fixed shared-partner count, and the optimal regular graphs."""
    space, tables = design.space, design.compute_tables(coefficients)
    yield estimate_block_seconds(design)
    gains, tie_counts = dyad_gains.compute_gains(coefficients[None])
    partner_table = sum((table for kind, table in tables.items() if kind.counts_ties), np.zeros(1))
    representative_nodes = np.unique(design.classes, return_index=True)[1]
    for lagrange_multiplier in np.unique(-partner_table[[0, len(partner_table) // 8, -1]]):
        tie_predicate = dyad_gains.create_optimal_tie_predicate(coefficients, lagrange_multiplier)
        yield estimate_block_seconds(design)
        links = tie_predicate(
            np.stack(np.meshgrid(representative_nodes, representative_nodes, indexing="ij"), axis=-1).reshape(
                -1, 2
            )
        )
        links = links.reshape(len(representative_nodes), -1)
        if not space.directed:
            links = np.triu(links) | np.triu(links).T
        propose(
            create_candidate_from_blocks(design, COVARIATE_OPTIMUM_NAME, BlockGraph(design.classes, links))
        )
        if (
            design.packed_statistics.untabulated_columns
            and space.n_dyads <= MAX_EXPANDED_DYADS
            and is_measurable(space, tie_counts @ (gains[0] > lagrange_multiplier))
        ):
            yield estimate_block_seconds(design) + 1e-7 * space.n_dyads
            propose(
                create_candidate_from_ties(
                    design,
                    COVARIATE_OPTIMUM_NAME,
                    np.concatenate([batch[tie_predicate(batch)] for batch in space.iterate_dyad_batches()]),
                )
            )
    degrees = np.arange(max(get_max_degrees(space)) + 1)
    for kind, table in tables.items():
        if kind.count_sum_per_tie:
            degree_table, endpoint_count = table[: len(degrees)], kind.count_sum_per_tie
            for gain in (gains.max(), gains[0] @ tie_counts / tie_counts.sum()):
                degree = int((degree_table + gain * degrees[: len(degree_table)] / endpoint_count).argmax())
                yield 1e-3 + min(0.3, 2e-6 * space.n * degree)
                for graph in build_regular_graphs(design, degree):
                    propose(graph)


def _search_block_graphs(
    maximization: MaximizationState,
    design: Design,
    coefficients: Array,
    propose: Callable[[Candidate | None], float],
) -> SolverSteps:
    """Hill-climb over block graphs, by toggling a link, moving nodes, or splitting a block."""
    rng, n, seconds = np.random.default_rng(0), design.space.n, estimate_block_seconds(design)
    yield seconds
    graph, value, stalled_iterations = BlockGraph.create_empty(n), -np.inf, 0
    while stalled_iterations < _MAX_STALLED_ITERATIONS:
        yield seconds
        if maximization.value > value and isinstance(maximization.witness.representation, BlockGraph):
            graph, value = maximization.witness.representation, maximization.value
        used_labels, labels = np.unique(graph.labels, return_inverse=True)
        links, move_type = graph.links[np.ix_(used_labels, used_labels)], int(rng.integers(3))
        source_block, target_block = rng.integers(len(used_labels), size=2)
        if move_type > 0:
            block_nodes = np.flatnonzero(labels == source_block)
            if rng.random() < 0.5:
                block_nodes = block_nodes[
                    design.classes[block_nodes] == design.classes[rng.choice(block_nodes)]
                ]
            moved_nodes = rng.permutation(block_nodes)[: round((2 * len(block_nodes)) ** rng.random())]
            if move_type == 2 and len(used_labels) < _MAX_BLOCK_COUNT:
                block_indices = np.append(np.arange(len(used_labels)), source_block)
                links = links[np.ix_(block_indices, block_indices)]
                labels[moved_nodes] = len(used_labels)
                source_block = len(used_labels)
                target_block = rng.integers(len(links))
            else:
                labels[moved_nodes], move_type = target_block, 1
        if move_type != 1:
            links[source_block, target_block] ^= True
            if not design.space.directed:
                links[target_block, source_block] = links[source_block, target_block]
        proposal = BlockGraph(labels, links)
        proposal_value = propose(
            create_candidate_from_blocks(design, "a graph of blocks found by search", proposal)
        )
        stalled_iterations = 0 if proposal_value > value else stalled_iterations + 1
        if proposal_value >= value:
            graph, value = proposal, proposal_value


def _anneal_ties(
    maximization: MaximizationState,
    design: Design,
    coefficients: Array,
    propose: Callable[[Candidate | None], float],
) -> SolverSteps:
    space = design.space
    sweep_seconds = space.n_dyads * (5e-8 + 2e-9 * min(space.n, 4 * space.max_out))
    yield 2 * sweep_seconds + 1e-3
    annealer = Annealer(
        create_graph_site_rule(design, coefficients), np.full(space.n_dyads, 2), 1.0, sweep_seconds
    )

    def propose_states(states: Array) -> float:
        ties = space.get_dyads()[states == 1]
        # Require a strict improvement, so that an equally good incumbent keeps its name.
        graph = Candidate("a graph found by search", design.compute_statistics(ties), space, ties)
        value = float(graph.statistics @ coefficients)
        return propose(graph) if value > maximization.threshold else value

    yield from annealer.search(
        np.asarray(maximization.witness), propose_states, restart=not space.has_degree_cap
    )
