import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import yaml

from dcell_audit import DCellLoss, Recorder, audit
from dcell_audit.capture.files import read_step

from helpers import logs
from helpers.fixtures import only, rules


def record(recorder, steps, terms=5):
    loss = DCellLoss(aux_reduction="mean")
    for step in range(steps):
        heads = {f"GO:{term}": torch.randn(100) for term in range(terms)}
        with recorder.step(loss, step):
            loss(
                heads["GO:0"],
                target=torch.randn(100),
                outputs={"linear_outputs": heads, "root_key": "GO:0"},
            )
    assert not loss._forward_hooks


def saved(folder):
    return [read_step(path).step for path in sorted(folder.rglob("*.parquet"))]


@pytest.mark.parametrize(("every", "expected"), [(None, [0, 1, 3, 7, 15]), (8, [0, 8, 16])])
def test_which_steps_are_saved(tmp_path, every, expected):
    record(Recorder(tmp_path, every=every), 20)
    assert saved(tmp_path) == expected


def test_the_disk_is_bounded_across_restarts(tmp_path):
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="max_bytes"):
            record(Recorder(tmp_path, every=1, max_bytes=100_000), 20, terms=50)
    assert 50_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.parquet")) <= 100_000


def test_a_failure_to_write_does_not_stop_training(tmp_path):
    (tmp_path / "dcell-captures").touch()
    with pytest.warns(RuntimeWarning, match="stopped recording") as warned:
        record(Recorder(tmp_path), 5)
    assert len(warned) == 1


def test_the_shapes_of_a_trainer_from_before_the_fix_are_kept(tmp_path):
    root, loss = torch.ones(3), torch.nn.Module()
    loss.forward = lambda *_: torch.zeros(())
    with Recorder(tmp_path).step(loss, 0):
        loss(
            root[:, None],
            {"linear_outputs": {"a": 2 * root, "r": root, "GO:ROOT": root}},
            root[:, None],
        )
    step = read_step(next(tmp_path.rglob("*.parquet")))
    assert (step.names, step.head_shape, step.target_shape) == (["r", "a"], (3,), (3, 1))


def own_dump(folder, logged, **facts):
    """As docs/captures.md describes it. Legacy is 1 + 0.3 * 19 / 3, and mean 1 + 0.3 * 6."""
    logs.write_csv(folder / "metrics.csv", [{"step": 9, "train/loss": logged + 1e-12}])
    (folder / "hparams.yaml").write_text(yaml.safe_dump(logs.config()))
    table = pa.table(
        {
            "role": ["head", "target", "root", "head"],
            "name": ["a", "y", "r", "b"],
            "values": [[0.0, 0], [0, 2], [1, 3], [2, 6]],
        },
        metadata={
            "dcell_audit": json.dumps({"version": 1, "step": 9, "rank": 0, "world_size": 1} | facts)
        },
    )
    (folder / "dcell-captures").mkdir()
    pq.write_table(table, path := folder / "dcell-captures" / "mine.parquet")
    return path


@pytest.mark.parametrize(
    ("logged", "rule"),
    [(2.9, "legacy-objective"), (2.8, "valid-objective"), (2.85, "unknown-objective")],
)
def test_a_capture_written_by_hand(tmp_path, logged, rule):
    own_dump(tmp_path, logged)
    assert rules(only(audit(tmp_path))) == [rule]


@pytest.mark.parametrize(
    ("facts", "cause"), [({"version": 2}, "upgrade"), ({"rank": None}, "lacks rank"), ({}, "cut")]
)
def test_an_unreadable_capture_keeps_the_gate_shut(tmp_path, facts, cause):
    path = own_dump(tmp_path, 2.8, **facts)
    path.write_bytes(path.read_bytes()[: None if facts else -9])
    run = only(audit(tmp_path))
    assert run.status == "inconclusive"
    assert cause in run.findings[rules(run).index("capture-unreadable")].message


@pytest.mark.parametrize("closed", [True, False])
def test_group_dro_batches(peal, closed):
    folder = peal / "leaked"
    expected = only(audit(folder)).comparisons
    frame = pd.read_parquet(shutil.move(folder / "batches.parquet", peal))
    recorder = Recorder(folder)
    for _, rows in frame.groupby("batch"):
        tensors = [torch.tensor(rows[n].to_numpy()) for n in (["logit_0", "logit_1"], "y", "group")]
        recorder.batch(
            rows.epoch.iloc[0], rows["mode"].iloc[0], *tensors, torch.tensor([300, 18, 10, 172])
        )
    if closed:
        recorder.close()
        assert [path.name for path in folder.glob("*.parquet")] == ["batches.parquet"]
    run = only(audit(folder))
    assert (run.status, run.basis) == ("affected", "recomputed")
    assert len(run.comparisons) == len(expected) - 21 * (not closed)  # a kill loses the open pass


def test_a_restart_keeps_the_earlier_captures(tmp_path):
    for steps in (2, 1, 1):
        for rank in (0, 1):
            record(Recorder(tmp_path, rank=rank, world_size=2), steps)
    steps = map(read_step, tmp_path.rglob("*.parquet"))
    assert sorted((step.attempt, step.step, step.rank) for step in steps) == [
        (*place, rank) for place in [(0, 0), (0, 1), (1, 0), (2, 0)] for rank in (0, 1)
    ]


@pytest.mark.parametrize("known_from", ["group counts", "an earlier pass"])
def test_a_test_pass_that_repeats_its_epoch_is_a_pass_of_its_own(tmp_path, known_from):
    counts = torch.tensor([2, 1, 0, 3]) if known_from == "group counts" else None
    with Recorder(tmp_path) as recorder:
        for epoch in [-1] * (counts is None) + [4, 4]:
            for group in torch.tensor([[0, 3], [3, 1], [0, 3]]):
                recorder.batch(epoch, "test", torch.zeros(2, 2), group // 2, group, counts)
    numbers = pd.read_parquet(tmp_path / "batches.parquet").query("epoch == 4").batch.unique()
    assert list(numbers - numbers[0]) == [0, 1, 2, 4, 5, 6]
