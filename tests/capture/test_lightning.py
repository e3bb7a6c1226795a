import json
import os
import subprocess
import sys

import pytest
import torch

from dcell_audit import audit

from helpers.fixtures import ROOT, only, rules
from helpers.train import train

pytestmark = pytest.mark.filterwarnings("ignore")


def train_apart(folder, regime, **options):
    command = [sys.executable, ROOT / "tests/helpers/train.py", folder, regime, json.dumps(options)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "GLOO_SOCKET_IFNAME": "lo"}
    if sys.platform != "linux":
        del environment["GLOO_SOCKET_IFNAME"]
    return subprocess.run(command, env=environment, timeout=300, check=False).returncode


@pytest.mark.parametrize(
    ("regime", "sync", "status"),
    [("legacy", True, "affected"), ("mean", True, "unaffected"), ("legacy", False, "affected")],
)
def test_two_ranks_that_declare_mean(tmp_path, regime, sync, status):
    assert train_apart(tmp_path, regime, devices=2, strategy="ddp", sync=sync) == 0
    run = only(audit(tmp_path))
    assert (run.status, run.basis, run.regimes) == (status, "recomputed", (regime,))
    assert {row.step for row in run.comparisons} == {2, 5, 11, 23}
    assert len(run.findings) == 1

    for path in tmp_path.rglob("*rank-1.parquet"):
        path.unlink()
    assert rules(only(audit(tmp_path))) == ["declared-objective", "capture-incomplete"]


@pytest.mark.parametrize(
    "options", [{"accumulate_grad_batches": 3}, {"precision": "bf16-mixed"}], ids=str
)
def test_accumulation_and_mixed_precision(tmp_path, options):
    train(tmp_path, "legacy", **options)
    run = only(audit(tmp_path))
    assert (rules(run), run.basis) == (["legacy-objective"], "recomputed")


def test_training_is_bit_for_bit_the_same(tmp_path):
    weights = [train(tmp_path, "mean", capture=capture) for capture in (True, False)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    first, second = (path.read_bytes() for path in tmp_path.rglob("metrics.csv"))
    assert first == second


def test_a_killed_job_leaves_its_captures_readable(tmp_path):
    assert train_apart(tmp_path, "legacy", killed_at=13) == -9
    run = only(audit(tmp_path))
    assert (run.status, {row.step for row in run.comparisons}) == ("affected", {2, 5, 11})
