"""Compare models of one network by their marginal likelihoods."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...core import parallel
from ...core.errors import InputError
from ...core.parallel import Seed
from .ergm import ERGMModel


def compare_evidence(
    fits: Mapping[str, tuple[ERGMModel, xr.DataTree]], accuracy: float = 0.1, random_seed: Seed = None
) -> pd.DataFrame:
    """Rank models of the same network by their evidence.

    Parameters
    ----------
    fits
        For each name, a model and the result of its ``fit``.
    accuracy
        The standard error to aim for in each log evidence.
    random_seed
        The same seed gives the same table.

    Returns
    -------
    pandas.DataFrame
        Best first: the log evidence, the log Bayes factor against the best, their Monte Carlo standard errors,
        and each model's posterior probability under equal prior probabilities.
    """
    pairs = list(fits.values()) if isinstance(fits, Mapping) else []
    if not pairs or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], ERGMModel) for pair in pairs
    ):
        raise InputError("Expected a dict from each name to (ERGMModel, the result of its fit).")
    first_name = next(iter(fits))
    for name, (model, _) in fits.items():
        if _get_data_identity(model) != _get_data_identity(fits[first_name][0]):
            raise InputError(
                f"{name!r} and {first_name!r} are models of different data, so their evidence is not comparable."
            )
    evidences = [
        model.evidence(idata, accuracy, rng)
        for (model, idata), rng in zip(pairs, parallel.spawn_generators(random_seed, len(pairs)), strict=True)
    ]
    log_evidences, standard_errors = np.array(
        [(evidence.value, evidence.standard_error) for evidence in evidences]
    ).T
    best_index = int(log_evidences.argmax())
    columns = {
        "log_evidence": log_evidences,
        "standard_error": standard_errors,
        "log_bayes_factor": log_evidences - log_evidences[best_index],
        "factor_error": np.hypot(standard_errors, standard_errors[best_index])
        * (np.arange(len(log_evidences)) != best_index),
        "probability": special.softmax(log_evidences),
    }
    return pd.DataFrame(columns, pd.Index(list(fits), name="model")).sort_values(
        "log_evidence", ascending=False
    )


def _get_data_identity(model: ERGMModel) -> Any:
    network, space = model.design.network, model.design.space
    dyad_type = tuple if space.directed else frozenset
    return set(network.nodes), [
        set(map(dyad_type, network.to_node_pairs(ties))) for ties in (network.ties, space.unobserved)
    ]
