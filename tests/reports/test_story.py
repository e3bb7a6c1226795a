"""What the reports say, whatever the format."""

from dataclasses import replace

import pytest

from dcell_audit import Finding, Status, audit, load_report
from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.results import Comparison, PartResult
from dcell_audit.reports import consequences, proof, render, story
from dcell_audit.reports.story import Action

from helpers import logs
from helpers.fixtures import FIXTURES, ROOT, VAL, only, run_id, truth
from helpers.results import SCORES, fine, proven, replay, result, run

FORMS = ["text", "markdown", "html"]
UNDECIDED = Status.INCONCLUSIVE


@pytest.fixture(scope="module")
def bundled():
    return audit(FIXTURES, data=VAL)


def words(found, form):
    return " ".join(render(found, form).replace("&#39;", "'").split())


@pytest.mark.parametrize(
    ("one", "action"),
    [
        (run(), Action.RETRAIN),
        (run(accepted="Known."), Action.RETRAIN),
        (run(loss="other", rule="broadcast-loss"), Action.RETRAIN),
        (run(loss="group_dro", rule="adjustment-leaked"), Action.CORRECT),
        (run(loss="group_dro", rule="broadcast-loss"), Action.RETRAIN),
        (run(status=Status.MISMATCH), Action.CHECK),
        (run(status=UNDECIDED, rule="diverged"), Action.CHECK),
        (run(status=UNDECIDED, rule="affected-origin"), Action.CHECK),
        (run(status=UNDECIDED), Action.SETTLE),
        (run(status=UNDECIDED, accepted="Trusted."), Action.TRUSTED),
        (run(status=Status.UNREADABLE), Action.REPAIR),
        (fine(gate="fail"), Action.POLICY),
        (fine(), Action.FINE),
        (run(status=Status.SKIPPED), Action.SKIPPED),
    ],
)
def test_what_to_do_with_a_run(one, action):
    assert story.action_for(one) == action


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_what_runs_share_is_said_once_and_the_costliest_comes_first(form):
    messages = [f"It broadcast. Line {n} shows it. The same end." for n in range(6)]
    runs = [run(f"run{n}", message=text, gpu_hours=n + 10.0) for n, text in enumerate(messages)]
    text = words(result(*runs), form)
    for shared in ("Each broadcast.", "The same end.", "Retrain."):
        assert text.count(shared) == 1
    assert all(f"Line {n} shows it." in text for n in range(6))
    assert text.index("run5") < text.index("run0")
    assert "6 runs, 75 GPU-hours" in text


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_finding_on_one_run_of_a_group_names_that_run(form):
    cut = Finding("log-cut", "The log is cut.", "Nothing to do.", "pass")
    other = run("b")
    text = words(result(run("a"), replace(other, findings=(*other.findings, cut))), form)
    assert "b: The log is cut." in text.replace("`", "")


@pytest.mark.parametrize("form", FORMS)
def test_a_run_shows_what_people_know_it_by(form):
    facts = {"name": "big-one", "slurm_job": "1922684", "commit": "c0ffee" * 2}
    facts |= {"started": "2025-09-06", "ended": "2025-10-07"}
    text = words(result(run(ranks=("r1", "r2"), gpu_hours=2959.2, **facts)), form)
    assert all(value in text for value in [*facts.values(), "r1, r2", "2,959"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("fields", "stand"),
    [
        ({}, True),
        ({"rule": "primary-broadcast"}, False),
        ({"rule": "broadcast-loss"}, False),
        ({"rule": "broadcast-loss", "loss": "other"}, False),
    ],
)
def test_scores_stand_only_where_the_main_loss_was_sound(form, fields, stand):
    text = words(result(run(scores=SCORES, **fields)), form)
    assert ("no measure of DCell under the paper's objective" in text) == stand
    assert ("Cite the best epoch" in text) == stand
    assert ("Cite none of the logged losses" in text) != stand


def test_the_best_and_last_epochs_by_hand(tmp_path):
    logged = [(0.5, 0.1), (0.2, 0.3), (0.3, 0.4), (0.4, 0.2)]
    rows = [
        {"epoch": n, "trainer/global_step": 10 * n + 9, "_timestamp": logs.BEFORE_FIX + n}
        | {"val/gene_interaction/MSE": mse, "val/gene_interaction/Pearson": pearson}
        | {"val/loss": mse + 0.9 - 0.3 * n + 0.01}
        for n, (mse, pearson) in enumerate(logged)
    ]
    found = audit(logs.write_export(tmp_path, rows, reduction=None))
    assert consequences.tables(found.runs, named=False)[0].rows == (
        ("1", "0.2", "0.3", "0.81", "best"),
        ("3", "0.4", "0.2", "0.41", "last, lowest val/loss"),
        ("2", "0.3", "0.4", "0.61", "highest Pearson"),
    )


def test_a_resumed_runs_epochs_name_their_part(tmp_path):
    old, new = logs.history(started=logs.BEFORE_FIX), logs.history(first=40)
    logs.write_wandb(tmp_path, "a", logs.config(reduction=None), old, logs.BEFORE_FIX)
    logs.write_wandb(tmp_path, "a", logs.config(), new)
    scores = consequences.tables(audit(tmp_path).runs, named=False)[0]
    assert [row[0] for row in scores.rows if "last" in row[-1]] == ["7 (part 2, inconclusive)"]


def test_an_estimate_is_dropped_where_the_value_was_recomputed(bundled):
    exact, guessed = bundled[run_id("legacy")], audit(FIXTURES / "dcell")[run_id("legacy")]
    assert (exact.estimate, {curve.kind for curve in exact.curves}) == (None, {"logged"})
    assert (guessed.gap, {curve.kind for curve in guessed.curves}) == (None, {"logged", "estimate"})
    true = truth("legacy")["val_loss"]["2"]
    (row,) = consequences.tables([exact])[1].rows
    assert row[-3:] == (f"{true['sum']:.4g}", f"{true['mean']:.4g}", "recomputed")
    (row,) = consequences.tables([guessed])[1].rows
    assert (row[-3][:6], row[-1]) == ("about ", "estimate")


def test_a_sound_parts_checkpoint_is_not_given_as_the_faulty_loss():
    parts = (PartResult(1, Status.AFFECTED), PartResult(2, Status.UNAFFECTED))
    row = Comparison("val/loss", 9, 99, 1.0, {"sum": 20.0, "mean": 1.0}, None, "last.ckpt")
    for part, count in [(1, 2), (2, 1)]:
        evidence = (replay(part=part, file="last.ckpt"),)
        one = run(parts=parts, evidence=evidence, comparisons=(row,))
        assert len(consequences.tables([one])) == count


def test_rounding_noise_gets_no_chart(tmp_path):
    for name, heads in [("off", 0), ("on", 1)]:
        rows = logs.history(heads=heads)
        for row in rows:  # an export, whose loss and MSE differ in the last digit
            row.pop("val/auxiliary_loss", None)
            row.pop("val/primary_loss", None)
            row |= {"val/loss": row["val/loss"] * (1 + 1e-7)} if "val/loss" in row else {}
        one = only(audit(logs.write_export(tmp_path / name, rows, auxiliary=bool(heads))))
        assert ("auxiliary share" in {curve.chart for curve in one.curves}) == bool(heads)


def test_every_corrected_group_dro_value_is_given(bundled):
    (table,) = consequences.tables([bundled["leaked"]])
    assert (len(table.rows), len(table.columns)) == (5, 1 + 6)
    true, logged = zip(*(row[3].strip(")").split(" (") for row in table.rows), strict=True)
    leak = [float(b) - float(a) for a, b in zip(true, logged, strict=True)]
    assert leak == pytest.approx([2 / 10**0.5] * 5, abs=1e-3)  # adj 2, and 10 samples in the group
    for form in FORMS:
        text = render(bundled, form)
        assert all(cell in text for row in table.rows for cell in row)


def test_a_test_never_seems_to_contradict_the_verdict(bundled):
    (sharp,) = proof.tests(proven())
    assert [one.outcome for one in sharp.distances] == ["ruled out", "ruled out", "fits"]
    (blunt,) = proof.tests(proven(replay(("mean", "legacy"))))
    assert [one.stands for one in blunt.distances] == [False, False, True]
    assert blunt.distances[1].outcome == "other evidence rules it out"
    (open_,) = proof.tests(run(evidence=(replay(("mean", "legacy")),), regimes=("mean", "legacy")))
    assert [one.outcome for one in open_.distances] == ["ruled out", "not ruled out", "fits"]
    assert (sharp.note, "cannot tell" in blunt.note) == ("", True)
    (leak,) = proof.tests(bundled["leaked"])
    assert [one.outcome for one in leak.distances] == ["ruled out", "fits"]


def test_the_evidence_table_has_the_configs_claim_and_folds_repeats():
    claim = Evidence("config", Strength.DECLARED, ("sum",), None, "Says sum.", overruled=True)
    assert proof.evidence_table(proven(claim, *[replay()] * 500)).rows == (
        ("config", "Says sum.", "sum", "declared, but overruled"),
        ("checkpoint replay", "Replayed. 499 more of this kind agree.", "legacy", "proven"),
    )


@pytest.mark.parametrize("form", [*FORMS, "junit"])
def test_a_report_of_version_1_still_renders(form):
    old = load_report(ROOT / "tests/stored/v1/report.json")
    text = render(old, form)
    assert all(one.id in text for one in old)
    assert "about 0.0584" not in text  # its estimate, of a step that it had recomputed too


def test_a_leaked_run_that_also_diverged_is_not_called_sound(bundled):
    leaked = bundled["leaked"]
    diverged = replace(
        leaked, findings=(*leaked.findings, Finding("diverged", "NaN.", "", "undecided"))
    )
    assert [story.action_for(one) for one in (leaked, diverged)] == [Action.CORRECT, Action.CHECK]
    assert "validation losses stand" not in render(result(diverged), "markdown")


def test_an_old_reports_pass_on_a_config_is_not_called_proven():
    old = load_report(ROOT / "tests/stored/v1/report.json")
    assert story.action_for(old["vv9tvjfw"]) == Action.TRUSTED
