"""Markdown to paste into a GitHub issue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import accumulate, takewhile

from dcell_audit.core.results import Results
from dcell_audit.core.words import plural
from dcell_audit.reports import consequences, glossary, proof, story, wording
from dcell_audit.reports.safe_text import (
    markdown_code,
    markdown_row,
    markdown_text,
    printable,
    shortened,
)
from dcell_audit.reports.story import Action, Group, Point, Section
from dcell_audit.reports.table import Table

MARKER = "<!-- dcell-audit report -->"
ISSUE_LIMIT = 65_536  # GitHub refuses a longer issue or comment
_STORY_SHARE = 0.8  # of the room, so that some is left for evidence and inputs
_NAMED = 8  # ids in one line
_UNFOLDED = 10  # a longer table of runs is folded
_SHORTEST_ROW = 16  # bytes: bounds how many rows could fit at all
_LONGEST_TEXT = 2000  # no single message may crowd out the others
_LONGEST_NAME = 40  # torchcell's names end in a hash of 64 digits
_USERS_COLUMNS = ("Run", "Name", "Other ranks", "Commit", "File", "SHA-256")
_LEFT_OUT = "*{} left out to fit; the HTML and JSON reports have everything.*"


def render(audit: Results, limit: int = ISSUE_LIMIT) -> str:
    """At most `limit` bytes. Whole rows and blocks are dropped, and the text says how many."""
    command = markdown_code(shortened(audit.command, _LONGEST_TEXT))
    reproduce = f"To reproduce with dcell-audit {_text(audit.version)}: {command}"
    footer = [f"{_text(wording.ending(audit))} {reproduce}", MARKER]
    room = limit - _size(footer) - 2 * _size([_LEFT_OUT])
    sections, most = story.sections(audit), limit // _SHORTEST_ROW
    while _size(blocks := list(_story(audit, sections, most))) > _STORY_SHARE * room and most > 1:
        most = most * 2 // 3
    blocks += _appendix(audit, sections, most)
    ends = accumulate(_size([block]) for block in blocks)
    kept = blocks[: len(list(takewhile(lambda end: end <= room, ends)))]
    if dropped := len(blocks) - len(kept):
        kept.append(_LEFT_OUT.format(plural(dropped, "more section")))
    return "\n\n".join(filter(None, [*kept, *footer])) + "\n"


def _story(audit: Results, sections: list[Section], most: int) -> Iterator[str]:
    """`most` is the number of rows that any one list or table may have."""
    yield f"## dcell-audit: {wording.headline(audit)}"
    answer = [
        f"- **{one.action.title}** ({wording.amount(one.runs)}): {_ids(one.ids)}"
        for one in sections
        if one.action != Action.SKIPPED
    ]
    answer += [f"- **{_text(f.rule)}**: {_text(wording.in_full(f))}" for f in audit.findings]
    yield "\n".join([*answer, *_cut([f"- {_text(n)}" for n in audit.notes], most, "note")])
    yield from map(_text, glossary.bugs(audit))
    for section in sections:
        action, groups = section.action, section.groups()
        if action == Action.SKIPPED:
            reasons = [line for group in groups for line in _skipped(group, most)]
            title = f"{plural(len(section.runs), 'run')} skipped"
            yield _folded(title, ["\n".join(_cut(reasons, most, "reason"))])
            continue
        yield f"### {action.title}\n\n{action.reason}"
        for group in groups:
            yield "\n\n".join(filter(None, _group(group, action, most)))
        yield from (_table(table, most) for table in consequences.tables(section.runs))
    terms = glossary.objectives(audit, in_evidence=True) | glossary.statuses(audit)
    if terms:
        lines = "\n".join(f"- **{name}**: {text}" for name, text in terms.items())
        yield _folded("What the objectives and statuses mean", [lines, glossary.STRENGTHS])


def _group(group: Group, action: Action, most: int) -> Iterator[str]:
    count = plural(len(group.runs), "run")
    yield f"**{count}: {_text(group.verdict)}**"
    rows = []
    for run in group.runs[:most]:
        facts = wording.facts(run)
        facts["Name"] = shortened(facts.get("Name", ""), _LONGEST_NAME)
        rows.append([run.id, *(facts.get(column, "") for column in wording.FACT_COLUMNS)])
    listing = Table.of("", ["Run", *wording.FACT_COLUMNS], rows)
    table = _table(listing, most) if listing.columns[1:] else _ids(group.ids[:most], most)
    if more := len(group.runs) - len(rows):
        table += "\n\n" + _LEFT_OUT.format(plural(more, "run"))
    yield _folded(f"The {count}", [table]) if len(rows) > _UNFOLDED else table
    # Of runs that are fine for one reason, the reason is enough without each one's numbers.
    is_routine = action == Action.FINE and len(group.runs) > 1
    points = enumerate(group.points())
    yield "\n".join(_point(p, min(most, _UNFOLDED), is_routine and not n) for n, p in points)


def _point(point: Point, most: int, is_routine: bool) -> str:
    own = [f"  - {_ids(ids)}: {_text(text)}" for ids, text in point.own[:most]]
    if is_routine:
        own = [] if point.opening else own[:1]
    else:
        own += [f"  - And {len(point.own) - most:,} more like these."] * (len(point.own) > most)
        own += [f"  - {_text(point.closing)}"] * bool(point.closing)
    label, _, advice = point.advice.partition(" ")
    own += [f"  - **{label}** {_text(advice)}"] * bool(advice)
    rule, opening = markdown_code(point.rule), _text(point.gist if is_routine else point.opening)
    return "\n".join([f"- {opening} ({rule})" if opening else f"- {rule}", *own])


def _skipped(group: Group, most: int) -> Iterator[str]:
    for point in group.points():
        for ids, said in point.by_message(group.ids):
            yield f"- {_text(said)} {_ids(ids, most)}"


def _appendix(audit: Results, sections: list[Section], most: int) -> Iterator[str]:
    """The evidence on each run, and the digests of the inputs."""
    alike = defaultdict(list)
    for section in sections:
        for run in section.runs if section.action != Action.SKIPPED else ():
            tests = map(proof.test_table, proof.tests(run))
            tables = (proof.parts_table(run), proof.evidence_table(run), *tests)
            alike[tuple(filter(None, tables))].append(run.id)
    alike.pop((), None)
    for tables, ids in alike.items():
        title = f"Evidence on <code>{escape(printable(wording.some(ids, _NAMED)))}</code>"
        yield _folded(title, [_table(table, most) for table in tables])
    if files := {
        file.path: file.sha256 or "not taken" for run in audit.runs for file in run.inputs
    }:
        yield _folded("Inputs", [_table(Table.of("", ["File", "SHA-256"], files.items()), most)])


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) + 2 for text in texts)


def _text(text: str) -> str:
    return markdown_text(shortened(text, _LONGEST_TEXT))


def _code(text: str) -> str:
    return text and markdown_code(shortened(text, wording.LONGEST_ID))


def _ids(ids: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(ids) - most:,} more" if len(ids) > most else ""
    return ", ".join(map(_code, ids[:most])) + more


def _cut(lines: list[str], most: int, noun: str) -> list[str]:
    more = len(lines[most:])
    return lines[:most] + [f"\n{_LEFT_OUT.format(plural(more, noun))}"] * bool(more)


def _table(table: Table, most: int) -> str:
    writers = [_code if column in _USERS_COLUMNS else _text for column in table.columns]
    rows = [[w(cell) for w, cell in zip(writers, row, strict=True)] for row in table.rows[:most]]
    head = [list(map(_text, table.columns)), ["---"] * len(writers)]
    grid = "\n".join(map(markdown_row, [*head, *rows])) if rows else ""
    more = len(table.rows) - len(rows)
    left_out = _LEFT_OUT.format(plural(more, "row")) if more else ""
    title = table.title and f"**{_text(table.title)}**"
    return "\n\n".join(filter(None, [title, grid, left_out, _text(table.note)]))


def _folded(summary: str, blocks: list[str]) -> str:
    body = "\n\n".join(filter(None, blocks))
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
