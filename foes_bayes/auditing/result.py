"""The verdict and the evidence of an audit."""

import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..adapters import thresholds
from ..adapters.base import Witness
from ..adapters.factory import SINGLE_COMPONENT
from ..adapters.thresholds import DEGENERATE, STABLE, UNDETERMINED, VERDICTS
from ..core import parallel
from ..core.errors import AccuracyError, InputError, LimitError
from ..core.quantity import Quantity
from ..diagnostics.concentration import entropy, modal_set
from ..diagnostics.density_estimation import MAX_FAST_ENUMERATED_OUTCOMES, is_enumerable
from ..diagnostics.flip_sensitivity import flip_sensitivity
from ..diagnostics.growth import Growth
from . import messages
from .classification import DrawClassification
from .model_fit import ModelFit
from .prior_check import PriorCheck, check_prior, compute_prior_draw_count

_MAX_TERM_SHARE_DRAWS, _MAX_PRIOR_DRAWS = 100, 400
_LINE_WIDTH = 100


class AuditEvidence:
    """The verdict and the evidence of an `Audit`, which its plots, report and exports read."""

    def __init__(
        self,
        title: str,
        parts: dict[str, DrawClassification],
        shape: tuple[int, int],
        fit: ModelFit | None = None,
        cores: int | None = None,
    ) -> None:
        self.title, self._classifications, self._fit, self._cores = title, parts, fit, cores
        verdict_masks = np.max(
            [[component.verdicts == name for name in VERDICTS] for component in parts.values()], axis=0
        )
        verdicts = np.array(VERDICTS)[len(VERDICTS) - 1 - verdict_masks[::-1].argmax(axis=0)]
        self.shares = thresholds.compute_verdict_fractions(verdicts)
        self.verdict = thresholds.aggregate_verdict(self.shares)
        self._worst_component = max(
            parts,
            key=lambda name: (
                [parts[name].verdict_fractions[verdict] for verdict in VERDICTS[:0:-1]]
                + [parts[name].adapter.n_sites]
            ),
        )
        self._classification = parts[self._worst_component]
        self._adapter = self._classification.adapter
        self.n_sites = sum(component.adapter.n_sites for component in parts.values())

        def pool_per_site(values: Any) -> Any:
            return np.sum(list(values), axis=0) / self.n_sites

        excess = pool_per_site(
            component.scores.compute_excess_lrep(component.adapter.baseline) for component in parts.values()
        )
        columns = {
            "lrep_per_n_lower": pool_per_site(component.scores.lower for component in parts.values()),
            "lrep_per_n_upper": pool_per_site(component.scores.upper for component in parts.values()),
            "independent_lrep_per_n": pool_per_site(
                component.scores.independent_lrep for component in parts.values()
            ),
            "excess_lower": excess[0],
            "excess_upper": excess[1],
            "misfit_proved": np.any(
                [
                    component.scores.get_misfit_mask(component.adapter.baseline)
                    for component in parts.values()
                ],
                axis=0,
            ),
            "verdict": verdicts,
        }
        coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])} | (fit.coords if fit else {})
        self.draws = xr.Dataset(
            {name: (("chain", "draw"), np.resize(values, shape)) for name, values in columns.items()}, coords
        )

    @contextmanager
    def _use_workers(self) -> Iterator[None]:
        with parallel.workers(self._cores):
            yield

    @property
    def foes(self) -> bool:
        """Whether every outcome is possible, as the theory of instability assumes."""
        return self._classification.non_foes_reason is None

    @property
    def distribution(self) -> Any:
        """The representative draw of the verdict's class; for multiple networks, that of the least stable one."""
        return self._classification.representative

    @property
    def independent_lrep_per_n(self) -> float | None:
        """LREP/N of the best independent model of the data, or None without data."""
        baselines = [component.adapter.baseline for component in self._classifications.values()]
        return (
            sum(baseline.lrep for baseline in baselines if baseline) / self.n_sites
            if any(baselines)
            else None
        )

    @cached_property
    def networks(self) -> pd.DataFrame | None:
        """For a model of several networks, each one's verdict, shares and median LREP/N."""
        if SINGLE_COMPONENT in self._classifications:
            return None
        rows = {
            name: {"verdict": component.verdict, **component.verdict_fractions}
            | {
                f"lrep_per_n_{bound_name}": np.median(getattr(component.scores, bound_name))
                / component.adapter.n_sites
                for bound_name in ("lower", "upper")
            }
            for name, component in self._classifications.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("network")

    @cached_property
    def witness(self) -> Witness | None:
        """An outcome that proves the data improbable under `distribution`, if one was found."""
        classification, baseline = self._classification, self._adapter.baseline
        if (
            not self.foes
            or baseline is None
            or not classification.scores.get_misfit_mask(baseline)[classification.representative_index]
        ):
            return None
        scores, lrep_result = classification.representative_scores, classification.lrep_result
        return Witness(
            lrep_result.mode,
            self._adapter.describe_mode(classification.representative, lrep_result),
            float(scores.advantage),
            float(scores.from_dependence),
            baseline.log_likelihood,
            classification.representative,
        )

    @cached_property
    def reasons(self) -> list[str]:
        """The sentences that explain the verdict."""
        with self._use_workers():
            reasons = messages.explain_verdict(self._classification, self.witness)
        if self._worst_component != SINGLE_COMPONENT:
            reasons.insert(
                0,
                f"A draw takes the worst class of its {len(self._classifications)} networks. Details are for "
                f"{self._worst_component!r}.",
            )
        if self.verdict != DEGENERATE and (fraction := self.shares[DEGENERATE]):
            reasons.append(
                messages.capitalize_sentence(
                    f"{messages.format_percent(fraction)} of the draws are degenerate."
                )
            )
        return reasons

    @cached_property
    def _misfit_reason(self) -> str | None:
        adapter = self._adapter
        if adapter.baseline is None or not self.foes:
            return None
        if self.witness:
            return messages.format_witness_proof(
                self.witness, adapter.unit_label, adapter.baseline.row_count > 1
            )
        if (
            self._worst_component != SINGLE_COMPONENT
        ):  # one network's statistics need not match coefficients that it shares
            return None
        return adapter.detect_misfit(
            self._classification.draws, self.distribution, self._classification.create_rng(1)
        )

    @property
    def misfit(self) -> bool:
        """Whether the model clearly fails to describe the data. A stable model can, and a degenerate one does."""
        return self._misfit_reason is not None

    @cached_property
    def prior(self) -> PriorCheck | None:
        """For a fitted model, whether its prior bounds LREP/N and whether it conflicts with the data."""
        if not (fit := self._fit) or not fit.blocks:
            return None
        is_size_independent = not self._adapter.has_dependence or (
            self._adapter.dependence_limit is None and not self._classification.growing_terms
        )
        return check_prior(fit.model, fit.blocks, is_size_independent, self._classification.create_rng(2))

    @cached_property
    def prior_draws(self) -> xr.Dataset | None:
        """For a fitted model, ``lrep_per_n_lower`` and ``lrep_per_n_upper`` at draws from its prior."""
        if not (fit := self._fit) or not fit.blocks:
            return None
        draw_count = compute_prior_draw_count(fit.model, min(_MAX_PRIOR_DRAWS, self._adapter.map_cell_count))
        draws_by_component = fit.split_draws(
            fit.model.prior_draws(draw_count, self._classification.create_rng(3))
        )
        with self._use_workers():
            scores = [
                self._classifications[name].adapter.score_draws(draws, 0)
                for name, draws in draws_by_component.items()
            ]
        lrep_bounds = {
            bound_name: np.sum([getattr(component_scores, bound_name) for component_scores in scores], axis=0)
            / self.n_sites
            for bound_name in ("lower", "upper")
        }
        return xr.Dataset(
            {f"lrep_per_n_{bound_name}": ("draw", values) for bound_name, values in lrep_bounds.items()}
        )

    @cached_property
    def mixing(self) -> Any:
        """The `mixing` diagnostics of short chains on `distribution`; None if it is too large for a quick run."""
        if not self.foes:
            return None
        with self._use_workers():
            return self._adapter.diagnose_mixing(
                self.distribution, self._classification.lrep_result, self._classification.create_rng(4)
            )

    @cached_property
    def cautions(self) -> list[str]:
        """Warnings about misfit, prior-data conflict, convergence and mixing."""
        cautions = []
        if self._misfit_reason and self.verdict != DEGENERATE:
            cautions.append(f"Misfit, which is not degeneracy: {self._misfit_reason}.")
        if self.prior:
            cautions += [
                f"Prior and data conflict. {conflict}. A wider prior would show whether that matters."
                for conflict in self.prior.conflicts
            ]
        if self._fit:
            cautions += [f"Fit: {problem}" for problem in self._fit.problems]
        if self.mixing is not None and not self.mixing.mixed:
            cautions.append(
                " ".join(["Plain simulation of this model is unreliable.", *self.mixing.reasons[:2]])
            )
        return cautions

    @property
    def notes(self) -> list[str]:
        """How the data and the sample space were treated, and what the prior implies."""
        return self._adapter.notes + ([self.prior.scaling] if self.prior else [])

    @cached_property
    def remedies(self) -> list[str]:
        """Suggested model changes. Empty for a stable model without misfit."""
        if not self.foes:
            return [
                "Give every outcome a positive weight. For a field with evidence, audit its unobserved() part."
            ]
        if self.verdict == UNDETERMINED:
            return [
                "Pass a larger time_budget to narrow the bounds, or audit a smaller member of the family."
            ]
        if self.verdict != STABLE:
            return self._adapter.suggest_remedies(self.distribution, self._classification.verdict)
        return [
            "Refit the parameters to these data, or check that the data are the ones they were fitted to."
        ] * self.misfit

    @cached_property
    def evidence(self) -> dict[str, Quantity]:
        """Measures of `distribution`, each exact, a proved interval or an estimate."""
        if not self.foes:
            return {"LREP/N": Quantity.exactly(math.inf, "an outcome has weight zero")}
        classification, family = self._classification, self.distribution
        quantities = {
            "LREP/N": classification.lrep_result / family.n_sites,
            "Delta_N": flip_sensitivity(family, time_budget=0),
        }
        if is_enumerable(family, MAX_FAST_ENUMERATED_OUTCOMES):
            return quantities | {
                "Entropy": entropy(family),
                "Mass of the 0.1-modal set": modal_set(family).mass,
            }
        concentration = classification.concentration_by_draw.get(classification.representative_index)
        return quantities | (
            {"Entropy": concentration.entropy} if concentration and concentration.entropy is not None else {}
        )

    @cached_property
    def term_shares(self) -> pd.DataFrame:
        """Each term's bound on LREP/N (columns) at up to 100 evenly spaced draws (rows)."""
        self._require_foes()
        return self._adapter.compute_term_shares(
            self._classification.draws.thin_draws(
                min(_MAX_TERM_SHARE_DRAWS, self._adapter.map_cell_count // 4)
            )
        )

    @cached_property
    def growth(self) -> Growth | None:
        """LREP/N at other sizes, with the parameters of `distribution`; None if the family has one size."""
        with self._use_workers():
            return self._adapter.compute_growth(self.distribution) if self.foes else None

    @cached_property
    def predictive_check(self) -> pd.DataFrame | None:
        """Statistics of the data beside the 95% intervals of simulated data; None without data or if too slow."""
        if self._adapter.baseline is None or not self.foes:
            return None
        degenerate_distribution = self.distribution if self._classification.verdict == DEGENERATE else None
        try:
            with self._use_workers():
                return self._adapter.run_predictive_check(
                    self._classification.draws, degenerate_distribution, self._classification.create_rng(5)
                )
        except AccuracyError, LimitError:
            return None

    @property
    def _lrep_summary(self) -> str:
        return messages.format_lrep_summary(
            *(self.draws[f"lrep_per_n_{bound_name}"].values for bound_name in ("lower", "upper"))
        )

    def _require_foes(self) -> None:
        if not self.foes:
            raise InputError(
                f"{self._classification.non_foes_reason} Its LREP is infinite and cannot be decomposed."
            )

    def __repr__(self) -> str:
        lines = [self.title, f"Verdict: {self.verdict}"]
        if (draw_count := self.draws["verdict"].size) > 1:
            class_summary = ", ".join(
                f"{messages.format_percent(fraction)} {name}"
                for name, fraction in self.shares.items()
                if fraction
            )
            lines[-1] += f" ({draw_count:,} draws: {class_summary})"
        lrep_line = f"LREP/N: {self._lrep_summary}."
        if (baseline_lrep := self.independent_lrep_per_n) is not None:
            lrep_line += f" Independent {self._adapter.unit_label}: {messages.format_number(baseline_lrep)}."
        lines += textwrap.wrap(lrep_line, _LINE_WIDTH, subsequent_indent="  ")
        sections = {
            "Why": self.reasons,
            "Caution": self.cautions,
            "Remedy": self.remedies,
            "Note": self.notes,
        }
        for heading, items in sections.items():
            lines += [f"{heading}:"] * bool(items)
            lines += [
                textwrap.fill(
                    item, _LINE_WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
                )
                for item in items
            ]
        return "\n".join(lines)
