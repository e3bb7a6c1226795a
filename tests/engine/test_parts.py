"""Evidence speaks only for the training that it covers."""

import math
import random

import pytest
import yaml

from dcell_audit import Policy, audit

from helpers import logs
from helpers.fixtures import only, outcome, rules
from helpers.logs import AFTER_FIX, BEFORE_FIX
from helpers.network import Network, write_run, write_samples

TRUSTING = Policy(trust_config=True)


def spans(run):
    return [part.steps for part in run.parts]


def write(form, folder, *attempts):
    """Each attempt's rows, in one format, under a config that declares mean."""
    rows = [row for attempt in attempts for row in attempt]
    if form == "wandb files":
        for index, attempt in enumerate(attempts):
            logs.write_wandb(folder, "a", logs.config(), attempt, AFTER_FIX + index)
    elif form == "one wandb file":
        logs.write_wandb(folder, "a", logs.config(), rows)
    elif form == "export":
        logs.write_export(folder, rows)
    else:
        folder /= "run/version_0"
        if form == "csv":
            logs.write_csv(folder / "metrics.csv", rows)
        for index, own in enumerate(
            {"event files": attempts, "one event file": [rows]}.get(form, [])
        ):
            logs.write_events(folder, logs.as_scalars(own), AFTER_FIX + index)
        (folder / "hparams.yaml").write_text(yaml.safe_dump(logs.config()))


FORMS = ["wandb files", "one wandb file", "export", "csv", "event files", "one event file"]


@pytest.mark.parametrize("form", FORMS)
def test_a_restart_begins_a_part_in_every_format(tmp_path, form):
    write(form, tmp_path, logs.history(20), logs.history(20, started=AFTER_FIX + 9000, first=10))
    result = audit(tmp_path, policy=TRUSTING)
    assert (spans(only(result)), result.exit_status) == ([(9, 199), (109, 299)], 0)


@pytest.mark.parametrize("form", FORMS)
def test_steps_missing_from_the_start_are_a_part(tmp_path, form):
    write(form, tmp_path, logs.history(20, first=30))
    result = audit(tmp_path, policy=TRUSTING)
    assert (spans(only(result)), result.exit_status) == ([(0, 308), (309, 499)], 3)
    assert rules(only(result))[0] == "steps-missing"


def test_a_resume_within_one_logging_interval_shows_in_the_validations(tmp_path):
    rows = logs.history(200, first=20)
    rows = [row for row in rows if "val/loss" in row or row["trainer/global_step"] % 500 == 499]
    assert rules(only(audit(logs.write_export(tmp_path, rows))))[0] == "steps-missing"


def test_losses_that_turn_blank_while_epochs_go_on_do_not_pass(tmp_path):
    rows = logs.history()
    rows[22:] = [
        {k: v for k, v in row.items() if "loss" not in k and "MSE" not in k} for row in rows[22:]
    ]
    result = audit(logs.write_export(tmp_path, rows), policy=TRUSTING)
    assert (spans(only(result)), result.exit_status) == ([(9, 199), (200, 399)], 3)


def test_a_long_pause_in_an_export_without_a_runtime_begins_a_part(tmp_path):
    rows = logs.history(20) + logs.history(20, started=AFTER_FIX + 86400, first=20)
    assert spans(only(audit(logs.write_export(tmp_path, rows)))) == [(9, 199), (209, 399)]


def test_a_timestamp_of_the_scripts_own_is_no_series_of_resumes(tmp_path):
    rows = [row | {"_runtime": 0.01 * index} for index, row in enumerate(logs.history())]
    assert spans(only(audit(logs.write_export(tmp_path, rows)))) == [(9, 399)]


def test_a_lost_log_in_the_middle_is_a_part(tmp_path):
    write("wandb files", tmp_path, logs.history(10), logs.history(10, first=30))
    assert spans(only(audit(tmp_path))) == [(9, 99), (100, 308), (309, 399)]


def test_a_sampled_export_lacks_no_start(tmp_path):
    rows = logs.history(2000)
    for seed in range(10):
        kept = sorted(random.Random(seed).sample(range(len(rows)), 100))
        assert len(only(audit(logs.write_export(tmp_path, [rows[i] for i in kept]))).parts) == 1


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("order", ["reversed", "by loss"])
def test_a_sorted_table_is_no_series_of_restarts(tmp_path, order, clock):
    rows = [{k: v for k, v in row.items() if clock or k != "_timestamp"} for row in logs.history()]
    by_loss = sorted(rows, key=lambda row: row.get("train/auxiliary_loss", 0))
    run = only(audit(logs.write_export(tmp_path, rows[::-1] if order == "reversed" else by_loss)))
    assert (spans(run), outcome(run)) == ([(9, 399)], "consistent")


@pytest.mark.parametrize("carried", [True, False])
def test_an_export_shows_a_resume_by_its_clocks(tmp_path, carried):
    rows = logs.history(20) + logs.history(20, started=AFTER_FIX + 5000, first=20)
    for row in rows:
        is_later = row["trainer/global_step"] > 200
        row["_runtime"] = row["_timestamp"] - AFTER_FIX - is_later * (5000 if carried else 6200)
    assert spans(only(audit(logs.write_export(tmp_path, rows)))) == [(9, 199), (209, 399)]


def test_a_config_update_begins_a_part_and_rewrites_no_earlier_one(tmp_path):
    rows = [*logs.history(20, started=BEFORE_FIX), logs.config_record(logs.config("mean"))]
    logs.write_wandb(tmp_path, "a", logs.config(None), rows + logs.history(first=20), BEFORE_FIX)
    run = only(audit(tmp_path))
    assert [(p.status, p.declared) for p in run.parts] == [
        ("affected", None),
        ("inconclusive", "mean"),
    ]


def test_a_config_update_before_or_after_training_begins_none(tmp_path):
    update = logs.config_record({"best": 1})
    logs.write_wandb(tmp_path, "a", logs.config(), [update, *logs.history(), update])
    assert spans(only(audit(tmp_path))) == [(9, 399)]


def test_settings_that_change_within_a_table_begin_a_part(tmp_path):
    rows = [row | {"aux_reduction": "sum", "aux_alpha": 0.3} for row in logs.history(10)]
    rows += [row | {"aux_reduction": "mean"} for row in logs.history(10, first=10)]
    run = only(audit(logs.write_csv(tmp_path / "history_a.csv", rows)))
    assert [part.declared for part in run.parts] == ["sum", "mean"]


def test_a_resumed_log_inherits_the_config(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(20))
    logs.write_wandb(tmp_path, "a", {}, logs.history(20, first=20), AFTER_FIX + 9)
    assert audit(tmp_path, policy=TRUSTING).exit_status == 0


def test_a_config_that_another_part_saved_accuses_and_excuses_no_part_that_differs(tmp_path):
    write("event files", tmp_path, logs.history(20), logs.history(20, alpha=0.1, first=20))
    result = audit(tmp_path, policy=TRUSTING)
    assert [(part.alpha, part.declared) for part in only(result).parts] == [
        (0.3, "mean"),
        (0.1, None),
    ]
    assert result.exit_status == 3


def test_the_policy_holds_for_every_part(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(alpha=0.1), logs.history(20, alpha=0.1))
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(first=20), AFTER_FIX + 9)
    result = audit(tmp_path, policy=Policy(alpha=0.3, trust_config=True))
    (found,) = (f for f in only(result).findings if f.rule == "policy-alpha")
    assert (found.part, result.exit_status) == (1, 1)


@pytest.mark.parametrize(
    ("first", "saved", "status"),
    [("legacy", True, "affected"), ("mean", True, "unaffected"), ("legacy", False, "inconclusive")],
)
def test_two_checkpoints_of_one_step_are_two_pieces_of_evidence(tmp_path, first, saved, status):
    samples, folder = Network(0).samples(40), tmp_path / "run/version_0"
    write_run(tmp_path / "old", Network(0), samples, first, None)
    write_run(tmp_path / "run", Network(1), samples, "mean", logs.config())
    log = folder / "metrics.csv"
    log.write_text((tmp_path / "old/version_0/metrics.csv").read_text() + log.read_text())
    # Without a training step, the second attempt would look like a call of validate().
    header, *lines = log.read_text().splitlines()
    train = "0,9,,,,1"
    lines = [f"{line},{'train/loss' * (line == header)}" for line in lines]
    log.write_text("\n".join([f"{header},train/loss", train, *lines[:2], train, lines[2], ""]))
    if saved:
        (tmp_path / "old/version_0/checkpoints/last.ckpt").rename(folder / "checkpoints/z.ckpt")
    result = audit("run", data=write_samples(tmp_path / "val.csv", *samples), policy=TRUSTING)
    assert (only(result).status, len(only(result).parts)) == (status, 2)
    assert (result.exit_status == 0) == (status == "unaffected")


@pytest.mark.parametrize(
    ("bad", "rule", "status"),
    [
        (range(5, 8), "non-finite-steps", 0),
        (range(30, 44), "diverged", 3),
        (range(1, 42), "diverged", 3),
    ],
)
def test_only_a_run_that_recovered_from_nan_passes(tmp_path, bad, rule, status):
    rows = logs.history()
    for index in bad:
        rows[index].update({name: math.nan for name in rows[index] if "/" in name[:6]})
    logs.write_wandb(tmp_path, "a", logs.config(), rows)
    result = audit(tmp_path, policy=TRUSTING)
    assert (rules(only(result))[-1], result.exit_status) == (rule, status)


def test_runtime_that_a_resume_carried_on_is_counted_once(tmp_path):
    for index in range(3):
        start = AFTER_FIX + 10_000 * index
        rows = logs.history(10, first=10 * index)
        for at, row in enumerate(rows):
            row |= {"_timestamp": start + 360 * at, "_runtime": 3600 * index + 360 * at}
        logs.write_wandb(tmp_path, "a", logs.config(accelerator="gpu"), rows, start)
    assert only(audit(tmp_path)).gpu_hours == 3
