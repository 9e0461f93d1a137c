"""The centered parameterisation of the edge, 2-star and triangle model (Appendix B)."""

import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError
from .design import Design
from .ergm import ERGM

#: For each dependence parameter: its term, how many other ties one of its configurations has, and how many
#: configurations hold a given dyad, as a multiple of n - 2.
DEPENDENCE_TERMS = {"two_stars": ("kstar(2)", 1, 2), "triangles": ("triangle", 2, 1)}


def build_centered_design(graph: Any, dependence: list[str]) -> Design:
    """Return the natural statistics of a centered model with the named kinds of dependence."""
    formula = " + ".join(["edges", *(DEPENDENCE_TERMS[name][0] for name in dependence)])
    if getattr(graph, "is_directed", bool)():
        raise InputError("The centered model is for undirected graphs.")
    design = Design(formula, graph, bipartite=False)
    if design.space.n < 3:
        raise InputError("The centered model needs at least three nodes.")
    return design


def compute_natural_coefficients(
    log_odds: Any, kappa: Any, dependence: Mapping[str, Any], n: int
) -> list[Any]:
    """Return each natural coefficient, by arithmetic that suits both arrays and PyTensor variables."""
    edges = log_odds - sum(value * kappa ** DEPENDENCE_TERMS[name][1] for name, value in dependence.items())
    return [edges, *(value / (DEPENDENCE_TERMS[name][2] * (n - 2)) for name, value in dependence.items())]


def solve_kappa_log_odds(edges: float, two_stars: float, triangles: float) -> Array:
    """Return the log odds of every kappa that gives an ``edges`` coefficient, in increasing order.

    There are one or three, except at a double root. Of three, the outer two are the densities of a sparse and
    a dense phase.
    """
    from scipy.optimize import brentq

    def compute_residual(z: float) -> float:
        return z - two_stars * expit(z) - triangles * expit(z) ** 2 - edges

    search_radius = abs(two_stars) + abs(triangles) + 1
    turning_log_odds = logit(find_turning_points(two_stars, triangles))
    bracket_bounds = [
        edges - search_radius,
        *turning_log_odds[abs(turning_log_odds - edges) < search_radius],
        edges + search_radius,
    ]
    return np.unique(
        [
            brentq(compute_residual, lower, upper, xtol=1e-14)
            for lower, upper in itertools.pairwise(bracket_bounds)
            if compute_residual(lower) * compute_residual(upper) <= 0
        ]
    )


def find_turning_points(two_stars: float, triangles: float) -> Array:
    """Return the values of kappa, none or two, between which the ``edges`` coefficient falls as kappa rises."""
    roots = np.roots([-2 * triangles, 2 * triangles - two_stars, two_stars, -1])
    return np.sort(roots[(roots.imag == 0) & (roots.real > 0) & (roots.real < 1)].real)


class CenteredERGM(ERGM):
    """The edge, 2-star and triangle model, written with a mean parameter and scaled dependence.

    Given the rest of the graph, a tie has log odds::

        logit(kappa) + two_stars * (fraction of adjacent dyads that are tied - kappa)
                     + triangles * (fraction of other nodes tied to both ends - kappa**2)

    At fixed parameters LREP/N stays bounded as the graph grows, which it does not under natural parameters.

    Parameters
    ----------
    kappa
        The probability of a tie under independence, strictly between 0 and 1.
    graph
        An undirected networkx graph. Its ties, if any, are the observed data.
    two_stars, triangles
        The dependence parameters. One that is left out is not in the model.

    Attributes
    ----------
    theta
        The natural coefficients of ``edges``, ``kstar(2)`` and ``triangle``, as `ERGM` takes them.
    """

    def __init__(
        self, kappa: float, graph: Any, *, two_stars: float | None = None, triangles: float | None = None
    ) -> None:
        dependence = {"two_stars": two_stars, "triangles": triangles}
        dependence = {name: value for name, value in dependence.items() if value is not None}
        self.source = build_centered_design(graph, list(dependence))
        self._set_parameters({"kappa": kappa, **dependence})

    @classmethod
    def from_natural(cls, distribution: ERGM, near: float | None = None) -> Self:
        """Rewrite an `ERGM` of ``edges`` and either or both of ``kstar(2)`` and ``triangle``, exactly.

        Under strong dependence, three values of kappa give the same distribution. The one taken is that of the
        phase that dominates in large graphs, or else the one closest to ``near``.
        """
        design, n = distribution.design, distribution.design.space.n
        natural_coefficients = dict(zip(design.names, distribution.coefficients, strict=True))
        names = {"kstar2": "two_stars", "triangle": "triangles"}
        if (
            natural_coefficients.keys() - {"edges", *names}
            or design.space.has_constraints
            or design.space.modes is not None
        ):
            raise InputError(
                "Only an unconstrained one-mode model of edges, kstar(2) and triangle can be centered."
            )
        dependence = {
            name: natural_coefficients[key] * DEPENDENCE_TERMS[name][2] * (n - 2)
            for key, name in names.items()
            if key in natural_coefficients
        }
        edges = natural_coefficients.get("edges", 0.0)
        two_stars = dependence.get("two_stars", 0)
        triangles = dependence.get("triangles", 0)
        log_odds = solve_kappa_log_odds(edges, two_stars, triangles)
        kappa = expit(log_odds)
        mean_field_log_z = np.logaddexp(0, log_odds) - two_stars * kappa**2 / 2 - 2 * triangles * kappa**3 / 3
        selected_index = np.argmax(mean_field_log_z if near is None else -abs(kappa - near))
        centered_distribution = cls.__new__(cls)
        centered_distribution.source = build_centered_design(
            design.get_arguments()["graph"], list(dependence)
        )
        centered_distribution._set_parameters(
            {"kappa": kappa[selected_index], **dependence}, log_odds[selected_index]
        )
        return centered_distribution

    def to_natural(self) -> ERGM:
        """Return the same distribution as a plain `ERGM`."""
        return ERGM.of(self.design, self.theta)

    @property
    def parameters(self) -> dict[str, Array]:
        """kappa, and whichever of two_stars and triangles the model has."""
        return dict(self._parameters)

    @property
    def kappa(self) -> float:
        """The mean parameter."""
        return float(self._parameters["kappa"])

    def thetas(self, parameters: Mapping[str, Any]) -> Array:
        """Return the natural coefficients for values of `parameters` that may have leading axes."""
        values = {
            name: np.asarray(parameters.get(name, default_value))
            for name, default_value in self._parameters.items()
        }
        kappa = values.pop("kappa")
        return np.stack(
            np.broadcast_arrays(
                *compute_natural_coefficients(logit(kappa), kappa, values, self.source.space.n)
            ),
            -1,
        )

    def _set_parameters(self, parameters: Mapping[str, Any], log_odds: float | None = None) -> None:
        """``log_odds`` keeps the precision that kappa loses next to 0 or 1."""
        self._parameters = {
            name: validate_finite_array(name, value, ()) for name, value in parameters.items()
        }
        if log_odds is None and not 0 < self.kappa < 1:
            raise InputError(f"kappa must lie strictly between 0 and 1, not {self.kappa:g}.")
        dependence = {name: value for name, value in self._parameters.items() if name != "kappa"}
        log_odds = logit(self.kappa) if log_odds is None else log_odds
        self._bind_design(
            self.source, compute_natural_coefficients(log_odds, self.kappa, dependence, self.source.space.n)
        )

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        distribution = type(self).__new__(type(self))
        distribution.source = self.source
        distribution._set_parameters({name: parameters[name] for name in self._parameters})
        return distribution

    def __neg__(self) -> Self:
        return self.from_natural(-self.to_natural())

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in self._parameters.items())
        return f"CenteredERGM({self.design.space.n} nodes; {values})"
