"""Which reader a table's file name asks for."""

from pathlib import Path

from dcell_audit.files import limits
from dcell_audit.files.tables import unpacking
from dcell_audit.files.tables.delimited import Delimited
from dcell_audit.files.tables.json_rows import JsonDocument, JsonLines
from dcell_audit.files.tables.parquet import Parquet
from dcell_audit.files.tables.table import Accepts, Table, Wanted, wanted_columns
from dcell_audit.files.tables.workbook import Sheet

TableFile = Delimited | Parquet | JsonLines | JsonDocument | Sheet

READERS: dict[str, type[TableFile]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], Delimited),
    **dict.fromkeys([".parquet", ".pq"], Parquet),
    **dict.fromkeys([".jsonl", ".ndjson"], JsonLines),
    ".json": JsonDocument,
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], Sheet),
}


def is_table(path: Path) -> bool:
    """Whether the name is that of a table, compressed or not."""
    return table_suffix(path) in READERS


def table_suffix(path: Path) -> str:
    """The suffix of the format, in lower case: ".csv" for history.CSV.gz."""
    return _without_compression(path).suffix.lower()


def table_stem(path: Path) -> str:
    """The name without the suffixes of its format and compression."""
    plain = _without_compression(path)
    return plain.stem if is_table(path) else plain.name


def find_tables(path: Path, accepts: Accepts) -> list[TableFile]:
    """The file's tables whose column names `accepts` knows. Only a workbook has several.

    Raises `Unopenable` where the names cannot be seen.
    """
    unpacking.refuse_lfs_pointer(path)
    return list(READERS.get(table_suffix(path), Delimited).find(path, accepts))


def find_table(path: Path, accepts: Accepts) -> TableFile | None:
    """As `find_tables`, for a caller that needs exactly one."""
    found = find_tables(path, accepts)
    if len(found) > 1:
        sheets = ", ".join(repr(table.sheet) for table in found)
        raise ValueError(f"the sheets {sheets} each hold such a table: keep one")
    return found[0] if found else None


def read_table(file: TableFile, wanted: Wanted) -> Table:
    limits.check(file.path.stat().st_size, limits.TABLE_BYTES, "bytes")
    wanted_columns(file.names, wanted)  # refuses too many columns, and two of one name
    return file.read(wanted)


def _without_compression(path: Path) -> Path:
    return path.with_suffix("") if unpacking.is_compressed(path) else path
