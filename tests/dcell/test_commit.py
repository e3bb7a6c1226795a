import json
import subprocess
from pathlib import Path

import pytest

from dcell_audit import Policy, UsageError, audit

from helpers import logs
from helpers.fixtures import command, only, outcome, rules


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


@pytest.fixture
def commits():
    git("init", "-q", "code")
    found = {}
    for name in ("before", "fix", "after"):
        git("-C", "code", "commit", "-q", "--allow-empty", "-m", name)
        found[name] = git("-C", "code", "rev-parse", "HEAD")
    git("-C", "code", "tag", "the-fix", found["fix"])
    return found


FIXED = Policy(fixed_in="the-fix", repo="code")


def judged(commit, rows=(), policy=FIXED):
    logs.write_wandb(Path("runs"), "a", logs.config(), [*rows, *logs.history()], commit=commit)
    return only(audit("runs", policy=policy))


@pytest.mark.parametrize(
    ("name", "status"), [("before", "affected"), ("fix", "unaffected"), ("after", "unaffected")]
)
def test_a_commit_with_the_fix_clears_and_one_without_accuses(commits, name, status):
    run = judged(commits[name])
    assert (run.status, run.commit, run.basis) == (status, commits[name], "logs")


@pytest.mark.parametrize("commit", ["", "f" * 40, "--all", "HEAD", "the-fix", "abcdef1"])
def test_text_that_is_no_known_commit_decides_nothing(commits, commit):
    git("-C", "code", "branch", "abcdef1")
    assert outcome(judged(commit)) == "consistent"


def test_direct_evidence_outranks_the_commit(commits):
    clean = [logs.console_record("x.py:1: UserWarning: a\nEpoch 1")]
    assert rules(judged(commits["before"], clean)) == ["valid-objective", "evidence-overruled"]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [("torchcell/losses/dcell.py", "consistent"), ("notes/loss.md", "unaffected")],
)
def test_a_recorded_change_to_the_loss_decides_nothing(commits, changed, expected):
    files = logs.write_wandb(Path("runs"), "a", logs.config(), logs.history()).parent / "files"
    files.mkdir()
    (files / "wandb-metadata.json").write_text(json.dumps({"git": {"commit": commits["after"]}}))
    (files / "diff.patch").write_text(f"diff --git a/{changed} b/{changed}\n")
    assert outcome(only(audit("runs", policy=FIXED))) == expected


def test_a_shallow_clone_accuses_nobody(commits):
    git(
        "clone", "-q", "--depth", "1", "--no-single-branch", Path("code").resolve().as_uri(), "thin"
    )
    git("-C", "thin", "fetch", "-q", "--depth", "1", "origin", "tag", "the-fix")
    assert (
        outcome(judged(commits["after"], policy=Policy(fixed_in="the-fix", repo="thin")))
        == "consistent"
    )


def test_a_tables_commit_and_a_policy_files_repo(commits, tmp_path):
    logs.write_csv(tmp_path / "runs/history_a.csv", logs.history())
    logs.write_csv(
        tmp_path / "runs/runs.csv", [{"ID": "a", "Commit": commits["before"][:8].upper()}]
    )
    Path("pyproject.toml").write_text('[tool.dcell-audit]\nfixed-in = "the-fix"\nrepo = "code"\n')
    assert command(".", cwd="runs").returncode == 1


@pytest.mark.usefixtures("commits")
@pytest.mark.parametrize(
    ("revision", "repo", "cause"),
    [
        ("nope", "code", "no revision"),
        ("--help", "code", "no revision"),
        ("HEAD", "/", "no git repo"),
    ],
)
def test_a_wrong_revision_or_repository_is_a_wrong_call(revision, repo, cause):
    with pytest.raises(UsageError, match=cause):
        audit(".", policy=Policy(fixed_in=revision, repo=repo))
