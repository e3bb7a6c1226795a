"""The files that W&B keeps beside a run's log. If the log is lost, the config still speaks."""

import json
import re
from dataclasses import replace
from pathlib import Path

from dcell_audit.core.errors import reading
from dcell_audit.files import limits
from dcell_audit.runs.config import Config
from dcell_audit.runs.console import Console, read_console
from dcell_audit.runs.model import Content, Part, RunFile
from dcell_audit.runs.vocabulary import Vocabulary

RUN_FOLDER = re.compile(r"(?:offline-)?run-\d{8}_\d{6}-(.+)")


def claims(path: Path) -> bool:
    if path.parts[-2:] != ("files", "config.yaml"):
        return False
    return bool(RUN_FOLDER.fullmatch(path.parents[1].name)) and not any(
        path.parents[1].glob("*.wandb")
    )


def run_id(path: Path) -> str:
    return RUN_FOLDER.sub(r"\1", path.parents[1].name)


def scan(path: Path, _vocabulary: Vocabulary) -> list[RunFile]:
    from dcell_audit.files.yaml_config import read_yaml

    folder = path.parents[1]
    # W&B wraps each top-level entry in "value".
    entries = {key.replace(".value", "", 1): value for key, value in read_yaml(path).items()}
    content = Content((Part(configs=(Config.of(entries, path, whole=True),)),))
    return [
        RunFile(
            "row",
            path,
            with_side_files(folder, content),
            id=run_id(path),
            logs_loss=None,
            folder=folder,
        )
    ]


def with_side_files(folder: Path, content: Content) -> Content:
    """Add the console, the commit and the diffs that lie in the run's `files` folder."""
    files = folder / "files"
    if not files.is_dir():
        return content
    texts = [
        path
        for path in (files / "output.log", *sorted(files.glob("logs/output*.log")))
        if path.is_file()
    ]
    consoles = tuple(_console(path, is_first=path == texts[0]) for path in texts)
    metadata, diffs = files / "wandb-metadata.json", tuple(sorted(files.glob("diff*.patch")))
    commit = _commit(metadata) if metadata.is_file() else None
    parts = tuple(
        replace(
            part,
            consoles=part.consoles
            + tuple(replace(console, shared=len(content.parts) > 1) for console in consoles),
            # A resumed run writes its metadata anew.
            commit=part.commit or (commit if part is content.parts[-1] else None),
            diffs=diffs,
        )
        for part in content.parts
    )
    read = (*texts, *diffs, *([metadata] if commit else []))
    return replace(content, parts=parts, files=content.files + read)


def _console(path: Path, *, is_first: bool) -> Console:
    with reading(path):
        console = read_console(path, from_start=is_first)
    return console if is_first else replace(console, covers_start=False)


def _commit(metadata: Path) -> str | None:
    with reading(metadata):
        limits.check(metadata.stat().st_size, limits.CONFIG_BYTES, "bytes")
        commit = (json.loads(metadata.read_bytes()).get("git") or {}).get("commit")
    return str(commit) if commit else None
