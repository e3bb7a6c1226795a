"""A live job overwrites its `last.ckpt` while the audit reads it."""

import hashlib
import os

import pytest

from dcell_audit import audit
from dcell_audit.dcell.replay import checkpoint

from helpers.fixtures import VAL, only, rules

OWN = "lightning_logs/sum/version_0/checkpoints/last.ckpt"
OTHER = "lightning_logs/mean-bf16/version_0/checkpoints/last.ckpt"
CHANGES = {
    "emptied": lambda own, _other: os.truncate(own, 0),
    "rewritten": lambda own, other: own.write_bytes(other.read_bytes()),
    "renamed over": lambda own, other: other.replace(own),
}


def audit_with_change(archive, monkeypatch, change, before):
    owner = checkpoint if before == "read_hierarchy" else checkpoint.Progress
    original = getattr(owner, before)

    def changing(*arguments):
        CHANGES[change](archive / OWN, archive / OTHER)
        return original(*arguments)

    monkeypatch.setattr(owner, before, changing)
    return only(audit(archive / "lightning_logs/sum", data=VAL))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_the_pickle_and_its_tensors_is_named(archive, monkeypatch, change):
    run = audit_with_change(archive, monkeypatch, change, before="read_hierarchy")
    assert not run.comparisons
    assert "checkpoint-unusable" in rules(run)
    assert any("overwritten while it was read" in found.message for found in run.findings)


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_reaches_neither_verdict_nor_digest(archive, monkeypatch, change):
    digest = hashlib.sha256((archive / OWN).read_bytes()).hexdigest()
    run = audit_with_change(archive, monkeypatch, change, before="of")
    assert (run.basis, run.regimes) == ("recomputed", ("sum",))
    assert [file.sha256 for file in run.inputs if file.path.endswith(".ckpt")] == [digest]
