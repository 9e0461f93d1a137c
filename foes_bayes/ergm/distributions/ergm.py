"""The exponential random graph distribution, and the statistics of a network."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import InputError
from ...families.base import Family, SiteRule
from .design import ANY_OFFSETS, Design
from .site_rule import create_graph_site_rule

if TYPE_CHECKING:
    import pandas as pd


class ERGM(Family):
    """Graphs with log weight ``theta @ statistics``. Each dyad is a site, with the values 0 and 1.

    Parameters
    ----------
    formula
        Terms in the syntax of R's ergm, such as ``"edges + gwesp(0.25, fixed=TRUE)"``.
    theta
        The coefficients: in the formula's order, or a dict or Series under R's names.
    graph
        A networkx graph, which gives the nodes and their attributes. Its ties, if any, are the observed data.
        An edge whose ``weight`` is 0 is no tie.
    bipartite
        The node attribute that gives the two modes. By default, networkx's own, "bipartite", if every node
        has it. False treats the graph as having one mode.
    covariates
        The matrices or graphs that ``edgecov`` names. Those in ``graph.graph`` are found too.
    level_order
        For some node attributes, the list of their levels in order. By default levels are sorted as in R.
    offsets
        The fixed coefficients of the terms in ``offset(...)``, in order or by name. With -inf, a
        dyad-independent term forbids its ties.
    structural_zeros
        Pairs of nodes that cannot be tied, or a graph of them (by default, ``graph.graph["structural_zeros"]``).
    unobserved, nonrespondents
        Pairs of nodes whose tie is unknown (by default, ``graph.graph["unobserved"]``), and nodes whose own
        reports are all unknown.
    max_degree, max_out_degree, max_in_degree
        Caps on the degrees of an undirected or of a directed graph.

    Attributes
    ----------
    theta
        The parameters, in the order of ``names``.
    design, coefficients
        The statistics with any decay fixed, and their coefficients, offsets included.
    """

    def __init__(self, formula: str, theta: Any, graph: Any, **options: Any) -> None:
        self._bind_design(Design(formula, graph, **options), theta)

    @classmethod
    def of(cls, design: Design, theta: Any) -> Self:
        """Return the distribution on a design that is already built."""
        distribution = cls.__new__(cls)
        distribution._bind_design(design, theta)
        return distribution

    def _bind_design(self, design: Design, theta: Any) -> None:
        self.source, self.theta = design, design.validate_parameters(theta)
        self.design, self.coefficients = design.fix_decays(self.theta)

    @property
    def names(self) -> list[str]:
        """The parameters' names."""
        return self.source.parameter_names

    @property
    def n_sites(self) -> int:
        """The number of dyads that may hold a tie."""
        return self.design.space.n_dyads

    @property
    def alphabet(self) -> Array:
        """0 for no tie, and 1 for a tie."""
        return np.array([0, 1], dtype=np.int8)

    @property
    def cardinalities(self) -> Array:
        """Two states for each site. A large graph gets a read-only view that takes no memory."""
        return super().cardinalities if self.n_sites < 10**6 else np.broadcast_to(2, self.n_sites)

    @property
    def log_n_outcomes(self) -> float:
        """The log of the number of graphs, not counting what a degree cap rules out."""
        return self.n_sites * float(np.log(2))

    @property
    def parameters(self) -> dict[str, Array]:
        """The one block, theta."""
        return {"theta": self.theta}

    @property
    def observed(self) -> Array | None:
        """The outcome that the graph's own ties make, or None if it has none."""
        ties = self.design.network.ties
        return self.outcome(ties) if len(ties) else None

    def thetas(self, parameters: Mapping[str, Any]) -> Array:
        """Return theta for values of `parameters` that may have leading axes, such as posterior draws."""
        return np.asarray(parameters["theta"])

    def on(self, graph: Any) -> Self:
        """Return the same formula and parameters on another graph's nodes."""
        distribution = copy.copy(self)
        distribution.source = self.source.with_graph(graph)
        return distribution._rebuild(self.parameters)

    def outcome(self, ties: Any) -> Array:
        """Convert a networkx graph, or a ties array of node positions, into one value per site."""
        network, space = self.design.network, self.design.space
        if isinstance(ties, nx.Graph):
            ties = network.read_ties("The graph", ties, require_all_nodes=False)
        x = np.isin(space.compute_keys(space.get_dyads()), space.compute_keys(ties)).astype(np.int8)
        if x.sum() < len(ties):
            raise InputError("The graph has ties that are structural zeros.")
        return x

    def ties(self, x: ArrayLike) -> Array:
        """Convert one outcome into a ties array."""
        states = self.encode(x)
        if states.ndim != 1:
            raise InputError(f"Expected one outcome, but the shape given is {states.shape}.")
        return self.design.space.get_dyads()[states == 1]

    def to_graph(self, x: ArrayLike) -> Any:
        """Convert one outcome into a networkx graph with the nodes' attributes."""
        return self.design.network.to_graph(self.ties(x))

    def encode(self, x: Any) -> Array:
        """Convert outcomes, or one networkx graph, into state numbers."""
        if isinstance(x, nx.Graph):
            x = self.outcome(self.design.network.read_ties("The graph", x))
        return super().encode(x)

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return each statistic of outcomes whose last axis is the site, under R's name."""
        states = self.encode(x)
        values = self.design.packed_statistics.measure_outcomes(states.reshape(-1, self.n_sites))
        return {name: values[:, k].reshape(states.shape[:-1]) for k, name in enumerate(self.design.names)}

    def site_rule(self) -> SiteRule:
        """Return the rule, whose work array holds the neighbour lists."""
        return create_graph_site_rule(self.design, self.coefficients)

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        distribution = copy.copy(self)
        distribution._bind_design(self.source, parameters["theta"])
        return distribution

    def __neg__(self) -> Self:
        theta = -self.theta
        theta[[curved_term.parameter_index + 1 for curved_term in self.source.curved_terms]] *= -1
        return self._rebuild({"theta": theta})

    def _log_weights(self, states: Array) -> Array:
        log_weights = self.design.packed_statistics.measure_outcomes(states) @ self.coefficients
        space = self.design.space
        if space.has_degree_cap:
            log_weights[[not space.contains_graph(space.get_dyads()[row == 1]) for row in states]] = -np.inf
        return log_weights

    def __repr__(self) -> str:
        values = ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(self.names, self.theta, strict=True)
        )
        return f"{type(self).__name__}({self.design.space.n} nodes; {values})"


def network_statistics(formula: str, graph: Any, **options: Any) -> pd.Series:
    """Return a graph's statistics under R's coefficient names, as ``summary(graph ~ formula)`` does.

    Options are those of `ERGM`. Offsets need no values here, and unobserved dyads count as empty.
    """
    import pandas as pd

    design = Design(formula, graph, **options | {"offsets": ANY_OFFSETS})
    for curve in design.curved_terms:
        raise InputError(
            f"{curve.term.name} is a statistic only at a fixed decay. Write {curve.term.term}(0.5, fixed=TRUE)."
        )
    return pd.Series(design.observed_statistics, design.names, name="statistic")
