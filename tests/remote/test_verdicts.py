"""A `wandb://` path, from the command to the verdict."""

import json
import sys

import pytest

from dcell_audit import audit
from dcell_audit.core.errors import UsageError

from helpers import logs
from helpers.fixtures import command, only, rules
from helpers.wandb_server import KEY

OTHER_WARNING = "GPU available: True\ntrain.py:9: UserWarning: few workers\nEpoch 3: 100%\n"
BROADCAST = (
    "loss.py:630: UserWarning: Using a target size (torch.Size([128, 1])) that is different to the "
    "input size (torch.Size([128])). This will likely lead to incorrect results.\n"
)


def add(server, run, console=OTHER_WARNING, rows=None, **facts):
    files = {"output.log": console.encode()} if console else {}
    return server.add(run, logs.config(), logs.history() if rows is None else rows, files, **facts)


def timed(rows, before=0):
    return [r | {"_runtime": before + r["_timestamp"] - rows[0]["_timestamp"]} for r in rows]


def test_a_project_through_the_command_and_again_offline(server, monkeypatch):
    add(server, "honest")
    add(server, "warned", OTHER_WARNING + BROADCAST)
    add(server, "running", "", lines=[BROADCAST], state="running")
    add(server, "dropped-lines", "", lines=[None, OTHER_WARNING], state="crashed")
    add(server, "gap", withheld=(7,))
    add(server, "warned-gap", BROADCAST, withheld=(7,))
    add(server, "forbidden")
    server.refuse = lambda *request: 403 if request == ("output.log", "forbidden") else None
    online = command("wandb://lab/dcell", "--format", "json", "--verbose")
    report = json.loads(online.stdout)
    assert {run["id"]: run["status"] for run in report["runs"]} == {
        "honest": "unaffected",
        "warned": "affected",
        "running": "affected",
        "dropped-lines": "inconclusive",
        "gap": "unreadable",
        "warned-gap": "affected",
        "forbidden": "unreadable",
    }
    assert (online.returncode, report["command"]) == (1, "dcell-audit wandb://lab/dcell")
    assert "wandb://lab/dcell/warned/files/output.log" in online.stdout
    assert "cache/" not in online.stdout
    assert KEY not in online.stdout + online.stderr

    monkeypatch.setenv("WANDB_MODE", "offline")
    server.requests.clear()
    offline = command("wandb://lab/dcell", "--format", "json")
    assert (offline.stdout, server.requests) == (online.stdout, {})
    assert "offline" in offline.stderr


def test_a_warning_on_another_rank_and_a_faulty_parent_count_for_one_run(server):
    job = {"name": "n", "group": "g"}
    add(server, "rank0", **job)
    rank = add(server, "rank1", BROADCAST, [], created="2026-12-24T00:00:00", **job)  # synced late
    rank.files["wandb-metadata.json"] = b'{"startedAt": "2026-11-18T11:06:40.5Z"}'
    add(server, "fork", internal={"branch_point": {"run_id": "rank0", "step": 10}})
    for run in server.runs.values():
        run.config = logs.config(devices=2)
    result = audit("wandb://lab/dcell/fork")
    assert ([run.id for run in result], result["rank0"].status) == (["rank0", "fork"], "affected")
    assert "affected-origin" in rules(result["fork"])


def test_the_last_config_and_console_clear_no_earlier_part(server):
    resumed = {"internal": {"t": {"3": [5]}}}
    later = timed(logs.history(first=40), before=2500)
    add(server, "began-early", rows=timed(logs.history(started=logs.BEFORE_FIX)) + later, **resumed)
    add(server, "no-pause-shown", **resumed)
    result = audit("wandb://lab/dcell")
    assert result["began-early"].status == "affected"
    assert result["no-pause-shown"].status == "inconclusive"


def test_a_fetched_copy_of_a_local_run_is_no_second_part(server, tmp_path):
    run = add(server, "a", rows=timed(logs.history()))
    local = logs.write_wandb(tmp_path / "local", "a", run.config, run.rows)
    alone, both = only(audit(local)), only(audit([local, "wandb://lab/dcell/a"]))
    assert (len(both.parts), both.gpu_hours) == (len(alone.parts), alone.gpu_hours)


def test_a_project_that_cannot_be_fetched_is_unreadable(server):
    result = audit("wandb://lab/typo")
    run = only(result)
    assert (run.id, rules(run), result.exit_status) == ("wandb://lab/typo", ["unreadable-file"], 3)
    assert run.findings[0].file == "wandb://lab/typo"
    assert "Could not find project typo" in run.findings[0].message


def test_without_the_client_the_extra_is_named(monkeypatch):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UsageError, match=r"dcell-audit\[wandb\]"):
        audit("wandb://lab/dcell")


def test_since_keeps_a_run_whose_newest_rows_did_not_come(server):
    add(server, "gap", BROADCAST, withheld=tuple(range(22, 44)))
    assert only(audit("wandb://lab/dcell", since="2030-01-01")).status == "affected"


def test_a_console_part_that_was_never_uploaded_is_read_from_the_lines(server):
    files = {"logs/output_1.log": b"", "logs/output_2.log": OTHER_WARNING.encode()}
    server.add("a", logs.config(), logs.history(), files, lines=[BROADCAST, OTHER_WARNING])
    assert only(audit("wandb://lab/dcell")).status == "affected"


def test_a_rank_with_a_name_of_its_own_comes_along(server):
    for rank, (rows, console) in enumerate([(logs.history(), OTHER_WARNING), ([], BROADCAST)]):
        labels = {"name": f"job-rank{rank}", "group": "g"}
        files = {"output.log": console.encode()}
        server.add(f"r{rank}", logs.config(devices=2), rows, files, **labels)
    assert audit("wandb://lab/dcell/r0").exit_status == 1


def test_keys_in_names_and_under_lower_case_labels_stay_out(server, tmp_path):
    other = "5" * 40
    settings = logs.config() | {"wandb_api_key": other}
    server.add("a", settings, logs.history(), {}, name=f"run {KEY}", group=KEY)
    audit("wandb://lab/dcell").write_report("out")
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (KEY.encode() in written, other.encode() in written) == (False, False)
    assert b"run [hidden]" in written
    with pytest.raises(UsageError, match=r"^write a W&B path"):
        audit(f"wandb://{KEY}@lab/dcell")
