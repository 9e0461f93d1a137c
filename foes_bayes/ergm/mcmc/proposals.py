"""Select the dyads that a graph chain proposes. This affects its mixing rate, not its stationary distribution."""

import numpy as np
from scipy.special import expit

from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.packing import compute_covariate_values
from .sweeps import ProposalPlan

PAIRS_PER_NEIGHBOUR = 2
_BIRTHS_PER_TIE = 0.8
_MIN_BIRTH_COUNT = 8
_FULL_SCAN_COST_RATIO = 1.5
_MIN_LISTED_ODDS_RATIO, _MAX_SEARCHED_DYADS = 8, 300_000
_EMPTY_INDICES = np.zeros(0, dtype=np.int64)


def create_conditional_plan(design: Design) -> ProposalPlan:
    """Return the plan that proposes only the unobserved dyads."""
    return ProposalPlan(
        _EMPTY_INDICES,
        _EMPTY_INDICES.reshape(0, 4),
        np.zeros(0),
        np.zeros(0),
        _encode_dyads(design.space.unobserved),
        0,
        0,
        False,
    )


def create_proposal_plan(design: Design, coefficients: Array, ties: Array) -> ProposalPlan:
    """Return a plan adapted to graphs similar to ``ties``."""
    space, packed_statistics = design.space, design.packed_statistics
    class_sizes = np.bincount(packed_statistics.classes)
    sorted_nodes = np.argsort(packed_statistics.classes, kind="stable")
    class_offsets = np.cumsum(class_sizes) - class_sizes
    if space.modes is not None:
        modes = space.modes[sorted_nodes[class_offsets]]
        class_pair_mask = modes[:, None] < modes
    else:
        class_pair_mask = np.ones((len(class_sizes),) * 2, dtype=bool)
        class_pair_mask = class_pair_mask if space.directed else np.triu(class_pair_mask)
    tail_classes, head_classes = class_pair_mask.nonzero()
    dyad_counts = np.maximum(
        class_sizes[tail_classes]
        * (class_sizes[head_classes] - (tail_classes == head_classes))
        / np.where((tail_classes == head_classes) & (not space.directed), 2, 1),
        1,
    )

    tie_counts = np.bincount(
        packed_statistics.classes[ties] @ [len(class_sizes), 1], minlength=class_pair_mask.size
    ).reshape(class_pair_mask.shape)
    tie_counts = (
        tie_counts if space.directed else tie_counts + tie_counts.T - np.diag(tie_counts.diagonal())
    )[tail_classes, head_classes]
    # Half the births follow the classes' log odds, and half go where the ties are, as in a dense block.
    log_odds = (packed_statistics.loadings[: class_pair_mask.size] @ coefficients).reshape(
        class_pair_mask.shape
    )[tail_classes, head_classes]
    log_odds += _estimate_untabulated_log_odds(design, coefficients)
    relative_odds = np.exp(log_odds - log_odds.max())
    expected_independent_ties = min(dyad_counts @ expit(log_odds), 4 * len(ties) + space.n)
    birth_count = max(_BIRTHS_PER_TIE * len(ties), expected_independent_ties, _MIN_BIRTH_COUNT)
    birth_probabilities = (
        birth_count * (0.49 * relative_odds / (relative_odds @ dyad_counts) + 0.02 / dyad_counts.sum())
        + 0.5 * _BIRTHS_PER_TIE * tie_counts / dyad_counts
    )
    birth_probabilities = np.minimum(birth_probabilities, 1)

    has_callbacks = bool(packed_statistics.callbacks)
    use_triadic_stage = space.modes is None and (
        has_callbacks or any(kind.interaction_radius for kind in packed_statistics.table_slices)
    )
    use_reciprocal_stage = space.directed and (
        has_callbacks or any(statistic.mutual for statistic in design.statistics)
    )
    degrees = np.bincount(ties.ravel())
    triad_count = np.minimum(
        degrees * (degrees - 1) / (2 - space.directed), PAIRS_PER_NEIGHBOUR * degrees
    ).sum()
    if space.n_pairs <= _FULL_SCAN_COST_RATIO * (
        birth_probabilities @ dyad_counts
        + len(ties) * (1 + use_reciprocal_stage)
        + use_triadic_stage * triad_count
    ):
        birth_probabilities = np.ones_like(birth_probabilities)
        use_triadic_stage = False
        use_reciprocal_stage = False

    log_birth_probabilities = np.zeros(class_pair_mask.shape)
    log_birth_probabilities[tail_classes, head_classes] = np.log(birth_probabilities)
    if not space.directed:
        log_birth_probabilities[head_classes, tail_classes] = log_birth_probabilities[
            tail_classes, head_classes
        ]
    with np.errstate(divide="ignore"):
        skip_scales = -1 / np.log1p(-birth_probabilities)
    blocks = np.column_stack(
        [
            class_offsets[tail_classes],
            class_sizes[tail_classes],
            class_offsets[head_classes],
            class_sizes[head_classes],
        ]
    )
    listed_dyads = (
        _find_high_odds_dyads(design, coefficients, log_birth_probabilities, int(2 * birth_count))
        if birth_probabilities.min() < 1
        else _EMPTY_INDICES
    )
    return ProposalPlan(
        sorted_nodes,
        blocks,
        skip_scales,
        log_birth_probabilities.ravel(),
        listed_dyads,
        PAIRS_PER_NEIGHBOUR * int(use_triadic_stage),
        int(use_reciprocal_stage),
        space.has_degree_cap,
    )


def _estimate_untabulated_log_odds(design: Design, coefficients: Array) -> float:
    """Estimate what the covariates that vary within classes add to the log odds of a dyad."""
    if not design.packed_statistics.untabulated_columns or not len(
        dyads := design.space.sample_dyads(256, np.random.default_rng(0))
    ):
        return 0.0
    values = sum(
        coefficients[k] * compute_covariate_values(design.statistics[k].covariate, dyads)
        for k in design.packed_statistics.untabulated_columns
    )
    return float(np.logaddexp.reduce(values) - np.log(len(dyads)))


def _find_high_odds_dyads(
    design: Design, coefficients: Array, log_birth_probabilities: Array, max_dyad_count: int
) -> Array:
    """Find the dyads whose odds exceed their class's birth probability by `_MIN_LISTED_ODDS_RATIO`."""
    space, packed_statistics = design.space, design.packed_statistics
    if not packed_statistics.untabulated_columns:
        return _EMPTY_INDICES
    if space.n_dyads <= _MAX_SEARCHED_DYADS:
        dyads = space.get_dyads()
    else:
        matrices = [design.statistics[k].covariate.matrix for k in packed_statistics.untabulated_columns]
        entries = [np.column_stack(matrix.nonzero()) for matrix in matrices if hasattr(matrix, "nnz")]
        dyads = space.filter_dyads(np.concatenate([_EMPTY_INDICES.reshape(0, 2), *entries]))
    log_odds_ratios = (
        np.minimum(design.compute_dyad_values(dyads) @ coefficients, 0)
        - log_birth_probabilities[tuple(packed_statistics.classes[dyads.T])]
    )
    selected_indices = np.flatnonzero(log_odds_ratios > np.log(_MIN_LISTED_ODDS_RATIO))
    return _encode_dyads(
        dyads[
            selected_indices[np.argsort(-log_odds_ratios[selected_indices], kind="stable")[:max_dyad_count]]
        ]
    )


def _encode_dyads(dyads: Array) -> Array:
    return dyads[:, 0] << 32 | dyads[:, 1]
