"""A proved upper bound on any graph model's log weight, from the degrees at the two ends of each tie.

A node's degree term is divided equally among its ties. The degrees a and b of a tie's ends then bound all
that it gains,
as it has between a + b - n and min(a, b) - 1 shared partners. Summed over ties, 1/a + 1/b is at most n, so
the best gain per unit of that sum bounds the total. For triangle-free graphs this is Mantel's theorem.
"""

import numpy as np

from ...core.arrays import Array
from ..distributions.design import Design
from ..distributions.statistic_ranges import compute_statistic_ranges
from ..graph.sample_space import SampleSpace
from ..terms.counts import BuiltinCountKind, DegreeKind, PairPartnerKind, TotalDegreeKind
from .degree_pair_kernels import minimize_lagrangian_bounds
from .dyads import DyadGains

DEGREE_PAIR_BOUND_METHOD = "degrees at the ends of each tie"


def get_max_degrees(space: SampleSpace) -> tuple[int, int]:
    """Return the maximum degree of a tie's tail, and of its head."""
    max_head_degree, max_tail_degree = (space.n - 1,) * 2 if space.modes is None else space.mode_sizes
    return min(max_tail_degree, space.max_out), min(max_head_degree, space.max_in)


def bound_callback_change(design: Design, coefficients: Array) -> Array:
    """Return an upper bound on the log weight that custom change functions add with one tie."""
    max_change = np.zeros(coefficients.shape[:-1])
    for k, callback in zip(
        design.packed_statistics.callback_columns, design.packed_statistics.callbacks, strict=True
    ):
        max_change += (coefficients[..., k, None] * callback.change_range).max(axis=-1)
    return max_change


def compute_range_bound(design: Design, coefficients: Array) -> Array:
    """Bound the log weight by the range of each statistic."""
    lower, upper = compute_statistic_ranges(design)
    return np.maximum(coefficients * lower, coefficients * upper).sum(axis=-1)


def compute_upper_bounds(
    design: Design, dyad_gains: DyadGains, coefficients: Array, attained_values: Array
) -> Array:
    """Bound the maximum at each row of ``coefficients``, stopping once it meets ``attained_values``."""
    space = design.space
    tables = {kind: table.T for kind, table in design.compute_tables(coefficients.T).items()}
    dyad_gain_values, tie_counts = dyad_gains.compute_gains(coefficients)
    dyad_gain_values += bound_callback_change(design, coefficients)[:, None]
    is_symmetric = not space.directed and space.modes is None
    needs_asymmetric_weights = not is_symmetric and (
        space.has_degree_cap or any(not kind.counts_ties for kind in tables)
    )
    min_bounds, bounds = np.full(len(coefficients), np.inf), np.empty(len(coefficients))
    for line_index in range(4 if any(isinstance(kind, PairPartnerKind) for kind in tables) else 1):
        constant, *gains = _compute_tie_gains(space, tables, line_index, len(coefficients))
        for tail_weight in (0.5, 0.0, 1.0, 0.25, 0.75) if needs_asymmetric_weights else (0.5,):
            endpoint_weights = (
                np.array([1.0, 1.0] if is_symmetric else [tail_weight, 1 - tail_weight]) / space.mode_sizes
            )
            minimize_lagrangian_bounds(
                dyad_gain_values,
                tie_counts,
                *gains,
                space.n,
                *endpoint_weights,
                attained_values - constant,
                bounds,
            )
            min_bounds = np.minimum(min_bounds, bounds + constant)
    if design.packed_statistics.callback_columns:
        min_bounds = np.minimum(min_bounds, compute_range_bound(design, coefficients))
    return min_bounds


def _compute_tie_gains(
    space: SampleSpace, tables: dict[BuiltinCountKind, Array], line_index: int, draw_count: int
) -> list[Array]:
    """Return a constant, then the four tables of `minimize_lagrangian_bounds`."""
    n, (max_tail_degree, max_head_degree) = space.n, get_max_degrees(space)
    is_symmetric = not space.directed and space.modes is None
    degree_tables = {
        "tail": np.zeros((draw_count, max_tail_degree + 1)),
        "head": np.zeros((draw_count, max_head_degree + 1)),
    }
    constant, per_tie_gain = np.zeros(draw_count), np.zeros((draw_count, 1))
    partner_tables = {kind.direction: table for kind, table in tables.items() if kind.counts_ties}
    for kind, table in tables.items():
        if isinstance(kind, TotalDegreeKind):
            constant += n * table.max(axis=1)
        elif isinstance(kind, DegreeKind):
            degree_table = degree_tables[kind.endpoints[0]]
            degree_table += table[:, : degree_table.shape[1]]
        elif isinstance(kind, PairPartnerKind):
            # A line above the table turns a sum over pairs into a count of two-paths.
            table = table[:, : max(max_tail_degree, max_head_degree) + 1]
            slope = _compute_envelope_slope(table, line_index)
            residuals = table - slope * np.arange(table.shape[1])
            intercept = residuals.max(axis=1, keepdims=True)
            constant += kind.get_size(space).item_count * intercept[:, 0]
            if (tie_direction := kind.direction) in partner_tables:
                partner_tables[tie_direction] = (
                    partner_tables[tie_direction][:, : table.shape[1]] + residuals - intercept
                )
            if kind.star_center is not None:
                degree_table, weight = degree_tables[kind.star_center[0]], kind.star_center[1]
                degrees = np.arange(degree_table.shape[1])
                degree_table += slope * weight * degrees * (degrees - 1) / 2
            else:  # a directed two-path xy is at least x + y - 1, and a tie is in few of them
                per_tie_gain += slope * np.where(
                    slope > 0, min(n - 2, max_tail_degree, max_head_degree), 2 * (n - 2)
                )
                constant -= (n - 2) * space.n_pairs * np.minimum(slope[:, 0], 0)
    gains = {}
    for (endpoint, table), node_count in zip(degree_tables.items(), space.mode_sizes, strict=True):
        constant += node_count * table[:, 0]
        gains[endpoint] = (table[:, 1:] - table[:, :1]) / np.arange(1, table.shape[1])
    if is_symmetric:
        gains["head"] = gains["tail"].copy()
    for endpoint, direction in (("tail", "OSP"), ("head", "ISP")):
        if direction in partner_tables:
            gains[endpoint] += np.maximum.accumulate(partner_tables[direction], axis=1)[
                :, : gains[endpoint].shape[1]
            ]
    if "ITP" in partner_tables:
        per_tie_gain += partner_tables["ITP"][:, : min(max_tail_degree, max_head_degree) + 1].max(
            axis=1, keepdims=True
        )
    table = partner_tables.get("", partner_tables.get("OTP", np.zeros((draw_count, 1))))[
        :, : min(max_tail_degree, max_head_degree)
    ]
    suffix_maxima = np.ascontiguousarray(np.maximum.accumulate(table[:, ::-1], axis=1)[:, ::-1])
    arrays = gains["tail"] + per_tie_gain, gains["head"], suffix_maxima, np.maximum.accumulate(table, axis=1)
    return [constant, *map(np.ascontiguousarray, arrays)]


def _compute_envelope_slope(table: Array, line_index: int) -> Array:
    """Return the slope of a horizontal line, of the chord, or of the upper hull at its first or its last point."""
    counts_from_one = np.arange(1, table.shape[1])
    if line_index == 0 or len(counts_from_one) == 0:
        return np.zeros((len(table), 1))
    if line_index == 3:
        return ((table[:, -1:] - table[:, :-1]) / counts_from_one[::-1]).min(axis=1, keepdims=True)
    slopes = (table[:, 1:] - table[:, :1]) / counts_from_one
    return slopes[:, -1:] if line_index == 1 else slopes.max(axis=1, keepdims=True)
