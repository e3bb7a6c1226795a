"""Workbooks of Excel and LibreOffice. Each sheet may hold a table."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.tables import unpacking
from dcell_audit.files.tables.grid import HEADER_ROWS, Grid
from dcell_audit.files.tables.table import Accepts, Table, Unopenable, Wanted, column_name


@dataclass(frozen=True)
class Sheet:
    path: Path
    names: list[str]  # those of the first header; a later one may add more
    sheet: str
    skipped_rows: int

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "list[Sheet]":
        with _opened(path) as workbook:
            tops = {
                sheet: list(islice(_rows(workbook, sheet), HEADER_ROWS))
                for sheet in workbook.sheet_names
            }
        found = []
        for sheet, rows in tops.items():
            for number, row in enumerate(rows, 1):
                if accepts(names := [column_name(cell) for cell in row]):
                    found.append(cls(path, names, sheet, number))
                    break
        return found

    def read(self, wanted: Wanted) -> Table:
        with _opened(self.path) as workbook:
            rows = list(islice(_rows(workbook, self.sheet), self.skipped_rows, None))
        grid = Grid(self.names, wanted)
        deque(grid.data_rows(rows), maxlen=0)
        return grid.table()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import zipfile

    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    limits.check(path.stat().st_size, limits.TABLE_BYTES, "bytes")
    source = unpacking.binary_source(path)
    try:
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            limits.check(unpacked, limits.TABLE_BYTES, "unpacked bytes")
        source = unpacking.binary_source(path)
        with CalamineWorkbook.from_object(source) as workbook:
            yield workbook
    except PasswordError:
        raise Unopenable("is a workbook with a password: save a copy without one") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Unopenable(
            f"is cut off, damaged or no workbook ({error}): copy it again, or save it as CSV"
        ) from error


def _rows(workbook: Any, sheet: str) -> Iterator[list[Any]]:
    # calamine refuses a sheet that spans more than 100 million cells.
    cells = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
    for row in cells.iter_rows(preserve_errors=True) if cells.height else ():
        yield [_plain(cell) for cell in row]


def _plain(cell: Any) -> Any:
    if isinstance(cell, float):
        # A workbook holds every number as a float, which would turn the id 123 into "123.0".
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    return getattr(cell, "value", cell)  # an error, such as #NUM! for NaN, as its text
