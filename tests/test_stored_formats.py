"""What users stored with a release opens whole in every later one."""

import json

import msgspec

from dcell_audit import Acceptance, load_report
from dcell_audit.capture.files import read_batches, read_step
from dcell_audit.gate.policy_file import load_policy

from helpers.fixtures import ROOT

V1 = ROOT / "tests/stored/v1"


def test_a_report():
    stored = json.loads((V1 / "report.json").read_text())
    report = load_report(V1 / "report.json")
    assert report.exit_status == stored["exit_status"]
    for run, fields in zip(report.runs, stored["runs"], strict=True):
        assert fields.items() <= json.loads(msgspec.json.encode(run)).items()


def test_accepted_findings():
    assert load_policy(V1 / "accepted.toml").accept == (
        Acceptance("p01mbsew", "legacy-objective", "Known."),
        Acceptance("zsd81j5b", "legacy-objective", "Known."),
    )


def test_a_capture():
    step = read_step(next((V1 / "dcell-captures").iterdir()))
    assert (step.step, step.epoch, step.rank, step.world_size, step.target_shape) == (
        9,
        0,
        0,
        1,
        (2,),
    )
    assert (step.heads.tolist(), step.target.tolist()) == ([[1, 3], [0, 0], [2, 6]], [0, 2])


def test_batches():
    columns, group_counts = read_batches(V1 / "batches.parquet")
    assert {name: values.tolist() for name, values in columns.items()} == {
        "epoch": [0, 0],
        "mode": ["train", "train"],
        "batch": [0, 0],
        "logits": [[1, 2], [3, 4]],
        "y": [0, 1],
        "group": [1, 3],
    }
    assert group_counts == [4, 3, 2, 1]
