import json

import pandas as pd
import pytest

from dcell_audit import audit

from helpers import logs
from helpers.fixtures import only, outcome, rules

PARTS = ("train/loss", "train/primary_loss", "train/auxiliary_loss")
WANDB_ROW = {
    "Name": "baseline",
    "State": "finished",
    "Created": "2026-11-03T01:15:37.000Z",
    "regression_task.dcell_loss.alpha": 0.3,
    "regression_task.dcell_loss.aux_reduction": "mean",
    "train/loss": 0.5,
}


def steps(run):
    return run.findings[0].evidence["steps"]


@pytest.mark.parametrize("form", ["parquet", "jsonl", "jsonl with NaN", "csv with NaN"])
def test_every_table_format_gives_the_same_run(tmp_path, form):
    rows = logs.history()
    frame, path = pd.DataFrame(rows), tmp_path / f"history_full_ab12cd34.{form.split()[0]}"
    (logs.write_export(tmp_path, rows) / "history_ab12cd34.csv").unlink()
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "csv with NaN":
        frame.to_csv(path, na_rep="NaN")
    else:
        lines = rows if form == "jsonl" else frame.to_dict("records")
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    run = only(audit(tmp_path))
    assert (run.id, rules(run), steps(run)) == ("ab12cd34", ["declared-objective"], 44)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_a_runs_table_with_nested_config(tmp_path, suffix):
    logs.write_csv(tmp_path / "history_a.csv", logs.history())
    frame = pd.DataFrame([{"id": "a", "config": logs.config("mean", alpha=0.2)}])
    path = tmp_path / f"runs{suffix}"
    frame.to_parquet(path) if suffix == ".parquet" else frame.to_json(
        path, orient="records", lines=True
    )
    assert rules(only(audit(tmp_path))) == ["alpha-mismatch", "declared-objective"]


def test_one_table_with_the_histories_of_several_runs(tmp_path):
    rows = [
        {"run_id": run, "aux_reduction": "mean", "aux_alpha": 0.3, **row}
        for run, alpha in [("014e5678", 0.3), ("00000042", 0.1)]
        for row in logs.history(alpha=alpha)
    ]
    logs.write_csv(tmp_path / "all.csv", rows)
    statuses = {run.id: outcome(run) for run in audit(tmp_path).runs}
    assert statuses == {"014e5678": "consistent", "00000042": "mismatch"}


def test_a_log_and_its_export_are_one_run(tmp_path):
    logs.write_wandb(tmp_path, "ab12cd34", logs.config(), logs.history()[:11])
    run = only(audit(logs.write_export(tmp_path, logs.history())))
    assert ([part.steps for part in run.parts], len(run.inputs)) == ([(9, 99), (109, 399)], 3)
    assert [found.evidence["steps"] for found in run.findings] == [11, 33]
    logs.write_export(tmp_path, logs.history(), reduction="sum")
    assert only(audit(tmp_path)).status == "mismatch"  # the row describes the last part
    logs.write_export(tmp_path, logs.history()[:11], reduction="sum")
    assert "config-conflict" in rules(only(audit(tmp_path)))


def test_ranks_in_a_runs_table_merge_by_job(tmp_path):
    shared = {"slurm_job": 7, "devices": 2, "use_auxiliary_losses": False}
    rows = [{"run_id": "b", "ddp_rank": None, **shared}, {"run_id": "a", "ddp_rank": 0, **shared}]
    run = only(audit(logs.write_csv(tmp_path / "runs.csv", rows)))
    assert (run.id, run.ranks, outcome(run)) == ("a", ("b",), "unaffected")


def chart(path, histories, metrics, bucket=1):
    """As W&B exports a line chart. Each metric's buckets start at another row."""
    columns = {}
    for name, rows in histories.items():
        frame = pd.DataFrame(rows).dropna(subset="train/loss").reset_index()
        for metric in metrics:
            buckets = frame[metric].groupby((frame.index + PARTS.index(metric) % bucket) // bucket)
            for suffix, values in [
                ("", buckets.mean()),
                ("__MIN", buckets.min()),
                ("__MAX", buckets.max()),
            ]:
                columns[f"{name} - {metric}{suffix}"] = values
    pd.DataFrame(columns).rename_axis("Step").to_csv(path, quoting=1)


@pytest.mark.parametrize("bucket", [1, 4])
def test_chart_exports_join_a_runs_table_by_name(tmp_path, bucket):
    histories = {"baseline": logs.history(), "a - b": logs.history(alpha=30)}
    for index, metric in enumerate(PARTS):
        chart(tmp_path / f"wandb_export_{index}.csv", histories, [metric], bucket)
    logs.write_csv(tmp_path / "wandb_export.csv", [WANDB_ROW, WANDB_ROW | {"Name": "a - b"}])
    statuses = {run.id: outcome(run) for run in audit(tmp_path).runs}
    assert statuses == {"baseline": "consistent", "a - b": "mismatch"}


def test_a_name_that_several_runs_bear_joins_none(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(), name="baseline")
    logs.write_csv(tmp_path / "wandb_export.csv", [WANDB_ROW])
    assert only(audit(tmp_path)).id == "a"
    logs.write_wandb(tmp_path, "b", logs.config(), logs.history(), name="baseline")
    assert "ambiguous-name" in rules(audit(tmp_path)["baseline"])


def test_files_that_are_no_logs_are_passed_over(tmp_path):
    (tmp_path / "notes.txt").write_text("epoch, loss and other words")
    (tmp_path / "scores.csv").write_text("epoch,pearson\n1,0.5\n")
    (tmp_path / "figure.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "train.py").write_text("loss = 1")
    (tmp_path / "install.log").write_text("done")
    (tmp_path / "package.json").write_text('{"name": "x"}')
    assert audit(tmp_path).runs == ()
    assert audit("scores.csv").notes == ("scores.csv is no log and was passed over.",)


def test_values_of_different_rows_are_never_paired(tmp_path):
    rows = [{name: row.get(name) for name in ("epoch", *PARTS)} for row in logs.history()]
    rows[4]["train/primary_loss"] = None  # in an epoch of ten rows, which have no step
    assert rules(only(audit(logs.write_export(tmp_path / "blank", rows)))) == ["declared-objective"]

    for offset, metric in enumerate(PARTS):
        sampled = [{"Relative Time": 1, f"a - {metric}": row[metric]} for row in rows[5 + offset :]]
        logs.write_csv(tmp_path / "charts" / f"{offset}.csv", sampled)
    assert only(audit(tmp_path / "charts")).status != "mismatch"


def test_a_parquet_runs_table_with_dotted_and_typed_columns(tmp_path):
    frame = pd.DataFrame([WANDB_ROW]).astype({"Created": "datetime64[ns, UTC]"})
    frame.to_parquet(tmp_path / "export.parquet")
    run = only(audit(tmp_path))
    assert (run.id, run.alpha, run.declared, run.started) == ("baseline", 0.3, "mean", "2026-11-03")
