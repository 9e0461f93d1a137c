"""The mean-field lower bound on log Z."""

from collections.abc import Iterator

import numpy as np

from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.progress import track_progress
from ...core.quantity import Quantity
from ...diagnostics.lrep import lrep
from ...families.marginals import Marginals
from ..bounds.mini_buckets import MiniBuckets
from ..distributions.mrf import MRF
from ..exact.elimination import plan_elimination
from .factor_graph import build_factor_graph
from .mean_field_sweeps import compute_elbo, run_coordinate_ascent
from .message_passing import MessagePasser

_TIME_BUDGET_NS = 5e9
_CONVERGENCE_TOLERANCE = 1e-6


def compute_mean_field_bound(mrf: MRF, iterations: int | None = None) -> Quantity:
    """Return the maximum lower bound over coordinate ascent runs from several initial marginals."""
    graph = build_factor_graph(mrf.free_factors)
    message_passer = MessagePasser(graph)
    sweep_budget = _TIME_BUDGET_NS / message_passer.sweep_cost_ns
    max_sweeps = (
        int(np.clip(sweep_budget, 30, 300))
        if iterations is None
        else validate_integer("iterations", iterations)
    )
    chunk_size, results = max(1, 10**9 // message_passer.sweep_cost_ns), []
    with track_progress("Mean field") as advance:
        for site_marginals in _generate_initial_marginals(
            mrf, message_passer, max_sweeps, int(np.clip(sweep_budget / 1000, 0, 8))
        ):
            for chunk_start in range(0, max_sweeps, chunk_size):
                if converged := run_coordinate_ascent(
                    graph, site_marginals, min(chunk_size, max_sweeps - chunk_start), _CONVERGENCE_TOLERANCE
                ):
                    break
                advance()
                parallel.check_cancelled()
            results.append((compute_elbo(graph, site_marginals), converged, site_marginals))
    lower_bound, converged, site_marginals = max(results, key=lambda result: result[0])
    is_exact, method = len(graph.scopes) == 0, "mean-field lower bound"
    marginals = Marginals(
        mrf.with_observed_marginals(site_marginals),
        mrf.cardinalities,
        "mean field",
        exact=is_exact,
        converged=converged,
    )
    details = {"marginals": marginals, "converged": converged}
    return Quantity(lower_bound, lower_bound, lower_bound if is_exact else np.inf, method, None, details)


def _generate_initial_marginals(
    mrf: MRF, message_passer: MessagePasser, max_sweeps: int, n_random_starts: int
) -> Iterator[Array]:
    graph, rng = message_passer.graph, np.random.default_rng(0)
    state_starts, cardinalities = graph.state_starts[:-1], np.diff(graph.state_starts)

    def normalise_weights(weights: Array) -> Array:
        return weights / np.repeat(np.add.reduceat(weights, state_starts), cardinalities)

    message_passer.run_sweeps(min(max_sweeps, 50), 1e-4, 0.3)
    yield normalise_weights(
        message_passer.compute_summary().site_marginals + 1e-3 * rng.random(len(graph.unary))
    )
    # A bias towards the same state at every site finds the ordered phase of an attractive model.
    for state in (0 * cardinalities, cardinalities - 1)[: n_random_starts + 1]:
        yield normalise_weights(0.1 + np.bincount(state_starts + state, minlength=len(graph.unary)))
    for _ in range(n_random_starts):
        yield normalise_weights(rng.exponential(size=len(graph.unary)))
    # Ascent from a feasible outcome avoids zero potentials, and strong couplings put the optimum near a mode.
    has_zeros = mrf.free_factors.tables.min(initial=0) == -np.inf
    if has_zeros or n_random_starts == 8 or not graph.is_pairwise:
        mode = _find_mode(MRF.from_factors(mrf.free_factors), has_zeros, graph.is_pairwise)
        yield np.bincount(state_starts + mode, minlength=len(graph.unary)).astype(np.float64)


def _find_mode(mrf: MRF, has_zeros: bool, is_pairwise: bool) -> Array:
    if elimination := plan_elimination(mrf, 2.0 ** (26 if has_zeros else 20)):
        return elimination.find_maximum()[1]
    if has_zeros or is_pairwise:
        return MiniBuckets.from_factors(mrf.factors, None if has_zeros else 2).decode_states(1.0)[1]
    return mrf.encode(lrep(mrf).mode)  # high-order factors can have a narrow mode, which needs a search
