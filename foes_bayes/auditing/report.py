"""The HTML report, and the summary that Jupyter shows."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import numpy as np
import xarray as xr

from ..adapters import thresholds
from ..core.errors import InputError
from ..core.quantity import Quantity
from . import messages, plots
from .model_fit import SUMMARY_PROBABILITY, summarize_variables
from .result import AuditEvidence

_MATPLOTLIB_STYLE = {
    "font.size": 9.5,
    "svg.hashsalt": "audit",
    "axes.edgecolor": plots.GREY,
    "text.usetex": False,
}
_EVIDENCE_DESCRIPTIONS = {
    "LREP/N": "The log ratio of the highest probability to the lowest, per site.",
    "Delta_N": "The largest change in log probability that one site can make.",
    "Entropy": "In nats. Its exponential is the effective number of outcomes.",
    "Mass of the 0.1-modal set": "The probability of the outcomes within a tenth of LREP of the mode.",
}


class ReportFigure(NamedTuple):
    """A plot as a data URI, so that the page is self-contained and the plot's text cannot inject markup."""

    title: str
    caption: str
    data_uri: str


@cache
def _get_jinja_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foes_bayes.auditing"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": messages.format_number,
        "percent": messages.format_percent,
        "quantity": _format_quantity,
    }
    return environment


def _format_quantity(quantity: Quantity) -> str:
    if quantity.standard_error is not None:
        return (
            f"{messages.format_number(quantity.value)} (estimate, standard error "
            f"{messages.format_number(quantity.standard_error, 2)})"
        )
    if math.isinf(quantity.lower) and not quantity.exact:
        return f"{messages.format_number(quantity.value)} (rough estimate)"
    return messages.format_interval(quantity.lower, quantity.upper)


def _build_card_context(audit: AuditEvidence) -> dict[str, Any]:
    headline = (
        messages.HEADLINES[audit.verdict]
        if audit.foes
        else "Some outcomes are impossible, so the theory does not apply."
    )
    if audit.verdict == thresholds.DEGENERATE and audit.witness:
        headline = "Dependence carries the mass away from the data, to outcomes unlike them."
    if audit.misfit and audit.verdict != thresholds.DEGENERATE:
        headline += " It does not fit the data."
    return {
        "audit": audit,
        "headline": headline,
        "draw_count": audit.draws["verdict"].size,
        "lrep": audit._lrep_summary,
        "units": audit._adapter.unit_label,
    }


def render_card(audit: AuditEvidence) -> str:
    """Return the verdict and its reasons as an HTML fragment with scoped CSS."""
    return _get_jinja_environment().get_template("card.html").render(_build_card_context(audit))


def render_report(audit: AuditEvidence) -> str:
    """Return the report as a complete HTML document."""
    fit, family = audit._fit, audit.distribution
    with audit._use_workers():
        bounds = audit._adapter.get_lrep_bounds(family)
        variables = fit.posterior if fit else _extract_named_parameters(audit)
        return (
            _get_jinja_environment()
            .get_template("report.html")
            .render(
                _build_card_context(audit),
                figures=_render_figures(audit) if audit.foes else [],
                evidence_descriptions=_EVIDENCE_DESCRIPTIONS,
                lrep_bounds=None
                if bounds is None
                else bounds.apply(lambda row_bounds: messages.format_interval(*row_bounds), axis=1),
                summary=summarize_variables(variables),
                parameter_count=sum(values[0, 0].size for values in variables.values()),
                probability=SUMMARY_PROBABILITY,
                fit=fit and _build_fit_context(audit),
                rules=thresholds,
                limit=audit._adapter.dependence_limit,
                version=version("foes-bayes"),
            )
        )


def _extract_named_parameters(audit: AuditEvidence) -> xr.Dataset:
    """Return the coefficients of a graph model or an exponential family, which are few and have names."""
    draws, family = audit._classification.draws, audit.distribution
    if (names := audit._adapter.get_parameter_names(family)) is None:
        return xr.Dataset()
    if "theta" not in family.parameters:
        return xr.Dataset(
            {name: (("chain", "draw"), draws.get_block(name)[None]) for name in family.parameters}
        )
    return xr.Dataset({"theta": (("chain", "draw", "term"), draws.get_block("theta")[None])}, {"term": names})


def _build_fit_context(audit: AuditEvidence) -> dict[str, Any]:
    fit = audit._fit
    assert fit is not None
    convergence, sample_stats = fit.compute_convergence_table(), fit.idata.children.get("sample_stats")
    return {
        "method": fit.idata.attrs.get("method"),
        "chains": fit.shape[0],
        "draws": fit.shape[1],
        "quantities": len(convergence),
        "r_hat": float(convergence["r_hat"].max()) if len(convergence) else math.nan,
        "ess": float(convergence["ess_bulk"].min()) if len(convergence) else math.nan,
        "divergences": int(sample_stats["diverging"].sum())
        if sample_stats is not None and "diverging" in sample_stats
        else None,
        "problems": fit.problems,
        "priors": {block.name: fit.model.prior.describe(block) for block in fit.model.blocks},
    }


def _render_figures(audit: AuditEvidence) -> list[ReportFigure]:
    figure_specs: list[tuple[str, Callable[..., Any], Callable[[AuditEvidence], str]]] = [
        ("LREP/N", plots.plot_lrep, _format_lrep_caption),
        ("Term shares", plots.plot_term_shares, _format_term_shares_caption),
        ("Growth with N", plots.plot_growth, _format_growth_caption),
        ("Stability map", plots.plot_stability_map, _format_map_caption),
        (
            "The mode beside the data" if audit._adapter.baseline else "The mode",
            plots.plot_mode,
            _format_mode_caption,
        ),
        ("Predictive check", plots.plot_predictive, _format_predictive_caption),
    ]
    return [
        ReportFigure(title, format_caption(audit), data_uri)
        for title, plot_function, format_caption in figure_specs
        if (data_uri := _render_data_uri(plot_function, audit))
    ]


def _render_data_uri(plot_function: Callable[..., Any], audit: AuditEvidence) -> str | None:
    """Return the plot as an SVG data URI, or None if the family does not support it."""
    from matplotlib import figure, style

    with style.context(["default", _MATPLOTLIB_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas, svg_buffer = figure.Figure(figsize=(5.4, 3.7), layout="constrained"), io.BytesIO()
        try:
            plot_function(audit, ax=canvas.subplots())
        except InputError:
            return None
        canvas.savefig(
            svg_buffer, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(svg_buffer.getvalue()).decode()


def _format_lrep_caption(audit: AuditEvidence) -> str:
    interval_note = "Bars span 90% of the draws. " * (audit.draws["verdict"].size > 1)
    return f"{interval_note}What the independent part accounts for is sparsity or lopsided sites, not instability."


def _format_term_shares_caption(audit: AuditEvidence) -> str:
    return "The shares add up to a proved bound on LREP/N. Terms can cancel, so the sum can be well above it."


def _format_growth_caption(audit: AuditEvidence) -> str:
    growth = audit.growth
    assert growth is not None
    if not growth.by_formula:
        return "The same parameters on fewer sites. This describes the model, and proves nothing about larger ones."
    growth_description = "stays bounded" if growth.bounded else f"grows as N to the power {growth.rate:g}"
    return f"With the parameters held as they are written, LREP/N {growth_description} (by formula)."


def _format_map_caption(audit: AuditEvidence) -> str:
    if audit._adapter.centers_map_on_mean:
        instability_note = " Wherever a growing term is not zero, the model is unstable." * bool(
            audit._classification.growing_terms
        )
        return f"Two parameters vary, and any others stay at their means.{instability_note}"
    return "Each axis sets one parameter, or rescales a whole block and keeps its pattern."


def _format_mode_caption(audit: AuditEvidence) -> str:
    lrep_result = audit._classification.lrep_result
    mode_description = audit._adapter.describe_mode(audit.distribution, lrep_result)
    return (
        f"The {'mode' if lrep_result.highest.exact else 'best candidate for the mode'} is {mode_description}. "
        f"Dark marks {audit._adapter.dark_cell_label}. "
        "The mode of a healthy model need not look like data."
    )


def _format_predictive_caption(audit: AuditEvidence) -> str:
    check_table = audit.predictive_check
    assert check_table is not None
    complete_rows = check_table.dropna()
    covered_count = np.sum(complete_rows["observed"].between(complete_rows["lower"], complete_rows["upper"]))
    statistic_label = "means and correlations" if "column" in check_table else "statistics"
    return (
        f"{covered_count:,} of {len(complete_rows):,} {statistic_label} lie in the 95% interval of "
        f"{check_table.attrs['method']}."
    )
