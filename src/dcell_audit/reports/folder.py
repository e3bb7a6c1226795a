"""The report folder: written whole or not at all, and never over another's file."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from dcell_audit.core import interrupts
from dcell_audit.core.errors import UsageError
from dcell_audit.core.results import Results
from dcell_audit.files.atomic import replacing
from dcell_audit.reports import render

# Each file's name, and what marks it as ours: in its first bytes, or for some in its last.
_MARKS = {
    "report.json": (b'"generator": "dcell-audit"', 0, 200),
    "report.md": (b"<!-- dcell-audit report -->", -30, 30),
    "report.html": (b'<meta name="generator" content="dcell-audit', 0, 400),
    "comparisons.parquet": (b"dcell-audit comparisons", -8192, 8192),
}


def check_destination(folder: Path) -> None:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise UsageError(f"cannot write the report: {folder} is not a folder")
    for name in _MARKS:
        if os.path.lexists(folder / name) and not _is_ours(folder / name):
            raise UsageError(
                f"{folder / name} is not a dcell-audit report: move it or use another folder"
            )


def write_report(audit: Results, folder: Path) -> None:
    from dcell_audit.reports import parquet

    check_destination(folder)
    contents = {
        "report.json": render(audit, "json").encode(),
        "report.md": render(audit, "markdown").encode(),
        "report.html": render(audit, "html").encode(),
        "comparisons.parquet": parquet.render(audit),
    }
    created = [parent for parent in (folder, *folder.parents) if not os.path.exists(parent)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # No file takes its place before all are written, and Ctrl-C waits until all have.
        with interrupts.held(), ExitStack() as files:
            for name, content in contents.items():
                files.enter_context(replacing(folder / name)).write_bytes(content)
    except OSError as error:
        with suppress(OSError):
            for made in created:
                made.rmdir()
        raise UsageError(f"cannot write the report in {folder}: {error.strerror}") from None


def _is_ours(path: Path) -> bool:
    mark, offset, length = _MARKS[path.name]
    if path.is_symlink() or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size + offset, 0) if offset < 0 else 0)
        return mark in file.read(length)
    return False
