"""The replay of batches against the torch loss fed one batch at a time."""

import numpy as np
import pandas as pd
import pytest
import torch

from dcell_audit import GroupDroLossComputer
from dcell_audit.group_dro.replay import replay_batches
from dcell_audit.group_dro.settings import GroupDroSettings

from helpers.leak import LeakingLossComputer

Y, GROUP = np.arange(20) % 2, np.arange(20) // 5


def record(passes, numbering="running", classes=2, batch_size=8):
    """Each pass has the same 20 samples, and new logits."""
    random, frames, first = np.random.default_rng(0), [], 0
    for mode, epoch in passes:
        logits = random.normal(0, 4, (classes, 20)).astype(np.float32)
        batch = first + np.arange(20) // batch_size
        columns = {"mode": mode, "epoch": epoch, "batch": batch, "y": Y, "group": GROUP}
        frames.append(pd.DataFrame(columns | {f"logit_{c}": logits[c] for c in range(classes)}))
        first = 0 if numbering == "per pass" else batch[-1] + 1
    return frames


def replay(tmp_path, table, **settings):
    table.to_parquet(tmp_path / "batches.parquet")
    own = GroupDroSettings(**settings)
    with np.errstate(all="ignore"):
        return replay_batches([tmp_path / "batches.parquet"], own, dict.fromkeys(range(3), own.adj))


def stats_from_torch(computer, frame):
    computer.reset_stats()
    for _, rows in frame.groupby("batch"):
        batch = rows.filter(like="logit_"), rows.y, rows.group
        computer.loss(*(torch.tensor(part.to_numpy()) for part in batch))
    return pytest.approx(computer.get_stats(), rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("btl", [False, True])
@pytest.mark.parametrize("oddity", [None, ("logit_1", np.nan), ("y", -100), ("logit_0", 1e4)])
def test_training_under_both_regimes(tmp_path, btl, oddity):
    frames = record([("train", epoch) for epoch in range(3)], classes=3)
    if oddity:
        frames[1].loc[3, oddity[0]] = oddity[1]
    passes = replay(tmp_path, pd.concat(frames), btl=btl, generalization_adjustment=2.0)
    for regime, kind in {"documented": GroupDroLossComputer, "leaked": LeakingLossComputer}.items():
        computer = kind([5] * 4, 0.2, adj=[2] * 4, btl=btl)
        assert [one.stats[regime] for one in passes] == [
            stats_from_torch(computer, frame) for frame in frames
        ]


@pytest.mark.parametrize("best", [0, 1])
@pytest.mark.parametrize(
    ("numbering", "batch_size"),
    [("running", 8), ("shuffled", 8), ("per pass", 8), ("running", 20), ("per pass", 20)],
)
def test_the_best_epoch_is_tested_twice(tmp_path, best, numbering, batch_size):
    order = [("test", -1), ("train", 0), ("test", 0), ("train", 1), ("test", 1), ("test", best)]
    frames = record(order, numbering, batch_size=batch_size)
    table = pd.concat(frames)
    passes = replay(
        tmp_path, table.sample(frac=1, random_state=0) if numbering == "shuffled" else table
    )
    tests = sorted((f for f in frames if f["mode"][0] == "test"), key=lambda f: f.epoch[0])
    assert [(one.epoch, one.stats["documented"]) for one in passes if one.mode == "test"] == [
        (frame.epoch[0], stats_from_torch(GroupDroLossComputer([5] * 4, 0.2), frame))
        for frame in tests
    ]


def test_a_repeat_that_was_cut_off_is_left_out(tmp_path):
    frames = record([("test", -1), ("train", 0), ("test", 0), ("test", 0)])
    passes = replay(tmp_path, pd.concat(frames)[:-12])
    assert [(one.epoch, one.batches) for one in passes if one.mode == "test"] == [(-1, 3), (0, 3)]
