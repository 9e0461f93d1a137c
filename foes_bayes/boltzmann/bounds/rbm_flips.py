"""The largest change in an RBM's log weight across one flip."""

import numpy as np

from ...algorithms.optimization.branch_and_bound import run_branch_and_bound
from ...algorithms.optimization.flip_search import anneal_flip, find_max_flip_in_table
from ...algorithms.optimization.maximization import MaximizationState, SolverSteps
from ...core.arrays import Array
from .rbm import RBMParameters, estimate_visible_enumeration_seconds
from .rbm_table import fill_table

_MAX_TABULATED_UNITS = 23


def should_tabulate_flips(n_visible: int, n_hidden: int, seconds: float) -> bool:
    """Return whether the largest flip can be found from a table of all log weights within ``seconds``."""
    return n_visible <= _MAX_TABULATED_UNITS and 3 * estimate_visible_enumeration_seconds(
        n_visible, n_hidden
    ) <= max(seconds, 1e-3)


def _compute_flip_gains(fields: Array, weights: Array) -> Array:
    """Return log cosh(c + w) - log cosh(c - w), which is monotone in c, summed over hidden units."""
    positive_fields, negative_fields = fields + weights, fields - weights
    return (
        np.logaddexp(positive_fields, -positive_fields) - np.logaddexp(negative_fields, -negative_fields)
    ).sum(axis=-1)


def create_rbm_flip_maximizer(rbm: RBMParameters, seconds: float) -> MaximizationState:
    """Start the maximisation over units, their two directions, and the states of the other units."""
    visible_bias, hidden_bias, weights = rbm
    n_visible, n_hidden = weights.shape
    if should_tabulate_flips(n_visible, n_hidden, seconds):
        return _maximize_flip_by_enumeration(rbm)

    maximizer, abs_weights = MaximizationState(), np.abs(weights)

    def propose_flip(spins: Array, site: int) -> None:
        fields = hidden_bias + spins @ weights - spins[site] * weights[site]
        log_weight_drop = 2 * spins[site] * visible_bias[site] + _compute_flip_gains(
            fields, spins[site] * weights[site]
        )
        maximizer.update_incumbent(
            log_weight_drop, ((spins > 0).astype(np.int64), site, int(spins[site] < 0))
        )

    def relax_node(node: Array, site: int) -> tuple[float, int, int]:
        # Each hidden field is bounded by its extreme value over the free units.
        free_mask, site_weights = node == 0, node[site] * weights[site]
        fields, field_radius = hidden_bias + node @ weights - site_weights, free_mask @ abs_weights
        gradient = weights @ (np.tanh(fields + site_weights) - np.tanh(fields - site_weights))
        propose_flip(np.where(free_mask, np.where(gradient > 0, 1, -1), node), site)
        bound = 2 * node[site] * visible_bias[site] + _compute_flip_gains(
            fields + np.sign(site_weights) * field_radius, site_weights
        )
        return (
            bound if free_mask.any() else -np.inf,
            int(np.where(free_mask, abs_weights @ abs_weights[site], -1.0).argmax()),
            site,
        )

    def create_root_node(case_index: int) -> Array:
        node = np.zeros(n_visible, dtype=np.int8)
        node[case_index % n_visible] = 1 if case_index < n_visible else -1
        return node

    field_radius = np.sign(weights) * (abs_weights.sum(axis=0) - abs_weights)
    bounds = np.concatenate(
        [
            2 * visible_bias + _compute_flip_gains(hidden_bias + field_radius, weights),
            -2 * visible_bias + _compute_flip_gains(hidden_bias - field_radius, -weights),
        ]
    )
    bounds = np.minimum(
        bounds,
        np.concatenate([2 * visible_bias, -2 * visible_bias])
        + np.tile(_bound_gains_spectrally(hidden_bias, weights), 2),
    )
    maximizer.update_upper_bound(bounds.max(), "ranges of the hidden fields")
    ranked_cases = np.argsort(-bounds, kind="stable")
    relax_node(create_root_node(ranked_cases[0]), ranked_cases[0] % n_visible)

    def search_flips() -> SolverSteps:
        rng, rule, cardinalities = np.random.default_rng(0), rbm.create_search_rule(), np.full(n_visible, 2)
        sweep_seconds, cases, sweep_count = 2 * rbm.estimate_sweep_seconds(), ranked_cases[:64], 8
        # Successive halving: the cases with the largest drops get longer runs.
        while sweep_count * sweep_seconds < 0.5 and sweep_count < 10**4:
            negated_drops = []
            for case_index in (cases := cases[bounds[cases] > maximizer.threshold]):
                yield sweep_count * sweep_seconds + 1e-4
                site = case_index % n_visible
                states = (
                    weights @ weights[case_index % n_visible] * create_root_node(case_index).sum() > 0
                ).astype(np.int64)
                states[site] = case_index < n_visible
                scale = np.sqrt(np.mean(np.square(weights) @ np.square(weights[site])))
                schedule = np.append(scale * np.geomspace(0.5, 0.005, sweep_count), [0.0, 0.0])
                log_weight_drop, flip = anneal_flip(
                    rule, cardinalities, (states, site, int(case_index >= n_visible)), schedule, rng
                )
                propose_flip(2 * flip[0] - 1, site)
                negated_drops.append(-log_weight_drop)
            cases = cases[np.argsort(negated_drops, kind="stable")[: max(2, len(cases) // 4)]]
            sweep_count = 4 * sweep_count

    def branch_on_flips() -> SolverSteps:
        cases = ranked_cases[bounds[ranked_cases] > maximizer.threshold]
        if len(cases) * n_visible < 2**26:
            roots = [
                (bounds[case_index], create_root_node(case_index), int(case_index % n_visible))
                for case_index in cases
            ]
            yield from run_branch_and_bound(
                maximizer, relax_node, roots, 5e-5 + 1e-7 * n_hidden + 1.5e-9 * n_visible * n_hidden
            )

    maximizer.solvers = [search_flips(), branch_on_flips()]
    return maximizer


def _bound_gains_spectrally(b: Array, w: Array) -> Array:
    """Bound the gains by 2 |w| tanh|c| each, and the norm of c by the largest singular value."""
    n, m = w.shape
    row_l1_norms = np.abs(w).sum(axis=1)
    if not 0 < min(n, m) <= 2000:
        return 2 * row_l1_norms
    max_field_norm = np.sqrt(n * np.linalg.eigvalsh(w.T @ w if m < n else w @ w.T)[-1])
    return (
        2
        * row_l1_norms
        * np.tanh(
            (np.abs(w) @ np.abs(b) + np.linalg.norm(w, axis=1) * max_field_norm) / (row_l1_norms + 1e-300)
        )
    )


def _maximize_flip_by_enumeration(rbm: RBMParameters) -> MaximizationState:
    n_visible = len(rbm.visible_bias)
    table = np.empty(1 << n_visible)
    fill_table(*rbm, table)
    return find_max_flip_in_table(table.reshape((2,) * n_visible).T)
