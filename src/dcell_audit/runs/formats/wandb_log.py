"""W&B run folders, offline or synced, read from their `.wandb` file."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.rules import Problem
from dcell_audit.files.framing import BrokenLog
from dcell_audit.runs.config import Config
from dcell_audit.runs.console import Console, Scanner
from dcell_audit.runs.fetched import as_the_server_kept_it
from dcell_audit.runs.formats.wandb_folder import with_side_files
from dcell_audit.runs.formats.wandb_history import HistoryColumns, item_name
from dcell_audit.runs.formats.wandb_records import records, update_config
from dcell_audit.runs.metrics import is_training
from dcell_audit.runs.model import Content, Part, RunFile
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.rules import broken_log
from dcell_audit.runs.trainer import Trainer
from dcell_audit.runs.vocabulary import Vocabulary

_PIECES_AT_ONCE = 1000  # of console text; searching each alone would be slow


def claims(path: Path) -> bool:
    return path.suffix == ".wandb"


def run_id(path: Path) -> str:
    return path.stem.removeprefix("run-")


def scan(path: Path, vocabulary: Vocabulary) -> list[RunFile]:
    """Read as far as the first loss, which tells the rank that logs from the others."""
    run, slurm_job = None, None
    entries: dict[str, Any] = {}
    logs_loss: bool | None = False
    try:
        for record in records(path):
            if run is None and record.HasField("run"):
                run = record.run
                update_config(entries, run.config, vocabulary.may_hold_setting)
            elif record.HasField("config"):
                update_config(entries, record.config, vocabulary.may_hold_setting)
            elif record.HasField("environment"):
                slurm = {pair.key: pair.value for pair in record.environment.slurm}
                slurm_job = slurm.get("job_id", slurm_job)
            names = map(item_name, record.history.item)
            logs_loss = logs_loss or any("loss" in name.lower() for name in names)
            if logs_loss and run:
                break
    except BrokenLog as broken:
        if run is None:
            raise ValueError(broken.cause(path)) from None
        logs_loss = logs_loss or None
    if run is None:
        raise ValueError("holds no run: the job ended before W&B wrote anything")
    config = Config.of(entries, path, whole=True)
    trainer, own_id = Trainer.of(config), run.run_id or run_id(path)
    file = RunFile(
        "wandb",
        path,
        partial(load, path, vocabulary),
        id=own_id,
        name=run.name or None,
        group=run.group or None,
        slurm_job=slurm_job,
        ranks=trainer.ranks,
        loss_settings=vocabulary.loss_settings(config),
        checkpoint=trainer.checkpoint,
        # A run that was rewound names itself.
        forked_from=run.branch_point.run if run.branch_point.run not in ("", own_id) else None,
        logs_loss=logs_loss,
        started=run.start_time.seconds or None,
        folder=path.parent,
    )
    return [file]


def load(path: Path, vocabulary: Vocabulary) -> Content:
    log, problems = _Log(vocabulary), list[Problem]()
    try:
        for record in records(path):
            log.add(record)
    except BrokenLog as broken:
        problems.append(broken_log(path, broken))
    rows = Rows.of(log.columns.series(), vocabulary)
    own = [s.step for name, s in rows.columns.items() if is_training(name) and "loss" in name]
    training = max(own, key=len, default=np.empty(0, int))
    consoles = log.consoles(path, training[0] if len(training) else log.columns.rows)
    snapshots = {
        r: Config.of(e, path, whole=True, project=log.project) for r, e in log.configs.items()
    }
    by_row = _by_first_row(snapshots, training, vocabulary)
    updates, configs = list(by_row), list(by_row.values())
    parts = [
        Part(
            history if first else replace(history, started=log.started or history.started),
            (configs[bisect_right(updates, first) - 1],),
            consoles=consoles,
            commit=log.commit,
        )
        for first, history in rows.histories(updates)
    ]
    content = Content(
        tuple(parts),
        frozenset(log.columns.names),
        rows.seconds(log.started) or log.runtime,
        problems=tuple(problems),
        crashed=log.crashed,
        checkpoints=frozenset(filter(None, (Trainer.of(c).checkpoint for c in snapshots.values()))),
    )
    return as_the_server_kept_it(path.parent, with_side_files(path.parent, content))


def _by_first_row(
    snapshots: dict[int, Config], training: Array, vocabulary: Vocabulary
) -> dict[int, Config]:
    """Each config under the first row of the part that it begins.

    An update that leaves the loss alone takes hold at the next training step, so that the rest of
    the epoch's rows stay with their epoch.
    """
    configs: dict[int, Config] = {}
    settings = None
    for row, config in snapshots.items():
        before, settings = settings, vocabulary.loss_settings(config)
        following = int(training.searchsorted(row))
        if settings != before or not len(training):
            configs[row] = config
        elif following < len(training):
            configs[int(training[following]) if following else max(configs)] = config
    return dict(sorted(configs.items()))


class _Log:
    """What the records have said so far."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.columns = HistoryColumns(vocabulary)
        self._wanted = vocabulary.may_hold_setting
        self.configs: dict[int, dict[str, Any]] = {0: {}}  # by the first row under each
        self.project: str | None = None
        self.started: float | None = None
        self.commit: str | None = None
        self.runtime: float | None = None
        self.crashed = False
        self._streams: dict[int, list[bytes]] = defaultdict(list)  # stderr and stdout
        self._scanners: dict[int, Scanner] = defaultdict(Scanner)
        self._rows_before_output = 0

    def add(self, record: Any) -> None:
        if record.HasField("history"):
            self.columns.add(record.history)
        elif record.HasField("output_raw"):
            self._print(record.output_raw)
        elif record.HasField("output"):
            self._print(record.output)
        elif record.HasField("config"):
            self._configure(record.config)
        elif record.HasField("run"):
            # Renaming or tagging a run repeats this record, which updates no config.
            self._configure(record.run.config, only_if_changed=True)
            self.project = record.run.project or self.project
            self.started = self.started or record.run.start_time.seconds or None
            self.commit = self.commit or record.run.git.commit or None
        elif record.HasField("environment"):
            self.commit = self.commit or record.environment.git.commit or None
        elif record.HasField("exit"):
            self.crashed, self.runtime = bool(record.exit.code), record.exit.runtime or None

    def consoles(self, path: Path, first_training_row: int) -> tuple[Console, ...]:
        consoles = []
        for stream, pieces in self._streams.items():
            self._scanners[stream].feed(b"".join(pieces))
            consoles.append(
                replace(self._scanners[stream].console(path, from_start=True), inline=True)
            )
        if self._rows_before_output > first_training_row:
            consoles = [replace(console, covers_training=True) for console in consoles]
        return tuple(consoles)

    def _print(self, output: Any) -> None:
        self._rows_before_output = self.columns.rows
        pieces = self._streams[output.stream]
        pieces.append(output.text)
        if len(pieces) == _PIECES_AT_ONCE:
            self._scanners[output.stream].feed(b"".join(pieces))
            pieces.clear()

    def _configure(self, change: Any, *, only_if_changed: bool = False) -> None:
        before = next(reversed(self.configs.values()))
        after = dict(before)
        if update_config(after, change, self._wanted) and not (only_if_changed and after == before):
            self.configs[self.columns.rows] = after
