"""Which parts belong to one training job."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from dcell_audit.runs.model import KINDS, Job, Part, Problem


def group_parts(parts: list[Part]) -> list[Job]:
    """Join parts by id, then ranks by job, then exports that have only a name."""
    parts = sorted(parts, key=lambda part: KINDS.index(part.kind))
    identified = _merge_ranks(_by_id([part for part in parts if part.id]))
    nameless = [part for part in parts if not part.id]
    rows = _merge_ranks([Job(str(p.name), (p,)) for p in nameless if p.kind == "row"])
    curves: dict[str, list[Part]] = defaultdict(list)
    for part in nameless:
        if part.kind != "row":
            curves[str(part.name)].append(part)
    jobs = _join_by_name(identified, rows)
    jobs = _join_by_name(jobs, [Job(name, tuple(own)) for name, own in curves.items()])
    return _with_unique_ids(jobs)


def _spelling(run_id: str) -> str:
    """What survives of an id in a spreadsheet."""
    return run_id.lstrip("0") if run_id.isdigit() else run_id.lower()


def _by_id(parts: list[Part]) -> list[Job]:
    places: dict[str, set[Path]] = defaultdict(set)
    for part in parts:
        if part.place:
            places[str(part.id)].add(part.place)
    logged = {_spelling(str(p.id)): str(p.id) for p in parts if p.kind != "row"}
    groups: dict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        run_id = str(part.id)
        if part.kind == "row":
            run_id = logged.get(_spelling(run_id), run_id)
        # Two folders of one name are two runs.
        groups[part.place if part.place and len(places[run_id]) > 1 else run_id].append(part)
    return [Job(str(group[0].id), tuple(group)) for group in groups.values()]


def trained(parts: tuple[Part, ...]) -> bool | None:
    answers = {part.trained for part in parts}
    return True if True in answers else None if None in answers else False


def _merge_ranks(jobs: list[Job]) -> list[Job]:
    """Fold each rank that logs no loss into the one of its job that does."""
    leaders: dict[Hashable, list[int]] = defaultdict(list)
    merged: dict[int, Job] = {}
    # Runs that logged go first, then those that may have.
    precedence = [True, None, False]
    for index, job in sorted(enumerate(jobs), key=lambda j: precedence.index(trained(j[1].parts))):
        keys = _job_keys(job)
        candidates = [] if trained(job.parts) else [other for k in keys for other in leaders[k]]
        if not candidates:
            merged[index] = job
            for key in keys:
                leaders[key].append(index)
        else:
            leader = min(candidates, key=lambda other: abs(_start(jobs[other]) - _start(job)))
            merged[leader] = replace(merged[leader], ranks=(*merged[leader].ranks, job.id))
    return list(merged.values())


def _job_keys(job: Job) -> list[Hashable]:
    if any(part.ranks == 1 for part in job.parts):
        return []
    several = any(part.ranks for part in job.parts)
    keys: list[Hashable] = [part.slurm_job for part in job.parts if part.slurm_job]
    for part in job.parts:
        # People reuse a name or a group, so one alone counts only for a config with several ranks.
        if (part.group and part.name) or (several and (part.group or part.name)):
            keys.append((part.group, part.name))
    return keys


def _start(job: Job) -> float:
    return min((part.started for part in job.parts if part.started), default=0)


def _join_by_name(jobs: list[Job], extras: list[Job]) -> list[Job]:
    jobs = list(jobs)
    bearers: dict[str | None, set[int]] = defaultdict(set)
    for index, job in enumerate(jobs):
        for label in (job.id, job.name):
            bearers[label].add(index)
    counts = Counter(extra.id for extra in extras)
    for extra in extras:
        matches = bearers[extra.id]
        if len(matches) == 1 and counts[extra.id] == 1:
            (index,) = matches
            jobs[index] = replace(jobs[index], parts=jobs[index].parts + extra.parts)
        elif matches:
            cause = f"several runs are named {extra.id!r}, so this one is joined to none of them"
            problem = Problem("ambiguous-name", extra.parts[0].path, cause)
            jobs.append(replace(extra, problems=(problem,)))
        else:
            jobs.append(extra)
    return jobs


def _with_unique_ids(jobs: list[Job]) -> list[Job]:
    """Tell runs of one id apart by the folders above them, or else by a number."""
    namesakes: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        namesakes[job.id].append(job)
    unique: dict[str, Job] = {}
    for group in sorted(namesakes.values(), key=len):
        for job, label in zip(group, _labels(group), strict=True):
            run_id, number = label, 1
            while run_id in unique:
                number += 1
                run_id = f"{label} ({number})"
            unique[run_id] = replace(job, id=run_id)
    return list(unique.values())


def _labels(namesakes: list[Job]) -> list[str]:
    places = [job.parts[0].place for job in namesakes if job.parts[0].place]
    if len(places) == len(namesakes) > 1:
        for depth in range(2, max(len(place.parts) for place in places) + 1):
            labels = ["/".join(place.parts[-depth:]) for place in places]
            if len(set(labels)) == len(labels):
                return labels
    return [job.id for job in namesakes]
