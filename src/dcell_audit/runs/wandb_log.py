"""W&B run folders, offline or synced, read from their `.wandb` file."""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from dcell_audit.files.framing import BrokenLog, wandb_records
from dcell_audit.files.nested import flatten
from dcell_audit.runs.history import Series, from_rows
from dcell_audit.runs.metrics import WANDB_STEP, canonical
from dcell_audit.runs.model import Content, Part, Problem
from dcell_audit.runs.settings import read_settings

RUN_FOLDER = re.compile(r"(?:offline-)?run-\d{8}_\d{6}-(.+)")
_VALUE_JSON_TAG = b"\x82\x01"  # field 16, length-delimited


@cache
def _messages() -> dict[str, Any]:
    from dcell_audit.files.protos import message_classes

    item = {"key": (1, "string"), "nested_key": (2, "string[]"), "value_json": (16, "bytes")}
    return message_classes(
        {
            "Record": {"history": (2, "History"), "config": (5, "Config"), "run": (17, "Run")},
            "History": {"item": (1, "bytes[]"), "step": (2, "Step")},
            "Value": {**item, "integer": (5, "sint64"), "number": (6, "double")},
            "Step": {"num": (1, "int64")},
            "Config": {"update": (1, "Entry[]"), "remove": (2, "Entry[]")},
            "Entry": item,
            "Run": {
                "run_id": (1, "string"),
                "project": (3, "string"),
                "config": (4, "Config"),
                "group": (6, "string"),
                "name": (8, "string"),
                "start_time": (17, "Time"),
            },
            "Time": {"seconds": (1, "int64")},
        },
    )


def claims(path: Path) -> bool:
    return path.suffix == ".wandb"


def fallback_id(path: Path) -> str:
    return path.stem.removeprefix("run-")


def scan(path: Path) -> list[Part]:
    """Read as far as the first loss, which tells the rank that logs from the others."""
    run = None
    config: dict[str, Any] = {}
    trained: bool | None = False
    try:
        for record in map(_messages()["Record"].FromString, wandb_records(path)):
            if run is None and record.HasField("run"):
                run = record.run
                _update(config, run.config)
            items = map(_messages()["Value"].FromString, record.history.item)
            trained = trained or any("loss" in _key(item).lower() for item in items)
            if trained and run:
                break
    except BrokenLog as broken:
        if run is None:
            raise ValueError(broken.problem(path).cause) from None
        trained = trained or None
    if run is None:
        raise ValueError("holds no run: the job ended before W&B wrote anything")
    settings = read_settings(config, run.project, whole=True)
    part = Part(
        "wandb",
        path,
        partial(load, path),
        id=run.run_id or fallback_id(path),
        name=run.name or None,
        group=run.group or None,
        ranks=settings.ranks,
        checkpoint=settings.checkpoint,
        trained=trained,
        started=run.start_time.seconds or None,
        folder=path.parent,
    )
    return [part]


def load(path: Path) -> Content:
    config: dict[str, Any] = {}
    columns: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    project, started, problems = None, None, list[Problem]()
    try:
        for row, record in enumerate(map(_messages()["Record"].FromString, wandb_records(path))):
            if record.HasField("history"):
                _add_row(columns, row, record.history)
            elif record.HasField("config"):
                _update(config, record.config)
            elif record.HasField("run"):
                _update(config, record.run.config)
                project = record.run.project or project
                started = started or record.run.start_time.seconds
    except BrokenLog as broken:
        problems.append(broken.problem(path))
    history = from_rows({name: Series.exact(*column) for name, column in columns.items()})
    return Content(
        replace(history, started=started or history.started),
        read_settings(config, project, whole=True),
        problems=tuple(problems),
    )


def _add_row(columns: dict[str, tuple[list[int], list[float]]], row: int, history: Any) -> None:
    found = {WANDB_STEP: history.step.num} if history.HasField("step") else {}
    for item in history.item:
        # An item is a key, which every row repeats, and then a short number. Parsing each as a
        # message would take most of the time.
        key, _, value = item.partition(_VALUE_JSON_TAG)
        if name := _metric(key):
            try:
                found[name] = float(value[1:])
            except ValueError:
                found.update(_unusual_value(name, _messages()["Value"].FromString(item)))
    for name, value in found.items():
        rows, values = columns[name]
        rows.append(row)
        values.append(value)


@lru_cache(maxsize=4096)
def _metric(encoded: bytes) -> str | None:
    """The metric that the first fields of an item name, even if a later field is cut short."""
    from google.protobuf.message import DecodeError

    item = _messages()["Value"]()
    with suppress(DecodeError):
        item.MergeFromString(encoded)
    return canonical(_key(item))


def _unusual_value(name: str, item: Any) -> dict[str, float]:
    """A value in one of the typed fields, quoted as "Infinity" is, or `null` for NaN."""
    for field in ("number", "integer"):
        if item.HasField(field):
            return {name: float(getattr(item, field))}
    try:
        return {name: float(item.value_json.strip(b'"'))}
    except ValueError:
        is_plot = item.value_json.startswith((b"{", b"["))
        return {} if is_plot else {name: math.nan}


def _key(item: Any) -> str:
    return item.key or ".".join(item.nested_key)


def _update(config: dict[str, Any], change: Any) -> None:
    for item in (*change.remove, *change.update):
        key = _key(item)
        for replaced in [old for old in config if old == key or old.startswith(f"{key}.")]:
            del config[replaced]
    for item in change.update:
        if not _key(item).startswith("_wandb"):
            config.update(flatten({_key(item): json.loads(item.value_json or b"null")}))
