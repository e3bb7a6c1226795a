"""Tables with a row per logged step: history exports and Lightning's metrics.csv."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dcell_audit.core.rules import Problem
from dcell_audit.files.tables.dates import read_dates
from dcell_audit.files.tables.rounding import rounding_slack
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.history import Series
from dcell_audit.runs.metrics import TIMESTAMP, is_count, is_result
from dcell_audit.runs.model import Content, Part
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.rules import LOG_CUT
from dcell_audit.runs.vocabulary import Vocabulary


def read_rows(table: Table, vocabulary: Vocabulary) -> Rows:
    metrics = vocabulary.metrics(table.columns)
    logged = {name: read_series(table, name, metric) for name, metric in metrics.items()}
    columns = _without_nan_for_blank(Rows.of(logged, vocabulary).columns, table.rows)
    return Rows(_with_slack_for_zeros(columns))


def content_of(
    path: Path, table: Table, rows: Rows, names: Iterable[str], starts: Iterable[int] = ()
) -> Content:
    """`starts` are rows that are known to begin a new part."""
    starts = list(starts)
    histories = (rows if starts else rows.in_logged_order()).histories(starts)
    cut = Problem(LOG_CUT, path, f"ends inside a row; the {table.rows:,} before it were read")
    return Content(
        tuple(Part(history) for _, history in histories),
        frozenset(names),
        rows.seconds(),
        problems=(cut,) if table.cut else (),
    )


def read_series(table: Table, column: str, metric: str) -> Series:
    """A column's values, by row number."""
    try:
        rows, values = table.numbers(column, whole=is_count(metric))
    except ValueError:
        if metric != TIMESTAMP:
            raise
        return _dates(table, column)
    if is_count(metric):
        return Series.exact(rows, values)
    return Series(rows, values, rounding_slack(values))


def _dates(table: Table, column: str) -> Series:
    texts = {row: text for row, text in enumerate(table.texts(column)) if text}
    readings = read_dates(list(texts.values()))
    for text, possible in zip(texts.values(), readings, strict=True):
        if not possible:
            raise ValueError(f"column {column!r}: {text!r} is not a time")
    # An ambiguous date is taken at its latest reading, which accuses no run of being early.
    dates = Series.exact(list(texts), [max(possible) for possible in readings])
    return dates._replace(slack=dates.slack + 60 * (dates.value % 60 == 0).all())


def _with_slack_for_zeros(columns: dict[str, Series]) -> dict[str, Series]:
    """A column that was rounded to nothing shows no precision of its own, but its neighbours do."""
    losses = {name: s for name, s in columns.items() if "loss" in name and len(s.step)}
    zeros = {name: s for name, s in losses.items() if not s.value.any()}
    others = (s for name, s in losses.items() if zeros and name not in zeros)
    slack = min((np.median(s.slack) for s in others), default=0)
    return columns | {name: s._replace(slack=s.slack + slack) for name, s in zeros.items()}


def _without_nan_for_blank(columns: dict[str, Series], rows: int) -> dict[str, Series]:
    """Drop the NaNs of a writer that has no blank cell.

    Such a table has no blank at all, yet rows with only training or only validation values.
    """
    results = {name: series for name, series in columns.items() if is_result(name)}
    if any(len(series.step) < rows for series in results.values()):
        return columns
    train, val = (
        np.any([~np.isnan(s.value) for n, s in results.items() if n.startswith(stage)], axis=0)
        for stage in ("train/", "val/")
    )
    if not (np.any(train & ~val) and np.any(val & ~train)):
        return columns
    return {name: series.take(~np.isnan(series.value)) for name, series in columns.items()}
