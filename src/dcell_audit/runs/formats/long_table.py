"""Tables with a row per logged value: a tag, a step and the value, and perhaps a run and a time."""

import json
import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files.tables import unpacking
from dcell_audit.files.tables.files import TableFile, read_table, table_stem
from dcell_audit.files.tables.rounding import rounding_slack
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.config import find_column
from dcell_audit.runs.formats.history_table import content_of, read_rows
from dcell_audit.runs.history import Series
from dcell_audit.runs.metrics import AXES, TIMESTAMP, is_result
from dcell_audit.runs.model import Content, RunFile
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.vocabulary import Vocabulary

_TAG = ("tag", "metric", "key", "metric_name", "variable", "name")
_RUN = ("run", "run_id", "run_name", "dir_name", "run_uuid")
# TensorBoard's page saves one scalar a file, and writes "_" for each "/" of the run and the tag.
DOWNLOAD = re.compile(r"run[-_](.+)-tag-(.+?)(?: ?\(\d+\))?")
_MOST_UNDERSCORES = 10


def is_header(names: list[str], vocabulary: Vocabulary) -> bool:
    metrics = set(vocabulary.metrics(names).values())
    has_tags = find_column(names, _TAG) or (TIMESTAMP in metrics and len(names) == 3)
    is_wide = any(map(is_result, metrics))
    return bool(find_column(names, ("value",)) and has_tags and metrics & set(AXES) and not is_wide)


def read(file: TableFile, vocabulary: Vocabulary) -> dict[str | None, Content]:
    """By run; under None where the table names none."""
    tag, run, value = (find_column(file.names, role) for role in (_TAG, _RUN, ("value",)))
    table = read_table(file, lambda name: name in (tag, run, value) or vocabulary.metric(name))
    tags = table.texts(tag) if tag else [_downloaded_tag(file.path, vocabulary)] * table.rows
    runs = table.texts(run) if run else [None] * table.rows
    return _contents(file.path, table, value or "", list(zip(runs, tags, strict=True)), vocabulary)


def read_json_download(path: Path, vocabulary: Vocabulary) -> dict[str | None, Content]:
    """TensorBoard's JSON download: a list of [time, step, value]."""
    columns = map(list, zip(*json.loads(unpacking.contents(path)), strict=True))
    table = dict(zip(("wall_time", "step", "value"), columns, strict=True))
    labels = [(None, _downloaded_tag(path, vocabulary))] * len(table["value"])
    return _contents(path, Table(table, len(labels)), "value", labels, vocabulary)


def download_file(path: Path, content: Content) -> RunFile | None:
    """The files of one run share their folder and the start of their names."""
    if not (match := DOWNLOAD.fullmatch(table_stem(path))):
        return None
    name = path.parent.name if match[1] == "." else match[1]
    return RunFile("history", path, content, id=name, place=path.parent / name)


def _contents(
    path: Path,
    table: Table,
    value: str,
    labels: list[tuple[str | None, str | None]] | list[tuple[None, str]],
    vocabulary: Vocabulary,
) -> dict[str | None, Content]:
    places = read_rows(table, vocabulary)
    filled, values = table.numbers(value)
    found: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, row in enumerate(filled.tolist()):
        run, tag = labels[row]
        found[run][tag or ""].append(index)
    contents = {}
    for run, tags in found.items():
        if not any("loss" in tag.lower() or vocabulary.metric(tag) for tag in tags):
            continue  # some other measurements
        logged = {
            tag: Series(filled[own], values[own], rounding_slack(values[own]))
            for tag, own in tags.items()
            if vocabulary.metric(tag)
        }
        rows = _in_order_of_time(Rows.of(logged, vocabulary), places)
        contents[run] = content_of(path, table, rows, tags)
    return contents


def _in_order_of_time(values: Rows, places: Rows) -> Rows:
    """Such tables are often sorted by tag. Restarts show only in the order of logging."""
    if not values.columns:
        return values
    rows = np.concatenate([series.step for series in values.columns.values()])
    steps = [places.steps(series.step) for series in values.columns.values()]
    attempts = [np.cumsum(np.diff(own, prepend=own[0]) < 0) for own in steps]
    first_key: Array = np.concatenate(attempts)
    if TIMESTAMP in places.columns:
        first_key = places.latest(TIMESTAMP, rows)
    order = rows[np.lexsort([np.concatenate(steps), first_key])]
    place = np.full(order.max() + 1, -1)
    place[order] = np.arange(len(order))

    def moved(series: Series) -> Series:
        own = series.take(np.isin(series.step, order))
        return own._replace(step=place[own.step]).sorted()

    return Rows({name: moved(s) for name, s in (values.columns | places.columns).items()})


def _downloaded_tag(path: Path, vocabulary: Vocabulary) -> str:
    if not (match := DOWNLOAD.fullmatch(table_stem(path))):
        raise ValueError(
            "is a scalar from TensorBoard, but its name does not say which: "
            "name it run-<run>-tag-<tag>, or audit the event files"
        )
    first, *words = match[2].split("_", _MOST_UNDERSCORES)
    spellings = (
        first + "".join(map(str.__add__, marks, words))
        for marks in product("_/", repeat=len(words))
    )
    return next(filter(vocabulary.metric, spellings), match[2])
