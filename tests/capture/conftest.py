import json
import os
import subprocess
import sys

import pytest

from helpers.fixtures import ROOT


@pytest.fixture(scope="session")
def train_apart():
    """Train in a process of its own, from which Lightning may start further ranks."""
    paths = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"

    def run(folder, runs):
        command = [sys.executable, ROOT / "tests/helpers/train.py", folder, json.dumps(runs)]
        # Reading the output to its end also waits for the other ranks.
        return subprocess.run(command, env=environment, timeout=600, capture_output=True, text=True)

    return run
