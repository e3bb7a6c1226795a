"""Where jobs are audited: here, on local cores, or on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import suppress
from functools import partial

from dcell_audit.core import interrupts, progress
from dcell_audit.core.progress import Tally
from dcell_audit.core.results import RunResult
from dcell_audit.engine import relay
from dcell_audit.engine.audit_job import audit_job, failed
from dcell_audit.engine.cluster import map_on_cluster
from dcell_audit.engine.options import Options
from dcell_audit.files.limits import MIB
from dcell_audit.runs.model import Job

# Rough costs, in seconds, which only have to tell whether starting workers pays.
_PER_LOG, _PER_LOG_MIB, _PER_CHECKPOINT, _PER_CHECKPOINT_MIB = 0.003, 0.04, 0.02, 0.008
_WORTH_WORKERS = 2  # seconds that they could save; starting them takes about half of one
_MOST_WORKERS = 8  # by default; a yeast-sized replay takes a gigabyte in each


def run_jobs(
    jobs: list[Job], options: Options, workers: int | None, scheduler: str | None
) -> Iterator[RunResult]:
    """One result for each job, in any order."""
    tally = Tally({job.id: len(job.checkpoints) for job in jobs})
    if scheduler:
        results = _on_cluster(jobs, options, scheduler)
    elif (workers := min(workers or _default_workers(jobs, options), len(jobs))) > 1:
        results = _on_cores(jobs, options, workers, tally)
    else:
        results = (_audit(job, options, tally.checkpoint_done) for job in jobs)
    for result in results:
        tally.job_done(result.id)
        yield result


def _default_workers(jobs: list[Job], options: Options) -> int:
    if options.dcell.device != "cpu":
        return 1
    costs = [_cost(job, bool(options.dcell.splits)) for job in jobs]
    if sum(costs) - max(costs, default=0) < _WORTH_WORKERS:
        return 1
    from loky import cpu_count

    return min(int(cpu_count()), _MOST_WORKERS)


def _cost(job: Job, replays: bool) -> float:
    cost = 0.0
    with suppress(OSError):
        unread = [*job.consoles, *(file.path for file in job.files if callable(file.content))]
        cost += _PER_LOG * len(unread) + sum(map(os.path.getsize, unread)) / MIB * _PER_LOG_MIB
        for path in job.checkpoints if replays else ():
            cost += _PER_CHECKPOINT + os.path.getsize(path) / MIB * _PER_CHECKPOINT_MIB
    return cost


def _audit(job: Job, options: Options, checkpoint_done: Callable[[str], None]) -> RunResult:
    with progress.on_checkpoint(partial(checkpoint_done, job.id)):
        return audit_job(job, options)


def _audit_in_worker(jobs: list[Job], options: Options) -> list[RunResult]:
    return [_audit(job, options, relay.send_checkpoint_done) for job in jobs]


def _on_cores(jobs: list[Job], options: Options, workers: int, tally: Tally) -> Iterator[RunResult]:
    pending = {job.id: job for job in jobs}
    size = 1 if options.dcell.splits else max(len(jobs) // (workers * 16), 1)
    batches = [jobs[at : at + size] for at in range(0, len(jobs), size)]
    with suppress(BrokenExecutor):
        for result in _in_pool(batches, options, workers, tally):
            del pending[result.id]
            yield result
    # A worker died, most likely for want of memory. One at a time, the culprit is known.
    while pending:
        try:
            for result in _in_pool([[job] for job in pending.values()], options, 1, tally):
                del pending[result.id]
                yield result
        except BrokenExecutor:
            yield failed(pending.pop(next(iter(pending))), "the process that read it was killed")


def _in_pool(
    batches: list[list[Job]], options: Options, workers: int, tally: Tally
) -> Iterator[RunResult]:
    """A single worker's results come in order."""
    from loky import ProcessPoolExecutor, cpu_count

    threads = str(max(cpu_count() // workers, 1))
    environment = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
    # loky would take a large replay after a small one for a leak, restart the worker and warn.
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(sys.maxsize)
    with relay.receiving(tally.checkpoint_done) as sender:
        pool = ProcessPoolExecutor(
            workers, initializer=relay.start_worker, initargs=(sender,), env=environment
        )
        try:
            with interrupts.ignored():  # the first call starts the workers
                futures = [pool.submit(_audit_in_worker, batches[0], options)]
            futures += [pool.submit(_audit_in_worker, batch, options) for batch in batches[1:]]
            for future in as_completed(futures) if workers > 1 else futures:
                yield from future.result()
        finally:
            # loky needs psutil for this. Without it, it runs pgrep, and hangs if there is none.
            pool.shutdown(kill_workers=True)


def _on_cluster(jobs: list[Job], options: Options, address: str) -> Iterator[RunResult]:
    for job, result in map_on_cluster(partial(audit_job, options=options), jobs, address):
        if isinstance(result, BaseException):
            result = failed(job, f"on the cluster: {type(result).__name__} {result}")
        yield result
