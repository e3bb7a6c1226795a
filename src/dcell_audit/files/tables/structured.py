"""Parquet and JSON Lines, whose columns have names and types of their own."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from dcell_audit.files import limits
from dcell_audit.files.nested import flatten
from dcell_audit.files.tables.table import Accepts, Table, Wanted, column_name

_SAMPLED_LINES = 1000


def open_parquet(path: Path) -> Any:
    """The file, unless what it unpacks to is past the limits."""
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path, page_checksum_verification=True)
    metadata = file.metadata
    limits.check(metadata.num_rows * metadata.num_columns, limits.TABLE_CELLS, "cells")
    unpacked = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    limits.check(unpacked, 4 * limits.TABLE_BYTES, "unpacked bytes")
    return file


@dataclass(frozen=True)
class Parquet:
    path: Path
    names: list[str]

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "Parquet | None":
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path) as file:
            leaves = [column.path.partition(".list.")[0] for column in file.schema]
        names = list(dict.fromkeys(map(column_name, leaves)))
        return cls(path, names) if accepts(names) else None

    def read(self, wanted: Wanted) -> Table:
        with open_parquet(self.path) as file:
            fields = file.schema_arrow
            table = file.read(
                [f.name for f in fields if f.type.num_fields or wanted(f.name.strip())]
            )
        while (flat := table.flatten()).column_names != table.column_names:
            table = flat
        columns = zip(map(column_name, table.column_names), table.columns, strict=True)
        return Table({name: column for name, column in columns if wanted(name)}, table.num_rows)


@dataclass(frozen=True)
class JsonLines:
    path: Path
    names: list[str]  # those of the first lines; later lines may add more

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "JsonLines | None":
        keys: dict[str, Any] = {}
        try:
            for row in islice(_rows(path), _SAMPLED_LINES):
                keys.update(row or {})
        except ValueError:
            if not keys:  # otherwise `read` reports the bad line, if the file is one of ours
                raise
        names = [column_name(key) for key in keys]
        return cls(path, names) if accepts(names) else None

    def read(self, wanted: Wanted) -> Table:
        lines = list(_rows(self.path))
        rows = [row for row in lines if row is not None]
        keys = [key for key in {k: None for row in rows for k in row} if wanted(column_name(key))]
        limits.check(len(rows) * len(keys), limits.TABLE_CELLS, "cells")
        columns = {column_name(key): [row.get(key) for row in rows] for key in keys}
        return Table(columns, len(rows), cut=len(rows) < len(lines))


def _rows(path: Path) -> Iterator[dict[str, Any] | None]:
    """Each line's object, flattened; None for a last line that was cut off."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                bare_constants = "NaN" in line or "Infinity" in line  # only `json` reads those
                row = json.loads(line) if bare_constants else msgspec.json.decode(line)
            except (ValueError, RecursionError) as error:
                if line.endswith("\n"):
                    raise ValueError(f"line {number} is not JSON: {error}") from None
                yield None
                return
            if not isinstance(row, dict):
                raise ValueError(f"line {number} is not a JSON object")
            yield flatten(row) if line.count("{") > 1 else row
