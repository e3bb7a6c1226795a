import gzip
import io
import logging
import re
import textwrap
import tracemalloc
import warnings

import pytest
import torch
from rich.console import Console
from rich.logging import RichHandler

from dcell_audit import Acceptance, Policy, audit
from dcell_audit.runs.console import Scanner, read_console

from helpers import logs
from helpers.fixtures import only, outcome, rules
from helpers.logs import AFTER_FIX, BEFORE_FIX, console_record

START = "GPU available: True (cuda), used: True\n"
OTHER = "/env/lightning/pytorch/loops/fit_loop.py:310: The number of training batches is small.\n"
END = "`Trainer.fit` stopped: `max_epochs=4` reached.\n"
GROUP = f"node-7-1922684_{'a' * 64}"


def warning(given=(16,), target=(16, 1), loss=torch.nn.MSELoss):
    """As torch and Python really print it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        loss()(torch.zeros(given), torch.zeros(target))
    (one,) = caught
    return warnings.formatwarning(one.message, one.category, one.filename, one.lineno)


def scanned(*pieces):
    scanner = Scanner()
    for piece in pieces:
        scanner.feed(piece)
    return scanner.broadcast


DISGUISES = {
    "plain": lambda t: t,
    "progress bar": lambda t: f"\rEpoch 0:   0%|  | 0/12 [00:00<?, ?it/s]{t}",
    "rank": lambda t: textwrap.indent(t, "[rank1]:"),
    "windows": lambda t: t.replace("/", "\\").replace("\n", "\r\n"),
    "wrapped at words": lambda t: textwrap.indent(textwrap.fill(t, 50), "[rank3]: "),
    "wrapped anywhere": lambda t: "\n".join(t[at : at + 47] for at in range(0, len(t), 47)),
    "srun labels": lambda t: textwrap.indent(textwrap.fill(t, 60), " 2: "),
    "coloured": lambda t: re.sub(r"[][()]|16", "\x1b[1m\\g<0>\x1b[0m", t),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_warning_is_found_however_it_is_printed_and_split(disguise):
    text = DISGUISES[disguise](warning()).encode()
    for at in range(0, len(text), 7):
        found = scanned(text[:at], text[at:])
        assert (found.target, found.input) == ((16, 1), (16,))


@pytest.mark.parametrize(
    ("given", "target", "expands"),
    [
        ((16, 1), (16,), True),
        ((4, 3), (4, 1), True),
        ((8,), (), True),
        ((1,), (), False),
        ((1, 1), (1,), False),
        ((128,), (1, 128), False),
    ],
)
def test_only_shapes_that_expand_accuse(given, target, expands):
    assert bool(scanned(warning(given, target).encode())) == expands


def test_a_harmless_warning_hides_no_later_one_and_an_error_is_no_warning():
    assert (
        scanned((warning((1,), ()) * 50 + warning(loss=torch.nn.L1Loss)).encode()).loss == "l1_loss"
    )
    with pytest.raises(ValueError, match="Using a target size") as error:
        torch.nn.BCELoss()(torch.zeros(16), torch.zeros(16, 1))
    assert scanned(str(error.value).encode()) is None


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("place", [0, 25, 50])
def test_one_warning_among_many_harmless_ones(disguise, place):
    harmless = warning((1,), ())
    text = harmless * place + DISGUISES[disguise](warning()) + harmless * (50 - place)
    assert scanned(text.encode()).target == (16, 1)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_warning_as_richs_log_handler_prints_it(is_terminal):
    for width in range(70, 250, 3):
        console = Console(file=io.StringIO(), width=width, force_terminal=is_terminal)
        text = warning().replace(torch.__path__[0], "/env/torch")
        record = logging.LogRecord("py.warnings", 30, "/lib/warnings.py", 109, text, (), None)
        RichHandler(console=console).emit(record)
        assert scanned(console.file.getvalue().encode()).target == (16, 1), width


GARBLED = {
    "cut off": lambda t: t[: t.index("input size")] + "\n",
    "without its start": lambda t: t[t.index("input size") :],
    "progress bar within": lambda t: t.replace("that is", "that\rEpoch 0: 3%| 1/30 is"),
    "another within": lambda t: t.replace("that is", f"that{warning((1,), ())}is"),
    "not at all": lambda t: "",
}


@pytest.mark.parametrize("how", GARBLED)
@pytest.mark.parametrize(
    "filler", ["Epoch 1: 50%\n" * 20, warning((1,), ())], ids=["bars", "harmless"]
)
def test_a_garbled_warning_is_noticed_wherever_it_stands(how, filler, tmp_path):
    for place in (0, 1, 4, 20, 36, 39, 40):
        text = filler * place + GARBLED[how](warning()) + filler * (40 - place)
        for size in (97, 1000, 3001, len(text)):
            scanner = Scanner()
            for at in range(0, len(text), size):
                scanner.feed(text[at : at + size].encode())
            assert scanner.console(tmp_path).garbled == (how != "not at all"), (place, size)


def test_a_large_console_is_scanned_in_flat_memory_and_the_line_is_given(tmp_path):
    (path := tmp_path / "slurm-1.out").write_text("torch.Size([3]) step\n" * 2_000_000 + warning())
    tracemalloc.start()
    found = read_console(path).broadcast
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.line, peak < path.stat().st_size / 4) == (2_000_001, True)


def with_console(folder, before, after=END, run="a", settings=None, rows=None, **labels):
    rows = logs.history() if rows is None else rows
    records = [
        *map(console_record, filter(None, [before])),
        *rows,
        *map(console_record, filter(None, [after])),
    ]
    return logs.write_wandb(folder, run, settings or logs.config(), records, **labels)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (OTHER, END, "unaffected"),
        ("x.py:3: UserWarning: careful\n", "done\n", "unaffected"),
        (warning((1,), ()), END, "unaffected"),
        (OTHER + warning(), END, "affected"),
        (OTHER, END + GARBLED["cut off"](warning()), "consistent"),
        (START, END, "consistent"),
        ("x.py:3: FutureWarning: soon\n", END, "consistent"),
        ("train.py:12: loading data\n", END, "consistent"),
        (OTHER, "", "consistent"),
        ("data.py:1: UserWarning: before the filter\n" + START, END, "consistent"),
    ],
    ids=range(10),
)
def test_silence_clears_only_where_the_warning_would_show(tmp_path, before, after, expected):
    with_console(tmp_path, before, after)
    assert outcome(only(audit(tmp_path))) == expected


def test_the_console_outranks_the_date(tmp_path):
    rows = logs.history(started=BEFORE_FIX)
    with_console(tmp_path, OTHER, settings=logs.config(None), rows=rows, started=BEFORE_FIX)
    assert rules(only(audit(tmp_path))) == ["valid-objective", "evidence-overruled"]


def test_stdout_between_the_pieces_of_a_warning(tmp_path):
    text = warning().encode()
    pieces = [(text[at : at + 9], b"Epoch 0") for at in range(0, len(text), 9)]
    records = [console_record(t, stream) for pair in pieces for stream, t in enumerate(pair)]
    logs.write_wandb(tmp_path, "a", logs.config(), records + logs.history())
    assert only(audit(tmp_path)).status == "affected"


def test_a_warning_on_another_rank_counts(tmp_path):
    labels = {"settings": logs.config(devices=2), "group": "g", "name": "n"}
    with_console(tmp_path, OTHER, **labels)
    with_console(tmp_path, warning(), run="b", rows=[], **labels)
    run = only(audit(tmp_path))
    assert (run.status, run.ranks) == ("affected", ("b",))
    assert "run-b.wandb" in run.findings[0].message


def test_a_clean_console_clears_only_its_own_part(tmp_path):
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(20))
    with_console(tmp_path, OTHER, rows=logs.history(first=20), started=AFTER_FIX + 9)
    assert [part.status for part in only(audit(tmp_path)).parts] == ["inconclusive", "unaffected"]


@pytest.mark.parametrize("tie", ["folder", "job id", "group", "wandb's own line"])
@pytest.mark.parametrize(
    ("text", "status"), [(warning(), "affected"), (OTHER, "unaffected")], ids=["warned", "clean"]
)
def test_a_slurm_log_is_tied_to_its_run(tmp_path, tie, text, status):
    log = logs.write_wandb(
        tmp_path / "runs", "ab12cd34", logs.config(), logs.history(), group=GROUP
    )
    logs.write_wandb(tmp_path / "runs", "other", logs.config(), logs.history())
    name = "dcell_1922684.err" if tie == "job id" else "train.out"
    lead = {"group": GROUP, "wandb's own line": f"wandb: saved in {log.parent}"}.get(tie, "")
    ((log.parent if tie == "folder" else tmp_path) / name).write_text(f"{lead}\n{START}{text}{END}")
    assert {r.id: outcome(r) for r in audit(tmp_path).runs} == {
        "ab12cd34": status,
        "other": "consistent",
    }


@pytest.mark.parametrize(
    "text",
    [
        OTHER + END,
        START + OTHER + "check_val_every_n_epoch: 1\nLoaded epoch=3-step=12.ckpt\n",
        "x.py:1: UserWarning: on import\n" + START + END,
        START + OTHER + END.replace("=4", "=2"),
    ],
    ids=["its start is lost", "it never trained", "warnings went off", "a shorter attempt"],
)
def test_a_slurm_log_that_does_not_cover_training_clears_nothing(tmp_path, text):
    logs.write_wandb(tmp_path, "a", logs.config(), logs.history(), group=GROUP)
    (tmp_path / "slurm-1922684.out").write_text(text)
    assert outcome(only(audit(tmp_path))) == "consistent"


def test_a_log_of_several_runs_accuses_the_job_and_lets_none_pass_on_trust(tmp_path):
    for run in "ab":
        logs.write_wandb(tmp_path, run, logs.config(), logs.history(), group=GROUP)
    (tmp_path / "slurm-1922684.out").write_text(START + warning())
    gates = {run.id: run.gate for run in audit(tmp_path, policy=Policy(trust_config=True))}
    assert gates == {"slurm-1922684.out": "fail", "a": "undecided", "b": "undecided"}


def test_a_warning_that_the_runs_own_console_lacks_accuses_the_file_and_clears_no_run(tmp_path):
    with_console(tmp_path, START + OTHER, group=GROUP)
    (tmp_path / "slurm-1922684.out").write_text(START + OTHER + END + START + warning())
    statuses = {run.id: run.status for run in audit(tmp_path)}
    assert statuses == {"slurm-1922684.out": "affected", "a": "inconclusive"}


def test_warnings_of_one_fit_clear_no_other_in_the_same_log(tmp_path):
    rows = [*logs.history(), console_record(END + START), *logs.history()]
    with_console(tmp_path, START + OTHER, rows=rows)
    assert outcome(only(audit(tmp_path))) == "consistent"


def test_a_config_update_in_each_epoch_leaves_an_honest_run_passing(tmp_path):
    rows = []
    for row in logs.history():
        rows.append(row)
        if "val/loss" in row:
            score = {"trainer/global_step": row["trainer/global_step"]}
            rows += [logs.config_record({"best": 1}), score | {"train/gene_interaction/MSE": 1.0}]
    with_console(tmp_path, OTHER, rows=rows)
    run = only(audit(tmp_path))
    assert (run.status, len(run.parts)) == ("unaffected", 4)


@pytest.mark.parametrize("name", ["train.log.1", "train.txt", ".old/job.o123"])
def test_other_names_of_a_console(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(warning())
    assert audit(tmp_path).exit_status == 1


def test_a_lone_log_is_a_run_only_if_it_holds_the_warning(tmp_path):
    (tmp_path / "slurm-1.out").write_text(START + OTHER + END)
    (tmp_path / "slurm-2.out.gz").write_bytes(gzip.compress((START + warning()).encode()))
    run = only(audit(tmp_path))
    assert (run.id, run.loss, rules(run)) == ("slurm-2.out.gz", "other", ["broadcast-loss"])
    assert run.findings[0].message.startswith("Line 2 of slurm-2.out.gz")
    (tmp_path / "audit.log").write_text(run.findings[0].message)  # our own words are no warning
    assert len(audit(tmp_path)) == 1


def test_another_models_broadcast_can_be_accepted(tmp_path):
    rows = [{"loss": 1.0}]
    with_console(tmp_path, warning(), settings={"model": "patchtst"}, rows=rows)
    with_console(tmp_path, OTHER, run="b", settings={"model": "patchtst"}, rows=rows)
    assert {run.id: run.status for run in audit(tmp_path)} == {"a": "affected", "b": "skipped"}
    policy = Policy(accept=(Acceptance("a", "broadcast-loss", "All pairs, on purpose."),))
    assert audit(tmp_path, policy=policy).exit_status == 0


def test_a_warning_without_auxiliary_losses_is_about_another_loss(tmp_path):
    settings = logs.config(auxiliary=False)
    with_console(tmp_path, warning(), settings=settings, rows=logs.history(heads=0))
    run = only(audit(tmp_path))
    assert (rules(run)[0], run.regimes) == ("broadcast-loss", ("root-only",))
