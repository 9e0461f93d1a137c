"""The terms that a formula may name, and the checks of their arguments."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import validate_finite_array, validate_integer
from ...core.errors import InputError, LimitError, create_unknown_name_error, format_items
from ..graph.network import Network, format_label
from .count_kind import CountKind
from .counts import get_count_kind
from .formula import AsIs, TermCall
from .growth_order import DYAD_ORDER, derive_orders
from .statistic import CurvedTerm, Statistic

MAX_STATISTICS = 1000
UNDIRECTED, DIRECTED, BIPARTITE = "undirected", "directed", "bipartite"
_TERM_REGISTRY: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {}
_BUILTIN_TERM_NAMES: set[str] = set()


def register_term[F: Callable[..., Any]](
    name: str, *, graphs: Sequence[str] = (UNDIRECTED, DIRECTED, BIPARTITE)
) -> Callable[[F], F]:
    """Make a function usable as a term in formulas.

    The function takes the network, then the term's arguments (numbers arrive as floats, vectors as tuples),
    and returns a `Statistic` or a list of them. The network offers ``n``, ``directed``, ``modes``,
    ``numeric(attribute)``, ``factor(attribute)`` and ``matrix(covariate)``.

    Parameters
    ----------
    name
        The term's name. Registering one of your own names again replaces it.
    graphs
        The graphs it applies to, among "undirected", "directed" and "bipartite".

    Examples
    --------
    >>> @fb.register_term("nodeproduct")
    ... def nodeproduct(network, attr):
    ...     return fb.Statistic(f"nodeproduct.{attr}", covariate=fb.Covariate.product(network.numeric(attr)))
    """
    if not isinstance(name, str) or not name.replace(".", "_").isidentifier():
        raise InputError(f"Give the term a name of letters, digits and dots, not {name!r}.")
    graphs = (graphs,) if isinstance(graphs, str) else tuple(graphs)
    for kind in set(graphs) - {UNDIRECTED, DIRECTED, BIPARTITE}:
        raise create_unknown_name_error("kind of graph", kind, (UNDIRECTED, DIRECTED, BIPARTITE))

    def register_function(function: F) -> F:
        if getattr(function, "func", function).__module__.startswith(f"{__package__}."):
            _BUILTIN_TERM_NAMES.add(name)
        elif name in get_registered_terms() and name in _BUILTIN_TERM_NAMES:
            raise InputError(f"{name!r} is a built-in term. Choose another name.")
        _TERM_REGISTRY[name] = (function, tuple(graphs))
        return function

    return register_function


def get_registered_terms() -> dict[str, tuple[Callable[..., Any], tuple[str, ...]]]:
    """Return each term's function and the kinds of graph it applies to."""
    return _TERM_REGISTRY


def is_custom_term(name: str) -> bool:
    """Return whether a user registered a term of this name."""
    return name in get_registered_terms() and name not in _BUILTIN_TERM_NAMES


def build_term_statistics(call: TermCall, network: Network) -> list[Statistic | CurvedTerm]:
    """Return the validated statistics of one term."""
    terms = get_registered_terms()
    if call.name not in terms:
        raise create_unknown_name_error("term", call.name, terms)
    graph_kinds = terms[call.name][1]
    graph_kind = DIRECTED if network.directed else UNDIRECTED if network.modes is None else BIPARTITE
    try:
        if graph_kind not in graph_kinds:
            alternative_terms = [
                f"{prefix}{call.name.removeprefix('k')}" for prefix in ("i", "o", "b1", "b2")
            ]
            alternative_terms += [f"gw{prefix}{call.name[2:]}" for prefix in ("i", "o", "b1", "b2")]
            alternative_terms = [
                name for name in alternative_terms if name in terms and graph_kind in terms[name][1]
            ]
            hint = f" Try {' or '.join(alternative_terms)}." if alternative_terms else ""
            raise InputError(
                f"it applies to {' and '.join(graph_kinds)} graphs, and this one is {graph_kind}.{hint}"
            )
        statistics = call_term(call, network)
        if not statistics:
            raise InputError("it has no statistics here, as no level is left.")
        return _fill_orders(
            [replace(_validate_statistic(statistic, network), term=call.name) for statistic in statistics],
            call,
            network,
        )
    except InputError as error:
        raise type(error)(f"In the term {call.text[:80]}: {error}") from None


def call_term(call: TermCall, network: Network) -> list[Any]:
    """Call a term's function, and return its unvalidated result as a list."""
    function = get_registered_terms()[call.name][0]
    result = function(network, **_bind_arguments(call, function))
    return list(result) if isinstance(result, list | tuple) else [result]


def _fill_orders(statistics: list[Any], call: TermCall, network: Network) -> list[Any]:
    """Set each statistic's growth order. A built-in term states any order other than that of the dyads."""
    names = [
        statistic.name
        for statistic in statistics
        if math.isnan(statistic.order) and (statistic.tables or statistic.change)
    ]
    orders = {}
    if names and is_custom_term(call.name):
        orders = derive_orders(lambda larger_network: call_term(call, larger_network), network, names)

    def get_order(statistic: Statistic) -> float:
        order = orders.get(statistic.name, DYAD_ORDER)
        return max(order, DYAD_ORDER) if statistic.covariate is not None or statistic.mutual else order

    return [
        replace(statistic, order=get_order(statistic)) if math.isnan(statistic.order) else statistic
        for statistic in statistics
    ]


def _bind_arguments(call: TermCall, function: Callable[..., Any]) -> dict[str, Any]:
    """Match arguments as R does: by name first, then the rest by position."""
    parameters = {
        parameter.name.rstrip("_"): parameter
        for parameter in list(inspect.signature(function).parameters.values())[1:]
    }
    for name in call.keywords.keys() - parameters.keys():
        raise create_unknown_name_error("argument", name, parameters)
    positional_names = [
        name
        for name, parameter in parameters.items()
        if name not in call.keywords and parameter.kind != parameter.KEYWORD_ONLY
    ]
    if len(call.arguments) > len(positional_names):
        raise InputError(f"too many arguments. It takes {format_items(parameters, max_items=10) or 'none'}.")
    bound_arguments = call.keywords | dict(zip(positional_names, call.arguments, strict=False))
    for name, parameter in parameters.items():
        if name not in bound_arguments and parameter.default is parameter.empty:
            raise InputError(f"the argument {name!r} is missing.")
    return {parameters[name].name: value for name, value in bound_arguments.items()}


def _validate_statistic(statistic: Any, network: Network) -> Any:
    if isinstance(statistic, CurvedTerm):
        return statistic
    if not isinstance(statistic, Statistic) or (statistic.independent and statistic.covariate is None):
        raise InputError("a term must return a Statistic with a covariate, mutual, tables or change.")
    if statistic.mutual and not network.directed:
        raise InputError("mutual ties need a directed graph.")
    if statistic.change is not None and statistic.change_range is None:
        raise InputError("a statistic with a change function must state its change_range.")
    if statistic.covariate is not None and len(statistic.covariate.tail) != network.n:
        raise InputError(f"a covariate must have one value for each of the {network.n} nodes.")
    tables = {}
    for key, table in statistic.tables.items():
        kind = get_count_kind(key, network)
        if isinstance(key, CountKind):
            _validate_count_kind(key, network)
        table_size = kind.get_size(network)[1] + 1
        with np.errstate(over="ignore", invalid="ignore"):
            values = table(np.arange(table_size, dtype=np.float64)) if callable(table) else table[:table_size]
        tables[key] = validate_finite_array(f"its value at each {kind.name}", values, (table_size,))
    return replace(
        statistic, tables=tables, values=validate_finite_array("values", statistic.values, (None,))
    )


def _validate_count_kind(kind: CountKind, network: Network) -> None:
    class_name = type(kind).__name__
    if not isinstance(getattr(kind, "name", None), str):
        raise InputError(f"{class_name}.name must be a string.")
    if kind.compute_change is None or inspect.ismethod(kind.compute_change):
        raise InputError(f"{class_name} needs a static method compute_change(y, i, j, table, values).")
    for size in kind.get_size(network):
        validate_integer(f"each value of {class_name}.get_size", size, 0)
    validate_finite_array(f"{class_name}.values", kind.values, (None,))


def as_vector(value: Any) -> tuple[Any, ...]:
    """Treat a single value as a vector of one, as R does."""
    return value if isinstance(value, tuple) else (value,)


def validate_flag(name: str, value: Any) -> bool:
    """Return ``value`` if it is a logical, else raise `InputError`."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be TRUE or FALSE, not {value!r}.")
    return value


def validate_number(name: str, value: Any, minimum: float = 0.0) -> float:
    """Return ``value`` if it is a finite number of at least ``minimum``, else raise `InputError`."""
    if not isinstance(value, float) or not minimum <= value < math.inf:
        raise InputError(f"{name} must be a number of at least {minimum:g}, not {format_label(value)}.")
    return value


def validate_integers(name: str, value: Any, minimum: int = 0) -> list[int]:
    """Return ``value`` as a list of integers of at least ``minimum``, or raise `InputError`."""
    for item in as_vector(value):
        if not isinstance(item, float) or not item.is_integer() or not minimum <= item < 2**31:
            raise InputError(f"{name} must be whole numbers of at least {minimum}, not {format_label(item)}.")
    return [int(item) for item in as_vector(value)]


def select_levels(name: str, selection: Any, levels: Sequence[str]) -> list[int]:
    """Return the indices of the ``levels`` that ``selection`` retains, by R's rules.

    Numbers are positions from 1, and negative ones drop those positions. Text and ``I(...)`` name levels.
    """
    if selection is None or selection is True:
        return list(range(len(levels)))
    items = as_vector(selection)
    if isinstance(selection, AsIs) or all(isinstance(item, str) for item in items):
        for item in items:
            if format_label(item) not in levels:
                raise create_unknown_name_error("level", format_label(item), levels)
        return [levels.index(format_label(item)) for item in items]
    if all(isinstance(item, bool) for item in items):
        return [k for k in range(len(levels)) if items[k % len(items)]]
    if all(isinstance(item, float) and item.is_integer() and abs(item) <= len(levels) for item in items):
        if min(items) > 0:
            return [int(item) - 1 for item in items]
        if max(items) < 0:
            return [k for k in range(len(levels)) if -k - 1 not in items]
    raise InputError(
        f"{name} must be positions from 1 to {len(levels)} (all negative to drop them) or names, among "
        f"{format_items(levels)}. Write I(...) around numbers that are levels themselves."
    )


def validate_statistic_count(statistic_count: int) -> None:
    """Raise `LimitError` if ``statistic_count`` exceeds `MAX_STATISTICS`."""
    if statistic_count > MAX_STATISTICS:
        raise LimitError(
            f"{statistic_count:,} statistics are asked for, and the limit is {MAX_STATISTICS:,}. "
            "Choose some levels, or use nodecov or absdiff for a numeric attribute."
        )
