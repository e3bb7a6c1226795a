"""Which files belong to one training job."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from dcell_audit.core.rules import Problem
from dcell_audit.runs.model import KINDS, Job, RunFile
from dcell_audit.runs.ranks import merge_ranks
from dcell_audit.runs.rules import AMBIGUOUS_NAME

_MOST_COMPARED = 20  # files of one name that are compared to see whether they are copies


def group_files(files: list[RunFile]) -> list[Job]:
    """Join files by id, then ranks by job, then exports that have only a name."""
    files = sorted(files, key=lambda file: KINDS.index(file.kind))
    identified = merge_ranks(_by_id([file for file in files if file.id]))
    nameless = [file for file in files if not file.id]
    rows = merge_ranks([Job(str(f.name), (f,)) for f in nameless if f.kind == "row"])
    curves: dict[tuple[str, Path], list[RunFile]] = defaultdict(list)
    for file in nameless:
        if file.kind != "row":
            curves[str(file.name), file.path.parent].append(file)
    jobs = _join_by_name(identified, rows)
    return _join_by_name(jobs, [Job(name, tuple(own)) for (name, _), own in curves.items()])


def _spelling(run_id: str) -> str:
    """What survives of an id in a spreadsheet."""
    return run_id.lstrip("0") if run_id.isdigit() else run_id.lower()


def _by_id(files: list[RunFile]) -> list[Job]:
    logged = {_spelling(str(f.id)): str(f.id) for f in files if f.kind != "row"}
    namesakes: dict[str, list[RunFile]] = defaultdict(list)
    for file in files:
        run_id = str(file.id)
        namesakes[logged.get(_spelling(run_id), run_id) if file.kind == "row" else run_id] += [file]
    return [Job(run_id, own) for run_id, same in namesakes.items() for own in _by_place(same)]


def _by_place(namesakes: list[RunFile]) -> list[tuple[RunFile, ...]]:
    """Two folders or files of one name are two runs, unless W&B gave that name as an id."""
    places: dict[Path, list[RunFile]] = defaultdict(list)
    for file in namesakes:
        if file.place:
            places[file.place].append(file)
    if len(places) < 2 or namesakes[0].kind == "wandb" or _are_copies(list(places.values())):
        return [tuple(namesakes)]
    alone = []
    for file in (file for file in namesakes if not file.place):
        nearness = {place: len(os.path.commonpath([place, file.path])) for place in places}
        nearest = [place for place in places if nearness[place] == max(nearness.values())]
        # A row that lies equally near to several speaks for them all.
        if file.kind == "row" or len(nearest) == 1:
            for place in nearest:
                places[place].append(file)
        else:
            alone.append((file,))
    return [*map(tuple, places.values()), *alone]


def _are_copies(places: list[list[RunFile]]) -> bool:
    first, *others = (own[0] for own in places)
    return (
        not first.folder
        and len(others) < _MOST_COMPARED
        and all(
            other.path != first.path and filecmp.cmp(first.path, other.path, shallow=False)
            for other in others
        )
    )


def _join_by_name(jobs: list[Job], extras: list[Job]) -> list[Job]:
    jobs = list(jobs)
    bearers: dict[Hashable, set[int]] = defaultdict(set)
    for index, job in enumerate(jobs):
        for label in (job.id, job.name, *(("group", file.group) for file in job.files)):
            bearers[label].add(index)
    counts = Counter(extra.id for extra in extras)
    for extra in extras:
        first = extra.files[0]
        is_grouped = first.kind == "chart" and first.group
        matches = bearers[("group", first.group) if is_grouped else extra.id]
        # A chart that holds two runs of one name numbers the second.
        has_namesake = counts[extra.id] > 1 if first.kind == "row" else f"{extra.id} (2)" in counts
        if len(matches) == 1 and not has_namesake and _may_join(jobs[min(matches)], extra):
            job = jobs[index := min(matches)]
            jobs[index] = replace(job, files=job.files + extra.files)
        elif matches:
            cause = f"{extra.id!r} names several runs, so this one is joined to none of them"
            jobs.append(replace(extra, problems=(Problem(AMBIGUOUS_NAME, first.path, cause),)))
        else:
            jobs.append(extra)
    return jobs


def _may_join(job: Job, extra: Job) -> bool:
    """A name is weak evidence, and other loss settings outweigh it."""
    own, other = (dict(p for file in j.files for p in file.loss_settings) for j in (job, extra))
    return all(own[key] == other[key] for key in own.keys() & other.keys())


def with_unique_ids(jobs: list[Job]) -> list[Job]:
    """Tell runs of one id apart by the folders above them, or else by a number."""
    namesakes: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        namesakes[job.id].append(job)
    unique: dict[str, Job] = {}
    numbers: Counter[str] = Counter()
    for group in sorted(namesakes.values(), key=len):
        for job, label in zip(group, _labels(group), strict=True):
            run_id = label
            while run_id in unique:
                numbers[label] += 1
                run_id = f"{label} ({numbers[label] + 1})"
            unique[run_id] = replace(job, id=run_id)
    return list(unique.values())


def _labels(namesakes: list[Job]) -> list[str]:
    firsts = [job.files[0].place if job.files else job.consoles[0] for job in namesakes]
    places = [place for place in firsts if place]
    if len(places) == len(namesakes) > 1:
        for depth in range(2, max(len(place.parts) for place in places) + 1):
            labels = ["/".join(place.parts[-depth:]) for place in places]
            if len(set(labels)) == len(labels):
                return labels
    return [job.id for job in namesakes]
