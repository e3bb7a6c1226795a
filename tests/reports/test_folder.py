import os
import resource
import signal
from pathlib import Path

import pandas as pd
import pytest

from dcell_audit import UsageError, audit

from helpers.fixtures import FIXTURES, VAL, command
from helpers.results import HOSTILE, result, run

NAMES = ["comparisons.parquet", "report.html", "report.json", "report.md"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_same_inputs_give_the_same_bytes_and_stay_as_they_are(archive, peal):
    inputs = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    reports = []
    for seed in "12":  # the second audit also meets the first report among its inputs
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        assert command(".", "--data", VAL, "--report", "out", env=environment).returncode == 1
        reports.append(contents("out"))
    assert sorted(reports[0]) == NAMES
    assert reports[0] == reports[1]
    after = {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.parts[0] != "out"}
    assert after == inputs


def test_the_parquet_and_the_frames_hold_every_comparison():
    found = audit(FIXTURES, data=VAL)
    found.write_report("out")
    frame = pd.read_parquet("out/comparisons.parquet")
    assert len(frame) == sum(len(row.recomputed) for r in found.runs for row in r.comparisons)
    assert frame.difference.equals(frame.recomputed - frame.logged)
    assert frame.equals(found.comparisons_frame())
    assert list(found.to_frame().status) == [one.status for one in found]


@pytest.mark.parametrize("name", NAMES)
def test_anothers_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="not a dcell-audit report"):
        result(run()).write_report(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_full_disk_leaves_the_earlier_report_whole():
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result(run(HOSTILE)).write_report("out")
    earlier = contents("out")
    for folder in ("out", "new/deep"):
        done = command(FIXTURES / "dcell", "--report", folder, preexec_fn=small_disk)
        assert (done.returncode, "cannot write the report" in done.stderr) == (2, True)
    assert (contents("out"), os.listdir()) == (earlier, ["out"])


def test_ctrl_c_between_two_files_leaves_no_half_report(monkeypatch):
    replace = Path.replace

    def interrupted(self, target):
        signal.raise_signal(signal.SIGINT)
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        result(run()).write_report("out")
    assert sorted(contents("out")) == NAMES
