"""Which checkpoint files belong to which job."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from dcell_audit.runs.discovery import is_checkpoint, walk
from dcell_audit.runs.model import Job

_NAMED_AFTER_RUN = re.compile(r"(.+?)-(?:best|last|epoch)\b.*")


def checkpoints_under(folders: Iterable[Path]) -> list[Path]:
    return [path for path in walk(folders) if isinstance(path, Path) and is_checkpoint(path)]


def with_checkpoints(jobs: list[Job], found: list[Path]) -> list[Job]:
    """Match by the run's folder, its id, its W&B group, or the path in its config."""
    nearby = {folder for job in jobs for folder in _usual_folders(job) if folder.is_dir()}
    ids = {job.id for job in jobs}
    by_label: dict[str, set[Path]] = defaultdict(set)
    by_name: dict[str, list[Path]] = defaultdict(list)
    owner: dict[Path, str] = {}
    for path in {*found, *checkpoints_under(sorted(nearby))}:
        for depth, name in enumerate(path.parts):
            for label in (name, "/".join(path.parts[max(depth - 1, 0) : depth + 1])):
                by_label[label].add(path)
            if match := _NAMED_AFTER_RUN.fullmatch(name):
                by_label[match[1]].add(path)
                if match[1] in ids:
                    owner[path] = match[1]
        for folder in path.parents:
            by_label[str(folder)].add(path)
        by_name[path.name].append(path)

    def own(job: Job) -> tuple[Path, ...]:
        inside = {p for part in job.parts if part.place for p in by_label.get(str(part.place), ())}
        labelled = {path for label in _labels(job) for path in by_label.get(label, ())}
        # The runs of a requeued job share one group, and so one folder.
        paths = inside or {path for path in labelled if owner.get(path, job.id) == job.id}
        if not paths:  # a run that only validates names the checkpoint that it loaded
            loaded = [Path(part.checkpoint) for part in job.parts if part.checkpoint]
            paths = {p for tail in loaded for p in by_name[tail.name] if _ends_like(p, tail)}
        return tuple(sorted(paths))

    return [replace(job, checkpoints=own(job)) for job in jobs]


def _ends_like(path: Path, tail: Path) -> bool:
    """Whether the last two names agree: the start of a logged path is another machine's."""
    return path.parts[-len(tail.parts[-2:]) :] == tail.parts[-2:]


def _labels(job: Job) -> Iterator[str]:
    yield job.id
    for part in job.parts:
        yield from filter(None, [part.folder and str(part.folder), part.group])
        if part.name and part.name.startswith("run_"):  # torchcell names a run after its group
            yield part.name.removeprefix("run_")


def _usual_folders(job: Job) -> Iterator[Path]:
    for part in job.parts:
        if part.kind == "wandb" and part.group:
            roots = [
                folder.parent for folder in part.path.parents if folder.name == "wandb-experiments"
            ]
            yield from (root / "models" / "checkpoints" / Path(part.group).name for root in roots)
        elif part.folder:
            yield part.folder / "checkpoints"
