"""Find the DCell and Group-DRO training runs that optimised the wrong loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from dcell_audit.api import Audit, audit, load_report
    from dcell_audit.capture.guard import WrongObjective
    from dcell_audit.capture.recorder import Recorder
    from dcell_audit.core.errors import UsageError
    from dcell_audit.core.evidence import Evidence, HeadTest, Strength, ValueTest
    from dcell_audit.core.results import (
        BestEpoch,
        Comparison,
        Curve,
        Estimate,
        Finding,
        GapSplit,
        InputFile,
        PartResult,
        RunResult,
        Scores,
        TermDistortion,
        Validation,
    )
    from dcell_audit.core.status import Status
    from dcell_audit.gate.policy import Acceptance, Policy
    from dcell_audit.losses.dcell import DCellLoss
    from dcell_audit.losses.group_dro import GroupDroLossComputer
    from dcell_audit.losses.regimes import Gap, HeadErrors, head_errors

__all__ = [
    "Acceptance",
    "Audit",
    "BestEpoch",
    "Comparison",
    "Curve",
    "DCellLoss",
    "Estimate",
    "Evidence",
    "Finding",
    "Gap",
    "GapSplit",
    "GroupDroLossComputer",
    "HeadErrors",
    "HeadTest",
    "InputFile",
    "PartResult",
    "Policy",
    "Recorder",
    "RunResult",
    "Scores",
    "Status",
    "Strength",
    "TermDistortion",
    "UsageError",
    "Validation",
    "ValueTest",
    "WrongObjective",
    "audit",
    "head_errors",
    "load_report",
]

# Imported on first use, so that an audit never pays for torch.
_MODULES = {
    "api": "Audit audit load_report",
    "capture.guard": "WrongObjective",
    "capture.recorder": "Recorder",
    "core.errors": "UsageError",
    "core.evidence": "Evidence HeadTest Strength ValueTest",
    "core.results": "BestEpoch Comparison Curve Estimate Finding GapSplit InputFile "
    "PartResult RunResult Scores TermDistortion Validation",
    "core.status": "Status",
    "gate.policy": "Acceptance Policy",
    "losses.dcell": "DCellLoss",
    "losses.group_dro": "GroupDroLossComputer",
    "losses.regimes": "Gap HeadErrors head_errors",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
