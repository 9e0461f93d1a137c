"""A fitted model and its posterior, as input to the audit."""

import json
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ..adapters.base import AuditAdapter
from ..adapters.draws import ParameterDraws
from ..adapters.factory import create_model_adapter, split_model_draws
from ..bayes.convergence import compute_convergence_table, list_convergence_problems
from ..core.arrays import Array
from ..core.errors import InputError

if TYPE_CHECKING:
    from ..bayes.model import Model

SUMMARY_PROBABILITY = 0.89
_MAX_SUMMARY_ROWS = 200


class ModelFit:
    """A model with its posterior."""

    def __init__(self, model: Model, idata: xr.DataTree) -> None:
        self.model, self.idata, self.posterior = model, idata, model.posterior(idata)
        sizes, labels = idata["posterior"].sizes, idata["posterior"].coords
        self.shape = (sizes.get("chain", 1), sizes.get("draw", 1))
        if 0 in self.shape:
            raise InputError("The posterior has no draws.")
        self.coords = {dim: labels[dim].values for dim in ("chain", "draw") if dim in labels}
        self.blocks = {
            str(name): values.values.reshape(self.shape[0] * self.shape[1], *values.shape[2:])
            for name, values in self.posterior.items()
        }
        for name, values in self.blocks.items():
            if not np.isfinite(values).all():
                raise InputError(f"The draws of {name} are not all finite.")

    def split_draws(self, blocks: dict[str, Array]) -> dict[str, ParameterDraws]:
        """Turn draws of the model's blocks into draws of its family, or of each network's."""
        return split_model_draws(self.model, blocks)

    def create_adapter(self, draws: ParameterDraws, rng: np.random.Generator) -> AuditAdapter:
        """Return the audit adapter for one component's ``draws`` and the model's data."""
        return create_model_adapter(draws.family, self.model, draws, rng)

    @cached_property
    def problems(self) -> list[str]:
        """The convergence problems that `fit` recorded, or else those computed from the draws."""
        if "problems" in self.idata.attrs:
            return json.loads(self.idata.attrs["problems"])
        variables = self.model.convergence_variables(self.idata)
        return list_convergence_problems(variables, self.idata.children.get("sample_stats"))

    def compute_convergence_table(self) -> pd.DataFrame:
        """Return R-hat and the effective sample size of the identified quantities."""
        return compute_convergence_table(self.model.convergence_variables(self.idata))


def summarize_variables(variables: xr.Dataset) -> pd.DataFrame:
    """Return the mean, standard deviation and central interval of each variable's first entries."""
    tables = []
    for name, variable in variables.items():
        values = variable.values.reshape(variable.shape[0] * variable.shape[1], -1)
        values = values[:, : _MAX_SUMMARY_ROWS // len(variables)]
        coordinates = [variable[dim].values for dim in variable.dims[2:]]
        entry_labels = (
            ", ".join(
                str(coordinate[i])
                for coordinate, i in zip(coordinates, np.unravel_index(k, variable.shape[2:]), strict=True)
            )
            for k in range(values.shape[1])
        )
        labels = [
            entry_label
            if variable.dims[2:] == ("term",) and len(variables) == 1
            else f"{name}[{entry_label}]"
            if entry_label
            else name
            for entry_label in entry_labels
        ]
        quantiles = np.quantile(
            values, [(1 - SUMMARY_PROBABILITY) / 2, (1 + SUMMARY_PROBABILITY) / 2], axis=0
        )
        columns = {
            "mean": values.mean(axis=0),
            "sd": values.std(axis=0),
            "lower": quantiles[0],
            "upper": quantiles[1],
        }
        tables.append(pd.DataFrame(columns, labels))
    return pd.concat(tables) if tables else pd.DataFrame()
