"""Convert parameters from other packages to this package's parameterization."""

from typing import Any

import numpy as np
import pandas as pd

from ..boltzmann.distributions.rbm import RBM
from ..core.arrays import Array, validate_finite_array
from ..core.errors import InputError, create_unknown_name_error, format_items
from ..families.base import Family

_ESTIMATE_COLUMNS = (
    "estimate",
    "estimates",
    "coef",
    "coefs",
    "coefficient",
    "coefficients",
    "mean",
    "theta",
    "value",
    "x",
)
_INDEX_COLUMNS = ("chain", "draw", "iteration", "iter", "sample")


def is_binary_coding(coding: Any) -> bool:
    """Return True if ``coding`` names the 0/1 coding, and False if it names -1/+1."""
    is_binary_by_name = {"01": True, "0/1": True, "binary": True, "pm1": False, "-1/+1": False, "spin": False}
    if coding is None:
        raise InputError("Say how the parameters code a unit: coding '01' for 0/1, or 'pm1' for -1/+1.")
    if not isinstance(coding, str) or coding.casefold() not in is_binary_by_name:
        raise create_unknown_name_error("coding", coding, ("01", "pm1"))
    return is_binary_by_name[coding.casefold()]


def convert_rbm_to_spins(visible_bias: Array, hidden_bias: Array, weights: Array) -> dict[str, Array]:
    """Rewrite an RBM over 0/1 units as the same distribution over -1/+1. Leading axes are kept."""
    return {
        "visible_bias": visible_bias / 2 + weights.sum(axis=-1) / 4,
        "hidden_bias": hidden_bias / 2 + weights.sum(axis=-2) / 4,
        "weights": weights / 4,
    }


def convert_estimator(estimator: Any) -> tuple[Family, list[str] | None]:
    """Return the distribution of a scikit-learn BernoulliRBM, and the names of its columns if it knows them."""
    if not hasattr(estimator, "gibbs"):
        raise InputError(
            f"Cannot audit a {type(estimator).__name__}. Give a model and its fit, a distribution or a BernoulliRBM; "
            "for arrays and tables of parameters, see audit_rbm, audit_ising and audit_ergm."
        )
    if not hasattr(estimator, "components_"):
        raise InputError(f"This {type(estimator).__name__} has not been fitted.")
    binary_rbm = RBM(estimator.intercept_visible_, estimator.intercept_hidden_, estimator.components_.T)
    feature_names = getattr(estimator, "feature_names_in_", None)
    return RBM(**convert_rbm_to_spins(**binary_rbm.parameters)), None if feature_names is None else list(
        map(str, feature_names)
    )


def parse_coefficient_draws(coefficients: Any, coefficient_names: list[str]) -> Array:
    """Return a graph model's coefficients as (chain, draw, term), matched by name wherever they have names."""
    if isinstance(getattr(coefficients, "coef", None), dict):  # a fit from ergmx
        has_chains = hasattr(coefficients, "chains")
        coefficients = (
            dict(zip(coefficients.coef, np.moveaxis(coefficients.chains, -1, 0), strict=True))
            if has_chains
            else coefficients.coef
        )
    if hasattr(coefficients, "children") or hasattr(coefficients, "data_vars"):
        posterior = (
            coefficients["posterior"]
            if "posterior" in getattr(coefficients, "children", ())
            else coefficients
        )
        coefficients = (
            posterior["theta"]
            if "theta" in posterior
            else {name: posterior[name] for name in posterior.data_vars}
        )
    if hasattr(coefficients, "dims"):
        labels = coefficients.coords.get(coefficients.dims[-1])
        has_names = labels is not None and labels.dtype.kind in "UO"
        coefficients = (
            dict(zip(labels.values, np.moveaxis(coefficients.values, -1, 0), strict=True))
            if has_names
            else coefficients.values
        )
    if isinstance(coefficients, pd.DataFrame):
        coefficients = _parse_coefficient_table(coefficients, coefficient_names)
    if hasattr(coefficients, "keys"):
        keys = list(coefficients.keys())
        columns = _align_by_name(keys, [coefficients[key] for key in keys], coefficient_names)
        if len({np.shape(column) for column in columns}) > 1:
            raise InputError("The coefficients have different numbers of draws.")
        coefficients = np.stack(columns, axis=-1)
    coefficients = np.atleast_1d(coefficients) if np.isscalar(coefficients) else coefficients
    try:
        axis_count = min(np.ndim(coefficients), 3)
    except ValueError:
        raise InputError("The draws of the coefficients differ in length.") from None
    values = validate_finite_array(
        f"The coefficients ({format_items(coefficient_names)})",
        coefficients,
        (*[None] * (axis_count - 1), len(coefficient_names)),
    )
    if values.size == 0:
        raise InputError("There are no coefficients.")
    return values.reshape((1,) * (3 - axis_count) + values.shape)


def _normalize_r_name(name: Any) -> str:
    """Replace non-alphanumeric characters with dots, as R's ``make.names`` does."""
    return "".join(character if character.isalnum() else "." for character in str(name).strip())


def _align_by_name(labels: list[Any], values: list[Any], coefficient_names: list[str]) -> list[Any]:
    expected_names, name_by_normalized, value_by_name = (
        set(coefficient_names),
        {_normalize_r_name(name): name for name in coefficient_names},
        {},
    )
    for label, value in zip(labels, values, strict=True):
        name = label if label in expected_names else name_by_normalized.get(_normalize_r_name(label))
        if name is None and _normalize_r_name(label).startswith("offset."):
            continue
        if name is None:
            raise create_unknown_name_error("coefficient", label, coefficient_names)
        if name in value_by_name:
            raise InputError(f"The coefficient {name!r} is given twice.")
        value_by_name[name] = value
    if missing_names := [name for name in coefficient_names if name not in value_by_name]:
        raise InputError(f"There is no value for {format_items(missing_names)}.")
    return [value_by_name[name] for name in coefficient_names]


def _parse_coefficient_table(table: pd.DataFrame, coefficient_names: list[str]) -> Any:
    """Read a table with one row per draw, or with one row per coefficient as R's summaries have."""
    if isinstance(table.columns, pd.RangeIndex) and pd.api.types.is_integer_dtype(table.index):
        return table.to_numpy()
    normalized_names = set(map(_normalize_r_name, coefficient_names))
    if not normalized_names & set(map(_normalize_r_name, table.columns)):
        for labels in table.index, *(table[column] for column in table):
            if normalized_names & set(map(_normalize_r_name, labels)):
                numeric_table = table.select_dtypes("number")
                estimate_columns = [
                    candidate
                    for title in _ESTIMATE_COLUMNS
                    for candidate in numeric_table
                    if str(candidate).casefold() == title
                ]
                if not estimate_columns and numeric_table.shape[1] != 1:
                    raise InputError(
                        f"Name the column of estimates 'Estimate'. The columns are {format_items(table.columns)}."
                    )
                return pd.Series(
                    numeric_table[(estimate_columns or numeric_table.columns)[0]].to_numpy(), list(labels)
                ).pipe(_validate_unique_index)
        raise InputError(
            f"The table does not name the formula's coefficients, {format_items(coefficient_names)}. Its columns are "
            f"{format_items(table.columns)}. Rename them, or pass an array in the formula's order."
        )
    role_by_column = {
        column: str(column).lstrip(".").casefold()
        for column in table
        if _normalize_r_name(column) not in normalized_names
    }
    ignored_columns = [
        column
        for column, role in role_by_column.items()
        if role in _INDEX_COLUMNS or role.startswith("unnamed: ")
    ]
    chains = [table]
    if chain_column := next((column for column, role in role_by_column.items() if role == "chain"), None):
        groups = [group for _, group in table.groupby(chain_column, sort=False, dropna=False)]
        chains = groups if len(set(map(len, groups))) == 1 else chains
    if table.columns.has_duplicates:
        raise InputError(f"Columns repeat: {format_items(table.columns[table.columns.duplicated()])}.")
    return {
        column: np.array([group[column] for group in chains])
        for column in table
        if column not in ignored_columns
    }


def _validate_unique_index(estimates: pd.Series) -> pd.Series:
    if estimates.index.has_duplicates:
        raise InputError(
            f"The coefficient {estimates.index[estimates.index.duplicated()][0]!r} is given twice."
        )
    return estimates
