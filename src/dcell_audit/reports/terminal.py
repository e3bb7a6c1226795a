"""The summary for a terminal or a CI log."""

import shutil
import sys
import textwrap

from dcell_audit.core.results import Results, RunResult
from dcell_audit.core.status import Status
from dcell_audit.reports import wording
from dcell_audit.reports.safe_text import printable

_WIDTH = 100
_STYLES = {"fail": "bold red", "undecided": "yellow", "pass": "green"}

Line = tuple[str, str]  # text and style


def render(audit: Results) -> str:
    on_terminal = sys.stdout.isatty()
    width = min(shutil.get_terminal_size().columns, _WIDTH) if on_terminal else _WIDTH
    lines = [*_table(audit), *_details(audit, width)]
    for note in audit.notes:
        lines += _wrapped(note, "yellow", width, "")
    for sentence in (wording.headline(audit), *wording.overview(audit)):
        lines += _wrapped(sentence, "bold", width, "")
    # GitHub Actions would take a line that starts with "::" for a command.
    lines = [
        (t.replace("::", "\\::", 1) if t.lstrip().startswith("::") else t, s) for t, s in lines
    ]
    return _coloured(lines) if on_terminal else "".join(f"{text}\n" for text, _ in lines)


def _table(audit: Results) -> list[Line]:
    shown = [run for run in audit.runs if run.status != Status.SKIPPED or audit.nothing_audited]
    if not shown:
        return []
    rows = [wording.RUN_COLUMNS, *(tuple(map(printable, wording.run_cells(run))) for run in shown)]
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    texts = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    styles = ["bold", *(_STYLES[run.gate] for run in shown)]
    return [*zip(texts, styles, strict=True), ("", "")]


def _details(audit: Results, width: int) -> list[Line]:
    """Runs of which the same is to be said share one block."""
    blocks: dict[tuple[Line, ...], list[RunResult]] = {}
    for run in audit.runs:
        if wording.needs_details(run) or run.status == Status.SKIPPED:
            said: list[Line] = []
            for found in run.findings:
                said.append((f"[{found.rule}] {found.message}", ""))
                if found.gate != "pass" or (
                    run.status != Status.SKIPPED and found != run.findings[0]
                ):
                    said.append((wording.advice(found), "dim"))
            said += [(text, "") for text in wording.consequences(run)]
            blocks.setdefault(tuple(said), []).append(run)
    lines = []
    for block, runs in blocks.items():
        title = f"{runs[0].status}: {', '.join(run.id for run in runs)}"
        lines += _wrapped(title, _STYLES[runs[0].gate], width, "")
        lines += [line for text, style in block for line in _wrapped(text, style, width, "  ")]
        lines.append(("", ""))
    return lines


def _wrapped(text: str, style: str, width: int, indent: str) -> list[Line]:
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [(line, style) for line in lines]


def _coloured(lines: list[Line]) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    with console.capture() as captured:
        console.print(Text("\n").join(Text(text, style) for text, style in lines))
    return captured.get()
