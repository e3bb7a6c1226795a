import math
import shutil

import pytest

from dcell_audit import audit
from dcell_audit.dcell.settings import Settings
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.runs.formats import wandb_log

from helpers import logs
from helpers.fixtures import only, outcome, rules
from helpers.logs import AFTER_FIX, BEFORE_FIX, field


def load(tmp_path, *records):
    (tmp_path / "run-x.wandb").write_bytes(logs.framed(records)[0])
    return wandb_log.load(tmp_path / "run-x.wandb", VOCABULARY).parts[0]


def test_every_spelling_of_a_value(tmp_path):
    texts = ["1.5", "NaN", "null", "-Infinity", '"Infinity"', '{"_type": "image"}', " " * 129 + "2"]
    values = [field(16, text) for text in texts] + [field(6, 0.25), field(5, 6)]
    rows = [field(2, field(1, field(1, "train/loss") + value)) for value in values]
    got = load(tmp_path, *rows).history.series["train/loss"].value
    expected = [1.5, math.nan, math.nan, -math.inf, math.inf, 2, 0.25, 3]
    assert got.tolist() == pytest.approx(expected, nan_ok=True)


def test_config_updates_and_history_after_the_exit(tmp_path):
    path = field(2, "regression_task") + field(2, "dcell_loss")
    content = load(
        tmp_path,
        logs.run_record("x", logs.config("sum")),
        field(5, field(1, path + field(2, "alpha") + field(16, "0.1"))),
        field(5, field(2, path + field(2, "aux_reduction"))),
        field(18, b""),
        logs.history_record({"train/loss": 2.0}, 0),
    )
    assert Settings.of(content.configs[0]) == Settings(alpha=0.1, auxiliary=True)
    assert content.history.series["train/loss"].value.tolist() == [2]


def steps_checked(run):
    return sum(found.evidence["steps"] for found in run.findings)


def test_resumed_parts_are_one_run_and_repeated_steps_are_all_checked(tmp_path):
    first = logs.history(20)
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(20, first=10), AFTER_FIX + 99)
    path = logs.write_wandb(tmp_path, "a", logs.config(), first)
    assert steps_checked(only(audit(tmp_path))) == 44
    shutil.rmtree(path.parent)
    first[15]["train/loss"] *= 1.01  # a step that the second part repeats
    logs.write_wandb(tmp_path, "a", logs.config(), first)
    assert only(audit(tmp_path)).status == "mismatch"


def test_a_legacy_run_resumed_with_the_fix_stays_affected(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(None), logs.history(started=BEFORE_FIX), BEFORE_FIX)
    logs.write_wandb(tmp_path, "a", logs.config("sum"), logs.history(heads=2654, first=40))
    assert rules(only(audit(tmp_path))) == [
        "legacy-objective",
        "declared-objective",
        "objective-changed",
    ]


def test_ranks_merge_but_runs_that_only_share_a_name_do_not(tmp_path):
    labels = {"name": "n", "group": "g"}
    for run, rows in [("rank1", []), ("rank0", logs.history()), ("rank2", [{"_runtime": 1}])]:
        logs.write_wandb(tmp_path, run, logs.config(devices=3), rows, **labels)
    logs.write_wandb(
        tmp_path, "again", logs.config(devices=3), logs.history(), AFTER_FIX + 9, **labels
    )
    logs.write_wandb(tmp_path, "alone", logs.config(devices=1), [], **labels)
    result = audit(tmp_path)
    assert {r.id: r.ranks for r in result.runs} == {
        "rank0": ("rank1", "rank2"),
        "again": (),
        "alone": (),
    }
    assert rules(result["alone"]) == ["never-trained"]


def test_links_copies_and_read_only_folders(tmp_path):
    path = logs.write_wandb(tmp_path / "runs", "a", logs.config(), logs.history())
    clean = only(audit(tmp_path))
    (path.parents[1] / "latest-run").symlink_to(path.parent.name)
    (path.parent / "loop").symlink_to("..")
    (path.parent / "self").symlink_to("self")
    (path.parent / "gone.csv").symlink_to("nowhere")
    path.parent.chmod(0o555)
    assert only(audit([tmp_path, path])) == clean
    shutil.copytree(path.parent, tmp_path / "zz" / path.parent.name, symlinks=True)
    assert steps_checked(only(audit(tmp_path))) == steps_checked(clean)


@pytest.mark.parametrize(
    ("damage", "status", "rule", "cause"),
    [
        (lambda data: data[:-9], "consistent", "log-cut", "ends inside a record"),
        (lambda data: data[:4000] + b"?" + data[4001:], "inconclusive", "log-damaged", "checksum"),
        (lambda data: b"", "unreadable", "unreadable-file", "shorter than"),
        (lambda data: data[:5], "unreadable", "unreadable-file", "shorter than"),
        (lambda data: data[:7], "unreadable", "unreadable-file", "holds no run"),
        (lambda data: data[:30], "unreadable", "unreadable-file", "ends inside a record"),
        (lambda data: data[:300], "inconclusive", "log-cut", "ends inside a record"),
        (lambda data: b"<html>" * 9, "unreadable", "unreadable-file", "not a W&B log"),
    ],
)
def test_a_broken_log_is_named_and_stops_no_other(tmp_path, damage, status, rule, cause):
    logs.write_wandb(tmp_path, "good", logs.config(), logs.history())
    path = logs.write_wandb(tmp_path, "bad", logs.config(), logs.history())
    path.write_bytes(damage(path.read_bytes()))
    result = audit(tmp_path)
    (found,) = (f for f in result["bad"].findings if f.rule == rule)
    assert outcome(result["bad"]) == status
    assert "run-bad.wandb" in found.message
    assert cause in found.message
    assert rules(result["good"]) == ["declared-objective"]


def test_a_synced_folder_without_its_log_gives_its_config(tmp_path):
    files = tmp_path / "run-20250906_170000-ab12cd34" / "files"
    logs.write_csv(tmp_path / "history_ab12cd34.csv", logs.history())
    files.mkdir(parents=True)
    (files / "config.yaml").write_text(
        "regression_task:\n  value:\n    dcell_loss: {alpha: 0.1, aux_reduction: mean}\n"
    )
    assert rules(only(audit(tmp_path))) == ["alpha-mismatch", "declared-objective"]
