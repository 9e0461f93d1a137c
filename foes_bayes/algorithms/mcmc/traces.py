"""Draws from a group of chains, and their convergence summary."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ...core.parallel import check_cancelled
from ...families.base import Family
from .convergence import MAX_SIMULATION_R_HAT, compute_r_hat_and_ess

_MAX_CHUNK_CELLS = 2**20
_MAX_MONITORED_SITES = 3
_MAX_MONITORED_STATISTICS = 32


@dataclass(frozen=True)
class Trace:
    """Draws whose first axes are chain and draw. ``states`` is None where outcomes were not kept."""

    states: Array | None
    log_weight: Array
    statistics: dict[str, Array]

    @classmethod
    def from_states(cls, family: Family, states: Array, log_weight: Array | None = None) -> Trace:
        """Measure state numbers of shape (chain, draw, site)."""
        rows, statistic_chunks, log_weight_chunks = states.reshape(-1, family.n_sites), [], []
        chunk_size = max(1, min(_MAX_CHUNK_CELLS // family.n_sites, 4096))
        for offset in range(0, len(rows), chunk_size):
            check_cancelled()
            chunk = rows[offset : offset + chunk_size]
            statistic_chunks.append(family.statistics(family.decode(chunk)))
            if log_weight is None:
                log_weight_chunks.append(family._log_weights(chunk.astype(np.int64)))
        shape = states.shape[:2]
        statistics = {
            name: np.concatenate([chunk[name] for chunk in statistic_chunks]).reshape(shape)
            for name in statistic_chunks[0]
        }
        return cls(
            states,
            np.concatenate(log_weight_chunks).reshape(shape) if log_weight is None else log_weight,
            statistics,
        )

    @classmethod
    def concatenate(cls, traces: list[Trace], axis: int) -> Trace:
        """Concatenate traces along the chain axis (0) or the draw axis (1)."""
        states = [trace.states for trace in traces if trace.states is not None]
        return cls(
            np.concatenate(states, axis) if states else None,
            np.concatenate([trace.log_weight for trace in traces], axis),
            {
                name: np.concatenate([trace.statistics[name] for trace in traces], axis)
                for name in traces[0].statistics
            },
        )

    def __getitem__(self, index: tuple[slice | Array, slice | Array]) -> Trace:
        return Trace(
            None if self.states is None else self.states[index],
            self.log_weight[index],
            {name: values[index] for name, values in self.statistics.items()},
        )


@dataclass(frozen=True)
class ConvergenceSummary:
    """The largest R-hat, the quantity that has it, and the smallest effective sample size."""

    r_hat: float
    max_r_hat_name: str
    ess: float

    @classmethod
    def from_trace(cls, trace: Trace, *, include_sites: bool = True) -> ConvergenceSummary:
        """Diagnose the log weight, the statistics, and the sites on which the chains differ most."""
        monitored_values = dict(list(trace.statistics.items())[:_MAX_MONITORED_STATISTICS])
        monitored_values["the log weight"] = trace.log_weight
        if include_sites and trace.states is not None:
            monitored_values |= _select_discrepant_sites(trace.states)
        diagnostics = {name: _diagnose_statistic(values) for name, values in monitored_values.items()}
        max_r_hat_name = max(diagnostics, key=lambda name: diagnostics[name][0])
        return cls(
            diagnostics[max_r_hat_name][0], max_r_hat_name, min(ess for _, ess in diagnostics.values())
        )

    @property
    def converged(self) -> bool:
        """Whether R-hat is below the limit."""
        return self.r_hat < MAX_SIMULATION_R_HAT

    def __str__(self) -> str:
        return f"R-hat is {self.r_hat:.3g} for {self.max_r_hat_name}, and the effective sample size is {self.ess:.0f}"


def _diagnose_statistic(values: Array) -> tuple[float, float]:
    """Return R-hat and ESS of a discrete statistic, which may be constant or come from one chain."""
    if values.dtype != bool:  # rounding errors must not give equal values different ranks
        values = (values / (float(abs(values).max()) or 1.0)).round(10)
    if float(values.max()) - float(values.min()) < 1e-9:
        return 1.0, float(values.size)
    if len(values) == 1:
        values = values[0, : values.size // 2 * 2].reshape(2, -1)
    r_hat, ess = compute_r_hat_and_ess(values)
    return float(np.fmax(r_hat, 1.0)), float(ess)


def _select_discrepant_sites(states: Array) -> dict[str, Array]:
    """Find where chains differ most. Modes can agree in every statistic, as an antiferromagnet's do."""
    reference_state = states[0, -1]
    match_fractions = np.array([(chain == reference_state).mean(axis=0) for chain in states])
    sites = np.argsort(-np.ptp(match_fractions, axis=0), kind="stable")[:_MAX_MONITORED_SITES]
    return {f"site {site}": states[..., site] == reference_state[site] for site in sites}
