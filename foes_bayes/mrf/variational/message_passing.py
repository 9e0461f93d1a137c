"""Run message passing with the fastest numerically safe kernel."""

from typing import NamedTuple

import numpy as np

from ...core import parallel
from ...core.arrays import Array
from ...core.errors import InputError
from ...core.progress import track_progress
from ..exact.elimination import ZERO_WEIGHT_MESSAGE
from ..exact.ordering import build_site_graph, compute_bandwidth_order
from .factor_graph import FactorGraph
from .log_messages import run_log_sweeps, summarise_messages
from .pair_messages import is_linear_domain_safe, run_binary_sweeps, run_pairwise_sweeps

_UNDAMPED_SWEEPS = 100


class MessageSummary(NamedTuple):
    """The objective at some messages, its entropy, the sites' pseudomarginals and each factor's information."""

    objective: float
    entropy: float
    site_marginals: Array
    mutual_information: Array


class MessagePasser:
    """The messages on a factor graph, and the factor weights `rho`."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.rho = graph, np.ones(len(graph.table_starts))
        self.messages = np.zeros(graph.message_starts[-1])
        self.sweep_count, self.residual = 0, np.inf
        n_sites = len(graph.state_starts) - 1
        #: Whether the factors are few enough to form a forest, on which two sweeps from the leaves suffice.
        self.is_sparse = len(graph.scopes) - len(graph.table_starts) < n_sites
        self.site_order = (
            compute_bandwidth_order(build_site_graph(graph.factors)) if self.is_sparse else np.arange(n_sites)
        )
        #: The approximate duration of one log-domain sweep.
        self.sweep_cost_ns = 30 * int(graph.factors.table_sizes @ graph.factors.arities) + 10 * n_sites

    def run_sweeps(self, max_sweeps: int, tolerance: float, damping: float | None) -> bool:
        """Sweep until no message's relative change exceeds ``tolerance``, and return whether that happened.

        If ``damping`` is None, it is 0 for the first `_UNDAMPED_SWEEPS` sweeps and 0.5 afterwards.
        """
        if damping is None:
            undamped_sweeps = min(max_sweeps, _UNDAMPED_SWEEPS)
            return self.run_sweeps(undamped_sweeps, tolerance, 0.0) or self.run_sweeps(
                max_sweeps - undamped_sweeps, tolerance, 0.5
            )
        graph, sweep_kernel, sweep_cost_ns = self.graph, run_log_sweeps, self.sweep_cost_ns
        if (
            graph.is_pairwise
            and is_linear_domain_safe(graph, self.rho)
            and self.messages.min(initial=0) > -250
        ):
            sweep_kernel = run_binary_sweeps if graph.is_binary_pairwise else run_pairwise_sweeps
            sweep_cost_ns = sweep_cost_ns // 20
        chunk_size = 2 * max(1, 300_000_000 // (sweep_cost_ns + 1))
        with track_progress("Passing messages", max_sweeps) as advance:
            for chunk_start in range(0, max_sweeps, chunk_size):
                chunk_sweeps = min(chunk_size, max_sweeps - chunk_start)
                completed_sweeps, self.residual = sweep_kernel(
                    graph,
                    self.rho,
                    self.site_order,
                    self.messages,
                    chunk_sweeps,
                    float(tolerance),
                    float(damping),
                )
                self.sweep_count += completed_sweeps
                if self.residual < tolerance:
                    return True
                advance(completed_sweeps)
                parallel.check_cancelled()
        return False

    def compute_summary(self) -> MessageSummary:
        """Evaluate the objective and the pseudomarginals at the current messages."""
        summary = MessageSummary(*summarise_messages(self.graph, self.rho, self.messages, np.empty(0)))
        if not summary.objective > -np.inf:
            raise InputError(ZERO_WEIGHT_MESSAGE)
        return summary

    def compute_factor_marginals(self) -> Array:
        """Return the factors' concatenated pseudomarginals."""
        tables = np.empty(self.graph.factors.table_sizes.sum())
        summarise_messages(self.graph, self.rho, self.messages, tables)
        return tables
