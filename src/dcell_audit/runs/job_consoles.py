"""Which SLURM logs and other console files belong to which job."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dcell_audit.runs.formats.wandb_folder import RUN_FOLDER
from dcell_audit.runs.model import Job
from dcell_audit.runs.ranks import slurm_job_of

# Rotation adds a number or a date.
_CONSOLE = re.compile(
    r"(.*\.(out(put)?|err(or)?|log|txt|stdout|stderr|[oe]\d+)|std(out|err)|output|screenlog|typescript)"
    r"(\.[\d_-]+)?(\.gz)?",
    re.IGNORECASE,
)
_WANDB_OWN = re.compile(r"debug([-.].*)?\.log")
_JOB_ID = re.compile(r"(?<![\dA-Za-z])[oe]?(\d{3,})(?![\dA-Za-z])")
# A job prints its group and W&B its folder, both as the job starts.
_NAMES_RUN = re.compile(rb"run-\d{8}_\d{6}-(\w+)|-(\d+_[0-9a-f]{64})")
_OPENING_BYTES = 2**18


def is_console(path: Path) -> bool:
    return bool(_CONSOLE.fullmatch(path.name)) and not _WANDB_OWN.fullmatch(path.name)


def with_consoles(jobs: list[Job], consoles: list[Path]) -> list[Job]:
    """Tie each console to its job by folder, job id or group. Any other is a job of its own."""
    if not consoles:
        return jobs
    bearers: dict[Hashable, set[int]] = defaultdict(set)
    for index, job in enumerate(jobs):
        for label in (label for own in (job, *job.other_ranks) for label in _job_labels(own)):
            bearers[label].add(index)
    own: dict[int, list[Path]] = defaultdict(list)
    shared: dict[int, list[Path]] = defaultdict(list)
    alone = []
    for path in consoles:
        tied = (set().union(*(bearers.get(c, ()) for c in clues)) for clues in _clues(path))
        owners = next(filter(None, tied), set[int]())
        for index in owners:
            (own if len(owners) == 1 else shared)[index].append(path)
        if len(owners) != 1:
            alone.append(Job(path.name, (), consoles=(path,)))
    tied_jobs = [
        replace(job, consoles=tuple(own[index]), shared_consoles=tuple(shared[index]))
        for index, job in enumerate(jobs)
    ]
    return tied_jobs + alone


def _job_labels(job: Job) -> Iterator[Hashable]:
    yield "id", job.id
    yield "job", slurm_job_of(job)
    yield from job.folders
    for file in job.files:
        if file.group:
            yield "group", file.group.rpartition("-")[2]
            yield from (folder for folder in file.path.parents if folder.name == file.group)


def _clues(path: Path) -> Iterator[list[Hashable]]:
    """The surest first."""
    for folder in path.parents:
        yield [folder]
        if match := RUN_FOLDER.fullmatch(folder.name):
            yield [("id", match[1])]
    named = []
    with suppress(OSError), path.open("rb") as file:  # reading it later will report the cause
        named = _NAMES_RUN.findall(file.read(_OPENING_BYTES))
    # One job may train several runs in turn, and the later ones are named too far down.
    yield [
        *(("job", number) for number in _JOB_ID.findall(path.name)),
        *(("id", run.decode()) if run else ("group", group.decode()) for run, group in named),
    ]
