"""Which checkpoint files belong to which job."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dcell_audit.runs.discovery import is_checkpoint
from dcell_audit.runs.model import Job
from dcell_audit.runs.walking import walk

_NAMED_AFTER_RUN = re.compile(r"(.+?)-(?:best|last|epoch)\b.*")
_ARTIFACT = re.compile(r"model-(.+):[\w.-]+")  # as WandbLogger names a checkpoint that it uploads
_MOST_GUESSES = 100  # pairs of a run and a checkpoint whose name says nothing

Label = tuple[str, object]  # the kind of clue, and the clue


def checkpoints_under(folders: Iterable[Path]) -> list[Path]:
    return [path for path in walk(folders) if isinstance(path, Path) and is_checkpoint(path)]


def usual_checkpoints(jobs: list[Job]) -> list[Path]:
    """Those where torchcell and Lightning put them, which may be outside the audited paths."""
    folders = {folder for job in jobs for folder in _usual_folders(job)}
    return checkpoints_under(sorted(folder for folder in folders if folder.is_dir()))


def with_checkpoints(jobs: list[Job], found: list[Path], offered: list[Path]) -> list[Job]:
    """Match by the run's folder, else by its id or W&B group.

    A run still without one guesses: it tries the one that its config names, or else those
    `offered` that no run claims. The primary loss will tell.
    """
    if not (found or offered):
        return jobs
    bearers: dict[Label, set[Path]] = defaultdict(set)
    for path in {*found, *offered}:
        for label in labels_of(path):
            bearers[label].add(path)

    def bearing(kind: str, clues: Iterable[object]) -> set[Path]:
        return {path for clue in clues for path in bearers.get((kind, clue), ())}

    named = bearing("id", (job.id for job in jobs))

    def own(job: Job) -> set[Path]:
        ids = [rank.id for rank in (job, *job.other_ranks)]
        by_name = bearing("id", ids) | (bearing("group", groups_of(job)) - named)
        return bearing("inside", job.folders) or by_name

    claims = [own(job) for job in jobs]
    claimants = Counter(path for paths in claims for path in paths)
    spare = set(offered).difference(claimants)
    if len(spare) * claims.count(set()) > _MOST_GUESSES:
        spare = set()
    matched = []
    for job, paths in zip(jobs, claims, strict=True):
        loaded = [logged_path(file.checkpoint).parts[-2:] for file in job.files if file.checkpoint]
        # A requeued job's runs share the group's folder.
        guessed = {path for path in paths if claimants[path] > 1}
        guessed = guessed if paths else bearing("ending", loaded) or spare
        matched.append(
            replace(
                job,
                checkpoints=tuple(sorted(paths | guessed)),
                guessed_checkpoints=tuple(sorted(guessed)),
            )
        )
    return matched


def logged_path(text: str) -> Path:
    """A path from a config, which may have been written on Windows."""
    return Path(PureWindowsPath(text).as_posix())


def groups_of(job: Job) -> list[str]:
    """torchcell names a run after its group."""
    return [file.group or (file.name or "").removeprefix("run_") for file in job.files]


def labels_of(path: Path) -> Iterator[Label]:
    yield from (("inside", folder) for folder in path.parents)
    yield "group", path.parent.name
    yield "ending", path.parts[-2:]  # the start of a logged path is another machine's
    for folder, name in zip(("", *path.parts), path.parts, strict=False):
        if match := _NAMED_AFTER_RUN.fullmatch(name):
            yield from [("id", match[1]), ("group", folder)]
        if match := _ARTIFACT.fullmatch(name):
            yield "id", match[1]
        if name in ("checkpoints", path.name):
            yield "id", folder
        yield "id", f"{folder}/{name}"  # a Lightning logger's <name>/version_N


def _usual_folders(job: Job) -> Iterator[Path]:
    for file in job.files:
        if file.kind == "wandb" and file.group:
            for folder in file.path.parents:
                if folder.name == "wandb-experiments":
                    yield folder.parent / "models" / "checkpoints" / Path(file.group).name
        elif file.folder:
            yield file.folder / "checkpoints"
