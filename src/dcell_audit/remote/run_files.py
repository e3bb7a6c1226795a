"""The files of a run that an audit reads: its console, its commit's details and its captures."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from dcell_audit.files import limits
from dcell_audit.files.capture_paths import CAPTURE_FOLDER
from dcell_audit.remote.cache import file_name
from dcell_audit.remote.run_facts import ServerRun
from dcell_audit.remote.secrets import Secrets

ServerFile = Any  # wandb.apis.public.File

CONSOLE, METADATA = "files/output.log", "files/wandb-metadata.json"

_PAGE = 200  # more than a run without media has
_CONSOLE_PART = re.compile(r"output[^/]*\.log|logs/[^/]+\.log")  # the latter with console_multipart
_PLAIN = re.compile(r"diff(_\w+)?\.patch|wandb-metadata\.json|batches(-[\w-]+)?\.parquet", re.ASCII)
_CAPTURE = re.compile(rf"(?:.*/)?{CAPTURE_FOLDER}/([^/]+\.parquet)")
_PATTERNS = ["%.log", "diff%.patch", "wandb-metadata.json", "%.parquet"]  # as for SQL's LIKE


def wanted_files(run: ServerRun) -> dict[str, list[ServerFile]]:
    """The server's files that make up each file of the run's folder, by its path there."""
    wanted: dict[str, list[ServerFile]] = {}
    for file in sorted({file.name: file for file in _listed(run)}.values(), key=_in_order):
        if _CONSOLE_PART.fullmatch(file.name):
            wanted.setdefault(CONSOLE, []).append(file)
        elif not file.size:  # announced, but never uploaded
            continue
        elif _PLAIN.fullmatch(file.name):
            wanted[f"files/{file.name}"] = [file]
        elif capture := _CAPTURE.fullmatch(file.name):
            place = f"files/{CAPTURE_FOLDER}/{file_name(capture[1])}"
            if place in wanted:  # the same name in another folder
                place = f"files/{CAPTURE_FOLDER}/{file_name(file.name)}"
            wanted[place] = [file]
    return wanted


def _listed(run: ServerRun) -> Iterator[ServerFile]:
    everything = run.files(per_page=_PAGE)
    if (expected := len(everything)) > _PAGE:  # thousands of images would take long to list
        for pattern in _PATTERNS:
            yield from run.files(pattern=pattern, per_page=_PAGE)
    elif expected and not list(everything):  # the client takes a failed listing for an empty one
        raise ValueError(f"the server listed none of its {expected:,} files")
    else:
        yield from everything


def _in_order(file: ServerFile) -> str:
    return str(file.name)  # the parts of a console are named after their times


def download(file: ServerFile, target: BinaryIO, secrets: Secrets) -> None:
    is_console = _CONSOLE_PART.fullmatch(file.name)
    limit = limits.LOG_BYTES if is_console else limits.TABLE_BYTES
    limits.check(file.size, limit, f"bytes of {file.name}")
    with tempfile.TemporaryDirectory() as scratch:
        with file.download(scratch) as opened:  # refuses a name that leads out of the folder
            path = Path(opened.name)
        if (size := path.stat().st_size) < file.size:
            raise ValueError(f"only {size:,} of the {file.size:,} bytes of {file.name} came")
        if path.suffix == ".parquet":
            with path.open("rb") as source:
                shutil.copyfileobj(source, target)
        else:
            secrets.copy_text(path, target)


def write_log_lines(run: ServerRun, target: BinaryIO, secrets: Secrets) -> bool:
    """The console as the run's page shows it. Returns whether no line is missing."""
    is_whole, count = True, 0
    for count, line in enumerate(run.console_logs(), 1):
        is_whole &= line.number == count - 1
        target.write(secrets.hide(line.content.removesuffix("\n").encode()) + b"\n")
        limits.check(target.tell(), limits.LOG_BYTES, "bytes of console")
    return is_whole and count > 0
