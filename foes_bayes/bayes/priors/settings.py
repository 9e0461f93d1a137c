"""Convert a user's prior, given as a Python object or as saved settings, to a `Prior`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import InputError, create_unknown_name_error
from .adaptive import AdaptivePrior
from .base import Prior
from .generic import BlockPriors, CodePrior, NormalPrior, PyMCPrior
from .sparse import SparsePrior
from .stable import KaplanPrior, StablePrior

PRIOR_CLASSES: dict[str, Callable[..., Prior]] = {
    "adaptive": AdaptivePrior,
    "stable": StablePrior,
    "kaplan": KaplanPrior,
    "sparse": SparsePrior,
    "normal": NormalPrior,
    "pymc": PyMCPrior,
}


def convert_to_prior(prior: Any, default: Prior | None = None) -> Prior:
    """Accept None (the default), a prior, anything that `CodePrior` takes, or a mapping from block names."""
    default = default or StablePrior()
    if prior is None:
        return default
    if isinstance(prior, BlockPriors) and not prior.has_default:
        return BlockPriors(prior.priors, default)
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return BlockPriors({name: convert_to_prior(value, default) for name, value in prior.items()}, default)
    if not isinstance(prior, type) and (
        callable(prior) or hasattr(prior, "create_variable") or getattr(prior, "owner", None)
    ):
        return CodePrior(prior)
    raise InputError(
        f"{prior!r} is not a prior. Give StablePrior(), NormalPrior(mu, sigma), a PyMC distribution such as "
        "pm.StudentT.dist(nu=4), or a dict from block names to these."
    )


def prior_from_settings(settings: Mapping[str, Any]) -> Prior:
    """Build a prior from plain values: ``kind``, that kind's arguments, and optionally ``blocks``."""
    if not isinstance(settings, Mapping):
        raise InputError(f"A prior's settings must be a table of keys, not {settings!r}.")
    arguments = dict(settings)
    kind, blocks = arguments.pop("kind", "stable"), arguments.pop("blocks", None)
    if kind == "code":
        raise InputError(
            "This fit's prior is Python code, which a file does not hold. Pass it: load(path, prior=...)."
        )
    if kind not in PRIOR_CLASSES:
        raise create_unknown_name_error("kind of prior", kind, PRIOR_CLASSES)
    accepted_parameters = inspect.signature(PRIOR_CLASSES[kind]).parameters
    if kind == "pymc":
        if "distribution" not in arguments:
            raise InputError("A prior of kind 'pymc' needs the key 'distribution'.")
    elif unknown_keys := sorted(arguments.keys() - accepted_parameters.keys()):
        raise create_unknown_name_error(
            f"setting of a {kind} prior", unknown_keys[0], [*accepted_parameters, "kind", "blocks"]
        )
    prior = PRIOR_CLASSES[kind](**arguments)
    if blocks is None:
        return prior
    default = None if settings.keys() == {"blocks"} else prior
    return BlockPriors({name: prior_from_settings(block) for name, block in blocks.items()}, default)
