"""Run chains from starts far apart, and report whether and how they mix."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..algorithms.mcmc.chain_group import CHAIN_METHODS, create_chain_group
from ..algorithms.mcmc.convergence import MAX_SIMULATION_R_HAT, MULTIMODAL_R_HAT
from ..algorithms.mcmc.latent_units import append_latent_states, get_recorded_distribution
from ..algorithms.mcmc.settings import get_chain_settings
from ..algorithms.mcmc.traces import ConvergenceSummary, Trace
from ..core import parallel
from ..core.arrays import Array, validate_integer
from ..core.errors import AccuracyError, LimitError, create_unknown_name_error
from ..core.parallel import Seed
from ..core.progress import enable_progress
from ..families.base import Family, check_family
from ..families.dispatch import hook
from .exact_mixing import ExactMixing, exact_mixing, has_tractable_transitions
from .initial_states import (
    create_dispersed_states,
    encode_initial_states,
    get_extreme_states,
    get_observed_outcome,
)
from .mode_transitions import find_transition_times, find_two_modes
from .sample import MAX_CHAIN_SITES, MAX_DRAW_BYTES

_MAX_EXACT_TRANSITIONS = 2**17  # 12 binary sites
_RANDOM_START_COUNT = 3
_MAX_CHUNK_CELLS = 2**23
_SHORT_RUN_COST_NS = 3e8


@dataclass(frozen=True, repr=False)
class Mixing:
    """How chains behaved. R-hat, ESS and passages come from the second half of each chain.

    Attributes
    ----------
    r_hat, worst, ess
        The largest R-hat among the log weight, the statistics and the sites on which chains differ most; the
        quantity that
        has it; and the smallest effective sample size.
    chains
        One row per start. ``settling_time`` counts the sweeps until its log weight became typical of its
        second half. Where there are two modes, ``escape_time`` counts those until it first left the mode that
        it fell into (infinite if it never did), and ``passages`` its transitions between them.
    distances
        The number of sites at which each chain (column) differed from the mode after each sweep (row).
    modes
        The two distances around which the chains gathered, or None if they gathered around one.
    exact
        For a small model, the spectral gap and total-variation curves.
    """

    method: str
    r_hat: float
    worst: str
    ess: float
    chains: pd.DataFrame
    distances: pd.DataFrame
    modes: tuple[float, float] | None
    exact: ExactMixing | None

    @property
    def mixed(self) -> bool:
        """Whether the chains agree. Agreement is evidence of mixing, not proof."""
        return self.r_hat < MAX_SIMULATION_R_HAT

    @property
    def passages(self) -> int | None:
        """The number of transitions between the two modes in all chains, or None if only one mode was seen."""
        return None if self.modes is None else int(self.chains["passages"].sum())

    @property
    def escape_times(self) -> dict[str, float]:
        """Each start's escape time in sweeps. Empty if only one mode was seen."""
        return {} if self.modes is None else self.chains["escape_time"].to_dict()

    @property
    def spectral_gap(self) -> float | None:
        """The exact gap of one sweep, for a small model."""
        return None if self.exact is None else self.exact.spectral_gap.value

    @property
    def reasons(self) -> list[str]:
        """The findings, in sentences."""
        method_label = {"gibbs": "Gibbs", "block_gibbs": "Block Gibbs"}.get(
            self.method, self.method.capitalize()
        )
        sentences = [
            f"{method_label} chains from {len(self.chains)} starts {'agree' if self.mixed else 'do not agree'} after "
            f"{len(self.distances):,} sweeps: {ConvergenceSummary(self.r_hat, self.worst, self.ess)}."
        ]
        if self.modes is not None:
            transition_text = (
                f"passed between them {self.passages:,} times" if self.passages else "never cross"
            )
            sentences.append(
                f"They gather in two modes, about {self.modes[0]:.0f} and {self.modes[1]:.0f} sites from the "
                f"likeliest outcome found, and {transition_text}."
            )
        if self.exact is not None:
            spectral_gap = self.exact.spectral_gap
            sentences.append(
                (
                    f"The exact spectral gap is {spectral_gap.value:.3g}, a relaxation time of "
                    f"{1 / spectral_gap.value:.3g} sweeps."
                )
                if spectral_gap.exact
                else f"The spectral gap is below {spectral_gap.upper:g}."
            )
        return sentences

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as JSON values. None stands for an infinite R-hat or escape time."""

        def to_json_number(value: float) -> float | None:
            return float(value) if math.isfinite(value) else None

        return {
            "method": self.method,
            "sweeps": len(self.distances),
            "mixed": self.mixed,
            "r_hat": to_json_number(self.r_hat),
            "ess": to_json_number(self.ess),
            "passages": self.passages,
            "escape_times": {
                start_name: to_json_number(escape_time)
                for start_name, escape_time in self.escape_times.items()
            },
            "spectral_gap": self.spectral_gap,
            "reasons": self.reasons,
        }

    def plot(self, ax: Any = None) -> Any:
        """Draw each chain's distance from the mode, and return the axes."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        for start_name, distance_trace in self.distances.items():
            ax.plot(distance_trace, label=start_name, linewidth=0.8, alpha=0.8)
        ax.set(xlabel="Sweeps", ylabel="Sites that differ from the mode")
        ax.legend(title="Start", fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
        return ax

    def __repr__(self) -> str:
        return "\n".join([*self.reasons, "", self.chains.to_string(float_format="{:.4g}".format)])


def mixing(
    distribution: Family,
    data: Any = None,
    *,
    method: str | None = None,
    sweeps: int = 2000,
    mode: Any = None,
    anti_mode: Any = None,
    random_seed: Seed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = True,
) -> Mixing:
    """Run chains from the data, the mode, its opposite, the anti-mode and random outcomes, and compare them.

    Parameters
    ----------
    distribution
        Any distribution.
    data
        An observed outcome in the family's coding, or a table whose first row is used. A graph model
        brings its own.
    method
        "gibbs", "block_gibbs", "metropolis" or "tempering". By default Gibbs, except that a graph with more
        than 1,000 dyads gets Metropolis, whose sweeps follow the ties.
    sweeps
        The length of each chain.
    mode, anti_mode
        The extreme outcomes, if they are known already.
    random_seed, cores, client, progressbar
        As for `sample`.
    """
    check_family(distribution)
    settings = get_chain_settings(distribution)
    method, statistics_only = method or settings.default_method, not settings.monitors_sites
    if method not in CHAIN_METHODS:
        raise create_unknown_name_error("method", method, CHAIN_METHODS)
    if distribution.n_sites > MAX_CHAIN_SITES:
        raise LimitError(
            f"Chains hold at most {MAX_CHAIN_SITES:,} sites, not {distribution.n_sites:,}. Use fb.audit."
        )
    if (
        8 * validate_integer("sweeps", sweeps, 20) * (64 + (0 if statistics_only else distribution.n_sites))
        > MAX_DRAW_BYTES
    ):
        raise LimitError(
            f"{sweeps:,} sweeps of {distribution.n_sites:,} sites are too many to hold. Take fewer."
        )
    rng = parallel.create_generator(random_seed)
    target = get_recorded_distribution(distribution)
    with parallel.workers(cores, client), enable_progress(progressbar):
        initial_states = _create_initial_states(distribution, target, data, mode, anti_mode, rng)
        chain_group = create_chain_group(target, method, np.array(list(initial_states.values())), rng)
        trace_chunks = []
        distances = []
        chunk_sweeps = max(1, _MAX_CHUNK_CELLS // distribution.n_sites) if statistics_only else sweeps
        for sweep_offset in range(0, sweeps, chunk_sweeps):
            tune = sweeps // 2 if method == "tempering" and not sweep_offset else 0
            trace_chunk = chain_group.run(min(chunk_sweeps, sweeps - sweep_offset), tune=tune)
            assert trace_chunk.states is not None
            mode_states = initial_states["mode"].astype(trace_chunk.states.dtype)
            distances.append(
                [[np.count_nonzero(row != mode_states) for row in chain] for chain in trace_chunk.states]
            )
            trace_chunks.append(replace(trace_chunk, states=None) if statistics_only else trace_chunk)
    trace, distance_traces = Trace.concatenate(trace_chunks, axis=1), np.hstack(distances)
    convergence = ConvergenceSummary.from_trace(trace[:, sweeps // 2 :])
    modes = find_two_modes(distance_traces[:, sweeps // 2 :])
    rows = [
        _summarize_chain(distance_trace, log_weights, modes)
        for distance_trace, log_weights in zip(distance_traces, trace.log_weight, strict=True)
    ]
    return Mixing(
        chain_group.method,
        convergence.r_hat,
        convergence.max_r_hat_name,
        convergence.ess,
        pd.DataFrame(rows, pd.Index(list(initial_states), name="start")),
        pd.DataFrame(distance_traces.T, pd.RangeIndex(1, sweeps + 1, name="sweep"), list(initial_states)),
        modes,
        _try_exact_mixing(distribution, method),
    )


def run_short_mixing_check(
    family: Family, data: Any = None, mode: Any = None, anti_mode: Any = None, random_seed: Seed = 0
) -> Mixing | None:
    """Run `mixing` for a fraction of a second. Return None below 100 sweeps, or on an `AccuracyError`."""
    sweeps = int(min(1000, _SHORT_RUN_COST_NS / (7 * estimate_sweep_nanoseconds(family, mode))))
    if sweeps < 100:
        return None
    options: dict[str, Any] = {
        "mode": mode,
        "anti_mode": anti_mode,
        "random_seed": random_seed,
        "progressbar": False,
    }
    try:
        result = mixing(family, data, sweeps=sweeps, **options)
    except AccuracyError:
        return None
    if result.mixed or result.r_hat > MULTIMODAL_R_HAT:
        return result
    # Chains that nearly converge are slow, not trapped, and need a longer run.
    return mixing(family, data, sweeps=4 * sweeps, **options)


@hook("sampling")
def estimate_sweep_nanoseconds(family: Family, mode: Any) -> float:
    """Estimate the cost of a recorded sweep from sizes alone, so that a seed fixes the result."""
    rule, change_count = family.site_rule(), (family.cardinalities - 1).sum()
    change_cost_ns = (
        2e4 if getattr(rule, "interpreted", False) else 200 + 5 * family.n_sites if rule.allocates else 40
    )
    return change_count * change_cost_ns + rule.reals.size ** (rule.work_size > 1)


def _create_initial_states(
    family: Family, target: Family, data: Any, mode: Any, anti_mode: Any, rng: np.random.Generator
) -> dict[str, Array]:
    def extend_outcome(name: str, outcome: Any) -> Any:
        if outcome is None:
            return None
        states = encode_initial_states(family, name, outcome)[0]
        return target.decode(states if target is family else append_latent_states(family, states, rng))

    if data is None:
        data = get_observed_outcome(family)
    fixed_states = {} if data is None else {"data": target.encode(extend_outcome("data", data))}
    fixed_states |= get_extreme_states(
        target, extend_outcome("mode", mode), extend_outcome("anti_mode", anti_mode)
    )
    return create_dispersed_states(target, len(fixed_states) + _RANDOM_START_COUNT, rng, fixed_states)


def _summarize_chain(
    distance_trace: Array, log_weights: Array, modes: tuple[float, float] | None
) -> dict[str, float]:
    midpoint = len(distance_trace) // 2
    lower_quantile, upper_quantile = np.quantile(log_weights[midpoint:], [0.05, 0.95]) + np.array(
        [-1e-6, 1e-6]
    )
    row = {
        "mean_log_weight": log_weights[midpoint:].mean(),
        "mean_distance": distance_trace[midpoint:].mean(),
        "settling_time": ((log_weights >= lower_quantile) & (log_weights <= upper_quantile)).argmax() + 1,
    }
    if modes is not None:
        transition_times = find_transition_times(distance_trace, modes)
        row |= {
            "escape_time": transition_times[0] + 1.0 if len(transition_times) else math.inf,
            "passages": (transition_times >= midpoint).sum(),
        }
    return row


def _try_exact_mixing(family: Family, method: str) -> ExactMixing | None:
    is_single_site = method in get_chain_settings(family).single_site_methods
    if is_single_site and has_tractable_transitions(family, _MAX_EXACT_TRANSITIONS):
        with contextlib.suppress(AccuracyError):
            return exact_mixing(family, method)
    return None
