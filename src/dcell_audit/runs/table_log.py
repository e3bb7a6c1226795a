"""Tell from a table's columns and name what kind of log it is, and whose."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files.tables.files import READERS, TableFile, find_table, read_table
from dcell_audit.files.tables.table import Table
from dcell_audit.runs import history_table, runs_table
from dcell_audit.runs.history import Series, from_rows
from dcell_audit.runs.history_table import chart_metric
from dcell_audit.runs.logger_folder import folder_part, is_logger_folder, with_folder_config
from dcell_audit.runs.metrics import COUNTS, TERMS, canonical, is_result
from dcell_audit.runs.model import Content, Part
from dcell_audit.runs.wandb_log import RUN_FOLDER

_HISTORY_NAME = re.compile(r"history_(?:full_)?(.+)", re.IGNORECASE)
_RUNS_NAME = re.compile(r"(.+_)?runs|wandb_export.*", re.IGNORECASE)
_NAMELESS = re.compile(r"(wandb-)?history|metrics|\d+", re.IGNORECASE)


def claims(path: Path) -> bool:
    return path.suffix.lower() in READERS


def fallback_id(path: Path) -> str:
    return _single_run(path, Content).id or path.name


def scan(path: Path) -> list[Part]:
    named_as_log = bool(_HISTORY_NAME.fullmatch(path.stem)) or _is_lightning_csv(path)
    promising = named_as_log or _RUNS_NAME.fullmatch(path.stem)
    try:
        file = find_table(path, partial(_is_header, named_as_log))
    except ValueError:
        if promising:
            raise
        return []
    if file is None:
        if promising and path.suffix.lower() != ".txt":
            raise ValueError(
                "has no header with a step, a loss or a run id in its first lines; "
                "it must be a table in UTF-8"
            )
        return []
    names = file.names
    if any(map(chart_metric, names)):
        table = read_table(file, lambda name: canonical(name) or chart_metric(name))
        return history_table.chart_parts(path, table)
    owner = runs_table.column_for("id", names) or runs_table.column_for("name", names)
    if owner is None or _is_lightning_csv(path):
        return [_single_run(path, partial(_load, file))]

    table = read_table(file, lambda name: canonical(name) or runs_table.is_wanted(name))
    has_ids = runs_table.column_for("id", names) is not None
    owners = [text for text in table.texts(owner) if text]
    describes = runs_table.describes_runs(names)
    repeats = len(set(owners)) < len(owners) and (
        has_ids or not runs_table.column_for("state", names)
    )
    if describes and not (repeats and _has_results(names)):
        return runs_table.row_parts(path, table)
    return _split_history(path, table, owner, has_ids=has_ids, describes=describes)


def _is_header(named_as_log: bool, names: list[str]) -> bool:
    if len(names) < 2:
        return False
    if named_as_log and any(canonical(name) in COUNTS - {TERMS} for name in names):
        return True
    return _has_results(names) or any(map(chart_metric, names)) or runs_table.describes_runs(names)


def _has_results(names: list[str]) -> bool:
    return any(metric and is_result(metric) for metric in map(canonical, names))


def _is_lightning_csv(path: Path) -> bool:
    return path.name.lower() == "metrics.csv" and is_logger_folder(path.parent)


def _load(file: TableFile) -> Content:
    table = read_table(file, canonical)
    if not table.rows and not _is_lightning_csv(file.path):
        raise ValueError("has a header but no rows")
    history = from_rows(history_table.read_columns(table))
    content = history_table.content(file.path, table, history)
    return with_folder_config(file.path, content) if _is_lightning_csv(file.path) else content


def _single_run(path: Path, load: Callable[[], Content]) -> Part:
    if _is_lightning_csv(path):
        return folder_part("lightning", path, load)
    if match := _HISTORY_NAME.fullmatch(path.stem) or RUN_FOLDER.fullmatch(path.parent.parent.name):
        return Part("history", path, load, id=match[1])
    if _NAMELESS.fullmatch(path.stem):
        return Part("history", path, load, id=path.parent.name, place=path.parent)
    return Part("history", path, load, id=path.stem, place=path)


def _split_history(
    path: Path, table: Table, owner: str, *, has_ids: bool, describes: bool
) -> list[Part]:
    """A history with a column that says whose each row is, and perhaps with settings too."""
    columns = history_table.read_columns(table)
    owners = table.texts(owner)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(owners))}
    numbered = np.array([numbers[name] for name in owners], np.int64)
    by_run = {m: _split(series, numbered, len(numbers)) for m, series in columns.items()}
    parts = []
    for name, number in numbers.items():
        own = {metric: pieces[number] for metric, pieces in by_run.items()}
        content = history_table.content(path, table, from_rows(own))
        if name is not None:
            part = Part("history", path, content, trained=bool(content.history.size))
            parts.append(replace(part, id=name) if has_ids else replace(part, name=name))
        elif content.history.size:
            raise ValueError(f"some rows with losses have no {owner!r}")
    if describes:
        starts = np.unique(numbered, return_index=True)[1].tolist()
        firsts = [row for row in starts if owners[row] is not None]
        cells = {name: table.cells(name) for name in table.columns if not canonical(name)}
        rows = {name: [column[first] for first in firsts] for name, column in cells.items()}
        parts += runs_table.row_parts(path, Table(rows, len(firsts)))
    return parts


def _split(series: Series, run_of_row: Array, runs: int) -> list[Series]:
    run = run_of_row[series.step]
    ends = np.bincount(run, minlength=runs).cumsum()
    return [series.take(own) for own in np.split(run.argsort(kind="stable"), ends[:-1])]
