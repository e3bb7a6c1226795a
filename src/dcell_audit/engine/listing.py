"""Which results an audit lists, in which order, and under which paths."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from dcell_audit.core.errors import UsageError
from dcell_audit.core.results import RunResult
from dcell_audit.core.words import day
from dcell_audit.engine.audit_job import is_no_run


def parse_since(since: date | str) -> str:
    """The first day to list, as YYYY-MM-DD."""
    text = since.isoformat()[:10] if isinstance(since, date) else since.strip()
    try:
        if days := re.fullmatch(r"(\d{1,4})d", text):
            return str(day(time.time() - int(days[1]) * 86400))
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise UsageError(f"--since takes YYYY-MM-DD or days such as 7d, not {text!r}") from None


def listed_runs(
    results: list[RunResult], first_day: str | None
) -> tuple[list[RunResult], list[str]]:
    """The runs to report, worst first, and a note on those left out."""
    recent = [run for run in results if not (first_day and run.ended and run.ended < first_day)]
    old = len(results) - len(recent)
    notes = [f"Runs that ended before {first_day} were left out: {old:,}."] if old else []
    runs = [run for run in recent if not is_no_run(run)]
    return sorted(runs, key=lambda run: (run.status.rank, run.id)), notes


def with_paths(run: RunResult, shown: Callable[[str], str]) -> RunResult:
    sources = {source: shown(source) for source in {row.source for row in run.comparisons}}
    return replace(
        run,
        findings=tuple(replace(f, file=f.file and shown(f.file)) for f in run.findings),
        comparisons=tuple(replace(row, source=sources[row.source]) for row in run.comparisons),
        evidence=tuple(replace(e, file=e.file and shown(e.file)) for e in run.evidence),
        samples=run.samples and shown(run.samples),
        inputs=tuple(replace(file, path=shown(file.path)) for file in run.inputs),
    )
