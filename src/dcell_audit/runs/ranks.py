"""Under DDP every rank is a W&B run of its own. Fold them into the one that logs the loss."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from dcell_audit.runs.model import Job

# torchcell names a group <host>-<SLURM job or a random id>_<hash of the config>.
GROUP = re.compile(r"\S*?-(?:(\d+)|[0-9a-f-]{36})_([0-9a-f]{64})")
# Ranks start within minutes of each other, though loading data may take one of them longer.
SAME_LAUNCH_SECONDS, _SAME_JOB_SECONDS = 600, 86400
_LATEST_UPLOAD_SECONDS = 30 * 86400


def slurm_job_of(job: Job) -> str | None:
    names = (file.group or file.name or "" for file in job.files)
    in_names = (match[1] for name in names if (match := GROUP.fullmatch(name)))
    return job.slurm_job or next(filter(None, in_names), None)


def merge_ranks(jobs: list[Job]) -> list[Job]:
    """Runs that both log losses never merge, nor do runs with different loss settings."""
    leaders: dict[Hashable, list[tuple[float, int]]] = defaultdict(list)  # by start
    followers: dict[int, list[Job]] = {}
    # Runs that logged go first, then those that may have.
    for logs_loss in (True, None, False):
        own = [(_starts(job), i) for i, job in enumerate(jobs) if job.logs_loss is logs_loss]
        for starts, index in sorted(own):
            keys = dict(_job_keys(jobs[index]))
            near = [] if logs_loss else list(_near(leaders, keys, starts[0]))
            if near and (logs_loss is False or _has_several_ranks(jobs[index])):
                followers[min(near)[1]].append(jobs[index])
                continue
            followers[index] = []
            for key in keys:
                for start in starts:
                    leaders[key].insert(bisect_left(leaders[key], (start, index)), (start, index))
    return [
        replace(jobs[index], other_ranks=tuple(own)) if own else jobs[index]
        for index, own in sorted(followers.items())
    ]


def _job_keys(job: Job) -> Iterator[tuple[Hashable, float]]:
    """What a job's ranks have in common, and how far apart each lets their starts lie."""
    if any(file.ranks == 1 for file in job.files):
        return
    several = _has_several_ranks(job)
    for file in job.files:
        settings = file.loss_settings
        # A table's dates are those of the upload, which can be weeks late.
        reach = _SAME_JOB_SECONDS if file.kind == "wandb" else _LATEST_UPLOAD_SECONDS
        if file.slurm_job:
            yield (settings, file.slurm_job), reach
        # People reuse a name or a group, so one alone counts only for a config with several ranks.
        if (file.group and file.name) or (several and (file.group or file.name)):
            yield (settings, file.group, file.name), _SAME_JOB_SECONDS
        if several and file.group and file.started:  # some scripts name each rank differently
            yield (settings, "group", file.group), SAME_LAUNCH_SECONDS
        # Without SLURM each rank makes up a group of its own, and only the hash is shared.
        if (match := GROUP.fullmatch(file.group or "")) and not match[1] and file.started:
            yield (settings, match[2]), SAME_LAUNCH_SECONDS


def _near(
    leaders: dict[Hashable, list[tuple[float, int]]], keys: dict[Hashable, float], start: float
) -> Iterator[tuple[float, int]]:
    for key, reach in keys.items():
        at = bisect_left(leaders[key], (start, 0))
        for other, index in leaders[key][max(at - 1, 0) : at + 1]:
            if abs(other - start) <= reach or not (other and start):
                yield abs(other - start), index


def _has_several_ranks(job: Job) -> bool:
    return any((file.ranks or 1) > 1 for file in job.files)


def _starts(job: Job) -> list[float]:
    return sorted({file.started for file in job.files if file.started}) or [0]
