"""Real Lightning on two ranks. Starting them is slow, so one pair trains all the runs in turn."""

import json
import shutil

import pytest

from dcell_audit import audit
from dcell_audit.capture.files import read_step

from helpers.fixtures import only, rules
from helpers.train import train_apart

TWO_RANKS = {"devices": 2, "strategy": "ddp"}
GUARDED = {"capture": {"expect": "mean"}}
RUNS = {
    "legacy": {"regime": "legacy"},
    "legacy, not synced": {"regime": "legacy", "task": {"sync": False}},
    "mean": {"regime": "mean", **GUARDED},
    "mean, not recorded": {"regime": "mean", "capture": False},
    "stopped": {"regime": "legacy", "precision": "bf16-mixed", **GUARDED},
    "stopped, manual": {"regime": "sum-broadcast", "task": {"manual": True}, **GUARDED},
    "rank 1 alone": {"regime": ["mean", "mean-broadcast"], **GUARDED},
    "rank 0 alone": {"regime": ["detached-heads", "mean"], **GUARDED},
    "rank 1 unseen": {"regime": ["mean", "bypassed"], **GUARDED},
    "later": {
        "regime": "mean",
        "task": {"turns": {"7": ["mean", "legacy"]}},
        "capture": {"expect": "mean", "max_bytes": 0},
    },
    "first try": {"regime": "mean", "folder": "restarted", "version": 0, "max_epochs": 1},
    "second try": {"regime": "mean", "folder": "restarted", "version": 0, "max_epochs": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    done = train_apart(folder, {name: run | TWO_RANKS for name, run in RUNS.items()})
    assert done.returncode == 0, done.stderr
    return folder


def ends(folder, name):
    return [json.loads((folder / f"rank-{rank}.json").read_text())[name] for rank in (0, 1)]


@pytest.mark.parametrize(
    ("name", "status"),
    [("legacy", "affected"), ("mean", "unaffected"), ("legacy, not synced", "affected")],
)
def test_captures_decide_a_run_that_declares_mean(folder, tmp_path, name, status):
    copy = shutil.copytree(folder / name, tmp_path / "run")
    run = only(audit(copy))
    assert (run.status, run.basis, run.regimes) == (status, "recomputed", (RUNS[name]["regime"],))
    assert {row.step for row in run.comparisons} == {2, 5, 11, 23}
    assert len(run.findings) == 1

    for path in copy.rglob("*rank-1.parquet"):
        path.unlink()
    # The guard's own finding needs no other rank.
    first = "legacy-objective" if status == "affected" else "declared-objective"
    assert rules(only(audit(copy))) == [first, "capture-incomplete"]


@pytest.mark.parametrize(
    ("name", "found", "step", "words"),
    [
        ("stopped", "legacy", 0, "on rank 0"),
        ("stopped, manual", "sum-broadcast", 0, "on rank 0"),
        ("rank 1 alone", "mean-broadcast", 0, "on rank 1"),
        ("rank 0 alone", "detached-heads", 0, "on rank 0"),
        ("rank 1 unseen", "unchecked", 9, "the loss was not called"),
        ("later", "legacy", 11, "on rank 1"),
    ],
)
def test_both_ranks_stop_with_the_same_error(folder, name, found, step, words):
    first, second = ends(folder, name)
    assert (first["found"], first["step"]) == (found, step)
    assert words in first["message"]
    assert first == second


def test_a_right_run_trains_bit_for_bit_as_it_would_have(folder):
    for guarded, plain in zip(
        *(ends(folder, n) for n in ("mean", "mean, not recorded")), strict=True
    ):
        assert guarded == plain | {"checked": 23, "warnings": []}


def test_without_an_expectation_each_rank_warns_once(folder):
    for end in ends(folder, "legacy"):
        (warning,) = end["warnings"]
        assert "found legacy at step 0" in warning


def test_a_restart_keeps_the_earlier_captures(folder):
    steps = map(read_step, (folder / "restarted").rglob("*.parquet"))
    assert sorted((step.attempt, step.step, step.rank) for step in steps) == [
        (attempt, step, rank) for attempt in (0, 1) for step in (2, 5) for rank in (0, 1)
    ]
    run = only(audit(folder / "restarted"))
    assert (run.status, run.basis, run.regimes) == ("unaffected", "recomputed", ("mean",))


def test_the_job_ends_when_nobody_catches_the_error(tmp_path):
    done = train_apart(tmp_path, {"run": RUNS["rank 1 alone"] | TWO_RANKS | {"caught": False}})
    assert done.returncode != 0
    assert "WrongObjective: Expected the objective mean, but found mean-broadcast" in done.stderr
