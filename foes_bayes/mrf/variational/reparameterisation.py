"""Tree-based reparameterisation: rewrite a distribution until its tables are pseudomarginals."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...core.segments import compute_offsets, concatenate_ranges
from ...families.base import Family
from ...families.marginals import Marginals
from ..distributions.factors import Factors, build_contiguous_factors
from ..distributions.mrf import MRF
from ..exact.elimination import BucketTree, build_junction_tree
from .factor_graph import FactorGraph, build_factor_graph, require_mrf
from .spanning_forests import generate_covering_forests, get_forest_factors, is_forest


class Reparameterisation:
    """A factorisation of a distribution: ``exp(constant)`` times site tables times ratios on factors.

    Attributes
    ----------
    constant
        At a fixed point, the Bethe approximation of log Z.
    marginals
        The site tables. At a fixed point they are belief propagation's pseudomarginals.
    step, change, converged
        The number of updates made, the largest change of a log table in the last one, and whether no tree
        changes them any more.
    """

    def __init__(self, mrf: MRF, graph: FactorGraph, step: int, change: float, converged: bool) -> None:
        self._mrf, self._graph = mrf, graph
        self.constant, self.step, self.change, self.converged = graph.constant, step, change, converged
        site_marginals = mrf.with_observed_marginals(np.exp(graph.unary))
        is_exact, method = is_forest(graph), "tree-based reparameterisation"
        self.marginals = Marginals(
            site_marginals, mrf.cardinalities, method, exact=is_exact, converged=converged
        )

    @cached_property
    def distribution(self) -> MRF:
        """These tables as an MRF. It gives every outcome the log weight that the original does."""
        return self._build_mrf(self.constant)

    def _build_mrf(self, constant: float) -> MRF:
        mrf, graph = self._mrf, self._graph
        excluded_state_mask = mrf.with_observed_marginals(np.ones(len(graph.unary))) == 0
        unary = np.zeros(len(excluded_state_mask))
        unary[~excluded_state_mask] = graph.unary
        full_graph = graph._replace(state_starts=compute_offsets(mrf.cardinalities), unary=unary)
        factors = full_graph.select_factors(np.arange(len(graph.table_starts)))
        if constant:
            zero_arity = np.zeros(1, dtype=np.int64)
            factors = factors.concatenate_factors(
                build_contiguous_factors(mrf.cardinalities, zero_arity, zero_arity[:0], np.array([constant]))
            )
        return MRF.from_factors(factors, mrf.evidence)

    def __repr__(self) -> str:
        status = "a fixed point" if self.converged else f"last change {self.change:.2g}"
        return f"Reparameterisation(step {self.step}, constant {self.constant:.6g}, {status})"


def reparameterise(
    distribution: Family, *, steps: int = 1000, tolerance: float = 1e-10
) -> Iterator[Reparameterisation]:
    """Yield the iterates of tree-based reparameterisation, each of which is the same distribution.

    An update takes a spanning tree, computes its exact marginals, and rewrites its tables in terms of them.
    The trees are cycled until no table changes. Convergence is not guaranteed: check the last iterate's ``converged``.

    Parameters
    ----------
    distribution
        An `MRF` or an `Ising` distribution.
    steps
        The maximum number of updates.
    tolerance
        The maximum change in a log table at convergence.
    """
    return _generate_iterates(
        require_mrf(distribution, "Reparameterisation"), validate_integer("steps", steps), tolerance
    )


def tree_factorisation(distribution: Family) -> MRF:
    """Write a tree-structured distribution in terms of its marginals, so that Z = 1.

    The first factors are the sites' marginals. Each later one is a factor's marginal divided by its sites'.
    """
    mrf = require_mrf(distribution, "The factorisation into marginals")
    if not is_forest(build_factor_graph(mrf.free_factors)):
        raise InputError(
            f"{distribution!r} has a cycle, so it is no product of its marginals. See reparameterise."
        )
    return next(_generate_iterates(mrf, 1, 0.0))._build_mrf(0.0)


def build_forest_junction_tree(graph: FactorGraph, forest_factors: Array) -> BucketTree:
    """Build the junction tree of the site tables and ``forest_factors``, which must form a forest."""
    tree = build_junction_tree(graph.select_factors(forest_factors))
    assert tree is not None  # a forest's cliques are its factors
    return tree


def _generate_iterates(mrf: MRF, steps: int, tolerance: float) -> Iterator[Reparameterisation]:
    graph = build_factor_graph(mrf.free_factors)
    interaction_factors = graph.factors.copy_shared_tables()
    graph = graph._replace(table_starts=interaction_factors.table_starts, tables=interaction_factors.tables)
    table_sizes = interaction_factors.table_sizes
    unchanged_steps = 0
    forests = [get_forest_factors(graph, parent_mask) for parent_mask in generate_covering_forests(graph)]
    trees = [
        (
            build_forest_junction_tree(graph, forest_factors),
            concatenate_ranges(interaction_factors.table_starts[forest_factors], table_sizes[forest_factors]),
        )
        for forest_factors in forests
    ]
    for step, (tree, entry_indices) in zip(range(1, steps + 1), itertools.cycle(trees), strict=False):
        old_tables = np.concatenate([graph.unary, graph.tables[entry_indices]])
        derivatives = tree.compute_derivatives(old_tables)
        new_tables = _compute_log_ratios(tree.factors, derivatives.table_gradient)
        tables = graph.tables.copy()
        tables[entry_indices] = new_tables[len(graph.unary) :]
        graph = graph._replace(
            unary=new_tables[: len(graph.unary)], tables=tables, constant=graph.constant + derivatives.value
        )
        change = float(
            np.abs(new_tables[new_tables != old_tables] - old_tables[new_tables != old_tables]).max(initial=0)
        )
        unchanged_steps = unchanged_steps + 1 if change <= tolerance else 0
        converged = unchanged_steps >= len(trees) or len(trees) == 1
        yield Reparameterisation(mrf, graph, step, change, converged)
        if converged:
            return


def _compute_log_ratios(factors: Factors, marginals: Array) -> Array:
    """Take logs of the marginals of site tables and then factors, and divide each factor's by its sites'."""
    with np.errstate(divide="ignore"):
        log_marginals = np.log(marginals)
    table_sizes, slots = factors.table_sizes, slice(factors.n_sites, None)
    owners, slot_sites = factors.factor_indices[slots], factors.scopes[slots]
    entry_counts = table_sizes[owners]
    entry_offsets = concatenate_ranges(np.zeros_like(entry_counts), entry_counts)
    states = (
        entry_offsets
        // np.repeat(factors.strides[slots], entry_counts)
        % np.repeat(factors.cardinalities[slot_sites], entry_counts)
    )
    site_log_marginals = log_marginals[np.repeat(factors.table_starts[slot_sites], entry_counts) + states]
    entry_indices = np.repeat(factors.table_starts[owners], entry_counts) + entry_offsets
    return log_marginals - np.bincount(
        entry_indices, np.where(site_log_marginals > -np.inf, site_log_marginals, 0.0), len(log_marginals)
    )
