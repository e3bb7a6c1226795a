"""Search paths for logs, consoles and checkpoints."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from dcell_audit.core.errors import InputError, reading
from dcell_audit.files.capture_paths import is_capture
from dcell_audit.files.tables.unpacking import refuse_lfs_pointer
from dcell_audit.runs import unread
from dcell_audit.runs.console import read_console
from dcell_audit.runs.formats import table_log, tensorboard, wandb_folder, wandb_log
from dcell_audit.runs.job_consoles import is_console
from dcell_audit.runs.model import RunFile, unreadable
from dcell_audit.runs.vocabulary import Vocabulary
from dcell_audit.runs.walking import walk

_log = logging.getLogger(__name__)


class LogFormat(Protocol):
    def claims(self, path: Path) -> bool:
        """Whether the file's name is one of this format's."""

    def scan(self, path: Path, vocabulary: Vocabulary) -> list[RunFile]:
        """The runs that the file speaks of; none if it is no log after all."""

    def run_id(self, path: Path) -> str:
        """The run to blame if the file cannot be scanned."""


FORMATS: tuple[LogFormat, ...] = (wandb_log, wandb_folder, tensorboard, table_log)


@dataclass
class Found:
    files: list[RunFile] = field(default_factory=list)
    checkpoints: list[Path] = field(default_factory=list)
    consoles: list[Path] = field(default_factory=list)
    companions: list[Path] = field(default_factory=list)  # of no use without their run's log
    passed_over: list[Path] = field(default_factory=list)  # files named by the caller


def discover(paths: list[Path], vocabulary: Vocabulary) -> Found:
    found, named = Found(), set(paths)
    for path in walk(paths):
        if isinstance(path, InputError):
            found.files.append(unreadable(path.path.name, path))
        elif is_checkpoint(path):
            found.checkpoints.append(path)
        elif is_capture(path):
            found.companions.append(path)
        elif files := _scan(path, vocabulary):
            _log.info("Found %s: %s.", path, ", ".join(str(f.id or f.name) for f in files[:5]))
            found.files += files
        elif path.is_file() and (is_console(path) or (path in named and _holds_warning(path))):
            _log.info("Found the console %s.", path)
            found.consoles.append(path)
            found.companions += [path] * unread.is_companion(path)
        elif unread.is_companion(path):
            found.companions.append(path)
        else:
            _log.debug("Passed over %s: it is no run's record.", path)
            found.passed_over += [path] * (path in named)
    return found


def is_checkpoint(path: Path) -> bool:
    return path.suffix == ".ckpt"


def _holds_warning(path: Path) -> bool:
    """A file that the caller names may be a console under any name."""
    with suppress(OSError, ValueError):
        return read_console(path).broadcast is not None
    return False


def _scan(path: Path, vocabulary: Vocabulary) -> list[RunFile]:
    log_format = next((candidate for candidate in FORMATS if candidate.claims(path)), None)
    try:
        with reading(path):
            if not os.path.exists(path):
                unread.refuse_dangling_link(path, is_log=bool(log_format) or is_console(path))
            elif not path.is_file():  # a pipe would block
                return []
            elif log_format:
                refuse_lfs_pointer(path)
                return log_format.scan(path, vocabulary) or unread.refusals(path)
            else:
                return unread.refusals(path)
    except InputError as error:
        _log.info("Could not read %s: %s.", error.path, error.cause, exc_info=error.__cause__)
        file = unreadable(log_format.run_id(path) if log_format else path.name, error)
        return [replace(file, folder=path.parent) if log_format is wandb_log else file]
    return []
