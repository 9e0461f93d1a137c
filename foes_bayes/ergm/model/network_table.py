"""Network-level covariates."""

from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, format_items
from ..graph.collation import get_collation_key
from ..likelihood.identification import find_linear_dependencies


def build_covariate_matrix(table: Any, names: list[Any]) -> pd.DataFrame:
    """Return one row of numbers for each network, joined by name. Text becomes indicators of its later levels."""
    if table is None:
        return pd.DataFrame(index=names)
    try:
        covariates = pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"network_covariates must be a DataFrame with a row for each network: {error}"
        ) from None
    covariates = covariates.set_axis(covariates.index.map(str)).rename(columns=str)
    if unmatched_names := [name for name in names if (covariates.index == str(name)).sum() != 1]:
        raise InputError(
            f"network_covariates needs exactly one row, by its index, for the networks {format_items(unmatched_names)}."
        )
    covariates = covariates.loc[list(map(str, names))].set_axis(names).infer_objects()
    for column, missing_mask in covariates.replace([np.inf, -np.inf], np.nan).isna().items():
        if missing_mask.any():
            raise InputError(
                f"The covariate {column!r} is missing for the networks {format_items(covariates.index[missing_mask])}."
            )
    for column in covariates.columns[covariates.nunique() < 2]:
        raise InputError(f"The covariate {column!r} is the same for every network, so it can have no effect.")
    for column, values in covariates.items():
        # A categorical column states its own order.
        if not isinstance(values.dtype, pd.CategoricalDtype) and all(
            isinstance(value, str) for value in values
        ):
            covariates[column] = pd.Categorical(values, sorted(set(values), key=get_collation_key))
    design_matrix = pd.get_dummies(covariates, prefix_sep=".", drop_first=True).astype(np.float64)
    for column_index, collinear_indices in find_linear_dependencies(
        (design_matrix - design_matrix.mean()).to_numpy()
    ).items():
        raise InputError(
            f"The covariate {design_matrix.columns[column_index]!r} is collinear "
            f"with {format_items(design_matrix.columns[collinear_indices])}."
        )
    return design_matrix
