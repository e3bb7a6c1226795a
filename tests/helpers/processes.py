"""Run a training script in a process of its own, from which Lightning may start further ranks."""

import os
import subprocess
import sys

from helpers.fixtures import ROOT


def run_script(name, *arguments):
    paths = [ROOT / "tests", ROOT / "fixtures/scripts", *filter(None, [os.getenv("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        settings["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, ROOT / "tests/helpers" / name, *arguments]
    # Reading the output to its end also waits for the other ranks.
    return subprocess.run(
        command, env=os.environ | settings, timeout=600, capture_output=True, text=True
    )
