"""A formula bound to a network and its sample space."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...core import parallel
from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError, LimitError, create_unknown_name_error, format_items
from ..graph.network import Network
from ..graph.sample_space import MAX_LISTED_DYADS, SampleSpace, create_empty_ties
from ..terms.counts import BuiltinCountKind
from ..terms.formula import parse_formula
from ..terms.registry import build_term_statistics, validate_statistic_count
from ..terms.statistic import CurvedTerm, Statistic, compute_geometric_weights
from . import statistic_kernels
from .block_graphs import BlockCounts, BlockGraph
from .packing import PackedStatistics, compute_covariate_values

_OPTION_NAMES = (
    "bipartite", "covariates", "level_order", "offsets", "structural_zeros", "unobserved", "nonrespondents",
    "max_degree", "max_out_degree", "max_in_degree",
)  # fmt: skip
_DEGREE_CAP_OPTIONS = _OPTION_NAMES[-3:]
_MAX_OPERATIONS_PER_CHUNK = 10**10
#: Sentinel for ``offsets`` when only the statistics are needed.
ANY_OFFSETS = object()


class CurvedTermLayout(NamedTuple):
    """The indices of a curved term in a design. Its decay is the parameter at ``parameter_index + 1``."""

    parameter_index: int
    columns: slice
    counts: Array
    term: CurvedTerm


class Design:
    """The statistics of a formula on one network's nodes. `ERGM` describes the arguments.

    The p *columns* are the statistics that are measured and simulated, and the q *parameters* are what a user
    sets or estimates. They differ only where the formula has offsets or curved terms: see
    `compute_natural_coefficients`.
    Graphs are ties arrays, as in `Network`.
    """

    def __init__(self, formula: str, graph: Any, _additional_levels: Any = None, **options: Any) -> None:
        for name in options.keys() - set(_OPTION_NAMES):
            raise create_unknown_name_error("option", name, _OPTION_NAMES)
        calls = parse_formula(formula)
        self.formula = formula
        self._options = {name: value for name, value in options.items() if value is not None}
        self.network = network = Network(
            graph, options.get("bipartite"), options.get("covariates"), options.get("level_order")
        )
        network.additional_levels = _additional_levels or {}
        items: list[tuple[Any, bool]] = []
        for call in calls:
            items += [(item, call.offset) for item in build_term_statistics(call, network)]
            validate_statistic_count(len(items))
        attributes = {key for data in network.node_data for key in data} if network.level_order else set()
        for name in network.level_order.keys() - attributes:
            raise create_unknown_name_error("node attribute in level_order", name, attributes)
        if duplicates := [
            name
            for name, count in Counter((item.name, is_offset) for item, is_offset in items).items()
            if count > 1
        ]:
            raise InputError(f"The formula has the statistic {duplicates[0][0]!r} more than once.")
        self._offset_values = _validate_offsets(
            [item for item, offset in items if offset], options.get("offsets")
        )
        self._items = [(item, self._offset_values[item.name] if offset else None) for item, offset in items]
        forbidding_statistics = [item for item, offset in self._items if offset == -math.inf]
        self._items = [(item, offset) for item, offset in self._items if offset != -math.inf]
        for name in "unobserved", "structural_zeros":
            self._options.setdefault(name, graph.graph.get(name, ()))
        self.space = self._build_sample_space(forbidding_statistics)
        network.ties = self.space.remove_dyads(network.ties, self.space.unobserved)
        self.space.validate_ties(network, network.ties)
        self._assign_columns()
        _validate_symmetry(self.statistics, self.space)

    def get_arguments(self) -> dict[str, Any]:
        """Return the formula, a plain copy of the graph, and the options, in a form that can be saved."""
        network = self.network
        graph = network.to_graph(network.ties)
        graph.graph.clear()
        options = {name: int(self._options[name]) for name in _DEGREE_CAP_OPTIONS if name in self._options}
        arguments = {
            "formula": self.formula,
            "graph": graph,
            "bipartite": network.mode_attribute or False,
        } | options
        for name, ties in (
            ("structural_zeros", self.space.structural_zeros),
            ("unobserved", self.space.unobserved),
        ):
            if len(ties):
                arguments[name] = network.to_graph(ties, attributes=False)
        optional_arguments = {
            "covariates": network.covariates,
            "offsets": self._offset_values,
            "level_order": network.level_order,
        }
        return arguments | {name: value for name, value in optional_arguments.items() if value}

    def with_graph(self, graph: Any) -> Self:
        """Return the same formula, offsets and degree caps on another graph."""
        inherited_options = {name: self._options.get(name) for name in (*_DEGREE_CAP_OPTIONS, "level_order")}
        options = {"bipartite": self.network.mode_attribute or False, "offsets": self._offset_values}
        return type(self)(self.formula, graph, **inherited_options, **options)

    @property
    def has_identity_mapping(self) -> bool:
        """Whether the parameters equal the natural coefficients: there are no offsets or curved terms."""
        return not (self.offsets or self.curved_terms)

    @property
    def dyad_independent(self) -> bool:
        """Whether ties are independent of each other."""
        return bool(self.independent_mask.all()) and not self.space.has_degree_cap

    @property
    def partitions(self) -> dict[str, Array]:
        """Each node's level of each categorical attribute that the formula uses."""
        return self.network.partitions

    @property
    def classes(self) -> Array:
        """The class index of each node. Nodes of one class have identical tabulated covariates."""
        return self.packed_statistics.classes

    @cached_property
    def exact_classes(self) -> Array:
        """The class index of each node. Nodes of one class are identical in all covariates."""
        classes = self.classes
        for k in self.packed_statistics.untabulated_columns:
            classes = np.unique(
                classes * self.space.n + self.statistics[k].covariate.classes, return_inverse=True
            )[1]
        return classes

    @cached_property
    def packed_statistics(self) -> PackedStatistics:
        """The arrays that kernels read."""
        return PackedStatistics(self.statistics, self.space)

    @cached_property
    def observed_statistics(self) -> Array:
        """The columns on the observed graph, in which unobserved dyads are empty."""
        return self.compute_statistics(self.network.ties)

    def compute_natural_coefficients(self, theta: ArrayLike) -> Array:
        """Return the columns' coefficients for parameters on the last axis."""
        theta = np.asarray(theta, dtype=np.float64)
        coefficients = np.zeros((*theta.shape[:-1], len(self.statistics)))
        coefficients[..., self.linear_indices[1]] = theta[..., self.linear_indices[0]]
        coefficients[..., list(self.offsets)] = list(self.offsets.values())
        for k, columns, counts, _ in self.curved_terms:
            coefficients[..., columns] = theta[..., k, None] * compute_geometric_weights(
                counts, theta[..., k + 1, None]
            )
        return coefficients

    def compute_jacobian(self, theta: Array) -> Array:
        """Return the (p, q) derivative of `compute_natural_coefficients`."""
        jacobian = np.zeros((len(self.statistics), len(theta)))
        jacobian[self.linear_indices[1], self.linear_indices[0]] = 1
        for k, columns, counts, _ in self.curved_terms:
            jacobian[columns, k] = weights = compute_geometric_weights(counts, theta[k + 1])
            jacobian[columns, k + 1] = theta[k] * (
                weights - counts * (-np.expm1(-theta[k + 1])) ** (counts - 1)
            )
        return jacobian

    def validate_parameters(self, theta: Any) -> Array:
        """Validate ``theta``, an ordered vector or a mapping or Series by name, and return it as a vector."""
        names = self.parameter_names
        if hasattr(theta, "keys"):
            for name in set(theta.keys()) - set(names):
                raise create_unknown_name_error("coefficient", name, names)
            if missing_names := [name for name in names if name not in theta]:
                raise InputError(f"theta has no value for {format_items(missing_names)}.")
            theta = [theta[name] for name in names]
        theta = validate_finite_array(
            f"theta ({format_items(names)})", np.atleast_1d(np.asarray(theta, dtype=object)), (len(names),)
        )
        for curved_term in self.curved_terms:
            if theta[curved_term.parameter_index + 1] < 0:
                raise InputError(f"{names[curved_term.parameter_index + 1]} must be at least 0.")
        return theta

    def fix_decays(self, theta: Array) -> tuple[Self, Array]:
        """Return the design in which every decay is fixed at its value in ``theta``, and its coefficients."""
        if not self.curved_terms:
            return self, self.compute_natural_coefficients(theta)
        decay_indices = {
            curved_term.term.name: curved_term.parameter_index + 1 for curved_term in self.curved_terms
        }
        fixed_design = self._with_items(
            [
                (
                    item.fix_decay(theta[decay_indices[item.name]]) if isinstance(item, CurvedTerm) else item,
                    offset,
                )
                for item, offset in self._items
            ]
        )
        return fixed_design, fixed_design.compute_natural_coefficients(
            np.delete(theta, list(decay_indices.values()))
        )

    def apply_size_adjustment(self, factors: Mapping[str, float], offsets: list[Statistic]) -> Self:
        """Return the design with some statistics' tables multiplied, and further offsets of coefficient 1."""
        items = [
            (
                replace(
                    item,
                    tables={kind: table * factors[item.name] for kind, table in item.tables.items()},
                    bounds=None,
                ),
                offset,
            )
            if item.name in factors and offset is None
            else (item, offset)
            for item, offset in self._items
        ]
        return self._with_items([*items, *((statistic, 1.0) for statistic in offsets)])

    def compute_tables(self, coefficients: Array) -> dict[BuiltinCountKind, Array]:
        """Return the log weight that each node, tie or pair adds, for each built-in kind of count."""
        return {
            kind: self.packed_statistics.loadings[feature_slice] @ coefficients
            for kind, feature_slice in self.packed_statistics.table_slices.items()
        }

    def compute_statistics(self, ties: Array) -> Array:
        """Return the columns on a graph."""
        return self.packed_statistics.compute_statistics(self.packed_statistics.create_state(ties))

    def compute_dyad_values(self, dyads: Array) -> Array:
        """Return each dyad-independent column's value on ``dyads``, and 0 in the other columns."""
        values = np.zeros((len(dyads), len(self.statistics)))
        for k in np.flatnonzero(self.independent_mask):
            values[:, k] = compute_covariate_values(self.statistics[k].covariate, dyads)
        return values

    def compute_changes(self, ties: Array, dyads: Array) -> Array:
        """Return the change statistics of each of ``dyads``, conditional on the rest of the graph ``ties``."""
        values, dependent_mask = self.compute_dyad_values(dyads), ~self.independent_mask
        dependent_changes = np.empty((len(dyads), dependent_mask.sum()))
        weights = np.ascontiguousarray(self.packed_statistics.loadings.T[dependent_mask])
        dyads = np.require(dyads, np.int64, ["C", "W"])
        state = self.packed_statistics.create_state(ties)
        chunk_size = 1 + _MAX_OPERATIONS_PER_CHUNK // (
            (1 + len(ties) // self.space.n) * self.space.n * (1 + len(weights))
        )
        for chunk_start in range(0, len(dyads), chunk_size):
            parallel.check_cancelled()
            chunk = slice(chunk_start, chunk_start + chunk_size)
            statistic_kernels.fill_changes(
                state, self.packed_statistics.layout, weights, dyads[chunk], dependent_changes[chunk]
            )
        values[:, dependent_mask] = dependent_changes
        return values

    def compute_block_statistics(self, graph: BlockGraph) -> Array:
        """Return the columns on a block graph, without listing its ties. Constraints are ignored."""
        packed_statistics = self.packed_statistics
        if packed_statistics.callback_columns:
            return self.compute_statistics(
                graph.list_ties(replace(self.space, structural_zeros=create_empty_ties()))
            )
        blocks, features = BlockCounts(graph, self.space), np.zeros(len(packed_statistics.loadings))
        features[: packed_statistics.mutual_feature_index] = blocks.count_class_ties(
            packed_statistics.classes
        ).ravel()
        features[packed_statistics.mutual_feature_index] = blocks.mutual_count
        for feature_index, k in enumerate(
            packed_statistics.untabulated_columns, packed_statistics.mutual_feature_index + 1
        ):
            features[feature_index] = blocks.sum_covariate(self.statistics[k].covariate)
        for kind, feature_slice in packed_statistics.table_slices.items():
            features[feature_slice] = blocks.compute_histogram(kind, feature_slice.stop - feature_slice.start)
        return features @ packed_statistics.loadings

    def __getstate__(self) -> dict[str, Any]:
        # The packed arrays contain callback addresses, which are invalid in another process.
        return {name: value for name, value in self.__dict__.items() if name != "packed_statistics"}

    def __repr__(self) -> str:
        return f"Design({self.formula!r}, {self.space.n} nodes)"

    def _with_items(self, items: list[tuple[Any, Any]]) -> Self:
        design = copy.copy(self)
        design.__dict__.pop("observed_statistics", None)
        design._items = items
        design._assign_columns()
        return design

    def _assign_columns(self) -> None:
        self.statistics: list[Any] = []
        self.parameter_names: list[str] = []
        self.offsets: dict[int, float] = {}
        self.curved_terms: list[CurvedTermLayout] = []
        linear_indices = []
        for item, offset in self._items:
            parameter_index, column_index = len(self.parameter_names), len(self.statistics)
            if isinstance(item, CurvedTerm):
                counts, statistics = item.expand_basis()
                self.curved_terms.append(
                    CurvedTermLayout(
                        parameter_index, slice(column_index, column_index + len(counts)), counts, item
                    )
                )
                self.statistics += statistics
                self.parameter_names += [item.name, f"{item.name}.decay"]
            elif offset is not None:
                self.offsets[column_index] = offset
                self.statistics.append(replace(item, name=f"offset({item.name})"))
            else:
                linear_indices.append((parameter_index, column_index))
                self.statistics.append(item)
                self.parameter_names.append(item.name)
        self.linear_indices = tuple(np.array(linear_indices, dtype=np.int64).reshape(-1, 2).T)
        self.names = [statistic.name for statistic in self.statistics]
        self.independent_mask = np.array([statistic.independent for statistic in self.statistics], dtype=bool)

    def _build_sample_space(self, forbidding_statistics: list[Statistic]) -> SampleSpace:
        network, options = self.network, self._options
        space = SampleSpace.from_network(network, **{name: options.get(name) for name in _DEGREE_CAP_OPTIONS})
        structural_zeros = [network.parse_pairs("structural_zeros", options["structural_zeros"])]
        structural_zeros += [_list_forbidden_dyads(statistic, space) for statistic in forbidding_statistics]
        space = replace(space, structural_zeros=_compute_dyad_union(structural_zeros, space))
        unobserved = [network.parse_pairs("unobserved", options["unobserved"])]
        if "nonrespondents" in options:
            unobserved += _list_nonrespondent_dyads(options["nonrespondents"], network, space)
        return replace(
            space,
            unobserved=space.remove_dyads(_compute_dyad_union(unobserved, space), space.structural_zeros),
        )


def _compute_dyad_union(dyad_arrays: list[Array], space: SampleSpace) -> Array:
    return np.column_stack(np.divmod(np.unique(space.compute_keys(np.concatenate(dyad_arrays))), space.n))


def _list_nonrespondent_dyads(nodes: Any, network: Network, space: SampleSpace) -> list[Array]:
    """List the dyads that ``nodes`` would have reported: outgoing ones, or all incident if undirected."""
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise InputError("nonrespondents must be a list of nodes.")
    nonrespondent_mask = np.zeros(space.n, dtype=bool)
    for node in nodes:
        if node not in network.node_indices:
            raise InputError(f"nonrespondents names the node {node!r}, which is not in the graph.")
        nonrespondent_mask[network.node_indices[node]] = True
    dyads = [
        batch[nonrespondent_mask[batch[:, 0]] | (nonrespondent_mask[batch[:, 1]] & (not space.directed))]
        for batch in space.iterate_dyad_batches()
    ]
    # A tie that the other end reported is still known.
    return [space.remove_dyads(batch, network.ties) for batch in dyads]


def _validate_offsets(items: list[Any], offsets: Any) -> dict[str, float]:
    names = [item.name for item in items]
    if curved_names := [item.name for item in items if isinstance(item, CurvedTerm)]:
        raise InputError(f"The offset {curved_names[0]!r} needs a fixed decay.")
    if offsets is ANY_OFFSETS:
        return dict.fromkeys(names, 0.0)
    if isinstance(offsets, Mapping):
        offsets = {
            str(key)[7:-1] if str(key).startswith("offset(") else key: value for key, value in offsets.items()
        }
        for name in offsets.keys() - set(names):
            raise create_unknown_name_error("offset", name, names)
        values = [offsets[name] for name in names if name in offsets]
    else:
        values = [] if offsets is None else np.ravel(np.array(offsets, dtype=object)).tolist()
    if len(values) != len(names):
        expected = (
            f"one value for each of {format_items(names)}"
            if names
            else "no values, as no term is in offset(...)"
        )
        raise InputError(f"offsets must have {expected}; it has {len(values)}.")
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, Real) or not float(value) < math.inf:
            raise InputError(f"The offset for {name!r} must be a finite number or -inf, not {value!r}.")
    return dict(zip(names, map(float, values), strict=True))


def _list_forbidden_dyads(statistic: Statistic, space: SampleSpace) -> Array:
    """List the dyads that an offset of minus infinity rules out."""
    if statistic.covariate is None or not statistic.independent:
        raise InputError(
            f"Only a dyad-independent term can have an offset of -inf, and {statistic.name!r} is not one. "
            "max_degree caps degrees."
        )
    forbidden_dyads, forbidden_count = [create_empty_ties()], 0
    for dyads in space.iterate_dyad_batches():
        values = compute_covariate_values(statistic.covariate, dyads)
        if (values < 0).any():
            raise InputError(f"{statistic.name!r} has negative values, so its offset cannot be -inf.")
        forbidden_dyads.append(dyads[values > 0])
        if (forbidden_count := forbidden_count + len(forbidden_dyads[-1])) > MAX_LISTED_DYADS:
            raise LimitError(
                f"There can be {MAX_LISTED_DYADS:,} structural zeros. Fit separate groups with MultiERGMModel."
            )
    return np.concatenate(forbidden_dyads)


def _validate_symmetry(statistics: list[Statistic], space: SampleSpace) -> None:
    """Raise `InputError` if a covariate of an undirected one-mode graph is asymmetric."""
    if space.directed or space.modes is not None:
        return
    dyads = np.random.default_rng(0).integers(space.n, size=(256, 2))
    for statistic in statistics:
        if (covariate := statistic.covariate) is not None and not np.allclose(
            compute_covariate_values(covariate, dyads), compute_covariate_values(covariate, dyads[:, ::-1])
        ):
            raise InputError(
                f"The graph is undirected, so the covariate {statistic.name!r} must be symmetric."
            )
