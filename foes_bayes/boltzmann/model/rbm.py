"""The Bayesian restricted Boltzmann machine."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ...bayes.model import FitSettings
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import LimitError, check_options, create_unknown_name_error, warn_user
from ...core.progress import track_progress
from ...data.binary import Threshold
from ...data.patterns import Patterns
from ..distributions.rbm import RBM
from ..exact import solver
from ..exact.rbm import compute_row_log_probabilities
from . import rbm_queries
from .costs import estimate_likelihood_ns
from .layered import LayeredModel
from .penalty import Penalty, unpack_parameters
from .persistent_chains import find_mode, plan_langevin_steps, sample_langevin

#: The maximum cost of a gradient, in estimated nanoseconds, for which `fit` chooses the exact likelihood.
MAX_AUTO_NUTS_GRADIENT_NS = 3e6
#: Limits on the weight count, the layer size, and the memory for stochastic-gradient draws.
MAX_WEIGHT_COUNT, MAX_LAYER_UNITS, MAX_STORED_BYTES = 2**23, 4096, 2**28
_LANGEVIN_BUDGET_NS = 3e10
_COLLAPSE_THRESHOLD_SDS = 0.3  # prior standard deviations


class RBMModel(LayeredModel):
    """A Bayesian restricted Boltzmann machine, with the blocks ``visible_bias``, ``hidden_bias`` and ``weights``.

    Parameters
    ----------
    table
        Rows of 0/1, -1/+1, booleans or yes/no, as a DataFrame, array or sparse matrix. NaN is marginalised.
    n_hidden
        The number of hidden units.
    prior
        By default `AdaptivePrior`. Parameters refer to spins coded -1 and +1.
    threshold
        Code values at or above it as 1: one number, or one per named column.

    Notes
    -----
    `fit` takes ``method``, and records its choice in ``attrs["algorithm"]`` and ``attrs["approximate"]``:

    ``"auto"``
        "nuts" where a gradient takes at most a few milliseconds, and "sgld" beyond.
    ``"nuts"``
        The exact likelihood. Options: ``restarts``, the optimisations that look for modes; ``thin``, which by
        default rises to at most 4 if the chains need it; and ``target_accept``.
    ``"sgld"``
        Approximate draws by stochastic gradients and persistent chains, around one mode. Options: those of
        "map", for finding that mode, and ``thin``. At most 256 MB of draws are stored.
    ``"map"``
        The posterior mode, as one draw. Options: ``steps`` and, where gradients are exact, ``restarts``.

    The default prior learns the weights' constant C. "nuts" draws it as ``weights_c``; the other methods estimate it
    by empirical Bayes, and record it in ``attrs["weights_c"]``.
    """

    kind, family_name = "rbm", "RBM"

    def __init__(self, table: Any, n_hidden: int, prior: Any = None, *, threshold: Threshold = None) -> None:
        self.n_hidden = validate_integer("n_hidden", n_hidden)
        self._load_table(table, threshold)
        if (
            self.n_sites * self.n_hidden > MAX_WEIGHT_COUNT
            or max(self.n_sites, self.n_hidden) > MAX_LAYER_UNITS
        ):
            raise LimitError(
                f"An RBM may have {MAX_WEIGHT_COUNT:,} weights and {MAX_LAYER_UNITS:,} units in a layer, not "
                f"{self.n_sites:,} x {self.n_hidden:,}. Use fewer hidden units or columns."
            )
        super().__init__(prior, [self.n_hidden], ["visible_bias", "hidden_bias"], ["weights"], ["hidden"])

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments other than the prior."""
        return super().arguments() | {"n_hidden": self.n_hidden}

    def distribution(self, parameters: Mapping[str, Any]) -> RBM:
        """Return the RBM at one value of the blocks."""
        return RBM(*(parameters[block.name] for block in self.blocks))

    def score(self, idata: xr.DataTree, table: Any = None, **options: Any) -> Array:
        """Return the log posterior predictive probability of each row's observed cells.

        See `TableModel.score`. Where log Z cannot be enumerated it is annealed, and a notice says so.
        """
        scores = super().score(idata, table, **options)
        if not self._has_exact_likelihood:
            warn_user(
                "These scores are estimates: each draw's log Z was annealed, aiming at a standard error of "
                f"{rbm_queries.LOG_Z_TOLERANCE}. That error is shared by all rows."
            )
        return scores

    def compute_log_likelihood(self, idata: xr.DataTree, **options: Any) -> xr.DataTree:
        """Return a copy of the fit with each row's ``log_likelihood``; see `TableModel.compute_log_likelihood`."""
        if not self._has_exact_likelihood:
            raise LimitError(
                "Leave-one-out weights need each draw's exact log Z, and this RBM is too large for that. Compare "
                "models by their score on held-out rows."
            )
        return super().compute_log_likelihood(idata, **options)

    def _add_likelihood(self, variables: dict[str, Any]) -> None:
        from .distributions import RBMRows

        self._add_observed_variable(RBMRows, *variables.values())

    def _count_stored_values(self, options: Mapping[str, Any]) -> int:
        # Only NUTS stores every draw: SGLD thins to MOST_STORED_BYTES, and MAP returns one point.
        uses_nuts = self._select_method(options.get("method", "auto")) == "nuts"
        return super()._count_stored_values(options) if uses_nuts else 0

    def _select_method(self, method: str) -> str:
        if method != "auto":
            return method
        return (
            "nuts"
            if estimate_likelihood_ns("RBM", self.layers, self.patterns) <= MAX_AUTO_NUTS_GRADIENT_NS
            else "sgld"
        )

    def _fit(self, settings: FitSettings, method: str = "auto", **options: Any) -> xr.DataTree:
        methods: dict[str, Any] = {
            "nuts": self._fit_nuts,
            "sgld": self._fit_langevin,
            "map": self._fit_mode,
        }
        method = self._select_method(method)
        if method not in methods:
            raise create_unknown_name_error("method", method, ["auto", *methods])
        check_options(method, options, methods[method])
        return methods[method](settings, **options)

    def _find_mode(self, settings: FitSettings, **search_options: int | None) -> tuple[Penalty, Array, bool]:
        search_options = {
            name: None if value is None else validate_integer(name, value)
            for name, value in search_options.items()
        }
        penalty = Penalty.from_prior(self.prior, self.blocks)
        patterns = Patterns(self.patterns, self.counts, self._pattern_indices)
        mode, penalty, is_exact = find_mode(
            self.table.spins, patterns, penalty, settings.rng, **search_options
        )
        if np.abs(unpack_parameters(mode / penalty.scale)["weights"]).max() < _COLLAPSE_THRESHOLD_SDS:
            warn_user(
                "At the mode the prior shrinks all weights to about 0, so the columns are modelled as independent. If "
                "they are not, use fewer hidden units or a prior with a larger c."
            )
        return penalty, mode, is_exact

    def _fit_mode(
        self, settings: FitSettings, steps: int | None = None, restarts: int | None = None
    ) -> xr.DataTree:
        penalty, mode, is_exact = self._find_mode(settings, steps=steps, restarts=restarts)
        gradient_source = "the exact likelihood" if is_exact else "persistent chains"
        method = f"MAP estimate by {gradient_source}: one point, with no uncertainty"
        return self._build_result(
            self._label_draws(unpack_parameters(mode[None, None])),
            None,
            method=method,
            algorithm="map",
            approximate=1,
            **self._get_learned_c(penalty),
        )

    def _fit_langevin(
        self, settings: FitSettings, steps: int | None = None, restarts: int = 16, thin: int | None = None
    ) -> xr.DataTree:
        _, step_size, step_ns = plan_langevin_steps(self.n_rows, *self.layers)
        if thin is None:
            thin = int(
                np.clip(
                    _LANGEVIN_BUDGET_NS / (step_ns * settings.chains * settings.draws),
                    1,
                    math.ceil(1 / step_size),
                )
            )
        step_count = settings.draws * validate_integer("thin", thin)
        tune = max(step_count // 5, 100) if settings.tune is None else settings.tune
        stored_draw_count = min(
            settings.draws, max(MAX_STORED_BYTES // (4 * self.n_parameters * settings.chains), 1)
        )
        penalty, mode, _ = self._find_mode(settings, steps=steps, restarts=restarts)
        draws = np.empty((settings.chains, stored_draw_count, *mode.shape), np.float32)
        thinning = step_count // stored_draw_count
        with track_progress("Sampling", settings.chains * (tune + stored_draw_count * thinning)) as advance:
            tasks = [
                (self.table.spins, penalty, mode, tune, thinning, chain_draws, rng, advance)
                for chain_draws, rng in zip(draws, settings.rng.spawn(settings.chains), strict=True)
            ]
            parallel.run_tasks(sample_langevin, tasks, local=True)
        caveat = (
            "These draws are approximate: they come from stochastic-gradient Langevin dynamics with persistent chains, "
            "around one mode, and not from the exact likelihood. Intervals of parameters may be too narrow."
        ) + f" To fit in memory, {stored_draw_count} of each chain's {settings.draws} draws were stored." * (
            stored_draw_count < settings.draws
        )
        return self._build_result(
            self._label_draws(unpack_parameters(draws)),
            None,
            method="approximate: stochastic-gradient Langevin dynamics with persistent chains",
            algorithm="sgld",
            approximate=1,
            thin=thinning,
            problems=json.dumps([caveat]),
            **self._get_learned_c(penalty),
        )

    def _get_learned_c(self, penalty: Penalty) -> dict[str, float]:
        """Return the empirical-Bayes estimate of the weights' C as an attribute of the fit, if there is one."""
        if penalty.weight_scale_range is None:
            return {}
        return {"weights_c": penalty.weight_scale / float(self.blocks[-1].unit_scale.max())}

    @property
    def _has_exact_likelihood(self) -> bool:
        return solver.estimate_enumeration_ns(*self.layers) <= rbm_queries.MAX_EXACT_LOG_Z_NS

    @property
    def examples(self) -> Array:
        """At most 2,000 evenly spaced rows of spins, from which annealing starts."""
        return self.table.spins[:: self.n_rows // 2000 + 1]

    def _estimate_query_ns(self, rows: Array) -> float:
        sweep_ns, row_ns = 0.05 * self.n_sites * self.n_hidden + 4 * sum(self.layers), 0.0
        if len(observed_rows := rows[rows.any(axis=1)]):
            row_ns = np.minimum(
                rbm_queries.estimate_row_ns(self.n_hidden, observed_rows), 1e5 * sweep_ns
            ).sum()
        log_z_ns = (
            solver.estimate_enumeration_ns(*self.layers) if self._has_exact_likelihood else 1e6 * sweep_ns
        )
        return float(log_z_ns + row_ns + len(rows) * rbm_queries.SWEEPS_PER_DRAW * sweep_ns)

    def _compute_log_probabilities(self, distribution: RBM, rows: Array) -> Array:
        if len(rows) * solver.estimate_enumeration_ns(*self.layers) < 1e8:
            return compute_row_log_probabilities(*distribution.parameters.values(), rows)
        # Seeded by the draw, so that a score is a function of its arguments, with errors that differ across draws.
        rng = np.random.default_rng(distribution.visible_bias.view(np.uint64))
        return rbm_queries.compute_log_probabilities(
            distribution, rows, rbm_queries.compute_log_z(distribution, self.examples, rng).value, rng
        )

    def _sample_missing_cells(self, distribution: RBM, rows: Array, rng: np.random.Generator) -> Array:
        return rbm_queries.draw_missing_cells(distribution, rows, self.examples, rng)

    def _compute_conditional_means(self, distribution: RBM, rows: Array, rng: np.random.Generator) -> Array:
        return rbm_queries.compute_conditional_means(distribution, rows, rng)[:, : self.n_sites]

    def _compute_hidden_means(self, distribution: RBM, rows: Array, rng: np.random.Generator) -> Array:
        return rbm_queries.compute_conditional_means(distribution, rows, rng)[:, self.n_sites :]
