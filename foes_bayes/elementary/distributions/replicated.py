"""Independent copies of a distribution, taken as one."""

import functools
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..._backend.numba_internals import compile_inner_function
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...families.base import START, Family, SiteRule


class Replicated(Family):
    """Independent copies of a distribution, one after another. LREP/N is that of a single copy.

    Parameters
    ----------
    base
        Any distribution.
    copies
        The number of copies.
    """

    def __init__(self, base: Family, copies: int) -> None:
        if not isinstance(base, Family):
            raise InputError(f"base must be a distribution, such as fb.Ising(...), not {base!r}.")
        self.base = base
        self.copies = validate_integer("copies", copies)

    @property
    def n_sites(self) -> int:
        """The number of variables in all copies together."""
        return self.copies * self.base.n_sites

    @property
    def alphabet(self) -> Array:
        """The coding of one copy."""
        return self.base.alphabet

    @property
    def cardinalities(self) -> Array:
        """The number of states of each site."""
        return np.tile(self.base.cardinalities, self.copies)

    @property
    def parameters(self) -> dict[str, Array]:
        """The parameters that the copies share."""
        return self.base.parameters

    def split_replicates(self) -> tuple[Family, int]:
        """Return `base` and `copies`."""
        return self.base, self.copies

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(self.base._rebuild(parameters), self.copies)

    def __neg__(self) -> Self:
        return type(self)(-self.base, self.copies)

    def _log_weights(self, states: Array) -> Array:
        copy_log_weights = self.base._log_weights(states.reshape(-1, self.base.n_sites))
        return copy_log_weights.reshape(-1, self.copies).sum(axis=1)

    def statistics(self, x: ArrayLike) -> dict[str, Array]:
        """Return the statistics of one copy, averaged over the copies."""
        states = self.encode(x)
        copy_outcomes = self.decode(states).reshape(*states.shape[:-1], self.copies, self.base.n_sites)
        return {name: value.mean(axis=-1) for name, value in self.base.statistics(copy_outcomes).items()}

    def site_rule(self) -> SiteRule:
        """Return a rule that passes each copy's sites and workspace to the rule of the base."""
        rule = self.base.site_rule()
        return rule._replace(
            function=_create_replicated_rule(rule.function, rule.allocates),
            integers=np.concatenate([rule.integers, [self.base.n_sites, rule.work_size]], dtype=np.int64),
            work_size=self.copies * rule.work_size,
        )

    def __repr__(self) -> str:
        return f"Replicated({self.base!r}, {self.copies} copies)"


@functools.lru_cache(maxsize=64)
def _create_replicated_rule(function: Callable[..., float], allocates: bool) -> Callable[..., float]:
    base_rule = compile_inner_function(function, allocates)

    def evaluate_rule(
        request: int, reals: Array, packed_integers: Array, workspace: Array, x: Array, site: int, state: int
    ) -> float:
        integers, site_count, workspace_size = packed_integers[:-2], packed_integers[-2], packed_integers[-1]
        log_weight = 0.0
        for k in (
            range(len(x) // site_count)
            if request == START
            else range(site // site_count, site // site_count + 1)
        ):
            copy_workspace = workspace[k * workspace_size : (k + 1) * workspace_size]
            copy_states = x[k * site_count : (k + 1) * site_count]
            log_weight += base_rule(
                request, reals, integers, copy_workspace, copy_states, site % site_count, state
            )
        return log_weight

    return evaluate_rule
