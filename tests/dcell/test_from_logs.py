import math

import pytest
import torch

from dcell_audit import audit

from helpers import logs
from helpers.fixtures import only, outcome, rules
from helpers.logs import AFTER_FIX, BEFORE_FIX

SUMS, MEANS = ("sum", "sum-broadcast"), ("mean", "mean-broadcast", "legacy")
ALL = ("sum", "mean", "sum-broadcast", "mean-broadcast", "legacy")
OFF = ("root-only",)


def verdict(tmp_path, rows, **declared):
    return only(audit(logs.write_export(tmp_path, rows, **declared)))


@pytest.mark.parametrize(
    ("logged", "declared", "expected", "regimes"),
    [
        ({}, {}, ["declared-objective"], MEANS),
        ({"heads": 2654}, {"reduction": "sum"}, ["declared-objective"], SUMS),
        ({}, {"reduction": "sum"}, ["reduction-mismatch"], MEANS),
        ({"heads": 2654}, {}, ["reduction-mismatch"], SUMS),
        ({}, {"reduction": "sum", "terms": 21}, ["declared-objective"], ALL),
        ({}, {"reduction": None}, ["regime-undecided"], MEANS),
        ({}, {"reduction": "avg"}, ["regime-undecided"], MEANS),
        ({"alpha": 0.1}, {}, ["alpha-mismatch", "declared-objective"], MEANS),
        ({}, {"auxiliary": False}, ["auxiliary-mismatch", "declared-objective"], MEANS),
        ({"heads": 0}, {}, ["auxiliary-mismatch"], OFF),
        ({"heads": 0}, {"auxiliary": False}, ["auxiliary-off"], OFF),
        ({"heads": 0}, {"terms": 1}, ["auxiliary-off"], OFF),
        ({"alpha": 0}, {}, ["auxiliary-mismatch"], OFF),
    ],
)
def test_after_the_fix(tmp_path, logged, declared, expected, regimes):
    run = verdict(tmp_path, logs.history(**logged), **declared)
    assert (rules(run), run.regimes, run.basis) == (expected, regimes, "logs")


@pytest.mark.parametrize(
    ("logged", "declared", "status"),
    [
        ({}, {}, "affected"),
        ({}, {"auxiliary": False}, "affected"),
        ({"heads": 0}, {"auxiliary": False}, "unaffected"),
        ({}, {"terms": 0}, "inconclusive"),
        ({}, {"reduction": "mean"}, "inconclusive"),
        ({"heads": 2654}, {}, "inconclusive"),
    ],
)
def test_before_the_fix(tmp_path, logged, declared, status):
    rows = logs.history(started=BEFORE_FIX, **logged)
    assert verdict(tmp_path, rows, **{"reduction": None, **declared}).status == status


@pytest.mark.parametrize(("offset", "status"), [(-0.5, "affected"), (0.5, "inconclusive")])
def test_the_day_of_the_fix(tmp_path, offset, status):
    rows = logs.history(started=1_790_726_400 + offset)  # 2026-09-30T00:00Z
    assert verdict(tmp_path, rows, reduction=None).status == status


@pytest.mark.parametrize(
    "metric", ["loss", "primary_loss", "auxiliary_loss", "weighted_auxiliary_loss"]
)
@pytest.mark.parametrize("factor", [1.001, math.inf, math.nan])
@pytest.mark.parametrize("stage", ["train", "val"])
def test_one_wrong_value_among_thousands(tmp_path, metric, factor, stage):
    rows = logs.history(3000)
    row = [row for row in rows if f"{stage}/loss" in row][200]
    row[f"{stage}/{metric}"] *= factor
    found = verdict(tmp_path, rows).findings[0]
    assert (found.rule, found.evidence["failed"]) == ("identity-broken", 1)
    assert found.evidence["step"] == row["trainer/global_step"]


def test_alpha_is_recovered_without_a_config(tmp_path):
    path = logs.write_csv(tmp_path / "history_a.csv", logs.history(alpha=0.1375))
    assert only(audit(path)).alpha == 0.1375


@pytest.mark.parametrize(("first", "expected"), [(20, "declared-objective"), (0, "no-usable-loss")])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_diverged_run(tmp_path, first, expected, value):
    rows = logs.history()
    for row in rows[first:]:
        row.update({name: value for name in row if "loss" in name or "MSE" in name})
    assert rules(verdict(tmp_path, rows)) == [expected, "diverged"]


def test_a_loss_computed_in_bfloat16_is_no_mismatch(tmp_path):
    rows = [
        {k: float(torch.tensor(v).bfloat16()) if "loss" in k else v for k, v in row.items()}
        for row in logs.history(100)
    ]
    assert outcome(verdict(tmp_path, rows)) == "consistent"


def test_an_overfitted_or_untrained_root_is_no_mismatch(tmp_path):
    for reduction, heads, root in [("mean", 1, 1e-6), ("sum", 2654, 1.2)]:
        rows = [row for row in logs.history(200, heads=heads) if "train/loss" in row]
        for row in rows[20:]:
            row["train/loss"] += root - row["train/primary_loss"]
            row["train/primary_loss"] = root
        assert outcome(verdict(tmp_path, rows, reduction=reduction)) == "consistent"


def only_validation(rows):
    kept = ("epoch", "_timestamp", "val/loss", "val/gene_interaction/MSE")
    return [{name: row[name] for name in kept} for row in rows if "val/loss" in row]


def test_an_export_of_val_loss_and_mse_needs_a_config_to_be_affected(tmp_path):
    rows = only_validation(logs.history(started=BEFORE_FIX))
    assert (
        only(audit(logs.write_csv(tmp_path / "history_ab12cd34.csv", rows))).status
        == "inconclusive"
    )
    assert verdict(tmp_path, rows, reduction=None).status == "affected"
    assert verdict(tmp_path, rows, reduction=None, auxiliary=False).status == "mismatch"


def test_a_loss_below_the_mse_is_another_models_or_a_mismatch(tmp_path):
    rows = only_validation(logs.history(heads=-0.5))
    assert only(audit(logs.write_csv(tmp_path / "history_ab12cd34.csv", rows))).status == "skipped"
    assert "identity-broken" in rules(verdict(tmp_path, rows))


def test_the_estimate_the_best_epoch_and_the_gpu_hours_by_hand(tmp_path):
    rows = [
        {"epoch": epoch, "_timestamp": BEFORE_FIX + 0.5 + 1800 * epoch, "val/loss": loss}
        | {"val/gene_interaction/MSE": mse}
        for epoch, (loss, mse) in enumerate([(0.9, 0.1), (0.5, 0.3), (0.8, 0.2)])
    ]
    settings = logs.config(None, devices=2, num_nodes=2, accelerator="gpu")
    logs.write_wandb(tmp_path, "a", settings, [{"model/num_go_terms": 11}, *rows], BEFORE_FIX)
    run = only(audit(tmp_path))
    # The auxiliary loss is 2, so the 11 heads sum to 22, and to 21.8 without the root.
    assert run.estimate.estimated == pytest.approx({"sum": 6.74, "mean": 0.854})
    assert (run.best_epoch.by_loss, run.best_epoch.by_mse, run.gpu_hours) == (1, 0, 4)
    assert run.comparisons == ()


def test_a_row_alone(tmp_path):
    rows = [
        {"run_id": run, "project": project, "created_at": date, "last_epoch": epoch}
        | {"use_auxiliary_losses": on, "num_go_terms": terms}
        | {"state": "failed" if run == "crashed" else "finished"}
        for run, project, date, epoch, on, terms in [
            ("affected", "dcell", BEFORE_FIX, 3, True, 2655),
            ("lazy-model", "dcell", BEFORE_FIX, 3, True, 0),
            ("late", "dcell", AFTER_FIX, 3, True, 2655),
            ("off", "dcell", BEFORE_FIX, 3, False, 2655),
            ("crashed", "dcell", BEFORE_FIX, None, True, 2655),
            ("blank", "dcell", BEFORE_FIX, None, True, 2655),
            ("dango", "torchcell_006-tmi_dango", BEFORE_FIX, 3, None, None),
        ]
    ]
    assert {r.id: rules(r) for r in audit(logs.write_csv(tmp_path / "runs.csv", rows)).runs} == {
        "affected": ["legacy-objective"],
        "lazy-model": ["regime-undecided"],
        "late": ["regime-undecided"],
        "off": ["auxiliary-off"],
        "crashed": ["never-trained"],
        "blank": ["legacy-objective"],
        "dango": ["other-model"],
    }


def test_a_config_that_picks_another_loss_is_skipped_unless_the_logs_say_otherwise(tmp_path):
    settings, rows = logs.config(None), logs.history(started=BEFORE_FIX)
    settings["regression_task"]["loss"] = "logcosh"
    logs.write_wandb(tmp_path, "true", settings, only_validation(rows), BEFORE_FIX)
    logs.write_wandb(tmp_path, "false", settings, rows, BEFORE_FIX)
    assert {r.id: r.status for r in audit(tmp_path).runs} == {
        "true": "skipped",
        "false": "affected",
    }


@pytest.mark.parametrize(("blanks", "is_noticed"), [(1, False), (2, True)])
def test_a_loss_that_is_blank_while_its_primary_part_goes_on(tmp_path, blanks, is_noticed):
    rows = logs.history()
    for row in [row for row in rows if "train/loss" in row][-blanks:]:
        del row["train/loss"]
    assert ("no-usable-loss" in rules(verdict(tmp_path, rows))) == is_noticed
