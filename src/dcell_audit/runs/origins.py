"""Whose weights a job began from."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dcell_audit.runs.checkpoints import Label, groups_of, labels_of, logged_path
from dcell_audit.runs.model import Job, Run


@dataclass(frozen=True)
class Origin:
    source: str  # the checkpoint's path as the config gives it, or the id of the forked run
    runs: tuple[str, ...]  # the audited runs that it may be of
    is_fork: bool = False


def find_origins(jobs: list[Job]) -> dict[str, list[Origin]]:
    """By job id. A job that only resumed from its own checkpoint has none."""
    if not any(file.checkpoint or file.forked_from for job in jobs for file in job.files):
        return {}
    bearers: dict[Label, set[str]] = defaultdict(set)
    for job in jobs:
        for label in _labels(job):
            bearers[label].add(job.id)
    origins: dict[str, list[Origin]] = defaultdict(list)
    for job in jobs:
        for source in dict.fromkeys(f.forked_from for f in job.files if f.forked_from):
            origins[job.id].append(Origin(source, tuple(sorted(bearers["id", source])), True))
        for source in dict.fromkeys(f.checkpoint for f in job.files if f.checkpoint):
            owners = _owners(logged_path(source), bearers)
            if owners != {job.id}:
                origins[job.id].append(Origin(source, tuple(sorted(owners - {job.id}))))
    return dict(origins)


def late_origins(run: Run) -> list[str]:
    """Checkpoints of other runs that a config names only after training has begun."""
    job, named = run.job, {file.checkpoint for file in run.job.files}
    late = sorted(run.content.checkpoints - named)
    bearers = {label: {job.id} for label in _labels(job)} if late else {}
    return [source for source in late if not _owners(logged_path(source), bearers)]


def _labels(job: Job) -> Iterator[Label]:
    for rank in (job, *job.other_ranks):
        yield from (("id", file.id) for file in rank.files)
        yield from (("group", group) for group in groups_of(rank) if group)
    for path in set(job.checkpoints) - set(job.guessed_checkpoints):
        yield from (("tail", path.parts[-depth:]) for depth in range(2, len(path.parts) + 1))


def _owners(path: Path, bearers: dict[Label, set[str]]) -> set[str]:
    """The longest end of the path that is a known file's, else the id or group that it names."""
    for depth in range(len(path.parts), 1, -1):
        tail = path.parts[-depth:]
        # "checkpoints/last.ckpt" and "version_0/checkpoints/last.ckpt" could be anyone's.
        is_telling = tail[0] != "checkpoints" and not tail[0].startswith("version_")
        if is_telling and (owners := bearers.get(("tail", tail))):
            return owners
    for kind in ("id", "group"):
        labels = [label for label in labels_of(path) if label[0] == kind]
        if owners := set[str]().union(*(bearers.get(label, ()) for label in labels)):
            return owners
    return set()
