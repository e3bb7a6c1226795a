"""Each way of saving one history gives the values of the plain one."""

import json

import pandas as pd
import pytest

from dcell_audit import audit

from helpers import logs
from helpers.fixtures import only, outcome, rules
from helpers.logs import AFTER_FIX, BEFORE_FIX

ROWS = logs.history(alpha=0.25, started=BEFORE_FIX)
SCALARS = [
    (tag, row["_timestamp"], row["trainer/global_step"], value)
    for row in ROWS
    for tag, value in row.items()
    if tag.startswith(("train/", "val/"))
]


def long_table(folder):
    rows = [
        dict(zip(("tag", "wall_time", "step", "value"), s, strict=True), run="a")
        for s in sorted(SCALARS)
    ]
    logs.write_csv(folder / "scalars.csv", rows)


def downloads(folder, suffix):
    for tag in {scalar[0] for scalar in SCALARS}:
        own = [scalar[1:] for scalar in SCALARS if scalar[0] == tag]
        path = folder / f"run-a-tag-{tag.replace('/', '_')}.{suffix}"
        frame = pd.DataFrame(own, columns=["Wall time", "Step", "Value"])
        path.write_text(json.dumps(own) if suffix == "json" else frame.to_csv(index=False))


def changed(folder, change):
    logs.write_csv(
        folder / "history_a.csv", [dict(change(k, v) for k, v in r.items()) for r in ROWS]
    )


SHAPES = {
    "long": long_table,
    "csv downloads": lambda f: downloads(f, "csv"),
    "json downloads": lambda f: downloads(f, "json"),
    "gzip": lambda f: pd.DataFrame(ROWS).to_csv(f / "history_a.csv.gz"),
    "json array": lambda f: pd.DataFrame(ROWS).to_json(
        f / "history_a.json", orient="records", double_precision=15
    ),
    "milliseconds": lambda f: changed(f, lambda k, v: (k, v * 1000 if k == "_timestamp" else v)),
    "prefix": lambda f: changed(
        f, lambda k, v: (k if "_step" in k or "stamp" in k else f"fold0-{k}", v)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_legacy_history(tmp_path, shape):
    SHAPES[shape](tmp_path)
    run = only(audit(tmp_path))
    assert (run.id, rules(run), run.alpha, run.started) == (
        "a",
        ["legacy-objective"],
        0.25,
        "2025-09-04",
    )
    assert (run.findings[0].evidence["steps"], run.parts[0].steps) == (44, (9, 399))


def test_elapsed_seconds_are_no_date(tmp_path):
    changed(tmp_path, lambda k, v: ("timestamp", v - BEFORE_FIX) if k == "_timestamp" else (k, v))
    run = only(audit(tmp_path))
    assert (run.started, run.status) == (None, "inconclusive")


def test_a_prefix_beside_plain_names_is_another_quantity(tmp_path):
    rows = [row | {"best/train/loss": 9.0} for row in logs.history()]
    assert outcome(only(audit(logs.write_export(tmp_path, rows)))) == "consistent"


LOSS = {"alpha": 0.7, "use_auxiliary_losses": True, "aux_reduction": "mean"}


@pytest.mark.parametrize(
    "settings",
    [
        {f"regression_task/dcell_loss/{key}": value for key, value in LOSS.items()},
        {"regression_task": str({"dcell_loss": LOSS, "floor": float("nan")})},
        {"regression_task.dcell_loss": json.dumps(LOSS)},
        {"config": json.dumps({"regression_task": str({"dcell_loss": LOSS})})},
    ],
    ids=["slashes", "printed", "json", "text in text"],
)
@pytest.mark.parametrize("holder", ["wandb", "table"])
def test_configs_in_other_spellings(tmp_path, settings, holder):
    if holder == "wandb":
        logs.write_wandb(tmp_path, "a", settings, logs.history())
    else:
        logs.write_csv(tmp_path / "history_a.csv", logs.history())
        logs.write_csv(tmp_path / "configs.csv", [{"run_id": "a", **settings}])
    run = only(audit(tmp_path))
    assert (run.declared, run.findings[0].evidence) == ("mean", {"logged": 0.3, "declared": 0.7})


def chart_text(*runs):
    metrics = ["train/loss", "train/primary_loss", "train/auxiliary_loss"]
    lines = [["Step", *(f"{name} - {metric}" for name, _ in runs for metric in metrics)]]
    for step in range(9):
        lines.append([step, *(rows[step][metric] for _, rows in runs for metric in metrics)])
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def test_a_chart_of_two_runs_that_share_a_name(tmp_path):
    (tmp_path / "chart.csv").write_text(chart_text(("n", logs.history()), ("n", ROWS)))
    assert {run.id: run.alpha for run in audit(tmp_path)} == {"n": 0.3, "n (2)": 0.25}


@pytest.mark.parametrize(("members", "runs"), [(1, 1), (2, 3)])
def test_a_grouped_chart_joins_a_group_of_one(tmp_path, members, runs):
    (tmp_path / "chart.csv").write_text(chart_text(("Group: g", ROWS)))
    rows = [
        {"ID": f"r{n}", "Group": "g", "aux_reduction": "mean", "epoch": 3} for n in range(members)
    ]
    logs.write_csv(tmp_path / "runs.csv", rows)
    assert len(audit(tmp_path)) == runs


@pytest.mark.parametrize("name", ["history_full.csv", "history_baseline.csv", "results.csv"])
def test_files_that_only_share_a_name_are_two_runs(tmp_path, name):
    logs.write_csv(tmp_path / "old" / name, ROWS)
    logs.write_csv(tmp_path / "new" / name, logs.history(100, heads=0))
    assert [run.status for run in audit(tmp_path)] == ["affected", "unaffected"]


def test_runs_of_one_job_with_other_loss_settings_stay_apart(tmp_path):
    shared = {"slurm_job": 7, "devices": 2, "created_at": BEFORE_FIX, "num_go_terms": 2655}
    rows = [
        {"run_id": "a", "use_auxiliary_losses": False, "last_epoch": 3, **shared},
        {"run_id": "b", "use_auxiliary_losses": True, "last_epoch": None, **shared},
    ]
    result = audit(logs.write_csv(tmp_path / "runs.csv", rows))
    assert {run.id: run.status for run in result} == {"a": "unaffected", "b": "affected"}


def test_rows_of_one_name_from_other_days_are_other_runs_and_a_running_one_is_recent(tmp_path):
    shared = {"Name": "n", "devices": 4, "use_auxiliary_losses": True, "Runtime": 60}
    rows = [
        {"ID": "new", "State": "finished", "Created": AFTER_FIX, **shared},
        {"ID": "old", "State": "running", "Created": BEFORE_FIX, **shared},
    ]
    assert len(audit(logs.write_csv(tmp_path / "runs.csv", rows), since="2026-10-01")) == 2


def test_ranks_without_slurm_merge_by_their_configs_hash(tmp_path):
    for rank, rows in enumerate([logs.history(), []]):
        group = f"host-{str(rank) * 8}-0000-0000-0000-{'0' * 12}_{'a' * 64}"
        logs.write_wandb(
            tmp_path, f"r{rank}", logs.config(devices=2), rows, AFTER_FIX + rank, group=group
        )
    assert only(audit(tmp_path)).ranks == ("r1",)


def test_wandb_0_17_counts_its_blocks_from_the_end_of_the_header(tmp_path):
    records = [logs.run_record("a", logs.config())]
    records += [logs.history_record(row, step) for step, row in enumerate(logs.history(400))]
    (tmp_path / "run-a.wandb").write_bytes(logs.framed(records, blocks_from=7)[0])
    run = only(audit(tmp_path))
    assert (rules(run), run.findings[0].evidence["steps"]) == (["declared-objective"], 440)
