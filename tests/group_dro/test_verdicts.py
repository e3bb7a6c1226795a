import math

import numpy as np
import pandas as pd
import pytest
import yaml

from dcell_audit import audit
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.runs.formats import tensorboard

from helpers import logs
from helpers.fixtures import FIXTURES, only, rules

GROUPS = ("0-0", "0-1", "1-0", "1-1")
COUNTS = np.array([300, 18, 10, 172])


def configure(folder, **changes):
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def edit_log(folder, tag, epoch, change):
    (path,) = (folder / "logs").iterdir()
    scalars = [
        (name, step, change(value) if (name, step) == (tag, epoch) else value)
        for name, series in tensorboard.load(path, VOCABULARY).parts[0].history.series.items()
        for step, value in zip(series.step.tolist(), series.value.tolist(), strict=True)
    ]
    path.unlink()
    logs.write_events(folder / "logs", scalars)


@pytest.mark.parametrize(
    ("name", "from_logs", "status", "regime"),
    [
        ("leaked", "leak-possible", "affected", "leaked"),
        ("adjusted", "leak-possible", "unaffected", "documented"),
        ("greedy", "leak-unreachable", "unaffected", "documented"),
    ],
)
def test_real_runs(peal, name, from_logs, status, regime):
    run = audit(peal)[name]
    assert (run.loss, run.status, run.basis, run.regimes) == (
        "group_dro",
        status,
        "recomputed",
        (regime,),
    )
    assert len(run.comparisons) >= 11 * 21
    assert all(
        row.recomputed[regime] == pytest.approx(row.logged, rel=1e-5) for row in run.comparisons
    )
    (peal / name / "batches.parquet").unlink()
    assert rules(audit(peal)[name]) == [from_logs]


def test_the_corrected_values_are_those_of_the_honest_twin():
    result = audit(FIXTURES / "group_dro")
    corrected = {
        row.epoch: row.logged - row.recomputed["documented"]
        for row in result["leaked"].comparisons
        if row.metric == "train_avg_loss_group:1-0"
    }
    assert corrected == pytest.approx(dict.fromkeys(range(5), 2 / math.sqrt(10)), rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"generalization_adjustment": 0.0}, ["leak-unreachable"]),
        ({"generalization_adjustment": [2, 0, 2, 2]}, ["adjustment-ignored"]),
        ({"generalization_adjustment": [2, 0, 2, 2], "btl": True}, ["leak-unreachable"]),
        ({"generalization_adjustment": 0, "automatic_adjustment": True}, ["leak-possible"]),
        ({"generalization_adjustment": 0, "weight_decay": "5e-5"}, ["leak-unreachable"]),
        ({"generalization_adjustment": 0, "weight_decay": 0.1}, ["identity-broken"]),
        ({"generalization_adjustment": [1, 2]}, ["unreadable-file"]),
    ],
)
def test_the_config(peal, changes, expected):
    (peal / "adjusted" / "batches.parquet").unlink()
    configure(peal / "adjusted", **changes)
    assert rules(only(audit(peal / "adjusted"))) == expected


def test_an_automatic_adjustment_that_is_never_all_positive(peal):
    (peal / "greedy" / "batches.parquet").unlink()
    configure(peal / "greedy", btl=False, generalization_adjustment=0.0)
    for epoch in range(5):
        edit_log(peal / "greedy", "group_0-0_adj", epoch, lambda _: -1)
    assert rules(only(audit(peal / "greedy"))) == ["leak-unreachable", "automatic-adjustment-idle"]


@pytest.mark.parametrize(
    "tag",
    [
        "val_worst_group_acc",
        "train_avg_group_acc",
        "train_reg_loss",
        "val_avg_per_sample_loss",
        "train_avg_per_sample_loss",
    ],
)
@pytest.mark.parametrize("factor", [1.05, math.nan])
def test_a_planted_fault_breaks_an_identity(peal, tag, factor):
    (peal / "greedy" / "batches.parquet").unlink()
    edit_log(peal / "greedy", tag, 3, lambda value: value * factor)
    found = only(audit(peal / "greedy")).findings[0]
    assert (found.rule, found.evidence["step"]) == ("identity-broken", 3)


def test_a_statistic_that_only_the_batches_determine(peal):
    edit_log(peal / "adjusted", "train_avg_actual_loss", 2, lambda value: value * 1.001)
    run = only(audit(peal / "adjusted"))
    assert (rules(run), run.basis) == (["statistics-differ"], "recomputed")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda f: f.sample(frac=1, random_state=0), ["adjustment-leaked"]),
        (lambda f: f[f.epoch < 2], ["adjustment-leaked", "capture-incomplete"]),
        (lambda f: f[f.batch < 90], ["adjustment-leaked", "capture-incomplete"]),
        (lambda f: f[f.epoch > 0], ["leak-possible", "capture-unreadable"]),
        (lambda f: f.drop(columns="group"), ["leak-possible", "capture-unreadable"]),
        (lambda f: f.assign(group=f.group + 1), ["leak-possible", "capture-unreadable"]),
    ],
)
def test_batches_in_other_states(peal, change, expected):
    path = peal / "leaked" / "batches.parquet"
    change(pd.read_parquet(path)).to_parquet(path)
    assert rules(only(audit(peal / "leaked"))) == expected


@pytest.mark.parametrize(("leak", "expected"), [(1, "adjustment-leaked"), (0, "leak-possible")])
def test_a_long_log_can_show_the_leak(peal, leak, expected):
    folder, random, scalars = peal / "leaked", np.random.default_rng(0), []
    for path in [folder / "batches.parquet", *(folder / "logs").iterdir()]:
        path.unlink()
    for epoch in range(30):
        true, accuracy = random.uniform(0.3, 0.8, 4), random.uniform(0.5, 1, 4)
        logged = true + leak * 2 / np.sqrt(COUNTS)
        moving = true + random.normal(0, 0.3 / np.sqrt(COUNTS))
        for name, values in [("avg_loss", logged), ("exp_avg_loss", moving), ("avg_acc", accuracy)]:
            scalars += [
                (f"train_{name}_group:{g}", epoch, v) for g, v in zip(GROUPS, values, strict=True)
            ]
        scalars += [
            ("train_avg_actual_loss", epoch, logged.mean()),
            ("train_avg_per_sample_loss", epoch, logged @ COUNTS / 500),
            ("train_avg_acc", epoch, accuracy @ COUNTS / 500),
        ]
    logs.write_events(folder / "logs", scalars)
    assert rules(only(audit(folder))) == [expected]
