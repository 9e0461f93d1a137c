"""One formula on several networks, with statistics that mean the same at every size."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, create_unknown_name_error, format_items
from ..graph.network import Network
from ..terms.independent import create_constant_covariate
from ..terms.statistic import Statistic
from .design import Design
from .statistic_ranges import compute_prior_scales, compute_statistic_range

SIZE_ADJUSTMENTS = ("stable", "degree", "both", "none")


class NetworkCollection:
    """The designs of several networks. `MultiERGMModel` describes the arguments.

    Attributes
    ----------
    designs
        Each network's own design, in which a network's coefficients are ``factors * theta + shifts``.
    adjusted_designs
        Designs with the size adjustment built in, so that ``theta`` itself is every network's coefficient.
    """

    def __init__(
        self,
        formula: str,
        graphs: Any,
        size_adjustment: str,
        options: Mapping[str, Any],
        unscaled: Sequence[str] = (),
    ) -> None:
        if size_adjustment not in SIZE_ADJUSTMENTS:
            raise create_unknown_name_error("size_adjustment", size_adjustment, SIZE_ADJUSTMENTS)
        for name in options.keys() & {"unobserved", "structural_zeros", "nonrespondents"}:
            key = "structural_zeros" if name == "structural_zeros" else "unobserved"
            raise InputError(
                f"{name} differs between networks: store the pairs in each graph.graph[{key!r}]."
            )
        graphs = _validate_graphs(graphs)
        self.names, levels = list(graphs), _collect_levels(formula, graphs, options)
        self.designs = []
        for name, graph in graphs.items():
            with _prefix_errors_with_network(name):
                self.designs.append(Design(formula, graph, levels, **options))
                _validate_compatible_designs(self.designs[-1], self.designs[0])
        self.terms = self.designs[0].parameter_names
        self.unscaled = [unscaled] if isinstance(unscaled, str) else list(unscaled)
        for name in set(self.unscaled) - set(self.terms):
            raise create_unknown_name_error("coefficient in unscaled", name, self.terms)
        self.factors, self.shifts = (
            np.ones((len(graphs), len(self.terms))),
            np.zeros((len(graphs), len(self.terms))),
        )
        self.size_scaled = np.zeros(len(self.terms), dtype=bool)
        if size_adjustment in ("stable", "both"):
            self._scale_unstable_terms()
        if size_adjustment in ("degree", "both"):
            self._preserve_mean_degree()
        self.adjusted_designs = [
            self._build_adjusted_design(network_index) for network_index in range(len(graphs))
        ]

    def compute_prior_scales(self) -> tuple[Array, Array, Array | None]:
        """Return what `compute_prior_scales` does for one network, such that it holds in all of them."""
        scales = [compute_prior_scales(design) for design in self.adjusted_designs]
        bases = [np.eye(len(self.terms)) if basis is None else basis for *_, basis in scales]
        basis = np.mean(bases, axis=0)
        sensitivity = [
            network_scales[1] @ abs(np.linalg.solve(network_basis, basis))
            for network_scales, network_basis in zip(scales, bases, strict=True)
        ]
        unit_scale = np.min([network_scales[0] for network_scales in scales], axis=0)
        return (
            unit_scale,
            np.max(sensitivity, axis=0),
            None if np.array_equal(basis, np.eye(len(basis))) else basis,
        )

    def to_graphs(self) -> list[Any]:
        """Return plain copies of the graphs, each holding its own dyadic covariates, zeros and unobserved dyads."""
        graphs = [design.network.to_graph(design.network.ties) for design in self.designs]
        for graph, design in zip(graphs, self.designs, strict=True):
            for key, ties in (
                ("unobserved", design.space.unobserved),
                ("structural_zeros", design.space.structural_zeros),
            ):
                if len(ties):
                    graph.graph[key] = design.network.to_node_pairs(ties)
        return graphs

    def _get_statistics(self, parameter_index: int) -> list[Statistic]:
        return [design.statistics[design.linear_indices[1][parameter_index]] for design in self.designs]

    def _scale_unstable_terms(self) -> None:
        """Hold a coefficient times its statistic's range per dyad constant, as Proposition 3.1 requires."""
        for k in range(len(self.terms)):
            if self.terms[k] in self.unscaled:
                continue
            statistics = self._get_statistics(k)
            if statistics[0].order > 2 and not (
                statistics[0].covariate or statistics[0].change or statistics[0].mutual
            ):
                spaces = [design.space for design in self.designs]
                range_widths = np.array(
                    [
                        np.ptp(compute_statistic_range(statistic, space)) / space.n_dyads
                        for statistic, space in zip(statistics, spaces, strict=True)
                    ]
                )
                if (varying_mask := range_widths > 0).any():
                    self.factors[varying_mask, k] = (
                        np.exp(np.log(range_widths[varying_mask]).mean()) / range_widths[varying_mask]
                    )
                    self.size_scaled[k] = True

    def _preserve_mean_degree(self) -> None:
        """Shift the ``edges`` coefficient by -log n and ``mutual`` by +log n, with log n centered."""
        if "edges" not in self.terms:
            raise InputError("The size adjustment that keeps the mean degree needs an edges term.")
        log_node_counts = np.log([design.space.n for design in self.designs])
        for name, sign in ("edges", -1), ("mutual", 1):
            if name in self.terms and np.ptp(log_node_counts) > 0:
                self.shifts[:, self.terms.index(name)] = sign * (log_node_counts - log_node_counts.mean())

    def _build_adjusted_design(self, network_index: int) -> Design:
        design, offsets = self.designs[network_index], []
        for k in np.flatnonzero(self.shifts.any(axis=0)):
            name, shift = f"size.{self.terms[k]}", self.shifts[network_index, k]
            if self.terms[k] == "edges":
                offsets.append(
                    Statistic(name, covariate=create_constant_covariate(design.network, shift), order=2)
                )
            else:  # it must count as a dependent column in every network, even where it is zero
                offsets.append(Statistic(name, mutual=shift or math.ulp(1.0), order=2))
        return design.apply_size_adjustment(
            {self.terms[k]: self.factors[network_index, k] for k in np.flatnonzero(self.size_scaled)}, offsets
        )


def _validate_graphs(graphs: Any) -> dict[Any, Any]:
    if isinstance(graphs, nx.Graph) or not isinstance(graphs, Mapping | Sequence):
        raise InputError("graphs must be a list or a dict of networkx graphs. ERGMModel fits a single one.")
    if len(graphs) < 2:
        raise InputError(
            f"This model needs at least two networks, not {len(graphs)}. ERGMModel fits a single one."
        )
    graphs_by_name = dict(graphs.items() if isinstance(graphs, Mapping) else enumerate(graphs))
    if not all(isinstance(name, int | np.integer) for name in graphs_by_name):
        graphs_by_name = {str(name): graph for name, graph in graphs_by_name.items()}
    if len(graphs_by_name) < len(graphs):
        raise InputError("The networks' names must differ as text.")
    return graphs_by_name


@contextlib.contextmanager
def _prefix_errors_with_network(name: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"In the network {name!r}: {error}") from None


def _collect_levels(
    formula: str, graphs: Mapping[Any, Any], options: Mapping[str, Any]
) -> dict[tuple[str, int | None], list[Any]]:
    """Gather the values of the formula's attributes, since a network may lack a level that others have."""
    levels: dict[tuple[str, int | None], set[Any]] = {}
    for name, graph in graphs.items():
        with _prefix_errors_with_network(name):
            network = Network(graph, options.get("bipartite"), level_order=options.get("level_order"))
        for attribute in {
            key for data in network.node_data for key in data if isinstance(key, str) and key in str(formula)
        }:
            for mode in None, 0, 1:
                with contextlib.suppress(
                    InputError, TypeError
                ):  # a term that uses this attribute raises its own error
                    levels.setdefault((attribute, mode), set()).update(network.get_attribute(attribute, mode))
    return {key: list(values - {None}) for key, values in levels.items()}


def _validate_compatible_designs(design: Design, reference_design: Design) -> None:
    if design.curved_terms:
        raise InputError(
            f"the decay of {design.curved_terms[0].term.name} must be fixed in a model of several networks."
        )
    if not design.parameter_names:
        raise InputError("every term is an offset, so there is nothing to estimate.")
    if (design.space.directed, design.space.modes is None) != (
        reference_design.space.directed,
        reference_design.space.modes is None,
    ):
        raise InputError("the networks must be all directed, all undirected or all bipartite.")
    if design.names != reference_design.names:
        mismatched_names = sorted(set(design.names) ^ set(reference_design.names))
        raise InputError(f"the statistics {format_items(mismatched_names)} do not exist in every network.")
