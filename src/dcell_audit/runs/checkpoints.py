"""Which checkpoint files belong to which job."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from dcell_audit.runs.discovery import is_checkpoint, walk
from dcell_audit.runs.model import Job

_NAMED_AFTER_RUN = re.compile(r"(.+?)-(?:best|last|epoch)\b.*")
_MOST_GUESSES = 100  # pairs of a run and a checkpoint whose name says nothing

Label = tuple[str, object]  # the kind of clue, and the clue


def checkpoints_under(folders: Iterable[Path]) -> list[Path]:
    return [path for path in walk(folders) if isinstance(path, Path) and is_checkpoint(path)]


def with_checkpoints(jobs: list[Job], found: list[Path], offered: list[Path]) -> list[Job]:
    """Match by the run's folder, else by its id or W&B group, else by the path in its config.

    Runs still without one try those `offered` that no run claims: the primary loss will tell.
    """
    nearby = {folder for job in jobs for folder in _usual_folders(job) if folder.is_dir()}
    bearers: dict[Label, set[Path]] = defaultdict(set)
    for path in {*found, *offered, *checkpoints_under(sorted(nearby))}:
        for label in _labels_of(path):
            bearers[label].add(path)

    def bearing(kind: str, clues: Iterable[object]) -> set[Path]:
        return {path for clue in clues for path in bearers.get((kind, clue), ())}

    owned = bearing("id", (job.id for job in jobs))

    def own(job: Job) -> set[Path]:
        # torchcell names a run after its group. A requeued job's runs share the group's folder.
        groups = [part.group or (part.name or "").removeprefix("run_") for part in job.parts]
        loaded = [Path(part.checkpoint).parts[-2:] for part in job.parts if part.checkpoint]
        return (
            bearing("inside", (part.folder for part in job.parts))
            or bearing("id", [job.id]) | (bearing("group", groups) - owned)
            or bearing("ending", loaded)
        )

    claims = [own(job) for job in jobs]
    spare = set(offered).difference(*claims)
    if len(spare) * claims.count(set()) > _MOST_GUESSES:
        spare = set()
    return [
        replace(job, checkpoints=tuple(sorted(paths or spare)))
        for job, paths in zip(jobs, claims, strict=True)
    ]


def _labels_of(path: Path) -> Iterator[Label]:
    yield from (("inside", folder) for folder in path.parents)
    yield "group", path.parent.name
    yield "ending", path.parts[-2:]  # the start of a logged path is another machine's
    for folder, name in zip(path.parts, path.parts[1:], strict=False):
        if match := _NAMED_AFTER_RUN.fullmatch(name):
            yield from [("id", match[1]), ("group", folder)]
        if name in ("checkpoints", path.name):
            yield "id", folder
        yield "id", f"{folder}/{name}"  # a Lightning logger's <name>/version_N


def _usual_folders(job: Job) -> Iterator[Path]:
    for part in job.parts:
        if part.kind == "wandb" and part.group:
            for folder in part.path.parents:
                if folder.name == "wandb-experiments":
                    yield folder.parent / "models" / "checkpoints" / Path(part.group).name
        elif part.folder:
            yield part.folder / "checkpoints"
