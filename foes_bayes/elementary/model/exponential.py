"""A linear or curved exponential family over a user's own statistics."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ...algorithms.exact import enumeration
from ...bayes.priors.block import Block
from ...core.arrays import Array
from ...core.errors import InputError, format_items, warn_user
from ..distributions.exponential import ExponentialFamily
from ..exact.statistic_classes import enumerate_statistic_classes
from .finite import FiniteModel, create_outcome_table
from .iid import DEFAULT_C


class ExponentialFamilyModel(FiniteModel):
    """Independent rows with log weight ``eta @ statistics(row)``, fitted with the exact likelihood.

    Parameters
    ----------
    statistics
        A function of one outcome that returns a number or a list of them.
    data
        One outcome, or a table with one per row. There may be at most 2^22 possible outcomes.
    alphabet
        The numbers or labels that a cell can take.
    prior
        By default `StablePrior`: each coefficient has scale 10 N over the range of its statistic, capped at
        10 over the statistic's typical change at one site.
    names
        A name for each statistic.
    natural, start
        For a curved family: the function from ``theta`` to ``eta``, written with arithmetic and NumPy
        functions such as ``np.exp``, and a plausible ``theta``. Chains begin near ``start``, and the stable
        scales are mapped from ``eta`` to ``theta`` by the Jacobian at ``start``.
    """

    kind = "exponential_family"
    _has_cell_units = False

    def __init__(
        self,
        statistics: Callable[[Array], Any],
        data: Any,
        alphabet: ArrayLike = (0, 1),
        prior: Any = None,
        *,
        names: Sequence[str] | None = None,
        natural: Callable[[Any], Any] | None = None,
        start: ArrayLike | None = None,
    ) -> None:
        if (natural is None) != (start is None):
            raise InputError("A curved family needs both natural and start, and a linear one neither.")
        table, self.statistics = create_outcome_table(data), statistics
        self.family = ExponentialFamily(
            statistics, start, table.shape[1], alphabet, names=names, natural=natural
        )
        self.states, self.columns = self._encode_table(table), list(map(str, table.columns))
        self._class_statistics, self._class_sizes, self._outcome_classes = enumerate_statistic_classes(
            self.family
        )
        terms = [f"theta{k + 1}" for k in range(len(self.family.theta))] if natural else self.family.names
        super().__init__(prior, [self._create_block()], {"term": terms})

    def _create_block(self) -> Block:
        """Return the block of ``theta``, with each coefficient scaled according to Proposition 3.1."""
        family, ranges = self.family, np.ptp(self._class_statistics, axis=0)
        if (constant_mask := ranges <= 1e-10 * abs(self._class_statistics).max(axis=0)).any():
            names = format_items(np.array(family.names)[constant_mask].tolist())
            raise InputError(f"The statistics {names} are the same for every outcome. Drop them.")
        scales = np.minimum(family.n_sites / ranges, 1 / self._compute_typical_changes(ranges))
        if family.natural is None:
            if np.linalg.matrix_rank(
                (self._class_statistics - self._class_statistics[0]) / ranges, 1e-7
            ) < len(ranges):
                warn_user(
                    "Some statistic is a linear function of the others, so only the prior identifies them."
                )
            return Block("theta", ("term",), scales, ranges / family.n_sites, DEFAULT_C)
        slopes = optimize.approx_fprime(family.theta, lambda theta: self._compute_etas(theta[None])[0])
        max_slopes = (abs(slopes).reshape(len(scales), -1) / scales[:, None]).max(axis=0)
        if (zero_slope_mask := max_slopes * scales.min() < 1e-6).any():
            raise InputError(
                f"natural does not change with theta{zero_slope_mask.argmax() + 1} at start. Start elsewhere."
            )
        return Block("theta", ("term",), 1 / max_slopes, np.inf, DEFAULT_C)

    def _compute_typical_changes(self, ranges: Array) -> Array:
        """Average each statistic's non-zero changes at one site, over a fixed sample of outcomes."""
        family, rng, sample_count = self.family, np.random.default_rng(0), 4096
        states = rng.integers(family.cardinalities, size=(sample_count, family.n_sites))
        changed_states, alphabet_size = states.copy(), len(family.alphabet)
        changed_states[np.arange(sample_count), rng.integers(family.n_sites, size=sample_count)] += (
            rng.integers(1, alphabet_size, sample_count)
        )
        changes = abs(
            self._class_statistics[self._get_classes(changed_states % alphabet_size)]
            - self._class_statistics[self._get_classes(states)]
        )
        nonzero_counts = (changes > 1e-9 * ranges).sum(axis=0)
        return np.where(nonzero_counts, changes.sum(axis=0) / np.maximum(nonzero_counts, 1), ranges)

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        form, (row_count, site_count) = "Curved" if self.family.natural else "Linear", self.states.shape
        return (
            f"{form} exponential family of {format_items(self.family.names)}: "
            f"{row_count:,} rows of {site_count} sites"
        )

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior. `load` must be given the functions again."""
        curved_arguments = (
            {"natural": self.family.natural, "start": self.family.theta} if self.family.natural else {}
        )
        return (
            super().arguments()
            | {"statistics": self.statistics, "names": self.family.names}
            | curved_arguments
        )

    def likelihood(self, name: str, theta: Any, **options: Any) -> Any:
        """Add the data, as state numbers from 0, to the current PyMC model, given your own ``theta``."""
        import pymc as pm
        import pytensor.tensor as pt

        alphabet_size, n_sites = len(self.family.alphabet), self.family.n_sites
        strides = alphabet_size ** np.arange(n_sites)[::-1]

        def compute_log_weights(eta: Any) -> Any:
            return pt.dot(self._class_statistics, eta.reshape((-1,)))

        def create_distribution(eta: Any, size: Any) -> Any:
            class_indices = pm.Categorical.dist(
                logit_p=compute_log_weights(eta) + np.log(self._class_sizes), size=size
            )
            class_offsets = pt.as_tensor(self._class_sizes.cumsum() - self._class_sizes)
            class_sizes = pt.as_tensor(self._class_sizes)
            member_indices = class_offsets[class_indices] + pm.DiscreteUniform.dist(
                0, class_sizes[class_indices] - 1
            )
            return pt.as_tensor(self._outcomes_by_class)[member_indices][..., None] // strides % alphabet_size

        def compute_logp(value: Any, eta: Any) -> Any:
            classes = pt.as_tensor(self._outcome_classes)[
                (pt.clip(value, 0, alphabet_size - 1) * strides).sum(axis=-1)
            ]
            log_probabilities = compute_log_weights(eta)[classes] - self._build_symbolic_log_z(
                eta.reshape((-1,))
            )
            return pt.switch(
                ((value >= 0) & (value < alphabet_size)).all(axis=-1), log_probabilities, -np.inf
            )

        eta = pt.specify_shape(self._build_symbolic_eta(pt.as_tensor(theta)), len(self.family.names))
        settings = {"signature": "(k)->(n)", "dtype": "int64", "observed": self.states} | options
        return pm.CustomDist(name, eta, dist=create_distribution, logp=compute_logp, **settings)

    @cached_property
    def _outcomes_by_class(self) -> Array:
        return np.argsort(self._outcome_classes, kind="stable")

    def _get_classes(self, states: Array) -> Array:
        return self._outcome_classes[enumeration.encode_indices(self.family, states)]

    def _draw_states(self, family: Any, rng: np.random.Generator) -> Array:
        probabilities = special.softmax(self._class_statistics @ family.eta + np.log(self._class_sizes))
        class_indices = rng.choice(len(probabilities), len(self.states), p=probabilities)
        member_indices = (
            self._class_sizes.cumsum()[class_indices] - 1 - rng.integers(self._class_sizes[class_indices])
        )
        return enumeration.decode_indices(family, self._outcomes_by_class[member_indices])

    def _get_initial_theta(self) -> Array:
        return self.family.theta

    def _compute_etas(self, thetas: Array) -> Array:
        if self.family.natural is None:
            return thetas
        return np.array([self.family.with_parameters(theta=theta).eta for theta in thetas])

    def _build_symbolic_eta(self, theta: Any) -> Any:
        import pytensor.tensor as pt

        if self.family.natural is None:
            return theta
        try:
            eta = self.family.natural(pt.specify_shape(theta, self.family.theta.shape))
            return pt.stack(list(eta)) if isinstance(eta, list | tuple | np.ndarray) else pt.atleast_1d(eta)
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            raise InputError(
                "natural must also work on a PyTensor vector, for its gradient. Write it with indexing, "
                f"arithmetic and NumPy functions such as np.exp, without branches or the math module: {error}"
            ) from error
