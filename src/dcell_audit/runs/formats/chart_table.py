"""W&B's chart export: an x axis, then `<run> - <metric>` with `__MIN` and `__MAX` for each."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from dcell_audit.files.tables.files import TableFile, read_table
from dcell_audit.runs.formats.history_table import content_of, read_rows, read_series
from dcell_audit.runs.history import Series
from dcell_audit.runs.metrics import TRAINER_STEP, WANDB_STEP
from dcell_audit.runs.model import RunFile
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.vocabulary import Vocabulary

_COLUMN = re.compile(r"(.+) - (.+?)(__min|__max)?", re.IGNORECASE)
_GROUP = re.compile(r"group: (.+)", re.IGNORECASE)


def is_header(names: list[str], vocabulary: Vocabulary) -> bool:
    return any(_metric(name, vocabulary) for name in names)


def read(file: TableFile, vocabulary: Vocabulary) -> list[RunFile]:
    file = replace(file, names=_numbered(file.names))
    table = read_table(file, lambda name: vocabulary.metric(name) or _metric(name, vocabulary))
    axis = read_rows(table, vocabulary).columns
    if TRAINER_STEP in axis and not any("global" in name.lower() for name in table.columns):
        axis[WANDB_STEP] = axis.pop(TRAINER_STEP)  # a chart's "Step" is W&B's own
    found: dict[str, dict[str, dict[str, Series]]] = defaultdict(lambda: defaultdict(dict))
    for column in table.columns:
        if (match := _COLUMN.fullmatch(column)) and (metric := _metric(column, vocabulary)):
            found[match[1]][match[2]][(match[3] or "").lower()] = read_series(table, column, metric)
    files = []
    for name, metrics in found.items():
        logged = {metric: _bucketed(forms) for metric, forms in metrics.items() if "" in forms}
        # The chart's x axis goes first: a run's own "_step" column is a bucket's mean.
        rows = Rows(Rows.of(logged, vocabulary).columns | axis)
        content, group = content_of(file.path, table, rows, logged), _GROUP.fullmatch(name)
        files.append(
            RunFile(
                "chart",
                file.path,
                content,
                name=name,
                group=group[1] if group else None,
                logs_loss=bool(content.size),
            )
        )
    return files


def _metric(column: str, vocabulary: Vocabulary) -> str | None:
    match = _COLUMN.fullmatch(column)
    return vocabulary.metric(match[2]) if match else None


def _numbered(names: list[str]) -> list[str]:
    """Runs that share a name give columns that share one. The second run becomes "name (2)"."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        if seen[name] > 1 and (match := _COLUMN.fullmatch(name)):
            name = f"{match[1]} ({seen[name]}){name[match.end(1) :]}"
        numbered.append(name)
    return numbered


def _bucketed(forms: dict[str, Series]) -> Series:
    """A bucket's value stands for any step in it, so its whole range is slack."""
    series = forms[""]
    slack = series.slack.copy()
    for bound in (forms[name] for name in ("__min", "__max") if name in forms):
        _, own, other = np.intersect1d(series.step, bound.step, return_indices=True)
        with np.errstate(invalid="ignore"):
            slack[own] += np.nan_to_num(np.abs(bound.value[other] - series.value[own]))
    return series._replace(slack=slack)
