"""Where jobs are audited: here, on local cores, or on a Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import suppress

from dcell_audit.core import interrupts
from dcell_audit.core.errors import UsageError
from dcell_audit.core.results import RunResult
from dcell_audit.engine.audit_job import audit_job, failed
from dcell_audit.engine.judgement import Options
from dcell_audit.files.limits import MIB
from dcell_audit.runs.model import Job

# Rough costs, in seconds, which only have to tell whether starting workers pays.
_PER_JOB, _PER_LOG_MIB, _PER_CHECKPOINT, _PER_CHECKPOINT_MIB = 0.003, 0.04, 0.02, 0.015
_WORTH_WORKERS, _WORTH_WORKERS_WITH_TORCH = 2, 8
_MOST_WORKERS = 8  # by default; a yeast-sized replay takes a gigabyte in each
_CONNECT_SECONDS = 10


def run_jobs(
    jobs: list[Job], options: Options, workers: int | None, scheduler: str | None
) -> Iterator[RunResult]:
    """One result for each job, in any order."""
    if scheduler:
        return _on_cluster(jobs, options, scheduler)
    workers = min(workers or _default_workers(jobs, options), len(jobs))
    if workers > 1:
        return _on_cores(jobs, options, workers)
    return (audit_job(job, options) for job in jobs)


def _default_workers(jobs: list[Job], options: Options) -> int:
    if options.device != "cpu":
        return 1
    costs = [_cost(job) for job in jobs]
    threshold = _WORTH_WORKERS_WITH_TORCH if options.splits else _WORTH_WORKERS
    if sum(costs) - max(costs, default=0) < threshold:
        return 1
    from loky import cpu_count

    return min(int(cpu_count()), _MOST_WORKERS)


def _cost(job: Job) -> float:
    cost = _PER_JOB
    with suppress(OSError):
        unread = [part.path for part in job.parts if callable(part.content)]
        cost += sum(map(os.path.getsize, unread)) / MIB * _PER_LOG_MIB
        for path in job.checkpoints:
            cost += _PER_CHECKPOINT + os.path.getsize(path) / MIB * _PER_CHECKPOINT_MIB
    return cost


def _audit_all(jobs: list[Job], options: Options) -> list[RunResult]:
    return [audit_job(job, options) for job in jobs]


def _on_cores(jobs: list[Job], options: Options, workers: int) -> Iterator[RunResult]:
    pending = {job.id: job for job in jobs}
    size = 1 if options.splits else max(len(jobs) // (workers * 16), 1)
    with suppress(BrokenExecutor):
        for result in _in_pool(
            [jobs[at : at + size] for at in range(0, len(jobs), size)], options, workers
        ):
            del pending[result.id]
            yield result
    # A worker died, most likely for want of memory. One at a time, the culprit is known.
    while pending:
        try:
            for result in _in_pool([[job] for job in pending.values()], options, 1):
                del pending[result.id]
                yield result
        except BrokenExecutor:
            yield failed(pending.pop(next(iter(pending))), "the process that read it was killed")


def _in_pool(batches: list[list[Job]], options: Options, workers: int) -> Iterator[RunResult]:
    from loky import ProcessPoolExecutor, cpu_count

    threads = str(max(cpu_count() // workers, 1))
    pool = ProcessPoolExecutor(
        workers,
        env=dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads),
    )
    try:
        with interrupts.ignored():  # the first call starts the workers
            futures = [pool.submit(_audit_all, batches[0], options)]
        futures += [pool.submit(_audit_all, batch, options) for batch in batches[1:]]
        for future in futures:
            yield from future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _on_cluster(jobs: list[Job], options: Options, address: str) -> Iterator[RunResult]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs the extra 'dask': install dcell-audit[dask]") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    with client, client.get_executor(pure=False) as executor:
        # Dask gives a dead worker's jobs to the others, and gives up on one that kills several.
        futures = {executor.submit(audit_job, job, options): job for job in jobs}
        try:
            for future in as_completed(futures):
                try:
                    yield future.result()
                except Exception as error:
                    yield failed(futures[future], f"on the cluster: {type(error).__name__} {error}")
        finally:
            executor.shutdown(wait=False)
