"""Search paths for logs and checkpoints."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dcell_audit.core.errors import InputError, reading
from dcell_audit.files.capture_paths import CAPTURE_FOLDER
from dcell_audit.runs import table_log, tensorboard, wandb_config, wandb_log
from dcell_audit.runs.model import Content, Part, Problem


class LogFormat(Protocol):
    def claims(self, path: Path) -> bool:
        """Whether the file's name is one of this format's."""

    def scan(self, path: Path) -> list[Part]:
        """The runs that the file speaks of; none if it is no log after all."""

    def fallback_id(self, path: Path) -> str:
        """The run to blame if the file cannot be scanned."""


FORMATS: tuple[LogFormat, ...] = (wandb_log, wandb_config, tensorboard, table_log)

_NO_RUNS_INSIDE = {CAPTURE_FOLDER, "__pycache__", "node_modules", "site-packages"}


@dataclass
class Found:
    parts: list[Part] = field(default_factory=list)
    checkpoints: list[Path] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)  # files named by the caller


def discover(paths: list[Path]) -> Found:
    found = Found()
    for path in walk(paths):
        if isinstance(path, InputError):
            found.parts.append(_unreadable(path.path.name, path))
        elif is_checkpoint(path):
            found.checkpoints.append(path)
        elif parts := _scan(path):
            found.parts += parts
        elif path in paths:
            found.passed_over.append(path)
    return found


def is_checkpoint(path: Path) -> bool:
    return path.suffix == ".ckpt"


def walk(roots: Iterable[Path]) -> Iterator[Path | InputError]:
    """Every file once, in a fixed order. Links are followed last, so real names win."""
    pending, links, seen = deque(roots), deque[Path](), set[str]()
    while pending or links:
        path = (pending or links).popleft()
        real = os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        if not os.path.isdir(path):
            yield path
            continue
        try:
            with reading(path), os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except InputError as error:
            yield error
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _NO_RUNS_INSIDE:
                continue
            if entry.is_symlink():
                links.append(path / entry.name)
            elif entry.is_dir():
                pending.append(path / entry.name)
            elif (file := os.path.join(real, entry.name)) not in seen:
                seen.add(file)
                yield path / entry.name


def _scan(path: Path) -> list[Part]:
    log_format = next((candidate for candidate in FORMATS if candidate.claims(path)), None)
    if log_format is None or (os.path.exists(path) and not path.is_file()):  # a pipe would block
        return []
    try:
        with reading(path):
            return log_format.scan(path)
    except InputError as error:
        if log_format is table_log and not os.path.exists(path):
            return []  # a dangling link, such as W&B leaves for a saved file
        return [_unreadable(log_format.fallback_id(path), error)]


def _unreadable(run_id: str, error: InputError) -> Part:
    content = Content(problems=(Problem.of("unreadable-file", error),))
    return Part("history", error.path, content, id=run_id, trained=None)
