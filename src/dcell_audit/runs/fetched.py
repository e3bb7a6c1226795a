"""Run folders that were fetched from a W&B server, which keeps less than a run's own folders."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from dcell_audit.core.errors import reading
from dcell_audit.runs.console import Console
from dcell_audit.runs.model import Content, Job, Part, RunFile

RECEIPT = "fetched.json"


@dataclass(frozen=True)
class Receipt:
    """Lies beside a fetched run's log, and tells the reader what the server has not kept."""

    resumed: bool  # then the config, the commit and the diff are those of only one part
    console_is_whole: bool
    forked_from: str | None
    file_stamps: dict[str, str]  # by path in the folder; each changes when its file must be renewed


def as_the_server_kept_it(folder: Path, content: Content) -> Content:
    """The server has one config and commit for all parts of a run, and one console."""
    if not (path := folder / RECEIPT).is_file():
        return content
    with reading(path):
        receipt = msgspec.json.decode(path.read_bytes(), type=Receipt)
    *earlier, last = (_with_doubtful_consoles(part, receipt) for part in content.parts)
    # If no pause shows where it was resumed, the last part may hold steps of an earlier one.
    last = _without_provenance(last) if receipt.resumed and not earlier else last
    return replace(content, parts=(*map(_without_provenance, earlier), last))


def _without_provenance(part: Part) -> Part:
    return replace(part, owns_config=False, commit=None)


def _with_doubtful_consoles(part: Part, receipt: Receipt) -> Part:
    def doubtful(console: Console) -> Console:
        return replace(
            console,
            shared=console.shared or receipt.resumed,
            covers_start=console.covers_start and receipt.console_is_whole,
        )

    # The file is empty for a run whose console was not recorded.
    recorded = [console for console in part.consoles if console.path.stat().st_size]
    return replace(part, consoles=tuple(map(doubtful, recorded)))


def with_own_logs_first(job: Job) -> Job:
    """Beside the run's own log, a fetched one is an export, and no further part of the run."""
    if all(_is_fetched(file) for file in job.files if file.kind == "wandb"):
        return job
    files = (replace(file, kind="history") if _is_fetched(file) else file for file in job.files)
    return replace(job, files=tuple(files))


def _is_fetched(file: RunFile) -> bool:
    return file.kind == "wandb" and file.path.with_name(RECEIPT).is_file()
