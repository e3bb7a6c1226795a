from dataclasses import replace
from pathlib import Path

import pytest

from dcell_audit import Acceptance, Policy, UsageError, audit

from helpers import logs
from helpers.fixtures import FIXTURES, VAL, command, only, rules
from helpers.logs import BEFORE_FIX


def old_run(folder, run="old"):
    return logs.write_wandb(
        folder, run, logs.config(None), logs.history(started=BEFORE_FIX), BEFORE_FIX
    )


def broken_step():
    rows = logs.history()
    rows[7]["train/loss"] *= 1.01
    return rows


FAULTS = {
    "legacy": (1, lambda f: old_run(f, "new")),
    "one step": (1, lambda f: logs.write_wandb(f, "new", logs.config(), broken_step())),
    "alpha": (1, lambda f: logs.write_wandb(f, "new", logs.config(), logs.history(alpha=0.2))),
    "switch": (
        1,
        lambda f: logs.write_wandb(f, "new", logs.config(auxiliary=False), logs.history()),
    ),
    "reduction": (1, lambda f: logs.write_export(f, logs.history(heads=2654))),
    "policy regime": (1, lambda f: logs.write_wandb(f, "new", logs.config("sum"), logs.history())),
    "policy off": (
        1,
        lambda f: logs.write_wandb(f, "new", logs.config(auxiliary=False), logs.history(heads=0)),
    ),
    "policy alpha": (
        1,
        lambda f: logs.write_wandb(f, "new", logs.config(alpha=0.2), logs.history(alpha=0.2)),
    ),
    "undeclared": (3, lambda f: logs.write_wandb(f, "new", logs.config(None), logs.history())),
    "unreadable": (3, lambda f: (f / "run-new.wandb").touch()),
    "another fault in the accepted run": (3, lambda f: (f / "history_old.csv").touch()),
    "none": (0, lambda f: None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_accepted_run_passes_and_a_new_fault_does_not(tmp_path, fault):
    old_run(tmp_path)
    logs.write_wandb(tmp_path, "good", logs.config(), logs.history())
    status, plant = FAULTS[fault]
    plant(tmp_path)
    policy = Policy(
        "mean",
        0.3,
        accept=(Acceptance("old", "legacy-objective", "Retrained."),),
        trust_config=True,
    )
    result = audit(tmp_path, policy=policy)
    assert result.exit_status == status
    assert (result["old"].status, result["old"].findings[0].accepted) == ("affected", "Retrained.")


def test_a_pass_can_be_made_to_rest_on_recomputation():
    folder, policy = FIXTURES / "dcell/lightning_logs/sum", Policy(require_recomputed=True)
    assert audit(folder, data=VAL, policy=policy).exit_status == 0
    result = audit(folder, policy=policy)
    assert (result.exit_status, rules(only(result))[-1]) == (3, "policy-unproven")


def test_flags_override_the_nearest_pyproject(tmp_path):
    logs.write_wandb(tmp_path / "runs", "good", logs.config(), logs.history())
    Path("pyproject.toml").write_text(
        '[tool.dcell-audit]\nregime = "sum"\nrequire-recomputed = true\ntrust-config = true\n'
    )
    Path("lax.toml").write_text('regime = "mean"\ntrust-config = true')
    assert command(".", cwd="runs").returncode == 1
    assert command("runs", "--regime", "mean").returncode == 3
    assert command("runs", "--regime", "mean", "--no-require-recomputed").returncode == 0
    assert command("runs", "--policy", "lax.toml").returncode == 0
    assert command("runs", "--policy", "missing.toml").returncode == 2


@pytest.mark.parametrize("name", ["pyproject.toml", "accepted.toml"])
def test_todays_findings_can_be_accepted(tmp_path, name):
    old_run(tmp_path / "runs", 'a"\\b\x7f')
    Path("pyproject.toml").write_text("# ours\n[project]\nname = 'lab'")
    arguments = ["runs", "--policy", name]
    assert command(*arguments, "--accept-current", "Known.").returncode == 0
    written = Path(name).read_text()
    assert command(*arguments, "--accept-current", "Again.").returncode == 0
    assert Path(name).read_text() == written
    assert Path("pyproject.toml").read_text().startswith("# ours\n[project]")
    done = command(*arguments)
    assert (done.returncode, "Accepted: Known." in done.stdout) == (0, True)
    old_run(tmp_path / "runs", "new")
    assert command(*arguments).returncode == 1


def test_a_stale_entry_is_reported(tmp_path):
    old_run(tmp_path)
    result = audit(tmp_path, policy=Policy(accept=(Acceptance("old", "alpha-mismatch", "x"),)))
    assert result.exit_status == 1
    assert result.notes == (
        "Stale acceptance: this audit has no alpha-mismatch finding on run old.",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('regim = "sum"', "unknown key 'regim'"),
        ('regime = "legacy"', "legacy"),
        ("alpha = nan", "alpha"),
        ('require-recomputed = "no"', "bool"),
        ('[tool.dcell_audit]\nregime = "sum"', "spelled"),
        ('[tool.dcellaudit]\nregime = "sum"', "spelled"),
        ('[tool.other]\nregime = "sum"', "unknown key"),
        ('[[accept]]\nrun = "a"\nrule = "legacy-objective"', "reason"),
        ('[[accept]]\nrun = "a"\nrule = "legacy-objective"\nreason = " "', "needs a reason"),
        ('[[accept]]\nrun = "a"\nrule = "*"\nreason = "x"', "unknown rule"),
        ('[[accept]]\nrun = "a"\nrule = "log-cut"\nreason = "x"\nuntil = 1', "unknown key 'until'"),
        ("regime =", "Invalid"),
    ],
)
def test_a_policy_that_is_not_understood_is_a_wrong_call(tmp_path, text, cause):
    Path("policy.toml").write_text(text)
    with pytest.raises(UsageError, match=f"policy.toml: .*{cause}"):
        audit(tmp_path, policy="policy.toml")


@pytest.mark.parametrize(
    ("policy", "broken"),
    [
        (Policy("sum"), ["policy-regime"]),
        (Policy(alpha=0.1), ["policy-alpha"]),
        (Policy("mean", 0.3), []),
    ],
)
def test_a_policy_changes_the_gate_and_not_the_status(tmp_path, policy, broken):
    logs.write_wandb(tmp_path, "good", logs.config(), logs.history())
    run = only(audit(tmp_path, policy=replace(policy, trust_config=True)))
    assert (run.status, rules(run)[1:]) == ("inconclusive", broken)
    assert run.gate == ("fail" if broken else "pass")
