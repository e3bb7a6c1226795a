"""What an audit returns. The JSON report is these classes, field for field."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd

SCHEMA_VERSION = 1

Loss = Literal["dcell", "group_dro"]
Basis = Literal["logs", "recomputed"]
Gate = Literal["fail", "undecided", "pass"]


class Status(StrEnum):
    """Worst first."""

    AFFECTED = "affected"
    MISMATCH = "mismatch"
    UNREADABLE = "unreadable"
    INCONCLUSIVE = "inconclusive"
    UNAFFECTED = "unaffected"
    SKIPPED = "skipped"

    @property
    def rank(self) -> int:
        return list(Status).index(self)

    @property
    def gate(self) -> Gate:
        if self in (Status.AFFECTED, Status.MISMATCH):
            return "fail"
        return "undecided" if self in (Status.UNREADABLE, Status.INCONCLUSIVE) else "pass"


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    next_step: str
    gate: Gate  # what this finding does to the exit status, unless it is accepted
    evidence: dict[str, int | float | None] = field(default_factory=dict)
    file: str | None = None
    accepted: str | None = None  # the reason that a policy gives for accepting it


@dataclass(frozen=True)
class Comparison:
    """One logged value beside its recomputations. None stands for NaN or infinity."""

    metric: str
    epoch: int | None
    step: int | None
    logged: float | None
    recomputed: dict[str, float | None]
    tolerance: float | None  # absolute
    source: str


@dataclass(frozen=True)
class Estimate:
    """What the valid losses would have read. Derived from logs, not recomputed."""

    metric: str
    epoch: int | None
    step: int
    logged: float
    estimated: dict[str, float]
    assumption: str


@dataclass(frozen=True)
class TermDistortion:
    term: str
    mse: float
    broadcast_mse: float


@dataclass(frozen=True)
class GapSplit:
    """The legacy loss minus the sum loss at one recomputed step, and the parts that make it."""

    metric: str
    step: int | None
    total: float
    reduction: float
    broadcast: float
    root: float
    terms: tuple[TermDistortion, ...]  # those that the broadcast moved most


@dataclass(frozen=True)
class BestEpoch:
    by_loss: int
    by_mse: int


@dataclass(frozen=True)
class InputFile:
    path: str
    sha256: str


@dataclass(frozen=True)
class Curve:
    """A logged or estimated series, thinned for drawing."""

    chart: str
    label: str
    kind: Literal["logged", "estimate"]
    steps: bytes  # float64 values
    values: bytes  # float32 values


@dataclass(frozen=True)
class RunResult:
    id: str
    loss: Loss | None
    status: Status
    basis: Basis = "logs"
    regimes: tuple[str, ...] = ()
    alpha: float | None = None
    declared: str | None = None  # the config's aux_reduction
    gate: Gate = "pass"
    findings: tuple[Finding, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    estimate: Estimate | None = None
    gap: GapSplit | None = None
    best_epoch: BestEpoch | None = None
    name: str | None = None
    started: str | None = None
    gpu_hours: float | None = None
    ranks: tuple[str, ...] = ()  # ids of the job's other ranks
    samples: str | None = None  # the table or split that the replay used
    inputs: tuple[InputFile, ...] = ()
    curves: tuple[Curve, ...] = field(default=(), repr=False, compare=False)  # not in the JSON


def worst_gate(gates: Iterable[Gate]) -> Gate:
    seen = set(gates)
    return "fail" if "fail" in seen else "undecided" if "undecided" in seen else "pass"


@dataclass(frozen=True)
class Audit:
    runs: tuple[RunResult, ...]  # worst first
    version: str
    command: str
    notes: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        gate = worst_gate(run.gate for run in self.runs)
        if gate == "fail":
            return 1
        return 3 if gate == "undecided" or self.nothing_audited else 0

    @property
    def nothing_audited(self) -> bool:
        return all(run.status == Status.SKIPPED for run in self.runs)

    def __getitem__(self, run_id: str) -> RunResult:
        return {run.id: run for run in self.runs}[run_id]

    def to_frame(self) -> "pd.DataFrame":
        """One row per run."""
        import pandas as pd

        plain = ["id", "loss", "status", "basis", "regimes", "alpha", "gate", "gpu_hours"]
        rows = [
            [*(getattr(run, name) for name in plain), tuple(f.rule for f in run.findings)]
            for run in self.runs
        ]
        return pd.DataFrame(rows, columns=[*plain, "rules"]).astype({"status": str})

    def comparisons_frame(self) -> "pd.DataFrame":
        """One row per comparison and regime."""
        from dcell_audit.reports.parquet import comparisons_table

        frame: pd.DataFrame = comparisons_table(self).to_pandas()
        return frame

    def write_report(self, folder: str | Path) -> None:
        """Write the JSON, Markdown and HTML reports and the comparisons into `folder`."""
        from dcell_audit.reports.folder import write_report

        write_report(self, Path(folder))
