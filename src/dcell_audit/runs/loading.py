"""Read a job's parts and merge them into the run, or runs, to judge."""

from itertools import groupby
from pathlib import Path

from dcell_audit.core.errors import InputError, reading
from dcell_audit.files.capture_paths import CAPTURE_FOLDER
from dcell_audit.runs.grouping import trained
from dcell_audit.runs.history import chain, overlay
from dcell_audit.runs.model import KINDS, Content, Job, Part, Problem, Run
from dcell_audit.runs.settings import Settings, first_known

Loaded = tuple[Part, Content]

_RESUMABLE = ("wandb", "tensorboard")


def load_job(job: Job) -> list[Run]:
    """One run, unless the job was resumed under another objective: then one for each stint."""
    loaded = _without_copies([(part, _load(part)) for part in job.parts])
    attempts = [(part, c) for part, c in loaded if part.kind == "wandb" and c.history.size]
    attempts.sort(key=lambda item: item[0].started or 0)
    stints = [list(group) for _, group in groupby(attempts, lambda a: a[1].settings.objective)]
    if len(stints) < 2:
        return [_merge(job, loaded)]
    # Exports mix the stints, so only their problems and file names are kept.
    rest = [
        (part, Content(problems=content.problems))
        for part, content in loaded
        if not any(part is attempt for attempt, _ in attempts)
    ]
    return [_merge(job, stint + rest) for stint in stints]


def _load(part: Part) -> Content:
    try:
        with reading(part.path):
            return part.load()
    except InputError as error:
        return Content(problems=(Problem.of("unreadable-file", error),))


def _without_copies(loaded: list[Loaded]) -> list[Loaded]:
    """Of several copies of one log, keep the longest."""
    best: dict[object, Loaded] = {}
    for index, (part, content) in enumerate(loaded):
        key = (part.path.parts[-2:], part.started) if part.kind == "wandb" else index
        if key not in best or content.history.size > best[key][1].history.size:
            best[key] = part, content
    return list(best.values())


def _merge(job: Job, loaded: list[Loaded]) -> Run:
    views, ordered = [], list[Loaded]()
    for kind in KINDS:
        own = [item for item in loaded if item[0].kind == kind]
        if kind in _RESUMABLE and own:
            own.sort(key=lambda item: item[0].started or 0)
            views.append(chain([content.history for _, content in own]))
        else:
            own.sort(key=lambda item: -item[1].history.size)
            views += [content.history for _, content in own]
        ordered += sorted(own, key=lambda item: not item[1].history.size)
    contents = [content for _, content in ordered]
    settings = first_known(content.settings for content in contents)
    problems = [*job.problems, *(p for c in contents for p in c.problems)]
    problems += _conflicts(ordered, settings)
    history = overlay(views)
    if any(view.started for view in views if view.size):
        problems = [problem for problem in problems if problem.rule != "unclear-date"]
    content = Content(
        history,
        settings,
        next((c.group_dro for c in contents if c.group_dro is not None), None),
        frozenset().union(*(content.summary_metrics for content in contents)),
        tuple(dict.fromkeys(f for part, c in ordered for f in (part.path, *c.files))),
        tuple(problems),
    )
    parts = tuple(part for part, _ in ordered)
    folders = tuple(dict.fromkeys(part.folder for part in parts if part.folder))
    captures = dict.fromkeys(_capture_folder(part) for part in parts if part.kind != "row")
    return Run(
        content,
        trained=trained(parts),
        other_ranks=len(job.ranks),
        folders=folders,
        captures=tuple(folder for folder in captures if folder.is_dir()),
        checkpoints=job.checkpoints,
    )


def _capture_folder(part: Part) -> Path:
    if part.folder:
        return part.folder / CAPTURE_FOLDER
    return part.path.parent / CAPTURE_FOLDER / Path(part.id or part.name or "").name


def _conflicts(loaded: list[Loaded], believed: Settings) -> list[Problem]:
    """Where an export disagrees about the objective with the source that is believed."""
    problems = []
    for part, content in loaded:
        names = ("alpha", "use_auxiliary_losses", "aux_reduction")
        for name, own, other in zip(
            names, content.settings.objective, believed.objective, strict=True
        ):
            same = own == other or (name == "alpha" and f"{own or 0:.5g}" == f"{other or 0:.5g}")
            if part.kind == "row" and own is not None and not same:
                cause = f"gives {name} as {own}, but another source of this run gives {other}"
                problems.append(Problem("config-conflict", part.path, cause))
    return problems
