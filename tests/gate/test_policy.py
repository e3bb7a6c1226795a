import json
import shlex
import time
from pathlib import Path

import pytest

import dcell_audit
from dcell_audit import Acceptance, Policy, UsageError, audit
from dcell_audit.gate.policy_file import add_acceptances, find_policy_file, load_policy
from dcell_audit.reports import github, render

from helpers import logs
from helpers.fixtures import FIXTURES, VAL, command, only, rules

KNOWN = Acceptance("a", "alpha-mismatch", "A typo: known.")


def test_a_nearer_pyproject_without_a_policy_hides_none(tmp_path, monkeypatch):
    Path("pyproject.toml").write_text('[tool.dcell-audit]\nregime = "sum"')
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir("inner")
    Path("pyproject.toml").write_text('[tool.uv.sources]\ndcell-audit = {git = "x"}')
    assert find_policy_file() == tmp_path / "pyproject.toml"


@pytest.mark.parametrize(
    "section",
    [
        "dcell-audit",
        "tools.dcell-audit",
        "tool.DCell_Audit",
        "tool.ruff.dcell-audit",
        "tool.dcell.audit",
    ],
)
def test_a_misplaced_section_is_an_error(section):
    Path("pyproject.toml").write_text(f'[{section}]\nregime = "sum"')
    with pytest.raises(UsageError, match=r"spelled \[tool.dcell-audit\]"):
        find_policy_file()


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff# ours\r\n[tool.dcell-audit]\r\nregime  =  "sum"  # why\r\n\r\n[tool.z]\r\na=1\r\n',
        '[tool.dcell-audit]\nregime = "sum"\naccept = [\n]\n',
        '[tool.a]\nb = 1\n\n[project]\nname = "x"\n\n[tool.dcell-audit]\nregime = "sum"',
    ],
)
def test_editing_keeps_every_line_and_its_end(text):
    (path := Path("pyproject.toml")).write_bytes(text.encode())
    add_acceptances(path, [KNOWN])
    assert load_policy(path) == Policy("sum", accept=(KNOWN,))
    edited = path.read_bytes().decode()
    lines = iter(edited.splitlines())
    assert all(any(line in new for new in lines) for line in text.splitlines() if line != "]")
    assert edited.count("\r\n") == edited.count("\n") * ("\r" in text)


def test_accepting_one_finding_waives_no_other_check(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(alpha=0.7), logs.history())
    accepting = {"accept": (KNOWN,), "trust_config": True}
    assert audit(tmp_path, policy=Policy(**accepting)).exit_status == 0
    assert audit(tmp_path, policy=Policy(accept=(KNOWN,))).exit_status == 3
    assert audit(tmp_path, policy=Policy("sum", **accepting)).exit_status == 1
    assert audit(tmp_path, policy=Policy(require_recomputed=True, **accepting)).exit_status == 3


@pytest.mark.parametrize(("written", "status"), [(0.333, 0), (0.33, 1)])
def test_config_and_policy_have_one_rule_for_alpha(tmp_path, written, status):
    for name, declared, asked in [("config", written, None), ("policy", 1 / 3, written)]:
        logs.write_wandb(
            tmp_path / name, "a", logs.config(alpha=declared), logs.history(alpha=1 / 3)
        )
        assert audit(name, policy=Policy(alpha=asked, trust_config=True)).exit_status == status


def test_trust_excuses_no_failed_replay_and_no_run_without_a_loss(tmp_path):
    logs.write_wandb(tmp_path / "log", "a", logs.config(), logs.history())
    logs.write_csv(tmp_path / "row/runs.csv", [{"run_id": "a", "aux_reduction": "mean"}])
    policy = Policy(trust_config=True)
    for result in (audit("log", data=VAL, policy=policy), audit("row", policy=policy)):
        assert result.exit_status == 3
        assert "<error" in render(result, "junit")
        assert github.annotations(result)[0].startswith("::error")


def test_a_reports_command_reproduces_it(tmp_path):
    logs.write_wandb(tmp_path / "runs", "a", logs.config(alpha=0.7), logs.history())
    Path("pyproject.toml").write_text('[tool.dcell-audit]\nregime = "sum"')
    policy = Policy(alpha=0.3, accept=(KNOWN,), trust_config=True)
    from_api = render(audit("runs", policy=policy, since="2020-01-01"), "json")
    from_command = command("runs", "--trust-config", "--format", "json").stdout
    for report in (from_api, from_command):
        words = shlex.split(json.loads(report)["command"])[1:]
        assert command(*words, "--format", "json").stdout == report


def test_since_leaves_out_old_runs_and_a_policy_can_ask_for_a_recent_one(tmp_path):
    def add(run, days):
        started = int(time.time() - days * 86400)
        rows = logs.history(heads=0, started=started)
        logs.write_wandb(tmp_path, run, logs.config(auxiliary=False), rows, started)

    add("old", 30)
    policy = Policy(require_recent=7)
    result = audit(tmp_path, policy=policy)
    assert ([f.rule for f in result.findings], result.exit_status) == (["no-recent-run"], 3)
    assert "no-recent-run" in render(result, "junit") + github.annotations(result)[0]
    add("new", 1)
    result = audit(tmp_path, policy=policy, since="7d")
    assert (only(result).id, result.exit_status) == ("new", 0)


def test_verbose_tells_what_was_found_tried_and_passed_over():
    told = command(FIXTURES / "dcell/lightning_logs/sum", "--data", VAL, "--verbose").stderr
    assert all(word in told for word in ("Found ", "Replayed ", "part 1: "))
    Path("figure.png").touch()
    assert "Passed over" in command(".", "--verbose").stderr


def test_an_audit_can_be_iterated_and_every_type_in_it_is_exported():
    result = audit(FIXTURES, data=VAL)
    assert list(result) == list(result.runs)
    assert "leaked" in result

    def types(value):
        if isinstance(value, tuple):
            return set().union(*map(types, value))
        own = {type(value)} if type(value).__module__.startswith("dcell_audit") else set()
        return own.union(
            *(types(getattr(value, f)) for f in getattr(value, "__dataclass_fields__", ()))
        )

    assert all(getattr(dcell_audit, kind.__name__) is kind for kind in types(result))
    assert rules(result["leaked"]) == ["adjustment-leaked"]
