"""Which reader a table's file name asks for."""

from collections import Counter
from pathlib import Path

from dcell_audit.files import limits
from dcell_audit.files.tables.delimited import Delimited
from dcell_audit.files.tables.structured import JsonLines, Parquet
from dcell_audit.files.tables.table import Accepts, Table, Wanted

TableFile = Delimited | Parquet | JsonLines

READERS: dict[str, type[TableFile]] = {
    ".csv": Delimited,
    ".tsv": Delimited,
    ".txt": Delimited,
    ".parquet": Parquet,
    ".pq": Parquet,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
}


def find_table(path: Path, accepts: Accepts) -> TableFile | None:
    """The file with its column names, if `accepts` knows them. Reads the header only."""
    return READERS.get(path.suffix.lower(), Delimited).find(path, accepts)


def read_table(file: TableFile, wanted: Wanted) -> Table:
    limits.check(file.path.stat().st_size, limits.TABLE_BYTES, "bytes")
    limits.check(len(file.names), limits.TABLE_COLUMNS, "columns")
    for name, count in Counter(filter(wanted, file.names)).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}: keep one")
    return file.read(wanted)
