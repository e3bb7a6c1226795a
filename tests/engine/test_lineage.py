import pytest

from dcell_audit import Policy, audit

from helpers import logs
from helpers.fixtures import rules
from helpers.logs import BEFORE_FIX

CLEAN = [logs.console_record("x.py:1: UserWarning: a\nEpoch 1")]


def honest(folder, run, weights=None, first=0, **labels):
    settings = logs.config() | {"model": {"checkpoint_path": weights}}
    logs.write_wandb(folder, run, settings, CLEAN + logs.history(first=first), **labels)


def legacy(folder):
    rows = logs.history(started=BEFORE_FIX)
    logs.write_wandb(folder, "old", logs.config(None), rows, BEFORE_FIX, group="g1")


@pytest.mark.parametrize(
    "start",
    [
        {"weights": "/scratch/models/checkpoints/g1/last.ckpt"},
        {"weights": "/x/old-best-epoch=02-val/gene_interaction/MSE=0.01.ckpt"},
        {"weights": r"C:\runs\project\old\checkpoints\last.ckpt"},
        {"weights": "lab/project/model-old:best"},
        {"fork": "old"},
    ],
    ids=str,
)
def test_an_affected_origin_is_passed_down(tmp_path, start):
    legacy(tmp_path)
    honest(tmp_path, "child", **start)
    honest(tmp_path, "a-grandchild", fork="child")
    result = audit(tmp_path)
    assert rules(result["child"]) == rules(result["a-grandchild"]) == ["affected-origin"]
    assert (result["child"].origin, result["child"].gate) == ("old", "undecided")


@pytest.mark.parametrize("first", [0, 40])
def test_an_honest_origin_covers_the_steps_before_a_resume(tmp_path, first):
    honest(tmp_path, "parent")
    honest(tmp_path, "child", "/x/parent-last.ckpt", first)
    assert audit(tmp_path).exit_status == 0


def test_steps_that_neither_logged_stay_missing(tmp_path):
    honest(tmp_path, "parent")
    honest(tmp_path, "child", "/x/parent-last.ckpt", first=90)
    assert rules(audit(tmp_path)["child"]) == ["steps-missing"]


def test_an_unknown_origin_does_not_pass_but_a_runs_own_checkpoint_is_none(tmp_path):
    honest(tmp_path, "a", "/x/elsewhere/last.ckpt")
    honest(tmp_path, "b", "/x/b-last.ckpt")
    assert [rules(run) for run in audit(tmp_path)] == [["unproven-origin"], ["valid-objective"]]


def test_a_folder_to_save_in_hides_no_origin_and_a_late_one_counts(tmp_path):
    legacy(tmp_path)
    loaded = {"checkpoint_path": "/x/saved", "model": {"checkpoint_path": "/x/old-last.ckpt"}}
    logs.write_wandb(tmp_path, "a", logs.config() | loaded, CLEAN + logs.history())
    logs.write_wandb(
        tmp_path, "b", logs.config(), [*CLEAN, *logs.history(), logs.config_record(loaded)]
    )
    result = audit(tmp_path)
    assert rules(result["a"]) + rules(result["b"]) == ["affected-origin", "unproven-origin"]


def test_trust_in_the_config_extends_to_an_origin(tmp_path):
    logs.write_wandb(tmp_path, "parent", logs.config(), logs.history())
    honest(tmp_path, "child", fork="parent")
    assert audit(tmp_path)["child"].gate == "undecided"
    assert audit(tmp_path, policy=Policy(trust_config=True)).exit_status == 0


def test_an_origin_before_the_date_still_counts(tmp_path):
    legacy(tmp_path)
    honest(tmp_path, "child", fork="old")
    result = audit(tmp_path, since="2026-10-01")
    assert [(run.id, rules(run)) for run in result] == [("child", ["affected-origin"])]
