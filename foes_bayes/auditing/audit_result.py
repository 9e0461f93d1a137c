"""The public result of an audit: its evidence, and its output formats."""

import json
from pathlib import Path
from typing import Any

from ..core.files import FilePath, check_writable, write_atomically
from .export import export_audit
from .report import render_card, render_report
from .result import AuditEvidence


class Audit(AuditEvidence):
    """A verdict on a distribution or a posterior, with its reasons and evidence. `audit` makes one.

    The verdict and the draws' scores are computed at once, and everything else lazily. Evidence about
    a single distribution is for `distribution`, a typical draw of the verdict's class.

    Attributes
    ----------
    title
        What was audited.
    verdict
        "stable", "unstable", "degenerate" or "undetermined".
    shares
        The fraction of draws in each of those classes.
    draws
        A Dataset over (chain, draw). ``lrep_per_n_lower`` and ``lrep_per_n_upper`` are proved bounds, equal where
        exact. ``independent_lrep_per_n`` belongs to the draw's own independent part, and ``excess_lower`` and
        ``excess_upper`` bound what dependence adds. ``misfit_proved`` marks the draws at which a witness proves
        the data improbable, and ``verdict`` is each draw's class.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain values. An infinite or unknown number becomes None."""
        return export_audit(self)

    def to_json(self, path: FilePath | None = None, *, overwrite: bool = False) -> str:
        """Return the audit as strict JSON, and write it to ``path`` if one is given."""
        return _render_and_write(
            path, overwrite, lambda: json.dumps(self.to_dict(), allow_nan=False, indent=1)
        )

    def to_html(self, path: FilePath | None = None, *, overwrite: bool = False) -> str | Path:
        """Write the report, one file that needs no network, and return its path. With no path, return its text."""
        text = _render_and_write(path, overwrite, lambda: render_report(self))
        return text if path is None else Path(path).expanduser()

    def _repr_html_(self) -> str:
        return render_card(self)


def _render_and_write(path: FilePath | None, overwrite: bool, render_text: Any) -> str:
    if path is None:
        return render_text()
    check_writable(path, overwrite)
    text = render_text()
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="xmlcharrefreplace")
    return text
