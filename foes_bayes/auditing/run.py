"""Audit a distribution or a fitted model."""

from typing import Any

import numpy as np
import xarray as xr

from ..adapters.draws import ParameterDraws
from ..adapters.factory import SINGLE_COMPONENT, create_audit_adapter
from ..algorithms.optimization.maximization import TimeBudget
from ..bayes.model import Model
from ..core import parallel
from ..core.errors import InputError
from ..core.parallel import Seed
from ..core.progress import enable_progress, track_progress
from ..families.base import Family
from .audit_result import Audit
from .classification import DrawClassification
from .conversions import convert_estimator
from .model_fit import ModelFit


def audit(
    subject: Any,
    idata: xr.DataTree | None = None,
    *,
    data: Any = None,
    draws: Any = None,
    time_budget: float | None = None,
    random_seed: Seed = 0,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = False,
) -> Audit:
    """Classify a model as stable, unstable or degenerate, and explain the verdict.

    Parameters
    ----------
    subject
        A fitted model, with ``idata``; any distribution; or a fitted scikit-learn ``BernoulliRBM``.
    idata
        The result of the model's ``fit``, or of ``pm.sample`` on its ``pymc_model``.
    data
        For a distribution, one outcome or a table of them, with NaN for missing cells. A graph model takes a networkx
        graph, and by default the ties of its own. Without data, misfit cannot be assessed, and "degenerate" means
        that dependence has collapsed the mass onto a few outcomes.
    draws
        For a distribution, draws of its parameters from elsewhere: a dict from the names in its ``parameters`` to
        arrays that begin with (chain, draw) or (draw,).
    time_budget
        Roughly the seconds to spend on narrowing the bounds on LREP. By default, one.
    random_seed
        For the simulations. The same seed gives the same audit on any number of cores.
    cores, client, progressbar
        Local threads, a Dask client, and whether long steps show their progress.

    Returns
    -------
    Audit
        Print it for the verdict and its reasons, or call ``to_html`` for the report.

    Examples
    --------
    >>> import networkx as nx, foes_bayes as fb
    >>> karate = nx.Graph(nx.karate_club_graph().edges())
    >>> fb.audit(fb.ERGM("edges + triangle", [-2.4, 0.59], karate)).verdict
    'degenerate'
    """
    TimeBudget.from_seconds(time_budget)
    rng = parallel.create_generator(random_seed)
    seed = int(rng.integers(2**62))
    with parallel.workers(cores, client), enable_progress(progressbar):
        if isinstance(subject, Model):
            if idata is None:
                raise InputError("A model is audited with its fit: fb.audit(model, model.fit()).")
            if data is not None or draws is not None:
                raise InputError(
                    "A model brings its own data and draws. To use others, audit model.distribution(...)."
                )
            fit = ModelFit(subject, idata)
            draws_by_component, classifications = fit.split_draws(fit.blocks), {}
            with track_progress(
                "Auditing networks" * (len(draws_by_component) > 1), len(draws_by_component)
            ) as advance:
                for name, component_draws in draws_by_component.items():
                    component_time_budget = (1.0 if time_budget is None else time_budget) / len(
                        draws_by_component
                    )
                    classifications[name] = DrawClassification(
                        fit.create_adapter(component_draws, rng), component_draws, seed, component_time_budget
                    )
                    advance()
            return Audit(subject.title, classifications, fit.shape, fit, cores)

        family, site_names = (subject, None) if isinstance(subject, Family) else convert_estimator(subject)
        if idata is not None:
            raise InputError(
                "The second argument is a model's fit. Give a distribution its data= or draws= by name."
            )
        title = repr(family)
        while replicates := family.split_replicates():  # every measure is that of one copy (Remark A.2)
            data = None if data is None else _split_replicate_rows(data, family, replicates[0])
            family = replicates[0]
        parameter_draws, sample_shape = (
            (ParameterDraws(family, {}), (1, 1))
            if draws is None
            else ParameterDraws.from_user_input(family, draws)
        )
        if len(parameter_draws) == 1:
            parameter_draws = ParameterDraws(parameter_draws.get_distribution(0), {})
        classification = DrawClassification(
            create_audit_adapter(parameter_draws.family, data, rng, site_names),
            parameter_draws,
            seed,
            time_budget,
        )
        return Audit(title, {SINGLE_COMPONENT: classification}, sample_shape, None, cores)


def _split_replicate_rows(data: Any, family: Family, base_family: Family) -> Any:
    if np.shape(data)[-1:] != (family.n_sites,):
        raise InputError(
            f"The data need rows of {family.n_sites} sites, but their shape is {np.shape(data)}."
        )
    return np.reshape(np.asarray(data), (-1, base_family.n_sites))
