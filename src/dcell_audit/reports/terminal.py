"""The report for a terminal or a CI log."""

import shutil
import sys
import textwrap
from collections.abc import Iterator

from dcell_audit.core.results import Results, RunResult
from dcell_audit.core.words import plural
from dcell_audit.reports import consequences, glossary, story, wording
from dcell_audit.reports.safe_text import printable, shortened
from dcell_audit.reports.story import Action, Group, Point, Section
from dcell_audit.reports.table import Table

_WIDTH = 100  # longer lines are hard to read, and a CI log has no width of its own
_NAMED = 5  # ids on one line of the answer
_IN_FULL = 10  # runs of one group that are told in full, which is about a screen of them
_MOST_ROWS = 40  # as many validations as those runs have
_LONGEST_NAME = 40  # torchcell's names end in a hash of 64 digits
_STYLES = {"fail": "bold red", "undecided": "bold yellow", "pass": "bold green", "skipped": "bold"}
_ELSEWHERE = "--report DIR writes them all"
_FACTS = {"Name": "named {}", "Other ranks": "other ranks {}", "Dates": "{}"}
_FACTS |= {"SLURM job": "SLURM job {}", "Commit": "commit {}", "GPU-hours": "{} GPU-hours"}

Line = tuple[str, str]  # text and style


class _Screen:
    def __init__(self, width: int) -> None:
        self.width, self.lines = width, list[Line]()

    def say(self, text: str, indent: int = 0, style: str = "", *, hang: int = 0) -> None:
        wrapped = textwrap.wrap(
            printable(text),
            self.width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        self.lines += [(line, style) for line in wrapped]

    def space(self) -> None:
        self.lines.append(("", ""))

    def table(self, table: Table) -> None:
        self.space()
        self.say(table.title, 2, "bold")
        rows = [list(map(printable, row)) for row in (table.columns, *table.rows[:_MOST_ROWS])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows if table.rows else ():
            self.lines.append(("    " + "  ".join(map(str.ljust, row, widths)).rstrip(), ""))
        if more := len(table.rows[_MOST_ROWS:]):
            self.say(f"And {plural(more, 'more row')}; {_ELSEWHERE}.", 4, "dim")
        self.say(table.note, 4)


def render(audit: Results) -> str:
    on_terminal = sys.stdout.isatty()
    screen = _Screen(min(shutil.get_terminal_size().columns, _WIDTH) if on_terminal else _WIDTH)
    sections = story.sections(audit)
    _answer(screen, audit, sections)
    for section in sections:
        screen.space()
        screen.say(f"{section.action.title.upper()}: {section.action.reason}", 0, _style(section))
        for group in section.groups():
            _group(screen, group, section.action, audit.nothing_audited)
        for table in consequences.tables(section.runs):
            screen.table(table)
    _background(screen, audit)
    screen.space()
    screen.say(wording.ending(audit), 0, "bold")
    # GitHub Actions would take a line that starts with "::" for a command.
    lines = [
        (text.replace("::", "\\::", 1) if text.lstrip().startswith("::") else text, style)
        for text, style in screen.lines
    ]
    return _coloured(lines) if on_terminal else "".join(f"{text}\n" for text, _ in lines)


def _style(section: Section) -> str:
    return _STYLES[section.action.tone]


def _answer(screen: _Screen, audit: Results, sections: list[Section]) -> None:
    screen.say(wording.headline(audit), 0, "bold")
    for section in sections:
        if section.action != Action.SKIPPED:
            amount, ids = wording.amount(section.runs), wording.some(section.ids, _NAMED)
            screen.say(f"{section.action.title} ({amount}): {ids}", 2, _style(section), hang=2)
    for found in audit.findings:
        screen.say(f"[{found.rule}] {wording.in_full(found)}", 2, _STYLES[found.gate], hang=2)
    for note in audit.notes:
        screen.say(note, 2, "yellow", hang=2)


def _group(screen: _Screen, group: Group, action: Action, nothing_audited: bool) -> None:
    if action == Action.SKIPPED:
        for point in group.points():
            for ids, said in point.by_message(group.ids):
                which = wording.some(ids, _IN_FULL) if nothing_audited else None
                screen.say(f"{which or plural(len(ids), 'run')}: {said}", 2, hang=2)
        return
    screen.space()
    screen.say(f"{plural(len(group.runs), 'run')}: {group.verdict}", 2, "bold", hang=2)
    for run in group.runs[:_IN_FULL]:
        screen.say("  ".join([run.id, "; ".join(_facts(run))]), 4, hang=4)
    if others := group.ids[_IN_FULL:]:
        is_routine = action in (Action.FINE, Action.TRUSTED)
        screen.say(f"Also {wording.some(others, _NAMED if is_routine else len(others))}.", 4)
    for index, point in enumerate(group.points()):
        # Of runs that are fine for one reason, the reason is enough without each one's numbers.
        is_routine = action == Action.FINE and not index and len(group.runs) > 1
        _point(screen, point, int(not point.opening) if is_routine else _IN_FULL, is_routine)


def _facts(run: RunResult) -> Iterator[str]:
    for column, value in wording.facts(run).items():
        yield _FACTS[column].format(shortened(value, _LONGEST_NAME) if column == "Name" else value)


def _point(screen: _Screen, point: Point, most: int, is_routine: bool) -> None:
    screen.say(f"[{point.rule}] {point.gist if is_routine else point.opening}", 4, hang=2)
    for ids, text in point.own[:most]:
        screen.say(f"{wording.some(ids, _IN_FULL)}: {text}", 6, hang=2)
    if not is_routine:
        if more := len(point.own[most:]):
            screen.say(f"And {more:,} more like these; {_ELSEWHERE}.", 6, "dim")
        screen.say(point.closing, 6)
    screen.say(point.advice, 6, "cyan")


def _background(screen: _Screen, audit: Results) -> None:
    """A gate that is green night after night need not explain the bug each time."""
    if audit.nothing_audited or all(run.status.gate == "pass" for run in audit.runs):
        return
    screen.space()
    screen.say("BACKGROUND", 0, "bold")
    for text in glossary.bugs(audit):
        screen.say(text, 2)
    for terms in filter(None, [glossary.objectives(audit), glossary.statuses(audit)]):
        screen.space()
        width = max(map(len, terms)) + 2
        for name, text in terms.items():
            screen.say(name.ljust(width) + text, 2, hang=width)


def _coloured(lines: list[Line]) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    with console.capture() as captured:
        console.print(Text("\n").join(Text(text, style) for text, style in lines))
    return captured.get()
