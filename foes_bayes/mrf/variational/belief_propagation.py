"""Loopy belief propagation and the Bethe approximation."""

from functools import cached_property

import numpy as np

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError, warn_user
from ...core.progress import enable_progress
from ...core.quantity import Quantity
from ...core.segments import compute_offsets, concatenate_ranges
from ...families.base import Family
from ...families.marginals import Marginals
from ..distributions.mrf import MRF
from .factor_graph import build_factor_graph, require_mrf
from .message_passing import MessagePasser
from .spanning_forests import is_forest


class Beliefs:
    """The result of belief propagation.

    Attributes
    ----------
    log_z
        The Bethe approximation, a `Quantity`: exact on a tree, and otherwise an estimate, not a bound.
    entropy
        The Bethe entropy: the sites' entropies less each factor's mutual information.
    marginals
        The pseudomarginals of the sites.
    converged, iterations, residual
        Whether the messages converged, the sweep count, and the maximum relative change in the last sweep.
    """

    def __init__(self, mrf: MRF, message_passer: MessagePasser, converged: bool) -> None:
        self.message_passer, self.summary = message_passer, message_passer.compute_summary()
        self.converged = converged
        self.iterations = message_passer.sweep_count
        self.residual = message_passer.residual
        self.entropy = self.summary.entropy
        is_exact = converged and message_passer.residual < 1e-12 and is_forest(message_passer.graph)
        method = "belief propagation on a tree" if is_exact else "Bethe approximation by belief propagation"
        if not converged:
            method += f", NOT converged after {self.iterations} sweeps"
        site_marginals = mrf.with_observed_marginals(self.summary.site_marginals)
        self.marginals = Marginals(
            site_marginals, mrf.cardinalities, method, exact=is_exact, converged=converged
        )
        bethe_log_z = self.summary.objective
        details = {
            name: getattr(self, name)
            for name in ("converged", "iterations", "residual", "entropy", "marginals")
        }
        self.log_z = Quantity(
            bethe_log_z,
            *((bethe_log_z, bethe_log_z) if is_exact else (-np.inf, np.inf)),
            method,
            None,
            details,
        )

    @cached_property
    def factor_marginals(self) -> dict[tuple[int, ...], Array]:
        """The pseudomarginal of each factor on two or more unobserved sites, by scope."""
        factors = self.message_passer.graph.factors
        factors = factors._replace(
            table_starts=compute_offsets(factors.table_sizes)[:-1],
            tables=self.message_passer.compute_factor_marginals(),
        )
        return {tuple(factors.get_scope(k).tolist()): factors.get_table(k) for k in range(factors.n_factors)}

    def __repr__(self) -> str:
        return f"Beliefs after {self.iterations} sweeps: log Z = {self.log_z!r}"


def belief_propagation(
    distribution: Family,
    *,
    iterations: int = 1000,
    tolerance: float = 1e-10,
    damping: float | None = None,
    progressbar: bool = False,
) -> Beliefs:
    """Pass sum-product messages to a fixed point, which is a stationary point of the Bethe problem.

    Parameters
    ----------
    distribution
        An `MRF` or an `Ising` distribution.
    iterations
        The maximum number of sweeps. A sweep updates every message once.
    tolerance
        Stop when no message changes by more than this, relative to its value.
    damping
        The weight of the old message in an update. By default 0, then 0.5 after 100 sweeps.
    progressbar
        Whether a long run shows its progress.

    Returns
    -------
    Beliefs
        If the messages did not converge, ``converged`` is False and a `Notice` is issued.
    """
    with enable_progress(progressbar):
        return _warn_if_unconverged(
            propagate_beliefs(require_mrf(distribution, "Belief propagation"), iterations, tolerance, damping)
        )


def _warn_if_unconverged(beliefs: Beliefs) -> Beliefs:
    if not beliefs.converged:
        warn_user(
            f"Belief propagation did not converge: after {beliefs.iterations} sweeps a message still changed by "
            f"{beliefs.residual:.2g}. Raise damping or iterations, or use a bound (trw, hypertree)."
        )
    return beliefs


def compute_bethe_log_z(
    mrf: MRF, iterations: int = 1000, tolerance: float = 1e-10, damping: float | None = None
) -> Quantity:
    """Return the Bethe log Z, with a notice if belief propagation did not converge."""
    return _warn_if_unconverged(propagate_beliefs(mrf, iterations, tolerance, damping)).log_z


def propagate_beliefs(
    mrf: MRF,
    iterations: int = 1000,
    tolerance: float = 1e-10,
    damping: float | None = None,
    initial_marginals: Marginals | None = None,
) -> Beliefs:
    """Run belief propagation without warnings, from uniform messages or from ``initial_marginals``."""
    if damping is not None and not (isinstance(damping, int | float) and 0 <= damping < 1):
        raise InputError(f"damping must be at least 0 and below 1, not {damping!r}.")
    if not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise InputError(f"tolerance must be at least 0, not {tolerance!r}.")
    message_passer = MessagePasser(build_factor_graph(mrf.free_factors))
    if initial_marginals is not None:
        graph = message_passer.graph
        state_counts, degrees = np.diff(graph.message_starts), np.diff(graph.site_starts)[graph.scopes]
        initial_probabilities = initial_marginals.flat[
            concatenate_ranges(compute_offsets(mrf.cardinalities)[graph.scopes], state_counts)
        ]
        message_passer.messages[:] = np.log(initial_probabilities + 0.01) / np.repeat(degrees, state_counts)
    return Beliefs(
        mrf,
        message_passer,
        message_passer.run_sweeps(validate_integer("iterations", iterations), tolerance, damping),
    )
