import logging
import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from functools import partial

import pytest
from distributed import Client

from dcell_audit import UsageError, audit
from dcell_audit.core import progress
from dcell_audit.engine import cluster as cluster_module
from dcell_audit.engine import execution
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.engine.options import Options
from dcell_audit.reports import render
from dcell_audit.runs.discovery import discover
from dcell_audit.runs.grouping import group_files

from helpers import logs
from helpers.fixtures import FIXTURES, ROOT, VAL


def reports(result):
    return [render(result, form) for form in ("json", "html")]


def test_local_processes_give_the_serial_report():
    assert reports(audit(FIXTURES, data=VAL, jobs=2)) == reports(audit(FIXTURES, data=VAL, jobs=1))


def test_a_job_that_kills_its_process_is_the_only_one_lost():
    jobs = group_files(discover([FIXTURES / "dcell"], VOCABULARY).files)
    deadly = replace(jobs[1].files[0], content=partial(signal.raise_signal, signal.SIGKILL))
    jobs[1] = replace(jobs[1], files=(deadly,))
    results = list(execution.run_jobs(jobs, Options(), 2, None))
    assert sorted(run.id for run in results) == sorted(job.id for job in jobs)
    assert [run.id for run in results if run.status == "unreadable"] == [jobs[1].id]


def jobs_that_call(function, count=2, **changes):
    """Jobs that call `function` where they would read their log."""
    job = group_files(discover([FIXTURES / "dcell"], VOCABULARY).files)[0]
    files = (replace(job.files[0], content=function),)
    return [replace(job, id=f"job{n}", files=files, **changes) for n in range(count)]


def test_a_parallel_audit_ends_without_pgrep(tmp_path):
    command = [sys.executable, "-m", "dcell_audit", FIXTURES, "--jobs", "2"]
    slim = {**os.environ, "PATH": str(tmp_path)}
    done = subprocess.run(command, env=slim, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (1, "")
    # Here Dask brings psutil along, so the run alone would not miss it.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert any(needed.startswith("psutil") for needed in project["dependencies"])


@pytest.mark.parametrize("workers", [1, 2])
def test_progress_moves_by_checkpoint_while_the_jobs_still_run(tmp_path, workers):
    seen, shares = tmp_path / "seen", []

    def replay():
        progress.checkpoint_done()
        while not seen.exists():  # only the parent's display lets the job go on
            time.sleep(0.01)
        for _ in range(5):  # more than it has
            progress.checkpoint_done()
        raise ValueError("no log")

    jobs = jobs_that_call(replay, checkpoints=(tmp_path / "a.ckpt",) * 3)
    with progress.on_advance(lambda share: (shares.append(share), seen.touch())):
        list(execution.run_jobs(jobs, Options(), workers, None))
    assert (shares[0], shares[-1]) == (1 / 8, 1)
    assert shares == sorted(set(shares))


def test_the_callback_counts_runs_not_checkpoints():
    calls = []
    runs = audit(FIXTURES, data=VAL, jobs=2, progress=lambda *call: calls.append(call)).runs
    assert calls == [(done, len(runs)) for done in range(len(runs) + 1)]


def test_the_log_records_of_workers_reach_the_parent(caplog):
    def talk():
        logger = logging.getLogger("dcell_audit.some.reader")
        logger.debug("too fine")
        logger.info("read %s", "a" * 100_000)
        raise ValueError("no log")

    caplog.set_level(logging.INFO, "dcell_audit")
    list(execution.run_jobs(jobs_that_call(talk), Options(), 2, None))
    records = [record for record in caplog.records if record.name == "dcell_audit.some.reader"]
    assert [record.getMessage() for record in records] == ["read " + "a" * 100_000] * 2
    assert os.getpid() not in {record.process for record in records}


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers on loopback, as processes with another working folder."""
    home = tmp_path_factory.mktemp("cluster")
    shared = ["--host", "127.0.0.1", "--scheduler-file", "address.json", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    roles = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *shared], cwd=home) for role in roles
    ]
    try:
        with Client(scheduler_file=str(home / "address.json"), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            client.scheduler_process = processes[0]
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_serial_report_even_when_a_worker_dies(cluster, archive, peal):
    for number in range(30):
        logs.write_wandb(archive, f"run{number}", logs.config(), logs.history(500))
    call = partial(audit, ".", data="archive/val.csv")
    serial, address = reports(call(jobs=1)), cluster.scheduler.address
    victim = min(cluster.run(os.getpid).values())

    def kill_one(done, _total):
        if done == 2:
            os.kill(victim, signal.SIGKILL)

    assert reports(call(scheduler=address, progress=kill_one)) == serial
    assert len(cluster.nthreads()) == 1
    assert reports(call(scheduler=address)) == serial


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=repr)
def test_a_scheduler_that_is_lost_on_the_way_is_named(cluster, monkeypatch, blow):
    monkeypatch.setattr(cluster_module, "_ANSWER_SECONDS", 2)
    address, scheduler = cluster.scheduler.address, cluster.scheduler_process.pid
    cluster.close()

    def strike():
        os.kill(scheduler, blow)
        time.sleep(600)

    with pytest.raises(UsageError, match=f"scheduler at {address} stopped"):
        list(execution.run_jobs(jobs_that_call(strike), Options(), None, address))


def test_a_scheduler_that_is_gone_is_a_wrong_call(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="no Dask scheduler"):
            audit(FIXTURES, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
