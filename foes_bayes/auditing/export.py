"""Convert an audit to JSON-compatible values."""

import math
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from ..adapters import thresholds
from ..core.quantity import Quantity
from .result import AuditEvidence

FORMAT_VERSION = 1
_MAX_EXPORTED_SITES = 10**5


def export_audit(audit: AuditEvidence) -> dict[str, Any]:
    """Return all results of ``audit`` except the plot data, as JSON-compatible values."""
    witness, growth, networks = audit.witness, audit.growth, audit.networks
    return _to_json_value(
        {
            "format": FORMAT_VERSION,
            "version": version("foes-bayes"),
            "title": audit.title,
            "verdict": audit.verdict,
            "shares": audit.shares,
            "foes": audit.foes,
            "misfit": audit.misfit,
            "reasons": audit.reasons,
            "cautions": audit.cautions,
            "remedies": audit.remedies,
            "notes": audit.notes,
            "n_sites": audit.n_sites,
            "independent_lrep_per_n": audit.independent_lrep_per_n,
            "evidence": audit.evidence,
            "witness": witness
            and {
                "description": witness.description,
                "advantage": witness.advantage,
                "from_dependence": witness.from_dependence,
                "independent_log_likelihood": witness.independent_log_likelihood,
                "outcome": np.asarray(witness.outcome)
                if witness.distribution.n_sites <= _MAX_EXPORTED_SITES
                else None,
            },
            "term_shares": audit.term_shares.median().to_dict() if audit.foes else None,
            "growth": growth
            and {
                "rate": growth.rate,
                "bounded": growth.bounded,
                "sizes": growth.table.reset_index().to_dict("records"),
            },
            "prior": audit.prior and asdict(audit.prior),
            "mixing": None if audit.mixing is None else audit.mixing.to_dict(),
            "networks": None if networks is None else networks.to_dict("index"),
            "rules": {
                "dependence_limit": thresholds.DEPENDENCE_LIMIT,
                "deciding_share": thresholds.VERDICT_MIN_FRACTION,
            },
            "draws": {name: values.values for name, values in audit.draws.items()},
        }
    )


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Quantity):
        fields = ("value", "lower", "upper", "exact", "standard_error", "method")
        return {name: _to_json_value(getattr(value, name)) for name in fields}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): _to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
