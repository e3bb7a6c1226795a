"""Find the DCell and Group-DRO training runs that optimised the wrong loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dcell_audit.api import audit
    from dcell_audit.capture.guard import WrongObjective
    from dcell_audit.capture.recorder import Recorder
    from dcell_audit.core.errors import UsageError
    from dcell_audit.core.results import Audit, Comparison, Finding, RunResult, Status
    from dcell_audit.gate.policy import Acceptance, Policy
    from dcell_audit.losses.dcell import DCellLoss
    from dcell_audit.losses.group_dro import GroupDroLossComputer
    from dcell_audit.losses.regimes import head_errors
    from dcell_audit.reports.json_report import load_report

# Imported on first use, so that an audit never pays for torch.
_HOMES = {
    "Acceptance": "gate.policy",
    "Audit": "core.results",
    "Comparison": "core.results",
    "DCellLoss": "losses.dcell",
    "Finding": "core.results",
    "GroupDroLossComputer": "losses.group_dro",
    "Policy": "gate.policy",
    "Recorder": "capture.recorder",
    "RunResult": "core.results",
    "Status": "core.results",
    "UsageError": "core.errors",
    "WrongObjective": "capture.guard",
    "audit": "api",
    "head_errors": "losses.regimes",
    "load_report": "reports.json_report",
}

__all__ = [
    "Acceptance",
    "Audit",
    "Comparison",
    "DCellLoss",
    "Finding",
    "GroupDroLossComputer",
    "Policy",
    "Recorder",
    "RunResult",
    "Status",
    "UsageError",
    "WrongObjective",
    "audit",
    "head_errors",
    "load_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
