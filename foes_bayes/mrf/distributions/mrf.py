"""The Markov random field."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, validate_finite_array, validate_integer
from ...core.errors import InputError, LimitError, format_items
from ...core.files import FilePath, write_atomically
from ...core.segments import compute_offsets, concatenate_ranges
from ...families.base import Family, SiteRule
from .. import uai
from .edges import grid_edges, parse_edges
from .factors import Factors, build_contiguous_factors, build_unary_factors
from .site_rule import build_factor_rule

if TYPE_CHECKING:
    from ...boltzmann.distributions.rbm import RBM
    from .ising import Ising


class MRF(Family):
    """Sites with states 0, 1, ..., whose weight is a product of tables over groups of sites.

    Parameters
    ----------
    cardinalities
        The number of states of each site.
    factors
        Pairs of a scope (site numbers) and a table with one axis per site of the scope. Zeros are allowed.
    log
        Whether the tables hold logs of potentials, with ``-inf`` for a zero.
    evidence
        Observed states, by site. Those sites remain, Z sums over the outcomes that agree with them, and
        marginals are conditional on them.

    Examples
    --------
    >>> MRF([2, 3], [([0], [1, 2]), ([0, 1], [[1, 2, 3], [4, 5, 6]])])
    MRF(2 sites, 2 factors)
    """

    def __init__(
        self,
        cardinalities: ArrayLike,
        factors: Iterable[tuple[Sequence[int], ArrayLike]],
        *,
        log: bool = False,
        evidence: Mapping[int, int] | None = None,
    ) -> None:
        site_cardinalities = _parse_integer_vector("cardinalities", cardinalities)
        uai.validate_cardinalities(site_cardinalities)
        try:
            pairs = [(scope, table) for scope, table in factors]
        except TypeError, ValueError:
            raise InputError("factors must be a list of (scope, table) pairs.") from None
        scopes = [
            _parse_integer_vector(f"The scope of factor {k}", scope) for k, (scope, _) in enumerate(pairs)
        ]
        arities = np.array([len(scope) for scope in scopes], dtype=np.int64)
        flat_scopes = np.concatenate([np.empty(0, np.int64), *scopes])
        uai.compute_table_sizes(site_cardinalities, compute_offsets(arities), flat_scopes)
        tables = [
            _parse_log_table(
                f"The table of factor {k}", table, tuple(site_cardinalities[scope].tolist()), log
            ).ravel()
            for k, (scope, (_, table)) in enumerate(zip(scopes, pairs, strict=True))
        ]
        self._initialize(
            build_contiguous_factors(site_cardinalities, arities, flat_scopes, np.concatenate([[], *tables])),
            evidence,
        )

    def _initialize(self, factors: Factors, evidence: Mapping[int, int] | None) -> None:
        self._factors = factors
        self.evidence: dict[int, int] = {}
        if evidence is not None and not isinstance(evidence, Mapping):
            raise InputError(
                f"evidence must be a dict from sites to their states, not {type(evidence).__name__}."
            )
        for site, state in (evidence or {}).items():
            if validate_integer("An observed site", site, 0) >= self.n_sites:
                raise InputError(
                    f"The evidence names site {site}, but sites run from 0 to {self.n_sites - 1}."
                )
            if validate_integer("An observed state", state, 0) >= (cardinality := self.cardinalities[site]):
                raise InputError(
                    f"The evidence gives site {site} state {state}, but it has 0 to {cardinality - 1}."
                )
            self.evidence[int(site)] = int(state)

    @classmethod
    def from_factors(cls, factors: Factors, evidence: Mapping[int, int] | None = None) -> Self:
        """Wrap flat arrays that are known to be valid, without copying them."""
        mrf = cls.__new__(cls)
        mrf._initialize(factors, evidence)
        return mrf

    @classmethod
    def from_uai(cls, path: FilePath, evidence: FilePath | Mapping[int, int] | None = None) -> Self:
        """Read a MARKOV or BAYES file, with evidence from a file or a mapping. No table is renormalised."""
        cardinalities, scope_starts, scopes, potentials = uai.read_uai(path)
        if evidence is not None and not isinstance(evidence, Mapping):
            evidence = uai.read_evidence(evidence)
        with np.errstate(divide="ignore"):
            tables = np.log(potentials)
        return cls.from_factors(
            build_contiguous_factors(cardinalities, np.diff(scope_starts), scopes, tables), evidence
        )

    def to_uai(self, path: FilePath, evidence: FilePath | None = None, *, overwrite: bool = False) -> None:
        """Write a MARKOV file. Evidence goes to the second path: by default the first, plus ``.evid``."""
        factors = self._factors
        if (is_out_of_range := np.isfinite(factors.tables) & (np.abs(factors.tables) > 708)).any():
            raise InputError(
                f"Factor {self._find_factor_index(is_out_of_range.argmax())} has a log potential of "
                f"{factors.tables[is_out_of_range][0]:g}, whose exponential a UAI file cannot hold."
            )
        factor_indices = range(factors.n_factors)
        scopes = [factors.get_scope(k) for k in factor_indices]
        tables = (np.exp(factors.get_table(k)) for k in factor_indices)
        with write_atomically(path, overwrite) as model_file:
            uai.write_uai(model_file, self.cardinalities, scopes, tables)
            if self.evidence or evidence is not None:
                with write_atomically(evidence or f"{path}.evid", overwrite) as evidence_file:
                    uai.write_evidence(evidence_file, self.evidence)

    @classmethod
    def pairwise(cls, site_tables: ArrayLike, graph: Any, edge_tables: ArrayLike) -> Self:
        """Build a pairwise model from arrays of log potentials.

        Parameters
        ----------
        site_tables
            Shape (sites, states).
        graph
            A list of pairs of site numbers, an adjacency matrix, or a networkx graph, whose nodes are
            sites by number if they are 0, 1, ..., and otherwise in its own order.
        edge_tables
            Shape (edges, states, states), or (states, states) for one table that all edges share.
        """
        unary = _parse_log_table("site_tables", site_tables, None, log=True)
        if unary.ndim != 2:
            raise InputError(f"site_tables must have shape (sites, states), not {unary.shape}.")
        n, k = unary.shape
        uai.validate_cardinalities(site_cardinalities := np.full(n, k))
        edges, is_shared = parse_edges(graph, n), np.ndim(edge_tables) == 2
        pair_tables = _parse_log_table(
            "edge_tables", edge_tables, (k, k) if is_shared else (len(edges), k, k), log=True
        )
        edge_indices = np.arange(len(edges) + 1)
        table_starts = edge_indices[:-1] * (0 if is_shared else k * k)
        pair_factors = Factors(
            site_cardinalities,
            2 * edge_indices,
            edges.ravel(),
            table_starts,
            pair_tables.ravel()[: len(edges) * k * k],
        )
        return cls.from_factors(
            build_unary_factors(site_cardinalities, unary.ravel()).concatenate_factors(pair_factors)
        )

    @classmethod
    def potts(cls, graph: Any, n_states: int, coupling: ArrayLike, fields: ArrayLike | None = None) -> Self:
        """Build the model with log weight ``sum of fields[i, x[i]] + sum of coupling * (x[i] == x[j])``.

        Parameters
        ----------
        graph
            A list of pairs of site numbers, an adjacency matrix, or a networkx graph, whose nodes are
            sites by number if they are 0, 1, ..., and otherwise in its own order.
        n_states
            The number of states of every site.
        coupling
            One number, or one per edge in the graph's order.
        fields
            Shape (states,) or (sites, states). By default zero.
        """
        k, edges = validate_integer("n_states", n_states, 2), parse_edges(graph)
        if hasattr(graph, "nodes") or np.shape(graph) != edges.shape:
            n = len(graph) if hasattr(graph, "nodes") else np.shape(graph)[0]
        else:
            n = int(edges.max(initial=0)) + 1
        field_values = np.zeros(k) if fields is None else np.asarray(fields)
        if field_values.ndim == 2:
            n = len(field_values)
        if n * k + k * k * np.size(coupling) > uai.MAX_TABLE_ENTRIES:
            raise LimitError(
                f"The tables may have {uai.MAX_TABLE_ENTRIES:,} entries. Use fewer sites or states."
            )
        fields = validate_finite_array("fields", field_values, (n, k)[field_values.ndim != 2 :])
        coupling_values = validate_finite_array(
            "coupling", coupling, (len(edges),) if np.ndim(coupling) else ()
        )
        return cls.pairwise(
            np.broadcast_to(fields, (n, k)), edges, coupling_values[..., None, None] * np.eye(k)
        )

    @classmethod
    def grid(
        cls,
        shape: Sequence[int],
        n_states: int = 2,
        coupling: ArrayLike = 0.0,
        fields: ArrayLike | None = None,
        periodic: bool = False,
    ) -> Self:
        """Build a Potts model on a lattice, with sites numbered row by row.

        ``coupling`` is one number, or one per edge in the order of `grid_edges`. ``fields`` has shape
        (states,), (sites, states) or ``(*shape, states)``. With two states, an Ising coupling J is 2J here.
        """
        edges, k = grid_edges(shape, periodic), validate_integer("n_states", n_states, 2)
        values, n = np.asarray(np.zeros(k) if fields is None else fields), math.prod(shape)
        if values.shape not in ((k,), (n, k), (*shape, k)):
            raise InputError(f"fields must have shape ({k},), {n, k} or {(*shape, k)}, not {values.shape}.")
        return cls.potts(edges, k, coupling, np.broadcast_to(values.reshape(-1, k), (n, k)))

    @classmethod
    def from_ising(cls, ising: Ising) -> Self:
        """Convert an Ising distribution, with state 0 for -1. Log weights and Z are unchanged."""
        edges, couplings = ising.edges
        site_cardinalities = np.full(ising.n_sites, 2)
        arities = np.repeat([1, 2], [ising.n_sites, len(edges)])
        scopes = np.concatenate([np.arange(ising.n_sites), edges.ravel()])
        tables = [np.outer(ising.fields, [-1, 1]).ravel(), np.outer(couplings, [1, -1, -1, 1]).ravel()]
        return cls.from_factors(
            build_contiguous_factors(site_cardinalities, arities, scopes, np.concatenate(tables))
        )

    @classmethod
    def from_rbm(cls, rbm: RBM) -> Self:
        """Convert an RBM: its visible units, then its hidden ones. Z is unchanged."""
        return cls.from_ising(rbm.joint())

    def given(self, evidence: Mapping[int, int]) -> Self:
        """Return the model with more sites observed."""
        new_evidence = self.from_factors(self._factors, evidence).evidence
        if conflicting_sites := [
            site for site, state in new_evidence.items() if self.evidence.get(site, state) != state
        ]:
            raise InputError(f"Sites {format_items(conflicting_sites)} are already observed in other states.")
        return self.from_factors(self._factors, self.evidence | new_evidence)

    def unobserved(self) -> Self:
        """Return the distribution of the sites without evidence, renumbered in order. Z is unchanged."""
        states = self._get_observed_states()
        if not (is_free := states < 0).any():
            raise InputError("Every site is observed.")
        factors = self._factors.clamp_sites(states)[0]
        site_indices = np.cumsum(is_free) - 1
        return self.from_factors(
            factors._replace(cardinalities=self.cardinalities[is_free], scopes=site_indices[factors.scopes])
        )

    @property
    def n_sites(self) -> int:
        """The number of sites, observed or not."""
        return self._factors.n_sites

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return self._factors.n_factors

    @property
    def cardinalities(self) -> Array:
        """The number of states of each site."""
        return self._factors.cardinalities

    @cached_property
    def alphabet(self) -> Array:
        """The state indices, which are also the outcome values."""
        cardinality = int(self.cardinalities.max())
        return np.arange(cardinality, dtype=np.min_scalar_type(-cardinality))

    def factor(self, k: int) -> tuple[tuple[int, ...], Array]:
        """Return a factor's scope and its table of log potentials."""
        k = range(self.n_factors)[k]
        return tuple(self._factors.get_scope(k).tolist()), self._factors.get_table(k).copy()

    @cached_property
    def factors(self) -> Factors:
        """The factors in flat arrays, followed by an indicator for each observed site."""
        if not self.evidence:
            return self._factors
        sites, states = np.array(list(self.evidence.items())).T
        indicators = build_contiguous_factors(self.cardinalities, np.ones_like(sites), sites)
        indicators.tables[:] = -np.inf
        indicators.tables[indicators.table_starts + states] = 0.0
        return self._factors.concatenate_factors(indicators)

    @cached_property
    def free_factors(self) -> Factors:
        """The factors with the evidence substituted in. An observed site has one state and is in no scope."""
        states = np.where(self.cardinalities == 1, 0, self._get_observed_states())
        return self._factors.clamp_sites(states)[0] if (states >= 0).any() else self._factors

    def with_observed_states(self, states: Array) -> Array:
        """Turn outcomes of `free_factors` into outcomes of this model."""
        return states + np.maximum(self._get_observed_states(), 0) if self.evidence else states

    def with_observed_marginals(self, marginals: Array) -> Array:
        """Turn the concatenated site marginals of `free_factors` into this model's."""
        if not self.evidence:
            return marginals
        starts, full_marginals = compute_offsets(self.cardinalities), np.zeros(self.cardinalities.sum())
        full_marginals[
            concatenate_ranges(self.with_observed_states(starts[:-1]), self.free_factors.cardinalities)
        ] = marginals
        return full_marginals

    def why_not_foes(self) -> str | None:
        """Return the reason why an outcome has weight zero, or None if all weights are positive."""
        if (is_zero := self._factors.tables == -np.inf).any():
            k = self._find_factor_index(is_zero.argmax())
            scope, table = self.factor(k)
            states = tuple(np.argwhere(table == -np.inf)[0].tolist())
            return f"This model is not FOES: factor {k}, on sites {scope}, is zero at states {states}."
        if fixed_sites := [site for site in self.evidence if self.cardinalities[site] > 1]:
            return (
                f"This model is not FOES: the evidence fixes sites {format_items(fixed_sites)}. Its "
                "unobserved() part is."
            )
        return None

    @property
    def parameters(self) -> dict[str, Array]:
        """The concatenated log tables."""
        return {"log_tables": self._factors.tables}

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        tables = _parse_log_table(
            "log_tables", parameters["log_tables"], self._factors.tables.shape, log=True
        )
        return self.from_factors(self._factors._replace(tables=tables.copy()), self.evidence)

    def __neg__(self) -> Self:
        if (self._factors.tables == -np.inf).any():
            raise InputError(f"{self.why_not_foes()} So its signs cannot be reversed.")
        return super().__neg__()

    def site_rule(self) -> SiteRule:
        """Return the rule. A change into a zero is ``-inf``, and one out of a zero ``+inf``."""
        return build_factor_rule(self.factors)

    def _log_weights(self, states: Array) -> Array:
        return self.factors.compute_log_weights(states)

    def _get_observed_states(self) -> Array:
        states = np.full(self.n_sites, -1)
        states[list(self.evidence)] = list(self.evidence.values())
        return states

    def _find_factor_index(self, entry: Any) -> int:
        starts = self._factors.table_starts
        return int(np.where(starts <= entry, starts, -1).argmax())

    def __repr__(self) -> str:
        observed = f", {len(self.evidence)} observed" if self.evidence else ""
        return f"MRF({self.n_sites} sites, {self.n_factors} factors{observed})"


def _parse_integer_vector(name: str, values: Any) -> Array:
    array = np.atleast_1d(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a list of integers, not {values!r}.")
    return array.astype(np.int64)


def _parse_log_table(name: str, values: Any, shape: tuple[int, ...] | None, log: bool) -> Array:
    try:
        table = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if shape is not None and table.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {table.shape}.")
    for value in table[~((table < np.inf) & (table >= (-np.inf if log else 0)))][:1]:
        expected = "finite or -inf" if log else "finite and at least 0 (for logs, pass log=True)"
        raise InputError(f"{name} holds {value}, but its entries must be {expected}.")
    with np.errstate(divide="ignore"):
        return table if log else np.log(table)
