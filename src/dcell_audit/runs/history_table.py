"""Tables with a row per logged step: history exports, chart exports and Lightning's metrics.csv."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from dcell_audit.files.tables.dates import read_dates
from dcell_audit.files.tables.rounding import rounding_slack
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.history import History, Series, from_rows
from dcell_audit.runs.metrics import (
    COUNTS,
    TIMESTAMP,
    TRAINER_STEP,
    WANDB_STEP,
    canonical,
    is_result,
)
from dcell_audit.runs.model import Content, Part, Problem

_CHART_COLUMN = re.compile(r"(.+) - (.+?)(__min|__max)?", re.IGNORECASE)


def chart_metric(column: str) -> str | None:
    match = _CHART_COLUMN.fullmatch(column)
    return canonical(match[2]) if match else None


def read_columns(table: Table) -> dict[str, Series]:
    """The table's metrics, by row number."""
    names: dict[str, str] = {}
    # The longest spelling wins, so "trainer/global_step" goes before a plain "step".
    for column in sorted(table.columns, key=len, reverse=True):
        if metric := canonical(column):
            if is_result(metric) and metric in names:
                raise ValueError(f"columns {names[metric]!r} and {column!r} are one metric")
            names.setdefault(metric, column)
    columns = {metric: _series(table, column, metric) for metric, column in names.items()}
    return _with_slack_for_zeros(_without_nan_for_blank(columns, table.rows))


def _with_slack_for_zeros(columns: dict[str, Series]) -> dict[str, Series]:
    """A column that was rounded to nothing shows no precision of its own, but its neighbours do."""
    losses = {name: s for name, s in columns.items() if "loss" in name and len(s.step)}
    slack = min((np.median(s.slack) for s in losses.values() if s.value.any()), default=0)
    zeros = {name: s for name, s in losses.items() if not s.value.any()}
    return columns | {name: s._replace(slack=s.slack + slack) for name, s in zeros.items()}


def content(path: Path, table: Table, history: History) -> Content:
    cut = Problem("log-cut", path, f"ends inside a row; the {table.rows:,} before it were read")
    return Content(history, problems=(cut,) if table.cut else ())


def chart_parts(path: Path, table: Table) -> list[Part]:
    """W&B's chart export: an x axis, then `<run> - <metric>` with `__MIN` and `__MAX` for each."""
    axis = read_columns(table)
    if TRAINER_STEP in axis and not any("global" in name.lower() for name in table.columns):
        axis[WANDB_STEP] = axis.pop(TRAINER_STEP)  # a chart's "Step" is W&B's own
    found: dict[str, dict[str, dict[str, Series]]] = defaultdict(lambda: defaultdict(dict))
    for column in table.columns:
        if (match := _CHART_COLUMN.fullmatch(column)) and (metric := chart_metric(column)):
            found[match[1]][metric][(match[3] or "").lower()] = _series(table, column, metric)
    parts = []
    for name, metrics in found.items():
        columns = {m: _bucketed(forms) for m, forms in metrics.items() if "" in forms}
        history = from_rows({**columns, **axis})
        own = content(path, table, history)
        parts.append(Part("chart", path, own, name=name, trained=bool(history.size)))
    return parts


def _series(table: Table, column: str, metric: str) -> Series:
    try:
        rows, values = table.numbers(column, whole=metric in COUNTS)
    except ValueError:
        if metric != TIMESTAMP:
            raise
        return _dates(table, column)
    if metric in COUNTS:
        return Series.exact(rows, values)
    return Series(rows, values, rounding_slack(values))


def _dates(table: Table, column: str) -> Series:
    texts = {row: text for row, text in enumerate(table.texts(column)) if text}
    readings = read_dates(list(texts.values()))
    for text, possible in zip(texts.values(), readings, strict=True):
        if not possible:
            raise ValueError(f"column {column!r}: {text!r} is not a time")
    # Only the earliest time is used, and it is taken at its latest reading.
    return Series.exact(list(texts), [max(possible) for possible in readings])


def _bucketed(forms: dict[str, Series]) -> Series:
    """A bucket's value stands for any step in it, so its whole range is slack."""
    series = forms[""]
    slack = series.slack.copy()
    for bound in (forms[name] for name in ("__min", "__max") if name in forms):
        _, own, other = np.intersect1d(series.step, bound.step, return_indices=True)
        with np.errstate(invalid="ignore"):
            slack[own] += np.nan_to_num(np.abs(bound.value[other] - series.value[own]))
    return series._replace(slack=slack)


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
