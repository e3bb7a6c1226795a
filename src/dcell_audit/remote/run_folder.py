"""Bring one run's folder in the cache up to date."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from dcell_audit.remote import cache
from dcell_audit.remote.address import is_name
from dcell_audit.remote.history import read_history
from dcell_audit.remote.run_facts import Facts, ServerRun, created, run_stamp, stamp
from dcell_audit.remote.run_files import (
    CONSOLE,
    METADATA,
    ServerFile,
    download,
    wanted_files,
    write_log_lines,
)
from dcell_audit.remote.run_log import write_log
from dcell_audit.remote.secrets import Secrets
from dcell_audit.runs.fetched import RECEIPT, Receipt

_NOTHING = Receipt(False, False, None, {})


def folder_name(run: ServerRun) -> str:
    if not is_name(run.id):  # the client itself makes file names of it
        raise ValueError("its id holds characters that W&B does not allow")
    return f"run-{created(run):%Y%m%d_%H%M%S}-{cache.file_name(run.id)}"


def update_folder(folder: Path, run: ServerRun, secrets: Secrets) -> tuple[Receipt, list[str]]:
    """Returns also what the server left out. The folder changes only once all has been fetched."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
        update = _Update(folder, Path(staging), run, secrets)
        update.fetch()
        update.commit()
    return update.receipt, update.gaps


class _Update:
    def __init__(self, folder: Path, staging: Path, run: ServerRun, secrets: Secrets) -> None:
        self._folder, self._staging, self._run, self._secrets = folder, staging, run, secrets
        self._old = cache.load(folder / RECEIPT, Receipt) or _NOTHING
        self._staged: dict[str, Path] = {}
        self._run_stamp = run_stamp(run)
        self.receipt = replace(self._old, file_stamps={})
        self.gaps: list[str] = []

    def fetch(self) -> None:
        files = wanted_files(self._run)
        console = files.pop(CONSOLE, [])
        for name, parts in files.items():
            if path := self._stage(name, _version(parts)):
                with path.open("wb") as target:
                    download(parts[0], target, self._secrets)
        self._fetch_log()
        self._fetch_console(console)

    def _fetch_log(self) -> None:
        name, metadata = f"run-{cache.file_name(self._run.id)}.wandb", self._current(METADATA)
        version = stamp(self._run_stamp, self.receipt.file_stamps.get(METADATA))
        if not (path := self._stage(name, version)):
            return
        facts = Facts.of(self._run, metadata)
        history = read_history(self._run)
        write_log(path, self._run, facts, history.rows, self._secrets)
        self.receipt = replace(self.receipt, resumed=facts.resumed, forked_from=facts.forked_from)
        if history.gap:
            self._note_gap(name, history.gap)

    def _fetch_console(self, parts: list[ServerFile]) -> None:
        # W&B uploads the console as a file when a job ends, and a resumed job replaces that file.
        has_all = parts and all(part.size for part in parts)  # one may never have been uploaded
        needs_lines = not has_all or self._run.state != "finished" or self.receipt.resumed
        version = stamp(_version(parts), needs_lines and self._run_stamp)
        if not (path := self._stage(CONSOLE, version)):
            return
        with path.open("wb") as target:
            is_whole = not needs_lines or self._log_lines(target)
            for part in (part for part in parts if part.size):
                download(part, target, self._secrets)
        self.receipt = replace(self.receipt, console_is_whole=is_whole)

    def _current(self, name: str) -> Path | None:
        is_kept = name in self.receipt.file_stamps
        return self._staged.get(name, self._folder / name) if is_kept else None

    def commit(self) -> None:
        if self.receipt == self._old and not self._staged:
            return
        # Until the new receipt is written, the folder counts as not fetched.
        (self._folder / RECEIPT).unlink(missing_ok=True)
        for name, path in self._staged.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self._folder / name)
        current = {self._folder / name for name in self.receipt.file_stamps}
        for path in [path for path in self._folder.rglob("*") if path.is_file()]:
            if path not in current:
                path.unlink()
        cache.save(self._folder / RECEIPT, self.receipt)

    def _stage(self, name: str, version: str) -> Path | None:
        """Where to write the file, unless the folder has this version of it."""
        self.receipt.file_stamps[name] = version
        if self._old.file_stamps.get(name) == version and (self._folder / name).is_file():
            return None
        return self._staged.setdefault(name, self._staging / str(len(self._staged)))

    def _log_lines(self, target: BinaryIO) -> bool:
        from wandb.errors import CommError

        try:
            return write_log_lines(self._run, target, self._secrets)
        except CommError as error:  # the history and the files may still show a fault
            self._note_gap(CONSOLE, f"its console is missing ({self._secrets.cause(error)})")
            return False

    def _note_gap(self, name: str, gap: str) -> None:
        self.gaps.append(gap)
        self.receipt.file_stamps[name] = "incomplete"  # so the next audit tries again


def _version(parts: list[ServerFile]) -> str:
    return stamp([(part.name, part.size, part.md5, part.updated_at) for part in parts])
