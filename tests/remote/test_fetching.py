"""W&B's real client, against a server on loopback, fills the cache with ordinary run folders."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dcell_audit.core.errors import UsageError
from dcell_audit.files.framing import wandb_records
from dcell_audit.remote.address import Address
from dcell_audit.remote.fetching import fetch

from helpers import logs
from helpers.wandb_server import KEY, SIGNATURE

PROJECT = Address("lab", "dcell")
LOSSES = [{"train/loss": 1.5}, {"train/loss": 0.5}]


def records(folder, kind):
    from wandb.proto.wandb_internal_pb2 import Record

    parsed = map(Record.FromString, wandb_records(next(folder.glob("*.wandb"))))
    return [getattr(record, kind) for record in parsed if record.HasField(kind)]


def rows(folder):
    return [{i.key: json.loads(i.value_json) for i in r.item} for r in records(folder, "history")]


def receipt(folder):
    return json.loads((folder / "fetched.json").read_text())


def files(folder):
    found = (path for path in (folder / "files").rglob("*") if path.is_file())
    return {path.relative_to(folder / "files").as_posix(): path.read_bytes() for path in found}


def causes(fetched):
    return {failure.run: failure.cause for failure in fetched.failures}


@pytest.mark.parametrize(
    "path", ["wandb://lab/p/r", Path("wandb://lab/p/r"), "wandb://lab/p/runs/r/"]
)
def test_an_address(path):
    assert str(Address.parse(path)) == "wandb://lab/p/r"


@pytest.mark.parametrize(
    "path", ["lab", "lab/p/r/x", "../p", "lab//r", "lab/p?x=1", "me:key@lab/p"]
)
def test_a_wrong_address(path):
    with pytest.raises(UsageError, match="wandb://ENTITY/PROJECT"):
        Address.parse(f"wandb://{path}")


def test_a_run_becomes_an_ordinary_folder(server):
    kept = {
        "output.log": b"Epoch 1\n",
        "diff.patch": b"--- a\n",
        "wandb-metadata.json": b'{"slurm": {"job_id": "77"}}',
        "dcell-captures/train-step-1-rank-0.parquet": b"PAR1\xff",
    }
    run = server.add("a", logs.config(), logs.history(2500, started=logs.BEFORE_FIX))
    run.files = kept | {"model.ckpt": b"large", "code/train.py": b"print()"}
    run.name, run.group, run.commit = "run_7", "node-7_ab", "c0ffee"
    run.exported, run.live_from = 1200, 1100  # several pages, with some rows in both places
    fetched = fetch(PROJECT)
    folder = fetched.folders["a"]
    assert (folder.name, fetched.failures) == ("run-20261120_100000-a", [])
    assert rows(folder) == run.history
    assert files(folder) == kept
    (head,), (end,) = records(folder, "run"), records(folder, "exit")
    assert {i.key: json.loads(i.value_json) for i in head.config.update} == logs.config()
    assert (head.display_name, head.run_group, head.git.commit) == ("run_7", "node-7_ab", "c0ffee")
    assert (head.start_time.seconds, end.runtime) == (logs.BEFORE_FIX, 7200)
    assert not receipt(folder)["resumed"]
    assert records(folder, "environment")[0].slurm["job_id"] == "77"

    own_reader = [
        sys.executable,
        "-m",
        "wandb",
        "leet",
        "inspect",
        "--json",
        folder / "run-a.wandb",
    ]
    assert len(subprocess.check_output(own_reader).splitlines()) == len(run.rows) + 3


def test_unusual_histories(server):
    image = {"_type": "image-file", "width": 3}
    values = [float("nan"), "NaN", None, "-Infinity", "text", image, {"a": 1}]
    server.add("values", rows=[{"x": value} for value in values], exported=1)
    sparse = server.add("sparse", rows=[{"_step": 10**7 * n, "x": n} for n in range(1500)])
    server.add("empty")
    folders = fetch(PROJECT).folders
    seen = [str(row.get("x", row.get("x.a"))) for row in rows(folders["values"])]
    assert seen == ["nan", "nan", "None", "-inf", "None", "None", "1.0"]
    assert rows(folders["sparse"]) == sparse.history
    assert server.requests["HistoryPage", "sparse"] < 10
    assert rows(folders["empty"]) == []


def test_every_page_of_runs_files_and_lines(server):
    for number in range(53):
        server.add(f"r{number}")
    captures = {f"dcell-captures/{number}.parquet": b"PAR1" for number in range(201)}
    server.runs["r0"].files = {f"media/{number}.png": b"png" for number in range(900)} | captures
    server.runs["r1"].lines = [f"line {number}" for number in range(2100)]
    fetched = fetch(PROJECT)
    assert (set(fetched.folders), fetched.failures) == (set(server.runs), [])
    assert set(files(fetched.folders["r0"])) == {"output.log", *captures}
    assert (
        files(fetched.folders["r1"])["output.log"].decode().splitlines() == server.runs["r1"].lines
    )


def test_consoles_of_running_crashed_resumed_and_multipart_runs(server):
    last, lines = {"output.log": b"last\n"}, ["first", "last"]
    parts = {"logs/output_20260102.log": b"2\n", "logs/output_20260101.log": b"1\n"}
    server.add("running", lines=lines, state="running")
    server.add("crashed", lines=[None, "last"], state="crashed")
    server.add("resumed", lines=lines, files=last, internal={"t": {"3": [2, 5]}})
    server.add("rewound", internal={"branch_point": {"run_id": "rewound", "step": 3}})
    server.add("multipart", lines=lines, files=parts)
    seen = {
        run: (
            files(folder)["output.log"],
            receipt(folder)["console_is_whole"],
            receipt(folder)["resumed"],
            bool(records(folder, "exit")),
        )
        for run, folder in fetch(PROJECT).folders.items()
    }
    assert seen == {
        "running": (b"first\nlast\n", True, False, False),
        "crashed": (b"last\n", False, False, False),
        "resumed": (b"first\nlast\nlast\n", True, True, True),
        "rewound": (b"", False, True, True),
        "multipart": (b"1\n2\n", True, False, True),
    }


def test_one_run_brings_its_ranks_and_the_run_it_was_forked_from(server):
    point = {"branch_point": {"run_id": "parent", "step": 0}}
    server.add("parent", rows=LOSSES, internal={"branch_point": {"run_id": "gone", "step": -1}})
    server.add("fork", rows=LOSSES, name="n", group="g", internal=point)
    server.add("rank1", name="n", group="g")
    server.add("other-job", rows=LOSSES, name="n", group="g")
    server.add("other-group", name="n", group="h")
    fetched = fetch(Address("lab", "dcell", "fork"))
    assert (set(fetched.folders), fetched.failures) == ({"fork", "rank1", "parent"}, [])
    assert records(fetched.folders["fork"], "run")[0].branch_point.run == "parent"
    assert rows(fetched.folders["fork"]) == [{"_step": 1, "train/loss": 0.5}]


def test_ranks_that_made_up_their_own_groups_share_a_hash(server):
    for run, start in [("a", "a"), ("b", "b"), ("later", "c")]:
        server.add(run, group=f"host-{start * 36}_{'f' * 64}")
    server.add("other-config", group=f"host-{'3' * 36}_{'e' * 64}")
    server.runs["later"].created = "2026-11-25T10:00:00Z"
    assert set(fetch(Address("lab", "dcell", "a")).folders) == {"a", "b"}


def test_a_second_fetch_takes_only_what_changed(server):
    for run in ("same", "longer", "edited", "new-file", "deleted"):
        server.add(run, rows=list(LOSSES), files={"output.log": b"x\n", "diff.patch": b"-"})
    first = fetch(PROJECT).folders
    server.requests.clear()
    server.runs["longer"].rows.append({"train/loss": 0.25})
    server.runs["edited"].config = {"alpha": 1}
    server.runs["new-file"].files = {"output.log": b"y\n"}
    del server.runs["deleted"]
    second = fetch(PROJECT).folders
    heavy = {"HistoryPage", "output.log", "diff.patch"}
    assert {request for request in server.requests if request[0] in heavy} == {
        ("HistoryPage", "longer"),
        ("HistoryPage", "edited"),
        ("output.log", "new-file"),
    }
    assert set(second) == set(server.runs)
    assert not first["deleted"].exists()
    assert len(rows(second["longer"])) == 3
    assert files(second["new-file"]) == {"output.log": b"y\n"}


def test_only_offline_mode_reads_the_cache_in_place_of_the_server(server, monkeypatch):
    server.add("a", rows=LOSSES)
    online = fetch(PROJECT)
    server.refuse = lambda operation, run: 503
    failed = fetch(PROJECT)
    assert failed.folders == {}
    assert "503" in causes(failed)[None]

    monkeypatch.setenv("WANDB_MODE", "offline")
    server.requests.clear()
    assert fetch(PROJECT) == online
    assert "not in the cache" in causes(fetch(Address("lab", "other")))[None]
    (online.folders["a"] / "run-a.wandb").unlink()
    assert "no longer in the cache" in causes(fetch(PROJECT))["a"]
    assert not server.requests


def test_a_rate_limit_is_waited_out(server):
    server.add("a", rows=LOSSES, files={"output.log": b"x\n"})
    server.refuse = lambda *request: 429 if server.requests[request] <= 2 else None
    fetched = fetch(PROJECT)
    assert (fetched.failures, len(rows(fetched.folders["a"]))) == ([], 2)


def test_each_failure_names_its_run_and_is_tried_again(server):
    for run in ("good", "limited", "forbidden", "gap", "no-lines"):
        server.add(run, rows=list(LOSSES), files={"diff.patch": b"-"})
    fetch(PROJECT)
    for run in server.runs.values():
        run.rows.append({"train/loss": 0.25})
        run.files = {"diff.patch": b"+"}
    server.runs["gap"].withheld = (1,)
    refusals = {
        ("HistoryPage", "limited"): 429,
        ("diff.patch", "forbidden"): 403,
        ("RunConsoleLogPage", "no-lines"): 400,
    }
    server.refuse = lambda *request: refusals.get(request)
    fetched = fetch(PROJECT)
    assert set(fetched.folders) == {"good", "gap", "no-lines"}  # no older copy stands in
    said = causes(fetched)
    assert set(said) == {"limited", "forbidden", "gap", "no-lines"}
    assert "429" in said["limited"]
    assert "403" in said["forbidden"]
    assert "2 of its 3 history rows" in said["gap"]
    assert "console is missing" in said["no-lines"]
    assert not any(secret in str(said) for secret in (KEY, SIGNATURE))

    refusals.clear()
    server.runs["gap"].withheld = ()
    healed = fetch(PROJECT)
    assert (healed.failures, [len(rows(f)) for f in healed.folders.values()]) == ([], [3] * 5)


def test_runs_are_not_tried_one_by_one_once_the_server_is_down(server):
    for run in "abc":
        server.add(run)
    server.refuse = lambda operation, run: 503 if server.requests["Run", "a"] else None
    assert "stopped answering" in causes(fetch(PROJECT))["c"]
    assert not server.requests["Run", "b"]


@pytest.mark.parametrize(
    ("address", "key", "unlisted", "cause"),
    [
        (Address("lab", "typo"), KEY, 0, "Could not find project typo"),
        (Address("lab", "dcell", "typo"), KEY, 0, "no run with this id"),
        (PROJECT, "f" * 40, 0, "credentials"),
        (PROJECT, "", 0, "wandb login"),
        (PROJECT, KEY, 1, "only 1 of its 2 runs"),
    ],
)
def test_an_address_that_cannot_be_fetched(server, monkeypatch, address, key, unlisted, cause):
    server.add("a")
    server.unlisted = unlisted
    monkeypatch.setenv("WANDB_API_KEY", key)
    fetched = fetch(address)
    assert fetched.folders == {}
    assert cause in causes(fetched)[None]


def test_no_key_reaches_the_cache_and_no_name_leaves_it(server, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    (tmp_path / "netrc").write_text(f"machine {server.url[7:]} login user password {KEY}")
    others = ["e" * 40, "wandb_v1_" + "x" * 77]
    text = f"{KEY}\nWANDB_API_KEY={others[0]}\n{others[1]}\n"
    printed = dict.fromkeys(["output.log", "diff.patch"], text.encode())
    printed["wandb-metadata.json"] = json.dumps({"args": text.split()}).encode()
    config = {"key": KEY, "WANDB_API_KEY": others[0]}
    server.add("a", config, files=printed, lines=[KEY], state="failed", commit="d" * 40)
    server.add("../../up")
    server.add("b", files={"../../dcell-captures/x.parquet": b"PAR1"})
    server.add("c d*", files={"dcell-captures/...parquet": b"PAR1"})
    fetched = fetch(PROJECT)
    assert (set(fetched.folders), set(causes(fetched))) == ({"a", "c d*"}, {"../../up", "b"})
    assert records(fetched.folders["a"], "run")[0].git.commit == "d" * 40
    cached = b"".join(p.read_bytes() for p in (tmp_path / "cache").rglob("*") if p.is_file())
    assert not any(secret.encode() in cached for secret in [KEY, SIGNATURE, *others])
    shutil.rmtree(tmp_path / "cache/lab/dcell")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["netrc"]
