"""Timing and the table of results."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "fixtures/scripts")]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ["PYTHONPATH"] = str(ROOT / "fixtures/scripts")

# pip compiles a package as it installs it. A checkout may not have been, nor be allowed to.
compileall.compile_dir(ROOT / "src", quiet=1)

BIN = Path(sys.executable).parent
# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None


def process(*command, repeats=5, statuses=(0,)):
    """The median time and the peak memory of a whole process."""
    runs = []
    for _ in range(repeats):
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        *cost, status = map(float, subprocess.check_output(launch).split())
        if status not in statuses:
            raise SystemExit(f"{command} exited with {status}")
        runs.append(cost)
    return Cost(statistics.median(run[0] for run in runs), max(run[1] for run in runs))


def command(*arguments, repeats=5):
    return process(BIN / "dcell-audit", *arguments, repeats=repeats, statuses=(0, 1, 3))


def script(code, *arguments, repeats=5):
    return process(sys.executable, "-c", f"import sys; {code}", *arguments, repeats=repeats)


def call(function, repeats=7):
    """The median time of a call in this process, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return Cost(statistics.median(times[1:]))


def heading(title):
    print(f"\n### {title}\n\n| Case | Ours | Peak memory | Peer | Peer's time | Peer / ours |")
    print("|---|---|---|---|---|---|")


def row(case, ours, peer_name="", peer=None):
    def duration(seconds):
        return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"

    memory = f"{ours.megabytes:.0f} MB" if ours.megabytes else ""
    against = [duration(peer.seconds), f"{peer.seconds / ours.seconds:.3g}"] if peer else ["", ""]
    print(
        "|",
        " | ".join([case, duration(ours.seconds), memory, peer_name, *against]),
        "|",
        flush=True,
    )
