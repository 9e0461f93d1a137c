"""The largest change in a graph model's log weight across one tie.

What a tie (i, j) adds depends on how each third node is tied to i and j. Counting the third nodes in each of
those states gives the degrees and the shared partners of the tie itself. The steps that it causes in other
pairs' tables are bounded by the largest step. A small linear programme then bounds the best counts.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from ...algorithms.optimization.generic import create_generic_flip_maximizer, should_tabulate_flips
from ...algorithms.optimization.maximization import MaximizationState, SolverSteps
from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.ergm import ERGM
from ..distributions.statistic_ranges import iterate_weighted_dyads
from ..graph.sample_space import SampleSpace
from ..terms.counts import BuiltinCountKind, DegreeKind, TiePartnerKind, TotalDegreeKind
from .candidates import Candidate, create_candidate_from_ties
from .degree_pairs import bound_callback_change, get_max_degrees
from .dyads import DyadGains

_MAX_FILLED_NODES, _MAX_SEARCHED_DYADS = 2000, 5000


class _ThirdNodeStates(NamedTuple):
    """The states of a third node as (states, 3, 3) ties among i, j and it; their node groups; the group sizes."""

    ties: Array
    group_indices: Array
    group_sizes: Array


def create_graph_flip_maximizer(distribution: ERGM, seconds: float) -> MaximizationState:
    """Start the maximisation. Its witness is the likelier graph, the other, and the dyad between them."""
    design, space, maximization = distribution.design, distribution.design.space, MaximizationState()
    dyad_gains = DyadGains(design)
    third_node_states = _enumerate_third_node_states(space)
    upper_bound = -np.inf

    def propose(ties: Array, dyad: Array) -> None:
        ties = space.remove_dyads(ties, dyad[None])
        if space.has_constraints:
            ties = space.restrict_ties(np.vstack([dyad, ties]))[1:]
        log_weight_change = design.compute_changes(ties, dyad[None])[0] @ distribution.coefficients
        maximization.update_incumbent(abs(log_weight_change), (ties, dyad, log_weight_change >= 0))

    configurations = []
    for coefficients, (max_covariate_sum, dyad) in zip(
        (distribution.coefficients, -distribution.coefficients),
        _find_extreme_dyads(distribution, dyad_gains),
        strict=True,
    ):
        for has_reverse_tie in range(1 + space.directed):
            bound, state_counts = _optimize_state_counts(
                design, coefficients, third_node_states, has_reverse_tie
            )
            bound += (
                max_covariate_sum
                + has_reverse_tie * float(dyad_gains.mutual_loadings @ coefficients)
                + float(bound_callback_change(design, coefficients))
            )
            upper_bound = max(upper_bound, bound)
            propose(
                _build_witness_ties(space, dyad, third_node_states, state_counts, has_reverse_tie, False),
                dyad,
            )
            configurations.append((bound, dyad, state_counts, has_reverse_tie))
    maximization.update_upper_bound(upper_bound, "counts of third nodes")

    def run_search() -> SolverSteps:
        for bound, dyad, state_counts, has_reverse_tie in configurations:
            if bound > maximization.threshold and space.n <= _MAX_FILLED_NODES and not space.has_degree_cap:
                yield 2e-7 * space.n_dyads
                propose(
                    _build_witness_ties(space, dyad, third_node_states, state_counts, has_reverse_tie, True),
                    dyad,
                )
        # The generic search does not respect degree caps.
        change_seconds = 1e-7 + 2e-9 * space.n
        if space.n_dyads > _MAX_SEARCHED_DYADS or (
            space.has_degree_cap and not should_tabulate_flips(distribution, change_seconds, seconds)
        ):
            return
        yield 1e-3
        generic_maximization = create_generic_flip_maximizer(distribution, seconds, change_seconds)
        for cost in itertools.chain([1e-3], *generic_maximization.solvers, [1e-3]):
            if generic_maximization.value > maximization.threshold:
                propose(
                    space.get_dyads()[generic_maximization.witness[0] == 1],
                    space.get_dyads()[generic_maximization.witness[1]],
                )
            if generic_maximization.solved:
                maximization.update_upper_bound(maximization.value, generic_maximization.bound_method)
            yield cost

    maximization.solvers = [run_search()]
    return maximization


def decode_flip_pair(
    design: Design, witness: tuple[Array, Array, bool]
) -> tuple[tuple[Candidate, Candidate], int]:
    """Return the likelier and the less likely graph, and the site at which they differ."""
    (ties, dyad, is_addition_favoured), space, site = witness, design.space, 0
    pair = (
        create_candidate_from_ties(design, "with the tie", np.vstack([ties, dyad])),
        create_candidate_from_ties(design, "without the tie", ties),
    )
    for batch in space.iterate_dyad_batches():
        site += (
            preceding_count := int(
                np.searchsorted(space.compute_keys(batch), space.compute_keys(dyad[None])[0])
            )
        )
        if preceding_count < len(batch):
            break
    return pair if is_addition_favoured else pair[::-1], site


def _find_extreme_dyads(distribution: ERGM, dyad_gains: DyadGains) -> list[tuple[float, Array]]:
    """Return the greatest covariate sum with a dyad that has it, then the same for the opposite coefficients."""
    space = distribution.design.space
    maximizations = (MaximizationState(), MaximizationState())
    extreme_dyads = []
    for representative_dyads, _ in iterate_weighted_dyads(dyad_gains.classes, space):
        values = dyad_gains.compute_covariates(representative_dyads) @ distribution.coefficients
        for maximization, signed_values in zip(maximizations, (values, -values), strict=True):
            maximization.update_incumbent(
                signed_values.max(), dyad_gains.classes[representative_dyads[signed_values.argmax()]]
            )
    for maximization in maximizations:
        for batch in space.iterate_dyad_batches():
            classes = dyad_gains.classes[batch]
            match_mask = (classes == maximization.witness).all(axis=1)
            if not space.directed:
                match_mask |= (classes == maximization.witness[::-1]).all(axis=1)
            if match_mask.any():
                extreme_dyads.append((maximization.value, batch[match_mask.argmax()]))
                break
    return extreme_dyads


def _enumerate_third_node_states(space: SampleSpace) -> _ThirdNodeStates:
    if space.modes is not None:
        states = [(0, 0), (0, 1), (0, 0), (1, 0)]
        group_indices = [0, 0, 1, 1]
        group_sizes = np.subtract(space.mode_sizes, 1)
    else:
        states = list(itertools.product((0, 1), repeat=4 if space.directed else 2))  # type: ignore[arg-type]
        group_indices, group_sizes = [0] * len(states), np.array([space.n - 2])
    ties, bits = np.zeros((len(states), 3, 3), dtype=np.int64), np.array(states)
    ties[:, :2, 2], ties[:, 2, :2] = bits[:, :2], bits[:, -2:]
    return _ThirdNodeStates(ties, np.array(group_indices), group_sizes)


def _is_partner(ties: Array, kind: BuiltinCountKind, u: int, v: int) -> Array:
    """Return, for each state, whether the remaining node of the three is a shared partner of u and v."""
    w, (is_first_incoming, is_second_incoming) = 3 - u - v, kind.incoming_flags
    return (ties[:, w, u] if is_first_incoming else ties[:, u, w]) * (
        ties[:, w, v] if is_second_incoming else ties[:, v, w]
    )


def _compute_state_gains(
    design: Design, coefficients: Array, third_node_states: _ThirdNodeStates, has_reverse_tie: int
) -> tuple[Array, list[tuple[Array, Array]]]:
    """Return a gain per third node in each state, and tables with what each state adds to their index."""
    space, (max_tail_degree, max_head_degree) = design.space, get_max_degrees(design.space)
    ties_before = third_node_states.ties.copy()
    ties_before[:, 1, 0] = has_reverse_tie
    ties_after = ties_before.copy()
    ties_after[:, 0, 1], ties_after[:, 1, 0] = 1, has_reverse_tie or not space.directed
    tail_increments, head_increments = np.zeros(max_tail_degree), np.zeros(max_head_degree)
    gains = np.zeros(len(ties_before))
    tables = [(tail_increments, ties_before[:, 0, 2]), (head_increments, ties_before[:, 2, 1])]
    weight_tables = design.compute_tables(coefficients)
    # A tied pair takes its two steps at one count, so they are bounded together.
    increments_by_kind = {kind: np.diff(table) for kind, table in weight_tables.items()}
    for kind, table in weight_tables.items():
        increments = np.diff(table)
        if isinstance(kind, TotalDegreeKind):
            tables += [
                (increments[has_reverse_tie:], ties_before[:, endpoint, 2] + ties_before[:, 2, endpoint])
                for endpoint in (0, 1)
            ]
        elif isinstance(kind, DegreeKind):
            tail_increments += increments[:max_tail_degree] if "tail" in kind.endpoints else 0
            head_increments += increments[:max_head_degree] if "head" in kind.endpoints else 0
        elif len(increments):
            max_increment = increments.max()
            if (
                isinstance(kind, TiePartnerKind)
                and (pair_increments := increments_by_kind.pop(kind.pair_kind, None)) is not None
            ):
                max_increment = (increments + pair_increments).max() - pair_increments.max()
            pairs = [(0, 2), (1, 2), (2, 0), (2, 1)] if space.directed else [(0, 2), (1, 2)]
            for u, v in pairs if kind.mode is None else [(kind.mode, 2)]:
                partner_change = _is_partner(ties_after, kind, u, v) - _is_partner(ties_before, kind, u, v)
                gains += max_increment * partner_change * (ties_before[:, u, v] if kind.counts_ties else 1)
        if kind.counts_ties:
            tables.append((table, _is_partner(ties_before, kind, 0, 1)))
    return gains, tables


def _optimize_state_counts(
    design: Design, coefficients: Array, third_node_states: _ThirdNodeStates, has_reverse_tie: int
) -> tuple[float, Array]:
    """Bound the change over all counts of third nodes, and return near-optimal integer counts."""
    gains, tables = _compute_state_gains(design, coefficients, third_node_states, has_reverse_tie)
    scale = max(np.abs(gains).max(), *(np.abs(np.diff(table)).max(initial=0) for table, _ in tables)) or 1.0
    group_masks = np.arange(len(third_node_states.group_sizes))[:, None] == third_node_states.group_indices
    vertices = [_find_concave_vertices(table) for table, _ in tables]
    # The variables are the counts, then for each table a mixture of its entries whose mean index matches them.
    indices = np.array([row for _, index in tables for row in (-index, 0 * index)])
    mixtures = sparse.block_diag(
        [
            sparse.coo_array(np.stack([vertex_indices, np.ones(len(vertex_indices))]))
            for vertex_indices in vertices
        ]
    )
    solution = optimize.linprog(
        -np.concatenate(
            [
                gains,
                *(table[vertex_indices] for (table, _), vertex_indices in zip(tables, vertices, strict=True)),
            ]
        )
        / scale,
        A_eq=sparse.block_array(
            [[sparse.coo_array(indices), mixtures], [sparse.coo_array(group_masks * 1.0), None]]
        ),
        b_eq=np.concatenate([[0, 1] * len(tables), third_node_states.group_sizes]),
    )
    # The bound holds for any slopes, so it does not rest on the solver's tolerance.
    slopes = (
        -scale * solution.eqlin.marginals[: len(indices) : 2] if solution.success else np.zeros(len(tables))
    )
    bound, gains = 0.0, gains.copy()
    for (table, index), slope in zip(tables, slopes, strict=True):
        bound += (table - slope * np.arange(len(table))).max()
        gains += slope * index
    bound += sum(
        group_size * gains[group_mask].max()
        for group_mask, group_size in zip(group_masks, third_node_states.group_sizes, strict=True)
    )
    return bound, np.floor(solution.x[: len(gains)] + 1e-6).astype(
        np.int64
    ) if solution.success else 0 * group_masks[0]


def _find_concave_vertices(table: Array) -> Array:
    """Return the indices of a table's endpoints, and of its strictly concave entries."""
    concave_mask = np.diff(table, 2) < -1e-14 * np.abs(table[1:-1])
    return np.unique(np.concatenate([[0, len(table) - 1], 1 + np.flatnonzero(concave_mask)]))


def _build_witness_ties(
    space: SampleSpace,
    dyad: Array,
    third_node_states: _ThirdNodeStates,
    state_counts: Array,
    has_reverse_tie: int,
    connect_third_nodes: bool,
) -> Array:
    """List the ties of a graph with ``state_counts``. ``connect_third_nodes`` also ties all third nodes."""
    third_nodes, tie_batches = np.setdiff1d(np.arange(space.n), dyad), [dyad[None, ::-1][:has_reverse_tie]]
    for group_index in range(len(third_node_states.group_sizes)):
        states = np.repeat(
            np.arange(len(state_counts)), state_counts * (third_node_states.group_indices == group_index)
        )
        nodes = (
            third_nodes if space.modes is None else third_nodes[space.modes[third_nodes] == group_index]
        )[: len(states)]
        triples = np.column_stack([np.tile(dyad, (len(nodes), 1)), nodes])
        row, u, v = third_node_states.ties[states].nonzero()
        tie_batches.append(np.column_stack([triples[row, u], triples[row, v]]))
    ties = np.concatenate(tie_batches)
    if not space.directed:
        order = np.arange(space.n) if space.modes is None else space.modes
        ties = ties[order[ties[:, 0]] < order[ties[:, 1]]]
    if connect_third_nodes:
        ties = np.vstack([ties, space.get_dyads()[~np.isin(space.get_dyads(), dyad).any(axis=1)]])
    return ties
