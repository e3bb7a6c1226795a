"""Markdown to paste into a GitHub issue."""

from collections.abc import Iterable, Sequence
from html import escape

from dcell_audit.core.results import Results, RunResult
from dcell_audit.core.status import Status
from dcell_audit.reports import wording
from dcell_audit.reports.safe_text import markdown_code, markdown_text, printable, shortened

MARKER = "<!-- dcell-audit report -->"
ISSUE_LIMIT = 65_536
_ROOM_FOR_NOTICES = 1000
_COMPARISONS_SHOWN = 12


def render(audit: Results, limit: int = ISSUE_LIMIT) -> str:
    """At most `limit` bytes. Whole rows are dropped from the end, and the text says how many."""
    opening = [
        f"## dcell-audit: {wording.headline(audit)}",
        markdown_text(" ".join(wording.overview(audit))),
    ]
    affected = {run.loss for run in audit.runs if run.status == Status.AFFECTED}
    opening += [text for loss, text in wording.STILL_STANDS.items() if loss in affected]
    command = markdown_code(shortened(audit.command, 2000)).replace("\\|", "|")
    reproduce = f"Reproduce with dcell-audit {audit.version}: {command}"
    files = {file.path: file.sha256 for run in audit.runs for file in run.inputs}
    room = limit - _ROOM_FOR_NOTICES - _size([*opening, reproduce, MARKER])

    def fitting(items: list[str], share: float, noun: str) -> list[str]:
        nonlocal room
        kept, budget = [], room * share
        for item in items:
            budget -= _size([item])
            if budget < 0:
                break
            kept.append(item)
        room -= _size(kept)
        if dropped := len(items) - len(kept):
            kept.append(
                f"\n*{wording.plural(dropped, noun)} left out to fit; see the JSON report.*"
            )
        return kept

    notes = fitting([f"- {markdown_text(shortened(n, 500))}" for n in audit.notes], 0.1, "note")
    rows = fitting([_run_row(run) for run in audit.runs], 0.7, "run")
    folded = [_details(run) for run in audit.runs if wording.needs_details(run)]
    details = fitting(folded, 0.75, "detail section")
    digests = fitting([_row(map(markdown_code, item)) for item in files.items()], 1, "input")
    blocks = [
        *opening,
        _table(wording.RUN_COLUMNS, rows),
        "\n".join(notes),
        "\n".join(details),
        reproduce,
        digests and _folded("Inputs", [_table(["File", "SHA-256"], digests)]),
        MARKER,
    ]
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) + 2 for text in texts)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(columns: Sequence[str], rows: list[str]) -> str:
    return "\n".join([_row(columns), _row("---" for _ in columns), *rows]) if rows else ""


def _folded(summary: str, blocks: list[str]) -> str:
    body = "\n\n".join(filter(None, blocks))
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>\n"


def _run_row(run: RunResult) -> str:
    run_id, *cells = wording.run_cells(run)
    return _row([markdown_code(shortened(run_id, 200)), *cells])


def _details(run: RunResult) -> str:
    said = [(found.rule, f"{found.message} {wording.advice(found)}") for found in run.findings]
    points = [f"- **{rule}**: {markdown_text(shortened(text, 2000))}" for rule, text in said]
    points += [f"- {markdown_text(text)}" for text in wording.consequences(run)]
    shown = wording.key_comparisons(run)[-_COMPARISONS_SHOWN:]
    rows = [_row(map(markdown_text, wording.comparison_cells(row))) for row in shown]
    title = f"<code>{escape(printable(shortened(run.id, 200)))}</code>: {run.status}"
    return _folded(title, ["\n".join(points), _table(wording.comparison_columns(run), rows)])
