"""The likelihood of rows under a Potts or Ising model on a graph: exact, by a surrogate, or simulated."""

import math
import zlib
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from ..core.arrays import Array
from ..core.errors import LimitError, create_unknown_name_error
from .distributions.factors import Factors, build_contiguous_factors
from .distributions.mrf import MRF
from .exact.elimination import build_junction_tree, plan_elimination
from .exact.potts_dense import compute_dense_terms, sample_dense_rows
from .exact.potts_elimination import build_potts_tables, compute_elimination_terms, sample_elimination_rows
from .exact.potts_rows import compute_observed_terms, pack_structure
from .mcmc.smc import PottsPopulation
from .variational.factor_graph import build_factor_graph
from .variational.message_passing import MessagePasser
from .variational.surrogate import (
    CONVERGENCE_TOLERANCE,
    MAX_SWEEPS_BY_STAGE,
    compute_surrogate_terms,
    get_surrogate_arrays,
)
from .variational.tree_reweighted import build_uniform_forest_mixture, compute_appearance_probabilities

METHODS = ("auto", "exact", "simulation", "trw", "bethe")
# Each pair holds the limit for method="auto" and the limit for method="exact".
_MAX_DENSE_SPINS = 24, 28
_MAX_TABLE_ENTRIES = 2.0**20, 2.0**25
_MAX_ENUMERATED_OUTCOMES = 4096


class PottsLikelihood:
    """The `PairwiseLikelihood` of a Potts model: a graph, a number of states and a method for log Z.

    ``eta`` is the (sites, states) log tables, flattened, and then each edge's coupling. Rows hold int8
    states, with -1 for a missing cell.

    Attributes
    ----------
    method
        "exact", "simulation", "trw" or "bethe": the method of a fit. Scores and draws are exact if the
        graph allows, and otherwise simulated.
    terms, structure
        The kernel of the exact or surrogate likelihood, if there is one, and its structure.
    cost_ns
        The approximate nanoseconds per likelihood evaluation at one value of ``eta``.
    """

    def __init__(self, n_sites: int, n_states: int, edges: Array, method: str = "auto") -> None:
        if method not in METHODS:
            raise create_unknown_name_error("method", method, METHODS)
        self.shape, self.edges, self.graph = (n_sites, n_states), edges, pack_structure(n_sites, edges)
        self._population_size = int(np.clip(2**22 // (4 * n_sites * n_states + len(edges)), 64, 2048))
        self.cost_ns = (
            (40 + 12 * math.sqrt(n_sites)) * self._population_size * (3 * n_sites * n_states + len(edges) / 4)
        )
        self._exact_kernels: Any = None
        self.description = self._select_exact_kernels(method == "exact")
        if method == "exact" and self._exact_kernels is None:
            raise LimitError(
                f"method='exact' needs at most {_MAX_DENSE_SPINS[1]} two-valued sites or a graph of low "
                f"treewidth, but the graph has {n_sites:,} sites and {len(edges):,} edges. Use "
                "method='simulation'."
            )
        self.method = method if method != "auto" else "simulation" if self._exact_kernels is None else "exact"
        self.terms: Any = self._exact_kernels[0] if self._exact_kernels else None
        self.structure: Array = self._exact_kernels[1] if self._exact_kernels else self.graph
        if self.method == "simulation":
            self.description = "simulated likelihood"
        elif self.method != "exact":
            graph = build_factor_graph(self._build_factors())
            self._edge_appearances = rho = (
                compute_appearance_probabilities(graph, build_uniform_forest_mixture(graph, 64))
                if method == "trw"
                else np.ones(len(edges))
            )
            self.terms = compute_surrogate_terms
            self.structure = pack_structure(n_sites, edges, get_surrogate_arrays(graph, rho))
            surrogate_name = "Bethe" if method == "bethe" else "tree-reweighted"
            self.description = f"APPROXIMATE likelihood, with the {surrogate_name} log Z"

    def _select_exact_kernels(self, is_required: bool) -> str:
        (n_sites, n_states), max_entries, description = self.shape, _MAX_TABLE_ENTRIES[is_required], ""
        if n_states == 2 and 3 <= n_sites <= _MAX_DENSE_SPINS[is_required]:
            self._exact_kernels = (compute_dense_terms, self.graph, sample_dense_rows)
            self.cost_ns = 1e4 + 0.2 * 2**n_sites
            description, max_entries = "exact likelihood, by enumeration", self.cost_ns / 5 - 200 * n_sites
        if (
            max_entries > 0
            and len(self.edges) * n_states * n_states < max_entries * n_sites
            and (tree := build_junction_tree(self._build_factors(), max_entries))
        ):
            self._exact_kernels = (
                compute_elimination_terms,
                pack_structure(n_sites, self.edges, tree.plan),
                sample_elimination_rows,
            )
            description = f"exact likelihood, by elimination at width {tree.width}"
            self.cost_ns = 5 * tree.entry_count + 1000 * n_sites
        return description

    def _build_factors(self) -> Factors:
        n_sites, n_states = self.shape
        scopes = np.concatenate([np.arange(n_sites), self.edges.ravel()])
        return build_contiguous_factors(
            np.full(n_sites, n_states), np.repeat([1, 2], [n_sites, len(self.edges)]), scopes
        )

    @property
    def n_sites(self) -> int:
        """The number of cells in a row."""
        return self.shape[0]

    @property
    def is_exact(self) -> bool:
        """Whether `compute_log_probabilities` and `impute_rows` are exact."""
        return self._exact_kernels is not None

    def split_eta(self, eta: Any) -> tuple[Any, Any]:
        """Return the site tables and the couplings."""
        return eta[: math.prod(self.shape)].reshape(self.shape), eta[math.prod(self.shape) :]

    def compute_statistics(self, rows: Array, counts: Array) -> Array:
        """Return the weighted total of the statistics that ``eta`` multiplies, over complete rows."""
        unary, couplings = np.zeros(self.shape), np.zeros(len(self.edges))
        _, site_totals, edge_totals, _ = compute_observed_terms(
            unary, couplings, self.graph, rows.T.copy(), counts, 1
        )
        return np.concatenate([site_totals.ravel(), edge_totals])

    def compute_features(self, rows: Array) -> Array:
        """Return the statistics of each complete row."""
        site_indicators = (rows[..., None] == np.arange(self.shape[1])).reshape(len(rows), -1)
        return np.hstack([site_indicators, rows[:, self.edges[:, 0]] == rows[:, self.edges[:, 1]]])

    def create_population(self, chain_count: int, rng: np.random.Generator) -> PottsPopulation:
        """Start chains at the uniform distribution."""
        return PottsPopulation(self.graph, self.shape, len(self.edges), chain_count, rng)

    def has_converged_messages(self, eta: Array) -> bool:
        """Return whether the surrogate's messages converge at ``eta``."""
        message_passing = MessagePasser(
            build_factor_graph(
                self._build_factors()._replace(tables=build_potts_tables(*self.split_eta(eta)))
            )
        )
        message_passing.rho = self._edge_appearances
        return message_passing.run_sweeps(sum(MAX_SWEEPS_BY_STAGE), CONVERGENCE_TOLERANCE, None)

    def estimate_max_draws(self, rows: Array) -> int:
        """Return the number of values of ``eta`` at which ``rows`` can be evaluated in about 10 seconds."""
        missing_counts = (rows < 0).sum(axis=1)
        pass_count = 1 + ((missing_counts > 6) & (missing_counts < self.shape[0])).sum() * (
            0.05 if self.shape[0] <= 28 else 1
        )
        return max(
            16,
            int(1e10 / (self.cost_ns * pass_count + len(rows) * (len(self.edges) / 4 + 20 * self.shape[0]))),
        )

    def compute_log_probabilities(self, eta: Array, rows: Array) -> Array:
        """Return the log probability of each row's observed cells: exact, or with log Z estimated by annealing."""
        (unary, couplings), unit_counts = self.split_eta(eta), np.ones(len(rows))
        if self._exact_kernels is not None:
            return self._exact_kernels[0](unary, couplings, self._exact_kernels[1], rows, unit_counts)[0][1:]
        rng = np.random.default_rng(zlib.crc32(eta.tobytes()))  # repeatable, yet independent between draws
        log_values, _, _, needs_normaliser = compute_observed_terms(
            unary, couplings, self.graph, rows.T.copy(), unit_counts, _MAX_ENUMERATED_OUTCOMES
        )
        log_z = self._anneal_population(eta, rng).log_z
        for row_index in np.flatnonzero(needs_normaliser):
            log_values[row_index] = (
                log_z
                if rows[row_index].max() < 0
                else self._compute_row_log_weight(eta, rows[row_index], rng)
            )
        return log_values - log_z

    def impute_rows(self, eta: Array, rows: Array, rng: np.random.Generator) -> Array:
        """Sample each row's missing cells conditional on its observed cells."""
        imputed_rows, missing_counts = rows.copy(), (rows < 0).sum(axis=1)
        is_all_missing = missing_counts == self.shape[0]
        is_partly_missing = (missing_counts > 0) & (missing_counts < self.shape[0])
        for row_mask in (is_all_missing, is_partly_missing):
            if not (row_count := int(row_mask.sum())):
                continue
            if self._exact_kernels is not None:
                input_rows, counts = (
                    (rows[row_mask][:1], [row_count])
                    if row_mask is is_all_missing
                    else (rows[row_mask], [1] * row_count)
                )
                imputed_rows[row_mask] = self._exact_kernels[2](
                    rng, *self.split_eta(eta), self._exact_kernels[1], input_rows, np.array(counts)
                )
                continue
            chains = self.create_population(
                max(2 * row_count, self._population_size) if row_mask is is_all_missing else row_count, rng
            )
            if row_mask is is_partly_missing:
                chains.clamp_rows(rows[row_mask])
            chains.anneal(eta, reweight=row_mask is is_all_missing)
            if row_mask is is_all_missing:
                chains.resample()
            chains.anneal(eta, 30, reweight=False)
            imputed_rows[row_mask] = chains.rows[
                rng.permutation(chains.weights.size)[:row_count]
                if row_mask is is_all_missing
                else slice(row_count)
            ]
        return imputed_rows

    def compute_pseudolikelihood(self, eta: Array, rows: Array, counts: Array) -> tuple[float, Array]:
        """Return the sum of each observed cell's log probability given the others, and its gradient."""
        (n_sites, n_states), (unary, couplings) = self.shape, self.split_eta(eta)
        indicators = (rows.T[:, None, :] == np.arange(n_states)[:, None]).astype(float)
        flat_indicators, adjacency = indicators.reshape(n_sites, -1), self._adjacency
        adjacency = sparse.csr_array(
            (couplings[adjacency.data - 1], adjacency.indices, adjacency.indptr), (n_sites, n_sites)
        )
        use_dense = n_sites * n_sites < 40 * len(couplings)
        log_values = special.log_softmax(
            unary[..., None]
            + ((adjacency.toarray() if use_dense else adjacency) @ flat_indicators).reshape(
                n_sites, n_states, -1
            ),
            axis=1,
        )
        residuals = (indicators - np.exp(log_values) * (rows.T >= 0)[:, None]) * counts
        (i, j), flat_residuals = self.edges.T, residuals.reshape(n_sites, -1)
        if use_dense:
            coupling_gradient = ((products := flat_residuals @ flat_indicators.T) + products.T)[i, j]
        else:
            coupling_gradient = np.vecdot(flat_residuals[i], flat_indicators[j]) + np.vecdot(
                flat_residuals[j], flat_indicators[i]
            )
        return float((indicators * log_values * counts).sum()), np.concatenate(
            [residuals.sum(axis=2).ravel(), coupling_gradient]
        )

    @cached_property
    def _adjacency(self) -> sparse.csr_array:
        """The 1-based index of each edge, in both directions."""
        upper_triangle = sparse.coo_array(
            (np.arange(len(self.edges)) + 1, self.edges.T), (self.shape[0],) * 2
        )
        return sparse.csr_array(upper_triangle + upper_triangle.T)

    def _anneal_population(
        self, eta: Array, rng: np.random.Generator, row: Array | None = None
    ) -> PottsPopulation:
        chains = self.create_population(self._population_size, rng)
        if row is not None:
            chains.clamp_rows(row[None])
            chains.log_z = (row < 0).sum() * math.log(self.shape[1])
        chains.anneal(eta)
        return chains

    def _compute_row_log_weight(self, eta: Array, row: Array, rng: np.random.Generator) -> float:
        unary, couplings = self.split_eta(eta)
        evidence = {int(site): int(row[site]) for site in np.flatnonzero(row >= 0)}
        elimination = plan_elimination(
            MRF.potts(self.edges, self.shape[1], couplings, unary).given(evidence), self.cost_ns / 5
        )
        return (
            self._anneal_population(eta, rng, row).log_z
            if elimination is None
            else elimination.compute_log_z()
        )
