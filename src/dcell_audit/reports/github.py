"""Annotations and the step summary under GitHub Actions."""

import os
import sys
from collections import defaultdict
from pathlib import Path

from dcell_audit.core.results import Finding, Results
from dcell_audit.files.limits import MIB
from dcell_audit.reports import markdown, wording
from dcell_audit.reports.safe_text import printable, shortened

_PER_LEVEL = 10  # GitHub shows no more from one step
_SUMMARY_BYTES = MIB  # it drops a larger summary whole
_TITLE_CHARACTERS, _MESSAGE_CHARACTERS = 200, 4000  # within its limits of 255 and 4,096
_NAMED = 20  # ids that leave room for the message after them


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
    """Errors for all that shuts the gate, warnings for notes, and notices for what is accepted."""
    errors = [("dcell-audit", wording.headline(audit))] * audit.nothing_audited
    errors += [(found.rule, wording.in_full(found)) for found in audit.findings]
    gating = [(run.id, f) for run in audit.runs for f in run.findings if f.gate != "pass"]
    still_open = [(run_id, found) for run_id, found in gating if found.accepted is None]
    if len(errors) + len(still_open) <= _PER_LEVEL:
        errors += [entry for one in still_open for entry in _by_rule([one])]
    else:
        errors += _by_rule(still_open)
    levels = {
        "error": errors,
        "warning": [("dcell-audit", note) for note in audit.notes],
        "notice": _by_rule([one for one in gating if one[1].accepted is not None]),
    }
    lines = []
    for level, entries in levels.items():
        if len(entries) > _PER_LEVEL:
            rest = entries[_PER_LEVEL - 1 :]
            titles = "; ".join(dict.fromkeys(title for title, _ in rest))
            more = f"{len(rest):,} more are in the step summary and the report: {titles}"
            entries[_PER_LEVEL - 1 :] = [("dcell-audit", more)]
        for title, message in entries:
            title = _escaped(title, _TITLE_CHARACTERS).replace(":", "%3A").replace(",", "%2C")
            lines.append(f"::{level} title={title}::{_escaped(message, _MESSAGE_CHARACTERS)}")
    return lines


def _by_rule(findings: list[tuple[str, Finding]]) -> list[tuple[str, str]]:
    """A title and a message for each rule, so that a common one cannot hide a rare one."""
    by_rule: dict[str, dict[str, Finding]] = defaultdict(dict)
    for run_id, found in findings:
        by_rule[found.rule].setdefault(run_id, found)
    entries = []
    for rule, by_run in by_rule.items():
        run_id, found = next(iter(by_run.items()))
        if len(by_run) == 1:
            entries.append((f"{run_id}: {rule}", wording.in_full(found)))
        else:
            message = f"{wording.some(list(by_run), _NAMED)}. On {run_id}: {wording.in_full(found)}"
            entries.append((f"{len(by_run):,} runs: {rule}", message))
    return entries


def _escaped(text: str, most: int) -> str:
    return shortened(printable(text), most).replace("%", "%25")
