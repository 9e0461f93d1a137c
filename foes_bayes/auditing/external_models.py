"""Audit models that were fitted by other software."""

import inspect
import os
import zipfile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..boltzmann.distributions.rbm import RBM
from ..core.arrays import Array, validate_finite_array
from ..core.errors import InputError, LimitError, format_items
from ..core.files import FilePath
from ..ergm.distributions.design import Design
from ..ergm.distributions.ergm import ERGM
from ..mrf.distributions.ising import Ising
from .audit_result import Audit
from .conversions import convert_rbm_to_spins, is_binary_coding, parse_coefficient_draws
from .run import audit

MAX_UNCOMPRESSED_BYTES = 2**31
_SKLEARN_ARRAY_NAMES = ("intercept_visible_", "intercept_hidden_", "components_")


def audit_ergm(formula: str, coefficients: Any, graph: Any, **options: Any) -> Audit:
    """Audit a network model's estimates or posterior draws from R's ergm or Bergm, from ergmx, or elsewhere.

    Parameters
    ----------
    formula
        The terms, as in R.
    coefficients
        A CSV or Excel file, or a DataFrame, with one row per draw (and optionally a ``chain`` column) or with one
        row per coefficient and an ``Estimate`` column; a Series, dict or DataArray; or an ergmx fit. These are
        matched by R's coefficient names, in any order. An array of shape (term,), (draw, term) or
        (chain, draw, term) is taken in the formula's order.
    graph
        A networkx graph. Its ties are the data.
    **options
        Those of `ERGM`, such as ``max_degree``, and those of `audit`.
    """
    audit_options = {
        name: options.pop(name) for name in options.keys() & inspect.signature(audit).parameters.keys()
    }
    design = Design(formula, graph, **options)
    if isinstance(coefficients, str | os.PathLike):
        from ..data.tables import read_table

        coefficients = read_table(coefficients)
    theta = parse_coefficient_draws(coefficients, design.parameter_names)
    design.validate_parameters(theta.min(axis=(0, 1)))  # raises if any draw has a negative decay
    result = audit(ERGM.of(design, theta.mean(axis=(0, 1))), draws={"theta": theta}, **audit_options)
    result.title = (
        f"ERGM {formula} on {design.space.n:,} nodes and {len(design.network.ties):,} ties, fitted elsewhere"
    )
    return result


def audit_rbm(
    visible_bias: ArrayLike, hidden_bias: ArrayLike, weights: ArrayLike, *, coding: str, **options: Any
) -> Audit:
    """Audit an RBM from its arrays.

    Parameters
    ----------
    visible_bias, hidden_bias, weights
        ``weights`` has shape (visible, hidden). Draws come as one or two further leading axes on all three.
    coding
        "01" if the units are 0 and 1, as in most software, or "pm1" if they are -1 and +1.
    **options
        Those of `audit`, such as ``data``.
    """
    is_binary, leading_shape = is_binary_coding(coding), _get_leading_shape("visible_bias", visible_bias)
    visible_array = validate_finite_array("visible_bias", visible_bias, (*leading_shape, None))
    hidden_array = validate_finite_array("hidden_bias", hidden_bias, (*leading_shape, None))
    weights_shape = (*leading_shape, visible_array.shape[-1], hidden_array.shape[-1])
    if np.shape(weights) != weights_shape and np.shape(weights) == (*leading_shape, *weights_shape[:-3:-1]):
        raise InputError(f"weights must be (visible, hidden), with shape {weights_shape}. Transpose them.")
    arrays = {
        "visible_bias": visible_array,
        "hidden_bias": hidden_array,
        "weights": validate_finite_array("weights", weights, weights_shape),
    }
    arrays = convert_rbm_to_spins(**arrays) if is_binary else arrays
    first_distribution = RBM(**{name: values[(0,) * len(leading_shape)] for name, values in arrays.items()})
    return audit(first_distribution, draws=arrays if leading_shape else None, **options)


def audit_ising(fields: ArrayLike, couplings: Any, *, coding: str, **options: Any) -> Audit:
    """Audit an Ising model from its arrays.

    Parameters
    ----------
    fields, couplings
        As for `Ising`: each pair counts once. Draws come as one or two further leading axes on both.
    coding
        "01" for the thresholds and weights of IsingFit and bgms, or "pm1" for spins.
    **options
        Those of `audit`, such as ``data``.
    """
    build_distribution, leading_shape = (
        Ising.from_binary if is_binary_coding(coding) else Ising,
        _get_leading_shape("fields", fields),
    )
    if not leading_shape:
        return audit(build_distribution(fields, couplings), **options)
    fields = validate_finite_array("fields", fields, (*leading_shape, None))
    couplings = validate_finite_array("couplings", couplings, (*fields.shape, fields.shape[-1]))
    distributions = [
        build_distribution(fields[index], couplings[index]) for index in np.ndindex(leading_shape)
    ]
    draws = {
        "fields": np.reshape([distribution.fields for distribution in distributions], fields.shape),
        "couplings": np.reshape([distribution.couplings for distribution in distributions], couplings.shape),
    }
    return audit(distributions[0], draws=draws, **options)


def audit_weights(path: FilePath, *, coding: str | None = None, **options: Any) -> Audit:
    """Audit a Boltzmann machine saved by ``numpy.savez``. Nothing in the file is unpickled.

    Parameters
    ----------
    path
        It holds ``visible_bias``, ``hidden_bias`` and ``weights``; or ``fields`` and ``couplings``; or
        scikit-learn's ``intercept_visible_``, ``intercept_hidden_`` and ``components_``.
    coding
        "01" or "pm1". scikit-learn's arrays need none.
    **options
        Those of `audit`, such as ``data``.
    """
    arrays = _read_arrays(path)
    if arrays.keys() >= set(_SKLEARN_ARRAY_NAMES):
        if coding is not None and not is_binary_coding(coding):
            raise InputError("scikit-learn's arrays are in the coding '01'. Leave the coding out.")
        visible_bias, hidden_bias, components = (arrays[name] for name in _SKLEARN_ARRAY_NAMES)
        return audit_rbm(visible_bias, hidden_bias, components.T, coding="01", **options)
    for audit_function, names in (
        (audit_rbm, ("visible_bias", "hidden_bias", "weights")),
        (audit_ising, ("fields", "couplings")),
    ):
        if arrays.keys() >= set(names):
            return audit_function(*(arrays[name] for name in names), coding=coding, **options)  # type: ignore[arg-type]
    raise InputError(
        f"{path} holds {format_items(arrays) or 'no arrays'}. Expected visible_bias, hidden_bias and "
        f"weights; fields and couplings; or scikit-learn's {', '.join(_SKLEARN_ARRAY_NAMES)}."
    )


def _get_leading_shape(name: str, vector: Any) -> tuple[int, ...]:
    try:
        leading_shape = () if sparse.issparse(vector) else np.shape(vector)[:-1]
    except ValueError:
        raise InputError(f"The draws of {name} differ in length.") from None
    if len(leading_shape) > 2 or 0 in leading_shape:
        raise InputError(f"{name} must be a vector, or draws of one, not of shape {np.shape(vector)}.")
    return leading_shape


def _read_arrays(path: FilePath) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        if uncompressed_bytes <= MAX_UNCOMPRESSED_BYTES:
            with np.load(path, allow_pickle=False) as file:
                return dict(file)
    except (zipfile.BadZipFile, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a .npz file of plain arrays: {error}") from None
    raise LimitError(
        f"{path} unpacks to {uncompressed_bytes / 2**30:.1f} GiB, and the limit is 2. Save fewer draws."
    )
