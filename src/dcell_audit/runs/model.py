"""A part is what one file says about a run. A job is all the parts of one training job."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

from dcell_audit.core.errors import InputError
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.runs.history import History
from dcell_audit.runs.settings import Settings

_ANY_MSE = ["transformed_mse", "mse"]

# By falling authority: a run's own logs, then exports.
Kind = Literal["wandb", "lightning", "tensorboard", "history", "chart", "row"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Problem:
    """Something wrong with an input, under the rule that reports it."""

    rule: str
    path: Path
    cause: str

    @classmethod
    def of(cls, rule: str, error: InputError) -> Self:
        return cls(rule, error.path, error.cause)


@dataclass(frozen=True)
class Content:
    history: History = field(default_factory=History)
    settings: Settings = field(default_factory=Settings)
    group_dro: GroupDroSettings | None = None
    summary_metrics: frozenset[str] = frozenset()  # known to be logged, but without their values
    files: tuple[Path, ...] = ()  # read besides the part's own
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class Part:
    kind: Kind
    path: Path
    content: Content | Callable[[], Content]  # large files are read when their run's turn comes
    id: str | None = None
    place: Path | None = None  # set where the id is only a file's or a folder's name
    name: str | None = None
    group: str | None = None
    slurm_job: str | None = None
    ranks: int | None = None
    checkpoint: str | None = None  # the one that the config names
    trained: bool | None = True  # False for the other ranks of a job, which log no loss
    started: float | None = None
    folder: Path | None = None  # the run's own

    def load(self) -> Content:
        return self.content() if callable(self.content) else self.content


@dataclass(frozen=True)
class Job:
    id: str
    parts: tuple[Part, ...]
    ranks: tuple[str, ...] = ()  # ids of the other ranks
    checkpoints: tuple[Path, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def name(self) -> str | None:
        return next((part.name for part in self.parts if part.name), None)


@dataclass(frozen=True)
class Run:
    """A job as read, or as much of a resumed job as ran under one objective."""

    content: Content
    trained: bool | None
    other_ranks: int
    folders: tuple[Path, ...]
    captures: tuple[Path, ...]
    checkpoints: tuple[Path, ...]

    @property
    def history(self) -> History:
        return self.content.history

    @property
    def settings(self) -> Settings:
        return self.content.settings

    @property
    def terms(self) -> int | None:
        return self.settings.terms if self.history.terms is None else self.history.terms

    @property
    def metrics(self) -> frozenset[str]:
        return self.content.summary_metrics.union(self.history.series)

    @property
    def measures(self) -> set[str]:
        """The metrics' names without their stages."""
        return {metric.partition("/")[2] for metric in self.metrics}

    @property
    def has_own_log(self) -> bool:
        """As opposed to exports alone."""
        return bool(self.folders)

    def primary_metric(self, stage: str) -> str | None:
        """The logged metric that gives a stage's primary loss. Outside training, its MSE does."""
        names = ["primary_loss"]
        if stage in ("val", "test"):
            names += ["transformed_mse"] if self.settings.transforms_targets else _ANY_MSE
        return next((f"{stage}/{n}" for n in names if f"{stage}/{n}" in self.history), None)
