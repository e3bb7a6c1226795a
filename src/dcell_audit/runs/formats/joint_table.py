"""A history with a column that says whose each row is, and perhaps with settings too."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.config import Config
from dcell_audit.runs.formats import runs_table
from dcell_audit.runs.formats.history_table import content_of, read_rows
from dcell_audit.runs.history import Series
from dcell_audit.runs.model import Content, RunFile
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.vocabulary import Vocabulary


def read(path: Path, table: Table, owner: str, vocabulary: Vocabulary) -> list[RunFile]:
    has_ids = runs_table.column_for("id", table.columns) is not None
    owners = table.texts(owner)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(owners))}
    run_of_row = np.array([numbers[name] for name in owners], np.int64)
    columns = read_rows(table, vocabulary).columns
    by_run = {metric: _split(s, run_of_row, len(numbers)) for metric, s in columns.items()}
    rows_of = _split(Series.exact(np.arange(table.rows), run_of_row), run_of_row, len(numbers))
    settings = setting_texts(table, vocabulary)
    files = []
    for name, number in numbers.items():
        own = Rows({m: pieces[number] for m, pieces in by_run.items() if len(pieces[number].step)})
        content = with_settings(path, table, own, rows_of[number].step.tolist(), settings)
        if name is not None:
            file = RunFile("history", path, content, logs_loss=bool(content.size))
            files.append(replace(file, id=name) if has_ids else replace(file, name=name))
        elif content.size:
            raise ValueError(f"some rows with losses have no {owner!r}")
    if runs_table.is_header(list(table.columns), vocabulary):
        described = [int(rows_of[n].step[0]) for name, n in numbers.items() if name is not None]
        labels = [n for n in table.columns if not vocabulary.metric(n) and n not in settings]
        cells = {name: table.cells(name) for name in labels}
        rows = {name: [column[row] for row in described] for name, column in cells.items()}
        files += runs_table.read(path, Table(rows, len(described)), vocabulary)
    return files


def setting_texts(table: Table, vocabulary: Vocabulary) -> dict[str, list[str | None]]:
    names = [name for name in table.columns if vocabulary.may_hold_loss_setting(name)]
    return {name: table.texts(name) for name in names}


def with_settings(
    path: Path, table: Table, rows: Rows, own: Iterable[int], settings: dict[str, list[str | None]]
) -> Content:
    """One run's rows. A new part begins wherever its loss settings change."""
    configs: dict[int, dict[str, str]] = {}
    latest: dict[str, str] = {}
    for row in own if settings else ():
        given = {name: text for name, texts in settings.items() if (text := texts[row])}
        if not given.items() <= latest.items():
            configs[row if configs else 0] = latest = latest | given
    starts = [*table.restarts, *list(configs)[1:]]
    content = content_of(path, table, rows, table.columns, starts)
    if not configs:
        return content
    firsts = [first for first, _ in rows.histories(starts)] if starts else [0] * len(content.parts)
    entries = [configs[max(row for row in configs if row <= first)] for first in firsts]
    parts = (
        replace(part, configs=(Config.of(own_entries, path, whole=False),))
        for part, own_entries in zip(content.parts, entries, strict=True)
    )
    return replace(content, parts=tuple(parts))


def _split(series: Series, run_of_row: Array, runs: int) -> list[Series]:
    run = run_of_row[series.step]
    ends = np.bincount(run, minlength=runs).cumsum()
    return [series.take(own) for own in np.split(run.argsort(kind="stable"), ends[:-1])]
