"""From the paths that a caller gives to the jobs to audit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from dcell_audit.core.errors import InputError
from dcell_audit.runs.checkpoints import (
    checkpoints_under,
    logged_path,
    usual_checkpoints,
    with_checkpoints,
)
from dcell_audit.runs.discovery import discover
from dcell_audit.runs.fetched import with_own_logs_first
from dcell_audit.runs.grouping import group_files, with_unique_ids
from dcell_audit.runs.job_consoles import with_consoles
from dcell_audit.runs.model import Job, unreadable
from dcell_audit.runs.origins import Origin, find_origins
from dcell_audit.runs.unread import orphans
from dcell_audit.runs.vocabulary import Vocabulary


@dataclass(frozen=True)
class Search:
    jobs: list[Job]
    origins: dict[str, list[Origin]]  # by job id
    passed_over: list[Path]  # files that the caller named, and that are no run's record


def find_jobs(
    paths: list[Path],
    checkpoint_folders: list[Path],
    vocabulary: Vocabulary,
    *,
    replays: bool,
    unfetched: Iterable[tuple[str, InputError]] = (),
) -> Search:
    found = discover(paths, vocabulary)
    files = found.files + [unreadable(run_id, error) for run_id, error in unfetched]
    jobs = list(map(with_own_logs_first, group_files(files)))
    nearby = usual_checkpoints(jobs) if replays else []
    offered = checkpoints_under(checkpoint_folders)
    jobs = with_checkpoints(jobs, found.checkpoints + nearby, offered)
    claimed = {path for job in jobs for path in job.checkpoints}
    # Weights that a run began from are reported with that run.
    loaded = {logged_path(f.checkpoint).parts[-2:] for j in jobs for f in j.files if f.checkpoint}
    unclaimed = [p for p in found.checkpoints if p not in claimed and p.parts[-2:] not in loaded]
    jobs += orphans(jobs, found.companions, unclaimed)
    jobs = with_unique_ids(with_consoles(jobs, found.consoles))
    origins = find_origins(jobs)
    parents = {run for own in origins.values() for origin in own for run in origin.runs}
    jobs = [replace(job, is_origin=True) if job.id in parents else job for job in jobs]
    return Search(jobs, origins, found.passed_over)
