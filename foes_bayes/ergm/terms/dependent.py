"""Terms that make ties depend on each other, under the names and argument rules of R's ergm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, create_unknown_name_error
from ..graph.network import Network, format_label
from .counts import PARTNER_TYPES, get_count_sizes
from .independent import create_constant_covariate
from .registry import (
    BIPARTITE,
    DIRECTED,
    UNDIRECTED,
    register_term,
    validate_flag,
    validate_integers,
    validate_number,
)
from .statistic import CurvedTerm, Statistic

_ONE_MODE_GRAPH_KINDS = (UNDIRECTED, DIRECTED)
_DEFAULT_INITIAL_DECAY = 0.5
type _TermFunction = Callable[..., Any]


def _compute_binomial_coefficients(counts: Array, k: int) -> Array:
    from scipy.special import comb

    return np.rint(comb(counts, k))


def _get_degree_kinds(network: Network, prefix: str) -> list[str]:
    return ["b1degree", "b2degree"] if network.modes is not None and not prefix else [f"{prefix}degree"]


def _create_degree_statistic(
    network: Network, prefix: str, name: str, table: Any, order: float = 1
) -> Statistic:
    return Statistic(name, tables=dict.fromkeys(_get_degree_kinds(network, prefix), table), order=order)


def _create_geometric_term(
    network: Network,
    names: tuple[str, str],
    count_signs: dict[str, float],
    order: int,
    decay: Any,
    fixed: Any,
    cutoff: Any,
) -> Statistic | CurvedTerm:
    """Build a geometrically weighted term. ``names`` are those of its curved and of its fixed form."""
    if cutoff is not None:
        raise InputError("there is no cutoff here, as every count is used. Remove the argument.")
    # R ignores a decay that comes without fixed=TRUE. Here it is always used.
    fixed = decay is not None if fixed is None else validate_flag("fixed", fixed)
    if fixed and decay is None:
        raise InputError("fixed=TRUE needs a decay, such as 0.5.")
    initial_decay = _DEFAULT_INITIAL_DECAY if decay is None else validate_number("decay", decay)
    curved_term = CurvedTerm(
        names[0],
        count_signs,
        max(get_count_sizes(network)[count_kind].max_count for count_kind in count_signs),
        order,
        initial_decay,
    )
    return (
        curved_term.fix_decay(initial_decay, f"{names[1]}.fixed.{format_label(initial_decay)}")
        if fixed
        else curved_term
    )


def _register_degree_terms(prefix: str, graph_kinds: tuple[str, ...]) -> None:
    star_name = f"{prefix or 'k'}star"

    @register_term(star_name, graphs=graph_kinds)
    def build_stars(network: Network, k: Any) -> list[Statistic]:
        return [
            _create_degree_statistic(
                network,
                prefix,
                f"{star_name}{star_size}",
                lambda d, star_size=star_size: _compute_binomial_coefficients(d, star_size),
                star_size + 1,
            )
            for star_size in validate_integers("k", k, 1)
        ]

    @register_term(f"{prefix}degree", graphs=graph_kinds)
    def build_degree(network: Network, d: Any) -> list[Statistic]:
        return [
            _create_degree_statistic(network, prefix, f"{prefix}degree{k}", lambda d, k=k: d == k)
            for k in validate_integers("d", d)
        ]

    @register_term(f"{prefix}degrange", graphs=graph_kinds)
    def build_degrange(network: Network, from_: Any, to: Any = np.inf) -> Statistic:
        lower_bound = validate_number("from", from_)
        upper_bound = to if to == np.inf else validate_number("to", to, lower_bound + 1)
        name = f"{prefix}deg{format_label(lower_bound)}" + (
            "+" if upper_bound == np.inf else f"to{format_label(upper_bound)}"
        )
        return _create_degree_statistic(
            network, prefix, name, lambda d: (lower_bound <= d) & (d < upper_bound)
        )

    @register_term(f"gw{prefix}degree", graphs=graph_kinds)
    def build_geometric_term(
        network: Network, decay: Any = None, fixed: Any = None, *, cutoff: Any = None
    ) -> Any:
        count_signs = dict.fromkeys(_get_degree_kinds(network, prefix), 1.0)
        return _create_geometric_term(
            network, (f"gw{prefix}degree", f"gw{prefix}deg"), count_signs, 1, decay, fixed, cutoff
        )

    if prefix in ("", "i", "o"):

        @register_term(f"{prefix}degree1.5", graphs=graph_kinds)
        def build_popularity(network: Network) -> Statistic:
            return _create_degree_statistic(network, prefix, f"{prefix}degree1.5", lambda d: d**1.5, 2.5)

    if prefix not in ("i", "o"):

        @register_term(f"{prefix}concurrent", graphs=graph_kinds)
        def build_concurrent(network: Network) -> Statistic:
            return _create_degree_statistic(network, prefix, f"{prefix}concurrent", lambda d: d >= 2)


@register_term("isolates")
def _build_isolates(network: Network) -> Statistic:
    return _create_degree_statistic(network, "", "isolates", lambda d: d == 0)


@register_term("altkstar", graphs=(UNDIRECTED, BIPARTITE))
def _build_altkstar(network: Network, lambda_: Any, fixed: Any = True) -> Statistic:
    if not validate_flag("fixed", fixed):
        raise InputError(
            "lambda cannot be estimated. gwdegree() with edges is the same model, and its decay can."
        )
    weight = validate_number("lambda", lambda_, 0.5)

    def compute_table(d: Array) -> Array:
        increments = weight * (1 - (1 - 1 / weight) ** d)
        return np.cumsum(increments) - increments

    return _create_degree_statistic(network, "", f"altkstar.{format_label(weight)}", compute_table, 2)


@register_term("mutual", graphs=[DIRECTED])
def _build_mutual(network: Network) -> Statistic:
    return Statistic("mutual", mutual=1)


@register_term("asymmetric", graphs=[DIRECTED])
def _build_asymmetric(network: Network) -> Statistic:
    pair_count = network.n * (network.n - 1) // 2
    return Statistic(
        "asymmetric", covariate=create_constant_covariate(network, 1), mutual=-2, bounds=(0, pair_count)
    )


def _create_two_path_term(name: str) -> _TermFunction:
    def build_term(network: Network) -> Statistic:
        if network.directed:
            return Statistic(name, tables={"dsp.OTP": lambda k: k}, order=3)
        return _create_degree_statistic(network, "", name, lambda d: _compute_binomial_coefficients(d, 2), 3)

    return build_term


def _create_triple_term(name: str, transitive: bool, cyclic: bool) -> _TermFunction:
    def build_term(network: Network) -> Statistic:
        if not network.directed:
            return Statistic(name, tables={"esp": lambda k: k / 3}, order=3)
        tables = {"esp.OTP": lambda k: k} if transitive else {}
        return Statistic(name, tables=tables | ({"esp.ITP": lambda k: k / 3} if cyclic else {}), order=3)

    return build_term


def _create_closed_tie_term(name: str, partner_type: str) -> _TermFunction:
    def build_term(network: Network) -> Statistic:
        return Statistic(name, tables={f"esp.{partner_type}" if network.directed else "esp": lambda k: k > 0})

    return build_term


@register_term("cycle")
def _build_cycle(network: Network, k: Any) -> list[Statistic]:
    components_by_length: dict[int, dict[str, Any]]
    if network.directed:
        components_by_length = {2: {"mutual": 1}, 3: {"tables": {"esp.ITP": lambda k: k / 3}}}
    elif network.modes is None:
        components_by_length = {
            3: {"tables": {"esp": lambda k: k / 3}},
            4: {"tables": {"dsp": lambda k: _compute_binomial_coefficients(k, 2) / 2}},
        }
    else:
        components_by_length = {4: {"tables": {"b1dsp": lambda k: _compute_binomial_coefficients(k, 2)}}}
    lengths = validate_integers("k", k, 2)
    if set(lengths) - components_by_length.keys():
        raise InputError(
            f"on this kind of graph, cycles of length {' or '.join(map(str, components_by_length))} are built in. "
            "fb.register_term adds others."
        )
    return [Statistic(f"cycle{length}", **components_by_length[length], order=length) for length in lengths]


def _resolve_partner_counts(
    network: Network, base_name: str, partner_type: Any
) -> tuple[str, dict[str, float]]:
    """Return the suffix of a shared-partner term's name, and the counts that it adds or subtracts."""
    if not network.directed and partner_type is not None:
        raise InputError("type applies to directed graphs only.")
    if partner_type is not None and partner_type not in PARTNER_TYPES:
        raise create_unknown_name_error("type", partner_type, PARTNER_TYPES)
    suffix = f".{partner_type or 'OTP'}" if network.directed else ""
    # Over all ordered pairs, incoming and outgoing two-paths have the same histogram.
    tie_kind, pair_kind = f"esp{suffix}", f"dsp{suffix.replace('ITP', 'OTP')}"
    count_signs = {"esp": {tie_kind: 1.0}, "dsp": {pair_kind: 1.0}, "nsp": {pair_kind: 1.0, tie_kind: -1.0}}
    return suffix, count_signs.get(base_name, {base_name: 1.0})


def _register_partner_terms(base_name: str, graph_kinds: tuple[str, ...]) -> None:
    @register_term(base_name, graphs=graph_kinds)
    def build_histogram(network: Network, d: Any, type: Any = None) -> list[Statistic]:
        suffix, count_signs = _resolve_partner_counts(network, base_name, type)
        return [
            Statistic(
                f"{base_name}{suffix}{count}",
                tables={
                    count_kind: sign * (np.arange(network.n) == count)
                    for count_kind, sign in count_signs.items()
                },
            )
            for count in validate_integers("d", d)
        ]

    @register_term(f"gw{base_name}", graphs=graph_kinds)
    def build_geometric_term(
        network: Network, decay: Any = None, fixed: Any = None, cutoff: Any = None, type: Any = None
    ) -> Any:
        suffix, count_signs = _resolve_partner_counts(network, base_name, type)
        return _create_geometric_term(
            network, (f"gw{base_name}{suffix}",) * 2, count_signs, 2, decay, fixed, cutoff
        )

    if graph_kinds == _ONE_MODE_GRAPH_KINDS:
        register_term(f"d{base_name}", graphs=graph_kinds)(build_histogram)
        register_term(f"dgw{base_name}", graphs=graph_kinds)(build_geometric_term)


_register_degree_terms("", (UNDIRECTED, BIPARTITE))
for _prefix in "i", "o":
    _register_degree_terms(_prefix, (DIRECTED,))
for _prefix in "b1", "b2":
    _register_degree_terms(_prefix, (BIPARTITE,))
    _register_partner_terms(f"{_prefix}dsp", (BIPARTITE,))
for _base_name in "esp", "dsp", "nsp":
    _register_partner_terms(_base_name, _ONE_MODE_GRAPH_KINDS)
for _term_name in "triangle", "triangles":
    register_term(_term_name, graphs=_ONE_MODE_GRAPH_KINDS)(_create_triple_term("triangle", True, True))
for _term_name in "triple", "triad":
    register_term(f"t{_term_name}", graphs=[DIRECTED])(_create_triple_term("ttriple", True, False))
    register_term(f"c{_term_name}", graphs=[DIRECTED])(_create_triple_term("ctriple", False, True))
register_term("twopath")(_create_two_path_term("twopath"))
register_term("m2star", graphs=[DIRECTED])(_create_two_path_term("m2star"))
register_term("transitiveties", graphs=_ONE_MODE_GRAPH_KINDS)(
    _create_closed_tie_term("transitiveties", "OTP")
)
register_term("cyclicalties", graphs=_ONE_MODE_GRAPH_KINDS)(_create_closed_tie_term("cyclicalties", "ITP"))
