"""No record of a run vanishes, and no ordinary file is taken for one."""

import gzip
import shutil
import zipfile

import pandas as pd
import pytest

from dcell_audit import Policy, audit

from helpers import logs
from helpers.fixtures import FIXTURES, only, rules

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def put(folder, name, data):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def archived(folder, kind):
    logs.write_wandb(folder.parent / "loose", "a", logs.config(), logs.history())
    shutil.make_archive(folder / "backup", kind, folder.parent / "loose")


def mlflow(folder):
    put(folder, "mlruns/0/meta.yaml", "name: Default")
    put(folder, "mlruns/0/abc/meta.yaml", "run_id: abc")
    put(folder, "mlruns/0/abc/metrics/train/loss", "1 0.5 0")


def cut_parquet(folder):
    put(folder, "a.parquet", pd.DataFrame(logs.history()).to_parquet()[:-50])


LOST = {
    "an MLflow run": mlflow,
    "an MLflow store": lambda f: put(f, "mlflow.db", "SQLite format 3"),
    "holds wandb/": lambda f: archived(f, "zip"),
    "is an archive that holds": lambda f: archived(f, "gztar"),
    "cut off or damaged": lambda f: put(f, "runs.zip", b"PK\x03\x04"),
    "is compressed": lambda f: put(f, "run-a.wandb.gz", gzip.compress(b"")),
    "format that is not read": lambda f: put(f, "history_a.pkl", b"\x80"),
    "holds a.csv": lambda f: pd.DataFrame(logs.history()).to_csv(f / "a.csv.zip"),
    "holds logged losses": lambda f: pd.DataFrame(logs.history()).to_pickle(f / "a.pkl"),
    "layout that is not read": lambda f: pd.DataFrame(logs.history()).to_json(
        f / "a.json", orient="index"
    ),
    "a row for each step": lambda f: put(f, "a.txt", pd.DataFrame(logs.history()).to_string()),
    "a run whose log": lambda f: put(f, "offline-run-20270101_000000-b/logs/debug.log", ""),
    "no column with their ids": lambda f: put(
        f, "a.csv", "State,Created,aux_alpha\nfinished,2025-09-17,0.3\n"
    ),
    "neither an id nor a name": lambda f: put(
        f, "a.csv", "ID,State,Created\n,finished,2025-09-17\n"
    ),
    "not UTF-8": lambda f: put(f, "a.txt", "step\ttrain/loss\n".encode("utf-16")),
    "is UTF-16": lambda f: put(f, "slurm-1.out", "text".encode("utf-16")),
    "cut off": cut_parquet,
    "link to /gone": lambda f: (f / "old-runs").symlink_to("/gone"),
    "link to gone.csv": lambda f: (f / "history_a.csv").symlink_to("gone.csv"),
    "checkpoint of no run": lambda f: put(f, "models/g/last.ckpt", "x"),
    "whose log was not found": lambda f: put(f, "peal/batches.parquet", "x"),
    "log was not found": lambda f: put(f, "r/version_0/hparams.yaml", "a: 1"),
    "Git LFS": lambda f: put(f, "run-a.wandb", POINTER),
    "git lfs pull": lambda f: put(f, "events.out.tfevents.1.x", POINTER),
    "does not say which": lambda f: put(f, "version_0.csv", "Wall time,Step,Value\n1.8e9,1,2\n"),
}


@pytest.mark.parametrize("cause", LOST)
def test_a_record_that_was_not_read_shuts_the_gate_and_says_why(tmp_path, cause):
    logs.write_wandb(tmp_path / "runs", "good", logs.config(), logs.history())
    LOST[cause](tmp_path / "runs")
    result = audit("runs", policy=Policy(trust_config=True))
    assert [run.status for run in result] == ["unreadable", "inconclusive"]
    assert (cause in result.runs[0].findings[0].message, result.exit_status) == (True, 3)


def test_ordinary_neighbours_stay_quiet(tmp_path):
    log = logs.write_wandb(tmp_path, "good", logs.config(), logs.history())
    (log.parents[1] / "latest-run").symlink_to("gone")
    (log.parents[1] / "debug.log").symlink_to("gone/debug.log")
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("train.py", "")
    for name in ("loss.png", "train.py", "README.md", "config.yaml", "job.sbatch", "notes.txt"):
        put(tmp_path, name, "x")
    shutil.copy(FIXTURES / "dcell/val.csv", tmp_path)
    assert only(audit(tmp_path)).id == "good"


@pytest.mark.parametrize(
    ("settings", "names", "rule"),
    [
        ({"model": "resnet"}, ["loss"], "other-model"),
        ({}, ["loss", "val_acc"], "other-model"),
        ({}, ["train/loss", "grad_acc"], "not-recognised"),
        ({}, ["train/loss"], "not-recognised"),
        ({"model": "v2"}, ["train_loss", "train_aux_loss"], "not-recognised"),
        (logs.config(), ["train_loss"], "no-usable-loss"),
        (logs.config(), [], "never-trained"),
        (logs.config(devices=4), [], "no-usable-loss"),
    ],
)
def test_a_skip_needs_positive_evidence(tmp_path, settings, names, rule):
    logs.write_wandb(tmp_path, "a", settings, [dict.fromkeys(names, 0.5)])
    assert rules(only(audit(tmp_path))) == [rule]
