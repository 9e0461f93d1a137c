"""Format numbers and the explanations of a verdict."""

import math
import re

import numpy as np

from ..adapters.base import Witness
from ..adapters.thresholds import DEGENERATE, STABLE, UNDETERMINED, UNSTABLE
from ..core.arrays import Array
from .classification import DrawClassification

HEADLINES = {
    STABLE: "Dependence neither collapses the mass nor drives LREP/N out of bounds.",
    UNSTABLE: "Not degenerate at this size, but its probabilities are too sensitive to rely on.",
    DEGENERATE: "The mass sits on a sliver of the possible outcomes.",
    UNDETERMINED: "The evidence does not decide.",
}


def format_number(value: float, digits: int = 3) -> str:
    """Format ``value`` with ``digits`` significant digits, avoiding an exponent unless it is very large or small."""
    if math.isnan(value):
        return "unknown"
    if math.isinf(value):
        return "infinite"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def format_interval(lower: float, upper: float) -> str:
    """Format proved bounds as an exact value, a lower bound or an interval."""
    if lower == upper:
        return f"{format_number(lower)} (exact)"
    if math.isinf(upper):
        return f"at least {format_number(lower)} (proved; no upper bound is known)"
    digits = next(
        (
            precision
            for precision in range(3, 7)
            if format_number(lower, precision) != format_number(upper, precision)
        ),
        3,
    )
    return f"between {format_number(lower, digits)} and {format_number(upper, digits)} (proved)"


def format_percent(fraction: float) -> str:
    """Format ``fraction`` as a percentage that rounds to neither 0% nor 100%."""
    return "under 1%" if 0 < fraction < 0.01 else "over 99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_outcome_count(entropy: float) -> str:
    """Format the effective number of outcomes for an ``entropy`` in nats."""
    return (
        format_number(math.exp(entropy), 2)
        if entropy < math.log(1e6)
        else f"10^{entropy / math.log(10):,.0f}"
    )


def capitalize_sentence(text: str) -> str:
    """Capitalise a clause."""
    return re.sub(r"^\w", lambda match: match[0].upper(), text)


def format_lrep_summary(lower: Array, upper: Array) -> str:
    """Summarise LREP/N over draws."""
    if lower.size == 1:
        return format_interval(float(lower.flat[0]), float(upper.flat[0]))
    lower_quantile = np.quantile(lower, 0.05, method="lower")
    upper_quantile = np.quantile(upper, 0.95, method="higher")
    median = format_interval(*(float(np.quantile(bounds, 0.5, method="lower")) for bounds in (lower, upper)))
    return (
        f"{median} at the median, and {format_number(lower_quantile)} to {format_number(upper_quantile)} in "
        "90% of draws"
    )


def format_witness_proof(witness: Witness, unit_label: str, per_row: bool) -> str:
    """Return a clause that states the log-likelihood bound that ``witness`` proves."""
    data_label, scale_suffix = ("the average row of data", " per row") if per_row else ("the data", "")
    return (
        f"{witness.description} is e^{format_number(witness.advantage)} times as likely as {data_label}, "
        f"which proves a log-likelihood of at most {format_number(-witness.advantage)}{scale_suffix}, where "
        f"independent {unit_label} reach {format_number(witness.independent_log_likelihood)}"
    )


def explain_verdict(classification: DrawClassification, witness: Witness | None) -> list[str]:
    """Return the sentences that explain the verdict of ``classification``."""
    if classification.non_foes_reason:
        return [
            classification.non_foes_reason,
            "LREP is then infinite, and the theory of instability does not apply.",
        ]
    sentences = [*_explain_concentration(classification, witness), *_explain_sensitivity(classification)]
    if classification.verdict == UNSTABLE:
        sentences = sentences[::-1]
    if (
        classification.verdict != DEGENERATE
        and classification.adapter.baseline
        and (multiplier := classification.adapter.find_degeneracy_multiplier(classification.draws))
    ):
        sentences.append(
            f"With the dependence {format_percent(multiplier - 1)} stronger, a witness would prove the model "
            "degenerate."
        )
    return sentences


def _explain_concentration(classification: DrawClassification, witness: Witness | None) -> list[str]:
    adapter = classification.adapter
    concentration = classification.concentration_by_draw.get(classification.representative_index)
    sentences = []
    draw_qualifier = "At a typical draw, " if len(classification.draws) > 1 else ""
    if classification.verdict == DEGENERATE and witness and adapter.baseline:
        fraction = min(witness.from_dependence / witness.advantage, 1)
        proof = format_witness_proof(witness, adapter.unit_label, adapter.baseline.row_count > 1)
        sentences.append(
            f"{capitalize_sentence(draw_qualifier + proof)}. "
            f"Dependence gives it {'all' if fraction == 1 else format_percent(fraction)} of that advantage."
        )
        draw_qualifier = "There, " if draw_qualifier else ""
    elif (
        adapter.baseline
        and adapter.has_dependence
        and not classification.scores.get_outweighed_mask(adapter.baseline).any()
    ):
        scope_qualifier = "at any draw " if draw_qualifier else ""
        sentences.append(
            f"No outcome was found {scope_qualifier}to which dependence gives enough weight to make the data "
            "improbable."
        )
    if classification.unknown_collapse_mask[classification.representative_index]:
        sentences.append(
            "The entropy could not be measured well enough to tell whether the mass has collapsed."
        )
    elif concentration and concentration.entropy is not None and adapter.has_dependence:
        accuracy_label = "exact" if concentration.entropy.exact else "estimated"
        outcome_count_clause = (
            f"the effective number of outcomes is {format_outcome_count(concentration.entropy.value)} "
            f"({accuracy_label})"
        )
        reference_clause = (
            f"against {format_outcome_count(concentration.reference_entropy)} without dependence"
        )
        if concentration.is_collapsed:
            mode_description = adapter.describe_mode(
                classification.representative, classification.lrep_result
            )
            sentences.append(
                capitalize_sentence(
                    f"{draw_qualifier}{outcome_count_clause}, {reference_clause}."
                    + f" The likeliest found is {mode_description}." * (not witness)
                )
            )
        else:
            sentences.append(f"The mass has not collapsed: {outcome_count_clause}, {reference_clause}.")
    elif concentration and math.isfinite(concentration.reference_entropy) and adapter.has_dependence:
        sentences.append("Dependence has not collapsed the mass onto a few outcomes.")
    return sentences


def _explain_sensitivity(classification: DrawClassification) -> list[str]:
    adapter = classification.adapter
    if adapter.dependence_limit is None:
        return [adapter.explain_growth(classification.representative, classification.growing_terms)]
    if not adapter.has_dependence:
        return ["The sites are independent, so LREP/N reflects only how lopsided they are."]
    lower, upper = (
        bounds[classification.representative_index] / adapter.n_sites
        for bounds in classification.scores.compute_excess_lrep(adapter.baseline)
    )
    draw_qualifier = " at a typical draw" if len(classification.draws) > 1 else ""
    if lower > adapter.dependence_limit:
        comparison = "above the limit of"
    elif upper <= adapter.dependence_limit:
        comparison = "within the limit of"
    else:
        comparison = "which leaves open whether it passes the limit of"
    if classification.verdict == DEGENERATE and lower <= adapter.dependence_limit:
        return []
    if upper < 1e-9:
        return [f"LREP/N{draw_qualifier} is no larger than that of an independent model."]
    return [
        f"What dependence adds to LREP/N{draw_qualifier} is {format_interval(lower, upper)}, {comparison} "
        f"{adapter.dependence_limit:g}."
    ]
