"""What the rules of one loss hand back, and what they may use."""

from dataclasses import dataclass, field
from pathlib import Path

from dcell_audit.core.results import (
    BestEpoch,
    Comparison,
    Curve,
    Estimate,
    Finding,
    GapSplit,
    Loss,
    Status,
)
from dcell_audit.dcell.replay.splits import Split


@dataclass(frozen=True)
class Options:
    splits: tuple[Split, ...] = ()  # none turns checkpoint replay off
    device: str = "cpu"
    curves: bool = True


@dataclass
class Judgement:
    loss: Loss | None
    findings: list[Finding]
    regimes: tuple[str, ...] = ()
    alpha: float | None = None
    recomputed_status: Status | None = None  # what recomputation alone shows
    comparisons: list[Comparison] = field(default_factory=list)
    estimate: Estimate | None = None
    gap: GapSplit | None = None
    best_epoch: BestEpoch | None = None
    samples: Path | None = None
    files: list[Path] = field(default_factory=list)  # read besides the run's logs
    digests: dict[Path, str] = field(default_factory=dict)  # where a file's own would not do
    curves: list[Curve] = field(default_factory=list)
