import json
import subprocess
import sys
from pathlib import Path

import pytest
from tbparse import SummaryReader

from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.runs.formats import tensorboard, wandb_log

from helpers.fixtures import FIXTURES


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*.wandb")), ids=lambda path: path.name)
def test_wandb_logs_read_as_wandb_reads_them(path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    inspect = [Path(sys.executable).with_name("wandb"), "leet", "inspect", "--json", path]
    records = map(json.loads, subprocess.check_output(inspect).splitlines())
    rows = [record["history"]["item"] for record in records if record["type"] == "history"]
    history = wandb_log.load(path, VOCABULARY).parts[0].history
    for metric in ("train/loss", "val/auxiliary_loss"):
        (series,) = history.aligned(metric)
        expected = [(row["trainer/global_step"], row[metric]) for row in rows if metric in row]
        assert list(zip(series.step, series.value, strict=True)) == expected


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*.tfevents.*")), ids=lambda path: path.name)
def test_event_files_read_as_tbparse_reads_them(path):
    series = tensorboard.load(path, VOCABULARY).parts[0].history.series
    theirs = SummaryReader(str(path)).scalars
    losses = theirs[theirs.tag.str.contains("loss")]
    assert len(losses)
    for tag, rows in losses.groupby("tag"):
        expected = sorted(zip(rows.step, rows.value, strict=True))
        assert sorted(zip(series[tag].step, series[tag].value, strict=True)) == expected
