import json
import os
import pty
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dcell_audit import audit
from dcell_audit.engine import audit_job

from helpers import logs
from helpers.fixtures import COMMAND, FIXTURES, VAL, command, rules


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([FIXTURES / "dcell"], 1, "1 affected"),
        ([FIXTURES / "dcell/lightning_logs"], 3, "2 inconclusive"),
        ([FIXTURES / "dcell/lightning_logs", "--trust-config"], 0, "2 inconclusive"),
        ([FIXTURES / "dcell/lightning_logs", "--data", VAL], 0, "2 unaffected"),
        ([""], 2, "an empty path"),
        ([".", "--report", ""], 2, "is empty"),
        ([".", "--since", ""], 2, "YYYY-MM-DD"),
        (["--", ".", "--version"], 2, "--version does not exist"),
        ([".", "--since", "May"], 2, "YYYY-MM-DD"),
        ([".", "--accept", "a:b:c"], 2, "RUN:RULE:REASON"),
        (["."], 3, "Nothing was audited"),
        (["missing"], 2, "missing does not exist"),
        ([".", "--data", "."], 2, "not a torchcell dataset"),
        ([".", "--jobs", "0"], 2, "at least 1"),
        ([".", "--device", "abacus"], 2, "cannot use device"),
        ([".", "--checkpoints", "."], 2, "needs --data"),
        ([".", "--format", "xml"], 2, "xml"),
    ],
)
def test_exit_statuses(arguments, status, words):
    done = command(*arguments)
    assert done.returncode == status
    assert words in (done.stderr if status == 2 else done.stdout)


def test_json_on_stdout_stays_clean_under_github_actions(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    done = command(FIXTURES / "dcell", "--format", "json")
    assert json.loads(done.stdout)["schema_version"] == 1
    assert done.stderr.startswith("::error title=")
    assert "1 affected" in Path("summary.md").read_text()


def test_an_audit_of_logs_imports_neither_torch_nor_pandas():
    script = "import sys, dcell_audit; dcell_audit.audit(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, FIXTURES / "dcell"], text=True)
    assert not {"torch", "pandas"} & set(modules.split())


def test_a_terminal_gets_colour_and_a_progress_bar():
    reader, writer = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    environment["TERM"] = "xterm"
    process = subprocess.Popen(
        [*COMMAND, FIXTURES / "dcell"], stdout=writer, stderr=writer, env=environment
    )
    os.close(writer)
    shown = b""
    while b"runs:" not in shown:
        shown += os.read(reader, 4096)
    assert process.wait() == 1
    os.close(reader)
    assert b"Auditing" in shown
    assert b"\x1b[1;31m" in shown


def test_a_closed_pipe_keeps_the_verdict_and_the_report():
    reader, writer = os.pipe()
    os.close(reader)
    done = command(FIXTURES / "dcell", "--report", "out", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr, len(os.listdir("out"))) == (1, "", 4)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_stdout_is_no_pass():
    with open("/dev/full", "w") as full:
        done = command(FIXTURES / "dcell/lightning_logs", stdout=full)
    assert (done.returncode, done.stderr) == (
        2,
        "dcell-audit: cannot write the output: No space left on device\n",
    )


def test_ctrl_c_ends_quietly_without_a_report():
    os.mkfifo("policy.toml")
    arguments = [*COMMAND, FIXTURES, "--policy", "policy.toml", "--report", "out"]

    def heed_ctrl_c():  # a shell's background job inherits an order to ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c)
    with open("policy.toml", "w"):  # returns once the command has opened it
        process.send_signal(signal.SIGINT)
    # Closing comes first: a signal that arrives just before the read does not interrupt it.
    errors = process.communicate()[1]
    assert (process.returncode, errors.strip(), os.path.exists("out")) == (130, "", False)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_huge_inputs_are_refused_under_a_memory_cap(archive):
    for name, size in [("run-huge.wandb", 2**34), ("history_huge2.csv", 2**31)]:
        (archive / name).write_text("step,train/loss\n")
        os.truncate(archive / name, size)
    (archive / "endless").mkdir()
    (archive / "endless/events.out.tfevents.1").write_bytes(logs.tfrecord(bytes(2**28 + 1))[:99])
    with zipfile.ZipFile(
        archive / "lightning_logs/sum/version_0/checkpoints/last.ckpt", "w"
    ) as file:
        file.writestr("last/data.pkl", b"\x80\x02Nr\xff\xff\xff\x7f.")  # asks for a 32 GB memo

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))

    done = command(archive, "--data", VAL, "--format", "json", preexec_fn=cap)
    messages = {
        run["id"]: run["findings"][-1]["message"] for run in json.loads(done.stdout)["runs"]
    }
    assert all("is past the limit" in messages[run] for run in ("huge", "huge2", "endless"))
    assert "MemoryError" in messages["sum/version_0"]


def test_a_fault_of_ours_in_one_run_stops_no_other(tmp_path, monkeypatch):
    for run in "ab":
        logs.write_wandb(tmp_path, run, logs.config(), logs.history())
    load = audit_job.load_job
    monkeypatch.setattr(
        audit_job, "load_job", lambda job, names: load(job, names) if job.id == "b" else 1 / 0
    )
    assert list(map(rules, audit(tmp_path).runs)) == [["unreadable-file"], ["declared-objective"]]
