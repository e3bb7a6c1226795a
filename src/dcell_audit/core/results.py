"""What an audit returns. The JSON report is these classes, field for field."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from dcell_audit.core.evidence import Evidence
from dcell_audit.core.status import Gate, Status, worst_gate

SCHEMA_VERSION = 1

Loss = Literal["dcell", "group_dro", "other"]
Basis = Literal["logs", "recomputed"]


@dataclass(frozen=True)
class Finding:
    """One thing that the audit found, and what to do about it."""

    rule: str
    message: str
    next_step: str
    gate: Gate  # what this finding does to the exit status, unless it is accepted
    evidence: dict[str, int | float | None] = field(default_factory=dict)
    file: str | None = None
    accepted: str | None = None  # the reason that a policy gives for accepting it
    status: Status | None = None  # the one that it implies; None for a remark
    part: int | None = None  # set where a run has several parts and this is about one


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
class Validation:
    """The scores that one validation logged."""

    epoch: int | None
    step: int
    loss: float | None
    mse: float | None
    pearson: float | None
    part: int | None = None  # set where the run has several parts


@dataclass(frozen=True)
class Scores:
    """The validations that people cite."""

    best: Validation  # by MSE
    best_by_loss: Validation | None
    last: Validation
    best_by_pearson: Validation | None = None
    mse_metric: str = "val/mse"  # where `mse` was read: some logs have only the primary loss


@dataclass(frozen=True)
class PartResult:
    """The verdict on a stretch of training. Each restart, resume or config update begins one."""

    number: int
    status: Status
    basis: Basis = "logs"
    regimes: tuple[str, ...] = ()
    alpha: float | None = None
    declared: str | None = None
    steps: tuple[int, int] | None = None  # the first and the last
    started: str | None = None
    commit: str | None = None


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
    """The verdict on one training job, with its evidence and figures."""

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
    evidence: tuple[Evidence, ...] = ()
    parts: tuple[PartResult, ...] = ()
    scores: Scores | None = None
    ended: str | None = None  # the date of the last thing that it logged
    slurm_job: str | None = None
    commit: str | None = None
    origin: str | None = None  # the run or the checkpoint whose weights it began from
    curves: tuple[Curve, ...] = field(default=(), repr=False, compare=False)  # not in the JSON


@dataclass(frozen=True)
class Results:
    """All that an audit found. Every report is made from this alone."""

    runs: tuple[RunResult, ...]  # worst first
    version: str
    command: str
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()  # those about the audit as a whole

    @property
    def exit_status(self) -> int:
        gate = worst_gate([*(run.gate for run in self.runs), *(f.gate for f in self.findings)])
        if gate == "fail":
            return 1
        return 3 if gate == "undecided" or self.nothing_audited else 0

    @property
    def nothing_audited(self) -> bool:
        return all(run.status == Status.SKIPPED for run in self.runs)

    def __getitem__(self, run_id: str) -> RunResult:
        return {run.id: run for run in self.runs}[run_id]

    def __iter__(self) -> Iterator[RunResult]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __contains__(self, run: object) -> bool:
        return any(run in (own, own.id) for own in self.runs)


AnyResults = TypeVar("AnyResults", bound=Results)
