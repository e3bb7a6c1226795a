"""Parquet, whose columns have names and types of their own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.tables import unpacking
from dcell_audit.files.tables.table import Accepts, Table, Unopenable, Wanted, column_name


def open_parquet(path: Path) -> Any:
    """The file, unless what it unpacks to is past the limits."""
    file = _open(path)
    metadata = file.metadata
    limits.check(metadata.num_rows * metadata.num_columns, limits.TABLE_CELLS, "cells")
    unpacked = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    limits.check(unpacked, 4 * limits.TABLE_BYTES, "unpacked bytes")
    return file


def _open(path: Path) -> Any:
    from pyarrow import ArrowInvalid
    from pyarrow.parquet import ParquetFile

    unpacking.refuse_lfs_pointer(path)
    try:
        return ParquetFile(unpacking.binary_source(path), page_checksum_verification=True)
    except (ArrowInvalid, OSError) as error:
        if unpacking.head(path).startswith(b"PAR1"):
            raise Unopenable(
                "is a Parquet file whose end, which lists its columns, is cut off or damaged: "
                "copy or export it again"
            ) from error
        raise Unopenable("is no Parquet file (no magic bytes): export it again") from error


@dataclass(frozen=True)
class Parquet:
    path: Path
    names: list[str]
    sheet: None = None

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "list[Parquet]":
        with _open(path) as file:
            leaves = [column.path.partition(".list.")[0] for column in file.schema]
        names = list(dict.fromkeys(map(column_name, leaves)))
        return [cls(path, names)] if accepts(names) else []

    def read(self, wanted: Wanted) -> Table:
        with open_parquet(self.path) as file:
            fields = file.schema_arrow
            table = file.read(
                [f.name for f in fields if f.type.num_fields or wanted(column_name(f.name))]
            )
        while (flat := table.flatten()).column_names != table.column_names:
            table = flat
        columns = zip(map(column_name, table.column_names), table.columns, strict=True)
        return Table({name: column for name, column in columns if wanted(name)}, table.num_rows)
