import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
from distributed import Client

from dcell_audit import UsageError, audit
from dcell_audit.engine import execution
from dcell_audit.engine.judgement import Options
from dcell_audit.reports import render
from dcell_audit.runs.discovery import discover
from dcell_audit.runs.grouping import group_parts

from helpers import logs
from helpers.fixtures import FIXTURES, VAL


def reports(result):
    return [render(result, form) for form in ("json", "html")]


def test_local_processes_give_the_serial_report():
    assert reports(audit(FIXTURES, data=VAL, jobs=2)) == reports(audit(FIXTURES, data=VAL, jobs=1))


def test_a_job_that_kills_its_process_is_the_only_one_lost():
    jobs = group_parts(discover([FIXTURES / "dcell"]).parts)
    deadly = replace(jobs[1].parts[0], content=partial(signal.raise_signal, signal.SIGKILL))
    jobs[1] = replace(jobs[1], parts=(deadly,))
    results = list(execution.run_jobs(jobs, Options(), 2, None))
    assert sorted(run.id for run in results) == sorted(job.id for job in jobs)
    assert [run.id for run in results if run.status == "unreadable"] == [jobs[1].id]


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


def test_a_scheduler_that_is_gone_is_a_wrong_call(monkeypatch):
    monkeypatch.setattr(execution, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="no Dask scheduler"):
            audit(FIXTURES, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
