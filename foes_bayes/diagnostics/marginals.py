"""The marginals of any family, by a method that is chosen or named."""

import json
from typing import Any

import numpy as np

from ..core import parallel
from ..core.arrays import validate_integer
from ..core.errors import check_options
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..families.base import Family
from ..families.dispatch import hook
from ..families.marginals import Marginals
from .log_z import VARIATIONAL_METHODS, check_method, run_variational_method, select_exact_solver

CHAIN_COUNT, BATCH_COUNT = 4, 5


def marginals(
    distribution: Family,
    method: str = "auto",
    *,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
    **options: Any,
) -> Marginals:
    """Return each site's probabilities.

    Parameters
    ----------
    distribution
        Any family. The variational methods need an MRF, an Ising distribution, an RBM or a DBM.
    method
        "auto" is exact if that takes a few seconds at most. Otherwise it samples, except that a large Markov
        random field, or one with zeros, gets belief propagation. The others are "sampling" (option: ``draws``
        per chain) and, with the options that `log_z` lists, "exact", "bethe", "trw", "hypertree" and
        "mean_field".
    random_seed
        The same seed gives the same estimate.
    cores, client
        Local threads, or a Dask client, for sampling. The result does not depend on them.
    progressbar
        Whether long steps show their progress.
    **options
        Settings of the named method.

    Returns
    -------
    Marginals
        ``result[i]`` is site i's vector. ``method`` says what was done, and ``exact`` whether it is exact.
    """
    check_method(distribution, method, ("auto", "exact", *VARIATIONAL_METHODS, "sampling"))
    with parallel.workers(cores, client), enable_progress(progressbar):
        if method in ("auto", "exact"):
            if (
                exact_solver := select_exact_solver(distribution, method, options, for_marginals=True)
            ) is not None:
                return Marginals(
                    exact_solver.marginals(), distribution.cardinalities, exact_solver.name, exact=True
                )
            method, options = select_marginal_method(distribution), {}
        if method in VARIATIONAL_METHODS:
            return run_variational_method(distribution, method, options).marginals
        check_options(method, options, _estimate_by_sampling)
        return _estimate_by_sampling(
            distribution, random_seed=random_seed, progressbar=progressbar, **options
        )


@hook("log_z")
def select_marginal_method(family: Family) -> str:
    """Return the method that "auto" uses where no exact solver applies."""
    return "sampling"


def _estimate_by_sampling(
    distribution: Family, draws: int = 2000, *, random_seed: Seed, progressbar: bool
) -> Marginals:
    return estimate_marginals(
        distribution, validate_integer("draws", draws, BATCH_COUNT), random_seed, progressbar
    )


@hook("sampling")
def estimate_marginals(distribution: Family, draws: int, random_seed: Seed, progressbar: bool) -> Marginals:
    """Return the state frequencies in `CHAIN_COUNT` chains of ``draws`` draws, with batch-means standard errors."""
    from .sample import sample  # imports xarray, which exact marginals do not need

    total_draws = CHAIN_COUNT * draws
    idata = sample(distribution, draws, CHAIN_COUNT, random_seed=random_seed, progressbar=progressbar)
    batches = np.array_split(np.asarray(idata["posterior"]["x"]), BATCH_COUNT, axis=1)
    batch_frequencies = np.stack(
        [
            np.concatenate([(batch == value).mean(axis=1) for batch in batches])
            for value in distribution.alphabet
        ],
        -1,
    )[:, np.arange(len(distribution.alphabet)) < distribution.cardinalities[:, None]]
    return Marginals(
        batch_frequencies.mean(axis=0),
        distribution.cardinalities,
        f"frequencies in {total_draws:,} draws by method {idata.attrs['method']!r}",
        converged=not json.loads(idata.attrs["problems"]),
        standard_error=batch_frequencies.std(axis=0, ddof=1) / np.sqrt(len(batch_frequencies)),
    )
