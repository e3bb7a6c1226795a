"""Files make up a job. Once read, a job is a run, and a run's training falls into parts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from dcell_audit.core.errors import InputError
from dcell_audit.core.rules import Problem
from dcell_audit.runs.config import Config
from dcell_audit.runs.console import Console
from dcell_audit.runs.history import History, chain
from dcell_audit.runs.rules import UNREADABLE_FILE
from dcell_audit.runs.trainer import Trainer, first_known

# By falling authority: a run's own logs, then exports.
Kind = Literal["wandb", "lightning", "tensorboard", "history", "chart", "row"]
KINDS: tuple[Kind, ...] = get_args(Kind)
OWN_LOGS = KINDS[:3]


@dataclass(frozen=True)
class Part:
    """A stretch of training. Each restart, resume and config update begins a new one."""

    history: History = field(default_factory=History)
    configs: tuple[Config, ...] = ()  # the most believed first
    owns_config: bool = True  # False if the config was saved by another part of the run
    consoles: tuple[Console, ...] = ()
    commit: str | None = None
    diffs: tuple[Path, ...] = ()  # recorded changes to the tree, beyond that commit
    missing_steps: tuple[int, int] | None = None  # set for training that no log shows

    @cached_property
    def trainer(self) -> Trainer:
        return first_known(Trainer, map(Trainer.of, self.configs))

    @property
    def steps(self) -> tuple[int, int] | None:
        return self.missing_steps or self.history.span


@dataclass(frozen=True)
class Content:
    """What one file says about one run."""

    parts: tuple[Part, ...] = ()
    names: frozenset[str] = frozenset()  # all that was logged, as it was spelled
    seconds: float | None = None
    files: tuple[Path, ...] = ()  # read besides the file itself
    problems: tuple[Problem, ...] = ()
    crashed: bool = False  # the job ended with an error
    checkpoints: frozenset[str] = frozenset()  # that any version of its config says it loaded

    @property
    def size(self) -> int:
        return sum(part.history.size for part in self.parts)


@dataclass(frozen=True)
class RunFile:
    """A file, or a row of one, with the clues that tell whose it is."""

    kind: Kind
    path: Path
    content: Content | Callable[[], Content]  # large files are read when their run's turn comes
    id: str | None = None
    place: Path | None = None  # set where the id is only a file's or a folder's name
    name: str | None = None
    group: str | None = None
    slurm_job: str | None = None
    ranks: int | None = None
    loss_settings: frozenset[tuple[str, str]] = frozenset()
    checkpoint: str | None = None  # whose weights it began from
    forked_from: str | None = None
    logs_loss: bool | None = True  # False for the other ranks of a job
    started: float | None = None
    folder: Path | None = None  # the run's own

    def load(self) -> Content:
        return self.content() if callable(self.content) else self.content


Loaded = tuple[RunFile, Content]


def unreadable(run_id: str, error: InputError, place: Path | None = None) -> RunFile:
    content = Content(problems=(Problem.of(UNREADABLE_FILE, error),))
    return RunFile("history", error.path, content, id=run_id, place=place, logs_loss=None)


@dataclass(frozen=True)
class Job:
    """All the files of one training job. This is the unit of work that a worker gets."""

    id: str
    files: tuple[RunFile, ...]
    other_ranks: tuple["Job", ...] = ()
    consoles: tuple[Path, ...] = ()  # SLURM logs and the like
    shared_consoles: tuple[Path, ...] = ()  # those that other jobs wrote to as well
    checkpoints: tuple[Path, ...] = ()
    guessed_checkpoints: tuple[Path, ...] = ()  # those that may be another job's
    problems: tuple[Problem, ...] = ()
    is_origin: bool = False  # another job began from its weights

    @property
    def name(self) -> str | None:
        return next((file.name for file in self.files if file.name), None)

    @property
    def slurm_job(self) -> str | None:
        return next((file.slurm_job for file in self.files if file.slurm_job), None)

    @property
    def logs_loss(self) -> bool | None:
        answers = {file.logs_loss for file in self.files}
        return True if True in answers else None if None in answers else False

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(file.folder for file in self.files if file.folder))


@dataclass(frozen=True)
class Run:
    """A job, read."""

    job: Job
    parts: tuple[Part, ...]  # at least one, in the order in which they ran
    evaluations: tuple[Part, ...]  # later calls of `validate()` or `test()`, which train nothing
    content: Content  # all its files' names, time and problems together

    @cached_property
    def history(self) -> History:
        return chain([part.history for part in self.parts])

    @property
    def ended(self) -> float | None:
        """Unknown if some of its log could not be read, since that may be the newest part."""
        is_whole = not any(problem.rule.status for problem in self.content.problems)
        return self.history.ended if is_whole else None

    @property
    def configs(self) -> list[Config]:
        return list({id(c): c for part in self.parts for c in part.configs}.values())

    @property
    def has_own_log(self) -> bool:
        """As opposed to exports alone."""
        return any(file.kind in OWN_LOGS for file in self.job.files)
