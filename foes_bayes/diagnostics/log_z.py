"""log Z of any family, by a method that is chosen or named."""

from collections.abc import Mapping
from typing import Any

from ..algorithms.annealing.importance_sampling import estimate_log_z_by_annealing
from ..algorithms.exact.solver import DEFAULT_MEMORY_BYTES, ExactMethod, get_exact_solver
from ..core import parallel
from ..core.errors import InputError, LimitError, check_options, create_unknown_name_error
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..core.quantity import Quantity
from ..families.base import Family, check_family
from ..families.dispatch import hook

VARIATIONAL_METHODS = ("bethe", "trw", "hypertree", "mean_field")


def log_z(
    distribution: Family,
    method: str = "auto",
    *,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
    **options: Any,
) -> Quantity:
    """Return the log of the sum of all outcomes' weights.

    Parameters
    ----------
    distribution
        Any family. The variational methods need an MRF, an Ising distribution, an RBM or a DBM.
    method
        - "auto": exact if that takes a few seconds at most. Otherwise an estimate, between proved bounds where
          the family has them.
        - "exact": a closed form, a junction tree or enumeration. Option: ``memory``, in bytes (2 GiB).
        - "bethe": belief propagation's estimate. Options: ``iterations``, ``tolerance``, ``damping``.
        - "trw": the tree-reweighted upper bound. Options: ``steps`` that optimise the weights, ``iterations``.
        - "hypertree": the weighted mini-bucket upper bound. Options: ``width``, for cliques of ``width + 1``
          sites, and ``iterations``.
        - "mean_field": a lower bound. Option: ``iterations``.
        - "ais": annealed importance sampling. Options: ``runs``, ``steps``, ``tolerance``.
    random_seed
        The same seed gives the same estimate.
    cores, client
        Local threads, or a Dask client, for simulation. The result does not depend on them.
    progressbar
        Whether long steps show their progress.
    **options
        Settings of the named method.

    Returns
    -------
    Quantity
        ``method`` says what was done. ``lower`` and ``upper`` are proved, converged or not.
    """
    check_method(distribution, method, ("auto", "exact", *VARIATIONAL_METHODS, "ais"))
    with parallel.workers(cores, client), enable_progress(progressbar):
        if method in VARIATIONAL_METHODS:
            return run_variational_method(distribution, method, options)
        if method == "ais":
            check_options(method, options, estimate_log_z_by_annealing)
            return estimate_log_z_by_annealing(distribution, random_seed=random_seed, **options)
        if (
            exact_solver := select_exact_solver(distribution, method, options, for_marginals=False)
        ) is not None:
            return Quantity.exactly(exact_solver.log_z(), exact_solver.name)
        return estimate_log_z(distribution, random_seed)


def compute_exact_log_z(distribution: Family) -> Quantity | None:
    """Return log Z if it can be computed exactly within a few seconds."""
    exact_solver = get_exact_solver(distribution)
    return None if exact_solver is None else Quantity.exactly(exact_solver.log_z(), exact_solver.name)


def check_method(distribution: Family, method: str, valid_methods: tuple[str, ...]) -> None:
    """Raise `InputError` unless ``distribution`` is a `Family` and ``method`` is in ``valid_methods``."""
    check_family(distribution)
    if method not in valid_methods:
        raise create_unknown_name_error("method", method, valid_methods)


def select_exact_solver(
    distribution: Family, method: str, options: Mapping[str, Any], for_marginals: bool
) -> ExactMethod | None:
    """Return an exact solver. Without one, return None for "auto" and raise `LimitError` for "exact"."""
    for name in sorted(options.keys() - {"memory"}):
        raise create_unknown_name_error(f"option of method {method!r}:", name, ["memory"])
    memory = options.get("memory", DEFAULT_MEMORY_BYTES)
    exact_solver = get_exact_solver(
        distribution, for_marginals=for_marginals, at_any_cost=method == "exact", memory=memory
    )
    if exact_solver is None and method == "exact":
        raise LimitError(
            f"{distribution!r} is too large for any exact method. Use method='auto' for an estimate."
        )
    return exact_solver


@hook("log_z")
def run_variational_method(distribution: Family, method: str, options: Mapping[str, Any]) -> Quantity:
    """Run one of `VARIATIONAL_METHODS`, and return log Z with ``marginals`` among its details."""
    raise InputError(f"Method {method!r} needs an MRF or an Ising distribution, not {distribution!r}.")


@hook("log_z")
def estimate_log_z(family: Family, random_seed: Seed) -> Quantity:
    """Estimate log Z where no exact solver applies. The default is annealed importance sampling."""
    if replicates := family.split_replicates():
        component, copy_count = replicates
        return estimate_log_z(component, random_seed) / (1 / copy_count)
    return estimate_log_z_by_annealing(family, random_seed=random_seed)
