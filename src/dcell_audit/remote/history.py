"""A run's whole history from the server, and whether any of it is missing."""

import json
import math
from dataclasses import dataclass
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.nested import flatten
from dcell_audit.remote.run_facts import ServerRun

_PAGE_ROWS = 1000  # the client's default
_MOST_PAGE_STEPS = 2**31 - 1  # GraphQL's largest integer
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # the server may put these in quotes


@dataclass(frozen=True)
class ServerHistory:
    rows: list[dict[str, Any]]  # by rising "_step"
    gap: str | None


def read_history(run: ServerRun) -> ServerHistory:
    # Taken first, so that a running job's later rows cannot look like missing ones.
    last_step = (run.history_keys or {}).get("lastStep", -1)
    expected = run.history_line_count or 0
    distinct: dict[str, dict[str, Any]] = {}  # exported and live rows may overlap
    size = 0
    # With `keys`, only rows that hold all of them would come. With its cache, the client would
    # keep the first export of a run that has since been resumed.
    for whole in run.scan_history(page_size=_page_steps(last_step, expected), use_cache=False):
        row = _numbers(whole)
        distinct[text := json.dumps(row, sort_keys=True)] = row
        limits.check(size := size + len(text), limits.TABLE_BYTES, "bytes of history")
    rows = sorted(distinct.values(), key=lambda row: row["_step"])
    gap = None
    if len(rows) < expected:
        gap = f"the server gave {len(rows):,} of its {expected:,} history rows"
    elif expected and rows[-1]["_step"] < last_step:
        gap = f"the server gave its history up to step {rows[-1]['_step']:,} of {last_step:,}"
    return ServerHistory(rows, gap)


def _page_steps(last_step: int, rows: int) -> int:
    """A page is a range of steps, and a run that counts samples as steps has billions."""
    return min(_PAGE_ROWS * max(math.ceil((last_step + 1) / max(rows, 1)), 1), _MOST_PAGE_STEPS)


def _numbers(row: dict[str, Any]) -> dict[str, Any]:
    """Without images, histograms and text, and without the nulls that fill an export's blanks."""
    plain = {k: v for k, v in row.items() if not (isinstance(v, dict) and "_type" in v)}
    numbers = {}
    for key, value in flatten(plain).items():
        if isinstance(value, int | float):
            numbers[key] = float(value)  # exported and live rows differ in their types
        elif value in _NOT_FINITE:
            numbers[key] = float(value)
    return numbers | {"_step": int(numbers["_step"])}
