"""Annotations and the step summary under GitHub Actions."""

import os
import sys
from pathlib import Path

from dcell_audit.core.results import Results
from dcell_audit.files.limits import MIB
from dcell_audit.reports import markdown, wording
from dcell_audit.reports.safe_text import printable, shortened

_PER_LEVEL = 10  # GitHub shows no more from one step
_SUMMARY_BYTES = MIB  # it drops a larger summary whole
_MESSAGE_CHARACTERS = 1000


def publish(audit: Results) -> None:
    # On stderr, which the runner reads too, so that stdout stays a clean document.
    print(*annotations(audit), sep="\n", file=sys.stderr)
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(name).open("ab") as summary:
                room = _SUMMARY_BYTES - summary.tell() - 1
                text = markdown.render(audit, room).encode()
                summary.write(b"\n" + text if len(text) <= room else b"")
        except OSError as error:  # the verdict matters more than its summary
            print(f"dcell-audit: cannot write the step summary: {error.strerror}", file=sys.stderr)


def annotations(audit: Results) -> list[str]:
    levels: dict[str, list[tuple[str, str]]] = {"error": [], "warning": [], "notice": []}
    if audit.nothing_audited:
        levels["error"].append(("dcell-audit", wording.headline(audit)))
    levels["error"] += [(found.rule, found.message) for found in audit.findings]
    for run in audit.runs:
        for found in run.findings:
            if found.gate != "pass":
                level = "error" if found.accepted is None else "notice"
                message = f"{found.message} {wording.advice(found)}"
                levels[level].append((f"{run.id}: {found.rule}", message))
    levels["warning"] += [("dcell-audit", note) for note in audit.notes]
    lines = []
    for level, entries in levels.items():
        if len(entries) > _PER_LEVEL:
            more = f"{len(entries) - _PER_LEVEL + 1:,} more are in the step summary and the report."
            entries[_PER_LEVEL - 1 :] = [("dcell-audit", more)]
        for title, message in entries:
            title = _escaped(title, 200).replace(":", "%3A").replace(",", "%2C")
            lines.append(f"::{level} title={title}::{_escaped(message, _MESSAGE_CHARACTERS)}")
    return lines


def _escaped(text: str, most: int) -> str:
    return shortened(printable(text), most).replace("%", "%25")
