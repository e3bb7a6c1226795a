"""JSON Lines, and JSON documents that hold a table."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import msgspec

from dcell_audit.files import limits
from dcell_audit.files.nested import flatten
from dcell_audit.files.tables import flat_lines, unpacking
from dcell_audit.files.tables.table import Accepts, Table, Unopenable, Wanted, column_name

Row = dict[str, Any]

_SAMPLED_ROWS = 1000
_TWO_LINES_OF_OBJECTS = re.compile(r"\s*\{.*\}\s*\n\s*\{")
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*(?=\{)")
_NO_JSON = re.compile(r"\s*[`#/]")  # a pasted code fence, or a comment
_STRING = re.compile(r'"([^"]*)"')
_NEXT_ITEM = re.compile(r"\s*,\s*")
# An object of columns, as lists or as pandas writes them, or one with "columns" and "data".
_OBJECT_OF_COLUMNS = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*(\[|\{\s*"\d+"\s*:)')
# TensorBoard's download has no names. Its rows are those of its CSV, and begin with a Unix time.
_TENSORBOARD_ROWS = re.compile(r"\s*\[\s*\[\s*\d{10}\.\d+\s*,\s*\d+\s*,[^,\]]+\]")
_TENSORBOARD_NAMES = ["Wall time", "Step", "Value"]


@dataclass(frozen=True)
class JsonLines:
    path: Path
    names: list[str]  # those of the first lines; later lines may add more
    sheet: None = None

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "list[JsonDocument] | list[JsonLines]":
        text = unpacking.head_text(path)
        if _ARRAY_OF_OBJECTS.match(text):
            return JsonDocument.find(path, accepts)
        if len(text) > unpacking.HEAD_BYTES / 4 and "\n" not in text:  # a letter has up to 4 bytes
            text = unpacking.as_text(unpacking.contents(path))
        keys: Row = {}
        try:
            for row in islice(_lines(text), _SAMPLED_ROWS):
                keys.update(row or {})
        except ValueError:
            if not keys:  # otherwise `read` reports the bad line, if the file is one of ours
                raise
        names = [column_name(key) for key in keys]
        return [cls(path, names)] if accepts(names) else []

    def read(self, wanted: Wanted) -> Table:
        data = unpacking.contents(self.path).rstrip(b"\0")
        if (flat := flat_lines.arrow_table(data)) is not None:
            named = zip(map(column_name, flat.column_names), flat.columns, strict=True)
            return Table({name: column for name, column in named if wanted(name)}, flat.num_rows)
        with suppress(ValueError, RecursionError):  # all lines at once, for strict and whole JSON
            rows = msgspec.json.Decoder(Row).decode_lines(data)
            return _table(rows if data.count(b"{") == len(rows) else map(flatten, rows), wanted)
        lines = list(_lines(unpacking.as_text(data)))
        table = _table((row for row in lines if row is not None), wanted)
        return replace(table, cut=table.rows < len(lines))


@dataclass(frozen=True)
class JsonDocument:
    path: Path
    names: list[str]  # those of the first rows; later rows may add more
    sheet: None = None

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "list[JsonDocument] | list[JsonLines]":
        text = unpacking.head_text(path)
        if _TWO_LINES_OF_OBJECTS.match(text):
            return JsonLines.find(path, accepts)
        array = _ARRAY_OF_OBJECTS.match(text)
        may_be_table = array or _OBJECT_OF_COLUMNS.match(text) or _TENSORBOARD_ROWS.match(text)
        if not may_be_table and not _NO_JSON.match(text):
            return []
        try:
            rows = (array and list(_first_items(text, array.end()))) or _document_rows(path)
        except Unopenable:
            if _TENSORBOARD_ROWS.match(text) or accepts(sorted(set(_STRING.findall(text)))):
                raise
            return []  # such as an editor's settings, with comments
        sampled = (key for row in rows[:_SAMPLED_ROWS] for key in flatten(row))
        names = list(dict.fromkeys(map(column_name, sampled)))
        return [cls(path, names)] if accepts(names) else []

    def read(self, wanted: Wanted) -> Table:
        return _table(map(flatten, _document_rows(self.path)), wanted)


def _table(flat_rows: Iterable[Row], wanted: Wanted) -> Table:
    rows = list(flat_rows)
    every_key: Row = {}
    for row in rows:
        every_key.update(row)
    keys = [key for key in every_key if wanted(column_name(key))]
    limits.check(len(rows) * len(keys), limits.TABLE_CELLS, "cells")
    columns = {column_name(key): list(map(dict.get, rows, repeat(key))) for key in keys}
    return Table(columns, len(rows))


def _decode(text: str) -> Any:
    bare_constants = "NaN" in text or "Infinity" in text  # only `json` reads those
    return json.loads(text) if bare_constants else msgspec.json.decode(text)


def _lines(text: str) -> Iterator[Row | None]:
    """Each line's object, flattened; None for a last line that was cut off."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.isspace():
            continue
        try:
            row = _decode(line)
        except (ValueError, RecursionError) as error:
            if line.endswith("\n"):
                raise ValueError(f"line {number} is not JSON: {error}") from None
            yield None
            return
        if not isinstance(row, dict):
            raise ValueError(f"line {number} is not a JSON object")
        yield flatten(row) if line.count("{") > 1 else row


def _first_items(head: str, position: int) -> Iterator[Row]:
    """The objects of an array that lie whole in the head of its file."""
    decoder = json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        for _ in range(_SAMPLED_ROWS):
            row, end = decoder.raw_decode(head, position)
            if isinstance(row, dict):
                yield row
            if not (comma := _NEXT_ITEM.match(head, end)):
                return
            position = comma.end()


def _document_rows(path: Path) -> list[Row]:
    text = unpacking.as_text(unpacking.contents(path))
    try:
        document = _decode(text)
    except (ValueError, RecursionError) as error:
        raise Unopenable(f"is cut off or no valid JSON ({error}): export it again") from None
    if isinstance(document, dict):
        return _rows_of_columns(document)
    if _TENSORBOARD_ROWS.match(text):
        return _rows_of_columns({"columns": _TENSORBOARD_NAMES, "data": document})
    for number, row in enumerate(document, 1):
        if not isinstance(row, dict):
            raise ValueError(f"item {number} of its array is not a JSON object")
    return list(document)


def _rows_of_columns(document: Row) -> list[Row]:
    """No rows, if the object is something else than a table."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list):
        if not all(isinstance(row, list) for row in data):
            return []
        return [dict(zip(map(str, names), row, strict=False)) for row in data]
    if all(isinstance(column, dict) for column in document.values()):
        by_label: dict[str, Row] = {}
        for name, column in document.items():
            for label, cell in column.items():
                by_label.setdefault(label, {})[name] = cell
        return list(by_label.values())
    lists = {name: column for name, column in document.items() if isinstance(column, list)}
    if len(lists) == 1 and all(isinstance(row, dict) for row in next(iter(lists.values()))):
        return list(*lists.values())  # as in {"history": [...]}
    if len({len(column) for column in lists.values()}) > 1:
        return []  # nothing says which values were logged together
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
