"""The base of RBM, DBM and DBN models: the exact fit, the symmetries of hidden units, and their display."""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...bayes.convergence import list_convergence_problems
from ...bayes.draw_mapping import add_parallel_options
from ...bayes.model import FitSettings
from ...bayes.precision import use_float64
from ...bayes.preconditioning import (
    MAX_DENSE_PARAMETERS,
    PreconditionedChains,
    create_initial_transforms,
    maximize_log_density,
)
from ...bayes.priors.adaptive import AdaptivePrior
from ...bayes.priors.block import Block
from ...bayes.results import count_draws, select_evenly_spaced
from ...bayes.table_model import TableModel
from ...core import parallel
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...core.parallel import Seed
from ...data.patterns import find_patterns
from ...mrf.distributions.spins import enumerate_spins
from ..annealing_path import estimate_independent_fields
from .alignment import align_layers, assign_chain_modes, relabel_units
from .costs import estimate_likelihood_ns, validate_exact_cost
from .weight_plots import plot_weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ...bayes.nuts import NutsSampler

# Budgets are compared with estimated, not measured, times.
_SEARCH_BUDGET_NS, _EXTENSION_BUDGET_NS, _QUERY_BUDGET_NS = 4e9, 6e10, 3e10
_MIN_THREADED_GRADIENT_NS = 5e4
_MAX_THIN = 4
_START_MARGIN = 0.1  # of the interval of a learned C, since the weights at an optimum understate it
_MAX_INVARIANT_COLUMNS, _MAX_SHEARED_UNITS = 12, 6


class LayeredModel(TableModel):
    """A model with layers of hidden units. A subclass calls `_load_table`, then ``super().__init__``."""

    family_name: ClassVar[str]

    def __init__(
        self,
        prior: Any,
        hidden_sizes: Sequence[int],
        bias_names: list[str],
        weight_names: list[str],
        dims: list[str],
    ) -> None:
        self.layers, self._bias_names, self._weight_names = (
            (self.n_sites, *hidden_sizes),
            bias_names,
            weight_names,
        )
        axes, n_visible = ["column", *dims], self.n_sites
        rbm_shape = (n_visible, hidden_sizes[0]) if len(hidden_sizes) == 1 else None
        # Only the blocks adjacent to the visible units can make two outcomes' log weights differ.
        blocks = [
            Block.of_spins(
                name, (axes[k],), self.layers[k : k + 1], n_visible, touches_sites=k == 0, layers=rbm_shape
            )
            for k, name in enumerate(bias_names)
        ] + [
            Block.of_spins(
                name,
                tuple(axes[k : k + 2]),
                self.layers[k : k + 2],
                n_visible,
                interaction=True,
                log_outcome_count=math.log(2) * self._count_bounded_units(k),
                touches_sites=k == 0,
                layers=rbm_shape,
            )
            for k, name in enumerate(weight_names)
        ]
        super().__init__(
            prior,
            blocks,
            {dim: range(layer_size) for dim, layer_size in zip(dims, hidden_sizes, strict=True)},
        )

    def _count_bounded_units(self, layer_index: int) -> int:
        """Count the units over whose outcomes the union bound on one layer of weights is taken.

        With the layers above summed out, a log weight is Lipschitz in Normal weights, so only the layer below counts.
        """
        return self.layers[layer_index]

    @abstractmethod
    def _compute_hidden_means(self, distribution: Any, rows: Array, rng: np.random.Generator) -> Array:
        """Return the means of the first hidden layer given each row's observed cells."""

    @property
    def title(self) -> str:
        """One line that names the model and its data."""
        hidden_description = " + ".join(map(str, self.layers[1:]))
        return f"{self.family_name} with {hidden_description} hidden units, for {self.data_description}"

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        """Return a copy in which each hidden unit has one identity and sign in all draws.

        `fit` does this already; call it on the result of ``pm.sample``. Under a prior that distinguishes the units,
        or prefers a sign, relabelling would change the posterior, and the draws are returned unchanged.
        """
        posterior, result = self.posterior(idata).copy(deep=True), idata.copy()
        self._align_draws({str(name): values.values for name, values in posterior.items()})
        result["posterior"] = idata["posterior"].to_dataset().assign(posterior)
        return result

    def invariants(self, idata: xr.DataTree) -> xr.Dataset:
        """Return quantities that no relabelling of hidden units changes.

        They are the visible biases, the products ``W @ W.T`` of the lowest weights for some pairs of columns, their
        sum of squares and, where it is exact and cheap, the log probabilities of some of the data's rows.
        """
        posterior = self.posterior(idata)
        invariants = self._compute_invariants(posterior)
        rows = self.patterns[select_evenly_spaced(len(self.patterns), 16)]
        if (
            count_draws(posterior) * estimate_likelihood_ns(self.family_name, self.layers, rows)
            < _QUERY_BUDGET_NS / 5
        ):
            with parallel.workers(1):
                log_probabilities = self._stack_over_draws(
                    posterior, lambda distribution, _: self._compute_log_probabilities(distribution, rows), ""
                )
            invariants["row_log_probability"] = (
                ("chain", "draw", "pattern"),
                log_probabilities[..., rows.any(axis=1)],
            )
        return invariants

    def _compute_invariants(self, posterior: xr.Dataset) -> xr.Dataset:
        weights = posterior[self._weight_names[0]].values
        column_indices = select_evenly_spaced(self.n_sites, _MAX_INVARIANT_COLUMNS)
        first_indices, second_indices = np.triu_indices(len(column_indices))
        products = weights[:, :, column_indices] @ weights[:, :, column_indices].swapaxes(2, 3)
        pair_labels = [
            f"{self.columns[i]}, {self.columns[j]}"
            for i, j in zip(column_indices[first_indices], column_indices[second_indices], strict=True)
        ]
        invariants = posterior[["visible_bias"]].assign(
            weight_product=(("chain", "draw", "pair"), products[..., first_indices, second_indices]),
            sum_of_squared_weights=(("chain", "draw"), np.einsum("cdij,cdij->cd", weights, weights)),
        )
        return invariants.assign_coords(pair=pair_labels)

    def convergence_variables(self, idata: xr.DataTree) -> xr.Dataset:
        """Return the aligned parameters and the invariant quantities."""
        posterior = self.posterior(idata if idata.attrs.get("aligned") else self.align(idata))
        return posterior.assign(self.invariants(idata))

    @add_parallel_options
    def hidden_features(
        self, idata: xr.DataTree, table: Any = None, *, draws: int | None = None, random_seed: Seed = 0
    ) -> pd.DataFrame:
        """Return the posterior probability that each unit of the first hidden layer is on, given each row.

        Missing cells are marginalised. If the chains are in different modes, those of the largest group are used. The
        arguments are those of `impute`, except that at most 200 draws are used by default.
        """
        rows, _, inverse = find_patterns(self._encode_rows(table, allow_absent_columns=True))
        draws = min(200, self._get_default_draw_count(rows) or 200) if draws is None else draws
        means = self._average_over_draws(
            self._select_largest_mode(idata), draws, rows, self._compute_hidden_means, "Encoding", random_seed
        )
        return pd.DataFrame(
            (1 + means[inverse]) / 2,
            index=table.index if isinstance(table, pd.DataFrame) else None,
            columns=[f"hidden_{j}" for j in range(self.layers[1])],
        )

    def plot_weights(
        self,
        idata: xr.DataTree,
        *,
        shape: tuple[int, int] | None = None,
        units: int = 100,
        ax: Axes | None = None,
    ) -> Axes:
        """Show the posterior mean weights of the first ``units`` hidden units: as images of ``shape``, or a matrix."""
        mean = self.posterior(self._select_largest_mode(idata))[self._weight_names[0]].values.mean(
            axis=(0, 1)
        )
        return plot_weights(mean[:, : validate_integer("units", units)], self.columns, shape, ax)

    def _get_default_draw_count(self, rows: Array) -> int | None:
        return max(int(_QUERY_BUDGET_NS / self._estimate_query_ns(rows)), 8)

    def _estimate_query_ns(self, rows: Array) -> float:
        observed_rows = rows[rows.any(axis=1)]
        return estimate_likelihood_ns(self.family_name, self.layers, observed_rows) + len(
            rows
        ) * self.n_sites * (5 + self.layers[1] / 4)

    def _select_largest_mode(self, idata: xr.DataTree) -> xr.DataTree:
        if not idata.attrs.get("aligned"):
            return self.align(idata)
        posterior = self.posterior(idata)
        modes = np.array(json.loads(idata.attrs["modes"]))[posterior["chain"].values]
        mode_posterior = (
            posterior if not modes.any() else posterior.isel(chain=modes == np.bincount(modes).argmax())
        )
        return xr.DataTree.from_dict({"posterior": mode_posterior})

    @cached_property
    def _nuts(self) -> NutsSampler:
        from ...bayes.nuts import NutsSampler

        with use_float64():
            return NutsSampler(self._build_pymc_model(), self._reparameterize)

    def _reparameterize(self, values: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Let NUTS move weights relative to their learned scale, which removes the funnel of unidentified units."""
        import pytensor.tensor as pt

        scaled_values, log_jacobian = {}, 0.0
        for block, c_range in self._list_learned_scales():
            factor = values[f"{block.name}_c"] / np.mean(c_range)
            scaled_values[block.name] = factor * values[block.name]
            log_jacobian += block.unit_scale.size * pt.log(factor)
        return scaled_values | self._shear_biases(values | scaled_values), log_jacobian

    def _list_learned_scales(self) -> list[tuple[Block, tuple[float, float]]]:
        """Return each block whose constant C is learned, with the limits of C."""
        return [
            (block, prior.get_c_range(block))
            for block in self.blocks
            if block.interaction and isinstance(prior := self.prior.of(block), AdaptivePrior)
        ]

    def _initialize_learned_scales(self, starts: Array, step_sizes: Array) -> None:
        """Set each learned C in ``starts`` to match the weights at the optimum of the first start."""
        if not (learned_scales := self._list_learned_scales()):
            return
        values = self._nuts.compute_variables(
            maximize_log_density(self._nuts.density, starts[0], step_sizes)[1]
        )
        for block, (lower, upper) in learned_scales:
            c = np.sqrt(np.mean(np.square(values[block.name] / block.unit_scale)))
            fraction = np.clip((c - lower) / (upper - lower), _START_MARGIN, 1 - _START_MARGIN)
            starts[:, self._nuts.slices[f"{block.name}_c"]] = special.logit(fraction)

    def _shear_biases(self, values: dict[str, Any]) -> dict[str, Any]:
        """Let NUTS sample a hidden layer's bias plus the main effect of the layers above, which the data identify.

        The bias alone has a narrow, curved posterior ridge. Relabelling units commutes with this transform.
        """
        import pytensor.tensor as pt

        sheared_biases = {}
        for layer_size, bias_name, upper_bias_name, weight_name in zip(
            self.layers[1:], self._bias_names[1:], self._bias_names[2:], self._weight_names[1:], strict=False
        ):
            # Under a narrow prior on the bias, the sum would have the ridge instead.
            has_wide_prior = self._get_prior_sd(bias_name) >= self._get_prior_sd(weight_name) / 4
            if (
                has_wide_prior
                and layer_size <= _MAX_SHEARED_UNITS
                and values.keys() >= {bias_name, upper_bias_name, weight_name}
            ):
                spins = enumerate_spins(layer_size)
                fields = values[upper_bias_name] + (spins[:, :, None] * values[weight_name]).sum(axis=1)
                log_weights = (pt.softplus(2 * fields) - fields).sum(axis=1)
                sheared_biases[bias_name] = values[bias_name] - (spins * log_weights[:, None]).mean(axis=0)
        return sheared_biases

    def _get_prior_sd(self, name: str) -> float:
        """Return a block's typical prior sd, or 1 if it is unknown."""
        moments = self.prior.moments(next(block for block in self.blocks if block.name == name))
        return 1.0 if moments is None else float(np.median(moments[1]))

    @cached_property
    def _prior_is_symmetric(self) -> bool:
        """Test whether relabelling every hidden layer leaves the prior density of a random value unchanged."""
        prior_moments = [self.prior.moments(block) for block in self.blocks]
        values = {name: draws[0] for name, draws in self.prior_draws(1, 0).items()}

        def compute_density() -> float:
            if not any(moments is None for moments in prior_moments):
                return sum(
                    (((value - block_moments[0]) / block_moments[1]) ** 2).sum()
                    for value, block_moments in zip(values.values(), prior_moments, strict=True)
                    if block_moments
                )
            return self._nuts.compute_log_density(self._nuts.compute_position(values))[0]

        original_density = compute_density()
        for k, layer_size in enumerate(self.layers[1:]):
            arrays = [values[name] for name in (self._bias_names[k + 1], *self._weight_names[k : k + 2])]
            relabel_units(
                arrays, np.roll(np.arange(layer_size), 1), np.where(np.arange(layer_size) == 0, -1, 1)
            )
        return bool(np.isclose(original_density, compute_density(), rtol=1e-9))

    def _align_draws(self, values: Mapping[str, Array]) -> None:
        if self._prior_is_symmetric:
            flat_values = {
                name: array.reshape(-1, *array.shape[2:], copy=False) for name, array in values.items()
            }
            align_layers(
                [flat_values[name] for name in self._bias_names[1:]],
                [flat_values[name] for name in self._weight_names],
            )

    def _build_result(
        self, posterior: xr.Dataset, statistics: xr.Dataset | None, **attrs: Any
    ) -> xr.DataTree:
        """Align the draws in place, and find which chains share a mode."""
        self._align_draws({block.name: posterior[block.name].values for block in self.blocks})
        groups = {"posterior": posterior} | ({} if statistics is None else {"sample_stats": statistics})
        idata = xr.DataTree.from_dict(groups)
        modes = [0] * posterior.sizes["chain"]
        idata.attrs = {"aligned": 1, "modes": json.dumps(modes), "problems": "[]", "approximate": 0} | attrs
        return idata

    def _fit_nuts(
        self,
        settings: FitSettings,
        restarts: int | None = None,
        thin: int | None = None,
        target_accept: float = 0.9,
    ) -> xr.DataTree:
        validate_exact_cost(self.family_name, self.layers, self.patterns)
        if not 0 < target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
        if restarts is None:
            restarts = int(np.clip(_SEARCH_BUDGET_NS / (600 * self._gradient_cost_ns), 4, 32))
        thin = None if thin is None else validate_integer("thin", thin)
        return self._sample_nuts(settings, validate_integer("restarts", restarts), thin, target_accept)

    def _sample_nuts(
        self, settings: FitSettings, restarts: int, thin: int | None, target_accept: float
    ) -> xr.DataTree:
        gradient_ns, thinning, log_density_function = self._gradient_cost_ns, thin or 1, self._nuts.density
        starts, scales, optimized_mask = self._draw_initial_positions(restarts, settings.rng)
        self._initialize_learned_scales(starts, scales * optimized_mask)
        tasks = [(log_density_function, start, scales * optimized_mask) for start in starts]
        with parallel.workers(None if gradient_ns > _MIN_THREADED_GRADIENT_NS else 1):
            optima = parallel.run_tasks(maximize_log_density, tasks, "Finding modes", local=True)
            transforms = create_initial_transforms(
                log_density_function, optima, scales, settings.chains, self._compute_mode_signature
            )
        chains = PreconditionedChains(
            log_density_function, transforms, settings.rng, target_accept=target_accept
        )
        tune = 800 if settings.tune is None else settings.tune
        pilot_draw_count = 3 * tune // 4 if tune >= 200 else 0
        if pilot_draw_count:
            chains.refine_transforms(pilot_draw_count)
        positions, statistics = chains.sample(settings.draws * thinning, tune - pilot_draw_count)
        idata, invariants = self._build_nuts_result(positions, statistics, thinning)

        # A run of ordinary length that has not converged is doubled, and thinned to the same size.
        max_thin = min(
            1 + _EXTENSION_BUDGET_NS / (gradient_ns * float(statistics["n_steps"].sum())), _MAX_THIN
        )
        while (
            thin is None
            and settings.draws >= 500
            and 2 * thinning <= max_thin
            and idata.attrs["problems"] == "[]"
            and list_convergence_problems(invariants, None)
        ):
            new_positions, new_statistics = chains.sample(settings.draws * thinning, tune - pilot_draw_count)
            positions = np.concatenate([positions, new_positions], axis=1)
            statistics, thinning = xr.concat([statistics, new_statistics], "draw"), 2 * thinning
            idata, invariants = self._build_nuts_result(positions, statistics, thinning)
        return idata

    def _compute_mode_signature(self, position: Array) -> Array:
        values = self._nuts.compute_variables(position)
        weights = values[self._weight_names[0]]
        return np.append(
            values["visible_bias"],
            weights @ weights[select_evenly_spaced(self.n_sites, _MAX_INVARIANT_COLUMNS)].T,
        )

    @property
    def _gradient_cost_ns(self) -> float:
        preconditioning_ns = 0.3 * self.n_parameters**2 if self.n_parameters <= MAX_DENSE_PARAMETERS else 0
        return estimate_likelihood_ns(self.family_name, self.layers, self.patterns) + preconditioning_ns + 2e4

    def _draw_initial_positions(
        self, start_count: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return positions near the independent model, the prior's scales, and which coordinates to optimise."""
        nuts, model = self._nuts, self._nuts.model
        centre, scales, optimized_mask, jitter_scales = (
            np.zeros(nuts.dimension),
            np.ones(nuts.dimension),
            *np.ones((2, nuts.dimension)),
        )
        prior_moments = {block.name: self.prior.moments(block) for block in self.blocks}
        if any(moments is None for moments in prior_moments.values()):
            centre = nuts.compute_position()
        for variable in model.free_RVs:
            variable_slice = nuts.slices[variable.name]
            if variable.name not in prior_moments:
                # The joint density of a block and its learned scale is unbounded where both vanish.
                optimized_mask[variable_slice] = jitter_scales[variable_slice] = (
                    not prior_moments.keys() <= nuts.slices.keys() and variable.ndim > 0
                )
            elif (moments := prior_moments[variable.name]) is not None and not model.rvs_to_transforms[
                variable
            ]:
                centre[variable_slice], scales[variable_slice] = moments[0].ravel(), moments[1].ravel()
                if variable.name == "visible_bias":
                    centre[variable_slice] += np.clip(
                        estimate_independent_fields(self.table.spins) - centre[variable_slice],
                        -scales[variable_slice],
                        scales[variable_slice],
                    )
                jitter_scales[variable_slice] = np.minimum(scales[variable_slice], 1)
        return (
            centre + 0.3 * jitter_scales * rng.normal(size=(start_count, nuts.dimension)),
            scales,
            optimized_mask,
        )

    def _build_nuts_result(
        self, positions: Array, statistics: xr.Dataset, thin: int
    ) -> tuple[xr.DataTree, xr.Dataset]:
        divergence_mask = statistics["diverging"].values.reshape(len(positions), -1, thin).any(axis=2)
        statistics = statistics.isel(draw=slice(thin - 1, None, thin)).assign(
            diverging=(("chain", "draw"), divergence_mask)
        )
        posterior = self._nuts.create_dataset(positions[:, thin - 1 :: thin]).copy(deep=True)
        statistics = statistics.assign_coords(draw=posterior["draw"])
        idata = self._build_result(
            posterior, statistics, method="NUTS on the exact likelihood", algorithm="nuts", thin=thin
        )
        invariants = self.invariants(idata)
        if posterior.sizes["draw"] >= 20:
            compared_variables = posterior[self._weight_names].assign(invariants).values()
            modes = assign_chain_modes(
                np.dstack(
                    [variable.values.reshape(*variable.shape[:2], -1) for variable in compared_variables]
                )
            )
            if modes.any():
                problem = _format_multimodality_warning(modes, statistics["lp"].values.mean(axis=1))
                idata.attrs |= {"modes": json.dumps(modes.tolist()), "problems": json.dumps([problem])}
        return idata, invariants


def _format_multimodality_warning(modes: Array, log_densities: Array) -> str:
    groups = "; ".join(
        f"chain {', '.join(map(str, np.flatnonzero(modes == mode)))} at {log_densities[modes == mode].mean():.1f}"
        for mode in np.unique(modes)
    )
    return (
        f"The chains are in {modes.max() + 1} different modes, which no relabelling of hidden units reconciles (mean "
        f"log density: {groups}). Predictions average the modes, but the fraction of chains in a mode is not its "
        "posterior probability, and more draws may not merge them. Summarise the weights one mode at a time."
    )
